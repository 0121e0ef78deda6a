/* What the convolutions share. In a step of one convolution, port 0 is the image, and port 1 the
 * weights unless those are constant. */
#ifndef HR_KERNELS_SIMD_CONV_H
#define HR_KERNELS_SIMD_CONV_H

#include "kernels/simd/gemm.h"

hr_value *hr_conv_weights(const hr_node *node);
/* ConvGradInput counts as transposed. */
bool hr_is_transposed(const hr_node *conv);
bool hr_is_depthwise(const hr_node *conv);
/* Whether it is 3x3, with one group and no stride or dilation. */
bool hr_is_dense_3x3(const hr_node *conv);

/* For `accepts`: all of a step of one Conv, ConvGradInput or ConvTranspose. */
bool hr_claim_conv(hr_step *step, unsigned abilities, hr_eltwise *out_epilogue);
/* For a step whose params start with its epilogue. */
void hr_lay_out_conv(hr_step *step);
/* For `lay_out`: the format to ask for an image that will be padded. A first layer's few channels
 * are read as they come, since padding them is a copy anyway. */
hr_format hr_format_before_padding(const hr_step_port *image);

/* A convolution as a sliding window, and its row-major weights as a GEMM's right operand. */
typedef struct hr_filter {
    const hr_value *source;
    hr_window window;
    int64_t groups, group_step;
    hr_weights_view view; /* of one group */
    bool is_transposed;
} hr_filter;

static inline int64_t hr_filter_inputs(const hr_filter *filter) {
    return filter->view.depth[HR_INNER].size;
}
static inline int64_t hr_filter_outputs(const hr_filter *filter) {
    return filter->view.columns[HR_INNER].size;
}

/* A transposed convolution comes as it is, to be mirrored. */
hr_status hr_filter_of(const hr_call *call, hr_filter *f);

/* The place along an axis that a tap of an output reads, which may be in the padding; or false if
 * that falls between two. The filter is not mirrored. */
static inline bool hr_find_tap(const hr_filter *filter, int index, int64_t output, int64_t tap,
                               int64_t *out_place) {
    const hr_window_axis *axis = &filter->window.axes[index];
    const int64_t shift = tap * axis->dilation - axis->pad_begin;
    *out_place =
        filter->is_transposed ? (output - shift) / axis->stride : output * axis->stride + shift;
    return !filter->is_transposed || *out_place * axis->stride == output - shift;
}

static inline bool hr_tap_reads_input(const hr_filter *filter, int index, int64_t output,
                                      int64_t tap, int64_t *out_place) {
    return hr_find_tap(filter, index, output, tap, out_place) && *out_place >= 0 &&
           *out_place < filter->window.axes[index].in;
}

/* Along an axis of a transposed convolution, the outputs whose places in the padded result leave
 * the same remainder by the stride, a phase, are an ordinary convolution with some of the taps,
 * mirrored. Neighbouring phases with equally many taps share its windows. */
typedef struct hr_phases {
    int64_t count;
    int64_t first_output; /* of the first phase in the first window; may be negative */
} hr_phases;

/* Makes one axis that of the phases that start with this tap, which become columns. Returns a count
 * of 0 if the tap starts none, and nor does any later one. */
hr_phases hr_mirror_filter(hr_filter *filter, int index, int64_t tap);
/* hr_filter_of, and mirrored if it is transposed. It must then have strides of 1. */
hr_status hr_forward_filter_of(const hr_call *call, hr_filter *out_filter);

/* Drops the outer taps of a dilated filter that read only padding. For a GEMM, which needs no pad
 * for those then. */
void hr_trim_filter(hr_filter *filter);

/* Describes the GEMM of a convolution of `x`, and packs its weights if they are constant. */
hr_status hr_describe_conv(hr_binding *binding, const hr_filter *filter, const hr_tensor *x,
                           hr_im2col *out_im2col, hr_gemm *out_gemm);

/* The weights that hr_run_gemm needs of a step of one convolution. */
static inline const void *hr_changing_weights(const hr_binding *binding, const hr_filter *filter) {
    return filter->source->is_constant ? NULL : binding->in[1]->data;
}

#endif
