/* Resizing, sampling, padding and shuffling of images. */
#include <math.h>

#include "formats/paddle/translation.h"

static bool is_first_version(const hr_pd_translation *t) {
    return !t->program->is_pir && !strstr(t->op->type, "_v2");
}

/* The output's spatial sizes where the operator gives them, or NULL. */
static hr_value *given_sizes(hr_pd_translation *t, int rank) {
    hr_value *sizes = hr_pd_vector(t, "SizeTensor|OutSize", HR_I64);
    if (sizes || hr_pd_optional(t, "Scale") || hr_get_reals(t->attrs, "scale").at[0] > 0)
        return sizes;
    int64_t fixed[] = {hr_get_int(t->attrs, "out_d", 0), hr_get_int(t->attrs, "out_h", 0),
                       hr_get_int(t->attrs, "out_w", 0)};
    return hr_emit_ints(t->e, fixed + HR_COUNT_OF(fixed) - rank, rank);
}

static bool are_whole_numbers(const hr_value *vector) {
    if (!vector->tensor.data) return false;
    for (int64_t i = 0; i < hr_shape_count(&vector->tensor.shape); i++)
        if (fmod(hr_tensor_float(&vector->tensor, i), 1) != 0) return false;
    return true;
}

/* Resizing bicubically to a size of 1, Paddle samples half a pixel before the first, where Resize
 * takes the first itself. This adds the difference along one axis, if `size` is 1. */
static hr_value *extrapolate_for_one(hr_emitter *e, hr_value *x, int axis, hr_value *size) {
    const double overshoot = 0.09375; /* of the cubic filter, 1.5 pixels from its centre */
    double known;
    if (hr_value_scalar(size, &known) && known != 1) return x;
    hr_value *two = slice(e, x, axis, 0, 2);
    hr_value *step = subtract(e, slice(e, two, axis, 0, 1), slice(e, two, axis, -1, 2));
    return add(e, x,
               where(e, with_number(e, "Equal", size, 1), times(e, step, overshoot),
                     hr_emit_scalar_like(e, x, 0)));
}

static hr_value *scaled_sizes(hr_emitter *e, hr_value *x, hr_value *scales) {
    return hr_emit_cast(e, multiply(e, hr_emit_cast(e, dims_after(e, x, 1), HR_F32), scales),
                        HR_I64);
}

static const char *coordinate_mode(hr_pd_translation *t, const char *mode, bool aligns_corners) {
    if (aligns_corners) return "align_corners";
    bool is_centred = strcmp(mode, "cubic") == 0 ||
                      (strcmp(mode, "linear") == 0 && hr_get_int(t->attrs, "align_mode", 1) == 0);
    return is_centred ? "pytorch_half_pixel" : "asymmetric";
}

static hr_value *interpolate(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    const char *mode = t->rule->variant;
    bool aligns_corners = hr_get_int(t->attrs, "align_corners", 1);
    int rank = hr_pd_rank(t, x) - 2;
    if (rank < 1 || rank > 3)
        return HR_REFUSE(t->e, HR_INVALID, "its input has rank %d; expected 3 to 5", rank + 2);
    x = hr_pd_channels_first(t, x);
    hr_value *sizes = given_sizes(t, rank),
             *scales = sizes ? NULL : hr_pd_vector(t, "Scale|scale", HR_F32);
    if (scales) scales = expand(e, scales, HR_INTS(e, rank));
    /* In these cases Paddle places its samples by the rounded size, and not by the scale. */
    if (scales && (aligns_corners || is_first_version(t)) && !are_whole_numbers(scales)) {
        sizes = scaled_sizes(e, x, scales);
        scales = NULL;
    }
    if (strcmp(mode, "cubic") == 0 && !aligns_corners &&
        (sizes || (scales && !are_whole_numbers(scales)))) {
        hr_value *wanted = sizes ? sizes : scaled_sizes(e, x, scales);
        for (int i = 0; i < rank; i++)
            x = extrapolate_for_one(e, x, 2 + i, slice(e, wanted, 0, i, i + 1));
    }
    if (sizes) sizes = concat(e, 0, HR_IN(dims_of(e, x, 0, 2), sizes));
    if (scales) scales = concat(e, 0, HR_IN(filled(e, HR_F32, 1, HR_INTS(e, 2)), scales));
    hr_value *y =
        hr_emit(e, "Resize", HR_IN(x, NULL, scales, sizes),
                HR_ATTRS(hr_text("mode", mode),
                         hr_text("coordinate_transformation_mode",
                                 coordinate_mode(t, mode, aligns_corners)),
                         hr_text("nearest_mode", aligns_corners ? "round_prefer_ceil" : "floor")));
    return hr_pd_channels_back(t, y);
}

