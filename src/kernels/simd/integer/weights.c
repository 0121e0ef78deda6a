#include "kernels/simd/integer/weights.h"

enum {
    AMX_SIDE = 16,
    MOST_HALVES = 2 * HR_WIDEST_PANEL,  /* the 16-bit sums of a row of a panel */
    PAIR_LIMIT = INT16_MAX / UINT8_MAX, /* of the weights of one sign in a pair */
    RUN_LIMIT = UINT16_MAX / UINT8_MAX  /* of the magnitudes of all weights in one 16-bit sum */
};

/* In the time that it takes to look up a step that was spread. */
enum { STEP_COST = 24, RUN_COST = 30 };

static const int runs[] = {16, 12, 8, 6, 5, 4, 3, 2};

/* The two weights that go into each 16-bit sum of a step or, if they are 16-bit, into each sum. */
typedef struct pairs {
    int16_t first[MOST_HALVES], second[MOST_HALVES];
} pairs;

/* The steps that a panel has been cut into so far, for one length of run. */
typedef struct cutter {
    int64_t run, steps, steps_left; /* in the present run */
    int16_t room[MOST_HALVES];      /* for the magnitudes of more weights in it */
} cutter;

typedef struct packer {
    const hr_weights_form *form;
    int64_t width, group_panels; /* of a whole panel, and how many there are */
    int64_t element_size, steps, segment_steps;
    bool suits_amx;                 /* then bytes are followed by zeros, up to whole tiles */
    const hr_integer_panel *panels; /* of all groups, and one more */
    const hr_tensor *const *sources;
    void *target;
} packer;

/* One panel's part of the constant. */
typedef struct reader {
    const packer *packer;
    int64_t column, columns, width; /* the last in whole vectors */
    int zeros[HR_WIDEST_PANEL];
} reader;

static void count_steps(packer *p, int64_t element_size) {
    const hr_weights_form *form = p->form;
    p->element_size = element_size;
    p->segment_steps = hr_ceil_div(form->segment_length * element_size, HR_STEP_BYTES);
    p->steps = form->taps * form->channels / form->segment_length * p->segment_steps;
    if (p->suits_amx && element_size == 1) p->steps = hr_round_up(p->steps, AMX_SIDE);
}

static bool has_vnni(void) {
    return hr_cpu_descriptor()->tiles[HR_GEMM_U8S8];
}

static int64_t count_panels(const packer *p) {
    return p->form->groups * p->group_panels;
}

static reader reader_of(const packer *p, int64_t panel) {
    int64_t first = panel % p->group_panels * p->width;
    reader r = {p, panel / p->group_panels * p->form->columns + first,
                hr_min(p->width, p->form->columns - first)};
    r.width = hr_round_up(r.columns, hr_cpu_descriptor()->lanes);
    for (int64_t c = 0; c < r.columns; c++) r.zeros[c] = hr_weight_zero(p->sources, r.column + c);
    return r;
}

/* With zeros where there is no weight. */
static pairs read_step(const reader *r, int64_t step) {
    const hr_weights_form form = *r->packer->form;
    const packer *w = r->packer;
    const hr_tensor *source = r->packer->sources[0];
    const uint8_t flip = hr_flip_of(source->dtype);
    const int64_t per_column = w->element_size == 1 ? 2 : 1, columns = r->columns,
                  first = step % w->segment_steps * 2 * per_column,
                  depth = step / w->segment_steps * form.segment_length + first;
    pairs values = {0};
    if (depth >= form.taps * form.channels) return values;
    int64_t tap = depth / form.channels, channel = depth % form.channels;
    for (int64_t i = 0; i < hr_min(2 * per_column, form.segment_length - first); i++) {
        const uint8_t *from = (const uint8_t *)source->data + r->column * form.column_step +
                              channel * form.channel_step + tap;
        int16_t *to = (i % 2 ? values.second : values.first) + i / 2;
        for (int64_t c = 0; c < columns; c++)
            to[c * per_column] = (int16_t)((from[c * form.column_step] ^ flip) - r->zeros[c]);
        if (++channel < form.channels) continue;
        channel = 0;
        tap++;
    }
    return values;
}

