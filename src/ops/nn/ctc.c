/* Connectionist temporal classification. A sample's loss is divided by its number of labels, as in
 * PyTorch. Its labels end at the first that is negative or the blank. */
#include <inttypes.h>
#include <math.h>

#include "base/parallel.h"
#include "ops/nn/loss.h"
#include "ops/rules.h"

typedef struct job {
    const hr_call *call;
    int64_t samples, frames, classes, longest, blank;
    double *losses, *hits; /* by sample */
    double *rooms;         /* by thread */
} job;

/* One sample. Its states are its labels with a blank before, between and after them. */
typedef struct lattice {
    const float *logits;
    const int64_t *labels;
    int64_t states;
    double *normalizers; /* by frame: log(sum(exp(logits))) */
    double *forward;     /* [frames, states]: the log probability of the paths up to there */
    double *backward;    /* [states], of one frame: that of the paths on from there */
} lattice;

static int64_t room_size(int64_t frames, int64_t longest) {
    return frames + (frames + 1) * (2 * longest + 1);
}

hr_status hr_infer_ctc(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_F32)));
    HR_TRY(hr_expect_type(call, 1, HR_TYPE(HR_I64)));
    HR_TRY(hr_expect_rank(call, 0, 3, 3));
    HR_TRY(hr_expect_rank(call, 1, 2, 2));
    const hr_shape *scores = &call->in[0]->shape, *labels = &call->in[1]->shape;
    int64_t blank = hr_attr_int(call->node, "blank", 0);
    if (!hr_dim_may_equal(scores->dims[0], labels->dims[0]))
        return hr_fail(HR_INVALID,
                       "the labels are %s; expected a row for each of %" PRId64 " samples",
                       hr_shape_show(labels).text, scores->dims[0]);
    if (blank < 0 || (scores->dims[2] >= 0 && blank >= scores->dims[2]))
        return hr_fail(HR_INVALID,
                       "the blank is %" PRId64 "; expected one of the %" PRId64 " classes", blank,
                       scores->dims[2]);
    hr_set_output(call, 0, HR_F64, &(hr_shape){1, {HR_LOSS_SUMMARY_SIZE}});
    hr_set_output(call, 1, HR_F32, scores);
    if (!hr_shape_is_known(scores) || !hr_shape_is_known(labels)) return HR_OK;
    if (!hr_shape_fits(&(hr_shape){2, {scores->dims[1], labels->dims[1]}}))
        return hr_fail(HR_INVALID, "there are too many frames and labels");
    call->scratch_bytes =
        sizeof(double) *
        (2 * scores->dims[0] + hr_thread_count() * room_size(scores->dims[1], labels->dims[1]));
    return HR_OK;
}

static int64_t length_of(const job *j, const int64_t *labels) {
    int64_t length = 0;
    while (length < j->longest && labels[length] >= 0 && labels[length] != j->blank) length++;
    return length;
}

static hr_status check_labels(const job *j, int64_t sample) {
    const int64_t *labels = (const int64_t *)j->call->in[1]->data + sample * j->longest;
    int64_t length = length_of(j, labels), needed = length;
    for (int64_t i = 0; i < j->longest; i++) {
        if (labels[i] >= j->classes || (i > length && labels[i] >= 0 && labels[i] != j->blank))
            return hr_fail(
                HR_INVALID,
                "label %" PRId64 " of sample %" PRId64 " is %" PRId64 "; expected classes "
                "below %" PRId64 ", and after a blank or a negative one only more of those",
                i, sample, labels[i], j->classes);
        needed += i > 0 && i < length && labels[i] == labels[i - 1];
    }
    if (needed <= j->frames && j->frames > 0) return HR_OK;
    return hr_fail(HR_INVALID,
                   "the labels of sample %" PRId64 " need %" PRId64
                   " frames; the output has %" PRId64,
                   sample, needed, j->frames);
}

static double add_logs(double a, double b) {
    double high = a > b ? a : b;
    return high == -INFINITY ? high : high + log1p(exp(-fabs(a - b)));
}

static int64_t class_of(const job *j, const lattice *l, int64_t state) {
    return state % 2 ? l->labels[state / 2] : j->blank;
}

static double emission(const job *j, const lattice *l, int64_t frame, int64_t state) {
    return l->logits[frame * j->classes + class_of(j, l, state)] - l->normalizers[frame];
}

/* Whether a path may come to this state straight from the label before. */
static bool may_skip_to(const job *j, const lattice *l, int64_t state) {
    return state > 1 && state < l->states && class_of(j, l, state) != class_of(j, l, state - 2);
}

