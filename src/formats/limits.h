/* What a model file may ask for. Each lies far above what real models need, and is checked before
 * the memory for it is taken. docs/serving.md lists them. */
#ifndef HR_FORMATS_LIMITS_H
#define HR_FORMATS_LIMITS_H

#include "base/error.h"

enum {
    HR_MOST_NODES = 1000000,
    HR_LARGEST_JSON = 256 << 20 /* bytes; the parsed tree takes about ten times as many */
};

static inline hr_status hr_check_node_count(uint64_t count) {
    if (count <= HR_MOST_NODES) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "the model has more than %d nodes", HR_MOST_NODES);
}

/* A few bytes can describe a sparse tensor of any size. `total` adds up those of one model. */
static inline hr_status hr_count_densified(uint64_t *total, uint64_t bytes) {
    enum { MOST_GIB = 8 };
    if ((*total += bytes) <= (uint64_t)MOST_GIB << 30) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "made dense, the sparse weights pass the limit of %d GiB",
                   MOST_GIB);
}

#endif
