#include "text/classes.h"

#include <stdio.h>
#include <strings.h>

#include "common/numbers.h"
#include "text/columns.h"

hr_status hrd_add_name(hrd_texts *names, const char *name) {
    char *printable;
    TRY(hr_text_escape(name, &printable));
    hr_status status = hrd_texts_add(names, printable);
    hr_text_release(printable);
    return status;
}

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

/* Lines may begin with a bracket too, as a vocabulary's "[PAD]" does. */
bool hrd_is_meant_as_json(const char *text, const char *path) {
    char opening[2], quote[2];
    if (has_extension(path, ".json") || sscanf(text, " %1[[{] %1[\"]", opening, quote) == 2)
        return true;
    json_t *root = json_loads(text, 0, NULL);
    json_decref(root);
    return root != NULL;
}

/* An entry is a name, a number, or a list that ends with a name, as ["n01440764", "tench"] does. */
static hr_status add_json_name(const json_t *entries, size_t index, const char *path,
                               hrd_texts *names) {
    char text[32];
    snprintf(text, sizeof text, "%zu", index);
    const json_t *entry =
        json_is_array(entries) ? json_array_get(entries, index) : json_object_get(entries, text);
    if (json_is_number(entry)) {
        text[json_dumpb(entry, text, sizeof text - 1, JSON_ENCODE_ANY) % sizeof text] = '\0';
        return hrd_texts_add(names, text);
    }
    if (json_is_array(entry)) entry = json_array_get(entry, json_array_size(entry) - 1);
    if (json_is_string(entry)) return hrd_add_name(names, json_string_value(entry));
    return hrd_reject("%s has no label for class %zu; expected a JSON list of names, or an object "
                      "with the keys \"0\", \"1\" and so on",
                      path, index);
}

/* Takes `root`. */
static hr_status add_json_names(json_t *root, const char *path, hrd_texts *names) {
    const json_t *of_transformers = json_object_get(root, "id2label");
    const json_t *entries = of_transformers ? of_transformers : root;
    size_t count = json_is_array(entries) ? json_array_size(entries) : json_object_size(entries);
    hr_status status = HR_OK;
    for (size_t i = 0; i < count && status == HR_OK; i++)
        status = add_json_name(entries, i, path, names);
    json_decref(root);
    return status;
}

/* Spaces at the end of a line are dropped, and so are empty lines at the end. */
static hr_status add_lines(const char *text, hrd_texts *names) {
    size_t kept = 0;
    while (*text) {
        size_t length = strcspn(text, "\r\n"), end = length;
        while (end && strchr(" \t", text[end - 1])) end--;
        char *line = hrd_format("%.*s", (int)end, text);
        hr_status status = line ? hrd_add_name(names, line) : HR_NO_MEMORY;
        free(line);
        TRY(status);
        if (end) kept = names->count;
        text += length + (strncmp(text + length, "\r\n", 2) == 0 ? 2 : text[length] != '\0');
    }
    while (names->count > kept) free(names->items[--names->count]);
    return HR_OK;
}

/* Stores each row's name at the place that the numbers of a column give, if they number the rows
 * from 0 in any order. */
static bool place_by_number(const hrd_table *table, size_t numbers, size_t names,
                            const char **placed) {
    memset((void *)placed, 0, table->row_count * sizeof *placed);
    for (const table_row *row = table->rows; row < table->rows + table->row_count; row++) {
        const char *const *cells = hrd_table_cells(table, row);
        int64_t number;
        if (parse_integers(cells[numbers], "", &number, 1) != 1 ||
            (size_t)number >= table->row_count || placed[number])
            return false;
        placed[number] = cells[names];
    }
    return true;
}

/* Higher for a heading that is likelier to stand over the names; 0 for any other. */
static size_t heading_rank(const char *heading) {
    static const char *const headings[] = {"category",   "class",        "label", "label_name",
                                           "class_name", "display_name", "name"};
    for (size_t i = 0; heading && i < COUNT_OF(headings); i++)
        if (strcasecmp(heading, headings[i]) == 0) return i + 1;
    return 0;
}

