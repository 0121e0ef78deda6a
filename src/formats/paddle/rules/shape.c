/* Operators that change a tensor's shape, join tensors or cut them. */
#include "formats/paddle/translation.h"

/* The variant is set where the result stays i64. */
static hr_value *shape(hr_pd_translation *t, hr_value *x) {
    hr_pd_set_lod(t, NULL);
    return hr_emit_cast(t->e, shape_of(t->e, x), t->rule->variant ? HR_I64 : HR_I32);
}

static hr_value *element_count(hr_pd_translation *t, hr_value *x) {
    return hr_emit_unary(t->e, "Size", x);
}

static hr_value *change_shape(hr_pd_translation *t, hr_value *x) {
    hr_value *sizes = hr_pd_vector(t, "ShapeTensor|Shape|shape", HR_I64);
    return reshape(t->e, x, sizes ? sizes : hr_emit_ints(t->e, (const int64_t[1]){0}, 0));
}

static hr_value *transpose_axes(hr_pd_translation *t, hr_value *x) {
    hr_int_list order = hr_get_ints(t->attrs, "axis|perm");
    for (int i = 0; i < order.count; i++) order.at[i] = hr_pd_axis(t, order.at[i], order.count);
    return order.count ? permute(t->e, x, order.at, order.count) : x;
}

/* Paddle passes over an axis whose size is not 1. Where only a run can tell, the declared shapes
 * say what it did when the model was made. */
static hr_value *squeeze_axes(hr_pd_translation *t, hr_value *x) {
    const hr_shape *declared = &hr_pd_input_vars(t, "X").items[0]->shape;
    hr_pd_vars out = hr_pd_output_vars(t, "Out");
    hr_int_list named = hr_get_ints(t->attrs, "axes|axis");
    int rank = hr_pd_rank(t, x), count = 0;
    bool drops_all_named =
        named.count && out.count && out.items[0]->shape.rank == rank - named.count;
    bool is_named[HR_MAX_RANK] = {0};
    int64_t axes[HR_MAX_RANK];
    for (int i = 0; rank && i < named.count; i++) is_named[hr_pd_axis(t, named.at[i], rank)] = true;
    for (int axis = 0; axis < rank; axis++) {
        int64_t size = x->tensor.shape.dims[axis];
        if (size < 0 && declared->rank == rank) size = declared->dims[axis];
        if ((is_named[axis] || !named.count) && (size == 1 || drops_all_named))
            axes[count++] = axis;
    }
    return count ? hr_emit_binary(t->e, "Squeeze", x, hr_emit_ints(t->e, axes, count)) : x;
}

/* Each axis counts within the result of the one before. */
static hr_value *unsqueeze_axes(hr_pd_translation *t, hr_value *x) {
    hr_int_list axes = hr_get_ints(t->attrs, "AxesTensorList|AxesTensor|axes|axis");
    for (int i = 0; i < axes.count; i++) x = unsqueeze(t->e, x, axes.at[i]);
    return x;
}

static hr_value *flatten_to_matrix(hr_pd_translation *t, hr_value *x) {
    return hr_emit(t->e, "Flatten", HR_IN(x),
                   HR_ATTRS(hr_int("axis", hr_get_int(t->attrs, "axis", 1))));
}

static hr_value *flatten_range(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int rank = hr_pd_rank(t, x);
    if (!rank) return as_vector(e, x);
    int first = hr_pd_axis(t, hr_get_int(t->attrs, "start_axis", 1), rank),
        last = hr_pd_axis(t, hr_get_int(t->attrs, "stop_axis", 1), rank);
    if (first >= last) return x;
    if (first == 1 && last == rank - 1) return hr_emit_unary(e, "Flatten", x);
    int64_t sizes[HR_MAX_RANK] = {0};
    sizes[first] = hr_shape_product(&x->tensor.shape, first, last + 1);
    hr_value *leading = hr_emit_ints(e, sizes, first + 1);
    return reshape(e, x, concat(e, 0, HR_IN(leading, dims_of(e, x, last + 1, rank))));
}

