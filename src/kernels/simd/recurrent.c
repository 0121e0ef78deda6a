/* RNN, GRU and LSTM with packed weights. The input's share of every step is one GEMM, made first.
 */
#include "ops/signal/recurrent.h"

#include "base/parallel.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/recurrent_cells.h"

enum { INPUTS = HR_RNN_PEEPHOLES + 1, FEWEST_SEQUENCES = 4, BARRIER_COST = 4 };

typedef struct params {
    int ports[INPUTS]; /* by input, or HR_NO_PORT */
} params;

typedef struct state {
    const hr_binding *binding;
    hr_recurrent layer;
    hr_gemm inputs, gates; /* the second is R, by direction and gate, and only holds the packing */
    const float *state_biases;
    /* Either threads keep to their own directions and sequences, or they share out each step's
     * units. */
    int64_t sequence_parts;
    bool splits_steps;
    int joined_gates;   /* that are one matrix of `gates` */
    float *sums, *work; /* [time and sequence][direction][gate][unit]; then each direction's */
} state;

/* What each direction has in `work`, as [sequence][unit]. */
enum { EVEN_HIDDEN, ODD_HIDDEN, CELL, SPARE, WORK_MATRICES };

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    params *p = step->params;
    hr_recurrent layer;
    if (!hr_simd_takes_type(step) ||
        hr_recurrent_of(node, &node->inputs[0]->tensor.shape, &node->inputs[HR_RNN_R]->tensor.shape,
                        &layer) != HR_OK)
        return false;
    if (!hr_has_cell_functions(&layer))
        return hr_step_decline(step, "it lacks one of the activations");
    for (int i = 0; i < INPUTS; i++) {
        hr_value *input = hr_node_input(node, i);
        bool is_weight = i == HR_RNN_W || i == HR_RNN_R || i == HR_RNN_BIAS;
        if (input && is_weight && !input->is_constant)
            return hr_step_decline(step, "the weights are not constant");
        p->ports[i] = input && !is_weight ? hr_step_add_input(step, input) : HR_NO_PORT;
    }
    return true;
}

static const hr_tensor *input_of(const state *s, int index) {
    int port = ((const params *)s->binding->step->params)->ports[index];
    return port == HR_NO_PORT ? NULL : s->binding->in[port];
}

/* From [direction][W or R][gate and unit] to [W or R][direction][gate and unit]. */
static hr_status pack_biases(const hr_packing *packing, const hr_tensor *const *sources,
                             void *packed) {
    const state *s = packing->argument;
    const int64_t width = s->inputs.whole.columns, directions = s->layer.directions;
    for (int64_t i = 0; i < 2 * directions; i++)
        memcpy((float *)packed + (i % 2 * directions + i / 2) * width,
               (const float *)sources[0]->data + i * width, (size_t)width * sizeof(float));
    return HR_OK;
}

static int64_t step_cost(const state *s) {
    const hr_recurrent *layer = &s->layer;
    return hr_cost_of_products(hr_max(layer->batch, 2) * layer->hidden_size *
                               s->inputs.whole.columns);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    hr_recurrent *layer = &s->layer;
    s->binding = binding;
    HR_TRY(hr_recurrent_of(node, &binding->in[0]->shape, &node->inputs[HR_RNN_R]->tensor.shape,
                           layer));
    const int64_t size = layer->hidden_size, width = layer->gates * size,
                  directions = layer->directions;
    hr_describe_gemm(&s->inputs, HR_GEMM_F32, layer->steps * layer->batch,
                     hr_matrix_view(layer->input_size, 1, width, layer->input_size));
    hr_gemm_groups(&s->inputs, directions, 0, width * layer->input_size);
    HR_TRY(hr_pack_constant(binding, &s->inputs, node->inputs[HR_RNN_W]));
    const hr_packing biases = {.name = "recurrent biases",
                               .sources = {hr_node_input(node, HR_RNN_BIAS)},
                               .bytes = (size_t)(2 * directions * width) * sizeof(float),
                               .detail = &directions,
                               .detail_size = sizeof directions,
                               .fill = pack_biases,
                               .argument = s};
    if (biases.sources[0]) {
        HR_TRY(hr_binding_pack(binding, &biases, (const void **)&s->inputs.whole.strip.head.bias));
        s->state_biases = s->inputs.whole.strip.head.bias + directions * width;
    }
    hr_plan_gemm(&s->inputs);
    s->sequence_parts =
        hr_clamp(hr_threads_for(directions * layer->steps * step_cost(s)) / directions, 1,
                 hr_ceil_div(layer->batch, FEWEST_SEQUENCES));
    s->splits_steps =
        hr_threads_for(directions * step_cost(s) / BARRIER_COST) > directions * s->sequence_parts;
    s->joined_gates = s->splits_steps || layer->cell == HR_CELL_GRU ? 1 : layer->gates;
    const int64_t columns = s->joined_gates * size;
    hr_describe_gemm(&s->gates, HR_GEMM_F32, layer->batch, hr_matrix_view(size, 1, columns, size));
    hr_gemm_groups(&s->gates, directions * width / columns, 0, columns * size);
    HR_TRY(hr_pack_constant(binding, &s->gates, node->inputs[HR_RNN_R]));
    binding->scratch_bytes =
        s->inputs.scratch_bytes +
        (size_t)(directions * layer->batch * (layer->steps * width + WORK_MATRICES * size)) *
            sizeof(float);
    return HR_OK;
}