static hr_value *grid_sample(hr_pd_translation *t, hr_value *x) {
    return hr_emit(
        t->e, "GridSample", HR_IN(x, hr_pd_input(t, "Grid")),
        HR_ATTRS(hr_text("mode", hr_text_is(t->attrs, "mode", "nearest") ? "nearest" : "linear"),
                 hr_text("padding_mode", hr_get_text(t->attrs, "padding_mode", "zeros")),
                 hr_int("align_corners", hr_get_int(t->attrs, "align_corners", 1))));
}

static hr_value *roi_align(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *boxes = hr_pd_input(t, "ROIs"), *counts = hr_pd_optional(t, "RoisNum");
    hr_pd_inherit_lod(t, "ROIs");
    hr_value *offsets = counts ? hr_pd_offsets_of_lengths(t, counts) : hr_pd_offsets(t, t->lod, 0);
    /* A box's image is the number of images that end at or before it. */
    hr_value *positions = unsqueeze(e, count_to(e, dim_of(e, boxes, 0)), 1);
    hr_value *is_after =
        hr_emit_binary(e, "GreaterOrEqual", positions, slice(e, offsets, 0, 1, INT64_MAX));
    hr_value *images = reduce_along(e, "ReduceSum", hr_emit_cast(e, is_after, HR_I64), 1, false);
    return hr_emit(
        e, "RoiAlign", HR_IN(x, boxes, images),
        HR_ATTRS(hr_int("output_height", hr_get_int(t->attrs, "pooled_height", 1)),
                 hr_int("output_width", hr_get_int(t->attrs, "pooled_width", 1)),
                 hr_float("spatial_scale", hr_get_real(t->attrs, "spatial_scale", 1)),
                 hr_int("sampling_ratio", hr_max(hr_get_int(t->attrs, "sampling_ratio", 0), 0)),
                 hr_text("coordinate_transformation_mode",
                         hr_get_int(t->attrs, "aligned", 0) ? "half_pixel" : "output_half_pixel")));
}

/* Paddle lists the amounts before and after each of `axes` in turn. */
static hr_value *pad_axes(hr_pd_translation *t, hr_value *x, const int64_t *axes, int count) {
    hr_emitter *e = t->e;
    int rank = hr_pd_rank(t, x);
    int64_t sources[2 * HR_MAX_RANK] = {0}; /* in the amounts, after a leading zero */
    for (int i = 0; i < count; i++) {
        int axis = hr_pd_axis(t, axes[i], rank);
        sources[axis] = 2 * i + 1;
        sources[rank + axis] = 2 * i + 2;
    }
    hr_value *amounts = concat(e, 0, HR_IN(HR_INTS(e, 0), hr_pd_sizes(t, "Paddings|paddings")));
    const char *mode = hr_get_text(t->attrs, "mode", "constant");
    if (strcmp(mode, "replicate") == 0) mode = "edge";
    if (strcmp(mode, "circular") == 0) mode = "wrap";
    return hr_emit(e, "Pad",
                   HR_IN(x, gather(e, amounts, 0, hr_emit_ints(e, sources, 2 * rank)),
                         hr_pd_scalar(t, "pad_value|value", x->tensor.dtype, 0)),
                   HR_ATTRS(hr_text("mode", mode)));
}

