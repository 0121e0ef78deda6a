/* Sum, of terms that have the shape of the result. That is the last operand of the problem. */
#include "kernels/onednn/elementwise.h"

static dnnl_status_t describe(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    int count = (int)r->problem->operand_count - 1;
    float scales[HR_DNNL_OPERANDS] = {0};
    for (int i = 0; i < count; i++) scales[i] = r->problem->operands[i].scale;
    return hr_dnnl.sum_primitive_desc_create(out, r->engine, r->descriptors[count], count, scales,
                                             (const const_dnnl_memory_desc_t *)r->descriptors,
                                             r->attributes);
}

hr_status hr_dnnl_apply_sum(hr_binding *binding, const hr_dnnl_place *terms, const double *scales,
                            int count, int result) {
    hr_dnnl_tensor vector = hr_dnnl_flat(binding->out[result]);
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe, (double)vector.dims[0] * count);
    for (int i = 0; i < count; i++)
        hr_dnnl_add(&job, DNNL_ARG_MULTIPLE_SRC + i, 0, terms[i], vector)->scale =
            scales ? (float)scales[i] : 1;
    hr_dnnl_add(&job, DNNL_ARG_DST, HR_DNNL_WRITTEN, hr_dnnl_output(result), vector);
    return hr_dnnl_submit(&job);
}

/* oneDNN overwrites the result with the first term before it reads the others. */
static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    step->in_place = 1;
    for (int i = 0; i < node->input_count; i++) {
        if (!hr_dnnl_may_be_full(node->inputs[i], node->outputs[0]))
            return hr_step_decline(step, "a term is broadcast or empty");
        if (i > 0 && node->inputs[i] == node->inputs[0]) step->in_place = 0;
    }
    return hr_dnnl_accepts_many(step);
}

static hr_status reshape(hr_binding *binding) {
    const hr_step *step = binding->step;
    hr_dnnl_place terms[HR_DNNL_OPERANDS];
    for (int i = 0; i < step->input_count; i++) {
        if (!hr_shape_equal(&binding->in[i]->shape, &binding->out[0]->shape))
            return hr_fail(HR_UNSUPPORTED, "a term is broadcast");
        terms[i] = hr_dnnl_input(i);
    }
    const double *scales;
    if (!hr_attr_floats(step->nodes[0], "scales", &scales)) scales = NULL;
    return hr_dnnl_apply_sum(binding, terms, scales, step->input_count, 0);
}

const hr_kernel hr_dnnl_sum = {
    HR_DNNL_KERNEL("sum"), .ops = (const char *const[]){"Sum", NULL},
    .accepts = accepts,    .lay_out = hr_dnnl_keep_format,
    .reshape = reshape,    .run = hr_dnnl_run,
};
