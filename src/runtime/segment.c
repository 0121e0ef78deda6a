#include "runtime/segment.h"

#include "base/counters.h"
#include "base/cpu.h"
#include "base/float_state.h"
#include "base/parallel.h"
#include "ops/shape/cache.h"
#include "runtime/check.h"
#include "runtime/placement.h"
#include "tensor/copy.h"
#include "tensor/growing.h"

/* The words at the start of a key, which do not depend on the tensors. */
enum { KEY_HEAD = 3 };

/* A cache cannot grow in memory that the caller has given. */
static bool may_grow(const hr_runner *runner, const hr_segment *segment) {
    for (size_t i = 0; runner->grows_caches && i < segment->export_count; i++) {
        const hr_tensor *entry = runner->variants->table[segment->exports[i].entry];
        if (hr_tensor_is_callers(entry) && entry->shape.rank == 4) return false;
    }
    return runner->grows_caches;
}

/* The key holds all that binding reads: types, shapes, and the data that decides shapes. */
static hr_status build_key(hr_runner *runner, const hr_segment *segment, bool grows,
                           size_t *out_size) {
    hr_executor *executor = runner->executor;
    size_t used = KEY_HEAD + 1;
    HR_TRY(hr_reserve(&executor->key, &executor->key_capacity, used, sizeof(int64_t)));
    executor->key[0] = (int64_t)runner->serial;
    executor->key[1] = (int64_t)(uintptr_t)segment;
    executor->key[2] = hr_thread_count();
    executor->key[KEY_HEAD] = grows;
    for (size_t i = 0; i < segment->import_count; i++) {
        if (segment->slots[segment->imports[i].slot].is_key)
            HR_TRY(hr_runner_close_gaps(runner, segment->imports[i].entry));
        const hr_tensor *tensor = runner->variants->table[segment->imports[i].entry];
        size_t bytes = segment->slots[segment->imports[i].slot].is_key && tensor->kind == HR_DENSE
                           ? hr_tensor_bytes(tensor)
                           : 0;
        size_t end = used + 1 + tensor->shape.rank + (bytes + 7) / 8;
        if (end > executor->key_capacity)
            HR_TRY(hr_reserve(&executor->key, &executor->key_capacity, end, sizeof(int64_t)));
        int64_t *key = executor->key;
        key[end - 1] = 0;
        key[used++] = tensor->kind | tensor->dtype << 8 | tensor->shape.rank << 16 |
                      hr_tensor_has_room(tensor) << 24;
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            key[used++] = tensor->shape.dims[axis];
        if (bytes) memcpy(key + used, tensor->data, bytes);
        used = end;
    }
    *out_size = used * sizeof(int64_t);
    return HR_OK;
}

typedef struct segment_run {
    hr_body_runner bodies; /* first, so that the callback finds the rest */
    hr_runner *runner;
    const hr_segment *segment;
    struct hr_segment_state *state;
    hr_tensor **table;
    bool may_grow;
} segment_run;

static hr_status make_plan(void *argument, hr_cache_item *out_item) {
    const segment_run *run = argument;
    HR_TRY(hr_plan_bind(run->segment, run->table, run->runner->unit->options,
                        run->runner->executor->store, run->may_grow, out_item));
    hr_status status = hr_executor_weigh_plan(out_item);
    if (status != HR_OK) out_item->destroy(out_item->payload);
    return status;
}

static hr_status keep_key(hr_plan *plan, const int64_t *key, size_t size) {
    HR_TRY(hr_reserve(&plan->key, &plan->key_capacity, size / sizeof *key, sizeof *key));
    memcpy(plan->key, key, size);
    plan->key_size = size;
    return HR_OK;
}

/* Lengths never come again, so a segment that updates a cache has one plan, which follows them. */
static hr_status follow_lengths(segment_run *run, size_t size) {
    hr_executor *executor = run->runner->executor;
    const size_t head = KEY_HEAD * sizeof(int64_t);
    if (!run->state->plan || !hr_cache_item_has_key(run->state->plan, executor->key, head))
        HR_TRY(hr_executor_change_plan(executor, head, make_plan, run, &run->state->plan));
    hr_plan *plan = run->state->plan->payload;
    if (plan->key_size == size && memcmp(plan->key, executor->key, size) == 0) return HR_OK;
    plan->key_size = 0;
    HR_TRY(hr_plan_bind_again(plan, run->table, run->runner->unit->options, executor->store,
                              run->may_grow));
    return keep_key(plan, executor->key, size);
}

static hr_status choose_plan(segment_run *run) {
    hr_executor *executor = run->runner->executor;
    const hr_cache_item *before = run->state->plan;
    const bool updates_cache = before ? ((const hr_plan *)before->payload)->updates_cache
                                      : hr_segment_updates_cache(run->segment);
    size_t size;
    run->may_grow = updates_cache && may_grow(run->runner, run->segment);
    HR_TRY(build_key(run->runner, run->segment, run->may_grow, &size));
    if (updates_cache) return follow_lengths(run, size);
    if (before && hr_cache_item_has_key(before, executor->key, size)) return HR_OK;
    return hr_executor_change_plan(executor, size, make_plan, run, &run->state->plan);
}

