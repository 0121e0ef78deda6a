/* What eager calls promise besides their values: reuse, constants, kinds, LoD, DLPack; and the
 * graph builder. */
#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/eager_checks.h"

static void a_repeated_training_step_allocates_nothing(void **state) {
    uint64_t seed = 1;
    const eager_sizes sizes = {{['N'] = 2, ['C'] = 5, ['K'] = 3, ['H'] = 4, ['W'] = 5, ['T'] = 6}};
    for (const eager_case *c = eager_cases; c->name; c++) {
        hr_operator *op = held_operator(c->name, c->attributes, "all", 1);
        eager_inputs drawn = draw_inputs(&seed, c, &sizes, HR_F32);
        eager_inputs x = convert_inputs(&drawn, HR_F32, HR_CHANNELS_LAST),
                     grads = {.count = x.count};
        hr_request requests[MOST_INPUTS];
        for (size_t i = 0; i < x.count; i++) requests[i] = gradient_request(x.items[i], HR_WRITE);
        hr_tensor *y = NULL;
        hr_saved *saved = NULL;
        uint64_t allocations = 0;
        for (int step = 0; step < 3; step++) {
            allocations = hr_counter_read(HR_COUNTER_ALLOCATIONS);
            expect_ok(hr_operator_forward(op, x.items, x.count, &y, NULL, 1, &saved));
            expect_ok(hr_operator_backward(op, saved, &y, 1, grads.items, requests, x.count));
        }
        if (hr_counter_read(HR_COUNTER_ALLOCATIONS) != allocations)
            fail_msg("%s %s allocates", c->name, c->attributes);
        hold(y);
        hr_saved_release(saved);
        release_inputs(&drawn);
        release_inputs(&x);
        release_inputs(&grads);
    }
}

static void constant_weights_are_packed_once_and_may_still_change(void **state) {
    hr_operator *conv = held_operator("conv", NULL, "all", 1);
    hr_tensor *w = random_f32(DIMS(16, 16, 3, 3), HR_ROW_MAJOR),
              *x = random_f32(DIMS(1, 16, 6, 6), HR_CHANNELS_LAST), *y = NULL;
    expect_ok(hr_tensor_mark_constant(w));
    expect_ok(hr_operator_run(conv, TENSORS(x, w), &y, NULL, 1));
    uint64_t packed = hr_counter_read(HR_COUNTER_WEIGHTS_PACKED);
    if (HR_ONEDNN) assert_true(packed > 0);
    expect_ok(hr_operator_run(conv, TENSORS(x, w), &y, NULL, 1));
    expect_close(hold(y), result_of("conv", NULL, TENSORS(x, w)), 0);
    assert_int_equal(hr_counter_read(HR_COUNTER_WEIGHTS_PACKED), packed);
    for (int change = 0; change < 2; change++) {
        if (change == 0) {
            *(float *)hr_tensor_data(w) = 100;
            expect_ok(hr_tensor_mark_constant(w));
        } else {
            expect_ok(hr_operator_run(held_operator("abs", NULL, "all", 1), &w, 1, &w,
                                      &(hr_request){HR_IN_PLACE}, 1));
        }
        expect_ok(hr_operator_run(conv, TENSORS(x, w), &y, NULL, 1));
        expect_close(y, result_of("conv", NULL, TENSORS(x, copy_of(w, HR_F32))), 1e-5);
    }
}

static void a_chain_of_calls_makes_no_reorder(void **state) {
    hr_tensor *x = random_f32(DIMS(1, 16, 8, 8), HR_CHANNELS_LAST),
              *w = random_f32(DIMS(16, 16, 3, 3), HR_ROW_MAJOR);
    if (!HR_ONEDNN) skip(); /* the plain convolution takes only row-major images */
    expect_ok(hr_tensor_mark_constant(w));
    uint64_t reorders = hr_counter_read(HR_COUNTER_REORDERS_RUN);
    hr_tensor *y = result_of("conv", "pads=1,1,1,1", TENSORS(x, w));
    y = result_of("conv", "pads=1,1,1,1", TENSORS(result_of("relu", NULL, &y, 1), w));
    y = result_of("max_pool", "kernel_shape=2,2", TENSORS(result_of("sum", NULL, TENSORS(y, x))));
    assert_int_equal(hr_counter_read(HR_COUNTER_REORDERS_RUN), reorders);
    assert_int_equal(hr_tensor_layout(y), HR_CHANNELS_LAST);
}

