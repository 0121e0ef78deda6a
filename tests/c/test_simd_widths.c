/* Every SIMD kernel at each vector width, in check mode. Sixteen lanes are built here on generic
 * vectors, so that the AVX-512 tiling is tested on any CPU. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/integer.h"
#include "kernels/list.h"
#include "kernels/simd/simd.h"
#include "ops/emit.h"
#include "passes/autodiff.h"
#include "runtime/model.h"

extern const hr_simd hr_microkernels_baseline, hr_microkernels_generic16;

static void use_table(void **state) {
    const hr_simd *table = *state;
    hr_simd_override(table, NULL, table->caches.l1 ? &table->caches : NULL);
}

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

static hr_value *image_layers(hr_emitter *e, hr_value *x) {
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

enum { MOST_VALUES = 64 };

static hr_emitter new_graph(void) {
    hr_emitter e = {0};
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    return e;
}

static hr_value *input(hr_emitter *e, hr_shape shape) {
    char name[16];
    hr_value *value = NULL;
    snprintf(name, sizeof name, "x%d", e->graph->input_count);
    assert_int_equal(
        hr_graph_add_input(e->graph, &(hr_port){name, .dtype = HR_F32, .shape = shape}, &value),
        HR_OK);
    return value;
}

static void output(hr_emitter *e, hr_value *value) {
    char name[16];
    if (e->status != HR_OK) fail_msg("%s", hr_last_error());
    snprintf(name, sizeof name, "y%d", e->graph->output_count);
    hr_port port = hr_port_named(name);
    assert_int_equal(hr_graph_add_output(e->graph, &port, value), HR_OK);
}

/* Runs the graph on noise, and releases it. The plan must name all of `expected`. */
static void check(hr_emitter *e, int threads, const char *const *expected) {
    hr_options options;
    hr_model *model = NULL;
    hr_context *context = NULL;
    assert_int_equal(hr_options_init(&options, NULL), HR_OK);
    options.check = true;
    options.threads = threads;
    options.providers = HR_PROVIDER_BIT(HR_PROVIDER_SIMD);
    assert_int_equal(hr_model_create(e->graph, &options, &model), HR_OK);
    assert_int_equal(hr_context_create(model, &context), HR_OK);
    hr_tensor *inputs[MOST_VALUES], *outputs[MOST_VALUES] = {0};
    for (int i = 0; i < e->graph->input_count; i++)
        inputs[i] = noise(e->graph->inputs[i]->shape, 1);
    if (hr_context_run(context, inputs, e->graph->input_count, outputs, e->graph->output_count) !=
        HR_OK)
        fail_msg("%s", hr_last_error());
    char *plan = NULL;
    assert_int_equal(hr_context_describe(context, &plan), HR_OK);
    for (const char *const *name = expected; *name; name++)
        if (!strstr(plan, *name)) fail_msg("%s did not run", *name);

    hr_text_release(plan);
    for (int i = 0; i < e->graph->input_count; i++) hr_tensor_release(inputs[i]);
    for (int i = 0; i < e->graph->output_count; i++) hr_tensor_release(outputs[i]);
    hr_context_release(context);
    hr_model_release(model);
    hr_graph_release(e->graph);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void inference_agrees(void **state) {
    use_table(state);
    hr_emitter e = new_graph();
    hr_value *x = image_layers(&e, input(&e, (hr_shape){4, {1, 3, 27, 28}}));
    output(&e, sequence_layers(&e, hr_emit_binary(&e, "Squeeze", x, HR_INTS(&e, 0))));
    check(&e, 1,
          NAMES("simd_conv", "F(4x4,3x3)", "F(2x2,3x3)", "simd_bands", "simd_conv_transpose",
                "simd_pool", "simd_resize", "simd_elementwise", "simd_matmul", "simd_layer_norm",
                "simd_attention", "simd_recurrent", "simd_softmax"));
}

static void narrow_convolutions_agree(void **state) {
    use_table(state);
    hr_emitter e = new_graph();
    hr_value *x = conv(&e, input(&e, (hr_shape){4, {2, 3, 45, 77}}), 32, 3, 2, 1);
    x = conv(&e, conv(&e, conv(&e, x, 32, 3, 1, 8), 32, 3, 1, 2), 40, 1, 1, 1);
    x = hr_emit_unary(&e, "Swish", conv(&e, x, 40, 3, 1, 40));
    x = hr_emit_binary(&e, "Mul", x,
                       hr_emit_unary(&e, "Sigmoid", hr_emit_unary(&e, "GlobalAveragePool", x)));
    output(&e, hr_emit(&e, "ConvTranspose",
                       HR_IN(conv(&e, x, 24, 1, 1, 1), weights(&e, (hr_shape){4, {24, 3, 2, 2}})),
                       HR_ATTRS(hr_ints("strides", (int64_t[]){2, 2}, 2))));
    check(&e, 2, NAMES("simd_bands", "simd_overlap_add"));
}

static void long_windows_agree(void **state) {
    use_table(state);
    hr_emitter e = new_graph();
    hr_value *x = conv(&e, input(&e, (hr_shape){4, {1, 41, 11, 31}}), 37, 5, 1, 1);
    x = conv(&e, x, 35, 7, 1, 1);
    output(&e, hr_emit(&e, "ConvTranspose", HR_IN(x, weights(&e, (hr_shape){4, {35, 1, 4, 3}})),
                       HR_ATTRS(hr_ints("strides", (int64_t[]){2, 2}, 2), hr_int("group", 35))));
    check(&e, 2, NAMES("F(4,5)", "F(4,4)", "simd_depthwise"));
}

/* Checks y and the gradients of all inputs so far, for a dy of noise. */
static void check_gradients(hr_emitter *e, hr_value *y, int threads, const char *const *expected) {
    hr_value *wanted[MOST_VALUES], *grads[MOST_VALUES];
    int count = e->graph->input_count;
    for (int i = 0; i < count; i++) wanted[i] = e->graph->inputs[i]->value;
    output(e, y);
    hr_value *dy = input(e, y->tensor.shape);
    hr_emit_gradients(e, HR_IN(y), &dy, (hr_values){wanted, count}, grads);
    for (int i = 0; i < count; i++) output(e, grads[i]);
    check(e, threads, expected);
}

typedef struct conv_case {
    int rank;
    int64_t batch, groups, inputs, outputs; /* channels are per group */
    int64_t sizes[3], kernel[3], strides[3], dilations[3], pads[6];
    bool is_frozen;
} conv_case;

/* x has a second use, so its gradient ends in a sum. */
static void check_conv(conv_case c, int threads, const char *const *expected) {
    hr_emitter e = new_graph();
    hr_shape x = {2 + c.rank, {c.batch, c.groups * c.inputs}},
             w = {2 + c.rank, {c.groups * c.outputs, c.inputs}};
    memcpy(x.dims + 2, c.sizes, sizeof c.sizes);
    memcpy(w.dims + 2, c.kernel, sizeof c.kernel);
    hr_value *image = input(&e, x), *filter = c.is_frozen ? weights(&e, w) : input(&e, w);
    hr_value *y = hr_emit(&e, "Conv", HR_IN(image, filter, input(&e, (hr_shape){1, {w.dims[0]}})),
                          HR_ATTRS(hr_int("group", c.groups), hr_ints("strides", c.strides, c.rank),
                                   hr_ints("dilations", c.dilations, c.rank),
                                   hr_ints("pads", c.pads, 2 * c.rank)));
    y = hr_emit_binary(&e, "Add", y, hr_emit_unary(&e, "ReduceMean", image));
    check_gradients(&e, y, threads, expected);
}

static int64_t draw(int64_t low, int64_t high) {
    static uint32_t seed = 7;
    seed = seed * 1664525u + 1013904223u;
    return low + (seed >> 8) % (high - low + 1);
}

static conv_case draw_conv(void) {
    conv_case c = {(int)draw(1, 3), draw(1, 3),  draw(0, 2) ? 1 : draw(2, 3),
                   draw(1, 20),     draw(1, 20), .is_frozen = !draw(0, 3)};
    if (c.rank < 3 && !draw(0, 2))
        c = (conv_case){c.rank, c.batch, draw(2, 70), 1, 1, .is_frozen = c.is_frozen};
    int64_t most_stride = c.rank < 3 && draw(0, 1) ? 4 : 1;
    for (int i = 0; i < c.rank; i++) {
        c.kernel[i] = draw(1, c.rank == 3 ? 2 : 5);
        c.strides[i] = draw(1, most_stride);
        c.dilations[i] = draw(0, 1) ? 1 : draw(2, 3);
        c.pads[i] = draw(0, 4);
        c.pads[c.rank + i] = draw(0, 2);
        c.sizes[i] = hr_max((c.kernel[i] - 1) * c.dilations[i] - c.pads[i], 0) +
                     draw(1, c.rank == 3 ? 3 : 12);
    }
    return c;
}

static conv_case square_conv(int64_t batch, int64_t inputs, int64_t outputs, int64_t size,
                             int64_t side, int64_t stride) {
    int64_t pad = side / 2;
    return (conv_case){2,
                       batch,
                       1,
                       inputs,
                       outputs,
                       {size, size + 1},
                       {side, side},
                       {stride, stride},
                       {1, 1},
                       {pad, pad, pad, pad}};
}

static void convolution_gradients_agree(void **state) {
    use_table(state);
    for (int i = 0; i < 150; i++) check_conv(draw_conv(), (int)draw(1, 3), NAMES("simd_"));
    for (int threads = 1; threads <= 3; threads++) {
        conv_case cropped = square_conv(4, 70, 53, 11, 3, 1),
                  depthwise = square_conv(2, 1, 1, 37, 3, 2);
        cropped.pads[0] = 4;
        cropped.pads[1] = 0;
        depthwise.groups = 149;
        check_conv(cropped, threads, NAMES("simd_winograd", "F(3x3,4x4)"));
        check_conv(square_conv(3, 65, 67, 27, 3, 1), threads, NAMES("F(4x4,3x3)", "F(3x3,4x4)"));
        check_conv(square_conv(2, 45, 197, 17, 3, 2), threads,
                   NAMES("simd_conv_transpose", "simd_conv_weights"));
        check_conv(square_conv(2, 3, 33, 30, 7, 2), threads, NAMES("simd_conv_weights"));
        check_conv(square_conv(3, 17, 95, 23, 1, 1), threads, NAMES("simd_conv_weights"));
        check_conv(depthwise, threads, NAMES("simd_depthwise_weights", "simd_depthwise_input"));
    }
}

static hr_value *batch_norm(hr_emitter *e, hr_value *x, bool is_frozen) {
    hr_shape channels = {1, {x->tensor.shape.dims[1]}};
    hr_value *moments[2];
    hr_emit_many(e, "BatchMoments", HR_IN(is_frozen ? weights(e, x->tensor.shape) : x), HR_NO_ATTRS,
                 moments, 2);
    /* A scale near 0 would leave the next layer's sums as differences of huge terms. */
    hr_value *scale = hr_emit_unary(e, "Exp", input(e, channels));
    return hr_emit(e, "BatchNormalization",
                   HR_IN(x, scale, input(e, channels), moments[0], moments[1]),
                   HR_ATTRS(hr_int("batch_moments", !is_frozen)));
}

static void batch_norm_gradients_agree(void **state) {
    const hr_shape shapes[] = {{4, {3, 37, 19, 21}}, {2, {67, 5}}, {3, {2, 16, 7}}};
    use_table(state);
    for (int i = 0; i < HR_COUNT_OF(shapes); i++) {
        hr_emitter e = new_graph();
        hr_value *x = input(&e, shapes[i]),
                 *y = hr_emit_binary(&e, "Add", x, hr_emit_scalar_like(&e, x, 30));
        y = hr_emit_unary(&e, "Relu", batch_norm(&e, y, false));
        if (shapes[i].rank == 3)
            y = hr_emit(&e, "MaxPool", HR_IN(y),
                        HR_ATTRS(hr_ints("kernel_shape", (int64_t[]){2}, 1),
                                 hr_ints("pads", (int64_t[]){0, 1}, 2)));
        y = hr_emit(&e, "Clip",
                    HR_IN(batch_norm(&e, y, false), hr_emit_scalar_like(&e, x, 0),
                          hr_emit_scalar_like(&e, x, 0.75)),
                    HR_NO_ATTRS);
        y = hr_emit_unary(&e, "Relu", hr_emit_binary(&e, "Add", batch_norm(&e, y, false), x));
        y = batch_norm(&e, hr_emit_unary(&e, "Swish", batch_norm(&e, y, false)), true);
        check_gradients(&e, y, 3 - i,
                        NAMES("simd_batch_moments", "simd_batch_norm\"", "simd_batch_norm_grad",
                              "simd_activation_grad"));
    }
}

/* The ReLU makes ties. */
static void pool_gradients_agree(void **state) {
    static const char *const pools[] = {"MaxPool", "AveragePool", "GlobalMaxPool",
                                        "GlobalAveragePool"};
    use_table(state);
    for (int i = 0; i < 40; i++) {
        hr_emitter e = new_graph();
        int rank = (int)draw(1, 2);
        hr_value *x =
            input(&e, (hr_shape){2 + rank, {draw(1, 3), draw(4, 150), draw(7, 15), draw(7, 15)}});
        const int64_t kernel[] = {draw(2, 4), draw(2, 3)}, strides[] = {draw(1, 4), draw(1, 3)},
                      dilations[] = {draw(1, 2), draw(1, 2)},
                      pads[] = {draw(0, 1), draw(0, 1), draw(0, 1), draw(0, 1)};
        hr_attrs window =
            HR_ATTRS(hr_ints("kernel_shape", kernel, rank), hr_ints("strides", strides, rank),
                     hr_ints("dilations", dilations, rank), hr_ints("pads", pads, 2 * rank),
                     hr_int("ceil_mode", draw(0, 1)));
        hr_value *y = hr_emit(&e, pools[i % 4], HR_IN(hr_emit_unary(&e, "Relu", x)),
                              i % 4 < 2 ? window : HR_NO_ATTRS);
        check_gradients(&e, y, (int)draw(1, 3), NAMES("simd_pool_grad"));
    }
}

static hr_value *linear(hr_emitter *e, hr_value *x, int64_t columns) {
    int64_t depth = x->tensor.shape.dims[2];
    hr_value *w = draw(0, 1)
                      ? input(e, (hr_shape){2, {depth, columns}})
                      : hr_emit_unary(e, "Transpose", input(e, (hr_shape){2, {columns, depth}}));
    x = hr_emit_binary(e, "MatMul", x, w);
    return hr_emit_binary(e, "Add", x, input(e, (hr_shape){1, {columns}}));
}

static hr_value *heads(hr_emitter *e, hr_value *x, const int64_t *order) {
    x = hr_emit_binary(e, "Reshape", hr_emit_unary(e, "Tanh", linear(e, x, 33)),
                       HR_INTS(e, 0, 0, 3, 11));
    return hr_emit(e, "Transpose", HR_IN(x), HR_ATTRS(hr_ints("perm", order, 4)));
}

static void encoder_gradients_agree(void **state) {
    static const char *const activations[] = {"Gelu", "Sigmoid", "HardSwish", "HardSigmoid",
                                              "LeakyRelu"};
    const int64_t by_head[] = {0, 2, 1, 3}, turned[] = {0, 2, 3, 1};
    use_table(state);
    for (int i = 0; i <= HR_COUNT_OF(activations); i++) {
        hr_emitter e = new_graph();
        hr_value *x = input(&e, (hr_shape){3, {3, 46 + i % 2, 21}}),
                 *queries = heads(&e, x, by_head);
        hr_value *y = hr_emit_unary(&e, "Softmax",
                                    hr_emit_binary(&e, "MatMul", queries, heads(&e, x, turned)));
        y = hr_emit_binary(&e, "MatMul", y, heads(&e, x, by_head));
        y = hr_emit(&e, "Transpose", HR_IN(y), HR_ATTRS(hr_ints("perm", by_head, 4)));
        y = linear(&e, hr_emit_binary(&e, "Reshape", y, HR_INTS(&e, 0, 0, 33)), 401);
        y = i ? hr_emit_unary(&e, activations[i - 1], y)
              : hr_emit(&e, "Gelu", HR_IN(y), HR_ATTRS(hr_text("approximate", "tanh")));
        y = hr_emit_binary(&e, "Mul", linear(&e, y, 21), input(&e, (hr_shape){3, {3, 1, 21}}));
        hr_value *scale = input(&e, (hr_shape){1, {21}});
        y = hr_emit(&e, "LayerNormalization", HR_IN(y, scale, input(&e, (hr_shape){1, {21}})),
                    HR_NO_ATTRS);
        check_gradients(&e, y, 1 + i % 3,
                        NAMES("simd_attention", "simd_unbroadcast", "simd_softmax_grad",
                              "simd_layer_norm_grad", "simd_activation_grad"));
    }
}

int main(void) {
    const struct CMUnitTest each[] = {
        cmocka_unit_test(inference_agrees),           cmocka_unit_test(narrow_convolutions_agree),
        cmocka_unit_test(long_windows_agree),         cmocka_unit_test(convolution_gradients_agree),
        cmocka_unit_test(batch_norm_gradients_agree), cmocka_unit_test(pool_gradients_agree),
        cmocka_unit_test(encoder_gradients_agree)};
    const hr_simd native = *hr_cpu_descriptor();
    hr_simd cramped = native; /* so that small problems have many blocks, passes and bands */
    cramped.name = "small caches";
    cramped.caches = (hr_caches){4 << 10, 32 << 10, 1 << 20};
    const hr_simd *const widths[] = {&native, &cramped, &hr_microkernels_baseline,
                                     &hr_microkernels_generic16};
    int failures = 0;
    for (int w = 0; w < HR_COUNT_OF(widths); w++) {
        struct CMUnitTest tests[HR_COUNT_OF(each)];
        memcpy(tests, each, sizeof each);
        for (int i = 0; i < HR_COUNT_OF(tests); i++) tests[i].initial_state = (void *)widths[w];
        failures += cmocka_run_group_tests_name(widths[w]->name, tests, NULL, NULL);
    }
    return failures;
}
