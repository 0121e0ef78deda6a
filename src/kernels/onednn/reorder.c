/* Copies between two formats, in a step without nodes. */
#include "kernels/onednn/kernels.h"
#include "kernels/onednn/onednn.h"

static bool accepts(hr_step *step) {
    if (!hr_dnnl_accepts_dtype(step, step->inputs[0].value->tensor.dtype)) return false;
    int rank = step->inputs[0].value->tensor.shape.rank;
    if (hr_dnnl_knows_format(step->inputs[0].format, rank) &&
        hr_dnnl_knows_format(step->outputs[0].format, rank))
        return true;
    return hr_step_decline(step, "oneDNN has no blocked layout of this rank");
}

static dnnl_status_t describe(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    return hr_dnnl.reorder_primitive_desc_create(out, hr_dnnl_argument(r, DNNL_ARG_FROM), r->engine,
                                                 hr_dnnl_argument(r, DNNL_ARG_TO), r->engine,
                                                 r->attributes);
}

static hr_status reshape(hr_binding *binding) {
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe, (double)hr_shape_count(&binding->out[0]->shape));
    hr_dnnl_add_port(&job, DNNL_ARG_FROM, hr_dnnl_input(0))->roles = 0;
    hr_dnnl_add_port(&job, DNNL_ARG_TO, hr_dnnl_output(0))->roles = HR_DNNL_WRITTEN;
    return hr_dnnl_submit(&job);
}

const hr_kernel hr_onednn_reorder_kernel = {
    HR_DNNL_KERNEL("reorder"),
    .accepts = accepts,
    .reshape = reshape,
    .run = hr_dnnl_run,
};
