/* What one caller keeps from run to run, and how much of it. */
#include "runtime/executor.h"

#include <stdlib.h>

#include "base/machine.h"
#include "base/map.h"

/* A run at a new shape adds 2 to the churn, and one at a recent shape takes 1 away. Above
 * this, shapes come again too seldom for their plans to be worth the memory. */
enum { HIGH_CHURN = 2 * HR_RECENT_SHAPES, LEAST_PLAN_BUDGET = 2 << 20 };

hr_status hr_executor_init(hr_executor *executor, hr_cache *store, size_t plan_budget) {
    *executor = (hr_executor){.store = store, .machine_bytes = hr_machine_bytes()};
    return hr_cache_create(plan_budget, false, &executor->plans);
}

static void free_arenas(hr_executor *executor) {
    for (size_t i = 0; i < executor->arena_count; i++)
        hr_free_pages(executor->arenas[i].memory, executor->arenas[i].size);
    hr_free(executor->arenas);
    executor->arenas = NULL;
    executor->arena_count = 0;
}

void hr_executor_trim(hr_executor *executor) {
    hr_cache_trim(executor->plans, 0);
    free_arenas(executor);
}

void hr_executor_clear(hr_executor *executor) {
    hr_cache_destroy(executor->plans);
    free_arenas(executor);
    hr_free(executor->key);
}

hr_status hr_executor_grow_arena(hr_executor *executor, int depth, size_t bytes) {
    HR_TRY(hr_reserve(&executor->arenas, &executor->arena_count, (size_t)depth + 1,
                      sizeof *executor->arenas));
    hr_arena *arena = &executor->arenas[depth];
    /* Room to spare costs nothing until it is touched, and saves growing at every new token. */
    size_t size = bytes + (arena->memory ? bytes / 4 : 0);
    hr_free_pages(arena->memory, arena->size);
    *arena = (hr_arena){hr_alloc_aligned(size), size};
    if (!arena->memory && size > bytes) *arena = (hr_arena){hr_alloc_aligned(bytes), bytes};
    if (arena->memory) return HR_OK;
    arena->size = 0;
    return hr_fail_in(HR_NO_MEMORY, "the working memory of the run");
}

static int compare_addresses(const void *a, const void *b) {
    uintptr_t left = (uintptr_t) * (const hr_cache_item *const *)a,
              right = (uintptr_t) * (const hr_cache_item *const *)b;
    return (left > right) - (left < right);
}

hr_status hr_executor_weigh_plan(hr_cache_item *item) {
    const hr_plan *plan = item->payload;
    size_t count = 0;
    for (int i = 0; i < plan->step_count; i++)
        for (const hr_held *held = plan->steps[i].binding.held; held; held = held->next) count++;
    if (!count) return HR_OK;
    const hr_cache_item **items = hr_alloc(count, sizeof(hr_cache_item *));
    if (!items) return HR_NO_MEMORY;
    count = 0;
    for (int i = 0; i < plan->step_count; i++)
        for (const hr_held *held = plan->steps[i].binding.held; held; held = held->next)
            items[count++] = held->item;
    qsort(items, count, sizeof(hr_cache_item *), compare_addresses); /* layers share items */
    for (size_t i = 0; i < count; i++)
        if (i == 0 || items[i] != items[i - 1])
            *(items[i]->is_lasting ? &item->borrowed_bytes : &item->bytes) += items[i]->bytes;
    hr_free(items);
    return HR_OK;
}

void hr_executor_let_go(hr_executor *executor, const hr_cache_item *plan) {
    if (plan) executor->packed_in_use -= plan->borrowed_bytes;
    hr_cache_release(plan);
}

/* Packed weights that only idle plans hold count against the store's budget like idle ones. */
static void keep_store_within_budget(const hr_executor *executor) {
    size_t budget = hr_cache_budget(executor->store), surplus;
    do {
        size_t held = hr_cache_lasting_bytes_held(executor->store);
        surplus = held > executor->packed_in_use ? held - executor->packed_in_use : 0;
    } while (surplus > budget && hr_cache_evict_oldest(executor->plans));
    if (surplus) hr_cache_trim(executor->store, surplus < budget ? budget - surplus : 0);
}

/* Once in a run, notes whether its shapes are among the latest. */
static void note_shapes(hr_executor *executor, size_t key_size) {
    if (executor->last_noted_run == executor->run_count) return;
    executor->last_noted_run = executor->run_count;
    uint64_t hash = hr_hash(0, executor->key, key_size);
    bool is_recent = false;
    for (int i = 0; i < HR_RECENT_SHAPES; i++) is_recent |= executor->recent_shapes[i] == hash;
    if (is_recent) {
        executor->shape_churn -= executor->shape_churn > 0;
        return;
    }
    executor->recent_shapes[executor->new_shape_count++ % HR_RECENT_SHAPES] = hash;
    if (executor->shape_churn < 2 * HIGH_CHURN) executor->shape_churn += 2;
}

/* Keeps only as many plans as are small beside the memory that a run needs in any case. */
static void shed_plans(const hr_executor *executor) {
    size_t needed = executor->packed_in_use + (executor->arenas ? executor->arenas[0].size : 0);
    hr_cache_trim(executor->plans, LEAST_PLAN_BUDGET + needed / 16);
    hr_cache_trim_passing(executor->store);
}

hr_status hr_executor_change_plan(hr_executor *executor, size_t key_size, hr_cache_maker *make,
                                  void *argument, const hr_cache_item **plan) {
    const hr_cache_item *before = *plan;
    HR_TRY(hr_cache_acquire(executor->plans, executor->key, key_size, make, argument, plan));
    executor->packed_in_use += (*plan)->borrowed_bytes;
    if (!before) return HR_OK;
    hr_executor_let_go(executor, before);
    bool was_low = executor->shape_churn <= HIGH_CHURN;
    if (executor->adapts_budget) note_shapes(executor, key_size);
    if (executor->shape_churn > HIGH_CHURN) {
        shed_plans(executor);
        if (was_low) hr_return_free_memory();
    }
    keep_store_within_budget(executor);
    return HR_OK;
}
