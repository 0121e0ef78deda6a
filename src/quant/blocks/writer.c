#include "quant/blocks/writer.h"

#include "formats/compose.h"
#include "ops/copy_graph.h"
#include "ops/quant/blocks.h"

static hr_value *emit_stored(hr_emitter *e, const hr_block_matrix *m, const hr_tensor *tensor,
                             uint64_t id, const char *suffix) {
    const char *name = hr_pool_format(&e->graph->pool, "%s_%s", m->name, suffix);
    if (!name) return hr_emit_failure(e, HR_NO_MEMORY);
    hr_value *value = hr_emit_constant(e, name, tensor);
    value->constant_id = id;
    return value;
}

static hr_value *emit_lookup(hr_emitter *e, const hr_block_matrix *m, hr_value *codes,
                             hr_value *scales, hr_value *ids) {
    hr_value *steps =
        plus(e, hr_emit_cast(e, gather(e, codes, 0, ids), m->scales.dtype), -(1 << (m->bits - 1)));
    hr_value *blocks = multiply(e, steps, unsqueeze(e, gather(e, scales, 0, ids), -1));
    const int64_t padded = m->codes.shape.dims[1] * m->block_size;
    hr_value *rows = reshape_to(e, blocks, HR_IN(shape_of(e, ids), HR_INTS(e, padded)));
    return padded == m->depth ? rows : slice(e, rows, -1, 0, m->depth);
}

static hr_value *emit_layer(hr_emitter *e, const hr_block_layer *layer, hr_value **inputs) {
    const hr_block_matrix *m = layer->matrix;
    const hr_node *node = layer->node;
    hr_value *codes = emit_stored(e, m, &m->codes, m->codes_id, "codes"),
             *scales = emit_stored(e, m, &m->scales, m->scales_id, "scales");
    if (layer->is_table) return emit_lookup(e, m, codes, scales, inputs[1]);
    hr_value *y = hr_emit(e, "MatMulNBits", HR_IN(inputs[0], codes, scales),
                          HR_ATTRS(hr_int("K", m->depth), hr_int("N", m->columns),
                                   hr_int("bits", m->bits), hr_int("block_size", m->block_size),
                                   hr_int("accuracy_level", HR_ACCURACY_INT8)));
    y = times(e, y, hr_attr_float(node, "alpha", 1));
    return hr_node_input(node, 2) ? add(e, y, times(e, inputs[2], hr_attr_float(node, "beta", 1)))
                                  : y;
}

static void emit_with_bodies(hr_emitter *e, const hr_node *node, hr_value **inputs,
                             hr_value **outputs, const hr_block_layers *layers) {
    hr_attr *attrs =
        hr_pool_copy(&e->graph->pool, node->attrs.items, node->attrs.count, sizeof *attrs);
    if (!attrs) hr_emit_failure(e, HR_NO_MEMORY);
    for (int i = 0; attrs && i < node->attrs.count; i++) {
        if (attrs[i].type != HR_ATTR_GRAPH) continue;
        attrs[i].graph = NULL;
        if (e->status == HR_OK)
            e->status = hr_write_blocks(node->attrs.items[i].graph, layers, &attrs[i].graph);
    }
    hr_node changed = *node;
    changed.attrs.items = attrs;
    hr_emit_like(e, &changed, inputs, outputs);
    for (int i = 0; attrs && i < node->attrs.count; i++)
        if (attrs[i].type == HR_ATTR_GRAPH) hr_graph_release(attrs[i].graph);
}

static void emit_node(hr_emitter *e, const hr_node *node, hr_value **inputs, hr_value **outputs,
                      const void *argument) {
    const hr_block_layers *layers = argument;
    const hr_block_layer *layer =
        hr_map_get(&layers->by_node, (const void *)&node, sizeof(hr_node *));
    if (layer) {
        e->name = node->name;
        hr_emit_name(e, outputs[0] = emit_layer(e, layer, inputs), node->outputs[0]->name);
        e->name = NULL;
    } else if (node->op->flags & HR_OP_HAS_BODIES) {
        emit_with_bodies(e, node, inputs, outputs, layers);
    } else {
        hr_emit_like(e, node, inputs, outputs);
    }
}

hr_status hr_write_blocks(const hr_graph *source, const hr_block_layers *layers,
                          hr_graph **out_graph) {
    /* The first copy still holds the weights that it no longer reads. */
    hr_graph *first = NULL;
    hr_status status = hr_rebuild_graph(source, &(hr_node_copier){emit_node, layers}, &first);
    if (status == HR_OK) status = hr_rebuild_graph(first, NULL, out_graph);
    hr_graph_release(first);
    return status;
}
