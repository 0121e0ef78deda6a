/* Running a planned GEMM. */
#include "kernels/simd/gemm.h"

#include "base/parallel.h"

typedef struct job {
    const hr_gemm *gemm;
    const char *a, *b; /* B is packed, unless each task does that */
    float *c;
    char *scratch;
} job;

/* One block of one product of the batch. */
typedef struct task {
    const hr_gemm *gemm;
    int64_t index, first_step, end_step;
    hr_region region;
    const char *a, *b; /* the product's */
    int64_t a_start;   /* the bytes of A that come before `a` */
    hr_rows c;         /* the block's */
    char *scratch;     /* the thread's */
    int64_t found_row; /* of the rows of A in `offsets` or the scratch, or -1 */
    int64_t *offsets;  /* HR_TALLEST_BLOCK of them */
} task;

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_gemm *g = j->gemm;
    const hr_weights *b = &g->whole.b;
    const int64_t panels = hr_ceil_div(b->columns, b->panel);
    for (int64_t i = begin; i < end; i++) {
        const int64_t index = i / panels, column = i % panels * b->panel;
        hr_cursor at;
        hr_walk_seek(&g->batch, index, &at);
        const float *from = (const float *)j->b + at.offsets[HR_GEMM_B];
        const int64_t count = hr_min(b->panel, b->columns - column);
        char *to = j->scratch + (size_t)index * hr_weights_bytes(g->simd, b) +
                   column * hr_column_bytes(b, b->depth);
        if (!hr_is_widened(b->format))
            hr_pack_panels(g->simd, &g->view, from, column, count, b->panel, (float *)to);
        else
            hr_pack_halves(g->simd, &g->view, j->b, column, count, to);
    }
}

void hr_pack_gemm(const hr_gemm *g, const void *b, char *packed) {
    const hr_weights *w = &g->whole.b;
    hr_parallel_for(g->count * hr_ceil_div(w->columns, w->panel), w->depth * w->panel, pack_panels,
                    &(job){g, .b = b, .scratch = packed});
}

static void find_rows(task *t, hr_gemm_strip *strip) {
    const hr_gemm *g = t->gemm;
    const hr_region r = t->region;
    const bool is_new = t->found_row != r.row;
    t->found_row = r.row;
    if (g->prologue) {
        if (is_new) g->prologue(g, r.row, r.rows, t->scratch + g->a_offset);
        strip->a =
            t->scratch + g->a_offset + t->index * g->batch.strides[HR_GEMM_A][0] * g->element_size;
    } else if (g->im2col && !g->im2col->is_pointwise) {
        if (is_new) hr_find_windows(g->im2col, r.row, r.rows, t->offsets);
        for (int64_t i = 0; is_new && t->a_start && i < r.rows; i++) t->offsets[i] -= t->a_start;
        strip->a = t->a;
        strip->row_offsets = t->offsets;
    } else {
        strip->a = t->a + (r.row * strip->a_pitch - t->a_start);
    }
}

/* One segment at a time, leaving out those that read only zeros in this block. */
static void multiply_skipping_taps(const task *t, const hr_gemm_block *block) {
    hr_gemm_block part = *block;
    part.strip.head.clamps = false;
    part.strip.segment_count = 1;
    part.next_b = NULL;
    for (int64_t i = 0; i < block->strip.segment_count; i++) {
        if (!hr_segment_reads_input(t->gemm->im2col, i, t->region.row, block->rows)) continue;
        part.strip.segment_offsets = block->strip.segment_offsets + i;
        part.first_step = i * block->strip.depth;
        hr_multiply(t->gemm->simd, &part);
        hr_accumulate(&part.strip);
    }
    part.strip.segment_count = 0; /* only stores */
    part.splits = false;
    part.strip.head.clamps = block->strip.head.clamps;
    hr_multiply(t->gemm->simd, &part);
}

