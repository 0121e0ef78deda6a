/* Kinds of fault that other frameworks have shipped, and what a failing call must leave behind. */
#include <math.h>
#include <string.h>

#include "support/eager_checks.h"

static const hr_request in_place = HR_IN_PLACE, add_to = HR_ADD_TO;

static hr_operator *operator_named(const char *name, const char *attributes) {
    return held_operator(name, attributes, "all", 1);
}

static hr_tensor *plain_result(const char *name, const char *attributes, hr_tensor *const *inputs,
                               size_t count) {
    hr_tensor *result = NULL;
    expect_ok(hr_operator_run(held_operator(name, attributes, "plain", 1), inputs, count, &result,
                              NULL, 1));
    return hold(result);
}

static void a_sum_in_place_counts_every_input(void **state) {
    hr_operator *sum = operator_named("sum", "scales=1,10,100");
    for (int target = 0; target < 3; target++) {
        hr_tensor *terms[3];
        for (int i = 0; i < 3; i++) terms[i] = tensor_of(HR_F32, DIMS(2), NUMBERS(i + 1, -i));
        void *memory = hr_tensor_data(terms[target]);
        expect_ok(hr_operator_run(sum, terms, 3, &terms[target], &in_place, 1));
        expect_values(terms[target], NUMBERS(321, -210));
        assert_ptr_equal(hr_tensor_data(terms[target]), memory);
    }
    hr_tensor *x = tensor_of(HR_F32, DIMS(2), NUMBERS(1, 2));
    expect_ok(hr_operator_run(sum, TENSORS(x, x, x), &x, &in_place, 1));
    expect_values(x, NUMBERS(111, 222));
}

static void a_subtraction_keeps_its_signs_when_both_sides_broadcast(void **state) {
    hr_tensor *column = tensor_of(HR_F32, DIMS(2, 1), NUMBERS(10, 20));
    hr_tensor *row = tensor_of(HR_F32, DIMS(1, 3), NUMBERS(1, 2, 3));
    hr_tensor *whole = result_of("sub", NULL, TENSORS(column, row));
    expect_values(whole, NUMBERS(9, 8, 7, 19, 18, 17));
    expect_values(result_of("sub", NULL, TENSORS(row, column)), NUMBERS(-9, -8, -7, -19, -18, -17));
    expect_values(result_of("sub", NULL, TENSORS(row, whole)), NUMBERS(-8, -6, -4, -18, -16, -14));
}

static void later_calls_read_new_memory_and_new_batch_sizes(void **state) {
    static const int64_t batches[] = {2, 2, 5, 1, 2};
    uint64_t seed = 1;
    for (const eager_case *c = eager_cases; c->name; c++) {
        hr_operator *op = operator_named(c->name, c->attributes);
        hr_tensor *y = NULL;
        for (int call = 0; call < 5; call++) {
            set_subject("%s %s, call %d", c->name, c->attributes, call);
            eager_sizes sizes = {{['N'] = batches[call],
                                  ['C'] = 5,
                                  ['K'] = 3,
                                  ['H'] = 4,
                                  ['W'] = 5,
                                  ['T'] = 4 * batches[call]}};
            eager_inputs drawn = draw_inputs(&seed, c, &sizes, HR_F32),
                         x = convert_inputs(&drawn, HR_F32, HR_ROW_MAJOR);
            for (size_t i = 0; i < x.count; i++) hold(x.items[i]); /* so that no address repeats */
            uint64_t compiled = hr_counter_read(HR_COUNTER_PROGRAMS_COMPILED);
            expect_ok(hr_operator_run(op, x.items, x.count, &y, NULL, 1));
            if (call && batches[call] == 2)
                assert_int_equal(hr_counter_read(HR_COUNTER_PROGRAMS_COMPILED), compiled);
            expect_close(y, plain_result(c->name, c->attributes, drawn.items, drawn.count), 1e-4);
            release_inputs(&drawn);
        }
        hold(y);
        release_held(NULL);
    }
}

static hr_tensor *gradient_from(hr_operator *op, const hr_saved *saved, hr_tensor *dy) {
    hr_tensor *dx = NULL;
    expect_ok(hr_operator_backward(op, saved, &dy, 1, &dx, NULL, 1));
    return hold(dx);
}

