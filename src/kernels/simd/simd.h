/* Our own kernels. They take f32 in channels-last or any other unblocked format. */
#ifndef HR_KERNELS_SIMD_SIMD_H
#define HR_KERNELS_SIMD_SIMD_H

#include "kernels/simd/microkernels.h"

/* In order of preference, ending in NULL: those of this folder, of integer/ and of training/. */
extern const hr_kernel *const hr_simd_kernels[];
extern const hr_kernel *const hr_simd_integer_kernels[];
extern const hr_kernel *const hr_simd_training_kernels[];

extern const hr_kernel hr_simd_attention_kernel, hr_simd_attention_operator_kernel,
    hr_simd_packed_attention_kernel, hr_simd_elementwise_kernel, hr_simd_concat_kernel,
    hr_simd_conv_kernel, hr_simd_conv_transpose_kernel, hr_simd_sliding_kernel,
    hr_simd_group_norm_kernel, hr_simd_layer_norm_kernel, hr_simd_matmul_kernel,
    hr_simd_matmul_blocks_kernel, hr_simd_planar_kernel, hr_simd_pool_kernel, hr_simd_reduce_kernel,
    hr_simd_recurrent_kernel, hr_simd_reshape_kernel, hr_simd_resize_kernel, hr_simd_bands_kernel,
    hr_simd_softmax_kernel, hr_simd_winograd_kernel, hr_simd_winograd_1d_kernel,
    hr_simd_reorder_kernel, hr_simd_overlap_add_kernel, hr_simd_depthwise_kernel;

/* For `accepts`: both decline the step where they return false. */
bool hr_simd_takes_type(hr_step *step);
/* The same, for a kernel that would take blocked data out of its layout. */
bool hr_simd_takes_images(hr_step *step);

/* For `lay_out`: asks for a format, unless the port's own puts the elements in the same places. */
void hr_want_format(hr_step_port *port, hr_format format);
/* The same for an input that broadcasts to the step's result, whose axes are in `format`. */
void hr_want_operand_format(hr_step *step, int port, hr_format format);

/* For `lay_out`: leaves a port's format if its matrices' rows are contiguous. */
void hr_want_contiguous_rows(hr_step_port *port);
/* For `lay_out`: an operand that is packed on each run can have any strides. */
void hr_want_unblocked(hr_step_port *port);

static inline void hr_simd_copy(const hr_tensor *to, const hr_tensor *from) {
    hr_tensor_copy_with(hr_cpu_descriptor()->transpose_matrix, to, from);
}

static inline int64_t hr_floor_div(int64_t x, int64_t step) {
    return x / step - (x % step < 0);
}

static inline int64_t hr_gcd(int64_t a, int64_t b) {
    return b ? hr_gcd(b, a % b) : a;
}

static inline hr_format hr_channels_last(const hr_value *value) {
    return hr_format_of_layout(HR_CHANNELS_LAST, value->tensor.shape.rank);
}

/* The part of a binding's scratch memory that is one thread's, where each has `bytes`. */
static inline float *hr_thread_scratch(const hr_binding *binding, size_t bytes, int thread) {
    return (float *)((char *)binding->scratch + bytes * (size_t)thread);
}

#endif
