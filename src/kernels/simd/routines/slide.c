/* Convolutions whose window slides along a run of outputs: see hr_slide. */
#include "base/integer.h"
#include "kernels/simd/routines/declarations.h"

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
} run_shape;

/* Addresses are numbers here, as those of the padding lie outside the picture. */
HR_INLINE const float *at_address(uintptr_t address) {
    return (const float *)address; /* NOLINT(performance-no-int-to-ptr) */
}

HR_INLINE vec read_pixel(hr_slide_source source, uintptr_t address, int64_t input, int64_t count) {
    if (source == HR_SHARED_CHANNELS) return splat(*at_address(address));
    vec channels = load_some(at_address(address), count);
    return source == HR_OWN_CHANNELS ? channels : spread_in_fours(channels, (int)input);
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

/* One row of taps. Of the columns that the run reads, from `x` on, [begin, end) are in the input.
 */
HR_INLINE void add_row(run_shape shape, vec *sums, uintptr_t x, pitches pitch, int64_t begin,
                       int64_t end, int64_t input, const float *weights, int64_t tap_size) {
    const int kernel = shape.kernel, stride = shape.stride,
              span = (shape.length - 1) * stride + kernel;
    vec taps[WIDEST_KERNEL];
    HR_UNROLL
    for (int t = 0; t < kernel; t++) taps[t] = load(weights + t * tap_size);
    HR_UNROLL
    for (int j = 0; j < span; j++) {
        if (j && j % 4 == 0) {
            x += pitch.of[4];
            HR_HIDE(x);
        }
        if ((j < kernel / 2 && j < begin) || (j >= span - kernel / 2 && j >= end)) continue;
        vec column = read_pixel(shape.source, x + pitch.of[j % 4], input, LANES);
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
                           uintptr_t pitch, int64_t start, int64_t input, int64_t count,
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

/* One vector of channels, of the run that starts at column `out`, in every line. */
HR_INLINE void slide_vector(run_shape shape, const sweep *w, int64_t out, int64_t c,
                            int64_t count) {
    const hr_slide *s = &w->s;
    const bool is_shared = shape.source == HR_SHARED_CHANNELS;
    const int64_t start = out * s->across.stride - s->across.pad_begin,
                  inside = s->across.in - start;
    const int64_t inputs = shape.source == HR_OWN_CHANNELS ? 1 : s->group_inputs;
    const int64_t tap_size = inputs * LANES,
                  row_size = (shape.kernel ? shape.kernel : s->across.kernel) * tap_size;
    const int64_t channel = !is_shared ? c
                            : c < s->group_outputs
                                ? 0
                                : c / s->group_outputs * inputs * s->x_channel_step;
    const pitches pitch = pitches_of(s->x_pitch * sizeof(float));
    const uintptr_t offset = start * pitch.of[1] + channel * sizeof(float),
                    input_step = is_shared ? s->x_channel_step * sizeof(float) : 0;
    const int64_t y_pitch = s->y_pitch, outputs = shape.kernel ? shape.length : s->across.out - out;
    const float *vector = s->weights + c / LANES * w->vector_size;
    const vec bias = s->store.bias ? load_some(s->store.bias + c, count) : splat(0);
    const uintptr_t ahead = c % CACHE_LINE_FLOATS ? 0 : s->y_ahead * sizeof(float);
    float *y_line = s->y + out * y_pitch + c;
    for (const line *this = w->lines, *end = this + s->lines; this < end;
         this ++, y_line += w->y_row_pitch) {
        vec sums[LONGEST_RUN];
        HR_UNROLL
        for (int i = 0; i < shape.length; i++) sums[i] = bias;
        const float *weights = vector + this->weights;
        uintptr_t row = (uintptr_t)this->x;
        for (int64_t r = this->rows; r > 0; r--, weights += row_size) {
            uintptr_t x = row + offset;
            for (int64_t input = 0; input < inputs; input++, x += input_step) {
                const float *taps = weights + input * LANES;
                if (shape.kernel)
                    add_row(shape, sums, x, pitch, -start, inside, input, taps, tap_size);
                else
                    add_any_row(shape, &s->across, sums, x, pitch.of[1], start, input, count, taps,
                                tap_size);
            }
            row += w->row_step;
            if (shape.source == HR_OWN_CHANNELS && row >= w->ring_end) row -= w->ring_size;
        }
        clamp_all(sums, shape.length, &s->store);
        float *y = y_line;
        HR_UNROLL
        for (int i = 0; i < shape.length; i++) {
            if (i >= outputs) break;
            if (i) y += y_pitch;
            HR_HIDE(y);
            store_some(y, sums[i], count);
            if (shape.source == HR_OWN_CHANNELS)
                __builtin_prefetch(at_address((uintptr_t)y + ahead), 1, 2);
        }
    }
}

HR_INLINE void slide_run(run_shape shape, const sweep *w, int64_t out, int64_t first, int64_t end) {
    for (int64_t c = first; c < end; c += LANES)
        slide_vector(shape, w, out, c, shape.kernel ? LANES : end - c);
}

/* The length of the next run, so that the last one repeats as little as may be. */
static int run_length(int64_t left, int64_t width, bool may_be_long) {
    if (left <= SHORTEST_RUN || left == 2 * SHORTEST_RUN || width < USUAL_RUN) return SHORTEST_RUN;
    bool ends_usually = left == USUAL_RUN + SHORTEST_RUN ||
                        (left % USUAL_RUN == 0 && left < USUAL_RUN * LONGEST_RUN);
    return may_be_long && left >= LONGEST_RUN && !(ends_usually && width % LONGEST_RUN)
               ? LONGEST_RUN
               : USUAL_RUN;
}

HR_INLINE void slide_window(hr_slide_source source, int kernel, int stride, const sweep *w,
                            int64_t channels) {
    const bool may_be_long = kernel < (source == HR_GROUPS_OF_FOUR ? 5 : 7); /* for the registers */
    const int64_t width = w->s.across.out;
    for (int64_t next = 0, length; next < width; next += length) {
        length = run_length(width - next, width, may_be_long);
        int64_t out = hr_min(next, width - length);
        if (length == SHORTEST_RUN)
            slide_run((run_shape){source, kernel, stride, SHORTEST_RUN}, w, out, 0, channels);
        else if (length == USUAL_RUN || !may_be_long)
            slide_run((run_shape){source, kernel, stride, USUAL_RUN}, w, out, 0, channels);
        else
            slide_run((run_shape){source, kernel, stride, LONGEST_RUN}, w, out, 0, channels);
    }
}

/* Whether the padding leaves no more to skip than add_row looks for. */
static bool has_usual_edges(const hr_window_axis *across) {
    int64_t overhang =
        (across->out - 1) * across->stride + across->kernel - across->pad_begin - across->in;
    return across->dilation == 1 && across->out >= SHORTEST_RUN &&
           across->pad_begin <= across->kernel / 2 && overhang <= across->kernel / 2;
}

HR_INLINE void slide_from(hr_slide_source source, const sweep *w) {
    const hr_window_axis *across = &w->s.across;
    const int64_t kernel = has_usual_edges(across) ? across->kernel : 0, stride = across->stride;
    int64_t done = w->s.channels / LANES * LANES;
    if (kernel == 3 && stride == 1)
        slide_window(source, 3, 1, w, done);
    else if (kernel == 3 && stride == 2)
        slide_window(source, 3, 2, w, done);
    else if (source != HR_GROUPS_OF_FOUR && kernel == 5 && stride == 1)
        slide_window(source, 5, 1, w, done);
    else if (source == HR_OWN_CHANNELS && kernel == 5 && stride == 2)
        slide_window(source, 5, 2, w, done);
    else if (source == HR_OWN_CHANNELS && kernel == 7 && stride == 1)
        slide_window(source, 7, 1, w, done);
    else if (source == HR_SHARED_CHANNELS && kernel == 7 && stride == 2)
        slide_window(source, 7, 2, w, done);
    else
        done = 0;
    for (int64_t out = 0; done < w->s.channels && out < across->out; out += USUAL_RUN)
        slide_run((run_shape){source, .length = USUAL_RUN}, w, out, done, w->s.channels);
}

__attribute__((noinline)) static void slide_own(const sweep *w) {
    slide_from(HR_OWN_CHANNELS, w);
}
__attribute__((noinline)) static void slide_fours(const sweep *w) {
    slide_from(HR_GROUPS_OF_FOUR, w);
}
__attribute__((noinline)) static void slide_shared(const sweep *w) {
    slide_from(HR_SHARED_CHANNELS, w);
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

void HR_ROUTINE(slide)(const hr_slide *slide) {
    static void (*const by_source[])(const sweep *) = {slide_own, slide_fours, slide_shared};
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
        by_source[slide->source](&w);
    }
}
