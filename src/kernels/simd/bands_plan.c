/* Where to cut a chain of stages, how to share each sweep out, and how high its bands are. */
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/bands.h"

enum {
    FEWEST_BAND_PIXELS = 96, /* for each band reads all the weights */
    BARRIER_CYCLES = 4000,
    TASK_CYCLES = 500,
    MOST_ROUNDS = 4
};

/* Bytes that a cycle moves. */
static const double l2_speed = 32, l3_speed = 5, core_to_core_speed = 1.5;

static int64_t channels_of(const hr_stage *stage) {
    return stage->epilogue.columns;
}

static int64_t l2_bytes(const hr_bands *b) {
    return b->stages[0]->epilogue.simd->caches.l2;
}

/* Of a sweep that can be shared out by channels, and otherwise 1. */
static int64_t slice_count(const hr_bands *b, const hr_sweep *s) {
    const hr_stage *first = b->stages[s->first];
    return hr_last_of_group(b, s->first, s->last) == s->last
               ? hr_ceil_div(channels_of(first), first->slice)
               : 1;
}

static int64_t task_lines(const hr_bands *b, const hr_sweep *s) {
    return hr_ceil_div(b->images * b->stages[s->last]->down.out, s->line_parts);
}

/* Lays the rings out for the sweep's bands. Returns their bytes. */
static size_t place_rings(const hr_bands *b, const hr_sweep *s, hr_ring *rings) {
    const bool is_one_band =
        s->band_lines >= hr_min(task_lines(b, s), b->stages[s->last]->down.out);
    int64_t lines = s->band_lines;
    size_t bytes = 0;
    for (int i = s->last - 1; i >= s->first; i--) {
        const hr_stage *reader = b->stages[i + 1];
        int leader = i;
        while (leader > s->first && b->stages[leader]->is_channelwise) leader--;
        const int64_t channels = channels_of(b->stages[i]),
                      slice = reader->is_channelwise ? hr_min(b->stages[leader]->slice, channels)
                                                     : channels;
        lines = hr_min(hr_lines_read(&reader->down, lines), reader->down.in);
        const int64_t floats = hr_round_up(lines * reader->across.in * slice, HR_CACHE_LINE);
        rings[i] = (hr_ring){lines, slice, is_one_band ? 0 : floats, bytes};
        bytes +=
            (size_t)(floats * (is_one_band ? 1 : hr_ceil_div(channels, slice))) * sizeof(float);
    }
    return bytes;
}

/* The highest bands whose rings fit. Returns the bytes of those. */
static size_t choose_band(const hr_bands *b, hr_sweep *s, hr_ring *rings) {
    const hr_stage *last = b->stages[s->last];
    const int64_t height = hr_min(task_lines(b, s), last->down.out), room = l2_bytes(b) / 2,
                  fewest = hr_ceil_div(FEWEST_BAND_PIXELS, last->across.out);
    for (s->band_lines = height;;) {
        const int64_t bytes = (int64_t)place_rings(b, s, rings);
        if (bytes <= room || s->band_lines <= fewest) return (size_t)bytes;
        const int64_t fitting = (int64_t)((double)s->band_lines * (double)room / (double)bytes);
        s->band_lines = hr_even_part(height, hr_max(fitting, fewest));
        if (fitting <= fewest) return place_rings(b, s, rings);
    }
}

/* Of the longest task. Its first band computes the lines that the task before has too. */
static double task_cycles(const hr_bands *b, const hr_sweep *s, size_t ring_bytes) {
    const hr_stage *first = b->stages[s->first];
    const int64_t slices = slice_count(b, s);
    const double share = slices == 1
                             ? 1
                             : (double)hr_min(hr_ceil_div(slices, s->channel_parts) * first->slice,
                                              channels_of(first)) /
                                   (double)channels_of(first);
    int64_t lines = task_lines(b, s);
    const double bands = (double)hr_ceil_div(lines, s->band_lines);
    double cycles = 0, weights = 0;
    for (int i = s->last; i >= s->first; i--) {
        const hr_stage *stage = b->stages[i];
        cycles += (double)(lines * stage->across.out * channels_of(stage)) * stage->cycles;
        weights += (double)stage->weight_bytes;
        lines = lines / stage->down.out * stage->down.in +
                (lines % stage->down.out
                     ? hr_min(hr_lines_read(&stage->down, lines % stage->down.out), stage->down.in)
                     : 0);
    }
    /* Half the time of fetching weights is hidden by prefetching. */
    const bool fits = weights * share + (double)ring_bytes <= 0.75 * (double)l2_bytes(b);
    const double fetched =
        fits ? weights * share / 2 : bands * (weights * share + (double)ring_bytes) / 2;
    return cycles * share + fetched / l3_speed + TASK_CYCLES;
}

