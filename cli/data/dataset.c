#include <stdlib.h>
#include <sys/stat.h>
#include <zlib.h>

#include "data/parts.h"
#include "text.h"

bool holds_pictures(const char *path) {
    struct stat facts;
    return (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) || is_picture_file(path);
}

static void read_source(dataset *data, const data_request *request, const char *text) {
    int index;
    const char *source = split_source(request->model, text, &index);
    if (!holds_pictures(source)) {
        read_arrays(data, request, source, index);
        return;
    }
    data_column *column =
        &data->columns[index < 0 ? sole_input(request->model, source) : (size_t)index];
    if (column->kind != COLUMN_ABSENT || data->pictures.count)
        fail_usage("%s: pictures can come from one folder, for an input that no file gives",
                   source);
    column->kind = COLUMN_FILES;
    column->origin = format_text("%s", source);
    read_folder(data, request, source);
}

size_t sample_count(const data_column *column) {
    if (!column->sequences) return (size_t)hr_tensor_dims(column->array)[0];
    size_t offsets;
    hr_tensor_lod(column->sequences, 0, &offsets);
    return offsets - 1;
}

size_t sample_of(const data_column *column, size_t element) {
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
static void share_sequences(const dataset *data, data_column *labels) {
    for (size_t i = 0; i < data->input_count && !labels->sequences; i++) {
        hr_tensor *sequences = data->columns[i].sequences;
        if (sequences && (size_t)hr_tensor_dims(sequences)[0] == sample_count(labels))
            labels->sequences = hr_tensor_retain(sequences);
    }
}

/* Arrays that differ in their first size can still be the inputs of one run, to calibrate on. */
static void count_samples(dataset *data) {
    const data_column *first = NULL;
    data->count = 1;
    for (size_t i = 0; i < data->column_count; i++) {
        data_column *column = &data->columns[i];
        if (column->kind == COLUMN_ABSENT || column->kind == COLUMN_SHARED) continue;
        size_t count = column->kind == COLUMN_FILES ? data->pictures.count : sample_count(column);
        if (!count) fail("%s holds no samples", column->origin);
        if (!first) {
            first = column;
            data->count = count;
        }
        if (count == data->count) continue;
        if (i == data->input_count) share_sequences(data, column);
        if (column->sequences && sample_count(column) == data->count) continue;
        if (!data->is_for_calibration || !column->array ||
            !port_accepts(column->port, hr_tensor_rank(column->array),
                          hr_tensor_dims(column->array)))
            fail("%s has %zu samples, but %s has %zu", first->origin, data->count, column->origin,
                 count);
        column->kind = COLUMN_SHARED;
        data->fixed_batch = data->pictures.count ? 1 : data->count;
    }
}

static void check_complete(const dataset *data, const data_request *request) {
    for (size_t i = 0; i < data->input_count; i++) {
        const hr_port *port = data->columns[i].port;
        if (data->columns[i].kind == COLUMN_ABSENT && !hr_port_is_optional(port))
            fail("input '%s' has no data: give NAME=FILE, or a .npz with an array of that name; "
                 "the model takes %s",
                 hr_port_name(port), show_inputs(request->model));
        if (data->columns[i].kind != COLUMN_ABSENT && hr_port_kind(port) != HR_DENSE)
            fail("input '%s' takes %s; samples can be given only for plain tensors",
                 hr_port_name(port), show_port(port));
    }
    if (has_labels(data) && data->columns[data->input_count].kind == COLUMN_ABSENT)
        fail_usage("%s comes with no labels: give --%slabels, or a .npz with an array 'labels'",
                   request->sources[0], request->like ? "val-" : "");
}

dataset load_dataset(const data_request *request) {
    const hr_trainer *trainer = request->trainer;
    dataset data = {request->args, .input_count = hr_model_input_count(request->model),
                    .is_for_calibration = !trainer, .threads = request->threads};
    data.column_count = trainer ? hr_trainer_input_count(trainer) : data.input_count;
    data.columns = allocate(data.column_count, sizeof *data.columns);
    for (size_t i = 0; i < data.column_count; i++)
        data.columns[i].port =
            trainer ? hr_trainer_input(trainer, i) : hr_model_input(request->model, i);
    if (request->labels && !has_labels(&data))
        fail_usage(
            "a loss that is an output takes no labels; give them as one of the model's inputs");

    for (size_t i = 0; i < request->source_count; i++)
        read_source(&data, request, request->sources[i]);
    if (request->labels && data.columns[data.input_count].kind == COLUMN_ABSENT)
        read_label_source(&data, request->labels);
    check_complete(&data, request);
    count_samples(&data);
    for (size_t i = 0; i < data.input_count; i++) {
        data_column *column = &data.columns[i];
        if (column->array)
            fit_input(&data, column, request->like ? &request->like->columns[i] : NULL);
        if (column->kind == COLUMN_STACK)
            data.fixed_batch = 1;
        else if (column->kind != COLUMN_ABSENT && column->kind != COLUMN_SHARED &&
                 !column->sequences && hr_port_rank(column->port) > 0 &&
                 hr_port_dim(column->port, 0) > 0)
            data.fixed_batch = (size_t)hr_port_dim(column->port, 0);
    }
    if (data.count < data.fixed_batch)
        fail("the model takes batches of exactly %zu, but %s has %zu samples", data.fixed_batch,
             request->sources[0], data.count);
    return data;
}

void free_dataset(dataset *data) {
    for (size_t i = 0; i < data->column_count; i++) {
        free(data->columns[i].origin);
        hr_tensor_release(data->columns[i].array);
        hr_tensor_release(data->columns[i].sequences);
    }
    for (size_t i = 0; i < data->pictures.count; i++) free(data->pictures.paths[i]);
    free(data->pictures.paths);
    free(data->columns);
    free_labels(&data->classes);
}

uint32_t dataset_checksum(const dataset *data) {
    uLong checksum = data->pictures.checksum;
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

char *show_sample(const dataset *data, const data_column *column, size_t sample) {
    if (column->kind == COLUMN_FILES) return format_text("%s", data->pictures.paths[sample]);
    return format_text("sample %zu of %s", sample, column->origin);
}
