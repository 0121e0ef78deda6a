#include "ops/shape/cache.h"

#include "base/map.h"
#include "ops/nn/attention.h"
#include "passes/decoder.h"

enum { TIME = 2 };

static bool is_graph_input(const hr_value *value) {
    return !value->producer && !value->is_constant;
}

static bool is_graph_output(const hr_value *value) {
    const hr_use *use = value->uses;
    while (use && use->node) use = use->next;
    return use != NULL;
}

/* The output of the graph that is `value` narrowed to `dtype`, or NULL. */
static hr_value *narrowed_output(const hr_value *value, hr_dtype dtype) {
    for (const hr_use *use = value->uses; use; use = use->next)
        if (hr_node_is(use->node, "Cast") && use->node->outputs[0]->tensor.dtype == dtype &&
            is_graph_output(use->node->outputs[0]))
            return use->node->outputs[0];
    return NULL;
}

/* Whether a Pad node only puts zeros after the last position. */
static bool only_lengthens(const hr_node *pad) {
    double axis;
    int64_t before;
    return pad && !hr_node_input(pad, 2) && !hr_attrs_find(pad->attrs, "mode") &&
           hr_value_scalar(hr_node_input(pad, 3), &axis) && axis == TIME &&
           hr_shape_count(&pad->inputs[1]->tensor.shape) == 2 &&
           hr_operand_size(&pad->inputs[1]->tensor, 0, &before) && before == 0;
}

static bool is_attended_to(const hr_value *value) {
    for (const hr_use *use = value->uses; use; use = use->next)
        if (hr_node_is(use->node, HR_ATTENTION)) return true;
    return false;
}

static bool writes_positions(const hr_node *node) {
    if (node->input_count < 2 || !node->inputs[1] || node->inputs[0]->tensor.shape.rank != 4 ||
        node->inputs[1]->tensor.shape.rank != 4)
        return false;
    if (hr_is_cache_update(node)) return true;
    if ((hr_attr_int(node, "axis", TIME) + 4) % 4 != TIME) return false;
    if (hr_node_is(node, "Concat"))
        return node->input_count == 2 &&
               (node->inputs[0]->tensor.shape.dims[TIME] < 0 || is_attended_to(node->outputs[0]));
    return hr_node_is(node, "TensorScatter") && node->input_count == 3 &&
           strcmp(hr_attr_text(node, "mode", "linear"), "linear") == 0;
}

hr_value *hr_find_cache_update(hr_emitter *e, const hr_node *node) {
    if (e->graph->output_count < 2 || !writes_positions(node)) return NULL;
    hr_value *past = node->inputs[0], *length = hr_node_input(node, HR_CACHE_LENGTH);
    const hr_node *pad = hr_node_is(node, "TensorScatter") ? hr_made_by(past, "Pad") : NULL;
    if (!only_lengthens(pad)) pad = NULL;
    if (pad) past = pad->inputs[0];
    const hr_node *widening = hr_made_by(past, "Cast");
    if (widening) past = widening->inputs[0];
    const hr_dtype dtype = past->tensor.dtype;
    hr_value *narrow =
        widening && hr_dtype_is_half(dtype) && node->outputs[0]->tensor.dtype == HR_F32
            ? narrowed_output(node->outputs[0], dtype)
            : NULL;
    if (!is_graph_input(past) || !hr_dtype_is_float(dtype) ||
        (widening ? !narrow : hr_is_cache_update(node) || !is_graph_output(node->outputs[0])))
        return NULL;
    if (pad)
        length = hr_emit_binary(
            e, "Add",
            hr_emit_binary(e, "Gather", hr_emit_unary(e, "Shape", past), HR_INTS(e, TIME)),
            hr_emit_binary(e, "Gather", pad->inputs[1], HR_INTS(e, 1)));
    hr_value *present = hr_emit(e, "CacheUpdate",
                                HR_IN(past, hr_emit_cast(e, node->inputs[1], dtype),
                                      hr_node_input(node, HR_CACHE_PLACES), length),
                                HR_ATTRS(hr_int("ends", hr_attr_int(node, "ends", 0))));
    if (!narrow || e->status != HR_OK) return present;
    present->tensor.shape = narrow->tensor.shape;
    present->name = narrow->name;
    hr_graph_replace_uses(e->graph, narrow, present);
    return hr_emit_cast(e, present, HR_F32);
}

