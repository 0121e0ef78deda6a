/* Which array of a file goes to which column. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/parts.h"
#include "text.h"
#include "values.h"

typedef struct array_file {
    char *path;
    const char *key; /* of FILE:ARRAY, or NULL */
    hr_bundle *bundle;
} array_file;

static array_file open_arrays(const char *source) {
    array_file file = {format_text("%s", source)};
    char *colon = access(source, F_OK) == 0 ? NULL : strchr(file.path, ':');
    for (; colon && !file.key; colon = strchr(colon + 1, ':')) {
        *colon = '\0';
        if (access(file.path, F_OK) == 0)
            file.key = colon + 1;
        else
            *colon = ':';
    }
    file.bundle = load_arrays(file.path);
    return file;
}

static void close_arrays(array_file *file) {
    hr_bundle_release(file->bundle);
    free(file->path);
}

/* -1 if there is none. */
static int find_array(const array_file *file, const char *name) {
    for (size_t i = 0; i < hr_bundle_count(file->bundle); i++)
        if (strcmp(name, hr_bundle_name(file->bundle, i)) == 0) return (int)i;
    return -1;
}

static int find_offsets(const array_file *file, int entry, size_t level) {
    char *name = format_text("%s.lod%zu", hr_bundle_name(file->bundle, (size_t)entry), level);
    int found = find_array(file, name);
    free(name);
    return found;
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

static int find_labels(const dataset *data, const array_file *file) {
    /* "arr_1" is the second array of numpy.savez(path, x, y). */
    static const char *const names[] = {"labels", "label", "y", "Y", "targets", "target", "arr_1"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool is_input = false;
        for (size_t input = 0; input < data->input_count; input++)
            is_input |= strcmp(names[i], hr_port_name(data->columns[input].port)) == 0;
        if (!is_input && find_array(file, names[i]) >= 0) return find_array(file, names[i]);
    }
    return -1;
}

/* The offsets of NAME are NAME.lod0, NAME.lod1 and so on, as `run` writes them. */
static void read_sequences(data_column *column, const array_file *file, int entry) {
    hr_tensor *levels[MAX_LOD_LEVELS];
    const int64_t *offsets[MAX_LOD_LEVELS];
    size_t counts[MAX_LOD_LEVELS], depth = 0;
    for (int found; depth < MAX_LOD_LEVELS && (found = find_offsets(file, entry, depth)) >= 0;
         depth++) {
        hr_tensor *given = hr_tensor_retain(hr_bundle_tensor(file->bundle, (size_t)found));
        levels[depth] = convert_input(given, HR_I64, column->port, column->origin);
        offsets[depth] = hr_tensor_data(levels[depth]);
        counts[depth] = (size_t)hr_tensor_count(levels[depth]);
    }
    const char *name = hr_port_name(column->port);
    if (!depth && hr_port_lod_levels(column->port))
        fail("input '%s' holds sequences: give a .npz with their rows as '%s' and their offsets as "
             "'%s.lod0'",
             name, name, name);
    if (!depth) return;
    if (hr_tensor_set_lod(column->array, depth, offsets, counts) != HR_OK)
        fail("the offsets of %s: %s", column->origin, hr_last_error());
    column->sequences = hr_tensor_retain(column->array);
    while (depth) hr_tensor_release(levels[--depth]);
}

static void fill_column(data_column *column, const array_file *file, int entry) {
    if (entry < 0)
        fail("%s holds %s; choose the array for '%s' as %s:ARRAY", file->path,
             show_names(file->bundle), hr_port_name(column->port), file->path);
    if (column->kind != COLUMN_ABSENT)
        fail_usage("'%s' is given twice, by %s and by %s", hr_port_name(column->port),
                   column->origin, file->path);
    const char *name = hr_bundle_name(file->bundle, (size_t)entry);
    column->origin = format_text("%s%s%s", file->path, *name ? ":" : "", name);
    column->array = hr_tensor_retain(hr_bundle_tensor(file->bundle, (size_t)entry));
    column->kind = hr_tensor_rank(column->array) ? COLUMN_ROWS : COLUMN_SHARED;
    read_sequences(column, file, entry);
}

/* Returns whether any array is named after an input, or after input `index`. */
static bool fill_named_inputs(dataset *data, const array_file *file, int index) {
    bool has_any = false;
    for (size_t i = 0; i < data->input_count; i++) {
        int entry = find_array(file, hr_port_name(data->columns[i].port));
        if (entry < 0 || (index >= 0 && i != (size_t)index)) continue;
        fill_column(&data->columns[i], file, entry);
        has_any = true;
    }
    return has_any;
}

void read_arrays(dataset *data, const data_request *request, const char *source, int index) {
    array_file file = open_arrays(source);
    int labels = file.key ? -1 : find_labels(data, &file);
    bool is_named = request->labels && access(request->labels, F_OK) != 0 &&
                    find_array(&file, request->labels) >= 0;
    if (is_named) labels = find_array(&file, request->labels);
    if (hr_bundle_count(file.bundle) == 1) labels = -1;

    if (file.key || !fill_named_inputs(data, &file, index)) {
        int entry = find_meant_array(&file, labels);
        if (entry < 0 && index < 0 && data->input_count > 1)
            fail("%s holds %s; the model takes %s", file.path, show_names(file.bundle),
                 show_inputs(request->model));
        fill_column(&data->columns[index < 0 ? sole_input(request->model, source) : (size_t)index],
                    &file, entry);
    }
    if (labels >= 0 && has_labels(data) && (is_named || !request->labels) &&
        data->columns[data->input_count].kind == COLUMN_ABSENT)
        fill_column(&data->columns[data->input_count], &file, labels);
    close_arrays(&file);
}

/* Every tensor file has a control character among its first bytes. So has UTF-16, after its
 * mark. */
static bool is_text_file(const char *path) {
    unsigned char start[16];
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    size_t size = fread(start, 1, sizeof start, file);
    fclose(file);
    if (size >= 2 && (!memcmp(start, "\xef\xbb", 2) || !memcmp(start, "\xff\xfe", 2) ||
                      !memcmp(start, "\xfe\xff", 2)))
        return true;
    for (size_t i = 0; i < size; i++)
        if (iscntrl(start[i]) && !isspace(start[i])) return false;
    return true;
}

static hr_tensor *read_numbers(const char *path) {
    label_list lines = read_labels(path);
    hr_tensor *numbers;
    require(hr_tensor_create(HR_F64, 1, &(int64_t){(int64_t)lines.count}, &numbers));
    double *values = hr_tensor_data(numbers);
    for (size_t i = 0; i < lines.count; i++) {
        char *end;
        values[i] = strtod(lines.names[i], &end);
        if (end == lines.names[i] || *end)
            fail("line %zu of %s is '%.40s'; expected one number on each line", i + 1, path,
                 lines.names[i]);
    }
    free_labels(&lines);
    return numbers;
}

void read_label_source(dataset *data, const char *source) {
    data_column *column = &data->columns[data->input_count];
    if (is_text_file(source)) {
        *column = (data_column){COLUMN_ROWS, column->port, format_text("%s", source),
                                read_numbers(source)};
        return;
    }
    array_file file = open_arrays(source);
    int entry = find_meant_array(&file, -1);
    fill_column(column, &file, entry < 0 && !file.key ? find_labels(data, &file) : entry);
    close_arrays(&file);
}
