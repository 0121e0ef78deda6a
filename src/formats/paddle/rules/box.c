/* The boxes of detection heads, as corners (x1, y1, x2, y2) along the last axis. */
#include <math.h>

#include "formats/paddle/translation.h"

enum { MOST_PRIORS = 1024, CORNERS = 4 };

/* The (width, height) of a picture or a feature map. */
static hr_value *extent(hr_pd_translation *t, hr_value *x) {
    return hr_emit_cast(
        t->e, hr_pd_concat(t, HR_IN(hr_pd_dims(t, x, 3, 4), hr_pd_dims(t, x, 2, 3)), 0), HR_F32);
}

/* [H, W, 2]: the column and the row of each cell of a feature map. */
static hr_value *cell_grid(hr_pd_translation *t, hr_value *map) {
    hr_emitter *e = t->e;
    hr_value *columns = hr_pd_extend(t, hr_pd_count_to(t, hr_pd_dims(t, map, 3, 4)), 2);
    hr_value *rows = hr_pd_extend(t, hr_pd_count_to(t, hr_pd_dims(t, map, 2, 3)), 3);
    return hr_emit_cast(e,
                        hr_emit_binary(e, "Add",
                                       hr_emit_binary(e, "Mul", columns, HR_INTS(e, 1, 0)),
                                       hr_emit_binary(e, "Mul", rows, HR_INTS(e, 0, 1))),
                        HR_F32);
}

static hr_value *twice(hr_pd_translation *t, hr_value *pairs) {
    return hr_pd_concat(t, HR_IN(pairs, pairs), -1);
}

static hr_value *corners(hr_pd_translation *t, hr_value *centres, hr_value *sizes, double pixel) {
    hr_value *halves = hr_pd_with(t, "Mul", sizes, 0.5);
    hr_value *ends = hr_pd_affine(t, hr_emit_binary(t->e, "Add", centres, halves), 1, -pixel);
    return hr_pd_concat(t, HR_IN(hr_emit_binary(t->e, "Sub", centres, halves), ends), -1);
}

static hr_value *pairs_value(hr_pd_translation *t, const double *pairs, int count) {
    return hr_pd_reshape(t, hr_pd_reals_value(t, pairs, 2 * count, HR_F32),
                         HR_INTS(t->e, count, 2));
}

static void add_ratio(hr_pd_reals *ratios, double ratio, bool flips) {
    for (int i = 0; i < ratios->count; i++)
        if (fabs(ratios->at[i] - ratio) < 1e-6) return;
    ratios->at[ratios->count++] = ratio;
    if (flips) ratios->at[ratios->count++] = 1 / ratio;
}

static hr_value *prior_box(hr_pd_translation *t, hr_value *map) {
    hr_emitter *e = t->e;
    hr_pd_reals smallest = hr_pd_real_list(t, "min_sizes"),
                largest = hr_pd_real_list(t, "max_sizes");
    hr_pd_reals given = hr_pd_real_list(t, "aspect_ratios"), ratios = {1, {1}};
    if (2 * given.count >= HR_PD_LONGEST_LIST ||
        smallest.count * (2 * given.count + 2) > MOST_PRIORS)
        return hr_pd_fail(t, HR_UNSUPPORTED, "%d sizes and %d aspect ratios are too many",
                          smallest.count, given.count);
    for (int i = 0; i < given.count; i++) add_ratio(&ratios, given.at[i], hr_pd_int(t, "flip", 1));
    double sizes[MOST_PRIORS][2];
    int count = 0,
        large_after = hr_pd_int(t, "min_max_aspect_ratios_order", 0) ? 0 : ratios.count - 1;
    for (int i = 0; i < smallest.count; i++)
        for (int k = 0; k < ratios.count; k++) {
            sizes[count][0] = smallest.at[i] * sqrt(ratios.at[k]);
            sizes[count++][1] = smallest.at[i] / sqrt(ratios.at[k]);
            if (k != large_after || !largest.count) continue;
            sizes[count][0] = sizes[count][1] = sqrt(smallest.at[i] * largest.at[i]);
            count++;
        }
    hr_value *picture = extent(t, hr_pd_input(t, "Image"));
    double steps[] = {hr_pd_real(t, "step_w", 0), hr_pd_real(t, "step_h", 0)};
    hr_value *step = steps[0] != 0 && steps[1] != 0
                         ? hr_pd_reals_value(t, steps, 2, HR_F32)
                         : hr_emit_binary(e, "Div", picture, extent(t, map));
    hr_value *centres = hr_emit_binary(
        e, "Mul", hr_pd_affine(t, cell_grid(t, map), 1, hr_pd_real(t, "offset", 0.5)), step);
    hr_value *boxes = hr_emit_binary(
        e, "Div", corners(t, hr_pd_unsqueeze(t, centres, 2), pairs_value(t, sizes[0], count), 0),
        twice(t, picture));
    if (hr_pd_int(t, "clip", 1)) boxes = hr_pd_clip(t, boxes, 0, 1);
    hr_value *variances = hr_pd_vector(t, "variances", HR_F32);
    hr_pd_set_lod(t, NULL);
    if (variances)
        hr_pd_set_output(t, "Variances", 0,
                         hr_emit_binary(e, "Expand", variances, hr_emit_unary(e, "Shape", boxes)));
    return boxes;
}

