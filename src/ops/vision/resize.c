/* Resize: nearest neighbours are copied in one pass; the other modes take one pass for each
 * axis. */
#include "ops/vision/resize.h"

#include <tgmath.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/emit.h"
#include "ops/rules.h"

/* [outer, in, inner] to [outer, out, inner]. */
typedef struct pass {
    int64_t outer, in, out, inner;
    int taps;
    const int32_t *indices;
    const void *weights, *from;
    void *to;
} pass;

#define TEMPLATE "ops/vision/resize_pass.inc"
#include "ops/common/each_float.inc"

/* Axes [first, last] hold all that change. Those before them count independent planes. */
typedef struct job {
    hr_resize resize;
    const hr_tensor *x, *y;
    int first, last;
    int32_t *indices[HR_MAX_RANK];
    void *weights[HR_MAX_RANK];

    hr_dtype working;
    int64_t planes, in_plane, out_plane;
    bool splits_planes; /* each thread takes whole planes, which then stay in its cache */
    pass passes[HR_MAX_RANK];
    int pass_count;
    char *buffers; /* two for each thread that has planes */
    size_t buffer_bytes;
} job;

static int64_t add_pass(job *j, hr_shape *shape, int axis) {
    const hr_resize_axis *along = &j->resize.axes[axis];
    j->passes[j->pass_count++] = (pass){hr_shape_product(shape, j->first, axis),
                                        along->in,
                                        along->out,
                                        hr_shape_product(shape, axis + 1, shape->rank),
                                        along->taps,
                                        j->indices[axis],
                                        j->weights[axis]};
    shape->dims[axis] = along->out;
    return hr_shape_product(shape, j->first, shape->rank);
}

/* Axes that shrink go first. The innermost, whose pass is slowest, comes where data is least. */
static void plan_passes(job *j, hr_carver *carver) {
    const hr_resize_axis *axes = j->resize.axes;
    hr_shape shape = j->x->shape;
    int64_t sizes[HR_MAX_RANK], largest = 0;
    int count = 0;
    for (int i = j->first; i <= j->last; i++)
        if (axes[i].out < axes[i].in) sizes[count++] = add_pass(j, &shape, i);
    for (int i = j->last; i >= j->first; i--)
        if (axes[i].out >= axes[i].in && !axes[i].is_identity)
            sizes[count++] = add_pass(j, &shape, i);
    for (int i = 0; i + 1 < count; i++) largest = hr_max(largest, sizes[i]);
    if (!hr_dtype_is_float(j->x->dtype)) largest = hr_max(j->in_plane, j->out_plane);
    int threads = hr_thread_count();
    j->splits_planes = j->planes % threads == 0 || j->planes >= 4 * (int64_t)threads;
    j->buffer_bytes = hr_align(largest * hr_dtype_size(j->working));
    j->buffers = hr_carve(carver, j->splits_planes ? threads : 1, 2, j->buffer_bytes);
}

static size_t plan(job *j, const hr_call *call) {
    hr_carver carver = {call->scratch};
    const hr_resize_axis *axes = j->resize.axes;
    j->x = call->in[0];
    j->y = call->out[0];
    j->first = 0;
    j->last = j->resize.rank - 1;
    j->pass_count = 0;
    while (j->first <= j->last && axes[j->first].is_identity) j->first++;
    while (j->last >= j->first && axes[j->last].is_identity) j->last--;
    j->planes = hr_shape_product(&j->x->shape, 0, j->first);
    j->in_plane = hr_shape_count(&j->x->shape) / j->planes;
    j->out_plane = hr_shape_count(&j->y->shape) / j->planes;
    j->working = j->x->dtype == HR_F32 || hr_dtype_size(j->x->dtype) <= 2 ? HR_F32 : HR_F64;
    bool interpolates = j->resize.mode != HR_RESIZE_NEAREST;
    for (int i = j->first; i <= j->last; i++) {
        j->indices[i] = hr_carve(&carver, axes[i].out, axes[i].taps, sizeof(int32_t));
        j->weights[i] =
            interpolates ? hr_carve(&carver, axes[i].out, axes[i].taps, hr_dtype_size(j->working))
                         : NULL;
    }
    if (interpolates) plan_passes(j, &carver);
    return carver.used;
}

static hr_status infer_resize(hr_call *call) {
    job j;
    HR_TRY(hr_resize_of(call, &j.resize));
    if (j.resize.mode != HR_RESIZE_NEAREST) HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    hr_shape shape = {j.resize.rank};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = j.resize.axes[i].out;
    hr_set_output(call, 0, call->in[0]->dtype, &shape);
    if (hr_shape_fits(&shape) && hr_shape_count(&shape) > 0 &&
        hr_shape_count(&call->in[0]->shape) > 0)
        call->scratch_bytes = plan(&j, call);
    return HR_OK;
}

/* `size` is a constant where this is inlined. */
static inline void pick_items(char *restrict out, const char *restrict in, const int32_t *indices,
                              int64_t count, size_t size) {
    for (int64_t o = 0; o < count; o++) memcpy(out + o * size, in + indices[o] * size, size);
}

static void pick_row(char *out, const char *in, const int32_t *indices, int64_t count,
                     size_t size) {
    if (size == 4)
        pick_items(out, in, indices, count, 4);
    else if (size == 1)
        pick_items(out, in, indices, count, 1);
    else if (size == 8)
        pick_items(out, in, indices, count, 8);
    else
        pick_items(out, in, indices, count, size);
}

