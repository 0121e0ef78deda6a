#include "quant/blocks/probe.h"

#include <math.h>

#include "formats/compose.h"
#include "passes/autodiff.h"
#include "passes/rewrite.h"
#include "quant/samples.h"
#include "runtime/model.h"

/* The model in f32, with the sample's types and ranks, and the branches that its flags choose. */
typedef struct copy {
    hr_emitter e;
    hr_node **nodes; /* the layers */
    hr_block_matrix **matrices;
    int count;
} copy;

static hr_status specialise(hr_emitter *e, const hr_graph *graph, hr_tensor *const *sample) {
    hr_known_input *inputs = hr_pool_alloc(&e->graph->pool, graph->input_count, sizeof *inputs);
    if (!inputs) return HR_NO_MEMORY;
    for (int i = 0; i < graph->input_count; i++) {
        hr_port *port = &inputs[i].port;
        *port = *graph->inputs[i];
        if (sample[i]->kind != HR_DENSE) continue;
        if (!port->dtype) port->dtype = sample[i]->dtype;
        for (int axis = 0; graph->inputs[i]->shape.rank < 0 && axis < sample[i]->shape.rank; axis++)
            port->shape.dims[axis] = HR_UNKNOWN;
        if (port->shape.rank < 0) port->shape.rank = sample[i]->shape.rank;
        if (sample[i]->dtype == HR_BOOL && hr_shape_count(&port->shape) == 1)
            inputs[i].constant = hr_emit_constant(e, "", sample[i]);
    }
    HR_TRY(e->status);
    hr_specialise(e, graph, inputs,
                  &(hr_pass_settings){.optimises = true, .widens_f16 = true, .widens_bf16 = true});
    return e->status;
}

/* The caller releases the graph, even after a failure. */
static hr_status make_copy(copy *c, const hr_graph *graph, const hr_block_layers *layers,
                           hr_tensor *const *sample) {
    HR_TRY(hr_graph_create(&c->e.graph));
    HR_TRY(specialise(&c->e, graph, sample));
    hr_graph *copied = c->e.graph;
    const bool *is_needed = hr_graph_needed_nodes(copied);
    c->nodes = hr_pool_alloc(&copied->pool, copied->node_count, sizeof(hr_node *));
    c->matrices = hr_pool_alloc(&copied->pool, copied->node_count, sizeof(hr_block_matrix *));
    const bool has_room = is_needed && c->nodes && c->matrices;
    for (hr_node *node = copied->first; has_room && node; node = node->next) {
        hr_block_matrix *m = is_needed[node->id] ? hr_block_matrix_of_copy(layers, node) : NULL;
        if (!m || m->needs_8_bits || node->inputs[0]->tensor.dtype != HR_F32) continue;
        c->nodes[c->count] = node;
        c->matrices[c->count++] = m;
    }
    hr_free((void *)is_needed);
    return has_room ? HR_OK : HR_NO_MEMORY;
}

/* A context that gives `values` in place of the copy's outputs. */
static hr_status open_context(copy *c, hr_values values, const hr_options *options,
                              hr_context **out_context) {
    hr_graph *graph = c->e.graph;
    HR_TRY(c->e.status);
    hr_value *nothing = hr_emit_int(&c->e, 0);
    HR_TRY(c->e.status);
    const int own_count = graph->output_count;
    for (int i = 0; i < own_count; i++) hr_graph_set_output(graph, i, nothing);
    const hr_port port = hr_port_named("");
    for (int i = 0; i < values.count; i++)
        HR_TRY(hr_graph_add_output(graph, &port, values.items[i]));
    return hr_context_of_graph(graph, options, out_context);
}

/* Gives the last `count` outputs to `take`, in turn. */
static hr_status run(hr_context *context, hr_tensor *const *sample, int count,
                     hr_status (*take)(void *argument, int index, const hr_tensor *result),
                     void *argument) {
    const int all = context->model->graph->output_count;
    hr_tensor **results = hr_tensors_create(all);
    hr_status status = results ? hr_context_run_checked(context, sample, results) : HR_NO_MEMORY;
    for (int i = 0; i < count && status == HR_OK; i++)
        status = take(argument, i, results[all - count + i]);
    hr_tensors_release(results, all);
    return status;
}

/* ---- Moments ---- */

static int64_t count_groups(int64_t depth) {
    enum { LARGEST_GROUP = 2048 };
    for (int64_t groups = 1; groups * HR_USUAL_BLOCK <= depth; groups++)
        if (depth / groups <= LARGEST_GROUP &&
            (groups == 1 || depth % (groups * HR_USUAL_BLOCK) == 0))
            return groups;
    return depth <= LARGEST_GROUP;
}

/* Each value gives two outputs: its moments, and its number of elements. */
static hr_status open_moment_probe(hr_moment_probe *probe, copy *c, const hr_options *options) {
    hr_emitter *e = &c->e;
    hr_value **outputs = hr_pool_alloc(&e->graph->pool, 2 * (size_t)c->count, sizeof(hr_value *)),
             **end = outputs;
    if (!outputs || !(probe->moments = hr_alloc(c->count, sizeof *probe->moments)))
        return HR_NO_MEMORY;
    for (int i = 0; i < c->count; i++) {
        hr_block_matrix *m = c->matrices[i];
        hr_value *x = c->nodes[i]->inputs[0];
        for (int k = 0; k < i && !m->moments; k++)
            if (c->nodes[k]->inputs[0] == x) m->moments = c->matrices[k]->moments;
        const int64_t groups = count_groups(m->depth);
        if (m->moments || !groups) continue;
        hr_input_moments *moments = &probe->moments[probe->count++];
        *moments =
            (hr_input_moments){groups, m->depth / groups,
                               .sums = hr_alloc(m->depth * (m->depth / groups), sizeof(float))};
        if (!moments->sums) return HR_NO_MEMORY;
        m->moments = moments;
        hr_value *rows = reshape(e, x, HR_INTS(e, -1, groups, moments->size));
        *end++ = matmul(e, transpose(e, rows, "120"), transpose(e, rows, "102"));
        *end++ = dim_of(e, rows, 0);
    }
    return open_context(c, (hr_values){outputs, 2 * probe->count}, options, &probe->context);
}

