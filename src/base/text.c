#include "base/text.h"

#include <iconv.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/memory.h"

enum { UTF16_MARK = 2, UTF8_MARK = 3, ESCAPE_LENGTH = 4 };

size_t hr_text_mark_size(const void *bytes, size_t size) {
    if (size >= UTF8_MARK && memcmp(bytes, "\xef\xbb\xbf", UTF8_MARK) == 0) return UTF8_MARK;
    bool is_utf16 = size >= UTF16_MARK && (memcmp(bytes, "\xff\xfe", UTF16_MARK) == 0 ||
                                           memcmp(bytes, "\xfe\xff", UTF16_MARK) == 0);
    return is_utf16 ? UTF16_MARK : 0;
}

/* Binary formats have a control character among their first bytes. Escape is left to pass, as
 * coloured names have it. */
bool hr_text_is_plausible(const void *bytes, size_t size) {
    enum { SAMPLE_SIZE = 512, ESCAPE = 0x1b };
    const uint8_t *start = bytes;
    if (hr_text_mark_size(bytes, size)) return true;
    for (size_t i = 0; i < size && i < SAMPLE_SIZE; i++)
        if (start[i] < '\a' || start[i] == '\b' || (start[i] > '\r' && start[i] < ESCAPE - 1))
            return false;
    return true;
}

static size_t count_lines(const char *text) {
    size_t lines = 1;
    for (; (text = strchr(text, '\n')); text++) lines++;
    return lines;
}

hr_status hr_text_decode(const void *bytes, size_t size, char **out_text) {
    size_t mark = hr_text_mark_size(bytes, size), skipped = mark == UTF8_MARK ? mark : 0;
    size_t left = size - skipped, room = mark == UTF16_MARK ? 2 * size : size;
    char *text = hr_alloc(room + 1, 1), *from = (char *)bytes + skipped, *to = text;
    if (!text) return HR_NO_MEMORY;
    iconv_t converter = iconv_open("UTF-8", mark == UTF16_MARK ? "UTF-16" : "UTF-8");
    bool has_converter = (intptr_t)converter != -1;
    bool is_whole = has_converter && iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    if (has_converter) iconv_close(converter);
    bool has_zero = text + strlen(text) != to;
    if (is_whole && !has_zero) {
        *out_text = text;
        return HR_OK;
    }
    hr_set_message("is neither UTF-8 nor UTF-16 with a byte-order mark (see line %zu); save it as "
                   "UTF-8",
                   count_lines(text));
    hr_free(text);
    return has_zero ? HR_BAD_FILE : HR_UNSUPPORTED;
}

static locale_t utf8_locale;

static void create_utf8_locale(void) {
    utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

/* These count as printable, but reverse the rest of a line. */
static bool changes_direction(wchar_t character) {
    return (character >= 0x202A && character <= 0x202E) ||
           (character >= 0x2066 && character <= 0x2069);
}

char *hr_text_printable(const char *text) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    size_t left = strlen(text);
    char *printable = hr_alloc(left + 1, ESCAPE_LENGTH), *next = printable;
    if (!printable) return NULL;
    pthread_once(&once, create_utf8_locale);
    locale_t callers = uselocale(utf8_locale);
    for (size_t size; left; text += size, left -= size) {
        wchar_t character;
        size = mbrtowc(&character, text, left, &(mbstate_t){0});
        if (size <= left && iswprint((wint_t)character) && !changes_direction(character)) {
            next = mempcpy(next, text, size);
        } else {
            next += snprintf(next, ESCAPE_LENGTH + 1, "\\x%02x", (unsigned char)*text);
            size = 1;
        }
    }
    uselocale(callers);
    return printable;
}
