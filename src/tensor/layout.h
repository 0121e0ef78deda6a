/* Layouts. A format is a layout without sizes: it is settled when a model is compiled, and gives
 * strides once the shape is known. */
#ifndef HR_TENSOR_LAYOUT_H
#define HR_TENSOR_LAYOUT_H

#include "tensor/tensor.h"

/* {0} is row-major at any rank, and nothing else is. */
typedef struct hr_format {
    bool is_permuted;
    uint8_t block;              /* of the channels; the axes are then in order */
    uint8_t order[HR_MAX_RANK]; /* the axes from outermost to innermost, if permuted */
} hr_format;

#define HR_ROW_MAJOR_FORMAT ((hr_format){0})

/* `layout` is not HR_STRIDED. Below rank 3 (rank 2 if blocked) every one is row-major. */
hr_format hr_format_of_layout(hr_layout layout, int rank);
hr_format hr_format_of_order(const int *order, int rank);
/* The same order of axes for an operand that broadcasts to `rank` from a lower one. Not blocked. */
hr_format hr_format_for_operand(hr_format format, int rank, int operand_rank);
/* The axis at `position`, counted from the outermost. */
static inline int hr_format_axis(hr_format format, int position) {
    return format.is_permuted ? format.order[position] : position;
}
bool hr_format_equal(hr_format a, hr_format b);
static inline bool hr_format_is_row_major(hr_format format) {
    return !format.is_permuted && !format.block;
}
/* Whether both put the elements of this shape in the same places, as when they differ only in
 * axes of size 1. */
bool hr_format_equivalent(hr_format a, hr_format b, const hr_shape *shape);

typedef struct hr_format_text {
    char text[3 * HR_MAX_RANK + 16];
} hr_format_text;

/* "row_major", "channels_last", "nChw8c" or "order(0,2,1,3)". */
hr_format_text hr_format_show(hr_format format, int rank);

/* Both set the strides and the block from the shape; neither moves data. */
void hr_tensor_set_format(hr_tensor *tensor, hr_format format);
void hr_tensor_make_row_major(hr_tensor *tensor);

/* Whether two tensors of one shape put their elements in the same places. */
bool hr_tensor_same_layout(const hr_tensor *a, const hr_tensor *b);
bool hr_tensor_has_format(const hr_tensor *tensor, hr_format format);
bool hr_tensor_is_row_major(const hr_tensor *tensor);
/* False for a tensor with gaps, repeats or reversed axes. Row-major wins a tie,
 * then channels-last. */
bool hr_tensor_find_format(const hr_tensor *tensor, hr_format *out_format);

#endif
