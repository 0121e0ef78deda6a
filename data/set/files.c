/* Which array of a file, or column of a table, goes to which column of the data set. */
#include <ctype.h>
#include <unistd.h>

#include "set/dataset.h"

typedef struct array_file {
    const char *path;
    const char *key; /* of FILE:ARRAY, or NULL */
    const hr_bundle *bundle;
} array_file;

/* -1 if there is none. */
static int find_array(const array_file *file, const char *name) {
    for (size_t i = 0; i < hr_bundle_count(file->bundle); i++)
        if (strcmp(name, hr_bundle_name(file->bundle, i)) == 0) return (int)i;
    return -1;
}

static int find_offsets(const array_file *file, int entry, size_t level) {
    hrd_shown name = {""};
    hrd_append(&name, "%s.lod%zu", hr_bundle_name(file->bundle, (size_t)entry), level);
    return find_array(file, name.text);
}

static bool names_offsets(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && strncmp(dot, ".lod", strlen(".lod")) == 0 &&
           isdigit((unsigned char)dot[strlen(".lod")]);
}

/* The array that the source names; or else the only one, offsets and `other` aside; or -1. */
static int find_meant_array(const array_file *file, int other) {
    if (file->key) return find_array(file, file->key);
    int found = -1;
    for (int i = 0; i < (int)hr_bundle_count(file->bundle); i++) {
        if (i == other || names_offsets(hr_bundle_name(file->bundle, (size_t)i))) continue;
        if (found >= 0) return -1;
        found = i;
    }
    return found;
}

/* "arr_1" is the second array of numpy.savez(path, x, y). */
static const char *const label_keys[] = {"labels", "label", "y", "Y", "targets", "target", "arr_1"};

static int find_labels(const hr_dataset *data, const array_file *file) {
    for (size_t i = 0; i < COUNT_OF(label_keys); i++) {
        bool is_input = false;
        for (size_t input = 0; input < data->inputs.count; input++)
            is_input |= strcmp(label_keys[i], hr_port_name(data->columns[input].target.port)) == 0;
        if (!is_input && find_array(file, label_keys[i]) >= 0)
            return find_array(file, label_keys[i]);
    }
    return -1;
}

/* A member that is meant but cannot be read must not be passed over for another. */
static hr_status check_meant_members(const hr_dataset *data, const array_file *file,
                                     bool wants_inputs, bool wants_labels) {
    if (file->key) return hrd_check_not_skipped(file->bundle, file->key, file->path);
    for (size_t i = 0; wants_inputs && i < data->inputs.count; i++)
        TRY(hrd_check_not_skipped(file->bundle, hr_port_name(data->columns[i].target.port),
                                  file->path));
    for (size_t i = 0; wants_labels && i < COUNT_OF(label_keys); i++) {
        if (find_array(file, label_keys[i]) >= 0) break;
        TRY(hrd_check_not_skipped(file->bundle, label_keys[i], file->path));
    }
    return HR_OK;
}

/* The offsets of NAME are NAME.lod0, NAME.lod1 and so on, as `run` writes them. */
static hr_status read_sequences(data_column *column, const array_file *file, int entry,
                                hr_tensor **levels) {
    const hr_port *port = column->target.port;
    const int64_t *offsets[MAX_LOD_LEVELS];
    size_t counts[MAX_LOD_LEVELS], depth = 0;
    for (int found; depth < MAX_LOD_LEVELS && (found = find_offsets(file, entry, depth)) >= 0;
         depth++) {
        levels[depth] = hr_tensor_retain(hr_bundle_tensor(file->bundle, (size_t)found));
        TRY(hrd_convert_input(&levels[depth], HR_I64, port, column->origin));
        TRY(hrd_change_type(&levels[depth], HR_I64));
        offsets[depth] = hr_tensor_data(levels[depth]);
        counts[depth] = (size_t)hr_tensor_count(levels[depth]);
    }
    if (depth && hr_tensor_set_lod(column->array, depth, offsets, counts) != HR_OK)
        return hrd_reject("the offsets of %s: %s", column->origin, hr_last_error());
    if (hr_tensor_lod_levels(column->array)) column->sequences = hr_tensor_retain(column->array);
    if (column->sequences || !hr_port_lod_levels(port)) return HR_OK;
    return hrd_reject("input '%s' holds sequences: give a .npz with their rows as '%s' and their "
                      "offsets as '%s.lod0'",
                      hr_port_name(port), hr_port_name(port), hr_port_name(port));
}

