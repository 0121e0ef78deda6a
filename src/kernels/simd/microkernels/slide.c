/* Convolutions whose window slides along a run of outputs: see hr_slide. */
#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"

enum {
    LONGEST_RUN = 10,
    USUAL_RUN = 7,
    SHORTEST_RUN = 4,
    WIDEST_KERNEL = 7,
    CACHE_LINE_FLOATS = 16
};

/* The rows of taps of one line that are inside the input. */
typedef struct line {
    const float *x; /* the first */
    int64_t rows;
    int64_t weights; /* how many floats come before theirs */
} line;

typedef struct sweep {
    hr_slide s;
    line lines[HR_MOST_SLIDE_LINES];
    int64_t row_step, ring_size, vector_size, y_row_pitch;
    uintptr_t ring_end;
} sweep;

/* What is fixed when a run's code is compiled. A kernel of 0 stands for any window. */
typedef struct run_shape {
    hr_slide_source source;
    int kernel, stride, length;
    bool is_partial; /* the channels do not fill the vector */
} run_shape;

/* Addresses are numbers here, as those of the padding lie outside the image. */
HR_INLINE const float *at_address(uintptr_t address) {
    return (const float *)address; /* NOLINT(performance-no-int-to-ptr) */
}

HR_INLINE vec read_pixel(hr_slide_source source, uintptr_t address, ivec input, int64_t count) {
    if (source == HR_SHARED_CHANNELS) return splat(*at_address(address));
    vec channels = load_some(at_address(address), count);
    return source == HR_OWN_CHANNELS ? channels : pick_lanes(channels, input);
}

/* The distances of one to four columns, in bytes. Hidden from the compiler, each load takes one as
 * its index, and not an addition of its own. */
typedef struct pitches {
    uintptr_t of[5];
} pitches;

HR_INLINE pitches pitches_of(uintptr_t pitch) {
    pitches p = {{0, pitch, 2 * pitch, 3 * pitch, 4 * pitch}};
    HR_HIDE(p.of[2]);
    HR_HIDE(p.of[3]);
    return p;
}

/* For `index` from 0 on. */
HR_INLINE uintptr_t next_column(uintptr_t *base, const pitches *pitch, int index) {
    if (index && index % 4 == 0) {
        *base += pitch->of[4];
        HR_HIDE(*base);
    }
    return *base + pitch->of[index % 4];
}

/* One row of taps. Of the columns that the run reads, from `x` on, [begin, end) are in the
 * input. */
HR_INLINE void add_row(run_shape shape, vec *sums, uintptr_t x, pitches pitch, int64_t begin,
                       int64_t end, ivec input, int64_t count, const float *weights,
                       int64_t tap_size) {
    const int kernel = shape.kernel, stride = shape.stride,
              span = (shape.length - 1) * stride + kernel;
    vec taps[WIDEST_KERNEL];
    HR_UNROLL
    for (int t = 0; t < kernel; t++) taps[t] = load(weights + t * tap_size);
    HR_UNROLL
    for (int j = 0; j < span; j++) {
        const uintptr_t address = next_column(&x, &pitch, j);
        if ((j < kernel / 2 && j < begin) || (j >= span - kernel / 2 && j >= end)) continue;
        vec column = read_pixel(shape.source, address, input, count);
        HR_UNROLL
        for (int t = 0; t < kernel; t++) {
            int output = (j - t) / stride;
            if (j >= t && (j - t) % stride == 0 && output < shape.length)
                sums[output] = add_product(sums[output], column, taps[t]);
        }
    }
}

/* The same for any window, with a load per product. `start` is the column at `x`. */
HR_INLINE void add_any_row(run_shape shape, const hr_window_axis *across, vec *sums, uintptr_t x,
                           uintptr_t pitch, int64_t start, ivec input, int64_t count,
                           const float *weights, int64_t tap_size) {
    const int64_t stride = across->stride, width = across->in;
    for (int64_t t = 0; t < across->kernel;
         t++, start += across->dilation, x += across->dilation * pitch) {
        vec tap = load(weights + t * tap_size);
        bool is_inside =
            count >= LANES && start >= 0 && start + (shape.length - 1) * stride < width;
        HR_UNROLL
        for (int i = 0; i < shape.length; i++) {
            if (is_inside)
                sums[i] += read_pixel(shape.source, x + i * stride * pitch, input, LANES) * tap;
            else if (start + i * stride >= 0 && start + i * stride < width)
                sums[i] += read_pixel(shape.source, x + i * stride * pitch, input, count) * tap;
        }
    }
}

/* What the runs of one vector of channels share. */
typedef struct lane_group {
    pitches x, y;
    int64_t inputs, count; /* channels read, and written */
    uintptr_t input_step;
    uintptr_t y_ahead; /* to the next line, or 0 where that needs no prefetch */
    vec bias;
} lane_group;