static hr_status point_into_arena(hr_executor *executor, int depth, hr_plan *plan) {
    if ((size_t)depth >= executor->arena_count || !executor->arenas[depth].memory ||
        executor->arenas[depth].size < plan->arena_bytes)
        HR_TRY(hr_executor_grow_arena(executor, depth, plan->arena_bytes));
    char *arena = executor->arenas[depth].memory;
    if (plan->arena == arena) return HR_OK;
    plan->arena = arena;
    for (size_t slot = 0; slot < plan->segment->slot_count; slot++)
        if (plan->places[slot].entry == HR_IN_ARENA)
            plan->tensors[slot].data = arena + plan->places[slot].offset;
    for (int i = 0; i < plan->running_count; i++) {
        hr_bound_step *step = plan->running[i];
        step->binding.scratch = arena + step->scratch_offset;
        if (step->reference)
            step->reference->scratch =
                arena + step->scratch_offset + hr_align(step->binding.scratch_bytes);
    }
    return HR_OK;
}

static hr_status run_body(hr_body_runner *self, const hr_node *node, const char *attribute,
                          const hr_tensor *const *inputs, hr_tensor *const *outputs) {
    const segment_run *run = (const segment_run *)self;
    hr_unit *const *units = run->segment->last->bodies;
    int index = strcmp(units[0]->name, attribute) == 0 ? 0 : 1;
    hr_runner **body = &run->state->bodies[index];
    if (!*body) {
        if (run->runner->depth == HR_DEEPEST_BODY)
            return hr_fail(HR_UNSUPPORTED, "subgraphs nest more than %d deep", HR_DEEPEST_BODY);
        HR_TRY(hr_runner_create(run->runner->executor, units[index], body));
        (*body)->depth = run->runner->depth + 1;
    }
    /* A branch's results go straight on; a loop's kernel would read them. */
    (*body)->grows_caches = run->runner->grows_caches && hr_node_is(node, "If");
    hr_executor *executor = run->runner->executor;
    size_t taken = executor->bytes_taken;
    hr_status status = hr_runner_run_body(*body, inputs, outputs);
    executor->bytes_taken = taken; /* the next pass uses the same memory */
    return status;
}

static size_t bytes_of(const hr_tensor *tensor) {
    size_t bytes = tensor->kind == HR_DENSE ? hr_tensor_bytes(tensor) : 0;
    for (size_t i = 0; i < tensor->item_count; i++) bytes += bytes_of(tensor->items[i]);
    return bytes;
}

static hr_status take_memory(const hr_runner *runner, size_t bytes) {
    hr_executor *executor = runner->executor;
    int64_t option = runner->unit->options->run_bytes;
    size_t limit = option ? (size_t)option : executor->machine_bytes;
    if (__builtin_add_overflow(executor->bytes_taken, bytes, &executor->bytes_taken))
        executor->bytes_taken = SIZE_MAX;
    if (executor->bytes_taken <= limit) return HR_OK;
    return hr_fail(HR_NO_MEMORY, "the run needs at least %zu bytes of working memory; %s %zu",
                   executor->bytes_taken,
                   option ? "the option run_bytes allows" : "this machine has", limit);
}

static hr_status point_into_table(segment_run *run, hr_plan *plan) {
    const hr_segment *segment = run->segment;
    hr_bound_step *dynamic = segment->last && hr_task_is_dynamic(segment->last)
                                 ? plan->running[plan->running_count - 1]
                                 : NULL;
    /* The dynamic step's outputs are the newest slots. */
    int first_dynamic = dynamic ? segment->last->port_slots[segment->last->step.input_count]
                                : (int)segment->slot_count;
    for (size_t i = 0; i < segment->export_count; i++) {
        hr_link link = segment->exports[i];
        if (dynamic && link.slot >= first_dynamic)
            ((hr_tensor **)dynamic->binding.calls[0].out)[link.slot - first_dynamic] =
                run->table[link.entry];
        else if (plan->tensors[link.slot].kind == HR_DENSE) {
            HR_TRY(take_memory(run->runner, hr_tensor_bytes(&plan->tensors[link.slot])));
            if (plan->exports[i].grows) continue;
            if (!run->runner->depth)
                HR_TRY(hr_place_output(run->table[link.entry], &plan->tensors[link.slot]));
            HR_TRY(hr_tensor_resize_like(run->table[link.entry], &plan->tensors[link.slot]));
        }
    }
    if (dynamic) dynamic->binding.calls[0].bodies = &run->bodies;
    for (size_t i = 0; i < segment->import_count; i++) {
        const hr_link link = segment->imports[i];
        if (!hr_tensor_has_room(&plan->tensors[link.slot]))
            HR_TRY(hr_runner_close_gaps(run->runner, link.entry));
    }
    for (int i = 0; i < plan->table_slot_count; i++) {
        int slot = plan->table_slots[i];
        hr_place place = plan->places[slot];
        if (slot >= first_dynamic) break;
        if (segment->slots[slot].kind == HR_SLOT_IMPORTED)
            hr_plan_import(&plan->tensors[slot], run->table[place.entry]);
        else if (run->table[place.entry]->data)
            plan->tensors[slot].data = (char *)run->table[place.entry]->data + place.offset;
    }
    return HR_OK;
}

