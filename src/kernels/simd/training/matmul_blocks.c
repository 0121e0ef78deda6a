/* MatMulNBitsGrad with constant weights. They stay as small as they came, and each task of the GEMM
 * widens the part that it is about to multiply. */
#include "kernels/simd/matmul_blocks.h"
#include "kernels/simd/training/training.h"

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_block_weights source; /* its columns are the rows here */
    hr_code_rows weights;
    bool has_zeros;
    hr_gemm gemm;
} state;

static size_t word_bytes(const state *s) {
    const hr_code_rows *w = &s->weights;
    return (size_t)(hr_round_up(w->columns, s->gemm.simd->lanes) * w->rows * w->bits / 8);
}

static void point_into(state *s, const char *packed) {
    hr_code_rows *w = &s->weights;
    w->words = (const uint32_t *)(const void *)packed;
    w->scales = (const float *)(const void *)(packed + word_bytes(s));
    w->zeros = s->has_zeros ? w->scales + s->source.blocks * w->rows : NULL;
}

static void pack_row(const state *s, int64_t row) {
    const hr_block_weights *from = &s->source;
    const hr_code_rows *w = &s->weights;
    const int64_t lanes = s->gemm.simd->lanes, per_word = 32 / w->bits,
                  shift = row % per_word * w->bits, vector_step = w->rows / per_word * lanes;
    uint32_t *words = (uint32_t *)w->words + row / per_word * lanes;
    for (int64_t block = 0, lane = 0; block < from->blocks; block++) {
        ((float *)w->scales)[block * w->rows + row] = hr_block_scale(from, row, block);
        if (w->zeros) ((float *)w->zeros)[block * w->rows + row] = hr_block_zero(from, row, block);
        const uint8_t *codes = hr_block_codes(from, row, block);
        const int64_t count = hr_min(w->block_size, w->columns - block * w->block_size);
        for (int64_t i = 0; i < count; i++) {
            words[lane] |= (uint32_t)hr_packed_at(codes, from->bits, i) << shift;
            if (++lane < lanes) continue;
            lane = 0;
            words += vector_step;
        }
    }
}

static void pack_words(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const int64_t per_word = 32 / s->weights.bits;
    for (int64_t row = begin * per_word; row < hr_min(end * per_word, s->source.columns); row++)
        pack_row(s, row);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    state *s = packing->argument;
    const int64_t per_word = 32 / s->weights.bits;
    s->source.codes = sources[0];
    s->source.scales = sources[1];
    s->source.zeros = sources[2];
    memset(packed, 0, packing->bytes);
    point_into(s, packed);
    hr_parallel_for(s->weights.rows / per_word, per_word * s->weights.columns, pack_words, s);
    return HR_OK;
}

static void make_panels(const hr_gemm *g, const void *b, hr_region part, float *to) {
    const int64_t lanes = g->simd->lanes, panel = g->whole.b.panel;
    for (int64_t done = 0; done < part.columns; done += panel, to += part.rows * panel) {
        const int64_t width = hr_round_up(hr_min(panel, part.columns - done), lanes);
        for (int64_t i = 0; i < width; i += lanes)
            g->simd->training->widen_code_rows(b, part.row, part.rows, part.column + done + i,
                                               (hr_rows){to + i, width});
    }
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    const hr_block_weights *w = &s->source;
    hr_gemm *g = &s->gemm;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    s->source = hr_block_weights_of(node);
    s->has_zeros = hr_node_input(node, HR_BLOCKS_ZEROS) || w->bits == 2;
    const int bits = w->bits == 8 ? 8 : 4;
    s->weights = (hr_code_rows){hr_round_up(w->columns, 32 / bits), w->depth, w->block_size, bits};
    hr_describe_gemm(g, HR_GEMM_F32, hr_shape_count(&binding->in[0]->shape) / w->columns,
                     hr_matrix_view(w->columns, 0, w->depth, 0));
    g->epilogue = &s->epilogue;
    g->make_panels = make_panels;
    const size_t floats = (size_t)((1 + s->has_zeros) * w->blocks * s->weights.rows);
    const void *packed;
    HR_TRY(hr_pack_blocks(binding,
                          (hr_packing){.name = "rows of blocks",
                                       .bytes = word_bytes(s) + floats * sizeof(float),
                                       .fill = pack,
                                       .argument = s},
                          HR_GEMM_F32, &packed));
    point_into(s, packed);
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
