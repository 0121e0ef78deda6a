/* The outputs are handled in tiles of neighbours. Where tiles are too few to share out, the terms
 * are cut into parts as well. Short stretches are summed in the element type, which vectorises, and
 * their totals in 64 bits, which keeps a sum of millions accurate. */
#include "ops/math/reduction.h"

#include <tgmath.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/typed.h"

enum {
    WIDEST_TILE = 512,
    LANES = 16,        /* independent totals along a contiguous run */
    STRETCH = 64,      /* terms that one total takes before it is widened */
    ENOUGH_ITEMS = 32, /* to keep many threads busy */
    SMALLEST_PART = 16384
};

/* Axes of the input, with neighbours merged. There is at least one. */
typedef struct axis_group {
    int rank;
    int64_t dims[HR_MAX_RANK], strides[HR_MAX_RANK];
    int64_t count;
} axis_group;

typedef struct reduction {
    hr_reducer reducer;
    const hr_tensor *x;
    void *out;
    void *partials; /* [part][output], 64 bits each */
    axis_group kept, reduced;
    int64_t tile_width, tiles_per_row, tiles, parts;
} reduction;

/* `length` terms, `step` apart, for each of `width` outputs, `spacing` apart. One of the two
 * distances is 1, unless it does not matter. */
typedef struct block {
    int64_t offset, width, spacing, length, step;
} block;

static axis_group group_axes(const hr_shape *shape, uint32_t axes) {
    axis_group group = {.dims = {1}, .count = 1};
    bool follows_member = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size == 1) continue;
        bool is_member = axes >> axis & 1;
        if (is_member) {
            if (!follows_member) group.dims[group.rank++] = 1;
            group.dims[group.rank - 1] *= size;
            group.strides[group.rank - 1] = hr_shape_product(shape, axis + 1, shape->rank);
            group.count *= size;
        }
        follows_member = is_member;
    }
    if (group.rank == 0) group.rank = 1;
    return group;
}

static int64_t last_size(const axis_group *group) {
    return group->dims[group->rank - 1];
}

static int64_t last_stride(const axis_group *group) {
    return group->strides[group->rank - 1];
}

static int64_t offset_of(const axis_group *group, int64_t index) {
    int64_t offset = 0;
    for (int axis = group->rank - 1; axis > 0; axis--) {
        offset += index % group->dims[axis] * group->strides[axis];
        index /= group->dims[axis];
    }
    return offset + index * group->strides[0];
}

static reduction plan_reduction(const hr_shape *shape, uint32_t axes) {
    reduction plan = {
        .kept = group_axes(shape, ~axes), .reduced = group_axes(shape, axes), .parts = 1};
    if (plan.kept.count == 0) return plan;
    int64_t terms = plan.reduced.count, width = WIDEST_TILE;
    if (last_stride(&plan.reduced) == 1)
        width = hr_clamp(SMALLEST_PART / 4 / hr_max(terms, 1), 1, WIDEST_TILE);
    plan.tiles_per_row = hr_ceil_div(last_size(&plan.kept), width);
    plan.tile_width = hr_min(width, last_size(&plan.kept));
    plan.tiles = plan.kept.count / last_size(&plan.kept) * plan.tiles_per_row;
    plan.parts =
        hr_clamp(terms * plan.tile_width / SMALLEST_PART, 1, hr_ceil_div(ENOUGH_ITEMS, plan.tiles));
    return plan;
}

/* The outputs [first, first + width), and the terms [begin, end) of each. */
typedef struct work_item {
    int64_t first, width, part, begin, end;
} work_item;

static work_item item_at(const reduction *plan, int64_t index) {
    int64_t tile = index % plan->tiles, part = index / plan->tiles, terms = plan->reduced.count;
    int64_t row_length = last_size(&plan->kept),
            column = tile % plan->tiles_per_row * plan->tile_width;
    return (work_item){tile / plan->tiles_per_row * row_length + column,
                       hr_min(plan->tile_width, row_length - column), part,
                       terms * part / plan->parts, terms * (part + 1) / plan->parts};
}

/* The longest evenly spaced block of an item that starts at `term`. */
static block block_at(const reduction *plan, const work_item *item, int64_t term) {
    int64_t run = last_size(&plan->reduced);
    return (block){offset_of(&plan->kept, item->first) + offset_of(&plan->reduced, term),
                   item->width, last_stride(&plan->kept),
                   hr_min(run - term % run, item->end - term), last_stride(&plan->reduced)};
}

#define TEMPLATE "ops/math/reduction.inc"
#include "ops/common/each_type.inc"

size_t hr_reduce_scratch_bytes(const hr_shape *shape, uint32_t axes) {
    if (!hr_shape_is_known(shape)) return 0;
    reduction plan = plan_reduction(shape, axes);
    return plan.parts > 1 ? plan.parts * plan.kept.count * sizeof(uint64_t) : 0;
}

void hr_reduce(hr_reducer reducer, const hr_tensor *x, uint32_t axes, void *out, void *scratch) {
    static void (*const by_type[])(reduction *) = HR_BY_TYPE(reduce);
    reduction plan = plan_reduction(&x->shape, axes);
    if (plan.reduced.count == 1) {
        hr_convert_parallel(out, x->dtype, x->data, x->dtype, plan.kept.count);
        return;
    }
    plan.reducer = reducer;
    plan.x = x;
    plan.out = out;
    plan.partials = scratch;
    by_type[x->dtype](&plan);
}

hr_shape hr_reduced_shape(const hr_shape *shape, uint32_t axes, bool keeps_dims) {
    hr_shape left = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!(axes >> axis & 1))
            left.dims[left.rank++] = shape->dims[axis];
        else if (keeps_dims)
            left.dims[left.rank++] = 1;
    }
    return left;
}
