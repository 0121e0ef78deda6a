#include "runtime/check.h"

#include <math.h>

#include "kernels/fallback.h"
#include "ops/quant/grid.h"
#include "runtime/compare.h"
#include "runtime/jitter.h"
#include "tensor/copy.h"

/* Rounding adds up over a whole model, so its outputs get this many times a step's tolerance. */
static const double whole_model_factor = 10;
/* After a quantizer, a last-bit difference becomes a whole step, and later layers spread it. */
static const double quantized_tolerance = 0.05;
static const double int8_input_tolerance = 0.03;
/* Results that cancel to almost nothing still carry the rounding of their terms. */
static const double least_magnitude = 0.01;
/* A value so near to a tie, in steps, may be rounded either way. */
static const float tie_width = 0.01f;

static double tolerance_of(hr_dtype dtype) {
    return dtype == HR_F64    ? 1e-10
           : dtype == HR_F32  ? 1e-4
           : dtype == HR_F16  ? 4e-3
           : dtype == HR_BF16 ? 3e-2
                              : 0;
}

static hr_tolerance step_tolerance(const hr_step *step, hr_dtype dtype) {
    for (int n = 0; hr_dtype_is_float(dtype) && n < step->node_count; n++)
        if (hr_may_quantize_input(step->nodes[n]))
            return (hr_tolerance){int8_input_tolerance, least_magnitude, true};
    return (hr_tolerance){tolerance_of(dtype), least_magnitude, hr_dtype_is_half(dtype)};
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
 * may instead match what the reference kernels give when rounding leans slightly down, or up. */
static hr_status compare_across_ties(const hr_bound_step *step) {
    const hr_tensor *plain = hr_fallback_result(step->reference, 0);
    hr_tensor got = {0}, nearest = {0};
    HR_TRY(hr_fallback_recompute(step->reference, 0));
    hr_status status = hr_tensor_assign(&got, step->binding.out[0]);
    if (status == HR_OK) status = hr_tensor_assign(&nearest, plain);
    for (int side = 0; status == HR_OK && side < 2; side++) {
        status = hr_fallback_recompute(step->reference, side ? tie_width : -tie_width);
        const float *ours = got.data, *leaning = plain->data;
        float *best = nearest.data;
        for (int64_t i = 0, count = hr_shape_count(&got.shape); i < count; i++)
            if (fabsf(leaning[i] - ours[i]) < fabsf(best[i] - ours[i])) best[i] = leaning[i];
    }
    if (status == HR_OK)
        status = hr_compare_tensors(&got, &nearest, step_tolerance(step->binding.step, HR_F32));
    hr_tensor_clear(&got);
    hr_tensor_clear(&nearest);
    return status;
}

static bool quantizes_its_own_result(const hr_step *step) {
    return step->node_count > 1 && hr_quantizes_to_bytes(step->nodes[step->node_count - 1]);
}

/* The same where the last node is a quantizer: a byte may be the other neighbour of a tie. */
static hr_status compare_bytes_across_ties(const hr_bound_step *step) {
    hr_step without_quantizer = *step->binding.step;
    hr_binding shortened = *step->reference;
    hr_uniform_grid grid;
    hr_uniform_grid_of(without_quantizer.nodes[--without_quantizer.node_count], &grid);
    shortened.step = &without_quantizer;
    HR_TRY(hr_fallback_recompute(step->reference, 0));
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
    if (status == HR_OK) status = hr_compare_tensors(&got, &nearest, (hr_tolerance){0});
    hr_tensor_clear(&got);
    hr_tensor_clear(&nearest);
    return status;
}

/* Runs the step's nodes on jittered inputs, which are then put back. */
static hr_status recompute_jittered(const hr_binding *reference, int round) {
    int count = 0;
    while (hr_fallback_input(reference, count)) count++;
    hr_tensor *saved = hr_alloc(count, sizeof *saved);
    if (!saved) return HR_NO_MEMORY;
    hr_status status = HR_OK;
    for (int i = 0; status == HR_OK && i < count; i++)
        status = hr_tensor_assign(&saved[i], hr_fallback_input(reference, i));
    if (status == HR_OK) {
        for (int i = 0; i < count; i++) hr_jitter(hr_fallback_input(reference, i), round, i);
        if (count && hr_may_quantize_input(reference->step->nodes[0]))
            hr_jitter_as_bytes(hr_fallback_input(reference, 0), round);
        status = hr_fallback_recompute(reference, 0);
        for (int i = 0; i < count; i++) hr_tensor_copy(hr_fallback_input(reference, i), &saved[i]);
    }
    for (int i = 0; i < count; i++) hr_tensor_clear(&saved[i]);
    hr_free(saved);
    return status;
}

/* For sums of large terms that cancel, steep functions and near ties. */
static hr_status compare_by_sensitivity(const hr_bound_step *step, int index) {
    const hr_tensor *plain = hr_fallback_result(step->reference, index);
    hr_tolerance tolerance = step_tolerance(step->binding.step, plain->dtype);
    hr_tensor got = {0}, expected = {0};
    hr_status status = hr_fallback_recompute(step->reference, 0);
    if (status == HR_OK) status = hr_tensor_assign(&got, step->binding.out[index]);
    if (status == HR_OK) status = hr_tensor_assign(&expected, plain);
    if (status == HR_OK) status = HR_MISMATCH;
    for (int round = 1; status == HR_MISMATCH && round <= HR_JITTER_ROUNDS; round++) {
        status = recompute_jittered(step->reference, round);
        if (status == HR_OK) status = hr_excuse(&got, &expected, plain, tolerance);
        if (status == HR_OK) status = hr_compare_tensors(&got, &expected, tolerance);
    }
    hr_tensor_clear(&got);
    hr_tensor_clear(&expected);
    return status == HR_OK ? hr_fallback_recompute(step->reference, 0) : status;
}

hr_status hr_check_after(const hr_bound_step *step) {
    const hr_binding *binding = &step->binding;
    const hr_step *checked = binding->step;
    for (int i = 0; i < checked->output_count; i++) {
        /* A kernel need not write a further output that nothing reads. */
        if (i > 0 && !checked->outputs[i].value->uses) continue;
        const hr_tensor *got = binding->out[i];
        hr_status status = hr_compare_tensors(got, hr_fallback_result(step->reference, i),
                                              step_tolerance(checked, got->dtype));
        if (status == HR_MISMATCH && checked->node_count) status = compare_by_sensitivity(step, i);
        if (status == HR_MISMATCH && rounds_its_own_result(checked))
            status = compare_across_ties(step);
        if (status == HR_MISMATCH && quantizes_its_own_result(checked))
            status = compare_bytes_across_ties(step);
        if (status == HR_OK) status = check_padding(got);
        if (status == HR_OK) continue;
        hr_prefix_message("kernel %s differs in '%s'", binding->kernel->name,
                          checked->outputs[i].value->name);
        return checked->node_count ? hr_node_fail(checked->nodes[0], status) : status;
    }
    return HR_OK;
}

static bool draws_without_seed(const hr_node *node) {
    double is_training = 0;
    bool is_idle_dropout = hr_node_is(node, "Dropout") &&
                           (!hr_node_input(node, 2) ||
                            (hr_value_scalar(node->inputs[2], &is_training) && is_training == 0));
    return (node->op->flags & HR_OP_RANDOM) && !is_idle_dropout &&
           !hr_attrs_find(node->attrs, "seed");
}

/* The tolerance that the coarsest arithmetic in a graph calls for; infinite if runs differ. */
static double tolerance_within(const hr_graph *graph) {
    double tolerance = 0;
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (draws_without_seed(node)) return INFINITY;
        if ((node->op->flags & HR_OP_QUANTIZES) || hr_may_quantize_input(node))
            tolerance = fmax(tolerance, quantized_tolerance);
        tolerance =
            fmax(tolerance, whole_model_factor * tolerance_of(node->outputs[0]->tensor.dtype));
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.items[i].type == HR_ATTR_GRAPH)
                tolerance = fmax(tolerance, tolerance_within(node->attrs.items[i].graph));
    }
    return tolerance;
}

