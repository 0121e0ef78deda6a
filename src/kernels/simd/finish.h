/* Applying an epilogue. The result is seen as a matrix with a column per channel. A bias, a
 * residual and a clamp are done in registers, and the rest on each block while that is in cache. */
#ifndef HR_KERNELS_SIMD_FINISH_H
#define HR_KERNELS_SIMD_FINISH_H

#include "kernels/simd/simd.h"

enum { HR_NO_PORT = -1 };

/* A step's params, or the start of them. */
typedef struct hr_finish_plan {
    hr_epilogue epilogue;
    int node; /* of the step, whose result it finishes */
    int bias_port;
    bool takes_residual; /* in registers; the result may then overwrite it */
} hr_finish_plan;

/* How the offset of a row in an operand follows from the row's number. */
typedef struct hr_broadcast_map {
    int rank; /* at least 1; the innermost axis comes first */
    int64_t dims[HR_MAX_RANK], steps[HR_MAX_RANK];
    int64_t column_step;
} hr_broadcast_map;

typedef struct hr_finish {
    const hr_simd *simd;
    const hr_binding *binding;
    const hr_epilogue *epilogue;
    int64_t columns;
    int64_t gap; /* after each row of a result that lies in a concatenation */
    int bias_port, residual_port;
    hr_store clamp;
    int first_op;                            /* of those that are left after the store */
    hr_broadcast_map *maps[HR_EPILOGUE_OPS]; /* of their operands */
} hr_finish;

/* For `accepts`: adds `bias`, which may be NULL, and the chain that follows. */
void hr_finish_claim(hr_step *step, hr_value *bias, int channel_axis, bool takes_residual,
                     hr_finish_plan *out_plan);
/* For `lay_out`. The channels are innermost in `format`, which is that of the result. */
void hr_finish_lay_out(hr_step *step, const hr_finish_plan *plan, hr_format format);
/* The `lay_out` of a step whose first input and output are channels-last. */
void hr_lay_out_channels_last(hr_step *step);

/* The end of `lay_out`, for a kernel that follows hr_finish_pitch. */
static inline void hr_finish_leave_gaps(hr_step *step) {
    step->outputs[0].leaves_gaps = !step->in_place;
}

/* For `reshape`. */
hr_status hr_finish_prepare(const hr_binding *binding, const hr_finish_plan *plan,
                            hr_finish *out_finish);

static inline int64_t hr_finish_pitch(const hr_finish *finish) {
    return finish->columns + finish->gap;
}

/* For the block of the result that starts at this row and column. */
hr_store hr_finish_store(const hr_finish *finish, int64_t row, int64_t column);
void hr_finish_block(const hr_finish *finish, hr_rows block, int64_t row, int64_t rows,
                     int64_t column, int64_t columns);
/* All of the epilogue, on whole rows that were written without a store and take no residual. */
void hr_finish_unstored(const hr_finish *finish, hr_rows block, int64_t row, int64_t rows);
static inline bool hr_finish_has_rest(const hr_finish *finish) {
    return finish->first_op < finish->epilogue->count;
}

/* For `operand`, which broadcasts to `result`, over all axes but `column_axis`. */
void hr_broadcast_map_init(hr_broadcast_map *map, const hr_tensor *result, int column_axis,
                           const hr_tensor *operand);
int64_t hr_broadcast_map_offset(const hr_broadcast_map *map, int64_t row);

#endif
