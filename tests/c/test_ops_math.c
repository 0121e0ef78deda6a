/* What no model file reaches: the gradient rules, strided and shared memory, and every kind of
 * Sum. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/integer.h"
#include "graph/constant.h"
#include "ops/emit.h"
#include "ops/list.h"

enum { MOST_INPUTS = 3, MOST_ELEMENTS = 24 };

/* Floats are drawn from [low, high). An input with `low` equal to `high` gets no gradient. */
typedef struct input {
    hr_shape shape;
    double low, high;
    hr_dtype dtype; /* f64 unless given */
} input;

typedef struct gradient_case {
    const char *op;
    int input_count;
    input inputs[MOST_INPUTS];
    hr_attrs attrs;
} gradient_case;

static double irregular(int index) {
    return fmod((index + 1) * (index + 3) * M_SQRT2, 1);
}

/* Emitting computes all that is not random. */
static void evaluate_rest(const hr_graph *graph) {
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (node->outputs[0]->tensor.data) continue;
        const hr_tensor *in[MOST_INPUTS];
        hr_tensor out[2] = {0};
        for (int i = 0; i < node->input_count; i++) in[i] = &node->inputs[i]->tensor;
        assert_int_equal(hr_evaluate(node, in, out), HR_OK);
        for (int i = 0; i < node->output_count; i++) node->outputs[i]->tensor = out[i];
    }
}

static hr_value *emit_values(hr_emitter *e, hr_dtype dtype, const hr_shape *shape,
                             const double *values) {
    uint64_t converted[MOST_ELEMENTS];
    hr_convert(converted, dtype, values, HR_F64, hr_shape_count(shape));
    hr_tensor tensor = hr_tensor_describe(dtype, shape, converted);
    return hr_emit_constant(e, "", &tensor);
}

/* Returns a weighted sum of the output. With `gradients`, gives its gradients too. */
static double loss(const gradient_case *test, double values[][MOST_ELEMENTS],
                   double gradients[][MOST_ELEMENTS]) {
    hr_emitter e = {0};
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    hr_value *in[MOST_INPUTS], *in_grads[MOST_INPUTS] = {0};
    bool is_wanted[MOST_INPUTS];
    for (int i = 0; i < test->input_count; i++) {
        const input *x = &test->inputs[i];
        in[i] = emit_values(&e, x->dtype ? x->dtype : HR_F64, &x->shape, values[i]);
        is_wanted[i] = x->low != x->high && !x->dtype;
    }
    hr_value *y = hr_emit(&e, test->op, (hr_values){in, test->input_count}, test->attrs);
    double weights[MOST_ELEMENTS], total = 0;
    for (int k = 0; k < MOST_ELEMENTS; k++) weights[k] = 0.5 + irregular(100 + k);
    hr_value *dy = emit_values(&e, HR_F64, &y->tensor.shape, weights);
    if (gradients && e.status == HR_OK)
        hr_op_find(test->op)->gradient(&(hr_backward){&e, y->producer, &dy, is_wanted, in_grads});
    if (e.status != HR_OK) fail_msg("%s", hr_last_error());
    evaluate_rest(e.graph);
    for (int k = 0; k < hr_shape_count(&y->tensor.shape); k++)
        total += weights[k] * hr_tensor_float(&y->tensor, k);
    for (int i = 0; gradients && i < test->input_count; i++) {
        if (!in_grads[i]) continue;
        assert_true(hr_shape_equal(&in_grads[i]->tensor.shape, &in[i]->tensor.shape));
        hr_convert(gradients[i], HR_F64, in_grads[i]->tensor.data, HR_F64,
                   hr_shape_count(&in[i]->tensor.shape));
    }
    hr_graph_release(e.graph);
    return total;
}

static void check_gradients(const gradient_case *test) {
    const double step = 1e-6;
    double values[MOST_INPUTS][MOST_ELEMENTS], gradients[MOST_INPUTS][MOST_ELEMENTS] = {0};
    for (int i = 0; i < test->input_count; i++)
        for (int k = 0; k < MOST_ELEMENTS; k++)
            values[i][k] = test->inputs[i].low + (test->inputs[i].high - test->inputs[i].low) *
                                                     irregular(i * MOST_ELEMENTS + k);
    loss(test, values, gradients);
    for (int i = 0; i < test->input_count; i++) {
        const input *x = &test->inputs[i];
        for (int k = 0; x->low != x->high && !x->dtype && k < hr_shape_count(&x->shape); k++) {
            double middle = values[i][k];
            values[i][k] = middle + step;
            double above = loss(test, values, NULL);
            values[i][k] = middle - step;
            double expected = (above - loss(test, values, NULL)) / (2 * step);
            values[i][k] = middle;
            if (!(fabs(gradients[i][k] - expected) <= 1e-6 * (1 + fabs(expected))))
                fail_msg("%s, input %d, element %d: %g; expected %g", test->op, i, k,
                         gradients[i][k], expected);
        }
    }
}

