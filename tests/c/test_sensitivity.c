/* Which values count as feeding a discontinuous or singular operator. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "ops/emit.h"
#include "ops/sensitivity.h"

static hr_value *new_input(hr_emitter *e) {
    hr_port port = hr_port_named("x");
    port.dtype = HR_F32;
    port.shape = (hr_shape){2, {4, 4}};
    hr_value *x;
    assert_int_equal(hr_graph_add_input(e->graph, &port, &x), HR_OK);
    return x;
}

static hr_value *scalar(hr_emitter *e, double value) {
    return hr_emit_scalar(e, HR_F32, value);
}

/* Whether an input is sensitive once `use`, an expression of `e` and `x`, reads it. */
#define EXPECT(expected, use)                                                                      \
    do {                                                                                           \
        hr_emitter emitter = {0}, *e = &emitter;                                                   \
        assert_int_equal(hr_graph_create(&e->graph), HR_OK);                                       \
        hr_value *x = new_input(e);                                                                \
        (void)(use);                                                                               \
        assert_int_equal(e->status, HR_OK);                                                        \
        assert_int_equal(hr_feeds_sensitive_op(x), expected);                                      \
        hr_graph_release(e->graph);                                                                \
    } while (0)

static hr_value *pooled(hr_emitter *e, hr_value *x) {
    return hr_emit_unary(e, "ReduceMean",
                         hr_emit_unary(e, "Transpose", hr_emit_unary(e, "Relu", x)));
}

static hr_value *guarded(hr_emitter *e, hr_value *x) {
    return hr_emit_binary(e, "Add", x, scalar(e, 1e-5));
}

static hr_value *spelled_layer_norm(hr_emitter *e, hr_value *x) {
    hr_value *centred = hr_emit_binary(e, "Sub", x, hr_emit_unary(e, "ReduceMean", x));
    hr_value *variance =
        hr_emit_unary(e, "ReduceMean", hr_emit_binary(e, "Pow", centred, scalar(e, 2)));
    return hr_emit_binary(e, "Div", centred, hr_emit_unary(e, "Sqrt", guarded(e, variance)));
}

static void steps_and_poles_are_found(void **state) {
    EXPECT(true, hr_emit_unary(e, "Sign", x));
    EXPECT(true, hr_emit_binary(e, "Equal", pooled(e, x), scalar(e, 0)));
    EXPECT(true, hr_emit_binary(e, "Div", scalar(e, 9), guarded(e, x)));
    EXPECT(true, hr_emit_binary(e, "Pow", x, scalar(e, -1)));
    EXPECT(true, hr_emit_unary(e, "Sqrt", pooled(e, x)));
    EXPECT(true, hr_emit_cast(e, hr_emit_cast(e, x, HR_F64), HR_I32));
}

static void ordinary_networks_are_not(void **state) {
    EXPECT(false, spelled_layer_norm(e, x));
    EXPECT(false, hr_emit_unary(e, "Log", hr_emit_unary(e, "Softmax", pooled(e, x))));
    EXPECT(false, hr_emit_unary(e, "Sign", hr_emit_binary(e, "MatMul", x, x)));
    EXPECT(false, hr_emit_binary(e, "Div", x, scalar(e, 6)));
    EXPECT(false, hr_emit_binary(e, "Pow", x, scalar(e, 3)));
    EXPECT(false, hr_emit_cast(e, x, HR_F16));
    EXPECT(false, hr_emit_unary(e, "Floor", hr_emit_cast(e, hr_emit_unary(e, "Shape", x), HR_F32)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(steps_and_poles_are_found),
                                       cmocka_unit_test(ordinary_networks_are_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
