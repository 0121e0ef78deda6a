/* Convolution and pooling. */
#include <math.h>

#include "formats/paddle/translation.h"

enum { MOST_SPATIAL = 3, LARGEST_STEP = 1 << 30 };

typedef struct window {
    int rank; /* of the space */
    bool pads_to_same;
    int64_t strides[MOST_SPATIAL], dilations[MOST_SPATIAL];
    int64_t pads[2 * MOST_SPATIAL]; /* all beginnings, then all ends */
} window;

/* A size for each spatial axis, where Paddle may give one for all. */
static void read_per_axis(hr_pd_translation *t, const char *key, int rank, int64_t fallback,
                          int64_t *sizes) {
    hr_int_list given = hr_get_ints(t->attrs, key);
    if (given.count > 1 && given.count != rank)
        HR_REFUSE(t->e, HR_BAD_FILE, "%s has %d sizes; expected %d", key, given.count, rank);
    for (int i = 0; i < rank; i++)
        sizes[i] = given.count ? given.at[given.count > 1 ? i : 0] : fallback;
}

static window read_window(hr_pd_translation *t, const hr_value *x) {
    window w = {.rank = hr_pd_rank(t, x) - 2,
                .pads_to_same = hr_text_is(t->attrs, "padding_algorithm", "SAME")};
    if (w.rank < 1 || w.rank > MOST_SPATIAL) {
        HR_REFUSE(t->e, HR_INVALID, "its input has rank %d; expected 3 to 5", w.rank + 2);
        return (window){0};
    }
    read_per_axis(t, "strides", w.rank, 1, w.strides);
    read_per_axis(t, w.pads_to_same ? "" : "dilations", w.rank, 1, w.dilations);
    if (w.pads_to_same || hr_text_is(t->attrs, "padding_algorithm", "VALID")) return w;
    hr_int_list pads = hr_get_ints(t->attrs, "paddings");
    bool has_both_ends = pads.count == 2 * w.rank;
    if (!has_both_ends) read_per_axis(t, "paddings", w.rank, 0, pads.at);
    for (int i = 0; i < w.rank; i++) {
        w.pads[i] = pads.at[has_both_ends ? 2 * i : i];
        w.pads[w.rank + i] = pads.at[has_both_ends ? 2 * i + 1 : i];
    }
    return w;
}

static hr_attr padding(const window *w) {
    return w->pads_to_same ? hr_text("auto_pad", "SAME_UPPER")
                           : hr_ints("pads", w->pads, 2 * w->rank);
}

static hr_value *conv(hr_pd_translation *t, hr_value *x) {
    window w = read_window(t, x);
    hr_value *y = hr_emit(
        t->e, "Conv",
        HR_IN(hr_pd_channels_first(t, x), hr_pd_input(t, "Filter"), hr_pd_optional(t, "Bias")),
        HR_ATTRS(padding(&w), hr_ints("strides", w.strides, w.rank),
                 hr_ints("dilations", w.dilations, w.rank),
                 hr_int("group", hr_get_int(t->attrs, "groups", 1))));
    return hr_pd_channels_back(t, y);
}

/* Paddle pads as it would for a forward convolution of the same input, which ONNX's SAME does
 * not. */
static hr_value *crop_as_same(hr_pd_translation *t, hr_value *y, hr_value *x, hr_value *filter,
                              const window *w) {
    hr_emitter *e = t->e;
    hr_value *strides = hr_emit_ints(e, w->strides, w->rank);
    hr_value *last =
        hr_emit_binary(e, "Mod", with_number(e, "Sub", dims_of(e, x, 2, HR_MAX_RANK), 1), strides);
    hr_value *total = with_number(
        e, "Max", subtract(e, with_number(e, "Sub", dims_of(e, filter, 2, HR_MAX_RANK), 1), last),
        0);
    hr_value *begins = with_number(e, "Div", total, 2);
    hr_value *ends = add(e, subtract(e, dims_of(e, y, 2, HR_MAX_RANK), total), begins);
    return hr_emit(e, "Slice",
                   HR_IN(y, begins, ends, hr_emit_ints(e, (const int64_t[]){2, 3, 4}, w->rank)),
                   HR_NO_ATTRS);
}

