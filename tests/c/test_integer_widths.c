/* A quantized network in check mode: at each vector width, and on oneDNN's integer primitives.
 * Without VNNI those are exact for weights of 7 bits or, with signed activations, for even ones. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "kernels/onednn/integer.h"
#include "kernels/simd/integer/microkernels.h"
#include "kernels/simd/simd.h"
#include "ops/emit.h"
#include "runtime/model.h"

extern const hr_simd hr_microkernels_baseline, hr_microkernels_generic16;
extern const hr_integer_microkernels hr_integer_generic_vnni;

typedef struct variant {
    const hr_simd *microkernels;
    const hr_kernel *first_kernel;
    hr_dtype activations;
    int largest_weight;
    const char *expected; /* in the plan */
    bool has_even_weights, claims_vnni;
} variant;

typedef struct network {
    hr_emitter e;
    const variant *variant;
} network;

static const variant *current;
static hr_simd native;

/* The linker sends the kernels' calls here, so that the test chooses whether the CPU seems to have
 * VNNI. */
/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
bool __wrap_hr_dnnl_has_isa(unsigned isa);
bool __wrap_hr_dnnl_has_isa(unsigned isa) {
    return current->claims_vnni;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static hr_tensor *noise(hr_dtype dtype, hr_shape shape, int largest) {
    static uint32_t seed = 7;
    hr_tensor *tensor = NULL;
    assert_int_equal(hr_tensor_create(dtype, shape.rank, shape.dims, &tensor), HR_OK);
    for (int64_t i = 0, count = hr_shape_count(&shape); i < count; i++) {
        seed = seed * 22695477u + 1;
        hr_tensor_set_float(tensor, i, (int)(seed >> 12) % (2 * largest + 1) - largest);
    }
    return tensor;
}

static hr_value *constant(network *n, hr_dtype dtype, hr_shape shape, int largest) {
    const int step = dtype == HR_I8 && n->variant->has_even_weights ? 2 : 1;
    hr_tensor *values = noise(dtype, shape, largest / step);
    for (int64_t i = 0; i < hr_shape_count(&shape); i++)
        hr_tensor_set_float(values, i, step * hr_tensor_float(values, i));
    hr_value *value = hr_emit_constant(&n->e, "", values);
    hr_tensor_release(values);
    return value;
}

static hr_value *dequantized(network *n, hr_value *integers, double scale) {
    return hr_emit_binary(&n->e, "DequantizeLinear", integers,
                          hr_emit_scalar(&n->e, HR_F32, scale));
}

static hr_value *rounded(network *n, hr_value *x, int zero) {
    hr_dtype dtype = n->variant->activations;
    hr_value *scale = hr_emit_scalar(&n->e, HR_F32, 1),
             *point = hr_emit_scalar(&n->e, dtype, dtype == HR_I8 ? zero - 128 : zero);
    x = hr_emit(&n->e, "QuantizeLinear", HR_IN(x, scale, point), HR_NO_ATTRS);
    return hr_emit(&n->e, "DequantizeLinear", HR_IN(x, scale, point), HR_NO_ATTRS);
}

static hr_value *conv(network *n, hr_value *x, int64_t outputs, int64_t side, int64_t groups) {
    const hr_shape shape = {4, {outputs, x->tensor.shape.dims[1] / groups, side, side}};
    const int largest = n->variant->largest_weight;
    const double scale = 1.7 / largest / (double)side / sqrt((double)shape.dims[1]);
    hr_value *w = dequantized(n, constant(n, HR_I8, shape, largest), scale),
             *bias = dequantized(n, constant(n, HR_I32, (hr_shape){1, {outputs}}, 900), scale);
    return hr_emit(&n->e, "Conv", HR_IN(x, w, bias),
                   HR_ATTRS(hr_int("group", groups), hr_text("auto_pad", "SAME_UPPER")));
}

static hr_value *layers(network *n, hr_value *x) {
    hr_emitter *e = &n->e;
    x = rounded(n, hr_emit_unary(e, "Relu", conv(n, rounded(n, x, 128), 48, 3, 1)), 0);
    hr_value *y = rounded(n, hr_emit_unary(e, "Relu", conv(n, x, 70, 1, 1)), 21);
    y = rounded(n, conv(n, rounded(n, conv(n, y, 70, 5, 70), 110), 48, 3, 1), 130);
    x = rounded(n, hr_emit_binary(e, "Add", x, y), 100);
    x = hr_emit(e, "MaxPool", HR_IN(x), HR_ATTRS(hr_ints("kernel_shape", (int64_t[]){2, 3}, 2)));
    x = rounded(n, hr_emit_unary(e, "HardSwish", conv(n, x, 32, 3, 2)), 3);
    x = hr_emit_binary(e, "Add", conv(n, x, 32, 1, 1), x);

    hr_value *parts[3];
    hr_emit_many(e, "DynamicQuantizeLinear", HR_IN(x), HR_NO_ATTRS, parts, 3);
    /* These activations are always unsigned, for which even weights are no help. */
    const int largest = n->variant->largest_weight / (n->variant->has_even_weights ? 2 : 1);
    hr_value *w = constant(n, HR_I8, (hr_shape){2, {x->tensor.shape.dims[3], 37}}, largest);
    x = hr_emit(e, "MatMulInteger", HR_IN(parts[0], w, parts[2]), HR_NO_ATTRS);
    return hr_emit_binary(e, "Mul", hr_emit_cast(e, x, HR_F32), parts[1]);
}

static hr_value *start(network *n, hr_dtype dtype, hr_shape shape) {
    current = n->variant;
    hr_simd_override(n->variant->microkernels ? n->variant->microkernels : &native, NULL, NULL);
    hr_port x = {"x", .dtype = dtype, .shape = shape};
    assert_int_equal(hr_graph_create(&n->e.graph), HR_OK);
    assert_int_equal(hr_graph_add_input(n->e.graph, &x, &x.value), HR_OK);
    return x.value;
}

/* Releases the graph and `x`. The plan must name `expected`. */
static hr_tensor *run(network *n, hr_tensor *x, hr_value *result, const char *const *expected) {
    hr_port port = hr_port_named("y");
    assert_int_equal(n->e.status, HR_OK);
    assert_int_equal(hr_graph_add_output(n->e.graph, &port, result), HR_OK);

    hr_options options;
    assert_int_equal(hr_options_init(&options, NULL), HR_OK);
    options.first_kernel = n->variant->first_kernel;
    options.providers = 1u << HR_PROVIDER_SIMD;
    options.check = true;
    hr_model *model = NULL;
    hr_context *context = NULL;
    hr_tensor *y = NULL;
    char *plan = NULL;
    if (hr_model_create(n->e.graph, &options, &model) || hr_context_create(model, &context) ||
        hr_context_run(context, &x, 1, &y, 1) || hr_context_describe(context, &plan))
        fail_msg("%s", hr_last_error());
    for (; *expected; expected++)
        if (!strstr(plan, *expected)) fail_msg("%s is not in %s", *expected, plan);
    assert_null(strstr(plan, "fallback"));

    hr_text_release(plan);
    hr_tensor_release(x);
    hr_context_release(context);
    hr_model_release(model);
    hr_graph_release(n->e.graph);
    return y;
}

static void agrees_with_the_plain_kernels(void **state) {
    const hr_shape shape = {4, {2, 3, 11, 21}};
    network n = {.variant = *state};
    hr_value *y = layers(&n, start(&n, HR_F32, shape));
    hr_tensor_release(run(&n, noise(HR_F32, shape, 90), y,
                          (const char *[]){n.variant->expected, "simd_integer_depthwise", NULL}));
}

/* Halves each byte, so that every other one is a tie. */
static void ties_go_to_even_before_the_zero_point_is_added(void **state) {
    enum { ROWS = 8, SIDE = 16 };
    const hr_shape rows = {2, {ROWS, SIDE}}, square = {2, {SIDE, SIDE}};
    for (int zero = 2; zero <= 3; zero++) {
        network n = {.variant = *state};
        hr_emitter *e = &n.e;
        hr_tensor *x = noise(HR_U8, rows, 0), *identity = noise(HR_I8, square, 0);
        for (int i = 0; i < ROWS * SIDE; i++) hr_tensor_set_float(x, i, i);
        for (int i = 0; i < SIDE; i++) hr_tensor_set_float(identity, i * SIDE + i, 1);
        hr_value *y = start(&n, HR_U8, rows);
        y = hr_emit_binary(e, "MatMulInteger", y, hr_emit_constant(e, "", identity));
        y = hr_emit(e, "QuantizeLinear",
                    HR_IN(hr_emit_cast(e, y, HR_F32), hr_emit_scalar(e, HR_F32, 2),
                          hr_emit_scalar(e, HR_U8, zero)),
                    HR_NO_ATTRS);
        /* Without VNNI, oneDNN may have only reference code for this, and then hands it over. */
        const hr_kernel *first = native.tiles[HR_GEMM_U8S8] ? n.variant->first_kernel : NULL;
        hr_tensor *halves =
            run(&n, x, y, (const char *[]){first ? first->name : "_integer_product", NULL});
        for (int i = 0; i < ROWS * SIDE; i++)
            assert_int_equal(hr_tensor_int(halves, i), lrint(i / 2.0) + zero);
        hr_tensor_release(halves);
        hr_tensor_release(identity);
    }
}

int main(void) {
    native = *hr_cpu_descriptor();
    hr_simd with_vnni = hr_microkernels_generic16;
    hr_simd with_amx = hr_microkernels_generic16;
    hr_integer_microkernels vnni = hr_integer_generic_vnni;
    vnni.tiles[HR_GEMM_U8S8_AMX] = NULL;
    with_vnni.integer = &vnni;
    with_amx.integer = &hr_integer_generic_vnni;
    const struct CMUnitTest tests[] = {
        {"this CPU's width", agrees_with_the_plain_kernels,
         .initial_state = &(variant){NULL, NULL, HR_I8, 63, "simd_integer_product"}},
        {"4 lanes", agrees_with_the_plain_kernels,
         .initial_state = &(variant){&hr_microkernels_baseline, NULL, HR_I8, 127, "16-bit"}},
        {"16 lanes of words", agrees_with_the_plain_kernels,
         .initial_state = &(variant){&hr_microkernels_generic16, NULL, HR_U8, 127, "16-bit"}},
        {"16 lanes of bytes", agrees_with_the_plain_kernels,
         .initial_state = &(variant){&hr_microkernels_generic16, NULL, HR_I8, 40, "8-bit"}},
        {"16 lanes with VNNI", agrees_with_the_plain_kernels,
         .initial_state = &(variant){&with_vnni, NULL, HR_U8, 127, "8-bit"}},
        {"AMX", agrees_with_the_plain_kernels,
         .initial_state = &(variant){&with_amx, NULL, HR_I8, 127, "AMX"}},
        {"ties", ties_go_to_even_before_the_zero_point_is_added, .initial_state = &(variant){0}},
#if HR_ONEDNN && defined(__x86_64__)
        {"ties on oneDNN", ties_go_to_even_before_the_zero_point_is_added,
         .initial_state = &(variant){.first_kernel = &hr_onednn_integer_kernel}},
        {"oneDNN", agrees_with_the_plain_kernels,
         .initial_state =
             &(variant){NULL, &hr_onednn_integer_kernel, HR_U8, 63, "onednn_integer_product"}},
        {"oneDNN on signed bytes", agrees_with_the_plain_kernels,
         .initial_state = &(variant){NULL, &hr_onednn_integer_kernel, HR_I8, 126,
                                     "onednn_integer_product", .has_even_weights = true}},
        /* Where the claim is false, oneDNN picks code that saturates, and ours must take over. */
        {"oneDNN on any weights", agrees_with_the_plain_kernels,
         .initial_state = &(variant){NULL, &hr_onednn_integer_kernel, HR_U8, 127,
                                     "_integer_product", .claims_vnni = true}},
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
