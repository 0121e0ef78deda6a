/* A change of layout. */
#include "kernels/simd/simd.h"

static hr_status reshape(hr_binding *binding) {
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    hr_simd_copy(binding->out[0], binding->in[0]);
    return HR_OK;
}

const hr_kernel hr_simd_reorder_kernel = {
    .name = "simd_reorder",
    .provider = HR_PROVIDER_SIMD,
    .reshape = reshape,
    .run = run,
};
