/* Activations as data, for passes and fast kernels: one function of x with two parameters. */
#ifndef HR_OPS_ACTIVATION_H
#define HR_OPS_ACTIVATION_H

#include "graph/graph.h"

typedef enum hr_activation_kind {
    HR_ACT_RELU,
    HR_ACT_LEAKY_RELU, /* x, or alpha x below 0 */
    HR_ACT_CLIP,       /* between alpha and beta, which may be infinite */
    HR_ACT_SIGMOID,
    HR_ACT_HARD_SIGMOID, /* alpha x + beta, between 0 and 1 */
    HR_ACT_HARD_SWISH,   /* x times the hard sigmoid */
    HR_ACT_SWISH,        /* x sigmoid(alpha x) */
    HR_ACT_TANH,
    HR_ACT_GELU_ERF,
    HR_ACT_GELU_TANH,
    HR_ACT_ELU, /* x, or alpha (exp(x) - 1) below 0 */
    HR_ACT_SOFTPLUS,
    HR_ACT_MISH,
    HR_ACT_EXP,
    HR_ACT_LOG,
    HR_ACT_SQRT,
    HR_ACT_SQUARE,
    HR_ACT_RECIPROCAL,
    HR_ACT_ERF,
    HR_ACT_ABS,
    HR_ACT_LINEAR, /* alpha x + beta */
    HR_ACT_ROUND,
    HR_ACT_SIN,
    HR_ACT_COS,
    /* From here on, gradients are made of other operators, and not of ActivationGrad. */
    HR_ACT_CUBE,
    HR_ACT_INVERSE_SQRT,
    HR_ACT_SOFTSIGN,
    HR_ACT_SELU, /* beta times ELU */
    HR_ACT_CELU,
    HR_ACT_ATAN,
    HR_ACT_ASIN,
    HR_ACT_ACOS,
    HR_ACT_FLOOR,
    HR_ACT_CEIL,
    HR_ACT_SIGN,
    HR_ACT_THRESHOLDED_RELU,
    HR_ACT_COUNT
} hr_activation_kind;

enum { HR_ACT_WITH_SLOPES = HR_ACT_CUBE };

typedef struct hr_activation {
    hr_activation_kind kind;
    float alpha, beta;
} hr_activation;

/* Whether the node is such a function of its input 0, with the same shape. That includes Clip with
 * constant bounds, Neg, Mul(x, x), and Pow with the usual exponents. */
bool hr_activation_of(const hr_node *node, hr_activation *out_activation);

#endif
