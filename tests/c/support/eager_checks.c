#include "support/eager_checks.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_HELD = 4096 };

static char subject[256];
static hr_tensor *tensors[MOST_HELD];
static hr_operator *operators[MOST_HELD];
static int tensor_count, operator_count;

void set_subject(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(subject, sizeof subject, format, arguments);
    va_end(arguments);
}

void expect_ok(hr_status status) {
    if (status != HR_OK) fail_msg("%s: %s", subject, hr_last_error());
}

void expect_failure(hr_status status, const char *words) {
    if (status == HR_OK || !strstr(hr_last_error(), words))
        fail_msg("expected a failure with '%s'; found '%s'", words,
                 status == HR_OK ? "success" : hr_last_error());
}

hr_tensor *hold(hr_tensor *tensor) {
    assert_true(tensor && tensor_count < MOST_HELD);
    return tensors[tensor_count++] = tensor;
}

hr_operator *held_operator(const char *name, const char *attributes, const char *kernels,
                           int threads) {
    assert_true(operator_count < MOST_HELD);
    expect_ok(create_operator(name, attributes, kernels, threads, &operators[operator_count]));
    return operators[operator_count++];
}

int release_held(void **state) {
    while (tensor_count) hr_tensor_release(tensors[--tensor_count]);
    while (operator_count) hr_operator_release(operators[--operator_count]);
    subject[0] = '\0';
    return 0;
}

hr_tensor *copy_of(const hr_tensor *tensor, hr_dtype dtype) {
    hr_tensor *copy = NULL;
    expect_ok(hr_tensor_convert(tensor, dtype, HR_ROW_MAJOR, &copy));
    return hold(copy);
}

hr_tensor *tensor_of(hr_dtype dtype, int rank, const int64_t *dims, const double *values,
                     size_t count) {
    hr_tensor *wrapped = NULL;
    expect_ok(hr_tensor_wrap(HR_F64, rank, dims, (void *)values, &wrapped));
    assert_int_equal(hr_tensor_count(hold(wrapped)), count);
    return copy_of(wrapped, dtype);
}

hr_tensor *random_f32(int rank, const int64_t *dims, hr_layout layout) {
    static uint64_t seed = 1;
    return hold(convert_operand(hold(draw_tensor(&seed, rank, dims, HR_F32)), HR_F32, layout));
}

hr_tensor *result_of(const char *name, const char *attributes, hr_tensor *const *inputs,
                     size_t count) {
    hr_tensor *result = NULL;
    expect_ok(hr_operator_run(held_operator(name, attributes, "all", 1), inputs, count, &result,
                              NULL, 1));
    return hold(result);
}

double *values_of(const hr_tensor *tensor) {
    return hr_tensor_data(copy_of(tensor, HR_F64));
}

static void expect_zero_padding(const hr_tensor *tensor) {
    hr_layout layout = hr_tensor_layout(tensor);
    if (layout != HR_BLOCKED_8 && layout != HR_BLOCKED_16) return;
    int64_t block = layout == HR_BLOCKED_8 ? 8 : 16, channels = hr_tensor_dims(tensor)[1];
    const int64_t *strides = hr_tensor_strides(tensor);
    int64_t size = (int64_t)hr_dtype_size(hr_tensor_dtype(tensor));
    const char *bytes = hr_tensor_data(tensor);
    for (int64_t i = 0, end = hr_tensor_dims(tensor)[0] * strides[0]; i < end; i++) {
        if (i % strides[0] / strides[1] * block + i % block < channels) continue;
        /* All but the sign bit, which is in the last byte. */
        for (int64_t k = 0; k < size; k++)
            if (bytes[i * size + k] & (k == size - 1 ? 0x7f : 0xff))
                fail_msg("%s: the block padding is not zero", subject);
    }
}

static void expect_near(const double *actual, const double *expected, int64_t count,
                        double tolerance) {
    double largest = 1;
    for (int64_t i = 0; i < count; i++) largest = fmax(largest, fabs(expected[i]));
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(actual[i] - expected[i]) <= tolerance * largest))
            fail_msg("%s: element %ld is %g; expected %g", subject, (long)i, actual[i],
                     expected[i]);
}

void expect_close(const hr_tensor *actual, const hr_tensor *expected, double tolerance) {
    assert_int_equal(hr_tensor_rank(actual), hr_tensor_rank(expected));
    for (int i = 0; i < hr_tensor_rank(expected); i++)
        assert_int_equal(hr_tensor_dims(actual)[i], hr_tensor_dims(expected)[i]);
    expect_near(values_of(actual), values_of(expected), hr_tensor_count(expected), tolerance);
    expect_zero_padding(actual);
}

void expect_values(const hr_tensor *actual, const double *expected, size_t count) {
    assert_int_equal(hr_tensor_count(actual), count);
    expect_near(values_of(actual), expected, (int64_t)count, 1e-6);
}

void expect_lod(const hr_tensor *tensor, const int64_t *only_level, size_t count) {
    size_t found;
    const int64_t *offsets = hr_tensor_lod(tensor, 0, &found);
    assert_int_equal(hr_tensor_lod_levels(tensor), 1);
    assert_int_equal(found, count);
    assert_memory_equal(offsets, only_level, count * sizeof *offsets);
}

const char *provider_of(const hr_operator *op, const char *ir_op) {
    static char provider[16];
    char *text = NULL;
    expect_ok(hr_operator_describe(op, &text));
    json_t *root = json_loads(text, 0, NULL), *steps = json_object_get(root, "steps");
    snprintf(provider, sizeof provider, "none");
    for (size_t i = json_array_size(steps); i--;) {
        json_t *step = json_array_get(steps, i), *nodes = json_object_get(step, "nodes");
        for (size_t k = 0; k < json_array_size(nodes); k++)
            if (strcmp(json_string_value(json_object_get(json_array_get(nodes, k), "op")), ir_op) ==
                0)
                snprintf(provider, sizeof provider, "%s",
                         json_string_value(json_object_get(step, "provider")));
    }
    json_decref(root);
    hr_text_release(text);
    return provider;
}
