#include "tensor/lod.h"

#include <inttypes.h>

#include "base/memory.h"
#include "tensor/tensor.h"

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

hr_status hr_lod_outer_levels(const hr_tensor *lod, hr_tensor **out_lod) {
    hr_tensor *outer;
    HR_TRY(hr_tensor_new(&outer));
    outer->kind = lod->kind;
    outer->dtype = lod->dtype;
    const size_t count = lod->item_count - 1;
    hr_status status = hr_reserve(&outer->items, &outer->item_capacity, count, sizeof(hr_tensor *));
    for (; status == HR_OK && outer->item_count < count; outer->item_count++)
        outer->items[outer->item_count] = hr_tensor_retain(lod->items[outer->item_count]);
    if (status == HR_OK)
        *out_lod = outer;
    else
        hr_tensor_release(outer);
    return status;
}
