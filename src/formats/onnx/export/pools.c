/* The pools of Paddle and MXNet whose windows ONNX does not have. */
#include <float.h>
#include <math.h>

#include "formats/onnx/export/lower.h"

enum { MOST_POOLED_AXES = 3 };

/* Gathers each bin's elements along an axis that has `trailing` others after it. A bin that is
 * shorter than the longest repeats its last element, which an average leaves out. */
static hr_value *pool_into_bins(hr_emitter *e, hr_value *x, int trailing, int64_t count,
                                bool is_max) {
    static const int64_t last_axes[MOST_POOLED_AXES] = {-1, -2, -3};
    hr_value *size = size_of(e, x, -1 - trailing), *bins = hr_emit_int(e, count);
    hr_value *scaled = multiply(e, unsqueeze(e, range(e, 0, bins), 1), size),
             *starts = divide(e, scaled, bins);
    hr_value *lengths =
        subtract(e, divide(e, plus(e, add(e, scaled, size), (double)(count - 1)), bins), starts);
    hr_value *steps = range(e, 0, reduce(e, "ReduceMax", lengths, NULL, false));
    hr_value *elements = gather(
        e, x, -1 - trailing, add(e, starts, hr_emit_binary(e, "Min", steps, plus(e, lengths, -1))));
    if (is_max) return reduce(e, "ReduceMax", elements, HR_INTS(e, -1 - trailing), false);
    hr_value *weights = divide(e, cast_like(e, hr_emit_binary(e, "Less", steps, lengths), x),
                               cast_like(e, lengths, x));
    if (trailing)
        weights = hr_emit_binary(e, "Unsqueeze", weights, hr_emit_ints(e, last_axes, trailing));
    return reduce(e, "ReduceSum", multiply(e, elements, weights), HR_INTS(e, -1 - trailing), false);
}

void hr_onnx_lower_adaptive_pool(const onnx_lowering *s) {
    const int64_t *sizes;
    int count = (int)hr_min(hr_attr_ints(s->node, "output_size", &sizes), MOST_POOLED_AXES);
    bool is_max = strcmp(hr_attr_text(s->node, "mode", "avg"), "max") == 0;
    bool is_global = true, is_regular = true;
    const hr_shape *shape = &s->in[0]->tensor.shape;
    int64_t kernel[MOST_POOLED_AXES];
    for (int i = 0; i < count; i++) {
        int64_t size = shape->rank == count + 2 ? shape->dims[2 + i] : HR_UNKNOWN;
        is_global &= sizes[i] == 1;
        is_regular = is_regular && size > 0 && sizes[i] > 0 && size % sizes[i] == 0;
        kernel[i] = is_regular ? size / sizes[i] : 0;
    }
    hr_value *y = s->in[0];
    if (is_global)
        y = hr_emit_unary(s->e, is_max ? "GlobalMaxPool" : "GlobalAveragePool", y);
    else if (is_regular)
        y = hr_emit(
            s->e, is_max ? "MaxPool" : "AveragePool", HR_IN(y),
            HR_ATTRS(hr_ints("kernel_shape", kernel, count), hr_ints("strides", kernel, count)));
    else
        for (int i = 0; i < count; i++)
            y = pool_into_bins(s->e, y, count - 1 - i, sizes[i], is_max);
    s->out[0] = y;
}

static int64_t entry_of(const hr_node *node, const char *list, int index, int64_t fallback) {
    const int64_t *values;
    return index < hr_attr_ints(node, list, &values) ? values[index] : fallback;
}

/* A pool's lists, in full. */
typedef struct window {
    int rank;
    int64_t axes[MOST_POOLED_AXES], kernel[MOST_POOLED_AXES];
    int64_t strides[MOST_POOLED_AXES], dilations[MOST_POOLED_AXES];
    int64_t pads[2 * MOST_POOLED_AXES];
    int64_t overhang[2 * MOST_POOLED_AXES]; /* further pads that have the effect of rounding up */
    bool may_start_outside;
} window;

