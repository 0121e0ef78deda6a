/* Epilogues on oneDNN. */
#ifndef HR_KERNELS_ONEDNN_POST_OPS_H
#define HR_KERNELS_ONEDNN_POST_OPS_H

#include "kernels/onednn/elementwise.h"

/* The filter for hr_epilogue_claim. */
bool hr_dnnl_takes_post_op(const hr_post_op *op);

typedef struct hr_dnnl_chain {
    int count;
    hr_post_op ops[HR_DNNL_POST_OPS];
    int channel_axis;     /* of output 0 */
    int own_channel_axis; /* of the job's result, which may have other dimensions */
} hr_dnnl_chain;

/* Appends an epilogue, and takes its channel axis for both. */
void hr_dnnl_chain_extend(hr_dnnl_chain *chain, const hr_epilogue *epilogue);

/* One element per channel of the job's result, or one in all, at the rank of that result. */
hr_dnnl_tensor hr_dnnl_per_channel(const hr_dnnl_tensor *result, int channel_axis, int64_t count);

/* Submits a job whose last operand is output 0, and applies the chain to that: as post-ops as far
 * as oneDNN stays fast and keeps NaN, and in further passes from there on. */
hr_status hr_dnnl_submit_chain(hr_dnnl_job *job, const hr_dnnl_chain *chain);

#endif
