/* NonMaxSuppression. Boxes come out by batch, then class, then falling score, then rising index. */
#include <inttypes.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/rules.h"

enum { BOXES, SCORES, MOST_KEPT, IOU_THRESHOLD, SCORE_THRESHOLD };
enum { TOP, LEFT, BOTTOM, RIGHT, AREA, FIELDS };
/* Boxes that are compared without a branch between them. */
enum { BLOCK = 16 };

/* A group is one class of one batch item. */
typedef struct job {
    const float *boxes, *scores;
    int64_t box_count, classes, most_kept;
    bool is_centred, has_score_threshold;
    float iou_threshold, score_threshold;

    int32_t *kept, *kept_counts; /* [groups][most_kept], [groups] */
    uint64_t *heaps;             /* [threads][box_count] */
    float *blocks;               /* [threads][block_count][FIELDS][BLOCK]: the kept boxes */
    int64_t block_count;
} job;

static hr_status infer_suppression(hr_call *call) {
    HR_TRY(hr_expect_type(call, BOXES, HR_FLOATS & ~HR_TYPE(HR_F64)));
    HR_TRY(hr_expect_same_type(call, BOXES, SCORES + 1));
    HR_TRY(hr_expect_rank(call, BOXES, 3, 3));
    const int64_t *dims = call->in[BOXES]->shape.dims;
    HR_TRY(hr_expect_shape(call, BOXES, &(hr_shape){3, {dims[0], dims[1], 4}}));
    HR_TRY(hr_expect_shape(call, SCORES, &(hr_shape){3, {dims[0], HR_UNKNOWN, dims[1]}}));
    if (dims[1] > INT32_MAX)
        return hr_fail(HR_UNSUPPORTED, "%" PRId64 " boxes; at most %d are supported", dims[1],
                       INT32_MAX);
    HR_TRY(hr_expect_type(call, MOST_KEPT, HR_INDICES));
    for (int i = MOST_KEPT; i <= SCORE_THRESHOLD; i++) HR_TRY(hr_expect_count(call, i, 1));
    hr_set_output(call, 0, HR_I64, &(hr_shape){2, {HR_UNKNOWN, 3}});
    call->is_dynamic = true;
    return HR_OK;
}

/* One integer that is larger for a higher score and, among equal scores, for a lower index. */
static uint64_t rank_key(float score, int64_t index) {
    uint32_t bits = 0; /* for both zeros */
    if (score != 0) memcpy(&bits, &score, sizeof bits);
    bits = bits >> 31 ? ~bits : bits | 1u << 31;
    return (uint64_t)bits << 32 | (uint32_t)~index;
}

static void sift_down(uint64_t *heap, int64_t count, int64_t at, uint64_t key) {
    for (int64_t child = 2 * at + 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < key) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
}

/* A heap, because the search mostly ends long before the candidates do. */
static int64_t gather_candidates(const job *j, const float *scores, uint64_t *heap) {
    int64_t count = 0;
    for (int64_t i = 0; i < j->box_count; i++)
        if (scores[i] > j->score_threshold || !j->has_score_threshold)
            heap[count++] = rank_key(scores[i], i);
    for (int64_t at = count / 2 - 1; at >= 0; at--) sift_down(heap, count, at, heap[at]);
    return count;
}

static inline float lesser(float a, float b) {
    return a < b ? a : b;
}
static inline float greater(float a, float b) {
    return a > b ? a : b;
}

static void read_box(const job *j, const float *given, float box[FIELDS]) {
    for (int i = 0; i < 2; i++) {
        float a = given[i], b = given[i + 2];
        box[TOP + i] = j->is_centred ? a - b / 2 : lesser(a, b);
        box[BOTTOM + i] = j->is_centred ? a + b / 2 : greater(a, b);
    }
    box[AREA] = (box[BOTTOM] - box[TOP]) * (box[RIGHT] - box[LEFT]);
}

/* Unused places in the block are zeros, which overlap nothing. */
static bool overlaps_any(const float *block, const float box[FIELDS], float threshold) {
    int overlaps = 0;
#pragma GCC unroll 1 /* unrolled first, it would not be vectorised */
    for (int i = 0; i < BLOCK; i++) {
        float height = lesser(block[BOTTOM * BLOCK + i], box[BOTTOM]) -
                       greater(block[TOP * BLOCK + i], box[TOP]);
        float width = lesser(block[RIGHT * BLOCK + i], box[RIGHT]) -
                      greater(block[LEFT * BLOCK + i], box[LEFT]);
        float common = height * width, all = block[AREA * BLOCK + i] + box[AREA] - common;
        overlaps |= (height > 0) & (width > 0) & (common / all > threshold);
    }
    return overlaps;
}

