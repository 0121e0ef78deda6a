#include "quant/calibration.h"

#include <math.h>
#include <stdlib.h>

#include "base/integer.h"
#include "ops/emit.h"
#include "quant/placement.h"
#include "quant/samples.h"
#include "runtime/model.h"

/* The channels are those of a layer that reads the value. */
static hr_status watch(hr_calibration *c, const hr_value *value) {
    const hr_layer *reader = NULL;
    for (const hr_use *use = value->uses; use; use = use->next) {
        const hr_layer *layer = hr_layer_reading(c->network, use);
        if (layer && !layer->obstacle) reader = layer;
    }
    c->watched[c->watched_count++] = value;
    hr_site *site = &c->network->sites[value->id];
    site->summary = reader ? hr_summary_create(hr_layer_axis(reader), reader->inputs)
                           : hr_summary_create(-1, 1);
    return site->summary ? HR_OK : HR_NO_MEMORY;
}

static hr_status choose_watched(hr_calibration *c) {
    const hr_graph *graph = c->network->graph;
    if (!(c->watched = hr_alloc(graph->value_count, sizeof(hr_value *)))) return HR_NO_MEMORY;
    hr_placement placement;
    hr_status status = hr_placement_of(c->network, (hr_choice){0}, &placement);
    for (const hr_value *value = graph->newest_value; value && status == HR_OK;
         value = value->older)
        if (hr_is_rounded(&placement, value)) status = watch(c, value);
    hr_placement_clear(&placement);
    return status;
}

static void add_output(hr_emitter *e, hr_value *value) {
    hr_port port = hr_port_named(value->name);
    if (e->status == HR_OK) e->status = hr_graph_add_output(e->graph, &port, value);
}

/* Its outputs are the model's, the watched values, and the shapes of each layer's input and
 * result. */
static hr_status write_probe(const hr_calibration *c, hr_graph *probe) {
    const hr_network *network = c->network;
    const hr_graph *source = network->graph;
    hr_emitter e = {probe};
    hr_value **copies = hr_pool_alloc(&probe->pool, source->value_count, sizeof(hr_value *));
    if (!copies) return HR_NO_MEMORY;
    for (int i = 0; i < source->input_count; i++)
        HR_TRY(hr_graph_add_input(probe, source->inputs[i], &copies[source->inputs[i]->value->id]));
    for (const hr_node *node = source->first; node && e.status == HR_OK; node = node->next)
        hr_emit_node_copy(&e, node, copies);
    for (int i = 0; i < source->output_count && e.status == HR_OK; i++) {
        hr_value *output = hr_emit_copy_of(&e, source->outputs[i]->value, copies);
        if (e.status == HR_OK) e.status = hr_graph_add_output(probe, source->outputs[i], output);
    }
    for (int i = 0; i < c->watched_count && e.status == HR_OK; i++)
        add_output(&e, hr_emit_copy_of(&e, c->watched[i], copies));
    for (int i = 0; i < network->layer_count && e.status == HR_OK; i++) {
        const hr_node *node = network->layers[i].node;
        add_output(&e, hr_emit_unary(&e, "Shape", hr_emit_copy_of(&e, node->inputs[0], copies)));
        add_output(&e, hr_emit_unary(&e, "Shape", copies[node->outputs[0]->id]));
    }
    return e.status;
}

hr_status hr_calibration_init(hr_calibration *calibration, hr_network *network,
                              const hr_options *options) {
    *calibration = (hr_calibration){network, .random_state = {1, 2, 3}};
    HR_TRY(choose_watched(calibration));
    hr_graph *probe;
    HR_TRY(hr_graph_create(&probe));
    hr_status status = write_probe(calibration, probe);
    calibration->output_count = probe->output_count;
    if (status == HR_OK) status = hr_context_of_graph(probe, options, &calibration->context);
    hr_graph_release(probe);
    return status;
}

static void release_example(const hr_graph *graph, hr_example *example) {
    hr_tensors_release(example->inputs, graph->input_count);
    hr_tensors_release(example->outputs, graph->output_count);
}

void hr_calibration_clear(hr_calibration *calibration) {
    for (int i = 0; i < calibration->example_count; i++)
        release_example(calibration->network->graph, &calibration->examples[i]);
    hr_context_release(calibration->context);
    hr_free(calibration->watched);
    *calibration = (hr_calibration){0};
}

static hr_status check_finite(const hr_value *value, const hr_tensor *tensor) {
    const float *x = tensor->data;
    int faults = 0;
    for (int64_t i = 0, count = hr_shape_count(&tensor->shape); i < count; i++)
        faults |= !(fabsf(x[i]) < INFINITY);
    return faults
               ? hr_fail(HR_NOT_FINITE,
                         "the sample gives NaN or infinity in value '%s'; expected finite numbers",
                         value->name)
               : HR_OK;
}