/* What is quantized errs by whole steps of its 8-bit range, however little of that it uses. Other
 * integers must be equal. */
static hr_tolerance output_tolerance(const hr_value *value, hr_dtype dtype, double share) {
    const hr_node *node = value->producer;
    while (node && node->op->view) node = node->inputs[0]->producer;
    share = fmax(share, whole_model_factor * tolerance_of(dtype));
    bool is_coarse = share > whole_model_factor * tolerance_of(HR_F32);
    if (node && (node->op->flags & HR_OP_QUANTIZES) && !hr_dtype_is_float(dtype))
        return (hr_tolerance){share, UINT8_MAX, true};
    if (!hr_dtype_is_float(dtype)) return (hr_tolerance){.is_coarse = is_coarse};
    double step = 0;
    if (node && hr_node_is(node, "DequantizeLinear")) hr_value_scalar(node->inputs[1], &step);
    return (hr_tolerance){share, fmax(least_magnitude, UINT8_MAX * fabs(step)), is_coarse};
}

hr_status hr_check_outputs(const hr_graph *graph, hr_tensor *const *outputs,
                           hr_tensor *const *expected) {
    double share = tolerance_within(graph);
    for (int i = 0; isfinite(share) && i < graph->output_count; i++) {
        hr_status status = hr_compare_tensors(
            outputs[i], expected[i],
            output_tolerance(graph->outputs[i]->value, expected[i]->dtype, share));
        if (status != HR_OK)
            return hr_fail_in(status, "output '%s' differs from that of the graph as imported",
                              graph->outputs[i]->name);
    }
    return HR_OK;
}

hr_status hr_excuse_outputs(const hr_graph *graph, hr_tensor *const *outputs,
                            hr_tensor *const *expected, hr_tensor *const *jittered) {
    double share = tolerance_within(graph);
    for (int i = 0; i < graph->output_count; i++)
        HR_TRY(hr_excuse(outputs[i], expected[i], jittered[i],
                         output_tolerance(graph->outputs[i]->value, expected[i]->dtype, share)));
    return HR_OK;
}
