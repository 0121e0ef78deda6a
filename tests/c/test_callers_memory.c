/* Models on the caller's weights, and runs into the caller's outputs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "formats/onnx/fields.h"
#include "formats/protobuf_writer.h"
#include "support/scratch.h"
#include "tensor/tensor.h"

#define OK(call) assert_int_equal(call, HR_OK)

enum { COUNT = 5000 }; /* too many to be folded or copied as a small constant */

static float weight[COUNT], input[COUNT];

static void put_name(hr_pb_writer *w, uint32_t field, const char *name) {
    size_t start = w->size;
    hr_pb_put_text(w, VALUE_INFO_NAME, name);
    hr_pb_enclose(w, field, start, 0);
}

static void put_node(hr_pb_writer *w, const char *op, const char *a, const char *b, const char *y) {
    size_t start = w->size;
    hr_pb_put_text(w, NODE_OP, op);
    hr_pb_put_text(w, NODE_INPUT, a);
    if (b) hr_pb_put_text(w, NODE_INPUT, b);
    hr_pb_put_text(w, NODE_OUTPUT, y);
    hr_pb_enclose(w, GRAPH_NODE, start, 0);
}

/* sum = x + w, and places = NonZero(x), where w is external data. */
static hr_status open_on(const hr_bundle *weights, hr_model **out_model) {
    hr_pb_writer w = {0};
    put_node(&w, "Add", "x", "w", "sum");
    put_node(&w, "NonZero", "x", NULL, "places");
    put_name(&w, GRAPH_INPUT, "x");
    put_name(&w, GRAPH_OUTPUT, "sum");
    put_name(&w, GRAPH_OUTPUT, "places");
    size_t start = w.size;
    hr_pb_put_text(&w, ENTRY_KEY, "location");
    hr_pb_put_text(&w, ENTRY_VALUE, "w");
    hr_pb_enclose(&w, TENSOR_EXTERNAL_DATA, start, 0);
    hr_pb_put_text(&w, TENSOR_NAME, "w");
    hr_pb_put_int(&w, TENSOR_DATA_TYPE, HR_F32);
    hr_pb_put_int(&w, TENSOR_DIMS, COUNT);
    hr_pb_put_int(&w, TENSOR_IS_EXTERNAL, 1);
    hr_pb_enclose(&w, GRAPH_INITIALIZER, start, 0);
    hr_pb_enclose(&w, MODEL_GRAPH, 0, 0);
    start = w.size;
    hr_pb_put_int(&w, OPSET_VERSION, 17);
    hr_pb_enclose(&w, MODEL_OPSET, start, 0);
    hr_status status = hr_model_open_with_weights(w.data, w.size, weights, NULL, out_model);
    hr_free(w.data);
    return status;
}

static void count_release(void *count) {
    ++*(int *)count;
}

static hr_bundle *lend(const char *name, int64_t count, int *releases) {
    for (int i = 0; i < COUNT; i++) weight[i] = (float)i;
    hr_tensor *tensor;
    hr_bundle *bundle;
    OK(hr_tensor_wrap_strided(HR_F32, 1, &count, NULL, weight, count_release, releases, &tensor));
    OK(hr_bundle_create(&bundle));
    OK(hr_bundle_add(bundle, name, tensor));
    hr_tensor_release(tensor);
    return bundle;
}

typedef struct room {
    float sum[COUNT];
    int64_t places[COUNT], sizes[2];
    int calls[2];
    bool refuses;
} room;

static bool allocate(void *user, size_t index, hr_dtype dtype, int rank, const int64_t *dims,
                     void **out_data) {
    room *r = user;
    assert_int_equal(dtype, index ? HR_I64 : HR_F32);
    r->calls[index]++;
    r->sizes[index] = dims[rank - 1];
    *out_data = index ? (void *)r->places : r->sum;
    return !r->refuses;
}

