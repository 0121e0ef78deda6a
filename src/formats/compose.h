/* Short spellings for the compositions that all formats need. All work whether or not types and
 * ranks are known; where they are, the arithmetic on sizes folds to constants as it is emitted. */
#ifndef HR_FORMATS_COMPOSE_H
#define HR_FORMATS_COMPOSE_H

#include "ops/emit.h"

static inline hr_value *add(hr_emitter *e, hr_value *a, hr_value *b) {
    return hr_emit_binary(e, "Add", a, b);
}
static inline hr_value *subtract(hr_emitter *e, hr_value *a, hr_value *b) {
    return hr_emit_binary(e, "Sub", a, b);
}
static inline hr_value *multiply(hr_emitter *e, hr_value *a, hr_value *b) {
    return hr_emit_binary(e, "Mul", a, b);
}
static inline hr_value *divide(hr_emitter *e, hr_value *a, hr_value *b) {
    return hr_emit_binary(e, "Div", a, b);
}
static inline hr_value *matmul(hr_emitter *e, hr_value *a, hr_value *b) {
    return hr_emit_binary(e, "MatMul", a, b);
}

/* `term` may be NULL. */
static inline hr_value *add_any(hr_emitter *e, hr_value *x, hr_value *term) {
    return term ? add(e, x, term) : x;
}

/* op(x, number) */
static inline hr_value *with_number(hr_emitter *e, const char *op, hr_value *x, double number) {
    return hr_emit_binary(e, op, x, hr_emit_scalar_like(e, x, number));
}

static inline hr_value *plus(hr_emitter *e, hr_value *x, double term) {
    return with_number(e, "Add", x, term);
}

static inline hr_value *times(hr_emitter *e, hr_value *x, double factor) {
    return factor == 1 ? x : with_number(e, "Mul", x, factor);
}

/* x * factor + offset, without the steps that would change nothing. */
static inline hr_value *affine(hr_emitter *e, hr_value *x, double factor, double offset) {
    x = times(e, x, factor);
    return offset == 0 ? x : plus(e, x, offset);
}

static inline hr_value *vector_of(hr_emitter *e, hr_dtype dtype, const double *values, int count) {
    hr_tensor vector = {.data = (void *)values, .dtype = HR_F64, .shape = {1, {count}}};
    return hr_emit_cast(e, hr_emit_constant(e, "", &vector), dtype);
}

static inline hr_value *cast_like(hr_emitter *e, hr_value *x, hr_value *like) {
    return like->tensor.dtype ? hr_emit_cast(e, x, like->tensor.dtype)
                              : hr_emit_binary(e, "CastLike", x, like);
}

/* For several steps in a row, between which f16 and bf16 would lose too much. */
static inline hr_value *widen(hr_emitter *e, hr_value *x) {
    return hr_dtype_is_half(x->tensor.dtype) ? hr_emit_cast(e, x, HR_F32) : x;
}

static inline hr_value *where(hr_emitter *e, hr_value *condition, hr_value *a, hr_value *b) {
    return hr_emit(e, "Where", HR_IN(condition, a, b), HR_NO_ATTRS);
}

/* `operands` are those of MatMulInteger. */
static inline hr_value *scaled_integer_product(hr_emitter *e, hr_values operands, hr_value *a_scale,
                                               hr_value *b_scale) {
    hr_value *product = hr_emit(e, "MatMulInteger", operands, HR_NO_ATTRS);
    return multiply(e, cast_like(e, product, a_scale), multiply(e, a_scale, b_scale));
}

static inline hr_value *shape_of(hr_emitter *e, hr_value *x) {
    return hr_emit_unary(e, "Shape", x);
}

/* dims[start:end], as in Python. */
static inline hr_value *dims_of(hr_emitter *e, hr_value *x, int64_t start, int64_t end) {
    return hr_emit(e, "Shape", HR_IN(x), HR_ATTRS(hr_int("start", start), hr_int("end", end)));
}

