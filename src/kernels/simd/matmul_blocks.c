/* MatMulNBits with constant weights, which stay as small as they came: see hr_weight_group. */
#include "kernels/simd/matmul_blocks.h"

#include "base/parallel.h"

enum { LONGEST_WITHOUT_VNNI = 32, SHORTEST_GROUP = 8, PART_BYTES = 2 << 20 };

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_gemm gemm;
} state;

typedef struct packer {
    hr_block_weights source;
    const hr_weights *weights;
    char *packed;
    int64_t first_panel;
} packer;

bool hr_accept_blocks(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!hr_simd_takes_type(step)) return false;
    for (int i = HR_BLOCKS_CODES; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->is_constant)
            return hr_step_decline(step, "the weights are not constant");
    hr_step_add_input(step, node->inputs[HR_BLOCKS_X]);
    hr_claim_epilogue(step, NULL, node->outputs[0]->tensor.shape.rank - 1, HR_WHOLE_HEAD,
                      step->params);
    return true;
}

void hr_lay_out_blocks(hr_step *step) {
    step->inputs[0].format = HR_ROW_MAJOR_FORMAT;
    hr_lay_out_epilogue(step, step->params, HR_ROW_MAJOR_FORMAT);
}

/* The codes from step k on that fill four bytes. Those of 2 bits take 4. */
static uint32_t word_at(const hr_block_weights *w, const uint8_t *codes, int64_t k) {
    uint32_t word = 0;
    if (w->bits > 2) memcpy(&word, codes + k * w->bits / 8, sizeof word);
    for (int i = 0; w->bits == 2 && i < 8; i++)
        word |= (uint32_t)hr_packed_at(codes, 2, k + i) << 4 * i;
    return w->levels ? (word & 0x0f0f0f0f) << 4 | (word >> 4 & 0x0f0f0f0f) : word;
}

/* `to` is the column's place in the first row of its panel. */
static void pack_column(const packer *s, int64_t column, int64_t width, float *to) {
    const hr_block_weights *w = &s->source;
    const hr_weights *b = s->weights;
    for (int64_t k = 0; k < w->depth; k += b->group.steps) {
        const int64_t block = k / w->block_size, first = k % w->block_size;
        const uint8_t *codes = hr_block_codes(w, column, block);
        const float scale = hr_block_scale(w, column, block);
        if (b->format == HR_GEMM_F32) {
            *to = hr_block_level(w, codes, first, hr_block_zero(w, column, block)) * scale;
            to += width;
            continue;
        }
        to[0] = scale;
        if (b->group.has_zeros) to[width] = hr_block_zero(w, column, block);
        to += (1 + b->group.has_zeros) * width;
        for (int64_t i = 0; i < b->group.steps; i += 32 / hr_code_bits(b->format), to += width)
            memcpy(to, &(uint32_t){word_at(w, codes, first + i)}, sizeof *to);
    }
}

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const packer *s = argument;
    const hr_weights *b = s->weights;
    for (int64_t index = begin; index < end; index++) {
        const int64_t first = (s->first_panel + index) * b->panel,
                      count = hr_min(b->panel, b->columns - first),
                      width = hr_round_up(count, hr_cpu_descriptor()->lanes);
        float *panel = (float *)(s->packed + first * hr_column_bytes(b, b->depth));
        if (count < width) memset(panel, 0, (size_t)(width * hr_column_bytes(b, b->depth)));
        for (int64_t i = 0; i < count; i++) pack_column(s, first + i, width, panel + i);
    }
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    packer *s = packing->argument;
    const hr_weights *b = s->weights;
    s->source.codes = sources[0];
    s->source.scales = sources[1];
    s->source.zeros = sources[2];
    s->packed = packed;
    /* In parts, so that an output layer is never in memory twice. */
    const int64_t panel_bytes = b->panel * s->source.blocks * s->source.block_bytes,
                  panels = hr_ceil_div(b->columns, b->panel),
                  part = hr_ceil_div(PART_BYTES, panel_bytes);
    for (s->first_panel = 0; s->first_panel < panels; s->first_panel += part) {
        hr_buffer_drop_pages(sources[0]->buffer, sources[0]->data,
                             (size_t)(s->first_panel * panel_bytes));
        hr_parallel_for(hr_min(part, panels - s->first_panel), b->depth * b->panel, pack_panels, s);
    }
    return HR_OK;
}

