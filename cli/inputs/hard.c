#include "inputs/hard.h"

#include <math.h>
#include <string.h>

#include "inputs/sources.h"
#include "values.h"

/* Smaller inputs are settings, such as a scale or the size of an image. */
enum { FEWEST_ELEMENTS = 4 };

const char *hardship_name(hardship kind) {
    static const char *const names[HARDSHIP_COUNT] = {
        "values far out in the tails", "zeros", "masks",      "counts",
        "a no-data value of -1e9",     "NaN",   "infinities", "padding"};
    return names[kind];
}

static uint32_t scramble(int64_t number) {
    uint64_t bits = ((uint64_t)number + 1) * 0x9e3779b97f4a7c15U;
    return (uint32_t)(((bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U) >> 32);
}

/* Holes are wider than a convolution's window, and the same in the few channels of an image. */
static bool is_in_hole(const hr_tensor *tensor, int64_t index) {
    enum { HOLE_SIDE = 7, MOST_CHANNELS = 4 };
    const int64_t *dims = hr_tensor_dims(tensor);
    bool has_long_axis = false;
    int64_t cell = 0, rest = index;
    for (int axis = hr_tensor_rank(tensor) - 1; axis >= 0; rest /= dims[axis--]) {
        if (dims[axis] <= MOST_CHANNELS) continue;
        int64_t side = dims[axis] / 2 < HOLE_SIDE ? dims[axis] / 2 : HOLE_SIDE;
        if (axis != 1 || hr_tensor_rank(tensor) != 4 || dims[3] <= MOST_CHANNELS)
            cell = scramble(cell) + rest % dims[axis] / side;
        has_long_axis = true;
    }
    return (has_long_axis ? cell : index) % 2;
}

static double hard_value(const hr_tensor *tensor, hardship kind, int64_t index, double ordinary) {
    static const double tails[] = {-110, 19, -19, 110, -0.5, -35, 6, -6, 35, 0.5, -11};
    const int64_t count = hr_tensor_count(tensor), tail_count = sizeof tails / sizeof *tails;
    /* Few and far apart, so that most outputs are out of their reach. */
    bool is_first = index == count * 3 / 10, is_second = index == count * 8 / 10;
    switch (kind) {
    case HARD_TAILS:
        return tails[(index + scramble(index / tail_count)) % tail_count] *
               (1 + 0.1 * scramble(index) / UINT32_MAX);
    case HARD_MASKS:
        return !is_in_hole(tensor, index);
    case HARD_COUNTS:
        return is_in_hole(tensor, index) ? 0 : scramble(index) % 10;
    case HARD_NO_DATA:
        return is_first ? -1e9 : ordinary;
    case HARD_NAN:
        return is_first ? NAN : ordinary;
    case HARD_INFINITY:
        return is_first ? INFINITY : is_second ? -INFINITY : ordinary;
    case HARD_PADDING: { /* rows of several lengths */
        int64_t length = hr_tensor_dims(tensor)[hr_tensor_rank(tensor) - 1];
        return index % length <= length / (2 + index / length % 3) ? ordinary : 0;
    }
    default:
        return 0;
    }
}

static bool applies(const hr_port *port, const hr_tensor *ordinary, hardship kind) {
    if (hr_tensor_kind(ordinary) != HR_DENSE || hr_tensor_count(ordinary) < FEWEST_ELEMENTS)
        return false;
    hr_dtype dtype = hr_tensor_dtype(ordinary);
    bool is_mask = strcasestr(hr_port_name(port), "mask");
    if (kind == HARD_PADDING) return is_mask;
    if (kind == HARD_NO_DATA && dtype == HR_F16) return false;
    /* Other integers may be indices. */
    bool takes_masks = is_mask || dtype == HR_BOOL || dtype == HR_U8 || dtype == HR_I8;
    return is_float(dtype) || (takes_masks && (kind == HARD_MASKS || kind == HARD_ZEROS));
}

static void copy_lod(hr_tensor *to, const hr_tensor *from) {
    const int64_t *offsets[MAX_LOD_LEVELS];
    size_t counts[MAX_LOD_LEVELS], levels = hr_tensor_lod_levels(from);
    if (!levels || levels > MAX_LOD_LEVELS) return;
    for (size_t level = 0; level < levels; level++)
        offsets[level] = hr_tensor_lod(from, level, &counts[level]);
    require(hr_tensor_set_lod(to, levels, offsets, counts));
}

hr_tensor *make_hard_input(const hr_port *port, const hr_tensor *ordinary, hardship kind) {
    if (!applies(port, ordinary, kind)) return NULL;
    hr_tensor *hard;
    int64_t count = hr_tensor_count(ordinary);
    require(hr_tensor_create(HR_F64, hr_tensor_rank(ordinary), hr_tensor_dims(ordinary), &hard));
    double *values = hr_tensor_data(hard);
    require(hr_tensor_read(ordinary, HR_F64, values, (size_t)count * sizeof *values));
    for (int64_t i = 0; i < count; i++) values[i] = hard_value(hard, kind, i, values[i]);
    hard = change_type(hard, hr_tensor_dtype(ordinary));
    copy_lod(hard, ordinary);
    return hard;
}
