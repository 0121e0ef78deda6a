/* Einsum's equation, and its lowering to matrix products. */
#ifndef HR_OPS_SIGNAL_EINSUM_H
#define HR_OPS_SIGNAL_EINSUM_H

#include "graph/graph.h"

enum { HR_EINSUM_OPERANDS = 32, HR_EINSUM_LABELS = 64 };

/* Bit i is label i. */
typedef uint64_t hr_labels;

/* The label of each axis of one tensor. */
typedef struct hr_einsum_term {
    int rank;
    uint8_t labels[HR_MAX_RANK];
} hr_einsum_term;

/* Each axis of an ellipsis is a label too. Output axis i has label i. */
typedef struct hr_einsum {
    int operand_count;
    hr_einsum_term terms[HR_EINSUM_OPERANDS];
    int64_t sizes[HR_EINSUM_LABELS]; /* after broadcasting; may be unknown before a run */
    hr_shape output;
} hr_einsum;

/* Parses the equation and checks it against the shapes of the node's inputs. */
hr_status hr_einsum_of(const hr_node *node, const hr_tensor *const *inputs, hr_einsum *out_einsum);

/* The labels of the output, and of the operands from `first` on. */
hr_labels hr_einsum_needed(const hr_einsum *einsum, int first);

static inline hr_labels hr_label(int label) {
    return (hr_labels)1 << label;
}

/* The lowest label of a set that is not empty. */
static inline int hr_first_label(hr_labels labels) {
    return __builtin_ctzll(labels);
}

hr_labels hr_einsum_term_labels(const hr_einsum_term *term);
/* Appends labels in rising order. They must fit. */
void hr_einsum_term_append(hr_einsum_term *term, hr_labels labels);

/* Emits an Einsum node of floats as Transpose, Reshape, ReduceSum, Mul and MatMul, and returns the
 * result. Returns NULL, having emitted nothing, where a rank is unknown, an operand repeats a label
 * or a summed label is known to broadcast. */
hr_value *hr_emit_einsum(hr_emitter *e, const hr_node *node);

#endif
