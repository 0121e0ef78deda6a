/* Describing a GEMM, and cutting it into tasks that suit the caches and the threads. */
#include <math.h>

#include "base/parallel.h"
#include "kernels/simd/gemm.h"

enum {
    WIDEST_BLOCK = 256,
    WIDEST_SPLIT_BLOCK = 768, /* A is split again for each */
    OUTER_PASS = 128,
    LONG_DEPTH = 4096, /* for each thread: then more parts cost next to nothing */

    OUTER_BLOCK = 384,
    MOST_ROUNDS_MORE = 3
};

void hr_describe_gemm(hr_gemm *g, hr_gemm_format format, int64_t rows, hr_weights_view view) {
    const hr_simd *simd = hr_cpu_descriptor();
    const hr_weights b =
        hr_describe_weights(simd, format, hr_view_size(view.depth), hr_view_size(view.columns), 1);
    const int64_t floats = format == HR_GEMM_F64 ? 2 : 1; /* in an element */
    *g = (hr_gemm){.simd = simd,
                   .count = 1,
                   .rows = rows,
                   .batch = {2, 3, {1, 1}},
                   .whole = hr_dense_block(&b, NULL,
                                           format == HR_GEMM_F32_OUTER ? rows : b.depth * floats,
                                           rows, NULL, b.columns),
                   .view = view,
                   .element_size = floats * (int64_t)sizeof(float)};
}

void hr_gemm_groups(hr_gemm *g, int64_t count, int64_t a_step, int64_t b_step) {
    g->count = count;
    g->batch = (hr_walk){2, 3, {count, 1}, {{g->whole.columns}, {a_step}, {b_step}}};
    g->is_grouped = true;
    g->whole.strip.c_pitch = count * g->whole.columns;
}

void hr_walk_matrices(hr_walk *walk, const hr_tensor *const *tensors, int count) {
    hr_walk_init(walk, tensors[0]);
    for (int i = 1; i < count; i++) hr_walk_add(walk, tensors[i]);
    walk->rank--;
}

void hr_gemm_windows(hr_gemm *g, const hr_im2col *im2col) {
    hr_gemm_strip *strip = &g->whole.strip;
    g->im2col = im2col;
    g->element_size = im2col->element_size;
    strip->a_pitch = im2col->steps[2];
    strip->segment_offsets = im2col->segment_offsets;
    strip->segment_count = im2col->segment_count;
    strip->depth = hr_ceil_div(im2col->segment_length * g->element_size, HR_STEP_BYTES);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    hr_pack_gemm(packing->argument, sources[0]->data, packed);
    return HR_OK;
}

hr_status hr_pack_constant(hr_binding *binding, hr_gemm *g, const hr_value *constant) {
    const struct {
        hr_weights_view view;
        int64_t format, panel, group_step;
    } detail = {g->view, g->whole.b.format, g->whole.b.panel,
                g->count > 1 ? g->batch.strides[HR_GEMM_B][0] : 0};
    const hr_packing packing = {.name = "GEMM panels",
                                .sources = {constant},
                                .detail = &detail,
                                .detail_size = sizeof detail,
                                .bytes = (size_t)g->count * hr_weights_bytes(g->simd, &g->whole.b),
                                .takes_unaligned = true,
                                .fill = pack,
                                .argument = g};
    return hr_binding_pack(binding, &packing, (const void **)&g->whole.b.data);
}