static hr_value *concatenate(hr_pd_translation *t, hr_value *x) {
    int count;
    hr_value **parts = hr_pd_input_list(t, "X", &count);
    return concat(t->e, hr_get_int(t->attrs, "AxisTensor|axis", 0), (hr_values){parts, count});
}

static hr_value *stack(hr_pd_translation *t, hr_value *x) {
    int64_t axis = hr_get_int(t->attrs, "axis", 0);
    int count;
    hr_value **parts = hr_pd_input_list(t, "X", &count);
    for (int i = 0; i < count; i++) parts[i] = unsqueeze(t->e, parts[i], axis);
    return concat(t->e, axis, (hr_values){parts, count});
}

/* NULL for equal parts. A size of -1 takes what the others leave. */
static hr_value *section_sizes(hr_pd_translation *t, hr_value *x, int axis) {
    hr_emitter *e = t->e;
    hr_value *sizes = hr_pd_vector(t, "SectionsTensorList|sections", HR_I64);
    if (!sizes || hr_shape_count(&sizes->tensor.shape) == 0) return NULL;
    hr_value *is_open = with_number(e, "Less", sizes, 0);
    double open_count;
    if (hr_value_scalar(reduce_along(e, "ReduceSum", hr_emit_cast(e, is_open, HR_I64), 0, false),
                        &open_count) &&
        open_count == 0)
        return sizes;
    hr_value *taken = reduce_along(e, "ReduceSum", with_number(e, "Max", sizes, 0), 0, true);
    return where(e, is_open, subtract(e, dim_of(e, x, axis), taken), sizes);
}

/* The variant is set where the parts lose the axis. */
static hr_value *split(hr_pd_translation *t, hr_value *x) {
    int count = hr_pd_output_vars(t, "Out|Y").count;
    int axis = hr_pd_axis(t, hr_get_int(t->attrs, "AxisTensor|axis", 0), hr_pd_rank(t, x));
    hr_value **parts = hr_pool_alloc(&t->program->pool, count, sizeof(hr_value *));
    if (!parts) return hr_emit_failure(t->e, HR_NO_MEMORY);
    hr_value *sizes = section_sizes(t, x, axis);
    hr_attr attrs[] = {hr_int("axis", axis), hr_int("num_outputs", count)};
    hr_emit_many(t->e, "Split", HR_IN(x, sizes), (hr_attrs){attrs, sizes ? 1 : 2}, parts, count);
    for (int i = 0; i < count; i++)
        hr_pd_set_output(t, "Out|Y", i,
                         t->rule->variant ? squeeze(t->e, parts[i], axis) : parts[i]);
    return NULL;
}

static hr_value *tile(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *repeats = hr_pd_sizes(t, "RepeatTimes|repeat_times_tensor|repeat_times|ExpandTimes|"
                                       "expand_times_tensor|expand_times");
    int64_t count = hr_shape_count(&repeats->tensor.shape), rank = hr_pd_rank(t, x);
    if (count >= 0 && count < rank)
        repeats = concat(e, 0, HR_IN(filled(e, HR_I64, 1, HR_INTS(e, rank - count)), repeats));
    for (; rank < count && rank <= HR_MAX_RANK; rank++) x = unsqueeze(e, x, 0);
    return hr_emit_binary(e, "Tile", x, repeats);
}

