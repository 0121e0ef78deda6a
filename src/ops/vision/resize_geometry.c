#include "ops/vision/resize.h"

#include <inttypes.h>

#include "base/integer.h"
#include "ops/common/elements.h"
#include "ops/rules.h"
#include "ops/vision/cubic.h"

enum { X, ROI, SCALES, SIZES };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, TF_HALF_PIXEL, CROP };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };
enum { LONGEST_AXIS = 1 << 28 };

static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
static const char *const transformations[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};
static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};

/* The axes that roi, scales and sizes speak of, in their order. */
typedef struct named_axes {
    int count;
    hr_resize_axis *items[HR_MAX_RANK];
} named_axes;

static double rounded(const hr_resize *resize, double value) {
    return hr_rounded(resize->is_double, value);
}

static hr_status read_attributes(const hr_node *node, hr_resize *resize) {
    int mode;
    HR_TRY(hr_attr_choice(node, "mode", modes, &mode));
    HR_TRY(hr_attr_choice(node, "coordinate_transformation_mode", transformations,
                          &resize->transformation));
    HR_TRY(hr_attr_choice(node, "nearest_mode", roundings, &resize->rounding));
    resize->mode = (hr_resize_mode)mode;
    resize->antialiases = hr_attr_int(node, "antialias", 0) && mode != HR_RESIZE_NEAREST;
    resize->excludes_outside = hr_attr_int(node, "exclude_outside", 0);
    resize->crops = resize->transformation == CROP;
    resize->cubic_a = hr_attr_float(node, "cubic_coeff_a", -0.75);
    resize->extrapolation = hr_attr_float(node, "extrapolation_value", 0);
    return HR_OK;
}

static hr_status read_axes(const hr_node *node, hr_resize *resize, named_axes *named) {
    const int64_t *axes;
    int count = hr_attr_ints(node, "axes", &axes);
    uint32_t seen = 0;
    named->count = count ? count : resize->rank;
    for (int i = 0; i < named->count; i++) {
        int axis;
        HR_TRY(hr_resolve_new_axis(count ? axes[i] : i, resize->rank, &seen, &axis));
        named->items[i] = &resize->axes[axis];
    }
    return HR_OK;
}

/* An empty operand counts as left out. */
static const hr_tensor *given(const hr_call *call, int index) {
    const hr_tensor *operand = hr_call_input(call, index);
    return operand && hr_shape_count(&operand->shape) != 0 ? operand : NULL;
}

static hr_status read_roi(const hr_call *call, const named_axes *named) {
    const hr_tensor *roi = given(call, ROI);
    if (!roi) return HR_OK;
    HR_TRY(hr_expect_count(call, ROI, 2 * (int64_t)named->count));
    for (int i = 0; roi->data && i < named->count; i++) {
        named->items[i]->roi_begin = hr_tensor_float(roi, i);
        named->items[i]->roi_end = hr_tensor_float(roi, named->count + i);
    }
    return HR_OK;
}

static void forget_sizes(const named_axes *named) {
    for (int i = 0; i < named->count; i++) named->items[i]->out = HR_UNKNOWN;
}

static int64_t whole_size(double size) {
    return (int64_t)fmin(size, (double)HR_MAX_ELEMENTS);
}

static hr_status read_scales(const hr_call *call, const named_axes *named) {
    HR_TRY(hr_expect_count(call, SCALES, named->count));
    forget_sizes(named);
    for (int i = 0; call->in[SCALES]->data && i < named->count; i++) {
        hr_resize_axis *axis = named->items[i];
        axis->scale = hr_tensor_float(call->in[SCALES], i);
        if (!(axis->scale > 0) || isinf(axis->scale))
            return hr_fail(HR_INVALID, "scale %d is %g; expected a positive number", i,
                           axis->scale);
        if (axis->scale == 1)
            axis->out = axis->in;
        else if (axis->in >= 0)
            axis->out = whole_size((float)(axis->scale * (double)axis->in));
    }
    return HR_OK;
}

static void keep_aspect_ratio(const hr_resize *resize, const named_axes *named, int policy) {
    double scale = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < named->count; i++) {
        const hr_resize_axis *axis = named->items[i];
        if (axis->in < 0 || axis->out < 0) {
            forget_sizes(named);
            return;
        }
        scale = policy == NOT_LARGER ? fmin(scale, axis->scale) : fmax(scale, axis->scale);
    }
    for (int i = 0; i < named->count; i++) {
        hr_resize_axis *axis = named->items[i];
        axis->scale = scale;
        axis->out = whole_size(round(rounded(resize, scale * (double)axis->in)));
    }
}

