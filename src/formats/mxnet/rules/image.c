/* Resizing, cropping and sampling images of shape [N, C, H, W]. */
#include "formats/mxnet/translation.h"

static hr_value *image_size(hr_emitter *e, hr_value *x) {
    return dims_of(e, x, 2, 4);
}

/* `size` is the height and the width. */
static hr_value *resize_to(hr_emitter *e, hr_value *x, hr_value *size, hr_attrs attrs) {
    return hr_emit(e, "Resize",
                   HR_IN(x, NULL, NULL, concat(e, 0, HR_IN(dims_of(e, x, 0, 2), size))), attrs);
}

/* A depthwise deconvolution, whose weights are stored and may have been trained. */
static hr_value *upsample_by_weights(hr_mx_translation *t, hr_value *x, int64_t scale) {
    int64_t size = 2 * scale - scale % 2, pad = scale / 2,
            channels = hr_mx_required(t, "num_filter");
    hr_value *weight = hr_mx_weight(t, 1, &(hr_shape){4, {channels, 1, size, size}});
    return hr_emit(t->e, "ConvTranspose", HR_IN(x, weight),
                   HR_ATTRS(hr_int("group", channels),
                            hr_ints("strides", (int64_t[]){scale, scale}, 2),
                            hr_ints("pads", (int64_t[]){pad, pad, pad, pad}, 4)));
}

static hr_value *upsampling(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int64_t scale = hr_mx_required(t, "scale");
    if (hr_get_choice(t->attrs, "sample_type", "nearest bilinear"))
        return upsample_by_weights(t, x, scale);
    hr_attrs nearest = HR_ATTRS(hr_text("coordinate_transformation_mode", "asymmetric"),
                                hr_text("nearest_mode", "floor"));
    hr_value *scales = vector_of(e, HR_F32, (double[]){1, 1, (double)scale, (double)scale}, 4);
    hr_value *y = hr_emit(e, "Resize", HR_IN(x, NULL, scales), nearest);
    bool sums = hr_get_choice(t->attrs, "multi_input_mode", "concat sum");
    for (int i = 1; i < t->node->input_count; i++) {
        hr_value *more = resize_to(e, hr_mx_input(t, i), image_size(e, y), nearest);
        y = sums ? add(e, y, more) : concat(e, 1, HR_IN(y, more));
    }
    return y;
}

static hr_value *scale_size(hr_emitter *e, hr_value *size, double factor) {
    return hr_emit_cast(e, times(e, hr_emit_cast(e, size, HR_F32), factor), HR_I64);
}

/* Along axis 2 or 3. */
static hr_value *resized_size(hr_mx_translation *t, hr_value *x, int axis) {
    enum { SIZE, LIKE, ODD_SCALE, EVEN_DOWN, EVEN_UP, ODD_DOWN, ODD_UP };
    hr_emitter *e = t->e;
    int mode = hr_get_choice(t->attrs, "mode",
                             "size like odd_scale to_even_down to_even_up to_odd_down to_odd_up");
    double factor = hr_get_real(t->attrs, "scale_height", 0);
    if (axis == 3 && factor != 0) factor = hr_get_real(t->attrs, "scale_width", factor);
    if (mode == LIKE) return dim_of(e, hr_mx_input(t, 1), axis);
    if (mode == SIZE && factor == 0)
        return HR_INTS(e, hr_get_int(t->attrs, axis == 2 ? "height" : "width", 1));
    hr_value *size = dim_of(e, x, axis);
    if (mode == SIZE) return scale_size(e, size, factor);
    hr_value *odd = with_number(e, "Mod", size, 2), *even = subtract(e, size, odd);
    if (mode == ODD_SCALE) return add(e, scale_size(e, even, factor), odd);
    if (mode == EVEN_DOWN || mode == ODD_UP) return plus(e, even, mode == ODD_UP);
    return plus(e, add(e, size, odd), mode == ODD_DOWN ? -1 : 0);
}

static hr_value *bilinear_resize(hr_mx_translation *t, hr_value *x) {
    const char *mapping =
        hr_get_int(t->attrs, "align_corners", 1) ? "align_corners" : "pytorch_half_pixel";
    return resize_to(
        t->e, x, concat(t->e, 0, HR_IN(resized_size(t, x, 2), resized_size(t, x, 3))),
        HR_ATTRS(hr_text("mode", "linear"), hr_text("coordinate_transformation_mode", mapping)));
}