static int32_t select_group(const job *j, int64_t group, uint64_t *heap, float *blocks) {
    const float *boxes = j->boxes + group / j->classes * j->box_count * 4;
    int64_t left = gather_candidates(j, j->scores + group * j->box_count, heap), kept = 0;
    while (left > 0 && kept < j->most_kept) {
        int64_t index = (uint32_t)~heap[0];
        left--;
        sift_down(heap, left, 0, heap[left]);
        float box[FIELDS];
        read_box(j, boxes + index * 4, box);
        bool is_suppressed = false;
        for (int64_t first = 0; first < kept && !is_suppressed; first += BLOCK)
            is_suppressed = overlaps_any(blocks + first * FIELDS, box, j->iou_threshold);
        if (is_suppressed) continue;
        float *block = blocks + kept / BLOCK * FIELDS * BLOCK;
        if (kept % BLOCK == 0) memset(block, 0, sizeof(float) * FIELDS * BLOCK);
        for (int64_t field = 0; field < FIELDS; field++)
            block[field * BLOCK + kept % BLOCK] = box[field];
        j->kept[group * j->most_kept + kept++] = (int32_t)index;
    }
    return (int32_t)kept;
}

static void select_groups(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    for (int64_t group = begin; group < end; group++)
        j->kept_counts[group] = select_group(j, group, j->heaps + thread * j->box_count,
                                             j->blocks + thread * j->block_count * FIELDS * BLOCK);
}

static int64_t lay_out(job *j, int64_t groups, void *memory) {
    hr_carver carver = {memory};
    j->block_count = hr_ceil_div(j->most_kept, BLOCK);
    j->kept = hr_carve(&carver, groups, j->most_kept, sizeof *j->kept);
    j->kept_counts = hr_carve(&carver, groups, 1, sizeof *j->kept_counts);
    j->heaps = hr_carve(&carver, hr_thread_count(), j->box_count, sizeof *j->heaps);
    j->blocks =
        hr_carve(&carver, hr_thread_count(), j->block_count, sizeof(float) * FIELDS * BLOCK);
    return (int64_t)carver.used;
}

static hr_status write_selection(const job *j, int64_t groups, hr_tensor *selection) {
    int64_t total = 0;
    for (int64_t group = 0; group < groups; group++) total += j->kept_counts[group];
    HR_TRY(hr_tensor_resize(selection, HR_I64, &(hr_shape){2, {total, 3}}));
    int64_t *out = selection->data;
    for (int64_t group = 0; group < groups; group++)
        for (int64_t i = 0; i < j->kept_counts[group]; i++) {
            *out++ = group / j->classes;
            *out++ = group % j->classes;
            *out++ = j->kept[group * j->most_kept + i];
        }
    return HR_OK;
}

static float threshold_of(const hr_call *call, int index) {
    return hr_call_input(call, index) ? (float)hr_tensor_float(call->in[index], 0) : 0;
}

static hr_status run_suppression(const hr_call *call) {
    const int64_t *dims = call->in[SCORES]->shape.dims;
    int64_t most_kept = hr_call_input(call, MOST_KEPT) ? hr_tensor_int(call->in[MOST_KEPT], 0) : 0;
    job j = {.boxes = call->in[BOXES]->data,
             .scores = call->in[SCORES]->data,
             .box_count = dims[2],
             .classes = dims[1],
             .most_kept = hr_clamp(most_kept, 0, dims[2]),
             .is_centred = hr_attr_int(call->node, "center_point_box", 0),
             .has_score_threshold = hr_call_input(call, SCORE_THRESHOLD),
             .iou_threshold = threshold_of(call, IOU_THRESHOLD),
             .score_threshold = threshold_of(call, SCORE_THRESHOLD)};
    if (!(j.iou_threshold >= 0 && j.iou_threshold <= 1))
        return hr_fail(HR_INVALID, "iou_threshold is %g; expected 0 to 1", j.iou_threshold);
    int64_t groups = j.most_kept ? dims[0] * dims[1] : 0;
    HR_TRY(hr_tensor_resize(call->workspace, HR_U8, &(hr_shape){1, {lay_out(&j, groups, NULL)}}));
    lay_out(&j, groups, call->workspace->data);
    if (groups) hr_parallel_balanced(groups, 8 * j.box_count, select_groups, &j);
    return write_selection(&j, groups, call->out[0]);
}

const hr_op hr_non_max_suppression_ops[] = {
    {"NonMaxSuppression", "center_point_box:i", 2, 5, .infer = infer_suppression,
     .run = run_suppression},
    {0},
};