static int16_t within(int16_t x, int16_t low, int16_t high) {
    x = (int16_t)(x < low ? low : x);
    return (int16_t)(x > high ? high : x);
}

/* Takes from `*weight` as much as is a signed byte and fits in `*room`. */
static int16_t take(int16_t *weight, int16_t *room, int16_t low, int16_t high) {
    int16_t most = within(*room, 0, INT8_MAX),
            taken = within(within(*weight, low, high), (int16_t)-most, most),
            opposite = (int16_t)-taken;
    *weight = (int16_t)(*weight - taken);
    *room = (int16_t)(*room - (taken > opposite ? taken : opposite));
    return taken;
}

/* Moves as much of `rest` into one more step as is safe. Returns whether any is left. */
static bool cut_step(cutter *restrict c, int64_t halves, pairs *restrict rest,
                     pairs *restrict step) {
    if (c->steps_left == 0) {
        c->steps_left = c->run;
        for (int h = 0; h < MOST_HALVES; h++) c->room[h] = RUN_LIMIT;
    }
    c->steps++;
    c->steps_left--;
    int16_t left = 0;
    for (int64_t h = 0; h < halves; h++) {
        int16_t a = take(&rest->first[h], &c->room[h], -PAIR_LIMIT, PAIR_LIMIT);
        step->first[h] = a;
        step->second[h] = take(&rest->second[h], &c->room[h], (int16_t)(-PAIR_LIMIT - a),
                               (int16_t)(PAIR_LIMIT - a));
        left = (int16_t)(left | rest->first[h] | rest->second[h]);
    }
    return left != 0;
}

/* Of cutting `least` steps into `steps`. The end of a run costs a little more than a step, and
 * steps that have been spread must be looked up. */
static int64_t cost_of(int64_t least, int64_t steps, int64_t run) {
    return STEP_COST * steps + RUN_COST * hr_ceil_div(steps, run) + (steps > least ? steps : 0);
}

/* Tries all lengths of run side by side, and now and then gives up those that are far behind. */
static hr_integer_panel cheapest_cut(const reader *r) {
    enum { STEPS_BETWEEN_CULLS = 16 };
    const int64_t steps = r->packer->steps;
    cutter cutters[HR_COUNT_OF(runs)];
    int count = HR_COUNT_OF(runs);
    for (int i = 0; i < count; i++) cutters[i] = (cutter){runs[i]};
    for (int64_t step = 1;; step++) {
        const pairs values = read_step(r, step - 1);
        for (int i = 0; i < count; i++)
            for (pairs rest = values, part; cut_step(&cutters[i], 2 * r->width, &rest, &part);)
                continue;
        if (step % STEPS_BETWEEN_CULLS && step < steps) continue;
        hr_integer_panel best = {.run = cutters[0].run, cutters[0].steps};
        for (int i = 1; i < count; i++)
            if (cost_of(step, cutters[i].steps, cutters[i].run) <
                cost_of(step, best.steps, best.run))
                best = (hr_integer_panel){.run = cutters[i].run, cutters[i].steps};
        if (step == steps) return best;
        for (int i = count - 1; i >= 0; i--)
            if (cost_of(step, cutters[i].steps, cutters[i].run) >
                cost_of(step, best.steps + STEPS_BETWEEN_CULLS / 2, best.run))
                cutters[i] = cutters[--count];
    }
}

static bool fits_bytes(const reader *r) {
    bool fits = true;
    for (int64_t step = 0; step < r->packer->steps; step++) {
        const pairs values = read_step(r, step);
        for (int h = 0; h < MOST_HALVES; h++)
            fits &= (values.first[h] == (int8_t)values.first[h]) &
                    (values.second[h] == (int8_t)values.second[h]);
    }
    return fits;
}

static void survey_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const packer *p = argument;
    for (int64_t i = begin; i < end; i++) {
        reader r = reader_of(p, i);
        ((hr_integer_panel *)p->target)[i] =
            has_vnni() ? (hr_integer_panel){.run = fits_bytes(&r), p->steps} : cheapest_cut(&r);
    }
}