static hr_value *conv_transpose(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    window w = read_window(t, x);
    hr_value *filter = hr_pd_input(t, "Filter"), *size = hr_pd_vector(t, "output_size", HR_I64);
    bool has_size = size && hr_shape_count(&size->tensor.shape) != 0;
    int64_t extra[MOST_SPATIAL];
    read_per_axis(t, "output_padding", w.rank, 0, extra);
    /* A given size is within a stride of the smallest: make the largest, and cut it. */
    for (int i = 0; has_size && i < w.rank; i++) extra[i] = hr_max(w.strides[i], 1) - 1;
    x = hr_pd_channels_first(t, x);
    hr_value *y =
        hr_emit(e, "ConvTranspose", HR_IN(x, filter, hr_pd_optional(t, "Bias")),
                HR_ATTRS(hr_ints("pads", w.pads, 2 * w.rank), hr_ints("strides", w.strides, w.rank),
                         hr_ints("dilations", w.dilations, w.rank),
                         hr_ints("output_padding", extra, w.rank),
                         hr_int("group", hr_get_int(t->attrs, "groups", 1))));
    if (w.pads_to_same) y = crop_as_same(t, y, x, filter, &w);
    if (has_size)
        y = hr_emit(e, "Slice",
                    HR_IN(y, hr_emit_ints(e, (const int64_t[MOST_SPATIAL]){0}, w.rank), size,
                          hr_emit_ints(e, (const int64_t[]){2, 3, 4}, w.rank)),
                    HR_NO_ATTRS);
    return hr_pd_channels_back(t, y);
}

static hr_value *deformable_conv(hr_pd_translation *t, hr_value *x) {
    window w = read_window(t, x);
    return hr_emit(t->e, "DeformConv",
                   HR_IN(x, hr_pd_input(t, "Filter"), hr_pd_input(t, "Offset"), NULL,
                         hr_pd_optional(t, "Mask")),
                   HR_ATTRS(padding(&w), hr_ints("strides", w.strides, w.rank),
                            hr_ints("dilations", w.dilations, w.rank),
                            hr_int("group", hr_get_int(t->attrs, "groups", 1)),
                            hr_int("offset_group", hr_get_int(t->attrs, "deformable_groups", 1))));
}

/* An average that counts the padding takes that after the input to be as wide as that before it.
 * This rescales the windows along one axis where it is not. */
static hr_value *recount_padding(hr_pd_translation *t, hr_value *y, hr_value *x, const window *w,
                                 int axis, int64_t kernel) {
    hr_emitter *e = t->e;
    hr_value *size = dim_of(e, x, 2 + axis);
    hr_value *starts =
        multiply(e, count_to(e, dim_of(e, y, 2 + axis)), hr_emit_int(e, w->strides[axis]));
    hr_value *before = HR_INTS(e, w->pads[axis]),
             *both = add(e, before, HR_INTS(e, w->pads[w->rank + axis]));
    if (w->pads_to_same) {
        hr_value *reach = affine(e, slice(e, starts, 0, -1, INT64_MAX), 1, (double)kernel);
        both = with_number(e, "Max", subtract(e, reach, size), 0);
        before = with_number(e, "Div", both, 2);
    }
    hr_value *left = subtract(e, size, starts), *counts[] = {both, times(e, before, 2)};
    for (int i = 0; i < 2; i++)
        counts[i] = hr_emit_cast(e, with_number(e, "Min", add(e, left, counts[i]), (double)kernel),
                                 y->tensor.dtype);
    return multiply(e, y, hr_pd_extend(t, divide(e, counts[0], counts[1]), w->rank - axis));
}

static bool rounds_up(hr_pd_translation *t, const window *w) {
    return hr_get_int(t->attrs, "ceil_mode", 0) && !w->pads_to_same;
}

