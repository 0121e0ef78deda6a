/* Integers of 2 or 4 bits, which exist only packed into bytes, low bits first.
 *
 * UnpackBits widens the last axis of its input to i8 or u8, and gives that axis the attribute
 * "shape". With "is_type" it stands for a file's constant of such a type.
 *
 * PackBlocks makes MatMulNBits' codes of an [N, K] matrix, adding 2^(bits - 1) to i8. */
#include "ops/quant/blocks.h"
#include "ops/shape/common.h"

static hr_status check_bits(const hr_node *node) {
    int64_t bits = hr_attr_int(node, "bits", 0);
    if (bits == 2 || bits == 4 || bits == 8) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "bits is %" PRId64 "; expected 2, 4 or 8", bits);
}

static hr_status infer_unpack(hr_call *call) {
    HR_TRY(check_bits(call->node));
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_U8)));
    HR_TRY(hr_expect_rank(call, 0, 1, HR_MAX_RANK));
    const int64_t *dims;
    int rank = hr_attr_ints(call->node, "shape", &dims);
    hr_shape row, y = call->in[0]->shape;
    HR_TRY(hr_shape_init(&row, rank, dims));
    int64_t bytes = hr_ceil_div(hr_shape_count(&row) * hr_attr_int(call->node, "bits", 0), 8);
    if (y.dims[--y.rank] >= 0 && y.dims[y.rank] < bytes)
        return hr_fail(HR_INVALID, "%s has too few bytes for rows of %s",
                       hr_shape_show(&call->in[0]->shape).text, hr_shape_show(&row).text);
    HR_TRY(hr_shape_append(&y, &row, 0, rank));
    hr_set_output(call, 0, hr_attr_int(call->node, "signed", 0) ? HR_I8 : HR_U8, &y);
    return HR_OK;
}

static hr_status run_unpack(const hr_call *call) {
    const hr_shape *x = &call->in[0]->shape;
    const int bits = (int)hr_attr_int(call->node, "bits", 0);
    const int sign = call->out[0]->dtype == HR_I8 ? 1 << (bits - 1) : 0;
    const int64_t rows = hr_shape_product(x, 0, x->rank - 1),
                  count = hr_shape_count(&call->out[0]->shape) / rows;
    uint8_t *y = call->out[0]->data;
    for (int64_t row = 0; row < rows; row++) {
        const uint8_t *bytes = hr_element_at(call->in[0], row * x->dims[x->rank - 1]);
        for (int64_t i = 0; i < count; i++)
            *y++ = (uint8_t)((hr_packed_at(bytes, bits, i) ^ sign) - sign);
    }
    return HR_OK;
}

static hr_status infer_pack(hr_call *call) {
    HR_TRY(check_bits(call->node));
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_U8) | HR_TYPE(HR_I8)));
    HR_TRY(hr_expect_rank(call, 0, 2, 2));
    const int64_t *dims = call->in[0]->shape.dims, size = hr_attr_int(call->node, "block_size", 0);
    if (size < 1 || size > HR_MAX_ELEMENTS)
        return hr_fail(HR_INVALID, "block_size is %" PRId64 "; expected at least 1", size);
    hr_set_output(call, 0, HR_U8,
                  &(hr_shape){3,
                              {dims[0], dims[1] < 0 ? HR_UNKNOWN : hr_ceil_div(dims[1], size),
                               hr_ceil_div(size * hr_attr_int(call->node, "bits", 0), 8)}});
    return HR_OK;
}

static hr_status run_pack(const hr_call *call) {
    const hr_tensor *x = call->in[0], *y = call->out[0];
    const int bits = (int)hr_attr_int(call->node, "bits", 0);
    const int offset = x->dtype == HR_I8 ? 1 << (bits - 1) : 0;
    const int64_t size = hr_attr_int(call->node, "block_size", 0), depth = x->shape.dims[1];
    memset(y->data, 0, hr_tensor_bytes(y));
    for (int64_t row = 0; row < x->shape.dims[0]; row++)
        for (int64_t block = 0; block < y->shape.dims[1]; block++) {
            const uint8_t *codes = hr_element_at(x, row * depth + block * size);
            uint8_t *bytes = hr_element_at(y, row * y->strides[0] + block * y->shape.dims[2]);
            for (int64_t i = 0; i < hr_min(size, depth - block * size); i++)
                hr_pack_at(bytes, bits, i, codes[i] + offset);
        }
    return HR_OK;
}

const hr_op hr_bit_packing_ops[] = {
    {"UnpackBits", "bits:i! is_type:i shape:I! signed:i", 1, 1, .flags = HR_OP_NOT_ONNX,
     .infer = infer_unpack, .run = run_unpack},
    {"PackBlocks", "bits:i! block_size:i!", 1, 1, .flags = HR_OP_NOT_ONNX, .infer = infer_pack,
     .run = run_pack},
    {0},
};