/* The block's columns of steps [k, k + depth) of B, which are a convolution's windows. */
static void gather_windows(task *t, int64_t k, int64_t depth, hr_rows to) {
    const hr_im2col *m = t->gemm->im2col;
    hr_find_windows(m, k, depth, t->offsets);
    for (int64_t i = 0; i < depth; i++) t->offsets[i] /= (int64_t)sizeof(float);
    for (int64_t done = 0, length; done < t->region.columns; done += length) {
        const int64_t segment = (t->region.column + done) / m->segment_length,
                      skipped = (t->region.column + done) % m->segment_length;
        length = hr_min(m->segment_length - skipped, t->region.columns - done);
        t->gemm->simd->gather_rows((hr_rows){to.data + done, to.pitch},
                                   (const float *)(t->b + m->segment_offsets[segment]) + skipped,
                                   t->offsets, depth, length);
    }
}

/* A small result leaves memory as the limit, so the next rows of the wider operand are prefetched.
 */
static void look_ahead(const task *t, int64_t k, hr_gemm_block *pass) {
    const hr_gemm *g = t->gemm;
    const int64_t columns = g->whole.columns, next = k + pass->strip.depth;
    const bool is_a_whole = g->whole.strip.a_pitch == pass->rows * HR_STEP_BYTES,
               is_b_whole =
                   g->count == 1 && pass->columns == columns &&
                   (g->im2col ? g->im2col->is_pointwise : g->view.depth[HR_INNER].step == columns),
               takes_b = is_b_whole && (!is_a_whole || columns > g->rows);
    const int64_t pitch = HR_STEP_BYTES * (takes_b      ? columns
                                           : is_a_whole ? g->rows
                                                        : 0),
                  turns = hr_ceil_div(pass->rows, g->tile_rows) *
                          hr_ceil_div(pass->strip.depth * pass->columns * HR_STEP_BYTES,
                                      HR_PREFETCH_BYTES);
    pass->strip.ahead = (uintptr_t)(takes_b ? t->b : t->a) + (uintptr_t)(next * pitch);
    pass->strip.ahead_step = (uintptr_t)hr_min(
        HR_CACHE_LINE, hr_ceil_div(hr_min(g->pass, t->end_step - next) * pitch, turns));
}

/* Copies one pass of B, and of a transposed A, into the thread's cache. */
static void pack_pass(task *t, int64_t k, hr_gemm_block *pass) {
    const hr_gemm *g = t->gemm;
    const hr_region r = t->region;
    const int64_t depth = pass->strip.depth;
    const hr_rows a = {(float *)(t->scratch + g->a_offset), hr_skewed_pitch(g->block_rows)},
                  b = {(float *)(t->scratch + g->b_offset), hr_skewed_pitch(g->block_columns)};
    hr_weights_view view = hr_slice_view(&g->view, k, depth);
    pass->b = (hr_weights){pass->b.format, depth, r.columns, pass->b.panel, (const char *)b.data};
    if (pass->b.format != HR_GEMM_F32_OUTER) {
        if (g->make_panels)
            g->make_panels(g, t->b, (hr_region){k, depth, r.column, r.columns}, b.data);
        else
            hr_pack_panels(g->simd, &view, t->b, r.column, r.columns, pass->b.panel, b.data);
        pass->strip.a = t->a + r.row * pass->strip.a_pitch + k * g->element_size;
        return;
    }
    if (g->im2col)
        gather_windows(t, k, depth, b);
    else
        hr_pack_columns(g->simd, &view, t->b, r.column, r.columns, b);
    const int64_t a_pitch = g->whole.strip.a_pitch;
    /* Rows that follow one another need no copy, unless they would crowd a few of the cache's sets.
     */
    pass->strip.a = t->a + k * a_pitch;
    if (a_pitch != r.rows * HR_STEP_BYTES || a_pitch % (8 * HR_CACHE_LINE) == 0) {
        view = hr_matrix_view(depth, a_pitch / HR_STEP_BYTES, g->rows, 1);
        hr_pack_columns(g->simd, &view, pass->strip.a, r.row, r.rows, a);
        pass->strip.a = (const char *)a.data;
        pass->strip.a_pitch = a.pitch * HR_STEP_BYTES;
    }
    pass->b.pitch = b.pitch * HR_STEP_BYTES;
    look_ahead(t, k, pass);
}