/* One row of taps, on each input channel. `start` is the column at `x`. */
HR_INLINE void add_taps(run_shape shape, const sweep *w, const lane_group *g, vec *sums,
                        uintptr_t x, int64_t start, const float *weights) {
    const int64_t tap_size = g->inputs * LANES;
    int64_t left = g->inputs;
    ivec input = lane_numbers() & (int32_t)-left; /* the lanes that a small group reads */
    do {
        if (shape.kernel)
            add_row(shape, sums, x, g->x, -start, w->s.across.in - start, input, g->count, weights,
                    tap_size);
        else
            add_any_row(shape, &w->s.across, sums, x, g->x.of[1], start, input, g->count, weights,
                        tap_size);
        x += g->input_step;
        weights += LANES;
        input += 1;
    } while (--left);
}

HR_INLINE uintptr_t next_row(const sweep *w, uintptr_t row) {
    row += w->row_step;
    return __builtin_expect(row >= w->ring_end, 0) ? row - w->ring_size : row;
}

/* The run that reads from column `start` on, which lies `offset` into each row. */
HR_INLINE void slide_run(run_shape shape, const sweep *w, const lane_group *g, const line *this,
                         const float *weights, int64_t start, uintptr_t offset, uintptr_t y,
                         int64_t outputs) {
    const int64_t row_size = (shape.kernel ? shape.kernel : w->s.across.kernel) * g->inputs * LANES;
    vec sums[LONGEST_RUN];
    HR_UNROLL
    for (int i = 0; i < shape.length; i++) sums[i] = g->bias;
    if (shape.source == HR_OWN_CHANNELS && g->y_ahead) { /* the hardware misses scattered stores */
        uintptr_t ahead = y + g->y_ahead;
        HR_UNROLL
        for (int i = 0; i < shape.length; i++)
            __builtin_prefetch(at_address(next_column(&ahead, &g->y, i)), 1);
    }
    uintptr_t row = (uintptr_t)this->x;
    if (shape.source == HR_OWN_CHANNELS && shape.kernel == 3 && this->rows == 3) {
        HR_UNROLL
        for (int r = 0; r < 3; r++, row = next_row(w, row))
            add_taps(shape, w, g, sums, row + offset, start, weights + r * row_size);
    } else {
        for (int64_t r = this->rows; r > 0; r--, row = next_row(w, row), weights += row_size)
            add_taps(shape, w, g, sums, row + offset, start, weights);
    }
    clamp_all(sums, shape.length, &w->s.head);
    HR_UNROLL
    for (int i = 0; i < shape.length; i++) {
        if (i >= outputs) break;
        store_some((float *)at_address(next_column(&y, &g->y, i)), sums[i], g->count);
    }
}

/* Channels [c, c + count) of `runs` runs from column `out` on, in every line. */
HR_INLINE void slide_vector(run_shape shape, const sweep *w, int64_t out, int64_t runs, int64_t c,
                            int64_t count) {
    const hr_slide *s = &w->s;
    const bool is_shared = shape.source == HR_SHARED_CHANNELS;
    const lane_group g = {
        pitches_of(s->x_pitch * sizeof(float)),
        pitches_of(s->y_pitch * sizeof(float)),
        shape.source == HR_OWN_CHANNELS ? 1 : s->group_inputs,
        count,
        is_shared ? s->x_channel_step * sizeof(float) : 0,
        s->y_pitch > s->channels && c % CACHE_LINE_FLOATS == 0 ? w->y_row_pitch * sizeof(float) : 0,
        s->head.bias ? load_some(s->head.bias + c, count) : splat(0)};
    const int64_t stride = shape.kernel ? shape.stride : s->across.stride,
                  first = out * stride - s->across.pad_begin, step = shape.length * stride;
    const int64_t channel = !is_shared ? c
                            : c < s->group_outputs
                                ? 0
                                : c / s->group_outputs * g.inputs * s->x_channel_step;
    const float *vector = s->weights + c / LANES * w->vector_size;
    for (int64_t l = 0; l < s->lines; l++) {
        const line *this = &w->lines[l];
        uintptr_t offset = first * g.x.of[1] + channel * sizeof(float);
        uintptr_t y = (uintptr_t)(s->y + l * w->y_row_pitch + out * s->y_pitch + c);
        for (int64_t start = first, left = s->across.out - out; start < first + runs * step;
             start += step, left -= shape.length) {
            slide_run(shape, w, &g, this, vector + this->weights, start, offset, y,
                      shape.kernel ? shape.length : left);
            offset += step * g.x.of[1];
            y += shape.length * g.y.of[1];
        }
    }
}