/* Blocks that are no multiple of 8 steps are widened once and for all. */
static hr_gemm_format choose_format(const hr_block_weights *w, int *out_steps) {
    const hr_simd *simd = hr_cpu_descriptor();
    const hr_gemm_format integers = w->bits == 8 ? HR_GEMM_Q8_S8 : HR_GEMM_Q4_S8;
    const bool rounds = w->allows_int8 && simd->tiles[integers];
    *out_steps =
        (int)hr_gcd(hr_gcd(w->block_size, w->depth),
                    rounds && !simd->tiles[HR_GEMM_U8S8] ? LONGEST_WITHOUT_VNNI : HR_LONGEST_GROUP);
    if (*out_steps >= SHORTEST_GROUP)
        return rounds ? integers : w->bits == 8 ? HR_GEMM_Q8 : HR_GEMM_Q4;
    *out_steps = 1;
    return HR_GEMM_F32;
}

hr_status hr_pack_blocks(hr_binding *binding, hr_weights *out_weights) {
    const hr_simd *simd = hr_cpu_descriptor();
    const hr_node *node = binding->step->nodes[0];
    packer p = {hr_block_weights_of(node), out_weights};
    const hr_block_weights *w = &p.source;
    hr_weight_group group = {.has_zeros = hr_node_input(node, HR_BLOCKS_ZEROS) || w->bits == 2,
                             .levels = w->levels};
    const hr_gemm_format format = choose_format(w, &group.steps);
    *out_weights = hr_describe_weights(simd, format, w->depth, w->columns, 1);
    out_weights->group = group;
    const int64_t detail[] = {format,     w->bits,       w->depth,
                              w->columns, w->block_size, hr_attr_int(node, "quant_type", -1)};
    const hr_packing packing = {.name = "blocks",
                                .sources = {node->inputs[HR_BLOCKS_CODES],
                                            node->inputs[HR_BLOCKS_SCALES],
                                            hr_node_input(node, HR_BLOCKS_ZEROS)},
                                .detail = detail,
                                .detail_size = sizeof detail,
                                .bytes = hr_weights_bytes(simd, out_weights),
                                .takes_unaligned = true,
                                .fill = pack,
                                .argument = &p};
    return hr_binding_pack(binding, &packing, (const void **)&out_weights->data);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    hr_gemm *g = &s->gemm;
    hr_weights w;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(hr_pack_blocks(binding, &w));
    const hr_gemm_format format = w.format;
    hr_describe_gemm(g, format, hr_shape_count(&binding->in[0]->shape) / w.depth,
                     hr_matrix_view(w.depth, 0, w.columns, 0));
    g->whole.b = w;
    g->epilogue = &s->epilogue;
    if (hr_takes_groups(format))
        g->whole.strip.a_pitch = hr_quantized_row_bytes(w.depth, w.group.steps);
    hr_plan_gemm(g);
    binding->scratch_bytes =
        g->scratch_bytes +
        (hr_takes_groups(format) ? (size_t)(g->rows * g->whole.strip.a_pitch) : 0);
    binding->implementation = hr_takes_groups(format) ? "8-bit activations" : "f32 activations";
    return HR_OK;
}

static void quantize_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_binding *binding = argument;
    const hr_gemm *g = &((const state *)binding->state)->gemm;
    const hr_weights *b = &g->whole.b;
    g->simd->integer->quantize_groups(
        (char *)binding->scratch + g->scratch_bytes + begin * g->whole.strip.a_pitch,
        (const float *)binding->in[0]->data + begin * b->depth, (end - begin) * b->depth,
        b->group.steps, hr_code_bits(b->format));
}

static hr_status run(const hr_binding *binding) {
    const hr_gemm *g = &((const state *)binding->state)->gemm;
    const void *x = binding->in[0]->data;
    if (hr_takes_groups(g->whole.b.format)) {
        hr_parallel_for(g->rows, 4 * g->whole.b.depth, quantize_rows, (void *)binding);
        x = (char *)binding->scratch + g->scratch_bytes;
    }
    hr_run_gemm(g, x, NULL, binding->out[0]->data, binding->scratch);
    return HR_OK;
}

const hr_kernel hr_simd_matmul_blocks_kernel = {
    .name = "simd_matmul_blocks",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MatMulNBits", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = hr_accept_blocks,
    .lay_out = hr_lay_out_blocks,
    .reshape = reshape,
    .run = run,
};
