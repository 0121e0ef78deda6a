/* multiclass_nms and matrix_nms. Boxes are [N, M, 4] and scores [N, classes, M]; a detection is a
 * row of (class, score, x1, y1, x2, y2). */
#include <math.h>

#include "formats/paddle/translation.h"

enum { DETECTION_WIDTH = 6 };

/* The boxes that are left in each class. */
typedef struct survivors {
    hr_value *places; /* [K, 3]: image, class and box, ordered by the first two and then by score */
    hr_value *scores; /* [K] */
} survivors;

static hr_value *lowest(hr_pd_translation *t, hr_value *like) {
    return hr_emit_scalar_like(t->e, like, -INFINITY);
}

/* The best `limit` along the last axis, or all if that is negative: their values and indices. */
static void take_best(hr_pd_translation *t, hr_value *x, int64_t limit, hr_value *best[2]) {
    hr_emitter *e = t->e;
    hr_value *count = dim_of(e, x, -1);
    if (limit >= 0) count = hr_emit_binary(e, "Min", count, HR_INTS(e, limit));
    hr_emit_many(e, "TopK", HR_IN(x, count), HR_NO_ATTRS, best, 2);
}

/* ONNX's operator has no background class and no limit on candidates, so those scores are sunk. It
 * would also turn an inverted box round, where Paddle gives it no area. */
static survivors suppress_as_onnx(hr_pd_translation *t, hr_value *boxes, hr_value *scores) {
    hr_emitter *e = t->e;
    int64_t candidates = hr_get_int(t->attrs, "nms_top_k", -1),
            background = hr_get_int(t->attrs, "background_label", 0);
    hr_value *ranked = scores, *best[2];
    if (candidates >= 0) {
        take_best(t, scores, candidates, best);
        hr_value *sunk = expand(e, lowest(t, scores), shape_of(e, scores));
        ranked = hr_emit(e, "ScatterElements", HR_IN(sunk, best[1], best[0]),
                         HR_ATTRS(hr_int("axis", 2)));
    }
    if (background >= 0) {
        hr_value *classes = unsqueeze(e, count_to(e, dim_of(e, scores, 1)), 1);
        ranked = where(e, hr_emit_binary(e, "Equal", classes, hr_emit_int(e, background)),
                       lowest(t, scores), ranked);
    }
    hr_value *upright =
        hr_emit_binary(e, "Max", boxes, gather(e, boxes, 2, HR_INTS(e, 0, 1, 0, 1)));
    hr_value *places = hr_emit(e, "NonMaxSuppression",
                               HR_IN(upright, ranked, dim_of(e, boxes, 1),
                                     as_vector(e, hr_pd_scalar(t, "nms_threshold", HR_F32, 0.3)),
                                     as_vector(e, hr_pd_scalar(t, "score_threshold", HR_F32, 0))),
                               HR_NO_ATTRS);
    return (survivors){places, hr_emit_binary(e, "GatherND", scores, places)};
}

static survivors suppress(hr_pd_translation *t, hr_value *boxes, hr_value *scores) {
    bool is_normalized = hr_get_int(t->attrs, "normalized", 1), decays = t->rule->variant != NULL;
    double eta = hr_get_real(t->attrs, "nms_eta", 1);
    if (!decays && is_normalized && eta >= 1) return suppress_as_onnx(t, boxes, scores);
    const char *method = !decays                                   ? "greedy"
                         : hr_get_int(t->attrs, "use_gaussian", 0) ? "gaussian"
                                                                   : "linear";
    hr_value *results[2];
    hr_emit_many(t->e, "BoxSuppression", HR_IN(boxes, scores),
                 HR_ATTRS(hr_text("method", method), hr_int("in_pixels", !is_normalized),
                          hr_float("eta", eta),
                          hr_int("background", hr_get_int(t->attrs, "background_label", 0)),
                          hr_int("candidates", hr_get_int(t->attrs, "nms_top_k", -1)),
                          hr_float("score_threshold", hr_get_real(t->attrs, "score_threshold", 0)),
                          hr_float("iou_threshold", hr_get_real(t->attrs, "nms_threshold", 0.3)),
                          hr_float("decayed_threshold", hr_get_real(t->attrs, "post_threshold", 0)),
                          hr_float("sigma", hr_get_real(t->attrs, "gaussian_sigma", 2))),
                 results, 2);
    return (survivors){results[0], results[1]};
}

static hr_value *column(hr_pd_translation *t, hr_value *places, int index) {
    return gather(t->e, places, 1, hr_emit_int(t->e, index));
}