/* slide_vector for one shape of run. Each is a function of its own, for the sake of its
 * registers. */
typedef void runner(const sweep *w, int64_t out, int64_t runs, int64_t c);

#define RUNNER(name, ...)                                                                          \
    static void name(const sweep *w, int64_t out, int64_t runs, int64_t c) {                       \
        const run_shape shape = {__VA_ARGS__};                                                     \
        const int64_t left = w->s.channels - c;                                                    \
        slide_vector(shape, w, out, runs, c,                                                       \
                     !shape.kernel      ? left                                                     \
                     : shape.is_partial ? left & (LANES - 1)                                       \
                                        : LANES);                                                  \
    }
#define SHORT_RUNNERS(name, ...)                                                                   \
    RUNNER(name##_shortest, __VA_ARGS__, SHORTEST_RUN)                                             \
    RUNNER(name##_usual, __VA_ARGS__, USUAL_RUN)                                                   \
    RUNNER(name##_partial, __VA_ARGS__, USUAL_RUN, true)
#define RUNNERS(name, ...)                                                                         \
    SHORT_RUNNERS(name, __VA_ARGS__) RUNNER(name##_longest, __VA_ARGS__, LONGEST_RUN)

RUNNERS(own_3_1, HR_OWN_CHANNELS, 3, 1)
RUNNERS(own_3_2, HR_OWN_CHANNELS, 3, 2)
RUNNERS(own_5_1, HR_OWN_CHANNELS, 5, 1)
RUNNERS(own_5_2, HR_OWN_CHANNELS, 5, 2)
SHORT_RUNNERS(own_7_1, HR_OWN_CHANNELS, 7, 1)
RUNNERS(groups_3_1, HR_SMALL_GROUPS, 3, 1)
RUNNERS(groups_3_2, HR_SMALL_GROUPS, 3, 2)
RUNNERS(shared_3_1, HR_SHARED_CHANNELS, 3, 1)
RUNNERS(shared_3_2, HR_SHARED_CHANNELS, 3, 2)
RUNNERS(shared_5_1, HR_SHARED_CHANNELS, 5, 1)
SHORT_RUNNERS(shared_7_2, HR_SHARED_CHANNELS, 7, 2)
RUNNER(own_any, HR_OWN_CHANNELS, 0, 0, USUAL_RUN)
RUNNER(groups_any, HR_SMALL_GROUPS, 0, 0, USUAL_RUN)
RUNNER(shared_any, HR_SHARED_CHANNELS, 0, 0, USUAL_RUN)

typedef struct window {
    hr_slide_source source;
    int kernel, stride;
    runner *partial, *shortest, *usual,
        *longest; /* the last, where the taps leave it the registers */
} window;

static const window unrolled[] = {
    {HR_OWN_CHANNELS, 3, 1, own_3_1_partial, own_3_1_shortest, own_3_1_usual, own_3_1_longest},
    {HR_OWN_CHANNELS, 3, 2, own_3_2_partial, own_3_2_shortest, own_3_2_usual, own_3_2_longest},
    {HR_OWN_CHANNELS, 5, 1, own_5_1_partial, own_5_1_shortest, own_5_1_usual, own_5_1_longest},
    {HR_OWN_CHANNELS, 5, 2, own_5_2_partial, own_5_2_shortest, own_5_2_usual, own_5_2_longest},
    {HR_OWN_CHANNELS, 7, 1, own_7_1_partial, own_7_1_shortest, own_7_1_usual},
    {HR_SMALL_GROUPS, 3, 1, groups_3_1_partial, groups_3_1_shortest, groups_3_1_usual,
     groups_3_1_longest},
    {HR_SMALL_GROUPS, 3, 2, groups_3_2_partial, groups_3_2_shortest, groups_3_2_usual,
     groups_3_2_longest},
    {HR_SHARED_CHANNELS, 3, 1, shared_3_1_partial, shared_3_1_shortest, shared_3_1_usual,
     shared_3_1_longest},
    {HR_SHARED_CHANNELS, 3, 2, shared_3_2_partial, shared_3_2_shortest, shared_3_2_usual,
     shared_3_2_longest},
    {HR_SHARED_CHANNELS, 5, 1, shared_5_1_partial, shared_5_1_shortest, shared_5_1_usual,
     shared_5_1_longest},
    {HR_SHARED_CHANNELS, 7, 2, shared_7_2_partial, shared_7_2_shortest, shared_7_2_usual},
};

static void slide_unrolled(const window *runners, const sweep *w, int64_t channels) {
    const int64_t width = w->s.across.out;
    /* Up to two usual runs follow the long ones where that fits exactly. A last run that is too
     * long moves back, and repeats some outputs. */
    int64_t longs = runners->longest ? width / LONGEST_RUN : 0;
    for (int64_t fewer = hr_max(longs - 2, 0); fewer < longs && width % LONGEST_RUN; fewer++)
        if ((width - fewer * LONGEST_RUN) % USUAL_RUN == 0) longs = fewer;
    const int64_t middle = longs * LONGEST_RUN, usuals = (width - middle) / USUAL_RUN,
                  end = middle + usuals * USUAL_RUN;
    const bool ends_usually = width - end > SHORTEST_RUN && width >= USUAL_RUN;
    for (int64_t c = 0; c < channels; c += LANES) {
        if (longs) runners->longest(w, 0, longs, c);
        if (usuals) runners->usual(w, middle, usuals, c);
        if (ends_usually) runners->usual(w, width - USUAL_RUN, 1, c);
        for (int64_t out = end; !ends_usually && out < width; out += SHORTEST_RUN)
            runners->shortest(w, hr_min(out, width - SHORTEST_RUN), 1, c);
    }
}

/* Whether the padding leaves no more to skip than add_row looks for. */
static bool has_usual_edges(const hr_window_axis *across) {
    int64_t overhang =
        (across->out - 1) * across->stride + across->kernel - across->pad_begin - across->in;
    return across->dilation == 1 && across->out >= SHORTEST_RUN &&
           across->pad_begin <= across->kernel / 2 && overhang <= across->kernel / 2;
}

static void slide_lines(const sweep *w) {
    static runner *const any_window[] = {own_any, groups_any, shared_any};
    const hr_window_axis *across = &w->s.across;
    int64_t done = 0;
    for (int i = 0; i < HR_COUNT_OF(unrolled); i++) {
        const window *runners = &unrolled[i];
        if (runners->source != w->s.source || runners->kernel != across->kernel ||
            runners->stride != across->stride)
            continue;
        if (!has_usual_edges(across)) break;
        slide_unrolled(runners, w, done = w->s.channels / LANES * LANES);
        if (done == w->s.channels || across->out < USUAL_RUN) break;
        runners->partial(w, 0, across->out / USUAL_RUN, done);
        if (across->out % USUAL_RUN) runners->partial(w, across->out - USUAL_RUN, 1, done);
        return;
    }
    for (; done < w->s.channels; done += LANES)
        any_window[w->s.source](w, 0, hr_ceil_div(across->out, USUAL_RUN), done);
}

static void find_lines(sweep *w) {
    const hr_slide *s = &w->s;
    const hr_window_axis *down = &s->down;
    const int64_t row_size = s->group_inputs * s->across.kernel * LANES;
    w->vector_size = down->kernel * row_size;
    w->row_step = down->dilation * s->x_row_pitch * (int64_t)sizeof(float);
    w->ring_size = s->ring_rows * s->x_row_pitch * (int64_t)sizeof(float);
    w->ring_end = s->ring_rows < down->in ? (uintptr_t)s->x + w->ring_size : UINTPTR_MAX;
    w->y_row_pitch = s->across.out * s->y_pitch;
    for (int64_t l = 0; l < s->lines; l++) {
        int64_t top = (s->first_line + l) * down->stride - down->pad_begin, first = 0,
                end = down->kernel;
        for (; first < end && top < 0; first++) top += down->dilation;
        while (end > first && top + (end - 1 - first) * down->dilation >= down->in) end--;
        if (end == first) top = 0;
        w->lines[l] =
            (line){s->x + (top < s->ring_rows ? top : top % s->ring_rows) * s->x_row_pitch,
                   end - first, first * row_size};
    }
}

void HR_FOR_ISA(slide)(const hr_slide *slide) {
    const hr_window_axis *across = &slide->across;
    sweep w;
    w.s = *slide;
    find_lines(&w);
    /* Every so-many-th column of a dilated convolution is an ordinary one. */
    const int64_t phases = across->stride == 1 && across->pad_begin % across->dilation == 0 &&
                                   across->out >= SHORTEST_RUN * across->dilation
                               ? across->dilation
                               : 1;
    if (phases > 1) {
        w.s.across.dilation = 1;
        w.s.across.pad_begin /= phases;
        w.s.x_pitch *= phases;
        w.s.y_pitch *= phases;
    }
    for (int64_t phase = 0; phase < phases; phase++) {
        if (phases > 1) {
            w.s.across.in = hr_ceil_div(hr_max(across->in - phase, 0), phases);
            w.s.across.out = hr_ceil_div(across->out - phase, phases);
            w.s.y = slide->y + phase * slide->y_pitch;
            for (int64_t l = 0; phase && l < slide->lines; l++) w.lines[l].x += slide->x_pitch;
        }
        slide_lines(&w);
    }
}
