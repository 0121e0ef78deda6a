/* Depthwise ConvInteger. A task goes down a patch of the image that is narrow enough for a ring
 * of its input rows to stay in L1. In the ring each value is paired with that of the next tap. */
#include "kernels/simd/integer/weights.h"
#include "ops/nn/conv.h"

enum {
    MOST_CHANNELS = 64, /* of a patch */
    ROW_VALUES = 1536,  /* in a row of the ring */
    MOST_LINES = 40,
    LARGEST_RING = 1 << 22,
    MOST_STRETCHES = 5
};

typedef struct state {
    hr_requantizer requantizer;
    hr_window window;
    const int32_t *weights; /* [vector of channels][term][lane], and then the totals */
    int64_t lanes, channels, pairs_across, terms;
    int64_t patch_channels, patch_width, patch_lines, parts, strips, bands;
    int64_t spacing; /* of the pixels at which a pair starts */
    int64_t positions, row_size, ring_rows;
    size_t ring_offset, tags_offset, terms_offset, spare_offset, thread_bytes; /* of scratch */
} state;

/* Positions of a row of the ring along which neither half of a pair enters or leaves the input. */
typedef struct stretch {
    int64_t position, count, x;
    bool has_first, has_second;
} stretch;

typedef struct patch {
    const state *s;
    int64_t image, line, lines, column, width, channel, channels;
    stretch stretches[MOST_STRETCHES];
    int stretch_count;
    uint8_t zeros[MOST_CHANNELS];
    int32_t *sums, *ring; /* the row after the ring's last is all padding */
    int64_t *tags;        /* the input row that each row of the ring holds */
    const int32_t **terms;
    uint8_t *spare;
} patch;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    return w->rank <= 4 && w->dims[1] == 1 && w->dims[0] == hr_attr_int(node, "group", 1) &&
           hr_claim_requantization(step, HR_WHOLE_HEAD);
}

static void lay_out(hr_step *step) {
    step->inputs[0].format = hr_channels_last(step->inputs[0].value);
    hr_lay_out_requantization(step, step->inputs[0].format);
}

static int64_t weights_size(const state *s) {
    return hr_round_up(s->channels, s->lanes) * s->terms;
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    const int64_t height = s->window.axes[1].kernel, width = s->window.axes[2].kernel;
    const uint8_t *bytes = sources[0]->data, flip = hr_flip_of(sources[0]->dtype);
    int16_t *halves = memset(packed, 0, packing->bytes);
    hr_column_totals *totals = (hr_column_totals *)(halves + 2 * weights_size(s));
    for (int64_t c = 0, index = 0; c < s->channels; c++) {
        const int zero = hr_weight_zero(sources, c);
        for (int64_t row = 0; row < height; row++)
            for (int64_t tap = 0; tap < width; tap++) {
                int weight = (bytes[index++] ^ flip) - zero;
                int64_t term = c / s->lanes * s->terms + row * s->pairs_across + tap / 2;
                halves[2 * (term * s->lanes + c % s->lanes) + tap % 2] = (int16_t)weight;
                totals[c].weights += (uint32_t)weight;
            }
    }
    return HR_OK;
}

static int64_t count_positions(const state *s, int64_t width) {
    const hr_window_axis *across = &s->window.axes[2];
    return ((width - 1) * across->stride + 2 * (s->pairs_across - 1) * across->dilation) /
               s->spacing +
           1;
}

static void plan_patches(state *s) {
    const hr_window_axis *down = &s->window.axes[1], *across = &s->window.axes[2];
    s->spacing =
        s->pairs_across > 1 ? hr_gcd(across->stride, 2 * across->dilation) : across->stride;
    s->patch_channels = hr_round_up(hr_even_part(s->channels, MOST_CHANNELS), 2 * s->lanes);
    s->patch_width = hr_even_part(across->out, ROW_VALUES / s->patch_channels);
    s->parts = hr_ceil_div(s->channels, s->patch_channels);
    s->strips = hr_ceil_div(across->out, s->patch_width);
    int64_t threads = hr_thread_count(),
            bands = hr_round_up(hr_ceil_div(down->out, MOST_LINES), threads);
    /* Bands convert the rows at their borders twice, so a low image is shared by channels. */
    if (down->out <= MOST_LINES / 2 && s->parts * s->strips >= 2 * threads) bands = 1;
    s->patch_lines = hr_ceil_div(down->out, bands);
    s->bands = hr_ceil_div(down->out, s->patch_lines);
    s->positions = count_positions(s, s->patch_width);
    s->row_size = s->positions * s->patch_channels;
    s->ring_rows = hr_min((down->kernel - 1) * down->dilation + 1, down->in);
}

