/* Tables of text, as spreadsheets, pandas, R and NumPy save them. */
#ifndef DATA_TEXT_TABLE_H
#define DATA_TEXT_TABLE_H

#include "options.h"

typedef struct table_row {
    size_t offset, count; /* of its cells; blank ones at the end do not count */
    size_t line;
} table_row;

typedef enum column_role { ROLE_FEATURE, ROLE_LABEL, ROLE_IGNORED } column_role;

typedef struct table_column {
    const char *name; /* NULL without a header */
    column_role role;
    size_t place; /* among the columns of its role, where a list has chosen them */
    size_t numbers, wholes, blanks; /* how many of its cells are such; the rest are text */
    bool counts_up;                 /* by one, from 0 or 1 */
} table_column;

typedef struct hrd_table {
    const char *path;
    char separator, decimal_mark;
    char *cells; /* one after another, each with a zero at its end */
    size_t size, capacity;
    table_row *rows; /* without titles, the header and empty ones */
    size_t row_count, row_capacity;
    table_column *columns;
    size_t width;
    const char **split; /* room for the cells of one row */
} hrd_table;

/* Cuts text into rows and cells, at the separator that it seems to use. The table starts as
 * {path}, and is to be cleared even after a failure. */
hr_status hrd_table_split(hrd_table *table, const char *text);
/* Then takes off any titles and header, and surveys the columns. `expected_rows` may be 0. */
hr_status hrd_table_survey(hrd_table *table, const hr_data_options *options, size_t expected_rows);
void hrd_table_clear(hrd_table *table);

/* As many as the table is wide, until the next call. */
const char *const *hrd_table_cells(const hrd_table *table, const table_row *row);

/* Takes marks between thousands too, and true and false. */
bool hrd_parse_cell(const char *cell, char decimal_mark, double *out_number);

/* Whether `name` is, in any case, one of the `words`, which end with NULL. */
bool hrd_is_one_of(const char *name, const char *const *words);

#endif
