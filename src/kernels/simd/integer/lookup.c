/* LookUpBytes in the layout that its input comes in. */
#include "ops/quant/lookup.h"
#include "kernels/plain.h"
#include "kernels/simd/integer/kernels.h"

static void lay_out(hr_step *step) {
    hr_lay_out_flat(step);
    step->inputs[1].format = HR_ROW_MAJOR_FORMAT;
    step->in_place = 1;
}

static hr_status reshape(hr_binding *binding) {
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    hr_look_up_bytes(binding->out[0], binding->in[0], binding->in[1]);
    return HR_OK;
}

const hr_kernel hr_integer_lookup_kernel = {
    .name = "simd_integer_lookup",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"LookUpBytes", NULL},
    .accepts = hr_accept_any,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
