/* Dividing scratch memory into parts. One function lays the parts out for both the shape rule,
 * which gives no memory and learns the size, and the kernel. */
#ifndef HR_OPS_COMMON_CARVE_H
#define HR_OPS_COMMON_CARVE_H

#include "base/memory.h"

typedef struct hr_carver {
    char *memory; /* NULL while measuring */
    size_t used;
} hr_carver;

/* Sizes stop growing here, where no allocation can succeed, so that they never wrap. */
#define HR_CARVE_LIMIT ((size_t)1 << 56)

/* Aligned room for a matrix of elements of `size` bytes. */
static inline void *hr_carve(hr_carver *carver, int64_t rows, int64_t columns, size_t size) {
    char *part = carver->memory ? carver->memory + carver->used : NULL;
    double total = (double)carver->used + (double)rows * (double)columns * (double)size;
    carver->used = total >= (double)HR_CARVE_LIMIT
                       ? HR_CARVE_LIMIT
                       : carver->used + hr_align((size_t)rows * (size_t)columns * size);
    return part;
}

#endif
