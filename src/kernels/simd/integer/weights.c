#include "kernels/simd/integer/weights.h"

enum {
    MOST_HALVES = 2 * HR_WIDEST_PANEL, /* the 16-bit sums of a row of a panel */
    PAIR_LIMIT = INT16_MAX / UINT8_MAX, /* of the weights of one sign in a pair */
    RUN_LIMIT = UINT16_MAX / UINT8_MAX  /* of the magnitudes of all weights in one 16-bit sum */
};

/* Weights of 7 bits always allow the last. A run of one step would be no faster than 16 bits. */
static const int runs[] = {16, 12, 8, 6, 5, 4, 3, 2};

typedef struct packer {
    const hr_weights_form *form;
    hr_integer_weights *weights;
    int64_t width; /* of a panel */
    const hr_tensor *const *sources;
    void *target;
} packer;

/* One panel's part of the constant. */
typedef struct reader {
    const packer *packer;
    int64_t column, columns;
    int zeros[HR_WIDEST_PANEL];
} reader;

static void count_steps(const packer *p, int64_t element_size) {
    const hr_weights_form *form = p->form;
    hr_integer_weights *w = p->weights;
    w->element_size = element_size;
    w->segment_steps = hr_ceil_div(form->segment_length * element_size, HR_STEP_BYTES);
    w->steps = form->taps * form->channels / form->segment_length * w->segment_steps;
}

static int64_t count_panels(const packer *p) {
    return p->form->groups * p->weights->group_panels;
}

static reader reader_of(const packer *p, int64_t panel) {
    int64_t first = panel % p->weights->group_panels * p->width;
    reader r = {p, panel / p->weights->group_panels * p->form->columns + first,
                hr_min(p->width, p->form->columns - first)};
    for (int64_t c = 0; c < r.columns; c++) r.zeros[c] = hr_weight_zero(p->sources, r.column + c);
    return r;
}

/* Gives [column][element of the step], with zeros where there is no weight. */
static void read_step(const reader *r, int64_t step, int16_t values[2 * MOST_HALVES]) {
    const hr_weights_form form = *r->packer->form;
    const hr_integer_weights *w = r->packer->weights;
    const int64_t elements = w->element_size == 1 ? HR_STEP_BYTES : HR_STEP_BYTES / 2,
                  first = step % w->segment_steps * elements,
                  depth = step / w->segment_steps * form.segment_length + first;
    memset(values, 0, sizeof *values * 2 * MOST_HALVES);
    int64_t tap = depth / form.channels, channel = depth % form.channels;
    for (int64_t i = 0; i < hr_min(elements, form.segment_length - first); i++) {
        int64_t index = r->column * form.column_step + channel * form.channel_step + tap;
        for (int64_t c = 0; c < r->columns; c++, index += form.column_step)
            values[c * elements + i] =
                (int16_t)hr_centred_weight(r->packer->sources, index, r->zeros[c]);
        if (++channel < form.channels) continue;
        channel = 0;
        tap++;
    }
}

/* Gives the magnitude of each pair, and returns whether all can be multiplied as bytes. */
static bool measure_pairs(const int16_t *values, int16_t *magnitudes) {
    int16_t is_beyond = 0;
    for (int64_t h = 0; h < MOST_HALVES; h++) {
        int16_t a = values[2 * h], b = values[2 * h + 1], sum = (int16_t)(a + b);
        is_beyond |= (a > INT8_MAX) | (b > INT8_MAX) | (a < INT8_MIN) | (b < INT8_MIN) |
                     (sum > PAIR_LIMIT) | (sum < -PAIR_LIMIT);
        magnitudes[h] = (int16_t)((a < 0 ? -a : a) + (b < 0 ? -b : b));
    }
    return !is_beyond;
}

/* Returns whether all stay within the limit. */
static bool add_magnitudes(int16_t *sums, const int16_t *magnitudes) {
    int16_t is_beyond = 0;
    for (int h = 0; h < MOST_HALVES; h++) {
        sums[h] = (int16_t)(sums[h] + magnitudes[h]);
        is_beyond |= sums[h] > RUN_LIMIT;
    }
    return !is_beyond;
}

/* 0 if there is none. */
static int64_t longest_run(const reader *r) {
    int16_t values[2 * MOST_HALVES], magnitudes[MOST_HALVES], sums[HR_COUNT_OF(runs)][MOST_HALVES];
    unsigned open = (1u << HR_COUNT_OF(runs)) - 1;
    for (int64_t step = 0; open && step < r->packer->weights->steps; step++) {
        read_step(r, step, values);
        if (!measure_pairs(values, magnitudes)) return 0;
        for (int i = 0; i < HR_COUNT_OF(runs); i++) {
            if (!(open >> i & 1)) continue;
            if (step % runs[i] == 0) memset(sums[i], 0, sizeof sums[i]);
            if (!add_magnitudes(sums[i], magnitudes)) open &= ~(1u << i);
        }
    }
    return open ? runs[__builtin_ctz(open)] : 0;
}

static void survey_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const packer *p = argument;
    hr_integer_panel *panels = p->target;
    for (int64_t i = begin; i < end; i++) {
        reader r = reader_of(p, i);
        if (!(panels[i].run = longest_run(&r))) return;
    }
}

