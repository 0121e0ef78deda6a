/* Anchors, box decoding and suppression. Results keep a fixed number of rows, filled up with -1. */
#include "formats/mxnet/translation.h"

static hr_value *column(hr_emitter *e, hr_value *rows, int64_t index) {
    return gather(e, rows, -1, hr_emit_int(e, index));
}

/* From a centre and a size to two corners, and back. */
static hr_value *corners_of(hr_emitter *e, hr_value *centre, hr_value *size) {
    hr_value *half = times(e, size, 0.5);
    return concat(e, -1, HR_IN(subtract(e, centre, half), add(e, centre, half)));
}

static hr_value *to_corners(hr_emitter *e, hr_value *boxes) {
    return corners_of(e, slice(e, boxes, -1, 0, 2), slice(e, boxes, -1, 2, 4));
}

static hr_value *to_centres(hr_emitter *e, hr_value *boxes) {
    hr_value *low = slice(e, boxes, -1, 0, 2), *high = slice(e, boxes, -1, 2, 4);
    return concat(e, -1, HR_IN(times(e, add(e, low, high), 0.5), subtract(e, high, low)));
}

/* `anchors` are centres and sizes. A positive `limit` bounds the logarithm of a box's growth. */
static hr_value *decode(hr_emitter *e, hr_value *offsets, hr_value *anchors, const double scales[4],
                        double limit) {
    offsets = multiply(e, offsets, cast_like(e, vector_of(e, HR_F32, scales, 4), offsets));
    hr_value *size = slice(e, anchors, -1, 2, 4), *growth = slice(e, offsets, -1, 2, 4);
    if (limit > 0) growth = with_number(e, "Min", growth, limit);
    return corners_of(
        e, add(e, multiply(e, slice(e, offsets, -1, 0, 2), size), slice(e, anchors, -1, 0, 2)),
        multiply(e, hr_emit_unary(e, "Exp", growth), size));
}

static hr_value *box_decode(hr_mx_translation *t, hr_value *offsets) {
    double scales[] = {hr_get_real(t->attrs, "std0", 1), hr_get_real(t->attrs, "std1", 1),
                       hr_get_real(t->attrs, "std2", 1), hr_get_real(t->attrs, "std3", 1)};
    hr_value *anchors = hr_mx_input(t, 1);
    if (hr_get_choice(t->attrs, "format", "center corner")) anchors = to_centres(t->e, anchors);
    return decode(t->e, offsets, anchors, scales, hr_get_real(t->attrs, "clip", -1));
}

/* The centres of the cells along axis 2 or 3, as shares of the image. */
static hr_value *cell_centres(hr_mx_translation *t, hr_value *x, int axis) {
    hr_emitter *e = t->e;
    hr_real_list steps = hr_get_reals(t->attrs, "steps"),
                 offsets = hr_get_reals(t->attrs, "offsets");
    hr_value *count = size_of(e, x, axis);
    hr_value *cells = plus(e, hr_emit_cast(e, range(e, 0, count), HR_F32),
                           offsets.count ? offsets.at[axis - 2] : 0.5);
    return steps.at[0] > 0 && steps.at[1] > 0 ? times(e, cells, steps.at[axis - 2])
                                              : divide(e, cells, hr_emit_cast(e, count, HR_F32));
}

/* Each cell has every size at the first ratio, and then the first size at every other ratio. */
static hr_value *multibox_prior(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_real_list sizes = hr_get_reals(t->attrs, "sizes"), ratios = hr_get_reals(t->attrs, "ratios");
    if (!sizes.count) sizes = (hr_real_list){1, {1}};
    if (!ratios.count) ratios = (hr_real_list){1, {1}};
    double widths[2 * HR_LONGEST_LIST], heights[2 * HR_LONGEST_LIST];
    int count = sizes.count + ratios.count - 1;
    for (int i = 0; i < count; i++) {
        double size = sizes.at[i < sizes.count ? i : 0],
               root = sqrt(ratios.at[i < sizes.count ? 0 : i - sizes.count + 1]);
        widths[i] = size * root;
        heights[i] = size / root;
    }
    hr_value *aspect = divide(e, hr_emit_cast(e, size_of(e, x, 2), HR_F32),
                              hr_emit_cast(e, size_of(e, x, 3), HR_F32));
    hr_value *size =
        concat(e, 1,
               HR_IN(unsqueeze(e, multiply(e, vector_of(e, HR_F32, widths, count), aspect), 1),
                     unsqueeze(e, vector_of(e, HR_F32, heights, count), 1)));
    hr_value *grid = concat(e, 0, HR_IN(dims_of(e, x, 2, 4), HR_INTS(e, 1, 1)));
    hr_value *centre =
        concat(e, 3,
               HR_IN(expand(e, reshape(e, cell_centres(t, x, 3), HR_INTS(e, -1, 1, 1)), grid),
                     expand(e, reshape(e, cell_centres(t, x, 2), HR_INTS(e, -1, 1, 1, 1)), grid)));
    hr_value *y = reshape(e, corners_of(e, centre, size), HR_INTS(e, 1, -1, 4));
    return cast_like(e, hr_get_int(t->attrs, "clip", 0) ? hr_emit_clip(e, y, 0, 1) : y, x);
}

