/* Running a formula over tensors of any strides and types, with broadcasting. */
#ifndef HR_OPS_MATH_ELEMENTWISE_H
#define HR_OPS_MATH_ELEMENTWISE_H

#include "ops/common/typed.h"
#include "ops/math/formula.h"
#include "ops/rules.h"
#include "tensor/walk.h"

enum {
    /* The flags of a record whose kernel is hr_elementwise_run. */
    HR_PER_ELEMENT = HR_OP_ELEMENTWISE | HR_OP_TAKES_HALF,
    HR_ELEMENTWISE_INPUTS = HR_WALK_OPERANDS - 1
};

typedef struct hr_elementwise {
    hr_formula formula;
    /* The formula's type. Operands of another are converted, unless the formula wants bool. */
    hr_dtype dtype;
    const hr_tensor *out; /* may be any input that has its shape and layout */
    int in_count;
    const hr_tensor *in[HR_ELEMENTWISE_INPUTS];
    /* p and q; if chained, p and then the q of each further input. */
    double parameters[HR_ELEMENTWISE_INPUTS];
    bool is_chained; /* a formula of two inputs is applied from left to right */
} hr_elementwise;

void hr_elementwise_run(const hr_elementwise *job);

/* The job that applies `formula` to a call's first `in_count` inputs, in the type of the last. */
hr_elementwise hr_elementwise_of(const hr_call *call, hr_formula formula, int in_count);

/* For shape rules: output 0 has this type, and the shape to which the inputs broadcast. */
hr_status hr_infer_broadcast(hr_call *call, hr_dtype dtype);

/* Joins any number of inputs with HR_FN_MIN, HR_FN_MAX or HR_FN_SCALED_ADD. */
typedef struct hr_chain {
    hr_elementwise job;
    const hr_tensor *out;
    hr_tensor partial; /* in the scratch, so that an input that is also the output lasts */
} hr_chain;

size_t hr_chain_scratch_bytes(int in_count, const hr_tensor *out);
void hr_chain_begin(hr_chain *chain, hr_formula formula, const hr_tensor *out, void *scratch);
/* The input must last until the end. Only a sum has a use for `scale`. */
void hr_chain_add(hr_chain *chain, const hr_tensor *input, double scale);
/* After one input or more. */
void hr_chain_end(hr_chain *chain);

#endif
