/* Concat. The result is the last operand of the problem. */
#include "kernels/onednn/kernels.h"

static dnnl_status_t describe(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    int count = (int)r->problem->operand_count - 1;
    return hr_dnnl.concat_primitive_desc_create(
        out, r->engine, r->descriptors[count], count, r->problem->axis,
        (const const_dnnl_memory_desc_t *)r->descriptors, r->attributes);
}

static hr_status reshape(hr_binding *binding) {
    const hr_shape *shape = &binding->out[0]->shape;
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe, (double)hr_shape_count(shape));
    HR_TRY(hr_resolve_axis(hr_attr_int(binding->step->nodes[0], "axis", 0), shape->rank,
                           &job.problem.axis));
    job.problem.allows_reference = true; /* which is a generated reorder for each input */
    for (int i = 0; i < binding->step->input_count; i++)
        hr_dnnl_add_port(&job, DNNL_ARG_MULTIPLE_SRC + i, hr_dnnl_input(i));
    hr_dnnl_add_port(&job, DNNL_ARG_DST, hr_dnnl_output(0));
    return hr_dnnl_submit(&job);
}

const hr_kernel hr_dnnl_concat = {
    HR_DNNL_KERNEL("concat"),
    .ops = (const char *const[]){"Concat", NULL},
    .accepts = hr_dnnl_accepts_many,
    .lay_out = hr_dnnl_keep_format,
    .reshape = reshape,
    .run = hr_dnnl_run,
};
