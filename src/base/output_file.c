#include "base/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

enum { SUFFIX_ROOM = 48, NEW_FILE_MODE = 0666 };

static hr_status cannot_write(const hr_output_file *file) {
    return hr_fail(HR_IO_ERROR, "cannot write %s: %s", file->path, strerror(errno));
}

/* Beside the file, yet no longer than a name may be. */
static void choose_temporary_path(hr_output_file *file) {
    static atomic_uint serial;
    snprintf(file->temporary_path + file->folder_length, SUFFIX_ROOM, "headrace-%d-%u.tmp",
             (int)getpid(), atomic_fetch_add(&serial, 1));
}

static void link_to_descriptor(char link[SUFFIX_ROOM], int descriptor) {
    snprintf(link, SUFFIX_ROOM, "/proc/self/fd/%d", descriptor);
}

/* A file without a name goes away by itself if the process is killed. Returns -1 where the file
 * system has none, or where it could not be named later. */
static int open_nameless(const hr_output_file *file) {
    int descriptor = open(file->folder_length ? file->temporary_path : ".",
                          O_TMPFILE | O_WRONLY | O_CLOEXEC, NEW_FILE_MODE);
    char link[SUFFIX_ROOM];
    link_to_descriptor(link, descriptor);
    if (descriptor < 0 || access(link, F_OK) == 0) return descriptor;
    close(descriptor);
    return -1;
}

static int open_named(hr_output_file *file) {
    int descriptor;
    do {
        choose_temporary_path(file);
        descriptor =
            open(file->temporary_path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, NEW_FILE_MODE);
    } while (descriptor < 0 && errno == EEXIST);
    file->has_name = descriptor >= 0;
    return descriptor;
}

static bool give_name(hr_output_file *file) {
    char link[SUFFIX_ROOM];
    link_to_descriptor(link, fileno(file->stream));
    while (!file->has_name) {
        choose_temporary_path(file);
        file->has_name =
            linkat(AT_FDCWD, link, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW) == 0;
        if (!file->has_name && errno != EEXIST) return false;
    }
    return true;
}

static hr_status finish(hr_output_file *file, hr_status status) {
    if (status != HR_OK && file->has_name && file->temporary_path) unlink(file->temporary_path);
    hr_free(file->temporary_path);
    hr_free(file->real_path);
    return status;
}

static size_t folder_length_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Unlike realpath, this also follows a link to a file that is not there yet. */
static hr_status follow_links(hr_output_file *file) {
    enum { MOST_LINKS = 40 };
    char *path = file->real_path = hr_alloc(PATH_MAX, 1), target[PATH_MAX];
    if (!path) return HR_NO_MEMORY;
    size_t length = (size_t)snprintf(path, PATH_MAX, "%s", file->path);
    for (int links = 0; length < PATH_MAX && links < MOST_LINKS; links++) {
        ssize_t size = readlink(path, target, sizeof target);
        if (size <= 0) return HR_OK;
        size_t kept = *target == '/' ? 0 : folder_length_of(path);
        length = kept + (size_t)snprintf(path + kept, PATH_MAX - kept, "%.*s", (int)size, target);
    }
    errno = length < PATH_MAX ? ELOOP : ENAMETOOLONG;
    return cannot_write(file);
}

hr_status hr_output_open(hr_output_file *file, const char *path) {
    struct stat old;
    bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return hr_fail(HR_IO_ERROR, "cannot write %s: it exists and is not a regular file", path);
    *file = (hr_output_file){.path = path};
    /* The system may forbid following another user's link, which readlink would not notice. */
    if (!replaces && errno == EACCES) return cannot_write(file);
    hr_status followed = follow_links(file);
    if (followed != HR_OK) return finish(file, followed);
    file->folder_length = folder_length_of(file->real_path);
    if (!(file->temporary_path = hr_alloc(file->folder_length + SUFFIX_ROOM, 1)))
        return finish(file, HR_NO_MEMORY);
    memcpy(file->temporary_path, file->real_path, file->folder_length);
    int descriptor = open_nameless(file);
    if (descriptor < 0) descriptor = open_named(file);
    if (descriptor < 0) return finish(file, cannot_write(file));
    if (replaces) fchmod(descriptor, old.st_mode & ACCESSPERMS); /* a private file stays private */
    if ((file->stream = fdopen(descriptor, "wb"))) return HR_OK;
    hr_status status = cannot_write(file);
    close(descriptor);
    return finish(file, status);
}

hr_status hr_output_write(hr_output_file *file, const void *data, size_t size) {
    if (size && fwrite(data, 1, size, file->stream) != size) return cannot_write(file);
    file->size += size;
    return HR_OK;
}

hr_status hr_output_close(hr_output_file *file, hr_status status) {
    if (status == HR_OK &&
        (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0 || !give_name(file)))
        status = cannot_write(file);
    if (fclose(file->stream) != 0 && status == HR_OK) status = cannot_write(file);
    if (status == HR_OK && rename(file->temporary_path, file->real_path) != 0)
        status = cannot_write(file);
    return finish(file, status);
}
