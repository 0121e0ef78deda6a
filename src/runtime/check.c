#include "runtime/check.h"

#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "kernels/fallback.h"
#include "ops/quant/grid.h"

enum { CHUNK = 512 };

/* Rounding adds up over a whole model, so its outputs get this many times a step's tolerance. */
static const double whole_model_factor = 10;
/* After a quantiser, a last-bit difference becomes a whole step, and later layers spread it. */
static const double quantised_tolerance = 0.05;
/* Results that cancel to almost nothing still carry the rounding of their terms. */
static const double least_magnitude = 0.01;
/* A value so near to a tie, in steps, may be rounded either way. */
static const float tie_width = 0.01f;

/* As a share of the largest magnitude in the expected tensor. */
static double tolerance_of(hr_dtype dtype) {
    return dtype == HR_F64    ? 1e-10
           : dtype == HR_F32  ? 1e-4
           : dtype == HR_F16  ? 4e-3
           : dtype == HR_BF16 ? 3e-2
                              : 0;
}

static void read_chunk(const hr_tensor *tensor, int64_t start, int64_t count, double *values) {
    hr_convert(values, HR_F64, (const char *)tensor->data + start * hr_dtype_size(tensor->dtype),
               tensor->dtype, count);
}

static double largest_finite(const hr_tensor *tensor) {
    double values[CHUNK], largest = 0;
    for (int64_t start = 0, total = hr_shape_count(&tensor->shape); start < total; start += CHUNK) {
        int64_t count = hr_min(CHUNK, total - start);
        read_chunk(tensor, start, count, values);
        for (int64_t i = 0; i < count; i++)
            if (isfinite(values[i]) && fabs(values[i]) > largest) largest = fabs(values[i]);
    }
    return largest;
}

static hr_status report(const hr_shape *shape, int64_t flat, double got, double expected,
                        double bound) {
    hr_shape index = *shape;
    for (int axis = shape->rank - 1; axis >= 0; flat /= shape->dims[axis--])
        index.dims[axis] = flat % shape->dims[axis];
    return hr_fail(
        HR_MISMATCH,
        "at index %s of %s it gives %.9g, and the plain kernels give %.9g (tolerance %.3g)",
        hr_shape_show(&index).text, hr_shape_show(shape).text, got, expected, bound);
}

/* Both are row-major. */
static hr_status compare_values(const hr_tensor *got, const hr_tensor *expected, double tolerance,
                                double magnitude) {
    double bound = tolerance * fmax(largest_finite(expected), magnitude);
    double ours[CHUNK], theirs[CHUNK];
    for (int64_t start = 0, total = hr_shape_count(&got->shape); start < total; start += CHUNK) {
        int64_t count = hr_min(CHUNK, total - start);
        read_chunk(got, start, count, ours);
        read_chunk(expected, start, count, theirs);
        for (int64_t i = 0; i < count; i++) {
            bool agrees = ours[i] == theirs[i] || fabs(ours[i] - theirs[i]) <= bound ||
                          (isnan(ours[i]) && isnan(theirs[i]));
            if (!agrees) return report(&got->shape, start + i, ours[i], theirs[i], bound);
        }
    }
    return HR_OK;
}

/* The tolerance is a share of the largest expected value, or of `magnitude` if that is larger. */
static hr_status compare(const hr_tensor *got, const hr_tensor *expected, double tolerance,
                         double magnitude) {
    if (got->kind != expected->kind || got->item_count != expected->item_count ||
        got->dtype != expected->dtype || !hr_shape_equal(&got->shape, &expected->shape))
        return hr_fail(HR_MISMATCH, "it is %s%s, and the plain kernels give %s%s",
                       hr_dtype_name(got->dtype), hr_shape_show(&got->shape).text,
                       hr_dtype_name(expected->dtype), hr_shape_show(&expected->shape).text);
    for (size_t i = 0; i < got->item_count; i++)
        HR_TRY(compare(got->items[i], expected->items[i],
                       hr_dtype_is_float(got->items[i]->dtype) ? tolerance : 0, magnitude));
    if (got->kind != HR_DENSE) return HR_OK;
    if (hr_tensor_is_row_major(got) && hr_tensor_is_row_major(expected))
        return compare_values(got, expected, tolerance, magnitude);
    hr_tensor ours = {0}, theirs = {0};
    hr_status status = hr_tensor_assign(&ours, got);
    if (status == HR_OK) status = hr_tensor_assign(&theirs, expected);
    if (status == HR_OK) status = compare_values(&ours, &theirs, tolerance, magnitude);
    hr_tensor_clear(&ours);
    hr_tensor_clear(&theirs);
    return status;
}

