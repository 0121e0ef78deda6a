/* Checkpoints, in the format that docs/checkpoints.md describes. */
#include <inttypes.h>
#include <math.h>
#include <zlib.h>

#include "base/integer.h"
#include "base/parse.h"
#include "formats/tensors/safetensors.h"
#include "train/trainer.h"

enum { VERSION = 1 };

static const char format_name[] = "headrace-checkpoint";

typedef struct number_field {
    const char *key;
    size_t offset; /* in hr_progress */
} number_field;

static const number_field number_fields[] = {
    {"seed", offsetof(hr_progress, seed)},
    {"batches", offsetof(hr_progress, batches)},
    {"updates", offsetof(hr_progress, updates)},
    {"pending_batches", offsetof(hr_progress, pending_batches)},
    {"pending_labels", offsetof(hr_progress, pending_labels)}};

static int64_t *number_in(hr_progress *progress, int field) {
    return (int64_t *)((char *)progress + number_fields[field].offset);
}

static hr_status list_array(const hr_trainer *t, const char *prefix, float *array,
                            hr_bundle *state) {
    for (size_t i = 0; array && i < t->trainee.parameter_count; i++) {
        const hr_parameter *parameter = &t->trainee.parameters[i];
        if (!hr_parameter_is_trained(parameter)) continue;
        const char *name = hr_pool_format(&state->names, "%s/%s", prefix, parameter->name);
        if (!name) return HR_NO_MEMORY;
        hr_tensor *view;
        HR_TRY(hr_tensor_wrap(HR_F32, parameter->tensor->shape.rank, parameter->tensor->shape.dims,
                              array + parameter->offset, &view));
        hr_status status = hr_bundle_append(state, name, strlen(name), view);
        hr_tensor_release(view);
        HR_TRY(status);
    }
    return HR_OK;
}

/* Views of the trainer's own memory: the parameters in order, and then the optimiser's state. */
static hr_status list_state(const hr_trainer *t, const hr_progress *progress, hr_bundle *state) {
    for (size_t i = 0; i < t->trainee.parameter_count; i++) {
        const hr_parameter *parameter = &t->trainee.parameters[i];
        HR_TRY(
            hr_bundle_append(state, parameter->name, strlen(parameter->name), parameter->tensor));
    }
    HR_TRY(list_array(t, "first_moment", t->store.moments[0], state));
    HR_TRY(list_array(t, "second_moment", t->store.moments[1], state));
    return list_array(t, "accumulated", progress->pending_batches ? t->store.accumulated : NULL,
                      state);
}

/* A sum, so that the order of the tensors does not matter. */
static int64_t checksum(const hr_bundle *bundle) {
    uint32_t sum = 0;
    for (size_t i = 0; i < bundle->count; i++)
        sum += (uint32_t)crc32_z(0, bundle->entries[i].tensor->data,
                                 hr_tensor_bytes(bundle->entries[i].tensor));
    return sum;
}

static bool put_number(json_t *metadata, const char *key, int64_t number) {
    return json_object_set_new(metadata, key, json_sprintf("%" PRId64, number)) == 0;
}

static hr_status save(const hr_trainer *t, hr_bundle *state, json_t *metadata, const char *path) {
    hr_progress progress = t->progress;
    HR_TRY(list_state(t, &progress, state));
    bool has_room = put_number(metadata, "version", VERSION) &&
                    put_number(metadata, "checksum", checksum(state));
    for (int i = 0; i < HR_COUNT_OF(number_fields); i++)
        has_room &= put_number(metadata, number_fields[i].key, *number_in(&progress, i));
    return has_room ? hr_safetensors_write(state, metadata, path)
                    : hr_fail(HR_NO_MEMORY, "out of memory while writing JSON");
}

hr_status hr_checkpoint_save(const hr_trainer *trainer, const char *path, const char *note) {
    json_t *metadata =
        json_pack("{ss ss ss}", "content", format_name, "optimizer",
                  hr_method_names[trainer->settings.method], "note", note ? note : "");
    if (!metadata) return hr_fail(HR_INVALID, "the note is not UTF-8");
    hr_bundle state = {0};
    hr_status status = save(trainer, &state, metadata, path);
    hr_bundle_clear(&state);
    json_decref(metadata);
    return status;
}

typedef struct loading {
    hr_buffer *file;
    hr_bundle saved, state;
    json_t *metadata;
    hr_progress progress;
} loading;

static const char *text_of(const loading *l, const char *key) {
    const char *text = json_string_value(json_object_get(l->metadata, key));
    return text ? text : "";
}

static hr_status number_of(const loading *l, const char *key, int64_t highest,
                           int64_t *out_number) {
    return hr_parse_integer(text_of(l, key), 0, highest, out_number) == HR_OK
               ? HR_OK
               : hr_fail_in(HR_BAD_FILE, "'%s' is '%s'", key, text_of(l, key));
}