static void a_cache_without_room_still_gives_right_answers(void **state) {
    hr_options *options = NULL;
    hr_operator *op = NULL;
    expect_ok(hr_options_create(&options));
    expect_ok(hr_options_set(options, "cache_bytes", "0"));
    expect_ok(hr_options_set(options, "check", "on"));
    expect_ok(hr_operator_create("softmax", NULL, options, &op));
    uint64_t compiled = hr_counter_read(HR_COUNTER_PROGRAMS_COMPILED);
    hr_tensor *y = NULL;
    for (int call = 0; call < 4; call++) {
        hr_tensor *x = random_f32(DIMS(2 + call % 2, 1), HR_ROW_MAJOR);
        expect_ok(hr_operator_run(op, &x, 1, &y, NULL, 1));
        expect_values(y, (double[]){1, 1, 1}, 2 + call % 2);
    }
    assert_int_equal(hr_counter_read(HR_COUNTER_PROGRAMS_COMPILED), compiled + 4);
    hold(y);
    hr_operator_release(op);
    hr_options_release(options);
}

static hr_tensor *sparse_rows(const double *ids, size_t count, double value) {
    hr_tensor *sparse = NULL;
    expect_ok(hr_tensor_create_sparse_rows(
        3, tensor_of(HR_I64, DIMS((int64_t)count), ids, count),
        tensor_of(HR_F32, DIMS((int64_t)count, 1), (double[]){value, value}, count), &sparse));
    return hold(sparse);
}

static void sums_take_sparse_rows_and_arrays(void **state) {
    hr_tensor *a = sparse_rows(NUMBERS(2, 2), 1), *b = sparse_rows(NUMBERS(0), 5);
    hr_tensor *dense = tensor_of(HR_F32, DIMS(3, 1), NUMBERS(1, 1, 1));
    hr_operator *sum = held_operator("sum", "scales=1,2", "all", 1);
    expect_ok(hr_operator_run(sum, TENSORS(a, dense), &dense, &(hr_request){HR_IN_PLACE}, 1));
    expect_values(dense, NUMBERS(2, 2, 4));
    expect_ok(hr_operator_run(sum, TENSORS(a, b), &b, &(hr_request){HR_IN_PLACE}, 1));
    expect_ok(hr_operator_run(sum, TENSORS(a, a), &b, &(hr_request){HR_ADD_TO}, 1));
    assert_int_equal(hr_tensor_kind(b), HR_SPARSE_ROWS);
    expect_values(b, NUMBERS(10, 0, 8));

    hr_tensor *shorter = NULL, *longer = NULL;
    expect_ok(hr_tensor_create_array(TENSORS(dense), &shorter));
    expect_ok(hr_tensor_create_array(TENSORS(dense, dense), &longer));
    expect_ok(hr_operator_run(sum, TENSORS(hold(shorter), hold(longer)), &shorter,
                              &(hr_request){HR_IN_PLACE}, 1));
    expect_values(hr_tensor_item(shorter, 0), NUMBERS(6, 6, 12));
    expect_values(hr_tensor_item(shorter, 1), NUMBERS(4, 4, 8));
    expect_values(dense, NUMBERS(2, 2, 4));
}

