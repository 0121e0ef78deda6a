#include "passes/attention_pattern.h"

#include "passes/rewrite.h"

static hr_node *inner_node(const hr_value *value, const char *op) {
    return hr_value_sole_user(value) ? hr_made_by(value, op) : NULL;
}

/* Whether it is a Transpose that puts the heads before the positions, or after them again. */
static bool moves_heads(const hr_node *node, bool is_of_keys) {
    const int64_t *order;
    return hr_node_is(node, "Transpose") && hr_attr_ints(node, "perm", &order) == 4 &&
           order[0] == 0 && order[1] == 2 && order[2] == (is_of_keys ? 3 : 1);
}

static bool match_scores(const hr_value *scores, hr_attention_pattern *p) {
    const hr_node *product = inner_node(scores, "Mul"), *quotient = inner_node(scores, "Div"),
                  *scaling = product ? product : quotient;
    p->scale = 1;
    if (scaling && !hr_value_scalar(scaling->inputs[1], &p->scale)) return false;
    if (quotient) p->scale = 1 / p->scale;
    const hr_node *matmul = inner_node(scaling ? scaling->inputs[0] : scores, "MatMul");
    if (!matmul || !(p->scale > 0 && p->scale <= 1)) return false;
    p->query = inner_node(matmul->inputs[0], "Transpose");
    p->key = inner_node(matmul->inputs[1], "Transpose");
    return moves_heads(p->query, false) && moves_heads(p->key, true);
}

/* The result of Where(IsNaN(weights), 0, weights), if that is all that reads them. */
static const hr_value *guarded(const hr_value *weights) {
    const hr_use *first = weights->uses, *second = first ? first->next : NULL;
    if (!second || second->next) return NULL;
    const hr_node *where = hr_node_is(first->node, "Where") ? first->node : second->node;
    double replacement;
    if (!hr_node_is(where, "Where") || where->inputs[2] != weights) return NULL;
    const hr_node *test = inner_node(where->inputs[0], "IsNaN");
    return test && test->inputs[0] == weights && hr_value_scalar(where->inputs[1], &replacement) &&
                   replacement == 0
               ? where->outputs[0]
               : NULL;
}

static bool match_mixing(const hr_value *weights, hr_attention_pattern *p) {
    p->zeroes_nan = guarded(weights) != NULL;
    if (p->zeroes_nan) weights = guarded(weights);
    const hr_node *mix = hr_value_sole_user(weights);
    if (!hr_node_is(mix, "MatMul") || mix->inputs[0] != weights) return false;
    p->value = inner_node(mix->inputs[1], "Transpose");
    p->result = hr_value_sole_user(mix->outputs[0]);
    /* PyTorch reshapes the result to the shape that it has. */
    if (hr_node_is(p->result, "Reshape")) {
        const hr_tensor *sizes = &p->result->inputs[1]->tensor;
        const int64_t *dims = mix->outputs[0]->tensor.shape.dims;
        if (!sizes->data || hr_shape_count(&sizes->shape) != 4 ||
            hr_attr_int(p->result, "allowzero", 0))
            return false;
        for (int i = 0; i < 4; i++)
            if (hr_tensor_int(sizes, i) && (dims[i] < 0 || hr_tensor_int(sizes, i) != dims[i]))
                return false;
        p->result = hr_value_sole_user(p->result->outputs[0]);
    }
    return moves_heads(p->value, false) && moves_heads(p->result, false);
}

bool hr_match_attention(const hr_node *softmax, hr_attention_pattern *out_pattern) {
    if (!hr_node_is(softmax, "Softmax") || softmax->outputs[0]->tensor.dtype != HR_F32 ||
        softmax->outputs[0]->tensor.shape.rank != 4 || (hr_attr_int(softmax, "axis", -1) + 1) % 4)
        return false;
    const hr_node *sum = inner_node(softmax->inputs[0], "Add");
    for (int side = 0; sum && side < 2; side++) {
        out_pattern->mask = sum->inputs[1 - side];
        if (out_pattern->mask->tensor.shape.rank == 4 &&
            match_scores(sum->inputs[side], out_pattern))
            return match_mixing(softmax->outputs[0], out_pattern);
    }
    return false;
}
