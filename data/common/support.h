/* Failures and memory, for code that is built on the public header alone. */
#ifndef DATA_COMMON_SUPPORT_H
#define DATA_COMMON_SUPPORT_H

#include <headrace.h>
#include <stdlib.h>
#include <string.h>

#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { MAX_RANK = 12, MAX_LOD_LEVELS = 8 };

void hrd_set_message(const char *format, ...) PRINTF(1);

/* Macros, so that compilers and analysers see which status comes back. */
#define hrd_fail(status, ...) (hrd_set_message(__VA_ARGS__), (status))
/* For data that is damaged, or does not suit the model. */
#define hrd_reject(...) hrd_fail(HR_BAD_FILE, __VA_ARGS__)

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        hr_status try_status = (call);                                                             \
        if (try_status != HR_OK) return try_status;                                                \
    } while (0)

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) return hrd_fail(HR_INVALID, "%s: expected %s", __func__, #condition);    \
    } while (0)

/* Both results are for free(). NULL has set the message, so the caller returns HR_NO_MEMORY. */
void *hrd_alloc(size_t count, size_t size); /* zeroed */
char *hrd_format(const char *format, ...) PRINTF(1);

/* Makes room for `needed` elements in the array that `array_pointer` points to. */
hr_status hrd_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t size);

/* A growing list of texts that it owns. Starts as {0}. */
typedef struct hrd_texts {
    char **items;
    size_t count, capacity;
} hrd_texts;

hr_status hrd_texts_add(hrd_texts *texts, const char *text);
void hrd_texts_clear(hrd_texts *texts);

#endif
