/* Which rows of a table are titles, the header and data, and what its columns hold. */
#include <math.h>

#include "common/numbers.h"
#include "text/columns.h"

static bool is_number(const char *cell) {
    return hrd_parse_cell(cell, '.', &(double){0}) || hrd_parse_cell(cell, ',', &(double){0});
}

static void drop_rows(hrd_table *table, size_t count) {
    table->row_count -= count;
    memmove(table->rows, table->rows + count, table->row_count * sizeof(table_row));
}

/* How many cells most rows have, if there is such a majority (Boyer and Moore's vote). */
static size_t usual_count(const hrd_table *table) {
    size_t count = 0, lead = 0;
    for (size_t i = table->row_count; i-- > 0;) {
        if (!lead && (i || !count)) count = table->rows[i].count;
        if (table->rows[i].count == count)
            lead++;
        else if (lead)
            lead--;
    }
    return count;
}

static bool starts_with_text(const hrd_table *table, const table_row *row) {
    const char *cell = table->cells + row->offset;
    while (!*cell) cell++;
    return !is_number(cell);
}

/* A sample that lacks its last cells is short too, but has numbers. */
static bool is_short_title(const hrd_table *table, const table_row *row, size_t usual) {
    const char *cell = table->cells + row->offset;
    bool has_number = false;
    for (size_t i = 0; i < row->count; i++, cell += strlen(cell) + 1) has_number |= is_number(cell);
    return row->count < usual && !has_number;
}

/* Stores the last of them, which may be the header of R or NumPy. */
static void drop_titles(hrd_table *table, table_row *out_last) {
    size_t usual = usual_count(table), count = 0;
    bool has_numbers = !starts_with_text(table, &table->rows[table->row_count - 1]);
    for (; count + 1 < table->row_count; count++) {
        const table_row *row = &table->rows[count];
        bool is_comment = table->cells[row->offset] == '#' && row->count != usual;
        bool is_above_header =
            usual == 1 && has_numbers && count < 3 && starts_with_text(table, row + 1);
        if (!starts_with_text(table, row) ||
            !(is_short_title(table, row, usual) || is_comment || is_above_header))
            break;
        *out_last = *row;
    }
    drop_rows(table, count);
}

/* 1,234 may be a thousand or more, or about one. Other cells must tell. */
static hr_status choose_decimal_mark(hrd_table *table) {
    table->decimal_mark = '.';
    if (!memchr(table->cells, ',', table->size)) return HR_OK;
    const char *unclear = NULL;
    size_t points = 0, commas = 0, line = 0;
    for (const table_row *row = table->rows; row < table->rows + table->row_count; row++) {
        const char *const *cells = hrd_table_cells(table, row);
        for (size_t i = 0; i < row->count; i++) {
            bool has_point = hrd_parse_cell(cells[i], '.', &(double){0}),
                 has_comma = hrd_parse_cell(cells[i], ',', &(double){0});
            points += has_point && !has_comma;
            commas += has_comma && !has_point;
            if (unclear || !has_point || !has_comma || !strchr(cells[i], ',')) continue;
            unclear = cells[i];
            line = row->line;
        }
    }
    if (commas > points) table->decimal_mark = ',';
    if (!unclear || points || commas) return HR_OK;
    return hrd_reject("line %zu of %s has '%s', whose comma may mark decimals or thousands; save "
                      "the numbers with a decimal point and no other mark",
                      line, table->path, unclear);
}

static void survey_row(hrd_table *table, size_t index, double *previous) {
    const char *const *cells = hrd_table_cells(table, &table->rows[index]);
    for (size_t i = 0; i < table->width; i++) {
        table_column *column = &table->columns[i];
        double number = NAN;
        column->numbers += hrd_parse_cell(cells[i], table->decimal_mark, &number);
        column->wholes += number == floor(number);
        column->blanks += !*cells[i];
        column->counts_up = isnan(previous[i]) && column->numbers == 1 && index <= 1
                                ? number >= 0 && number <= 2
                                : column->counts_up && number == previous[i] + 1;
        previous[i] = number;
    }
}

/* What the first row holds above the columns whose other cells are mostly numbers. */
typedef struct first_row {
    size_t texts, numbers;
    bool counts_from_zero, has_known_name, has_fractions_below;
} first_row;

static first_row examine_first_row(const hrd_table *table) {
    const char *const *cells = hrd_table_cells(table, table->rows);
    first_row first = {.counts_from_zero = true};
    for (size_t i = 0; i < table->width; i++) {
        const table_column *column = &table->columns[i];
        first.has_known_name |= hrd_is_heading(cells[i]);
        if (2 * column->numbers < table->row_count - 1 || !column->numbers) continue;
        if (!is_number(cells[i])) {
            first.texts += *cells[i] || i == 0;
            continue;
        }
        int64_t place = -1;
        /* pandas numbers the columns of an array. */
        first.counts_from_zero &=
            parse_integers(cells[i], "", &place, 1) == 1 && place == (int64_t)first.numbers;
        first.has_fractions_below |= column->wholes < column->numbers;
        first.numbers++;
    }
    return first;
}

