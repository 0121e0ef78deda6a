/* Operators that ONNX lacks give the same values once they have been written and read back. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/onnx/export/export.h"
#include "ops/emit.h"

enum { COUNT = 2 * 3 * 6 * 7 };
static const hr_shape image = {4, {2, 3, 6, 7}};

typedef hr_value *model(hr_emitter *e, hr_value *x, const void *argument);

static hr_value *sample(hr_emitter *e) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = sinf((float)(i * i));
    return hr_emit_constant(e, "", &(hr_tensor){.data = values, .dtype = HR_F32, .shape = image});
}

static hr_graph *make_graph(model *build, const void *argument, hr_port input) {
    hr_emitter e = {0};
    hr_value *x;
    hr_port output = hr_port_named("y");
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    assert_int_equal(hr_graph_add_input(e.graph, &input, &x), HR_OK);
    hr_value *y = build(&e, x, argument);
    assert_int_equal(e.status, HR_OK);
    assert_int_equal(hr_graph_add_output(e.graph, &output, y), HR_OK);
    return e.graph;
}

static hr_status write_and_read(model *build, const void *argument, hr_port input,
                                hr_import *out_read) {
    hr_graph *graph = make_graph(build, argument, input);
    char path[] = "/tmp/headrace-export-XXXXXX";
    close(mkstemp(path));
    hr_status status = hr_export_onnx(&(hr_import){.graph = graph}, path);
    if (status == HR_OK) status = hr_import_path(path, NULL, out_read);
    unlink(path);
    hr_graph_release(graph);
    return status;
}

/* On a constant input both forms are computed as they are emitted. */
static void assert_same_values(model *build, const void *argument, hr_import read) {
    assert_true(read.graph && read.graph->inputs[0]->shape.rank == image.rank);
    hr_emitter e = {0};
    assert_int_equal(hr_graph_create(&e.graph), HR_OK);
    hr_value *x = sample(&e), *expected = build(&e, x, argument), *actual;
    hr_emit_graph(&e, read.graph, &x, &actual);
    assert_int_equal(e.status, HR_OK);
    assert_true(hr_shape_equal(&actual->tensor.shape, &expected->tensor.shape));
    for (int64_t i = 0; i < hr_shape_count(&expected->tensor.shape); i++)
        assert_true(fabs(hr_tensor_float(&actual->tensor, i) -
                         hr_tensor_float(&expected->tensor, i)) < 1e-6);
    hr_graph_release(e.graph);
}

static void assert_survives(model *build, const void *argument, hr_port input) {
    hr_import read = {0};
    assert_int_equal(write_and_read(build, argument, input, &read), HR_OK);
    assert_same_values(build, argument, read);
    hr_import_clear(&read);
}

static hr_port declared_image(void) {
    return (hr_port){.name = "x", .dtype = HR_F32, .shape = image};
}

static hr_value *adaptive_pool(hr_emitter *e, hr_value *x, const void *attrs) {
    return hr_emit(e, "AdaptivePool", HR_IN(x), *(const hr_attrs *)attrs);
}

static void test_adaptive_pools(void **state) {
    static const int64_t sizes[][2] = {{1, 1}, {3, 7}, {4, 3}, {7, 9}};
    for (int i = 0; i < 8; i++) {
        hr_attrs attrs = HR_ATTRS(hr_text("mode", i % 2 ? "max" : "avg"),
                                  hr_ints("output_size", sizes[i / 2], 2));
        assert_survives(adaptive_pool, &attrs, declared_image());
        assert_survives(adaptive_pool, &attrs, hr_port_named("x"));
    }
}

static hr_value *embedding(hr_emitter *e, hr_value *x, const void *unused) {
    hr_value *table = hr_emit_binary(e, "Reshape", x, HR_INTS(e, -1, 7));
    return hr_emit(e, "Embedding", HR_IN(table, HR_INTS(e, 5, 2, 30, 2)),
                   HR_ATTRS(hr_int("padding_idx", 2)));
}

static void test_embedding(void **state) {
    assert_survives(embedding, NULL, declared_image());
}

static hr_value *sequence_pool(hr_emitter *e, hr_value *x, const void *unused) {
    return hr_emit_binary(e, "SequencePool", x, hr_emit_unary(e, "LodOffsets", x));
}

static void test_lod_is_refused(void **state) {
    hr_import read = {0};
    assert_int_equal(write_and_read(sequence_pool, NULL, declared_image(), &read), HR_UNSUPPORTED);
    assert_non_null(strstr(hr_last_error(), "LoD"));
}

/* Two weights that are large enough to leave the model's file, and two that stay. */
static hr_value *add_weights(hr_emitter *e, hr_value *x, const void *unused) {
    hr_value *first = hr_emit_binary(e, "Expand", sample(e), HR_INTS(e, 2, 1, 1, 1, 1));
    hr_value *second = hr_emit_unary(e, "Cos", first);
    return hr_emit(e, "Sum", HR_IN(x, first, sample(e), second, hr_emit_scalar(e, HR_F32, 3)),
                   HR_NO_ATTRS);
}

static void test_weights_of_a_large_model_lie_beside_it(void **state) {
    enum { PAGE = 4096, WEIGHT_BYTES = 2 * COUNT * sizeof(float) };
    char path[] = "/tmp/headrace-export-XXXXXX", data_path[sizeof path + sizeof ".data"];
    close(mkstemp(path));
    snprintf(data_path, sizeof data_path, "%s.data", path);
    hr_graph *graph = make_graph(add_weights, NULL, declared_image());
    assert_int_equal(hr_onnx_export(&(hr_import){.graph = graph}, WEIGHT_BYTES, path), HR_OK);
    struct stat facts;
    assert_int_equal(stat(data_path, &facts), 0);
    assert_int_equal(facts.st_size, PAGE + WEIGHT_BYTES);
    hr_import read;
    assert_int_equal(hr_import_path(path, NULL, &read), HR_OK);
    assert_same_values(add_weights, NULL, read);
    hr_import_clear(&read);
    hr_graph_release(graph);
    unlink(path);
    unlink(data_path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_adaptive_pools), cmocka_unit_test(test_embedding),
        cmocka_unit_test(test_lod_is_refused),
        cmocka_unit_test(test_weights_of_a_large_model_lie_beside_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
