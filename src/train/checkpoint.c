/* Checkpoints, in the format that docs/reference/checkpoints.md describes. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <zlib.h>

#include "base/integer.h"
#include "base/parse.h"
#include "formats/tensors/safetensors.h"
#include "train/trainer.h"

enum { VERSION = 2 };

static const char format_name[] = "headrace-checkpoint";

typedef struct number_field {
    const char *key;
    size_t offset; /* in hr_progress */
    int since;     /* the version */
    bool is_real;
} number_field;

static const number_field number_fields[] = {
    {"seed", offsetof(hr_progress, seed), 1},
    {"batches", offsetof(hr_progress, batches), 1},
    {"updates", offsetof(hr_progress, updates), 1},
    {"pending_batches", offsetof(hr_progress, pending_batches), 1},
    {"pending_labels", offsetof(hr_progress, pending_labels), 1, true},
    {"validations", offsetof(hr_progress, validations), 2},
    {"stale_validations", offsetof(hr_progress, stale_validations), 2},
    {"best_loss", offsetof(hr_progress, best_loss), 2, true}};

static void *number_in(hr_progress *progress, const number_field *field) {
    return (char *)progress + field->offset;
}

/* What a file of some version holds, as views of the trainer's own memory. */
typedef struct listing {
    const hr_trainer *trainer;
    int version;
    const hr_bundle *saved; /* when loading */
    hr_bundle state;
} listing;

static const char *name_in_file(const listing *l, const hr_parameter *parameter) {
    return l->version == 1 ? parameter->file_name : parameter->name;
}

/* Version 1 lists every parameter, but some single numbers were then taken for constants. */
static bool is_listed(const listing *l, const hr_parameter *parameter) {
    if (l->version > 1) return parameter->changes;
    return hr_shape_count(&parameter->tensor->shape) > 1 ||
           hr_map_get_text(&l->saved->by_name, parameter->file_name);
}

static hr_status list_array(listing *l, const char *prefix, float *array, bool has_all) {
    const hr_trainee *trainee = &l->trainer->trainee;
    for (size_t i = 0; array && i < trainee->parameter_count; i++) {
        const hr_parameter *parameter = &trainee->parameters[i];
        if (!is_listed(l, parameter) || !(has_all || hr_parameter_is_trained(parameter))) continue;
        const char *name =
            hr_pool_format(&l->state.names, "%s%s", prefix, name_in_file(l, parameter));
        if (!name) return HR_NO_MEMORY;
        hr_tensor *view;
        HR_TRY(hr_parameter_wrap(parameter, array, &view));
        hr_status status = hr_bundle_append(&l->state, name, strlen(name), view);
        hr_tensor_release(view);
        HR_TRY(status);
    }
    return HR_OK;
}

static hr_status list_state(listing *l, const hr_progress *progress) {
    const hr_parameter_arrays *arrays = &l->trainer->arrays;
    HR_TRY(list_array(l, "", arrays->values, true));
    HR_TRY(list_array(l, "first_moment/", arrays->moments[0], false));
    HR_TRY(list_array(l, "second_moment/", arrays->moments[1], false));
    HR_TRY(list_array(l, "accumulated/", progress->pending_batches ? arrays->accumulated : NULL,
                      false));
    return list_array(l, "best/", progress->validations ? arrays->best : NULL, true);
}

static uint32_t crc_of(const hr_tensor *tensor) {
    return (uint32_t)crc32_z(0, tensor->data, hr_tensor_bytes(tensor));
}

/* A sum, so that the order of the tensors does not matter. */
static int64_t checksum(const hr_bundle *bundle) {
    uint32_t sum = 0;
    for (size_t i = 0; i < bundle->count; i++) sum += crc_of(bundle->entries[i].tensor);
    return sum;
}

static uint32_t crc_of_stored(const hr_tensor *tensor) {
    uint32_t crc = crc_of(tensor);
    hr_buffer_drop_pages(tensor->buffer, tensor->data, hr_tensor_bytes(tensor));
    return crc;
}

