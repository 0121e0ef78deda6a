/* Indented, aligned columns on stdout. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include "report.h"

/* Starts as {"lrr"}: a letter per column, for left or right alignment. */
typedef struct table {
    const char *alignments;
    json_t *cells;
} text_table;

/* Cells are added row by row. */
void table_add(text_table *table, const char *format, ...) PRINTF(2);
/* Adds `text` and frees it. */
void table_take(text_table *table, char *text);
/* Prints the table and empties it. */
void table_print(text_table *table);

#endif
