/* A plan is bound by steps, and may be bound again: then only the steps whose operands have changed
 * are. A decoder meets a new length with every token, and most of its steps do not see it. */
#include "plan/plan.h"

#include "base/counters.h"
#include "plan/arena.h"
#include "plan/step.h"
#include "tensor/growing.h"

/* The memory of the steps that were bound together. */
typedef struct hr_step_memory {
    hr_pool pool;
    int references;
} step_memory;

static void release_memory(step_memory *memory) {
    if (!memory || --memory->references) return;
    hr_pool_free(&memory->pool);
    hr_free(memory);
}

static void release_step(hr_bound_step *bound) {
    hr_binding_release(&bound->binding);
    if (bound->reference) hr_binding_release(bound->reference);
    release_memory(bound->memory);
}

static void destroy_plan(void *payload) {
    hr_plan *plan = payload;
    for (int i = 0; i < plan->step_count; i++) release_step(&plan->steps[i]);
    hr_tensor_clear(&plan->workspace);
    hr_pool_free(&plan->pool);
    hr_free(plan->key);
    hr_free(plan);
}

static hr_place own_place(const hr_segment *segment, int slot) {
    return (hr_place){segment->slots[slot].kind == HR_SLOT_COMPUTED ? HR_IN_ARENA : HR_IN_PLAN,
                      slot};
}

static void describe_constants(hr_plan *plan) {
    const hr_segment *segment = plan->segment;
    for (size_t i = 0; i < segment->slot_count; i++) {
        const hr_slot *slot = &segment->slots[i];
        plan->views[i] = own_place(segment, (int)i);
        if (slot->kind == HR_SLOT_CONSTANT)
            plan->tensors[i] =
                hr_tensor_borrow(slot->constant ? slot->constant : &slot->value->tensor);
        if (slot->constant) hr_tensor_set_format(&plan->tensors[i], slot->format);
    }
}

static bool is_described_alike(const hr_tensor *a, const hr_tensor *b) {
    return a->dtype == b->dtype && a->kind == b->kind && hr_shape_equal(&a->shape, &b->shape) &&
           memcmp(a->strides, b->strides, (size_t)a->shape.rank * sizeof(int64_t)) == 0;
}

static void describe_imports(hr_plan *plan, hr_tensor *const *table) {
    const hr_segment *segment = plan->segment;
    for (size_t i = 0; i < segment->import_count; i++) {
        const hr_link link = segment->imports[i];
        const hr_slot *slot = &segment->slots[link.slot];
        const hr_slot_growth *growth = &plan->growth[link.slot];
        const hr_tensor *entry = table[link.entry];
        hr_tensor tensor = {.dtype = entry->dtype, .kind = entry->kind, .shape = entry->shape};
        hr_tensor_set_format(&tensor, slot->format);
        if (!growth->needs_dense && !growth->export_count && hr_tensor_has_room(entry))
            hr_tensor_leave_room(&tensor);
        if (slot->is_key) hr_plan_import(&tensor, entry);
        plan->has_changed[link.slot] =
            slot->is_key || !is_described_alike(&tensor, &plan->tensors[link.slot]);
        plan->tensors[link.slot] = tensor;
        plan->views[link.slot].entry = link.entry;
    }
}

static bool reads_changed_slot(const hr_plan *plan, const hr_task *task) {
    const int *slots = task->operand_slots;
    for (int i = 0; i < task->step.input_count; i++)
        if (plan->has_changed[task->port_slots[i]]) return true;
    for (int n = 0; n < task->step.node_count; n++) {
        const hr_node *node = task->step.nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (slots[i] != HR_NO_SLOT && plan->has_changed[slots[i]]) return true;
        slots += node->input_count + node->output_count;
    }
    return false;
}

/* The old binding lasts until the new one holds the packed weights that they share. */
static hr_status replace_binding(const hr_binder *b, step_memory *memory, hr_bound_step *bound) {
    hr_plan *plan = b->plan;
    const hr_step *step = &bound->task->step;
    const int *outputs = bound->task->port_slots + step->input_count;
    const hr_tensor before = plan->tensors[outputs[0]];
    const bool was_own = plan->views[outputs[0]].root == outputs[0];
    for (int i = 0; i < step->output_count; i++) {
        plan->views[outputs[i]] = own_place(plan->segment, outputs[i]);
        plan->tensors[outputs[i]] = (hr_tensor){0};
        plan->has_changed[outputs[i]] = true;
    }
    hr_bound_step old = *bound;
    *bound = (hr_bound_step){
        .task = old.task, .memory = memory, .calls = old.calls, .seconds = old.seconds};
    memory->references++;
    const hr_status status = hr_bind_step(b, bound);
    release_step(&old);
    plan->has_changed[outputs[0]] = !was_own || plan->views[outputs[0]].root != outputs[0] ||
                                    bound->task->runs_at_bind ||
                                    !is_described_alike(&before, &plan->tensors[outputs[0]]);
    return status;
}

