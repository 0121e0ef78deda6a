/* MatMulNBitsGrad with constant weights. It shares the forward product's panels: each task of the
 * GEMM widens and transposes the part that it is about to multiply. */
#include "kernels/simd/matmul_blocks.h"
#include "kernels/simd/training/training.h"

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_weights weights; /* their columns are the steps here */
    hr_gemm gemm;
} state;

/* `part` lies within one forward panel, and is no wider than a panel here. */
static void transpose_part(const hr_simd *simd, const hr_weights *w, hr_region part, hr_rows to) {
    _Static_assert((int)HR_LONGEST_GROUP >= (int)HR_WIDEST_PANEL, "two groups cover a part");
    _Alignas(HR_CACHE_LINE) float widened[2 * HR_LONGEST_GROUP * HR_WIDEST_PANEL];
    const int64_t column = part.row - part.row % w->panel,
                  width = hr_round_up(hr_min(w->panel, w->columns - column), simd->lanes),
                  first = part.column - part.column % w->group.steps;
    const void *from =
        w->data + column * hr_column_bytes(w, w->depth) + width * hr_column_bytes(w, first);
    if (w->format != HR_GEMM_F32) {
        simd->widen(hr_code_bits(w->format) == 8 ? HR_GEMM_Q8 : HR_GEMM_Q4, w->group, widened, from,
                    width, hr_round_up(part.column + part.columns, w->group.steps) - first);
        from = widened;
    }
    hr_weights_view view = hr_matrix_view(part.rows, 1, part.columns, width);
    view.first = (part.column - first) * width + part.row - column;
    hr_pack_columns(simd, &view, from, 0, part.columns, to);
}

static void make_panels(const hr_gemm *g, const void *b, hr_region part, float *to) {
    const hr_weights *w = b;
    const int64_t panel = g->whole.b.panel, end = part.row + part.rows;
    for (int64_t row = part.row, rows; row < end; row += rows) {
        rows = hr_min(w->panel - row % w->panel, end - row);
        for (int64_t done = 0; done < part.columns; done += panel) {
            const int64_t count = hr_min(panel, part.columns - done),
                          width = hr_round_up(count, g->simd->lanes);
            transpose_part(g->simd, w, (hr_region){row, rows, part.column + done, count},
                           (hr_rows){to + done * part.rows + (row - part.row) * width, width});
        }
    }
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_weights *w = &s->weights;
    hr_gemm *g = &s->gemm;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(hr_pack_blocks(binding, &s->weights));
    hr_describe_gemm(g, HR_GEMM_F32, hr_shape_count(&binding->in[0]->shape) / w->columns,
                     hr_matrix_view(w->columns, 0, w->depth, 0));
    g->epilogue = &s->epilogue;
    g->make_panels = make_panels;
    hr_plan_gemm(g);
    binding->scratch_bytes = g->scratch_bytes;
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    const state *s = binding->state;
    hr_run_gemm(&s->gemm, binding->in[0]->data, &s->weights, binding->out[0]->data,
                binding->scratch);
    return HR_OK;
}

const hr_kernel hr_simd_matmul_blocks_grad_kernel = {
    .name = "simd_matmul_blocks_grad",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MatMulNBitsGrad", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = hr_accept_blocks,
    .lay_out = hr_lay_out_blocks,
    .reshape = reshape,
    .run = run,
};
