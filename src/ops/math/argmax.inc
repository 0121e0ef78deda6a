/* Finding the place of each line's extreme. */

static inline bool TYPED(is_extreme)(T x, T extreme) {
    return (x == extreme) | TYPED(is_nan)(x);
}

/* Without branches, which would be mispredicted once for each line. */
static inline int TYPED(search_chunk)(const T *x, int length, T extreme, bool wants_last) {
    int first = length, last = -1;
    for (int i = 0; i < length; i++) {
        const int miss = TYPED(is_extreme)(x[i], extreme) - 1, low = i | (miss & length),
                  high = i | miss;
        first = low < first ? low : first;
        last = high > last ? high : last;
    }
    return wants_last ? last : first < length ? first : -1;
}

static int64_t TYPED(search_run)(const T *x, int64_t length, T extreme, bool wants_last) {
    enum { CHUNK = 64 };
    for (int64_t done = 0; done < length; done += CHUNK) {
        const int count = (int)hr_min(CHUNK, length - done);
        const int64_t start = wants_last ? length - done - count : done,
                      place = TYPED(search_chunk)(x + start, count, extreme, wants_last);
        if (place >= 0) return start + place;
    }
    return 0;
}

/* Later hits overwrite earlier ones, so this goes towards the wanted end. */
static void TYPED(search_bundle)(const search *job, int64_t line, int64_t width) {
    hr_lines lines = job->lines;
    const T *x = (const T *)job->x + hr_line_start(lines, line),
            *extremes = (const T *)job->extremes + line;
    int64_t *restrict places = job->places + line;
    for (int64_t i = 0; i < width; i++) places[i] = 0;
    for (int64_t k = 0; k < lines.length; k++) {
        int64_t place = job->wants_last ? k : lines.length - 1 - k;
        const T *row = x + place * lines.inner;
        for (int64_t i = 0; i < width; i++)
            places[i] ^= (places[i] ^ place) & -(int64_t)TYPED(is_extreme)(row[i], extremes[i]);
    }
}

static void TYPED(search_lines)(void *argument, int64_t begin, int64_t end, int thread) {
    const search *job = argument;
    hr_lines lines = job->lines;
    if (lines.inner == 1) {
        const T *x = job->x, *extremes = job->extremes;
        for (int64_t line = begin; line < end; line++)
            job->places[line] = TYPED(search_run)(x + line * lines.length, lines.length,
                                                  extremes[line], job->wants_last);
        return;
    }
    for (int64_t line = begin, width; line < end; line += width) {
        width = hr_bundle_width(lines, line, end);
        TYPED(search_bundle)(job, line, width);
    }
}
