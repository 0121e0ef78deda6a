/* The loops of a reduction. Integers are widened at once, so that a mean does not wrap. */
#if IS_FLOAT
#define LANE T
#define LANE_TYPED TYPED
#else
#define LANE WIDE
#define LANE_TYPED WIDE_TYPED
#endif

/* The result for no terms. */
static inline T TYPED(identity)(hr_reducer reducer) {
#if IS_FLOAT
    T highest = INFINITY, lowest = -INFINITY;
#else
    T highest = (T)(UINT64_MAX >> (64 - 8 * sizeof(T) + IS_SIGNED)), lowest = (T)~highest;
#endif
    if (reducer == HR_REDUCE_MAX || reducer == HR_REDUCE_LOG_SUM_EXP) return lowest;
    return reducer == HR_REDUCE_MIN ? highest : (T)(reducer == HR_REDUCE_PRODUCT);
}

HR_SPECIALISED T TYPED(join)(hr_reducer reducer, T a, T b) {
    switch (reducer) {
    case HR_REDUCE_PRODUCT:
        return (T)((RING)a * (RING)b);
    case HR_REDUCE_MAX:
        return TYPED(larger)(a, b);
    case HR_REDUCE_MIN:
        return TYPED(smaller)(a, b);
#if IS_FLOAT
    case HR_REDUCE_LOG_SUM_EXP:
        return a == b ? a + (T)M_LN2 : TYPED(larger)(a, b) + log1p(exp(-fabs(a - b)));
#endif
    default:
        return (T)((RING)a + (RING)b);
    }
}

/* Joins `rows` rows, at least one, element by element. */
HR_SPECIALISED void TYPED(join_rows)(hr_reducer reducer, LANE *restrict lanes, const T *restrict x,
                                     int64_t width, int64_t rows, int64_t step) {
    for (int64_t i = 0; i < width; i++) lanes[i] = (LANE)x[i];
    for (int64_t row = 1; row < rows; row++) {
        /* Unrolled first, the lanes of a run would become scalars that GCC does not vectorise. */
#pragma GCC unroll 4
        for (int64_t i = 0; i < width; i++)
            lanes[i] = LANE_TYPED(join)(reducer, lanes[i], (LANE)x[row * step + i]);
    }
}

HR_SPECIALISED WIDE TYPED(fold_run)(hr_reducer reducer, WIDE total, const T *x, int64_t length) {
    while (length >= LANES) {
        LANE lanes[LANES];
        int64_t rows = hr_min(length / LANES, STRETCH);
        TYPED(join_rows)(reducer, lanes, x, LANES, rows, LANES);
        for (int i = 0; i < LANES / 2; i++)
            lanes[i] = LANE_TYPED(join)(reducer, lanes[i], lanes[i + LANES / 2]);
        for (int i = 0; i < LANES / 2; i++) total = WIDE_TYPED(join)(reducer, total, lanes[i]);
        x += rows * LANES;
        length -= rows * LANES;
    }
    for (int64_t i = 0; i < length; i++) total = WIDE_TYPED(join)(reducer, total, (WIDE)x[i]);
    return total;
}

HR_SPECIALISED void TYPED(fold_block)(hr_reducer reducer, WIDE *totals, const T *x, block terms) {
    if (terms.step == 1) {
        for (int64_t i = 0; i < terms.width; i++)
            totals[i] = TYPED(fold_run)(reducer, totals[i], x + i * terms.spacing, terms.length);
        return;
    }
    for (int64_t done = 0; done < terms.length; done += STRETCH) {
        LANE lanes[WIDEST_TILE];
        int64_t rows = hr_min(terms.length - done, STRETCH);
        TYPED(join_rows)(reducer, lanes, x + done * terms.step, terms.width, rows, terms.step);
        for (int64_t i = 0; i < terms.width; i++)
            totals[i] = WIDE_TYPED(join)(reducer, totals[i], lanes[i]);
    }
}

