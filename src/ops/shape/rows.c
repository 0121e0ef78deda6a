/* Moving the rows that a map names. */
#include "ops/shape/rows.h"

#include <math.h>

#include "base/parallel.h"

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

#define NAME put_f32
#define ELEMENT float
#define WIDE float
#include "ops/shape/put_rows.inc"

#define NAME put_f64
#define ELEMENT double
#define WIDE double
#include "ops/shape/put_rows.inc"

#define NAME put_i8
#define ELEMENT int8_t
#define WIDE unsigned
#include "ops/shape/put_rows.inc"

#define NAME put_u8
#define ELEMENT uint8_t
#define WIDE unsigned
#include "ops/shape/put_rows.inc"

#define NAME put_i16
#define ELEMENT int16_t
#define WIDE unsigned
#include "ops/shape/put_rows.inc"

#define NAME put_u16
#define ELEMENT uint16_t
#define WIDE unsigned
#include "ops/shape/put_rows.inc"

#define NAME put_i32
#define ELEMENT int32_t
#define WIDE uint32_t
#include "ops/shape/put_rows.inc"

#define NAME put_u32
#define ELEMENT uint32_t
#define WIDE uint32_t
#include "ops/shape/put_rows.inc"

#define NAME put_i64
#define ELEMENT int64_t
#define WIDE uint64_t
#include "ops/shape/put_rows.inc"

#define NAME put_u64
#define ELEMENT uint64_t
#define WIDE uint64_t
#include "ops/shape/put_rows.inc"

static put_function *const put_functions[] = {
    [HR_F32] = put_f32, [HR_F64] = put_f64, [HR_BOOL] = put_u8, [HR_I8] = put_i8,
    [HR_U8] = put_u8,   [HR_I16] = put_i16, [HR_U16] = put_u16, [HR_I32] = put_i32,
    [HR_U32] = put_u32, [HR_I64] = put_i64, [HR_U64] = put_u64};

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
