/* The LoD of variables, which is followed here and becomes plain vectors of offsets. */
#include "formats/paddle/translation.h"

void hr_pd_inherit_lod(hr_pd_translation *t, const char *key) {
    hr_pd_vars vars = hr_pd_input_vars(t, key);
    const hr_pd_var *source = vars.count ? vars.items[0] : NULL;
    bool has_rows = source && source->value && source->value->tensor.shape.rank > 0;
    t->lod = has_rows ? source->lod : NULL;
    t->lod_fits = has_rows && source->lod_fits;
    t->rows = has_rows ? source->value->tensor.shape.dims[0] : HR_UNKNOWN;
}

void hr_pd_set_lod(hr_pd_translation *t, hr_pd_lod *lod) {
    t->lod = lod;
    t->sets_lod = true;
}

hr_pd_lod *hr_pd_new_lod(hr_pd_translation *t, hr_value *offsets) {
    hr_pd_lod *lod =
        hr_pool_copy(&t->program->pool, &(hr_pd_lod){NULL, 1, {offsets}}, 1, sizeof *lod);
    if (!lod) hr_emit_failure(t->e, HR_NO_MEMORY);
    return lod;
}

hr_value *hr_pd_offsets(hr_pd_translation *t, hr_pd_lod *lod, int depth) {
    /* Early programs do not declare that a feed has a LoD. */
    if (lod && lod->feed && !lod->levels) lod->levels = lod->feed->lod_levels = 1;
    if (!lod || depth < 0 || depth >= lod->levels)
        return HR_REFUSE(t->e, HR_INVALID, "its input has %d levels of LoD, which is too few",
                         lod ? lod->levels : 0);
    if (lod->feed && !lod->offsets[depth])
        lod->offsets[depth] = hr_emit(t->e, "LodOffsets", HR_IN(lod->feed->value),
                                      HR_ATTRS(hr_int("level", -1 - depth)));
    return lod->offsets[depth];
}

hr_value *hr_pd_row_owners(hr_pd_translation *t, hr_value *x, hr_value *offsets) {
    return hr_emit_binary(t->e, "SequenceIndex", offsets, x);
}

hr_value *hr_pd_lengths(hr_pd_translation *t, hr_value *offsets) {
    return subtract(t->e, slice(t->e, offsets, 0, 1, INT64_MAX), slice(t->e, offsets, 0, 0, -1));
}

hr_value *hr_pd_offsets_of_lengths(hr_pd_translation *t, hr_value *lengths) {
    hr_emitter *e = t->e;
    hr_value *steps = concat(e, 0, HR_IN(HR_INTS(e, 0), hr_emit_cast(e, lengths, HR_I64)));
    return hr_emit_binary(e, "CumSum", steps, hr_emit_int(e, 0));
}
