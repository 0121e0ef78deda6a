/* BoxSuppression(boxes [N, M, 4], scores [N, classes, M]): the kinds of non-maximum suppression
 * that ONNX lacks. It gives the (picture, class, box) of each survivor, ordered by the first two
 * and then by the score that it came with, and the score that it is left with.
 *
 * In each class but `background`, the best `candidates` above `score_threshold` take part.
 *   greedy             drops a box that overlaps a kept one by more than `iou_threshold`, which
 *                      shrinks by `eta` after each kept box while it is above a half
 *   linear, gaussian   Matrix NMS: lowers scores by overlap, and drops those that end at or below
 *                      `decayed_threshold`
 * With `in_pixels`, a box includes its last row and column. */
#include <math.h>
#include <stdlib.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/rules.h"

enum { GREEDY, LINEAR, GAUSSIAN };
static const char *const methods[] = {"greedy", "linear", "gaussian", NULL};

typedef struct candidate {
    int64_t box;
    float score;
    float worst_overlap; /* with a better box */
} candidate;

typedef struct suppression {
    const float *boxes, *scores;
    int64_t classes, box_count, background, limit;
    int method;
    float pixel, score_threshold, iou_threshold, eta, decayed_threshold, sigma;
    int64_t *counts;       /* of survivors, by picture and class */
    candidate *candidates; /* box_count for each picture and class */
} suppression;

static float area(const float *box, float pixel) {
    if (box[2] < box[0] || box[3] < box[1]) return 0;
    return (box[2] - box[0] + pixel) * (box[3] - box[1] + pixel);
}

static float overlap(const float *a, const float *b, float pixel) {
    if (b[0] > a[2] || b[2] < a[0] || b[1] > a[3] || b[3] < a[1]) return 0;
    float shared = (fminf(a[2], b[2]) - fmaxf(a[0], b[0]) + pixel) *
                   (fminf(a[3], b[3]) - fmaxf(a[1], b[1]) + pixel);
    return shared / (area(a, pixel) + area(b, pixel) - shared);
}

/* Both leave the survivors at the front of `list`, and return their number. */
static int64_t drop_overlapping(const suppression *s, const float *boxes, candidate *list,
                                int64_t count) {
    float threshold = s->iou_threshold;
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t k = 0;
        while (k < kept &&
               overlap(boxes + 4 * list[i].box, boxes + 4 * list[k].box, s->pixel) <= threshold)
            k++;
        if (k < kept) continue;
        list[kept++] = list[i];
        if (s->eta < 1 && threshold > 0.5F) threshold *= s->eta;
    }
    return kept;
}

static int64_t decay_overlapping(const suppression *s, const float *boxes, candidate *list,
                                 int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float least = 1;
        for (int64_t k = 0; k < i; k++) {
            float iou = overlap(boxes + 4 * list[i].box, boxes + 4 * list[k].box, s->pixel),
                  worst = list[k].worst_overlap;
            least =
                fminf(least, s->method == LINEAR ? (1 - iou) / (1 - worst)
                                                 : expf((worst * worst - iou * iou) * s->sigma));
            list[i].worst_overlap = fmaxf(list[i].worst_overlap, iou);
        }
        list[i].score *= least;
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++)
        if (list[i].score > s->decayed_threshold) list[kept++] = list[i];
    return kept;
}

static int compare_candidates(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->box < b->box ? -1 : 1;
}

static void suppress_classes(void *argument, int64_t begin, int64_t end, int thread) {
    const suppression *s = argument;
    for (int64_t group = begin; group < end; group++) {
        const float *scores = s->scores + group * s->box_count,
                    *boxes = s->boxes + group / s->classes * s->box_count * 4;
        candidate *list = s->candidates + group * s->box_count;
        int64_t count = 0;
        for (int64_t box = 0; group % s->classes != s->background && box < s->box_count; box++)
            if (scores[box] > s->score_threshold) list[count++] = (candidate){box, scores[box], 0};
        qsort(list, count, sizeof *list, compare_candidates);
        if (s->limit >= 0) count = hr_min(count, s->limit);
        s->counts[group] =
            (s->method == GREEDY ? drop_overlapping : decay_overlapping)(s, boxes, list, count);
    }
}

