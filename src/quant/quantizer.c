#include "quant/quantizer.h"

#include "quant/smooth_quant.h"
#include "quant/weights.h"
#include "quant/writer.h"
#include "runtime/model.h"

/* Forgets all that has been seen. `sample` may be NULL. */
static hr_status start_over(hr_quantizer *q, hr_tensor *const *sample) {
    hr_calibration_clear(&q->calibration);
    hr_network_clear(&q->network);
    HR_TRY(hr_network_init(&q->network, q->model->graph, sample, &q->settings));
    return hr_calibration_init(&q->calibration, &q->network, &q->run_options);
}

hr_status hr_quantizer_init(hr_quantizer *quantizer, hr_model *model, const hr_options *options) {
    atomic_fetch_add(&model->references, 1);
    quantizer->model = model;
    HR_TRY(hr_options_init(&quantizer->options, options));
    HR_TRY(hr_options_init(&quantizer->run_options, NULL));
    quantizer->run_options.threads =
        quantizer->options.threads ? quantizer->options.threads : model->threads;
    quantizer->run_options.providers = quantizer->options.providers & model->options.providers;
    quantizer->run_options.run_bytes = quantizer->options.run_bytes;
    quantizer->settings = hr_quant_settings_of(&quantizer->options);
    quantizer->blocks =
        (hr_block_quantizer){model->graph, &quantizer->settings, &quantizer->run_options};
    HR_TRY(hr_block_quantizer_init(&quantizer->blocks, &quantizer->uses_blocks));
    if (quantizer->uses_blocks)
        return hr_check_kept_patterns(&(hr_network){&quantizer->settings}, model->graph);
    /* Wrong patterns are refused now, before any sample has been read. */
    return hr_network_init(&quantizer->network, model->graph, NULL, &quantizer->settings);
}

void hr_quantizer_release(hr_quantizer *quantizer) {
    if (!quantizer) return;
    hr_block_quantizer_clear(&quantizer->blocks);
    hr_calibration_clear(&quantizer->calibration);
    hr_network_clear(&quantizer->network);
    hr_options_clear(&quantizer->options);
    hr_options_clear(&quantizer->run_options);
    hr_model_release(quantizer->model);
    json_decref(quantizer->report);
    hr_free(quantizer);
}

hr_status hr_quantizer_observe(hr_quantizer *quantizer, hr_tensor *const *inputs) {
    if (quantizer->uses_blocks) return hr_block_quantizer_observe(&quantizer->blocks, inputs);
    if (!quantizer->sample_count) HR_TRY(start_over(quantizer, inputs));
    HR_TRY(hr_calibration_add(&quantizer->calibration, inputs));
    quantizer->sample_count++;
    return HR_OK;
}

static hr_status do_without_samples(hr_quantizer *q) {
    if (q->settings.mode == HR_QUANT_STATIC)
        return hr_fail(HR_INVALID,
                       "static quantization needs samples of the inputs, and none were given");
    HR_TRY(start_over(q, NULL));
    HR_TRY(hr_calibration_make_up(&q->calibration));
    if (q->calibration.run_count) return HR_OK;
    if (q->settings.error_budget >= 0)
        return hr_fail(
            HR_INVALID,
            "option error_budget needs samples: no inputs that the model takes could be made up");
    for (hr_layer *layer = q->network.layers; layer < q->network.layers + q->network.layer_count;
         layer++)
        layer->multiply_adds = hr_layer_multiply_adds(layer, &layer->node->inputs[0]->tensor.shape,
                                                      &layer->node->outputs[0]->tensor.shape);
    return HR_OK;
}

/* Random tokens bring out the same large channels as real text. Noise says nothing of images or
 * sound. */
static bool has_telling_samples(const hr_quantizer *q) {
    const hr_graph *graph = q->network.graph;
    bool takes_tokens = q->calibration.run_count > 0;
    for (int i = 0; i < graph->input_count; i++)
        takes_tokens &= graph->inputs[i]->dtype == HR_I64 || graph->inputs[i]->dtype == HR_I32 ||
                        graph->inputs[i]->dtype == HR_BOOL;
    return q->sample_count || takes_tokens;
}

static hr_status quantize_layers(hr_quantizer *q) {
    hr_network *network = &q->network;
    hr_placement placement;
    hr_status status = hr_placement_of(network, (hr_choice){0}, &placement);
    if (status == HR_OK && has_telling_samples(q)) status = hr_smooth_quant(network, &placement);
    if (status == HR_OK) hr_choose_grids(network, &placement);
    hr_placement_clear(&placement);
    for (int i = 0; i < network->layer_count && status == HR_OK; i++)
        if (!network->layers[i].obstacle)
            status = hr_quantize_weights(network, &network->layers[i], q->sample_count > 0);
    return status;
}

static hr_status write_and_report(hr_quantizer *q, bool *is_quantized, hr_difference *differences,
                                  hr_graph **out_graph) {
    hr_network *network = &q->network;
    int example_count = q->calibration.example_count, measured_layers = 0;
    for (int i = 0; i < network->layer_count; i++) is_quantized[i] = !network->layers[i].obstacle;
    if (example_count)
        HR_TRY(hr_measure_layers(&q->calibration, &q->run_options, &measured_layers));
    if (q->settings.error_budget >= 0)
        HR_TRY(hr_meet_budget(&q->calibration, &q->run_options, is_quantized));
    for (int i = 0; i < network->layer_count; i++) {
        hr_layer *layer = &network->layers[i];
        layer->reason = layer->obstacle || is_quantized[i] ? layer->obstacle
                                                           : "error_budget leaves no room for it";
    }
    HR_TRY(hr_write_quantized(network, (hr_choice){is_quantized}, out_graph));
    if (example_count)
        HR_TRY(
            hr_compare(&q->calibration, &q->run_options, *out_graph, example_count, differences));
    json_decref(q->report);
    q->report = hr_quantizer_report(q, example_count ? differences : NULL, measured_layers);
    return q->report ? HR_OK : hr_fail(HR_NO_MEMORY, "out of memory while writing the report");
}

hr_status hr_quantizer_write(hr_quantizer *quantizer, hr_graph **out_graph) {
    *out_graph = NULL;
    if (quantizer->uses_blocks)
        return hr_block_quantizer_write(&quantizer->blocks, out_graph, &quantizer->report);
    if (!quantizer->sample_count) HR_TRY(do_without_samples(quantizer));
    hr_context_trim(quantizer->calibration.context);
    HR_TRY(quantize_layers(quantizer));
    bool *is_quantized = hr_alloc(quantizer->network.layer_count, sizeof(bool));
    hr_difference *differences =
        hr_alloc(quantizer->network.graph->output_count, sizeof *differences);
    hr_status status = is_quantized && differences
                           ? write_and_report(quantizer, is_quantized, differences, out_graph)
                           : HR_NO_MEMORY;
    hr_free(is_quantized);
    hr_free(differences);
    return status;
}
