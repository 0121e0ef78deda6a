#include "tensor/lod.h"

#include <inttypes.h>

hr_status hr_check_offsets(const int64_t *offsets, int64_t count, int64_t end) {
    if (count < 2)
        return hr_fail(HR_INVALID, "a LoD level has %" PRId64 " offsets; expected 2 or more",
                       count);
    if (offsets[0] != 0)
        return hr_fail(HR_INVALID, "LoD offsets start at %" PRId64 "; expected 0", offsets[0]);
    for (int64_t i = 1; i < count; i++)
        if (offsets[i] < offsets[i - 1])
            return hr_fail(HR_INVALID, "LoD offsets decrease from %" PRId64 " to %" PRId64,
                           offsets[i - 1], offsets[i]);
    if (offsets[count - 1] != end)
        return hr_fail(HR_INVALID, "LoD offsets end at %" PRId64 "; expected %" PRId64,
                       offsets[count - 1], end);
    return HR_OK;
}
