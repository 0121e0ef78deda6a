#include "kernels/simd/gemm_block.h"

#include "kernels/simd/epilogue.h"

enum { FEW_ROWS = 4 /* that widen weights in registers */ };

hr_gemm_block hr_dense_block(const hr_weights *b, const float *a, int64_t a_pitch, int64_t rows,
                             float *c, int64_t c_pitch) {
    static const int64_t one_segment[] = {0};
    return (hr_gemm_block){{.a = (const char *)a,
                            .a_pitch = a_pitch * (int64_t)sizeof(float),
                            .segment_offsets = one_segment,
                            .segment_count = 1,
                            .depth = b->depth,
                            .c = c,
                            .c_pitch = c_pitch},
                           *b,
                           rows,
                           .columns = b->columns};
}

/* A panel that is one cache line wide then fills three quarters of L1. Wider ones are streamed from
 * L2, which their tiles have time for. */
int64_t hr_pass_depth(const hr_simd *simd) {
    return simd->caches.l1 * 3 / 4 / HR_CACHE_LINE;
}

/* Two middling tiles keep the units busier than a whole one and a sliver. */
static void sweep(const hr_gemm_tile *tile, hr_gemm_strip *strip, int64_t first, int64_t rows) {
    if (tile->any_rows) {
        tile->any_rows(strip, first, rows);
        return;
    }
    const uint32_t tallest = (uint32_t)tile->rows, rest = (uint32_t)rows % tallest;
    const int64_t whole =
        (uint32_t)rows / tallest - (rows > tallest && rest && rest <= tallest / 3);
    if (whole) tile->by_rows[tallest - 1](strip, first, whole);
    for (int64_t row = whole * tallest, height; row < rows; row += height) {
        height = rows - row > tallest ? (rows - row + 1) / 2 : rows - row;
        while (!tile->by_rows[height - 1]) height--;
        tile->by_rows[height - 1](strip, first + row, 1);
    }
}

static const char *panel_at(const hr_simd *simd, const hr_weights *b, int64_t column,
                            int64_t step) {
    if (b->runs) return b->data + b->runs[column / b->panel].offset;
    if (b->pitch) return b->data + step * b->pitch + column * HR_STEP_BYTES;
    const int64_t width = hr_min(b->panel, (b->columns - column + simd->lanes - 1) & -simd->lanes);
    return b->data + column * hr_column_bytes(b, b->depth) + width * hr_column_bytes(b, step);
}

/* A panel whose weights are spread over more steps reads some of A's several times. */
static void follow_runs(const hr_gemm_block *block, int64_t column, hr_gemm_strip *strip) {
    const hr_integer_panel *panel = &block->b.runs[column / block->b.panel];
    const int32_t *sources = (const int32_t *)(const void *)(block->b.data + panel->sources);
    const int64_t *own = block->strip.segment_offsets;
    const bool is_spread = panel->steps > block->b.depth;
    for (int64_t i = 0; is_spread && i < panel->steps; i++)
        ((int64_t *)block->room)[i] = own[sources[i]];
    strip->segment_offsets = is_spread ? block->room : own;
    strip->segment_count = panel->steps;
    strip->run = panel->run;
}

/* The panel that starts `done` columns into the block. Two buffers take turns. */
static hr_split_panel split_panel_at(const hr_simd *simd, const hr_gemm_block *block,
                                     int64_t done) {
    if (done >= block->columns) return (hr_split_panel){0};
    const int64_t depth = block->strip.depth * block->strip.segment_count, panel = block->b.panel;
    return (hr_split_panel){
        (const float *)panel_at(simd, &block->b, block->column + done, block->first_step),
        hr_ceil_div(hr_min(panel, block->columns - done), simd->lanes),
        (char *)block->room + hr_split_bytes(block->rows, depth) +
            (size_t)(done / panel % 2) * hr_split_bytes(panel, depth)};
}

