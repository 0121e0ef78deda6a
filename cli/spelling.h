/* Finding the name that a mistyped word was meant to be. */
#ifndef CLI_SPELLING_H
#define CLI_SPELLING_H

#include <stddef.h>

/* Starts as {word}. */
typedef struct name_guess {
    const char *word;
    const char *best; /* NULL while no name is close */
    size_t distance;  /* of `best` */
} name_guess;

/* Makes `name` the best, if it is close to the word and closer than any before it. */
void consider_name(name_guess *guess, const char *name);

#endif
