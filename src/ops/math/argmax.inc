/* Finding the place of each line's extreme. */

static inline bool TYPED(is_extreme)(T x, T extreme) {
    return (x == extreme) | TYPED(is_nan)(x);
}

static int64_t TYPED(search_run)(const T *x, int64_t length, T extreme, bool wants_last) {
    int64_t place = wants_last ? length - 1 : 0, end = length - 1 - place;
    while (place != end && !TYPED(is_extreme)(x[place], extreme)) place += wants_last ? -1 : 1;
    return place;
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
