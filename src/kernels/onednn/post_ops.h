/* The elementwise nodes that follow a primitive, as a chain of oneDNN's post-ops. */
#ifndef HR_KERNELS_ONEDNN_POST_OPS_H
#define HR_KERNELS_ONEDNN_POST_OPS_H

#include "kernels/onednn/elementwise.h"

typedef struct hr_dnnl_chain {
    int count;
    hr_post_op ops[HR_DNNL_POST_OPS];
    int channel_axis;     /* of output 0 */
    int own_channel_axis; /* of the job's result, which may have other dimensions */
} hr_dnnl_chain;

/* For `accepts`: adds to the step the nodes that follow its result, and their operands as ports. */
void hr_dnnl_chain_claim(hr_step *step, int channel_axis, hr_dnnl_chain *out_chain);
/* For `lay_out`, after output 0 has its format: full operands take that, others are row-major. */
void hr_dnnl_chain_lay_out(hr_step *step, const hr_dnnl_chain *chain);
/* For `reshape`: fails with HR_UNSUPPORTED if an operand turns out to enlarge the result. */
hr_status hr_dnnl_chain_check(const hr_binding *binding, const hr_dnnl_chain *chain);

/* One element per channel of the job's result, or one in all, at the rank of that result. */
hr_dnnl_tensor hr_dnnl_per_channel(const hr_dnnl_tensor *result, int channel_axis, int64_t count);

/* Submits a job whose last operand is output 0, and applies the chain to that: as post-ops as far
 * as oneDNN stays fast and keeps NaN, and in further passes from there on. */
hr_status hr_dnnl_submit_chain(hr_dnnl_job *job, const hr_dnnl_chain *chain);

#endif