static void multiply_packing(task *t, hr_gemm_block pass) {
    const bool clamps = pass.strip.head.clamps;
    pass.column = 0;
    for (int64_t k = t->first_step; k < t->end_step; k += pass.strip.depth) {
        pass.strip.depth = hr_min(t->gemm->pass, t->end_step - k);
        pass.strip.head.clamps = clamps && k + pass.strip.depth == t->end_step;
        pack_pass(t, k, &pass);
        hr_multiply(t->gemm->simd, &pass);
        hr_accumulate(&pass.strip);
    }
}

/* The panels after a block's; or its own, if the next task has those too. */
static const void *next_weights(const task *t, const hr_gemm_block *block, bool is_last_part) {
    const hr_weights *b = &block->b;
    int64_t column = block->column + block->columns;
    if (is_last_part && t->gemm->splits_columns && t->region.row + t->region.rows < t->gemm->rows)
        column = t->region.column;
    if (column == b->columns) column = 0;
    return b->data +
           (b->runs ? b->runs[column / b->panel].offset : column * hr_column_bytes(b, b->depth));
}

static void run_task(task *t) {
    const hr_gemm *g = t->gemm;
    hr_region r = t->region; /* as the epilogue counts */
    if (g->is_grouped)
        r.column += t->index * g->whole.columns;
    else
        r.row += t->index * g->rows;
    const hr_epilogue_head head = g->epilogue ? hr_epilogue_head_at(g->epilogue, r.row, r.column)
                                              : hr_move_head(g->whole.strip.head, r.row, r.column);
    const hr_rows c = g->store
                          ? (hr_rows){(float *)t->scratch,
                                      hr_round_up(g->store_columns, 2 * (int64_t)g->simd->lanes), 1}
                          : t->c;
    hr_gemm_block block = g->whole;
    block.rows = r.rows;
    block.strip.c = c.data;
    block.strip.c_pitch = c.pitch;
    block.room = t->scratch + g->room_offset;
    if (block.b.runs)
        block.b.runs += t->index * hr_ceil_div(block.b.columns, block.b.panel);
    else if (!g->pass)
        block.b.data = t->b + (size_t)t->index * hr_weights_bytes(g->simd, &block.b);
    if (!g->pass) find_rows(t, &block.strip);
    for (int64_t done = 0; done < r.columns; done += block.columns) {
        block.column = t->region.column + done;
        block.columns = g->store ? hr_min(g->store_columns, r.columns - done) : r.columns;
        block.strip.head = hr_move_head(head, 0, done);
        if (!g->pass) block.next_b = next_weights(t, &block, done + block.columns == r.columns);
        if (g->pass)
            multiply_packing(t, block);
        else if (g->im2col && g->im2col->skips_taps)
            multiply_skipping_taps(t, &block);
        else
            hr_multiply(g->simd, &block);
        if (g->store)
            g->store(g, t->index, c, (hr_region){r.row, r.rows, block.column, block.columns});
    }
    if (g->epilogue) hr_run_epilogue(g->epilogue, c, r);
}

/* Where part `index` of `parts` starts, of a length that is cut at multiples of `unit`. */
static int64_t cut(int64_t length, int64_t unit, int64_t index, int64_t parts) {
    return hr_min(hr_ceil_div(length, unit) * index / parts * unit, length);
}

