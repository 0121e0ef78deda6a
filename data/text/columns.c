#include "text/columns.h"

#include <strings.h>
#include <sys/stat.h>
#include <zlib.h>

#include "common/numbers.h"
#include "common/tensors.h"

static const char *const index_names[] = {"id", "index", "idx", "row", "#", "no", "no.", NULL};
/* The likeliest first. */
static const char *const label_names[] = {"labels",   "label",   "targets", "target", "class",
                                          "category", "species", "y",       NULL};
static const char *const other_names[] = {"name",      "class_name", "classes",  "file", "filename",
                                          "file_name", "image",      "image_id", "path", NULL};

bool hrd_is_heading(const char *cell) {
    bool may_be_class = strcasecmp(cell, "y") == 0 || strcasecmp(cell, "no") == 0;
    return !may_be_class && (hrd_is_one_of(cell, index_names) || hrd_is_one_of(cell, label_names) ||
                             hrd_is_one_of(cell, other_names));
}

/* A web page or a Git LFS pointer is text too, and the reader of tensors names those. */
static bool has_values(const hrd_table *table) {
    size_t first = table->row_count - 1;
    const char *cell = table->cells + table->rows[first].offset;
    for (size_t i = 0; i < table->rows[first].count; i++, cell += strlen(cell) + 1)
        if (hrd_parse_cell(cell, '.', &(double){0}) || hrd_parse_cell(cell, ',', &(double){0}))
            return true;
    return false;
}

hr_status hrd_open_data_file(const char *path, const hr_data_options *options, hrd_table *table,
                             hr_bundle **out_bundle) {
    *table = (hrd_table){path};
    *out_bundle = NULL;
    if (hrd_unreadable_format(path)) return hrd_read_image(path, &(hrd_image){0});
    struct stat facts;
    char *text;
    hr_status status =
        stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? hr_text_load(path, &text) : HR_BAD_FILE;
    if (status == HR_BAD_FILE) return hr_bundle_load(path, out_bundle);
    TRY(status);
    status = hrd_table_split(table, text);
    hr_text_release(text);
    TRY(status);
    if (table->row_count && has_values(table)) return hrd_table_survey(table, options, 0);
    status = hr_bundle_load(path, out_bundle);
    if (status != HR_BAD_FILE || !table->row_count) return status;
    return hrd_reject("%s; it is no table either, as its last row, on line %zu, holds no number",
                      hr_last_error(), table->rows[table->row_count - 1].line);
}

static size_t count_role(const hrd_table *table, column_role role) {
    size_t count = 0;
    for (size_t i = 0; i < table->width; i++) count += table->columns[i].role == role;
    return count;
}

/* NULL if there is none. */
static table_column *first_of_role(const hrd_table *table, column_role role) {
    for (size_t i = 0; i < table->width; i++)
        if (table->columns[i].role == role) return &table->columns[i];
    return NULL;
}

static table_column *last_feature(const hrd_table *table) {
    size_t i = table->width - 1;
    while (i && table->columns[i].role != ROLE_FEATURE) i--;
    return &table->columns[i];
}

static bool holds_text(const hrd_table *table, const table_column *column) {
    return 2 * column->numbers < table->row_count - column->blanks;
}

static hrd_shown show_column(const hrd_table *table, const table_column *column) {
    hrd_shown shown = {""};
    if (column->name && *column->name)
        hrd_append(&shown, "'%.40s'", column->name);
    else
        hrd_append(&shown, "%td", column - table->columns + 1);
    return shown;
}

/* The values to a sample, or 0 if that is open. */
static size_t sample_width(const hr_port *port) {
    double width = hr_port_rank(port) > 0;
    for (int axis = 1; axis < hr_port_rank(port); axis++)
        width *= hr_port_dim(port, axis) > 0 ? (double)hr_port_dim(port, axis) : 0;
    return width < INT32_MAX ? (size_t)width : 0;
}

