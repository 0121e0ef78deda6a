/* The gradients of convolutions, pools, norms and products. The plain f64 kernels must match finite
 * differences, and oneDNN's f32 kernels must then match those in every layout. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <jansson.h>

#include "base/integer.h"
#include "ops/emit.h"
#include "runtime/model.h"

enum { MOST_INPUTS = 5, RANDOM_CASES = 24 };

typedef struct problem {
    const char *op;
    hr_attrs attrs;
    int input_count;
    hr_shape shapes[MOST_INPUTS];
    unsigned unwanted; /* bit i: input i gets no gradient */
    bool may_be_plain; /* oneDNN need not take every operator named ...Grad */
} problem;

/* The inputs and then dy; y and then the wanted gradients. */
typedef struct operands {
    hr_tensor *in[MOST_INPUTS + 1], *out[MOST_INPUTS + 1];
} operands;

static uint64_t seed = 1;

static int64_t draw(int64_t low, int64_t high) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return low + (int64_t)(seed >> 33) % (high - low + 1);
}

static void must(hr_status status) {
    if (status != HR_OK) fail_msg("%s", hr_last_error());
}

/* Values in [low, low + 2) that f32 holds exactly. */
static hr_tensor *random_tensor(const hr_shape *shape, double low) {
    hr_tensor *tensor;
    must(hr_tensor_create(HR_F64, shape->rank, shape->dims, &tensor));
    for (int64_t i = 0; i < hr_tensor_count(tensor); i++)
        hr_tensor_set_float(tensor, i, low + (double)draw(0, (1 << 22) - 1) / (1 << 21));
    return tensor;
}

static void release(hr_tensor **tensors) {
    for (int i = 0; i <= MOST_INPUTS; i++) hr_tensor_release(tensors[i]);
}

static hr_value *add_input(hr_graph *graph, hr_dtype dtype, const hr_shape *shape) {
    hr_port port = hr_port_named("");
    hr_value *value;
    port.dtype = dtype;
    port.shape = *shape;
    must(hr_graph_add_input(graph, &port, &value));
    return value;
}

/* A convolution that changes nothing but the layout. */
static hr_value *emit_in_layout(hr_emitter *e, hr_value *x) {
    const hr_shape *shape = &x->tensor.shape;
    if (shape->rank < 3 || shape->rank > 5) return x;
    hr_value *ones =
        hr_emit_binary(e, "Expand", hr_emit_scalar_like(e, x, 1),
                       hr_emit_ints(e, (int64_t[]){shape->dims[1], 1, 1, 1, 1}, shape->rank));
    return hr_emit(e, "Conv", HR_IN(x, ones), HR_ATTRS(hr_int("group", shape->dims[1])));
}

static hr_graph *build(const problem *p, hr_dtype dtype) {
    hr_emitter e = {0};
    hr_value *in[MOST_INPUTS] = {0}, *grads[MOST_INPUTS] = {0};
    bool is_wanted[MOST_INPUTS] = {0};
    must(hr_graph_create(&e.graph));
    for (int i = 0; i < p->input_count; i++) {
        in[i] = add_input(e.graph, dtype, &p->shapes[i]);
        if (i == 0) in[i] = emit_in_layout(&e, in[i]);
        is_wanted[i] = !(p->unwanted >> i & 1);
    }
    hr_value *y = hr_emit(&e, p->op, (hr_values){in, p->input_count}, p->attrs);
    must(e.status);
    hr_value *dy = add_input(e.graph, dtype, &y->tensor.shape);
    y->producer->op->gradient(&(hr_backward){&e, y->producer, &dy, is_wanted, grads});
    must(e.status);
    hr_port port = hr_port_named("");
    must(hr_graph_add_output(e.graph, &port, y));
    for (int i = 0; i < p->input_count; i++) {
        if (!is_wanted[i]) continue;
        assert_true(hr_shape_equal(&grads[i]->tensor.shape, &p->shapes[i]));
        must(hr_graph_add_output(e.graph, &port, grads[i]));
    }
    return e.graph;
}

/* `settings` are pairs of a name and a value, ending in NULL. */
static hr_context *open_graph(hr_graph *graph, const char *const *settings) {
    hr_options *options;
    hr_model *model;
    hr_context *context;
    must(hr_options_create(&options));
    for (; *settings; settings += 2) must(hr_options_set(options, settings[0], settings[1]));
    must(hr_model_create(graph, options, &model));
    must(hr_context_create(model, &context));
    hr_model_release(model);
    hr_options_release(options);
    return context;
}

static void run(hr_context *context, hr_tensor *const *in, hr_tensor **out) {
    const hr_graph *graph = context->model->graph;
    must(hr_context_run(context, in, graph->input_count, out, graph->output_count));
}

