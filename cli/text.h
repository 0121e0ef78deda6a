/* Memory and strings. All end the tool when memory runs out, and what they return is for free(). */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include "report.h"

/* Zeroed. */
void *allocate(size_t count, size_t size);
char *format_text(const char *format, ...) PRINTF(1);

typedef struct text_builder {
    FILE *stream;
    char *text;
    size_t size;
} text_builder;

/* What is written to the stream becomes the text. */
FILE *text_begin(text_builder *builder);
char *text_end(text_builder *builder);

/* Takes over `text`. On failure a file that was at `path` stays whole. */
void write_file(const char *path, char *text);

/* Fails now if a file could not be written at `path` later. */
void check_writable(const char *path);

typedef struct short_text {
    char text[32];
} short_text;

/* "3.20 MB" and "1.50 ms", for use within one expression. */
short_text show_bytes(double bytes);
short_text show_seconds(double seconds);

#endif