static void calls_of_equal_shape_have_their_own_saved_state(void **state) {
    static const char *const calls[][2] = {
        {"max_pool", "kernel_shape=2,2"}, {"relu"}, {"gelu"}, {"softmax"}};
    for (int i = 0; i < 4; i++) {
        hr_operator *op = operator_named(calls[i][0], calls[i][1]);
        hr_tensor *first = random_f32(DIMS(2, 3, 4, 4), HR_CHANNELS_LAST), *y = NULL;
        hr_saved *saved = NULL, *other = NULL;
        expect_ok(hr_operator_forward(op, &first, 1, &y, NULL, 1, &saved));
        hr_tensor *dy = copy_of(hold(y), HR_F32), *expected = gradient_from(op, saved, dy);
        /* The second call overwrites the first one's input and its output. */
        expect_ok(hr_operator_run(operator_named("Neg", NULL), &first, 1, &first, &in_place, 1));
        expect_ok(hr_operator_forward(op, &first, 1, &y, NULL, 1, &other));
        expect_close(gradient_from(op, saved, dy), expected, 0);
        expect_failure(hr_operator_backward(operator_named(calls[i][0], calls[i][1]), saved, &dy, 1,
                                            &y, NULL, 1),
                       "another operator's");
        hr_saved_clear(saved);
        expect_failure(hr_operator_backward(op, saved, &dy, 1, &y, NULL, 1), "empty");
        hr_saved_release(saved);
        hr_saved_release(other);
    }
}

static void training_runs_in_place_only_where_the_output_gives_the_gradient(void **state) {
    static const char *const names[] = {"relu", "leaky_relu", "tanh", "sqrt", "exp",    "sigmoid",
                                        "elu",  "clip",       "abs",  "gelu", "square", "log"};
    for (int i = 0; i < 12; i++) {
        hr_operator *op = operator_named(names[i], NULL);
        hr_tensor *x = tensor_of(HR_F32, DIMS(3), NUMBERS(0.5, 1, 2)), *dy = copy_of(x, HR_F32),
                  *y = NULL;
        hr_saved *saved = NULL;
        expect_ok(hr_operator_forward(op, &x, 1, &y, NULL, 1, &saved));
        hr_tensor *expected = gradient_from(op, saved, dy);
        void *memory = hr_tensor_data(x);
        expect_ok(hr_operator_forward(op, &x, 1, &x, &in_place, 1, &saved));
        assert_int_equal(hr_tensor_data(x) == memory, i < 8);
        expect_close(x, hold(y), 0);
        expect_close(gradient_from(op, saved, dy), expected, 0);
        hr_saved_release(saved);
    }
}

static void saved_state_outlasts_the_callers_memory(void **state) {
    float memory[] = {1, -2};
    hr_tensor *x = NULL, *y = NULL;
    hr_saved *saved = NULL;
    hr_operator *square = operator_named("square", NULL);
    expect_ok(hr_tensor_wrap(HR_F32, DIMS(2), memory, &x));
    y = tensor_of(HR_F32, DIMS(2), NUMBERS(0, -3));
    expect_ok(hr_operator_forward(square, TENSORS(hold(x)), &y, &add_to, 1, &saved));
    memory[0] = memory[1] = NAN;
    expect_values(gradient_from(square, saved, y), NUMBERS(2, -4));
    hr_saved_release(saved);
}

static void blocked_tensors_reach_plain_kernels_and_slices(void **state) {
    static const int64_t channels[] = {3, 17, 20};
    hr_tensor *one = tensor_of(HR_I64, DIMS(1), NUMBERS(1)),
              *minus_one = tensor_of(HR_I64, DIMS(1), NUMBERS(-1));
    for (int i = 0; i < 3; i++)
        for (hr_layout layout = HR_BLOCKED_8; layout <= HR_BLOCKED_16; layout++) {
            hr_tensor *x = random_f32(DIMS(2, channels[i], 3, 2), layout),
                      *rows = copy_of(x, HR_F32);
            hr_tensor *part = result_of("Slice", NULL, TENSORS(x, one, minus_one, one));
            const double *all = values_of(x), *sliced = values_of(part);
            assert_int_equal(hr_tensor_dims(part)[1], channels[i] - 2);
            for (int64_t k = 0, length = 6 * (channels[i] - 2); k < 2 * length; k++)
                assert_true(sliced[k] == all[k / length * 6 * channels[i] + 6 + k % length]);
            expect_values(result_of("Reshape", NULL, TENSORS(x, minus_one)), all, 12 * channels[i]);
            expect_close(plain_result("softmax", "axis=1", &x, 1),
                         plain_result("softmax", "axis=1", &rows, 1), 0);
        }
}