static hr_status bind_steps(const hr_binder *b, step_memory *memory, bool binds_all) {
    hr_plan *plan = b->plan;
    plan->running_count = plan->reorder_count = 0;
    for (int i = 0; i < plan->step_count; i++) {
        hr_bound_step *bound = &plan->steps[i];
        if (binds_all || reads_changed_slot(plan, bound->task))
            HR_TRY(replace_binding(b, memory, bound));
        if (!bound->runs) continue;
        plan->running[plan->running_count++] = bound;
        plan->reorder_count += bound->task->step.node_count == 0;
    }
    return hr_plan_memory(plan);
}

hr_status hr_plan_bind_again(hr_plan *plan, hr_tensor *const *table, const hr_options *options,
                             hr_cache *store, bool may_grow) {
    step_memory *memory = hr_alloc(1, sizeof *memory);
    if (!memory) return HR_NO_MEMORY;
    memory->references = 1;
    const bool binds_all = !plan->is_whole || plan->may_grow != may_grow;
    plan->may_grow = may_grow;
    plan->arena = NULL;
    for (size_t slot = 0; slot < plan->segment->slot_count; slot++) {
        plan->has_changed[slot] = false;
        if (plan->views[slot].entry != HR_IN_PLAN) plan->tensors[slot].data = NULL;
    }
    describe_imports(plan, table);
    const hr_status status =
        bind_steps(&(hr_binder){plan, options, store, &memory->pool}, memory, binds_all);
    plan->is_whole = status == HR_OK;
    release_memory(memory);
    return status;
}

static hr_status make_room(hr_plan *plan) {
    const hr_segment *segment = plan->segment;
    hr_pool *pool = &plan->pool;
    const size_t slots = segment->slot_count;
    plan->tensors = hr_pool_alloc(pool, slots, sizeof *plan->tensors);
    plan->views = hr_pool_alloc(pool, slots, sizeof *plan->views);
    plan->places = hr_pool_alloc(pool, slots, sizeof *plan->places);
    plan->growth = hr_pool_alloc(pool, slots, sizeof *plan->growth);
    plan->has_changed = hr_pool_alloc(pool, slots, sizeof(bool));
    plan->table_slots = hr_pool_alloc(pool, slots, sizeof(int));
    plan->exports = hr_pool_alloc(pool, segment->export_count, sizeof *plan->exports);
    plan->steps = hr_pool_alloc(pool, segment->task_count, sizeof *plan->steps);
    plan->running = hr_pool_alloc(pool, segment->task_count, sizeof(hr_bound_step *));
    if (!plan->tensors || !plan->views || !plan->places || !plan->growth || !plan->has_changed ||
        !plan->table_slots || !plan->exports || !plan->steps || !plan->running)
        return HR_NO_MEMORY;
    for (const hr_task *task = segment->first; task; task = task->next)
        plan->steps[plan->step_count++].task = task;
    hr_survey_growth(segment, plan->growth);
    describe_constants(plan);
    return HR_OK;
}

hr_status hr_plan_bind(const hr_segment *segment, hr_tensor *const *table,
                       const hr_options *options, hr_cache *store, bool may_grow,
                       hr_cache_item *out_item) {
    hr_plan *plan = hr_alloc(1, sizeof *plan);
    if (!plan) return HR_NO_MEMORY;
    plan->segment = segment;
    plan->updates_cache = hr_segment_updates_cache(segment);
    hr_status status = make_room(plan);
    if (status == HR_OK) status = hr_plan_bind_again(plan, table, options, store, may_grow);
    if (status != HR_OK) {
        destroy_plan(plan);
        return status;
    }
    size_t bytes = sizeof *plan + plan->pool.bytes +
                   (plan->step_count ? plan->steps[0].memory->pool.bytes : 0);
    for (int i = 0; i < plan->step_count; i++) bytes += plan->steps[i].binding.held_bytes;
    *out_item = (hr_cache_item){plan, bytes, destroy_plan};
    hr_counter_add(HR_COUNTER_PLANS_BOUND, 1);
    return HR_OK;
}
