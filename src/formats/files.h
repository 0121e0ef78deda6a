/* For formats whose models are several files: finding them, and reading the JSON among them. */
#ifndef HR_FORMATS_FILES_H
#define HR_FORMATS_FILES_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/pool.h"

bool hr_path_is_file(const char *path);
bool hr_path_is_folder(const char *path);
bool hr_path_ends_in(const char *path, const char *suffix);
/* What follows the last slash. */
const char *hr_path_name(const char *path);
/* What comes before it, or ".". NULL where memory ran out. */
const char *hr_path_folder(hr_pool *pool, const char *path);

typedef bool hr_file_test(const hr_buffer *file);

/* The test sees only the start of a large file. False too where `path` is no regular file, or
 * cannot be read. */
bool hr_file_passes(const char *path, hr_file_test *test);

typedef struct hr_paths {
    const char **items;
    int count;
} hr_paths;

/* The paths of a folder's files that pass `test`, in memory of the pool. Hidden files are left out.
 * Numbers within names are ordered by value, so that the latest epoch comes last. */
hr_status hr_folder_find(hr_pool *pool, const char *folder, hr_file_test *test,
                         hr_paths *out_paths);

/* Where text starts: after any byte-order mark and white space. */
size_t hr_text_start(const hr_buffer *file);

/* Whether the file starts like a JSON object, and has a member `key`, at any depth, whose value
 * starts with `opener`: '{', '[' or '"'. It is not parsed. */
bool hr_json_has_member(const hr_buffer *file, const char *key, char opener);
/* Takes UTF-16 too. Each node of the model has a member `node_key`, by which too many
 * are refused before they are parsed. The caller releases the tree. */
hr_status hr_json_parse(const hr_buffer *file, const char *node_key, json_t **out_root);

#endif