static void check_runs(hr_model *model) {
    static room r;
    hr_context *context;
    hr_tensor *x;
    OK(hr_context_create(model, &context));
    OK(hr_tensor_wrap(HR_F32, 1, &(int64_t){COUNT}, input, &x));
    r.refuses = true;
    assert_int_equal(hr_context_run_into(context, &x, 1, allocate, &r), HR_NO_MEMORY);
    for (int set = 0; set < 3; set++) {
        memset(&r, 0, sizeof r);
        for (int i = 0; i < COUNT; i++) input[i] = i >= COUNT - set;
        OK(hr_context_run_into(context, &x, 1, allocate, &r));
        assert_true(r.calls[0] == 1 && r.calls[1] == 1 && r.sizes[0] == COUNT && r.sizes[1] == set);
        for (int i = 0; i < COUNT; i++) assert_true(r.sum[i] == (float)i + input[i]);
        for (int i = 0; i < set; i++) assert_int_equal(r.places[i], COUNT - set + i);
    }
    hr_tensor_release(x);
    hr_context_release(context);
}

static void a_model_holds_the_callers_weights_until_it_ends(void **state) {
    int releases = 0;
    hr_bundle *weights = lend("w", COUNT, &releases);
    hr_model *model;
    OK(open_on(weights, &model));
    hr_bundle_release(weights);
    check_runs(model);
    assert_int_equal(releases, 0);
    hr_model_release(model);
    assert_int_equal(releases, 1);
}

static void a_missing_or_short_weight_is_refused(void **state) {
    int releases = 0;
    hr_bundle *wrong[] = {lend("v", COUNT, &releases), lend("w", COUNT - 1, &releases)};
    for (int i = 0; i < 2; i++) {
        hr_model *model;
        assert_int_equal(open_on(wrong[i], &model), HR_INVALID);
        hr_bundle_release(wrong[i]);
    }
}

static void detached_weights_come_from_the_file_only_where_they_are_equal(void **state) {
    char folder[SCRATCH_PATH], path[2 * SCRATCH_PATH];
    assert_true(make_scratch_folder(folder));
    snprintf(path, sizeof path, "%s/model.onnx", folder);
    int releases = 0;
    hr_bundle *weights = lend("w", COUNT, &releases), *same, *changed, *no_file;
    hr_model *model;
    OK(open_on(weights, &model));
    OK(hr_model_save(model, path));
    hr_model_release(model);
    OK(hr_bundle_detach(weights, path, &same));
    weight[COUNT - 1] = -1;
    OK(hr_bundle_detach(weights, path, &changed));
    OK(hr_bundle_detach(weights, folder, &no_file));
    hr_bundle_release(weights);
    assert_int_equal(releases, 1);
    memset(weight, 0, sizeof weight);
    /* The file's buffer holds more than the one weight. */
    assert_true(hr_bundle_tensor(same, 0)->buffer->size > sizeof weight);
    assert_true(((float *)hr_tensor_data(hr_bundle_tensor(changed, 0)))[COUNT - 1] == -1);
    assert_true(((float *)hr_tensor_data(hr_bundle_tensor(no_file, 0)))[COUNT - 1] == -1);
    OK(open_on(same, &model));
    hr_bundle_release(same);
    hr_bundle_release(changed);
    hr_bundle_release(no_file);
    check_runs(model);
    hr_model_release(model);
    assert_true(run_shell("rm -r %s", folder));
}

static void operators_are_known_by_domain_and_name(void **state) {
    assert_true(hr_library_reads_operator("", "Conv", 17));
    assert_true(hr_library_reads_operator("ai.onnx", "If", 17));
    assert_true(hr_library_reads_operator("com.microsoft", "Attention", 1));
    assert_false(hr_library_reads_operator("ai.onnx.ml", "TreeEnsembleClassifier", 3));
    assert_false(hr_library_reads_operator("org.example", "Conv", 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_holds_the_callers_weights_until_it_ends),
        cmocka_unit_test(a_missing_or_short_weight_is_refused),
        cmocka_unit_test(detached_weights_come_from_the_file_only_where_they_are_equal),
        cmocka_unit_test(operators_are_known_by_domain_and_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
