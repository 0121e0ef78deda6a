/* The JSON of hr_quantizer_describe, in the mode "blocks". */
#include <stdlib.h>

#include "base/json.h"
#include "quant/quantizer.h"

typedef struct ranked_layer {
    const hr_block_layer *layer;
    double error; /* negative for one that stays as it is */
    size_t order;
} ranked_layer;

static int by_falling_error(const void *a, const void *b) {
    const ranked_layer *first = a, *second = b;
    return (first->error == second->error ? first->order > second->order
                                          : first->error < second->error)
               ? 1
               : -1;
}

static json_t *describe_layers(const hr_block_layers *layers) {
    size_t count = 0;
    for (const hr_block_layer *layer = layers->first; layer; layer = layer->next) count++;
    ranked_layer *ranked = hr_alloc(count, sizeof *ranked);
    if (!ranked) return NULL;
    count = 0;
    for (const hr_block_layer *layer = layers->first; layer; layer = layer->next, count++)
        ranked[count] = (ranked_layer){layer, layer->matrix ? layer->matrix->error : -1, count};
    qsort(ranked, count, sizeof *ranked, by_falling_error);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const hr_block_layer *layer = ranked[i].layer;
        const hr_block_matrix *m = layer->matrix;
        hr_report_append(&list, json_pack("{so ss sb so so ss*}", "name",
                                          hr_json_text(hr_block_layer_name(layer->node)), "op",
                                          layer->node->op->name, "quantized", m != NULL, "bits",
                                          m ? json_integer(m->bits) : json_null(), "error",
                                          m ? json_real(m->error) : json_null(), "reason",
                                          layer->obstacle));
    }
    hr_free(ranked);
    return list;
}

json_t *hr_block_quantizer_report(const hr_block_quantizer *q, const hr_difference *differences) {
    double weights = 0, bits = 0, multiplied = 0, in_floats = 0;
    for (const hr_block_matrix *m = q->layers.matrices; m; m = m->next) {
        weights += hr_block_matrix_size(m);
        bits += 8 * (double)(hr_tensor_bytes(&m->codes) + hr_tensor_bytes(&m->scales));
    }
    for (const hr_block_layer *layer = q->layers.first; layer; layer = layer->next) {
        const hr_value *operand = hr_node_input(layer->node, 1);
        if (!layer->is_table && operand && operand->is_constant)
            *(layer->matrix ? &multiplied : &in_floats) +=
                (double)hr_shape_count(&operand->tensor.shape);
    }
    json_t *notices = json_array();
    if (!q->layers.matrices) hr_report_append(&notices, json_string("No layer was quantized."));
    if (q->lacks_gradients)
        hr_report_append(&notices, json_string("No backward pass could find the sensitive layers, "
                                               "so the smallest ones got 8 bits."));
    if (!q->sample_count || !differences)
        hr_report_append(&notices, hr_report_lack_of_samples(differences));
    return json_pack(
        "{ss sI sf sf so so so}", "mode", "blocks", "samples", (json_int_t)q->sample_count,
        "int8_share", multiplied > 0 ? multiplied / (multiplied + in_floats) : 0, "bits_per_weight",
        weights > 0 ? bits / weights : 0, "notices", notices, "outputs",
        hr_report_outputs(q->graph, differences), "layers", describe_layers(&q->layers));
}
