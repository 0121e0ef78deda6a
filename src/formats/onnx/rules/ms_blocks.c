/* The operators of the domain com.microsoft whose weights are quantized in blocks. */
#include "base/integer.h"
#include "formats/compose.h"
#include "formats/onnx/translate.h"
#include "ops/quant/blocks.h"

static void matmul_nbits(onnx_call *call) {
    enum { X, CODES, SCALES, ZEROS, GROUPS, BIAS };
    hr_value **in = call->in;
    const char *unknown = in[GROUPS]                              ? "g_idx"
                          : int_attr(call, "weight_prepacked", 0) ? "weight_prepacked"
                          : has_attr(call, "quant_type")          ? "quant_type"
                                                                  : NULL;
    if (unknown) {
        ONNX_REFUSE(call, HR_UNSUPPORTED, "%s is not supported", unknown);
        return;
    }
    hr_value *y = hr_onnx_forward_one(call, "MatMulNBits", (hr_values){in, GROUPS}, HR_NO_ATTRS);
    call->out[0] = add_any(call->e, y, in[BIAS]);
}

static hr_value *unpack(hr_emitter *e, hr_value *bytes, int64_t bits, bool is_signed,
                        int64_t count) {
    if (bits == 8 && !is_signed) return bytes;
    return hr_emit(
        e, "UnpackBits", HR_IN(bytes),
        HR_ATTRS(hr_int("bits", bits), hr_int("signed", is_signed), hr_ints("shape", &count, 1)));
}

/* A table of integers, which is `bytes` with its last axis unpacked to `width`. */
typedef struct table {
    hr_value *bytes;
    int64_t bits, width;
    bool is_signed;
} table;

/* `x` is u8 with `bits` to an element and `width` elements to a row, or has a type of few bits. */
static table table_of(hr_emitter *e, hr_value *x, int64_t bits, int64_t width) {
    if (!hr_onnx_is_packed(x)) return (table){x, bits, width};
    const hr_node *packed = x->producer;
    hr_shape rows = x->tensor.shape;
    table t = {packed->inputs[0], hr_attr_int(packed, "bits", 0), width, x->tensor.dtype == HR_I8};
    if (rows.rank < 1 || width * t.bits % 8) { /* rows do not start on bytes */
        hr_value *all = unpack(e, t.bytes, t.bits, t.is_signed, hr_shape_count(&rows));
        return (table){reshape_to(e, all, HR_IN(hr_emit_ints(e, rows.dims, rows.rank))), 8, width};
    }
    rows.dims[rows.rank - 1] = width * t.bits / 8;
    t.bytes = reshape_to(e, t.bytes, HR_IN(hr_emit_ints(e, rows.dims, rows.rank)));
    return t;
}

/* Those rows, or with NULL all. */
static hr_value *read_table(hr_emitter *e, table t, hr_value *rows) {
    return unpack(e, rows ? gather(e, t.bytes, 0, rows) : t.bytes, t.bits, t.is_signed, t.width);
}

