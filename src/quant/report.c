/* The JSON of hr_quantizer_describe. */
#include <math.h>
#include <stdio.h>

#include "base/json.h"
#include "quant/quantizer.h"

void hr_report_append(json_t **list, json_t *item) {
    if (json_array_append_new(*list, item) == 0) return;
    json_decref(*list);
    *list = NULL;
}

static json_t *real_or_null(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *hr_report_outputs(const hr_graph *graph, const hr_difference *differences) {
    json_t *outputs = json_array();
    for (int i = 0; i < graph->output_count; i++)
        hr_report_append(
            &outputs,
            json_pack("{so so so}", "name", hr_json_text(graph->outputs[i]->name), "error",
                      real_or_null(differences ? hr_difference_error(&differences[i]) : NAN),
                      "cosine",
                      real_or_null(differences ? hr_difference_cosine(&differences[i]) : NAN)));
    return outputs;
}

static json_t *describe_layers(const hr_network *network) {
    hr_layer **order = hr_worst_layers_first(network);
    json_t *layers = order ? json_array() : NULL;
    for (int i = 0; order && i < network->layer_count; i++) {
        const hr_layer *layer = order[i];
        hr_report_append(&layers,
                         json_pack("{so ss sb so ss*}", "name", hr_json_text(layer->name), "op",
                                   layer->node->op->name, "quantized", !layer->reason, "error",
                                   real_or_null(layer->error), "reason", layer->reason));
    }
    hr_free(order);
    return layers;
}

typedef struct totals {
    double multiply_adds, in_int8;
    int candidates, quantized, convolutions;
    const char *unseen; /* a quantized layer whose input was zero in every sample, or NULL */
} totals;

static totals totals_of(const hr_network *network) {
    totals sum = {0};
    for (const hr_layer *layer = network->layers; layer < network->layers + network->layer_count;
         layer++) {
        sum.multiply_adds += layer->multiply_adds;
        sum.candidates += !layer->obstacle;
        if (layer->reason) continue;
        sum.in_int8 += layer->multiply_adds;
        sum.quantized++;
        sum.convolutions += layer->kind == HR_LAYER_CONV;
        const hr_value_summary *input =
            layer->kind == HR_LAYER_TABLE ? NULL : hr_layer_site(network, layer)->summary;
        if (input && input->sample_count == 0 && !sum.unseen) sum.unseen = layer->name;
    }
    return sum;
}

static json_t *describe_unseen(const char *layer) {
    char text[512];
    snprintf(text, sizeof text,
             "The input of '%s' was zero in every sample, so its range is a guess. Use samples "
             "that reach it, or keep it in f32.",
             layer);
    return hr_json_text(text);
}

json_t *hr_report_lack_of_samples(const hr_difference *differences) {
    return json_string(differences ? "There were no samples, so errors were measured on "
                                     "made-up inputs. They may differ on real ones."
                                   : "There were no samples, and no inputs could be made up, "
                                     "so errors were not measured.");
}

static json_t *describe_notices(const hr_quantizer *q, totals sum, const hr_difference *differences,
                                int measured_layers) {
    const double large_error = 0.2;
    json_t *notices = json_array();
    if (!sum.quantized) hr_report_append(&notices, json_string("No layer was quantized."));
    if (sum.convolutions && !q->network.is_static)
        hr_report_append(
            &notices,
            json_string(
                "The convolutions measure their ranges at each run, which makes the file small but "
                "is slow in most runtimes. With calibration samples, static mode is much faster."));
    if (sum.unseen && q->network.is_static) hr_report_append(&notices, describe_unseen(sum.unseen));
    if (q->network.nested_count)
        hr_report_append(&notices,
                         json_sprintf("Layers within branches and loops stay in f32, and are not "
                                      "counted in the share; the model has %d.",
                                      q->network.nested_count));
    if (!q->sample_count) hr_report_append(&notices, hr_report_lack_of_samples(differences));
    if (differences && measured_layers < sum.candidates)
        hr_report_append(&notices,
                         json_sprintf("The errors of %d layers were measured one by one; those of "
                                      "the other %d are estimates from groups of them.",
                                      measured_layers, sum.candidates - measured_layers));
    bool is_far = false;
    for (int i = 0; differences && i < q->network.graph->output_count; i++)
        is_far |= hr_difference_error(&differences[i]) > large_error;
    if (is_far && q->sample_count)
        hr_report_append(&notices,
                         json_string("An output is far from its f32 values. An error budget, or "
                                     "keeping the worst layers in f32, brings it closer."));
    return notices;
}

json_t *hr_quantizer_report(const hr_quantizer *quantizer, const hr_difference *differences,
                            int measured_layers) {
    const hr_network *network = &quantizer->network;
    totals sum = totals_of(network);
    return json_pack("{ss sI sf so so so}", "mode", network->is_static ? "static" : "dynamic",
                     "samples", (json_int_t)quantizer->sample_count, "int8_share",
                     sum.multiply_adds > 0 ? sum.in_int8 / sum.multiply_adds : 0, "notices",
                     describe_notices(quantizer, sum, differences, measured_layers), "outputs",
                     hr_report_outputs(network->graph, differences), "layers",
                     describe_layers(network));
}
