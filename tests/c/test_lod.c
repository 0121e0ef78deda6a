/* The operators over sequences: gradients against finite differences, and bad offsets. Every
 * operand is a constant, so emitting a node computes it. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/integer.h"
#include "ops/emit.h"

enum { ROWS = 7, WIDTH = 2, FILTERS = 3, CONTEXT = 3, MOST_ELEMENTS = 64 };

static int open_emitter(void **state) {
    static hr_emitter e;
    e = (hr_emitter){0};
    *state = &e;
    return hr_graph_create(&e.graph);
}

static int close_emitter(void **state) {
    hr_graph_release(((hr_emitter *)*state)->graph);
    return 0;
}

/* Distinct values, with `nudge` added to element `index`. */
static hr_value *sample(hr_emitter *e, hr_shape shape, int64_t index, double nudge) {
    double values[MOST_ELEMENTS];
    for (int i = 0; i < MOST_ELEMENTS; i++)
        values[i] = sin(1.7 * i + (double)shape.dims[0]) + (i == index ? nudge : 0);
    hr_tensor tensor = hr_tensor_describe(HR_F64, &shape, values);
    return hr_emit_constant(e, "", &tensor);
}

static hr_value *matrix(hr_emitter *e, int64_t rows, int64_t columns) {
    return sample(e, (hr_shape){2, {rows, columns}}, 0, 0);
}

static double nudged_loss(hr_emitter *e, const hr_node *node, hr_value *dy, int input,
                          int64_t index, double nudge) {
    hr_value *inputs[] = {node->inputs[0], node->inputs[1], hr_node_input(node, 2)};
    inputs[input] = sample(e, node->inputs[input]->tensor.shape, index, nudge);
    hr_value *y = hr_emit(e, node->op->name, (hr_values){inputs, 3}, node->attrs);
    return hr_tensor_float(&hr_emit_unary(e, "ReduceSum", hr_emit_binary(e, "Mul", y, dy))->tensor,
                           0);
}

static void check_gradients(hr_emitter *e, const char *op, hr_value *filter, hr_attrs attrs) {
    const double step = 1e-6;
    hr_value *y =
        hr_emit(e, op, HR_IN(matrix(e, ROWS, WIDTH), HR_INTS(e, 0, 4, 4, 5, ROWS), filter), attrs);
    assert_int_equal(e->status, HR_OK);
    const hr_node *node = y->producer;
    hr_value *dy = sample(e, y->tensor.shape, 0, 0), *grads[3] = {0};
    node->op->gradient(&(hr_backward){e, node, &dy, (bool[]){true, false, true}, grads});
    assert_int_equal(e->status, HR_OK);
    for (int input = 0; input < node->input_count; input += 2) {
        assert_true(
            hr_shape_equal(&grads[input]->tensor.shape, &node->inputs[input]->tensor.shape));
        for (int64_t i = 0; i < hr_shape_count(&grads[input]->tensor.shape); i++) {
            double change = nudged_loss(e, node, dy, input, i, step) -
                            nudged_loss(e, node, dy, input, i, -step);
            assert_true(fabs(hr_tensor_float(&grads[input]->tensor, i) - change / (2 * step)) <
                        1e-7);
        }
    }
}

static void pooling_gradients(void **state) {
    static const char *const types[] = {"AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"};
    for (int i = 0; i < HR_COUNT_OF(types); i++)
        check_gradients(*state, "SequencePool", NULL,
                        HR_ATTRS(hr_text("pooltype", types[i]), hr_float("pad_value", 2)));
}

static void convolution_gradients(void **state) {
    for (int start = -5; start <= 2; start++) {
        hr_attrs attrs =
            HR_ATTRS(hr_int("context_start", start), hr_int("context_length", CONTEXT));
        check_gradients(*state, "SequenceContext", NULL, attrs);
        check_gradients(*state, "SequenceConv", matrix(*state, CONTEXT * WIDTH, FILTERS), attrs);
    }
}

static void bad_offsets_are_refused(void **state) {
    static const int64_t bad[][3] = {{1, 4, ROWS}, {0, 9, ROWS}, {0, -1, ROWS}, {0, 4, ROWS + 1}};
    hr_emitter *e = *state;
    for (int i = 0; i < 4 * HR_COUNT_OF(bad); i++) {
        e->status = HR_OK;
        hr_value *x = matrix(e, ROWS, WIDTH), *offsets = hr_emit_ints(e, bad[i / 4], 3);
        if (i % 4 == 0) hr_emit_binary(e, "SequencePool", x, offsets);
        if (i % 4 == 1) hr_emit_binary(e, "SequenceIndex", offsets, x);
        if (i % 4 == 2) hr_emit_binary(e, "LodAttach", x, offsets);
        if (i % 4 == 3)
            hr_emit(e, "SequenceContext", HR_IN(x, offsets), HR_ATTRS(hr_int("context_length", 2)));
        assert_int_equal(e->status, HR_INVALID);
        assert_non_null(strstr(hr_last_error(), "LoD offsets"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(pooling_gradients, open_emitter, close_emitter),
        cmocka_unit_test_setup_teardown(convolution_gradients, open_emitter, close_emitter),
        cmocka_unit_test_setup_teardown(bad_offsets_are_refused, open_emitter, close_emitter)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
