/* MatMulNBits; MatMulNBitsGrad, which takes dy in place of x and gives dx = dy W; and
 * DequantizeRows, which takes indices of W's rows in place of x and gives those rows in f32. */
#include "ops/quant/blocks.h"

#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "ops/common/elements.h"
#include "ops/emit.h"
#include "ops/rules.h"

enum { X, CODES, SCALES, ZEROS };

#define FLOATS (HR_FLOATS & ~HR_TYPE(HR_F64))

const float hr_bnb_levels[2][16] = {
    {0, 1.f / 192, 2.f / 3, 1, 1.f / 3, .5f, 1.f / 6, .25f, -0.f, -1.f / 192, -2.f / 3, -1,
     -1.f / 3, -.5f, -1.f / 6, -.25f},
    {-1, -0.6961928009986877f, -0.5250730514526367f, -0.39491748809814453f, -0.28444138169288635f,
     -0.18477343022823334f, -0.09105003625154495f, 0, 0.07958029955625534f, 0.16093020141124725f,
     0.24611230194568634f, 0.33791524171829224f, 0.44070982933044434f, 0.5626170039176941f,
     0.7229568362236023f, 1}};

hr_block_weights hr_block_weights_of(const hr_node *node) {
    hr_block_weights w = {
        hr_attr_int(node, "N", 0), hr_attr_int(node, "K", 0), hr_attr_int(node, "block_size", 1),
        .bits = (int)hr_attr_int(node, "bits", 4),
        .allows_int8 = hr_attr_int(node, "accuracy_level", 0) == HR_ACCURACY_INT8};
    const int64_t type = hr_attr_int(node, "quant_type", -1);
    if (type == 0 || type == 1) w.levels = hr_bnb_levels[type];
    w.blocks = hr_ceil_div(w.depth, w.block_size);
    w.block_bytes = hr_ceil_div(w.block_size * w.bits, 8);
    return w;
}

static hr_block_weights weights_of_call(const hr_call *call) {
    hr_block_weights w = hr_block_weights_of(call->node);
    w.codes = call->in[CODES];
    w.scales = call->in[SCALES];
    w.zeros = hr_call_input(call, ZEROS);
    return w;
}

float hr_block_scale(const hr_block_weights *w, int64_t column, int64_t block) {
    float scale;
    hr_convert(&scale, HR_F32, hr_element_at(w->scales, column * w->blocks + block),
               w->scales->dtype, 1);
    return scale;
}

float hr_block_zero(const hr_block_weights *w, int64_t column, int64_t block) {
    if (!w->zeros) return (float)(1 << (w->bits - 1));
    if (w->zeros->dtype != HR_U8)
        return (float)hr_tensor_float(w->zeros, column * w->blocks + block);
    return (float)hr_packed_at(
        hr_element_at(w->zeros, column * hr_ceil_div(w->blocks * w->bits, 8)), w->bits, block);
}

void hr_dequantize_column(const hr_block_weights *w, int64_t column, float *weights) {
    for (int64_t block = 0; block < w->blocks; block++, weights += w->block_size) {
        const uint8_t *codes = hr_block_codes(w, column, block);
        const float scale = hr_block_scale(w, column, block),
                    zero = hr_block_zero(w, column, block);
        const int64_t count = hr_min(w->block_size, w->depth - block * w->block_size);
        for (int64_t i = 0; i < count; i++) weights[i] = hr_block_level(w, codes, i, zero) * scale;
        if (count < w->block_size) return;
    }
}

