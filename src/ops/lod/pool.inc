/* The loops of SequencePool for the element type T. */

static void TYPED(pool_sequence)(pool_type type, const T *x, int64_t rows, int64_t width,
                                 T *restrict y) {
    memcpy(y, x + (type == POOL_LAST ? rows - 1 : 0) * width, width * sizeof(T));
    if (type == POOL_FIRST || type == POOL_LAST) return;
    for (const T *row = x + width; row < x + rows * width; row += width) {
        if (type == POOL_MAX)
            for (int64_t i = 0; i < width; i++)
                y[i] = row[i] > y[i] || isnan(row[i]) ? row[i] : y[i];
        else
            for (int64_t i = 0; i < width; i++) y[i] += row[i];
    }
    T divisor = (T)divisor_of(type, rows);
    for (int64_t i = 0; i < width; i++) y[i] /= divisor;
}

static void TYPED(pool)(void *argument, int64_t begin, int64_t end, int thread) {
    const pool_job *job = argument;
    for (int64_t s = begin, width = job->width; s < end; s++) {
        int64_t rows = job->offsets[s + 1] - job->offsets[s];
        T *y = (T *)job->out + s * width;
        const T *x = (const T *)job->x + job->offsets[s] * width;
        if (rows)
            TYPED(pool_sequence)(job->type, x, rows, width, y);
        else
            for (int64_t i = 0; i < width; i++) y[i] = (T)job->pad_value;
    }
}

static void TYPED(unpool_sequence)(pool_type type, const T *x, const T *dy, int64_t rows,
                                   int64_t width, T *restrict dx) {
    if (type != POOL_MAX && type != POOL_FIRST && type != POOL_LAST) {
        T divisor = (T)divisor_of(type, rows);
        for (int64_t i = 0; i < width; i++) dx[i] = dy[i] / divisor;
        for (int64_t row = 1; row < rows; row++) memcpy(dx + row * width, dx, width * sizeof(T));
        return;
    }
    memset(dx, 0, rows * width * sizeof(T));
    for (int64_t i = 0; i < width; i++) {
        int64_t picked = type == POOL_LAST ? rows - 1 : 0;
        for (int64_t row = 1; type == POOL_MAX && row < rows; row++)
            if (x[row * width + i] > x[picked * width + i]) picked = row;
        dx[picked * width + i] = dy[i];
    }
}

static void TYPED(unpool)(void *argument, int64_t begin, int64_t end, int thread) {
    const pool_job *job = argument;
    for (int64_t s = begin, width = job->width; s < end; s++) {
        int64_t rows = job->offsets[s + 1] - job->offsets[s], first = job->offsets[s] * width;
        const T *x = (const T *)job->x + first, *dy = (const T *)job->dy + s * width;
        if (rows) TYPED(unpool_sequence)(job->type, x, dy, rows, width, (T *)job->out + first);
    }
}
