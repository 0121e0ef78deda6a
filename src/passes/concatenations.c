/* In a densely connected network, each layer concatenates all earlier results again. */
#include "passes/rewrite.h"

/* Whether it joins all inputs of `longer` but the last, and comes before it. */
static bool is_start_of(const hr_node *node, const hr_node *longer) {
    enum { FARTHEST = 64 };
    if (!node || node->op != longer->op || node->input_count != longer->input_count - 1 ||
        !hr_attrs_equal(node->attrs, longer->attrs) ||
        memcmp(node->inputs, longer->inputs, (size_t)node->input_count * sizeof(hr_value *)) != 0)
        return false;
    for (int i = 0; node && node != longer && i < FARTHEST; i++) node = node->next;
    return node == longer;
}

hr_value *hr_extend_concat(hr_emitter *e, const hr_node *node) {
    const int count = node->input_count;
    if (!hr_node_is(node, "Concat") || count < 3 || node->inputs[count - 2]->is_constant)
        return NULL;
    for (const hr_use *use = node->inputs[count - 2]->uses; use; use = use->next)
        if (is_start_of(use->node, node))
            return hr_emit(e, "Concat", HR_IN(use->node->outputs[0], node->inputs[count - 1]),
                           node->attrs);
    return NULL;
}