/* Only now is it known whether the step appends to its past, or writes into it. */
static hr_status grow_cache(const segment_run *run, hr_plan *plan, const hr_bound_step *step) {
    const hr_call *call = &step->binding.calls[0];
    const hr_executor *executor = run->runner->executor;
    const int entry = plan->places[step->task->port_slots[step->task->step.input_count]].entry;
    HR_TRY(hr_tensor_grow(run->table[entry], call->out[0],
                          hr_cache_only_appends(call) ? call->in[HR_CACHE_PAST] : NULL,
                          executor->spares, executor->store));
    for (int i = 0; i < plan->table_slot_count; i++) {
        const int slot = plan->table_slots[i];
        if (plan->places[slot].entry == entry)
            plan->tensors[slot].data = (char *)run->table[entry]->data + plan->places[slot].offset;
    }
    return HR_OK;
}

static hr_status run_watched(hr_bound_step *step, bool is_timed) {
    if (step->reference) HR_TRY(hr_check_before(step));
    double start = is_timed ? hr_seconds() : 0;
    HR_TRY(step->binding.kernel->run(&step->binding));
    if (is_timed) {
        step->seconds += hr_seconds() - start;
        step->calls++;
    }
    return step->reference ? hr_check_after(step) : HR_OK;
}

static hr_status check_cancelled(const hr_executor *executor) {
    if (!atomic_load_explicit(&executor->is_cancelled, memory_order_relaxed)) return HR_OK;
    return hr_fail(HR_CANCELLED, "the run was cancelled");
}

static hr_status run_segment(segment_run *run) {
    const hr_runner *runner = run->runner;
    const hr_options *options = runner->unit->options;
    HR_TRY(choose_plan(run));
    hr_plan *plan = run->state->plan->payload;
    size_t taken = runner->executor->bytes_taken;
    HR_TRY(take_memory(runner, plan->arena_bytes));
    HR_TRY(point_into_arena(runner->executor, runner->depth, plan));
    HR_TRY(point_into_table(run, plan));
    bool flushes = false; /* as between all segments */
    for (int i = 0; i < plan->running_count; i++) {
        hr_bound_step *step = plan->running[i];
        HR_TRY(check_cancelled(runner->executor));
        if (step->grows) HR_TRY(grow_cache(run, plan, step));
        if (flushes != step->task->step.flushes_denormals) hr_flush_denormals(flushes = !flushes);
        HR_TRY(options->profile || options->check ? run_watched(step, options->profile)
                                                  : step->binding.kernel->run(&step->binding));
    }
    if (flushes) hr_flush_denormals(false);
    for (size_t i = 0; i < run->segment->export_count; i++) {
        if (plan->exports[i].is_direct) continue;
        hr_tensor *entry = run->table[run->segment->exports[i].entry];
        const hr_tensor *result = &plan->tensors[run->segment->exports[i].slot];
        if (result->kind == HR_DENSE)
            hr_tensor_copy(entry, result);
        else
            HR_TRY(hr_tensor_assign(entry, result));
        hr_tensor_share_lod(entry, result->lod);
    }
    hr_counter_add(HR_COUNTER_STEPS_RUN, plan->running_count);
    if (plan->reorder_count) hr_counter_add(HR_COUNTER_REORDERS_RUN, plan->reorder_count);
    /* The arena is free again, and the sizes that depend on data are now known. */
    runner->executor->bytes_taken = taken;
    /* Adding up a sequence on every trip of a loop is quadratic, so only a set limit asks for it.
     */
    const bool counts_sequences = runner->depth == 0 || options->run_bytes;
    for (size_t i = 0; i < run->segment->export_count; i++) {
        const hr_tensor *entry = run->table[run->segment->exports[i].entry];
        if (counts_sequences || entry->kind != HR_ARRAY)
            HR_TRY(take_memory(runner, bytes_of(entry)));
    }
    return HR_OK;
}

static segment_run start_segment(hr_runner *runner, size_t index) {
    const hr_variant *variant = runner->variants;
    return (segment_run){{run_body},
                         runner,
                         &variant->program->segments[index],
                         &variant->segments[index],
                         variant->table};
}

hr_status hr_choose_plan(hr_runner *runner, size_t index) {
    segment_run run = start_segment(runner, index);
    return choose_plan(&run);
}

hr_status hr_run_segments(hr_runner *runner) {
    runner->last_run = runner->executor->run_count;
    HR_TRY(check_cancelled(runner->executor));
    for (size_t i = 0; i < runner->variants->program->segment_count; i++) {
        segment_run run = start_segment(runner, i);
        HR_TRY(run_segment(&run));
    }
    return HR_OK;
}