static hr_rows work_of(const state *s, int64_t direction, int64_t matrix, hr_region r) {
    const int64_t size = s->layer.hidden_size;
    return (hr_rows){
        s->work + ((direction * WORK_MATRICES + matrix) * s->layer.batch + r.row) * size + r.column,
        size, 1};
}

static int64_t length_of(const state *s, int64_t sequence) {
    const hr_tensor *lengths = input_of(s, HR_RNN_LENGTHS);
    return lengths ? hr_tensor_int(lengths, sequence) : s->layer.steps;
}

/* Copies, or zeroes where there is no source. */
static void set_floats(float *to, const float *from, int64_t count) {
    if (!to) return;
    if (from)
        memcpy(to, from, (size_t)count * sizeof(float));
    else
        memset(to, 0, (size_t)count * sizeof(float));
}

/* The place of a state in the inputs and outputs that hold one for each direction and sequence. */
static int64_t state_offset(const hr_recurrent *layer, int64_t direction, int64_t sequence) {
    return layer->hidden_size * (layer->is_batch_major ? sequence * layer->directions + direction
                                                       : direction * layer->batch + sequence);
}

/* Adds R times `x` to the sums of one gate, and those joined to it. */
static void multiply_gate(const state *s, int64_t direction, int64_t gate, hr_rows x, hr_rows sums,
                          bool accumulates, bool is_backwards, hr_region r) {
    const int64_t index = direction * s->layer.gates + gate;
    hr_gemm_block block =
        hr_dense_block(&s->gates.whole.b, x.data, x.pitch, r.rows, sums.data, sums.pitch);
    block.b.data += (size_t)(index / s->joined_gates) * hr_weights_bytes(s->gates.simd, &block.b);
    block.column = r.column;
    block.columns = r.columns * s->joined_gates;
    if (accumulates) hr_accumulate(&block.strip);
    if (s->state_biases)
        block.strip.head.bias = s->state_biases + index * s->layer.hidden_size + r.column;
    if (!is_backwards) hr_multiply(s->gates.simd, &block);
    /* Weights that overflow the cache are then met again where the step before left them. */
    for (int64_t end = block.columns, at; is_backwards && end > 0; end = at) {
        hr_gemm_block part = block;
        at = (end - 1) / block.b.panel * block.b.panel;
        part.column += at;
        part.columns = end - at;
        part.strip.c += at;
        part.strip.head = hr_move_head(block.strip.head, 0, at);
        hr_multiply(s->gates.simd, &part);
    }
}

static int half_steps(const hr_recurrent *layer) {
    return layer->cell == HR_CELL_GRU && !layer->linear_before_reset ? 2 : 1;
}

/* Takes some units of some sequences, which are all inside their lengths, a step on. A GRU that
 * resets first needs all units of one half before the other. */
static void advance(const state *s, int64_t direction, int64_t step, int64_t time, int half,
                    hr_region r) {
    const hr_recurrent *layer = &s->layer;
    const int64_t size = layer->hidden_size, width = layer->gates * size,
                  row_size = layer->directions * width,
                  row = layer->is_batch_major ? r.row * layer->steps + time
                                              : time * layer->batch + r.row;
    const hr_tensor *peepholes = input_of(s, HR_RNN_PEEPHOLES);
    const hr_region all_units = {r.row, r.rows};
    const hr_cell_block cell = {
        s->gates.simd,
        layer,
        layer->functions[direction],
        r.rows,
        r.columns,
        .gates = {s->sums + row * row_size + direction * width + r.column,
                  layer->is_batch_major ? layer->steps * row_size : row_size, 1},
        .before = work_of(s, direction, step % 2, r),
        .hidden = work_of(s, direction, !(step % 2), r),
        .cell = work_of(s, direction, CELL, r),
        .spare = work_of(s, direction, SPARE, r),
        .peepholes = peepholes ? (float *)peepholes->data + 3 * direction * size + r.column : NULL};
    const hr_rows before = work_of(s, direction, step % 2, all_units);
    const bool is_gru = layer->cell == HR_CELL_GRU,
               is_backwards = step % 2 &&
                              r.columns * width * (int64_t)sizeof(float) > s->gates.simd->caches.l2;
    for (int gate = 0; half == 0 && gate < layer->gates - is_gru; gate += s->joined_gates)
        multiply_gate(s, direction, gate, before, hr_gate(&cell, gate), true, is_backwards, r);
    if (is_gru && layer->linear_before_reset)
        multiply_gate(s, direction, 2, before, cell.spare, false, is_backwards, r);
    if (half == 1)
        multiply_gate(s, direction, 2, work_of(s, direction, SPARE, all_units), hr_gate(&cell, 2),
                      true, is_backwards, r);
    if (is_gru && half == 0) hr_open_gru(&cell);
    if (half + 1 == half_steps(layer)) hr_update_cell(&cell);
}

