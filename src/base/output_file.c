#include "base/output_file.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

static hr_status cannot_write(const hr_output_file *file) {
    return hr_fail(HR_IO_ERROR, "cannot write %s: %s", file->path, strerror(errno));
}

hr_status hr_output_open(hr_output_file *file, const char *path) {
    static atomic_uint serial;
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return hr_fail(HR_IO_ERROR, "cannot write %s: it exists and is not a regular file", path);
    size_t size = strlen(path) + 48;
    *file = (hr_output_file){.path = path, .temporary_path = hr_alloc(size, 1)};
    if (!file->temporary_path) return HR_NO_MEMORY;
    do {
        snprintf(file->temporary_path, size, "%s.%d-%u.tmp", path, (int)getpid(),
                 atomic_fetch_add(&serial, 1));
        file->stream = fopen(file->temporary_path, "wbxe");
    } while (!file->stream && errno == EEXIST);
    if (file->stream) return HR_OK;
    hr_status status = cannot_write(file);
    hr_free(file->temporary_path);
    return status;
}

hr_status hr_output_write(hr_output_file *file, const void *data, size_t size) {
    if (size && fwrite(data, 1, size, file->stream) != size) return cannot_write(file);
    file->size += size;
    return HR_OK;
}

hr_status hr_output_close(hr_output_file *file, hr_status status) {
    if (status == HR_OK && (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0))
        status = cannot_write(file);
    if (fclose(file->stream) != 0 && status == HR_OK) status = cannot_write(file);
    if (status == HR_OK && rename(file->temporary_path, file->path) != 0)
        status = cannot_write(file);
    if (status != HR_OK) unlink(file->temporary_path);
    hr_free(file->temporary_path);
    return status;
}