/* Of writing a sweep's result, and reading it again. */
static double handover_cycles(const hr_bands *b, const hr_stage *last, int64_t threads) {
    const int64_t bytes = b->images * last->down.out * last->across.out * channels_of(last) *
                          (int64_t)sizeof(float) / threads;
    if (threads > 1) return BARRIER_CYCLES + (double)bytes / core_to_core_speed;
    return (double)bytes / (bytes <= l2_bytes(b) / 2 ? l2_speed : l3_speed);
}

static hr_sweep plan_sweep(const hr_bands *b, int first, int last) {
    hr_ring rings[HR_MOST_STAGES];
    hr_sweep s = {first, last, 1, 1, b->stages[last]->down.out}, best = {.cycles = INFINITY};
    const double whole = task_cycles(b, &s, 0);
    const int64_t cost = (int64_t)fmin(8 * whole, 1e18), threads = hr_threads_for(cost),
                  all_lines = b->images * b->stages[last]->down.out;
    if (hr_runs_by_itself(b, &s)) {
        s.cycles = whole / (double)threads * (threads > 1 ? 1.25 : 1);
        best = s;
    }
    const int64_t most_parts = hr_min(slice_count(b, &s), threads > 1 ? MOST_ROUNDS * threads : 1);
    for (s.channel_parts = 1; !hr_runs_by_itself(b, &s) && s.channel_parts <= most_parts;
         s.channel_parts++) {
        for (int64_t rounds = 1; rounds <= (threads > 1 ? MOST_ROUNDS : 1); rounds *= 2) {
            s.line_parts = hr_clamp(rounds * threads / s.channel_parts, 1, all_lines);
            const int64_t tasks = s.line_parts * s.channel_parts;
            /* Part of a task more stands for the threads' drifting apart. */
            s.cycles = task_cycles(b, &s, choose_band(b, &s, rings)) *
                       ((double)hr_ceil_div(tasks, threads) + (threads > 1 ? 0.4 : 0));
            s.task_cost = cost / tasks + 1;
            if (s.cycles < best.cycles) best = s;
        }
    }
    best.cycles += handover_cycles(b, b->stages[last], threads);
    return best;
}

static void plan_scratch(hr_bands *b) {
    size_t own_bytes = 0;
    for (hr_sweep *s = b->sweeps; s < b->sweeps + b->sweep_count; s++) {
        const hr_stage *last = b->stages[s->last];
        size_t patch_bytes = 0, bytes = b->stages[s->first]->whole_bytes;
        if (!hr_runs_by_itself(b, s)) {
            s->thread_bytes = place_rings(b, s, b->rings);
            for (int i = s->first; i <= s->last; i++) {
                const hr_stage *stage = b->stages[i];
                if (!stage->kind->patch_bytes) continue;
                const size_t own = stage->kind->patch_bytes(stage, i < s->last ? b->rings[i].lines
                                                                               : s->band_lines);
                if (own > patch_bytes) patch_bytes = own;
            }
            for (int i = s->first; i < s->last; i++) b->rings[i].offset += patch_bytes;
            s->thread_bytes += patch_bytes;
            if (s->thread_bytes) bytes = s->thread_bytes * (size_t)hr_thread_count();
        }
        if (bytes > own_bytes) own_bytes = bytes;
        bytes =
            hr_align((size_t)(b->images * last->down.out * last->across.out * channels_of(last)) *
                     sizeof(float));
        if (s->last + 1 < b->stage_count && bytes > b->tensor_bytes) b->tensor_bytes = bytes;
    }
    b->own_offset = b->tensor_bytes * (size_t)hr_min(b->sweep_count - 1, 2);
    b->scratch_bytes = b->own_offset + own_bytes;
}

void hr_plan_bands(hr_bands *b) {
    /* The best first sweep from each stage on, with the cycles of all after it added. */
    hr_sweep from[HR_MOST_STAGES + 1] = {0};
    for (int first = b->stage_count - 1; first >= 0; first--) {
        for (int last = first; last < b->stage_count; last++) {
            hr_sweep s = plan_sweep(b, first, last);
            s.cycles += from[last + 1].cycles;
            if (last == first || s.cycles < from[first].cycles) from[first] = s;
        }
    }
    for (int first = 0; first < b->stage_count; first = from[first].last + 1)
        b->sweeps[b->sweep_count++] = from[first];
    plan_scratch(b);
}
