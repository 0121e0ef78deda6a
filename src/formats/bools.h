/* Kernels rely on a bool being 0 or 1, and weights that stay in a mapped file cannot be mended. */
#ifndef HR_FORMATS_BOOLS_H
#define HR_FORMATS_BOOLS_H

#include "tensor/tensor.h"

/* Accepts a row-major tensor of any type. */
static inline hr_status hr_check_bools(const hr_tensor *tensor) {
    const uint8_t *bytes = tensor->data;
    size_t count = tensor->dtype == HR_BOOL ? hr_tensor_bytes(tensor) : 0;
    for (size_t i = 0; i < count; i++)
        if (bytes[i] > 1) return hr_fail(HR_BAD_FILE, "a bool is %d; expected 0 or 1", bytes[i]);
    return HR_OK;
}

#endif