static void gather_block_quantized(onnx_call *call) {
    enum { DATA, INDICES, SCALES, ZEROS };
    hr_emitter *e = call->e;
    hr_value **in = call->in;
    const hr_shape *shape = &in[DATA]->tensor.shape, *blocks = &in[SCALES]->tensor.shape;
    const int rank = shape->rank;
    const bool is_bytes = !hr_onnx_is_packed(in[DATA]);
    const int64_t bits = int_attr(call, "bits", 4);
    int gather_axis, axis;
    if (rank < 1 || blocks->rank != rank || !hr_shape_is_known(shape) ||
        !hr_shape_is_known(blocks) ||
        (is_bytes && (in[DATA]->tensor.dtype != HR_U8 || (bits != 2 && bits != 4 && bits != 8))))
        ONNX_REFUSE(call, HR_UNSUPPORTED,
                    "expected a table of 2, 4 or 8 bits and its scales, with the same rank and "
                    "fixed sizes");
    if (e->status == HR_OK)
        e->status = hr_resolve_axis(int_attr(call, "gather_axis", 0), rank, &gather_axis);
    if (e->status == HR_OK)
        e->status = hr_resolve_axis(int_attr(call, "quantize_axis", 1), rank, &axis);
    if (e->status != HR_OK) return;

    /* Rows are picked first where they are whole, so that the table stays packed. */
    hr_value *rows = gather_axis == 0 && axis != 0 ? in[INDICES] : NULL;
    const int64_t width = shape->dims[rank - 1] * (is_bytes ? 8 / bits : 1);
    hr_value *codes = read_table(e, table_of(e, in[DATA], bits, width), rows), *zeros = NULL;
    hr_value *scales = rows ? gather(e, in[SCALES], 0, rows) : in[SCALES];
    if (in[ZEROS])
        zeros = read_table(e, table_of(e, in[ZEROS], bits, blocks->dims[rank - 1]), rows);
    else if (is_bytes)
        zeros = filled(e, HR_U8, 1 << (bits - 1), shape_of(e, scales));
    hr_value *y =
        hr_emit(e, "DequantizeLinear", HR_IN(codes, scales, zeros),
                HR_ATTRS(hr_int("axis", axis - rank),
                         hr_int("block_size", hr_onnx_count_attr(call, "block_size", 128))));
    call->out[0] = rows ? y : gather(e, y, gather_axis, in[INDICES]);
}

static void matmul_bnb4(onnx_call *call) {
    enum { X, CODES, SCALES };
    hr_emitter *e = call->e;
    hr_value **in = call->in;
    const int64_t type = int_attr(call, "quant_type", 0),
                  size = hr_onnx_count_attr(call, "block_size", 0);
    const int64_t n = hr_onnx_count_attr(call, "N", 0), k = hr_onnx_count_attr(call, "K", 0);
    if (type != 0 && type != 1) {
        ONNX_REFUSE(call, HR_UNSUPPORTED, "quant_type is %lld; expected 0 or 1", (long long)type);
        return;
    }
    if (size > 0 && size % 2 == 0 && k % size == 0 && int_attr(call, "transB", 1)) {
        call->out[0] = hr_emit(e, "MatMulNBits", HR_IN(in[X], in[CODES], in[SCALES]),
                               HR_ATTRS(hr_int("K", k), hr_int("N", n), hr_int("block_size", size),
                                        hr_int("quant_type", type)));
        return;
    }
    /* Blocks that run on from one row into the next are widened. */
    double pairs[2 * 256]; /* by byte; the high bits come first */
    for (int i = 0; i < HR_COUNT_OF(pairs); i++)
        pairs[i] = hr_bnb_levels[type][i % 2 ? i / 2 % 16 : i / 32];
    hr_value *by_byte = cast_like(
        e, reshape(e, hr_onnx_emit_floats(call, pairs, HR_COUNT_OF(pairs)), HR_INTS(e, 256, 2)),
        in[SCALES]);
    hr_value *levels = gather(e, by_byte, 0, hr_emit_cast(e, in[CODES], HR_I32));
    hr_value *scales = expand(e, reshape(e, in[SCALES], HR_INTS(e, -1, 1)), HR_INTS(e, 1, size));
    hr_value *weights = multiply(e, slice(e, as_vector(e, levels), 0, 0, n * k),
                                 slice(e, as_vector(e, scales), 0, 0, n * k));
    weights = reshape(e, weights, HR_INTS(e, n, k));
    call->out[0] =
        matmul(e, in[X], int_attr(call, "transB", 1) ? transpose(e, weights, "10") : weights);
}

const onnx_rule hr_onnx_ms_block_rules[] = {
    {"GatherBlockQuantized", "xxx?", "bits:i block_size:i gather_axis:i quantize_axis:i",
     gather_block_quantized},
    {"MatMulBnb4", "xxx", "K:i! N:i! block_size:i! quant_type:i! training_mode:i transB:i",
     matmul_bnb4},
    {"MatMulNBits", "xxx???", "quant_type:i weight_prepacked:i ...", matmul_nbits},
    {0}};
