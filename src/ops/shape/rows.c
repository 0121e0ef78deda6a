/* Moving the rows that a map names. */
#include "ops/shape/rows.h"

#include "base/parallel.h"
#include "ops/common/typed.h"

typedef void put_function(const hr_row_map *map, void *table, const void *list, int64_t begin,
                          int64_t end, hr_combination how);

typedef struct row_job {
    const hr_row_map *map;
    char *table, *list;
    int64_t row_bytes;
    put_function *put;
    hr_combination how;
} row_job;

/* Inlined at each small size, so that memcpy becomes one move. */
static inline void take_sized(char *restrict to, const char *restrict table, const int64_t *rows,
                              int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * bytes, table + rows[i] * bytes, bytes);
}

/* An item is a row of the list. */
static void take_range(void *argument, int64_t begin, int64_t end, int thread) {
    const row_job *job = argument;
    const hr_row_map *map = job->map;
    int64_t bytes = job->row_bytes, first = begin % map->count;
    for (int64_t outer = begin / map->count; begin < end; outer++, first = 0) {
        int64_t count = hr_min(map->count - first, end - begin);
        char *to = job->list + begin * bytes;
        const char *table = job->table + outer * map->height * bytes;
        if (bytes == 4)
            take_sized(to, table, map->rows + first, count, 4);
        else if (bytes == 8)
            take_sized(to, table, map->rows + first, count, 8);
        else if (bytes == 2)
            take_sized(to, table, map->rows + first, count, 2);
        else if (bytes == 1)
            take_sized(to, table, map->rows + first, count, 1);
        else
            take_sized(to, table, map->rows + first, count, bytes);
        begin += count;
    }
}

void hr_take_rows(const hr_row_map *map, const hr_tensor *list, const hr_tensor *table) {
    if (hr_shape_count(&list->shape) == 0) return;
    row_job job = {map, table->data, list->data, map->length * (int64_t)hr_dtype_size(list->dtype)};
    hr_parallel_for(map->outer * map->count, map->length + 2, take_range, &job);
}

#define TEMPLATE "ops/shape/put_rows.inc"
#include "ops/common/each_type.inc"

static put_function *const put_functions[] = HR_BY_TYPE(put_rows);

/* An item is a row of the table, so that no two threads write to the same one. */
static void put_range(void *argument, int64_t begin, int64_t end, int thread) {
    const row_job *job = argument;
    const hr_row_map *map = job->map;
    for (int64_t outer = begin / map->height; outer * map->height < end; outer++) {
        int64_t first = outer * map->height;
        job->put(map, job->table + first * job->row_bytes,
                 job->list + outer * map->count * job->row_bytes, hr_max(begin - first, 0),
                 end - first, job->how);
    }
}

void hr_put_rows(const hr_row_map *map, const hr_tensor *table, const hr_tensor *list,
                 hr_combination how) {
    if (hr_shape_count(&list->shape) == 0) return;
    if (list->dtype == HR_BOOL && how == HR_COMBINE_ADD) how = HR_COMBINE_MAX; /* stays 0 or 1 */
    row_job job = {map,
                   table->data,
                   list->data,
                   map->length * (int64_t)hr_dtype_size(list->dtype),
                   put_functions[list->dtype],
                   how};
    hr_parallel_for(map->outer * map->height, map->count * map->length / map->height, put_range,
                    &job);
}
