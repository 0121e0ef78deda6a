/* DynamicQuantizeLinear in any unblocked layout: one pass for the range, and one for the bytes. */
#include "kernels/plain.h"
#include "kernels/simd/integer/kernels.h"

enum { BLOCK = 1024 };

typedef struct job {
    const hr_integer_microkernels *microkernels;
    const float *x;
    uint8_t *y;
    int64_t count;
    hr_extremes *extremes; /* by thread */
    hr_quantization grid;
} job;

static hr_status reshape(hr_binding *binding) {
    binding->scratch_bytes = (size_t)hr_thread_count() * sizeof(hr_extremes);
    return HR_OK;
}

static void measure(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    j->extremes[thread] = j->microkernels->extremes(j->x + begin * BLOCK,
                                                    hr_min(end * BLOCK, j->count) - begin * BLOCK);
}

static void quantize(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    j->microkernels->quantize(j->y + begin * BLOCK, j->x + begin * BLOCK,
                              hr_min(end * BLOCK, j->count) - begin * BLOCK, &j->grid);
}

static hr_status run(const hr_binding *binding) {
    job j = {.microkernels = hr_cpu_descriptor()->integer,
             .x = binding->in[0]->data,
             .y = binding->out[0]->data,
             .count = hr_shape_count(&binding->in[0]->shape),
             .extremes = memset(binding->scratch, 0, binding->scratch_bytes)};
    hr_parallel_for(hr_ceil_div(j.count, BLOCK), BLOCK, measure, &j);
    hr_extremes all = {0};
    for (size_t i = 0; i < binding->scratch_bytes / sizeof all; i++) {
        if (j.extremes[i].low < all.low || isnan(j.extremes[i].low)) all.low = j.extremes[i].low;
        all.high = fmaxf(all.high, j.extremes[i].high);
    }
    hr_uniform_grid grid = hr_dynamic_grid(all.low, all.high);
    j.grid = hr_quantization_for(HR_U8, grid);
    hr_parallel_for(hr_ceil_div(j.count, BLOCK), BLOCK, quantize, &j);
    hr_give_dynamic_grid(grid, binding->out, binding->step->output_count);
    return HR_OK;
}

const hr_kernel hr_integer_dynamic_kernel = {
    .name = "simd_dynamic_quantize",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"DynamicQuantizeLinear", NULL},
    .accepts = hr_accept_any,
    .lay_out = hr_lay_out_flat,
    .reshape = reshape,
    .run = run,
};