static hr_status check_padding(const hr_tensor *tensor) {
    int used = tensor->block ? (int)(tensor->shape.dims[1] % tensor->block) : 0;
    for (int64_t n = 0; used && n < tensor->shape.dims[0]; n++) {
        int64_t last_block =
            n * tensor->strides[0] + tensor->shape.dims[1] / tensor->block * tensor->strides[1];
        for (int64_t i = 0; i < tensor->strides[1]; i++)
            if (i % tensor->block >= used && hr_tensor_float(tensor, last_block + i) != 0)
                return hr_fail(HR_MISMATCH, "it leaves %.9g in the padding of a block",
                               hr_tensor_float(tensor, last_block + i));
    }
    return HR_OK;
}

hr_status hr_check_before(const hr_bound_step *step) {
    return hr_fallback_compute(step->reference);
}

static bool rounds_its_own_result(const hr_step *step) {
    for (int n = 1; n < step->node_count; n++)
        if (hr_node_is(step->nodes[n], "Round"))
            return step->outputs[0].value->tensor.dtype == HR_F32;
    return false;
}

/* A sum that is right to its last bits can still fall on the other side of a tie. So each element
 * may instead match what the plain kernels give when rounding leans slightly down, or up. */
static hr_status compare_across_ties(const hr_bound_step *step) {
    const hr_tensor *plain = hr_fallback_result(step->reference, 0);
    hr_tensor got = {0}, nearest = {0};
    hr_status status = hr_tensor_assign(&got, step->binding.out[0]);
    if (status == HR_OK) status = hr_tensor_assign(&nearest, plain);
    for (int side = 0; status == HR_OK && side < 2; side++) {
        status = hr_fallback_recompute(step->reference, side ? tie_width : -tie_width);
        const float *ours = got.data, *leaning = plain->data;
        float *best = nearest.data;
        for (int64_t i = 0, count = hr_shape_count(&got.shape); i < count; i++)
            if (fabsf(leaning[i] - ours[i]) < fabsf(best[i] - ours[i])) best[i] = leaning[i];
    }
    if (status == HR_OK) status = compare(&got, &nearest, tolerance_of(HR_F32), least_magnitude);
    hr_tensor_clear(&got);
    hr_tensor_clear(&nearest);
    return status;
}

static bool quantises_its_own_result(const hr_step *step) {
    return step->node_count > 1 && hr_quantises_to_bytes(step->nodes[step->node_count - 1]);
}

/* The same where the last node is a quantiser: a byte may be the other neighbour of a tie. */
static hr_status compare_bytes_across_ties(const hr_bound_step *step) {
    hr_step without_quantiser = *step->binding.step;
    hr_binding shortened = *step->reference;
    hr_uniform_grid grid;
    hr_uniform_grid_of(without_quantiser.nodes[--without_quantiser.node_count], &grid);
    shortened.step = &without_quantiser;
    const float *floats = hr_fallback_result(&shortened, 0)->data;
    hr_tensor got = {0}, nearest = {0};
    hr_status status = hr_tensor_assign(&got, step->binding.out[0]);
    if (status == HR_OK)
        status = hr_tensor_assign(&nearest, hr_fallback_result(step->reference, 0));
    for (int64_t i = 0, count = hr_shape_count(&got.shape); status == HR_OK && i < count; i++) {
        uint8_t ours = ((const uint8_t *)got.data)[i], *best = (uint8_t *)nearest.data + i;
        if (ours != *best &&
            fabs(floats[i] / grid.scale + grid.zero - hr_tensor_float(&got, i)) <= 0.5 + tie_width)
            *best = ours;
    }
    if (status == HR_OK) status = compare(&got, &nearest, 0, 0);
    hr_tensor_clear(&got);
    hr_tensor_clear(&nearest);
    return status;
}

