/* Selecting from lines of one type. */

/* An unsigned number that sorts as the element does. */
static inline uint64_t TYPED(key)(T x) {
    const uint64_t sign = (uint64_t)IS_SIGNED << 63;
#if IS_FLOAT
    double wide = (double)x + 0.0; /* turns -0 into 0 */
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    return TYPED(is_nan)(x) ? UINT64_MAX : bits ^ (-(bits >> 63) | sign);
#else
    return (uint64_t)x ^ sign;
#endif
}

static void TYPED(select_line)(const selection *job, const T *x, candidate *heap) {
    int64_t k = job->to.length, length = job->from.length, step = job->from.inner;
    uint64_t flip = job->key_flip;
    for (int64_t i = 0; i < k; i++) heap[i] = (candidate){TYPED(key)(x[i * step]) ^ flip, i};
    make_heap(heap, k);
    for (int64_t i = k; i < length; i++) {
        uint64_t key = TYPED(key)(x[i * step]) ^ flip;
        if (key > heap[0].key) sift_down(heap, k, 0, (candidate){key, i});
    }
    sort_best_first(heap, k);
}

static void TYPED(select_lines)(void *argument, int64_t begin, int64_t end, int thread) {
    const selection *job = argument;
    int64_t k = job->to.length, step = job->from.inner;
    candidate *best = job->heaps + thread * k;
    for (int64_t line = begin; line < end; line++) {
        const T *x = (const T *)job->x + hr_line_start(job->from, line);
        TYPED(select_line)(job, x, best);
        for (int64_t i = 0, at = hr_line_start(job->to, line); i < k; i++, at += step) {
            ((T *)job->values)[at] = x[best[i].index * step];
            if (job->indices) job->indices[at] = best[i].index;
        }
    }
}