static hr_status check_weights(const hr_call *call, unsigned x_types) {
    enum { LARGEST = 1 << 28 };
    static const char *const sizes[] = {"K", "N", "block_size"};
    for (int i = 0; i < HR_COUNT_OF(sizes); i++) {
        int64_t size = hr_attr_int(call->node, sizes[i], 0);
        if (size < 1 || size > LARGEST)
            return hr_fail(HR_INVALID, "%s is %lld; expected 1 to %d", sizes[i], (long long)size,
                           LARGEST);
    }
    int64_t bits = hr_attr_int(call->node, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        return hr_fail(HR_UNSUPPORTED, "bits is %lld; expected 2, 4 or 8", (long long)bits);
    const hr_block_weights w = weights_of_call(call);
    HR_TRY(hr_expect_type(call, X, x_types));
    HR_TRY(hr_expect_type(call, CODES, HR_TYPE(HR_U8)));
    HR_TRY(hr_expect_type(call, SCALES, FLOATS));
    HR_TRY(hr_expect_type(call, ZEROS, FLOATS | HR_TYPE(HR_U8)));
    HR_TRY(hr_expect_count(call, CODES, w.columns * w.blocks * w.block_bytes));
    HR_TRY(hr_expect_count(call, SCALES, w.columns * w.blocks));
    bool packs_zeros = w.zeros && w.zeros->dtype == HR_U8;
    return hr_expect_count(call, ZEROS,
                           w.columns * (packs_zeros ? hr_ceil_div(w.blocks * bits, 8) : w.blocks));
}

static size_t column_bytes(const hr_block_weights *w) {
    return hr_align((size_t)w->depth * sizeof(float));
}

static hr_status infer_product(hr_call *call, int64_t inputs, int64_t outputs) {
    HR_TRY(check_weights(call, FLOATS));
    HR_TRY(hr_expect_rank(call, X, 1, HR_MAX_RANK));
    const hr_block_weights w = weights_of_call(call);
    hr_shape y = call->in[X]->shape;
    if (!hr_dim_may_equal(y.dims[y.rank - 1], inputs))
        return hr_fail(HR_INVALID, "input 0 is %s; expected %lld in its last dimension",
                       hr_shape_show(&y).text, (long long)inputs);
    y.dims[y.rank - 1] = outputs;
    hr_set_output(call, 0, call->in[X]->dtype, &y);
    call->scratch_bytes = column_bytes(&w) * (size_t)hr_thread_count();
    return HR_OK;
}

static hr_status infer_matmul(hr_call *call) {
    return infer_product(call, hr_attr_int(call->node, "K", 0), hr_attr_int(call->node, "N", 0));
}

static hr_status infer_matmul_grad(hr_call *call) {
    return infer_product(call, hr_attr_int(call->node, "N", 0), hr_attr_int(call->node, "K", 0));
}

static float dot(const float *a, const float *b, int64_t count) {
    enum { LANES = 16 };
    float sums[LANES] = {0};
    int64_t done = 0;
    for (; done + LANES <= count; done += LANES)
        for (int i = 0; i < LANES; i++) sums[i] += a[done + i] * b[done + i];
    double total = 0;
    for (; done < count; done++) total += (double)a[done] * b[done];
    for (int i = 0; i < LANES; i++) total += sums[i];
    return (float)total;
}

static void multiply_columns(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    const hr_block_weights w = weights_of_call(call);
    const int64_t rows = hr_shape_count(&call->in[X]->shape) / w.depth;
    const float *x = call->in[X]->data;
    float *y = call->out[0]->data;
    float *weights = (float *)((char *)call->scratch + column_bytes(&w) * (size_t)thread);
    for (int64_t column = begin; column < end; column++) {
        hr_dequantize_column(&w, column, weights);
        for (int64_t row = 0; row < rows; row++)
            y[row * w.columns + column] = dot(x + row * w.depth, weights, w.depth);
    }
}

static hr_status run_matmul(const hr_call *call) {
    hr_parallel_for(hr_attr_int(call->node, "N", 0), hr_shape_count(&call->in[X]->shape),
                    multiply_columns, (void *)call);
    return HR_OK;
}

static void multiply_rows_back(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    const hr_block_weights w = weights_of_call(call);
    const float *dy = call->in[X]->data;
    float *dx = call->out[0]->data;
    float *weights = (float *)((char *)call->scratch + column_bytes(&w) * (size_t)thread);
    memset(dx + begin * w.depth, 0, (size_t)((end - begin) * w.depth) * sizeof *dx);
    for (int64_t column = 0; column < w.columns; column++) {
        hr_dequantize_column(&w, column, weights);
        for (int64_t row = begin; row < end; row++) {
            const float factor = dy[row * w.columns + column];
            for (int64_t k = 0; k < w.depth; k++) dx[row * w.depth + k] += factor * weights[k];
        }
    }
}

static hr_status run_matmul_grad(const hr_call *call) {
    const hr_block_weights w = weights_of_call(call);
    hr_parallel_for(hr_shape_count(&call->in[X]->shape) / w.columns, w.columns * w.depth,
                    multiply_rows_back, (void *)call);
    return HR_OK;
}

static double count_operations(const hr_call *call) {
    const hr_shape *y = &call->out[0]->shape;
    return 2 * (double)hr_shape_count(&call->in[X]->shape) * (double)y->dims[y->rank - 1];
}

static void matmul_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *const *in = b->node->inputs, *dy = b->out_grads[0];
    for (int i = SCALES; i < b->node->input_count; i++)
        if (b->is_wanted[i] && in[i]->tensor.dtype != HR_U8)
            hr_emit_failure(e, hr_node_fail(b->node, hr_fail(HR_UNSUPPORTED,
                                                             "'%s' belongs to quantized weights, "
                                                             "which must be frozen",
                                                             in[i]->name)));
    b->in_grads[X] =
        hr_emit(e, "MatMulNBitsGrad",
                HR_IN(dy, in[CODES], in[SCALES], hr_node_input(b->node, ZEROS)), b->node->attrs);
}

static hr_status infer_rows(hr_call *call) {
    HR_TRY(check_weights(call, HR_INDICES));
    HR_TRY(hr_expect_rank(call, X, 1, 1));
    hr_set_output(call, 0, HR_F32,
                  &(hr_shape){2, {call->in[X]->shape.dims[0], hr_attr_int(call->node, "K", 0)}});
    return HR_OK;
}

static hr_status run_rows(const hr_call *call) {
    const hr_block_weights w = weights_of_call(call);
    for (int64_t i = 0; i < call->in[X]->shape.dims[0]; i++) {
        const int64_t row = hr_index_at(call->in[X], i);
        if (row < 0 || row >= w.columns)
            return hr_fail(HR_INVALID, "index %lld is outside the %lld rows of the weights",
                           (long long)row, (long long)w.columns);
        hr_dequantize_column(&w, row, (float *)call->out[0]->data + i * w.depth);
    }
    return HR_OK;
}

#define ATTRIBUTES "K:i! N:i! accuracy_level:i bits:i block_size:i! quant_type:i"

const hr_op hr_block_weight_ops[] = {
    {"MatMulNBits", ATTRIBUTES, 3, 4, .flags = HR_OP_NOT_ONNX | HR_OP_KEEPS_ROWS | HR_OP_GEMM_LIKE,
     .infer = infer_matmul, .run = run_matmul, .gradient = matmul_gradient,
     .flops = count_operations},
    {"MatMulNBitsGrad", ATTRIBUTES, 3, 4, .flags = HR_OP_NOT_ONNX | HR_OP_GEMM_LIKE,
     .infer = infer_matmul_grad, .run = run_matmul_grad, .flops = count_operations},
    {"DequantizeRows", ATTRIBUTES, 3, 4, .flags = HR_OP_NOT_ONNX, .infer = infer_rows,
     .run = run_rows},
    {0},
};
