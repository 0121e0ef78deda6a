/* From text to cells, through libcsv, and from a cell to a number. */
#include <csv.h>
#include <ctype.h>
#include <strings.h>

#include "common/numbers.h"
#include "text/table.h"

/* No character that text has, for a table of one column. */
enum { NO_SEPARATOR = 1, SAMPLED_ROWS = 64, LONGEST_NUMBER = 400 };

static const char no_break_space[] = "\xc2\xa0";

typedef struct splitting {
    hrd_table *table;
    table_row row;
    size_t cell_count;
    hr_status status;
} splitting;

/* The length of the space that `text` starts with, or 0. */
static size_t space_at(const char *text, size_t size) {
    if (size >= 1 && (*text == ' ' || *text == '\t')) return 1;
    return size >= 2 && memcmp(text, no_break_space, 2) == 0 ? 2 : 0;
}

static void add_cell(void *content, size_t size, void *user) {
    splitting *work = user;
    hrd_table *table = work->table;
    const char *text = content;
    for (size_t space; (space = space_at(text, size)); size -= space) text += space;
    while (size && space_at(text + size - 1, 1)) size--;
    while (size >= 2 && space_at(text + size - 2, 2) == 2) size -= 2;
    if (work->status != HR_OK || (!size && table->separator == ' ')) return;
    work->status = hrd_reserve((void *)&table->cells, &table->capacity, table->size + size + 1, 1);
    if (work->status != HR_OK) return;
    if (size) memcpy(table->cells + table->size, text, size);
    table->cells[table->size + size] = '\0';
    table->size += size + 1;
    work->cell_count++;
    if (size) work->row.count = work->cell_count;
}

static void add_row(int ending, void *user) {
    splitting *work = user;
    hrd_table *table = work->table;
    if (work->status == HR_OK && work->row.count)
        work->status = hrd_reserve((void *)&table->rows, &table->row_capacity, table->row_count + 1,
                                   sizeof(table_row));
    if (work->status == HR_OK && work->row.count) table->rows[table->row_count++] = work->row;
    work->row = (table_row){table->size, 0, work->row.line};
    work->cell_count = 0;
}

static hr_status split_at(hrd_table *table, const char *text, char separator, size_t first_line,
                          size_t most_rows) {
    table->separator = separator;
    table->size = table->row_count = 0;
    splitting work = {table, {.line = first_line}};
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_delim(&parser, (unsigned char)separator);
    for (; *text && work.status == HR_OK && table->row_count < most_rows; work.row.line++) {
        size_t length = strcspn(text, "\r\n");
        length += strncmp(text + length, "\r\n", 2) == 0 ? 2 : text[length] != '\0';
        if (csv_parse(&parser, text, length, add_cell, add_row, &work) != length)
            work.status = hrd_fail(HR_NO_MEMORY, "out of memory");
        text += length;
    }
    csv_fini(&parser, add_cell, add_row, &work);
    csv_free(&parser);
    return work.status;
}

/* Names hold spaces too, so a space separates only where a row starts with a number or a file. */
static bool starts_with_value(const hrd_table *table, const table_row *row) {
    const char *cell = table->cells + row->offset, *dot = strrchr(cell, '.');
    return hrd_parse_cell(cell, '.', &(double){0}) || (dot && dot[1]);
}

/* Titles and a header come first, so the later rows of the sample decide. */
static bool is_well_split(const hrd_table *table) {
    size_t split = 0, first = table->row_count / 2;
    for (const table_row *row = table->rows + first; row < table->rows + table->row_count; row++)
        split += row->count > 1 && (table->separator != ' ' || starts_with_value(table, row));
    return 4 * split > 3 * (table->row_count - first);
}

hr_status hrd_table_split(hrd_table *table, const char *text) {
    /* Excel's way to state the separator. */
    const char *stated = text + (*text == '"');
    if (strncasecmp(stated, "sep=", strlen("sep=")) == 0 && stated[strlen("sep=")])
        return split_at(table, text + strcspn(text, "\r\n"), stated[strlen("sep=")], 1, SIZE_MAX);
    for (const char *separator = "\t;|, "; *separator; separator++) {
        TRY(split_at(table, text, *separator, 1, SAMPLED_ROWS));
        if (table->row_count && is_well_split(table))
            return split_at(table, text, *separator, 1, SIZE_MAX);
    }
    /* A spreadsheet may end each line with the separators of empty columns. */
    const char *end = text + strcspn(text, "\r\n");
    bool has_empty_columns = end > text && strchr(",;", end[-1]);
    return split_at(table, text, has_empty_columns ? end[-1] : (char)NO_SEPARATOR, 1, SIZE_MAX);
}

void hrd_table_clear(hrd_table *table) {
    free(table->cells);
    free(table->rows);
    free(table->columns);
    free((void *)table->split);
    *table = (hrd_table){0};
}

const char *const *hrd_table_cells(const hrd_table *table, const table_row *row) {
    const char *cell = table->cells + row->offset;
    for (size_t i = 0; i < table->width; i++) {
        table->split[i] = i < row->count ? cell : "";
        if (i < row->count) cell += strlen(cell) + 1;
    }
    return table->split;
}

bool hrd_is_one_of(const char *name, const char *const *words) {
    while (name && *words && strcasecmp(name, *words) != 0) words++;
    return name && *words;
}

/* The length of the mark between thousands that `text` starts with, or 0. */
static size_t group_mark_at(const char *text, char decimal_mark) {
    const char *const marks[] = {decimal_mark == '.' ? "," : ".", " ", "'", no_break_space,
                                 "\xe2\x80\xaf"};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        size_t length = strlen(marks[i]);
        if (strncmp(text, marks[i], length) == 0 && strspn(text + length, "0123456789") == 3)
            return length;
    }
    return 0;
}

/* Copies the number as C spells it. */
static void respell(const char *cell, char decimal_mark, char *plain) {
    static const char minus[] = "\xe2\x88\x92";
    if (strncmp(cell, minus, strlen(minus)) == 0) {
        *plain++ = '-';
        cell += strlen(minus);
    } else if (*cell == '-' || *cell == '+') {
        *plain++ = *cell++;
    }
    size_t digits = strspn(cell, "0123456789");
    for (bool may_group = digits >= 1 && digits <= 3 && *cell != '0'; may_group; digits = 3) {
        plain = mempcpy(plain, cell, digits);
        cell += digits;
        size_t mark = group_mark_at(cell, decimal_mark);
        cell += mark;
        may_group = mark > 0;
    }
    /* A point is out of place in a number with a decimal comma. */
    for (; *cell; cell++)
        *plain++ = (char)(*cell == decimal_mark ? '.' : *cell == '.' ? '?' : *cell);
    *plain = '\0';
}

bool hrd_parse_cell(const char *cell, char decimal_mark, double *out_number) {
    char plain[LONGEST_NUMBER + 1], *end;
    if (!*cell || strlen(cell) > LONGEST_NUMBER || strpbrk(cell, "xX")) return false;
    if (strcasecmp(cell, "true") == 0 || strcasecmp(cell, "false") == 0) {
        *out_number = tolower((unsigned char)*cell) == 't';
        return true;
    }
    respell(cell, decimal_mark, plain);
    double number = read_number(plain, &end);
    if (end == plain || *end) return false;
    *out_number = number;
    return true;
}
