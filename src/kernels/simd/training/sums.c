/* Sums over rows, and Unbroadcast, which is one. */
#include "kernels/simd/training/training.h"

enum { BAND = 256 };

typedef struct band_job {
    const hr_band_sum *sum;
    char *scratch;
} band_job;

/* The totals, and then the sums of one band. */
static size_t thread_bytes(int64_t width) {
    return hr_align((size_t)hr_round_up(width, 8) * (sizeof(double) + sizeof(float)));
}

static double *totals_of(const band_job *job, int thread) {
    return (double *)(job->scratch + thread_bytes(job->sum->width) * (size_t)thread);
}

size_t hr_band_sum_bytes(int64_t width) {
    return thread_bytes(width) * (size_t)hr_thread_count();
}

static void sum_share(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_band_sum *sum = ((const band_job *)argument)->sum;
    double *totals = totals_of(argument, thread);
    float *sums = (float *)(totals + hr_round_up(sum->width, 8));
    for (int64_t count; end > begin; end -= count) {
        count = hr_min(sum->band, end - begin);
        memset(sums, 0, (size_t)sum->width * sizeof *sums);
        sum->function(sum->argument, end - count, count, sums);
        for (int64_t i = 0; i < sum->width; i++) totals[i] += sums[i];
    }
}

const double *hr_sum_bands(const hr_band_sum *sum, void *scratch) {
    band_job job = {sum, scratch};
    int threads = hr_thread_count();
    for (int thread = 0; thread < threads; thread++)
        memset(totals_of(&job, thread), 0, (size_t)sum->width * sizeof(double));
    hr_parallel_for(sum->rows, sum->cost_per_row, sum_share, &job);
    double *totals = scratch;
    for (int thread = 1; thread < threads; thread++) {
        const double *share = totals_of(&job, thread);
        for (int64_t i = 0; i < sum->width; i++) totals[i] += share[i];
    }
    return totals;
}

void hr_store_totals(float *to, const double *totals, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)totals[i];
}

static void sum_band(const void *argument, int64_t first, int64_t count, float *sums) {
    const hr_rows *matrix = argument;
    hr_simd_routines()->sum_rows(sums,
                                 (hr_rows){matrix->data + first * matrix->pitch, matrix->pitch, 1},
                                 NULL, count, matrix->pitch, 1);
}

void hr_sum_columns(float *sums, const float *matrix, int64_t rows, int64_t columns,
                    void *scratch) {
    hr_band_sum sum = {rows,    BAND,     columns / 2 + 1,
                       columns, sum_band, &(hr_rows){(float *)matrix, columns, 1}};
    hr_store_totals(sums, hr_sum_bands(&sum, scratch), columns);
}

/* The input is [outer][length][inner] in memory. */
typedef struct state {
    const hr_binding *binding;
    int64_t outer, length, inner;
} state;

static bool accepts(hr_step *step) {
    if (!hr_simd_takes_pictures(step)) return false;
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
        *(is_summed ? &s->length : s->length > 1 ? &s->inner : &s->outer) *= wide->dims[axis];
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
    const hr_simd *simd = hr_simd_routines();
    for (int64_t i = begin; i < end; i++) {
        float *dy = hr_input_floats(s->binding, 0) + i * s->length * s->inner,
              *dx = (float *)s->binding->out[0]->data + i * s->inner;
        if (s->inner == 1)
            *dx = simd->sum(dy, s->length);
        else
            simd->sum_rows(dx, (hr_rows){dy, s->inner, 1}, NULL, s->length, s->inner, 1);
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

const hr_kernel hr_simd_unbroadcast_kernel = {"simd_unbroadcast",
                                              HR_PROVIDER_SIMD,
                                              (const char *const[]){"Unbroadcast", NULL},
                                              0,
                                              sizeof(state),
                                              accepts,
                                              lay_out,
                                              reshape,
                                              run};
