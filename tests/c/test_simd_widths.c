/* Every SIMD kernel at each vector width, in check mode. Sixteen lanes are built here on generic
 * vectors, so that the AVX-512 tiling is tested on any CPU. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "kernels/list.h"
#include "kernels/simd/simd.h"
#include "ops/emit.h"
#include "runtime/model.h"

extern const hr_simd hr_routines_baseline, hr_routines_generic16;

static hr_tensor *noise(hr_shape shape, float size) {
    static uint32_t seed = 1;
    hr_tensor *tensor = NULL;
    assert_int_equal(hr_tensor_create(HR_F32, shape.rank, shape.dims, &tensor), HR_OK);
    for (int64_t i = 0; i < hr_shape_count(&shape); i++) {
        seed = seed * 1664525u + 1013904223u;
        ((float *)tensor->data)[i] = ((float)(seed >> 8) / (1 << 23) - 1) * size;
    }
    return tensor;
}

static hr_value *weights(hr_emitter *e, hr_shape shape) {
    hr_tensor *tensor = noise(shape, 0.2f);
    hr_value *constant = hr_emit_constant(e, "", tensor);
    hr_tensor_release(tensor);
    return constant;
}

static hr_value *conv(hr_emitter *e, hr_value *x, int64_t outputs, int64_t side, int64_t stride,
                      int64_t groups) {
    int64_t pad = side / 2;
    hr_value *w =
        weights(e, (hr_shape){4, {outputs, x->tensor.shape.dims[1] / groups, side, side}});
    return hr_emit(e, "Conv", HR_IN(x, w, weights(e, (hr_shape){1, {outputs}})),
                   HR_ATTRS(hr_int("group", groups),
                            hr_ints("strides", (int64_t[]){stride, stride}, 2),
                            hr_ints("pads", (int64_t[]){pad, pad, pad, pad}, 4)));
}

static hr_value *picture_layers(hr_emitter *e, hr_value *x) {
    const hr_attrs two_by_two = HR_ATTRS(hr_ints("kernel_shape", (int64_t[]){2, 2}, 2),
                                         hr_ints("strides", (int64_t[]){2, 2}, 2));
    x = hr_emit_unary(e, "Relu", conv(e, x, 67, 3, 1, 1));
    x = hr_emit_binary(e, "Add", conv(e, x, 67, 3, 1, 1), x);
    x = hr_emit_unary(e, "Swish", conv(e, conv(e, x, 67, 3, 1, 67), 67, 5, 2, 67));
    x = hr_emit_binary(e, "Mul", x,
                       hr_emit_unary(e, "Sigmoid", hr_emit_unary(e, "GlobalAveragePool", x)));
    x = conv(e, hr_emit(e, "MaxPool", HR_IN(x), two_by_two), 99, 3, 1, 1);
    x = conv(e, conv(e, x, 99, 1, 2, 1), 99, 3, 1, 1);
    x = hr_emit(e, "ConvTranspose", HR_IN(x, weights(e, (hr_shape){4, {99, 21, 2, 2}})),
                two_by_two);
    x = hr_emit(e, "Resize", HR_IN(x, NULL, NULL, HR_INTS(e, 1, 21, 14, 18)),
                HR_ATTRS(hr_text("mode", "linear")));
    return hr_emit(e, "AveragePool", HR_IN(x), two_by_two);
}

/* `x` is [21, 7, 9]. */
static hr_value *sequence_layers(hr_emitter *e, hr_value *x) {
    x = hr_emit_unary(e, "Gelu",
                      hr_emit_binary(e, "MatMul", x, weights(e, (hr_shape){2, {9, 37}})));
    x = hr_emit_binary(e, "LayerNormalization", x, weights(e, (hr_shape){1, {37}}));
    hr_value *keys =
        hr_emit(e, "Transpose", HR_IN(x), HR_ATTRS(hr_ints("perm", (int64_t[]){0, 2, 1}, 3)));
    x = hr_emit_binary(e, "MatMul",
                       hr_emit_unary(e, "Softmax", hr_emit_binary(e, "MatMul", x, keys)), x);
    x = hr_emit(
        e, "LSTM",
        HR_IN(x, weights(e, (hr_shape){3, {1, 76, 37}}), weights(e, (hr_shape){3, {1, 76, 19}})),
        HR_ATTRS(hr_int("hidden_size", 19)));
    x = hr_emit_binary(e, "Squeeze", x, HR_INTS(e, 1));
    x = hr_emit(
        e, "GRU",
        HR_IN(x, weights(e, (hr_shape){3, {1, 57, 19}}), weights(e, (hr_shape){3, {1, 57, 19}})),
        HR_ATTRS(hr_int("hidden_size", 19), hr_int("linear_before_reset", 1)));
    return hr_emit_unary(e, "Softmax", x);
}

static void every_kernel_agrees_with_the_plain_ones(void **state) {
    static const char *const expected[] = {"simd_conv",      "F(4x4,3x3)",
                                           "F(2x2,3x3)",     "simd_depthwise",
                                           "simd_deconv",    "simd_pool",
                                           "simd_resize",    "simd_elementwise",
                                           "simd_matmul",    "simd_layer_norm",
                                           "simd_attention", "simd_recurrent",
                                           "simd_softmax",   NULL};
    hr_simd_override(*state);
    hr_emitter e = {0};
    hr_port in = {"x", .dtype = HR_F32, .shape = {4, {1, 3, 27, 28}}}, out = hr_port_named("y");
    hr_value *x = NULL;
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    assert_int_equal(hr_graph_add_input(e.graph, &in, &x), HR_OK);
    x = sequence_layers(&e, hr_emit_binary(&e, "Squeeze", picture_layers(&e, x), HR_INTS(&e, 0)));
    assert_int_equal(e.status, HR_OK);
    assert_int_equal(hr_graph_add_output(e.graph, &out, x), HR_OK);

    hr_options options;
    hr_model *model = NULL;
    hr_context *context = NULL;
    assert_int_equal(hr_options_init(&options, NULL), HR_OK);
    options.check = true;
    options.providers = HR_PROVIDER_BIT(HR_PROVIDER_SIMD);
    assert_int_equal(hr_model_create(e.graph, &options, &model), HR_OK);
    assert_int_equal(hr_context_create(model, &context), HR_OK);
    hr_tensor *input = noise(in.shape, 1), *output = NULL;
    if (hr_context_run(context, &input, 1, &output, 1) != HR_OK) fail_msg("%s", hr_last_error());
    char *plan = NULL;
    assert_int_equal(hr_context_describe(context, &plan), HR_OK);
    for (const char *const *name = expected; *name; name++)
        if (!strstr(plan, *name)) fail_msg("%s did not run", *name);

    hr_text_release(plan);
    hr_tensor_release(input);
    hr_tensor_release(output);
    hr_context_release(context);
    hr_model_release(model);
    hr_graph_release(e.graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        {"this CPU's width", every_kernel_agrees_with_the_plain_ones},
        {"4 lanes", every_kernel_agrees_with_the_plain_ones,
         .initial_state = (void *)&hr_routines_baseline},
        {"16 lanes", every_kernel_agrees_with_the_plain_ones,
         .initial_state = (void *)&hr_routines_generic16},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