static hr_status read_sizes(const hr_call *call, const hr_resize *resize, const named_axes *named) {
    int policy;
    HR_TRY(hr_attr_choice(call->node, "keep_aspect_ratio_policy", policies, &policy));
    HR_TRY(hr_expect_count(call, SIZES, named->count));
    for (int i = 0; i < named->count; i++) {
        hr_resize_axis *axis = named->items[i];
        if (hr_operand_size(call->in[SIZES], i, &axis->out) && axis->out < 0)
            return hr_fail(HR_INVALID, "size %d is %" PRId64 "; expected at least 0", i, axis->out);
        if (axis->in > 0) axis->scale = rounded(resize, (double)axis->out / (double)axis->in);
    }
    if (policy != STRETCH) keep_aspect_ratio(resize, named, policy);
    return HR_OK;
}

static hr_status read_target(const hr_call *call, const hr_resize *resize,
                             const named_axes *named) {
    const hr_tensor *scales = given(call, SCALES), *sizes = given(call, SIZES);
    if (!scales && !sizes) return hr_fail(HR_INVALID, "neither scales nor sizes are given");
    if (!sizes) return read_scales(call, named);
    if (!scales) return read_sizes(call, resize, named);
    if (hr_shape_is_known(&scales->shape) && hr_shape_is_known(&sizes->shape))
        return hr_fail(HR_INVALID, "both scales and sizes are given; expected one of them");
    forget_sizes(named);
    return HR_OK;
}

/* Antialiasing stretches the filter by the inverse of this. */
static double filter_scale(const hr_resize *resize, const hr_resize_axis *axis) {
    return resize->antialiases ? fmin(axis->scale, 1) : 1;
}

static hr_status count_taps(const hr_resize *resize, hr_resize_axis *axis) {
    if (axis->in < 0 || axis->out <= 0) return HR_OK;
    if (axis->in == 0)
        return hr_fail(HR_INVALID, "an empty axis cannot be resized to %" PRId64, axis->out);
    if (axis->in > LONGEST_AXIS || axis->out > LONGEST_AXIS)
        return hr_fail(HR_UNSUPPORTED,
                       "an axis goes from %" PRId64 " to %" PRId64 "; at most %d is supported",
                       axis->in, axis->out, LONGEST_AXIS);
    axis->is_identity =
        axis->in == axis->out && axis->scale == 1 && axis->roi_begin == 0 && axis->roi_end == 1;
    if (axis->is_identity || resize->mode == HR_RESIZE_NEAREST) return HR_OK;
    double reach = (resize->mode == HR_RESIZE_CUBIC ? 2 : 1) / filter_scale(resize, axis);
    axis->taps = 2 * (int)fmin(ceil(reach), 2.0 * LONGEST_AXIS);
    return HR_OK;
}

/* PyTorch, ONNX Runtime and Paddle copy an input that keeps all its sizes, whatever the scales. */
static void forget_idle_scales(hr_resize *resize) {
    for (int i = 0; i < resize->rank; i++)
        if (resize->axes[i].in < 0 || resize->axes[i].in != resize->axes[i].out) return;
    for (int i = 0; i < resize->rank; i++) resize->axes[i].scale = 1;
}

hr_status hr_resize_of(const hr_call *call, hr_resize *out_resize) {
    const hr_tensor *x = call->in[X];
    HR_TRY(hr_expect_rank(call, X, 1, HR_MAX_RANK));
    HR_TRY(hr_expect_type(call, SIZES, HR_INDICES));
    *out_resize = (hr_resize){.rank = x->shape.rank, .is_double = x->dtype == HR_F64};
    for (int i = 0; i < x->shape.rank; i++)
        out_resize->axes[i] = (hr_resize_axis){x->shape.dims[i], x->shape.dims[i], .taps = 1,
                                               .scale = 1, .roi_end = 1};
    named_axes named;
    HR_TRY(read_attributes(call->node, out_resize));
    HR_TRY(read_axes(call->node, out_resize, &named));
    if (out_resize->crops) HR_TRY(read_roi(call, &named));
    HR_TRY(read_target(call, out_resize, &named));
    forget_idle_scales(out_resize);
    for (int i = 0; i < x->shape.rank; i++) HR_TRY(count_taps(out_resize, &out_resize->axes[i]));
    return HR_OK;
}