static bool is_first_cell_repeated(const hrd_table *table) {
    for (size_t i = 1; i < table->row_count; i++)
        if (strcmp(table->cells + table->rows[0].offset, table->cells + table->rows[i].offset) == 0)
            return true;
    return false;
}

static hr_status find_header(const hrd_table *table, const hr_data_options *options,
                             size_t expected_rows, bool *out_has_header) {
    enum { LEAST_UNCLEAR = 3 };
    *out_has_header = options->header == HEADER_YES;
    if (options->header != HEADER_AUTO || table->row_count < 2) return HR_OK;
    first_row first = examine_first_row(table);
    bool has_spare_row = expected_rows + 1 == table->row_count;
    if (!first.texts && expected_rows == table->row_count && table->width == 1) return HR_OK;
    if (first.texts || !first.numbers) {
        bool is_lone = !first.numbers && !first.texts && has_spare_row;
        *out_has_header =
            first.has_known_name ||
            (first.texts && (first.texts >= first.numbers || first.counts_from_zero)) ||
            (is_lone && !is_first_cell_repeated(table));
        return HR_OK;
    }
    *out_has_header = first.has_known_name && first.counts_from_zero;
    if (*out_has_header || !first.counts_from_zero || expected_rows == table->row_count)
        return HR_OK;
    *out_has_header = first.numbers > 1 ? first.has_fractions_below || has_spare_row
                                        : first.has_fractions_below && has_spare_row;
    if (*out_has_header)
        hrd_notice(options, "the first row of %s numbers its columns; --header no takes it as data",
                   table->path);
    else if (first.numbers >= LEAST_UNCLEAR || has_spare_row)
        return hrd_reject("line %zu of %s counts up from 0, and may be a header or data; give "
                          "--header yes or --header no",
                          table->rows->line, table->path);
    return HR_OK;
}

/* R leaves out the name of the index, and NumPy starts the header as a comment. */
static void name_columns(hrd_table *table, table_row header) {
    const char *first = table->cells + header.offset;
    if (table->separator == ' ' && strcmp(first, "#") == 0 && header.count > table->width) {
        header.offset += strlen("#") + 1;
        header.count--;
    }
    bool is_shifted = header.count + 1 == table->width && *first && table->columns->numbers &&
                      table->columns->wholes == table->columns->numbers;
    const char *const *cells = hrd_table_cells(table, &header);
    for (size_t i = 0; i < table->width; i++)
        table->columns[i].name = !is_shifted ? cells[i] : i ? cells[i - 1] : "";
    if (strncmp(table->columns->name, "# ", 2) == 0) table->columns->name += 2;
}

static hr_status survey_columns(hrd_table *table, const hr_data_options *options,
                                size_t expected_rows, table_row title, double *previous) {
    for (size_t i = 0; i < table->width; i++) previous[i] = NAN;
    for (size_t i = 1; i < table->row_count; i++) survey_row(table, i, previous);
    bool has_header;
    TRY(find_header(table, options, expected_rows, &has_header));
    bool is_title_header = title.count > 1 && !is_number(table->cells + title.offset) &&
                           (title.count + 1 == table->width || title.count == table->width + 1);
    if (has_header) {
        name_columns(table, table->rows[0]);
        drop_rows(table, 1);
        return HR_OK;
    }
    memset(table->columns, 0, table->width * sizeof(table_column));
    for (size_t i = 0; i < table->width; i++) previous[i] = NAN;
    for (size_t i = 0; i < table->row_count; i++) survey_row(table, i, previous);
    if (is_title_header && options->header == HEADER_AUTO) name_columns(table, title);
    return HR_OK;
}

hr_status hrd_table_survey(hrd_table *table, const hr_data_options *options, size_t expected_rows) {
    if (!table->row_count) return hrd_reject("%s is empty", table->path);
    table_row title = {0};
    drop_titles(table, &title);
    size_t usual = usual_count(table);
    table->width = usual > table->rows->count ? usual : table->rows->count;
    for (const table_row *row = table->rows; row < table->rows + table->row_count; row++)
        if (row->count > table->width)
            return hrd_reject("line %zu of %s has %zu cells, where others have %zu", row->line,
                              table->path, row->count, table->width);
    table->columns = hrd_alloc(table->width, sizeof(table_column));
    table->split = hrd_alloc(table->width, sizeof(char *));
    if (!table->columns || !table->split) return HR_NO_MEMORY;
    TRY(choose_decimal_mark(table));
    double *previous = hrd_alloc(table->width, sizeof *previous);
    if (!previous) return HR_NO_MEMORY;
    hr_status status = survey_columns(table, options, expected_rows, title, previous);
    free(previous);
    TRY(status);
    if (!table->row_count) return hrd_reject("%s holds no samples", table->path);
    for (table_column *column = table->columns; column < table->columns + table->width; column++)
        if (column->blanks == table->row_count) column->role = ROLE_IGNORED;
    return HR_OK;
}
