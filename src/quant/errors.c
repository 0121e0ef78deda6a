#include "quant/errors.h"

#include <math.h>
#include <stdlib.h>

#include "base/integer.h"
#include "quant/samples.h"
#include "quant/writer.h"
#include "runtime/model.h"

/* ---- Outputs ---- */

double hr_difference_error(const hr_difference *difference) {
    if (difference->is_unlike || !difference->count) return NAN;
    return difference->squares == 0 ? 0 : sqrt(difference->squares / difference->expected_squares);
}

double hr_difference_cosine(const hr_difference *difference) {
    if (difference->is_unlike || !difference->count) return NAN;
    return difference->squares == 0 ? 1
                                    : difference->products / sqrt(difference->expected_squares *
                                                                  difference->found_squares);
}

void hr_difference_add(hr_difference *sum, const hr_tensor *expected, const hr_tensor *found) {
    bool is_dense = expected->kind == HR_DENSE;
    sum->is_unlike |= expected->kind != found->kind ||
                      (is_dense ? !hr_shape_equal(&expected->shape, &found->shape)
                                : expected->item_count != found->item_count);
    if (sum->is_unlike) return;
    for (size_t i = 0; !is_dense && i < expected->item_count; i++)
        hr_difference_add(sum, expected->items[i], found->items[i]);
    for (int64_t i = 0, count = is_dense ? hr_shape_count(&expected->shape) : 0; i < count; i++) {
        double a = hr_tensor_float(expected, i), b = hr_tensor_float(found, i);
        if (!isfinite(a)) continue;
        sum->count++;
        sum->squares += (a - b) * (a - b);
        sum->expected_squares += a * a;
        sum->found_squares += b * b;
        sum->products += a * b;
    }
}

hr_status hr_compare(const hr_calibration *calibration, const hr_options *options, hr_graph *graph,
                     int example_count, hr_difference *differences) {
    int count = graph->output_count;
    memset(differences, 0, (size_t)count * sizeof *differences);
    hr_context *context = NULL;
    hr_tensor **outputs = hr_tensors_create(count);
    hr_status status = outputs ? hr_context_of_graph(graph, options, &context) : HR_NO_MEMORY;
    for (int i = 0; i < example_count && status == HR_OK; i++) {
        const hr_example *example = &calibration->examples[i];
        status = hr_context_run_checked(context, example->inputs, outputs);
        for (int k = 0; k < count && status == HR_OK; k++)
            hr_difference_add(&differences[k], example->outputs[k], outputs[k]);
    }
    hr_tensors_release(outputs, count);
    hr_context_release(context);
    return status;
}

/* How variants of the quantized graph are run. */
typedef struct test_bed {
    const hr_calibration *calibration;
    const hr_options *options;
    int example_count; /* the first so many */
} test_bed;

/* The largest error of any output. One of another shape counts as wholly wrong. */
static hr_status measure(const test_bed *bed, hr_choice choice, double *out_error) {
    const hr_network *network = bed->calibration->network;
    int count = network->graph->output_count;
    hr_graph *graph = NULL;
    hr_difference *differences = hr_alloc(count, sizeof *differences);
    hr_status status = differences ? hr_write_quantized(network, choice, &graph) : HR_NO_MEMORY;
    if (status == HR_OK)
        status = hr_compare(bed->calibration, bed->options, graph, bed->example_count, differences);
    *out_error = 0;
    for (int i = 0; i < count && status == HR_OK; i++) {
        double error = hr_difference_error(&differences[i]);
        if (differences[i].count || differences[i].is_unlike)
            *out_error = fmax(*out_error, isfinite(error) ? error : 1);
    }
    hr_graph_release(graph);
    hr_free(differences);
    return status;
}

/* ---- Layers ---- */

static int by_position(const void *a, const void *b) {
    const hr_layer *first = *(hr_layer *const *)a, *second = *(hr_layer *const *)b;
    return (first > second) - (first < second);
}

static double badness(const hr_layer *layer) {
    return layer->obstacle ? -1 : isnan(layer->error) ? 0 : layer->error;
}

/* Equal ones are told apart by their expected noise. */
static int by_falling_badness(const void *a, const void *b) {
    const hr_layer *first = *(hr_layer *const *)a, *second = *(hr_layer *const *)b;
    if (badness(first) != badness(second)) return badness(first) < badness(second) ? 1 : -1;
    return first->noise == second->noise  ? by_position(a, b)
           : first->noise < second->noise ? 1
                                          : -1;
}

hr_layer **hr_worst_layers_first(const hr_network *network) {
    hr_layer **order = hr_alloc(network->layer_count, sizeof(hr_layer *));
    for (int i = 0; order && i < network->layer_count; i++) order[i] = &network->layers[i];
    if (order) qsort(order, network->layer_count, sizeof(hr_layer *), by_falling_badness);
    return order;
}

static int count_candidates(const hr_network *network) {
    int count = 0;
    for (int i = 0; i < network->layer_count; i++) count += !network->layers[i].obstacle;
    return count;
}

