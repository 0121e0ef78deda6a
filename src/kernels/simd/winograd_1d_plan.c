#include "kernels/simd/winograd_1d_plan.h"

#include "base/parallel.h"
#include "kernels/simd/stage.h"

enum { FEWEST_TILES = 16, FEWEST_TASK_TILES = 64, WIDEST_BLOCK = 256 };

/* Toom-Cook, on the first of these and infinity. The rounding is about 1e-6 of the result. */
static const double finite_points[HR_MOST_POINTS - 1] = {0, 1, -1, 0.5, -2, 2, -0.5};

static void find_matrices(hr_winograd_1d_plan *p) {
    const int last = p->points - 1;
    for (int row = 0; row <= last; row++) {
        double terms[HR_MOST_POINTS] = {1}, scale = 1,
               power = 1; /* of the product of all x - other */
        for (int other = 0; other < last; other++) {
            if (other == row) continue;
            for (int i = last; i >= 0; i--)
                terms[i] = (i ? terms[i - 1] : 0) - finite_points[other] * terms[i];
            if (row < last) scale *= finite_points[row] - finite_points[other];
        }
        for (int i = 0; i <= last; i++) {
            p->of_inputs[row][i] = (float)terms[i];
            if (row == last) continue;
            p->of_taps[row][i] = (float)(power / scale);
            if (i < HR_LINE_TILE) p->of_products[i][row] = (float)power;
            power *= finite_points[row];
        }
    }
    p->of_taps[last][p->points - HR_LINE_TILE] = p->of_products[HR_LINE_TILE - 1][last] = 1;
}

/* An innermost axis without a window joins the one before it, as a dilation. */
static void join_axes(hr_window_axis *axes) {
    for (int i = 1; i < HR_MAX_SPATIAL && axes[2].kernel == 1 && axes[2].pad_begin == 0 &&
                    axes[2].in == axes[2].out;
         i++) {
        const hr_window_axis outer = axes[1];
        const int64_t size = axes[2].in;
        axes[2] = (hr_window_axis){outer.in * size,       outer.out * size,      outer.kernel, 1,
                                   outer.dilation * size, outer.pad_begin * size};
        axes[1] = axes[0];
        axes[0] = (hr_window_axis){1, 1, 1, 1, 1};
    }
}

static void plan_tasks(hr_winograd_1d_plan *p, const hr_simd *simd, int64_t images,
                       int64_t inputs) {
    const hr_window_axis *axes = p->axes;
    const hr_weights *b = &p->weights;
    const int64_t dilation = axes[2].dilation, panels = hr_ceil_div(b->columns, b->panel),
                  floats = p->points * (axes[0].kernel * inputs + hr_min(b->columns, WIDEST_BLOCK)),
                  tiles =
                      hr_clamp(simd->caches.l2 / 8 / floats, FEWEST_TASK_TILES, HR_TALLEST_BLOCK),
                  threads = hr_thread_count();
    /* Squarish where lines share their inputs. */
    const int64_t lines = axes[1].kernel > 1 ? hr_min(axes[1].out, 8) : 1;
    p->task_stretches = hr_even_part(p->stretches, hr_max(tiles / lines / dilation, 1));
    p->task_lines = hr_even_part(axes[1].out, hr_max(tiles / (p->task_stretches * dilation), 1));
    p->tasks = images * axes[0].out * hr_ceil_div(axes[1].out, p->task_lines) *
               hr_ceil_div(p->stretches, p->task_stretches);
    p->column_parts =
        p->tasks >= 4 * threads ? 1 : hr_clamp(threads / hr_gcd(p->tasks, threads), 1, panels);
    p->block_columns =
        hr_even_part(hr_ceil_div(panels, p->column_parts), WIDEST_BLOCK / b->panel) * b->panel;
    p->line_pitch = (p->task_stretches + p->pieces - 1) * dilation * inputs;
}

/* In multiply-adds, for one task. */
static bool pays(const hr_winograd_1d_plan *p, const hr_gemm *direct, int64_t inputs) {
    const double tiles = (double)(p->task_lines * p->task_stretches * p->axes[2].dilation),
                 columns = (double)hr_round_up(p->weights.columns, direct->simd->lanes),
                 transformed =
                     (double)(p->axes[0].kernel * p->column_parts) * (double)p->plane_pitch,
                 ours = p->points *
                        (tiles * columns * (double)(p->weights.depth + 12) + transformed * 16),
                 theirs = (double)direct->rows / (double)p->tasks * columns *
                          (double)direct->whole.b.depth;
    return tiles >= FEWEST_TILES && ours < (direct->im2col->skips_taps ? 0.6 : 0.85) * theirs;
}

void hr_plan_winograd_1d(hr_winograd_1d_plan *p, const hr_filter *filter, const hr_gemm *direct,
                         int64_t images) {
    const hr_simd *simd = direct->simd;
    const hr_window_axis *axes = p->axes;
    *p = (hr_winograd_1d_plan){0};
    memcpy(p->axes, filter->window.axes, sizeof p->axes);
    join_axes(p->axes);
    const int64_t taps = axes[2].kernel, inputs = hr_filter_inputs(filter);
    if (taps < 3 || axes[2].dilation > HR_TALLEST_BLOCK || axes[1].dilation > HR_TALLEST_BLOCK)
        return;
    /* A piece has 3, 4 or 5 taps; of 5, the first is zero in all pieces but the first. */
    p->points = taps == 3 ? 6 : taps % HR_LINE_TILE == 1 && taps < 32 ? 8 : 7;
    p->pieces = hr_ceil_div(taps - (p->points == 8), HR_LINE_TILE);
    p->stretches = hr_ceil_div(axes[2].out, HR_LINE_TILE * axes[2].dilation);
    p->weights = direct->whole.b;
    p->weights.depth = axes[0].kernel * axes[1].kernel * p->pieces * inputs;
    plan_tasks(p, simd, images, inputs);
    p->plane_pitch = hr_lines_read(&axes[1], p->task_lines) * p->line_pitch;
    if (!pays(p, direct, inputs)) {
        p->points = 0;
        return;
    }
    find_matrices(p);
    hr_gemm_block largest = hr_dense_block(
        &p->weights, NULL, 0, p->task_lines * p->task_stretches * axes[2].dilation, NULL, 0);
    largest.columns = hr_min(p->block_columns, largest.columns);
    p->splits = largest.splits = inputs % simd->lanes == 0 && hr_splitting_pays(simd, &largest);
    p->input_stride = hr_skewed_pitch(axes[0].kernel * p->plane_pitch);
    p->product_stride = hr_skewed_pitch(largest.rows * p->block_columns);
    p->weight_stride = (int64_t)(hr_weights_bytes(simd, &p->weights) / sizeof(float));
    /* The direct way's padded inputs are at most 8 times one position's. */
    p->products_offset = (size_t)(HR_MOST_POINTS * p->input_stride) * sizeof(float);
    p->room_offset = p->products_offset + (size_t)(p->points * p->product_stride) * sizeof(float);
    p->thread_bytes = p->room_offset + hr_room_bytes(simd, &largest, 1);
}
