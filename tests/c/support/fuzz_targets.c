#include "fuzz_targets.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "formats/import.h"
#include "formats/mxnet/params.h"
#include "formats/mxnet/translate.h"
#include "formats/paddle/translate.h"
#include "formats/paddle/weights.h"
#include "ops/emit.h"
#include "runtime/model.h"

enum { LARGEST_MADE_UP_WEIGHT = 1 << 14 };

static uint64_t seed_of(const hr_buffer *file) {
    return hr_hash(0, file->data, file->size);
}

/* Reads every byte, so that a tensor which reaches past its memory shows. */
static void touch(const hr_tensor *tensor) {
    if (tensor->data) hr_hash(0, tensor->data, hr_tensor_bytes(tensor));
}

static hr_status read_bundle(hr_buffer *file, hr_status (*read)(hr_buffer *, hr_bundle *)) {
    hr_bundle bundle = {0};
    hr_status status = read(file, &bundle);
    for (size_t i = 0; i < bundle.count; i++) touch(bundle.entries[i].tensor);
    hr_bundle_clear(&bundle);
    return status;
}

static hr_status read_any_tensors(hr_buffer *file, hr_bundle *bundle) {
    return hr_bundle_read(bundle, file);
}

static hr_status tensor_file(hr_buffer *file) {
    return read_bundle(file, read_any_tensors);
}

static hr_status mxnet_params(hr_buffer *file) {
    return read_bundle(file, hr_mx_read_arrays);
}

static hr_status onnx(hr_buffer *file) {
    hr_model *model;
    HR_TRY(hr_model_open_memory(file->data, file->size, NULL, &model));
    char *description = NULL;
    hr_status status = hr_model_describe(model, &description);
    hr_text_release(description);
    hr_model_release(model);
    return status;
}

static hr_status graph(hr_buffer *file) {
    hr_import import;
    hr_status status = hr_import_buffer(file, NULL, &import);
    if (status == HR_OK) status = fuzz_run_graph(import.graph, seed_of(file));
    hr_import_clear(&import);
    return status;
}

/* Weights follow the declarations, so that a change to a shape gets past the comparison of both. */
static hr_status make_up_weight(hr_pd_var *var) {
    if (!var->dtype || !hr_shape_is_known(&var->shape) || !hr_shape_fits(&var->shape) ||
        hr_shape_count(&var->shape) > LARGEST_MADE_UP_WEIGHT)
        return hr_fail(HR_BAD_FILE, "weight '%s' cannot be made up", var->name);
    HR_TRY(hr_tensor_resize(&var->weight, var->dtype, &var->shape));
    for (int64_t i = 0, count = hr_shape_count(&var->shape); i < count; i++)
        hr_tensor_set_float(&var->weight, i, (double)(i % 7 + 1) / 4);
    return HR_OK;
}

static hr_status import_paddle(hr_buffer *file, hr_pd_program *program, hr_import *import) {
    if (!hr_pd_is_program_desc(file) && !hr_pd_is_pir(file))
        return hr_fail(HR_BAD_FILE, "no program");
    HR_TRY(hr_pd_read_program(file, program));
    HR_TRY(hr_pd_select(program, &(hr_import_request){0}, import));
    for (int i = 0; i < program->weights.count; i++)
        HR_TRY(make_up_weight(program->weights.items[i]));
    HR_TRY(hr_graph_create(&import->graph));
    return hr_pd_translate(program, import->graph);
}

static hr_status paddle_program(hr_buffer *file) {
    hr_import import = {.notices = json_array(), .operators = json_object()};
    hr_pd_program program = {0};
    hr_status status = import_paddle(file, &program, &import);
    hr_pd_program_free(&program);
    if (status == HR_OK) status = fuzz_run_graph(import.graph, seed_of(file));
    hr_import_clear(&import);
    return status;
}

/* Bytes of no shape stand for a weight of any type, and the last may be left out of the file. */
static hr_status paddle_tensors(hr_buffer *file) {
    hr_pd_var vars[] = {
        {"any", HR_U8}, {"matrix", HR_F32, {2, {HR_UNKNOWN, 3}}}, {"empty", HR_F32, {1, {0}}}};
    hr_status status =
        hr_pd_read_weights(file, (hr_pd_vars){(hr_pd_var *[]){vars, vars + 1, vars + 2}, 3});
    for (int i = 0; i < 3; i++) {
        touch(&vars[i].weight);
        hr_tensor_clear(&vars[i].weight);
    }
    return status;
}

static hr_status read_mxnet_arrays(const char *data, size_t size, hr_mx_model *model) {
    hr_buffer *params;
    HR_TRY(hr_buffer_wrap((void *)data, size, NULL, NULL, &params));
    model->params_path = "params";
    hr_status status = hr_mx_read_arrays(params, &model->arrays);
    hr_buffer_release(params);
    return status;
}

