/* Gathers and scatters work in two passes: the indices are checked and turned into row numbers,
 * and then the rows are moved. */
#ifndef HR_OPS_SHAPE_ROWS_H
#define HR_OPS_SHAPE_ROWS_H

#include "ops/shape/common.h"

/* Pairs row [o, i] of a list of [outer, count, length] with row [o, rows[i]] of a table of
 * [outer, height, length]. */
typedef struct hr_row_map {
    int64_t *rows;
    int64_t outer, count, height, length;
} hr_row_map;

/* Asks for scratch memory for `count` row numbers, which may be unknown. */
static inline void hr_reserve_rows(hr_call *call, int64_t count) {
    call->scratch_bytes = (size_t)hr_max(count, 0) * sizeof(int64_t);
}

/* Each checks the indices in input 1 against the shape of the table, and keeps the row numbers in
 * the call's scratch memory. They index as Gather, GatherElements and GatherND do. */
hr_status hr_map_axis(const hr_call *call, const hr_shape *table, hr_row_map *out_map);
hr_status hr_map_elements(const hr_call *call, const hr_shape *table, hr_row_map *out_map);
hr_status hr_map_tuples(const hr_call *call, const hr_shape *table, hr_row_map *out_map);

/* The shape rules that go with them: each checks input 1, reserves scratch memory, and gives the
 * shape of the list. */
hr_status hr_infer_axis_list(hr_call *call, const hr_shape *table, hr_shape *out_list);
hr_status hr_infer_element_list(hr_call *call, const hr_shape *table, hr_shape *out_list);
hr_status hr_infer_tuple_list(hr_call *call, const hr_shape *table, hr_shape *out_list);

/* The table need not be aligned. */
void hr_take_rows(const hr_row_map *map, const hr_tensor *list, const hr_tensor *table);

typedef enum hr_combination {
    HR_COMBINE_REPLACE,
    HR_COMBINE_ADD,
    HR_COMBINE_MUL,
    HR_COMBINE_MAX,
    HR_COMBINE_MIN
} hr_combination;

/* Combines the rows in the list's order, whatever the thread count. A negative row is skipped. The
 * type is not f16 or bf16. */
void hr_put_rows(const hr_row_map *map, const hr_tensor *table, const hr_tensor *list,
                 hr_combination how);

/* Replaces each row that is named with the mean of itself and its updates. `outer` is 1. It uses up
 * the row numbers, and room for `height` more after them. */
void hr_average_rows(const hr_row_map *map, const hr_tensor *table, const hr_tensor *list);

#endif
