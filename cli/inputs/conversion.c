#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "inputs/sources.h"
#include "values.h"

static void check_values_kept(const hr_tensor *given, const hr_tensor *converted,
                              const hr_port *port, const char *origin) {
    bool may_round = is_float(hr_tensor_dtype(given)) && is_float(hr_tensor_dtype(converted));
    double *before = read_values(given), *after = read_values(converted);
    for (int64_t i = 0, count = hr_tensor_count(given); i < count; i++) {
        if (may_round ? isfinite(before[i]) == isfinite(after[i]) : before[i] == after[i]) continue;
        fail("input '%s' takes %s, but %s gives %s, and element %" PRId64
             " (%.10g) does not fit that type",
             hr_port_name(port), show_port(port), origin, show_tensor(given), i, before[i]);
    }
    free(before);
    free(after);
}

hr_tensor *convert_input(hr_tensor *tensor, hr_dtype dtype, const hr_port *port,
                         const char *origin) {
    if (hr_tensor_dtype(tensor) == dtype) return tensor;
    hr_tensor *converted;
    require(hr_tensor_convert(tensor, dtype, HR_ROW_MAJOR, &converted));
    check_values_kept(tensor, converted, port, origin);
    hr_tensor_release(tensor);
    return converted;
}