/* Comparing a tensor checks its padding too. */
static void padding_stays_zero_where_zero_maps_to_something_else(void **state) {
    static const char *const calls[][2] = {
        {"exp"}, {"sigmoid"}, {"clip", "min=1"}, {"softmax"}, {"Softplus"}};
    for (int i = 0; i < 5; i++)
        for (hr_layout layout = HR_BLOCKED_8; layout <= HR_BLOCKED_16; layout++) {
            hr_tensor *x = random_f32(DIMS(2, 17, 3, 2), layout);
            hr_tensor *expected = plain_result(calls[i][0], calls[i][1], &x, 1);
            expect_ok(
                hr_operator_run(operator_named(calls[i][0], calls[i][1]), &x, 1, &x, &in_place, 1));
            assert_int_equal(hr_tensor_layout(x), layout);
            expect_close(x, expected, 1e-5);
        }
}

static void a_bias_gradient_needs_no_other(void **state) {
    static const char *const names[] = {"conv", "conv_transpose", "batch_norm"};
    hr_tensor *x = random_f32(DIMS(1, 2, 1, 2), HR_CHANNELS_LAST),
              *vector = tensor_of(HR_F32, DIMS(2), NUMBERS(1, 2));
    hr_tensor *dy = tensor_of(HR_F32, DIMS(1, 2, 1, 2), NUMBERS(1, 2, 3, 4));
    for (int i = 0; i < 3; i++) {
        hr_operator *op = operator_named(names[i], NULL);
        hr_tensor *inputs[] = {x, i < 2 ? random_f32(DIMS(2, 2, 1, 1), HR_ROW_MAJOR) : vector,
                               vector, vector, vector};
        hr_tensor *y = NULL, *grads[5] = {[2] = tensor_of(HR_F32, DIMS(2), NUMBERS(10, 20))};
        hr_saved *saved = NULL;
        size_t count = i < 2 ? 3 : 5;
        expect_ok(hr_operator_forward(op, inputs, count, &y, &(hr_request){HR_SKIP}, 1, &saved));
        expect_ok(hr_operator_backward(
            op, saved, &dy, 1, grads, (hr_request[]){HR_SKIP, HR_SKIP, HR_ADD_TO, HR_SKIP, HR_SKIP},
            count));
        hr_saved_release(saved);
        expect_values(grads[2], NUMBERS(13, 27));
        assert_true(!y && !grads[0] && !grads[1]);
    }
}

static void batch_norm_adds_to_its_output_and_updates_statistics_in_place(void **state) {
    hr_tensor *inputs[] = {
        tensor_of(HR_F32, DIMS(2, 1, 1, 1), NUMBERS(1, 5)), tensor_of(HR_F32, DIMS(1), NUMBERS(2)),
        tensor_of(HR_F32, DIMS(1), NUMBERS(1)), tensor_of(HR_F32, DIMS(1), NUMBERS(1)),
        tensor_of(HR_F32, DIMS(1), NUMBERS(2))};
    hr_tensor *outputs[] = {tensor_of(HR_F32, DIMS(2, 1, 1, 1), NUMBERS(10, 20)), inputs[3],
                            inputs[4]};
    expect_ok(hr_operator_run(
        operator_named("batch_norm", "training_mode=1 momentum=0.5 epsilon=1e-12"), inputs, 5,
        outputs, (hr_request[]){HR_ADD_TO, HR_IN_PLACE, HR_IN_PLACE}, 3));
    expect_values(outputs[0], NUMBERS(9, 23));
    expect_values(inputs[3], NUMBERS(2));
    expect_values(inputs[4], NUMBERS(3));
}

static void softmax_takes_very_negative_input(void **state) {
    hr_tensor *x = tensor_of(HR_F32, DIMS(3, 2), NUMBERS(-1e4, -1e4, -3e38, -3e38, -1e30, -200));
    expect_values(result_of("softmax", NULL, &x, 1), NUMBERS(0.5, 0.5, 0.5, 0.5, 0, 1));
    x = tensor_of(HR_F32, DIMS(2, 2), NUMBERS(-1e4, -1e4, -3000, -2000));
    expect_values(result_of("log_softmax", NULL, &x, 1), NUMBERS(-M_LN2, -M_LN2, -1000, 0));
}