/* In reverse, a short sequence waits for its last element. */
static void run_step(const state *s, int64_t direction, int64_t step, int half, hr_region r) {
    const hr_recurrent *layer = &s->layer;
    const int64_t time = direction == 1 || layer->direction == HR_REVERSE ? layer->steps - 1 - step
                                                                          : step,
                  end = r.row + r.rows, states = layer->directions * layer->hidden_size;
    for (; r.row < end; r.row += r.rows) {
        const bool is_inside = time < length_of(s, r.row);
        for (r.rows = 1;
             r.row + r.rows < end && (time < length_of(s, r.row + r.rows)) == is_inside;)
            r.rows++;
        if (is_inside) advance(s, direction, step, time, half, r);
        for (int64_t i = r.row; half + 1 == half_steps(layer) && i < r.row + r.rows; i++) {
            const hr_region one = {i, 1, r.column};
            float *hidden = work_of(s, direction, !(step % 2), one).data;
            const int64_t at =
                layer->is_batch_major
                    ? (i * layer->steps + time) * states + direction * layer->hidden_size
                    : time * layer->batch * states + state_offset(layer, direction, i);
            if (!is_inside)
                set_floats(hidden, work_of(s, direction, step % 2, one).data, r.columns);
            set_floats((float *)s->binding->out[0]->data + at + r.column, is_inside ? hidden : NULL,
                       r.columns);
        }
    }
}

static void run_sequences(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_recurrent *layer = &s->layer;
    for (int64_t task = begin; task < end; task++) {
        const int64_t part = task % s->sequence_parts,
                      first = layer->batch * part / s->sequence_parts;
        const hr_region r = {first, layer->batch * (part + 1) / s->sequence_parts - first, 0,
                             layer->hidden_size};
        for (int64_t step = 0; step < layer->steps; step++)
            for (int half = 0; half < half_steps(layer); half++)
                run_step(s, task / s->sequence_parts, step, half, r);
    }
}

typedef struct moment {
    const state *s;
    int64_t step, panels;
    int half;
} moment;

static void run_units(void *argument, int64_t begin, int64_t end, int thread) {
    const moment *m = argument;
    const int64_t panel = m->s->gates.whole.b.panel;
    for (int64_t task = begin, count; task < end; task += count) {
        const int64_t column = task % m->panels * panel;
        count = hr_min(end - task, m->panels - task % m->panels);
        run_step(m->s, task / m->panels, m->step, m->half,
                 (hr_region){0, m->s->layer.batch, column,
                             hr_min(count * panel, m->s->layer.hidden_size - column)});
    }
}

/* Between the hidden and cell states and their inputs or outputs. */
static void move_states(const state *s, bool is_end) {
    const hr_recurrent *layer = &s->layer;
    for (int k = 0; k < (is_end ? s->binding->step->output_count - 1 : 2); k++) {
        const hr_tensor *tensor =
            is_end ? s->binding->out[1 + k] : input_of(s, HR_RNN_INITIAL_H + k);
        for (int64_t i = 0; i < layer->directions * layer->batch; i++) {
            const int64_t direction = i / layer->batch, sequence = i % layer->batch;
            float *own = work_of(s, direction, k ? CELL : is_end * (layer->steps % 2),
                                 (hr_region){sequence})
                             .data,
                  *outer = tensor ? (float *)tensor->data + state_offset(layer, direction, sequence)
                                  : NULL;
            set_floats(is_end ? outer : own,
                       !is_end                  ? outer
                       : length_of(s, sequence) ? own
                                                : NULL,
                       layer->hidden_size);
        }
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_recurrent *layer = &s->layer;
    HR_TRY(hr_recurrent_check_lengths(layer, input_of(s, HR_RNN_LENGTHS)));
    s->sums = (float *)((char *)binding->scratch + s->inputs.scratch_bytes);
    s->work = s->sums + s->inputs.rows * s->inputs.whole.strip.c_pitch;
    hr_run_gemm(&s->inputs, binding->in[0]->data, NULL, s->sums, binding->scratch);
    move_states(s, false);
    moment m = {s, 0, hr_ceil_div(layer->hidden_size, s->gates.whole.b.panel)};
    for (; s->splits_steps && m.step < layer->steps; m.step++)
        for (m.half = 0; m.half < half_steps(layer); m.half++)
            hr_parallel_for(layer->directions * m.panels,
                            step_cost(s) / BARRIER_COST / m.panels + 1, run_units, &m);
    if (!s->splits_steps)
        hr_parallel_for(layer->directions * s->sequence_parts,
                        layer->steps * step_cost(s) / s->sequence_parts + 1, run_sequences, s);
    move_states(s, true);
    return HR_OK;
}

const hr_kernel hr_simd_recurrent_kernel = {
    .name = "simd_recurrent",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"LSTM", "GRU", "RNN", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .reshape = reshape,
    .run = run,
};
