#include "values.h"

#include <math.h>
#include <stdlib.h>

#include "text.h"

size_t read_values(const hr_tensor *tensor, size_t first, double *values, size_t capacity) {
    size_t count;
    require(hrd_read_values(tensor, first, values, capacity, &count));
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
    require(hrd_change_type(&tensor, dtype));
    return tensor;
}
