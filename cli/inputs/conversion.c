#include <math.h>

#include "inputs/sources.h"
#include "values.h"

static void check_values_kept(const hr_tensor *given, const hr_tensor *converted,
                              const hr_port *port, const char *origin) {
    bool may_round = is_float(hr_tensor_dtype(given)) && is_float(hr_tensor_dtype(converted));
    double before[VALUE_CHUNK], after[VALUE_CHUNK];
    for (size_t first = 0, size; (size = read_values(given, first, before, VALUE_CHUNK));
         first += size) {
        read_values(converted, first, after, size);
        for (size_t i = 0; i < size; i++) {
            if (may_round ? isfinite(before[i]) == isfinite(after[i]) : before[i] == after[i])
                continue;
            fail("input '%s' takes %s, but %s gives %s, and element %zu (%.10g) does not fit that "
                 "type",
                 hr_port_name(port), show_port(port), origin, show_tensor(given), first + i,
                 before[i]);
        }
    }
}

hr_tensor *convert_input(hr_tensor *tensor, hr_dtype dtype, const hr_port *port,
                         const char *origin) {
    if (hr_tensor_dtype(tensor) == dtype) return tensor;
    hr_tensor *converted = change_type(hr_tensor_retain(tensor), dtype);
    check_values_kept(tensor, converted, port, origin);
    hr_tensor_release(tensor);
    return converted;
}

hr_tensor *convert_array(hr_tensor *tensor, const hr_port *port, const char *origin) {
    hr_dtype found = hr_tensor_dtype(tensor);
    hr_dtype wanted = hr_port_dtype(port) || found == HR_F64 ? input_dtype(port) : found;
    tensor = convert_input(tensor, wanted, port, origin);
    if (wanted != found)
        notice("converted input '%s' from %s to %s", hr_port_name(port), hr_dtype_name(found),
               hr_dtype_name(wanted));
    return tensor;
}