/* Of the frozen parameters and the quantized weights, which a checkpoint leaves out. */
static int64_t frozen_checksum(const hr_trainee *trainee) {
    uint32_t sum = 0;
    for (size_t i = 0; i < trainee->parameter_count; i++)
        if (!trainee->parameters[i].changes) sum += crc_of_stored(trainee->parameters[i].tensor);
    for (const hr_value *value = trainee->graph->newest_value; value; value = value->older)
        if (value->tensor.data && !value->producer && value->tensor.shape.rank > 1 &&
            (value->tensor.dtype == HR_U8 || value->tensor.dtype == HR_I8))
            sum += crc_of_stored(&value->tensor);
    return sum;
}

static bool put_number(json_t *metadata, const char *key, int64_t number) {
    return json_object_set_new(metadata, key, json_sprintf("%" PRId64, number)) == 0;
}

/* Jansson writes a point whatever the locale, and all digits. */
static bool put_real(json_t *metadata, const char *key, double number) {
    if (fabs(number) < 1e15 && number == floor(number))
        return put_number(metadata, key, (int64_t)number);
    char text[64];
    json_t *real = json_real(number);
    size_t length = json_dumpb(real, text, sizeof text, JSON_ENCODE_ANY);
    json_decref(real);
    return length && json_object_set_new(metadata, key, json_stringn(text, length)) == 0;
}

static hr_status save(listing *l, json_t *metadata, const char *path) {
    hr_progress progress = l->trainer->progress;
    HR_TRY(list_state(l, &progress));
    bool has_room = put_number(metadata, "version", VERSION) &&
                    put_number(metadata, "checksum", checksum(&l->state)) &&
                    put_number(metadata, "frozen_checksum", frozen_checksum(&l->trainer->trainee));
    for (const number_field *f = number_fields; f < number_fields + HR_COUNT_OF(number_fields); f++)
        has_room &= f->is_real ? put_real(metadata, f->key, *(double *)number_in(&progress, f))
                               : put_number(metadata, f->key, *(int64_t *)number_in(&progress, f));
    return has_room ? hr_safetensors_write(&l->state, metadata, path)
                    : hr_fail(HR_NO_MEMORY, "out of memory while writing JSON");
}

hr_status hr_checkpoint_save(const hr_trainer *trainer, const char *path, const char *note) {
    json_t *metadata =
        json_pack("{ss ss ss}", "content", format_name, "optimizer",
                  hr_method_names[trainer->settings.method], "note", note ? note : "");
    if (!metadata) return hr_fail(HR_INVALID, "the note is not UTF-8");
    listing l = {trainer, VERSION};
    hr_status status = save(&l, metadata, path);
    hr_bundle_clear(&l.state);
    json_decref(metadata);
    return status;
}

