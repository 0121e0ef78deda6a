/* RotaryEmbedding, in the form that the importer leaves: x is [batch, heads, length, size]. The
 * cosines and sines are [batch or 1, length, pairs], or are tables of [positions, pairs] whose rows
 * a fourth input of [batch or 1, length] picks. Elements after the pairs pass unchanged. */
#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/elements.h"
#include "ops/common/gradient.h"
#include "ops/rules.h"

enum { X, COSINES, SINES, POSITIONS };

static hr_status infer_rotary(hr_call *call) {
    HR_TRY(hr_expect_type(call, X, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, X, SINES + 1));
    HR_TRY(hr_expect_rank(call, X, 4, 4));
    const int rank = hr_call_input(call, POSITIONS) ? 2 : 3;
    HR_TRY(hr_expect_rank(call, COSINES, rank, rank));
    HR_TRY(hr_expect_type(call, POSITIONS, HR_INDICES));
    HR_TRY(hr_expect_rank(call, POSITIONS, 2, 2));
    HR_TRY(hr_expect_shape(call, SINES, &call->in[COSINES]->shape));
    const hr_shape *x = &call->in[X]->shape;
    int64_t turned = hr_attr_int(call->node, "rotary_embedding_dim", 0);
    int64_t pairs = call->in[COSINES]->shape.dims[rank - 1];
    if (!turned) turned = x->dims[3];
    if (hr_attr_int(call->node, "rotary_embedding_dim", 0) < 0 ||
        (x->dims[3] >= 0 && turned > x->dims[3]) ||
        (turned >= 0 && pairs >= 0 && turned != 2 * pairs))
        return hr_fail(HR_INVALID, "the heads are %s, with %lld elements to turn by %lld angles",
                       hr_shape_show(x).text, (long long)turned, (long long)pairs);
    HR_TRY(hr_expect_broadcast(call, rank == 2 ? POSITIONS : COSINES,
                               &(hr_shape){rank, {x->dims[0], x->dims[2], pairs}}));
    hr_set_output(call, 0, call->in[X]->dtype, x);
    return HR_OK;
}

typedef struct job {
    const hr_call *call;
    int64_t pairs, partner, step; /* pair i is elements i * step and i * step + partner */
} job;

/* Where one head's elements and its angles start. */
typedef struct offsets {
    int64_t x, y, angles;
} offsets;

static void turn_any(const job *j, offsets at) {
    const hr_tensor *const *in = j->call->in, *x = in[X];
    hr_tensor *y = j->call->out[0];
    for (int64_t i = 0; i < j->pairs; i++) {
        const int64_t a = i * j->step, b = a + j->partner;
        const double cosine = hr_tensor_float(in[COSINES], at.angles + i),
                     sine = hr_tensor_float(in[SINES], at.angles + i);
        const double first = hr_tensor_float(x, at.x + a * x->strides[3]),
                     second = hr_tensor_float(x, at.x + b * x->strides[3]);
        hr_tensor_set_float(y, at.y + a * y->strides[3], cosine * first - sine * second);
        hr_tensor_set_float(y, at.y + b * y->strides[3], sine * first + cosine * second);
    }
    for (int64_t i = 2 * j->pairs; i < x->shape.dims[3]; i++)
        hr_tensor_set_float(y, at.y + i * y->strides[3],
                            hr_tensor_float(x, at.x + i * x->strides[3]));
}

static inline void turn_pairs(float *restrict y, const float *restrict x,
                              const float *restrict cosines, const float *restrict sines,
                              int64_t pairs, int64_t step, int64_t partner) {
    for (int64_t i = 0; i < pairs; i++) {
        const float first = x[i * step], second = x[i * step + partner];
        y[i * step] = cosines[i] * first - sines[i] * second;
        y[i * step + partner] = sines[i] * first + cosines[i] * second;
    }
}

/* For contiguous f32. A step that is a constant lets the loop vectorise. */
static void turn_floats(const job *j, offsets at) {
    const hr_tensor *const *in = j->call->in;
    const float *x = (float *)in[X]->data + at.x, *cosines = (float *)in[COSINES]->data + at.angles,
                *sines = (float *)in[SINES]->data + at.angles;
    float *y = (float *)j->call->out[0]->data + at.y;
    if (j->step == 1)
        turn_pairs(y, x, cosines, sines, j->pairs, 1, j->pairs);
    else
        turn_pairs(y, x, cosines, sines, j->pairs, 2, 1);
    for (int64_t i = 2 * j->pairs; i < in[X]->shape.dims[3]; i++) y[i] = x[i];
}

static int64_t head_at(const hr_tensor *x, int64_t entry, int64_t head, int64_t position) {
    return entry * x->strides[0] + head * x->strides[1] + position * x->strides[2];
}

static int64_t row_of_angles(const hr_call *call, int64_t entry, int64_t position) {
    const hr_tensor *positions = hr_call_input(call, POSITIONS);
    const int64_t *dims = (positions ? positions : call->in[COSINES])->shape.dims;
    int64_t row = entry % dims[0] * dims[1] + position % dims[1];
    return positions ? hr_index_at(positions, row) : row;
}

