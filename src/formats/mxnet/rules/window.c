/* Convolutions and pools. */
#include "formats/mxnet/translation.h"

enum { MOST_AXES = 3 };

typedef struct window {
    int rank;
    hr_int_list kernel, strides, dilations;
    int64_t pads[2 * MOST_AXES];
} window;

static window read_window(hr_mx_translation *t) {
    window w = {.kernel = hr_get_ints(t->attrs, "kernel")};
    if (w.kernel.count < 1 || w.kernel.count > MOST_AXES)
        HR_REFUSE(t->e, HR_BAD_FILE, "the kernel has %d axes; expected 1 to 3", w.kernel.count);
    w.rank = (int)hr_clamp(w.kernel.count, 1, MOST_AXES);
    w.kernel = hr_get_sizes(t->attrs, "kernel", w.rank, 1);
    w.strides = hr_get_sizes(t->attrs, "stride", w.rank, 1);
    w.dilations = hr_get_sizes(t->attrs, "dilate", w.rank, 1);
    hr_int_list pads = hr_get_sizes(t->attrs, "pad", w.rank, 0);
    for (int i = 0; i < 2 * w.rank; i++) w.pads[i] = pads.at[i % w.rank];
    return w;
}

/* The number of spatial axes where the channels come last; otherwise 0. */
static int channels_last_rank(hr_mx_translation *t) {
    return (int)hr_max(hr_get_choice(t->attrs, "layout", "NCW NCHW NCDHW NWC NHWC NDHWC") - 2, 0);
}

static hr_value *channels_first(hr_mx_translation *t, hr_value *x) {
    static const char *const orders[] = {NULL, "021", "0312", "04123"};
    const char *order = orders[channels_last_rank(t)];
    return order ? transpose(t->e, x, order) : x;
}

static hr_value *channels_back(hr_mx_translation *t, hr_value *y) {
    static const char *const orders[] = {NULL, "021", "0231", "02341"};
    const char *order = orders[channels_last_rank(t)];
    return order ? transpose(t->e, y, order) : y;
}

/* The weights, whose first two sizes are given as they are with the channels first. */
static hr_value *filters(hr_mx_translation *t, const window *w, int64_t first, int64_t second) {
    bool is_last = channels_last_rank(t) > 0;
    hr_shape shape = {w->rank + 2, {first}};
    shape.dims[is_last ? w->rank + 1 : 1] = second;
    for (int i = 0; i < w->rank; i++) shape.dims[2 - is_last + i] = w->kernel.at[i];
    return channels_first(t, hr_mx_weight(t, 1, &shape));
}

static hr_value *bias(hr_mx_translation *t, bool is_absent_by_default) {
    if (hr_get_int(t->attrs, "no_bias", is_absent_by_default)) return NULL;
    return hr_mx_weight(t, 2, &(hr_shape){1, {hr_mx_required(t, "num_filter")}});
}

/* `extra` is an attribute that only this operator has, or NULL. */
static hr_value *emit_convolution(hr_mx_translation *t, const window *w, hr_values inputs,
                                  const hr_attr *extra) {
    hr_attr attrs[6] = {
        hr_ints("kernel_shape", w->kernel.at, w->rank), hr_ints("strides", w->strides.at, w->rank),
        hr_ints("dilations", w->dilations.at, w->rank), hr_ints("pads", w->pads, 2 * w->rank),
        hr_int("group", hr_get_int(t->attrs, "num_group", 1))};
    if (extra) attrs[5] = *extra;
    return channels_back(t, hr_emit(t->e, t->variant, inputs, (hr_attrs){attrs, extra ? 6 : 5}));
}

static hr_value *convolution(hr_mx_translation *t, hr_value *x) {
    window w = read_window(t);
    hr_value *weight = filters(t, &w, hr_mx_required(t, "num_filter"), HR_UNKNOWN);
    return emit_convolution(t, &w, HR_IN(channels_first(t, x), weight, bias(t, false)), NULL);
}

/* Cuts an unpadded result down to `target`. An odd surplus loses more at the start. */
static hr_value *trim_to(hr_mx_translation *t, hr_value *y, const hr_int_list *target) {
    hr_emitter *e = t->e;
    for (int i = 0, first = channels_last_rank(t) ? 1 : 2; i < target->count; i++) {
        hr_value *surplus = plus(e, dim_of(e, y, first + i), (double)(1 - target->at[i]));
        hr_value *start = with_number(e, "Div", surplus, 2);
        y = slice_between(e, y, first + i, start, plus(e, start, (double)target->at[i]));
    }
    return y;
}

