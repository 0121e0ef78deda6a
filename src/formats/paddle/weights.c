#include "formats/paddle/weights.h"

#include <inttypes.h>

#include "formats/bools.h"
#include "formats/files.h"
#include "formats/mistaken_file.h"
#include "formats/tensors/little_endian.h"
#include "tensor/lod.h"

static bool skip(hr_bytes *rest, uint64_t size) {
    if (size > rest->size) return false;
    *rest = (hr_bytes){rest->data + size, rest->size - size};
    return true;
}

static bool read_number(hr_bytes *rest, size_t size, uint64_t *out_number) {
    *out_number = size <= rest->size ? hr_load_little(rest->data, size) : 0;
    return skip(rest, size);
}

/* A version, the LoD, another version, and the size of the TensorDesc that follows. */
static bool read_header(hr_bytes *rest, hr_bytes *out_desc) {
    uint64_t version, levels, size;
    if (!read_number(rest, 4, &version) || version != 0) return false;
    if (!read_number(rest, 8, &levels) || levels > HR_MAX_LOD_LEVELS) return false;
    for (uint64_t i = 0; i < levels; i++)
        if (!read_number(rest, 8, &size) || !skip(rest, size)) return false;
    if (!read_number(rest, 4, &version) || version != 0 || !read_number(rest, 4, &size))
        return false;
    *out_desc = (hr_bytes){rest->data, size};
    return size >= 2 && skip(rest, size) && out_desc->data[0] == 0x08;
}

bool hr_pd_is_weights(const hr_buffer *file) {
    hr_bytes rest = {file->data, file->size}, desc;
    return read_header(&rest, &desc);
}

static hr_status read_record(hr_buffer *file, hr_bytes *rest, hr_pd_var *var) {
    hr_bytes desc;
    hr_dtype dtype;
    hr_shape shape;
    if (!rest->size) return hr_fail(HR_BAD_FILE, "it is missing: the file ends before it");
    if (!read_header(rest, &desc))
        return hr_fail(HR_BAD_FILE, "its header is cut short or corrupt");
    HR_TRY(hr_pd_read_tensor_desc(desc, &dtype, &shape));
    if (dtype == HR_NO_DTYPE) return hr_fail(HR_UNSUPPORTED, "its element type is not supported");
    if (!hr_shape_is_known(&shape) || !hr_shape_fits(&shape))
        return hr_fail(HR_BAD_FILE, "its shape %s is impossible", hr_shape_show(&shape).text);
    /* A recurrent layer's dropout state is declared as bytes of no shape. */
    bool is_declared = var->shape.rank > 0 || var->dtype != HR_U8;
    if (is_declared && (dtype != var->dtype || !hr_shape_may_equal(&shape, &var->shape)))
        return hr_fail(HR_BAD_FILE, "the file has %s %s, but the program declares %s %s",
                       hr_dtype_name(dtype), hr_shape_show(&shape).text, hr_dtype_name(var->dtype),
                       hr_shape_show(&var->shape).text);
    hr_tensor weight = hr_tensor_describe(dtype, &shape, (void *)rest->data);
    if (!skip(rest, hr_tensor_bytes(&weight)))
        return hr_fail(HR_BAD_FILE, "the file is cut short: %zu bytes are left, and it needs %zu",
                       rest->size, hr_tensor_bytes(&weight));
    HR_TRY(hr_check_bools(&weight));
    hr_tensor_clear(&var->weight);
    var->weight = weight;
    var->weight.buffer = hr_buffer_retain(file);
    return HR_OK;
}

hr_status hr_pd_read_weights(hr_buffer *file, hr_pd_vars vars) {
    const char *identity = hr_pd_is_weights(file) ? NULL : hr_name_mistaken_file(file);
    if (identity)
        return hr_fail(HR_BAD_FILE, "weight '%s' is missing: the file is %s", vars.items[0]->name,
                       identity);
    hr_bytes rest = {file->data, file->size};
    for (int i = 0; i < vars.count; i++) {
        hr_bytes before = rest;
        hr_status status = read_record(file, &rest, vars.items[i]);
        /* Some versions leave out what has no elements, such as a recurrent layer's
         * dropout state. */
        const hr_pd_var *var = vars.items[i];
        if (status == HR_BAD_FILE && var->dtype != HR_NO_DTYPE &&
            hr_shape_count(&var->shape) == 0) {
            vars.items[i]->weight = hr_tensor_describe(var->dtype, &var->shape, file->data);
            rest = before;
            continue;
        }
        if (status != HR_OK) return hr_fail_in(status, "weight '%s'", vars.items[i]->name);
    }
    if (!rest.size) return HR_OK;
    return hr_fail(HR_BAD_FILE,
                   "%zu bytes follow the last weight, '%s'; the file belongs to another program",
                   rest.size, vars.items[vars.count - 1]->name);
}

static hr_status load_file(const char *path, hr_pd_vars vars) {
    hr_buffer *file;
    hr_status status = hr_buffer_map(path, &file);
    if (status != HR_OK) return hr_fail_in(status, "weight '%s'", vars.items[0]->name);
    status = hr_pd_read_weights(file, vars);
    hr_buffer_release(file);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s", path);
}

/* A name comes from the file, and must not lead out of the folder. */
static hr_status separate_path(hr_pool *pool, const char *folder, const hr_pd_var *var,
                               const char **out_path) {
    if (strncmp(var->name, "../", 3) == 0 || strstr(var->name, "/../"))
        return hr_fail(HR_BAD_FILE, "the name of weight '%s' leads out of the model's folder",
                       var->name);
    *out_path = hr_pool_format(pool, "%s/%s", folder, var->name);
    return *out_path ? HR_OK : HR_NO_MEMORY;
}

bool hr_pd_has_separate_weights(const hr_pd_program *program, const char *folder) {
    hr_pool pool = {0};
    bool is_found = false;
    for (int i = 0; i < program->weights.count && !is_found; i++) {
        const char *path;
        is_found = separate_path(&pool, folder, program->weights.items[i], &path) == HR_OK &&
                   hr_path_is_file(path);
    }
    hr_pool_free(&pool);
    return is_found;
}

hr_status hr_pd_load_weights(hr_pd_program *program, const char *path) {
    if (!program->weights.count) return HR_OK;
    if (!hr_path_is_folder(path)) return load_file(path, program->weights);
    for (int i = 0; i < program->weights.count; i++) {
        const char *file;
        HR_TRY(separate_path(&program->pool, path, program->weights.items[i], &file));
        HR_TRY(load_file(file, (hr_pd_vars){&program->weights.items[i], 1}));
    }
    return HR_OK;
}