/* Quantizes these layers alone, and shares the squared error among them by their expected noise. */
static hr_status measure_group(const test_bed *bed, hr_layer **group, int count) {
    const hr_network *network = bed->calibration->network;
    bool *is_quantized = hr_alloc(network->layer_count, sizeof(bool));
    if (!is_quantized) return HR_NO_MEMORY;
    double noise = 0, error;
    for (int i = 0; i < count; i++) {
        is_quantized[group[i] - network->layers] = true;
        noise += group[i]->noise;
    }
    hr_status status = measure(bed, (hr_choice){is_quantized, .is_trial = true}, &error);
    for (int i = 0; i < count && status == HR_OK; i++)
        group[i]->error = error * sqrt(noise > 0 ? group[i]->noise / noise : 1.0 / count);
    hr_free(is_quantized);
    return status;
}

static double error_of_group(hr_layer *const *group, int count) {
    double squares = 0;
    for (int i = 0; i < count; i++) squares += group[i]->error * group[i]->error;
    return sqrt(squares);
}

/* Halves a group until one layer is left, in case that does more harm than its noise suggests. */
static hr_status find_culprit(const test_bed *bed, hr_layer **group, int count) {
    while (count > 1) {
        int half = count / 2;
        HR_TRY(measure_group(bed, group, half));
        HR_TRY(measure_group(bed, group + half, count - half));
        bool is_first = error_of_group(group, half) > error_of_group(group + half, count - half);
        group += is_first ? 0 : half;
        count = is_first ? half : count - half;
    }
    return HR_OK;
}

/* What compiling a graph and packing its weights cost, counted in multiply-adds. */
static double cost_of_preparing(const hr_graph *graph) {
    const double per_weight = 200, per_node = 3e6;
    int64_t elements = 0, bytes = 0;
    hr_graph_count_weights(graph, &elements, &bytes);
    return per_weight * (double)elements + per_node * graph->node_count;
}

/* Each trial runs the whole model, so their number is bounded by what they cost. If there are too
 * few for all layers, half go to those that are expected to be worst, and half to runs of
 * neighbours. */
hr_status hr_measure_layers(const hr_calibration *calibration, const hr_options *options,
                            int *out_measured) {
    const double affordable = 1e11, fewest_trials = 6;
    const hr_network *network = calibration->network;
    int count = count_candidates(network), example_count = 1;
    double cost = cost_of_preparing(network->graph) + calibration->examples[0].multiply_adds;
    while (example_count < calibration->example_count &&
           (cost + calibration->examples[example_count].multiply_adds) * count < affordable / 2)
        cost += calibration->examples[example_count++].multiply_adds;
    int trials = (int)fmin(fmax(affordable / cost, fewest_trials), count);
    int alone = *out_measured = trials == count ? count : trials / 2;
    const test_bed bed = {calibration, options, example_count};

    for (int i = 0; i < network->layer_count; i++) network->layers[i].error = NAN;
    hr_layer **order = hr_worst_layers_first(network);
    if (!order) return HR_NO_MEMORY;
    qsort(order + alone, count - alone, sizeof(hr_layer *), by_position);
    hr_status status = HR_OK;
    int worst = 0, worst_size = 0;
    for (int trial = 0, done = 0; trial < trials && status == HR_OK; trial++) {
        int size = trial < alone ? 1 : (count - done) / (trials - trial);
        status = measure_group(&bed, order + done, size);
        if (error_of_group(order + done, size) > error_of_group(order + worst, worst_size)) {
            worst = done;
            worst_size = size;
        }
        done += size;
    }
    if (status == HR_OK) status = find_culprit(&bed, order + worst, worst_size);
    hr_free(order);
    return status;
}

/* ---- The budget ---- */

static void keep_worst(const hr_network *network, hr_layer *const *order, int kept,
                       bool *is_quantized) {
    for (int i = 0; i < network->layer_count; i++)
        is_quantized[order[i] - network->layers] = i >= kept && !order[i]->obstacle;
}

hr_status hr_meet_budget(const hr_calibration *calibration, const hr_options *options,
                         bool *is_quantized) {
    const hr_network *network = calibration->network;
    hr_layer **order = hr_worst_layers_first(network);
    if (!order) return HR_NO_MEMORY;
    hr_status status = HR_OK;
    const test_bed bed = {calibration, options, calibration->example_count};
    int too_few = -1, enough = count_candidates(network);
    for (int kept = 0; too_few + 1 < enough && status == HR_OK; kept = (too_few + enough) / 2) {
        double error;
        keep_worst(network, order, kept, is_quantized);
        status = measure(&bed, (hr_choice){is_quantized}, &error);
        if (status == HR_OK && error <= network->settings->error_budget)
            enough = kept;
        else
            too_few = kept;
    }
    keep_worst(network, order, enough, is_quantized);
    hr_free(order);
    return status;
}