static hr_value *first_pair(hr_pd_translation *t, hr_value *x) {
    return hr_pd_slice(t, x, -1, 0, 2);
}

static hr_value *second_pair(hr_pd_translation *t, hr_value *x) {
    return hr_pd_slice(t, x, -1, 2, CORNERS);
}

/* `pixel` is 1 where a box includes its last row and column. */
static hr_value *box_sizes(hr_pd_translation *t, hr_value *boxes, double pixel) {
    return hr_pd_affine(t, hr_emit_binary(t->e, "Sub", second_pair(t, boxes), first_pair(t, boxes)),
                        1, pixel);
}

static hr_value *box_coder(hr_pd_translation *t, hr_value *prior) {
    hr_emitter *e = t->e;
    hr_value *target = hr_pd_input(t, "TargetBox"), *variances = hr_pd_optional(t, "PriorBoxVar");
    bool decodes = hr_pd_text_is(t, "code_type", "decode_center_size");
    double pixel = hr_pd_int(t, "box_normalized", 1) ? 0 : 1;
    if (decodes && hr_pd_int(t, "axis", 0) == 1) {
        prior = hr_pd_unsqueeze(t, prior, 1);
        if (variances) variances = hr_pd_unsqueeze(t, variances, 1);
    }
    if (!variances) variances = hr_pd_vector(t, "variance", target->tensor.dtype);
    hr_value *sizes = box_sizes(t, prior, pixel);
    hr_value *centres =
        hr_emit_binary(e, "Add", first_pair(t, prior), hr_pd_with(t, "Mul", sizes, 0.5));
    hr_pd_inherit_lod(t, "TargetBox");
    if (decodes) {
        if (variances) target = hr_emit_binary(e, "Mul", target, variances);
        return corners(
            t,
            hr_emit_binary(e, "Add", hr_emit_binary(e, "Mul", first_pair(t, target), sizes),
                           centres),
            hr_emit_binary(e, "Mul", hr_emit_unary(e, "Exp", second_pair(t, target)), sizes),
            pixel);
    }
    target = hr_pd_unsqueeze(t, target, 1);
    hr_value *middles = hr_pd_with(
        t, "Mul", hr_emit_binary(e, "Add", first_pair(t, target), second_pair(t, target)), 0.5);
    hr_value *shifts = hr_emit_binary(e, "Div", hr_emit_binary(e, "Sub", middles, centres), sizes);
    hr_value *growth = hr_emit_unary(
        e, "Log",
        hr_emit_unary(e, "Abs", hr_emit_binary(e, "Div", box_sizes(t, target, pixel), sizes)));
    hr_value *codes = hr_pd_concat(t, HR_IN(shifts, growth), -1);
    return variances ? hr_emit_binary(e, "Div", codes, variances) : codes;
}

/* [N, anchors * fields, H, W] as [N, anchors, H, W, fields]. */
static hr_value *by_anchor(hr_pd_translation *t, hr_value *x, int anchors, int64_t fields) {
    hr_value *shape =
        hr_pd_concat(t, HR_IN(HR_INTS(t->e, 0, anchors, fields), hr_pd_dims(t, x, 2, 4)), 0);
    return hr_pd_move_axis(t, hr_pd_reshape(t, x, shape), 2, 4);
}