/* Rows [B, N, width] of which some count: [B, N] of bool. */
typedef struct table {
    hr_value *rows, *counts;
} table;

/* The first `limit` rows (all unless it is positive) by falling `keys`; ties keep their order. */
static table sort_rows(hr_emitter *e, table from, hr_value *keys, int64_t limit) {
    hr_value *lowest = hr_emit_scalar_like(e, keys, -INFINITY), *count = dim_of(e, from.rows, 1),
             *best[2];
    if (limit > 0) count = with_number(e, "Min", count, (double)limit);
    hr_emit_many(e, "TopK", HR_IN(where(e, from.counts, keys, lowest), count), HR_NO_ATTRS, best,
                 2);
    return (table){hr_emit(e, "GatherND", HR_IN(from.rows, unsqueeze(e, best[1], 2)),
                           HR_ATTRS(hr_int("batch_dims", 1))),
                   hr_emit_binary(e, "Greater", best[0], lowest)};
}

/* Moves the rows that count to the front. */
static table compact(hr_emitter *e, table from) {
    return sort_rows(e, from, hr_emit_scalar(e, HR_F32, 0), 0);
}

static hr_value *blank_the_rest(hr_emitter *e, table from) {
    return where(e, unsqueeze(e, from.counts, 2), from.rows, hr_emit_scalar_like(e, from.rows, -1));
}

/* Which of the sorted boxes no earlier survivor of their class overlaps by more than `threshold`.
 * `ids` is NULL where all are of one class. */
static hr_value *survivors(hr_emitter *e, table boxes, hr_value *ids, double threshold) {
    hr_value *corners = hr_emit_cast(e, boxes.rows, HR_F32), *count = dim_of(e, corners, 1);
    hr_value *takes_part = unsqueeze(e, boxes.counts, 1), *zero = hr_emit_scalar(e, HR_F32, 0);
    if (ids) {
        ids = hr_emit_cast(e, ids, HR_I64);
        hr_value *classes = unsqueeze(e, hr_emit_unary(e, "Unique", ids), 1);
        takes_part = hr_emit_binary(e, "And", takes_part,
                                    hr_emit_binary(e, "Equal", unsqueeze(e, ids, 1), classes));
    }
    hr_value *ranks =
        hr_emit_cast(e, subtract(e, count, range(e, 0, squeeze(e, count, 0))), HR_F32);
    /* The IR would turn an inverted box round, where MXNet gives it no area. */
    hr_value *upright =
        hr_emit_binary(e, "Max", corners, gather(e, corners, 2, HR_INTS(e, 0, 1, 0, 1)));
    hr_value *kept = hr_emit(e, "NonMaxSuppression",
                             HR_IN(upright, where(e, takes_part, ranks, zero), count,
                                   vector_of(e, HR_F32, (double[]){fmin(fmax(threshold, 0), 1)}, 1),
                                   vector_of(e, HR_F32, (double[]){0}, 1)),
                             HR_NO_ATTRS);
    hr_value *marks = hr_emit(e, "ScatterND",
                              HR_IN(expand(e, zero, dims_of(e, corners, 0, 2)),
                                    gather(e, kept, 1, HR_INTS(e, 0, 2)),
                                    expand(e, hr_emit_scalar(e, HR_F32, 1), dim_of(e, kept, 0))),
                              HR_NO_ATTRS);
    return hr_emit_binary(e, "Greater", marks, zero);
}

