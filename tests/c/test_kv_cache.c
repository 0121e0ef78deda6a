/* A KV cache through the C interface: it grows in place, looks row-major, can be bound, and
 * survives failed allocations. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "ops/emit.h"
#include "runtime/model.h"

enum { HEADS = 2, SIZE = 4 };
enum { PAST, NEW, START };

/* Its outputs are the present, and a copy of what is new. */
static hr_context *open_cache(bool scatters) {
    hr_emitter e = {0};
    hr_value *in[3];
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    for (int i = 0; i < 2 + scatters; i++) {
        hr_port port = hr_port_named((const char *[]){"past", "new", "start"}[i]);
        port.dtype = i == START ? HR_I64 : HR_F32;
        port.shape = i == START ? (hr_shape){1, {1}} : (hr_shape){4, {1, HEADS, HR_UNKNOWN, SIZE}};
        assert_int_equal(hr_graph_add_input(e.graph, &port, &in[i]), HR_OK);
    }
    hr_value *out[] = {hr_emit(&e, scatters ? "TensorScatter" : "Concat",
                               (hr_values){in, 2 + scatters}, HR_ATTRS(hr_int("axis", 2))),
                       hr_emit_unary(&e, "Abs", in[NEW])};
    for (int i = 0; i < 2; i++) {
        const hr_port port = hr_port_named(i ? "copy" : "present");
        assert_int_equal(hr_graph_add_output(e.graph, &port, out[i]), HR_OK);
    }
    hr_model *model;
    hr_context *context;
    assert_int_equal(hr_model_create(e.graph, NULL, &model), HR_OK);
    assert_int_equal(hr_context_create(model, &context), HR_OK);
    hr_model_release(model);
    hr_graph_release(e.graph);
    return context;
}

static hr_tensor *positions(int64_t length, float value) {
    hr_tensor *tensor;
    assert_int_equal(hr_tensor_create(HR_F32, 4, (int64_t[]){1, HEADS, length, SIZE}, &tensor),
                     HR_OK);
    for (int64_t i = 0; i < hr_tensor_count(tensor); i++) ((float *)tensor->data)[i] = value;
    return tensor;
}

/* Position i holds i. */
static void assert_counts_up(const float *values, int length) {
    for (int i = 0; i < HEADS * length * SIZE; i++)
        assert_int_equal((int)values[i], i / SIZE % length);
}

static void grows_while_two_tensors_take_turns(void **state) {
    hr_context *context = open_cache(false);
    hr_tensor *past = positions(0, 0), *outputs[2] = {0};
    const void *start = NULL;
    for (int length = 1; length <= 70; length++) {
        hr_tensor *inputs[] = {past, positions(1, (float)(length - 1))};
        assert_int_equal(hr_context_run(context, inputs, 2, outputs, 2), HR_OK);
        past = outputs[0];
        outputs[0] = inputs[PAST];
        hr_tensor_release(inputs[NEW]);
        assert_true((past->data == start) == (length != 1 && length != 64));
        start = past->data;
    }
    float copy[HEADS * 70 * SIZE];
    assert_int_equal(hr_tensor_read(past, HR_F32, copy, sizeof copy), HR_OK);
    assert_counts_up(copy, 70);
    assert_ptr_equal(past->data, start);
    assert_counts_up(hr_tensor_data(outputs[0]), 69);
    assert_int_equal(hr_tensor_layout(past), HR_ROW_MAJOR);
    assert_counts_up(hr_tensor_data(past), 70);
    hr_tensor_release(past);
    for (int i = 0; i < 2; i++) hr_tensor_release(outputs[i]);
    hr_context_release(context);
}

static void one_tensor_is_past_and_present_and_any_allocation_may_fail(void **state) {
    hr_context *context = open_cache(false);
    hr_tensor *outputs[2] = {positions(0, 0)};
    for (int length = 1; length <= 3; length++) {
        hr_tensor *inputs[] = {outputs[0], positions(1, (float)(length - 1))};
        hr_status status = HR_NO_MEMORY;
        for (uint64_t nth = 1; status != HR_OK; nth++) {
            assert_int_equal(status, HR_NO_MEMORY);
            hr_memory_plant_fault(nth);
            status = hr_context_run(context, inputs, 2, outputs, 2);
            hr_memory_plant_fault(0);
        }
        hr_tensor_release(inputs[NEW]);
    }
    assert_counts_up(hr_tensor_data(outputs[0]), 3);
    for (int i = 0; i < 2; i++) hr_tensor_release(outputs[i]);
    hr_context_release(context);
}

static void a_bound_cache_is_written_in_place(void **state) {
    enum { CAPACITY = 4096 };
    static float cache[HEADS * CAPACITY * SIZE];
    hr_context *context = open_cache(true);
    hr_tensor *inputs[3], *outputs[2] = {0};
    int64_t start = 0;
    const int64_t dims[] = {1, HEADS, CAPACITY, SIZE};
    assert_int_equal(hr_tensor_wrap(HR_F32, 4, dims, cache, &inputs[PAST]), HR_OK);
    assert_int_equal(hr_tensor_wrap(HR_F32, 4, dims, cache, &outputs[0]), HR_OK);
    assert_int_equal(hr_tensor_wrap(HR_I64, 1, (int64_t[]){1}, &start, &inputs[START]), HR_OK);
    for (; start < CAPACITY; start++) {
        inputs[NEW] = positions(1, (float)start);
        assert_int_equal(hr_context_run(context, inputs, 3, outputs, 2), HR_OK);
        hr_tensor_release(inputs[NEW]);
    }
    assert_counts_up(cache, CAPACITY);
    assert_null(context->runner->stand_ins[3]); /* the result took no detour */
    hr_tensor_release(inputs[PAST]);
    hr_tensor_release(inputs[START]);
    for (int i = 0; i < 2; i++) hr_tensor_release(outputs[i]);
    hr_context_release(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(grows_while_two_tensors_take_turns),
        cmocka_unit_test(one_tensor_is_past_and_present_and_any_allocation_may_fail),
        cmocka_unit_test(a_bound_cache_is_written_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
