/* Every case of the list, in each type, layout, write request and thread count, against the plain
 * kernels in f64; and those against finite differences. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/eager_checks.h"

enum { GUARD_BYTES = 256, GUARD = 0xa5 };

typedef struct setting {
    hr_dtype dtype;
    const char *kernels;
    double tolerance;
} setting;

/* One case at one setting, with what the plain kernels make of it. */
typedef struct trial {
    const eager_case *c;
    setting setting;
    hr_layout layout;
    uint64_t seed;
    hr_operator *op;
    eager_inputs inputs;
    hr_tensor *y, *dy, *grads[MOST_INPUTS]; /* in f64 */
} trial;

static eager_sizes draw_sizes(uint64_t *seed, bool needs_threads) {
    static const int64_t channels[] = {3, 8, 17, 20};
    if (needs_threads)
        return (eager_sizes){
            {['N'] = 2, ['C'] = 33, ['K'] = 5, ['H'] = 23, ['W'] = 22, ['T'] = 1000}};
    eager_sizes sizes = {0};
    sizes.of['N'] = draw_integer(seed, 1, 2);
    sizes.of['C'] = channels[draw_integer(seed, 0, 3)];
    sizes.of['K'] = channels[draw_integer(seed, 0, 3)];
    sizes.of['H'] = draw_integer(seed, 3, 6);
    sizes.of['W'] = draw_integer(seed, 3, 6);
    sizes.of['T'] = draw_integer(seed, 4, 11);
    return sizes;
}

static eager_inputs hold_inputs(eager_inputs inputs) {
    assert_true(inputs.count);
    for (size_t i = 0; i < inputs.count; i++) hold(inputs.items[i]);
    return inputs;
}

static hr_tensor *draw_like(trial *t, const hr_tensor *like) {
    return hold(
        draw_tensor(&t->seed, hr_tensor_rank(like), hr_tensor_dims(like), t->setting.dtype));
}

static void run_plain(trial *t, const eager_inputs *inputs) {
    hr_operator *op = held_operator(t->c->name, t->c->attributes, "plain", 1);
    hr_saved *saved = NULL;
    hr_request requests[MOST_INPUTS];
    expect_ok(hr_operator_forward(op, inputs->items, inputs->count, &t->y, NULL, 1, &saved));
    if (t->c->fast_op) assert_string_equal(provider_of(op, t->c->fast_op), "plain");
    t->dy = draw_like(t, hold(t->y));
    for (size_t i = 0; i < inputs->count; i++)
        requests[i] = gradient_request(inputs->items[i], HR_WRITE);
    expect_ok(hr_operator_backward(op, saved, &t->dy, 1, t->grads, requests, inputs->count));
    hr_saved_release(saved);
    for (size_t i = 0; i < inputs->count; i++)
        if (t->grads[i]) hold(t->grads[i]);
}

/* ---- Write requests ---- */

static void check_guards_and_free(void *owner) {
    const unsigned char *memory = owner;
    size_t bytes;
    memcpy(&bytes, memory, sizeof bytes);
    for (size_t i = sizeof bytes; i < GUARD_BYTES; i++)
        if (memory[i] != GUARD || memory[GUARD_BYTES + bytes + i - sizeof bytes] != GUARD)
            fail_msg("a call wrote outside its output");
    free(owner);
}

/* A copy of `values` in memory of the test's own, between guard bytes. */
static hr_tensor *guarded_copy(const trial *t, const hr_tensor *values, hr_dtype dtype) {
    hr_tensor *source =
                  hold(convert_operand(values, dtype, t->layout ? HR_CHANNELS_LAST : HR_ROW_MAJOR)),
              *copy = NULL;
    size_t bytes = (size_t)hr_tensor_count(source) * hr_dtype_size(dtype);
    char *memory = malloc(bytes + 2 * GUARD_BYTES);
    assert_non_null(memory);
    memset(memory, GUARD, bytes + 2 * GUARD_BYTES);
    memcpy(memory, &bytes, sizeof bytes);
    memcpy(memory + GUARD_BYTES, hr_tensor_data(source), bytes);
    expect_ok(hr_tensor_wrap_strided(dtype, hr_tensor_rank(source), hr_tensor_dims(source),
                                     hr_tensor_strides(source), memory + GUARD_BYTES,
                                     check_guards_and_free, memory, &copy));
    return hold(copy);
}

/* An output under one request, and what it must hold afterwards. */
typedef struct output {
    hr_tensor *tensor;
    const hr_tensor *expected;
} output;

static output prepare_output(trial *t, const hr_tensor *result, hr_dtype dtype,
                             hr_request request) {
    if (request == HR_WRITE && hr_tensor_kind(result) != HR_DENSE)
        return (output){copy_of(result, dtype), result};
    hr_tensor *before = draw_like(t, result), *tensor = guarded_copy(t, before, dtype);
    if (request == HR_SKIP) return (output){tensor, before};
    if (request == HR_WRITE) return (output){tensor, result};
    if (t->layout >= HR_BLOCKED_8) tensor = hold(convert_operand(before, dtype, t->layout));
    double *sums = hr_tensor_data(before), *terms = values_of(result);
    for (int64_t i = hr_tensor_count(before); i--;) sums[i] += terms[i];
    return (output){tensor, before};
}

