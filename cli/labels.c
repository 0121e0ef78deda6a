#include "labels.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "description.h"
#include "text.h"

static const char utf8_mark[] = "\xef\xbb\xbf";

/* Without a byte-order mark. */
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
    if (strncmp(text, utf8_mark, strlen(utf8_mark)) == 0)
        memmove(text, text + strlen(utf8_mark), strlen(text) - strlen(utf8_mark) + 1);
    return text;
}

static bool is_blank(const char *line) {
    return !line[strspn(line, " \t")];
}

static void trim_end(char *line) {
    for (size_t length = strlen(line); length && is_blank(line + length - 1);)
        line[--length] = '\0';
}

label_list split_labels(char *text) {
    label_list labels = {.text = text};
    char *line = labels.text;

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

/* An entry is a name, a number, or a list that ends with a name, as ["n01440764", "tench"] does.
 * Returns NULL for anything else. */
static const json_t *find_json_label(const json_t *entries, size_t index) {
    char *key = format_text("%zu", index);
    const json_t *entry =
        json_is_array(entries) ? json_array_get(entries, index) : json_object_get(entries, key);
    free(key);
    if (json_is_number(entry)) return entry;
    if (json_is_array(entry)) entry = json_array_get(entry, json_array_size(entry) - 1);
    return json_is_string(entry) ? entry : NULL;
}

/* A line for each label; for free(). */
static char *list_json_labels(const json_t *root, const char *path) {
    const json_t *of_transformers = json_object_get(root, "id2label");
    const json_t *entries = of_transformers ? of_transformers : root;
    size_t count = json_is_array(entries) ? json_array_size(entries) : json_object_size(entries);
    text_builder lines;
    FILE *stream = text_begin(&lines);
    for (size_t i = 0; i < count; i++) {
        const json_t *label = find_json_label(entries, i);
        if (!label)
            fail("%s has no label for class %zu; expected a JSON list of names, or an object with "
                 "the keys \"0\", \"1\" and so on",
                 path, i);
        char *name = show_json(label), *line = escape_text(name);
        fprintf(stream, "%s\n", line);
        free(line);
        free(name);
    }
    return text_end(&lines);
}

/* Lines may begin with a bracket too, as a vocabulary's "[PAD]" does. */
static bool is_meant_as_json(const char *text, const char *path) {
    const char *dot = strrchr(path, '.');
    char opening[2], quote[2];
    return (dot && strcasecmp(dot, ".json") == 0) ||
           sscanf(text, " %1[[{] %1[\"]", opening, quote) == 2;
}

label_list read_labels(const char *path) {
    char *text = read_as_utf8(path);
    json_error_t error;
    json_t *root = json_loads(text, 0, &error);
    if (root) {
        free(text);
        text = list_json_labels(root, path);
        json_decref(root);
    } else if (is_meant_as_json(text, path)) {
        fail("%s is not valid JSON: line %d: %s", path, error.line, error.text);
    }
    label_list labels = split_labels(text);
    if (!labels.count) fail("%s holds no labels; expected one on each line", path);
    for (size_t i = 0; i < labels.count; i++) trim_end(labels.names[i]);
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