/* In pixels of the pictures whose (height, width) are in ImgSize. */
static hr_value *yolo_corners(hr_pd_translation *t, hr_value *map, hr_value *fields,
                              const hr_pd_reals *anchors) {
    hr_emitter *e = t->e;
    hr_value *pictures =
        hr_pd_gather(t, hr_emit_cast(e, hr_pd_input(t, "ImgSize"), HR_F32), 1, HR_INTS(e, 1, 0));
    pictures = hr_pd_reshape(t, pictures, HR_INTS(e, 0, 1, 1, 1, 2));
    double stretch = hr_pd_real(t, "scale_x_y", 1);
    hr_value *cell_size = hr_emit_binary(e, "Div", pictures, extent(t, map));
    hr_value *within = hr_pd_affine(t, hr_emit_unary(e, "Sigmoid", first_pair(t, fields)), stretch,
                                    (1 - stretch) / 2);
    hr_value *centres =
        hr_emit_binary(e, "Mul", hr_emit_binary(e, "Add", within, cell_grid(t, map)), cell_size);
    hr_value *in_cells = hr_pd_with(t, "Div", pairs_value(t, anchors->at, anchors->count / 2),
                                    hr_pd_real(t, "downsample_ratio", 32));
    hr_value *usual =
        hr_emit_binary(e, "Mul", hr_pd_reshape(t, in_cells, HR_INTS(e, 0, 1, 1, 2)), cell_size);
    hr_value *boxes = corners(
        t, centres,
        hr_emit_binary(e, "Mul", hr_emit_unary(e, "Exp", second_pair(t, fields)), usual), 0);
    if (!hr_pd_int(t, "clip_bbox", 1)) return boxes;
    return hr_pd_concat(
        t,
        HR_IN(hr_pd_with(t, "Max", first_pair(t, boxes), 0),
              hr_emit_binary(e, "Min", second_pair(t, boxes), hr_pd_with(t, "Sub", pictures, 1))),
        -1);
}

static hr_value *yolo_box(hr_pd_translation *t, hr_value *map) {
    hr_emitter *e = t->e;
    hr_pd_reals anchors = hr_pd_real_list(t, "anchors");
    int count = anchors.count / 2;
    int64_t classes = hr_clamp(hr_pd_int(t, "class_num", 0), 0, INT32_MAX);
    bool has_overlaps = hr_pd_int(t, "iou_aware", 0);
    hr_value *fields = by_anchor(t, has_overlaps ? hr_pd_slice(t, map, 1, count, INT64_MAX) : map,
                                 count, CORNERS + 1 + classes);
    hr_value *confidence =
        hr_emit_unary(e, "Sigmoid", hr_pd_slice(t, fields, -1, CORNERS, CORNERS + 1));
    if (has_overlaps) {
        double share = hr_pd_real(t, "iou_aware_factor", 0.5);
        hr_value *overlap =
            hr_emit_unary(e, "Sigmoid", by_anchor(t, hr_pd_slice(t, map, 1, 0, count), count, 1));
        confidence = hr_emit_binary(e, "Mul", hr_pd_with(t, "Pow", confidence, 1 - share),
                                    hr_pd_with(t, "Pow", overlap, share));
    }
    hr_value *is_weak = hr_pd_with(t, "Less", confidence, hr_pd_real(t, "conf_thresh", 0.01)),
             *zero = hr_emit_scalar_like(e, map, 0);
    hr_value *scores = hr_emit_binary(
        e, "Mul", hr_emit_unary(e, "Sigmoid", hr_pd_slice(t, fields, -1, CORNERS + 1, INT64_MAX)),
        hr_pd_where(t, is_weak, zero, confidence));
    hr_pd_set_output(t, "Scores", 0, hr_pd_reshape(t, scores, HR_INTS(e, 0, -1, classes)));
    return hr_pd_reshape(t, hr_pd_where(t, is_weak, zero, yolo_corners(t, map, fields, &anchors)),
                         HR_INTS(e, 0, -1, CORNERS));
}

const hr_pd_rule hr_pd_box_rules[] = {
    {"prior_box", "prior_box", "Input Image", "Boxes Variances", prior_box},
    {"box_coder", "box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox", box_coder},
    {"yolo_box", "yolo_box", "X ImgSize", "Boxes Scores", yolo_box},
    {0}};