static bool can_stand_for(const hr_tensor *tensor, const hr_tensor *result, hr_dtype dtype) {
    return hr_tensor_dtype(tensor) == dtype && hr_tensor_rank(tensor) == hr_tensor_rank(result) &&
           hr_tensor_kind(result) == HR_DENSE &&
           memcmp(hr_tensor_dims(tensor), hr_tensor_dims(result),
                  hr_tensor_rank(result) * sizeof(int64_t)) == 0;
}

/* Which problems those are depends on the CPU, as with the softmax's gradient on AVX2. */
static bool onednn_has_only_slow_code(const hr_operator *op) {
    char *text = NULL;
    expect_ok(hr_operator_describe(op, &text));
    bool is_said = text && strstr(text, "oneDNN has only slow code");
    hr_text_release(text);
    return is_said;
}

static void expect_provider(const trial *t, const char *ir_op) {
    if (!ir_op || t->setting.dtype != HR_F32 || strcmp(t->setting.kernels, "onednn") != 0) return;
    const char *expected = HR_ONEDNN ? "onednn" : "plain", *found = provider_of(t->op, ir_op);
    if (strcmp(found, expected) != 0 && !onednn_has_only_slow_code(t->op))
        fail_msg("%s %s, layout %d: the provider of %s is %s; expected %s", t->c->name,
                 t->c->attributes, (int)t->layout, ir_op, found, expected);
}

static void check_forward(trial *t) {
    hr_tensor *y = NULL;
    size_t count = t->inputs.count;
    expect_ok(hr_operator_run(t->op, t->inputs.items, count, &y, NULL, 1));
    expect_close(hold(y), t->y, t->setting.tolerance);
    expect_provider(t, t->c->fast_op);
    hr_dtype dtype = hr_tensor_dtype(y);
    assert_true(dtype == t->setting.dtype || (t->setting.dtype == HR_I32 && dtype == HR_F32));
    for (hr_request request = HR_WRITE; request <= HR_ADD_TO; request++) {
        if (request == HR_IN_PLACE) continue;
        output out = prepare_output(t, t->y, dtype, request);
        expect_ok(hr_operator_run(t->op, t->inputs.items, count, &out.tensor, &request, 1));
        expect_close(out.tensor, out.expected, t->setting.tolerance);
    }
    for (size_t i = 0; i < count; i++) {
        if (!can_stand_for(t->inputs.items[i], y, dtype)) continue;
        eager_inputs inputs = t->inputs;
        y = inputs.items[i] = hold(convert_operand(inputs.items[i], dtype, t->layout));
        hr_layout layout = hr_tensor_layout(y);
        expect_ok(hr_operator_run(t->op, inputs.items, count, &y, &(hr_request){HR_IN_PLACE}, 1));
        expect_close(y, t->y, t->setting.tolerance);
        assert_int_equal(hr_tensor_layout(y), layout);
    }
}

/* `request` is for the gradient of input `only`, or for all if that is negative. */
static void check_gradients(trial *t, const hr_saved *saved, hr_request request, int only) {
    hr_dtype dtype = t->setting.dtype;
    hr_tensor *dy = hold(convert_operand(t->dy, dtype, t->layout)), *grads[MOST_INPUTS] = {0};
    const hr_tensor *expected[MOST_INPUTS] = {0};
    hr_request requests[MOST_INPUTS];
    for (int i = 0; i < (int)t->inputs.count; i++) {
        requests[i] =
            gradient_request(t->inputs.items[i], only < 0 || i == only ? request : HR_SKIP);
        if (!t->grads[i]) continue;
        if (requests[i] == HR_IN_PLACE && !can_stand_for(dy, t->grads[i], dtype)) return;
        output out = requests[i] == HR_IN_PLACE
                         ? (output){dy, t->grads[i]}
                         : prepare_output(t, t->grads[i], dtype, requests[i]);
        grads[i] = out.tensor;
        expected[i] = out.expected;
    }
    expect_ok(hr_operator_backward(t->op, saved, &dy, 1, grads, requests, t->inputs.count));
    for (size_t i = 0; i < t->inputs.count; i++)
        if (expected[i]) expect_close(grads[i], expected[i], t->setting.tolerance);
}

