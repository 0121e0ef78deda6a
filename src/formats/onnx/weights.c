#include "formats/onnx/weights.h"

#include "formats/onnx/model.h"
#include "formats/onnx/tensor.h"

typedef struct weight_file {
    hr_onnx_storage storage;
    onnx_model model;
    hr_map messages; /* by name, the hr_bytes of a TensorProto */
} weight_file;

static hr_status list_tensors(weight_file *file, onnx_graph *graph) {
    for (int i = 0; i < graph->initializers.count; i++) {
        onnx_named *stored = &graph->initializers.items[i];
        if (!stored->is_sparse)
            HR_TRY(hr_map_put_text(&file->messages, stored->name, &stored->message));
    }
    for (onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (onnx_attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++) {
            if (attr->graph)
                HR_TRY(list_tensors(file, attr->graph));
            else if (attr->message.size && node->output_count) /* as Constant has */
                HR_TRY(hr_map_put_text(&file->messages, node->outputs[0], &attr->message));
        }
    return HR_OK;
}

static hr_status open_file(weight_file *file) {
    HR_TRY(hr_buffer_map(file->storage.path, &file->storage.file));
    const hr_buffer *content = file->storage.file;
    hr_import facts = {
        .properties = json_object(), .metadata = json_object(), .operators = json_object()};
    hr_status status =
        facts.properties && facts.metadata && facts.operators
            ? hr_onnx_parse((hr_bytes){content->data, content->size}, &file->model, &facts)
            : hr_fail(HR_NO_MEMORY, "out of memory");
    hr_import_clear(&facts);
    return status == HR_OK ? list_tensors(file, &file->model.graph) : status;
}

/* Pages are given back as they are compared, so that a weight is never in memory twice. */
static bool has_same_bytes(const hr_tensor *stored, const hr_tensor *given) {
    enum { CHUNK = 1 << 20 };
    size_t size = hr_tensor_bytes(given);
    bool is_same = stored->buffer && hr_tensor_bytes(stored) == size;
    for (size_t done = 0; is_same && done < size; done += CHUNK) {
        size_t count = size - done < CHUNK ? size - done : CHUNK;
        const char *start = (const char *)stored->data + done;
        is_same = memcmp(start, (const char *)given->data + done, count) == 0;
        hr_buffer_drop_pages(stored->buffer, start, count);
    }
    return is_same;
}

static hr_status detach(weight_file *file, const hr_bundle_entry *entry, hr_tensor *result) {
    const hr_bytes *message = hr_map_get_text(&file->messages, entry->name);
    if (!message) return hr_tensor_assign(result, entry->tensor);
    hr_tensor stored;
    hr_status status = hr_onnx_read_tensor(&file->storage, *message, &stored);
    if (status == HR_OK && has_same_bytes(&stored, entry->tensor)) {
        *result = hr_tensor_describe(entry->tensor->dtype, &entry->tensor->shape, stored.data);
        result->buffer = stored.buffer;
        result->references = 1;
        return HR_OK;
    }
    hr_tensor_clear(&stored);
    return status == HR_NO_MEMORY ? status : hr_tensor_assign(result, entry->tensor);
}

hr_status hr_onnx_detach_weights(const hr_bundle *bundle, const char *path, hr_bundle *detached) {
    weight_file file = {.storage = {.path = path}};
    /* The file only saves memory: whatever cannot be read from it is copied. */
    hr_status status =
        path && bundle->count && open_file(&file) == HR_NO_MEMORY ? HR_NO_MEMORY : HR_OK;
    for (size_t i = 0; status == HR_OK && i < bundle->count; i++) {
        const hr_bundle_entry *entry = &bundle->entries[i];
        hr_tensor *tensor = NULL;
        status = hr_tensor_new(&tensor);
        if (status == HR_OK) status = detach(&file, entry, tensor);
        if (status == HR_OK)
            status = hr_bundle_append(detached, entry->name, strlen(entry->name), tensor);
        hr_tensor_release(tensor);
    }
    hr_map_free(&file.messages);
    hr_onnx_model_clear(&file.model);
    hr_onnx_storage_clear(&file.storage);
    hr_buffer_release(file.storage.file);
    return status;
}
