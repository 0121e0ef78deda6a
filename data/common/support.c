#include "common/support.h"

#include <stdarg.h>
#include <stdio.h>

void hrd_set_message(const char *format, ...) {
    char message[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    hr_error_set(message);
}

void *hrd_alloc(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    return memory ? memory
                  : hrd_fail(NULL, "out of memory: %.0f bytes were needed",
                             (double)count * (double)size);
}

char *hrd_format(const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    return length < 0 ? hrd_fail(NULL, "out of memory") : text;
}

hr_status hrd_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity) return HR_OK;
    size_t larger = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *array;
    memcpy((void *)&array, array_pointer, sizeof array);
    if (!(array = reallocarray(array, larger, size)))
        return hrd_fail(HR_NO_MEMORY, "out of memory");
    memcpy(array_pointer, (void *)&array, sizeof array);
    *capacity = larger;
    return HR_OK;
}

hr_status hrd_texts_add(hrd_texts *texts, const char *text) {
    TRY(hrd_reserve((void *)&texts->items, &texts->capacity, texts->count + 1, sizeof(char *)));
    if (!(texts->items[texts->count] = hrd_format("%s", text))) return HR_NO_MEMORY;
    texts->count++;
    return HR_OK;
}

void hrd_texts_clear(hrd_texts *texts) {
    for (size_t i = 0; i < texts->count; i++) free(texts->items[i]);
    free((void *)texts->items);
    *texts = (hrd_texts){0};
}