static void check_backward(trial *t) {
    hr_tensor *y = NULL;
    hr_saved *saved = NULL;
    expect_ok(hr_operator_forward(t->op, t->inputs.items, t->inputs.count, &y, NULL, 1, &saved));
    expect_close(hold(y), t->y, t->setting.tolerance);
    check_gradients(t, saved, HR_WRITE, -1);
    expect_provider(t, t->c->fast_grad);
    check_gradients(t, saved, HR_ADD_TO, -1);
    check_gradients(t, saved, HR_IN_PLACE, 0);
    for (int i = 0; t->inputs.count > 1 && i < (int)t->inputs.count; i++)
        check_gradients(t, saved, HR_WRITE, i);
    hr_saved_release(saved);
}

static void run_trial(trial *t, int threads) {
    set_subject("%s %s on %s, %s, layout %d, %d threads, seed %lu", t->c->name, t->c->attributes,
                t->c->inputs, hr_dtype_name(t->setting.dtype), (int)t->layout, threads,
                (unsigned long)t->seed);
    /* Sizes that wake a second thread are dear, so one layout of each case gets them. */
    bool needs_threads =
        threads > 1 && t->setting.dtype == HR_F32 && t->layout == (t->c - eager_cases) % HR_STRIDED;
    eager_sizes sizes = draw_sizes(&t->seed, needs_threads);
    eager_inputs drawn = hold_inputs(draw_inputs(&t->seed, t->c, &sizes, t->setting.dtype));
    run_plain(t, &drawn);
    t->op = held_operator(t->c->name, t->c->attributes, t->setting.kernels, threads);
    t->inputs = hold_inputs(convert_inputs(&drawn, t->setting.dtype, t->layout));
    if (drawn.count > 1) /* operands in different layouts */
        t->inputs.items[1] = hold(convert_operand(
            drawn.items[1], t->setting.dtype, (hr_layout)draw_integer(&t->seed, 0, HR_BLOCKED_16)));
    check_forward(t);
    if (t->setting.dtype != HR_I32) check_backward(t);
    release_held(NULL);
}

static void every_case_agrees_with_the_plain_kernels(void **state) {
    const setting *chosen = *state;
    uint64_t seed = 0;
    for (const eager_case *c = eager_cases; c->name; c++) {
        if (chosen->dtype == HR_I32 && c->rounds_integers) continue;
        for (hr_layout layout = HR_ROW_MAJOR; layout < HR_STRIDED; layout++)
            for (int threads = 1; threads <= 2; threads++)
                run_trial(&(trial){c, *chosen, layout, ++seed}, threads);
    }
}

/* ---- Finite differences ---- */

static double weighted_output(trial *t, hr_tensor **y) {
    expect_ok(hr_operator_run(t->op, t->inputs.items, t->inputs.count, y, NULL, 1));
    const double *values = hr_tensor_data(*y), *weights = hr_tensor_data(t->dy);
    double sum = 0;
    for (int64_t i = hr_tensor_count(*y); i--;) sum += values[i] * weights[i];
    return sum;
}

static void check_differences(trial *t, size_t input) {
    const double step = 1e-7, *grad = values_of(t->grads[input]);
    double *x = hr_tensor_data(t->inputs.items[input]);
    int64_t count = hr_tensor_count(t->inputs.items[input]);
    hr_tensor *y = copy_of(t->y, HR_F64);
    for (int64_t i = 0; i < count; i += 1 + count / 50) {
        double centre = x[i];
        x[i] = centre + step;
        double slope = weighted_output(t, &y);
        x[i] = centre - step;
        slope = (slope - weighted_output(t, &y)) / (2 * step);
        x[i] = centre;
        if (!(fabs(slope - grad[i]) <= 1e-4 * (1 + fabs(slope))))
            fail_msg("%s %s: element %ld of input %zu has the gradient %g; expected %g", t->c->name,
                     t->c->attributes, (long)i, input, grad[i], slope);
    }
}

static void every_gradient_agrees_with_finite_differences(void **state) {
    for (const eager_case *c = eager_cases; c->name; c++) {
        trial t = {c, {HR_F64}, .seed = (uint64_t)(c - eager_cases)};
        set_subject("%s %s", c->name, c->attributes);
        eager_sizes sizes = draw_sizes(&t.seed, false);
        t.inputs = hold_inputs(draw_inputs(&t.seed, c, &sizes, HR_F64));
        t.op = held_operator(c->name, c->attributes, "plain", 1);
        run_plain(&t, &t.inputs);
        for (size_t i = 0; i < t.inputs.count; i++)
            if (t.grads[i]) check_differences(&t, i);
        release_held(NULL);
    }
}

#define AT(name, ...)                                                                              \
    {                                                                                              \
        name, every_case_agrees_with_the_plain_kernels, NULL, release_held, &(setting) {           \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_gradient_agrees_with_finite_differences),
        AT("f32 on oneDNN", HR_F32, "onednn", 1e-4),
        AT("f32", HR_F32, "all", 1e-4),
        AT("f64", HR_F64, "all", 1e-10),
        AT("f16", HR_F16, "all", 5e-3),
        AT("bf16", HR_BF16, "all", 4e-2),
        AT("i32", HR_I32, "all", 1e-4),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
