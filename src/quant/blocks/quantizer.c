#include "quant/blocks/quantizer.h"

#include <stdlib.h>

#include "base/parallel.h"
#include "graph/made_up.h"
#include "quant/blocks/writer.h"
#include "quant/errors.h"
#include "quant/samples.h"
#include "runtime/model.h"

/* An example's first input has at most this many tokens, as a backward pass keeps all activations.
 */
enum { LONGEST_EXAMPLE = 512, MADE_UP_LENGTH = 128 };

hr_status hr_block_quantizer_init(hr_block_quantizer *q, bool *out_is_chosen) {
    const hr_quant_settings *settings = q->settings;
    const bool is_asked_for = settings->mode == HR_QUANT_BLOCKS || settings->bits == 4;
    const bool suits = settings->mode == HR_QUANT_AUTO || settings->mode == HR_QUANT_BLOCKS;
    *out_is_chosen = is_asked_for;
    if (is_asked_for && (!suits || settings->has_integer_options))
        return hr_fail(HR_INVALID, "weights in blocks, which bits=4 implies, go with no other "
                                   "mode, nor with weight_bits, per_channel or error_budget");
    if (!suits || settings->has_integer_options) return HR_OK;
    HR_TRY(hr_find_block_layers(q->graph, settings, &q->layers));
    /* The other modes do not reach into subgraphs. */
    double nested = 0;
    for (const hr_block_layer *layer = q->layers.first; layer; layer = layer->next) {
        const hr_value *weights = hr_node_input(layer->node, 1);
        if (layer->is_nested && layer->matrix)
            nested += hr_block_matrix_size(layer->matrix);
        else if (weights && weights->is_constant)
            nested -= (double)hr_shape_count(&weights->tensor.shape);
    }
    *out_is_chosen |= q->layers.is_language_model || nested > 0;
    return HR_OK;
}

void hr_block_quantizer_clear(hr_block_quantizer *q) {
    for (int i = 0; i < q->example_count; i++)
        hr_tensors_release(q->examples[i], q->graph->input_count);
    hr_moment_probe_clear(&q->probe);
    hr_block_layers_clear(&q->layers);
}

static bool is_short(const hr_graph *graph, hr_tensor *const *sample) {
    for (int i = 0; i < graph->input_count; i++)
        if (sample[i]->dtype == HR_I64 && hr_shape_count(&sample[i]->shape) > LONGEST_EXAMPLE)
            return false;
    return true;
}

hr_status hr_block_quantizer_observe(hr_block_quantizer *q, hr_tensor *const *inputs) {
    const int64_t size = hr_batch_size(q->graph, inputs);
    for (int64_t i = 0; i < size; i++) {
        hr_tensor **sample = hr_tensors_create(q->graph->input_count);
        hr_status status =
            sample ? hr_copy_samples(q->graph, inputs, size, i, i + 1, sample) : HR_NO_MEMORY;
        if (status == HR_OK && (q->settings->bits == 4 || !q->sample_count))
            status = hr_probe_moments(&q->probe, q->graph,
                                      q->settings->bits == 4 ? &q->layers : &(hr_block_layers){0},
                                      q->run_options, sample);
        if (status == HR_OK && q->example_count < HR_BLOCK_EXAMPLES && is_short(q->graph, sample))
            q->examples[q->example_count++] = sample;
        else
            hr_tensors_release(sample, q->graph->input_count);
        HR_TRY(status);
    }
    q->sample_count++;
    return HR_OK;
}

/* Only running out of memory is a failure: a model may refuse made-up inputs, or have no gradient.
 */
static hr_status if_possible(hr_status status) {
    return status == HR_NO_MEMORY ? status : HR_OK;
}

static hr_status make_up_example(hr_block_quantizer *q, int64_t length) {
    hr_tensor **sample = hr_tensors_create(q->graph->input_count);
    hr_moment_probe trial = {0};
    hr_status status = sample ? hr_make_up_all(q->graph, length, sample) : HR_NO_MEMORY;
    if (status == HR_OK)
        status = hr_probe_moments(&trial, q->graph, &(hr_block_layers){0}, q->run_options, sample);
    hr_moment_probe_clear(&trial);
    if (status == HR_OK)
        q->examples[q->example_count++] = sample;
    else
        hr_tensors_release(sample, q->graph->input_count);
    return if_possible(status);
}

typedef struct candidate {
    hr_block_matrix *matrix;
    double gain; /* of 8 bits over 4, per weight */
    int order;
} candidate;

static int by_falling_gain(const void *a, const void *b) {
    const candidate *first = a, *second = b;
    return first->gain == second->gain  ? first->order - second->order
           : first->gain < second->gain ? 1
                                        : -1;
}

/* Rounding noise grows with the weights. Without gradients, every layer's noise counts alike. */
static hr_status estimate_gain(const hr_block_matrix *m, bool has_gradients, double *out_gain) {
    float *weights = NULL;
    double squares = 0;
    if (has_gradients) HR_TRY(hr_block_matrix_load(m, &weights));
    for (int64_t i = 0; weights && i < m->columns * m->depth; i++)
        squares += (double)weights[i] * weights[i];
    hr_free(weights);
    const double cost = m->sensitivity * squares / hr_block_matrix_size(m);
    *out_gain = (has_gradients && isfinite(cost) ? cost : 1) / hr_block_matrix_size(m);
    return HR_OK;
}

