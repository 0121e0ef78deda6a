#include "formats/import.h"

#include <limits.h>
#include <stdlib.h>

#include "base/snapshot.h"
#include "formats/files.h"
#include "formats/mistaken_file.h"
#include "formats/mxnet/mxnet.h"
#include "formats/onnx/onnx.h"
#include "formats/paddle/paddle.h"

/* A format whose models are several files. Its import function is given empty JSON members, and
 * creates the graph. */
typedef struct format {
    const char *name;
    bool (*claims)(const char *path); /* a folder, a prefix or any of the files */
    hr_status (*import)(const char *path, const hr_import_request *request, hr_import *import);
} format;

static const format formats[] = {{"paddle", hr_paddle_claims, hr_import_paddle},
                                 {"mxnet", hr_mxnet_claims, hr_import_mxnet},
                                 {0}};

static const hr_import_request no_request;

static hr_status start(hr_import *import) {
    *import = (hr_import){.properties = json_object(),
                          .metadata = json_object(),
                          .notices = json_array(),
                          .operators = json_object()};
    bool is_whole = import->properties && import->metadata && import->notices && import->operators;
    return is_whole ? HR_OK : hr_fail(HR_NO_MEMORY, "out of memory");
}

static hr_status import_onnx(const char *path, hr_buffer *file, const hr_import_request *request,
                             hr_import *import) {
    import->format = "onnx";
    HR_TRY(hr_graph_create(&import->graph));
    hr_status status = hr_onnx_import(path, file, request, import);
    return status == HR_OK || !path ? status : hr_fail_in(status, "%s", path);
}

/* `path` is NULL for a model in memory. ONNX has no signature, and a name in it may look like that
 * of another format, so those are looked for only after a failure. */
static hr_status import_file(const char *path, hr_buffer *file, const hr_import_request *request,
                             hr_import *import) {
    bool may_be_onnx = hr_onnx_probe(file);
    hr_status status = may_be_onnx ? import_onnx(path, file, request, import) : HR_BAD_FILE;
    if (status != HR_BAD_FILE) return status;
    const char *identity = hr_name_mistaken_file(file);
    if (may_be_onnx && !identity) return status;
    return hr_fail(HR_BAD_FILE, "%s is %s; expected %s", path ? path : "the data",
                   identity ? identity : "of an unknown format",
                   path ? "an ONNX, PaddlePaddle or MXNet model" : "an ONNX model");
}

/* NULL where the folder has none. */
static const char *first_onnx_file(hr_pool *pool, const char *folder) {
    hr_paths found;
    if (!folder || hr_folder_find(pool, folder, hr_onnx_probe, &found) != HR_OK) return NULL;
    for (int i = 0; i < found.count; i++)
        if (hr_path_ends_in(found.items[i], ".onnx")) return found.items[i];
    return NULL;
}

/* Model hubs keep ONNX files in a subfolder. */
static hr_status refuse_folder(const char *folder) {
    hr_pool pool = {0};
    const char *example = first_onnx_file(&pool, folder);
    if (!example) example = first_onnx_file(&pool, hr_pool_format(&pool, "%s/onnx", folder));
    hr_set_message(
        "%s is a folder with no PaddlePaddle or MXNet model; for an ONNX model, name the file%s%s",
        folder, example ? ", such as " : "", example ? example : "");
    hr_pool_free(&pool);
    return HR_BAD_FILE;
}

static hr_status import_path(const char *path, const hr_import_request *request,
                             hr_import *out_import) {
    for (const format *each = formats; each->name; each++) {
        if (!each->claims(path)) continue;
        out_import->format = each->name;
        return each->import(path, request, out_import);
    }
    if (hr_path_is_folder(path)) return refuse_folder(path);
    hr_buffer *file;
    HR_TRY(hr_buffer_map(path, &file));
    hr_status status = import_file(path, file, request, out_import);
    hr_buffer_release(file);
    return status;
}

static hr_status note_file(void *files, const char *path) {
    char real[PATH_MAX];
    if (json_array_append_new(files, json_string_nocheck(realpath(path, real) ? real : path)) == 0)
        return HR_OK;
    return hr_fail(HR_NO_MEMORY, "out of memory");
}

hr_status hr_import_path(const char *path, const hr_import_request *request,
                         hr_import *out_import) {
    HR_TRY(start(out_import));
    out_import->files = json_array();
    hr_snapshot_listener listener = {note_file, out_import->files};
    hr_snapshot_listen(&listener);
    hr_status status = import_path(path, request ? request : &no_request, out_import);
    hr_snapshot_listen(NULL);
    return status;
}

hr_status hr_import_buffer(hr_buffer *buffer, const hr_import_request *request,
                           hr_import *out_import) {
    HR_TRY(start(out_import));
    return import_file(NULL, buffer, request ? request : &no_request, out_import);
}

hr_import hr_import_retain(hr_import import) {
    hr_graph_retain(import.graph);
    if (import.open_graph) hr_graph_retain(import.open_graph);
    json_incref(import.properties);
    json_incref(import.metadata);
    json_incref(import.notices);
    json_incref(import.operators);
    json_incref(import.files);
    json_incref(import.modules);
    return import;
}

void hr_import_clear(hr_import *import) {
    hr_graph_release(import->graph);
    hr_graph_release(import->open_graph);
    json_decref(import->properties);
    json_decref(import->metadata);
    json_decref(import->notices);
    json_decref(import->operators);
    json_decref(import->files);
    json_decref(import->modules);
    *import = (hr_import){0};
}
