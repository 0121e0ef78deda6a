#include "kernels/simd/recurrent_cells.h"

static hr_activation_kind activation_of(hr_gate_kind kind) {
    static const hr_activation_kind kinds[] = {[HR_GATE_SIGMOID] = HR_ACT_SIGMOID,
                                               [HR_GATE_TANH] = HR_ACT_TANH,
                                               [HR_GATE_RELU] = HR_ACT_RELU,
                                               [HR_GATE_AFFINE] = HR_ACT_LINEAR,
                                               [HR_GATE_LEAKY_RELU] = HR_ACT_LEAKY_RELU,
                                               [HR_GATE_THRESHOLDED_RELU] = HR_ACT_COUNT,
                                               [HR_GATE_SCALED_TANH] = HR_ACT_COUNT,
                                               [HR_GATE_HARD_SIGMOID] = HR_ACT_HARD_SIGMOID,
                                               [HR_GATE_ELU] = HR_ACT_ELU,
                                               [HR_GATE_SOFTSIGN] = HR_ACT_SOFTSIGN,
                                               [HR_GATE_SOFTPLUS] = HR_ACT_SOFTPLUS};
    return kinds[kind];
}

bool hr_has_cell_functions(const hr_recurrent *layer) {
    for (int i = 0; i < 3 * layer->directions; i++)
        if (activation_of(layer->functions[i / 3][i % 3].kind) == HR_ACT_COUNT) return false;
    return true;
}

static void apply(const hr_cell_block *b, int function, hr_rows y, hr_rows x, int64_t columns) {
    const hr_gate_function *f = &b->functions[function];
    b->simd->activate((hr_activation){activation_of(f->kind), (float)f->alpha, (float)f->beta}, y,
                      x, b->rows, columns);
}

/* Clips and activates `count` gates from `first` on: at once, if they lie side by side. */
static void open_gates(const hr_cell_block *b, int function, int first, int count) {
    const int joined = b->units == b->layer->hidden_size ? count : 1;
    const float clip = (float)b->layer->clip;
    for (int gate = first; gate < first + count; gate += joined) {
        const hr_rows sums = hr_gate(b, gate);
        if (__builtin_isfinite(clip))
            b->simd->activate((hr_activation){HR_ACT_CLIP, -clip, clip}, sums, sums, b->rows,
                              joined * b->units);
        apply(b, function, sums, sums, joined * b->units);
    }
}

static void combine(const hr_cell_block *b, hr_post_kind kind, hr_rows y, hr_rows left,
                    hr_rows right) {
    b->simd->combine(kind, y, left, right, b->rows, b->units);
}

/* Overwrites `spare`. */
static void add_product(const hr_cell_block *b, hr_rows y, hr_rows left, hr_rows right) {
    combine(b, HR_POST_MUL, b->spare, left, right);
    combine(b, HR_POST_ADD, y, y, b->spare);
}

static void peep(const hr_cell_block *b, int gate) {
    add_product(b, hr_gate(b, gate), b->cell,
                (hr_rows){b->peepholes + gate * b->layer->hidden_size, 0, 1});
}

static void update_lstm(const hr_cell_block *b) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    for (int gate = INPUT; b->peepholes && gate <= FORGET; gate += FORGET) {
        peep(b, gate);
        open_gates(b, 0, gate, 1);
    }
    if (!b->peepholes) open_gates(b, 0, INPUT, 3);
    if (b->layer->couples_input_forget)
        b->simd->activate((hr_activation){HR_ACT_LINEAR, -1, 1}, hr_gate(b, FORGET),
                          hr_gate(b, INPUT), b->rows, b->units);
    open_gates(b, 1, CANDIDATE, 1);
    combine(b, HR_POST_MUL, b->cell, b->cell, hr_gate(b, FORGET));
    add_product(b, b->cell, hr_gate(b, INPUT), hr_gate(b, CANDIDATE));
    if (b->peepholes) {
        peep(b, OUTPUT);
        open_gates(b, 0, OUTPUT, 1);
    }
    apply(b, 2, b->hidden, b->cell, b->units);
    combine(b, HR_POST_MUL, b->hidden, b->hidden, hr_gate(b, OUTPUT));
}

enum { UPDATE, RESET, FRESH };

void hr_open_gru(const hr_cell_block *b) {
    open_gates(b, 0, UPDATE, 2);
    if (b->layer->linear_before_reset)
        add_product(b, hr_gate(b, FRESH), hr_gate(b, RESET), b->spare);
    else
        combine(b, HR_POST_MUL, b->spare, hr_gate(b, RESET), b->before);
}

/* Other threads may still be reading `spare`. */
static void update_gru(const hr_cell_block *b) {
    open_gates(b, 1, FRESH, 1);
    combine(b, HR_POST_SUB, b->hidden, b->before, hr_gate(b, FRESH));
    combine(b, HR_POST_MUL, b->hidden, b->hidden, hr_gate(b, UPDATE));
    combine(b, HR_POST_ADD, b->hidden, b->hidden, hr_gate(b, FRESH));
}

void hr_update_cell(const hr_cell_block *b) {
    if (b->layer->cell == HR_CELL_LSTM) {
        update_lstm(b);
    } else if (b->layer->cell == HR_CELL_GRU) {
        update_gru(b);
    } else {
        open_gates(b, 0, 0, 1);
        b->simd->activate((hr_activation){HR_ACT_LINEAR, 1, -0.0f}, b->hidden, b->gates, b->rows,
                          b->units);
    }
}