static window window_of(const hr_node *node, const hr_shape *x) {
    const int64_t *kernel;
    window w = {(int)hr_min(hr_attr_ints(node, "kernel_shape", &kernel), MOST_POOLED_AXES)};
    for (int i = 0; i < w.rank; i++) {
        w.axes[i] = 2 + i;
        w.kernel[i] = kernel[i];
        w.dilations[i] = entry_of(node, "dilations", i, 1);
        int64_t stride = w.strides[i] = hr_max(entry_of(node, "strides", i, 1), 1);
        int64_t before = w.pads[i] = entry_of(node, "pads", i, 0);
        int64_t after = w.pads[w.rank + i] = entry_of(node, "pads", w.rank + i, 0);
        w.overhang[w.rank + i] = stride - 1;
        double extent = ((double)kernel[i] - 1) * (double)w.dilations[i] + 1;
        double reach = (double)stride - 1;
        if (x->rank == w.rank + 2 && x->dims[2 + i] >= 0) {
            double room = (double)x->dims[2 + i] + (double)before + (double)after - extent;
            reach = ceil(room / (double)stride) * (double)stride - room;
        }
        w.may_start_outside |= (double)after + reach >= extent;
    }
    return w;
}

static hr_value *pad_space(hr_emitter *e, hr_value *x, const window *w, const int64_t *pads,
                           double value) {
    return hr_emit(e, "Pad",
                   HR_IN(x, hr_emit_ints(e, pads, 2 * w->rank), hr_emit_scalar_like(e, x, value),
                         hr_emit_ints(e, w->axes, w->rank)),
                   HR_NO_ATTRS);
}

/* Pads with `value`, and with `beyond` where rounding up reaches further. */
static hr_value *pool_padded(const onnx_lowering *s, hr_value *x, const window *w, double value,
                             double beyond) {
    x = pad_space(s->e, pad_space(s->e, x, w, w->pads, value), w, w->overhang, beyond);
    hr_attr attrs[] = {
        hr_ints("kernel_shape", w->kernel, w->rank), hr_ints("strides", w->strides, w->rank),
        hr_ints("dilations", w->dilations, w->rank), hr_int("p", hr_attr_int(s->node, "p", 2))};
    int count = HR_COUNT_OF(attrs) - !hr_node_is(s->node, "LpPool");
    return hr_emit(s->e, s->node->op->name, HR_IN(x), (hr_attrs){attrs, count});
}

/* ONNX drops a last window that starts outside the input, and says so since opset 22. */
void hr_onnx_lower_sliding_pool(const onnx_lowering *s) {
    hr_emitter *e = s->e;
    hr_value *x = s->in[0];
    window w = window_of(s->node, &x->tensor.shape);
    bool is_affected = w.may_start_outside && hr_attr_int(s->node, "ceil_mode", 0);
    if (!is_affected || !hr_attr_int(s->node, "keep_last_window", 0)) {
        if (is_affected) require_opset(s, 22);
        hr_onnx_keep_node(s);
    } else if (s->node->output_count > 1) {
        hr_onnx_cannot_express(s, "indices with keep_last_window");
    } else if (hr_node_is(s->node, "LpPool")) {
        s->out[0] = pool_padded(s, x, &w, 0, 0);
    } else if (hr_node_is(s->node, "MaxPool")) {
        s->out[0] = pool_padded(s, x, &w, -FLT_MAX, -FLT_MAX);
    } else {
        /* The divisor of each window is the same pool over ones. */
        hr_value *ones = expand(e, hr_emit_scalar_like(e, x, 1),
                                concat(e, 0, HR_IN(HR_INTS(e, 1, 1), dims_after(e, x, 1))));
        hr_value *share =
            pool_padded(s, ones, &w, hr_attr_int(s->node, "count_include_pad", 0) != 0, 0);
        s->out[0] = divide(e, pool_padded(s, x, &w, 0, 0),
                           hr_emit_binary(e, "Max", share, hr_emit_scalar_like(e, x, 1e-7)));
    }
}