hr_status hrd_fill_column(data_column *column, hr_tensor *array, const char *path,
                          const char *part) {
    if (column->kind != COLUMN_ABSENT)
        return hrd_fail(HR_INVALID, "'%s' is given twice, by %s and by %s",
                        hr_port_name(column->target.port), column->origin, path);
    if (hr_tensor_kind(array) != HR_DENSE)
        return hrd_reject("'%s' of %s is not a dense tensor", part, path);
    if (!(column->origin = hrd_format("%s%s%s", path, *part ? ":" : "", part))) return HR_NO_MEMORY;
    column->array = hr_tensor_retain(array);
    column->kind = hr_tensor_rank(array) ? COLUMN_ROWS : COLUMN_SHARED;
    return hrd_change_type(&column->array, hr_tensor_dtype(array));
}

static hr_status fill_from_entry(data_column *column, const array_file *file, int entry) {
    if (entry < 0)
        return hrd_reject("%s holds %s; choose the array for '%s' as %s:ARRAY", file->path,
                          hrd_show_names(file->bundle).text, hr_port_name(column->target.port),
                          file->path);
    TRY(hrd_fill_column(column, hr_bundle_tensor(file->bundle, (size_t)entry), file->path,
                        hr_bundle_name(file->bundle, (size_t)entry)));
    hr_tensor *levels[MAX_LOD_LEVELS] = {0};
    hr_status status = read_sequences(column, file, entry, levels);
    for (size_t i = 0; i < MAX_LOD_LEVELS; i++) hr_tensor_release(levels[i]);
    return status;
}

static hr_status fill_inputs(hr_dataset *data, const array_file *file, int index, int labels) {
    bool has_named = false;
    for (size_t i = 0; !file->key && i < data->inputs.count; i++) {
        int entry = find_array(file, hr_port_name(data->columns[i].target.port));
        if (entry < 0 || (index >= 0 && i != (size_t)index)) continue;
        TRY(fill_from_entry(&data->columns[i], file, entry));
        has_named = true;
    }
    if (has_named) return HR_OK;
    int entry = find_meant_array(file, labels);
    if (entry < 0 && index < 0 && data->inputs.count > 1)
        return hrd_reject("%s holds %s; the model takes %s", file->path,
                          hrd_show_names(file->bundle).text, hrd_show_inputs(data->inputs).text);
    size_t place = (size_t)index;
    if (index < 0) TRY(hrd_sole_input(data->inputs, file->path, &place));
    return fill_from_entry(&data->columns[place], file, entry);
}

/* The option `labels`, unless that is a file; or NULL. Validation data follows the training data.
 */
static const char *named_labels(const hr_dataset *data) {
    const char *labels = data->options.labels;
    if (!labels && data->training) labels = data->training->options.labels;
    return labels && access(labels, F_OK) != 0 && hrd_file_length(labels) == strlen(labels) ? labels
                                                                                            : NULL;
}

static bool lacks_labels(const hr_dataset *data) {
    return has_labels(data) && labels_of(data)->kind == COLUMN_ABSENT;
}

static hr_status read_arrays(hr_dataset *data, const array_file *file, int index) {
    const char *name = named_labels(data);
    TRY(check_meant_members(data, file, true, lacks_labels(data) && !data->options.labels));
    if (name) TRY(hrd_check_not_skipped(file->bundle, name, file->path));
    bool is_named = name && find_array(file, name) >= 0;
    int labels = is_named ? find_array(file, name) : file->key ? -1 : find_labels(data, file);
    if (hr_bundle_count(file->bundle) == 1) labels = -1;
    TRY(fill_inputs(data, file, index, labels));
    if (labels < 0 || !lacks_labels(data) || (data->options.labels && !is_named)) return HR_OK;
    return fill_from_entry(labels_of(data), file, labels);
}

hr_status hrd_read_bundle(hr_dataset *data, const hr_bundle *bundle) {
    return read_arrays(data, &(array_file){"the data", NULL, bundle}, -1);
}

static hr_status take_labels(hr_dataset *data, const hrd_table *table) {
    label_values labels = {0};
    hr_status status = hrd_take_labels(table, &labels);
    if (status == HR_OK) status = hrd_set_labels(data, &labels, NULL, table->path);
    hrd_labels_clear(&labels);
    return status;
}

