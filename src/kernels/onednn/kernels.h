/* The oneDNN kernels, and what their `accepts` and `lay_out` have in common. */
#ifndef HR_KERNELS_ONEDNN_KERNELS_H
#define HR_KERNELS_ONEDNN_KERNELS_H

#include "kernels/onednn/job.h"

extern const hr_kernel hr_dnnl_convolution, hr_dnnl_convolution_grad, hr_dnnl_matmul,
    hr_dnnl_pooling, hr_dnnl_pooling_grad, hr_dnnl_softmax, hr_dnnl_batch_norm, hr_dnnl_layer_norm,
    hr_dnnl_activation, hr_dnnl_activation_grad, hr_dnnl_binary, hr_dnnl_sum, hr_dnnl_concat;

/* What all their records share. A state of a kernel's own starts with the sequence. */
#define HR_DNNL_KERNEL_WITH_STATE(kernel_name, state)                                              \
    .name = "onednn_" kernel_name, .provider = HR_PROVIDER_ONEDNN, .state_size = sizeof(state),    \
    .release = hr_dnnl_release
#define HR_DNNL_KERNEL(kernel_name) HR_DNNL_KERNEL_WITH_STATE(kernel_name, hr_dnnl_sequence)

/* Whether oneDNN is fast in this type here. Otherwise it declines the step. */
bool hr_dnnl_accepts_dtype(hr_step *step, hr_dtype dtype);
/* Whether the first `count` inputs of the step's node, and its result, have one such type. */
bool hr_dnnl_accepts_type(hr_step *step, int count);
/* The same, and then makes a port of each input. */
bool hr_dnnl_accepts_inputs(hr_step *step, int count);
/* The same for all inputs, unless they are more than a problem has room for. */
bool hr_dnnl_accepts_many(hr_step *step);
/* Whether an operand has the shape of the result, as far as can be told before a run. */
bool hr_dnnl_may_be_full(const hr_value *operand, const hr_value *result);

/* The first format other than row-major among input ports [0, count) that oneDNN can be told of. */
hr_format hr_dnnl_arriving_format(const hr_step *step, int count);
/* Gives `format` to input ports [0, count) and output 0. Other inputs become row-major. */
void hr_dnnl_use_format(hr_step *step, int count, hr_format format);
/* A `lay_out` that gives the arriving format to all inputs and to output 0. */
void hr_dnnl_keep_format(hr_step *step);
/* Row-major, channels-last and blocked formats stay, and any other becomes channels-last. */
hr_format hr_dnnl_image_format(hr_format format, int rank);

#endif
