#include "set/dataset.h"

#include <sys/stat.h>
#include <zlib.h>

static hr_status read_source(hr_dataset *data, const char *text) {
    int index;
    const char *source;
    TRY(hrd_split_source(data->inputs, text, &source, &index));
    struct stat facts;
    if (!(stat(source, &facts) == 0 && S_ISDIR(facts.st_mode)) && !hr_image_probe(source))
        return hrd_read_file_source(data, source, index);
    size_t place = (size_t)index;
    if (index < 0) TRY(hrd_sole_input(data->inputs, source, &place));
    data_column *column = &data->columns[place];
    if (column->kind != COLUMN_ABSENT || data->images.count)
        return hrd_fail(HR_INVALID,
                        "%s: images can come from one folder, for an input that no file gives",
                        source);
    column->kind = COLUMN_FILES;
    if (!(column->origin = hrd_format("%s", source))) return HR_NO_MEMORY;
    return hrd_read_folder(data, source);
}

size_t hrd_sample_count(const data_column *column) {
    if (!column->sequences) return (size_t)hr_tensor_dims(column->array)[0];
    size_t offsets;
    hr_tensor_lod(column->sequences, 0, &offsets);
    return offsets - 1;
}

size_t hrd_sample_of(const data_column *column, size_t element) {
    size_t index = element / row_length(column->array);
    for (size_t level = column->sequences ? hr_tensor_lod_levels(column->sequences) : 0; level--;) {
        size_t count, sequence = 0;
        const int64_t *offsets = hr_tensor_lod(column->sequences, level, &count);
        while ((size_t)offsets[sequence + 1] <= index) sequence++;
        index = sequence;
    }
    return index;
}

/* Labels may be one to a row of a sequence input, as in tagging. */
static void share_sequences(const hr_dataset *data, data_column *labels) {
    for (size_t i = 0; i < data->inputs.count && !labels->sequences; i++) {
        hr_tensor *sequences = data->columns[i].sequences;
        if (sequences && (size_t)hr_tensor_dims(sequences)[0] == hrd_sample_count(labels))
            labels->sequences = hr_tensor_retain(sequences);
    }
}

/* Arrays that differ in their first size can still be the inputs of one run, to calibrate on. */
static hr_status count_samples(hr_dataset *data) {
    const data_column *first = NULL;
    data->count = 1;
    for (size_t i = 0; i < data->column_count; i++) {
        data_column *column = &data->columns[i];
        if (column->kind == COLUMN_ABSENT || column->kind == COLUMN_SHARED) continue;
        size_t count = column->kind == COLUMN_FILES ? data->images.count : hrd_sample_count(column);
        if (!count) return hrd_reject("%s holds no samples", column->origin);
        if (!first) {
            first = column;
            data->count = count;
        }
        if (count == data->count && first->identifiers && column->identifiers &&
            first->identifiers != column->identifiers)
            return hrd_reject("%s and %s list other ids, or in another order; sort both by them",
                              first->origin, column->origin);
        if (count == data->count) continue;
        if (i == data->inputs.count) share_sequences(data, column);
        if (column->sequences && hrd_sample_count(column) == data->count) continue;
        if (data->trainer_facts || !column->array ||
            !hrd_port_accepts(column->target.port, hr_tensor_rank(column->array),
                              hr_tensor_dims(column->array)))
            return hrd_reject("%s has %zu samples, but %s has %zu", first->origin, data->count,
                              column->origin, count);
        column->kind = COLUMN_SHARED;
        data->fixed_batch = data->images.count ? 1 : data->count;
    }
    return HR_OK;
}

static const char *first_source(const hr_dataset *data) {
    return data->options.sources.count ? data->options.sources.items[0] : "the data";
}

