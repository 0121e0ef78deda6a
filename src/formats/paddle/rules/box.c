/* The boxes of detection heads, as corners (x1, y1, x2, y2) along the last axis. */
#include <math.h>

#include "formats/paddle/translation.h"

enum { MOST_PRIORS = 1024, CORNERS = 4 };

/* The (width, height) of an image or a feature map. */
static hr_value *extent(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    return hr_emit_cast(e, concat(e, 0, HR_IN(dim_of(e, x, 3), dim_of(e, x, 2))), HR_F32);
}

/* [H, W, 2]: the column and the row of each cell of a feature map. */
static hr_value *cell_grid(hr_pd_translation *t, hr_value *map) {
    hr_emitter *e = t->e;
    hr_value *columns = hr_pd_extend(t, count_to(e, dim_of(e, map, 3)), 2);
    hr_value *rows = hr_pd_extend(t, count_to(e, dim_of(e, map, 2)), 3);
    return hr_emit_cast(
        e, add(e, multiply(e, columns, HR_INTS(e, 1, 0)), multiply(e, rows, HR_INTS(e, 0, 1))),
        HR_F32);
}

static hr_value *twice(hr_pd_translation *t, hr_value *pairs) {
    return concat(t->e, -1, HR_IN(pairs, pairs));
}

static hr_value *corners(hr_pd_translation *t, hr_value *centres, hr_value *sizes, double pixel) {
    hr_emitter *e = t->e;
    hr_value *halves = times(e, sizes, 0.5);
    hr_value *ends = affine(e, add(e, centres, halves), 1, -pixel);
    return concat(e, -1, HR_IN(subtract(e, centres, halves), ends));
}

static hr_value *pairs_value(hr_pd_translation *t, const double *pairs, int count) {
    return reshape(t->e, vector_of(t->e, HR_F32, pairs, 2 * count), HR_INTS(t->e, count, 2));
}

static void add_ratio(hr_real_list *ratios, double ratio, bool flips) {
    for (int i = 0; i < ratios->count; i++)
        if (fabs(ratios->at[i] - ratio) < 1e-6) return;
    ratios->at[ratios->count++] = ratio;
    if (flips) ratios->at[ratios->count++] = 1 / ratio;
}

static hr_value *prior_box(hr_pd_translation *t, hr_value *map) {
    hr_emitter *e = t->e;
    hr_real_list smallest = hr_get_reals(t->attrs, "min_sizes"),
                 largest = hr_get_reals(t->attrs, "max_sizes");
    hr_real_list given = hr_get_reals(t->attrs, "aspect_ratios"), ratios = {1, {1}};
    if (2 * given.count >= HR_LONGEST_LIST || smallest.count * (2 * given.count + 2) > MOST_PRIORS)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "%d sizes and %d aspect ratios are too many",
                         smallest.count, given.count);
    for (int i = 0; i < given.count; i++)
        add_ratio(&ratios, given.at[i], hr_get_int(t->attrs, "flip", 1));
    double sizes[MOST_PRIORS][2];
    int count = 0,
        large_after = hr_get_int(t->attrs, "min_max_aspect_ratios_order", 0) ? 0 : ratios.count - 1;
    for (int i = 0; i < smallest.count; i++)
        for (int k = 0; k < ratios.count; k++) {
            sizes[count][0] = smallest.at[i] * sqrt(ratios.at[k]);
            sizes[count++][1] = smallest.at[i] / sqrt(ratios.at[k]);
            if (k != large_after || !largest.count) continue;
            sizes[count][0] = sizes[count][1] = sqrt(smallest.at[i] * largest.at[i]);
            count++;
        }
    hr_value *image = extent(t, hr_pd_input(t, "Image"));
    double steps[] = {hr_get_real(t->attrs, "step_w", 0), hr_get_real(t->attrs, "step_h", 0)};
    hr_value *step = steps[0] != 0 && steps[1] != 0 ? vector_of(e, HR_F32, steps, 2)
                                                    : divide(e, image, extent(t, map));
    hr_value *centres =
        multiply(e, affine(e, cell_grid(t, map), 1, hr_get_real(t->attrs, "offset", 0.5)), step);
    hr_value *boxes =
        divide(e, corners(t, unsqueeze(e, centres, 2), pairs_value(t, sizes[0], count), 0),
               twice(t, image));
    if (hr_get_int(t->attrs, "clip", 1)) boxes = hr_emit_clip(e, boxes, 0, 1);
    hr_value *variances = hr_pd_vector(t, "variances", HR_F32);
    hr_pd_set_lod(t, NULL);
    if (variances) hr_pd_set_output(t, "Variances", 0, expand(e, variances, shape_of(e, boxes)));
    return boxes;
}

static hr_value *first_pair(hr_pd_translation *t, hr_value *x) {
    return slice(t->e, x, -1, 0, 2);
}

static hr_value *second_pair(hr_pd_translation *t, hr_value *x) {
    return slice(t->e, x, -1, 2, CORNERS);
}

/* `pixel` is 1 where a box includes its last row and column. */
static hr_value *box_sizes(hr_pd_translation *t, hr_value *boxes, double pixel) {
    return affine(t->e, subtract(t->e, second_pair(t, boxes), first_pair(t, boxes)), 1, pixel);
}

