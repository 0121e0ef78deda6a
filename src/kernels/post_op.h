/* An elementwise node as something done to another's result, for kernels that fuse it. */
#ifndef HR_KERNELS_POST_OP_H
#define HR_KERNELS_POST_OP_H

#include "graph/kernel.h"
#include "ops/activation.h"

typedef enum hr_post_kind {
    HR_POST_ACTIVATION, /* arithmetic with a constant scalar is one too: linear, or a clip */
    HR_POST_ADD,
    HR_POST_SUB,
    HR_POST_MUL,
    HR_POST_DIV,
    HR_POST_MIN,
    HR_POST_MAX,
    HR_POST_PRELU
} hr_post_kind;

/* How an operand covers the result. */
typedef enum hr_span {
    HR_SPAN_CHANNEL,  /* one element per channel, and size 1 on every other axis */
    HR_SPAN_FULL,     /* the same shape; before a run, as far as can be told */
    HR_SPAN_BROADCAST /* any other */
} hr_span;

typedef struct hr_post_op {
    hr_post_kind kind;
    hr_activation activation;
    /* The rest is for binary kinds. The operand has the result's type, and at most its rank. */
    hr_value *operand;
    hr_span span;
    bool is_reversed; /* operand - result, or operand / result */
    int port;         /* of the operand among the step's inputs */
} hr_post_op;

/* HR_POST_ACTIVATION for a node that is none of the binary kinds. */
hr_post_kind hr_binary_kind_of(const hr_node *node);
/* Describes an elementwise node as something done to `result`, one of its inputs. It leaves the
 * span and the port unset. */
bool hr_post_op_of(const hr_node *node, const hr_value *result, hr_post_op *out_op);

/* Fails with HR_UNSUPPORTED if an operand turns out to enlarge the result. */
hr_status hr_epilogue_check_shapes(const hr_shape *before, const hr_shape *after);

/* With bound shapes this tells whether an operand that seemed full is a broadcast after all. */
hr_span hr_span_of(const hr_shape *operand, const hr_shape *result, int channel_axis);

#endif
