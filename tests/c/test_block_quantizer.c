/* Quantizing to 4 bits fails cleanly, whichever allocation fails. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "ops/emit.h"
#include "runtime/model.h"

enum { ROWS = 3, DEPTH = 40, COLUMNS = 5 };

static hr_tensor *waves(int64_t rows, int64_t columns) {
    hr_tensor *tensor;
    assert_int_equal(hr_tensor_create(HR_F32, 2, (int64_t[]){rows, columns}, &tensor), HR_OK);
    for (int i = 0; i < rows * columns; i++) ((float *)tensor->data)[i] = sinf((float)(i * i));
    return tensor;
}

static hr_model *one_layer(const hr_tensor *weights, const hr_options *options) {
    hr_emitter e = {0};
    hr_value *x;
    hr_model *model;
    hr_port in = hr_port_named("x"), out = hr_port_named("y");
    in.dtype = HR_F32;
    in.shape = (hr_shape){2, {ROWS, DEPTH}};
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    assert_int_equal(hr_graph_add_input(e.graph, &in, &x), HR_OK);
    hr_value *y = hr_emit_binary(&e, "MatMul", x, hr_emit_constant(&e, "w", weights));
    assert_int_equal(hr_graph_add_output(e.graph, &out, y), HR_OK);
    assert_int_equal(hr_model_create(e.graph, options, &model), HR_OK);
    hr_graph_release(e.graph);
    return model;
}

static hr_status quantize(hr_model *model, const hr_options *options, hr_tensor *x,
                          hr_model **out_model) {
    hr_quantizer *quantizer;
    HR_TRY(hr_quantizer_create(model, options, &quantizer));
    hr_status status = hr_quantizer_add_sample(quantizer, &x, 1);
    if (status == HR_OK) status = hr_quantizer_build(quantizer, options, out_model);
    hr_quantizer_release(quantizer);
    return status;
}

static void any_allocation_may_fail(void **state) {
    hr_tensor *x = waves(ROWS, DEPTH), *weights = waves(DEPTH, COLUMNS);
    hr_options *options;
    assert_int_equal(hr_options_create(&options), HR_OK);
    assert_int_equal(hr_options_set(options, "threads", "1"), HR_OK);
    assert_int_equal(hr_options_set(options, "bits", "4"), HR_OK);
    hr_model *model = one_layer(weights, options);
    bool has_struck = true;
    for (uint64_t nth = 1; has_struck; nth++) {
        hr_model *quantized = NULL;
        hr_memory_plant_fault(nth);
        const hr_status status = quantize(model, options, x, &quantized);
        has_struck = hr_memory_plant_fault(0) == 0;
        assert_true(status == HR_OK || (has_struck && status == HR_NO_MEMORY));
        if (status == HR_OK) assert_string_equal(quantized->graph->last->op->name, "MatMulNBits");
        hr_model_release(quantized);
    }
    hr_model_release(model);
    hr_options_release(options);
    hr_tensor_release(x);
    hr_tensor_release(weights);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
