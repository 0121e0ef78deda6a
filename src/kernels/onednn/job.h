/* What a kernel's `reshape` does: it starts a job, names its operands as they lie in memory, and
 * submits it. That adds to the sequence the primitive, and any reorders that oneDNN needs round
 * it. */
#ifndef HR_KERNELS_ONEDNN_JOB_H
#define HR_KERNELS_ONEDNN_JOB_H

#include "kernels/onednn/sequence.h"

enum hr_dnnl_role {
    HR_DNNL_WRITTEN = 1 << 0,
    HR_DNNL_WEIGHTS = 1 << 1,    /* the primitive may choose the layout */
    HR_DNNL_ACTIVATION = 1 << 2, /* goes through the stand-in layout if its own is slow */
    HR_DNNL_AS_F32 = 1 << 3      /* the primitive takes no other type here */
};

typedef struct hr_dnnl_operand {
    int argument;
    unsigned roles;
    hr_dnnl_place place;
    hr_dnnl_tensor tensor;
    const hr_value *constant; /* weights that are packed once, and so need no place */
    float scale;
} hr_dnnl_operand;

typedef struct hr_dnnl_job {
    hr_binding *binding;
    hr_layout stand_in;           /* channels-last unless changed */
    bool needs_stand_in;          /* the primitive is not to be trusted with other layouts */
    bool takes_reference_at_last; /* where our own reference kernel would be slower still */
    /* Set by submitting a primitive that writes one; to be copied to the job that reads it. */
    hr_dnnl_slot workspace;
    int operand_count;
    hr_dnnl_operand operands[HR_DNNL_OPERANDS];
    hr_dnnl_problem problem; /* its operands are filled in from those above */
} hr_dnnl_job;

/* Arithmetic in registers is this much cheaper than an operation on an element in memory. */
enum { HR_DNNL_FLOPS_PER_COST = 16 };

/* `cost` is as for hr_threads_for. */
void hr_dnnl_start(hr_dnnl_job *job, hr_binding *binding, hr_dnnl_describer *describe, double cost);

hr_dnnl_operand *hr_dnnl_add(hr_dnnl_job *job, int argument, unsigned roles, hr_dnnl_place place,
                             hr_dnnl_tensor tensor);
/* An activation that is an input or output of the step, in the shape and format of that port. */
hr_dnnl_operand *hr_dnnl_add_port(hr_dnnl_job *job, int argument, hr_dnnl_place port);

/* The first job of a binding gives it the name of its implementation. After HR_UNSUPPORTED for
 * want of a fast primitive, the job may be changed and submitted again. */
hr_status hr_dnnl_submit(hr_dnnl_job *job);

#endif