/* The input is a symbol and, after a zero byte, its weights. */
static hr_status import_mxnet(const hr_buffer *file, hr_mx_model *model, hr_import *import) {
    hr_buffer symbol = {.data = file->data, .size = strnlen(file->data, file->size)};
    if (!hr_mx_is_symbol(&symbol)) return hr_fail(HR_BAD_FILE, "no symbol");
    HR_TRY(hr_mx_read_symbol(&symbol, &model->symbol));
    HR_TRY(hr_mx_select(model, &(hr_import_request){0}, import->operators));
    if (symbol.size < file->size)
        HR_TRY(read_mxnet_arrays((char *)file->data + symbol.size + 1, file->size - symbol.size - 1,
                                 model));
    HR_TRY(hr_graph_create(&import->graph));
    return hr_mx_translate(model, import->graph);
}

static hr_status mxnet_symbol(hr_buffer *file) {
    hr_import import = {.operators = json_object()};
    hr_mx_model model = {0};
    hr_status status = import_mxnet(file, &model, &import);
    hr_bundle_clear(&model.arrays);
    hr_mx_symbol_clear(&model.symbol);
    if (status == HR_OK) status = fuzz_run_graph(import.graph, seed_of(file));
    hr_import_clear(&import);
    return status;
}

/* y = x w, for w of 3 by 2. */
static hr_status add_classifier(hr_graph *graph) {
    hr_port input = {"x", .dtype = HR_F32, .shape = {2, {HR_UNKNOWN, 3}}},
            output = hr_port_named("y");
    hr_value *x;
    HR_TRY(hr_graph_add_input(graph, &input, &x));
    hr_emitter e = {graph};
    hr_tensor weight = {(float[]){1, 2, 3, 4, 5, 6}, HR_F32, .shape = {2, {3, 2}}};
    hr_value *y = hr_emit_binary(&e, "MatMul", x, hr_emit_constant(&e, "w", &weight));
    HR_TRY(e.status);
    return hr_graph_add_output(graph, &output, y);
}

static hr_status load_checkpoint(hr_trainer *trainer, const hr_buffer *file) {
    int memory = memfd_create("checkpoint", MFD_CLOEXEC);
    if (memory < 0) return hr_fail(HR_IO_ERROR, "no file could be made in memory");
    char path[32], *note = NULL;
    snprintf(path, sizeof path, "/proc/self/fd/%d", memory);
    hr_status status = write(memory, file->data, file->size) == (ssize_t)file->size
                           ? hr_trainer_load_checkpoint(trainer, path, &note)
                           : hr_fail(HR_IO_ERROR, "the file in memory could not be written");
    hr_text_release(note);
    close(memory);
    return status;
}

static hr_status checkpoint(hr_buffer *file) {
    hr_graph *classifier;
    hr_model *model = NULL;
    hr_trainer *trainer = NULL;
    HR_TRY(hr_graph_create(&classifier));
    hr_status status = add_classifier(classifier);
    if (status == HR_OK) status = hr_model_create(classifier, NULL, &model);
    if (status == HR_OK) status = hr_trainer_create(model, NULL, &trainer);
    if (status == HR_OK) status = load_checkpoint(trainer, file);
    hr_trainer_release(trainer);
    hr_model_release(model);
    hr_graph_release(classifier);
    return status;
}

const fuzz_target fuzz_targets[] = {
    {"graph", FUZZ_PROTOBUF, graph},
    {"onnx", FUZZ_PROTOBUF, onnx},
    {"paddle_protobuf", FUZZ_PROTOBUF, paddle_program},
    {"paddle_json", FUZZ_JSON, paddle_program},
    {"paddle_tensors", FUZZ_BINARY, paddle_tensors},
    {"mxnet_symbol", FUZZ_JSON, mxnet_symbol},
    {"mxnet_params", FUZZ_BINARY, mxnet_params},
    {"npy", FUZZ_BINARY, tensor_file},
    {"npz", FUZZ_BINARY, tensor_file},
    {"idx", FUZZ_BINARY, tensor_file},
    {"safetensors", FUZZ_BINARY, tensor_file},
    {"checkpoint", FUZZ_BINARY, checkpoint},
    {0},
};

hr_status fuzz_one(const fuzz_target *target, const void *data, size_t size) {
    hr_buffer *file;
    HR_TRY(hr_buffer_create(size, &file));
    if (size) memcpy(file->data, data, size);
    hr_status status = target->read(file);
    hr_buffer_release(file);
    return status;
}