/* Returns whether the likeliest class of each frame spells the labels. */
static bool normalize(const job *j, const lattice *l) {
    int64_t spelt = 0, previous = j->blank;
    bool is_right = true;
    for (int64_t frame = 0; frame < j->frames; frame++) {
        const float *x = l->logits + frame * j->classes;
        int64_t best = 0;
        for (int64_t c = 1; c < j->classes; c++)
            if (x[c] > x[best]) best = c;
        double total = 0;
        for (int64_t c = 0; c < j->classes; c++) total += expf(x[c] - x[best]);
        l->normalizers[frame] = x[best] + log(total);
        if (best != j->blank && best != previous)
            is_right = is_right && spelt < l->states / 2 && l->labels[spelt++] == best;
        previous = best;
    }
    return is_right && spelt == l->states / 2;
}

/* Returns the log probability of the labels. */
static double sweep_forward(const job *j, const lattice *l) {
    double *now = l->forward;
    for (int64_t s = 0; s < l->states; s++) now[s] = s < 2 ? emission(j, l, 0, s) : -INFINITY;
    for (int64_t frame = 1; frame < j->frames; frame++) {
        const double *before = now;
        now += l->states;
        for (int64_t s = 0; s < l->states; s++) {
            double sum = s ? add_logs(before[s], before[s - 1]) : before[s];
            if (may_skip_to(j, l, s)) sum = add_logs(sum, before[s - 2]);
            now[s] = sum + emission(j, l, frame, s);
        }
    }
    return add_logs(now[l->states - 1], l->states > 1 ? now[l->states - 2] : -INFINITY);
}

static void sweep_backward(const job *j, const lattice *l, double whole, double share,
                           float *gradient) {
    double *after = l->backward;
    for (int64_t s = 0; s < l->states; s++) after[s] = s + 2 >= l->states ? 0 : -INFINITY;
    for (int64_t frame = j->frames - 1; frame >= 0; frame--) {
        const float *x = l->logits + frame * j->classes;
        float *dx = gradient + frame * j->classes;
        for (int64_t c = 0; c < j->classes; c++)
            dx[c] = (float)share * expf((float)(x[c] - l->normalizers[frame]));
        for (int64_t s = 0; s < l->states; s++) {
            dx[class_of(j, l, s)] -=
                (float)(share * exp(l->forward[frame * l->states + s] + after[s] - whole));
            after[s] += emission(j, l, frame, s);
        }
        for (int64_t s = 0; s + 1 < l->states; s++) {
            after[s] = add_logs(after[s], after[s + 1]);
            if (may_skip_to(j, l, s + 2)) after[s] = add_logs(after[s], after[s + 2]);
        }
    }
}

static void run_samples(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    double *room = j->rooms + thread * room_size(j->frames, j->longest);
    for (int64_t sample = begin; sample < end; sample++) {
        const int64_t *labels = (const int64_t *)j->call->in[1]->data + sample * j->longest;
        int64_t first = sample * j->frames * j->classes, length = length_of(j, labels);
        lattice l = {(const float *)j->call->in[0]->data + first,
                     labels,
                     2 * length + 1,
                     room,
                     room + j->frames,
                     room + j->frames + j->frames * (2 * length + 1)};
        j->hits[sample] = normalize(j, &l);
        double whole = sweep_forward(j, &l),
               share = 1 / (fmax((double)length, 1) * (double)j->samples);
        j->losses[sample] = -whole * share;
        if (j->call->out_count > 1)
            sweep_backward(j, &l, whole, share, (float *)j->call->out[1]->data + first);
    }
}

hr_status hr_run_ctc(const hr_call *call) {
    const int64_t *dims = call->in[0]->shape.dims;
    double *scratch = call->scratch;
    job j = {call,
             dims[0],
             dims[1],
             dims[2],
             call->in[1]->shape.dims[1],
             hr_attr_int(call->node, "blank", 0),
             scratch,
             scratch + dims[0],
             scratch + 2 * dims[0]};
    for (int64_t sample = 0; sample < j.samples; sample++) HR_TRY(check_labels(&j, sample));
    hr_parallel_for(j.samples, 16 * j.frames * (j.classes + 8 * j.longest), run_samples, &j);
    double *summary = memset(call->out[0]->data, 0, HR_LOSS_SUMMARY_SIZE * sizeof(double));
    summary[HR_LOSS_TERMS] = summary[HR_LOSS_WEIGHT] = (double)j.samples;
    for (int64_t sample = 0; sample < j.samples; sample++) {
        summary[HR_LOSS_MEAN] += j.losses[sample];
        summary[HR_LOSS_CORRECT] += j.hits[sample];
    }
    return HR_OK;
}
