/* Operators that pick parts of their input. Indices may be floats, as they mostly are in MXNet. */
#include "formats/mxnet/translation.h"

static int64_t or_else(int64_t item, int64_t fallback) {
    return item == HR_NONE ? fallback : item;
}

static hr_value *slice_by_steps(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_int_list begins = hr_get_ints(t->attrs, "begin");
    int count = begins.count;
    hr_int_list ends = hr_get_sizes(t->attrs, "end", count, HR_NONE),
                steps = hr_get_sizes(t->attrs, "step", count, 1), axes = {0};
    for (int i = 0; i < count; i++) {
        bool goes_back = steps.at[i] < 0;
        axes.at[i] = i;
        begins.at[i] = or_else(begins.at[i], goes_back ? -1 : 0);
        ends.at[i] = or_else(ends.at[i], goes_back ? -INT64_MAX : INT64_MAX);
    }
    return hr_emit(e, "Slice",
                   HR_IN(x, hr_emit_ints(e, begins.at, count), hr_emit_ints(e, ends.at, count),
                         hr_emit_ints(e, axes.at, count), hr_emit_ints(e, steps.at, count)),
                   HR_NO_ATTRS);
}

static hr_value *slice_axis(hr_mx_translation *t, hr_value *x) {
    int64_t end = hr_get_int(t->attrs, "end", 0);
    return slice(t->e, x, hr_mx_required(t, "axis"), hr_get_int(t->attrs, "begin", 0),
                 end ? end : INT64_MAX);
}

static hr_value *slice_like(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *model = hr_mx_input(t, 1), *sizes = shape_of(e, model);
    hr_int_list axes = hr_get_ints(t->attrs, "axes");
    if (!axes.count)
        return hr_emit(e, "Slice", HR_IN(x, expand(e, HR_INTS(e, 0), shape_of(e, sizes)), sizes),
                       HR_NO_ATTRS);
    hr_value *ends[HR_LONGEST_LIST], *list = hr_emit_ints(e, axes.at, axes.count);
    for (int i = 0; i < axes.count; i++)
        ends[i] = axes.at[i] >= 0
                      ? dim_of(e, model, axes.at[i])
                      : gather(e, sizes, 0, add(e, HR_INTS(e, axes.at[i]), rank_of(e, x)));
    return hr_emit(e, "Slice",
                   HR_IN(x, expand(e, HR_INTS(e, 0), shape_of(e, list)),
                         concat(e, 0, (hr_values){ends, axes.count}), list),
                   HR_NO_ATTRS);
}

static hr_value *split(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_int_list starts = hr_get_ints(t->attrs, "indices");
    int64_t axis = hr_get_int(t->attrs, "axis", 1),
            sections = hr_get_int(t->attrs, "num_outputs", hr_get_int(t->attrs, "sections", 0));
    hr_value **parts = hr_mx_outputs(t, sections ? sections : starts.count);
    if (!parts) return x;
    if (sections)
        hr_emit_many(e, "Split", HR_IN(x),
                     HR_ATTRS(hr_int("axis", axis), hr_int("num_outputs", sections)), parts,
                     (int)sections);
    for (int i = 0; i < t->node->output_count; i++) {
        if (!sections)
            parts[i] = slice(e, x, axis, starts.at[i],
                             i + 1 < starts.count ? starts.at[i + 1] : INT64_MAX);
        if (hr_get_int(t->attrs, "squeeze_axis", 0)) parts[i] = squeeze(e, parts[i], axis);
    }
    return NULL;
}

static hr_value *reverse(hr_mx_translation *t, hr_value *x) {
    hr_int_list axes = hr_get_ints(t->attrs, "axis");
    for (int i = 0; i < axes.count; i++) x = flip(t->e, x, axes.at[i]);
    return x;
}

/* `indices` as i64, brought within `axis` of `x` as the attribute "mode" says. */
static hr_value *indices_within(hr_mx_translation *t, hr_value *indices, hr_value *x,
                                int64_t axis) {
    enum { CLIP, WRAP, RAISE };
    hr_emitter *e = t->e;
    int mode = hr_get_choice(t->attrs, "mode", "clip wrap raise");
    hr_value *size = size_of(e, x, axis);
    indices = hr_emit_cast(e, indices, HR_I64);
    if (mode == CLIP)
        return hr_emit(e, "Clip", HR_IN(indices, hr_emit_int(e, 0), plus(e, size, -1)),
                       HR_NO_ATTRS);
    return mode == WRAP ? hr_emit_binary(e, "Mod", indices, size) : indices;
}

static hr_value *take(hr_mx_translation *t, hr_value *x) {
    int64_t axis = hr_get_int(t->attrs, "axis", 0);
    return gather(t->e, x, axis, indices_within(t, hr_mx_input(t, 1), x, axis));
}

static hr_value *embedding(hr_mx_translation *t, hr_value *ids) {
    hr_value *table = hr_mx_weight(
        t, 1, &(hr_shape){2, {hr_mx_required(t, "input_dim"), hr_mx_required(t, "output_dim")}});
    return gather(t->e, table, 0, indices_within(t, ids, table, 0));
}