static hr_status read_table(hr_dataset *data, hrd_table *table, const char *columns, int index) {
    size_t place = (size_t)index;
    if (index < 0) TRY(hrd_sole_input(data->inputs, table->path, &place));
    data_column *column = &data->columns[place];
    const char *name = named_labels(data);
    bool is_last = data->options.sources.count == 1;
    if (lacks_labels(data) && (name || (is_last && !data->options.labels &&
                                        !hr_port_is_optional(labels_of(data)->target.port)))) {
        TRY(hrd_find_label_column(table, column->target.port, name, has_loss(data, "cross_entropy"),
                                  &data->options));
        TRY(take_labels(data, table));
    }
    hr_tensor *features;
    const char *input = hr_port_name(column->target.port);
    TRY(hrd_take_features(table, column->target.port, columns,
                          json_object_get(data->table_columns, input), &data->options, &features));
    if (!data->table_columns) data->table_columns = json_object();
    json_object_set_new(data->table_columns, input, hrd_feature_names(table));
    hr_status status = hrd_fill_column(column, features, table->path, "");
    hr_tensor_release(features);
    column->identifiers = hrd_identifier_checksum(table);
    return status;
}

/* The caller frees the path. */
static hr_status split_key(const char *source, array_file *file, char **out_path) {
    size_t length = hrd_file_length(source);
    *out_path = hrd_format("%.*s", (int)length, source);
    *file = (array_file){*out_path, source[length] ? source + length + 1 : NULL};
    return *out_path ? HR_OK : HR_NO_MEMORY;
}

hr_status hrd_read_file_source(hr_dataset *data, const char *source, int index) {
    array_file file;
    char *path;
    TRY(split_key(source, &file, &path));
    hrd_table table;
    hr_bundle *bundle;
    hr_status status = hrd_open_data_file(path, &data->options, &table, &bundle);
    file.bundle = bundle;
    if (status == HR_OK)
        status =
            bundle ? read_arrays(data, &file, index) : read_table(data, &table, file.key, index);
    hrd_table_clear(&table);
    hr_bundle_release(bundle);
    free(path);
    return status;
}

static hr_status read_label_arrays(hr_dataset *data, array_file file) {
    hr_bundle *bundle;
    TRY(hr_bundle_load(file.path, &bundle));
    file.bundle = bundle;
    int entry = find_meant_array(&file, -1);
    hr_status status = check_meant_members(data, &file, false, true);
    if (status == HR_OK)
        status = fill_from_entry(labels_of(data), &file,
                                 entry < 0 && !file.key ? find_labels(data, &file) : entry);
    hr_bundle_release(bundle);
    return status;
}

/* A list of numbers, or else of names. */
static hr_status read_json_labels(hr_dataset *data, const char *text, const char *path,
                                  label_values *labels) {
    TRY(hrd_read_classes(text, path, &labels->names));
    TRY(hr_tensor_create(HR_F64, 1, &(int64_t){(int64_t)labels->names.count}, &labels->numbers));
    for (size_t i = 0; labels->numbers && i < labels->names.count; i++)
        if (!hrd_parse_cell(labels->names.items[i], '.',
                            (double *)hr_tensor_data(labels->numbers) + i))
            hrd_replace(&labels->numbers, NULL);
    return hrd_set_labels(data, labels, NULL, path);
}

static size_t input_rows(const hr_dataset *data) {
    for (size_t i = 0; i < data->inputs.count; i++)
        if (data->columns[i].kind == COLUMN_ROWS) return hrd_sample_count(&data->columns[i]);
    return 0;
}

static hr_status read_label_table(hr_dataset *data, const char *text, const char *columns,
                                  hrd_table *table) {
    TRY(hrd_table_split(table, text));
    TRY(hrd_table_survey(table, &data->options, input_rows(data)));
    TRY(hrd_choose_label_columns(table, labels_of(data)->target.port, columns));
    labels_of(data)->identifiers = hrd_identifier_checksum(table);
    return take_labels(data, table);
}

hr_status hrd_read_label_source(hr_dataset *data) {
    array_file file;
    char *path, *text = NULL;
    TRY(split_key(data->options.labels, &file, &path));
    hrd_table table = {path};
    label_values labels = {0};
    hr_status status = hr_text_load(path, &text);
    if (status == HR_BAD_FILE)
        status = read_label_arrays(data, file);
    else if (status == HR_OK)
        status = hrd_is_meant_as_json(text, path) ? read_json_labels(data, text, path, &labels)
                                                  : read_label_table(data, text, file.key, &table);
    hrd_labels_clear(&labels);
    hrd_table_clear(&table);
    hr_text_release(text);
    free(path);
    return status;
}
