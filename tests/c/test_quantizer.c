/* The order of calls on a quantizer. tests/python/test_quantize.py judges what it writes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <string.h>

#include "headrace.h"

#define OK(call) assert_int_equal(call, HR_OK)

enum { SIDE = 16 };

static hr_tensor *matrix(float step) {
    hr_tensor *tensor;
    OK(hr_tensor_create(HR_F32, 2, (int64_t[]){SIDE, SIDE}, &tensor));
    for (int i = 0; i < SIDE * SIDE; i++)
        ((float *)hr_tensor_data(tensor))[i] = sinf(step * (float)(i * i));
    return tensor;
}

/* Of y = x w. The quantizer alone keeps the model alive. */
static hr_quantizer *quantizer_of(const hr_tensor *w) {
    hr_builder *builder;
    hr_value *operands[2], *y;
    hr_model *model;
    hr_quantizer *quantizer;
    OK(hr_builder_create(&builder));
    OK(hr_builder_add_input(builder, "x", HR_DENSE, HR_F32, 2, (int64_t[]){-1, SIDE}, 0,
                            &operands[0]));
    OK(hr_builder_add_constant(builder, "w", w, &operands[1]));
    OK(hr_builder_add_operator(builder, "MatMul", NULL, operands, 2, &y, 1));
    OK(hr_builder_add_output(builder, "y", y));
    OK(hr_builder_build(builder, NULL, &model));
    OK(hr_quantizer_create(model, NULL, &quantizer));
    hr_model_release(model);
    hr_builder_release(builder);
    return quantizer;
}

static hr_model *build(hr_quantizer *quantizer, const char *in_report) {
    hr_model *model;
    char *report;
    OK(hr_quantizer_build(quantizer, NULL, &model));
    OK(hr_quantizer_describe(quantizer, &report));
    assert_non_null(strstr(report, in_report));
    hr_text_release(report);
    return model;
}

static void assert_multiplies(hr_model *model, hr_tensor *x, const hr_tensor *w) {
    hr_context *context;
    hr_tensor *y = NULL;
    OK(hr_context_create(model, &context));
    OK(hr_context_run(context, &x, 1, &y, 1));
    const float *a = hr_tensor_data(x), *b = hr_tensor_data(w), *found = hr_tensor_data(y);
    for (int i = 0; i < SIDE * SIDE; i++) {
        float expected = 0;
        for (int k = 0; k < SIDE; k++) expected += a[i / SIDE * SIDE + k] * b[k * SIDE + i % SIDE];
        assert_true(fabsf(found[i] - expected) < 0.1f);
    }
    hr_tensor_release(y);
    hr_context_release(context);
    hr_model_release(model);
}

static void samples_may_follow_a_build_and_models_outlive_the_quantizer(void **state) {
    hr_tensor *x = matrix(1), *w = matrix(2);
    hr_quantizer *quantizer = quantizer_of(w);
    hr_model *models[3] = {build(quantizer, "\"mode\":\"dynamic\",\"samples\":0")};
    OK(hr_quantizer_add_sample(quantizer, &x, 1));
    models[1] = build(quantizer, "\"mode\":\"static\",\"samples\":1");
    OK(hr_quantizer_add_sample(quantizer, &w, 1));
    models[2] = build(quantizer, "\"mode\":\"static\",\"samples\":2");
    hr_quantizer_release(quantizer);
    for (int i = 0; i < 3; i++) assert_multiplies(models[i], x, w);
    hr_tensor_release(x);
    hr_tensor_release(w);
}

static void a_refused_call_leaves_the_quantizer_usable(void **state) {
    hr_tensor *x = matrix(1), *w = matrix(2), *not_finite = matrix(NAN);
    hr_quantizer *quantizer = quantizer_of(w);
    char *report;
    assert_int_equal(hr_quantizer_describe(quantizer, &report), HR_INVALID);
    assert_int_equal(hr_quantizer_add_sample(quantizer, &x, 0), HR_INVALID);
    assert_int_equal(hr_quantizer_add_sample(quantizer, (hr_tensor *[]){NULL}, 1), HR_INVALID);
    OK(hr_quantizer_add_sample(quantizer, &x, 1));
    assert_int_equal(hr_quantizer_add_sample(quantizer, &not_finite, 1), HR_NOT_FINITE);
    assert_multiplies(build(quantizer, "\"samples\":1"), x, w);
    hr_quantizer_release(quantizer);
    hr_tensor_release(x);
    hr_tensor_release(w);
    hr_tensor_release(not_finite);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_may_follow_a_build_and_models_outlive_the_quantizer),
        cmocka_unit_test(a_refused_call_leaves_the_quantizer_usable)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
