/* With H = U D U^T for the moments of x, and U unit upper triangular, the error of a layer's result
 * is the sum over k of D[k] (w[k] + sum over j < k of e[j] U[j][k] - rounded w[k])^2, where e is
 * the weights less their rounded values. So weight k is rounded after that sum is added to it. */
#include "quant/blocks/rounding.h"

#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/quant/blocks.h"

/* Columns are rounded side by side, so that the loops vectorise. */
enum { LANES = 32 };
typedef float lanes[LANES];

typedef struct job {
    hr_block_matrix *matrix;
    const float *weights;
    /* NULL, or [depth][group]: row k has U[j][k] for each j before it in its group, and then D[k].
     */
    const float *factors;
    int64_t group;
    lanes *errors;   /* [threads][depth] */
    double *squares; /* [panels][2]: of the errors, and of the weights */
} job;

/* Damping keeps the factors finite, and trusts few rows less. */
static void factorize(float *h, int64_t size, double rows) {
    double mean = 0;
    for (int64_t k = 0; k < size; k++) mean += h[k * size + k] / (double)size;
    const float damping = (float)(0.01 * mean) + 1e-20f;
    for (int64_t k = size - 1; k >= 0; k--) {
        float *restrict row = h + k * size;
        row[k] += row[k] * (float)((double)size / (4 * rows)) + damping;
        for (int64_t m = k + 1; m < size; m++) {
            const float *restrict later = h + m * size, factor = later[k] * later[m];
            for (int64_t j = 0; j <= k; j++) row[j] -= factor * later[j];
        }
        row[k] = fmaxf(row[k], damping);
        for (int64_t j = 0; j < k; j++) row[j] /= row[k];
    }
}

static inline float nearest_step(float x, float lowest) {
    const float shifter = 0x1.8p23f;
    x = x > lowest ? x : lowest;
    x = x < -lowest - 1 ? x : -lowest - 1;
    return x + shifter - shifter;
}

/* A block's steps run from -2^(bits - 1) to one less than its opposite, so the largest weight goes
 * near the negative end. Each candidate's scale is then fitted by least squares. */
static void search_scales(lanes *block, const float *importance, int64_t count, int bits,
                          float *scales) {
    const float lowest = -(float)(1 << (bits - 1));
    lanes extreme = {0}, best = {0};
    for (int64_t k = 0; k < count; k++)
        for (int n = 0; n < LANES; n++)
            extreme[n] = fabsf(block[k][n]) > fabsf(extreme[n]) ? block[k][n] : extreme[n];
    for (int n = 0; n < LANES; n++) scales[n] = extreme[n] / lowest;
    for (int trial = -5; bits == 4 && trial <= 7; trial++) {
        lanes inverse, products = {0}, squares = {0};
        for (int n = 0; n < LANES; n++)
            inverse[n] =
                fabsf(extreme[n]) > 1e-30f ? (lowest - 0.2f * (float)trial) / extreme[n] : 0;
        for (int64_t k = 0; k < count; k++)
            for (int n = 0; n < LANES; n++) {
                const float step = nearest_step(block[k][n] * inverse[n], lowest);
                products[n] += importance[k] * step * block[k][n];
                squares[n] += importance[k] * step * step;
            }
        for (int n = 0; n < LANES; n++) {
            const float scale = squares[n] > 0 ? products[n] / squares[n] : 0;
            if (scale * products[n] <= best[n]) continue;
            best[n] = scale * products[n];
            scales[n] = scale;
        }
    }
}

/* Adds to `target` what weight k is owed by the errors of weights [begin, end). */
static void feed_back(const job *j, lanes *errors, int64_t k, int64_t begin, int64_t end,
                      float *target) {
    const float *factors = j->factors + k * j->group;
    lanes sum;
    memcpy(sum, target, sizeof sum);
    for (int64_t i = begin, first = k - k % j->group; i < end; i++)
        for (int n = 0; n < LANES; n++) sum[n] += factors[i - first] * errors[i][n];
    memcpy(target, sum, sizeof sum);
}

