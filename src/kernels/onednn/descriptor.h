/* Tensors as oneDNN is told of them. They are plain data, so that they can be part of a key. */
#ifndef HR_KERNELS_ONEDNN_DESCRIPTOR_H
#define HR_KERNELS_ONEDNN_DESCRIPTOR_H

#include "kernels/onednn/library.h"
#include "tensor/layout.h"

/* Entries beyond the rank are zero. */
typedef struct hr_dnnl_tensor {
    dnnl_data_type_t type;
    int rank;
    int block;  /* of the channels; the axes are then in order */
    int is_any; /* oneDNN chooses the layout */
    dnnl_dims_t dims, strides;
} hr_dnnl_tensor;

/* For f32, f16, bf16, u8, i8 and i32. A scalar gets rank 1. */
hr_dnnl_tensor hr_dnnl_tensor_of(hr_dtype dtype, const hr_shape *shape, hr_format format);
hr_dnnl_tensor hr_dnnl_vector(hr_dtype dtype, int64_t length);
/* All the memory of a tensor as one vector, block padding included. */
hr_dnnl_tensor hr_dnnl_flat(const hr_tensor *tensor);
/* The same dimensions in another layout. */
hr_dnnl_tensor hr_dnnl_relaid(const hr_dnnl_tensor *tensor, hr_layout layout);

/* Puts axes of size 1 in front of a tensor that is not blocked. */
void hr_dnnl_raise_rank(hr_dnnl_tensor *tensor, int rank);
void hr_dnnl_swap_axes(hr_dnnl_tensor *tensor, int a, int b);

/* Whether oneDNN can be told of this format at this rank. */
static inline bool hr_dnnl_knows_format(hr_format format, int rank) {
    return !format.block || (rank >= 3 && rank <= 5);
}

hr_status hr_dnnl_describe(const hr_dnnl_tensor *tensor, dnnl_memory_desc_t *out_descriptor);

/* All that decides where a descriptor puts its elements, for one that oneDNN has chosen. */
typedef struct hr_dnnl_fingerprint {
    int64_t type, rank, block_count, bytes;
    dnnl_dims_t dims, padded_dims, strides, block_sizes, block_axes;
} hr_dnnl_fingerprint;

hr_status hr_dnnl_fingerprint_of(const_dnnl_memory_desc_t descriptor,
                                 hr_dnnl_fingerprint *out_fingerprint);

#endif