static bool is_named_as_index(const table_column *column) {
    return column->name && (!*column->name || hrd_is_one_of(column->name, index_names) ||
                            strncmp(column->name, "Unnamed: ", strlen("Unnamed: ")) == 0);
}

/* Such as PassengerId, which may be a feature too, as user_id is. */
static bool may_be_index(const hrd_table *table, const table_column *column) {
    size_t length = column->name ? strlen(column->name) : 0;
    return (column->counts_up && table->row_count > 2) ||
           (length > 2 && (strcmp(column->name + length - 2, "Id") == 0 ||
                           strcmp(column->name + length - 2, "ID") == 0 ||
                           strcasecmp(column->name + length - 3, "_id") == 0));
}

/* `needed` is how many columns must stay, or 0 if that is open. */
static void ignore_index(hrd_table *table, size_t needed) {
    size_t left = count_role(table, ROLE_FEATURE);
    table_column *column = table->columns;
    for (; column < table->columns + table->width && left > 1; column++) {
        /* Further on, a blank heading is no sign of an index. */
        if (column->role != ROLE_FEATURE || !is_named_as_index(column) ||
            (!*column->name && column != table->columns))
            continue;
        column->role = ROLE_IGNORED;
        left--;
    }
    if (needed && count_role(table, ROLE_FEATURE) > needed &&
        may_be_index(table, column = first_of_role(table, ROLE_FEATURE)))
        column->role = ROLE_IGNORED;
}

/* `likely` is the place to try first. */
static table_column *find_named(const hrd_table *table, const char *name, size_t likely) {
    for (size_t i = 0; name && i < table->width; i++) {
        table_column *column = &table->columns[(likely + i) % table->width];
        if (column->name && strcasecmp(name, column->name) == 0) return column;
    }
    return NULL;
}

static table_column *find_column(const hrd_table *table, const char *name) {
    if (find_named(table, name, 0)) return find_named(table, name, 0);
    if (strcmp(name, "first") == 0) return table->columns;
    if (strcmp(name, "last") == 0) return &table->columns[table->width - 1];
    int64_t number;
    bool is_place =
        parse_integers(name, "", &number, 1) == 1 && number > 0 && (size_t)number <= table->width;
    return is_place ? &table->columns[number - 1] : NULL;
}

/* Places count from 1. */
static hr_status mark_listed(hrd_table *table, const char *names, column_role role) {
    bool is_one_name = find_column(table, names) != NULL;
    for (size_t place = 1; names; place++) {
        hrd_shown name = {""};
        size_t length = is_one_name ? strlen(names) : strcspn(names, ",");
        hrd_append(&name, "%.*s", (int)length, names);
        table_column *column = find_column(table, name.text);
        if (!column)
            return hrd_reject("'%s' is no file, and no column of %s", name.text, table->path);
        if (column->place)
            return hrd_fail(HR_INVALID, "column '%s' of %s is listed twice", name.text,
                            table->path);
        column->role = role;
        column->place = place;
        names = names[length] ? names + length + 1 : NULL;
    }
    return HR_OK;
}

/* Returns whether the table has them all, and then makes them its only features. */
static bool mark_known(hrd_table *table, const json_t *known) {
    size_t count = 0, likely = 0;
    for (; count < json_array_size(known); count++) {
        table_column *column =
            find_named(table, json_string_value(json_array_get(known, count)), likely);
        if (!column || column->place || column->role == ROLE_LABEL) break;
        column->place = count + 1;
        likely = (size_t)(column - table->columns) + 1;
    }
    bool has_all = count > 0 && count == json_array_size(known);
    for (table_column *column = table->columns; column < table->columns + table->width; column++) {
        if (column->role == ROLE_LABEL) continue;
        if (has_all) column->role = column->place ? ROLE_FEATURE : ROLE_IGNORED;
        if (!has_all) column->place = 0;
    }
    return has_all;
}

