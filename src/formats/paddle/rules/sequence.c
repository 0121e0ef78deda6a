/* Operators over the sequences of a LoD. */
#include "formats/paddle/rules/sequence.h"

/* The place of each row within its sequence. */
static hr_value *row_places(hr_pd_translation *t, hr_value *offsets, hr_value *owners) {
    hr_emitter *e = t->e;
    return subtract(e, count_to(e, dim_of(e, owners, 0)), gather(e, offsets, 0, owners));
}

static hr_value *longest_length(hr_pd_translation *t, hr_value *offsets) {
    return reduce_along(t->e, "ReduceMax", hr_pd_lengths(t, offsets), 0, true);
}

hr_value *hr_pd_to_steps(hr_pd_translation *t, hr_value *x, hr_value *offsets, hr_value *steps) {
    hr_emitter *e = t->e;
    hr_value *places = unsqueeze(e, count_to(e, steps ? steps : longest_length(t, offsets)), 1);
    hr_value *rows = add(e, places, slice(e, offsets, 0, 0, -1));
    return gather(e, x, 0,
                  hr_emit_binary(e, "Min", rows, with_number(e, "Sub", dim_of(e, x, 0), 1)));
}

hr_value *hr_pd_from_steps(hr_pd_translation *t, hr_value *padded, hr_value *offsets,
                           hr_value *rows) {
    hr_emitter *e = t->e;
    hr_value *owners = hr_pd_row_owners(t, rows, offsets);
    hr_value *pairs = concat(
        e, 1, HR_IN(unsqueeze(e, row_places(t, offsets, owners), 1), unsqueeze(e, owners, 1)));
    return hr_emit_binary(e, "GatherND", padded, pairs);
}

static hr_value *innermost(hr_pd_translation *t) {
    return hr_pd_offsets(t, t->lod, 0);
}

static hr_value *pool_with(hr_pd_translation *t, hr_value *x, const char *type) {
    return hr_emit(t->e, "SequencePool", HR_IN(x, innermost(t)),
                   HR_ATTRS(hr_text("pooltype", type),
                            hr_float("pad_value", hr_get_real(t->attrs, "pad_value", 0))));
}

/* The LoD without its innermost level; NULL if that leaves none. */
static hr_pd_lod *outer_levels(hr_pd_translation *t, hr_pd_lod *lod) {
    hr_pd_lod *outer = lod && lod->levels > 1 ? hr_pd_new_lod(t, NULL) : NULL;
    if (!outer) return NULL;
    outer->levels = lod->levels - 1;
    for (int depth = 0; depth < outer->levels; depth++)
        outer->offsets[depth] = hr_pd_offsets(t, lod, depth + 1);
    return outer;
}

static hr_value *sequence_pool(hr_pd_translation *t, hr_value *x) {
    hr_value *y = pool_with(t, x, hr_get_text(t->attrs, "pooltype", "AVERAGE"));
    hr_pd_set_lod(t, outer_levels(t, t->lod));
    return y;
}

/* As a matrix multiplication, which has fast kernels and takes in the bias and the activation. */
static hr_value *sequence_conv(hr_pd_translation *t, hr_value *x) {
    if (hr_get_int(t->attrs, "paddingTrainable", 0) ||
        hr_get_int(t->attrs, "contextStride", 1) != 1)
        return HR_REFUSE(t->e, HR_UNSUPPORTED,
                         "trainable padding and strides other than 1 are not supported");
    hr_value *contexts =
        hr_emit(t->e, "SequenceContext", HR_IN(x, innermost(t)),
                HR_ATTRS(hr_int("context_start", hr_get_int(t->attrs, "contextStart", 0)),
                         hr_int("context_length", hr_get_int(t->attrs, "contextLength", 0))));
    return matmul(t->e, contexts, hr_pd_input(t, "Filter"));
}

static hr_value *sequence_softmax(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *owners = hr_pd_row_owners(t, x, innermost(t));
    hr_value *powers =
        hr_emit_unary(e, "Exp", subtract(e, x, gather(e, pool_with(t, x, "MAX"), 0, owners)));
    return divide(e, powers, gather(e, pool_with(t, powers, "SUM"), 0, owners));
}

