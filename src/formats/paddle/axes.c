/* Axes. Paddle declares every rank, so these are settled as the program is read. */
#include "formats/paddle/translation.h"

int hr_pd_rank(hr_pd_translation *t, const hr_value *x) {
    if (x->tensor.shape.rank >= 0) return x->tensor.shape.rank;
    HR_REFUSE(t->e, HR_UNSUPPORTED, "the rank of '%s' is not known before a run", x->name);
    return 0;
}

int hr_pd_axis(hr_pd_translation *t, int64_t axis, int rank) {
    int resolved = 0;
    if (t->e->status == HR_OK) t->e->status = hr_resolve_axis(axis, rank, &resolved);
    return t->e->status == HR_OK ? resolved : 0;
}

hr_value *hr_pd_extend(hr_pd_translation *t, hr_value *x, int rank) {
    int64_t axes[HR_MAX_RANK];
    int count = 0;
    for (int axis = hr_pd_rank(t, x); axis < rank && axis < HR_MAX_RANK; axis++)
        axes[count++] = axis;
    return count ? hr_emit_binary(t->e, "Unsqueeze", x, hr_emit_ints(t->e, axes, count)) : x;
}

hr_value *hr_pd_move_axis(hr_pd_translation *t, hr_value *x, int from, int to) {
    int rank = hr_pd_rank(t, x);
    from = hr_pd_axis(t, from, rank);
    to = hr_pd_axis(t, to, rank);
    int64_t order[HR_MAX_RANK];
    for (int axis = 0, other = 0; axis < rank; axis++) {
        other += other == from;
        order[axis] = axis == to ? from : other++;
    }
    return from == to ? x : permute(t->e, x, order, rank);
}

bool hr_pd_is_channels_last(const hr_pd_translation *t) {
    const char *format = hr_get_text(t->attrs, "data_layout|data_format", "");
    return strlen(format) > 2 && format[strlen(format) - 1] == 'C';
}

hr_value *hr_pd_channels_first(hr_pd_translation *t, hr_value *x) {
    return hr_pd_is_channels_last(t) ? hr_pd_move_axis(t, x, -1, 1) : x;
}

hr_value *hr_pd_channels_back(hr_pd_translation *t, hr_value *y) {
    return hr_pd_is_channels_last(t) ? hr_pd_move_axis(t, y, 1, -1) : y;
}
