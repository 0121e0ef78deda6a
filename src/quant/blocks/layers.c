#include "quant/blocks/layers.h"

#include "base/integer.h"
#include "base/parse.h"
#include "graph/constant.h"
#include "graph/decoder.h"
#include "quant/tables.h"

enum { SHORTEST_DEPTH = 16 };

typedef struct finder {
    hr_block_layers *layers;
    const hr_quant_settings *settings;
    hr_block_layer **end;
} finder;

hr_status hr_block_matrix_load(const hr_block_matrix *m, float **out_weights) {
    enum { TILE = 32 };
    hr_tensor stored;
    hr_status status = hr_constant_load(m->weights, false, &stored);
    float *weights = *out_weights =
        status == HR_OK ? hr_alloc(m->columns * m->depth, sizeof(float)) : NULL;
    const int64_t element = (int64_t)hr_dtype_size(stored.dtype);
    if (weights && m->is_by_column)
        hr_convert(weights, HR_F32, stored.data, stored.dtype, m->columns * m->depth);
    for (int64_t first = 0; weights && !m->is_by_column && first < m->columns; first += TILE)
        for (int64_t k = 0, count = hr_min(TILE, m->columns - first); k < m->depth; k++) {
            float row[TILE];
            hr_convert(row, HR_F32, (char *)stored.data + (k * m->columns + first) * element,
                       stored.dtype, count);
            for (int64_t n = 0; n < count; n++) weights[(first + n) * m->depth + k] = row[n];
        }
    hr_tensor_clear(&stored);
    return status == HR_OK && !weights ? HR_NO_MEMORY : status;
}

static const char *obstacle_of(const finder *f, const hr_node *node, const hr_block_matrix *m) {
    const hr_tensor *weights = &m->weights->tensor;
    const char *pattern;
    if (!(node->op->flags & HR_OP_MATMUL) && !hr_reads_large_table(node))
        return "only matrix multiplications have weights in blocks";
    if (!m->weights->is_constant) return "its second operand is not constant";
    if (hr_node_is(m->weights->producer, "DequantizeLinear"))
        return "the model quantizes it already";
    if (weights->shape.rank != 2) return "its weights are not a matrix";
    if (weights->dtype != HR_F32 && weights->dtype != HR_F16) return "it is not in f32 or f16";
    if (hr_attr_int(node, "transA", 0)) return "its input is transposed";
    if (m->depth < SHORTEST_DEPTH || m->columns < 1) return "it is narrower than a block";
    for (size_t i = 0; (pattern = hr_quant_kept_pattern(f->settings, i)); i++)
        if (hr_pattern_matches(pattern, hr_block_layer_name(node))) return "keep_f32 names it";
    return NULL;
}

/* Exporters store an output layer that is tied to the embedding a second time, transposed. */
static hr_status are_equal(const hr_block_matrix *a, const hr_block_matrix *b, bool compares_values,
                           bool *out_are_equal) {
    *out_are_equal =
        a->weights->constant_id == b->weights->constant_id && a->is_by_column == b->is_by_column;
    if (*out_are_equal || !compares_values || a->columns != b->columns || a->depth != b->depth ||
        a->weights->tensor.dtype != b->weights->tensor.dtype)
        return HR_OK;
    float *first = NULL, *second = NULL;
    hr_status status = hr_block_matrix_load(a, &first);
    if (status == HR_OK) status = hr_block_matrix_load(b, &second);
    if (status == HR_OK)
        *out_are_equal = memcmp((void *)first, (void *)second,
                                (size_t)(a->columns * a->depth) * sizeof(float)) == 0;
    hr_free(first);
    hr_free(second);
    return status;
}

static hr_status share_matrix(const finder *f, const hr_block_matrix *wanted,
                              hr_block_matrix **out_matrix) {
    hr_block_matrix **link = &f->layers->matrices;
    for (bool is_equal; *link; link = &(*link)->next) {
        HR_TRY(are_equal(*link, wanted, (*link)->needs_8_bits, &is_equal));
        if (is_equal) break;
    }
    if (!*link && !(*link = hr_pool_copy(&f->layers->pool, wanted, 1, sizeof *wanted)))
        return HR_NO_MEMORY;
    *out_matrix = *link;
    return HR_OK;
}

static hr_status add_layer(finder *f, const hr_node *node, bool is_nested,
                           hr_block_layer **out_layer) {
    hr_block_layer *layer = *out_layer = *f->end =
        hr_pool_alloc(&f->layers->pool, 1, sizeof *layer);
    if (!layer) return HR_NO_MEMORY;
    f->end = &layer->next;
    *layer = (hr_block_layer){node, .is_table = hr_reads_large_table(node), .is_nested = is_nested};
    hr_block_matrix m = {node->inputs[!layer->is_table && node->input_count > 1],
                         layer->is_table || hr_attr_int(node, "transB", 0),
                         hr_block_layer_name(node)};
    m.columns = m.weights->tensor.shape.dims[!m.is_by_column];
    m.depth = m.weights->tensor.shape.dims[m.is_by_column];
    if ((layer->obstacle = obstacle_of(f, node, &m))) return HR_OK;
    HR_TRY(share_matrix(f, &m, &layer->matrix));
    layer->matrix->needs_8_bits |= layer->is_table;
    return hr_map_put(&f->layers->by_node, (const void *)&node, sizeof(hr_node *), layer);
}

static hr_status find_in(finder *f, const hr_graph *graph, bool is_nested) {
    hr_block_layer *layer = NULL;
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (((node->op->flags & HR_OP_GEMM_LIKE) || hr_reads_large_table(node)) &&
            !node->outputs[0]->is_constant && !(node->op->flags & HR_OP_NOT_ONNX))
            HR_TRY(add_layer(f, node, is_nested, &layer));
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.items[i].type == HR_ATTR_GRAPH)
                HR_TRY(find_in(f, node->attrs.items[i].graph, true));
    }
    if (layer && layer->matrix && f->layers->is_language_model) layer->matrix->needs_8_bits = true;
    return HR_OK;
}

hr_status hr_find_block_layers(const hr_graph *graph, const hr_quant_settings *settings,
                               hr_block_layers *layers) {
    layers->is_language_model = hr_is_language_model(graph);
    return find_in(&(finder){layers, settings, &layers->first}, graph, false);
}

void hr_block_layers_clear(hr_block_layers *layers) {
    for (hr_block_matrix *m = layers->matrices; m; m = m->next) {
        hr_tensor_clear(&m->codes);
        hr_tensor_clear(&m->scales);
    }
    hr_map_free(&layers->by_node);
    hr_pool_free(&layers->pool);
    *layers = (hr_block_layers){0};
}

hr_block_matrix *hr_block_matrix_of_copy(const hr_block_layers *layers, const hr_node *node) {
    if (!(node->op->flags & HR_OP_MATMUL) || !node->inputs[1]->is_constant ||
        hr_attr_int(node, "transA", 0))
        return NULL;
    const hr_value *weights = node->inputs[1];
    const hr_value *narrow =
        hr_node_is(weights->producer, "Cast") ? weights->producer->inputs[0] : weights;
    for (hr_block_matrix *m = layers->matrices; m; m = m->next)
        if ((m->weights->constant_id == weights->constant_id ||
             m->weights->constant_id == narrow->constant_id) &&
            m->is_by_column == (hr_attr_int(node, "transB", 0) != 0))
            return m;
    return NULL;
}