static hr_value *pick(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int64_t axis = hr_get_int(t->attrs, "axis", -1);
    hr_value *indices =
        reshape_to(e, indices_within(t, hr_mx_input(t, 1), x, axis),
                   HR_IN(dims_of(e, x, 0, axis), HR_INTS(e, 1), dims_after(e, x, axis)));
    hr_value *y = hr_emit(e, "GatherElements", HR_IN(x, indices), HR_ATTRS(hr_int("axis", axis)));
    return hr_get_int(t->attrs, "keepdims", 0) ? y : hr_mx_at_least_vector(t, squeeze(e, y, axis));
}

/* The coordinates run along the first axis, where the IR has them along the last. */
static hr_value *gather_nd(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *indices = hr_emit_cast(e, hr_mx_input(t, 1), HR_I64);
    hr_value *rows = transpose(e, hr_mx_flatten(e, indices), "10");
    return hr_emit_binary(
        e, "GatherND", x,
        reshape_to(e, rows, HR_IN(dims_after(e, indices, 0), dim_of(e, indices, 0))));
}

static hr_value *one_hot(hr_mx_translation *t, hr_value *indices) {
    hr_emitter *e = t->e;
    hr_value *is_hot =
        hr_emit_binary(e, "Equal", unsqueeze(e, hr_emit_cast(e, indices, HR_I64), -1),
                       range(e, 0, hr_emit_int(e, hr_mx_required(t, "depth"))));
    hr_value *y = where(e, is_hot, hr_emit_scalar(e, HR_F64, hr_get_real(t->attrs, "on_value", 1)),
                        hr_emit_scalar(e, HR_F64, hr_get_real(t->attrs, "off_value", 0)));
    return hr_emit_cast(e, y, hr_mx_dtype(t, "dtype", HR_F32));
}

static hr_value *pad(hr_mx_translation *t, hr_value *x) {
    static const char *const modes[] = {"constant", "edge", "reflect"};
    hr_emitter *e = t->e;
    hr_int_list pairs = hr_get_ints(t->attrs, "pad_width"), pads = {0};
    for (int i = 0; i < pairs.count; i++) pads.at[i % 2 * (pairs.count / 2) + i / 2] = pairs.at[i];
    return hr_emit(
        e, "Pad",
        HR_IN(x, hr_emit_ints(e, pads.at, pairs.count),
              hr_emit_scalar_like(e, x, hr_get_real(t->attrs, "constant_value", 0))),
        HR_ATTRS(hr_text("mode", modes[hr_get_choice(t->attrs, "mode", "constant edge reflect")])));
}

/* NULL where all sequences are whole. */
static hr_value *sequence_lengths(hr_mx_translation *t) {
    return hr_get_int(t->attrs, "use_sequence_length", 0)
               ? hr_emit_cast(t->e, hr_mx_input(t, 1), HR_I64)
               : NULL;
}

static hr_value *sequence_mask(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *lengths = sequence_lengths(t);
    int axis = hr_get_choice(t->attrs, "axis", "0 1");
    if (!lengths) return x;
    hr_value *is_inside =
        hr_emit_binary(e, "Less", hr_mx_along(e, range(e, 0, size_of(e, x, axis)), x, axis),
                       hr_mx_along(e, lengths, x, 1 - axis));
    return where(e, is_inside, x, hr_emit_scalar_like(e, x, hr_get_real(t->attrs, "value", 0)));
}

static hr_value *sequence_last(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *lengths = sequence_lengths(t), *columns[2];
    int axis = hr_get_choice(t->attrs, "axis", "0 1");
    if (!lengths) return gather(e, x, axis, hr_emit_int(e, -1));
    columns[axis] = unsqueeze(e, plus(e, lengths, -1), 1);
    columns[1 - axis] = unsqueeze(e, range(e, 0, size_of(e, lengths, 0)), 1);
    return hr_emit_binary(e, "GatherND", x, concat(e, 1, (hr_values){columns, 2}));
}

static hr_value *sequence_reverse(hr_mx_translation *t, hr_value *x) {
    hr_value *lengths = sequence_lengths(t);
    hr_get_choice(t->attrs, "axis", "0");
    return lengths ? hr_emit_binary(t->e, "ReverseSequence", x, lengths) : flip(t->e, x, 0);
}

const hr_mx_rule hr_mx_index_rules[] = {
    {"slice crop _npi_slice _npx_slice", slice_by_steps, NULL, HR_MX_KEEPS_BOTH},
    {"slice_axis", slice_axis, NULL, HR_MX_KEEPS_BOTH},
    {"slice_like", slice_like, NULL, HR_MX_KEEPS_BOTH},
    {"SliceChannel split _split_v2 _npi_split", split, NULL, HR_MX_KEEPS_TYPE},
    {"reverse flip", reverse, NULL, HR_MX_KEEPS_BOTH},
    {"take", take},
    {"Embedding _contrib_SparseEmbedding _npx_embedding", embedding, NULL, HR_MX_WEIGHTED},
    {"pick _npx_pick", pick},
    {"gather_nd _npi_gather_nd", gather_nd},
    {"one_hot _npx_one_hot", one_hot},
    {"Pad pad", pad, NULL, HR_MX_KEEPS_BOTH},
    {"SequenceMask _npx_sequence_mask", sequence_mask},
    {"SequenceLast", sequence_last},
    {"SequenceReverse", sequence_reverse},
    {0}};
