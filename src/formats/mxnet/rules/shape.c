/* Operators that give their input another shape, join inputs, or make an array from nothing. */
#include "formats/mxnet/translation.h"

/* What an entry of a target shape means. The two kinds of reshape number these differently. */
typedef enum step { SIZE, COPY, COPY_REST, MERGE, SPLIT, SKIP } step;

static step step_of(hr_mx_translation *t, int64_t code) {
    static const step classic[] = {COPY, SIZE, COPY_REST, MERGE, SPLIT},
                      extended[] = {SIZE, SIZE, COPY, SKIP, COPY_REST, MERGE, SPLIT};
    if (code > 0) return SIZE;
    if (t->variant && code > -HR_COUNT_OF(extended)) return extended[-code];
    if (code > -HR_COUNT_OF(classic)) return classic[-code];
    HR_REFUSE(t->e, HR_BAD_FILE, "the shape has the unknown code %" PRId64, code);
    return SKIP;
}

static void reverse_ints(hr_int_list *list) {
    for (int i = 0, k = list->count - 1; i < k; i++, k--) {
        int64_t first = list->at[i];
        list->at[i] = list->at[k];
        list->at[k] = first;
    }
}

/* Reads the codes with a cursor on the input's axes; backwards, both start at their ends. */
static hr_value *reshape_by_codes(hr_mx_translation *t, hr_value *x, hr_int_list codes) {
    hr_emitter *e = t->e;
    bool is_backwards = hr_get_int(t->attrs, "reverse", 0);
    hr_value *parts[HR_LONGEST_LIST];
    int count = 0, cursor = 0;
    if (is_backwards) reverse_ints(&codes);
    for (int i = 0; i < codes.count; i++, cursor++) {
        step kind = step_of(t, codes.at[i]);
        int axis = is_backwards ? -1 - cursor : cursor;
        if (kind == SIZE) {
            parts[count++] = HR_INTS(e, codes.at[i]);
        } else if (kind == COPY) {
            parts[count++] = dim_of(e, x, axis);
        } else if (kind == COPY_REST) {
            parts[count++] = is_backwards ? dims_of(e, x, 0, cursor ? -cursor : HR_MAX_RANK)
                                          : dims_of(e, x, cursor, HR_MAX_RANK);
            cursor = HR_MAX_RANK;
        } else if (kind == MERGE) {
            parts[count++] =
                multiply(e, dim_of(e, x, axis), dim_of(e, x, is_backwards ? axis - 1 : axis + 1));
            cursor++;
        } else if (kind == SPLIT) {
            if (i + 2 >= codes.count)
                return HR_REFUSE(t->e, HR_BAD_FILE,
                                 "the shape ends before the two sizes of a split");
            for (int k = 1; k <= 2; k++)
                parts[count++] = codes.at[i + k] == -1 ? divide(e, dim_of(e, x, axis),
                                                                HR_INTS(e, codes.at[i + 3 - k]))
                                                       : HR_INTS(e, codes.at[i + k]);
            i += 2;
        }
    }
    hr_value *ordered[HR_LONGEST_LIST];
    for (int i = 0; i < count; i++) ordered[i] = parts[is_backwards ? count - 1 - i : i];
    return reshape_to(e, x, (hr_values){ordered, count});
}

static hr_value *reshape_extended(hr_mx_translation *t, hr_value *x) {
    return reshape_by_codes(t, x, hr_get_ints(t->attrs, "newshape"));
}

static hr_value *reshape_classic(hr_mx_translation *t, hr_value *x) {
    hr_int_list codes = hr_get_ints(t->attrs, "shape");
    if (!codes.count) {
        codes = hr_get_ints(t->attrs, "target_shape");
        for (int i = 0; i < codes.count; i++)
            if (!codes.at[i]) codes.at[i] = -1;
        if (hr_get_int(t->attrs, "keep_highest", 0)) codes.at[0] = 0;
    }
    bool is_as_onnx = codes.count && !hr_get_int(t->attrs, "reverse", 0);
    for (int i = 0; i < codes.count; i++) is_as_onnx &= codes.at[i] >= -1;
    return is_as_onnx ? reshape(t->e, x, hr_emit_ints(t->e, codes.at, codes.count))
                      : reshape_by_codes(t, x, codes);
}