/* The largest block that suits the caches. */
static hr_region largest_block(const hr_gemm *g) {
    const hr_weights *b = &g->whole.b;
    const int64_t l1 = g->simd->caches.l1 / HR_STEP_BYTES, l2 = g->simd->caches.l2 / HR_STEP_BYTES,
                  pass = hr_min(b->depth, hr_pass_depth(g->simd));
    if (b->format == HR_GEMM_F32_OUTER) return (hr_region){0, OUTER_BLOCK, 0, OUTER_BLOCK};
    if (b->format == HR_GEMM_U8S8_AMX) return (hr_region){0, HR_TALLEST_BLOCK, 0, WIDEST_BLOCK};
    /* While all of B stays in L2, the blocks of A and C stay in L1. Otherwise A stays in L2, and B
     * streams past. */
    const bool is_resident =
        !g->whole.splits && !hr_is_widened(b->format) && !g->pass &&
        b->depth * b->columns <= l2 * 5 / 16 &&
        (g->rows > 2 * (int64_t)HR_TALLEST_BLOCK || b->depth * b->columns <= l1);
    const int64_t rows = is_resident ? l1 * 3 / 4 / hr_max(pass, b->columns) : l2 * 13 / 32 / pass;
    return (hr_region){0, hr_clamp(rows, hr_min(4 * g->tile_rows, 32), HR_TALLEST_BLOCK), 0,
                       is_resident || g->stores_whole_rows ? b->columns + b->panel
                       : g->whole.splits                   ? WIDEST_SPLIT_BLOCK
                                                           : WIDEST_BLOCK};
}

/* In cycles. Operands are counted for what fetching them adds to the arithmetic. */
static double task_time(const hr_gemm *g, double rows, double columns) {
    const bool packs_a = g->whole.b.format == HR_GEMM_F32_OUTER;
    const double handling = g->whole.splits || packs_a ? 0.7 : 0, overhead = 300,
                 fetch_a = (g->prologue || packs_a ? 0.4 : 0.1) + handling,
                 fetch_b = (g->pass ? 0.5 : 0.25) + handling;
    const double step = rows * columns / (2 * g->simd->lanes) + rows * fetch_a + columns * fetch_b;
    return step * (double)g->whole.b.depth / (double)g->depth_parts + overhead;
}

/* Tries the grids of blocks whose tasks fill a whole number of rounds on the threads. Most of
 * a task more stands for the threads' drifting apart, which smaller tasks even out. */
static void choose_grid(hr_gemm *g, hr_region largest, int64_t threads) {
    const hr_weights *b = &g->whole.b;
    const int64_t tiles = hr_ceil_div(g->rows, g->tile_rows),
                  panels = hr_ceil_div(b->columns, b->panel), copies = g->count * g->depth_parts,
                  fewest_down = hr_ceil_div(tiles, largest.rows / g->tile_rows),
                  fewest_across = hr_ceil_div(panels, largest.columns / b->panel),
                  most_across = hr_min(panels, fewest_across + MOST_ROUNDS_MORE * threads);
    double least = INFINITY;
    g->row_blocks = fewest_down;
    g->column_blocks = fewest_across;
    for (int64_t across = fewest_across;
         threads > 1 && g->depth_parts == 1 && across <= most_across; across++) {
        const int64_t fewest_rounds = hr_ceil_div(copies * across * fewest_down, threads);
        for (int64_t rounds = fewest_rounds; rounds <= fewest_rounds + MOST_ROUNDS_MORE; rounds++) {
            const int64_t down = hr_min(rounds * threads / (copies * across), tiles),
                          rows = hr_min(hr_ceil_div(tiles, down) * g->tile_rows, g->rows),
                          columns = hr_min(hr_ceil_div(panels, across) * b->panel, b->columns),
                          own_rounds = hr_ceil_div(copies * across * down, threads);
            const double time =
                task_time(g, (double)rows, (double)columns) * ((double)own_rounds + 0.7);
            if (time >= least) continue;
            least = time;
            g->row_blocks = down;
            g->column_blocks = across;
        }
        if (g->stores_whole_rows) break;
    }
    g->block_rows = hr_ceil_div(tiles, g->row_blocks) * g->tile_rows;
    g->block_columns = hr_ceil_div(panels, g->column_blocks) * b->panel;
}

/* A weight gradient has a small result and a long depth. Where there are too few blocks for the
 * threads, the depth is cut into parts too, whose results are added at the end. */
static int64_t choose_depth_parts(const hr_gemm *g, hr_region largest, int64_t threads) {
    const int64_t blocks = g->count * hr_ceil_div(g->rows, largest.rows) *
                           hr_ceil_div(g->whole.columns, largest.columns);
    int64_t parts = 1;
    if (g->whole.b.format != HR_GEMM_F32_OUTER || g->epilogue) return parts;
    const bool is_long = threads > 1 && g->whole.b.depth >= LONG_DEPTH * threads;
    while (parts * g->pass < g->whole.b.depth && (is_long || blocks * parts % threads) &&
           blocks * parts < 4 * threads)
        parts++;
    return parts;
}

