/* Attention on packed rows: one job for each sequence. The ports are the node's inputs. */
#include "kernels/plain.h"
#include "kernels/simd/attention.h"
#include "ops/lod/packed.h"

typedef struct sequence {
    hr_attention_job job;
    hr_tensor views[HR_ATTENTION_TENSORS]; /* [heads, positions, size] */
    const hr_tensor *mask;
    float *corner; /* of the mask: where its first query meets its first key */
    float scale;
} sequence;

static void lay_out(hr_step *step) {
    for (int i = HR_PACKED_QUERY; i <= HR_PACKED_VALUE; i++)
        hr_want_contiguous_rows(&step->inputs[i]);
    step->inputs[HR_PACKED_MASK].format = HR_ROW_MAJOR_FORMAT;
    step->inputs[HR_PACKED_LIVE].format = HR_ROW_MAJOR_FORMAT;
}

static void plan_sequence(const hr_binding *binding, int64_t length, sequence *s) {
    const hr_node *node = binding->step->nodes[0];
    const int64_t *query = binding->in[HR_PACKED_QUERY]->shape.dims;
    s->mask = binding->in[HR_PACKED_MASK];
    s->scale = (float)hr_attr_float(node, "scale", 1);
    s->job = (hr_attention_job){
        .sizes = {{s->scale, .left_window = -1, .right_window = -1, .guard = HR_ZERO_NO_ROWS},
                  .batch = 1,
                  .heads = query[2],
                  .kv_heads = query[2],
                  .queries = length,
                  .keys = length,
                  .size = query[3],
                  .value_size = binding->out[0]->shape.dims[3],
                  .masked_keys = length},
        .guards_weights = hr_attr_int(node, "zeroes_nan", 0),
        .owner = s};
    for (int i = 0; i < HR_ATTENTION_TENSORS; i++) {
        const hr_tensor *all = i == HR_OF_RESULT ? binding->out[0] : binding->in[i - HR_OF_QUERIES];
        s->views[i] =
            (hr_tensor){all->data, HR_F32, .shape = {3, {query[2], length, all->shape.dims[3]}},
                        .strides = {all->strides[2], all->strides[1], 1}};
        s->job.tensors[i] = &s->views[i];
        s->job.pitches[i] = all->strides[1];
        s->job.steps[i] = 1;
    }
    hr_walk_matrices(&s->job.heads, s->job.tensors, HR_ATTENTION_TENSORS);
    hr_plan_attention(&s->job);
}

static hr_status reshape(hr_binding *binding) {
    if (!(hr_attr_float(binding->step->nodes[0], "scale", 1) > 0))
        return hr_fail(HR_UNSUPPORTED, "the scale is not positive");
    sequence s;
    for (int64_t length = 1; length <= binding->in[HR_PACKED_LIVE]->shape.dims[1]; length++) {
        plan_sequence(binding, length, &s);
        if (s.job.scratch_bytes > binding->scratch_bytes)
            binding->scratch_bytes = s.job.scratch_bytes;
    }
    return HR_OK;
}

static void scale_and_mask(const hr_attention_job *job, int64_t head, hr_rows scores, hr_region r) {
    const sequence *s = job->owner;
    const int64_t pitch = hr_attention_stride(s->mask, 2), step = hr_attention_stride(s->mask, 3);
    float *added =
        s->corner + head * hr_attention_stride(s->mask, 1) + r.row * pitch + r.column * step;
    job->simd->activate((hr_activation){HR_ACT_LINEAR, s->scale}, scores, scores, r.rows,
                        r.columns);
    job->simd->combine(HR_POST_ADD, scores, scores, (hr_rows){added, pitch, step}, r.rows,
                       r.columns);
}

/* A mask that only hides padding is all zeros within the sequence. */
static bool adds_anything(const sequence *s, int64_t length) {
    const int64_t *dims = s->mask->shape.dims;
    int is_set = 0;
    for (int64_t head = 0; head < dims[1]; head++) {
        for (int64_t query = 0; !is_set && query < hr_min(dims[2], length); query++) {
            const float *row = s->corner + (head * dims[2] + query) * dims[3];
            for (int64_t key = 0; key < hr_min(dims[3], length); key++) is_set |= row[key] != 0;
        }
    }
    return is_set;
}

static hr_status run(const hr_binding *binding) {
    const hr_tensor *live = binding->in[HR_PACKED_LIVE];
    HR_TRY(hr_check_live(live, binding->out[0]->shape.dims[1]));
    for (int64_t index = 0, first_row = 0; index < live->shape.dims[0]; index++) {
        const hr_row_span span = hr_live_span(live, index);
        if (!span.count) continue;
        sequence s;
        plan_sequence(binding, span.count, &s);
        for (int i = 0; i < HR_ATTENTION_TENSORS; i++)
            s.views[i].data = (float *)s.views[i].data + first_row * s.job.pitches[i];
        s.corner = (float *)s.mask->data + index * hr_attention_stride(s.mask, 0) +
                   span.first * (hr_attention_stride(s.mask, 2) + hr_attention_stride(s.mask, 3));
        if (adds_anything(&s, span.count)) {
            s.job.adjust = scale_and_mask;
            s.job.sizes.settings.scale = 1;
        }
        s.job.scratch = binding->scratch;
        hr_run_attention(&s.job);
        first_row += span.count;
    }
    return HR_OK;
}

const hr_kernel hr_simd_packed_attention_kernel = {
    .name = "simd_attention",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"PackedAttention", NULL},
    .accepts = hr_accept_any,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
