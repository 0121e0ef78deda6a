#include "formats/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/text.h"
#include "formats/limits.h"

bool hr_path_is_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool hr_path_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool hr_path_ends_in(const char *path, const char *suffix) {
    size_t length = strlen(path), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(path + length - suffix_length, suffix) == 0;
}

const char *hr_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *hr_path_folder(hr_pool *pool, const char *path) {
    size_t length = hr_path_name(path) - path;
    return length ? hr_pool_text(pool, path, length > 1 ? length - 1 : 1) : ".";
}

/* Reads the start of a file into `head`, which the caller releases. */
static bool read_head(int file, size_t size, hr_buffer **head) {
    hr_buffer_release(*head);
    *head = NULL;
    if (hr_buffer_create(size, head) != HR_OK) return false;
    ssize_t count = pread(file, (*head)->data, size, 0);
    (*head)->size = count > 0 ? (size_t)count : 0;
    return count >= 0;
}

static bool may_be_json(const hr_buffer *head) {
    size_t start = hr_text_start(head);
    return hr_text_mark_size(head->data, head->size) ||
           (start < head->size && ((const char *)head->data)[start] == '{');
}

/* Binary formats show in their first bytes, but the members of JSON come in any order. */
bool hr_file_passes(const char *path, hr_file_test *test) {
    enum { BINARY_HEAD = 16 << 10, JSON_HEAD = 32 << 20 };
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode)) return false;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    hr_buffer *head = NULL;
    bool is_read = read_head(file, BINARY_HEAD, &head);
    if (is_read && facts.st_size > BINARY_HEAD && may_be_json(head))
        is_read = read_head(file, (size_t)hr_min(facts.st_size, JSON_HEAD), &head);
    close(file);
    bool passes = is_read && test(head);
    hr_buffer_release(head);
    return passes;
}

static int compare_paths(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* `found` grows on the heap. */
static hr_status collect(hr_pool *pool, const char *folder, DIR *entries, hr_file_test *test,
                         hr_paths *found) {
    const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
    size_t capacity = 0;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (entry->d_name[0] == '.') continue;
        const char *path = hr_pool_format(pool, "%s%s%s", folder, separator, entry->d_name);
        if (!path) return HR_NO_MEMORY;
        if (!hr_file_passes(path, test)) continue;
        HR_TRY(hr_reserve(&found->items, &capacity, found->count + 1, sizeof path));
        found->items[found->count++] = path;
    }
    return HR_OK;
}

hr_status hr_folder_find(hr_pool *pool, const char *folder, hr_file_test *test,
                         hr_paths *out_paths) {
    DIR *entries = opendir(folder);
    if (!entries) return hr_fail(HR_IO_ERROR, "%s: %s", folder, strerror(errno));
    hr_paths found = {0};
    hr_status status = collect(pool, folder, entries, test, &found);
    closedir(entries);
    *out_paths = (hr_paths){0};
    if (status == HR_OK && found.count) {
        qsort(found.items, found.count, sizeof *found.items, compare_paths);
        out_paths->items = hr_pool_copy(pool, found.items, found.count, sizeof *found.items);
        out_paths->count = found.count;
        if (!out_paths->items) status = HR_NO_MEMORY;
    }
    hr_free(found.items);
    return status;
}

static size_t skip_spaces(const hr_buffer *file, size_t at) {
    const char *text = file->data;
    while (at < file->size && text[at] && strchr(" \t\r\n", text[at])) at++;
    return at;
}

size_t hr_text_start(const hr_buffer *file) {
    return skip_spaces(file, hr_text_mark_size(file->data, file->size));
}

static bool has_at(const hr_buffer *file, size_t at, char wanted) {
    return at < file->size && ((const char *)file->data)[at] == wanted;
}

/* Where the value of the next member `key` after byte `from` starts, or the file's size. */
static size_t next_member(const hr_buffer *file, size_t from, const char *key) {
    const char *text = file->data, *hit;
    size_t length = strlen(key);
    while (++from < file->size && (hit = memmem(text + from, file->size - from, key, length))) {
        from = hit - text;
        if (hit[-1] != '"' || !has_at(file, from + length, '"')) continue;
        size_t colon = skip_spaces(file, from + length + 1);
        if (has_at(file, colon, ':')) return skip_spaces(file, colon + 1);
    }
    return file->size;
}

/* A view of the file as UTF-8. What has a byte-order mark is decoded into `copy`, for hr_free. */
static hr_status view_as_utf8(const hr_buffer *file, hr_buffer *out_view, char **copy) {
    *out_view = (hr_buffer){.data = file->data, .size = file->size};
    if (!hr_text_mark_size(file->data, file->size)) return HR_OK;
    hr_status status = hr_text_decode(file->data, file->size, copy);
    if (status == HR_NO_MEMORY) return status;
    if (status != HR_OK) return hr_fail(HR_BAD_FILE, "the JSON %s", hr_last_error());
    *out_view = (hr_buffer){.data = *copy, .size = strlen(*copy)};
    return HR_OK;
}

static bool has_member(const hr_buffer *text, const char *key, char opener) {
    size_t at = skip_spaces(text, 0);
    if (!has_at(text, at, '{')) return false;
    while ((at = next_member(text, at, key)) < text->size)
        if (has_at(text, at, opener)) return true;
    return false;
}

bool hr_json_has_member(const hr_buffer *file, const char *key, char opener) {
    hr_buffer text;
    char *copy = NULL;
    bool is_found = view_as_utf8(file, &text, &copy) == HR_OK && has_member(&text, key, opener);
    hr_free(copy);
    return is_found;
}

static hr_status check_member_count(const hr_buffer *file, const char *key) {
    uint64_t count = 0;
    for (size_t at = 0; (at = next_member(file, at, key)) < file->size;)
        HR_TRY(hr_check_node_count(++count));
    return HR_OK;
}

static hr_status parse_utf8(const hr_buffer *file, const char *node_key, json_t **out_root) {
    HR_TRY(check_member_count(file, node_key));
    json_error_t error;
    errno = 0;
    *out_root = json_loadb(file->data, file->size, 0, &error);
    if (*out_root) return HR_OK;
    /* Jansson gives no reason, or a wrong one, when an allocation fails. */
    if (errno == ENOMEM || !error.text[0])
        return hr_fail(HR_NO_MEMORY, "out of memory while parsing %zu bytes of JSON", file->size);
    return hr_fail(HR_BAD_FILE, "bad JSON at line %d, column %d: %s", error.line, error.column,
                   error.text);
}

hr_status hr_json_parse(const hr_buffer *file, const char *node_key, json_t **out_root) {
    if (file->size > HR_LARGEST_JSON)
        return hr_fail(HR_UNSUPPORTED, "the JSON has %zu bytes; the limit is %d MiB", file->size,
                       HR_LARGEST_JSON >> 20);
    hr_buffer text;
    char *copy = NULL;
    hr_status status = view_as_utf8(file, &text, &copy);
    if (status == HR_OK) status = parse_utf8(&text, node_key, out_root);
    hr_free(copy);
    return status;
}
