/* The operators that move data: what they tell before a run, and their gradients. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/integer.h"
#include "graph/constant.h"
#include "ops/emit.h"

static hr_emitter new_emitter(void) {
    hr_emitter e = {0};
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    return e;
}

static void finish(hr_emitter *e) {
    if (e->status != HR_OK) fail_msg("%s", hr_last_error());
    hr_graph_release(e->graph);
}

static hr_value *add_input(hr_emitter *e, hr_dtype dtype, hr_shape shape) {
    hr_port port = hr_port_named("x");
    hr_value *value = NULL;
    port.dtype = dtype;
    port.shape = shape;
    assert_int_equal(hr_graph_add_input(e->graph, &port, &value), HR_OK);
    return value;
}

static void expect_shape(const hr_value *value, hr_shape expected) {
    assert_int_equal(value->tensor.shape.rank, expected.rank);
    assert_memory_equal(value->tensor.shape.dims, expected.dims, expected.rank * sizeof(int64_t));
}

static hr_value *concat(hr_emitter *e, hr_values parts, int axis) {
    return hr_emit(e, "Concat", parts, HR_ATTRS(hr_int("axis", axis)));
}

static void symbols_survive_shape_arithmetic(void **state) {
    hr_emitter emitter = new_emitter(), *e = &emitter;
    hr_value *x = add_input(e, HR_F32, (hr_shape){3, {HR_UNKNOWN, HR_UNKNOWN, 384}});
    int64_t batch = x->tensor.shape.dims[0], steps = x->tensor.shape.dims[1];
    hr_value *shape = hr_emit_unary(e, "Shape", x);
    hr_value *length = hr_emit_binary(e, "Gather", shape, hr_emit_int(e, 1));
    hr_value *first = hr_emit(e, "Slice", HR_IN(shape, HR_INTS(e, 0), HR_INTS(e, 1)), HR_NO_ATTRS);
    hr_value *second = hr_emit_binary(e, "Unsqueeze", length, HR_INTS(e, 0));
    hr_value *sizes = concat(e, HR_IN(first, second, HR_INTS(e, -1, 32)), 0);

    expect_shape(hr_emit_binary(e, "Reshape", x, sizes), (hr_shape){4, {batch, steps, 12, 32}});
    expect_shape(hr_emit_binary(e, "Reshape", x, HR_INTS(e, 0, -1, 12, 32)),
                 (hr_shape){4, {batch, steps, 12, 32}});
    expect_shape(hr_emit_binary(e, "Expand", hr_emit_int(e, 1), shape), x->tensor.shape);
    expect_shape(
        hr_emit(e, "Range", HR_IN(hr_emit_int(e, 0), length, hr_emit_int(e, 1)), HR_NO_ATTRS),
        (hr_shape){1, {steps}});
    expect_shape(hr_emit(e, "Slice",
                         HR_IN(x, HR_INTS(e, 0, 0, 1), HR_INTS(e, INT64_MAX, INT32_MAX, 5)),
                         HR_NO_ATTRS),
                 (hr_shape){3, {batch, steps, 4}});
    expect_shape(concat(e, HR_IN(x, x), -1), (hr_shape){3, {batch, steps, 768}});
    expect_shape(hr_emit_binary(e, "Pad", x, HR_INTS(e, 0, 0, 1, 0, 0, 2)),
                 (hr_shape){3, {batch, steps, 387}});

    hr_value *bound = add_input(e, HR_I64, (hr_shape){1, {1}});
    hr_value *part = hr_emit(e, "Slice", HR_IN(x, bound, bound, HR_INTS(e, 1)), HR_NO_ATTRS);
    int64_t fresh = part->tensor.shape.dims[1];
    assert_true(fresh < 0 && fresh != steps && fresh != batch);
    expect_shape(part, (hr_shape){3, {batch, fresh, 384}});
    finish(e);
}

static void expect_order(const hr_value *view, const int *in_order, const int *expected) {
    int order[HR_MAX_RANK];
    view->producer->op->view_order(view->producer, in_order, order);
    assert_memory_equal(order, expected, view->tensor.shape.rank * sizeof(int));
}

static void views_keep_channels_last(void **state) {
    hr_emitter emitter = new_emitter(), *e = &emitter;
    hr_value *x = add_input(e, HR_F32, (hr_shape){4, {2, 3, 1, 5}});
    hr_value *squeezed = hr_emit_binary(e, "Squeeze", x, HR_INTS(e, 2));
    const int last3[] = {0, 2, 1}, last4[] = {0, 2, 3, 1}, plain[] = {0, 1, 2, 3, 4};
    expect_order(squeezed, last4, last3);
    expect_order(hr_emit_binary(e, "Unsqueeze", squeezed, HR_INTS(e, 2)), last3, last4);
    expect_order(hr_emit_binary(e, "Unsqueeze", squeezed, HR_INTS(e, -1)), last3, last4);
    expect_order(hr_emit_binary(e, "Unsqueeze", squeezed, HR_INTS(e, 0, 4)), plain, plain);
    hr_attrs to_last = HR_ATTRS(hr_ints("perm", (const int64_t[]){0, 2, 3, 1}, 4));
    expect_order(hr_emit(e, "Transpose", HR_IN(x), to_last), last4, plain);
    finish(e);
}

/* Small constants are computed as they are emitted, so these graphs need no run. */
static hr_value *wave(hr_emitter *e, hr_shape shape, double phase) {
    double values[512];
    assert_in_range(hr_shape_count(&shape), 1, HR_COUNT_OF(values));
    for (int i = 0; i < HR_COUNT_OF(values); i++) values[i] = sin(phase + 1.7 * i);
    hr_tensor tensor = hr_tensor_describe(HR_F64, &shape, values);
    return hr_emit_constant(e, "", &tensor);
}