static double dot(const hr_tensor *a, const hr_tensor *b) {
    double sum = 0;
    for (int64_t i = 0; i < hr_tensor_count(a); i++)
        sum += hr_tensor_float(a, i) * hr_tensor_float(b, i);
    return sum;
}

/* y . dy, with one input moved by `step` times `direction`. */
static double loss_at(hr_context *context, const operands *at, int input,
                      const hr_tensor *direction, double step) {
    operands moved = {0};
    memcpy(moved.in, at->in, sizeof moved.in);
    must(hr_tensor_convert(at->in[input], HR_F64, HR_ROW_MAJOR, &moved.in[input]));
    for (int64_t i = 0; i < hr_tensor_count(direction); i++)
        ((double *)moved.in[input]->data)[i] += step * hr_tensor_float(direction, i);
    run(context, moved.in, moved.out);
    double loss = dot(moved.out[0], at->in[context->model->graph->input_count - 1]);
    hr_tensor_release(moved.in[input]);
    release(moved.out);
    return loss;
}

static void check_differences(const problem *p, operands *exact) {
    const double step = 1e-7; /* below the spacing of the values, so that no maximum changes */
    hr_graph *graph = build(p, HR_F64);
    hr_context *context =
        open_graph(graph, (const char *[]){"kernels", "plain", "threads", "2", NULL});
    for (int i = 0; i < graph->input_count; i++) {
        bool is_variance = i == 4 && i < p->input_count;
        exact->in[i] = random_tensor(&graph->inputs[i]->shape, is_variance ? 0.5 : -1);
    }
    run(context, exact->in, exact->out);
    for (int i = 0, output = 1; i < p->input_count; i++) {
        if (p->unwanted >> i & 1) continue;
        hr_tensor *direction = random_tensor(&p->shapes[i], -1);
        double expected = (loss_at(context, exact, i, direction, step) -
                           loss_at(context, exact, i, direction, -step)) /
                          (2 * step);
        double got = dot(exact->out[output++], direction);
        if (!(fabs(got - expected) <= 1e-5 * (1 + fabs(expected))))
            fail_msg("%s of %s, input %d: %g; expected %g", p->op,
                     hr_shape_show(&p->shapes[0]).text, i, got, expected);
        hr_tensor_release(direction);
    }
    hr_context_release(context);
    hr_graph_release(graph);
}

#ifdef __x86_64__
enum { HAS_FAST_GRADIENTS = HR_ONEDNN };
#else
enum { HAS_FAST_GRADIENTS = 0 };
#endif

static void assert_gradients_ran_on_onednn(const hr_context *context) {
    char *text;
    must(hr_context_describe(context, &text));
    json_t *plan = json_loads(text, 0, NULL), *step;
    size_t index;
    json_array_foreach(json_object_get(plan, "steps"), index, step) {
        const char *op = json_string_value(
            json_object_get(json_array_get(json_object_get(step, "nodes"), 0), "op"));
        if (op && strstr(op, "Grad") &&
            strcmp(json_string_value(json_object_get(step, "provider")), "onednn") != 0)
            fail_msg("%s", json_dumps(step, 0));
    }
    json_decref(plan);
    hr_text_release(text);
}

static void check_fast(const problem *p, const operands *exact, const char *layout,
                       const char *threads) {
    hr_graph *graph = build(p, HR_F32);
    hr_context *context =
        open_graph(graph, (const char *[]){"kernels", "onednn", "check", "on", "layout", layout,
                                           "threads", threads, NULL});
    operands fast = {0};
    for (int i = 0; i < graph->input_count; i++)
        must(hr_tensor_convert(exact->in[i], HR_F32, HR_ROW_MAJOR, &fast.in[i]));
    run(context, fast.in, fast.out);
    for (int k = 0; k < graph->output_count; k++) {
        double bound = 1e-4 * (0.1 + sqrt(dot(exact->out[k], exact->out[k]) /
                                          (double)hr_tensor_count(exact->out[k])));
        for (int64_t i = 0; i < hr_tensor_count(exact->out[k]); i++)
            if (!(fabs(hr_tensor_float(fast.out[k], i) - hr_tensor_float(exact->out[k], i)) <=
                  bound))
                fail_msg("%s of %s in %s: output %d differs", p->op,
                         hr_shape_show(&p->shapes[0]).text, layout, k);
    }
    if (HAS_FAST_GRADIENTS && !p->may_be_plain) assert_gradients_ran_on_onednn(context);
    release(fast.in);
    release(fast.out);
    hr_context_release(context);
    hr_graph_release(graph);
}

