/* The maximum of one window, for an element type T whose lowest finite value is LOWEST. */

/* The offset in the plane of the first maximum, or of a NaN; -1 for a window in the padding. */
static inline int64_t TYPED(find_max)(const T *x, const box *b) {
    if (b->is_empty) return -1;
    int64_t best = b->first;
    T largest = x[best];
    FOR_EACH_OFFSET(b) {
        bool wins = x[at] > largest || isnan((double)x[at]);
        best = wins ? at : best;
        largest = wins ? x[at] : largest;
    }
    return best;
}

static void TYPED(max_forward)(const job *j, const box *b) {
    const T *x = (const T *)j->x + b->plane_start;
    int64_t best = TYPED(find_max)(x, b);
    ((T *)j->y)[b->output] = best < 0 ? LOWEST : x[best];
    if (j->indices)
        j->indices[b->output] = best < 0 ? -1 : b->plane_start + reported_index(j, best);
}
