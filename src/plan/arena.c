#include "plan/arena.h"

/* Each placement searches the holes, so their number is bounded to keep planning linear. */
enum { MOST_HOLES = 512 };

typedef struct range {
    size_t offset, size;
} range;

/* The memory of a slot that is no view. Times count the steps that run. */
typedef struct block {
    int written_at, last_read_at;
    range held; /* of the arena; empty once given back or handed on */
} block;

typedef struct planner {
    hr_plan *plan;
    block *blocks; /* by slot */
    range *holes;  /* in order, and never adjacent */
    size_t hole_count;
} planner;

static void remove_hole(planner *p, size_t index) {
    p->hole_count--;
    memmove(&p->holes[index], &p->holes[index + 1], (p->hole_count - index) * sizeof(range));
}

/* The smallest hole that fits, or else the end of the arena. */
static range take(planner *p, size_t bytes) {
    range taken = {0, hr_align(bytes)};
    if (!bytes) return taken;
    size_t best = p->hole_count;
    for (size_t i = 0; i < p->hole_count; i++)
        if (p->holes[i].size >= taken.size &&
            (best == p->hole_count || p->holes[i].size < p->holes[best].size))
            best = i;
    if (best < p->hole_count) {
        taken.offset = p->holes[best].offset;
        p->holes[best] = (range){taken.offset + taken.size, p->holes[best].size - taken.size};
        if (!p->holes[best].size) remove_hole(p, best);
        return taken;
    }
    taken.offset = p->plan->arena_bytes;
    if (best && p->holes[best - 1].offset + p->holes[best - 1].size == taken.offset)
        taken.offset = p->holes[--p->hole_count].offset;
    p->plan->arena_bytes = taken.offset + taken.size;
    return taken;
}

static void give_up_smallest_hole(planner *p) {
    size_t smallest = 0;
    for (size_t i = 1; i < p->hole_count; i++)
        if (p->holes[i].size < p->holes[smallest].size) smallest = i;
    remove_hole(p, smallest);
}

static void give_back(planner *p, range freed) {
    if (!freed.size) return;
    size_t at = 0;
    while (at < p->hole_count && p->holes[at].offset < freed.offset) at++;
    if (at < p->hole_count && freed.offset + freed.size == p->holes[at].offset) {
        freed.size += p->holes[at].size;
        remove_hole(p, at);
    }
    if (at && p->holes[at - 1].offset + p->holes[at - 1].size == freed.offset) {
        p->holes[at - 1].size += freed.size;
        return;
    }
    memmove(&p->holes[at + 1], &p->holes[at], (p->hole_count++ - at) * sizeof(range));
    p->holes[at] = freed;
    if (p->hole_count > MOST_HOLES) give_up_smallest_hole(p);
}

static int root_of(const planner *p, int slot) {
    return p->plan->places[slot].root;
}

static void find_lifetimes(const planner *p) {
    const hr_plan *plan = p->plan;
    for (size_t slot = 0; slot < plan->segment->slot_count; slot++)
        p->blocks[slot] = (block){-1, -1};
    for (int time = 0; time < plan->running_count; time++) {
        const hr_task *task = plan->running[time]->task;
        for (int i = 0; i < task->step.input_count + task->step.output_count; i++) {
            block *used = &p->blocks[root_of(p, task->port_slots[i])];
            used->last_read_at = time;
            if (i >= task->step.input_count && used->written_at < 0) used->written_at = time;
        }
    }
}

/* Whether output 0 of the step at `time` can be written over the memory of `root`. */
static bool may_overwrite(const planner *p, int time, int root) {
    const hr_plan *plan = p->plan;
    const hr_bound_step *bound = plan->running[time];
    const hr_step *step = &bound->task->step;
    const hr_tensor *out = bound->binding.out[0];
    if (p->blocks[root].last_read_at != time || hr_task_is_dynamic(bound->task)) return false;
    for (int i = 0; i < step->input_count; i++) {
        const hr_place *place = &plan->places[bound->task->port_slots[i]];
        const hr_tensor *in = bound->binding.in[i];
        if (place->root != root) continue;
        if (i >= 32 || !(step->in_place >> i & 1) || place->offset != 0 ||
            in->dtype != out->dtype || !hr_shape_equal(&in->shape, &out->shape) ||
            !hr_tensor_same_layout(in, out))
            return false;
    }
    return true;
}

