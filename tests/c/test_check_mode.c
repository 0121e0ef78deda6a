/* Check mode against a planted kernel, which gives whatever it is told to. */
#include "runtime/check.h"

#include <math.h>

#include "ops/emit.h"
#include "runtime/model.h"
#include "support/eager_checks.h"

enum { LENGTH = 4, BLOCK = 8 };

static const double *planted_values;
static int planted_count;
static hr_layout planted_layout;

static bool planted_accepts(hr_step *step) {
    hr_step_add_input(step, step->nodes[0]->inputs[0]);
    hr_step_add_node(step, hr_step_follower(step));
    return true;
}

static void planted_lay_out(hr_step *step) {
    step->outputs[0].format = hr_format_of_layout(planted_layout, 2);
}

static hr_status planted_reshape(hr_binding *binding) {
    return HR_OK;
}

static hr_status planted_run(const hr_binding *binding) {
    for (int i = 0; i < planted_count; i++)
        hr_tensor_set_float(binding->out[0], i, planted_values[i]);
    return HR_OK;
}

/* The graph y = op(|x|), for x of f32[1,4]. */
static hr_graph *after_abs(const char *op) {
    hr_emitter e = {.name = "suspect"};
    hr_port in = {"x", .dtype = HR_F32, .shape = {2, {1, LENGTH}}}, out = hr_port_named("y");
    hr_value *x = NULL;
    expect_ok(hr_graph_create(&e.graph));
    expect_ok(hr_graph_add_input(e.graph, &in, &x));
    hr_value *y = hr_emit_unary(&e, "Abs", x);
    y = strcmp(op, "QuantizeLinear") == 0
            ? hr_emit(&e, op, HR_IN(y, hr_emit_scalar(&e, HR_F32, 1), hr_emit_scalar(&e, HR_U8, 0)),
                      HR_NO_ATTRS)
            : hr_emit_unary(&e, op, y);
    expect_ok(e.status);
    expect_ok(hr_graph_add_output(e.graph, &out, y));
    return e.graph;
}

/* Runs that graph as one step that gives `results`. More than four make a block of eight. */
static hr_status run_planted(const char *op, hr_tensor *x, const double *results, size_t count) {
    const hr_kernel planted = {"planted",
                               HR_PROVIDER_SIMD,
                               (const char *const[]){"Abs", NULL},
                               .accepts = planted_accepts,
                               .lay_out = planted_lay_out,
                               .reshape = planted_reshape,
                               .run = planted_run};
    planted_values = results;
    planted_count = (int)count;
    planted_layout = count == BLOCK ? HR_BLOCKED_8 : HR_ROW_MAJOR;
    hr_options options;
    expect_ok(hr_options_init(&options, NULL));
    options.check = true;
    options.first_kernel = &planted;

    hr_graph *graph = after_abs(op);
    hr_model *model = NULL;
    hr_context *context = NULL;
    hr_tensor *y = NULL;
    expect_ok(hr_model_create(graph, &options, &model));
    expect_ok(hr_context_create(model, &context));
    hr_status status = hr_context_run(context, &x, 1, &y, 1);
    hr_context_trim(context);
    hr_tensor_release(y);
    hr_context_release(context);
    hr_model_release(model);
    hr_graph_release(graph);
    return status;
}

static hr_tensor *row_of(const double *values, size_t count) {
    return tensor_of(HR_F32, DIMS(1, LENGTH), values, count);
}

static void a_wrong_kernel_is_named(void **state) {
    hr_tensor *x = row_of(NUMBERS(-2, NAN, INFINITY, 5));
    expect_ok(run_planted("Neg", x, NUMBERS(-2, NAN, -INFINITY, -5.00001)));
    assert_int_equal(run_planted("Neg", x, NUMBERS(-2, NAN, -INFINITY, -4.75)), HR_MISMATCH);
    expect_failure(HR_MISMATCH, "node 'suspect' (Abs): kernel planted");
    expect_failure(HR_MISMATCH,
                   "[0,3] of [1,4] it gives -4.75, and the reference kernels give -5 ");
    expect_failure(run_planted("Neg", x, NUMBERS(-2, NAN, -INFINITY, NAN)),
                   "nan, and the reference kernels give -5 ");
}