static float *partial_result(const job *j, int64_t part, int64_t index) {
    const hr_gemm *g = j->gemm;
    return (float *)(j->scratch + g->partials_offset) +
           ((part - 1) * g->count + index) * g->rows * g->whole.columns;
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_gemm *g = j->gemm;
    const hr_weights *b = &g->whole.b;
    const int64_t blocks = g->row_blocks * g->column_blocks;
    int64_t offsets[HR_TALLEST_BLOCK];
    task t = {g, .scratch = j->scratch + g->threads_offset + g->thread_bytes * (size_t)thread,
              .found_row = -1, .offsets = offsets};
    for (int64_t i = begin; i < end; i++) {
        /* Groups read the same rows of A, so they come together. */
        const int64_t part = i / (blocks * g->count),
                      block = (g->is_grouped ? i / g->count : i) % blocks,
                      down = g->splits_columns ? block % g->row_blocks : block / g->column_blocks,
                      across = g->splits_columns ? block / g->row_blocks : block % g->column_blocks,
                      row = cut(g->rows, g->tile_rows, down, g->row_blocks),
                      column = cut(b->columns, b->panel, across, g->column_blocks);
        t.index = (g->is_grouped ? i : i / blocks) % g->count;
        t.first_step = b->depth * part / g->depth_parts;
        t.end_step = b->depth * (part + 1) / g->depth_parts;
        t.region =
            (hr_region){row, cut(g->rows, g->tile_rows, down + 1, g->row_blocks) - row, column,
                        cut(b->columns, b->panel, across + 1, g->column_blocks) - column};
        hr_cursor at;
        hr_walk_seek(&g->batch, t.index, &at);
        t.a = j->a ? j->a + at.offsets[HR_GEMM_A] * g->element_size : NULL;
        t.b = g->pass ? j->b + at.offsets[HR_GEMM_B] * HR_STEP_BYTES : j->b;
        t.c = (hr_rows){.pitch = part ? b->columns : g->whole.strip.c_pitch, 1};
        if (!g->store)
            t.c.data = (part ? partial_result(j, part, t.index) : j->c + at.offsets[HR_GEMM_C]) +
                       row * t.c.pitch + column;
        run_task(&t);
    }
}

static void add_partials(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_gemm *g = j->gemm;
    for (int64_t i = begin; i < end; i++) {
        const int64_t index = i / g->rows, row = i % g->rows, columns = g->whole.columns;
        hr_cursor at;
        hr_walk_seek(&g->batch, index, &at);
        const hr_rows sum = {j->c + at.offsets[HR_GEMM_C] + row * g->whole.strip.c_pitch, 0, 1};
        for (int64_t part = 1; part < g->depth_parts; part++)
            g->simd->combine(HR_POST_ADD, sum, sum,
                             (hr_rows){partial_result(j, part, index) + row * columns, 0, 1}, 1,
                             columns);
    }
}

void hr_run_gemm(const hr_gemm *g, const void *a, const void *b, void *c, void *scratch) {
    const hr_weights *w = &g->whole.b;
    job j = {g, a, w->data ? w->data : b, c, scratch};
    if (!w->data && !g->pass) {
        j.b = j.scratch + g->packed_offset;
        hr_pack_gemm(g, b, j.scratch + g->packed_offset);
    }
    if (g->im2col && w->format == HR_GEMM_F32_OUTER)
        j.b = hr_pad(g->im2col, b, scratch);
    else if (g->im2col)
        j.a = hr_pad(g->im2col, a, scratch);
    const int64_t tasks = g->count * g->row_blocks * g->column_blocks * g->depth_parts;
    /* With few rows, reading the weights is the cost. */
    hr_parallel_balanced(
        tasks, hr_cost_of_products(g->count * hr_max(g->rows, 2) * w->columns * w->depth / tasks),
        run_tasks, &j);
    if (g->depth_parts > 1)
        hr_parallel_for(g->count * g->rows, w->columns * g->depth_parts, add_partials, &j);
}

void hr_run_gemm_region(const hr_gemm *g, const char *a, int64_t a_start, hr_rows c,
                        hr_region region, void *scratch) {
    /* A few of the columns leave room in L1 for more rows, unless the scratch holds those. */
    const int64_t fitting = g->simd->caches.l1 * 3 / 4 / HR_STEP_BYTES /
                            hr_max(g->whole.b.depth, region.columns),
                  tallest = g->prologue || g->whole.splits
                                ? g->block_rows
                                : hr_clamp(fitting, g->block_rows, HR_TALLEST_BLOCK),
                  parts =
                      hr_ceil_div(hr_ceil_div(region.rows, g->tile_rows), tallest / g->tile_rows);
    int64_t offsets[HR_TALLEST_BLOCK];
    task t = {g,
              .a = a,
              .b = g->whole.b.data,
              .a_start = a_start,
              .scratch = scratch,
              .found_row = -1,
              .offsets = offsets};
    for (int64_t part = 0, row = 0, end; part < parts; part++, row = end) {
        end = cut(region.rows, g->tile_rows, part + 1, parts);
        t.region = (hr_region){region.row + row, end - row, region.column, region.columns};
        t.c = (hr_rows){c.data + row * c.pitch, c.pitch, 1};
        run_task(&t);
    }
}