/* A row runs along the last axis that changes. */
static void pick_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_resize_axis *axes = j->resize.axes;
    size_t size = hr_dtype_size(j->x->dtype),
           item_bytes = size * hr_shape_product(&j->x->shape, j->last + 1, j->resize.rank);
    size_t row_bytes = item_bytes * axes[j->last].out;
    int64_t position[HR_MAX_RANK], plane = begin, previous = -1;
    for (int i = j->last - 1; i >= j->first; i--) {
        position[i] = plane % axes[i].out;
        plane /= axes[i].out;
    }
    for (int64_t row = begin; row < end; row++) {
        int64_t source = plane;
        for (int i = j->first; i < j->last; i++)
            source = source * axes[i].in + j->indices[i][position[i]];
        char *out = (char *)j->y->data + row * row_bytes;
        if (source == previous)
            memcpy(out, out - row_bytes, row_bytes);
        else
            pick_row(out, (const char *)j->x->data + source * axes[j->last].in * item_bytes,
                     j->indices[j->last], axes[j->last].out, item_bytes);
        previous = source;
        int i = j->last - 1;
        for (; i >= j->first && ++position[i] == axes[i].out; i--) position[i] = 0;
        plane += i < j->first;
    }
}

static void run_pass(const job *j, pass *p) {
    bool gathers = p->inner == 1;
    hr_range_function *rows =
        gathers ? FOR_FLOAT(j->working, gather_rows) : FOR_FLOAT(j->working, blend_rows);
    int64_t count = gathers ? p->outer : p->outer * p->out;
    if (j->splits_planes)
        rows(p, 0, count, 0);
    else
        hr_parallel_for(count, (gathers ? p->out : p->inner) * hr_min(p->taps, 64), rows, p);
}

static void store_integers(const job *j, void *out, void *values) {
    int bits = 8 * (int)hr_dtype_size(j->y->dtype);
    bool is_signed = hr_dtype_is_signed_integer(j->y->dtype);
    double limit = ldexp(1, bits - is_signed), low = is_signed ? -limit : 0;
    if (j->working == HR_F32)
        round_all_f32(values, j->out_plane, (float)low, (float)(limit - 1));
    else
        round_all_f64(values, j->out_plane, low, limit - 1);
    hr_convert(out, j->y->dtype, values, j->working, j->out_plane);
}

static void interpolate_planes(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    char *buffers[2] = {j->buffers + j->buffer_bytes * 2 * thread,
                        j->buffers + j->buffer_bytes * (2 * thread + 1)};
    size_t size = hr_dtype_size(j->x->dtype);
    bool converts = j->x->dtype != j->working;
    for (int64_t plane = begin; plane < end; plane++) {
        char *from = (char *)j->x->data + plane * j->in_plane * size;
        char *out = (char *)j->y->data + plane * j->out_plane * size;
        if (converts) {
            hr_convert(buffers[1], j->working, from, j->x->dtype, j->in_plane);
            from = buffers[1];
        }
        for (int i = 0; i < j->pass_count; i++) {
            pass p = j->passes[i];
            p.from = from;
            p.to = i == j->pass_count - 1 && !converts ? out : buffers[i % 2];
            run_pass(j, &p);
            from = p.to;
        }
        if (converts) store_integers(j, out, from);
    }
}

static void extrapolate(const job *j, int axis) {
    const hr_shape *shape = &j->y->shape;
    int64_t outer = hr_shape_product(shape, 0, axis), length = shape->dims[axis];
    int64_t inner = hr_shape_product(shape, axis + 1, shape->rank);
    size_t size = hr_dtype_size(j->y->dtype);
    char value[sizeof(double)];
    hr_convert(value, j->y->dtype, &j->resize.extrapolation, HR_F64, 1);
    for (int64_t o = 0; o < length; o++) {
        if (!hr_resize_is_outside(&j->resize, axis, o)) continue;
        for (int64_t n = 0; n < outer; n++) {
            char *out = (char *)j->y->data + (n * length + o) * inner * size;
            for (int64_t i = 0; i < inner; i++) memcpy(out + i * size, value, size);
        }
    }
}

static hr_status run_resize(const hr_call *call) {
    job j;
    HR_TRY(hr_resize_of(call, &j.resize));
    plan(&j, call);
    for (int i = j.first; i <= j.last; i++)
        hr_resize_table(&j.resize, i, j.indices[i], j.working, j.weights[i]);
    if (j.first > j.last) {
        memcpy(j.y->data, j.x->data, hr_tensor_bytes(j.y));
    } else if (j.resize.mode == HR_RESIZE_NEAREST) {
        int64_t rows = hr_shape_product(&j.y->shape, 0, j.last);
        hr_parallel_for(rows, hr_shape_count(&j.y->shape) / rows, pick_rows, &j);
    } else if (j.splits_planes) {
        hr_parallel_for(j.planes, 2 * (j.in_plane + j.out_plane), interpolate_planes, &j);
    } else {
        interpolate_planes(&j, 0, j.planes, 0);
    }
    for (int i = j.first; j.resize.crops && i <= j.last; i++) extrapolate(&j, i);
    return HR_OK;
}

static void gradient(hr_backward *b) {
    const hr_node *node = b->node;
    b->in_grads[0] = hr_emit(b->emitter, "ResizeGrad",
                             HR_IN(b->out_grads[0], node->inputs[0], hr_node_input(node, 1),
                                   hr_node_input(node, 2), hr_node_input(node, 3)),
                             node->attrs);
}

const hr_op hr_resize_ops[] = {
    {"Resize", HR_RESIZE_ATTRIBUTES, 1, 4, .flags = HR_OP_KEEPS_COUNTS | HR_OP_KEEPS_RANK,
     .shape_operands = 1 << 1 | 1 << 2 | 1 << 3, .infer = infer_resize, .run = run_resize,
     .gradient = gradient, .keeps_channels = true, .roles = "+-"},
    {0},
};