/* Activations are rounded in the same blocks. Beside 4-bit layers, longer blocks of 8 bits lose
 * little. */
static int64_t block_size_for(int64_t depth, bool saves_space) {
    if (depth <= HR_USUAL_BLOCK / 2) return HR_USUAL_BLOCK / 2;
    return saves_space && depth % HR_LARGEST_BLOCK == 0 ? HR_LARGEST_BLOCK : HR_USUAL_BLOCK;
}

static double stored_bits(const hr_block_matrix *m, int bits) {
    const double scale = 8 * (double)hr_dtype_size(m->weights->tensor.dtype);
    return hr_block_matrix_size(m) * (bits + scale / (double)block_size_for(m->depth, bits == 8));
}

/* The layers that gain most get 8 bits: at most a sixth of the weights that could have 4, and only
 * while the whole stays within its budget. */
static hr_status choose_bits(hr_block_quantizer *q, candidate *candidates) {
    const double most_bits_per_weight = 6.25;
    hr_status status = q->example_count ? hr_probe_sensitivity(q->graph, &q->layers, q->run_options,
                                                               q->examples, q->example_count)
                                        : HR_UNSUPPORTED;
    HR_TRY(if_possible(status));
    q->lacks_gradients = status != HR_OK;
    double spare_bits = 0, spare_weights = 0;
    int count = 0;
    for (hr_block_matrix *m = q->layers.matrices; m; m = m->next) {
        m->bits = m->needs_8_bits ? 8 : 4;
        spare_bits += most_bits_per_weight * hr_block_matrix_size(m) - stored_bits(m, m->bits);
        if (m->needs_8_bits) continue;
        spare_weights += hr_block_matrix_size(m) / 6;
        candidates[count] = (candidate){m, .order = count};
        HR_TRY(estimate_gain(m, status == HR_OK, &candidates[count++].gain));
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_falling_gain);
    for (int i = 0; i < count; i++) {
        hr_block_matrix *m = candidates[i].matrix;
        const double more_bits = stored_bits(m, 8) - stored_bits(m, 4);
        if (more_bits > spare_bits || hr_block_matrix_size(m) > spare_weights) continue;
        m->bits = 8;
        spare_bits -= more_bits;
        spare_weights -= hr_block_matrix_size(m);
    }
    return HR_OK;
}

static hr_status round_matrices(hr_block_quantizer *q) {
    size_t count = 0;
    for (hr_block_matrix *m = q->layers.matrices; m; m = m->next, count++) {
        m->bits = 8;
        m->sensitivity = 0;
    }
    candidate *candidates = hr_alloc(count, sizeof *candidates);
    hr_status status = !candidates              ? HR_NO_MEMORY
                       : q->settings->bits == 4 ? choose_bits(q, candidates)
                                                : HR_OK;
    hr_free(candidates);
    hr_thread_scope scope;
    hr_threads_enter(&scope, q->run_options->threads, true);
    for (hr_block_matrix *m = q->layers.matrices; m && status == HR_OK; m = m->next) {
        m->block_size = block_size_for(m->depth, m->bits > q->settings->bits);
        status = hr_round_blocks(m);
    }
    hr_threads_leave(&scope);
    return status;
}

static hr_status run_once(hr_graph *graph, const hr_options *options, hr_tensor *const *inputs,
                          hr_tensor **outputs) {
    hr_context *context;
    HR_TRY(hr_context_of_graph(graph, options, &context));
    const hr_status status = hr_context_run_checked(context, inputs, outputs);
    hr_context_release(context);
    return status;
}

static hr_status compare(const hr_block_quantizer *q, hr_graph *quantized,
                         hr_difference *differences) {
    const int count = q->graph->output_count;
    hr_tensor **outputs = hr_tensors_create(2 * count);
    hr_status status =
        outputs ? run_once(q->graph, q->run_options, q->examples[0], outputs) : HR_NO_MEMORY;
    if (status == HR_OK)
        status = run_once(quantized, q->run_options, q->examples[0], outputs + count);
    for (int i = 0; i < count && status == HR_OK; i++)
        hr_difference_add(&differences[i], outputs[i], outputs[count + i]);
    hr_tensors_release(outputs, 2 * count);
    return status;
}

hr_status hr_block_quantizer_write(hr_block_quantizer *q, hr_graph **out_graph,
                                   json_t **out_report) {
    hr_context_trim(q->probe.context);
    if (q->probe.context) hr_model_trim(q->probe.context->model);
    for (int64_t length = MADE_UP_LENGTH; length > 1 && !q->example_count; length /= 4)
        HR_TRY(make_up_example(q, length)); /* the model's context may be short */
    HR_TRY(round_matrices(q));
    HR_TRY(hr_write_blocks(q->graph, &q->layers, out_graph));
    hr_difference *differences = hr_alloc(q->graph->output_count, sizeof *differences);
    hr_status status = !differences       ? HR_NO_MEMORY
                       : q->example_count ? compare(q, *out_graph, differences)
                                          : HR_UNSUPPORTED;
    json_t *report = status == HR_NO_MEMORY
                         ? NULL
                         : hr_block_quantizer_report(q, status == HR_OK ? differences : NULL);
    hr_free(differences);
    if (!report)
        return status == HR_NO_MEMORY
                   ? status
                   : hr_fail(HR_NO_MEMORY, "out of memory while writing the report");
    json_decref(*out_report);
    *out_report = report;
    return HR_OK;
}