static void multiply_split(const hr_simd *simd, const hr_gemm_block *block,
                           const hr_gemm_tile *tile, hr_gemm_strip *strip, int64_t done) {
    bool is_left[HR_TALLEST_BLOCK];
    const hr_split_panel panel = split_panel_at(simd, block, done);
    if (!done) simd->split->split_panel(strip, panel);
    simd->split->multiply(strip, block->rows, block->room, panel,
                          split_panel_at(simd, block, done + block->b.panel), is_left);
    for (int64_t row = 0, end = 0; row < block->rows; row = ++end) {
        while (end < block->rows && is_left[end]) end++;
        if (end > row) sweep(tile, strip, row, end - row);
    }
}

bool hr_splitting_pays(const hr_simd *simd, const hr_gemm_block *block) {
    const hr_gemm_strip *strip = &block->strip;
    if (!simd->split || block->b.format != HR_GEMM_F32 ||
        (strip->segment_count > 1 && strip->depth % simd->lanes))
        return false;
    /* In cycles. */
    const double rows = (double)block->rows,
                 columns = (double)hr_round_up(block->columns, simd->lanes),
                 depth = (double)(strip->depth * strip->segment_count),
                 whole_rows = (double)hr_round_up(block->rows, HR_SPLIT_SIDE / 2),
                 whole_depth =
                     (double)hr_round_up(strip->depth * strip->segment_count, HR_SPLIT_SIDE);
    const double on_tiles =
        whole_depth * (whole_rows * columns / 64 + (whole_rows + columns) * 0.35) +
        whole_rows * columns / 4 + 500;
    /* With a wide margin, as AMX loses more than multiply-adds do beside a busy hyperthread. */
    return on_tiles * 1.45 < rows * columns * depth / 32 && hr_may_use_amx();
}

static void multiply_pass(const hr_simd *simd, const hr_gemm_block *block) {
    const hr_weights *b = &block->b;
    const int lane_bits = __builtin_ctz((unsigned)simd->lanes);
    const uint32_t tiles = (uint32_t)(block->rows + 5) / 6;
    hr_gemm_strip strip = block->strip;
    strip.b_pitch = b->pitch;
    strip.group = b->group;
    const bool splits = block->splits && simd->split->split_rows(&strip, block->rows, block->room);
    for (int64_t done = 0; done < block->columns; done += b->panel) {
        const int64_t column = block->column + done,
                      width = hr_min(b->panel, block->columns - done),
                      last_vector = (width - 1) >> lane_bits;
        strip.b = panel_at(simd, b, column, block->first_step);
        strip.c = block->strip.c + done;
        strip.last_lanes = width - (last_vector << lane_bits);
        strip.head = hr_move_head(block->strip.head, 0, done);
        if (b->runs) follow_runs(block, column, &strip);
        if (!b->pitch) {
            const void *next = done + width < block->columns
                                   ? panel_at(simd, b, column + width, block->first_step)
                                   : block->next_b;
            const uint32_t bytes = b->runs ? (uint32_t)((strip.run + 1) * b->panel * HR_STEP_BYTES)
                                           : HR_PREFETCH_BYTES;
            strip.ahead_step = next ? (uintptr_t)hr_min(HR_CACHE_LINE, bytes / tiles + 1) : 0;
            strip.ahead = (uintptr_t)(next ? next : strip.b) - strip.ahead_step;
        }
        const hr_gemm_tile *tile = &simd->tiles[b->format][last_vector];
        if (splits)
            multiply_split(simd, block, tile, &strip, done);
        else
            sweep(tile, &strip, 0, block->rows);
    }
}

static int64_t widened_depth(const hr_simd *simd) {
    return hr_max(hr_pass_depth(simd) & -HR_LONGEST_GROUP, HR_LONGEST_GROUP);
}

