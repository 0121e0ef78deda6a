/* SequenceViterbi(scores [T, K], offsets, transitions [K + 2, K]): the best tag for each row under
 * a linear-chain CRF. The first two rows of `transitions` score a sequence's first and last
 * tags. */
#include "base/parallel.h"
#include "ops/lod/offsets.h"

typedef struct viterbi_job {
    const float *scores, *transitions;
    const int64_t *offsets;
    int64_t tags;
    float *totals; /* [T, K]: of the best path that ends in each tag */
    int64_t *path;
} viterbi_job;

/* The first tag with the largest totals[tag] + steps[tag * stride]. */
static int64_t best_tag(const float *totals, const float *steps, int64_t stride, int64_t tags) {
    int64_t best = 0;
    for (int64_t tag = 1; tag < tags; tag++)
        if (totals[tag] + steps[tag * stride] > totals[best] + steps[best * stride]) best = tag;
    return best;
}

static void decode_rows(const viterbi_job *job, int64_t begin, int64_t end) {
    int64_t tags = job->tags;
    const float *moves = job->transitions + 2 * tags;
    for (int64_t row = begin; row < end; row++) {
        float *restrict totals = job->totals + row * tags;
        for (int64_t from = 0; row > begin && from < tags; from++) {
            float before = job->totals[(row - 1) * tags + from];
            for (int64_t tag = 0; tag < tags; tag++) {
                float total = before + moves[from * tags + tag];
                totals[tag] = !from || total > totals[tag] ? total : totals[tag];
            }
        }
        if (row == begin) memcpy(totals, job->transitions, tags * sizeof(float));
        for (int64_t tag = 0; tag < tags; tag++) totals[tag] += job->scores[row * tags + tag];
    }
    for (int64_t row = end - 1; row >= begin; row--)
        job->path[row] =
            row == end - 1
                ? best_tag(job->totals + row * tags, job->transitions + tags, 1, tags)
                : best_tag(job->totals + row * tags, moves + job->path[row + 1], tags, tags);
}

static void decode(void *argument, int64_t begin, int64_t end, int thread) {
    const viterbi_job *job = argument;
    for (int64_t s = begin; s < end; s++) decode_rows(job, job->offsets[s], job->offsets[s + 1]);
}

static hr_status infer(hr_call *call) {
    const hr_shape *scores = &call->in[0]->shape;
    int64_t sequences;
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_F32)));
    HR_TRY(hr_expect_type(call, 2, HR_TYPE(HR_F32)));
    HR_TRY(hr_expect_rank(call, 0, 2, 2));
    HR_TRY(hr_expect_offsets(call, 1, &sequences));
    int64_t tags = scores->dims[1];
    if (!tags) return hr_fail(HR_INVALID, "there are no tags to choose from");
    HR_TRY(hr_expect_shape(call, 2, &(hr_shape){2, {tags < 0 ? HR_UNKNOWN : tags + 2, tags}}));
    hr_set_output(call, 0, HR_I64, &(hr_shape){1, {scores->dims[0]}});
    if (hr_shape_is_known(scores)) call->scratch_bytes = hr_shape_count(scores) * sizeof(float);
    return HR_OK;
}

static hr_status run(const hr_call *call) {
    const hr_tensor *scores = call->in[0], *offsets = call->in[1];
    HR_TRY(hr_check_sequences(offsets, scores));
    viterbi_job job = {scores->data,          call->in[2]->data, offsets->data,
                       scores->shape.dims[1], call->scratch,     call->out[0]->data};
    int64_t sequences = offsets->shape.dims[0] - 1;
    hr_parallel_for(sequences, hr_shape_count(&scores->shape) / sequences * job.tags, decode, &job);
    return HR_OK;
}

const hr_op hr_lod_viterbi_ops[] = {
    {"SequenceViterbi", "", 3, 3, .flags = HR_OP_NOT_ONNX | HR_OP_KEEPS_ROWS, .infer = infer,
     .run = run},
    {0},
};
