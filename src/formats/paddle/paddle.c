/* Finding a model's program and weights, and importing them. */
#include "formats/paddle/paddle.h"

#include <inttypes.h>

#include "base/integer.h"
#include "base/json.h"
#include "formats/files.h"
#include "formats/paddle/translate.h"
#include "formats/paddle/weights.h"

static bool is_program(const hr_buffer *file) {
    return hr_pd_is_program_desc(file) || hr_pd_is_pir(file);
}

/* The length of a path without its extension. */
static int stem_length(const char *path) {
    const char *dot = strrchr(hr_path_name(path), '.');
    return (int)(dot ? (size_t)(dot - path) : strlen(path));
}

static const char *program_with_stem(hr_pool *pool, const char *path, int length) {
    static const char *const extensions[] = {".pdmodel", ".json"};
    for (int i = 0; i < HR_COUNT_OF(extensions); i++) {
        const char *candidate = hr_pool_format(pool, "%.*s%s", length, path, extensions[i]);
        if (candidate && hr_file_passes(candidate, is_program)) return candidate;
    }
    return NULL;
}

/* A .json and a .pdmodel of one name are the same model. */
static hr_status program_in_folder(hr_pool *pool, const char *folder, const char **out_path) {
    hr_paths found;
    HR_TRY(hr_folder_find(pool, folder, is_program, &found));
    if (!found.count)
        return hr_fail(HR_BAD_FILE,
                       "%s has no Paddle program; expected __model__, a .pdmodel or a .json",
                       folder);
    const char *first = found.items[0], *last = found.items[found.count - 1];
    if (stem_length(first) != stem_length(last) || strncmp(first, last, stem_length(first)) != 0)
        return hr_fail(HR_INVALID, "%s has %d Paddle programs, such as %s and %s; name one", folder,
                       found.count, hr_path_name(first), hr_path_name(last));
    *out_path = last;
    return HR_OK;
}

static hr_status find_program(hr_pool *pool, const char *path, const char **out_path) {
    *out_path = path;
    if (hr_file_passes(path, is_program)) return HR_OK;
    if (hr_path_is_folder(path)) return program_in_folder(pool, path, out_path);
    *out_path = program_with_stem(pool, path,
                                  hr_path_is_file(path) ? stem_length(path) : (int)strlen(path));
    if (*out_path) return HR_OK;
    const char *folder = hr_path_folder(pool, path);
    return folder ? program_in_folder(pool, folder, out_path) : HR_NO_MEMORY;
}

bool hr_paddle_claims(const char *path) {
    if (hr_path_is_file(path))
        return hr_file_passes(path, is_program) || hr_file_passes(path, hr_pd_is_weights);
    hr_pool pool = {0};
    hr_paths found;
    bool claims = hr_path_is_folder(path)
                      ? hr_folder_find(&pool, path, is_program, &found) == HR_OK && found.count
                      : program_with_stem(&pool, path, (int)strlen(path)) != NULL;
    hr_pool_free(&pool);
    return claims;
}

/* Takes the last of the folder's weight files that fits the program. */
static hr_status load_any_weights(hr_pd_program *program, const char *folder, json_t *notices) {
    hr_paths found;
    HR_TRY(hr_folder_find(&program->pool, folder, hr_pd_is_weights, &found));
    if (!found.count)
        return hr_fail(
            HR_BAD_FILE,
            "weight '%s' is missing: %s has no file of that name, no __params__ and no .pdiparams",
            program->weights.items[0]->name, folder);
    int chosen = found.count - 1;
    hr_status status;
    while ((status = hr_pd_load_weights(program, found.items[chosen])) == HR_BAD_FILE && chosen)
        chosen--;
    if (status != HR_OK || found.count == 1) return status;
    const char *notice = hr_pool_format(&program->pool,
                                        "took the weights from %s, the latest that fits of %d "
                                        "files; the weights option names another",
                                        found.items[chosen], found.count);
    return notice && json_array_append_new(notices, hr_json_text(notice)) == 0 ? HR_OK
                                                                               : HR_NO_MEMORY;
}

/* `path` is what the user gave as the model. */
static hr_status find_and_load_weights(hr_pd_program *program, const char *path,
                                       const char *program_path, json_t *notices) {
    hr_pool *pool = &program->pool;
    if (!program->weights.count) return HR_OK;
    if (hr_file_passes(path, hr_pd_is_weights) &&
        !hr_map_get_text(&program->vars, hr_path_name(path)))
        return hr_pd_load_weights(program, path);
    const char *folder = hr_path_folder(pool, program_path);
    const char *namesake =
        hr_pool_format(pool, "%.*s.pdiparams", stem_length(program_path), program_path);
    const char *combined = folder ? hr_pool_format(pool, "%s/__params__", folder) : NULL;
    if (!namesake || !combined) return HR_NO_MEMORY;
    if (hr_path_is_file(namesake)) return hr_pd_load_weights(program, namesake);
    if (hr_path_is_file(combined)) return hr_pd_load_weights(program, combined);
    if (hr_pd_has_separate_weights(program, folder)) return hr_pd_load_weights(program, folder);
    return load_any_weights(program, folder, notices);
}

static hr_status describe(const hr_pd_program *program, json_t *properties) {
    int64_t version = program->version;
    int failed = json_object_set_new(properties, "program",
                                     json_string(program->is_pir ? "PIR" : "ProgramDesc"));
    if (program->is_pir)
        failed |= json_object_set_new(properties, "pir_version", json_integer(version));
    else if (version > 0)
        failed |= json_object_set_new(properties, "producer",
                                      json_sprintf("PaddlePaddle %" PRId64 ".%" PRId64 ".%" PRId64,
                                                   version / 1000000, version / 1000 % 1000,
                                                   version % 1000));
    return failed ? hr_fail(HR_NO_MEMORY, "out of memory while describing the model") : HR_OK;
}

static hr_status import_program(hr_pd_program *program, const char *path,
                                const hr_import_request *request, hr_import *import) {
    const char *program_path;
    hr_buffer *file;
    HR_TRY(find_program(&program->pool, path, &program_path));
    HR_TRY(hr_buffer_map(program_path, &file));
    hr_status status = hr_pd_read_program(file, program);
    hr_buffer_release(file);
    if (status != HR_OK) return hr_fail_in(status, "program %s", hr_path_name(program_path));
    HR_TRY(hr_pd_select(program, request, import));
    HR_TRY(request->weights ? hr_pd_load_weights(program, request->weights)
                            : find_and_load_weights(program, path, program_path, import->notices));
    HR_TRY(describe(program, import->properties));
    HR_TRY(hr_graph_create(&import->graph));
    return hr_pd_translate(program, import->graph);
}

hr_status hr_import_paddle(const char *path, const hr_import_request *request, hr_import *import) {
    hr_pd_program program = {0};
    import->format = "paddle";
    hr_status status = import_program(&program, path, request, import);
    hr_pd_program_free(&program);
    return status;
}
