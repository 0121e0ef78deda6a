/* Class names: a text file with one on each line, or JSON. */
#ifndef CLI_LABELS_H
#define CLI_LABELS_H

#include <stddef.h>

typedef struct labels {
    char **names; /* into `text` */
    size_t count;
    char *text;
} label_list;

/* The file is UTF-8, or UTF-16 with a byte-order mark, and has any kind of line end. Spaces at the
 * end of a label are dropped. */
label_list read_labels(const char *path);
/* Takes UTF-8 text, and cuts it into lines. */
label_list split_labels(char *text);
/* On failure a file that was at `path` stays whole. */
void write_labels(const label_list *labels, const char *path);
void free_labels(label_list *labels);

#endif