static hr_shape shape_in(const hr_tensor *sizes) {
    hr_shape shape = {(int)sizes->shape.dims[0]};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = hr_tensor_int(sizes, i);
    return shape;
}

static double count_multiply_adds(const hr_network *network, hr_tensor *const *shapes) {
    double total = 0;
    for (hr_layer *layer = network->layers; layer < network->layers + network->layer_count;
         layer++, shapes += 2) {
        hr_shape input = shape_in(shapes[0]), output = shape_in(shapes[1]);
        double count = hr_layer_multiply_adds(layer, &input, &output);
        layer->multiply_adds += count;
        total += count;
    }
    return total;
}

/* Reservoir sampling: samples often come sorted, so the first would not speak for all. */
static hr_status keep_example(hr_calibration *c, hr_tensor *const *inputs,
                              hr_tensor *const *outputs, double multiply_adds) {
    const double enough_cost = 2e10;
    bool is_full = c->example_count == HR_MOST_EXAMPLES || c->example_cost > enough_cost;
    int64_t place = is_full ? nrand48(c->random_state) % c->run_count : c->example_count;
    if (is_full && place >= c->example_count) return HR_OK;
    const hr_graph *graph = c->network->graph;
    hr_example example = {hr_tensors_create(graph->input_count),
                          hr_tensors_create(graph->output_count), multiply_adds};
    if (!example.inputs || !example.outputs) {
        hr_free(example.inputs);
        hr_free(example.outputs);
        return HR_NO_MEMORY;
    }
    for (int i = 0; i < graph->input_count; i++) example.inputs[i] = hr_tensor_retain(inputs[i]);
    for (int i = 0; i < graph->output_count; i++) example.outputs[i] = hr_tensor_retain(outputs[i]);
    if (is_full) {
        release_example(graph, &c->examples[place]);
    } else {
        c->example_count++;
        c->example_cost += multiply_adds;
    }
    c->examples[place] = example;
    return HR_OK;
}

/* `inputs` are ours to keep, and hold `count` samples. */
static hr_status observe(hr_calibration *c, hr_tensor *const *inputs, int64_t count,
                         hr_tensor **results) {
    enum { BYTES_PER_RUN = 32 << 20 };
    HR_TRY(hr_context_run_checked(c->context, inputs, results));
    hr_tensor *const *values = results + c->network->graph->output_count;
    int64_t bytes = 1;
    for (int i = 0; i < c->watched_count; i++) {
        HR_TRY(check_finite(c->watched[i], values[i]));
        bytes += (int64_t)hr_tensor_bytes(values[i]);
    }
    for (int i = 0; i < c->watched_count; i++)
        hr_summary_add(c->network->sites[c->watched[i]->id].summary, values[i]);
    c->samples_per_run = hr_max(BYTES_PER_RUN * count / bytes, 1);
    c->run_count++;
    return keep_example(c, inputs, results,
                        count_multiply_adds(c->network, values + c->watched_count));
}

static hr_status add_part(hr_calibration *c, hr_tensor *const *inputs, int64_t size, int64_t begin,
                          int64_t end) {
    const hr_graph *graph = c->network->graph;
    hr_tensor **parts = hr_tensors_create(graph->input_count),
              **results = hr_tensors_create(c->output_count);
    hr_status status =
        parts && results ? hr_copy_samples(graph, inputs, size, begin, end, parts) : HR_NO_MEMORY;
    if (status == HR_OK) status = observe(c, parts, end - begin, results);
    hr_tensors_release(parts, graph->input_count);
    hr_tensors_release(results, c->output_count);
    return status;
}

/* All activations of a large batch would not fit in memory at once, so it runs in parts. */
hr_status hr_calibration_add(hr_calibration *calibration, hr_tensor *const *inputs) {
    int64_t size = hr_batch_size(calibration->network->graph, inputs);
    for (int64_t begin = 0, end; begin < size; begin = end) {
        end = hr_min(begin + hr_max(calibration->samples_per_run, 1), size);
        hr_status status = add_part(calibration, inputs, size, begin, end);
        /* The first axis may be no batch after all; if it is, the message will have the user's
         * shape. */
        if (status == HR_INVALID && end - begin < size)
            return add_part(calibration, inputs, size, 0, size);
        HR_TRY(status);
    }
    return HR_OK;
}

hr_status hr_calibration_make_up(hr_calibration *calibration) {
    int input_count = calibration->network->graph->input_count;
    for (int attempt = 0; !calibration->run_count; attempt++) {
        hr_tensor **inputs = hr_tensors_create(input_count);
        hr_status status =
            inputs ? hr_make_up_inputs(calibration->network, attempt, inputs) : HR_NO_MEMORY;
        if (status == HR_OK) status = add_part(calibration, inputs, 1, 0, 1);
        hr_tensors_release(inputs, input_count);
        if (status == HR_NO_MEMORY) return status;
        if (status == HR_UNSUPPORTED) break;
    }
    return HR_OK;
}
