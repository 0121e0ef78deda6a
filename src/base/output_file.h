/* Writing a file so that a failure or a kill leaves what was there whole. */
#ifndef HR_BASE_OUTPUT_FILE_H
#define HR_BASE_OUTPUT_FILE_H

#include <stdio.h>

#include "base/error.h"

typedef struct hr_output_file {
    FILE *stream;
    const char *path;     /* the caller's */
    char *real_path;      /* where its symbolic links lead */
    char *temporary_path; /* in the folder of that */
    size_t folder_length;
    bool has_name; /* whether the file is at the temporary path yet */
    uint64_t size; /* written so far */
} hr_output_file;

hr_status hr_output_open(hr_output_file *file, const char *path);
hr_status hr_output_write(hr_output_file *file, const void *data, size_t size);
/* Ends a file that was opened. If `status` is HR_OK it is synced and takes its name; otherwise it
 * is removed. Returns the first failure. */
hr_status hr_output_close(hr_output_file *file, hr_status status);

#endif