static int64_t row_bytes(const reader *r) {
    return r->width * HR_STEP_BYTES;
}

static int64_t panel_cost(const packer *p) {
    return p->steps * p->width * HR_STEP_BYTES;
}

static bool are_bytes_cheaper(packer *p, const hr_integer_panel *panels) {
    if (!has_vnni() && !hr_cpu_descriptor()->tiles[HR_GEMM_U8S8_RUNS]) return false;
    count_steps(p, 1);
    hr_parallel_for(count_panels(p), panel_cost(p), survey_panels, p);
    for (int64_t i = 0; i < count_panels(p); i++)
        if (!panels[i].run) return false;
    if (has_vnni()) return true;
    int64_t saving = 0;
    for (int64_t i = 0; i < count_panels(p); i++)
        saving -= cost_of(p->steps, panels[i].steps, panels[i].run);
    count_steps(p, 2);
    saving += count_panels(p) * p->steps * STEP_COST;
    return saving > 0;
}

/* Settles the runs, and from them the places, of all panels. */
static hr_status survey(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    packer *p = packing->argument;
    hr_integer_panel *panels = p->target = memset(packed, 0, packing->bytes);
    p->sources = sources;
    const bool is_bytes = are_bytes_cheaper(p, panels);
    count_steps(p, is_bytes ? 1 : 2);
    for (hr_integer_panel *panel = panels; panel < panels + count_panels(p); panel++) {
        const reader r = reader_of(p, panel - panels);
        if (!is_bytes) *panel = (hr_integer_panel){panel->offset, 0, p->steps};
        int64_t rows =
            panel->steps + (is_bytes && !has_vnni() ? hr_ceil_div(panel->steps, panel->run) : 0);
        panel[1].offset = panel->sources = panel->offset + rows * row_bytes(&r);
        if (panel->steps > p->steps)
            panel[1].offset += (int64_t)hr_align((size_t)panel->steps * sizeof(int32_t));
    }
    return HR_OK;
}

static void pack_words(const reader *r, int16_t *to, hr_column_totals *totals) {
    const int64_t width = r->width;
    for (int64_t step = 0; step < r->packer->steps; step++, to += 2 * width) {
        const pairs values = read_step(r, step);
        for (int64_t c = 0; c < width; c++) {
            to[2 * c] = values.first[c];
            to[2 * c + 1] = values.second[c];
        }
        for (int64_t c = 0; c < r->columns; c++)
            totals[c].weights += (uint32_t)(values.first[c] + values.second[c]);
    }
}

static void store_pairs(int8_t *to, const pairs *values, int64_t halves) {
    for (int64_t h = 0; h < halves; h++) {
        to[2 * h] = (int8_t)values->first[h];
        to[2 * h + 1] = (int8_t)values->second[h];
    }
}

static void pack_bytes(const reader *r, const hr_integer_panel *panel, hr_column_totals *totals) {
    const packer *p = r->packer;
    int8_t *to = (int8_t *)p->target + panel->offset;
    for (int64_t step = 0; step < panel->steps; step++, to += row_bytes(r)) {
        const pairs values = read_step(r, step);
        store_pairs(to, &values, 2 * r->width);
        for (int64_t c = 0; c < r->columns; c++)
            totals[c].weights += (uint32_t)(values.first[2 * c] + values.second[2 * c] +
                                            values.first[2 * c + 1] + values.second[2 * c + 1]);
    }
}

/* Each 16-bit sum starts so that the least it can become is INT16_MIN. `sums` are its weights. */
static void close_run(const reader *r, const cutter *c, int16_t *sums, int16_t *starts,
                      hr_column_totals *totals) {
    for (int64_t h = 0; h < 2 * r->width; h++)
        starts[h] = (int16_t)(INT16_MIN + UINT8_MAX * ((RUN_LIMIT - c->room[h] - sums[h]) >> 1));
    for (int64_t column = 0; column < r->columns; column++) {
        totals[column].weights += (uint32_t)(sums[2 * column] + sums[2 * column + 1]);
        totals[column].excess += (uint32_t)(starts[2 * column] + starts[2 * column + 1]);
    }
    memset(sums, 0, MOST_HALVES * sizeof *sums);
}

