#include "base/map.h"
#include "passes/rewrite.h"

enum { LARGEST_COMPARED_CONSTANT = 128 }; /* bytes */

/* Exporters repeat small constants for every use, so those are compared by content. */
static bool is_small_constant(const hr_value *value) {
    return value && value->tensor.data &&
           hr_tensor_bytes(&value->tensor) <= LARGEST_COMPARED_CONSTANT;
}

static bool are_same(const hr_value *a, const hr_value *b) {
    if (!is_small_constant(a) || !is_small_constant(b)) return a == b;
    return a->tensor.dtype == b->tensor.dtype &&
           hr_shape_equal(&a->tensor.shape, &b->tensor.shape) &&
           memcmp(a->tensor.data, b->tensor.data, hr_tensor_bytes(&a->tensor)) == 0;
}

static uint64_t hash_node(const hr_node *node) {
    uint64_t hash = hr_hash(node->output_count, node->op->name, strlen(node->op->name));
    for (int i = 0; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        if (is_small_constant(input))
            hash = hr_hash(hash, input->tensor.data, hr_tensor_bytes(&input->tensor));
        else if (input)
            hash = hr_hash(hash, &input->id, sizeof input->id);
    }
    return hash; /* attributes may come in any order, so they are only compared */
}

static bool are_twins(const hr_node *a, const hr_node *b) {
    if (a->op != b->op || a->input_count != b->input_count || a->output_count != b->output_count)
        return false;
    for (int i = 0; i < a->input_count; i++)
        if (!are_same(a->inputs[i], b->inputs[i])) return false;
    return hr_attrs_equal(a->attrs, b->attrs);
}

void hr_merge_duplicates(hr_emitter *e) {
    hr_map seen = {0};
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next) {
        if (node->op->flags & (HR_OP_RANDOM | HR_OP_HAS_BODIES)) continue;
        uint64_t hash = hash_node(node);
        const hr_node *earlier = hr_map_get(&seen, &hash, sizeof hash);
        if (!earlier || !are_twins(earlier, node)) {
            e->status = hr_map_put(&seen, &hash, sizeof hash, node);
            continue;
        }
        for (int i = 0; i < node->output_count; i++)
            hr_graph_replace_uses(e->graph, node->outputs[i], earlier->outputs[i]);
        hr_graph_remove_node(e->graph, node);
    }
    hr_map_free(&seen);
}
