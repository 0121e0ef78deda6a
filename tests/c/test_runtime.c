/* Running models from C: the caller's buffers, and reuse. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "ops/emit.h"
#include "runtime/model.h"

enum { PIXELS = 28 * 28, CLASSES = 10 };

static const char demo_model[] = HR_SOURCE_DIR "/examples/demo/fashion.onnx";

static void assert_fails(hr_status status, hr_status expected, const char *words) {
    assert_int_equal(status, expected);
    if (!strstr(hr_last_error(), words)) fail_msg("'%s' lacks '%s'", hr_last_error(), words);
}

static hr_tensor *wrap(int rank, const int64_t *dims, float *data) {
    hr_tensor *tensor = NULL;
    assert_int_equal(hr_tensor_wrap(HR_F32, rank, dims, data, &tensor), HR_OK);
    return tensor;
}

/* The context keeps the model alive. */
static hr_context *context_of(hr_model *model) {
    hr_context *context = NULL;
    assert_int_equal(hr_context_create(model, &context), HR_OK);
    hr_model_release(model);
    return context;
}

static hr_context *open_demo(const char *kernels, const char *threads) {
    hr_options *options = NULL;
    hr_model *model = NULL;
    assert_int_equal(hr_options_create(&options), HR_OK);
    assert_int_equal(hr_options_set(options, "kernels", kernels), HR_OK);
    assert_int_equal(hr_options_set(options, "threads", threads), HR_OK);
    assert_int_equal(hr_model_open(demo_model, options, &model), HR_OK);
    hr_options_release(options);
    return context_of(model);
}

static void a_second_run_creates_packs_and_allocates_nothing(void **state) {
    static const char *const providers[] = {"plain", "onednn", "all"};
    float pixels[PIXELS], scores[CLASSES], expected[CLASSES];
    for (int i = 0; i < PIXELS; i++) pixels[i] = (float)(i * 7 % 28) / 28;
    hr_tensor *input = wrap(4, (int64_t[]){1, 1, 28, 28}, pixels),
              *output = wrap(1, (int64_t[]){CLASSES}, scores);
    for (int i = 0; i < 6; i++) {
        hr_context *context = open_demo(providers[i / 2], i % 2 ? "3" : "1");
        uint64_t counts[HR_COUNTER_PLANS_BOUND + 1],
            packed = hr_counter_read(HR_COUNTER_WEIGHTS_PACKED);
        assert_int_equal(hr_context_run(context, &input, 1, &output, 1), HR_OK);
        bool has_fast_kernels = i / 2 == 2 || (i / 2 == 1 && HR_ONEDNN);
        assert_int_equal(hr_counter_read(HR_COUNTER_WEIGHTS_PACKED) > packed, has_fast_kernels);
        if (i == 0) memcpy(expected, scores, sizeof scores);
        memset(scores, 0, sizeof scores);

        for (int c = 0; c <= HR_COUNTER_PLANS_BOUND; c++) counts[c] = hr_counter_read(c);
        assert_int_equal(hr_context_run(context, &input, 1, &output, 1), HR_OK);
        for (int c = 0; c <= HR_COUNTER_PLANS_BOUND; c++)
            assert_int_equal(hr_counter_read(c), counts[c]);
        assert_int_equal(hr_tensor_rank(output), 2);
        for (int k = 0; k < CLASSES; k++) assert_float_equal(scores[k], expected[k], 1e-4);
        hr_context_release(context);
    }
    hr_tensor_release(input);
    hr_tensor_release(output);
}

static void wrong_tensors_are_refused(void **state) {
    float pixels[PIXELS] = {0}, scores[CLASSES];
    hr_context *context = open_demo("all", "1");
    hr_tensor *input = wrap(4, (int64_t[]){1, 1, 28, 28}, pixels),
              *flat = wrap(1, (int64_t[]){PIXELS}, pixels);
    hr_tensor *small = wrap(1, (int64_t[]){CLASSES - 1}, scores), *output = NULL;
    assert_fails(hr_context_run(context, &flat, 1, &output, 1), HR_INVALID,
                 "is f32[784]; expected f32[");
    assert_null(output);
    assert_fails(hr_context_run(context, &input, 1, &small, 1), HR_INVALID,
                 "does not fit the f32[9]");
    assert_fails(hr_context_run(context, &input, 1, &output, 0), HR_INVALID,
                 "the model has 1 and 1");
    assert_int_equal(hr_context_run(context, &input, 1, &output, 1), HR_OK);
    hr_tensor *const tensors[] = {input, flat, small, output};
    for (int i = 0; i < 4; i++) hr_tensor_release(tensors[i]);
    hr_context_release(context);
}

