#include "formats/onnx/modules.h"

#include "base/json.h"
#include "base/map.h"
#include "formats/onnx/external.h"
#include "formats/onnx/fields.h"

enum { GRAPH_METADATA = 16, NODE_METADATA = 9 };

typedef struct reader {
    hr_pool pool;
    hr_map paths; /* of tensors, by the names of their placeholders */
    json_t *tensors, *nodes;
} reader;

static hr_status checked(int json_result) {
    return json_result == 0 ? HR_OK : hr_fail(HR_NO_MEMORY, "out of memory");
}

static bool holds(hr_bytes bytes, const char *text) {
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

/* "" where there is none. Other values, such as long stack traces, are not copied. */
static hr_status find_entry(hr_bytes message, uint32_t field, const char *key, hr_pool *pool,
                            const char **out_value) {
    *out_value = "";
    hr_pb entries = hr_pb_open(message);
    while (hr_pb_seek(&entries, field)) {
        hr_bytes entry = hr_pb_bytes(&entries);
        hr_pb fields = hr_pb_open(entry);
        if (hr_pb_seek(&fields, ENTRY_KEY) && holds(hr_pb_bytes(&fields), key))
            return hr_onnx_read_entry(entry, pool, &key, out_value);
    }
    return entries.status;
}

/* "p_fc_weight: PARAMETER target='fc.weight'" */
static hr_status read_declaration(reader *r, const char *line) {
    static const char target[] = " target='";
    const char *colon = strstr(line, ": "), *start = colon ? strstr(colon, target) : NULL;
    if (!start) return HR_OK;
    bool is_parameter = strstr(line, ": PARAMETER ") == colon;
    if (!is_parameter && strstr(line, ": BUFFER ") != colon &&
        strstr(line, ": CONSTANT_TENSOR ") != colon)
        return HR_OK;
    start += strlen(target);
    char *path = hr_pool_text(&r->pool, start, strcspn(start, "'"));
    json_t *valid = path ? hr_json_text(path) : NULL;
    hr_status status = checked(valid ? json_object_set_new(r->tensors, json_string_value(valid),
                                                           json_boolean(is_parameter))
                                     : -1);
    json_decref(valid);
    return status == HR_OK ? hr_map_put(&r->paths, line, colon - line, path) : status;
}

static hr_status read_signature(reader *r, const char *text) {
    while (*text) {
        size_t length = strcspn(text, "\n");
        const char *line = hr_pool_text(&r->pool, text, length);
        HR_TRY(line ? read_declaration(r, line) : HR_NO_MEMORY);
        text += length + (text[length] != 0);
    }
    return HR_OK;
}

/* Of "['', 'blocks.0', 'blocks.0.fc', 'linear_2']", the last but one. */
static const char *innermost_module(const char *scopes, hr_pool *pool) {
    const char *module = "", *last = "", *quote;
    while ((quote = strchr(scopes, '\'')) && (scopes = strchr(quote + 1, '\''))) {
        module = last;
        last = quote + 1;
        scopes++;
    }
    return hr_pool_text(pool, module, strcspn(module, "'"));
}

/* `call` is "%linear : ... = call_function[target=...](args = (%x, %p_fc_weight), kwargs = {})". */
static hr_status list_tensors(const reader *r, const char *call, json_t *list) {
    for (const char *at = strstr(call, "(args"); at && (at = strchr(at, '%')); at++) {
        const char *path = hr_map_get(&r->paths, at + 1, strcspn(at + 1, ",)]} "));
        if (path) HR_TRY(checked(json_array_append_new(list, hr_json_text(path))));
    }
    return HR_OK;
}

static hr_status read_node(const reader *r, hr_bytes node, hr_pool *pool) {
    const char *name = "", *scopes, *call;
    bool is_norm = false;
    hr_pb fields = hr_pb_open(node);
    while (hr_pb_next(&fields)) {
        if (fields.field == NODE_NAME) name = hr_pb_text(&fields, pool);
        if (fields.field == NODE_OP) is_norm = holds(hr_pb_bytes(&fields), "BatchNormalization");
    }
    HR_TRY(fields.status);
    HR_TRY(find_entry(node, NODE_METADATA, "pkg.torch.onnx.name_scopes", pool, &scopes));
    HR_TRY(find_entry(node, NODE_METADATA, "pkg.torch.onnx.fx_node", pool, &call));
    if (!*name || !*scopes) return HR_OK;
    const char *module = innermost_module(scopes, pool);
    json_t *key = hr_json_text(name), *list = json_array();
    hr_status status =
        checked(module && key ? json_array_append_new(list, hr_json_text(module)) : -1);
    /* A layer into which a batch norm was folded has taken over the metadata of the norm. */
    if (status == HR_OK && (is_norm || !strstr(call, "batch_norm")))
        status = list_tensors(r, call, list);
    if (status == HR_OK) status = checked(json_object_set(r->nodes, json_string_value(key), list));
    json_decref(key);
    json_decref(list);
    return status;
}

static hr_status read_graph(reader *r, hr_bytes graph, hr_import *import) {
    const char *signature;
    HR_TRY(find_entry(graph, GRAPH_METADATA, "pkg.torch.export.ExportedProgram.graph_signature",
                      &r->pool, &signature));
    if (!*signature) return HR_OK;
    if (!(import->modules = json_pack("{s{} s{}}", "tensors", "nodes"))) return checked(-1);
    r->tensors = json_object_get(import->modules, "tensors");
    r->nodes = json_object_get(import->modules, "nodes");
    HR_TRY(read_signature(r, signature));
    hr_pb fields = hr_pb_open(graph);
    while (hr_pb_seek(&fields, GRAPH_NODE)) {
        hr_pool pool = {0};
        hr_pb_keep(&fields, read_node(r, hr_pb_bytes(&fields), &pool));
        hr_pool_free(&pool);
    }
    return fields.status;
}

hr_status hr_onnx_read_modules(hr_bytes graph, hr_import *import) {
    const char *kept = json_string_value(json_object_get(import->metadata, HR_ONNX_MODULES_KEY));
    if (kept) {
        import->modules = json_loads(kept, 0, NULL);
        json_object_del(import->metadata, HR_ONNX_MODULES_KEY);
        return HR_OK;
    }
    reader r = {0};
    hr_status status = read_graph(&r, graph, import);
    hr_map_free(&r.paths);
    hr_pool_free(&r.pool);
    return status;
}