static void attributes_are_checked(void **state) {
    static const char *const faults[][3] = {{"rleu", "", "unknown operator 'rleu'"},
                                            {"conv", "stride=2", "unknown attribute 'stride'"},
                                            {"conv", "strides=2,", "expected an integer"},
                                            {"elu", "alpha=1,5", "expected a number"},
                                            {"elu", "alpha", "name=value"},
                                            {"elu", "alpha=1 alpha=2", "twice"},
                                            {"sequence_conv", "", "'context_length' is missing"},
                                            {"If", "then_branch=x", "graph"}};
    hr_operator *op = NULL;
    for (int i = 0; i < 8; i++)
        expect_failure(hr_operator_create(faults[i][0], faults[i][1], NULL, &op), faults[i][2]);
    assert_null(op);
}

static void count_deletion(DLManagedTensor *managed) {
    ++*(int *)managed->manager_ctx;
}

static void tensors_go_to_and_from_dlpack(void **state) {
    int16_t memory[] = {0, 1, 2, 3, 4};
    int deletions = 0;
    DLManagedTensor given = {{memory,
                              {kDLCUDA, 0},
                              2,
                              {kDLInt, 16, 1},
                              (int64_t[]){2, 2},
                              (int64_t[]){1, 2},
                              sizeof *memory},
                             &deletions,
                             count_deletion};
    hr_tensor *x = NULL;
    expect_failure(hr_tensor_from_dlpack(&given, &x), "CPU");
    given.dl_tensor.device.device_type = kDLCPU;
    expect_ok(hr_tensor_from_dlpack(&given, &x));
    expect_values(x, NUMBERS(1, 3, 2, 4));
    assert_int_equal(deletions, 0);
    hr_tensor_release(x);
    assert_int_equal(deletions, 1);

    for (hr_layout layout = HR_ROW_MAJOR; layout < HR_STRIDED; layout++) {
        hr_tensor *y = random_f32(DIMS(2, 3, 2, 2), layout), *before = copy_of(y, HR_F32);
        DLManagedTensor *exported = NULL;
        expect_ok(hr_tensor_to_dlpack(y, &exported));
        assert_int_equal(exported->dl_tensor.data == hr_tensor_data(y), layout < HR_BLOCKED_8);
        expect_ok(hr_operator_run(held_operator("exp", NULL, "all", 1), &y, 1, &y, NULL, 1));
        expect_ok(hr_tensor_from_dlpack(exported, &x));
        expect_close(hold(x), before, 0);
    }
}

/* ---- The builder ---- */

static hr_value *add(hr_builder *builder, const char *name, const char *attributes,
                     hr_value *const *inputs, size_t count) {
    hr_value *output = NULL;
    expect_ok(hr_builder_add_operator(builder, name, attributes, inputs, count, &output, 1));
    return output;
}

#define VALUES(...) LIST(hr_value *, __VA_ARGS__)

static void run_and_release(hr_model *model, hr_tensor *const *inputs, size_t input_count,
                            hr_tensor **outputs, size_t output_count) {
    hr_context *context = NULL;
    expect_ok(hr_context_create(model, &context));
    expect_ok(hr_context_run(context, inputs, input_count, outputs, output_count));
    for (size_t i = 0; i < output_count; i++) hold(outputs[i]);
    hr_context_release(context);
    hr_model_release(model);
}

/* Releases the builder. */
static hr_model *finish(hr_builder *builder) {
    hr_model *model = NULL;
    expect_ok(hr_builder_build(builder, NULL, &model));
    hr_builder_release(builder);
    return model;
}

/* The first size of the first input is left free. */
static void build_case(hr_builder *builder, const eager_case *c, const eager_inputs *x) {
    static const char *const names[] = {"a", "b", "c", "d", "e"};
    hr_value *inputs[MOST_INPUTS], *grad = NULL;
    for (size_t i = 0; i < x->count; i++) {
        int64_t dims[8];
        int rank = hr_tensor_rank(x->items[i]);
        for (int k = 0; k < rank; k++) dims[k] = i || k ? hr_tensor_dims(x->items[i])[k] : -1;
        expect_ok(hr_builder_add_input(builder, names[i], HR_DENSE, hr_tensor_dtype(x->items[i]),
                                       rank, dims, (int)hr_tensor_lod_levels(x->items[i]),
                                       &inputs[i]));
    }
    hr_value *y = add(builder, c->name, c->attributes, inputs, x->count);
    expect_ok(hr_builder_add_gradients(builder, &y, &y, 1, inputs, &grad, 1));
    expect_ok(hr_builder_add_output(builder, "y", y));
    expect_ok(hr_builder_add_output(builder, "grad", grad));
}

