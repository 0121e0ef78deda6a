#include "base/text.h"

#include <errno.h>
#include <string.h>

#include "api/arguments.h"
#include "base/memory.h"
#include "base/output_file.h"

void hr_error_set(const char *message) {
    hr_set_message("%s", message ? message : "");
}

/* Stops after the first part of a file that is no text, which may be very large. */
static hr_status read_stream(FILE *stream, const char *path, char **bytes, size_t *size) {
    for (size_t capacity = 0; !feof(stream);) {
        HR_TRY(hr_reserve(bytes, &capacity, *size + BUFSIZ, 1));
        *size += fread(*bytes + *size, 1, capacity - *size, stream);
        if (ferror(stream))
            return hr_fail(HR_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
        if (!hr_text_is_plausible(*bytes, *size))
            return hr_fail(HR_BAD_FILE,
                           "%s is neither UTF-8 nor UTF-16 with a byte-order mark; if it is text, "
                           "save it as UTF-8",
                           path);
    }
    return HR_OK;
}

hr_status hr_text_load(const char *path, char **out_text) {
    HR_REQUIRE(path && out_text);
    FILE *stream = fopen(path, "rbe");
    if (!stream) return hr_fail(HR_IO_ERROR, "cannot open %s: %s", path, strerror(errno));
    char *bytes = NULL;
    size_t size = 0;
    hr_status status = read_stream(stream, path, &bytes, &size);
    fclose(stream);
    if (status == HR_OK) {
        status = hr_text_decode(bytes, size, out_text);
        if (status != HR_OK && status != HR_NO_MEMORY)
            hr_set_message("%s %s", path, hr_last_error());
    }
    hr_free(bytes);
    return status;
}

hr_status hr_text_save(const char *text, const char *path) {
    HR_REQUIRE(text && path);
    hr_output_file file;
    HR_TRY(hr_output_open(&file, path));
    return hr_output_close(&file, hr_output_write(&file, text, strlen(text)));
}

hr_status hr_text_escape(const char *text, char **out_text) {
    HR_REQUIRE(text && out_text);
    return (*out_text = hr_text_printable(text)) ? HR_OK : HR_NO_MEMORY;
}