static hr_value *list_value(hr_mx_translation *t, const char *key) {
    hr_int_list list = hr_get_ints(t->attrs, key);
    return hr_emit_ints(t->e, list.at, list.count);
}

static hr_value *reshape_numpy(hr_mx_translation *t, hr_value *x) {
    hr_get_choice(t->attrs, "order", "C");
    return reshape_to(t->e, x, HR_IN(list_value(t, "newshape")));
}

static hr_value *reshape_like(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *middle = dims_of(e, hr_mx_input(t, 1), hr_get_int(t->attrs, "rhs_begin", 0),
                               hr_get_int(t->attrs, "rhs_end", HR_MAX_RANK));
    return reshape_to(
        e, x,
        HR_IN(dims_of(e, x, 0, hr_get_int(t->attrs, "lhs_begin", 0)), middle,
              dims_of(e, x, hr_get_int(t->attrs, "lhs_end", HR_MAX_RANK), HR_MAX_RANK)));
}

static hr_value *flatten(hr_mx_translation *t, hr_value *x) {
    return hr_mx_flatten(t->e, x);
}

static hr_value *expand_dims(hr_mx_translation *t, hr_value *x) {
    return unsqueeze(t->e, x, hr_mx_required(t, "axis"));
}

static hr_value *squeeze_axes(hr_mx_translation *t, hr_value *x) {
    hr_value *axes = hr_mx_attr(t->node, "axis") ? list_value(t, "axis") : NULL;
    return hr_mx_at_least_vector(t, hr_emit_binary(t->e, "Squeeze", x, axes));
}

static hr_value *transpose_axes(hr_mx_translation *t, hr_value *x) {
    hr_int_list axes = hr_get_ints(t->attrs, "axes");
    for (int i = 0; i < axes.count; i++)
        if (axes.at[i] < 0) axes.at[i] += axes.count;
    return hr_emit(t->e, "Transpose", HR_IN(x),
                   axes.count ? HR_ATTRS(hr_ints("perm", axes.at, axes.count)) : HR_NO_ATTRS);
}

/* Without the rank there is no permutation, so the axes around the two are merged for a moment. */
static hr_value *swap_in_any_rank(hr_emitter *e, hr_value *x, int64_t low, int64_t high) {
    hr_value *spans[] = {dims_of(e, x, 0, low), dim_of(e, x, low), dims_of(e, x, low + 1, high),
                         dim_of(e, x, high), dims_after(e, x, high)};
    hr_value *sizes[HR_COUNT_OF(spans)];
    for (int i = 0; i < HR_COUNT_OF(spans); i++)
        sizes[i] = reduce(e, "ReduceProd", spans[i], NULL, true);
    hr_value *y = transpose(e, reshape_to(e, x, (hr_values){sizes, HR_COUNT_OF(sizes)}), "03214");
    return reshape_to(e, y, HR_IN(spans[0], spans[3], spans[2], spans[1], spans[4]));
}

static hr_value *swap_axes(hr_mx_translation *t, hr_value *x) {
    int64_t a = hr_get_int(t->attrs, "dim1", 0), b = hr_get_int(t->attrs, "dim2", 0),
            order[HR_MAX_RANK];
    int rank = x->tensor.shape.rank, first = 0, second = 0;
    if (a == b) return x;
    if (rank < 0)
        return (a < 0) == (b < 0) ? swap_in_any_rank(t->e, x, hr_min(a, b), hr_max(a, b))
                                  : swap_in_any_rank(t->e, x, hr_max(a, b), hr_min(a, b));
    if (hr_resolve_axis(a, rank, &first) != HR_OK || hr_resolve_axis(b, rank, &second) != HR_OK)
        return hr_emit_failure(t->e, HR_INVALID);
    for (int i = 0; i < rank; i++) order[i] = i == first ? second : i == second ? first : i;
    return permute(t->e, x, order, rank);
}

