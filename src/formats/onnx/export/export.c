/* The file round an encoded graph. Weights go from where they lie straight into it. */
#include "formats/onnx/export/export.h"

#include "base/integer.h"
#include "base/json.h"
#include "base/output_file.h"
#include "formats/files.h"
#include "formats/import.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/modules.h"

/* Protobuf's limit on a message, less room for the model's head. */
enum { LARGEST_GRAPH = INT32_MAX - (1 << 20) };
enum { SMALLEST_EXTERNAL = 1024, EXTERNAL_ALIGNMENT = 4096 };

typedef struct exporter {
    const hr_import *import;
    uint64_t largest_graph;
    int opset;
    onnx_encoder encoder;
    hr_pb_writer head;    /* of the model, or of one tensor */
    const char *location; /* of external data, or NULL */
} exporter;

static void put_entry(hr_pb_writer *out, uint32_t field, const char *key, const char *value) {
    size_t start = out->size;
    hr_pb_put_text(out, ENTRY_KEY, key);
    hr_pb_put_text(out, ENTRY_VALUE, value);
    hr_pb_enclose(out, field, start, 0);
}

static void put_size_entry(hr_pb_writer *out, const char *key, uint64_t size) {
    char text[24];
    snprintf(text, sizeof text, "%llu", (unsigned long long)size);
    put_entry(out, TENSOR_EXTERNAL_DATA, key, text);
}

static bool is_external(const exporter *x, const hr_tensor *tensor) {
    return x->location && hr_tensor_bytes(tensor) >= SMALLEST_EXTERNAL;
}

/* Makes `head` all of an initializer but its data, and returns how many bytes are to follow. */
static size_t make_tensor_head(exporter *x, const onnx_stored *stored, uint64_t *external_size) {
    hr_pb_writer *head = &x->head;
    const hr_tensor *tensor = stored->tensor;
    size_t bytes = hr_tensor_bytes(tensor);
    head->size = 0;
    for (int i = 0; i < stored->shape->rank; i++)
        hr_pb_put_int(head, TENSOR_DIMS, stored->shape->dims[i]);
    hr_pb_put_int(head, TENSOR_DATA_TYPE, stored->data_type);
    hr_pb_put_text(head, TENSOR_NAME, stored->name);
    if (is_external(x, tensor)) {
        put_entry(head, TENSOR_EXTERNAL_DATA, "location", x->location);
        put_size_entry(head, "offset", *external_size);
        put_size_entry(head, "length", bytes);
        hr_pb_put_int(head, TENSOR_IS_EXTERNAL, 1);
        *external_size += hr_round_up((int64_t)bytes, EXTERNAL_ALIGNMENT);
        bytes = 0;
    } else {
        hr_pb_enclose(head, TENSOR_RAW_DATA, head->size, bytes);
    }
    hr_pb_enclose(head, GRAPH_INITIALIZER, 0, bytes);
    return bytes;
}

static uint64_t graph_size(exporter *x) {
    uint64_t size = x->encoder.out.size, external_size = 0;
    for (size_t i = 0; i < x->encoder.stored_count; i++) {
        size += make_tensor_head(x, &x->encoder.stored[i], &external_size);
        size += x->head.size;
    }
    return size;
}

static const char *property(const hr_import *import, const char *key, const char *fallback) {
    const char *text = json_string_value(json_object_get(import->properties, key));
    return text ? text : fallback;
}

/* The version of the file format that came out with the opset, or the newest that is needed. */
static int ir_version_of(int opset) {
    if (opset <= 22) return 10;
    if (opset == 23) return 11;
    return opset == 24 ? 12 : 13;
}

static void put_opset(hr_pb_writer *head, const char *domain, int version) {
    size_t start = head->size;
    hr_pb_put_text(head, OPSET_DOMAIN, domain);
    hr_pb_put_int(head, OPSET_VERSION, version);
    hr_pb_enclose(head, MODEL_OPSET, start, 0);
}

static void put_modules(hr_pb_writer *head, json_t *modules) {
    char *text;
    hr_status status = hr_json_finish(json_incref(modules), &text);
    if (status == HR_OK) {
        put_entry(head, MODEL_METADATA, HR_ONNX_MODULES_KEY, text);
        hr_free(text);
    } else if (head->status == HR_OK) {
        head->status = status;
    }
}

