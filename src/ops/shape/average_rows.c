/* The scatters' "mean". Sums are made in a wider type, so that a mean which fits is right. */
#include "ops/shape/rows.h"

enum { PART = 64 };

/* The rows of the list that go to one row of the table form a chain that ends in -1. */
typedef struct average_job {
    const hr_tensor *table, *list;
    const int64_t *next;
    int64_t length;
} average_job;

static void average_floats(const average_job *job, void *to, int64_t row, int64_t column,
                           int width) {
    hr_dtype dtype = job->table->dtype;
    long double sums[PART];
    double values[PART];
    int64_t terms = 1;
    hr_convert(values, HR_F64, to, dtype, width);
    for (int k = 0; k < width; k++) sums[k] = values[k];
    for (; row >= 0; row = job->next[row], terms++) {
        hr_convert(values, HR_F64, hr_element_at(job->list, row * job->length + column), dtype,
                   width);
        for (int k = 0; k < width; k++) sums[k] += values[k];
    }
    for (int k = 0; k < width; k++) values[k] = (double)(sums[k] / terms);
    hr_convert(to, dtype, values, HR_F64, width);
}

/* Rounds down. With the sign bit flipped, signed numbers keep their order and are not negative. */
static void average_integers(const average_job *job, void *to, int64_t row, int64_t column,
                             int width) {
    hr_dtype dtype = job->table->dtype;
    uint64_t flip = hr_dtype_is_signed_integer(dtype) ? (uint64_t)1 << 63 : 0, values[PART],
             terms = 1;
    unsigned __int128 sums[PART];
    hr_convert(values, HR_U64, to, dtype, width);
    for (int k = 0; k < width; k++) sums[k] = values[k] ^ flip;
    for (; row >= 0; row = job->next[row], terms++) {
        hr_convert(values, HR_U64, hr_element_at(job->list, row * job->length + column), dtype,
                   width);
        for (int k = 0; k < width; k++) sums[k] += values[k] ^ flip;
    }
    for (int k = 0; k < width; k++) values[k] = (uint64_t)(sums[k] / terms) ^ flip;
    hr_convert(to, dtype, values, HR_U64, width);
}

void hr_average_rows(const hr_row_map *map, const hr_tensor *table, const hr_tensor *list) {
    int64_t *next = map->rows, *first = map->rows + map->count;
    for (int64_t row = 0; row < map->height; row++) first[row] = -1;
    for (int64_t i = map->count - 1; i >= 0; i--) {
        int64_t row = map->rows[i];
        next[i] = first[row];
        first[row] = i;
    }
    average_job job = {table, list, next, map->length};
    for (int64_t row = 0; row < map->height; row++) {
        for (int64_t column = 0; first[row] >= 0 && column < map->length; column += PART) {
            void *to = hr_element_at(table, row * map->length + column);
            int width = (int)hr_min(PART, map->length - column);
            if (hr_dtype_is_float(table->dtype))
                average_floats(&job, to, first[row], column, width);
            else
                average_integers(&job, to, first[row], column, width);
        }
    }
}
