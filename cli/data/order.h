/* The order in which samples are taken. It depends on nothing but its arguments. */
#ifndef CLI_DATA_ORDER_H
#define CLI_DATA_ORDER_H

#include <stddef.h>
#include <stdint.h>

/* 0, 1, 2 and so on, for free(). */
size_t *count_up(size_t count);
/* Each `round` of a seed gives another order. */
void shuffle(size_t *samples, size_t count, uint64_t seed, uint64_t round);

#endif