static hr_status read_metadata(const hr_trainer *t, loading *l) {
    int64_t version, sum;
    if (strcmp(text_of(l, "content"), format_name) != 0)
        return hr_fail(HR_BAD_FILE, "the file is safetensors, but not a checkpoint");
    HR_TRY(number_of(l, "version", INT64_MAX, &version));
    if (version > VERSION)
        return hr_fail(HR_UNSUPPORTED,
                       "the checkpoint has format version %" PRId64
                       ", and needs a later headrace: this one reads up to version %d",
                       version, VERSION);
    if (version == 0)
        return hr_fail(HR_BAD_FILE, "the checkpoint has format version 0, which never existed");
    for (int i = 0; i < HR_COUNT_OF(number_fields);
         i++) /* counters keep room to grow; the seed is first */
        HR_TRY(number_of(l, number_fields[i].key, i ? INT64_MAX / 2 : INT64_MAX,
                         number_in(&l->progress, i)));
    HR_TRY(number_of(l, "checksum", UINT32_MAX, &sum));
    if (sum != checksum(&l->saved))
        return hr_fail(HR_BAD_FILE, "the checkpoint is corrupt: its checksum does not match");
    const char *method = hr_method_names[t->settings.method];
    if (strcmp(text_of(l, "optimizer"), method) != 0)
        return hr_fail(HR_INVALID, "the checkpoint's optimizer is %s; expected %s",
                       text_of(l, "optimizer"), method);
    if (l->progress.pending_batches >= t->settings.accumulate)
        return hr_fail(HR_INVALID,
                       "the checkpoint has accumulated %" PRId64
                       " batches; expected fewer than %" PRId64,
                       l->progress.pending_batches, t->settings.accumulate);
    return HR_OK;
}

static bool is_frozen(const hr_trainer *t, size_t entry) {
    return entry < t->trainee.parameter_count && !t->trainee.parameters[entry].changes;
}

static hr_status check_tensors(const hr_trainer *t, const loading *l) {
    for (size_t i = 0; i < l->state.count; i++) {
        const char *name = l->state.entries[i].name;
        const hr_tensor *own = l->state.entries[i].tensor,
                        *saved = hr_map_get_text(&l->saved.by_name, name);
        if (!saved)
            return hr_fail(HR_INVALID,
                           "the checkpoint lacks '%s': it is of another model, or other parameters "
                           "were frozen",
                           name);
        if (saved->dtype != HR_F32 || !hr_shape_equal(&saved->shape, &own->shape))
            return hr_fail(HR_INVALID, "the checkpoint's '%s' is %s%s; expected f32%s", name,
                           hr_dtype_name(saved->dtype), hr_shape_show(&saved->shape).text,
                           hr_shape_show(&own->shape).text);
        /* Frozen parameters are constants of the graphs. */
        if (is_frozen(t, i) && memcmp(own->data, saved->data, hr_tensor_bytes(own)) != 0)
            return hr_fail(HR_INVALID, "'%s' is frozen, but has other values in the checkpoint",
                           name);
    }
    for (size_t i = 0; i < l->saved.count; i++)
        if (!hr_map_get_text(&l->state.by_name, l->saved.entries[i].name))
            return hr_fail(HR_INVALID, "the checkpoint has '%s', and this trainer has not",
                           l->saved.entries[i].name);
    return HR_OK;
}

/* Leaves alone the pages that are zeros on both sides, so that they take no memory. */
static void copy_changes(char *to, const char *from, size_t bytes) {
    enum { PAGE = 4096 };
    for (size_t done = 0; done < bytes; done += PAGE) {
        size_t part = bytes - done < PAGE ? bytes - done : PAGE;
        if (memcmp(to + done, from + done, part) != 0) memcpy(to + done, from + done, part);
    }
}

static hr_status load(hr_trainer *t, loading *l, char **out_note) {
    HR_TRY(hr_safetensors_view(&l->saved, l->file, &l->metadata));
    HR_TRY(read_metadata(t, l));
    HR_TRY(list_state(t, &l->progress, &l->state));
    HR_TRY(check_tensors(t, l));
    if (out_note && !(*out_note = hr_copy_text(text_of(l, "note"), strlen(text_of(l, "note")))))
        return HR_NO_MEMORY;
    for (size_t i = 0; i < l->state.count; i++) {
        const hr_tensor *own = l->state.entries[i].tensor,
                        *saved = hr_map_get_text(&l->saved.by_name, l->state.entries[i].name);
        copy_changes(own->data, saved->data, hr_tensor_bytes(own));
        hr_buffer_drop_pages(l->file, saved->data, hr_tensor_bytes(own));
    }
    hr_store_find_moments(&t->store);
    t->progress = l->progress;
    t->gradient_norm = t->gradient_scale = NAN;
    return HR_OK;
}

hr_status hr_checkpoint_load(hr_trainer *trainer, const char *path, char **out_note) {
    loading l = {0};
    HR_TRY(hr_buffer_map(path, &l.file));
    hr_status status = load(trainer, &l, out_note);
    hr_bundle_clear(&l.saved);
    hr_bundle_clear(&l.state);
    json_decref(l.metadata);
    hr_buffer_release(l.file);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s", path);
}
