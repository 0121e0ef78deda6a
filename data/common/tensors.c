#include "common/tensors.h"

#include <math.h>

#include "common/ports.h"

hr_status hrd_read_values(const hr_tensor *tensor, size_t first, double *values, size_t capacity,
                          size_t *out_count) {
    size_t left = (size_t)hr_tensor_count(tensor) - first;
    size_t count = *out_count = left < capacity ? left : capacity;
    if (!count) return HR_OK;
    hr_dtype dtype = hr_tensor_dtype(tensor);
    char *start = (char *)hr_tensor_data(tensor) + first * hr_dtype_size(dtype);
    hr_tensor *range;
    TRY(hr_tensor_wrap(dtype, 1, &(int64_t){(int64_t)count}, start, &range));
    hr_status status = hr_tensor_read(range, HR_F64, values, count * sizeof *values);
    hr_tensor_release(range);
    return status;
}

hr_status hrd_change_type(hr_tensor **tensor, hr_dtype dtype) {
    if (hr_tensor_dtype(*tensor) == dtype && hr_tensor_layout(*tensor) == HR_ROW_MAJOR)
        return HR_OK;
    hr_tensor *converted;
    TRY(hr_tensor_convert(*tensor, dtype, HR_ROW_MAJOR, &converted));
    hrd_replace(tensor, converted);
    return HR_OK;
}

static hr_status check_values_kept(const hr_tensor *given, const hr_tensor *converted,
                                   const hr_port *port, const char *origin) {
    bool may_round = is_float(hr_tensor_dtype(given)) && is_float(hr_tensor_dtype(converted));
    double before[VALUE_CHUNK], after[VALUE_CHUNK];
    for (size_t first = 0, size; first < (size_t)hr_tensor_count(given); first += size) {
        TRY(hrd_read_values(given, first, before, VALUE_CHUNK, &size));
        TRY(hrd_read_values(converted, first, after, size, &size));
        for (size_t i = 0; i < size; i++) {
            if (may_round ? isfinite(before[i]) == isfinite(after[i]) : before[i] == after[i])
                continue;
            return hrd_reject("input '%s' takes %s, but %s gives %s, and element %zu (%.10g) does "
                              "not fit that type",
                              hr_port_name(port), hrd_show_port(port).text, origin,
                              hrd_show_tensor(given).text, first + i, before[i]);
        }
    }
    return HR_OK;
}

hr_status hrd_convert_input(hr_tensor **tensor, hr_dtype dtype, const hr_port *port,
                            const char *origin) {
    if (hr_tensor_dtype(*tensor) == dtype) return HR_OK;
    hr_tensor *given = hr_tensor_retain(*tensor);
    hr_status status = hrd_change_type(tensor, dtype);
    if (status == HR_OK) status = check_values_kept(given, *tensor, port, origin);
    hr_tensor_release(given);
    return status;
}
