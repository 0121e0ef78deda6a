/* Unbroadcast, where the axes to sum over are next to each other in memory. */
#include "kernels/simd/training/training.h"

/* The input is [outer][length][inner] in memory. */
typedef struct state {
    const hr_binding *binding;
    int64_t outer, length, inner;
} state;

static bool accepts(hr_step *step) {
    if (!hr_simd_takes_images(step)) return false;
    hr_add_ports(step, step->nodes[0], 1);
    return true;
}

static void lay_out(hr_step *step) {
    hr_step_port *dy = &step->inputs[0], *dx = &step->outputs[0];
    if (dy->format.block) dy->format = HR_ROW_MAJOR_FORMAT;
    dx->format = hr_format_for_operand(dy->format, dy->value->tensor.shape.rank,
                                       dx->value->tensor.shape.rank);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_shape *wide = &binding->in[0]->shape, *narrow = &binding->out[0]->shape;
    *s = (state){binding, 1, 1, 1};
    for (int position = 0; position < wide->rank; position++) {
        int axis = hr_format_axis(binding->step->inputs[0].format, position),
            own = axis - (wide->rank - narrow->rank);
        bool is_summed = wide->dims[axis] > 1 && (own < 0 || narrow->dims[own] == 1);
        if (is_summed && s->inner > 1)
            return hr_fail(HR_UNSUPPORTED, "the summed axes are not one run in memory");
        if (is_summed)
            s->length *= wide->dims[axis];
        else if (s->length > 1)
            s->inner *= wide->dims[axis];
        else
            s->outer *= wide->dims[axis];
    }
    if (s->length > 1) {
        binding->scratch_bytes = hr_band_sum_bytes(s->inner);
        return HR_OK;
    }
    binding->view_offsets = hr_pool_alloc(binding->pool, 1, sizeof *binding->view_offsets);
    return binding->view_offsets ? HR_OK : HR_NO_MEMORY;
}

static void sum_matrices(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_simd *simd = hr_cpu_descriptor();
    for (int64_t i = begin; i < end; i++) {
        float *dy = hr_input_floats(s->binding, 0) + i * s->length * s->inner,
              *dx = (float *)s->binding->out[0]->data + i * s->inner;
        if (s->inner == 1)
            simd->fold_rows(HR_FOLD_SUM, dx, (hr_rows){dy}, NULL, 1, s->length, 1);
        else
            simd->fold_columns(HR_FOLD_SUM, dx, (hr_rows){dy, s->inner, 1}, NULL, s->length,
                               s->inner, 1);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    if (s->outer == 1 && s->inner > 1)
        hr_sum_columns(binding->out[0]->data, binding->in[0]->data, s->length, s->inner,
                       binding->scratch);
    else
        hr_parallel_for(s->outer, s->length * s->inner / 2 + 4, sum_matrices, s);
    return HR_OK;
}

const hr_kernel hr_simd_unbroadcast_kernel = {
    .name = "simd_unbroadcast",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Unbroadcast", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