static void every_case_is_the_same_built_as_eager(void **state) {
    uint64_t seed = 1;
    const eager_sizes sizes = {{['N'] = 2, ['C'] = 17, ['K'] = 3, ['H'] = 4, ['W'] = 5, ['T'] = 6}};
    for (const eager_case *c = eager_cases; c->name; c++) {
        set_subject("%s %s on %s", c->name, c->attributes, c->inputs);
        eager_inputs drawn = draw_inputs(&seed, c, &sizes, HR_F32),
                     x = convert_inputs(&drawn, HR_F32, HR_ROW_MAJOR);
        hr_builder *builder = NULL;
        hr_tensor *built[2] = {0}, *y = NULL, *grads[MOST_INPUTS] = {0};
        expect_ok(hr_builder_create(&builder));
        build_case(builder, c, &x);
        run_and_release(finish(builder), x.items, x.count, built, 2);
        hr_operator *op = held_operator(c->name, c->attributes, "plain", 1);
        hr_saved *saved = NULL;
        expect_ok(hr_operator_forward(op, drawn.items, x.count, &y, NULL, 1, &saved));
        expect_ok(hr_operator_backward(op, saved, &y, 1, grads,
                                       (hr_request[]){HR_WRITE, HR_SKIP, HR_SKIP, HR_SKIP, HR_SKIP},
                                       x.count));
        expect_close(built[0], hold(y), 1e-4);
        expect_close(built[1], hold(grads[0]), 1e-4);
        assert_int_equal(hr_tensor_lod_levels(built[0]), hr_tensor_lod_levels(y));
        hr_saved_release(saved);
        release_inputs(&drawn);
        release_inputs(&x);
    }
}

static void gradients_meet_and_skip_what_is_not_wanted(void **state) {
    hr_builder *builder = NULL;
    hr_value *x = NULL, *matrix = NULL, *three = NULL, *grads[2] = {0};
    expect_ok(hr_builder_create(&builder));
    expect_ok(hr_builder_add_input(builder, "x", HR_DENSE, HR_F32, DIMS(-1), 0, &x));
    expect_ok(hr_builder_add_input(builder, "matrix", HR_DENSE, HR_F32, DIMS(1, 1), 0, &matrix));
    expect_ok(
        hr_builder_add_constant(builder, NULL, tensor_of(HR_F32, DIMS(1), NUMBERS(3)), &three));
    hr_value *scaled = add(builder, "mul", NULL, VALUES(x, add(builder, "Det", NULL, &matrix, 1)));
    hr_value *y = add(builder, "sum", NULL,
                      VALUES(add(builder, "square", NULL, &x, 1), scaled,
                             add(builder, "mul", NULL, VALUES(x, three))));
    expect_failure(hr_builder_add_gradients(builder, &y, NULL, 1, &matrix, grads, 1),
                   "Det: the operator has no gradient");
    expect_failure(hr_builder_add_operator(builder, "conv", NULL, VALUES(x, x), grads, 1), "conv");
    expect_ok(hr_builder_add_gradients(builder, &y, NULL, 1, (hr_value *[]){x, three}, grads, 2));
    expect_ok(hr_builder_add_output(builder, "dx", grads[0]));
    expect_failure(hr_builder_add_output(builder, "dx", grads[1]), "taken");
    expect_ok(hr_builder_add_output(builder, "dthree", grads[1]));
    hr_tensor *outputs[2] = {0};
    run_and_release(finish(builder),
                    TENSORS(tensor_of(HR_F32, DIMS(2), NUMBERS(1, 4)),
                            tensor_of(HR_F32, DIMS(1, 1), NUMBERS(10))),
                    outputs, 2);
    expect_values(outputs[0], NUMBERS(15, 21));
    expect_values(outputs[1], NUMBERS(5));
}