static hr_status check_positions(const hr_tensor *positions, int64_t limit) {
    for (int64_t i = 0, count = positions ? hr_shape_count(&positions->shape) : 0; i < count; i++)
        if (hr_index_at(positions, i) < 0 || hr_index_at(positions, i) >= limit)
            return hr_fail(HR_INVALID,
                           "position %lld is outside the model's context of %lld positions",
                           (long long)hr_index_at(positions, i), (long long)limit);
    return HR_OK;
}

static void turn_positions(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_tensor *x = j->call->in[X], *y = j->call->out[0];
    const bool is_usual = x->dtype == HR_F32 && x->strides[3] == 1 && y->strides[3] == 1;
    int64_t angles[16]; /* of positions that go together, so that a head is read in order */
    for (int64_t row = begin, count; row < end; row += count) {
        const int64_t entry = row / x->shape.dims[2], first = row % x->shape.dims[2];
        count = hr_min(hr_min(end - row, x->shape.dims[2] - first), HR_COUNT_OF(angles));
        for (int64_t i = 0; i < count; i++)
            angles[i] = row_of_angles(j->call, entry, first + i) * j->pairs;
        for (int64_t head = 0; head < x->shape.dims[1]; head++)
            for (int64_t i = 0; i < count; i++)
                (is_usual ? turn_floats
                          : turn_any)(j, (offsets){head_at(x, entry, head, first + i),
                                                   head_at(y, entry, head, first + i), angles[i]});
    }
}

static hr_status run_rotary(const hr_call *call) {
    const hr_shape *table = &call->in[COSINES]->shape;
    const int64_t *dims = call->in[X]->shape.dims, pairs = table->dims[table->rank - 1];
    HR_TRY(check_positions(hr_call_input(call, POSITIONS), table->dims[0]));
    bool is_interleaved = hr_attr_int(call->node, "interleaved", 0);
    job j = {call, pairs, is_interleaved ? 1 : pairs, is_interleaved ? 2 : 1};
    hr_parallel_for(dims[0] * dims[2], dims[1] * dims[3], turn_positions, &j);
    return HR_OK;
}

/* The first or the second element of each pair. */
static hr_value *side_of(hr_emitter *e, const hr_node *node, hr_value *x, int side) {
    hr_value *pairs =
        hr_emit(e, "Shape", HR_IN(node->inputs[COSINES]), HR_ATTRS(hr_int("start", -1)));
    hr_value *all = hr_emit_binary(e, "Add", pairs, pairs), *axis = HR_INTS(e, 3);
    if (hr_attr_int(node, "interleaved", 0))
        return hr_emit(e, "Slice", HR_IN(x, HR_INTS(e, side), all, axis, HR_INTS(e, 2)),
                       HR_NO_ATTRS);
    return hr_emit(e, "Slice", HR_IN(x, side ? pairs : HR_INTS(e, 0), side ? all : pairs, axis),
                   HR_NO_ATTRS);
}

static void rotary_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *const *in = b->node->inputs, *dy = b->out_grads[0];
    hr_value *positions = hr_node_input(b->node, POSITIONS);
    if (b->is_wanted[X])
        b->in_grads[X] = hr_emit(
            e, "RotaryEmbedding",
            HR_IN(dy, in[COSINES], hr_emit_unary(e, "Neg", in[SINES]), positions), b->node->attrs);
    for (int table = COSINES; table <= SINES; table++) {
        if (!b->is_wanted[table]) continue;
        hr_value *terms[2];
        for (int side = 0; side < 2; side++)
            terms[side] = hr_emit_binary(e, "Mul", side_of(e, b->node, in[X], side),
                                         side_of(e, b->node, dy, table == SINES ? 1 - side : side));
        hr_value *sum = hr_emit_binary(e, table == SINES ? "Sub" : "Add", terms[0], terms[1]);
        sum = hr_emit(e, "ReduceSum", HR_IN(sum, HR_INTS(e, 1)), HR_ATTRS(hr_int("keepdims", 0)));
        if (!positions) {
            b->in_grads[table] = hr_emit_unbroadcast(e, sum, in[table]);
            continue;
        }
        sum = hr_emit_unbroadcast(e, sum, hr_emit_binary(e, "Gather", in[table], positions));
        b->in_grads[table] =
            hr_emit(e, "GatherGrad", HR_IN(sum, positions, hr_emit_unary(e, "Shape", in[table])),
                    HR_NO_ATTRS);
    }
}

const hr_op hr_rotary_ops[] = {
    {"RotaryEmbedding", "interleaved:i rotary_embedding_dim:i", 3, 4,
     .flags = HR_OP_KEEPS_LAYOUT | HR_OP_TAKES_HALF, .infer = infer_rotary, .run = run_rotary,
     .gradient = rotary_gradient},
    {0},
};