/* dims[axis + 1:] */
static inline hr_value *dims_after(hr_emitter *e, hr_value *x, int64_t axis) {
    return dims_of(e, x, axis == -1 || axis > HR_MAX_RANK ? HR_MAX_RANK : axis + 1, HR_MAX_RANK);
}

/* A vector of one size. */
static inline hr_value *dim_of(hr_emitter *e, hr_value *x, int64_t axis) {
    return dims_of(e, x, axis, axis == -1 || axis > HR_MAX_RANK ? HR_MAX_RANK : axis + 1);
}

/* A scalar. */
static inline hr_value *size_of(hr_emitter *e, hr_value *x, int64_t axis) {
    return hr_emit_binary(e, "Gather", shape_of(e, x), hr_emit_int(e, axis));
}

static inline hr_value *rank_of(hr_emitter *e, hr_value *x) {
    return hr_emit_unary(e, "Size", shape_of(e, x));
}

static inline hr_value *concat(hr_emitter *e, int64_t axis, hr_values parts) {
    if (parts.count == 1) return parts.items[0];
    return hr_emit(e, "Concat", parts, HR_ATTRS(hr_int("axis", axis)));
}

/* A size of 0 keeps that of the input. */
static inline hr_value *reshape(hr_emitter *e, hr_value *x, hr_value *shape) {
    return hr_emit_binary(e, "Reshape", x, shape);
}

/* To the concatenation of `parts`, in which 0 means 0. */
static inline hr_value *reshape_to(hr_emitter *e, hr_value *x, hr_values parts) {
    return hr_emit(e, "Reshape", HR_IN(x, concat(e, 0, parts)), HR_ATTRS(hr_int("allowzero", 1)));
}

static inline hr_value *as_vector(hr_emitter *e, hr_value *x) {
    return x->tensor.shape.rank == 1 ? x : reshape(e, x, HR_INTS(e, -1));
}

static inline hr_value *unsqueeze(hr_emitter *e, hr_value *x, int64_t axis) {
    return hr_emit_binary(e, "Unsqueeze", x, HR_INTS(e, axis));
}
static inline hr_value *squeeze(hr_emitter *e, hr_value *x, int64_t axis) {
    return hr_emit_binary(e, "Squeeze", x, HR_INTS(e, axis));
}
static inline hr_value *expand(hr_emitter *e, hr_value *x, hr_value *shape) {
    return hr_emit_binary(e, "Expand", x, shape);
}

static inline hr_value *filled(hr_emitter *e, hr_dtype dtype, double number, hr_value *shape) {
    return expand(e, hr_emit_scalar(e, dtype, number), shape);
}

static inline hr_value *permute(hr_emitter *e, hr_value *x, const int64_t *order, int rank) {
    return hr_emit(e, "Transpose", HR_IN(x), HR_ATTRS(hr_ints("perm", order, rank)));
}

/* `order` has a digit per axis: "0213". */
static inline hr_value *transpose(hr_emitter *e, hr_value *x, const char *order) {
    int64_t perm[HR_MAX_RANK];
    int rank = 0;
    for (; order[rank]; rank++) perm[rank] = order[rank] - '0';
    return permute(e, x, perm, rank);
}

/* Fails, now or in a run, unless `x` has that rank. */
static inline hr_value *with_rank(hr_emitter *e, hr_value *x, int rank) {
    char order[] = "0123456789";
    order[rank] = '\0';
    return x->tensor.shape.rank == rank ? x : transpose(e, x, order);
}

/* The bounds are vectors of one element. */
static inline hr_value *slice_between(hr_emitter *e, hr_value *x, int64_t axis, hr_value *start,
                                      hr_value *end) {
    return hr_emit(e, "Slice", HR_IN(x, start, end, HR_INTS(e, axis)), HR_NO_ATTRS);
}

static inline hr_value *slice(hr_emitter *e, hr_value *x, int64_t axis, int64_t start,
                              int64_t end) {
    return slice_between(e, x, axis, HR_INTS(e, start), HR_INTS(e, end));
}