static void TYPED(fold_item)(const reduction *plan, const work_item *item, hr_reducer reducer,
                             WIDE *totals) {
    for (int64_t i = 0; i < item->width; i++) totals[i] = (WIDE)TYPED(identity)(reducer);
    for (int64_t term = item->begin; term < item->end;) {
        block terms = block_at(plan, item, term);
        const T *x = (const T *)plan->x->data + terms.offset;
        switch (reducer) {
        case HR_REDUCE_PRODUCT:
            TYPED(fold_block)(HR_REDUCE_PRODUCT, totals, x, terms);
            break;
        case HR_REDUCE_MAX:
            TYPED(fold_block)(HR_REDUCE_MAX, totals, x, terms);
            break;
        case HR_REDUCE_MIN:
            TYPED(fold_block)(HR_REDUCE_MIN, totals, x, terms);
            break;
        default:
            TYPED(fold_block)(HR_REDUCE_SUM, totals, x, terms);
        }
        term += terms.length;
    }
}

#if IS_FLOAT
/* Takes the maxima in `totals`, which keep the exponentials in range. */
static void TYPED(log_sum_exp)(const reduction *plan, const work_item *item, WIDE *totals) {
    WIDE sums[WIDEST_TILE];
    for (int64_t i = 0; i < item->width; i++) sums[i] = 0;
    for (int64_t term = item->begin; term < item->end;) {
        block terms = block_at(plan, item, term);
        const T *x = (const T *)plan->x->data + terms.offset;
        for (int64_t k = 0; k < terms.length; k++)
            for (int64_t i = 0; i < item->width; i++)
                sums[i] += exp(x[k * terms.step + i * terms.spacing] - (T)totals[i]);
        term += terms.length;
    }
    for (int64_t i = 0; i < item->width; i++)
        if (isfinite(totals[i])) totals[i] += log(sums[i]);
}
#endif

static void TYPED(write_results)(const reduction *plan, const WIDE *totals, int64_t first,
                                 int64_t count) {
    T *y = (T *)plan->out + first;
    WIDE terms = (WIDE)plan->reduced.count;
    if (plan->reducer == HR_REDUCE_MEAN && (IS_FLOAT || terms != 0))
        for (int64_t i = 0; i < count; i++) y[i] = (T)(totals[i] / terms);
    else if (!IS_SIGNED && plan->x->dtype == HR_BOOL)
        for (int64_t i = 0; i < count; i++) y[i] = (T)(totals[i] != 0);
    else
        for (int64_t i = 0; i < count; i++) y[i] = (T)totals[i];
}

static void TYPED(reduce_items)(void *argument, int64_t begin, int64_t end, int thread) {
    const reduction *plan = argument;
    bool is_log = plan->reducer == HR_REDUCE_LOG_SUM_EXP;
    WIDE own[WIDEST_TILE];
    for (int64_t index = begin; index < end; index++) {
        work_item item = item_at(plan, index);
        WIDE *totals = plan->parts == 1
                           ? own
                           : (WIDE *)plan->partials + item.part * plan->kept.count + item.first;
        TYPED(fold_item)(plan, &item, is_log ? HR_REDUCE_MAX : plan->reducer, totals);
#if IS_FLOAT
        if (is_log) TYPED(log_sum_exp)(plan, &item, totals);
#endif
        if (plan->parts == 1) TYPED(write_results)(plan, totals, item.first, item.width);
    }
}

static void TYPED(reduce)(reduction *plan) {
    int64_t cost = plan->tile_width * plan->reduced.count / plan->parts;
    if (plan->reducer == HR_REDUCE_LOG_SUM_EXP) cost *= 16;
    hr_parallel_for(plan->tiles * plan->parts, cost, TYPED(reduce_items), plan);
    if (plan->parts == 1) return;
    WIDE *totals = plan->partials;
    int64_t count = plan->kept.count;
    for (int64_t part = 1; part < plan->parts; part++)
        for (int64_t i = 0; i < count; i++)
            totals[i] = WIDE_TYPED(join)(plan->reducer, totals[i], totals[part * count + i]);
    TYPED(write_results)(plan, totals, 0, count);
}

#undef LANE
#undef LANE_TYPED