size_t hr_room_bytes(const hr_simd *simd, const hr_gemm_block *largest, int64_t count) {
    const hr_weights *b = &largest->b;
    if (largest->splits)
        return hr_split_bytes(hr_round_up(largest->rows, HR_SPLIT_SIDE) +
                                  2 * (int64_t)HR_WIDEST_PANEL,
                              hr_min(b->depth, 3 * hr_pass_depth(simd) / 4 + HR_SPLIT_SIDE));
    int64_t most_steps = 0;
    for (int64_t i = 0; b->runs && i < count * hr_ceil_div(b->columns, b->panel); i++)
        most_steps = hr_max(most_steps, b->runs[i].steps);
    return hr_align(hr_is_widened(b->format)
                        ? (size_t)(widened_depth(simd) * b->panel) * sizeof(float)
                        : (size_t)most_steps * sizeof(int64_t));
}

/* A is a matrix. Each pass of each panel is widened once, for all rows. */
static void multiply_widened(const hr_simd *simd, const hr_gemm_block *block) {
    const hr_weights *b = &block->b;
    const int64_t deepest =
        hr_round_up(hr_even_part(b->depth, widened_depth(simd)), hr_max(b->group.steps, 1));
    for (int64_t done = 0; done < block->columns; done += b->panel) {
        hr_gemm_block pass = *block;
        const int64_t column = block->column + done;
        pass.column = 0;
        pass.columns = hr_min(b->panel, block->columns - done);
        pass.strip.c += done;
        pass.strip.head = hr_move_head(block->strip.head, 0, done);
        for (int64_t k = 0; k < b->depth; k += deepest) {
            const int64_t depth = pass.strip.depth = hr_min(deepest, b->depth - k);
            simd->widen(b->format, b->group, block->room, panel_at(simd, b, column, k),
                        hr_round_up(pass.columns, simd->lanes), depth);
            pass.b = (hr_weights){HR_GEMM_F32, depth, pass.columns, b->panel, block->room};
            pass.next_b = panel_at(simd, b, column, k + depth);
            pass.strip.a = block->strip.a + k * HR_STEP_BYTES;
            pass.strip.head.clamps = block->strip.head.clamps && k + depth == b->depth;
            multiply_pass(simd, &pass);
            hr_accumulate(&pass.strip);
        }
    }
}

void hr_multiply(const hr_simd *simd, const hr_gemm_block *block) {
    if (hr_is_widened(block->b.format) && block->rows > FEW_ROWS) {
        multiply_widened(simd, block);
        return;
    }
    const hr_gemm_strip *whole = &block->strip;
    const int64_t depth = whole->depth, segments = whole->segment_count, total = depth * segments,
                  deepest = hr_pass_depth(simd) / (block->splits ? 2 : 1);
    if (block->b.format != HR_GEMM_F32 || total <= deepest + deepest / 2 ||
        (block->rows <= 2 * (int64_t)HR_TALLEST_TILE && !block->splits)) {
        multiply_pass(simd, block);
        return;
    }
    /* A pass is part of one long segment, or several short ones. */
    const int64_t pass_depth = depth > deepest
                                   ? hr_round_up(hr_even_part(depth, deepest), HR_SPLIT_SIDE)
                                   : depth,
                  pass_segments = depth > deepest ? 1 : hr_even_part(segments, deepest / depth);
    hr_gemm_block pass = *block;
    for (int64_t done = 0; done < total;) {
        const int64_t segment = done / depth, k = done % depth;
        pass.strip.a = whole->a + k * HR_STEP_BYTES;
        pass.strip.depth = hr_min(pass_depth, depth - k);
        pass.strip.segment_offsets = whole->segment_offsets + segment;
        pass.strip.segment_count = hr_min(pass_segments, segments - segment);
        pass.first_step = block->first_step + done;
        done += pass.strip.depth * pass.strip.segment_count;
        pass.next_b = done < total
                          ? panel_at(simd, &block->b, block->column, block->first_step + done)
                          : block->next_b;
        pass.strip.head.clamps = whole->head.clamps && done == total;
        multiply_pass(simd, &pass);
        hr_accumulate(&pass.strip);
    }
}
