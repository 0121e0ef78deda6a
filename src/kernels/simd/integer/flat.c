/* Kernels that see a tensor of any layout as one run: DynamicQuantizeLinear and LookUpBytes. */
#include "kernels/simd/integer/kernels.h"
#include "ops/quant/lookup.h"

enum { BLOCK = 1024 };

typedef struct job {
    const hr_integer_routines *routines;
    const float *x;
    uint8_t *y;
    int64_t count;
    hr_extremes *extremes; /* by thread */
    hr_grid grid;
} job;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    for (int i = 0; i < node->input_count; i++) hr_step_add_input(step, node->inputs[i]);
    return true;
}

static hr_status reshape_dynamic(hr_binding *binding) {
    binding->scratch_bytes = (size_t)hr_thread_count() * sizeof(hr_extremes);
    return HR_OK;
}

static void measure(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    j->extremes[thread] =
        j->routines->extremes(j->x + begin * BLOCK, hr_min(end * BLOCK, j->count) - begin * BLOCK);
}

static void quantise(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    j->routines->quantise(j->y + begin * BLOCK, j->x + begin * BLOCK,
                          hr_min(end * BLOCK, j->count) - begin * BLOCK, &j->grid);
}

static hr_status run_dynamic(const hr_binding *binding) {
    job j = {hr_simd_routines()->integer, binding->in[0]->data, binding->out[0]->data,
             hr_shape_count(&binding->in[0]->shape),
             memset(binding->scratch, 0, binding->scratch_bytes)};
    hr_parallel_for(hr_ceil_div(j.count, BLOCK), BLOCK, measure, &j);
    hr_extremes all = {0};
    for (size_t i = 0; i < binding->scratch_bytes / sizeof all; i++) {
        if (j.extremes[i].low < all.low || isnan(j.extremes[i].low)) all.low = j.extremes[i].low;
        all.high = fmaxf(all.high, j.extremes[i].high);
    }
    hr_uniform_grid grid = hr_dynamic_grid(all.low, all.high);
    j.grid = hr_grid_for(HR_U8, grid);
    hr_parallel_for(hr_ceil_div(j.count, BLOCK), BLOCK, quantise, &j);
    hr_give_dynamic_grid(grid, binding->out, binding->step->output_count);
    return HR_OK;
}

const hr_kernel hr_integer_dynamic_kernel = {"simd_dynamic_quantise",
                                             HR_PROVIDER_SIMD,
                                             (const char *const[]){"DynamicQuantizeLinear", NULL},
                                             .accepts = accepts,
                                             hr_lay_out_flat,
                                             reshape_dynamic,
                                             run_dynamic};

static void lay_out_lookup(hr_step *step) {
    hr_lay_out_flat(step);
    step->inputs[1].format = HR_ROW_MAJOR_FORMAT;
    step->in_place = 1;
}

static hr_status reshape_lookup(hr_binding *binding) {
    return HR_OK;
}

static hr_status run_lookup(const hr_binding *binding) {
    hr_look_up_bytes(binding->out[0], binding->in[0], binding->in[1]);
    return HR_OK;
}

const hr_kernel hr_integer_lookup_kernel = {"simd_integer_lookup",
                                            HR_PROVIDER_SIMD,
                                            (const char *const[]){"LookUpBytes", NULL},
                                            .accepts = accepts,
                                            lay_out_lookup,
                                            reshape_lookup,
                                            run_lookup};
