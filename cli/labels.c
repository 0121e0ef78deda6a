#include "labels.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

static const char utf8_mark[] = "\xef\xbb\xbf";

static char *read_as_utf8(const char *path) {
    size_t size;
    char *bytes = read_file(path, &size);
    bool is_utf16 = strncmp(bytes, "\xff\xfe", 2) == 0 || strncmp(bytes, "\xfe\xff", 2) == 0;
    iconv_t converter = iconv_open("UTF-8", is_utf16 ? "UTF-16" : "UTF-8");
    if ((intptr_t)converter == -1) fail("this system cannot convert the text of %s", path);
    size_t room = 2 * size;
    char *text = allocate(room + 1, 1), *from = bytes, *to = text;
    if (iconv(converter, &from, &size, &to, &room) == (size_t)-1 || text + strlen(text) != to)
        fail("%s is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8", path);
    iconv_close(converter);
    free(bytes);
    return text;
}

static bool is_blank(const char *line) {
    return !line[strspn(line, " \t")];
}

label_list split_labels(char *text) {
    label_list labels = {.text = text};
    char *line = labels.text;
    if (strncmp(line, utf8_mark, strlen(utf8_mark)) == 0) line += strlen(utf8_mark);
    labels.names = allocate(strlen(line), sizeof(char *));
    while (*line) {
        labels.names[labels.count++] = line;
        char *end = line + strcspn(line, "\r\n");
        line = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
    }
    while (labels.count && is_blank(labels.names[labels.count - 1])) labels.count--;
    return labels;
}

label_list read_labels(const char *path) {
    label_list labels = split_labels(read_as_utf8(path));
    if (!labels.count) fail("%s holds no labels; expected one on each line", path);
    return labels;
}

void write_labels(const label_list *labels, const char *path) {
    text_builder lines;
    FILE *stream = text_begin(&lines);
    for (size_t i = 0; i < labels->count; i++) fprintf(stream, "%s\n", labels->names[i]);
    write_file(path, text_end(&lines));
}

void free_labels(label_list *labels) {
    free(labels->names);
    free(labels->text);
}