static void lod_passes_through_eager_calls_and_built_models(void **state) {
    hr_tensor *table = tensor_of(HR_F32, DIMS(3, 1), NUMBERS(1, 10, -5));
    hr_tensor *ids = tensor_of(HR_I64, DIMS(4), NUMBERS(0, 1, 2, 1)), *built = NULL;
    expect_ok(hr_tensor_set_lod(ids, 2,
                                (const int64_t *[]){(int64_t[]){0, 2, 3}, (int64_t[]){0, 2, 3, 4}},
                                (size_t[]){3, 4}));
    hr_tensor *rows =
        result_of("relu", NULL, TENSORS(result_of("embedding", NULL, TENSORS(table, ids))));
    hr_tensor *pooled = result_of("sequence_pool", "pooltype=SUM", &rows, 1);
    expect_values(pooled, NUMBERS(11, 0, 10));
    expect_lod(pooled, LIST(int64_t, 0, 2, 3));
    expect_values(result_of("sequence_pool", "pooltype=SUM", &pooled, 1), NUMBERS(11, 10));

    hr_builder *builder = NULL;
    hr_value *weights = NULL, *x = NULL;
    expect_ok(hr_builder_create(&builder));
    expect_ok(hr_builder_add_constant(builder, "table", table, &weights));
    expect_ok(hr_builder_add_input(builder, "ids", HR_DENSE, HR_I64, DIMS(-1), 2, &x));
    x = add(builder, "relu", NULL, VALUES(add(builder, "embedding", NULL, VALUES(weights, x))));
    expect_ok(
        hr_builder_add_output(builder, "y", add(builder, "sequence_pool", "pooltype=SUM", &x, 1)));
    run_and_release(finish(builder), &ids, 1, &built, 1);
    expect_close(built, pooled, 0);
    expect_lod(built, LIST(int64_t, 0, 2, 3));
}

static void a_built_model_saves_as_onnx(void **state) {
    hr_tensor *x = random_f32(DIMS(2, 3, 2), HR_ROW_MAJOR),
              *w = random_f32(DIMS(6, 4), HR_ROW_MAJOR), *y = NULL;
    hr_builder *builder = NULL;
    hr_value *inputs[2] = {0};
    hr_model *model = NULL;
    char path[] = "built-XXXXXX";
    close(mkstemp(path));
    expect_ok(hr_builder_create(&builder));
    expect_ok(hr_builder_add_input(builder, "x", HR_DENSE, HR_F32, DIMS(-1, 3, 2), 0, &inputs[0]));
    expect_ok(hr_builder_add_constant(builder, NULL, w, &inputs[1]));
    expect_ok(
        hr_builder_add_output(builder, "y", add(builder, "fc", "activation=tanh", inputs, 2)));
    model = finish(builder);
    expect_ok(hr_model_save(model, path));
    hr_model_release(model);
    expect_ok(hr_model_open(path, NULL, &model));
    unlink(path);
    run_and_release(model, &x, 1, &y, 1);
    expect_close(y, result_of("fc", "activation=tanh", TENSORS(x, w)), 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_repeated_training_step_allocates_nothing),
        TEST(constant_weights_are_packed_once_and_may_still_change),
        TEST(a_chain_of_calls_makes_no_reorder),
        TEST(a_cache_without_room_still_gives_right_answers),
        TEST(sums_take_sparse_rows_and_arrays),
        TEST(attributes_are_checked),
        TEST(tensors_go_to_and_from_dlpack),
        TEST(every_case_is_the_same_built_as_eager),
        TEST(gradients_meet_and_skip_what_is_not_wanted),
        TEST(lod_passes_through_eager_calls_and_built_models),
        TEST(a_built_model_saves_as_onnx),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
