/* Running totals along lines. */

HR_SPECIALISED void TYPED(scan_bundle)(scan job, int64_t start, int64_t width) {
    const T *restrict x = job.x;
    T *restrict y = job.y;
    int64_t step = job.is_reversed ? -job.lines.inner : job.lines.inner;
    int64_t at = start + (job.is_reversed ? (job.lines.length - 1) * job.lines.inner : 0);
    T totals[HR_BUNDLE_WIDTH];
    for (int64_t i = 0; i < width; i++) totals[i] = (T)job.multiplies;
    for (int64_t k = 0; k < job.lines.length; k++, at += step) {
        for (int64_t i = 0; i < width; i++) {
            RING before = (RING)totals[i], term = (RING)x[at + i];
            totals[i] = (T)(job.multiplies ? before * term : before + term);
            y[at + i] = job.is_exclusive ? (T)before : totals[i];
        }
    }
}

static void TYPED(scan_lines)(void *argument, int64_t begin, int64_t end, int thread) {
    const scan *job = argument;
    for (int64_t line = begin, width; line < end; line += width) {
        int64_t start = hr_line_start(job->lines, line);
        width = hr_bundle_width(job->lines, line, end);
        if (width == 1) /* keeps the total in a register */
            TYPED(scan_bundle)(*job, start, 1);
        else
            TYPED(scan_bundle)(*job, start, width);
    }
}
