#include "formats/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool hr_path_is_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool hr_path_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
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

bool hr_json_has_key(const hr_buffer *file, const char *key) {
    const char *text = file->data;
    size_t at = byte_order_mark_size(file), length = strlen(key);
    while (at < file->size && text[at] && strchr(" \t\r\n", text[at])) at++;
    if (at == file->size || text[at] != '{') return false;
    const char *end = text + file->size - 1;
    for (const char *hit = text + at + 1; hit < end && (hit = memmem(hit, end - hit, key, length));
         hit++)
        if (hit[-1] == '"' && hit[length] == '"') return true;
    return false;
}

hr_status hr_json_parse(const hr_buffer *file, json_t **out_root) {
    size_t start = byte_order_mark_size(file);
    json_error_t error;
    *out_root = json_loadb((const char *)file->data + start, file->size - start, 0, &error);
    if (*out_root) return HR_OK;
    return hr_fail(HR_BAD_FILE, "bad JSON at line %d, column %d: %s", error.line, error.column,
                   error.text);
}