static hr_status add_moments(void *argument, int index, const hr_tensor *result) {
    hr_input_moments *moments = &((hr_moment_probe *)argument)->moments[index / 2];
    if (index % 2) {
        moments->rows += hr_tensor_float(result, 0);
        return HR_OK;
    }
    const float *sums = result->data;
    for (int64_t k = 0; k < moments->groups * moments->size; k++)
        if (!isfinite(sums[k * moments->size + k % moments->size]))
            return hr_fail(HR_NOT_FINITE,
                           "the sample gives NaN or infinity; expected finite numbers");
    for (int64_t i = 0, count = hr_shape_count(&result->shape); i < count; i++)
        moments->sums[i] += sums[i];
    return HR_OK;
}

hr_status hr_probe_moments(hr_moment_probe *probe, const hr_graph *graph,
                           const hr_block_layers *layers, const hr_options *options,
                           hr_tensor *const *sample) {
    if (!probe->context) {
        copy c = {0};
        hr_moment_probe_clear(probe);
        for (hr_block_matrix *m = layers->matrices; m; m = m->next) m->moments = NULL;
        hr_status status = make_copy(&c, graph, layers, sample);
        if (status == HR_OK) status = open_moment_probe(probe, &c, options);
        hr_graph_release(c.e.graph);
        HR_TRY(status);
    }
    return run(probe->context, sample, 2 * probe->count, add_moments, probe);
}

void hr_moment_probe_clear(hr_moment_probe *probe) {
    hr_context_release(probe->context);
    for (int i = 0; i < probe->count; i++) hr_free(probe->moments[i].sums);
    hr_free(probe->moments);
    *probe = (hr_moment_probe){0};
}

/* ---- Sensitivity ---- */

/* For logits, its covariance is the Hessian of the KL divergence. */
static hr_value *emit_random_gradient(hr_emitter *e, hr_value *output, bool are_logits) {
    hr_value *noise = hr_emit(e, "RandomNormalLike", HR_IN(output), HR_ATTRS(hr_float("seed", 1)));
    if (!are_logits) return noise;
    hr_value *odds = hr_emit_unary(e, "Softmax", output);
    noise = multiply(e, noise, hr_emit_unary(e, "Sqrt", odds));
    return subtract(e, noise, multiply(e, odds, reduce_along(e, "ReduceSum", noise, -1, true)));
}

static hr_value *emit_row_squares(hr_emitter *e, hr_value *x) {
    return reduce_along(e, "ReduceSum", multiply(e, x, x), -1, false);
}

static hr_status add_sensitivity(void *argument, int index, const hr_tensor *result) {
    const double sensitivity = hr_tensor_float(result, 0);
    ((copy *)argument)->matrices[index]->sensitivity += sensitivity;
    return isfinite(sensitivity) ? HR_OK : hr_fail(HR_NOT_FINITE, "a gradient is not finite");
}

static hr_status open_gradient_probe(copy *c, bool are_logits, const hr_options *options,
                                     hr_context **out_context) {
    hr_emitter *e = &c->e;
    hr_value **values = hr_pool_alloc(&e->graph->pool, 2 * (size_t)c->count, sizeof(hr_value *));
    if (!values) return HR_NO_MEMORY;
    hr_value **grads = values + c->count,
             *output = hr_emit_cast(e, e->graph->outputs[0]->value, HR_F32);
    for (int i = 0; i < c->count; i++) values[i] = c->nodes[i]->outputs[0];
    hr_value *seed = emit_random_gradient(e, output, are_logits);
    HR_TRY(e->status);
    hr_emit_gradients(e, HR_IN(output), &seed, (hr_values){values, c->count}, grads);
    for (int i = 0; i < c->count && e->status == HR_OK; i++)
        values[i] = !grads[i] ? hr_emit_scalar(e, HR_F32, 0)
                              : reduce(e, "ReduceSum",
                                       multiply(e, emit_row_squares(e, c->nodes[i]->inputs[0]),
                                                emit_row_squares(e, grads[i])),
                                       NULL, false);
    return open_context(c, (hr_values){values, c->count}, options, out_context);
}

hr_status hr_probe_sensitivity(const hr_graph *graph, const hr_block_layers *layers,
                               const hr_options *options, hr_tensor **const *samples,
                               int sample_count) {
    copy c = {0};
    hr_context *context = NULL;
    hr_status status = make_copy(&c, graph, layers, samples[0]);
    if (status == HR_OK)
        status = open_gradient_probe(&c, layers->is_language_model, options, &context);
    for (int i = 0; i < sample_count && status == HR_OK; i++)
        status = run(context, samples[i], c.count, add_sensitivity, &c);
    hr_context_release(context);
    hr_graph_release(c.e.graph);
    return status;
}