hr_status hr_check_after(const hr_bound_step *step) {
    const hr_binding *binding = &step->binding;
    const hr_step *checked = binding->step;
    for (int i = 0; i < checked->output_count; i++) {
        /* A kernel need not write a further output that nothing reads. */
        if (i > 0 && !checked->outputs[i].value->uses) continue;
        const hr_tensor *got = binding->out[i];
        hr_status status = compare(got, hr_fallback_result(step->reference, i),
                                   tolerance_of(got->dtype), least_magnitude);
        if (status == HR_MISMATCH && rounds_its_own_result(checked))
            status = compare_across_ties(step);
        if (status == HR_MISMATCH && quantises_its_own_result(checked))
            status = compare_bytes_across_ties(step);
        if (status == HR_OK) status = check_padding(got);
        if (status == HR_OK) continue;
        hr_prefix_message("kernel %s differs in '%s'", binding->kernel->name,
                          checked->outputs[i].value->name);
        return checked->node_count ? hr_node_fail(checked->nodes[0], status) : status;
    }
    return HR_OK;
}

/* The tolerance that the coarsest arithmetic in a graph calls for; infinite if it draws numbers. */
static double tolerance_within(const hr_graph *graph) {
    double tolerance = 0;
    for (const hr_node *node = graph->first; node; node = node->next) {
        double is_training = 0;
        bool is_idle_dropout =
            hr_node_is(node, "Dropout") &&
            (!hr_node_input(node, 2) ||
             (hr_value_scalar(node->inputs[2], &is_training) && is_training == 0));
        if ((node->op->flags & HR_OP_RANDOM) && !is_idle_dropout) return INFINITY;
        if (hr_node_is(node, "QuantizeLinear") || hr_node_is(node, "DynamicQuantizeLinear"))
            tolerance = fmax(tolerance, quantised_tolerance);
        tolerance =
            fmax(tolerance, whole_model_factor * tolerance_of(node->outputs[0]->tensor.dtype));
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.items[i].type == HR_ATTR_GRAPH)
                tolerance = fmax(tolerance, tolerance_within(node->attrs.items[i].graph));
    }
    return tolerance;
}

/* What is quantised errs by whole steps of its 8-bit range, however little of that it uses. Other
 * integers must be equal. */
static hr_status compare_output(const hr_value *value, const hr_tensor *got,
                                const hr_tensor *expected, double tolerance) {
    const hr_node *node = value->producer;
    while (node && node->op->view) node = node->inputs[0]->producer;
    if (hr_node_is(node, "QuantizeLinear")) return compare(got, expected, tolerance, UINT8_MAX);
    if (!hr_dtype_is_float(expected->dtype)) return compare(got, expected, 0, 0);
    double step = 0;
    if (node && hr_node_is(node, "DequantizeLinear")) hr_value_scalar(node->inputs[1], &step);
    return compare(got, expected,
                   fmax(tolerance, whole_model_factor * tolerance_of(expected->dtype)),
                   fmax(least_magnitude, UINT8_MAX * fabs(step)));
}

hr_status hr_check_outputs(const hr_graph *graph, hr_tensor *const *outputs,
                           hr_tensor *const *expected) {
    double tolerance = tolerance_within(graph);
    for (int i = 0; isfinite(tolerance) && i < graph->output_count; i++) {
        hr_status status =
            compare_output(graph->outputs[i]->value, outputs[i], expected[i], tolerance);
        if (status != HR_OK)
            return hr_fail_in(status, "output '%s' differs from that of the graph as imported",
                              graph->outputs[i]->name);
    }
    return HR_OK;
}