static hr_status check_complete(const hr_dataset *data) {
    for (size_t i = 0; i < data->column_count; i++) {
        const hr_port *port = data->columns[i].target.port;
        bool is_missing = data->columns[i].kind == COLUMN_ABSENT && !hr_port_is_optional(port);
        if (is_missing && i == data->inputs.count)
            return hrd_fail(HR_INVALID,
                            "%s comes with no labels: give --%slabels, or a .npz with an array "
                            "'labels'",
                            first_source(data), data->training ? "val-" : "");
        if (is_missing)
            return hrd_reject("input '%s' has no data: give NAME=FILE, or a .npz with an array of "
                              "that name; the model takes %s",
                              hr_port_name(port), hrd_show_inputs(data->inputs).text);
        if (data->columns[i].kind != COLUMN_ABSENT && hr_port_kind(port) != HR_DENSE)
            return hrd_reject("input '%s' takes %s; samples can be given only for dense tensors",
                              hr_port_name(port), hrd_show_port(port).text);
    }
    return HR_OK;
}

static hr_status fit_inputs(hr_dataset *data) {
    bool has_images = false;
    for (size_t i = 0; i < data->inputs.count; i++) {
        data_column *column = &data->columns[i];
        const hr_port *port = column->target.port;
        if (column->kind == COLUMN_ABSENT) continue;
        TRY(hrd_fit_input(data, column, data->training ? &data->training->columns[i] : NULL));
        has_images |= holds_images(column);
        if (column->kind == COLUMN_STACK)
            data->fixed_batch = 1;
        else if (column->kind != COLUMN_SHARED && !column->sequences && hr_port_rank(port) > 0 &&
                 hr_port_dim(port, 0) > 0)
            data->fixed_batch = (size_t)hr_port_dim(port, 0);
    }
    if (data->options.augmentation.changes && !has_images && !data->training)
        return hrd_fail(HR_INVALID, "--augment needs image files, or images as an array of bytes");
    if (data->trainer_facts && data->count < data->fixed_batch)
        return hrd_reject("the model takes batches of exactly %zu, but %s has %zu samples",
                          data->fixed_batch, first_source(data), data->count);
    return HR_OK;
}

static hr_status describe_trainer(hr_dataset *data, const hr_trainer *trainer) {
    char *text;
    json_t *facts;
    TRY(hrd_parse_description(hr_trainer_describe(trainer, &text), &text, &facts));
    json_decref(data->trainer_facts);
    data->trainer_facts = facts;
    size_t count = hr_trainer_input_count(trainer);
    data->inputs =
        (hrd_inputs){NULL, trainer, count - json_is_string(json_object_get(facts, "labels"))};
    return HR_OK;
}

static hr_status count_threads(hr_dataset *data) {
    char *text;
    json_t *library;
    TRY(hrd_parse_description(hr_library_describe(&text), &text, &library));
    int available = (int)json_integer_value(json_object_get(library, "threads"));
    json_decref(library);
    data->threads = data->options.threads ? (int)data->options.threads : available;
    data->spare_threads = available > data->threads ? available - data->threads : 0;
    return HR_OK;
}

static hr_status fill(hr_dataset *data, const hr_model *model, const hr_trainer *trainer,
                      const hr_bundle *arrays) {
    data->inputs = hrd_model_inputs(model);
    if (trainer) TRY(describe_trainer(data, trainer));
    TRY(count_threads(data));
    TRY(hrd_read_metadata(model, PREPARATION_KEY, &data->stored));
    if (data->training)
        data->table_columns = json_deep_copy(data->training->table_columns);
    else
        TRY(hrd_read_metadata(model, COLUMNS_KEY, &data->table_columns));
    TRY(hrd_read_model_classes(model, &data->model_classes));
    size_t count = trainer ? hr_trainer_input_count(trainer) : data->inputs.count;
    if (!(data->columns = hrd_alloc(count, sizeof *data->columns))) return HR_NO_MEMORY;
    data->column_count = count;
    REQUIRE(!data->training || data->training->column_count == count);
    for (size_t i = 0; i < count; i++) data->columns[i].target.port = hrd_input(data->inputs, i);
    if (data->options.labels && !has_labels(data))
        return hrd_fail(HR_INVALID,
                        "this loss takes no labels; if the model computes it, give them "
                        "as one of the model's inputs");

    if (arrays) TRY(hrd_read_bundle(data, arrays));
    for (size_t i = 0; i < data->options.sources.count; i++)
        TRY(read_source(data, data->options.sources.items[i]));
    if (data->options.labels && labels_of(data)->kind == COLUMN_ABSENT)
        TRY(hrd_read_label_source(data));
    TRY(check_complete(data));
    TRY(count_samples(data));
    return fit_inputs(data);
}