static hr_value *adaptive_pool(hr_mx_translation *t, hr_value *x) {
    hr_int_list size = hr_get_ints(t->attrs, "output_size");
    if (size.count < 2) size.at[0] = size.at[1] = size.count ? size.at[0] : 1;
    if (size.at[0] == 1 && size.at[1] == 1) return hr_emit_unary(t->e, "GlobalAveragePool", x);
    return hr_emit(t->e, "AdaptivePool", HR_IN(x),
                   HR_ATTRS(hr_text("mode", "avg"), hr_ints("output_size", size.at, 2)));
}

static hr_value *crop(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *size = t->node->input_count > 1
                         ? image_size(e, hr_mx_input(t, 1))
                         : hr_emit_ints(e, hr_get_sizes(t->attrs, "h_w", 2, 0).at, 2);
    hr_value *origin = hr_get_int(t->attrs, "center_crop", 0)
                           ? with_number(e, "Div", subtract(e, image_size(e, x), size), 2)
                           : hr_emit_ints(e, hr_get_sizes(t->attrs, "offset", 2, 0).at, 2);
    return hr_emit(e, "Slice", HR_IN(x, origin, add(e, origin, size), HR_INTS(e, 2, 3)),
                   HR_NO_ATTRS);
}

static hr_value *depth_to_space(hr_mx_translation *t, hr_value *x) {
    return hr_emit_depth_to_space(t->e, x, hr_mx_required(t, "block_size"), HR_BY_PLACE);
}

static hr_value *space_to_depth(hr_mx_translation *t, hr_value *x) {
    return hr_emit_space_to_depth(t->e, x, hr_mx_required(t, "block_size"), HR_BY_PLACE);
}

static hr_value *bilinear_sampler(hr_mx_translation *t, hr_value *x) {
    return hr_emit(t->e, "GridSample", HR_IN(x, transpose(t->e, hr_mx_input(t, 1), "0231")),
                   HR_ATTRS(hr_int("align_corners", 1)));
}

/* A region is (image, x1, y1, x2, y2). */
static hr_value *roi_pooling(hr_mx_translation *t, hr_value *x) {
    hr_int_list size = hr_get_sizes(t->attrs, "pooled_size", 2, 0);
    return hr_emit(t->e, "MaxRoiPool", HR_IN(x, hr_mx_input(t, 1)),
                   HR_ATTRS(hr_ints("pooled_shape", size.at, 2),
                            hr_float("spatial_scale", hr_get_real(t->attrs, "spatial_scale", 1))));
}

/* A region of a negative image is padding, and gives zeros. */
static hr_value *roi_align(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_int_list size = hr_get_sizes(t->attrs, "pooled_size", 2, 0);
    if (hr_get_int(t->attrs, "position_sensitive", 0))
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "position_sensitive is not supported");
    hr_value *regions = hr_mx_input(t, 1),
             *images = hr_emit_cast(e, gather(e, regions, 1, hr_emit_int(e, 0)), HR_I64);
    hr_value *y = hr_emit(
        e, "RoiAlign", HR_IN(x, slice(e, regions, 1, 1, 5), with_number(e, "Max", images, 0)),
        HR_ATTRS(hr_int("output_height", size.at[0]), hr_int("output_width", size.at[1]),
                 hr_int("sampling_ratio", hr_max(hr_get_int(t->attrs, "sample_ratio", 0), 0)),
                 hr_float("spatial_scale", hr_get_real(t->attrs, "spatial_scale", 1)),
                 hr_text("coordinate_transformation_mode",
                         hr_get_int(t->attrs, "aligned", 0) ? "half_pixel" : "output_half_pixel")));
    return where(e, hr_mx_along(e, with_number(e, "Less", images, 0), y, 0),
                 hr_emit_scalar_like(e, y, 0), y);
}

enum { IMAGE = HR_MX_IMAGE | HR_MX_KEEPS_BOTH };

const hr_mx_rule hr_mx_image_rules[] = {
    {"UpSampling", upsampling, NULL, IMAGE},
    {"_contrib_BilinearResize2D", bilinear_resize, NULL, IMAGE},
    {"_contrib_AdaptiveAvgPooling2D", adaptive_pool, NULL, IMAGE},
    {"Crop", crop, NULL, IMAGE},
    {"depth_to_space", depth_to_space, NULL, IMAGE},
    {"space_to_depth", space_to_depth, NULL, IMAGE},
    {"BilinearSampler", bilinear_sampler, NULL, IMAGE},
    {"ROIPooling _npx_roi_pooling", roi_pooling, NULL, IMAGE},
    {"_contrib_ROIAlign", roi_align, NULL, IMAGE},
    {0}};