/* ONNX drops a last window that starts past the input. Most pools can have none. */
static bool may_start_outside(hr_pd_translation *t, const window *w, int axis, int64_t kernel) {
    return rounds_up(t, w) && hr_clamp(w->strides[axis], 0, LARGEST_STEP) +
                                      hr_clamp(w->pads[w->rank + axis], 0, LARGEST_STEP) >
                                  kernel;
}

/* `own` is an attribute of that operator. */
static hr_value *slide(hr_pd_translation *t, const char *op, hr_value *x, const window *w,
                       const int64_t *kernel, hr_attr own) {
    bool keeps_last = false;
    for (int i = 0; i < w->rank; i++) keeps_last |= may_start_outside(t, w, i, kernel[i]);
    hr_attr attrs[] = {padding(w),
                       hr_ints("kernel_shape", kernel, w->rank),
                       hr_ints("strides", w->strides, w->rank),
                       hr_int("ceil_mode", rounds_up(t, w)),
                       own,
                       hr_int("keep_last_window", 1)};
    return hr_emit(t->e, op, HR_IN(x), (hr_attrs){attrs, HR_COUNT_OF(attrs) - !keeps_last});
}

/* Paddle divides by the length of each window as cut to the input, or to the padding if that
 * counts. This gives its NaN where that length is 0. */
static hr_value *spoil_empty_windows(hr_pd_translation *t, hr_value *y, hr_value *x,
                                     const window *w, int axis, int64_t kernel,
                                     bool counts_padding) {
    hr_emitter *e = t->e;
    double pad = (double)w->pads[axis];
    hr_value *starts =
        affine(e, count_to(e, dim_of(e, y, 2 + axis)), (double)w->strides[axis], -pad);
    hr_value *ends = hr_emit_binary(e, "Min", plus(e, starts, (double)kernel),
                                    plus(e, dim_of(e, x, 2 + axis), counts_padding ? pad : 0));
    hr_value *is_empty = hr_emit_binary(e, "Equal", ends,
                                        counts_padding ? starts : with_number(e, "Max", starts, 0));
    return where(e, hr_pd_extend(t, is_empty, w->rank - axis), hr_emit_scalar_like(e, y, NAN), y);
}

static hr_value *sliding_average(hr_pd_translation *t, hr_value *x, const window *w,
                                 const int64_t *kernel) {
    bool counts_padding = !hr_get_int(t->attrs, "exclusive", 1);
    hr_value *y =
        slide(t, "AveragePool", x, w, kernel, hr_int("count_include_pad", counts_padding));
    for (int i = 0; i < w->rank; i++) {
        if (counts_padding && (w->pads_to_same || w->pads[i] != w->pads[w->rank + i]))
            y = recount_padding(t, y, x, w, i, kernel[i]);
        if (may_start_outside(t, w, i, kernel[i]) ||
            hr_max(w->pads[i], w->pads[w->rank + i]) >= kernel[i])
            y = spoil_empty_windows(t, y, x, w, i, kernel[i], counts_padding);
    }
    return y;
}

/* Unlike LpPool, it takes no magnitudes, so signed terms are summed in two parts. */
static hr_value *power_pool(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    window w = read_window(t, x);
    int64_t kernel[MOST_SPATIAL];
    read_per_axis(t, "kernel_size", w.rank, 1, kernel);
    double p = hr_get_real(t->attrs, "norm_type", 2);
    x = hr_pd_channels_first(t, x);
    if (p == INFINITY)
        return hr_pd_channels_back(t,
                                   slide(t, "MaxPool", x, &w, kernel, hr_int("storage_order", 0)));
    if (p == 2) return hr_pd_channels_back(t, slide(t, "LpPool", x, &w, kernel, hr_int("p", 2)));
    hr_value *terms = with_number(e, "Pow", x, p),
             *parts[] = {terms, hr_emit_unary(e, "Neg", terms)};
    for (int i = 0; i < 2; i++)
        parts[i] =
            slide(t, "LpPool", hr_emit_unary(e, "Relu", parts[i]), &w, kernel, hr_int("p", 1));
    return hr_pd_channels_back(t, with_number(e, "Pow", subtract(e, parts[0], parts[1]), 1 / p));
}

