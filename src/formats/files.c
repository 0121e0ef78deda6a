#include "formats/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

bool hr_file_passes(const char *path, hr_file_test *test) {
    hr_buffer *file;
    if (!hr_path_is_file(path) || hr_buffer_map(path, &file) != HR_OK) return false;
    bool passes = test(file);
    hr_buffer_release(file);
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

static size_t byte_order_mark_size(const hr_buffer *file) {
    return file->size >= 3 && memcmp(file->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

static size_t skip_spaces(const hr_buffer *file, size_t at) {
    const char *text = file->data;
    while (at < file->size && text[at] && strchr(" \t\r\n", text[at])) at++;
    return at;
}

size_t hr_text_start(const hr_buffer *file) {
    return skip_spaces(file, byte_order_mark_size(file));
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

bool hr_json_has_member(const hr_buffer *file, const char *key, char opener) {
    size_t at = hr_text_start(file);
    if (!has_at(file, at, '{')) return false;
    while ((at = next_member(file, at, key)) < file->size)
        if (has_at(file, at, opener)) return true;
    return false;
}

static hr_status check_member_count(const hr_buffer *file, const char *key) {
    uint64_t count = 0;
    for (size_t at = 0; (at = next_member(file, at, key)) < file->size;)
        HR_TRY(hr_check_node_count(++count));
    return HR_OK;
}

hr_status hr_json_parse(const hr_buffer *file, const char *node_key, json_t **out_root) {
    if (file->size > HR_LARGEST_JSON)
        return hr_fail(HR_UNSUPPORTED, "the JSON has %zu bytes; the limit is %d MiB", file->size,
                       HR_LARGEST_JSON >> 20);
    HR_TRY(check_member_count(file, node_key));
    size_t start = byte_order_mark_size(file);
    json_error_t error;
    errno = 0;
    *out_root = json_loadb((const char *)file->data + start, file->size - start, 0, &error);
    if (*out_root) return HR_OK;
    /* Jansson gives no reason, or a wrong one, when an allocation fails. */
    if (errno == ENOMEM || !error.text[0])
        return hr_fail(HR_NO_MEMORY, "out of memory while parsing %zu bytes of JSON", file->size);
    return hr_fail(HR_BAD_FILE, "bad JSON at line %d, column %d: %s", error.line, error.column,
                   error.text);
}