static void check(problem p) {
    static const char *const layouts[] = {"channels_last", "nChw8c", "nChw16c"},
                             *const threads[] = {"1", "2", "3"};
    operands exact = {0};
    check_differences(&p, &exact);
    for (int64_t i = 0, turn = draw(0, 2); i < HR_COUNT_OF(layouts); i++)
        check_fast(&p, &exact, layouts[i], threads[(i + turn) % 3]);
    release(exact.in);
    release(exact.out);
}

static int64_t draw_channels(void) {
    return (int64_t[]){1, 3, 8, 17, 20, 32}[draw(0, 5)];
}

typedef struct window {
    int rank;
    hr_shape x;
    int64_t kernel[3], strides[3], dilations[3], pads[6], extra[3];
} window;

static window draw_window(int64_t channels) {
    window w = {(int)draw(1, 3)};
    w.x = (hr_shape){2 + w.rank, {draw(1, 3), channels}};
    for (int i = 0; i < w.rank; i++) {
        w.x.dims[2 + i] = draw(5, w.rank == 3 ? 6 : 14);
        w.kernel[i] = draw(1, 3);
        w.strides[i] = draw(1, 2);
        w.dilations[i] = draw(1, 2);
        w.pads[i] = draw(0, w.kernel[i] - 1);
        w.pads[w.rank + i] = draw(0, w.kernel[i] - 1);
        w.extra[i] = draw(0, w.strides[i] - 1);
    }
    return w;
}

/* Every subset of the three gradients is asked for in turn, the bias alone among them. */
static void convolutions(void **state) {
    for (int i = 0; i < 2 * RANDOM_CASES; i++) {
        bool is_transposed = i % 2, is_depthwise = i % 5 == 0;
        int64_t groups = is_depthwise ? draw_channels() : draw(1, 2);
        int64_t in = is_depthwise ? 1 : draw_channels(), out = is_depthwise ? 1 : draw_channels();
        window w = draw_window(groups * in);
        hr_shape weights = {2 + w.rank,
                            {groups * (is_transposed ? in : out), is_transposed ? out : in,
                             w.kernel[0], w.kernel[1], w.kernel[2]}};
        hr_attrs attrs =
            HR_ATTRS(hr_int("group", groups), hr_ints("strides", w.strides, w.rank),
                     hr_ints("dilations", w.dilations, w.rank), hr_ints("pads", w.pads, 2 * w.rank),
                     hr_ints("output_padding", w.extra, w.rank));
        attrs.count -= !is_transposed;
        /* For these oneDNN may have only its GEMM convolution, which a threadpool build lacks. */
        bool is_unusual = groups > 1;
        for (int a = 0; a < w.rank; a++) is_unusual |= w.dilations[a] > 1;
        check((problem){is_transposed ? "ConvTranspose" : "Conv",
                        attrs,
                        3,
                        {w.x, weights, {1, {groups * out}}},
                        i % 7,
                        is_transposed || is_unusual});
    }
}

static void pools(void **state) {
    static const char *const ops[] = {"MaxPool", "AveragePool", "LpPool"}, *const settings[] = {
                                                                               "storage_order",
                                                                               "count_include_pad",
                                                                               "p"};
    for (int i = 0; i < 2 * RANDOM_CASES; i++) {
        window w = draw_window(draw_channels());
        int kind = i % 3, setting = (int)(kind == 2 ? draw(2, 3) : draw(0, 1)),
            rounds_up = (int)draw(0, 1);
        bool is_dilated = i % 8 == 0;
        hr_attrs attrs = HR_ATTRS(
            hr_ints("kernel_shape", w.kernel, w.rank), hr_ints("strides", w.strides, w.rank),
            hr_ints("pads", w.pads, 2 * w.rank), hr_int("ceil_mode", rounds_up),
            hr_int(settings[kind], setting), hr_ints("dilations", w.dilations, w.rank));
        attrs.count -= !is_dilated;
        check((problem){ops[kind],
                        attrs,
                        1,
                        {w.x},
                        .may_be_plain =
                            is_dilated || kind == 2 || (kind == 1 && setting && rounds_up)});
    }
}

static void global_and_adaptive_pools(void **state) {
    const hr_shape x = {4, {2, 17, 6, 8}};
    check((problem){"GlobalAveragePool", HR_NO_ATTRS, 1, {x}});
    check((problem){"GlobalMaxPool", HR_NO_ATTRS, 1, {x}});
    for (int i = 0; i < 4; i++) {
        const int64_t sizes[] = {i < 2 ? 3 : 4, i < 2 ? 2 : 11};
        check((problem){
            "AdaptivePool",
            HR_ATTRS(hr_text("mode", i % 2 ? "max" : "avg"), hr_ints("output_size", sizes, 2)),
            1,
            {x},
            .may_be_plain = i >= 2});
    }
}

