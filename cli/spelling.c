#include "spelling.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

/* A name that only begins like the word ranks behind any that is a slip or two away. */
enum { MOST_SLIPS = 2, LETTERS_PER_SLIP = 3, SHORTEST_BEGINNING = 3 };

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Levenshtein's. costs[j] is the distance from the word so far to the first j letters of `name`. */
static size_t edit_distance(const char *word, const char *name) {
    size_t length = strlen(name), *costs = allocate(length + 1, sizeof *costs);
    for (size_t j = 0; j <= length; j++) costs[j] = j;
    for (; *word; word++) {
        size_t diagonal = costs[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (*word != name[j - 1]);
            diagonal = costs[j];
            costs[j] = smaller(replaced, 1 + smaller(costs[j], costs[j - 1]));
        }
    }
    size_t distance = costs[length];
    free(costs);
    return distance;
}

void consider_name(name_guess *guess, const char *name) {
    size_t distance = edit_distance(guess->word, name);
    size_t shared = smaller(strlen(guess->word), strlen(name));
    bool is_slip = distance <= smaller(MOST_SLIPS, shared / LETTERS_PER_SLIP);
    bool begins_alike = shared >= SHORTEST_BEGINNING && strncmp(guess->word, name, shared) == 0;
    if (!is_slip && !begins_alike) return;
    if (!is_slip) distance += MOST_SLIPS;
    if (guess->best && guess->distance <= distance) return;
    guess->best = name;
    guess->distance = distance;
}