static hr_value *indices(hr_emitter *e, hr_value *flat, hr_value *shape) {
    return hr_emit_binary(e, "Reshape", flat, shape);
}

typedef struct gradient_case {
    const char *op;
    hr_values inputs;
    hr_attrs attrs;
    int extra_outputs; /* in front of the one that the gradient comes from */
} gradient_case;

enum { MOST_OPERANDS = 5 };

static hr_value *emit_case(hr_emitter *e, const gradient_case *c) {
    hr_value *outputs[MOST_OPERANDS];
    hr_emit_many(e, c->op, c->inputs, c->attrs, outputs, c->extra_outputs + 1);
    if (e->status != HR_OK) fail_msg("%s", hr_last_error());
    return outputs[c->extra_outputs];
}

static double loss(hr_emitter *e, const gradient_case *c, const hr_value *weights) {
    const hr_tensor *y = &emit_case(e, c)->tensor;
    double sum = 0;
    for (int64_t i = 0; i < hr_shape_count(&y->shape); i++)
        sum += hr_tensor_float(y, i) * hr_tensor_float(&weights->tensor, i);
    return sum;
}

static void check_gradient(hr_emitter *e, const gradient_case *c) {
    const double nudge = 1e-3;
    hr_value *y = emit_case(e, c), *weights = wave(e, y->tensor.shape, 0.3);
    hr_value *out_grads[MOST_OPERANDS] = {0}, *in_grads[MOST_OPERANDS] = {0};
    bool is_wanted[MOST_OPERANDS] = {0};
    out_grads[c->extra_outputs] = weights;
    for (int i = 0; i < c->inputs.count; i++)
        is_wanted[i] = c->inputs.items[i] && c->inputs.items[i]->tensor.dtype == HR_F64;
    y->producer->op->gradient(&(hr_backward){e, y->producer, out_grads, is_wanted, in_grads});
    for (int i = 0; i < c->inputs.count; i++) {
        if (!c->inputs.items[i] || !is_wanted[i]) continue;
        const hr_tensor *x = &c->inputs.items[i]->tensor;
        double *values = x->data;
        for (int64_t k = 0; k < hr_shape_count(&x->shape); k++) {
            double before = loss(e, c, weights);
            values[k] += nudge;
            double slope = (loss(e, c, weights) - before) / nudge;
            double found = hr_tensor_float(&in_grads[i]->tensor, k);
            if (!(fabs(found - slope) < 1e-9))
                fail_msg("%s, input %d: %g; expected %g", c->op, i, found, slope);
        }
        expect_shape(in_grads[i], x->shape);
    }
}