static void channel_norms(void **state) {
    const hr_shape shapes[] = {
        {2, {9, 20}}, {3, {3, 3, 11}}, {4, {4, 17, 15, 16}}, {5, {2, 16, 2, 3, 4}}};
    for (int i = 0; i < HR_COUNT_OF(shapes); i++) {
        hr_shape x = shapes[i], c = {1, {x.dims[1]}};
        check((problem){"BatchNormalization", HR_NO_ATTRS, 5, {x, c, c, c, c}});
        check((problem){"BatchNormalization",
                        HR_ATTRS(hr_int("training_mode", 1)),
                        5,
                        {x, c, c, c, c},
                        1 << 3 | 1 << 4});
        if (x.rank == 2) continue;
        check((problem){"InstanceNormalization", HR_NO_ATTRS, 3, {x, c, c}});
        check((problem){"GroupNormalization",
                        HR_ATTRS(hr_int("num_groups", x.dims[1] % 4 ? 1 : 4)),
                        3,
                        {x, c, c}});
    }
}

static void layer_norms(void **state) {
    const hr_shape x = {3, {20, 17, 40}}, last = {1, {40}}, both = {2, {17, 40}},
                   rows = {2, {17, 1}};
    for (unsigned unwanted = 0; unwanted < 7; unwanted++)
        check((problem){"LayerNormalization", HR_NO_ATTRS, 3, {x, last, last}, unwanted});
    check((problem){"LayerNormalization", HR_ATTRS(hr_int("axis", 1)), 2, {x, both}});
    check((problem){"LayerNormalization", HR_ATTRS(hr_int("axis", 1)), 3, {x, last, rows}});
}

/* oneDNN generates code for these gradients only from AVX-512 on. */
static void softmaxes(void **state) {
    for (int i = 0; i < 8; i++)
        check((problem){i % 2 ? "Softmax" : "LogSoftmax",
                        HR_ATTRS(hr_int("axis", i / 2)),
                        1,
                        {{4, {3, 17, 5, 21}}},
                        .may_be_plain = true});
    check((problem){"Softmax", HR_NO_ATTRS, 1, {{2, {30, 200}}}, .may_be_plain = true});
    check((problem){"LogSoftmax", HR_NO_ATTRS, 1, {{1, {7}}}, .may_be_plain = true});
}

static void products(void **state) {
    const hr_shape as[] = {{1, {5}}, {2, {7, 5}}, {3, {3, 7, 5}}, {4, {2, 1, 7, 5}}};
    const hr_shape bs[] = {{1, {5}}, {2, {5, 9}}, {3, {3, 5, 9}}, {4, {1, 3, 5, 9}}};
    const hr_shape cs[] = {{0}, {1, {9}}, {2, {7, 1}}, {2, {7, 9}}};
    for (int i = 0; i < 16; i++) {
        check((problem){"MatMul", HR_NO_ATTRS, 2, {as[i / 4], bs[i % 4]}});
        hr_attrs attrs =
            HR_ATTRS(hr_int("transA", i & 1), hr_int("transB", i >> 1 & 1),
                     hr_float("alpha", i % 3 ? 1 : 0.5), hr_float("beta", i % 5 ? 1 : -2));
        check((problem){"Gemm",
                        attrs,
                        3,
                        {i & 1 ? (hr_shape){2, {5, 7}} : as[1],
                         i & 2 ? (hr_shape){2, {9, 5}} : bs[1], cs[i / 4]}});
    }
}

static void activations(void **state) {
    static const char *const ops[] = {"Relu",      "LeakyRelu", "Sigmoid", "HardSigmoid",
                                      "HardSwish", "Swish",     "Tanh",    "Gelu",
                                      "Elu",       "Mish",      "Exp",     "Abs"};
    const hr_shape x = {4, {2, 17, 9, 10}};
    for (int i = 0; i < HR_COUNT_OF(ops); i++) check((problem){ops[i], HR_NO_ATTRS, 1, {x}});
    check((problem){"Gelu", HR_ATTRS(hr_text("approximate", "tanh")), 1, {x}});
    check((problem){"HardSigmoid", HR_ATTRS(hr_float("alpha", 0.9)), 1, {x}});
    check((problem){"Swish", HR_ATTRS(hr_float("alpha", 1.7)), 1, {x}});
    check((problem){"Elu", HR_ATTRS(hr_float("alpha", -0.5)), 1, {x}});
    check((problem){"LeakyRelu", HR_ATTRS(hr_float("alpha", -0.5)), 1, {x}});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(convolutions),
                                       cmocka_unit_test(pools),
                                       cmocka_unit_test(global_and_adaptive_pools),
                                       cmocka_unit_test(channel_norms),
                                       cmocka_unit_test(layer_norms),
                                       cmocka_unit_test(softmaxes),
                                       cmocka_unit_test(products),
                                       cmocka_unit_test(activations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
