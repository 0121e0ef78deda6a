/* The loops of SequenceConv for the element type T. Each handles a range of rows. */

static void TYPED(convolve)(void *argument, int64_t begin, int64_t end, int thread) {
    const context_job *job = argument;
    int64_t width = job->width, filters = job->filters;
    for (int64_t row = begin; row < end; row++) {
        row_range context = rows_within_sequence(job, row, job->start);
        T *restrict y = (T *)job->out + row * filters;
        memset(y, 0, filters * sizeof(T));
        for (int64_t k = context.begin * width; k < context.end * width; k++) {
            T x = ((const T *)job->in)[k];
            const T *weights = (const T *)job->filter + (k - (row + job->start) * width) * filters;
            for (int64_t i = 0; i < filters; i++) y[i] += x * weights[i];
        }
    }
}

/* Each row of the gradient collects from the rows whose context holds it. */
static void TYPED(fold_contexts)(void *argument, int64_t begin, int64_t end, int thread) {
    const context_job *job = argument;
    int64_t width = job->width;
    for (int64_t row = begin; row < end; row++) {
        row_range readers = rows_within_sequence(job, row, 1 - job->start - job->length);
        T *restrict dx = (T *)job->out + row * width;
        memset(dx, 0, width * sizeof(T));
        for (int64_t reader = readers.begin; reader < readers.end; reader++) {
            int64_t tap = row - reader - job->start;
            const T *dy = (const T *)job->in + (reader * job->length + tap) * width;
            for (int64_t i = 0; i < width; i++) dx[i] += dy[i];
        }
    }
}