/* Paddle's -1 keeps a size, as the IR's 1 does. Parts that are known stay known. */
static hr_value *broadcast(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *like = hr_pd_optional(t, "Y"), *parts[HR_MAX_RANK];
    if (like) return expand(e, x, shape_of(e, like));
    hr_value *sizes = hr_pd_sizes(t, "Shape|expand_shapes_tensor|shape|target_shape");
    int64_t count = hr_shape_count(&sizes->tensor.shape);
    if (!sizes->tensor.symbols || count > HR_MAX_RANK)
        return expand(e, x, hr_emit_unary(e, "Abs", sizes));
    for (int i = 0; i < count; i++) {
        int64_t size;
        parts[i] = slice(e, sizes, 0, i, i + 1);
        if (hr_operand_size(&sizes->tensor, i, &size) || size == HR_UNKNOWN)
            parts[i] = hr_emit_unary(e, "Abs", parts[i]);
    }
    return expand(e, x, concat(e, 0, (hr_values){parts, (int)count}));
}

static hr_value *tile_as(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *target = shape_of(e, hr_pd_input(t, "target_tensor"));
    return hr_emit_binary(e, "Tile", x, divide(e, target, shape_of(e, x)));
}

static hr_value *repeat_elements(hr_pd_translation *t, hr_value *x) {
    if (hr_pd_input_vars(t, "RepeatsTensor").count)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "a count for each element is not supported");
    int axis = hr_pd_axis(t, hr_get_int(t->attrs, "dim|axis", 0), hr_pd_rank(t, x));
    return hr_emit_repeat(t->e, x, axis, hr_get_int(t->attrs, "Repeats|repeats", 1));
}

static hr_value *meshgrid(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int count;
    hr_value **axes = hr_pd_input_list(t, "X", &count), *sizes[HR_MAX_RANK];
    if (count > HR_MAX_RANK)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "it has %d inputs; the limit is %d", count,
                         HR_MAX_RANK);
    for (int i = 0; i < count; i++) sizes[i] = dim_of(e, axes[i] = as_vector(e, axes[i]), 0);
    hr_value *grid = concat(e, 0, (hr_values){sizes, count});
    for (int i = 0; i < count; i++)
        hr_pd_set_output(t, "Out", i, expand(e, hr_pd_extend(t, axes[i], count - i), grid));
    return NULL;
}

static hr_value *broadcast_all(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int count;
    hr_value **parts = hr_pd_input_list(t, "X", &count);
    for (int i = 1; i < count; i++) x = expand(e, x, shape_of(e, parts[i]));
    for (int i = 0; i < count; i++)
        hr_pd_set_output(t, "Out", i, expand(e, parts[i], shape_of(e, x)));
    return NULL;
}

const hr_pd_rule hr_pd_shape_rules[] = {
    {"shape", "shape", "Input", .translate = shape},
    {"", "shape64", "Input", .translate = shape, "wide"},
    {"size", "numel", "Input", .translate = element_count},
    {"reshape reshape2", "reshape", "X shape", .translate = change_shape},
    {"transpose transpose2", "transpose", .translate = transpose_axes},
    {"squeeze squeeze2", "squeeze", "X axis", .translate = squeeze_axes},
    {"unsqueeze unsqueeze2", "unsqueeze", "X axis", .translate = unsqueeze_axes},
    {"flatten flatten2", "", .translate = flatten_to_matrix},
    {"flatten_contiguous_range", "flatten", .translate = flatten_range},
    {"concat", "concat", "X axis", .translate = concatenate},
    {"stack", "stack", "X", "Y", stack},
    {"split", "split", "X sections axis", .translate = split},
    {"", "split_with_num", "X axis", .translate = split},
    {"unstack unbind", "unstack unbind", .translate = split, "squeezes"},
    {"tile expand", "tile", "X repeat_times", .translate = tile},
    {"expand_v2", "expand", "X shape", .translate = broadcast},
    {"expand_as_v2", "expand_as", "X Y", .translate = broadcast},
    {"expand_as", "", .translate = tile_as},
    {"repeat_interleave", "repeat_interleave", .translate = repeat_elements},
    {"broadcast_tensors", "broadcast_tensors", .translate = broadcast_all},
    {"meshgrid", "meshgrid", .translate = meshgrid},
    {0}};