static hr_value *deconvolution(hr_mx_translation *t, hr_value *x) {
    window w = read_window(t);
    hr_int_list target = hr_get_ints(t->attrs, "target_shape"),
                extra = hr_get_sizes(t->attrs, "adj", w.rank, 0);
    bool has_target = target.at[0] > 0;
    if (has_target) {
        target = hr_get_sizes(t->attrs, "target_shape", w.rank, 0);
        memset(w.pads, 0, sizeof w.pads);
        memset(extra.at, 0, sizeof extra.at);
    }
    int64_t per_group =
        hr_mx_required(t, "num_filter") / hr_max(hr_get_int(t->attrs, "num_group", 1), 1);
    hr_attr padding = hr_ints("output_padding", extra.at, w.rank);
    hr_value *y = emit_convolution(
        t, &w, HR_IN(channels_first(t, x), filters(t, &w, HR_UNKNOWN, per_group), bias(t, true)),
        &padding);
    return has_target ? trim_to(t, y, &target) : y;
}

enum { MAX, AVERAGE, SUM, LP };
enum { VALID, FULL, SAME };

static hr_value *global_pool(hr_mx_translation *t, hr_value *x, int type) {
    hr_emitter *e = t->e;
    if (type <= AVERAGE)
        return hr_emit_unary(e, type == MAX ? "GlobalMaxPool" : "GlobalAveragePool", x);
    return reduce(e, "ReduceSum", x, axes_from(e, x, 2), true);
}

static hr_value *sliding_pool(hr_mx_translation *t, hr_value *x, int type) {
    window w = read_window(t);
    int convention = hr_get_choice(t->attrs, "pooling_convention", "valid full same");
    bool is_sum = type >= SUM;
    hr_attr attrs[6] = {hr_ints("kernel_shape", w.kernel.at, w.rank),
                        hr_ints("strides", w.strides.at, w.rank),
                        hr_ints("pads", w.pads, 2 * w.rank)};
    int count = 3;
    double area = 1;
    for (int i = 0; i < w.rank; i++) {
        area *= (double)w.kernel.at[i];
        if (convention == SAME) w.pads[w.rank + i] += w.kernel.at[i] - 1;
        /* With the overhang as padding, every window of a sum has one divisor to undo. */
        if (convention == FULL && is_sum) w.pads[w.rank + i] += w.strides.at[i] - 1;
    }
    if (convention == FULL && !is_sum) {
        attrs[count++] = hr_int("ceil_mode", 1);
        attrs[count++] = hr_int("keep_last_window", 1);
    }
    if (type != MAX)
        attrs[count++] =
            hr_int("count_include_pad", is_sum || hr_get_int(t->attrs, "count_include_pad", 1));
    hr_value *y =
        hr_emit(t->e, type == MAX ? "MaxPool" : "AveragePool", HR_IN(x), (hr_attrs){attrs, count});
    return is_sum ? times(t->e, y, area) : y;
}

static hr_value *pooling(hr_mx_translation *t, hr_value *x) {
    int type = hr_get_choice(t->attrs, "pool_type", "max avg sum lp");
    double power = type == LP ? (double)hr_mx_required(t, "p_value") : 1;
    x = channels_first(t, x);
    if (power != 1) x = with_number(t->e, "Pow", x, power);
    hr_value *y = (hr_get_int(t->attrs, "global_pool", 0) ? global_pool : sliding_pool)(t, x, type);
    if (power != 1)
        y = multiply(t->e, hr_emit_unary(t->e, "Sign", y),
                     with_number(t->e, "Pow", hr_emit_unary(t->e, "Abs", y), 1 / power));
    return channels_back(t, y);
}

const hr_mx_rule hr_mx_window_rules[] = {
    {"Convolution Convolution_v1 _npx_convolution", convolution, "Conv",
     HR_MX_WINDOW | HR_MX_WEIGHTED},
    {"Deconvolution _npx_deconvolution", deconvolution, "ConvTranspose",
     HR_MX_WINDOW | HR_MX_WEIGHTED},
    {"Pooling Pooling_v1 _npx_pooling", pooling, NULL, HR_MX_WINDOW | HR_MX_KEEPS_BOTH},
    {0}};
