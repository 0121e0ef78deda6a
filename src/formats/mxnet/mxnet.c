/* Finding a model's symbol and weights, and importing them. */
#include "formats/mxnet/mxnet.h"

#include <inttypes.h>

#include "base/integer.h"
#include "base/json.h"
#include "formats/files.h"
#include "formats/mxnet/params.h"
#include "formats/mxnet/translate.h"

static const char *const symbol_suffixes[] = {"-symbol.json", ".json", "symbol.json"};

/* The length of a symbol file's name without its suffix. */
static size_t prefix_length(const char *name) {
    for (int i = 0; i < HR_COUNT_OF(symbol_suffixes); i++)
        if (hr_path_ends_in(name, symbol_suffixes[i]))
            return strlen(name) - strlen(symbol_suffixes[i]);
    return strlen(name);
}

/* Whether the weight file is named PREFIX-NNNN.params or PREFIX.params after the symbol. */
static bool is_named_after(const char *params_path, const char *symbol_path) {
    const char *params = hr_path_name(params_path), *symbol = hr_path_name(symbol_path);
    size_t length = prefix_length(symbol);
    if (strncmp(params, symbol, length) != 0) return false;
    const char *rest = params + length;
    if (*rest == '-') rest += 1 + strspn(rest + 1, "0123456789");
    return strcmp(rest, ".params") == 0 || strcmp(rest, ".npz") == 0;
}

static const char *symbol_with_prefix(hr_pool *pool, const char *prefix) {
    for (int i = 0; i < HR_COUNT_OF(symbol_suffixes); i++) {
        const char *path = hr_pool_format(pool, "%s%s", prefix, symbol_suffixes[i]);
        if (path && hr_file_passes(path, hr_mx_is_symbol)) return path;
    }
    return NULL;
}

bool hr_mxnet_claims(const char *path) {
    if (hr_path_is_file(path))
        return hr_file_passes(path, hr_mx_is_symbol) || hr_file_passes(path, hr_mx_is_params);
    hr_pool pool = {0};
    hr_paths found;
    bool claims = symbol_with_prefix(&pool, path) ||
                  (hr_path_is_folder(path) &&
                   hr_folder_find(&pool, path, hr_mx_is_symbol, &found) == HR_OK && found.count);
    hr_pool_free(&pool);
    return claims;
}

static hr_status find_symbol(hr_pool *pool, const char *path, const char **out_path) {
    *out_path = path;
    if (hr_file_passes(path, hr_mx_is_symbol)) return HR_OK;
    bool is_params = hr_path_is_file(path);
    if (!is_params && (*out_path = symbol_with_prefix(pool, path))) return HR_OK;
    const char *folder = is_params ? hr_path_folder(pool, path) : path;
    hr_paths found;
    if (!folder) return HR_NO_MEMORY;
    HR_TRY(hr_folder_find(pool, folder, hr_mx_is_symbol, &found));
    if (!found.count)
        return hr_fail(HR_BAD_FILE,
                       "%s holds only MXNet weights, and no -symbol.json is beside it; Gluon's "
                       "export() writes both",
                       path);
    for (int i = 0; i < found.count; i++) {
        *out_path = found.items[i];
        if (found.count == 1 || (is_params && is_named_after(path, *out_path))) return HR_OK;
    }
    return hr_fail(HR_INVALID, "%s has %d MXNet symbols, such as %s and %s; name one", folder,
                   found.count, hr_path_name(found.items[0]), hr_path_name(*out_path));
}

/* Accepts any file, so that damaged weights are reported rather than passed over. */
static bool is_any_file(const hr_buffer *file) {
    return true;
}

static hr_status list_epochs(hr_pool *pool, const char *folder, const char *symbol_path,
                             hr_paths *out_paths) {
    hr_paths all;
    HR_TRY(hr_folder_find(pool, folder, is_any_file, &all));
    *out_paths = (hr_paths){all.items};
    for (int i = 0; i < all.count; i++)
        if (is_named_after(all.items[i], symbol_path))
            out_paths->items[out_paths->count++] = all.items[i];
    return HR_OK;
}

