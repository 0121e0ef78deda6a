/* A batch of matrix multiplications that are too small, or have too few rows, to pay for packing B
 * and for the driver's tasks. Each row of C is made from B where that lies. */
#include "base/parallel.h"
#include "kernels/simd/gemm.h"

enum { FEWEST_MATRICES = 4, MOST_ROWS = 2, LARGEST_A = 32, SHORTEST_DOT = 16 };

typedef struct job {
    const hr_gemm *gemm;
    const float *a, *b;
    float *c;
} job;

static bool suits_dots(const hr_gemm *g) {
    const hr_view_axis depth = g->view.depth[HR_INNER];
    return depth.step == 1 && depth.size >= SHORTEST_DOT &&
           (g->rows <= MOST_ROWS || (g->whole.columns == 1 && g->whole.strip.c_pitch == 1));
}

bool hr_suits_unpacked(const hr_gemm *g) {
    const hr_view_axis columns = g->view.columns[HR_INNER];
    if (g->count < FEWEST_MATRICES || g->whole.b.format != HR_GEMM_F32 || g->whole.b.data ||
        (g->epilogue && g->epilogue->first))
        return false;
    const bool is_tiny = g->rows * g->whole.b.depth <= LARGEST_A && columns.size <= g->simd->lanes;
    return suits_dots(g) ||
           ((columns.step == 1 || columns.size == 1) && (g->rows <= MOST_ROWS || is_tiny));
}

static void multiply_matrices(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_gemm *g = j->gemm;
    const hr_view_axis depth = g->view.depth[HR_INNER], columns = g->view.columns[HR_INNER];
    const int64_t a_pitch = g->whole.strip.a_pitch / HR_STEP_BYTES,
                  c_pitch = g->whole.strip.c_pitch;
    const bool by_dots = suits_dots(g), turns = by_dots && g->rows > MOST_ROWS;
    hr_cursor at;
    hr_walk_seek(&g->batch, begin, &at);
    for (int64_t index = begin; index < end; index++, hr_walk_next(&g->batch, &at)) {
        const float *a = j->a + at.offsets[HR_GEMM_A], *b = j->b + at.offsets[HR_GEMM_B];
        float *c = j->c + at.offsets[HR_GEMM_C];
        if (turns) g->simd->score_keys(c, b, &(hr_positions){a, a_pitch, g->rows, depth.size});
        for (int64_t r = 0; by_dots && !turns && r < g->rows; r++)
            g->simd->score_keys(c + r * c_pitch, a + r * a_pitch,
                                &(hr_positions){b, columns.step, columns.size, depth.size});
        for (int64_t r = 0; !by_dots && r < g->rows; r++)
            g->simd->mix_values(c + r * c_pitch, false, a + r * a_pitch,
                                &(hr_positions){b, depth.step, depth.size, columns.size});
        if (g->epilogue)
            hr_run_epilogue(g->epilogue, (hr_rows){c, c_pitch, 1},
                            (hr_region){index * g->rows, g->rows, 0, columns.size});
    }
}

void hr_run_unpacked(const hr_gemm *g, const float *a, const float *b, float *c) {
    hr_parallel_for(g->count, g->rows * (g->whole.b.depth * g->whole.columns / 2 + 32),
                    multiply_matrices, &(job){g, a, b, c});
}
