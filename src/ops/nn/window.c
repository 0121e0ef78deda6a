#include "ops/nn/window.h"

#include <inttypes.h>

#include "base/integer.h"
#include "ops/rules.h"

/* Of a kernel, stride, dilation or pad. It keeps every product of one with a size within 63
 * bits. */
enum { LARGEST_SETTING = 1 << 20 };

typedef enum auto_pad { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_pad;

static hr_status read_list(const hr_node *node, const char *name, int count, int64_t lowest,
                           int64_t highest, int64_t *values) {
    const int64_t *given;
    int given_count = hr_attr_ints(node, name, &given);
    if (given_count && given_count != count)
        return hr_fail(HR_INVALID, "attribute '%s' has %d values; expected %d", name, given_count,
                       count);
    for (int i = 0; i < given_count; i++) {
        if (given[i] < lowest || given[i] > highest)
            return hr_fail(HR_INVALID,
                           "attribute '%s' holds %" PRId64 "; expected %" PRId64 " to %" PRId64,
                           name, given[i], lowest, highest);
        values[i] = given[i];
    }
    return HR_OK;
}

hr_status hr_window_setting(const hr_node *node, const char *name, int count, int64_t lowest,
                            int64_t *values) {
    return read_list(node, name, count, lowest, LARGEST_SETTING, values);
}

static hr_status read_kernel(const hr_node *node, int rank, const int64_t *of_weights,
                             int64_t *sizes) {
    HR_TRY(hr_window_setting(node, "kernel_shape", rank, 1, sizes));
    if (!of_weights && sizes[0] < 0)
        return hr_fail(HR_INVALID, "attribute 'kernel_shape' is missing");
    for (int i = 0; of_weights && i < rank; i++) {
        if (!hr_dim_may_equal(sizes[i], of_weights[i]))
            return hr_fail(HR_INVALID,
                           "the kernel has size %" PRId64 "; expected %" PRId64
                           ", as in attribute 'kernel_shape'",
                           of_weights[i], sizes[i]);
        if (of_weights[i] == 0 || of_weights[i] > LARGEST_SETTING)
            return hr_fail(HR_INVALID, "the kernel has size %" PRId64 "; expected 1 to %d",
                           of_weights[i], LARGEST_SETTING);
        if (of_weights[i] > 0) sizes[i] = of_weights[i];
    }
    return HR_OK;
}

/* Fills in all but the sizes of the output. */
static hr_status read_window(const hr_node *node, const hr_shape *x, const int64_t *kernel,
                             hr_window *window, auto_pad *out_mode) {
    static const char *const modes[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "", NULL};
    int rank = x->rank - 2, mode;
    if (rank < 1 || rank > HR_MAX_SPATIAL)
        return hr_fail(
            rank < 1 ? HR_INVALID : HR_UNSUPPORTED,
            "the input is %s; expected 1 to %d spatial dimensions after batch and channels",
            hr_shape_show(x).text, HR_MAX_SPATIAL);
    int64_t sizes[] = {HR_UNKNOWN, HR_UNKNOWN, HR_UNKNOWN}, strides[] = {1, 1, 1},
            dilations[] = {1, 1, 1};
    int64_t pads[2 * HR_MAX_SPATIAL] = {0};
    HR_TRY(hr_attr_choice(node, "auto_pad", modes, &mode));
    *out_mode = *modes[mode] ? (auto_pad)mode : PAD_EXPLICIT;
    HR_TRY(read_kernel(node, rank, kernel, sizes));
    HR_TRY(hr_window_setting(node, "strides", rank, 1, strides));
    HR_TRY(hr_window_setting(node, "dilations", rank, 1, dilations));
    if (*out_mode == PAD_EXPLICIT) HR_TRY(hr_window_setting(node, "pads", 2 * rank, 0, pads));
    window->rank = rank;
    for (int a = 0; a < HR_MAX_SPATIAL; a++) {
        int i = a - (HR_MAX_SPATIAL - rank);
        window->axes[a] =
            i < 0 ? (hr_window_axis){1, 1, 1, 1, 1}
                  : (hr_window_axis){x->dims[2 + i], HR_UNKNOWN, sizes[i],      strides[i],
                                     dilations[i],   pads[i],    pads[rank + i]};
    }
    return HR_OK;
}

static int64_t extent_of(const hr_window_axis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* `total` may be negative. */
static void split_padding(hr_window_axis *axis, int64_t total, auto_pad mode) {
    int64_t half = total >> 1;
    axis->pad_begin = mode == PAD_SAME_UPPER ? half : total - half;
    axis->pad_end = total - axis->pad_begin;
}

static void size_same(hr_window_axis *axis, auto_pad mode) {
    if (axis->in >= 0) axis->out = hr_ceil_div(axis->in, axis->stride);
    if (axis->stride == 1) axis->out = axis->in;
    if (axis->kernel < 0 || (axis->in < 0 && axis->stride > 1)) {
        axis->pad_begin = axis->pad_end = HR_UNKNOWN;
        return;
    }
    int64_t last_step = axis->in > 0 ? axis->in - (axis->out - 1) * axis->stride : 1;
    split_padding(axis, hr_max(extent_of(axis) - last_step, 0), mode);
}

static hr_status size_padded(const hr_node *node, hr_window_axis *axis) {
    if (axis->kernel < 0) return HR_OK;
    int64_t growth = axis->pad_begin + axis->pad_end - extent_of(axis);
    bool rounds_up = hr_attr_int(node, "ceil_mode", 0);
    if (axis->in < 0) {
        if (axis->stride == 1 && growth == -1) axis->out = axis->in;
        return HR_OK;
    }
    /* ONNX Runtime and Paddle divide towards zero, so a pool whose window overhangs the input by
     * less than a stride has one output. */
    bool is_pool = hr_attrs_declared_type(node->op->attributes, "ceil_mode");
    int64_t slack = axis->in + growth;
    bool reaches_further = rounds_up || (slack < 0 && is_pool && axis->in > 0);
    int64_t room = slack + axis->stride + (reaches_further ? axis->stride - 1 : 0);
    if (room < 0 || (room < axis->stride && axis->in > 0 && !is_pool))
        return hr_fail(HR_INVALID,
                       "the padded input has size %" PRId64
                       "; expected at least the window's %" PRId64,
                       axis->in + axis->pad_begin + axis->pad_end, extent_of(axis));
    axis->out = room / axis->stride;
    if (rounds_up && !hr_attr_int(node, "keep_last_window", 0) && axis->out > 0 &&
        (axis->out - 1) * axis->stride >= axis->in + axis->pad_begin)
        axis->out--;
    return HR_OK;
}

hr_status hr_window_of(const hr_node *node, const hr_shape *x, const int64_t *kernel,
                       hr_window *out_window) {
    auto_pad mode;
    HR_TRY(read_window(node, x, kernel, out_window, &mode));
    for (int a = HR_MAX_SPATIAL - out_window->rank; a < HR_MAX_SPATIAL; a++)
        if (mode >= PAD_SAME_UPPER)
            size_same(&out_window->axes[a], mode);
        else
            HR_TRY(size_padded(node, &out_window->axes[a]));
    return HR_OK;
}

/* `wanted` is the size from output_shape, or HR_UNKNOWN. */
static hr_status size_transposed(hr_window_axis *axis, auto_pad mode, int64_t extra,
                                 int64_t wanted) {
    bool derives_pads = wanted >= 0 || mode >= PAD_SAME_UPPER;
    axis->out = wanted;
    if (axis->in < 0 || axis->kernel < 0) {
        if (derives_pads) axis->pad_begin = axis->pad_end = HR_UNKNOWN;
        return HR_OK;
    }
    int64_t full = (axis->in - 1) * axis->stride + extent_of(axis) + extra;
    if (derives_pads) {
        if (wanted < 0) axis->out = axis->in * axis->stride;
        /* An output larger than the taps reach grows at its end. */
        split_padding(axis, hr_max(full - axis->out, 0), mode);
        axis->pad_end = full - axis->out - axis->pad_begin;
        return HR_OK;
    }
    axis->out = full - axis->pad_begin - axis->pad_end;
    if (axis->out >= 0) return HR_OK;
    return hr_fail(HR_INVALID,
                   "the pads remove %" PRId64 " elements; expected at most the output's %" PRId64,
                   axis->pad_begin + axis->pad_end, full);
}

hr_status hr_window_of_transposed(const hr_node *node, const hr_shape *x, const int64_t *kernel,
                                  hr_window *out_window) {
    auto_pad mode;
    HR_TRY(read_window(node, x, kernel, out_window, &mode));
    int rank = out_window->rank;
    int64_t extra[HR_MAX_SPATIAL] = {0}, wanted[2 + HR_MAX_SPATIAL];
    for (int i = 0; i < HR_COUNT_OF(wanted); i++) wanted[i] = HR_UNKNOWN;
    const int64_t *given;
    /* Some exporters put the batch and the channels in output_shape. */
    int skipped = hr_attr_ints(node, "output_shape", &given) == rank + 2 ? 2 : 0;
    HR_TRY(read_list(node, "output_shape", skipped + rank, 0, HR_MAX_ELEMENTS, wanted));
    HR_TRY(hr_window_setting(node, "output_padding", rank, 0, extra));
    for (int i = 0; i < rank; i++)
        HR_TRY(size_transposed(&out_window->axes[HR_MAX_SPATIAL - rank + i], mode, extra[i],
                               wanted[skipped + i]));
    return HR_OK;
}

hr_shape hr_window_output(const hr_window *window, int64_t batch, int64_t channels) {
    hr_shape shape = {2 + window->rank, {batch, channels}};
    for (int i = 0; i < window->rank; i++)
        shape.dims[2 + i] = window->axes[HR_MAX_SPATIAL - window->rank + i].out;
    return shape;
}

bool hr_window_has_only(const hr_node *node, const char *attribute, int64_t value) {
    const int64_t *values;
    for (int i = 0, count = hr_attr_ints(node, attribute, &values); i < count; i++)
        if (values[i] != value) return false;
    return true;
}
