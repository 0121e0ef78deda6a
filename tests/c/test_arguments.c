/* Wrong arguments to the public functions are refused, and the message names the cause. */
#include <dlpack/dlpack.h>

#include "support/eager_checks.h"

static hr_tensor *any_f32(int rank, const int64_t *dims) {
    return random_f32(rank, dims, HR_ROW_MAJOR);
}

static void wrong_memory(void **state) {
    float room[4];
    hr_tensor *made = NULL, *x = any_f32(DIMS(2, 2));
    expect_failure(hr_tensor_wrap(HR_F32, DIMS(2), (char *)room + 1, &made), "aligned to 4 bytes");
    expect_failure(hr_tensor_wrap(HR_F32, DIMS(2), NULL, &made), "a required argument is NULL");
    expect_failure(
        hr_tensor_wrap_strided(HR_F32, DIMS(3), (int64_t[]){INT64_MAX}, room, NULL, NULL, &made),
        "stride 0 is too large");
    expect_failure(hr_tensor_read(x, HR_F64, room, sizeof room), "needs 32 bytes");
    expect_failure(hr_tensor_convert(x, HR_F32, HR_STRIDED, &made), "not a layout that can be");
    expect_failure(hr_context_create(NULL, NULL), "NULL");
    assert_null(made);
}

static void wrong_kinds_and_offsets(void **state) {
    hr_tensor *made = NULL, *rows = tensor_of(HR_I32, DIMS(2, 1), NUMBERS(5, 7)),
              *ids = tensor_of(HR_I64, DIMS(2), NUMBERS(1, 1)), *scalar = any_f32(0, NULL);
    expect_failure(hr_tensor_create_array(TENSORS(rows, ids), &made), "item 1 is i64");
    expect_failure(hr_tensor_create_sparse_rows(1, ids, rows, &made), "outside a height of 1");
    expect_failure(hr_tensor_create_sparse_rows(2, rows, rows, &made), "one integer per row");
    expect_ok(hr_tensor_create_sparse_rows(2, ids, rows, &made));
    expect_values(hold(made), NUMBERS(0, 12));

    const int64_t *offsets[] = {(int64_t[]){0, 1}};
    expect_failure(hr_tensor_set_lod(scalar, 1, offsets, (size_t[]){2}), "a scalar has no rows");
    expect_failure(hr_tensor_set_lod(rows, 9, offsets, (size_t[]){2}), "at most 8");

    DLManagedTensor *exported = NULL, odd = {{.device = {kDLCPU}, .dtype = {kDLFloat, 8, 1}}};
    expect_failure(hr_tensor_to_dlpack(made, &exported), "cannot hold sparse rows");
    expect_failure(hr_tensor_from_dlpack(&odd, &made), "8 bits");
}

static hr_status call(const char *name, const char *attributes, hr_tensor *const *inputs,
                      size_t count) {
    hr_tensor *y = NULL;
    hr_status status =
        hr_operator_run(held_operator(name, attributes, "all", 1), inputs, count, &y, NULL, 1);
    hr_tensor_release(y);
    return status;
}

static void wrong_operands(void **state) {
    hr_tensor *x = any_f32(DIMS(2, 2)), *vector = any_f32(DIMS(3)), *array = NULL;
    expect_ok(hr_tensor_create_array(TENSORS(x), &array));
    expect_failure(call("relu", NULL, TENSORS(hold(array))), "expected a dense tensor");
    expect_failure(call("add", NULL, TENSORS(x)), "1 inputs; expected at least 2");
    expect_failure(call("sum", "scales=1", TENSORS(x, x)), "1 scales; expected 2");
    expect_failure(call("fc", NULL, TENSORS(x, vector)), "expected a matrix of weights");
    expect_failure(call("fc", NULL, TENSORS(x, x, vector)), "the bias is [3]; expected [2]");

    hr_operator *op = NULL;
    expect_failure(hr_operator_create("clip", "min=1,5", NULL, &op), "expected a number");
    expect_failure(hr_operator_create("If", "then_branch=1", NULL, &op), "cannot be given as text");
}

static void wrong_requests(void **state) {
    hr_operator *split = held_operator("Split", "num_outputs=2", "all", 1);
    hr_tensor *x = any_f32(DIMS(2, 2)), *y = any_f32(DIMS(1, 2)), *halves[2] = {0}, *grad = NULL;
    hr_saved *saved = NULL;
    expect_failure(hr_operator_run(split, &x, 1, halves, (hr_request[]){0, 7}, 2),
                   "request 1 is 7");
    expect_failure(hr_operator_run(split, &x, 1, (hr_tensor *[]){y, y}, NULL, 2),
                   "the same tensor");
    expect_failure(hr_operator_run(split, &x, 1, halves, NULL, 0), "expected an output");
    expect_ok(hr_operator_forward(split, &x, 1, halves, NULL, 2, &saved));
    hold(halves[0]);
    hold(halves[1]);
    expect_failure(hr_operator_backward(split, saved, &y, 1, &grad, NULL, 1),
                   "the forward call had 2 and 1");
    hr_saved_release(saved);
}

static void wrong_values_for_a_builder(void **state) {
    hr_builder *builder = NULL, *other = NULL;
    hr_value *x = NULL, *grad = NULL;
    expect_ok(hr_builder_create(&builder));
    expect_ok(hr_builder_create(&other));
    expect_failure(hr_builder_add_input(builder, "x", HR_ABSENT, HR_F32, DIMS(2), 0, &x), "kind 3");
    expect_failure(hr_builder_add_input(builder, "x", HR_DENSE, HR_F32, 0, NULL, 1, &x), "rank 0");
    expect_failure(hr_builder_add_input(builder, "x", HR_ARRAY, HR_F32, DIMS(2), 1, &x),
                   "1 levels of LoD");
    expect_ok(hr_builder_add_input(builder, "x", HR_DENSE, HR_I64, DIMS(2), 0, &x));
    expect_failure(hr_builder_add_output(other, "y", x), "belongs to another builder");
    expect_failure(hr_builder_add_gradients(builder, &x, NULL, 1, &x, &grad, 1),
                   "i64, which has no gradient");
    hr_builder_release(builder);
    hr_builder_release(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(wrong_memory),   TEST(wrong_kinds_and_offsets),    TEST(wrong_operands),
        TEST(wrong_requests), TEST(wrong_values_for_a_builder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