static hr_value *concatenate(hr_mx_translation *t, hr_value *x) {
    hr_value **parts = hr_mx_inputs(t);
    int64_t axis =
        hr_get_int(t->attrs, "dim", hr_get_int(t->attrs, "axis", hr_mx_is_numpy(t) ? 0 : 1));
    if (!parts) return x;
    bool flattens = hr_mx_is_none(t->node, "dim") || hr_mx_is_none(t->node, "axis");
    for (int i = 0; flattens && i < t->node->input_count; i++) parts[i] = as_vector(t->e, parts[i]);
    return concat(t->e, axis, (hr_values){parts, t->node->input_count});
}

static hr_value *stack(hr_mx_translation *t, hr_value *x) {
    hr_value **parts = hr_mx_inputs(t);
    int64_t axis = hr_get_int(t->attrs, "axis", 0);
    if (!parts) return x;
    for (int i = 0; i < t->node->input_count; i++) parts[i] = unsqueeze(t->e, parts[i], axis);
    return concat(t->e, axis, (hr_values){parts, t->node->input_count});
}

/* The shorter of the shape and the repeats gets ones in front. */
static hr_value *tile(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *repeats = list_value(t, "reps"), *one = HR_INTS(e, 1);
    if (x->tensor.shape.rank < repeats->tensor.shape.dims[0])
        x = expand(e, x, expand(e, one, shape_of(e, repeats)));
    hr_value *missing = subtract(e, shape_of(e, shape_of(e, x)), shape_of(e, repeats));
    return hr_emit_binary(e, "Tile", x, concat(e, 0, HR_IN(expand(e, one, missing), repeats)));
}

static hr_value *repeat(hr_mx_translation *t, hr_value *x) {
    if (!hr_mx_attr(t->node, "axis")) x = reshape(t->e, x, HR_INTS(t->e, -1));
    return hr_emit_repeat(t->e, x, hr_get_int(t->attrs, "axis", 0), hr_mx_required(t, "repeats"));
}

/* A size of 0, which MXNet works out from the array's uses, becomes 1 and broadcasts there. */
static hr_value *target_shape(hr_mx_translation *t) {
    hr_int_list shape = hr_get_ints(t->attrs, "shape");
    for (int i = 0; i < shape.count; i++) shape.at[i] = hr_max(shape.at[i], 1);
    return hr_emit_ints(t->e, shape.at, shape.count);
}

static hr_value *broadcast_to(hr_mx_translation *t, hr_value *x) {
    return expand(t->e, x, target_shape(t));
}

static hr_value *stretch(hr_emitter *e, hr_value *x, int64_t axis, hr_value *size) {
    return expand(e, x, concat(e, 0, HR_IN(size, dims_after(e, x, axis))));
}

static hr_value *broadcast_axes(hr_mx_translation *t, hr_value *x) {
    hr_int_list axes = hr_get_ints(t->attrs, "axis"),
                sizes = hr_get_sizes(t->attrs, "size", axes.count, 1);
    for (int i = 0; i < axes.count; i++)
        x = stretch(t->e, x, axes.at[i], HR_INTS(t->e, sizes.at[i]));
    return x;
}

static hr_value *broadcast_like(hr_mx_translation *t, hr_value *x) {
    hr_value *model = hr_mx_input(t, 1);
    hr_int_list axes = hr_get_ints(t->attrs, "lhs_axes"),
                sources = hr_get_sizes(t->attrs, "rhs_axes", axes.count, 0);
    for (int i = 0; i < axes.count; i++)
        x = stretch(t->e, x, axes.at[i], dim_of(t->e, model, sources.at[i]));
    return axes.count ? x : expand(t->e, x, shape_of(t->e, model));
}

static hr_value *shape_array(hr_mx_translation *t, hr_value *x) {
    return hr_mx_at_least_vector(t, hr_emit_unary(t->e, t->variant, x));
}

