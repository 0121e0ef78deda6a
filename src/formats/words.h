/* Lists of names in one string, with a space between them. */
#ifndef HR_FORMATS_WORDS_H
#define HR_FORMATS_WORDS_H

#include <string.h>

/* The position of `word` among `words`, or -1. */
static inline int hr_find_word(const char *words, const char *word) {
    size_t wanted = strlen(word);
    for (int position = 0; *words; position++) {
        size_t length = strcspn(words, " ");
        if (length == wanted && memcmp(words, word, length) == 0) return position;
        words += length + (words[length] == ' ');
    }
    return -1;
}

#endif