/* Of several columns of text, the names are in the one with the best heading, or else the last.
 * Adds nothing unless it is a table of class numbers and names, or `is_csv` and of names alone. */
static hr_status add_table(hrd_table *table, bool is_csv, hrd_texts *names) {
    if (table->row_count < 2 || table->separator == ' ' ||
        hrd_table_survey(table, hrd_options_or_defaults(NULL), 0) != HR_OK)
        return HR_OK;
    size_t name = table->width, texts = 0;
    for (size_t i = 0; i < table->width; i++) {
        const table_column *column = &table->columns[i];
        if (column->role == ROLE_IGNORED || column->wholes == table->row_count) continue;
        if (!texts++ || heading_rank(column->name) >= heading_rank(table->columns[name].name))
            name = i;
    }
    const char **placed = hrd_alloc(table->row_count, sizeof *placed);
    if (!placed) return HR_NO_MEMORY;
    bool is_placed = false;
    for (size_t i = 0; texts && i < table->width && !is_placed; i++)
        is_placed = i != name && place_by_number(table, i, name, placed);
    size_t count = is_placed || (is_csv && texts == 1) ? table->row_count : 0;
    hr_status status = HR_OK;
    for (size_t i = 0; i < count && status == HR_OK; i++)
        status = hrd_add_name(names, is_placed ? placed[i]
                                               : hrd_table_cells(table, &table->rows[i])[name]);
    free((void *)placed);
    return status;
}

hr_status hrd_read_classes(const char *text, const char *path, hrd_texts *names) {
    if (hrd_is_meant_as_json(text, path)) {
        json_error_t error;
        json_t *root = json_loads(text, 0, &error);
        if (!root)
            return hrd_reject("%s is not valid JSON: line %d: %s", path, error.line, error.text);
        TRY(add_json_names(root, path, names));
    } else {
        hrd_table table = {path};
        hr_status status = hrd_table_split(&table, text);
        if (status == HR_OK)
            status = add_table(&table, has_extension(path, ".csv") || has_extension(path, ".tsv"),
                               names);
        hrd_table_clear(&table);
        TRY(status);
        if (!names->count) TRY(add_lines(text, names));
    }
    return names->count ? HR_OK : hrd_reject("%s holds no labels; expected one on each line", path);
}

hr_status hrd_read_model_classes(const hr_model *model, hrd_texts *names) {
    json_t *stored;
    TRY(hrd_read_metadata(model, CLASSES_KEY, &stored));
    return add_json_names(stored, "the model's metadata", names);
}

/* Of the file if `path` is given. */
static hr_status create_classes(const char *path, const hr_model *model, hr_classes **out_classes) {
    char *text = NULL;
    if (path) TRY(hr_text_load(path, &text));
    hr_classes *classes = hrd_alloc(1, sizeof *classes);
    hr_status status = !classes ? HR_NO_MEMORY
                       : path   ? hrd_read_classes(text, path, &classes->names)
                                : hrd_read_model_classes(model, &classes->names);
    hr_text_release(text);
    if (status == HR_OK)
        *out_classes = classes;
    else
        hr_classes_release(classes);
    return status;
}

hr_status hr_classes_load(const char *path, hr_classes **out_classes) {
    REQUIRE(path && out_classes);
    return create_classes(path, NULL, out_classes);
}

hr_status hr_classes_of_model(const hr_model *model, hr_classes **out_classes) {
    REQUIRE(model && out_classes);
    return create_classes(NULL, model, out_classes);
}

void hr_classes_release(hr_classes *classes) {
    if (classes) hrd_texts_clear(&classes->names);
    free(classes);
}

size_t hr_classes_count(const hr_classes *classes) {
    return classes ? classes->names.count : 0;
}

const char *hr_classes_name(const hr_classes *classes, size_t index) {
    return index < hr_classes_count(classes) ? classes->names.items[index] : NULL;
}
