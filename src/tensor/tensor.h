/* The tensor. The public handle is this struct on the heap. Inside the library it is also used by
 * value, to describe memory that something else owns, or memory that does not exist yet. */
#ifndef HR_TENSOR_TENSOR_H
#define HR_TENSOR_TENSOR_H

#include "base/buffer.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

struct hr_tensor {
    void *data; /* the first element; NULL while the values are unknown */
    hr_dtype dtype;
    hr_kind kind;
    hr_shape shape; /* logical; for sparse rows, that of the dense equivalent */

    /* Channel c lies at (c / block) * strides[1] + c % block. A block of 0 means none. */
    int64_t strides[HR_MAX_RANK];
    int block;

    hr_buffer *buffer; /* keeps `data` alive; NULL where that is borrowed */
    hr_tensor *lod;    /* NULL, or an array with the i64 offsets of each level; never changed */
    hr_tensor **items; /* of an array or sparse rows */
    size_t item_count, item_capacity;

    const int64_t *symbols; /* before a run: the partly known content of a vector of sizes */
    uint64_t constant_id;   /* from hr_tensor_mark_constant until it is written; otherwise 0 */
    atomic_int references;  /* of a tensor on the heap */
};

/* A row-major description of `data`, which may be NULL. It owns nothing. */
hr_tensor hr_tensor_describe(hr_dtype dtype, const hr_shape *shape, void *data);
/* The same memory and layout as a dense tensor, owning nothing. */
hr_tensor hr_tensor_borrow(const hr_tensor *tensor);

/* A handle with no type and no memory, to be resized. */
hr_status hr_tensor_new(hr_tensor **out_tensor);
/* Drops all that a tensor owns. */
void hr_tensor_clear(hr_tensor *tensor);

/* Makes a tensor dense and row-major, with undefined values and no LoD. Its memory is kept where
 * that is large enough and its own; the caller's memory must fit. */
hr_status hr_tensor_resize(hr_tensor *tensor, hr_dtype dtype, const hr_shape *shape);
/* As hr_tensor_resize, with the type, shape and layout of `model`, which has no gaps. */
hr_status hr_tensor_resize_like(hr_tensor *tensor, const hr_tensor *model);
/* Makes a tensor an array (or sparse rows) of `count` items that nobody else refers to, each to be
 * resized or assigned. Earlier items that were its own keep their content. */
hr_status hr_tensor_resize_items(hr_tensor *tensor, hr_kind kind, hr_dtype dtype, size_t count);
/* Makes `to` a deep, row-major copy of a tensor of any kind, LoD included. */
hr_status hr_tensor_assign(hr_tensor *to, const hr_tensor *from);
/* Shares `lod`, which may be NULL. */
void hr_tensor_share_lod(hr_tensor *tensor, hr_tensor *lod);

/* The bytes from the first element to the end of the last, block padding included. Strides must
 * not be negative. */
size_t hr_tensor_bytes(const hr_tensor *tensor);
bool hr_tensor_is_aligned(const hr_tensor *tensor);
/* Whether it wraps the caller's memory. */
static inline bool hr_tensor_is_callers(const hr_tensor *tensor) {
    return tensor->buffer && tensor->buffer->origin == HR_BUFFER_FOREIGN;
}

/* Element `index` in memory order, of any type and alignment. Too slow for inner loops. */
int64_t hr_tensor_int(const hr_tensor *tensor, int64_t index);
double hr_tensor_float(const hr_tensor *tensor, int64_t index);
void hr_tensor_set_float(hr_tensor *tensor, int64_t index, double value);

/* "a dense tensor", "sparse rows" and so on. */
const char *hr_kind_name(hr_kind kind);

#endif