/* Keeps the best keep_top_k of each image, and returns how many that leaves in each. Only
 * matrix_nms leaves them in order of score. */
static hr_value *keep_best(hr_pd_translation *t, survivors *kept, hr_value *image_count) {
    hr_emitter *e = t->e;
    hr_value *images = unsqueeze(e, count_to(e, image_count), 1), *best[2];
    hr_value *belongs = hr_emit_binary(e, "Equal", images, column(t, kept->places, 0));
    take_best(t, where(e, belongs, kept->scores, lowest(t, kept->scores)),
              hr_get_int(t->attrs, "keep_top_k", -1), best);
    hr_value *is_real = hr_emit_binary(e, "Greater", best[0], lowest(t, best[0]));
    hr_value *rows = hr_emit_binary(e, "Compress", best[1], as_vector(e, is_real));
    if (!t->rule->variant) {
        hr_emit_many(e, "TopK", HR_IN(rows, dim_of(e, rows, 0)), HR_ATTRS(hr_int("largest", 0)),
                     best, 2);
        rows = best[0];
    }
    *kept = (survivors){gather(e, kept->places, 0, rows), gather(e, kept->scores, 0, rows)};
    return reduce_along(e, "ReduceSum", hr_emit_cast(e, is_real, HR_I64), 1, false);
}

/* The first version answers [[-1]], as one sequence, where it finds nothing. */
static hr_value *mark_if_empty(hr_pd_translation *t, hr_value *detections, hr_value **offsets) {
    hr_emitter *e = t->e;
    hr_value *is_empty = with_number(e, "Equal", dim_of(e, detections, 0), 0);
    hr_value *shape = where(e, is_empty, HR_INTS(e, 1, 1), shape_of(e, detections));
    hr_value *padded = hr_emit(
        e, "Pad", HR_IN(detections, HR_INTS(e, 0, 0, 1, 0), hr_emit_scalar_like(e, detections, -1)),
        HR_NO_ATTRS);
    hr_value *positions = count_to(e, where(e, is_empty, HR_INTS(e, 2), dim_of(e, *offsets, 0)));
    *offsets = where(e, is_empty, positions, gather(e, *offsets, 0, positions));
    return hr_emit(e, "Slice", HR_IN(padded, HR_INTS(e, 0, 0), shape), HR_NO_ATTRS);
}

static hr_value *detect(hr_pd_translation *t, hr_value *boxes) {
    hr_emitter *e = t->e;
    hr_value *scores = hr_pd_input(t, "Scores");
    if (hr_pd_rank(t, scores) != 3 || hr_pd_rank(t, boxes) != 3)
        return HR_REFUSE(
            t->e, HR_UNSUPPORTED,
            "only boxes that all classes share are supported: expected scores of [N, classes, M]");
    survivors kept = suppress(t, boxes, scores);
    hr_value *counts = keep_best(t, &kept, dim_of(e, scores, 0));
    hr_value *first_boxes = multiply(e, column(t, kept.places, 0), dim_of(e, boxes, 1));
    hr_value *indices = add(e, first_boxes, column(t, kept.places, 2));
    hr_value *classes = hr_emit_cast(e, slice(e, kept.places, 1, 1, 2), scores->tensor.dtype);
    hr_value *corners =
        gather(e, reshape(e, boxes, HR_INTS(e, -1, DETECTION_WIDTH - 2)), 0, indices);
    hr_value *detections = concat(e, 1, HR_IN(classes, unsqueeze(e, kept.scores, 1), corners));
    hr_value *offsets = hr_pd_offsets_of_lengths(t, counts);
    if (!hr_pd_output_vars(t, "Index").count && !t->program->is_pir)
        detections = mark_if_empty(t, detections, &offsets);
    hr_pd_set_lod(t, NULL);
    hr_pd_set_output(t, "NmsRoisNum|RoisNum", 0, hr_emit_cast(e, counts, HR_I32));
    /* Versions that return the counts need no LoD. */
    if (!hr_pd_wants(t, "NmsRoisNum|RoisNum") && !t->program->is_pir)
        hr_pd_set_lod(t, hr_pd_new_lod(t, offsets));
    hr_pd_set_output(t, "Index", 0, unsqueeze(e, hr_emit_cast(e, indices, HR_I32), 1));
    return detections;
}

const hr_pd_rule hr_pd_suppression_rules[] = {
    {"multiclass_nms multiclass_nms2 multiclass_nms3", "multiclass_nms3", "BBoxes Scores",
     "Out Index NmsRoisNum", detect},
    {"matrix_nms", "matrix_nms", "BBoxes Scores", "Out Index RoisNum", detect, "decays"},
    {0}};