static void round_block(const job *j, lanes *errors, int64_t panel, int64_t index) {
    hr_block_matrix *m = j->matrix;
    const int64_t first = index * m->block_size, count = hr_min(m->block_size, m->depth - first);
    const int64_t width = hr_min(LANES, m->columns - panel * LANES), *dims = m->codes.shape.dims;
    const float lowest = -(float)(1 << (m->bits - 1));
    lanes targets[HR_LARGEST_BLOCK], scales;
    float importance[HR_LARGEST_BLOCK], largest = 0;
    for (int64_t i = 0, k = first; i < count; i++, k++) {
        for (int n = 0; n < LANES; n++)
            targets[i][n] = errors[k][n] =
                n < width ? j->weights[(panel * LANES + n) * m->depth + k] : 0;
        importance[i] = j->factors ? j->factors[k * j->group + k % j->group] : 1;
        largest = fmaxf(largest, importance[i]);
        if (j->factors) feed_back(j, errors, k, k - k % j->group, first, targets[i]);
    }
    for (int64_t i = 0; i < count; i++) importance[i] /= largest;
    search_scales(targets, importance, count, m->bits, scales);
    for (int n = 0; n < width; n++) {
        const int64_t at = (panel * LANES + n) * dims[1] + index;
        hr_tensor_set_float(&m->scales, at, scales[n]);
        scales[n] = (float)hr_tensor_float(&m->scales, at);
    }
    for (int64_t i = 0, k = first; i < count; i++, k++) {
        if (j->factors) feed_back(j, errors, k, first, k, targets[i]);
        for (int n = 0; n < width; n++) {
            const float step = scales[n] != 0 ? nearest_step(targets[i][n] / scales[n], lowest) : 0;
            hr_pack_at((uint8_t *)m->codes.data + ((panel * LANES + n) * dims[1] + index) * dims[2],
                       m->bits, i, (int)(step - lowest));
            j->squares[2 * panel + 1] += (double)errors[k][n] * errors[k][n];
            errors[k][n] -= step * scales[n];
            j->squares[2 * panel] += (double)errors[k][n] * errors[k][n];
        }
    }
}

static void round_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    for (int64_t panel = begin; panel < end; panel++)
        for (int64_t block = 0; block < j->matrix->codes.shape.dims[1]; block++)
            round_block(j, j->errors + thread * j->matrix->depth, panel, block);
}

static hr_status round_all(job *j, int64_t panels) {
    hr_block_matrix *m = j->matrix;
    for (int64_t i = 0; i < m->columns * m->depth; i++)
        if (!isfinite(j->weights[i]))
            return hr_fail(
                HR_NOT_FINITE,
                "the weights of '%s' hold NaN or infinity; keep_f32 leaves them as they are",
                m->name);
    const hr_shape shape = {
        3, {m->columns, hr_ceil_div(m->depth, m->block_size), m->block_size * m->bits / 8}};
    HR_TRY(hr_tensor_resize(&m->codes, HR_U8, &shape));
    HR_TRY(hr_tensor_resize(&m->scales, m->weights->tensor.dtype,
                            &(hr_shape){2, {shape.dims[0], shape.dims[1]}}));
    memset(m->codes.data, 0, hr_tensor_bytes(&m->codes));
    hr_parallel_for(panels, LANES * m->depth * 16, round_panels, j);
    double errors = 0, weights = 0;
    for (int64_t panel = 0; panel < panels; panel++) {
        errors += j->squares[2 * panel];
        weights += j->squares[2 * panel + 1];
    }
    m->error = errors > 0 ? sqrt(errors / weights) : 0;
    m->codes_id = hr_new_constant_id();
    m->scales_id = hr_new_constant_id();
    return HR_OK;
}

hr_status hr_round_blocks(hr_block_matrix *m) {
    const hr_input_moments *moments =
        m->bits == 4 && m->moments && m->moments->rows > 0 ? m->moments : NULL;
    const int64_t panels = hr_ceil_div(m->columns, LANES);
    float *weights = NULL,
          *factors = moments ? hr_alloc(m->depth * moments->size, sizeof(float)) : NULL;
    hr_status status = hr_block_matrix_load(m, &weights);
    job j = {m,
             weights,
             factors,
             moments ? moments->size : 1,
             hr_alloc(hr_thread_count() * m->depth, sizeof(lanes)),
             hr_alloc(2 * panels, sizeof(double))};
    if (status == HR_OK && (!j.errors || !j.squares || (moments && !factors)))
        status = HR_NO_MEMORY;
    if (status == HR_OK && moments) {
        memcpy(factors, moments->sums, (size_t)(m->depth * moments->size) * sizeof(float));
        for (int64_t g = 0; g < moments->groups; g++)
            factorize(factors + g * moments->size * moments->size, moments->size, moments->rows);
    }
    if (status == HR_OK) status = round_all(&j, panels);
    hr_free(weights);
    hr_free(factors);
    hr_free(j.errors);
    hr_free(j.squares);
    return status;
}