static hr_status write_survivors(const hr_call *call, const suppression *s, int64_t groups) {
    int64_t total = 0;
    for (int64_t group = 0; group < groups; group++) total += s->counts[group];
    hr_tensor *scores = hr_call_output(call, 1);
    HR_TRY(hr_tensor_resize(call->out[0], HR_I64, &(hr_shape){2, {total, 3}}));
    if (scores) HR_TRY(hr_tensor_resize(scores, HR_F32, &(hr_shape){1, {total}}));
    int64_t(*places)[3] = call->out[0]->data;
    for (int64_t group = 0, row = 0; group < groups; group++)
        for (int64_t i = 0; i < s->counts[group]; i++, row++) {
            const candidate *kept = &s->candidates[group * s->box_count + i];
            places[row][0] = group / s->classes;
            places[row][1] = group % s->classes;
            places[row][2] = kept->box;
            if (scores) ((float *)scores->data)[row] = kept->score;
        }
    return HR_OK;
}

static hr_status infer(hr_call *call) {
    const int64_t *dims = call->in[1]->shape.dims;
    int method;
    HR_TRY(hr_attr_choice(call->node, "method", methods, &method));
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_F32)));
    HR_TRY(hr_expect_same_type(call, 0, 2));
    HR_TRY(hr_expect_rank(call, 1, 3, 3));
    HR_TRY(hr_expect_shape(call, 0, &(hr_shape){3, {dims[0], dims[2], 4}}));
    hr_set_output(call, 0, HR_I64, &(hr_shape){2, {HR_UNKNOWN, 3}});
    hr_set_output(call, 1, HR_F32, &(hr_shape){1, {HR_UNKNOWN}});
    call->is_dynamic = true;
    int64_t count = hr_shape_count(&call->in[1]->shape);
    if (count > 0)
        call->scratch_bytes = count * sizeof(candidate) + dims[0] * dims[1] * sizeof(int64_t);
    return HR_OK;
}

static hr_status run(const hr_call *call) {
    const hr_node *node = call->node;
    const int64_t *dims = call->in[1]->shape.dims;
    int64_t groups = dims[2] ? dims[0] * dims[1] : 0;
    suppression s = {.boxes = call->in[0]->data,
                     .scores = call->in[1]->data,
                     .classes = dims[1],
                     .box_count = dims[2],
                     .background = hr_attr_int(node, "background", -1),
                     .limit = hr_attr_int(node, "candidates", -1),
                     .pixel = hr_attr_int(node, "in_pixels", 0) ? 1 : 0,
                     .score_threshold = (float)hr_attr_float(node, "score_threshold", 0),
                     .iou_threshold = (float)hr_attr_float(node, "iou_threshold", 0),
                     .eta = (float)hr_attr_float(node, "eta", 1),
                     .decayed_threshold = (float)hr_attr_float(node, "decayed_threshold", 0),
                     .sigma = (float)hr_attr_float(node, "sigma", 2),
                     .counts = call->scratch};
    HR_TRY(hr_attr_choice(node, "method", methods, &s.method));
    if (groups) {
        s.candidates = (candidate *)(s.counts + groups);
        hr_parallel_for(groups, 4 * s.box_count, suppress_classes, &s);
    }
    return write_survivors(call, &s, groups);
}

const hr_op hr_box_suppression_ops[] = {
    {"BoxSuppression",
     "method:s in_pixels:i background:i candidates:i score_threshold:f iou_threshold:f eta:f "
     "decayed_threshold:f sigma:f",
     2, 2, 2, .flags = HR_OP_NOT_ONNX, .infer = infer, .run = run},
    {0},
};