static hr_value *pad(hr_pd_translation *t, hr_value *x) {
    int64_t axes[HR_MAX_RANK];
    for (int i = 0; i < HR_MAX_RANK; i++) axes[i] = i;
    return pad_axes(t, x, axes, hr_pd_rank(t, x));
}

static hr_value *pad2d(hr_pd_translation *t, hr_value *x) {
    int64_t height = hr_pd_is_channels_last(t) ? 1 : 2;
    return pad_axes(t, x, (const int64_t[]){height, height + 1}, 2);
}

static hr_value *pad3d(hr_pd_translation *t, hr_value *x) {
    int64_t depth = hr_pd_is_channels_last(t) ? 1 : 2;
    return pad_axes(t, x, (const int64_t[]){depth + 2, depth + 1, depth}, 3);
}

/* [N, C, H, W] as [N, groups..., H, W], where one of `groups` is -1. */
static hr_value *split_channels(hr_pd_translation *t, hr_value *x, hr_value *groups) {
    hr_emitter *e = t->e;
    return reshape(e, x, concat(e, 0, HR_IN(HR_INTS(e, 0), groups, dims_of(e, x, 2, HR_MAX_RANK))));
}

static hr_value *pixel_shuffle(hr_pd_translation *t, hr_value *x) {
    int64_t side = hr_get_int(t->attrs, "upscale_factor", 1);
    x = hr_pd_channels_first(t, x);
    return hr_pd_channels_back(t, hr_emit_depth_to_space(t->e, x, side, HR_BY_CHANNEL));
}

static hr_value *pixel_unshuffle(hr_pd_translation *t, hr_value *x) {
    int64_t side = hr_get_int(t->attrs, "downscale_factor", 1);
    x = hr_pd_channels_first(t, x);
    return hr_pd_channels_back(t, hr_emit_space_to_depth(t->e, x, side, HR_BY_CHANNEL));
}

static hr_value *channel_shuffle(hr_pd_translation *t, hr_value *x) {
    x = hr_pd_channels_first(t, x);
    hr_value *groups =
        split_channels(t, x, HR_INTS(t->e, hr_get_int(t->attrs, "group|groups", 1), -1));
    return hr_pd_channels_back(t,
                               reshape(t->e, hr_pd_move_axis(t, groups, 1, 2), shape_of(t->e, x)));
}

static const char resize_inputs[] = "X OutSize SizeTensor Scale";

const hr_pd_rule hr_pd_image_rules[] = {
    {"nearest_interp nearest_interp_v2", "nearest_interp", resize_inputs, .translate = interpolate,
     "nearest"},
    {"linear_interp linear_interp_v2 bilinear_interp bilinear_interp_v2 trilinear_interp "
     "trilinear_interp_v2",
     "linear_interp bilinear_interp trilinear_interp", resize_inputs, .translate = interpolate,
     "linear"},
    {"bicubic_interp bicubic_interp_v2", "bicubic_interp", resize_inputs, .translate = interpolate,
     "cubic"},
    {"grid_sampler", "grid_sample", "X Grid", "Output", grid_sample},
    {"roi_align", "roi_align", "X ROIs RoisNum", .translate = roi_align},
    {"pad", "pad", "X pad_value", .translate = pad},
    {"pad2d", "", .translate = pad2d},
    {"pad3d", "pad3d", "X paddings", .translate = pad3d},
    {"pixel_shuffle", "pixel_shuffle", .translate = pixel_shuffle},
    {"pixel_unshuffle", "pixel_unshuffle", .translate = pixel_unshuffle},
    {"shuffle_channel channel_shuffle", "shuffle_channel channel_shuffle",
     .translate = channel_shuffle},
    {0}};