static int64_t panel_cost(const packer *p) {
    return p->weights->steps * p->width * HR_STEP_BYTES;
}

/* Settles the runs, and from them the places, of all panels. */
static hr_status survey(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    packer *p = packing->argument;
    hr_integer_panel *panels = p->target = memset(packed, 0, packing->bytes);
    p->sources = sources;
    count_steps(p, 1);
    if (hr_simd_routines()->integer->multiplies_bytes)
        hr_parallel_for(count_panels(p), panel_cost(p), survey_panels, p);
    bool is_bytes = true;
    for (int64_t i = 0; i < count_panels(p); i++) is_bytes &= panels[i].run > 0;
    count_steps(p, is_bytes ? 1 : 2);
    for (int64_t i = 0, steps = p->weights->steps; i < count_panels(p); i++) {
        if (!is_bytes) panels[i].run = 0;
        int64_t rows = steps + (is_bytes ? hr_ceil_div(steps, panels[i].run) : 0);
        panels[i + 1].offset = panels[i].offset + rows * p->width * HR_STEP_BYTES;
    }
    return HR_OK;
}

static void pack_words(const reader *r, uint8_t *to, hr_column_totals *totals) {
    const size_t row_bytes = (size_t)r->packer->width * HR_STEP_BYTES;
    int16_t values[2 * MOST_HALVES];
    for (int64_t step = 0; step < r->packer->weights->steps; step++, to += row_bytes) {
        read_step(r, step, values);
        memcpy(to, values, row_bytes);
        for (int64_t c = 0; c < r->columns; c++)
            totals[c].weights += (uint32_t)(values[2 * c] + values[2 * c + 1]);
    }
}

/* Each 16-bit sum starts so that the least it can become is INT16_MIN. Returns the end. */
static uint8_t *pack_run(const reader *r, int64_t begin, int64_t end, uint8_t *starts,
                         hr_column_totals *totals) {
    const int64_t halves = 2 * r->packer->width;
    int16_t values[2 * MOST_HALVES], sums[MOST_HALVES] = {0}, negatives[MOST_HALVES] = {0};
    uint8_t *to = starts + 2 * halves;
    for (int64_t step = begin; step < end; step++, to += 2 * halves) {
        read_step(r, step, values);
        for (int64_t i = 0; i < 2 * halves; i++) to[i] = (uint8_t)values[i];
        for (int64_t h = 0; h < halves; h++) {
            int16_t a = values[2 * h], b = values[2 * h + 1];
            sums[h] = (int16_t)(sums[h] + a + b);
            negatives[h] = (int16_t)(negatives[h] - (a < 0 ? a : 0) - (b < 0 ? b : 0));
        }
    }
    for (int64_t h = 0; h < halves; h++) {
        int16_t start = (int16_t)(INT16_MIN + UINT8_MAX * negatives[h]);
        memcpy(starts + 2 * h, &start, sizeof start);
        if (h / 2 >= r->columns) continue;
        totals[h / 2].weights += (uint32_t)sums[h];
        totals[h / 2].excess += (uint32_t)start;
    }
    return to;
}

/* The totals follow the panels. */
static int64_t totals_offset(const packer *p) {
    return p->weights->panels[count_panels(p)].offset;
}

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const packer *p = argument;
    const hr_integer_weights *w = p->weights;
    for (int64_t i = begin; i < end; i++) {
        const reader r = reader_of(p, i);
        const int64_t run = w->panels[i].run;
        uint8_t *to = (uint8_t *)p->target + w->panels[i].offset;
        hr_column_totals *totals =
            (hr_column_totals *)((char *)p->target + totals_offset(p)) + r.column;
        memset(totals, 0, (size_t)r.columns * sizeof *totals);
        if (!run) pack_words(&r, to, totals);
        for (int64_t step = 0; run && step < w->steps; step += run)
            to = pack_run(&r, step, hr_min(step + run, w->steps), to, totals);
    }
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    packer *p = packing->argument;
    p->sources = sources;
    p->target = packed;
    hr_parallel_for(count_panels(p), panel_cost(p), pack_panels, p);
    return HR_OK;
}

hr_status hr_pack_integer_weights(hr_binding *binding, const hr_weights_form *form,
                                  hr_integer_weights *w) {
    const hr_node *node = binding->step->nodes[0];
    packer p = {form, w, hr_panel_width(hr_simd_routines())};
    w->group_panels = hr_ceil_div(form->columns, p.width);
    hr_packing packing = {"integer panels", {node->inputs[1], hr_node_input(node, 3)}, form,
                          sizeof *form, (size_t)(count_panels(&p) + 1) * sizeof *w->panels,
                          .fill = survey, &p};
    HR_TRY(hr_binding_pack(binding, &packing, (const void **)&w->panels));
    count_steps(&p, w->panels[0].run ? 1 : 2);
    packing.name = "integer weights";
    packing.bytes =
        (size_t)totals_offset(&p) + (size_t)(form->groups * form->columns) * sizeof *w->totals;
    packing.fill = pack;
    HR_TRY(hr_binding_pack(binding, &packing, (const void **)&w->packed));
    w->totals = (const hr_column_totals *)(w->packed + totals_offset(&p));
    return HR_OK;
}
