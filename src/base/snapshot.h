/* Private copies of files. A mapping of the file itself would change when someone writes into the
 * file, and raise SIGBUS when that gets shorter. */
#ifndef HR_BASE_SNAPSHOT_H
#define HR_BASE_SNAPSHOT_H

#include <sys/stat.h>

#include "base/error.h"

/* Maps a copy of an open regular file that is not empty, read-only, for munmap. Its pages may be
 * dropped, and return when they are next read. `facts` are from just before the call. */
hr_status hr_snapshot_map(int file, const struct stat *facts, const char *path, void **out_data);

typedef struct hr_snapshot_listener {
    hr_status (*hear)(void *user, const char *path);
    void *user;
} hr_snapshot_listener;

/* `listener`, which may be NULL, is told of each file that this thread copies from now on. */
void hr_snapshot_listen(const hr_snapshot_listener *listener);

#endif