/* The weight files that are named after no symbol in the folder. */
static hr_status list_strays(hr_pool *pool, const char *folder, hr_paths *out_paths) {
    hr_paths all, symbols;
    HR_TRY(hr_folder_find(pool, folder, hr_mx_is_params, &all));
    HR_TRY(hr_folder_find(pool, folder, hr_mx_is_symbol, &symbols));
    *out_paths = (hr_paths){all.items};
    for (int i = 0; i < all.count; i++) {
        bool is_taken = false;
        for (int k = 0; k < symbols.count; k++)
            is_taken |= is_named_after(all.items[i], symbols.items[k]);
        if (!is_taken) out_paths->items[out_paths->count++] = all.items[i];
    }
    return HR_OK;
}

/* Gives NULL where there are none, which suits a graph without weights. */
static hr_status find_params(hr_pool *pool, const char *symbol_path, json_t *notices,
                             const char **out_path) {
    const char *folder = hr_path_folder(pool, symbol_path);
    hr_paths found;
    if (!folder) return HR_NO_MEMORY;
    HR_TRY(list_epochs(pool, folder, symbol_path, &found));
    bool is_stray = !found.count;
    if (is_stray) HR_TRY(list_strays(pool, folder, &found));
    *out_path = found.count ? found.items[found.count - 1] : NULL;
    if (found.count < (is_stray ? 1 : 2)) return HR_OK;
    const char *notice = hr_pool_format(
        pool, "took the weights from %s, the latest of %d; the weights option names another",
        *out_path, found.count);
    return notice && json_array_append_new(notices, hr_json_text(notice)) == 0 ? HR_OK
                                                                               : HR_NO_MEMORY;
}

static hr_status describe(int64_t version, const char *params_path, json_t *properties) {
    json_t *producer = version > 0
                           ? json_sprintf("MXNet %" PRId64 ".%" PRId64 ".%" PRId64, version / 10000,
                                          version / 100 % 100, version % 100)
                           : json_string("MXNet before 0.9");
    int failed = json_object_set_new(properties, "producer", producer);
    if (params_path)
        failed |=
            json_object_set_new(properties, "weights", hr_json_text(hr_path_name(params_path)));
    return failed ? hr_fail(HR_NO_MEMORY, "out of memory while describing the model") : HR_OK;
}

static hr_status import_model(hr_mx_model *model, const char *path,
                              const hr_import_request *request, hr_import *import) {
    hr_pool *pool = &model->symbol.pool;
    const char *symbol_path;
    hr_buffer *file;
    HR_TRY(find_symbol(pool, path, &symbol_path));
    HR_TRY(hr_buffer_map(symbol_path, &file));
    hr_status status = hr_mx_read_symbol(file, &model->symbol);
    hr_buffer_release(file);
    if (status != HR_OK) return hr_fail_in(status, "%s", symbol_path);
    HR_TRY(hr_mx_select(model, request, import->operators));

    model->params_path = request->weights;
    if (!model->params_path && hr_file_passes(path, hr_mx_is_params)) model->params_path = path;
    if (!model->params_path)
        HR_TRY(find_params(pool, symbol_path, import->notices, &model->params_path));
    if (model->params_path) HR_TRY(hr_mx_read_params(model->params_path, &model->arrays));
    HR_TRY(describe(model->symbol.version, model->params_path, import->properties));
    HR_TRY(hr_graph_create(&import->graph));
    return hr_mx_translate(model, import->graph);
}

hr_status hr_import_mxnet(const char *path, const hr_import_request *request, hr_import *import) {
    hr_mx_model model = {0};
    hr_status status = import_model(&model, path, request, import);
    hr_bundle_clear(&model.arrays);
    hr_mx_symbol_clear(&model.symbol);
    return status;
}