static void pack_runs(const reader *r, const hr_integer_panel *panel, hr_column_totals *totals) {
    const packer *p = r->packer;
    const int64_t halves = 2 * r->width;
    int8_t *starts = (int8_t *)p->target + panel->offset, *to = starts + row_bytes(r);
    int32_t *sources = (int32_t *)((char *)p->target + panel->sources);
    int16_t sums[MOST_HALVES] = {0};
    cutter c = {panel->run};
    for (int64_t step = 0; step < p->steps; step++) {
        pairs rest = read_step(r, step), part;
        for (bool goes_on = true; goes_on; to += row_bytes(r)) {
            if (panel->steps > p->steps) sources[c.steps] = (int32_t)step;
            goes_on = cut_step(&c, halves, &rest, &part);
            store_pairs(to, &part, halves);
            for (int64_t h = 0; h < halves; h++)
                sums[h] = (int16_t)(sums[h] + part.first[h] + part.second[h]);
            if (c.steps_left && c.steps < panel->steps) continue;
            close_run(r, &c, sums, (int16_t *)starts, totals);
            starts = to += row_bytes(r);
        }
    }
}

/* The totals follow the panels. */
static int64_t totals_offset(const packer *p) {
    return p->panels[count_panels(p)].offset;
}

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const packer *p = argument;
    for (int64_t i = begin; i < end; i++) {
        const reader r = reader_of(p, i);
        hr_column_totals *totals =
            (hr_column_totals *)((char *)p->target + totals_offset(p)) + r.column;
        memset(totals, 0, (size_t)r.columns * sizeof *totals);
        if (p->panels[i].run)
            (has_vnni() ? pack_bytes : pack_runs)(&r, &p->panels[i], totals);
        else
            pack_words(&r, (int16_t *)((char *)p->target + p->panels[i].offset), totals);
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
    const hr_simd *simd = hr_cpu_descriptor();
    const bool suits_amx = form->groups == 1 && form->columns >= AMX_SIDE &&
                           form->taps * form->channels > 2 * (int64_t)AMX_SIDE && hr_may_use_amx();
    /* The other tiles for bytes have the shapes of those for 16 bits. */
    w->packed =
        hr_describe_weights(simd, suits_amx ? HR_GEMM_U8S8_AMX : HR_GEMM_S16, 0, form->columns, 1);
    w->packed.format = HR_GEMM_S16;
    packer p = {form, w->packed.panel, hr_ceil_div(form->columns, w->packed.panel),
                .suits_amx = suits_amx};
    hr_packing packing = {.name = "integer panels",
                          .sources = {node->inputs[1], hr_node_input(node, 3)},
                          .detail = form,
                          .detail_size = sizeof *form,
                          .bytes = (size_t)(count_panels(&p) + 1) * sizeof *p.panels,
                          .fill = survey,
                          .argument = &p};
    HR_TRY(hr_binding_pack(binding, &packing, (const void **)&p.panels));
    count_steps(&p, w->element_size = p.panels[0].run ? 1 : 2);
    w->packed.depth = p.steps;
    if (w->element_size == 1)
        w->packed.format = p.suits_amx  ? HR_GEMM_U8S8_AMX
                           : has_vnni() ? HR_GEMM_U8S8
                                        : HR_GEMM_U8S8_RUNS;
    if (w->packed.format == HR_GEMM_U8S8_RUNS) w->packed.runs = p.panels;
    packing.name = "integer weights";
    packing.bytes =
        (size_t)totals_offset(&p) + (size_t)(form->groups * form->columns) * sizeof *w->totals;
    packing.fill = pack;
    HR_TRY(hr_binding_pack(binding, &packing, (const void **)&w->packed.data));
    w->totals = (const hr_column_totals *)(w->packed.data + totals_offset(&p));
    return HR_OK;
}
