#include "prompts.h"

#include <stdlib.h>
#include <string.h>

#include "progress.h"
#include "report.h"
#include "text.h"

static const char ids_name[] = "input_ids";

static bool is_past(const char *name) {
    return strncmp(name, "past", strlen("past")) == 0;
}

/* NULL where the file has a past, or no tokens. */
static hr_tensor *find_rows(const hr_bundle *bundle, const char *name) {
    hr_tensor *found = NULL;
    for (size_t i = 0; i < hr_bundle_count(bundle); i++) {
        if (is_past(hr_bundle_name(bundle, i))) return NULL;
        if (strcmp(hr_bundle_name(bundle, i), name) == 0 ||
            (hr_bundle_count(bundle) == 1 && name == ids_name))
            found = hr_bundle_tensor(bundle, i);
    }
    return found;
}

static int64_t *read_integers(const hr_tensor *tensor, const hr_tensor *like, const char *path) {
    const hr_dtype dtype = hr_tensor_dtype(tensor);
    const bool is_float = dtype == HR_F32 || dtype == HR_F64 || dtype == HR_F16 || dtype == HR_BF16;
    if ((is_float && tensor == like) || hr_tensor_rank(tensor) < 1 || hr_tensor_rank(tensor) > 2 ||
        hr_tensor_count(tensor) != hr_tensor_count(like) || !hr_tensor_count(tensor))
        fail("%s: expected rows of token ids, and perhaps a mask of the same shape", path);
    const size_t count = (size_t)hr_tensor_count(tensor);
    int64_t *values = allocate(count, sizeof *values);
    require(hr_tensor_read(tensor, HR_I64, values, count * sizeof *values));
    return values;
}

static void add_prompt(hr_quantizer *quantizer, const hr_model *model, size_t ids_index,
                       int64_t *ids, int64_t length, const char *path) {
    size_t count = 0;
    while (hr_model_input(model, count)) count++;
    hr_tensor **inputs = allocate(count, sizeof(hr_tensor *)), *row;
    require(hr_tensor_wrap(HR_I64, 2, (int64_t[]){1, length}, ids, &row));
    const hr_dtype dtype = hr_port_dtype(hr_model_input(model, ids_index));
    require(hr_tensor_convert(row, dtype ? dtype : HR_I64, HR_ROW_MAJOR, &inputs[ids_index]));
    hr_tensor_release(row);
    for (size_t i = 0; i < count; i++)
        if (!inputs[i])
            require(hr_model_make_up_input(model, inputs, i, 0, NULL, NULL, &inputs[i]));
    if (hr_quantizer_add_sample(quantizer, inputs, count) != HR_OK)
        fail("calibrating on %s: %s", path, hr_last_error());
    for (size_t i = 0; i < count; i++) hr_tensor_release(inputs[i]);
    free(inputs);
}

/* The index of the tokens; negative unless the rest follows from them, as an encoder's result does
 * not. */
static int find_tokens(const hr_model *model) {
    int index = -1;
    bool has_past = false;
    const hr_port *port;
    for (int i = 0; (port = hr_model_input(model, (size_t)i)); i++) {
        if (strstr(hr_port_name(port), "encoder")) return -1;
        if (strcmp(hr_port_name(port), ids_name) == 0) index = i;
        has_past |= is_past(hr_port_name(port));
    }
    return has_past ? index : -1;
}

bool calibrate_on_prompts(hr_quantizer *quantizer, const hr_model *model, const char *path,
                          size_t limit) {
    const int ids_index = find_tokens(model);
    if (ids_index < 0) return false;
    if (strncmp(path, ids_name, strlen(ids_name)) == 0 && path[strlen(ids_name)] == '=')
        path += sizeof ids_name;
    hr_bundle *bundle;
    if (hr_bundle_load(path, &bundle) != HR_OK)
        fail("%s; a language model is calibrated on token ids in .npy or .npz, which its tokenizer "
             "makes of text",
             hr_last_error());
    const hr_tensor *rows = find_rows(bundle, ids_name),
                    *mask = find_rows(bundle, "attention_mask");
    if (!rows) {
        hr_bundle_release(bundle);
        return false;
    }
    int64_t *ids = read_integers(rows, rows, path),
            *is_token = mask ? read_integers(mask, rows, path) : NULL;
    const size_t width = (size_t)hr_tensor_dims(rows)[hr_tensor_rank(rows) - 1],
                 count = (size_t)hr_tensor_count(rows) / width;
    progress_bar bar = start_progress(0, count < limit ? count : limit, "calibrating");
    while (bar.done < bar.total) {
        const size_t first = bar.done * count / bar.total * width;
        int64_t length = 0;
        for (size_t i = first; i < first + width; i++)
            if (!is_token || is_token[i]) ids[first + (size_t)length++] = ids[i];
        if (length) add_prompt(quantizer, model, (size_t)ids_index, ids + first, length, path);
        advance_progress(&bar, 1, "");
    }
    free(ids);
    free(is_token);
    hr_bundle_release(bundle);
    return true;
}