static hr_value *box_nms(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int64_t start = hr_get_int(t->attrs, "coord_start", 2),
            id = hr_get_int(t->attrs, "id_index", -1),
            background = hr_get_int(t->attrs, "background_id", -1),
            limit = hr_get_int(t->attrs, "topk", -1);
    bool takes_centres = hr_get_choice(t->attrs, "in_format", "corner center"),
         gives_centres = hr_get_choice(t->attrs, "out_format", "corner center");
    if (limit == 0) return x;
    hr_value *rows = reshape_to(e, x, HR_IN(HR_INTS(e, -1), dim_of(e, x, -2), dim_of(e, x, -1)));
    hr_value *scores = column(e, rows, hr_get_int(t->attrs, "score_index", 1));
    hr_value *is_valid =
        with_number(e, "Greater", scores, hr_get_real(t->attrs, "valid_thresh", 0));
    if (id >= 0)
        is_valid = hr_emit_binary(
            e, "And", is_valid,
            hr_emit_unary(e, "Not",
                          with_number(e, "Equal", column(e, rows, id), (double)background)));
    table best = sort_rows(e, (table){rows, is_valid}, scores, limit);
    hr_value *boxes = slice(e, best.rows, 2, start, start + 4),
             *corners = takes_centres ? to_corners(e, boxes) : boxes;
    hr_value *ids =
        id >= 0 && !hr_get_int(t->attrs, "force_suppress", 0) ? column(e, best.rows, id) : NULL;
    best.counts = survivors(e, (table){corners, best.counts}, ids,
                            hr_get_real(t->attrs, "overlap_thresh", 0.5));
    if (takes_centres != gives_centres) {
        /* MXNet leaves a box as it is if its first coordinate is negative. */
        boxes = where(e, with_number(e, "Less", slice(e, boxes, 2, 0, 1), 0), boxes,
                      gives_centres ? to_centres(e, boxes) : corners);
        best.rows = concat(e, 2,
                           HR_IN(slice(e, best.rows, 2, 0, start), boxes,
                                 slice(e, best.rows, 2, start + 4, INT64_MAX)));
    }
    hr_value *y = blank_the_rest(e, compact(e, best));
    hr_value *pads = concat(e, 0,
                            HR_IN(HR_INTS(e, 0, 0, 0, 0),
                                  subtract(e, dim_of(e, rows, 1), dim_of(e, y, 1)), HR_INTS(e, 0)));
    y = hr_emit(e, "Pad", HR_IN(y, pads, hr_emit_scalar_like(e, y, -1)), HR_NO_ATTRS);
    return reshape_to(e, y, HR_IN(shape_of(e, x)));
}

/* A row of (class, score, corners) for each anchor, which counts if its best class is likely
 * enough. */
static table detections(hr_mx_translation *t, hr_value *chances) {
    hr_emitter *e = t->e;
    hr_real_list scales = hr_get_reals(t->attrs, "variances");
    if (!scales.count) scales = (hr_real_list){4, {0.1, 0.1, 0.2, 0.2}};
    hr_value *objects = slice(e, chances, 1, 1, INT64_MAX),
             *scores = reduce(e, "ReduceMax", objects, HR_INTS(e, 1), false);
    hr_value *ids =
        hr_emit(e, "ArgMax", HR_IN(objects), HR_ATTRS(hr_int("axis", 1), hr_int("keepdims", 0)));
    hr_value *boxes = decode(e, reshape(e, hr_mx_input(t, 1), HR_INTS(e, 0, -1, 4)),
                             to_centres(e, hr_mx_input(t, 2)), scales.at, 0);
    if (hr_get_int(t->attrs, "clip", 1)) boxes = hr_emit_clip(e, boxes, 0, 1);
    return (table){
        concat(e, 2,
               HR_IN(unsqueeze(e, cast_like(e, ids, scores), 2), unsqueeze(e, scores, 2), boxes)),
        with_number(e, "GreaterOrEqual", scores, hr_get_real(t->attrs, "threshold", 0.01))};
}

/* A suppressed row stays, with a class of -1. So do those past nms_topk, which are not sorted. */
static hr_value *multibox_detection(hr_mx_translation *t, hr_value *chances) {
    hr_emitter *e = t->e;
    double threshold = hr_get_real(t->attrs, "nms_threshold", 0.5);
    table all = compact(e, detections(t, chances));
    if (threshold <= 0 || threshold > 1) return blank_the_rest(e, all);
    table best = sort_rows(e, all, column(e, all.rows, 1), hr_get_int(t->attrs, "nms_topk", -1));
    hr_value *ids = column(e, best.rows, 0), *none = hr_emit_scalar_like(e, ids, -1);
    hr_value *is_kept = survivors(e, (table){slice(e, best.rows, 2, 2, 6), best.counts},
                                  hr_get_int(t->attrs, "force_suppress", 0) ? NULL : ids,
                                  nextafterf((float)threshold, 0));
    hr_value *rest = slice_between(e, all.rows, 1, dim_of(e, ids, 1), HR_INTS(e, INT64_MAX));
    ids =
        concat(e, 1, HR_IN(where(e, is_kept, ids, none), expand(e, none, dims_of(e, rest, 0, 2))));
    all.rows = concat(
        e, 2, HR_IN(unsqueeze(e, ids, 2), slice(e, concat(e, 1, HR_IN(best.rows, rest)), 2, 1, 6)));
    return blank_the_rest(e, all);
}

const hr_mx_rule hr_mx_detection_rules[] = {
    {"_contrib_box_decode", box_decode},
    {"_contrib_box_nms _contrib_box_non_maximum_suppression _npx_box_nms", box_nms},
    {"_contrib_MultiBoxPrior MultiBoxPrior _npx_multibox_prior", multibox_prior, NULL, HR_MX_IMAGE},
    {"_contrib_MultiBoxDetection MultiBoxDetection _npx_multibox_detection", multibox_detection},
    {0}};