static void make_model_head(exporter *x, uint64_t size_of_graph) {
    hr_pb_writer *head = &x->head;
    head->size = 0;
    hr_pb_put_int(head, MODEL_IR_VERSION, ir_version_of(x->opset));
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", HR_VERSION_MAJOR, HR_VERSION_MINOR,
             HR_VERSION_PATCH);
    hr_pb_put_text(head, MODEL_PRODUCER, "headrace");
    hr_pb_put_text(head, MODEL_PRODUCER_VERSION, version);
    hr_pb_put_text(head, MODEL_DOC, property(x->import, "description", ""));
    put_opset(head, "", x->opset);
    if (x->encoder.uses_microsoft_domain) put_opset(head, "com.microsoft", 1);
    json_t *metadata = x->import->metadata;
    for (void *entry = json_object_iter(metadata); entry;
         entry = json_object_iter_next(metadata, entry)) {
        const char *value = json_string_value(json_object_iter_value(entry));
        if (value) put_entry(head, MODEL_METADATA, json_object_iter_key(entry), value);
    }
    if (x->import->modules) put_modules(head, x->import->modules);
    hr_pb_enclose(head, MODEL_GRAPH, head->size, size_of_graph);
}

static hr_status write_out(hr_output_file *file, const hr_pb_writer *written) {
    HR_TRY(written->status);
    return hr_output_write(file, written->data, written->size);
}

static hr_status write_data(hr_output_file *file, const hr_tensor *tensor) {
    HR_TRY(hr_output_write(file, tensor->data, hr_tensor_bytes(tensor)));
    hr_buffer_drop_pages(tensor->buffer, tensor->data, hr_tensor_bytes(tensor));
    return HR_OK;
}

static hr_status write_model(exporter *x, hr_output_file *file) {
    make_model_head(x, graph_size(x));
    HR_TRY(write_out(file, &x->head));
    HR_TRY(write_out(file, &x->encoder.out));
    uint64_t external_size = 0;
    for (size_t i = 0; i < x->encoder.stored_count; i++) {
        size_t bytes = make_tensor_head(x, &x->encoder.stored[i], &external_size);
        HR_TRY(write_out(file, &x->head));
        if (bytes) HR_TRY(write_data(file, x->encoder.stored[i].tensor));
    }
    return HR_OK;
}

static hr_status write_external(const exporter *x, const char *path) {
    static const char zeros[EXTERNAL_ALIGNMENT];
    hr_output_file file;
    HR_TRY(hr_output_open(&file, path));
    hr_status status = HR_OK;
    for (size_t i = 0; status == HR_OK && i < x->encoder.stored_count; i++) {
        const hr_tensor *tensor = x->encoder.stored[i].tensor;
        if (!is_external(x, tensor)) continue;
        status = hr_output_write(&file, zeros, -file.size % EXTERNAL_ALIGNMENT);
        if (status == HR_OK) status = write_data(&file, tensor);
    }
    return hr_output_close(&file, status);
}

static hr_status check_output_ranks(const hr_graph *graph) {
    for (int i = 0; i < graph->output_count; i++) {
        const hr_port *port = graph->outputs[i];
        if (port->kind == HR_DENSE && port->shape.rank < 0 &&
            !hr_tensor_is_typed(&port->value->tensor))
            return hr_fail(HR_UNSUPPORTED,
                           "ONNX needs the rank of output '%s', which depends on the inputs",
                           port->name);
    }
    return HR_OK;
}

static hr_status export_model(exporter *x, hr_graph *lowered, const char *path) {
    /* An ONNX file that leaves a rank open means it. */
    bool completes_inputs = !x->import->format || strcmp(x->import->format, "onnx") != 0;
    HR_TRY(hr_onnx_lower(x->import->graph, completes_inputs, lowered, &x->opset));
    if (completes_inputs) HR_TRY(check_output_ranks(lowered));
    hr_onnx_encode_graph(&x->encoder, lowered, property(x->import, "graph_name", "main"));
    HR_TRY(x->encoder.out.status);
    const char *data_path = NULL;
    if (graph_size(x) > x->largest_graph) {
        if (!(data_path = hr_pool_format(&x->encoder.pool, "%s.data", path))) return HR_NO_MEMORY;
        x->location = hr_path_name(data_path);
    }
    hr_output_file file;
    HR_TRY(hr_output_open(&file, path));
    hr_status status = write_model(x, &file);
    if (status == HR_OK && data_path) status = write_external(x, data_path);
    return hr_output_close(&file, status);
}

hr_status hr_onnx_export(const hr_import *import, uint64_t largest_graph, const char *path) {
    exporter x = {import, largest_graph};
    hr_graph *lowered;
    HR_TRY(hr_graph_create(&lowered));
    hr_status status = export_model(&x, lowered, path);
    hr_graph_release(lowered);
    hr_onnx_encoder_clear(&x.encoder);
    hr_free(x.head.data);
    return status;
}

hr_status hr_export_onnx(const hr_import *import, const char *path) {
    return hr_onnx_export(import, LARGEST_GRAPH, path);
}