static hr_value *box_coder(hr_pd_translation *t, hr_value *prior) {
    hr_emitter *e = t->e;
    hr_value *target = hr_pd_input(t, "TargetBox"), *variances = hr_pd_optional(t, "PriorBoxVar");
    bool decodes = hr_text_is(t->attrs, "code_type", "decode_center_size");
    double pixel = hr_get_int(t->attrs, "box_normalized", 1) ? 0 : 1;
    if (decodes && hr_get_int(t->attrs, "axis", 0) == 1) {
        prior = unsqueeze(e, prior, 1);
        if (variances) variances = unsqueeze(e, variances, 1);
    }
    if (!variances) variances = hr_pd_vector(t, "variance", target->tensor.dtype);
    hr_value *sizes = box_sizes(t, prior, pixel);
    hr_value *centres = add(e, first_pair(t, prior), times(e, sizes, 0.5));
    hr_pd_inherit_lod(t, "TargetBox");
    if (decodes) {
        if (variances) target = multiply(e, target, variances);
        return corners(t, add(e, multiply(e, first_pair(t, target), sizes), centres),
                       multiply(e, hr_emit_unary(e, "Exp", second_pair(t, target)), sizes), pixel);
    }
    target = unsqueeze(e, target, 1);
    hr_value *middles = times(e, add(e, first_pair(t, target), second_pair(t, target)), 0.5);
    hr_value *shifts = divide(e, subtract(e, middles, centres), sizes);
    hr_value *growth = hr_emit_unary(
        e, "Log", hr_emit_unary(e, "Abs", divide(e, box_sizes(t, target, pixel), sizes)));
    hr_value *codes = concat(e, -1, HR_IN(shifts, growth));
    return variances ? divide(e, codes, variances) : codes;
}

/* [N, anchors * fields, H, W] as [N, anchors, H, W, fields]. */
static hr_value *by_anchor(hr_pd_translation *t, hr_value *x, int anchors, int64_t fields) {
    hr_emitter *e = t->e;
    hr_value *shape = concat(e, 0, HR_IN(HR_INTS(e, 0, anchors, fields), dims_of(e, x, 2, 4)));
    return hr_pd_move_axis(t, reshape(e, x, shape), 2, 4);
}

/* In pixels of the images whose (height, width) are in ImgSize. */
static hr_value *yolo_corners(hr_pd_translation *t, hr_value *map, hr_value *fields,
                              const hr_real_list *anchors) {
    hr_emitter *e = t->e;
    hr_value *images =
        gather(e, hr_emit_cast(e, hr_pd_input(t, "ImgSize"), HR_F32), 1, HR_INTS(e, 1, 0));
    images = reshape(e, images, HR_INTS(e, 0, 1, 1, 1, 2));
    double stretch = hr_get_real(t->attrs, "scale_x_y", 1);
    hr_value *cell_size = divide(e, images, extent(t, map));
    hr_value *within =
        affine(e, hr_emit_unary(e, "Sigmoid", first_pair(t, fields)), stretch, (1 - stretch) / 2);
    hr_value *centres = multiply(e, add(e, within, cell_grid(t, map)), cell_size);
    hr_value *in_cells = with_number(e, "Div", pairs_value(t, anchors->at, anchors->count / 2),
                                     hr_get_real(t->attrs, "downsample_ratio", 32));
    hr_value *usual = multiply(e, reshape(e, in_cells, HR_INTS(e, 0, 1, 1, 2)), cell_size);
    hr_value *boxes =
        corners(t, centres, multiply(e, hr_emit_unary(e, "Exp", second_pair(t, fields)), usual), 0);
    if (!hr_get_int(t->attrs, "clip_bbox", 1)) return boxes;
    return concat(
        e, -1,
        HR_IN(with_number(e, "Max", first_pair(t, boxes), 0),
              hr_emit_binary(e, "Min", second_pair(t, boxes), with_number(e, "Sub", images, 1))));
}

static hr_value *yolo_box(hr_pd_translation *t, hr_value *map) {
    hr_emitter *e = t->e;
    hr_real_list anchors = hr_get_reals(t->attrs, "anchors");
    int count = anchors.count / 2;
    int64_t classes = hr_clamp(hr_get_int(t->attrs, "class_num", 0), 0, INT32_MAX);
    bool has_overlaps = hr_get_int(t->attrs, "iou_aware", 0);
    hr_value *fields = by_anchor(t, has_overlaps ? slice(e, map, 1, count, INT64_MAX) : map, count,
                                 CORNERS + 1 + classes);
    hr_value *confidence = hr_emit_unary(e, "Sigmoid", slice(e, fields, -1, CORNERS, CORNERS + 1));
    if (has_overlaps) {
        double share = hr_get_real(t->attrs, "iou_aware_factor", 0.5);
        hr_value *overlap =
            hr_emit_unary(e, "Sigmoid", by_anchor(t, slice(e, map, 1, 0, count), count, 1));
        confidence = multiply(e, with_number(e, "Pow", confidence, 1 - share),
                              with_number(e, "Pow", overlap, share));
    }
    hr_value *is_weak =
                 with_number(e, "Less", confidence, hr_get_real(t->attrs, "conf_thresh", 0.01)),
             *zero = hr_emit_scalar_like(e, map, 0);
    hr_value *scores =
        multiply(e, hr_emit_unary(e, "Sigmoid", slice(e, fields, -1, CORNERS + 1, INT64_MAX)),
                 where(e, is_weak, zero, confidence));
    hr_pd_set_output(t, "Scores", 0, reshape(e, scores, HR_INTS(e, 0, -1, classes)));
    return reshape(e, where(e, is_weak, zero, yolo_corners(t, map, fields, &anchors)),
                   HR_INTS(e, 0, -1, CORNERS));
}

const hr_pd_rule hr_pd_box_rules[] = {
    {"prior_box", "prior_box", "Input Image", "Boxes Variances", prior_box},
    {"box_coder", "box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox", box_coder},
    {"yolo_box", "yolo_box", "X ImgSize", "Boxes Scores", yolo_box},
    {0}};