static void a_model_opens_from_memory_that_may_then_go(void **state) {
    static char bytes[500 << 10];
    FILE *file = fopen(demo_model, "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    hr_model *model = NULL;
    assert_int_equal(hr_model_open_memory(bytes, size / 2, NULL, &model), HR_BAD_FILE);
    assert_int_equal(hr_model_open_memory(bytes, size, NULL, &model), HR_OK);
    memset(bytes, 0xff, sizeof bytes);
    assert_int_equal(hr_port_dim(hr_model_input(model, 0), 3), 28);
    assert_null(hr_model_input(model, 1));

    hr_context *contexts[] = {context_of(model), open_demo("all", "0")};
    hr_tensor *input = NULL, *outputs[2] = {0};
    assert_int_equal(hr_tensor_create(HR_F32, 4, (int64_t[]){1, 1, 28, 28}, &input), HR_OK);
    for (int i = 0; i < 2; i++)
        assert_int_equal(hr_context_run(contexts[i], &input, 1, &outputs[i], 1), HR_OK);
    assert_memory_equal(hr_tensor_data(outputs[0]), hr_tensor_data(outputs[1]),
                        CLASSES * sizeof(float));
    for (int i = 0; i < 2; i++) {
        hr_tensor_release(outputs[i]);
        hr_context_release(contexts[i]);
    }
    hr_tensor_release(input);
}

typedef hr_value *formula(hr_emitter *e, hr_value *x);

static hr_context *build(formula *emit) {
    hr_emitter e = {0};
    hr_port in = {"x", .dtype = HR_F32, .shape = {1, {HR_UNKNOWN}}}, out = hr_port_named("y");
    hr_value *x = NULL;
    hr_model *model = NULL;
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    assert_int_equal(hr_graph_add_input(e.graph, &in, &x), HR_OK);
    assert_int_equal(hr_graph_add_output(e.graph, &out, emit(&e, x)), HR_OK);
    assert_int_equal(e.status, HR_OK);
    assert_int_equal(hr_model_create(e.graph, NULL, &model), HR_OK);
    hr_graph_release(e.graph);
    return context_of(model);
}

static hr_value *negated_absolute(hr_emitter *e, hr_value *x) {
    return hr_emit_unary(e, "Neg", hr_emit_unary(e, "Abs", x));
}

static hr_value *reversed(hr_emitter *e, hr_value *x) {
    return hr_emit(e, "Slice",
                   HR_IN(x, HR_INTS(e, -1), HR_INTS(e, INT64_MIN), HR_INTS(e, 0), HR_INTS(e, -1)),
                   HR_NO_ATTRS);
}

static hr_value *doubled_in_length(hr_emitter *e, hr_value *x) {
    return hr_emit(e, "Concat", HR_IN(x, hr_emit_unary(e, "Neg", x)), HR_ATTRS(hr_int("axis", 0)));
}

static void an_output_may_be_the_input(void **state) {
    formula *const formulas[] = {negated_absolute, reversed, doubled_in_length};
    const float expected[][4] = {{-1, -2}, {-2, 1}, {1, -2, -1, 2}};
    for (int i = 0; i < 3; i++) {
        hr_context *context = build(formulas[i]);
        hr_tensor *tensor = NULL;
        assert_int_equal(hr_tensor_create(HR_F32, 1, (int64_t[]){2}, &tensor), HR_OK);
        memcpy(hr_tensor_data(tensor), (float[]){1, -2}, 2 * sizeof(float));
        assert_int_equal(hr_context_run(context, &tensor, 1, &tensor, 1), HR_OK);
        assert_int_equal(hr_tensor_count(tensor), i == 2 ? 4 : 2);
        assert_memory_equal(hr_tensor_data(tensor), expected[i], hr_tensor_bytes(tensor));
        hr_tensor_release(tensor);
        hr_context_release(context);
    }
}

static void a_strided_output_must_have_the_results_shape(void **state) {
    float values[] = {1, -2}, room[5] = {0};
    hr_context *context = build(negated_absolute);
    hr_tensor *input = wrap(1, (int64_t[]){2}, values), *outputs[2] = {0};
    for (int i = 0; i < 2; i++)
        assert_int_equal(hr_tensor_wrap_strided(HR_F32, 1, (int64_t[]){2 + i}, (int64_t[]){2}, room,
                                                NULL, NULL, &outputs[i]),
                         HR_OK);
    assert_int_equal(hr_context_run(context, &input, 1, &outputs[0], 1), HR_OK);
    assert_memory_equal(room, ((float[]){-1, 0, -2, 0, 0}), sizeof room);
    assert_fails(hr_context_run(context, &input, 1, &outputs[1], 1), HR_INVALID,
                 "the strided memory given for it is f32[3]");
    hr_tensor *const tensors[] = {input, outputs[0], outputs[1]};
    for (int i = 0; i < 3; i++) hr_tensor_release(tensors[i]);
    hr_context_release(context);
}

static void the_callers_denormals_come_back(void **state) {
    hr_context *context = open_demo("all", "2");
    hr_tensor *input = NULL, *output = NULL;
    assert_int_equal(hr_tensor_create(HR_F32, 4, (int64_t[]){1, 1, 28, 28}, &input), HR_OK);
    assert_int_equal(hr_context_run(context, &input, 1, &output, 1), HR_OK);
    volatile float smallest_normal = 0x1p-126f;
    assert_true(smallest_normal / 4 > 0);
    hr_tensor_release(output);
    hr_tensor_release(input);
    hr_context_release(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_second_run_creates_packs_and_allocates_nothing),
        cmocka_unit_test(wrong_tensors_are_refused),
        cmocka_unit_test(a_model_opens_from_memory_that_may_then_go),
        cmocka_unit_test(an_output_may_be_the_input),
        cmocka_unit_test(a_strided_output_must_have_the_results_shape),
        cmocka_unit_test(the_callers_denormals_come_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
