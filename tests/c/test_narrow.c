/* The bf16 rewrite, applied whatever the CPU, and run on plain kernels. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "passes/narrow.h"
#include "runtime/model.h"

typedef hr_value *network(hr_emitter *e, hr_value *x);

static hr_tensor *wavy(hr_shape shape, float size) {
    hr_tensor *tensor;
    assert_int_equal(hr_tensor_create(HR_F32, shape.rank, shape.dims, &tensor), HR_OK);
    for (int64_t i = 0; i < hr_tensor_count(tensor); i++)
        ((float *)tensor->data)[i] = size * sinf((float)(i * i % 1009));
    return tensor;
}

static hr_value *weights(hr_emitter *e, hr_shape shape) {
    hr_tensor *tensor = wavy(shape, 0.3f + 0.001f * (float)e->graph->value_count);
    hr_value *value = hr_emit_constant(e, "", tensor);
    hr_tensor_release(tensor);
    return value;
}

static hr_value *conv(hr_emitter *e, hr_value *x) {
    return hr_emit(
        e, "Conv",
        HR_IN(x, weights(e, (hr_shape){4, {8, 8, 3, 3}}), weights(e, (hr_shape){1, {8}})),
        HR_ATTRS(hr_ints("pads", (int64_t[]){1, 1, 1, 1}, 4)));
}

static hr_value *dense(hr_emitter *e, hr_value *x) {
    return hr_emit_binary(e, "Add",
                          hr_emit_binary(e, "MatMul", x, weights(e, (hr_shape){2, {8, 8}})),
                          weights(e, (hr_shape){1, {8}}));
}

static hr_value *residual_network(hr_emitter *e, hr_value *x) {
    hr_value *stem = hr_emit(
        e, "Clip", HR_IN(conv(e, x), hr_emit_scalar(e, HR_F32, 0), hr_emit_scalar(e, HR_F32, 6)),
        HR_NO_ATTRS);
    hr_value *block = hr_emit_unary(e, "Relu", hr_emit_binary(e, "Add", conv(e, stem), stem));
    return dense(e, hr_emit_unary(e, "Flatten", hr_emit_unary(e, "GlobalAveragePool", block)));
}

static hr_value *attention(hr_emitter *e, hr_value *x) {
    hr_value *scores = hr_emit_binary(e, "MatMul", dense(e, x), dense(e, x));
    return dense(e, hr_emit_unary(e, "Gelu", dense(e, hr_emit_unary(e, "Softmax", scores))));
}

static const hr_shape input_shape = {4, {2, 8, 8, 8}};

static hr_graph *graph_of(network *build, bool narrows) {
    hr_emitter e = {0};
    hr_value *x;
    hr_port input = {.name = "x", .dtype = HR_F32, .shape = input_shape},
            output = hr_port_named("y");
    input.shape.dims[0] = HR_UNKNOWN;
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    assert_int_equal(hr_graph_add_input(e.graph, &input, &x), HR_OK);
    assert_int_equal(hr_graph_add_output(e.graph, &output, build(&e, x)), HR_OK);
    if (narrows) hr_narrow_to_bf16(&e);
    assert_int_equal(e.status, HR_OK);
    return e.graph;
}

static int count(const hr_graph *graph, const char *op, hr_dtype dtype) {
    int found = 0;
    for (const hr_node *node = graph->first; node; node = node->next)
        found += hr_node_is(node, op) && !node->outputs[0]->is_constant &&
                 node->outputs[0]->tensor.dtype == dtype;
    return found;
}

/* Without passes, nothing is widened again, and each node rounds its result. */
static hr_tensor *run(hr_graph *graph) {
    hr_options options;
    hr_model *model;
    hr_context *context;
    hr_tensor *x = wavy(input_shape, 1), *y = NULL;
    assert_int_equal(hr_options_init(&options, NULL), HR_OK);
    options.passes = false;
    assert_int_equal(hr_model_create(graph, &options, &model), HR_OK);
    assert_int_equal(hr_context_create(model, &context), HR_OK);
    assert_int_equal(hr_context_run(context, &x, 1, &y, 1), HR_OK);
    hr_tensor_release(x);
    hr_context_release(context);
    hr_model_release(model);
    hr_graph_release(graph);
    return y;
}

static void assert_near_f32(network *build) {
    hr_tensor *expected = run(graph_of(build, false)), *found = run(graph_of(build, true));
    assert_int_equal(found->dtype, HR_F32);
    assert_true(hr_shape_equal(&found->shape, &expected->shape));
    double error = 0, largest = 0;
    for (int64_t i = 0; i < hr_tensor_count(found); i++) {
        error = fmax(error, fabs(hr_tensor_float(found, i) - hr_tensor_float(expected, i)));
        largest = fmax(largest, fabs(hr_tensor_float(expected, i)));
    }
    assert_true(error > 1e-5 * largest && error < 2e-2 * largest);
    hr_tensor_release(expected);
    hr_tensor_release(found);
}

static void a_convolutional_network_is_cast_only_at_its_ends(void **state) {
    hr_graph *graph = graph_of(residual_network, true);
    assert_int_equal(count(graph, "Conv", HR_BF16) + count(graph, "MatMul", HR_BF16), 3);
    assert_int_equal(count(graph, "Cast", HR_BF16), 1);
    assert_int_equal(count(graph, "Cast", HR_F32), 1);
    hr_graph_release(graph);
    assert_near_f32(residual_network);
}

static void attention_stays_in_f32_and_its_projections_share_a_cast(void **state) {
    hr_graph *graph = graph_of(attention, true);
    assert_int_equal(count(graph, "MatMul", HR_BF16), 4);
    assert_int_equal(count(graph, "MatMul", HR_F32), 1);
    assert_int_equal(count(graph, "Softmax", HR_F32), 1);
    assert_int_equal(count(graph, "Cast", HR_BF16), 2);
    hr_graph_release(graph);
    assert_near_f32(attention);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolutional_network_is_cast_only_at_its_ends),
        cmocka_unit_test(attention_stays_in_f32_and_its_projections_share_a_cast)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