typedef struct loading {
    hr_buffer *file;
    hr_bundle saved;
    listing own;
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

/* Counters keep room to grow. */
static hr_status read_number(loading *l, const number_field *field) {
    void *number = number_in(&l->progress, field);
    if (!field->is_real)
        return number_of(l, field->key,
                         field->offset == offsetof(hr_progress, seed) ? INT64_MAX : INT64_MAX / 2,
                         number);
    double lowest = field->offset == offsetof(hr_progress, best_loss) ? -DBL_MAX : 0;
    hr_status status = hr_parse_real(text_of(l, field->key), lowest, DBL_MAX, number);
    return status == HR_INVALID
               ? hr_fail_in(HR_BAD_FILE, "'%s' is '%s'", field->key, text_of(l, field->key))
               : status;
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
    l->own.version = (int)version;
    for (int i = 0; i < HR_COUNT_OF(number_fields); i++)
        if (number_fields[i].since <= version) HR_TRY(read_number(l, &number_fields[i]));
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

/* Frozen parameters are constants of the graphs. */
static hr_status check_frozen(const hr_trainer *t, const loading *l) {
    int64_t sum;
    if (l->own.version > 1) {
        HR_TRY(number_of(l, "frozen_checksum", UINT32_MAX, &sum));
        return sum == frozen_checksum(&t->trainee)
                   ? HR_OK
                   : hr_fail(HR_INVALID, "the frozen weights are not those that the checkpoint was "
                                         "trained with: it is of another model");
    }
    for (size_t i = 0; i < t->trainee.parameter_count; i++) {
        const hr_parameter *p = &t->trainee.parameters[i];
        const hr_tensor *saved = hr_map_get_text(&l->saved.by_name, p->file_name);
        if (!p->changes && saved &&
            memcmp(p->tensor->data, saved->data, hr_tensor_bytes(saved)) != 0)
            return hr_fail(HR_INVALID, "'%s' is frozen, but has other values in the checkpoint",
                           p->name);
    }
    return HR_OK;
}

/* The best values are of no use to a trainer that does not keep them. */
static bool is_spare(const hr_trainer *t, const char *name) {
    return !t->arrays.best && strncmp(name, "best/", strlen("best/")) == 0;
}

static hr_status check_tensors(const hr_trainer *t, const loading *l) {
    const hr_bundle *state = &l->own.state;
    for (size_t i = 0; i < state->count; i++) {
        const char *name = state->entries[i].name;
        const hr_tensor *own = state->entries[i].tensor,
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
    }
    HR_TRY(l->own.version == 1 ? check_frozen(t, l) : HR_OK);
    for (size_t i = 0; i < l->saved.count; i++) {
        const char *name = l->saved.entries[i].name;
        if (!hr_map_get_text(&state->by_name, name) && !is_spare(t, name))
            return hr_fail(HR_INVALID, "the checkpoint has '%s', and this trainer has not%s", name,
                           l->own.version == 1 ? "; the option unfreeze makes a parameter of a "
                                                 "constant, and untie of a tied copy"
                                               : "");
    }
    return l->own.version == 1 ? HR_OK : check_frozen(t, l);
}

static bool holds_best(const hr_bundle *saved) {
    for (size_t i = 0; i < saved->count; i++)
        if (strncmp(saved->entries[i].name, "best/", strlen("best/")) == 0) return true;
    return false;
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
    /* A best loss without its values would keep later ones from being kept. */
    if (t->arrays.best && !holds_best(&l->saved))
        l->progress.validations = l->progress.stale_validations = 0;
    HR_TRY(list_state(&l->own, &l->progress));
    HR_TRY(check_tensors(t, l));
    if (out_note && !(*out_note = hr_copy_text(text_of(l, "note"), strlen(text_of(l, "note")))))
        return HR_NO_MEMORY;
    for (size_t i = 0; i < l->own.state.count; i++) {
        const hr_tensor *own = l->own.state.entries[i].tensor,
                        *saved = hr_map_get_text(&l->saved.by_name, l->own.state.entries[i].name);
        copy_changes(own->data, saved->data, hr_tensor_bytes(own));
        hr_buffer_drop_pages(l->file, saved->data, hr_tensor_bytes(own));
    }
    hr_arrays_find_moments(&t->arrays);
    t->progress = l->progress;
    t->gradient_norm = t->gradient_scale = t->latest_rate = NAN;
    t->awaits_gradients = false;
    return HR_OK;
}

hr_status hr_checkpoint_load(hr_trainer *trainer, const char *path, char **out_note) {
    loading l = {.own = {trainer, .saved = &l.saved}};
    HR_TRY(hr_buffer_map(path, &l.file));
    hr_status status = load(trainer, &l, out_note);
    hr_bundle_clear(&l.saved);
    hr_bundle_clear(&l.own.state);
    json_decref(l.metadata);
    hr_buffer_release(l.file);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s", path);
}