/* By its name, or as the only one of text. NULL if there is none. */
static table_column *find_evident_labels(const hrd_table *table) {
    table_column *end = table->columns + table->width, *text = NULL;
    for (const char *const *name = label_names; *name; name++)
        for (table_column *column = table->columns; column < end; column++)
            if (column->role == ROLE_FEATURE && column->name && !strcasecmp(*name, column->name))
                return column;
    for (table_column *column = table->columns; column < end; column++) {
        if (column->role != ROLE_FEATURE || !holds_text(table, column)) continue;
        if (text) return NULL;
        text = column;
    }
    return text;
}

hr_status hrd_find_label_column(hrd_table *table, const hr_port *port, const char *names,
                                bool are_classes, const hr_data_options *options) {
    if (names) return mark_listed(table, names, ROLE_LABEL);
    size_t width = sample_width(port);
    ignore_index(table, width ? width + 1 : 0);
    size_t count = count_role(table, ROLE_FEATURE);
    table_column *column = count > width && count > 1 ? find_evident_labels(table) : NULL;
    if (!column && are_classes && width && count == width + 1) {
        table_column *first = first_of_role(table, ROLE_FEATURE), *last = last_feature(table);
        bool is_first = first->wholes == table->row_count,
             is_last = last->wholes == table->row_count;
        if (is_first != is_last) column = is_first ? first : last;
    }
    if (!column)
        return hrd_fail(HR_INVALID,
                        "which of the %zu columns of %s holds the labels? Give --labels with its "
                        "name, its number, first or last, or with a file",
                        table->width, table->path);
    column->role = ROLE_LABEL;
    hrd_notice(options, "column %s of %s is taken as the labels", show_column(table, column).text,
               table->path);
    return HR_OK;
}

hr_status hrd_choose_label_columns(hrd_table *table, const hr_port *port, const char *names) {
    if (names) return mark_listed(table, names, ROLE_LABEL);
    size_t width = sample_width(port);
    ignore_index(table, count_role(table, ROLE_FEATURE) == 2 ? width == 1 : width * (width > 1));
    table_column *column =
        count_role(table, ROLE_FEATURE) != width ? find_evident_labels(table) : NULL;
    const table_column *first = first_of_role(table, ROLE_FEATURE);
    if (!first || (first->name && hrd_is_one_of(first->name, index_names)))
        return hrd_reject("%s has an index, but no labels", table->path);
    if (column) column->role = ROLE_LABEL;
    for (size_t i = 0; !column && i < table->width; i++)
        if (table->columns[i].role == ROLE_FEATURE) table->columns[i].role = ROLE_LABEL;
    return HR_OK;
}

static hr_status read_row(const hrd_table *table, const table_row *row, column_role role,
                          double *values) {
    const char *const *cells = hrd_table_cells(table, row);
    for (size_t i = 0, next = 0; i < table->width; i++) {
        const table_column *column = &table->columns[i];
        if (column->role != role) continue;
        double *value = values + (column->place ? column->place - 1 : next++);
        if (!hrd_parse_cell(cells[i], table->decimal_mark, value))
            return hrd_reject("line %zu of %s has '%.40s' in column %s; expected a number",
                              row->line, table->path, cells[i], show_column(table, column).text);
    }
    return HR_OK;
}

/* The tensor is stored after a failure too. */
static hr_status read_numbers(const hrd_table *table, column_role role, const input_shape *shape,
                              hr_tensor **tensor) {
    size_t count = count_role(table, role);
    TRY(hr_tensor_create(HR_F64, shape->rank, shape->dims, tensor));
    for (size_t i = 0; i < table->row_count; i++)
        TRY(read_row(table, &table->rows[i], role, (double *)hr_tensor_data(*tensor) + i * count));
    return HR_OK;
}