static void a_product_over_nothing_writes_zeros(void **state) {
    static const char *const names[] = {"matmul", "flat_matmul", "fc", "Gemm"};
    hr_tensor *a = random_f32(DIMS(2, 0), HR_ROW_MAJOR), *b = random_f32(DIMS(0, 2), HR_ROW_MAJOR);
    for (int i = 0; i < 4; i++) {
        hr_tensor *y = tensor_of(HR_F32, DIMS(2, 2), NUMBERS(NAN, NAN, NAN, NAN));
        expect_ok(hr_operator_run(operator_named(names[i], NULL), TENSORS(a, b), &y, NULL, 1));
        expect_values(y, NUMBERS(0, 0, 0, 0));
    }
    hr_tensor *bias = tensor_of(HR_F32, DIMS(2), NUMBERS(1, 2));
    expect_values(result_of("fc", NULL, TENSORS(random_f32(DIMS(2, 3, 0), HR_ROW_MAJOR), b, bias)),
                  NUMBERS(1, 2, 1, 2));
}

static void expect_refusal(const char *name, const char *attributes, hr_tensor *const *inputs,
                           size_t count, const char *words) {
    hr_tensor *y = tensor_of(HR_F32, DIMS(3), NUMBERS(7, 8, 9)), *fresh = NULL;
    expect_ok(hr_tensor_set_lod(y, 1, (const int64_t *[]){(int64_t[]){0, 3}}, (size_t[]){2}));
    hr_operator *op = operator_named(name, attributes);
    expect_failure(hr_operator_run(op, inputs, count, &y, NULL, 1), words);
    expect_failure(hr_operator_run(op, inputs, count, &fresh, NULL, 1), words);
    expect_values(y, NUMBERS(7, 8, 9));
    expect_lod(y, LIST(int64_t, 0, 3));
    assert_null(fresh);
}

static void a_failing_call_leaves_outputs_untouched(void **state) {
    hr_tensor *x = random_f32(DIMS(4, 3), HR_ROW_MAJOR),
              *other = random_f32(DIMS(4, 2), HR_ROW_MAJOR);
    hr_tensor *row = random_f32(DIMS(3), HR_ROW_MAJOR);
    expect_refusal("add", NULL, TENSORS(x, other), "[4,2]");
    expect_refusal("add", "axis=2", TENSORS(x, row), "axis is 2");
    expect_refusal("add", NULL, TENSORS(x, NULL), "input 1 is missing");
    expect_refusal("sum", NULL, TENSORS(x, row), "expected [4,3]");
    expect_refusal("fc", NULL, TENSORS(x, other), "[4,2]");
    expect_refusal("flat_matmul", "x_num_col_dims=2", TENSORS(x, other), "x_num_col_dims is 2");
    expect_refusal("relu", NULL, TENSORS(x, x), "2 inputs");
    expect_refusal("embedding", NULL, TENSORS(x, tensor_of(HR_I64, DIMS(2), NUMBERS(0, 4))),
                   "id 4");
    expect_refusal("embedding", NULL, TENSORS(x, tensor_of(HR_I32, DIMS(2), NUMBERS(0, -1))),
                   "id -1");
    expect_refusal("sequence_pool", NULL, TENSORS(x), "no LoD");
    expect_refusal("SequencePool", NULL, TENSORS(x, tensor_of(HR_I64, DIMS(3), NUMBERS(0, 5, 4))),
                   "offset");
    expect_failure(hr_tensor_set_lod(x, 1, (const int64_t *[]){(int64_t[]){0, 3}}, (size_t[]){2}),
                   "offset");

    hr_operator *relu = operator_named("relu", NULL);
    hr_tensor *before = copy_of(other, HR_F32);
    expect_failure(hr_operator_run(relu, &x, 1, &other, &add_to, 1), "output 0 is f32[4,2]");
    expect_failure(hr_operator_run(relu, &x, 1, &other, &in_place, 1), "none of the inputs");
    expect_failure(hr_operator_run(operator_named("matmul", NULL),
                                   TENSORS(random_f32(DIMS(1, 4), HR_ROW_MAJOR), other), &other,
                                   &in_place, 1),
                   "expected f32[1,2]");
    expect_close(other, before, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_sum_in_place_counts_every_input),
        TEST(a_subtraction_keeps_its_signs_when_both_sides_broadcast),
        TEST(later_calls_read_new_memory_and_new_batch_sizes),
        TEST(calls_of_equal_shape_have_their_own_saved_state),
        TEST(training_runs_in_place_only_where_the_output_gives_the_gradient),
        TEST(saved_state_outlasts_the_callers_memory),
        TEST(blocked_tensors_reach_plain_kernels_and_slices),
        TEST(padding_stays_zero_where_zero_maps_to_something_else),
        TEST(a_bias_gradient_needs_no_other),
        TEST(batch_norm_adds_to_its_output_and_updates_statistics_in_place),
        TEST(softmax_takes_very_negative_input),
        TEST(a_product_over_nothing_writes_zeros),
        TEST(a_failing_call_leaves_outputs_untouched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
