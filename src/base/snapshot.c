#include "base/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/machine.h"

enum { LARGEST_IN_MEMORY = 1 << 20 };

static _Thread_local const hr_snapshot_listener *current_listener;

void hr_snapshot_listen(const hr_snapshot_listener *listener) {
    current_listener = listener;
}

/* No other process can find the file, and it goes away with its last mapping. */
static int open_nameless(const char *folder) {
    return open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

/* Btrfs and XFS share the blocks, so that nothing is copied. Returns -1 elsewhere. */
static int clone_beside(int file, const char *path) {
    char folder[PATH_MAX];
    if (!realpath(path, folder)) return -1;
    strrchr(folder, '/')[1] = '\0';
    int copy = open_nameless(folder);
    if (copy < 0 || ioctl(copy, FICLONE, file) == 0) return copy;
    close(copy);
    return -1;
}

/* A copy never takes the last half of the free space. */
static bool is_roomy_disk(const char *folder, size_t size) {
    struct statfs facts;
    return folder && statfs(folder, &facts) == 0 && facts.f_type != TMPFS_MAGIC &&
           facts.f_bavail / 2 >= size / (size_t)hr_max(facts.f_bsize, 1);
}

/* Returns -1 if the folder cannot take it. */
static int copy_into(const char *folder, int file, size_t size) {
    int copy = is_roomy_disk(folder, size) ? open_nameless(folder) : -1;
    for (off_t done = 0; copy >= 0 && (size_t)done < size;) {
        ssize_t sent = sendfile(copy, file, &done, size - (size_t)done);
        if (sent > 0 || (sent < 0 && errno == EINTR)) continue;
        close(copy);
        copy = -1;
    }
    return copy;
}

/* On disk, weights that have been packed need no memory. */
static int copy_to_disk(int file, const char *path, size_t size) {
    struct rlimit limit; /* a write past it raises SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size) return -1;
    const char *folders[] = {secure_getenv("TMPDIR"), "/var/tmp", "/tmp"};
    int copy = clone_beside(file, path);
    for (int i = 0; copy < 0 && i < HR_COUNT_OF(folders); i++)
        copy = copy_into(folders[i], file, size);
    return copy;
}

static hr_status has_changed(const char *path) {
    return hr_fail(HR_IO_ERROR, "%s changed while it was being read; try again", path);
}

static hr_status read_whole(int file, const char *path, char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file, data + done, size - done, (off_t)done);
        if (count == 0) return has_changed(path);
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return hr_fail(HR_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
    }
    mprotect(data, size, PROT_READ);
    return HR_OK;
}

static hr_status check_unchanged(int file, const struct stat *before, const char *path) {
    struct stat now;
    bool is_same = fstat(file, &now) == 0 && now.st_size == before->st_size &&
                   now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
                   now.st_mtim.tv_nsec == before->st_mtim.tv_nsec;
    return is_same ? HR_OK : has_changed(path);
}

hr_status hr_snapshot_map(int file, const struct stat *facts, const char *path, void **out_data) {
    if (current_listener) HR_TRY(current_listener->hear(current_listener->user, path));
    size_t size = (size_t)facts->st_size;
    int copy = size > LARGEST_IN_MEMORY ? copy_to_disk(file, path, size) : -1;
    if (copy < 0 && size > LARGEST_IN_MEMORY && size > hr_machine_bytes())
        return hr_fail(HR_NO_MEMORY, "a copy of %s fits neither in memory nor in TMPDIR", path);
    /* Anonymous memory keeps its content through MADV_DONTNEED only if it is shared. */
    void *data = copy >= 0
                     ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, copy, 0)
                     : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int cause = errno;
    if (copy >= 0) close(copy);
    if (data == MAP_FAILED) return hr_fail(HR_IO_ERROR, "cannot map %s: %s", path, strerror(cause));
    hr_status status = copy >= 0 ? HR_OK : read_whole(file, path, data, size);
    if (status == HR_OK) status = check_unchanged(file, facts, path);
    if (status == HR_OK)
        *out_data = data;
    else
        munmap(data, size);
    return status;
}