static void place_exports(const planner *p) {
    hr_plan *plan = p->plan;
    const hr_segment *segment = plan->segment;
    for (size_t i = 0; i < segment->export_count; i++) {
        int slot = segment->exports[i].slot, root = root_of(p, slot),
            time = p->blocks[root].written_at;
        /* A cache that grows has its own entry, and no view of it takes that place. */
        const bool is_taken = time >= 0 && plan->running[time]->grows && slot != root;
        bool is_dynamic = time >= 0 && hr_task_is_dynamic(plan->running[time]->task);
        bool is_whole = is_dynamic || (time >= 0 && plan->places[slot].offset == 0 &&
                                       hr_tensor_bytes(&plan->tensors[slot]) ==
                                           hr_tensor_bytes(&plan->tensors[root]));
        plan->exports[i].grows = time >= 0 && plan->running[time]->grows && slot == root;
        plan->exports[i].is_direct =
            is_whole && !is_taken && plan->places[root].entry == HR_IN_ARENA;
        if (plan->exports[i].is_direct)
            plan->places[root].entry = segment->exports[i].entry;
        else
            p->blocks[root].last_read_at = plan->running_count;
    }
}

static void find_overwritable_imports(const planner *p) {
    hr_plan *plan = p->plan;
    const hr_segment *segment = plan->segment;
    for (size_t i = 0; i < segment->export_count; i++) {
        int root = root_of(p, segment->exports[i].slot), time = p->blocks[root].written_at;
        if (!plan->exports[i].is_direct || hr_task_is_dynamic(plan->running[time]->task) ||
            plan->running[time]->grows)
            continue;
        bool is_first_output = plan->running[time]->binding.out[0] == &plan->tensors[root];
        for (size_t k = 0; k < segment->import_count; k++) {
            hr_link import = segment->imports[k];
            if (import.entry < 64 && (p->blocks[import.slot].last_read_at < time ||
                                      (is_first_output && may_overwrite(p, time, import.slot))))
                plan->exports[i].may_overwrite |= (uint64_t)1 << import.entry;
        }
    }
}

/* Takes over the memory of an input that ends at this step, if there is one to overwrite. */
static range inherit(const planner *p, int time) {
    const hr_task *task = p->plan->running[time]->task;
    for (int i = 0; task->step.in_place && i < task->step.input_count && i < 32; i++) {
        int root = root_of(p, task->port_slots[i]);
        range held = p->blocks[root].held;
        if (!held.size || !may_overwrite(p, time, root)) continue;
        p->blocks[root].held.size = 0;
        return held;
    }
    return (range){0};
}

static void place_step(planner *p, int time) {
    hr_bound_step *bound = p->plan->running[time];
    const hr_step *step = &bound->task->step;
    const int *slots = bound->task->port_slots;
    for (int i = 0; i < step->output_count; i++) {
        int slot = slots[step->input_count + i], root = root_of(p, slot);
        if (p->plan->places[root].entry != HR_IN_ARENA || p->blocks[root].written_at != time)
            continue;
        range held = i == 0 && slot == root ? inherit(p, time) : (range){0};
        p->blocks[root].held = held.size ? held : take(p, hr_tensor_bytes(&p->plan->tensors[root]));
    }
    range scratch = take(p, hr_align(bound->binding.scratch_bytes) +
                                (bound->reference ? bound->reference->scratch_bytes : 0));
    bound->scratch_offset = scratch.offset;
    give_back(p, scratch);
    for (int i = 0; i < step->input_count + step->output_count; i++) {
        block *used = &p->blocks[root_of(p, slots[i])];
        if (used->last_read_at != time) continue;
        give_back(p, used->held);
        used->held.size = 0;
    }
}

static void settle_places(const planner *p) {
    hr_plan *plan = p->plan;
    for (int slot = 0; slot < (int)plan->segment->slot_count; slot++) {
        hr_place *place = &plan->places[slot];
        place->entry = plan->places[place->root].entry;
        if (place->entry == HR_IN_ARENA)
            place->offset += (int64_t)p->blocks[place->root].held.offset;
        if (place->entry >= 0) plan->table_slots[plan->table_slot_count++] = slot;
    }
}

hr_status hr_plan_memory(hr_plan *plan) {
    size_t slot_count = plan->segment->slot_count;
    planner p = {
        plan, hr_alloc(slot_count, sizeof(block)),
        hr_alloc(slot_count < MOST_HOLES ? slot_count + 2 : MOST_HOLES + 2, sizeof(range))};
    memcpy(plan->places, plan->views, slot_count * sizeof *plan->places);
    memset(plan->exports, 0, plan->segment->export_count * sizeof *plan->exports);
    plan->arena_bytes = 0;
    plan->table_slot_count = 0;
    bool has_room = p.blocks && p.holes;
    if (has_room) {
        find_lifetimes(&p);
        place_exports(&p);
        find_overwritable_imports(&p);
        for (int time = 0; time < plan->running_count; time++) place_step(&p, time);
        settle_places(&p);
    }
    hr_free(p.blocks);
    hr_free(p.holes);
    return has_room ? HR_OK : HR_NO_MEMORY;
}
