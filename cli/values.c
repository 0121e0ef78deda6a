#include "values.h"

#include <math.h>
#include <stdlib.h>

#include "text.h"

size_t read_values(const hr_tensor *tensor, size_t first, double *values, size_t capacity) {
    size_t left = (size_t)hr_tensor_count(tensor) - first,
           count = left < capacity ? left : capacity;
    if (!count) return 0;
    hr_dtype dtype = hr_tensor_dtype(tensor);
    char *start = (char *)hr_tensor_data(tensor) + first * hr_dtype_size(dtype);
    hr_tensor *range;
    require(hr_tensor_wrap(dtype, 1, &(int64_t){(int64_t)count}, start, &range));
    require(hr_tensor_read(range, HR_F64, values, count * sizeof *values));
    hr_tensor_release(range);
    return count;
}

static int compare_by_score(const void *left, const void *right, void *all_scores) {
    size_t i = *(const size_t *)left, j = *(const size_t *)right;
    double a = ((const double *)all_scores)[i], b = ((const double *)all_scores)[j];
    if (!isnan(a) != !isnan(b)) return isnan(a) ? 1 : -1;
    int order = (a < b) - (a > b);
    return order ? order : (i > j) - (i < j);
}

size_t *rank_scores(const double *scores, size_t count) {
    size_t *order = allocate(count, sizeof *order);
    for (size_t i = 0; i < count; i++) order[i] = i;
    qsort_r(order, count, sizeof *order, compare_by_score, (void *)scores);
    return order;
}

hr_tensor *change_type(hr_tensor *tensor, hr_dtype dtype) {
    if (hr_tensor_dtype(tensor) == dtype) return tensor;
    hr_tensor *converted;
    require(hr_tensor_convert(tensor, dtype, HR_ROW_MAJOR, &converted));
    hr_tensor_release(tensor);
    return converted;
}
