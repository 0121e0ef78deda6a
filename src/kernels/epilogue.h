/* Epilogues: the elementwise nodes that a kernel applies to its result before storing it. */
#ifndef HR_KERNELS_EPILOGUE_H
#define HR_KERNELS_EPILOGUE_H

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

enum { HR_EPILOGUE_OPS = 8 };

typedef struct hr_epilogue {
    int count;
    int channel_axis;
    hr_post_op ops[HR_EPILOGUE_OPS];
} hr_epilogue;

/* HR_POST_ACTIVATION for a node that is none of the binary kinds. */
hr_post_kind hr_binary_kind_of(const hr_node *node);
/* Describes an elementwise node as something done to `result`, one of its inputs. It leaves the
 * span and the port unset. */
bool hr_post_op_of(const hr_node *node, const hr_value *result, hr_post_op *out_op);

/* Whether the kernel can apply an operation. */
typedef bool hr_post_op_filter(const hr_post_op *op);

/* For `accepts`: adds to the step the chain of nodes that follows its result, and their operands as
 * ports. A NULL filter takes all. */
void hr_epilogue_claim(hr_step *step, int channel_axis, hr_post_op_filter *filter,
                       hr_epilogue *out_epilogue);

/* For `lay_out`, after output 0 has its format: full operands take that, and others are
 * row-major. */
void hr_epilogue_lay_out(hr_step *step, const hr_epilogue *epilogue);

/* For `reshape`: fails with HR_UNSUPPORTED if an operand turns out to enlarge the result. */
hr_status hr_epilogue_check(const hr_binding *binding, const hr_epilogue *epilogue);

/* The same, given the result's shape before and after the epilogue. */
hr_status hr_epilogue_check_shapes(const hr_shape *before, const hr_shape *after);

/* With bound shapes this tells whether an operand that seemed full is a broadcast after all. */
hr_span hr_span_of(const hr_shape *operand, const hr_shape *result, int channel_axis);

#endif