static void plan_scratch(hr_binding *binding, state *s) {
    s->ring_offset = hr_align((size_t)(2 * s->patch_width * s->patch_channels) * sizeof(int32_t));
    s->tags_offset = s->ring_offset + (size_t)((s->ring_rows + 1) * s->row_size) * sizeof(int32_t);
    s->terms_offset = s->tags_offset + (size_t)s->ring_rows * sizeof(int64_t);
    s->spare_offset = s->terms_offset + (size_t)s->terms * sizeof(int32_t *);
    s->thread_bytes =
        hr_align(s->spare_offset + (size_t)(s->window.axes[2].in * s->channels + s->lanes));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    hr_conv_problem conv;
    HR_TRY(hr_conv_problem_of(&binding->calls[0], &conv));
    s->window = conv.window;
    s->lanes = hr_cpu_descriptor()->lanes;
    s->channels = binding->in[0]->shape.dims[1];
    s->pairs_across = hr_ceil_div(s->window.axes[2].kernel, 2);
    s->terms = hr_round_up(s->window.axes[1].kernel * s->pairs_across, HR_TERMS_AT_ONCE);
    plan_patches(s);
    if (s->row_size > LARGEST_RING / s->ring_rows)
        return hr_fail(HR_UNSUPPORTED, "the window is too wide");
    const int64_t kernel[] = {s->window.axes[1].kernel, s->window.axes[2].kernel};
    hr_packing packing = {.name = "integer depthwise",
                          .sources = {node->inputs[1], hr_node_input(node, 3)},
                          .detail = kernel,
                          .detail_size = sizeof kernel,
                          .bytes = (size_t)weights_size(s) * sizeof(int32_t) +
                                   (size_t)s->channels * sizeof(hr_column_totals),
                          .fill = pack,
                          .argument = s};
    HR_TRY(hr_binding_pack(binding, &packing, (const void **)&s->weights));
    HR_TRY(hr_bind_requantization(binding, (const hr_column_totals *)(s->weights + weights_size(s)),
                                  &s->requantizer));
    plan_scratch(binding, s);
    return HR_OK;
}

/* How many positions from pixel `x` on are on the same side of the input's edges. */
static int64_t until_edge(const state *s, int64_t x, bool *out_is_inside) {
    const int64_t width = s->window.axes[2].in;
    *out_is_inside = x >= 0 && x < width;
    return x >= width ? INT64_MAX : hr_ceil_div(x < 0 ? -x : width - x, s->spacing);
}

static void aim(patch *p, int64_t task) {
    const state *s = p->s;
    const hr_window_axis *across = &s->window.axes[2];
    const int64_t strips = task / s->parts, bands = strips / s->strips;
    p->channel = task % s->parts * s->patch_channels;
    p->column = strips % s->strips * s->patch_width;
    p->line = bands % s->bands * s->patch_lines;
    p->image = bands / s->bands;
    p->channels = hr_min(s->patch_channels, s->channels - p->channel);
    p->width = hr_min(s->patch_width, across->out - p->column);
    p->lines = hr_min(s->patch_lines, s->window.axes[1].out - p->line);
    p->stretch_count = 0;
    for (int64_t done = 0, positions = count_positions(s, p->width); done < positions;) {
        stretch *next = &p->stretches[p->stretch_count++];
        next->position = done;
        next->x = p->column * across->stride - across->pad_begin + done * s->spacing;
        next->count = hr_min(positions - done,
                             hr_min(until_edge(s, next->x, &next->has_first),
                                    until_edge(s, next->x + across->dilation, &next->has_second)));
        done += next->count;
    }
    for (int64_t i = 0; i < s->ring_rows; i++) p->tags[i] = -1;
}

