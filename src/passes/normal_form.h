/* A normal form for elementwise functions of one variable:
 *
 *     addend(x) + factor(x) curve(argument(x))
 *
 * Two spellings with equal forms are the same function. Like terms are never combined, so no
 * cancellation, and no constant that guards against one, can vanish in a form. */
#ifndef HR_PASSES_NORMAL_FORM_H
#define HR_PASSES_NORMAL_FORM_H

#include "graph/graph.h"

#define HR_GELU_LINEAR 0.79788456080286535588 /* sqrt(2 / pi) */
#define HR_GELU_CUBIC 0.044715
#define HR_QUICK_GELU 1.702

enum { HR_HIGHEST_DEGREE = 3 };

typedef struct hr_polynomial {
    double at[HR_HIGHEST_DEGREE + 1]; /* by degree */
} hr_polynomial;

typedef enum hr_curve {
    HR_CURVE_NONE, /* the factor is 0 */
    HR_CURVE_ERF,
    HR_CURVE_TANH,
    HR_CURVE_SIGMOID,
    HR_CURVE_EXP,
    HR_CURVE_SOFTPLUS,
    HR_CURVE_TANH_OF_SOFTPLUS,
    HR_CURVE_CLIP
} hr_curve;

typedef struct hr_form {
    hr_polynomial addend, factor, argument;
    hr_curve curve;
    double low, high; /* of a clip */
    bool is_coarse;   /* a constant was restored from fewer digits than f32 has */
} hr_form;

hr_form hr_form_of_variable(void);
/* A rounding of one of the activations' constants, such as 1.4142, stands for that constant. */
hr_form hr_form_of_constant(double value);
/* Returns false where the node's result has no such form. */
bool hr_form_of_node(const hr_node *node, const hr_form *inputs, hr_form *out_form);

#endif