/* [N, C, H, W] to [N, C * taps, windows]. Its pads are in ONNX's order. */
static hr_value *unfold(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int64_t kernel[2], strides[2], dilations[2], pads[4];
    read_per_axis(t, "kernel_sizes", 2, 1, kernel);
    read_per_axis(t, "strides", 2, 1, strides);
    read_per_axis(t, "dilations", 2, 1, dilations);
    read_per_axis(t, "paddings", 4, 0, pads);
    x = hr_emit_binary(e, "Pad", x, HR_INTS(e, 0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]));
    for (int i = 1; i >= 0; i--) {
        hr_value *taps = times(e, count_to(e, HR_INTS(e, kernel[i])), (double)dilations[i]);
        hr_value *room =
            plus(e, size_of(e, x, 2 + i), -((double)kernel[i] - 1) * (double)dilations[i]);
        hr_value *starts = hr_emit(
            e, "Range", HR_IN(hr_emit_int(e, 0), room, hr_emit_int(e, strides[i])), HR_NO_ATTRS);
        x = gather(e, x, 2 + i, add(e, unsqueeze(e, taps, 1), starts));
    }
    x = transpose(e, x, "012435");
    return reshape_to(e, x,
                      HR_IN(dim_of(e, x, 0),
                            reduce(e, "ReduceProd", dims_of(e, x, 1, 4), NULL, true),
                            multiply(e, dim_of(e, x, 4), dim_of(e, x, 5))));
}

static hr_value *pool(hr_pd_translation *t, hr_value *x) {
    window w = read_window(t, x);
    bool is_max = t->rule->variant || hr_get_choice(t->attrs, "pooling_type", "avg max");
    bool is_adaptive = hr_get_int(t->attrs, "adaptive", 0), is_to_one = is_adaptive;
    int64_t kernel[MOST_SPATIAL];
    read_per_axis(t, "ksize|kernel_size", w.rank, 1, kernel);
    for (int i = 0; i < w.rank; i++) is_to_one &= kernel[i] == 1;
    hr_value *y = hr_pd_channels_first(t, x);
    if (is_to_one || hr_get_int(t->attrs, "global_pooling", 0))
        y = hr_emit_unary(t->e, is_max ? "GlobalMaxPool" : "GlobalAveragePool", y);
    else if (is_adaptive)
        y = hr_emit(t->e, "AdaptivePool", HR_IN(y),
                    HR_ATTRS(hr_text("mode", is_max ? "max" : "avg"),
                             hr_ints("output_size", kernel, w.rank)));
    else if (is_max)
        y = slide(t, "MaxPool", y, &w, kernel, hr_int("storage_order", 0));
    else
        y = sliding_average(t, y, &w, kernel);
    return hr_pd_channels_back(t, y);
}

static const char convs[] = "conv2d conv3d depthwise_conv2d";
static const char transposed_convs[] =
    "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose";
static const char indexed_pools[] = "max_pool2d_with_index max_pool3d_with_index";

const hr_pd_rule hr_pd_window_rules[] = {
    {convs, convs, "Input Filter", "Output", conv},
    {transposed_convs, transposed_convs, "Input Filter output_size", "Output", conv_transpose},
    {"deformable_conv deformable_conv_v1", "deformable_conv", "Input Offset Filter Mask", "Output",
     deformable_conv},
    {"pool2d pool3d", "pool2d pool3d", "X kernel_size", .translate = pool},
    {"", "lp_pool2d", .translate = power_pool},
    {"unfold", "unfold", "X", "Y", unfold},
    {indexed_pools, indexed_pools, .translate = pool, "max"},
    {0}};