static void convert_row(const patch *p, int64_t row, int32_t *to) {
    const state *s = p->s;
    const hr_tensor *x = s->requantizer.binding->in[0];
    const hr_window_axis *down = &s->window.axes[1], *across = &s->window.axes[2];
    const int64_t length = across->in * s->channels, step = s->spacing * s->channels,
                  index = p->image * down->in + row;
    const uint8_t *from = (const uint8_t *)x->data + index * length;
    /* A last vector that is not full reads past its pixel. */
    if ((x->shape.dims[0] * down->in - 1 - index) * length < s->lanes && p->channels % s->lanes)
        from = memcpy(p->spare, from, (size_t)length);
    from += p->channel;
    for (const stretch *part = p->stretches; part < p->stretches + p->stretch_count; part++)
        s->requantizer.simd->integer->pair_up(&(hr_pairing){
            .first = part->has_first ? from + part->x * s->channels : p->zeros,
            .second =
                part->has_second ? from + (part->x + across->dilation) * s->channels : p->zeros,
            .first_step = part->has_first ? step : 0,
            .second_step = part->has_second ? step : 0,
            .pixels = part->count,
            .channels = p->channels,
            .flip = s->requantizer.flip,
            .pairs = to + part->position * s->lanes,
            .vector_pitch = s->positions * s->lanes,
            .ahead = (uintptr_t)(length * down->stride)});
}

static const int32_t *paired_row(const patch *p, int64_t row) {
    const state *s = p->s;
    if (row < 0 || row >= s->window.axes[1].in) return p->ring + s->ring_rows * s->row_size;
    const int64_t slot = row % s->ring_rows;
    if (p->tags[slot] != row) convert_row(p, row, p->ring + slot * s->row_size);
    p->tags[slot] = row;
    return p->ring + slot * s->row_size;
}

static void convolve_patch(const patch *p) {
    const state *s = p->s;
    const hr_window_axis *down = &s->window.axes[1], *across = &s->window.axes[2];
    const int64_t pair_step = 2 * across->dilation / s->spacing * s->lanes;
    const hr_depthwise_line depthwise = {.terms = p->terms,
                                         .term_count = s->terms,
                                         .pixel_step = across->stride / s->spacing * s->lanes,
                                         .vector_pitch = s->positions * s->lanes,
                                         .pixels = p->width,
                                         .channels = p->channels,
                                         .weights = s->weights + p->channel * s->terms,
                                         .initial = s->requantizer.initial + p->channel,
                                         .sums = p->sums,
                                         .sums_pitch = s->patch_channels};
    for (int64_t line = p->line; line < p->line + p->lines; line++) {
        for (int64_t tap = 0; tap < down->kernel; tap++) {
            const int32_t *row =
                paired_row(p, line * down->stride - down->pad_begin + tap * down->dilation);
            for (int64_t i = 0; i < s->pairs_across; i++)
                p->terms[tap * s->pairs_across + i] = row + i * pair_step;
        }
        s->requantizer.simd->integer->depthwise(&depthwise);
        hr_requantize(&s->requantizer, p->sums, s->patch_channels,
                      (hr_region){(p->image * down->out + line) * across->out + p->column, p->width,
                                  p->channel, p->channels});
    }
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    char *scratch = (char *)hr_thread_scratch(s->requantizer.binding, s->thread_bytes, thread);
    patch p = {s,
               .sums = (int32_t *)scratch,
               .ring = (int32_t *)(scratch + s->ring_offset),
               .tags = (int64_t *)(scratch + s->tags_offset),
               .terms = (const int32_t **)(scratch + s->terms_offset),
               .spare = (uint8_t *)scratch + s->spare_offset};
    memset(p.zeros, s->requantizer.zero ^ s->requantizer.flip, sizeof p.zeros);
    int32_t *padding = p.ring + s->ring_rows * s->row_size;
    const int32_t zeros = s->requantizer.zero << 16 | s->requantizer.zero;
    for (int64_t i = 0, size = s->row_size; i < size; i++) padding[i] = zeros;
    for (int64_t i = 0; i < s->terms; i++) p.terms[i] = padding; /* for those that only fill up */
    for (int64_t task = begin; task < end; task++) {
        aim(&p, task);
        convolve_patch(&p);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_update_requantizer(&s->requantizer);
    hr_parallel_for(binding->in[0]->shape.dims[0] * s->bands * s->strips * s->parts,
                    s->patch_lines * s->patch_width * s->patch_channels * s->terms /
                        HR_TERMS_AT_ONCE,
                    run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_integer_depthwise_kernel = {
    .name = "simd_integer_depthwise",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvInteger", NULL},
    .params_size = sizeof(hr_requantization),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