static hr_status choose_features(hrd_table *table, const hr_port *port, const char *names,
                                 const hr_data_options *options) {
    for (size_t i = 0; names && i < table->width; i++)
        if (table->columns[i].role == ROLE_FEATURE) table->columns[i].role = ROLE_IGNORED;
    if (names) return mark_listed(table, names, ROLE_FEATURE);
    size_t width = sample_width(port);
    ignore_index(table, 0);
    table_column *labels =
        count_role(table, ROLE_FEATURE) > (width ? width : 1) && !first_of_role(table, ROLE_LABEL)
            ? find_evident_labels(table)
            : NULL;
    if (labels) {
        labels->role = ROLE_IGNORED;
        hrd_notice(options, "column %s of %s is taken for labels, and left out",
                   show_column(table, labels).text, table->path);
    }
    ignore_index(table, width);
    return HR_OK;
}

hr_status hrd_take_features(hrd_table *table, const hr_port *port, const char *names,
                            const json_t *known, const hr_data_options *options,
                            hr_tensor **out_tensor) {
    if (names || !mark_known(table, known)) TRY(choose_features(table, port, names, options));
    size_t count = count_role(table, ROLE_FEATURE), width = sample_width(port);
    input_shape shape = {2, {(int64_t)table->row_count, (int64_t)count}};
    if (count == width)
        shape = declared_shape(port);
    else if (width && hr_port_rank(port) == 2)
        return hrd_reject("input '%s' takes %s, but %s has %zu columns of features; %s",
                          hr_port_name(port), hrd_show_port(port).text, table->path, count,
                          count < width
                              ? "is one missing, empty, or taken for an index or labels?"
                              : "remove the others, or to train, list them as FILE:a,b,c");
    shape.dims[0] = (int64_t)table->row_count;
    hr_tensor *tensor = NULL;
    hr_status status = read_numbers(table, ROLE_FEATURE, &shape, &tensor);
    if (status == HR_OK) status = hrd_convert_input(&tensor, input_dtype(port), port, table->path);
    if (status == HR_OK)
        *out_tensor = tensor;
    else
        hr_tensor_release(tensor);
    return status;
}

json_t *hrd_feature_names(const hrd_table *table) {
    json_t *names = table->columns->name ? json_array() : NULL;
    for (size_t i = count_role(table, ROLE_FEATURE); i > 0; i--)
        json_array_append_new(names, json_null());
    for (size_t i = 0, next = 0; names && i < table->width; i++) {
        const table_column *column = &table->columns[i];
        if (column->role == ROLE_FEATURE)
            json_array_set_new(names, column->place ? column->place - 1 : next++,
                               json_string(column->name));
    }
    return names;
}

hr_status hrd_take_labels(const hrd_table *table, label_values *labels) {
    size_t count = count_role(table, ROLE_LABEL);
    const table_column *column = first_of_role(table, ROLE_LABEL);
    if (count != 1 || !holds_text(table, column))
        return read_numbers(
            table, ROLE_LABEL,
            &(input_shape){1 + (count != 1), {(int64_t)table->row_count, (int64_t)count}},
            &labels->numbers);
    for (const table_row *row = table->rows; row < table->rows + table->row_count; row++) {
        const char *name = hrd_table_cells(table, row)[column - table->columns];
        if (!*name) return hrd_reject("line %zu of %s has no label", row->line, table->path);
        TRY(hrd_texts_add(&labels->names, name));
    }
    return HR_OK;
}

void hrd_labels_clear(label_values *labels) {
    hr_tensor_release(labels->numbers);
    hrd_texts_clear(&labels->names);
}

uint32_t hrd_identifier_checksum(const hrd_table *table) {
    uLong checksum = 0;
    for (size_t i = 0; i < table->width && !checksum; i++) {
        const table_column *column = &table->columns[i];
        if (column->role != ROLE_IGNORED || !column->name || !strcasestr(column->name, "id"))
            continue;
        for (const table_row *row = table->rows; row < table->rows + table->row_count; row++) {
            const char *cell = hrd_table_cells(table, row)[i];
            checksum = crc32_z(checksum, (const Bytef *)cell, strlen(cell) + 1);
        }
    }
    return (uint32_t)checksum;
}
