#include "kernels/simd/conv.h"

#include "ops/nn/conv.h"

static const hr_conv_variant *variant_of(const hr_node *node) {
    return node->op->variant;
}

bool hr_is_transposed(const hr_node *conv) {
    return variant_of(conv)->is_transposed || variant_of(conv)->pass == HR_CONV_GRAD_INPUT;
}

hr_value *hr_conv_weights(const hr_node *node) {
    return node->inputs[variant_of(node)->pass == HR_CONV_FORWARD ? 1 : 2];
}

bool hr_is_depthwise(const hr_node *conv) {
    const hr_shape *w = &hr_conv_weights(conv)->tensor.shape;
    int64_t groups = hr_attr_int(conv, "group", 1);
    return w->rank <= 4 && w->dims[0] == groups && w->dims[1] == 1 &&
           (groups > 1 || hr_shape_count(w) > 1);
}

bool hr_is_dense_3x3(const hr_node *conv) {
    const hr_shape *w = &hr_conv_weights(conv)->tensor.shape;
    return w->rank == 4 && w->dims[2] == 3 && w->dims[3] == 3 &&
           hr_attr_int(conv, "group", 1) == 1 && hr_window_has_only(conv, "strides", 1) &&
           hr_window_has_only(conv, "dilations", 1);
}

bool hr_claim_conv(hr_step *step, unsigned abilities, hr_eltwise *out_epilogue) {
    hr_node *node = step->nodes[0];
    hr_value *weights = hr_conv_weights(node);
    if (!hr_simd_takes_images(step)) return false;
    if (!hr_shape_is_known(&weights->tensor.shape))
        return hr_step_decline(step, "the weights have no fixed shape");
    hr_step_add_input(step, node->inputs[0]);
    if (!weights->is_constant) hr_step_add_input(step, weights);
    hr_value *bias = variant_of(node)->pass == HR_CONV_FORWARD ? hr_node_input(node, 2) : NULL;
    hr_claim_epilogue(step, bias, 1, abilities, out_epilogue);
    return true;
}

void hr_lay_out_conv(hr_step *step) {
    hr_lay_out_channels_last(step);
    if (!hr_conv_weights(step->nodes[0])->is_constant) step->inputs[1].format = HR_ROW_MAJOR_FORMAT;
}

hr_format hr_format_before_padding(const hr_step_port *image) {
    int64_t channels = image->value->tensor.shape.dims[1];
    bool stays = channels > 0 && channels <= HR_FIRST_LAYER_CHANNELS && !image->format.block;
    return stays ? image->format : hr_channels_last(image->value);
}

hr_status hr_filter_of(const hr_call *call, hr_filter *f) {
    hr_conv_problem p;
    HR_TRY(hr_conv_problem_of(call, &p));
    *f = (hr_filter){hr_conv_weights(call->node), p.window, p.groups,
                     .is_transposed = hr_is_transposed(call->node)};
    int64_t taps = 1;
    for (int i = HR_MAX_SPATIAL - 1; i >= 0; i--) {
        const hr_window_axis axis = p.window.axes[i];
        f->view.depth[i] = (hr_view_axis){axis.kernel, taps};
        f->view.columns[i] = (hr_view_axis){1};
        taps *= axis.kernel;
        if (p.variant.pass != HR_CONV_GRAD_INPUT) continue;
        f->window.axes[i].in = axis.out;
        f->window.axes[i].out = axis.in;
    }
    const hr_view_axis outer = {p.w.dims[0] / p.groups, p.w.dims[1] * taps},
                       inner = {p.w.dims[1], taps};
    f->view.depth[HR_INNER] = hr_is_transposed(call->node) ? outer : inner;
    f->view.columns[HR_INNER] = hr_is_transposed(call->node) ? inner : outer;
    f->group_step = outer.size * outer.step;
    return HR_OK;
}

hr_phases hr_mirror_filter(hr_filter *filter, int index, int64_t tap) {
    hr_window_axis *axis = &filter->window.axes[index];
    const int64_t stride = axis->stride, period = stride / hr_gcd(stride, axis->dilation),
                  starts = hr_min(period, axis->kernel), longer = axis->kernel % period,
                  step = filter->view.depth[index].step;
    if (tap >= starts) return (hr_phases){0};
    const int64_t phases = axis->dilation > 1 ? 1 : (tap < longer ? longer : starts) - tap,
                  taps = hr_ceil_div(axis->kernel - tap, period), last = tap + (taps - 1) * period,
                  shift = tap * axis->dilation % stride - axis->pad_begin,
                  first = -hr_floor_div(shift + phases - 1, stride);
    filter->view.first += last * step;
    filter->view.depth[index] = (hr_view_axis){taps, -period * step};
    filter->view.columns[index] = (hr_view_axis){phases, step};
    *axis =
        (hr_window_axis){.in = axis->in,
                         .out = hr_max(hr_floor_div(axis->out - 1 - shift, stride) - first + 1, 0),
                         .kernel = taps,
                         .stride = 1,
                         .dilation = period * axis->dilation / stride,
                         .pad_begin = last * axis->dilation / stride - first};
    return (hr_phases){phases, first * stride + shift};
}

hr_status hr_forward_filter_of(const hr_call *call, hr_filter *out_filter) {
    HR_TRY(hr_filter_of(call, out_filter));
    for (int i = 0; hr_is_transposed(call->node) && i < HR_MAX_SPATIAL; i++)
        hr_mirror_filter(out_filter, i, 0);
    return HR_OK;
}

void hr_trim_filter(hr_filter *filter) {
    for (int i = 0; i < HR_MAX_SPATIAL; i++) {
        hr_window_axis *axis = &filter->window.axes[i];
        if (axis->dilation == 1) continue;
        while (axis->kernel > 1 &&
               (axis->kernel - 1) * axis->dilation - axis->pad_begin >= axis->in)
            axis->kernel--;
        for (; axis->kernel > 1 && (axis->out - 1) * axis->stride < axis->pad_begin;
             axis->kernel--) {
            axis->pad_begin -= axis->dilation;
            filter->view.first += filter->view.depth[i].step;
        }
        filter->view.depth[i].size = axis->kernel;
    }
}

hr_status hr_describe_conv(hr_binding *binding, const hr_filter *filter, const hr_tensor *x,
                           hr_im2col *im2col, hr_gemm *gemm) {
    *im2col = (hr_im2col){filter->window, filter->groups, sizeof(float)};
    HR_TRY(hr_plan_im2col(im2col, binding->pool, x));
    hr_describe_gemm(gemm, HR_GEMM_F32, im2col->rows, filter->view);
    hr_gemm_groups(gemm, filter->groups, hr_filter_inputs(filter), filter->group_step);
    hr_gemm_windows(gemm, im2col);
    return filter->source->is_constant ? hr_pack_constant(binding, gemm, filter->source) : HR_OK;
}
