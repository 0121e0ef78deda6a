#include "summary.h"

#include <math.h>
#include <stdlib.h>

#include "description.h"
#include "text.h"
#include "values.h"

enum { VALUES_SHOWN = 10 };

void print_heading(const char *name, const hr_tensor *tensor) {
    char *type = show_tensor(tensor);
    print_line("%s: %s", name, type);
    free(type);
}

static void print_statistics(const hr_tensor *tensor, int digits) {
    double values[VALUE_CHUNK], lowest = NAN, highest = NAN, sum = 0;
    size_t count = 0, nan_count = 0;
    for (size_t size; (size = read_values(tensor, count, values, VALUE_CHUNK)); count += size) {
        for (size_t i = 0; i < size; i++) {
            lowest = fmin(lowest, values[i]);
            highest = fmax(highest, values[i]);
            if (isnan(values[i]))
                nan_count++;
            else
                sum += values[i];
        }
    }
    if (nan_count < count)
        print_line("  min %.*g  max %.*g  mean %.6g", digits, lowest, digits, highest,
                   sum / (double)(count - nan_count));
    if (nan_count) print_line("  %zu of %zu values are NaN", nan_count, count);
}

void print_summary(const char *name, const hr_tensor *tensor) {
    print_heading(name, tensor);
    double values[VALUES_SHOWN];
    size_t shown = read_values(tensor, 0, values, VALUES_SHOWN);
    if (!shown) return;
    int digits = is_float(hr_tensor_dtype(tensor)) ? 6 : 15;
    if (shown > 1) print_statistics(tensor, digits);
    printf("  values");
    for (size_t i = 0; i < shown; i++) printf(" %.*g", digits, values[i]);
    puts(hr_tensor_count(tensor) > VALUES_SHOWN ? " ..." : "");
}