static void check_unary_gradients(const char *const *ops, double low, double high, hr_attrs attrs) {
    for (; *ops; ops++)
        check_gradients(&(gradient_case){*ops, 1, {{{1, {MOST_ELEMENTS}}, low, high}}, attrs});
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void unary_gradients_match_differences(void **state) {
    check_unary_gradients(NAMES("Abs", "Neg", "Sign", "Floor", "Exp", "Erf", "Sin", "Cos", "Atan",
                                "Sinh", "Cosh", "Tanh", "Asinh", "Relu", "LeakyRelu", "Elu", "Selu",
                                "Celu", "ThresholdedRelu", "Shrink", "Sigmoid", "HardSigmoid",
                                "HardSwish", "Swish", "Mish", "Softplus", "Softsign", "Gelu"),
                          -4, 4, HR_NO_ATTRS);
    check_unary_gradients(NAMES("Tan", "Asin", "Acos", "Atanh"), -0.9, 0.9, HR_NO_ATTRS);
    check_unary_gradients(NAMES("Reciprocal", "Sqrt", "Log", "Acosh"), 1.1, 4, HR_NO_ATTRS);
    check_unary_gradients(NAMES("Gelu"), -4, 4, HR_ATTRS(hr_text("approximate", "tanh")));
    check_unary_gradients(NAMES("Cast"), -4, 4, HR_ATTRS(hr_int("to", HR_F64)));
    for (int sign = -1; sign <= 1; sign += 2)
        check_unary_gradients(NAMES("LeakyRelu", "Elu", "Selu", "Celu", "Swish", "HardSigmoid"), -4,
                              4, HR_ATTRS(hr_float("alpha", sign * 0.7)));
}

static void broadcast_gradients_match_differences(void **state) {
    const input a = {{3, {2, 1, 4}}, -2, 2}, b = {{2, {3, 1}}, 0.3, 2}, scalar = {{0}, -1, 0};
    const input full = {{3, {2, 3, 4}}, -2, 2}, positive = {a.shape, 0.2, 3};
    const gradient_case cases[] = {
        {"Add", 2, {a, b}},
        {"Sub", 2, {a, b}},
        {"Sub", 2, {scalar, a}},
        {"Mul", 2, {a, b}},
        {"Div", 2, {a, b}},
        {"Pow", 2, {positive, b}},
        {"Pow", 2, {a, {{0}, 2, 2}}},
        {"Pow", 2, {positive, {{0}, 0.5, 0.5}}},
        {"Pow", 2, {a, {{0}, 3, 3, HR_I64}}},
        {"PRelu", 2, {full, b}},
        {"Min", 3, {a, b, scalar}},
        {"Max", 3, {a, b, scalar}},
        {"Clip", 3, {a, scalar, b}},
        {"Clip", 3, {a, {{0}, -0.7, -0.7}, {{0}, 0.9, 0.9}}},
        {"Clip", 2, {a, {{0}, 0.1, 0.1}}},
        {"Where", 3, {{full.shape, 0, 0, HR_BOOL}, a, b}},
        {"Where", 3, {{full.shape, 1, 1, HR_BOOL}, a, b}},
        {"Sum", 3, {a, b, scalar}, HR_ATTRS(hr_floats("scales", (double[]){2, 1, -0.5}, 3))},
        {"Sum", 2, {a, {{1, {0}}, 0, 1}}},
        {"Dropout", 3, {full, {{0}, 0.4, 0.4}, {{0}, 1, 1, HR_BOOL}}, HR_ATTRS(hr_int("seed", 1))},
        {"Dropout", 3, {full, {{0}, 0.4, 0.4}, {{0}, 0, 0, HR_BOOL}}},
        {"CumSum", 2, {full, {{0}, 1, 1, HR_I64}}, HR_ATTRS(hr_int("exclusive", 1))},
        {"TopK", 2, {full, {{1, {1}}, 2, 2, HR_I64}}}};
    for (int i = 0; i < HR_COUNT_OF(cases); i++) check_gradients(&cases[i]);
}

static void reduction_gradients_match_differences(void **state) {
    const input x = {{3, {2, 3, 4}}, -2, 2}, axis = {{1, {1}}, -2, -2, HR_I64};
    const char *const *ops =
        NAMES("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceLogSumExp");
    for (; *ops; ops++)
        for (int input_count = 1; input_count <= 2; input_count++)
            for (int keeps = 0; keeps <= 1; keeps++)
                check_gradients(&(gradient_case){
                    *ops, input_count, {x, axis}, HR_ATTRS(hr_int("keepdims", keeps))});
}

/* Runs a node on tensors as they lie. A dense `out` keeps its memory and strides. */
static hr_status run(const char *op, hr_attrs attrs, const hr_tensor *const *in, int count,
                     hr_tensor *out) {
    hr_value result = {0};
    hr_tensor workspace = {0}, inferred = {0};
    hr_node node = {hr_op_find(op), "", .outputs = (hr_value *[]){&result}, .attrs = attrs};
    hr_call call = {&node, in, (hr_tensor *[]){&inferred}, count, 1, .workspace = &workspace};
    HR_TRY(hr_call_infer(&call));
    if (!call.is_dynamic) assert_true(hr_shape_equal(&inferred.shape, &out->shape));
    call.out = &out;
    call.scratch = hr_alloc_aligned(call.scratch_bytes);
    hr_status status = hr_call_run(&call);
    hr_free(call.scratch);
    hr_tensor_clear(&workspace);
    return status;
}

static hr_status run_sum(const hr_tensor *const *in, const double *scales, int count,
                         hr_tensor *out) {
    return run("Sum", HR_ATTRS(hr_floats("scales", scales, count)), in, count, out);
}

static hr_tensor matrix(int64_t rows, int64_t columns, float *data) {
    return hr_tensor_describe(HR_F32, &(hr_shape){2, {rows, columns}}, data);
}

static void strides_may_transpose_reverse_and_skip(void **state) {
    enum { ROWS = 700, COLUMNS = 3, COUNT = ROWS * COLUMNS };
    static float a[COUNT], b[COUNT], y[2 * COUNT];
    for (int i = 0; i < COUNT; i++) {
        a[i] = (float)i;
        b[i] = (float)(i * i % 97);
    }
    hr_tensor transposed = matrix(ROWS, COLUMNS, a),
              reversed = matrix(ROWS, COLUMNS, b + COUNT - 1), out = matrix(ROWS, COLUMNS, y);
    memcpy(transposed.strides, (int64_t[]){1, ROWS}, 2 * sizeof(int64_t));
    memcpy(reversed.strides, (int64_t[]){-COLUMNS, -1}, 2 * sizeof(int64_t));
    memcpy(out.strides, (int64_t[]){2 * COLUMNS, 2}, 2 * sizeof(int64_t));
    assert_int_equal(
        run("Sub", HR_NO_ATTRS, (const hr_tensor *[]){&transposed, &reversed}, 2, &out), HR_OK);
    for (int i = 0; i < COUNT; i++) {
        assert_true(y[2 * i] == a[i % COLUMNS * ROWS + i / COLUMNS] - b[COUNT - 1 - i]);
        assert_true(y[2 * i + 1] == 0);
    }
}

static void sum_may_overwrite_any_input(void **state) {
    enum { TERMS = 16, LENGTH = 1100 };
    static float data[TERMS][LENGTH];
    hr_tensor tensors[TERMS];
    const hr_tensor *in[TERMS];
    double scales[TERMS];
    for (int count = 1; count <= TERMS; count++) {
        for (int target = 0; target < count; target++) {
            int weighted = 0;
            for (int i = 0; i < count; i++) {
                int source = i % 5 == 4 ? target : i; /* the output appears several times */
                for (int k = 0; k < LENGTH; k++) data[i][k] = (float)(k * (i + 1));
                tensors[i] = matrix(1, LENGTH, data[i]);
                in[i] = &tensors[source];
                scales[i] = 2 - i % 4;
                weighted += (2 - i % 4) * (source + 1);
            }
            assert_int_equal(run_sum(in, scales, count, &tensors[target]), HR_OK);
            for (int k = 0; k < LENGTH; k++) assert_true(data[target][k] == (float)(k * weighted));
        }
    }
}

/* Of height 3 and width 2. The caller clears it. */
static hr_tensor sparse_rows(int64_t count, int64_t *ids, float *values) {
    hr_tensor sparse = {0}, rows = matrix(count, 2, values),
              list = hr_tensor_describe(HR_I64, &(hr_shape){1, {count}}, ids);
    assert_int_equal(hr_tensor_resize_items(&sparse, HR_SPARSE_ROWS, HR_F32, 2), HR_OK);
    assert_int_equal(hr_tensor_assign(sparse.items[0], &list), HR_OK);
    assert_int_equal(hr_tensor_assign(sparse.items[1], &rows), HR_OK);
    sparse.shape = (hr_shape){2, {3, 2}};
    return sparse;
}

static void sum_takes_sparse_rows_and_skips_empty_inputs(void **state) {
    float y[] = {1, 1, 1, 1, 1, 1};
    const double scales[] = {2, 1, 1, -1};
    hr_tensor dense = matrix(3, 2, y), empty = matrix(0, 5, y);
    hr_tensor first = sparse_rows(3, (int64_t[]){2, 0, 2}, (float[]){1, 2, 3, 4, 5, 6});
    hr_tensor second = sparse_rows(1, (int64_t[]){1}, (float[]){7, 8});
    assert_int_equal(
        run_sum((const hr_tensor *[]){&first, &empty, &dense, &second}, scales, 4, &dense), HR_OK);
    assert_memory_equal(y, ((float[]){7, 9, -6, -7, 13, 17}), sizeof y);

    assert_int_equal(run_sum((const hr_tensor *[]){&first, &second}, scales, 2, &second), HR_OK);
    assert_int_equal(second.kind, HR_SPARSE_ROWS);
    assert_int_equal(run_sum((const hr_tensor *[]){&empty, &second}, scales, 2, &dense), HR_OK);
    const float expanded[] = {6, 8, 7, 8, 12, 16};
    assert_memory_equal(y, expanded, sizeof y);

    *(int64_t *)first.items[0]->data = 3;
    assert_int_equal(run_sum((const hr_tensor *[]){&dense, &first}, scales, 2, &dense), HR_INVALID);
    assert_memory_equal(y, expanded, sizeof y);
    first.shape.dims[0] = 4;
    assert_int_equal(run_sum((const hr_tensor *[]){&first, &second}, scales, 2, &second),
                     HR_INVALID);
    hr_tensor_clear(&first);
    hr_tensor_clear(&second);
}

static void sum_adds_arrays_slot_by_slot(void **state) {
    float a[] = {1, 2}, b[] = {10, 20};
    int64_t offsets[] = {0, 2};
    const double scales[] = {2, 3};
    hr_tensor level = hr_tensor_describe(HR_I64, &(hr_shape){1, {2}}, offsets);
    hr_tensor empty = matrix(0, 4, a), low = matrix(2, 1, a), high = matrix(2, 1, b),
              sequence = matrix(2, 1, b), sum = {0};
    hr_tensor lod = {
        .kind = HR_ARRAY, .items = (hr_tensor *[]){&level}, .item_count = 1, .references = 1};
    sequence.lod = &lod;
    hr_tensor first = {
        .kind = HR_ARRAY, .dtype = HR_F32, .items = (hr_tensor *[]){&low, &empty}, .item_count = 2};
    hr_tensor second = {.kind = HR_ARRAY,
                        .dtype = HR_F32,
                        .items = (hr_tensor *[]){&high, &sequence, &low},
                        .item_count = 3};
    assert_int_equal(run_sum((const hr_tensor *[]){&first, &second}, scales, 2, &sum), HR_OK);
    assert_int_equal(sum.item_count, 3);
    const float expected[][2] = {{32, 64}, {30, 60}, {3, 6}};
    if (!sum.items) return; /* the analyser cannot tell that a failed assertion ends the test */
    for (int slot = 0; slot < 3; slot++)
        assert_memory_equal(sum.items[slot]->data, expected[slot], sizeof a);
    assert_ptr_equal(sum.items[1]->lod, &lod);

    first.items[1] = &low;
    assert_int_equal(run_sum((const hr_tensor *[]){&first, &sum}, scales, 2, &sum), HR_INVALID);
    assert_non_null(strstr(hr_last_error(), "LoD"));
    assert_memory_equal(sum.items[0]->data, expected[0], sizeof a);
    assert_int_equal(run_sum((const hr_tensor *[]){&first, &low}, scales, 2, &sum), HR_INVALID);
    hr_tensor_clear(&sum);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unary_gradients_match_differences),
        cmocka_unit_test(broadcast_gradients_match_differences),
        cmocka_unit_test(reduction_gradients_match_differences),
        cmocka_unit_test(strides_may_transpose_reverse_and_skip),
        cmocka_unit_test(sum_may_overwrite_any_input),
        cmocka_unit_test(sum_takes_sparse_rows_and_skips_empty_inputs),
        cmocka_unit_test(sum_adds_arrays_slot_by_slot)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