static hr_value *sequence_reverse(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *offsets = innermost(t), *owners = hr_pd_row_owners(t, x, offsets);
    hr_value *last_rows = with_number(e, "Sub", slice(e, offsets, 0, 1, INT64_MAX), 1);
    return gather(e, x, 0,
                  subtract(e, gather(e, last_rows, 0, owners), row_places(t, offsets, owners)));
}

/* The result's sequences are the `lengths` rows of `x` from each of `starts` on. */
static hr_value *take_runs(hr_pd_translation *t, hr_value *x, hr_value *starts, hr_value *lengths) {
    hr_value *offsets = hr_pd_offsets_of_lengths(t, lengths),
             *owners = hr_pd_row_owners(t, NULL, offsets);
    hr_pd_set_lod(t, hr_pd_new_lod(t, offsets));
    return gather(t->e, x, 0,
                  add(t->e, gather(t->e, starts, 0, owners), row_places(t, offsets, owners)));
}

static hr_value *sequence_expand_as(hr_pd_translation *t, hr_value *x) {
    hr_value *y = hr_pd_input(t, "Y");
    hr_pd_inherit_lod(t, "Y");
    return gather(t->e, x, 0, hr_pd_row_owners(t, y, innermost(t)));
}

/* Repeats each sequence of X, or each row if it has none, as often as Y's sequences are long. */
static hr_value *sequence_expand(hr_pd_translation *t, hr_value *x) {
    hr_value *own = t->lod && t->lod->levels ? innermost(t) : NULL;
    int64_t level = hr_get_int(t->attrs, "ref_level", -1);
    hr_pd_inherit_lod(t, "Y");
    int depth = level < 0 || !t->lod ? 0 : (int)hr_max(hr_max(t->lod->levels, 1) - 1 - level, -1);
    hr_value *picks = hr_pd_row_owners(t, NULL, hr_pd_offsets(t, t->lod, depth));
    if (own)
        return take_runs(t, x, gather(t->e, own, 0, picks),
                         gather(t->e, hr_pd_lengths(t, own), 0, picks));
    hr_pd_set_lod(t, NULL);
    return gather(t->e, x, 0, picks);
}

/* Sequence i of the result joins sequence i of every input. */
static hr_value *sequence_concat(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_pd_vars vars = hr_pd_input_vars(t, "X");
    hr_value *sums = innermost(t);
    hr_value *starts = unsqueeze(e, slice(e, sums, 0, 0, -1), 1),
             *lengths = unsqueeze(e, hr_pd_lengths(t, sums), 1);
    for (int i = 1; i < vars.count; i++) {
        hr_value *offsets = hr_pd_offsets(t, vars.items[i]->lod, 0);
        hr_value *shifted = add(e, offsets, dim_of(e, x, 0));
        starts = concat(e, 1, HR_IN(starts, unsqueeze(e, slice(e, shifted, 0, 0, -1), 1)));
        lengths = concat(e, 1, HR_IN(lengths, unsqueeze(e, hr_pd_lengths(t, offsets), 1)));
        sums = add(e, sums, offsets);
        x = concat(e, 0, HR_IN(x, hr_pd_value_of(t, vars.items[i])));
    }
    hr_value *y = take_runs(t, x, as_vector(e, starts), as_vector(e, lengths));
    hr_pd_set_lod(t, hr_pd_new_lod(t, sums));
    return y;
}

static hr_value *sequence_slice(hr_pd_translation *t, hr_value *x) {
    hr_value *starts = add(t->e, slice(t->e, innermost(t), 0, 0, -1), hr_pd_sizes(t, "Offset"));
    return take_runs(t, x, starts, hr_pd_sizes(t, "Length"));
}

