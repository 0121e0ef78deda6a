/* A plan: one segment of a program, bound to the shapes of what it imports. */
#ifndef HR_PLAN_PLAN_H
#define HR_PLAN_PLAN_H

#include "plan/growth.h"

typedef struct hr_bound_step {
    hr_binding binding;
    const hr_task *task;
    bool runs;  /* false for a view, an empty result, or work done while binding */
    bool grows; /* its result is a cache with spare room, which gets memory just before the step */
    struct hr_step_memory *memory;
    hr_binding *reference; /* in check mode: the same step on reference kernels */
    const char *refusal;   /* why its kernel declined this shape */
    size_t scratch_offset; /* in the arena; the reference's scratch follows the kernel's */
    uint64_t calls;        /* the profile */
    double seconds;
} hr_bound_step;

/* Where a slot's memory is: `offset` bytes into a table entry, if `entry` is one. */
enum { HR_IN_ARENA = -1, HR_IN_PLAN = -2 };

typedef struct hr_place {
    int entry;
    int root; /* the slot that this one is a view of, or itself */
    int64_t offset;
} hr_place;

typedef struct hr_bound_export {
    bool is_direct; /* a step writes the entry itself; otherwise it is copied after the last step */
    bool grows;
    uint64_t may_overwrite; /* bit i: the entry may be the very memory of entry i */
} hr_bound_export;

typedef struct hr_plan {
    const hr_segment *segment;
    hr_pool pool;
    hr_tensor *tensors;     /* by slot; they own nothing */
    hr_place *views;        /* by slot: as the steps leave it, before memory is planned */
    hr_place *places;       /* by slot */
    hr_slot_growth *growth; /* by slot */
    bool *has_changed;      /* by slot, while binding */
    hr_bound_export *exports;
    hr_bound_step *steps;
    int step_count;
    hr_bound_step **running; /* those that run */
    int running_count, reorder_count;
    int *table_slots; /* the slots that lie in table entries */
    int table_slot_count;
    size_t arena_bytes;
    void *arena;         /* that the tensors point into at present */
    hr_tensor workspace; /* of the dynamic step */
    bool is_whole;       /* the latest binding succeeded */
    bool may_grow;       /* caches may be left with spare room */
    /* Such a plan is bound again for new shapes, and holds their key itself. */
    bool updates_cache;
    int64_t *key;
    size_t key_size, key_capacity;
} hr_plan;

/* Binds for the tensors now in `table`. The payload of the item is the plan. */
hr_status hr_plan_bind(const hr_segment *segment, hr_tensor *const *table,
                       const hr_options *options, hr_cache *store, bool may_grow,
                       hr_cache_item *out_item);

/* Binds a plan for other tensors, and the same number of threads. After a failure it may only be
 * bound again or destroyed. */
hr_status hr_plan_bind_again(hr_plan *plan, hr_tensor *const *table, const hr_options *options,
                             hr_cache *store, bool may_grow);

/* Makes an imported slot stand for the tensor that is in its entry now. */
static inline void hr_plan_import(hr_tensor *slot, const hr_tensor *entry) {
    slot->data = entry->data;
    slot->lod = entry->lod;
    slot->items = entry->items;
    slot->item_count = entry->item_count;
}

#endif
