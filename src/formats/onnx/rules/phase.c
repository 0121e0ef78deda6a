/* PyTorch exports atan2(y, x) for x < 0 as Where(y > 0, atan + pi, atan - pi), which gives -pi at
 * y = 0 where PyTorch itself gives pi. The first and last bin of a real signal's spectrum have
 * y = 0 in every frame, and vocoders read their phase. */
#include "formats/onnx/rules/phase.h"

#include <math.h>

#include "formats/compose.h"

enum { LONGEST_CHAIN = 16 };

static bool is_spectrum(const hr_value *value) {
    for (int i = 0; i < LONGEST_CHAIN && value->producer; i++) {
        const hr_node *node = value->producer;
        if (hr_node_is(node, "STFT") || hr_node_is(node, "DFT")) return true;
        if (!(node->op->flags & HR_OP_MOVES_DATA) && !hr_node_is(node, "Cast") &&
            !hr_node_is(node, "Mul") && !hr_node_is(node, "Div"))
            return false;
        value = node->inputs[0];
    }
    return false;
}

/* The arc tangent of which `value` is op(atan, pi), or NULL. */
static const hr_value *turned_by_pi(const hr_value *value, const char *op) {
    const hr_node *node = value->producer;
    double turn;
    bool matches = hr_node_is(node, op) && hr_node_is(node->inputs[0]->producer, "Atan") &&
                   hr_value_scalar(node->inputs[1], &turn) && fabs(turn - M_PI) < 1e-3;
    return matches ? node->inputs[0] : NULL;
}

void hr_onnx_where(onnx_call *call) {
    hr_value *condition = call->in[0];
    const hr_node *test = condition->producer;
    const hr_value *arc = turned_by_pi(call->in[1], "Add");
    double bound;
    if (arc && arc == turned_by_pi(call->in[2], "Sub") && hr_node_is(test, "Greater") &&
        hr_value_scalar(test->inputs[1], &bound) && bound == 0 && is_spectrum(test->inputs[0]))
        condition = hr_emit_binary(call->e, "GreaterOrEqual", test->inputs[0], test->inputs[1]);
    call->out[0] = where(call->e, condition, call->in[1], call->in[2]);
}