/* [sequences, steps, ...] */
static hr_value *pad_with(hr_pd_translation *t, hr_value *x, hr_value *offsets, hr_value *steps,
                          hr_value *filler) {
    hr_emitter *e = t->e;
    hr_value *padded = hr_pd_move_axis(t, hr_pd_to_steps(t, x, offsets, steps), 0, 1);
    hr_value *is_real =
        hr_emit_binary(e, "Less", count_to(e, steps), unsqueeze(e, hr_pd_lengths(t, offsets), 1));
    return where(e, hr_pd_extend(t, is_real, hr_pd_rank(t, padded)), padded, filler);
}

static hr_value *sequence_pad(hr_pd_translation *t, hr_value *x) {
    hr_value *offsets = innermost(t), *lengths = hr_pd_lengths(t, offsets);
    int64_t fixed = hr_get_int(t->attrs, "padded_length", -1);
    hr_value *steps = fixed < 0 ? longest_length(t, offsets) : HR_INTS(t->e, fixed);

    hr_pd_set_lod(t, NULL);
    hr_pd_set_output(t, "Length", 0, lengths);
    return pad_with(t, x, offsets, steps, hr_pd_input(t, "PadValue"));
}

static hr_value *sequence_unpad(hr_pd_translation *t, hr_value *x) {
    hr_value *offsets = hr_pd_offsets_of_lengths(t, hr_pd_sizes(t, "Length"));
    hr_pd_set_lod(t, hr_pd_new_lod(t, offsets));
    return hr_pd_extend(t, hr_pd_from_steps(t, hr_pd_move_axis(t, x, 0, 1), offsets, NULL), 2);
}

/* The scores come with a LoD, or padded and with their lengths. */
static hr_value *crf_decoding(hr_pd_translation *t, hr_value *scores) {
    hr_emitter *e = t->e;
    if (hr_pd_input_vars(t, "Label").count)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "comparing with labels is not supported");
    hr_value *lengths = hr_pd_vector(t, "Length", HR_I64);
    hr_value *offsets = lengths ? hr_pd_offsets_of_lengths(t, lengths) : innermost(t);
    hr_value *rows =
        lengths ? hr_pd_from_steps(t, hr_pd_move_axis(t, scores, 0, 1), offsets, NULL) : scores;
    hr_value *path = hr_emit(e, "SequenceViterbi",
                             HR_IN(rows, offsets, hr_pd_input(t, "Transition")), HR_NO_ATTRS);
    return lengths ? pad_with(t, path, offsets, dim_of(e, scores, 1), hr_emit_int(e, 0))
                   : unsqueeze(e, path, 1);
}

static hr_value *sequence_reshape(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *width = HR_INTS(e, hr_get_int(t->attrs, "new_dim", 1));
    hr_value *elements = multiply(e, innermost(t), dim_of(e, x, 1));
    hr_pd_set_lod(t, hr_pd_new_lod(t, divide(e, elements, width)));
    return reshape(e, x, concat(e, 0, HR_IN(HR_INTS(e, -1), width)));
}

static hr_value *lod_reset(hr_pd_translation *t, hr_value *x) {
    if (hr_get_int(t->attrs, "append", 0))
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "appending a level of LoD is not supported");
    hr_pd_inherit_lod(t, "Y");
    hr_pd_set_lod(t, t->lod && t->lod->levels ? t->lod
                                              : hr_pd_new_lod(t, hr_pd_sizes(t, "Y|target_lod")));
    return x;
}

const hr_pd_rule hr_pd_sequence_rules[] = {
    {"sequence_pool", "", .translate = sequence_pool},
    {"sequence_conv", "", .translate = sequence_conv},
    {"sequence_softmax", "", .translate = sequence_softmax},
    {"sequence_reverse", "", "X", "Y", sequence_reverse},
    {"sequence_expand", "", .translate = sequence_expand},
    {"sequence_expand_as", "", .translate = sequence_expand_as},
    {"sequence_concat", "", .translate = sequence_concat},
    {"sequence_slice", "", .translate = sequence_slice},
    {"sequence_pad", "", .translate = sequence_pad},
    {"sequence_unpad", "", .translate = sequence_unpad},
    {"sequence_reshape", "", .translate = sequence_reshape},
    {"lod_reset", "", .translate = lod_reset},
    {"crf_decoding", "", "Emission", "ViterbiPath", crf_decoding},
    {0}};