enum { LONGEST_SIZES = HR_MAX_RANK };

typedef struct sharer {
    hr_emitter *e;
    hr_map origins; /* from a symbol to the first value with such a dimension */
    hr_map vectors; /* from a rank and sizes to the value that holds them */
} sharer;

static void note_origin(sharer *s, hr_value *value) {
    const hr_shape *shape = &value->tensor.shape;
    for (int i = 0; value->tensor.kind == HR_DENSE && i < shape->rank && s->e->status == HR_OK; i++)
        if (shape->dims[i] < HR_UNKNOWN &&
            !hr_map_get(&s->origins, &shape->dims[i], sizeof(int64_t)))
            s->e->status = hr_map_put(&s->origins, &shape->dims[i], sizeof(int64_t), value);
}

/* A vector of one size; NULL where the symbol has no origin. */
static hr_value *emit_size(sharer *s, const hr_tensor *sizes, int64_t index) {
    int64_t size;
    if (hr_operand_size(sizes, index, &size)) return HR_INTS(s->e, size);
    hr_value *origin = hr_map_get(&s->origins, &size, sizeof size);
    if (!origin) return NULL;
    int axis = 0;
    while (origin->tensor.shape.dims[axis] != size) axis++;
    return hr_emit(s->e, "Shape", HR_IN(origin),
                   HR_ATTRS(hr_int("start", axis), hr_int("end", axis + 1)));
}

static hr_value *shared_sizes(sharer *s, const hr_tensor *sizes) {
    const int64_t count = hr_shape_count(&sizes->shape);
    if (!sizes->symbols || sizes->shape.rank > 1 || count < 1 || count > LONGEST_SIZES) return NULL;
    int64_t key[LONGEST_SIZES + 1] = {sizes->shape.rank};
    memcpy(key + 1, sizes->symbols, (size_t)count * sizeof(int64_t));
    const size_t key_size = (size_t)(count + 1) * sizeof(int64_t);
    hr_value *shared = hr_map_get(&s->vectors, key, key_size), *parts[LONGEST_SIZES];
    if (shared) return shared;
    for (int64_t i = 0; i < count; i++)
        if (!(parts[i] = emit_size(s, sizes, i))) return NULL;
    shared = count == 1 ? parts[0]
                        : hr_emit(s->e, "Concat", (hr_values){parts, (int)count},
                                  HR_ATTRS(hr_int("axis", 0)));
    if (sizes->shape.rank == 0) shared = hr_emit_binary(s->e, "Squeeze", shared, HR_INTS(s->e, 0));
    if (s->e->status == HR_OK) s->e->status = hr_map_put(&s->vectors, key, key_size, shared);
    return shared;
}

void hr_share_sizes(hr_emitter *e) {
    const hr_node *update = e->graph->first;
    while (update && !hr_is_cache_update(update) && !hr_node_is(update, HR_ATTENTION))
        update = update->next;
    if (!update) return;
    sharer s = {e};
    for (int i = 0; i < e->graph->input_count; i++) note_origin(&s, e->graph->inputs[i]->value);
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next) {
        e->before = node;
        e->name = node->name;
        for (int i = 0; i < node->output_count; i++) {
            hr_value *shared = shared_sizes(&s, &node->outputs[i]->tensor);
            if (shared && e->status == HR_OK)
                hr_graph_replace_uses(e->graph, node->outputs[i], shared);
            note_origin(&s, node->outputs[i]);
        }
    }
    hr_map_free(&s.origins);
    hr_map_free(&s.vectors);
    hr_remove_dead_code(e->graph);
}