/* `x` is NULL unless the result is to be like it. */
static hr_value *fill(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    double number = t->variant ? *t->variant - '0' : hr_get_real(t->attrs, "value", 0);
    if (x) return expand(e, hr_emit_scalar_like(e, x, number), shape_of(e, x));
    return expand(
        e, hr_emit_cast(e, hr_emit_scalar(e, HR_F64, number), hr_mx_dtype(t, "dtype", HR_F32)),
        target_shape(t));
}

static hr_value *arange(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    bool has_stop = hr_mx_attr(t->node, "stop") != NULL;
    double first = hr_get_real(t->attrs, "start", 0), start = has_stop ? first : 0,
           stride = hr_get_real(t->attrs, "step", 1);
    double count = ceil((hr_get_real(t->attrs, "stop", first) - start) / stride);
    if (!(count >= 0 && count <= INT32_MAX) || hr_get_int(t->attrs, "infer_range", 0))
        return HR_REFUSE(t->e, HR_UNSUPPORTED,
                         "start, stop and step give no length from 0 to 2^31");
    hr_value *steps = hr_emit_cast(e, range(e, 0, hr_emit_int(e, (int64_t)count)), HR_F64);
    hr_value *y =
        hr_emit_cast(e, plus(e, times(e, steps, stride), start), hr_mx_dtype(t, "dtype", HR_F32));
    return hr_emit_repeat(e, y, 0, hr_get_int(t->attrs, "repeat", 1));
}

static hr_value *arange_like(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    bool has_axis = hr_mx_attr(t->node, "axis") != NULL;
    hr_value *count =
        has_axis ? size_of(e, x, hr_get_int(t->attrs, "axis", 0)) : hr_emit_unary(e, "Size", x);
    hr_value *steps =
        with_number(e, "Div", range(e, 0, count), (double)hr_get_int(t->attrs, "repeat", 1));
    hr_value *y = plus(e, times(e, cast_like(e, steps, x), hr_get_real(t->attrs, "step", 1)),
                       hr_get_real(t->attrs, "start", 0));
    return has_axis ? y : reshape(e, y, shape_of(e, x));
}

const hr_mx_rule hr_mx_shape_rules[] = {
    {"Reshape reshape", reshape_classic, NULL, HR_MX_KEEPS_TYPE},
    {"_npx_reshape", reshape_extended, "extended", HR_MX_KEEPS_TYPE},
    {"_np_reshape _npi_reshape", reshape_numpy, NULL, HR_MX_KEEPS_TYPE},
    {"reshape_like _npx_reshape_like", reshape_like},
    {"Flatten flatten _npx_batch_flatten", flatten},
    {"expand_dims _npi_expand_dims", expand_dims, NULL, HR_MX_KEEPS_TYPE},
    {"squeeze _np_squeeze _npi_squeeze", squeeze_axes},
    {"transpose _np_transpose _npi_transpose", transpose_axes, NULL, HR_MX_KEEPS_BOTH},
    {"SwapAxis swapaxes _npi_swapaxes", swap_axes, NULL, HR_MX_KEEPS_BOTH},
    {"Concat concat _rnn_param_concat _npi_rnn_param_concat _npi_concatenate", concatenate, NULL,
     HR_MX_KEEPS_BOTH},
    {"stack _npi_stack", stack},
    {"tile _npi_tile", tile},
    {"repeat", repeat},
    {"broadcast_to _npi_broadcast_to _np_broadcast_to", broadcast_to},
    {"broadcast_axis broadcast_axes", broadcast_axes},
    {"broadcast_like", broadcast_like},
    {"shape_array", shape_array, "Shape"},
    {"size_array", shape_array, "Size"},
    {"zeros_like _np_zeros_like", fill, "0"},
    {"ones_like _np_ones_like", fill, "1"},
    {"_zeros _zeros_without_dtype _npi_zeros", fill, "0", HR_MX_NO_INPUT},
    {"_ones _npi_ones", fill, "1", HR_MX_NO_INPUT},
    {"_full _npi_full", fill, NULL, HR_MX_NO_INPUT},
    {"_arange _npi_arange", arange, NULL, HR_MX_NO_INPUT},
    {"_contrib_arange_like _npx_arange_like", arange_like},
    {0}};
