/* The shape rule and the reference kernel of attention. It holds one row of scores at a time. */
#include "ops/nn/attention.h"

#include <math.h>

#include "base/parallel.h"
#include "ops/common/elements.h"
#include "ops/rules.h"

enum { QUERY, KEY, VALUE, MASK, KEY_COUNTS, QUERY_STARTS };

static const char *const guards[] = {"masked", "none", "nan", NULL};

hr_attention_settings hr_attention_settings_of(const hr_node *node) {
    int guard = 0;
    hr_attr_choice(node, "zeroes", guards, &guard);
    return (hr_attention_settings){hr_attr_float(node, "scale", 0),
                                   hr_attr_float(node, "softcap", 0),
                                   hr_min(hr_attr_int(node, "left_window", -1), HR_MAX_ELEMENTS),
                                   hr_min(hr_attr_int(node, "right_window", -1), HR_MAX_ELEMENTS),
                                   (hr_attention_guard)guard,
                                   hr_attr_int(node, "pads_mask", 0)};
}

hr_value *hr_emit_attention(hr_emitter *e, hr_value *const *inputs,
                            hr_attention_settings settings) {
    return hr_emit(e, HR_ATTENTION, (hr_values){inputs, HR_ATTENTION_INPUTS},
                   HR_ATTRS(hr_float("scale", settings.scale),
                            hr_float("softcap", settings.softcap),
                            hr_int("left_window", settings.left_window),
                            hr_int("right_window", settings.right_window),
                            hr_text("zeroes", guards[settings.guard]),
                            hr_int("pads_mask", settings.pads_mask)));
}

hr_attention hr_attention_of(const hr_call *call) {
    const int64_t *query = call->in[QUERY]->shape.dims, *key = call->in[KEY]->shape.dims;
    hr_attention a = {hr_attention_settings_of(call->node),
                      .batch = query[0],
                      .heads = query[1],
                      .kv_heads = key[1],
                      .queries = query[2],
                      .keys = key[2],
                      .size = query[3],
                      .value_size = call->in[VALUE]->shape.dims[3],
                      .key_counts = hr_call_input(call, KEY_COUNTS),
                      .query_starts = hr_call_input(call, QUERY_STARTS)};
    const hr_tensor *mask = hr_call_input(call, MASK);
    a.masked_keys = a.settings.pads_mask && mask && mask->shape.rank > 0
                        ? mask->shape.dims[mask->shape.rank - 1]
                        : a.keys;
    if (a.settings.scale == 0) a.settings.scale = a.size > 0 ? 1 / sqrt((double)a.size) : 1;
    return a;
}

static int64_t number_of_entry(const hr_tensor *numbers, int64_t entry, int64_t fallback) {
    if (!numbers) return fallback;
    int64_t at = numbers->shape.dims[0] == 1 ? 0 : entry * numbers->strides[0];
    return hr_clamp(hr_index_at(numbers, at), -HR_MAX_ELEMENTS, HR_MAX_ELEMENTS);
}

hr_key_range hr_attention_keys(const hr_attention *a, int64_t entry, int64_t query) {
    int64_t count = number_of_entry(a->key_counts, entry, a->keys);
    int64_t position = number_of_entry(a->query_starts, entry, count - a->queries) + query;
    int64_t left = a->settings.left_window, right = a->settings.right_window;
    int64_t end =
        hr_clamp(right < 0 ? count : hr_min(count, position + right + 1), 0, a->masked_keys);
    return (hr_key_range){left < 0 ? 0 : hr_clamp(position - left, 0, end), end};
}

/* A thread's rows of doubles. */
typedef struct room {
    double *query, *row, *sums, *scores;
} room;

static size_t room_bytes(const hr_attention *a) {
    return hr_align((size_t)(2 * (a->size + a->value_size) + a->keys) * sizeof(double));
}

static room room_at(double *memory, const hr_attention *a) {
    double *sums = memory + 2 * a->size + a->value_size;
    return (room){memory, memory + a->size, sums, sums + a->value_size};
}

static hr_status check_heads(const hr_call *call, const hr_attention *a) {
    const hr_shape *key = &call->in[KEY]->shape, *value = &call->in[VALUE]->shape;
    bool fits = hr_dim_may_equal(key->dims[3], a->size) &&
                (key->dims[0] == 1 || hr_dim_may_equal(key->dims[0], a->batch)) &&
                (value->dims[0] == 1 || hr_dim_may_equal(value->dims[0], a->batch)) &&
                hr_dim_may_equal(value->dims[1], a->kv_heads) &&
                hr_dim_may_equal(value->dims[2], a->keys) &&
                (a->heads <= 0 || a->kv_heads < 0 || (a->kv_heads && a->heads % a->kv_heads == 0));
    if (fits) return HR_OK;
    return hr_fail(HR_INVALID,
                   "the queries are %s, the keys %s and the values %s; expected [batch, heads, "
                   "length, size] each, with as many query heads for every head of keys",
                   hr_shape_show(&call->in[QUERY]->shape).text, hr_shape_show(key).text,
                   hr_shape_show(value).text);
}