static size_t float_bytes(int64_t count) {
    return hr_align((size_t)count * sizeof(float));
}

static void plan_scratch(hr_gemm *g) {
    const hr_weights *b = &g->whole.b;
    const bool is_outer = b->format == HR_GEMM_F32_OUTER;
    const int64_t fitting = g->simd->caches.l1 * 5 / 8 / HR_STEP_BYTES / g->block_rows / b->panel;
    hr_gemm_block largest = g->whole;
    largest.rows = g->block_rows;
    if (g->store)
        g->store_columns = g->stores_whole_rows
                               ? g->block_columns
                               : hr_min(hr_max(fitting, 1) * b->panel, g->block_columns);
    g->a_offset = float_bytes(2 * g->block_rows * hr_round_up(g->store_columns, 32));
    g->b_offset = g->a_offset;
    if (is_outer) g->b_offset += float_bytes(g->pass * hr_skewed_pitch(g->block_rows));
    if (g->prologue)
        g->b_offset += hr_align((size_t)(g->block_rows * g->whole.strip.a_pitch) + HR_STEP_BYTES);
    g->room_offset = g->b_offset + float_bytes(g->pass * hr_skewed_pitch(g->block_columns));
    g->thread_bytes = g->room_offset + hr_room_bytes(g->simd, &largest, g->count);

    g->packed_offset = g->im2col ? hr_padded_bytes(g->im2col) : 0;
    g->partials_offset =
        g->packed_offset +
        (b->data || g->pass ? 0 : hr_align((size_t)g->count * hr_weights_bytes(g->simd, b)));
    g->threads_offset =
        g->partials_offset + float_bytes((g->depth_parts - 1) * g->count * g->rows * b->columns);
    g->scratch_bytes = g->threads_offset + g->thread_bytes * (size_t)hr_thread_count();
}

/* For the block that a task will get, if each thread has two. */
static bool splitting_pays(const hr_gemm *g, int64_t threads) {
    hr_gemm_block usual = g->whole;
    usual.rows = g->rows;
    usual.columns = g->whole.b.columns;
    int64_t *longer = usual.rows > usual.columns ? &usual.rows : &usual.columns;
    if (threads > 1) *longer = hr_ceil_div(*longer, hr_ceil_div(2 * threads, g->count));
    usual.rows = hr_min(usual.rows, HR_TALLEST_BLOCK);
    usual.columns =
        hr_min(usual.columns, g->store && !g->stores_whole_rows ? usual.b.panel : WIDEST_BLOCK);
    return hr_splitting_pays(g->simd, &usual);
}

void hr_plan_gemm(hr_gemm *g) {
    const hr_weights *b = &g->whole.b;
    const int64_t threads =
        hr_threads_for(hr_cost_of_products(g->count * hr_max(g->rows, 2) * b->columns * b->depth));
    /* B is packed by each task for itself, unless many would pack the same. */
    if (b->format == HR_GEMM_F32_OUTER)
        g->pass = hr_min(b->depth, OUTER_PASS);
    else if (g->make_panels)
        g->pass = hr_round_up(hr_even_part(b->depth, hr_pass_depth(g->simd) / 2), HR_SPLIT_SIDE);
    else if (!b->data && !g->im2col && (g->count > 1 || g->rows <= HR_TALLEST_BLOCK))
        g->pass = hr_even_part(b->depth, hr_pass_depth(g->simd));
    g->whole.splits = splitting_pays(g, threads);
    g->tile_rows = g->whole.splits ? HR_SPLIT_SIDE / 2 : hr_tile_rows(g->simd, b);
    g->splits_columns = b->columns > g->rows && !g->prologue;
    const hr_region largest = largest_block(g);
    g->depth_parts = choose_depth_parts(g, largest, threads);
    choose_grid(g, largest, threads);
    plan_scratch(g);
}
