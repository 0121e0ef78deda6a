/* The configuration of RNN, GRU and LSTM. */
#ifndef HR_OPS_SIGNAL_RECURRENT_H
#define HR_OPS_SIGNAL_RECURRENT_H

#include "graph/graph.h"

/* The inputs. */
enum {
    HR_RNN_X,
    HR_RNN_W,
    HR_RNN_R,
    HR_RNN_BIAS,
    HR_RNN_LENGTHS,
    HR_RNN_INITIAL_H,
    HR_RNN_INITIAL_C,
    HR_RNN_PEEPHOLES
};

/* The gates lie in the weights as z, r, h in a GRU, and as i, o, f, c in an LSTM. */
typedef enum hr_cell { HR_CELL_RNN, HR_CELL_GRU, HR_CELL_LSTM } hr_cell;
typedef enum hr_direction { HR_FORWARD, HR_REVERSE, HR_BIDIRECTIONAL } hr_direction;

typedef enum hr_gate_kind {
    HR_GATE_SIGMOID,
    HR_GATE_TANH,
    HR_GATE_RELU,
    HR_GATE_AFFINE,
    HR_GATE_LEAKY_RELU,
    HR_GATE_THRESHOLDED_RELU,
    HR_GATE_SCALED_TANH,
    HR_GATE_HARD_SIGMOID,
    HR_GATE_ELU,
    HR_GATE_SOFTSIGN,
    HR_GATE_SOFTPLUS
} hr_gate_kind;

typedef struct hr_gate_function {
    hr_gate_kind kind;
    double alpha, beta;
} hr_gate_function;

typedef struct hr_recurrent {
    hr_cell cell;
    hr_direction direction;
    int gates, directions;
    int64_t steps, batch, input_size, hidden_size; /* may be unknown before a run */
    bool is_batch_major;                           /* the attribute "layout" */
    bool linear_before_reset, couples_input_forget;
    double clip; /* of the gates' sums, but not of an LSTM's cell state; infinite for none */
    bool has_default_activations;
    hr_gate_function functions[2][3]; /* by direction: f, g and h */
} hr_recurrent;

/* Reads the node's attributes, and its sizes from the shapes of X and R, which have rank 3. */
hr_status hr_recurrent_of(const hr_node *node, const hr_shape *x, const hr_shape *r,
                          hr_recurrent *out_layer);

/* Checks the data of sequence_lens, which may be NULL. Past its length, a sequence keeps its state
 * and has zeros in Y; one of length 0 ends with a state of zeros. */
hr_status hr_recurrent_check_lengths(const hr_recurrent *layer, const hr_tensor *lengths);

#endif
