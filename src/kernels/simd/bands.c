#include "kernels/simd/bands.h"

#include "base/integer.h"
#include "base/parallel.h"

typedef struct job {
    const hr_bands *bands;
    const hr_sweep *sweep;
    hr_image x; /* the first image */
    int64_t image_pitch;
    float *y;
    char *scratch;
} job;

/* What one band adds of each stage's lines. */
typedef struct band {
    const job *job;
    int64_t image, from[HR_MOST_STAGES], to[HR_MOST_STAGES];
    char *scratch; /* the thread's */
} band;

/* The ring after stage `index`, for the slice that starts at `channel`. */
static hr_image ring_image(const band *b, int index, int64_t channel) {
    const hr_ring *ring = &b->job->bands->rings[index];
    const hr_stage *reader = b->job->bands->stages[index + 1];
    const float *data = (const float *)(b->scratch + ring->offset);
    if (reader->is_channelwise) data += channel / ring->pitch * ring->slice_floats;
    return (hr_image){data, ring->pitch, ring->pitch * reader->across.in,
                      1,    ring->lines, reader->is_pointwise ? b->from[index] : 0};
}

static void compute_stage(const band *b, int index, int64_t channel, int64_t channels) {
    const job *j = b->job;
    const hr_stage *stage = j->bands->stages[index];
    hr_image x = index > j->sweep->first ? ring_image(b, index - 1, channel) : j->x;
    if (index == j->sweep->first && x.data)
        x.data +=
            b->image * j->image_pitch + (stage->is_channelwise ? channel * x.channel_step : 0);
    hr_patch p = {b->image, b->from[index], b->to[index] - b->from[index], channel, channels};
    if (index == j->sweep->last) {
        const int64_t pitch = stage->epilogue.pitch;
        stage->kind->compute(
            stage, &x, p, (hr_rows){j->y + hr_region_of(stage, p).row * pitch + channel, pitch, 1},
            b->scratch);
        return;
    }
    const hr_image ring = ring_image(b, index, channel);
    const int64_t column = j->bands->stages[index + 1]->is_channelwise ? 0 : channel;
    for (; p.line < b->to[index]; p.line += p.lines) {
        p.lines = hr_min(b->to[index] - p.line,
                         ring.ring_lines - (p.line - ring.origin) % ring.ring_lines);
        stage->kind->compute(
            stage, &x, p, (hr_rows){(float *)hr_image_line(&ring, p.line) + column, ring.pitch, 1},
            b->scratch);
    }
}

/* From the last stage's lines back, leaving out those that the band before left in the rings. */
static void find_lines(band *b) {
    const hr_sweep *s = b->job->sweep;
    for (int i = s->last - 1; i >= s->first; i--) {
        const hr_window_axis *down = &b->job->bands->stages[i + 1]->down;
        const int64_t top = b->from[i + 1] * down->stride - down->pad_begin,
                      lines = b->to[i + 1] - b->from[i + 1];
        b->from[i] = lines ? hr_clamp(top, b->to[i], down->in) : b->to[i];
        if (lines) b->to[i] = hr_clamp(top + hr_lines_read(down, lines), b->from[i], down->in);
    }
}

static void compute_band(const band *b, int64_t part) {
    const hr_bands *bands = b->job->bands;
    const hr_sweep *s = b->job->sweep;
    for (int first = s->first, last; first <= s->last; first = last + 1) {
        last = hr_last_of_group(bands, first, s->last);
        const int64_t channels = bands->stages[first]->epilogue.columns,
                      slice = bands->stages[first]->slice, slices = hr_ceil_div(channels, slice),
                      end = hr_min(slices * (part + 1) / s->channel_parts * slice, channels),
                      step = first == last ? channels : slice;
        for (int64_t c = slices * part / s->channel_parts * slice; c < end; c += step)
            for (int i = first; i <= last; i++) compute_stage(b, i, c, hr_min(step, end - c));
    }
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_sweep *s = j->sweep;
    const int64_t height = j->bands->stages[s->last]->down.out,
                  all_lines = j->bands->images * height;
    band b = {j, .scratch = j->scratch + s->thread_bytes * (size_t)thread};
    for (int64_t task = begin; task < end; task++) {
        const int64_t part = task / s->channel_parts, first = all_lines * part / s->line_parts,
                      last = all_lines * (part + 1) / s->line_parts;
        for (int64_t line = first, lines; line < last; line += lines) {
            const int64_t top = line % height;
            lines = hr_even_part(hr_min(last - line, height - top), s->band_lines);
            if (line == first || top == 0) memset(b.to, 0, sizeof b.to);
            b.image = line / height;
            b.from[s->last] = top;
            b.to[s->last] = top + lines;
            find_lines(&b);
            compute_band(&b, task % s->channel_parts);
        }
    }
}

void hr_run_bands(const hr_bands *bands, const hr_tensor *x, float *y, char *scratch) {
    job j = {bands, .scratch = scratch + bands->own_offset};
    if (x) {
        const int rank = x->shape.rank;
        j.x = (hr_image){x->data, x->strides[rank - 1], rank > 3 ? x->strides[rank - 2] : 0,
                         x->strides[1], bands->stages[0]->down.in};
        j.image_pitch = x->strides[0];
    }
    for (int i = 0; i < bands->sweep_count; i++) {
        const hr_sweep *s = j.sweep = &bands->sweeps[i];
        hr_stage *first = bands->stages[s->first];
        j.y = i + 1 == bands->sweep_count
                  ? y
                  : (float *)(scratch + bands->tensor_bytes * (size_t)(i % 2));
        if (first->kind->start) first->kind->start(first, j.scratch);
        if (hr_runs_by_itself(bands, s))
            first->kind->run(first, j.x.data, j.y, j.scratch);
        else
            hr_parallel_balanced(s->line_parts * s->channel_parts, s->task_cost, run_tasks, &j);
        const hr_stage *last = bands->stages[s->last];
        const int64_t pitch = last->epilogue.columns;
        j.x = (hr_image){j.y, pitch, pitch * last->across.out, 1, last->down.out};
        j.image_pitch = j.x.line_pitch * last->down.out;
    }
}