static hr_status infer_attention(hr_call *call) {
    int guard;
    HR_TRY(hr_attr_choice(call->node, "zeroes", guards, &guard));
    for (int i = QUERY; i <= VALUE; i++) {
        HR_TRY(hr_expect_type(call, i, HR_FLOATS));
        HR_TRY(hr_expect_rank(call, i, 4, 4));
    }
    HR_TRY(hr_expect_same_type(call, KEY, VALUE + 1));
    const hr_attention a = hr_attention_of(call);
    HR_TRY(check_heads(call, &a));
    HR_TRY(hr_expect_type(call, MASK, HR_FLOATS | HR_TYPE(HR_BOOL)));
    HR_TRY(hr_expect_broadcast(call, MASK,
                               &(hr_shape){4, {a.batch, a.heads, a.queries, a.masked_keys}}));
    if (a.keys >= 0 && a.masked_keys > a.keys)
        return hr_fail(HR_INVALID, "the mask is %s, which is longer than the %lld keys",
                       hr_shape_show(&call->in[MASK]->shape).text, (long long)a.keys);
    for (int i = KEY_COUNTS; i <= QUERY_STARTS; i++) {
        HR_TRY(hr_expect_type(call, i, HR_TYPE(HR_I64)));
        HR_TRY(hr_expect_rank(call, i, 1, 1));
        HR_TRY(hr_expect_broadcast(call, i, &(hr_shape){1, {a.batch}}));
    }
    hr_set_output(call, 0, call->in[QUERY]->dtype,
                  &(hr_shape){4, {a.batch, a.heads, a.queries, a.value_size}});
    if (a.size >= 0 && a.value_size >= 0 && a.keys >= 0)
        call->scratch_bytes = room_bytes(&a) * (size_t)hr_thread_count();
    return HR_OK;
}

typedef struct job {
    const hr_call *call;
    hr_attention a;
} job;

typedef struct place {
    int64_t entry, head, row;
} place;

static int64_t offset_of(const hr_tensor *operand, place at) {
    return at.entry * hr_attention_stride(operand, 0) + at.head * hr_attention_stride(operand, 1) +
           at.row * hr_attention_stride(operand, 2);
}

static void load_row(double *to, const hr_tensor *operand, place at) {
    hr_convert(to, HR_F64, hr_element_at(operand, offset_of(operand, at)), operand->dtype,
               operand->shape.dims[3]);
}

/* Fills in the scores of one query, and returns the highest; NaN if any is. */
static double score_keys(const job *j, const room *r, place at, hr_key_range keys) {
    const hr_attention *a = &j->a;
    const hr_tensor *mask = hr_call_input(j->call, MASK);
    const double cap = a->settings.softcap;
    double highest = -INFINITY;
    load_row(r->query, j->call->in[QUERY], at);
    for (int64_t k = keys.begin; k < keys.end; k++) {
        double bias =
            mask ? hr_tensor_float(mask, offset_of(mask, at) + k * hr_attention_stride(mask, 3))
                 : 0;
        if (mask && mask->dtype == HR_BOOL) bias = bias != 0 ? 0 : -INFINITY;
        double score = 0;
        load_row(r->row, j->call->in[KEY],
                 (place){at.entry, at.head / (a->heads / a->kv_heads), k});
        for (int64_t i = 0; i < a->size; i++) score += r->query[i] * r->row[i];
        score *= a->settings.scale;
        if (cap > 0) score = cap * tanh(score / cap);
        /* A bias such as the lowest f32 swallows the score, as it does in f32 arithmetic. */
        score = hr_rounded(j->call->in[QUERY]->dtype == HR_F64, score + bias);
        r->scores[k] = score;
        if (score > highest || isnan(score)) highest = score;
    }
    return highest;
}

static void attend(const job *j, const room *r, place at) {
    const hr_attention *a = &j->a;
    const hr_key_range keys = hr_attention_keys(a, at.entry, at.row);
    double highest = score_keys(j, r, at, keys), total = 0;
    bool is_zero =
        a->settings.guard == HR_ZERO_NAN_ROWS
            ? !isfinite(highest)
            : (a->settings.guard == HR_ZERO_MASKED_ROWS && highest == -INFINITY) || a->keys == 0;
    for (int64_t i = 0; i < a->value_size; i++) r->sums[i] = 0;
    for (int64_t k = keys.begin; !is_zero && k < keys.end; k++) {
        double weight = exp(r->scores[k] - highest);
        load_row(r->row, j->call->in[VALUE],
                 (place){at.entry, at.head / (a->heads / a->kv_heads), k});
        for (int64_t i = 0; i < a->value_size; i++) r->sums[i] += weight * r->row[i];
        total += weight;
    }
    for (int64_t i = 0; !is_zero && i < a->value_size; i++) r->sums[i] /= total;
    const hr_tensor *out = j->call->out[0];
    hr_convert(hr_element_at(out, offset_of(out, at)), out->dtype, r->sums, HR_F64, a->value_size);
}

static void attend_range(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_attention *a = &j->a;
    const room r =
        room_at((double *)((char *)j->call->scratch + room_bytes(a) * (size_t)thread), a);
    for (int64_t i = begin; i < end; i++)
        attend(j, &r,
               (place){i / a->queries / a->heads, i / a->queries % a->heads, i % a->queries});
}

static hr_status run_attention(const hr_call *call) {
    job j = {call, hr_attention_of(call)};
    hr_parallel_for(j.a.batch * j.a.heads * j.a.queries, j.a.keys * (j.a.size + j.a.value_size),
                    attend_range, &j);
    return HR_OK;
}

static double count_operations(const hr_call *call) {
    const hr_attention a = hr_attention_of(call);
    return 2 * (double)(a.batch * a.heads * a.queries) * (double)a.keys *
           (double)(a.size + a.value_size);
}

const hr_op hr_attention_ops[] = {
    {HR_ATTENTION, "left_window:i pads_mask:i right_window:i scale:f softcap:f zeroes:s", 3,
     HR_ATTENTION_INPUTS, .flags = HR_OP_TAKES_HALF | HR_OP_GEMM_LIKE | HR_OP_NOT_ONNX,
     .infer = infer_attention, .run = run_attention, .gradient = hr_attention_gradient,
     .flops = count_operations},
    {0},
};