static double cropped_position(const hr_resize *resize, const hr_resize_axis *axis, double x) {
    double last = (double)axis->in - 1;
    if (axis->out == 1)
        return rounded(resize, rounded(resize, axis->roi_begin + axis->roi_end) * last / 2);
    double part = rounded(resize, x * rounded(resize, axis->roi_end - axis->roi_begin));
    double offset = rounded(resize, rounded(resize, part * last) / (double)(axis->out - 1));
    return rounded(resize, rounded(resize, axis->roi_begin * last) + offset);
}

/* Where in the input an output position lies. */
static double source_position(const hr_resize *resize, const hr_resize_axis *axis,
                              int64_t position) {
    double x = (double)position, in = (double)axis->in, out = (double)axis->out;
    if (axis->is_identity) return x;
    double centre = rounded(resize, (x + 0.5) / axis->scale);
    switch (resize->transformation) {
    case SYMMETRIC: {
        double filled = rounded(resize, out / rounded(resize, axis->scale * in));
        double margin = rounded(resize, in / 2 * rounded(resize, 1 - filled));
        return rounded(resize, margin + (x + 0.5) / axis->scale - 0.5);
    }
    case PYTORCH_HALF_PIXEL:
        return out > 1 ? rounded(resize, centre - 0.5) : 0;
    case ALIGN_CORNERS:
        return out > 1 ? rounded(resize, rounded(resize, x * (in - 1)) / (out - 1)) : 0;
    case ASYMMETRIC:
        return rounded(resize, x / axis->scale);
    case TF_HALF_PIXEL:
        return centre;
    case CROP:
        return cropped_position(resize, axis, x);
    default:
        return rounded(resize, centre - 0.5);
    }
}

bool hr_resize_is_outside(const hr_resize *resize, int axis, int64_t position) {
    if (!resize->crops) return false;
    double source = source_position(resize, &resize->axes[axis], position);
    return !(source >= 0 && source <= (double)resize->axes[axis].in - 1);
}

static double nearest(int rounding, double source) {
    const double tie_width = 1e-6; /* so that the rounding of a scale does not break a tie */
    switch (rounding) {
    case PREFER_FLOOR:
        return ceil(source - 0.5 - tie_width);
    case PREFER_CEIL:
        return floor(source + 0.5 + tie_width);
    case FLOOR:
        return floor(source);
    default:
        return ceil(source);
    }
}

static double tap_weight(const hr_resize *resize, const hr_resize_axis *axis, int64_t tap,
                         double source) {
    if (axis->taps == 1) return 1;
    if (resize->excludes_outside && (tap < 0 || tap >= axis->in)) return 0;
    double distance = fabs((double)tap - source) * filter_scale(resize, axis);
    if (resize->mode == HR_RESIZE_CUBIC) return hr_cubic_weight(distance, resize->cubic_a);
    return distance < 1 ? 1 - distance : 0;
}

void hr_resize_table(const hr_resize *resize, int axis, int32_t *indices, hr_dtype weight_dtype,
                     void *weights) {
    const hr_resize_axis *along = &resize->axes[axis];
    int taps = along->taps;
    bool normalises = resize->antialiases || resize->excludes_outside;
    for (int64_t o = 0; o < along->out; o++) {
        /* A region of interest can put the position anywhere, or make it NaN. */
        double source = source_position(resize, along, o), total = 0;
        if (!(fabs(source) < 4.0 * LONGEST_AXIS)) source = 0;
        int64_t first = taps == 1 ? (int64_t)nearest(resize->rounding, source)
                                  : (int64_t)floor(source) + 1 - taps / 2;
        for (int t = 0; t < taps; t++)
            indices[o * taps + t] = (int32_t)hr_clamp(first + t, 0, along->in - 1);
        if (!weights) continue;
        for (int t = 0; normalises && t < taps; t++)
            total += tap_weight(resize, along, first + t, source);
        for (int t = 0; t < taps; t++) {
            double weight = tap_weight(resize, along, first + t, source);
            if (total != 0) weight /= total;
            if (weight_dtype == HR_F32)
                ((float *)weights)[o * taps + t] = (float)weight;
            else
                ((double *)weights)[o * taps + t] = weight;
        }
    }
}