static void a_small_result_is_not_hidden_by_a_large_one(void **state) {
    hr_tensor *x = row_of(NUMBERS(1e9, 0.3, 0.7, 2.1));
    expect_ok(run_planted("Neg", x, NUMBERS(-1.00001e9, -0.30001, -0.7, -2.1)));
    expect_failure(run_planted("Neg", x, NUMBERS(-1e9, -0.3, -0.9, -2.1)), "[0,2] of [1,4]");
}

static void rounding_may_cross_a_step_but_a_count_is_exact(void **state) {
    hr_tensor *x = row_of(NUMBERS(2.999999, 9, 0.5, 4.3));
    expect_ok(run_planted("Floor", x, NUMBERS(3, 9, 0, 4)));
    expect_failure(run_planted("Floor", x, NUMBERS(2, 8, 0, 4)), "[0,1] of [1,4]");
}

static void only_a_tie_may_be_rounded_either_way(void **state) {
    hr_tensor *x = row_of(NUMBERS(2.499, 7.4, 3.501, 100));
    expect_ok(run_planted("QuantizeLinear", x, NUMBERS(3, 7, 3, 100)));
    expect_failure(run_planted("QuantizeLinear", x, NUMBERS(3, 8, 4, 100)), "[0,1] of [1,4]");
    expect_failure(run_planted("QuantizeLinear", x, NUMBERS(1, 7, 4, 100)), "[0,0] of [1,4]");

    expect_failure(run_planted("Round", x, NUMBERS(3, 8, 4, 100)), "[0,1] of [1,4]");
    /* The step passes. Where nothing quantizes, the outputs are still held to f32's tolerance. */
    expect_failure(run_planted("Round", x, NUMBERS(3, 7, 3, 100)),
                   "output 'y' differs from that of the graph as imported");
}

static void the_padding_of_a_block_must_be_zero(void **state) {
    hr_tensor *x = row_of(NUMBERS(1, 2, 3, 4));
    expect_ok(run_planted("Neg", x, NUMBERS(-1, -2, -3, -4, 0, 0, 0, 0)));
    expect_failure(run_planted("Neg", x, NUMBERS(-1, -2, -3, -4, 0, 0, 0, 9)),
                   "it leaves 9 in the padding of a block");
}

static void outputs_are_compared_in_shape_and_item_by_item(void **state) {
    hr_graph *graph = after_abs("Neg");
    hr_tensor *row = row_of(NUMBERS(1, 2, 3, 4)), *other = row_of(NUMBERS(1, 2, 3, 5)),
              *flat = tensor_of(HR_F32, DIMS(LENGTH), NUMBERS(1, 2, 3, 4)), *arrays[2] = {0};
    expect_ok(hr_tensor_create_array(TENSORS(row, row), &arrays[0]));
    expect_ok(hr_tensor_create_array(TENSORS(row, other), &arrays[1]));
    hold(arrays[0]);
    hold(arrays[1]);
    expect_failure(hr_check_outputs(graph, &flat, &row), "it is f32[4], and the reference kernels");
    expect_ok(hr_check_outputs(graph, &arrays[0], &arrays[0]));
    expect_failure(hr_check_outputs(graph, &arrays[0], &arrays[1]),
                   "it gives 4, and the reference");
    hr_graph_release(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_wrong_kernel_is_named),
        TEST(a_small_result_is_not_hidden_by_a_large_one),
        TEST(rounding_may_cross_a_step_but_a_count_is_exact),
        TEST(only_a_tie_may_be_rounded_either_way),
        TEST(the_padding_of_a_block_must_be_zero),
        TEST(outputs_are_compared_in_shape_and_item_by_item),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
