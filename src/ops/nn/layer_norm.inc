/* The loops that apply a scale and a bias, for one element type T. */

/* One row of y = x * scale + bias, where the bias may be NULL. y may be x. */
static void TYPED(scale_row)(const hr_tensor *y, const hr_tensor *x, const hr_tensor *scale,
                             const hr_tensor *bias, const hr_runs *row) {
    T *to = (T *)y->data + row->first;
    const T *from = (const T *)x->data + row->first, *factors = scale->data;
    for (int64_t i = 0; i < row->length; i++) to[i] = from[i] * factors[i];
    for (int64_t i = 0; bias && i < row->length; i++) to[i] += ((const T *)bias->data)[i];
}

/* The operands of the walk are y, the scale and perhaps the bias. */
static void TYPED(scale_broadcast)(void *argument, const hr_walk *walk, const int64_t *offsets,
                                   int64_t length) {
    const hr_call *call = argument;
    T *y = (T *)call->out[0]->data + offsets[0];
    const T *scale = (const T *)call->in[1]->data + offsets[1];
    for (int64_t i = 0; i < length; i++) y[i] *= scale[i * hr_walk_step(walk, 1)];
    if (walk->operand_count < 3) return;
    const T *bias = (const T *)call->in[2]->data + offsets[2];
    for (int64_t i = 0; i < length; i++) y[i] += bias[i * hr_walk_step(walk, 2)];
}

static void TYPED(sum_columns)(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_affine *normalisers = j->call->scratch;
    for (int64_t first = begin; first < end; first += COLUMN_BLOCK) {
        int64_t count = hr_min(COLUMN_BLOCK, end - first);
        double sums[2][COLUMN_BLOCK] = {0};
        for (int64_t row = 0; row < j->norm.rows; row++) {
            const T *dy = (const T *)j->call->in[0]->data + row * j->norm.columns + first;
            const T *x = (const T *)j->call->in[1]->data + row * j->norm.columns + first;
            for (int64_t i = 0; i < count; i++) {
                sums[0][i] += dy[i] * (x[i] - normalisers[row].mean) * normalisers[row].factor;
                sums[1][i] += dy[i];
            }
        }
        for (int output = 1; output < j->call->out_count; output++)
            for (int64_t i = 0; i < count; i++)
                ((T *)j->call->out[output]->data)[first + i] = (T)sums[output - 1][i];
    }
}