hr_status hr_dataset_open(const hr_model *model, const hr_trainer *trainer,
                          const hr_data_options *options, const hr_bundle *arrays,
                          const hr_dataset *training, hr_dataset **out_dataset) {
    REQUIRE(model && out_dataset);
    hr_dataset *data = hrd_alloc(1, sizeof *data);
    if (!data) return HR_NO_MEMORY;
    data->training = training;
    hr_status status = hrd_options_copy(options, &data->options);
    if (status == HR_OK) status = fill(data, model, trainer, arrays);
    data->training = NULL;
    if (status == HR_OK)
        *out_dataset = data;
    else
        hr_dataset_release(data);
    return status;
}

void hr_dataset_release(hr_dataset *data) {
    if (!data) return;
    hrd_drop_prefetch(data);
    for (size_t i = 0; i < data->column_count; i++) {
        free(data->columns[i].origin);
        hr_tensor_release(data->columns[i].array);
        hr_tensor_release(data->columns[i].sequences);
    }
    for (size_t i = 0; i < data->images.count; i++) free(data->images.files[i].path);
    free(data->images.files);
    free(data->columns);
    hrd_texts_clear(&data->classes.names);
    hrd_texts_clear(&data->model_classes);
    json_decref(data->trainer_facts);
    json_decref(data->stored);
    json_decref(data->table_columns);
    hrd_options_clear(&data->options);
    free(data);
}

hr_status hr_dataset_attach(hr_dataset *data, const hr_trainer *trainer) {
    REQUIRE(data && data->trainer_facts && trainer);
    REQUIRE(hr_trainer_input_count(trainer) == data->column_count);
    TRY(describe_trainer(data, trainer));
    for (size_t i = 0; i < data->column_count; i++)
        data->columns[i].target.port = hr_trainer_input(trainer, i);
    if (has_labels(data) && labels_of(data)->kind != COLUMN_ABSENT) TRY(hrd_fit_labels(data));
    data->is_attached = true;
    return HR_OK;
}

size_t hr_dataset_count(const hr_dataset *data) {
    return data->count;
}

size_t hr_dataset_fixed_batch(const hr_dataset *data) {
    return data->fixed_batch;
}

const hr_classes *hr_dataset_classes(const hr_dataset *data) {
    return &data->classes;
}

uint32_t hr_dataset_checksum(const hr_dataset *data) {
    uLong checksum = 0;
    for (size_t i = 0; i < data->images.count; i++) {
        hrd_shown identity = {""};
        hrd_append(&identity, "%s/%jd", data->images.files[i].inner_path,
                   (intmax_t)data->images.files[i].size);
        checksum = crc32_z(checksum, (const Bytef *)identity.text, strlen(identity.text));
    }
    for (const data_column *column = data->columns; column < data->columns + data->column_count;
         column++) {
        if (column->array && tensor_bytes(column->array))
            checksum =
                crc32_z(checksum, hr_tensor_data(column->array), tensor_bytes(column->array));
        for (size_t level = 0; column->sequences && level < hr_tensor_lod_levels(column->sequences);
             level++) {
            size_t count;
            const int64_t *offsets = hr_tensor_lod(column->sequences, level, &count);
            checksum = crc32_z(checksum, (const Bytef *)offsets, count * sizeof *offsets);
        }
    }
    return (uint32_t)checksum;
}

hrd_shown hrd_show_sample(const hr_dataset *data, const data_column *column, size_t sample) {
    hrd_shown shown = {""};
    if (column->kind == COLUMN_FILES)
        hrd_append(&shown, "%s", data->images.files[sample].path);
    else
        hrd_append(&shown, "sample %zu of %s", sample, column->origin);
    return shown;
}

const char *hr_dataset_sample_name(hr_dataset *data, size_t sample) {
    const data_column *column = data->columns, *end = data->columns + data->column_count;
    while (column < end && !column->origin) column++;
    if (column == end || sample >= data->count) return NULL;
    data->sample_name = hrd_show_sample(data, column, sample);
    return data->sample_name.text;
}