static void gradients_match_finite_differences(void **state) {
    hr_emitter emitter = new_emitter(), *e = &emitter;
    hr_value *x = wave(e, (hr_shape){3, {2, 3, 4}}, 0),
             *thin = wave(e, (hr_shape){3, {2, 1, 4}}, 1);
    hr_value *table = wave(e, (hr_shape){2, {5, 3}}, 2), *scalar = wave(e, (hr_shape){0}, 3);
    hr_value *picks = HR_INTS(e, 1, 0, -1, 1), *pads = HR_INTS(e, 0, 2, -1, 1, 4, 2);
    hr_attrs axis1 = HR_ATTRS(hr_int("axis", 1));
    const gradient_case cases[] = {
        {"Identity", HR_IN(x)},
        {"Reshape", HR_IN(x, HR_INTS(e, 4, -1))},
        {"Flatten", HR_IN(x)},
        {"Squeeze", HR_IN(thin)},
        {"Unsqueeze", HR_IN(x, HR_INTS(e, 0, -1))},
        {"Transpose", HR_IN(x)},
        {"Transpose", HR_IN(x), HR_ATTRS(hr_ints("perm", (const int64_t[]){1, 2, 0}, 3))},
        {"Expand", HR_IN(thin, HR_INTS(e, 2, 1, 3, 1))},
        {"Tile", HR_IN(x, HR_INTS(e, 2, 1, 3))},
        {"Slice", HR_IN(x, HR_INTS(e, 1), HR_INTS(e, 2))},
        {"Slice",
         HR_IN(x, HR_INTS(e, -1, 1), HR_INTS(e, -9, 3), HR_INTS(e, 2, 1), HR_INTS(e, -2, 1))},
        {"Split", HR_IN(x, HR_INTS(e, 1, 2)), axis1, 1},
        {"Concat", HR_IN(x, thin), HR_ATTRS(hr_int("axis", -2))},
        {"Pad", HR_IN(x, pads, scalar)},
        {"Pad", HR_IN(x, pads), HR_ATTRS(hr_text("mode", "reflect"))},
        {"Pad", HR_IN(x, pads), HR_ATTRS(hr_text("mode", "wrap"))},
        {"Pad", HR_IN(x, HR_INTS(e, 2, 1), NULL, HR_INTS(e, -1)),
         HR_ATTRS(hr_text("mode", "edge"))},
        {"Gather", HR_IN(x, indices(e, picks, HR_INTS(e, 2, 2))), axis1},
        {"Gather", HR_IN(x, hr_emit_int(e, -1))},
        {"GatherElements", HR_IN(x, indices(e, picks, HR_INTS(e, 1, 4, 1))), axis1},
        {"GatherND", HR_IN(x, indices(e, picks, HR_INTS(e, 2, 2)))},
        {"GatherND", HR_IN(x, indices(e, picks, HR_INTS(e, 2, 2, 1))),
         HR_ATTRS(hr_int("batch_dims", 1))},
        {"Embedding", HR_IN(table, HR_INTS(e, 4, 2, 4, 0)), HR_ATTRS(hr_int("padding_idx", 2))},
        {"Trilu", HR_IN(x, hr_emit_int(e, 1))},
        {"ReverseSequence", HR_IN(x, HR_INTS(e, 2, 0, 1))}};
    for (int i = 0; i < HR_COUNT_OF(cases); i++) check_gradient(e, &cases[i]);
    finish(e);
}

static void sparse_embedding_gradient_lists_the_ids(void **state) {
    hr_emitter emitter = new_emitter(), *e = &emitter;
    hr_value *grad = wave(e, (hr_shape){2, {3, 2}}, 1), *ids = HR_INTS(e, 4, 2, 4);
    hr_value *shape = HR_INTS(e, 5, 2);
    hr_value *y = hr_emit(e, "EmbeddingGrad", HR_IN(grad, ids, shape),
                          HR_ATTRS(hr_int("padding_idx", 2), hr_int("sparse", 1)));
    const hr_tensor *inputs[] = {&grad->tensor, &ids->tensor, &shape->tensor};
    hr_tensor sparse = {0};
    assert_int_equal(hr_evaluate(y->producer, inputs, &sparse), HR_OK);
    assert_int_equal(sparse.kind, HR_SPARSE_ROWS);
    assert_true(hr_shape_equal(&sparse.shape, &(hr_shape){2, {5, 2}}));
    assert_memory_equal(sparse.items[0]->data, ids->tensor.data, 3 * sizeof(int64_t));
    const double *fed = grad->tensor.data, rows[] = {fed[0], fed[1], 0, 0, fed[4], fed[5]};
    assert_memory_equal(sparse.items[1]->data, rows, sizeof rows);
    hr_tensor_clear(&sparse);
    finish(e);
}

static void embedding_refuses_ids_outside_the_table(void **state) {
    for (int64_t id = -1; id <= 5; id += 6) {
        hr_emitter e = new_emitter();
        hr_emit_binary(&e, "Embedding", wave(&e, (hr_shape){2, {5, 3}}, 0), HR_INTS(&e, 0, id));
        assert_int_equal(e.status, HR_INVALID);
        assert_non_null(strstr(hr_last_error(), "out of range for a table of 5 rows"));
        hr_graph_release(e.graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(symbols_survive_shape_arithmetic),
                                       cmocka_unit_test(views_keep_channels_last),
                                       cmocka_unit_test(gradients_match_finite_differences),
                                       cmocka_unit_test(sparse_embedding_gradient_lists_the_ids),
                                       cmocka_unit_test(embedding_refuses_ids_outside_the_table)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