static inline hr_value *flip(hr_emitter *e, hr_value *x, int64_t axis) {
    hr_value *back = HR_INTS(e, -1);
    return hr_emit(e, "Slice", HR_IN(x, back, HR_INTS(e, -INT64_MAX), HR_INTS(e, axis), back),
                   HR_NO_ATTRS);
}

static inline hr_value *gather(hr_emitter *e, hr_value *x, int64_t axis, hr_value *indices) {
    return hr_emit(e, "Gather", HR_IN(x, indices), HR_ATTRS(hr_int("axis", axis)));
}

/* The i64 numbers from `start` up to the scalar `end`. */
static inline hr_value *range(hr_emitter *e, int64_t start, hr_value *end) {
    return hr_emit(e, "Range", HR_IN(hr_emit_int(e, start), end, hr_emit_int(e, 1)), HR_NO_ATTRS);
}

/* 0 to count - 1, as i64. `count` has one element, and any rank. */
static inline hr_value *count_to(hr_emitter *e, hr_value *count) {
    return range(e, 0, squeeze(e, as_vector(e, count), 0));
}

/* `axis` and those after it. */
static inline hr_value *axes_from(hr_emitter *e, hr_value *x, int64_t axis) {
    return range(e, axis, axis < 0 ? hr_emit_int(e, 0) : rank_of(e, x));
}

/* NULL axes are all. */
static inline hr_value *reduce(hr_emitter *e, const char *op, hr_value *x, hr_value *axes,
                               bool keeps_dims) {
    return hr_emit(e, op, HR_IN(x, axes), HR_ATTRS(hr_int("keepdims", keeps_dims)));
}

static inline hr_value *reduce_along(hr_emitter *e, const char *op, hr_value *x, int64_t axis,
                                     bool keeps_axis) {
    return reduce(e, op, x, HR_INTS(e, axis), keeps_axis);
}

/* As [all before `axis`, that axis, all after it]. */
static inline hr_value *around_axis(hr_emitter *e, hr_value *x, int64_t axis) {
    hr_value *before = reduce(e, "ReduceProd", dims_of(e, x, 0, axis), NULL, true);
    hr_value *after = reduce(e, "ReduceProd", dims_after(e, x, axis), NULL, true);
    return reshape_to(e, x, HR_IN(before, unsqueeze(e, size_of(e, x, axis), 0), after));
}

/* `moves_first` takes the first axis to be the rows of the matrices; `swaps` then transposes
 * them. */
static inline hr_value *arrange_matrices(hr_emitter *e, hr_value *x, bool moves_first, bool swaps) {
    static const char *const equations[][2] = {{NULL, "...ij->...ji"},
                                               {"i...j->...ij", "i...j->...ji"}};
    int rank = x->tensor.shape.rank;
    if ((!moves_first && !swaps) || rank == 0 || rank == 1) return x;
    if (rank < 0)
        return hr_emit(e, "Einsum", HR_IN(x),
                       HR_ATTRS(hr_text("equation", equations[moves_first][swaps])));
    int64_t perm[HR_MAX_RANK];
    for (int i = 0; i < rank - 2; i++) perm[i] = i + moves_first;
    perm[rank - 2 + swaps] = moves_first ? 0 : rank - 2;
    perm[rank - 1 - swaps] = rank - 1;
    return permute(e, x, perm, rank);
}

/* Appends dimensions of size 1 to `part`, so that it broadcasts to `x` starting at `axis`. */
static inline hr_value *align_at(hr_emitter *e, hr_value *part, hr_value *x, int64_t axis) {
    hr_value *span = hr_emit_unary(e, "Size", dims_of(e, x, axis, HR_MAX_RANK));
    hr_value *missing =
        hr_emit_binary(e, "Max", subtract(e, span, rank_of(e, part)), HR_INTS(e, 0));
    return reshape_to(e, part, HR_IN(shape_of(e, part), expand(e, HR_INTS(e, 1), missing)));
}

#endif
