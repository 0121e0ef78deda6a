#include "table.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "text.h"

/* A longer cell pushes its own row aside, not every row. */
enum { MAX_COLUMN_WIDTH = 64 };

void table_add(text_table *table, const char *format, ...) {
    text_builder cell;
    va_list values;
    va_start(values, format);
    vfprintf(text_begin(&cell), format, values);
    va_end(values);
    table_take(table, text_end(&cell));
}

void table_take(text_table *table, char *text) {
    if (!table->cells) table->cells = json_array();
    char *escaped = escape_text(text);
    if (json_array_append_new(table->cells, json_string_nocheck(escaped)) != 0)
        fail("out of memory");
    free(escaped);
    free(text);
}

static int display_width(const char *text) {
    wchar_t characters[MAX_COLUMN_WIDTH + 1];
    size_t count = mbstowcs(characters, text, COUNT_OF(characters));
    return count <= MAX_COLUMN_WIDTH ? wcswidth(characters, count) : MAX_COLUMN_WIDTH;
}

static const char *cell_text(const text_table *table, size_t index) {
    return json_string_value(json_array_get(table->cells, index));
}

static void print_row(const text_table *table, size_t first_cell, const int *widths) {
    int padding = 0; /* owed, so that no line ends in spaces */
    for (size_t column = 0; table->alignments[column]; column++) {
        const char *text = cell_text(table, first_cell + column);
        int spare = widths[column] - display_width(text);
        bool is_right = table->alignments[column] == 'r';
        padding += 2 + (is_right ? spare : 0);
        if (*text) {
            printf("%*s%s", padding, "", text);
            padding = 0;
        }
        padding += is_right ? 0 : spare;
    }
    print_blank_line();
}

void table_print(text_table *table) {
    size_t columns = strlen(table->alignments), count = json_array_size(table->cells);
    int *widths = allocate(columns, sizeof *widths);
    for (size_t i = 0; i < count; i++) {
        int width = display_width(cell_text(table, i));
        if (width > widths[i % columns]) widths[i % columns] = width;
    }
    for (size_t i = 0; i + columns <= count; i += columns) print_row(table, i, widths);
    free(widths);
    json_decref(table->cells);
    table->cells = NULL;
}
