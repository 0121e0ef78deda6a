/* The three products for one element type T. A plane is one group of one item of the batch. */

/* Copies a tile from the image into `patches`, or with `folds` adds it back to the image. */
static void TYPED(transfer)(const job *j, int64_t plane, tile t, T *restrict patches, bool folds) {
    const hr_window_axis *axes = j->axes;
    int64_t step = axes[2].stride;
    T *channel = (T *)j->image + (plane * j->channels + t.row / j->taps) * j->image_plane;
    point tap = point_of(t.row % j->taps, axes[1].kernel, axes[2].kernel);
    point first = point_of(t.first, axes[1].out, axes[2].out);
    if (!folds) memset(patches, 0, (size_t)(t.rows * t.count) * sizeof(T));
    for (int64_t row = 0; row < t.rows; row++) {
        point position = first;
        for (int64_t left = t.count; left > 0;) {
            stretch s = next_stretch(j, &tap, &position, left);
            T *restrict image = channel + s.offset;
            if (folds)
                for (int64_t i = s.begin; i < s.end; i++) image[(i - s.begin) * step] += patches[i];
            else
                for (int64_t i = s.begin; i < s.end; i++) patches[i] = image[(i - s.begin) * step];
            patches += s.length;
            left -= s.length;
        }
        advance(&tap, 1, axes[1].kernel, axes[2].kernel);
        if (tap.at[0] == axes[0].kernel) {
            tap.at[0] = 0;
            channel += j->image_plane;
        }
    }
}

static T *TYPED(weights_at)(const job *j, int64_t plane, tile t) {
    return (T *)j->weights + plane % j->groups * j->filters * j->depth + t.row;
}

static T *TYPED(response_at)(const job *j, int64_t plane, tile t) {
    return (T *)j->response + plane * j->filters * j->positions + t.first;
}

/* response += weights patches. A part is a tile's width of positions. */
static void TYPED(make_response)(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    T patches[TILE_DEPTH * TILE_POSITIONS];
    for (int64_t item = begin; item < end; item++) {
        int64_t plane = item / j->parts;
        tile t = {.first = item % j->parts * TILE_POSITIONS};
        t.count = hr_min(TILE_POSITIONS, j->positions - t.first);
        for (; t.row < j->depth; t.row += TILE_DEPTH) {
            t.rows = hr_min(TILE_DEPTH, j->depth - t.row);
            TYPED(transfer)(j, plane, t, patches, false);
            hr_gemm_run(&(hr_gemm){j->dtype, .m = j->filters, .n = t.count, .k = t.rows,
                                   .a = {TYPED(weights_at)(j, plane, t), j->depth, 1},
                                   .b = {patches, t.count, 1}, .c = TYPED(response_at)(j, plane, t),
                                   .c_stride = j->positions, .accumulates = true});
        }
    }
}

/* patches = weights' response. A part is whole channels, so that no two add to one element. */
static void TYPED(make_image)(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    T patches[TILE_DEPTH * TILE_POSITIONS];
    for (int64_t item = begin; item < end; item++) {
        int64_t plane = item / j->parts, part_rows = j->channels_per_part * j->taps;
        tile t = {.row = item % j->parts * part_rows};
        for (int64_t last = hr_min(t.row + part_rows, j->depth); t.row < last; t.row += TILE_DEPTH)
            for (t.first = 0; t.first < j->positions; t.first += TILE_POSITIONS) {
                t.rows = hr_min(TILE_DEPTH, last - t.row);
                t.count = hr_min(TILE_POSITIONS, j->positions - t.first);
                hr_gemm_run(&(hr_gemm){j->dtype, .m = t.rows, .n = t.count, .k = j->filters,
                                       .a = {TYPED(weights_at)(j, plane, t), 1, j->depth},
                                       .b = {TYPED(response_at)(j, plane, t), j->positions, 1},
                                       .c = patches, .c_stride = t.count});
                TYPED(transfer)(j, plane, t, patches, true);
            }
    }
}

/* weights += response patches'. A part is a tile's depth of one group's weights. */
static void TYPED(make_weights)(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    T patches[TILE_DEPTH * TILE_POSITIONS];
    for (int64_t item = begin; item < end; item++) {
        tile t = {.row = item % j->parts * TILE_DEPTH};
        t.rows = hr_min(TILE_DEPTH, j->depth - t.row);
        for (int64_t plane = item / j->parts; plane < j->batch * j->groups; plane += j->groups)
            for (t.first = 0; t.first < j->positions; t.first += TILE_POSITIONS) {
                t.count = hr_min(TILE_POSITIONS, j->positions - t.first);
                TYPED(transfer)(j, plane, t, patches, false);
                hr_gemm_run(&(hr_gemm){j->dtype, .m = j->filters, .n = t.rows, .k = t.count,
                                       .a = {TYPED(response_at)(j, plane, t), j->positions, 1},
                                       .b = {patches, 1, t.count},
                                       .c = TYPED(weights_at)(j, plane, t), .c_stride = j->depth,
                                       .accumulates = true});
            }
    }
}
