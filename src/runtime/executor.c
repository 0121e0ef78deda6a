#include "runtime/executor.h"

#include "base/counters.h"
#include "base/cpu.h"
#include "base/parallel.h"
#include "runtime/check.h"
#include "tensor/copy.h"

static hr_status run_program(hr_runner *runner, const hr_tensor *const *inputs,
                             hr_tensor *const *outputs);

hr_status hr_executor_init(hr_executor *executor, hr_cache *store, size_t plan_budget) {
    *executor = (hr_executor){.store = store};
    return hr_cache_create(plan_budget, false, &executor->plans);
}

void hr_executor_clear(hr_executor *executor) {
    hr_cache_destroy(executor->plans);
    for (size_t i = 0; i < executor->arena_count; i++) hr_free(executor->arenas[i].memory);
    hr_free(executor->arenas);
    hr_free(executor->key);
}

hr_status hr_runner_create(hr_executor *executor, hr_unit *unit, hr_runner **out_runner) {
    static atomic_uint_least64_t last_serial;
    const hr_graph *graph = unit->graph;
    hr_runner *runner = hr_alloc(1, sizeof *runner);
    if (!runner) return HR_NO_MEMORY;
    *runner = (hr_runner){
        executor, unit, .serial = atomic_fetch_add(&last_serial, 1),
        .input_types = hr_alloc(graph->input_count, sizeof(hr_input_type)),
        .stand_ins = hr_alloc(graph->input_count + graph->output_count, sizeof(hr_tensor *))};
    if (!runner->input_types || !runner->stand_ins) {
        hr_runner_destroy(runner);
        return HR_NO_MEMORY;
    }
    *out_runner = runner;
    return HR_OK;
}

static int first_inner_entry(const hr_program *program) {
    return program->graph->input_count + program->graph->output_count;
}

static void destroy_variant(hr_variant *variant) {
    const hr_program *program = variant->program;
    for (size_t i = 0; variant->segments && i < program->segment_count; i++) {
        hr_cache_release(variant->segments[i].plan);
        for (int k = 0; k < HR_MOST_BODIES; k++) hr_runner_destroy(variant->segments[i].bodies[k]);
    }
    for (int i = first_inner_entry(program); variant->table && i < program->entry_count; i++)
        hr_tensor_release(variant->table[i]);
    hr_free(variant->segments);
    hr_free(variant->table);
    hr_free(variant);
}

void hr_runner_destroy(hr_runner *runner) {
    if (!runner) return;
    while (runner->variants) {
        hr_variant *next = runner->variants->next;
        destroy_variant(runner->variants);
        runner->variants = next;
    }
    const hr_graph *graph = runner->unit->graph;
    for (int i = 0; runner->stand_ins && i < graph->input_count + graph->output_count; i++)
        hr_tensor_release(runner->stand_ins[i]);
    hr_free(runner->stand_ins);
    hr_free(runner->input_types);
    hr_free(runner);
}

static hr_status add_variant(hr_runner *runner) {
    const hr_program *program;
    HR_TRY(hr_unit_program(runner->unit, runner->input_types, &program));
    hr_variant *variant = hr_alloc(1, sizeof *variant);
    if (!variant) return HR_NO_MEMORY;
    *variant =
        (hr_variant){program, hr_alloc(program->entry_count, sizeof(hr_tensor *)),
                     hr_alloc(program->segment_count, sizeof *variant->segments), runner->variants};
    hr_status status = variant->table && variant->segments ? HR_OK : HR_NO_MEMORY;
    for (int i = first_inner_entry(program); status == HR_OK && i < program->entry_count; i++)
        status = hr_tensor_new(&variant->table[i]);
    if (status == HR_OK)
        runner->variants = variant;
    else
        destroy_variant(variant);
    return status;
}

/* Puts the variant for the present input types first. */
static hr_status choose_variant(hr_runner *runner) {
    size_t size = runner->unit->graph->input_count * sizeof(hr_input_type);
    for (hr_variant **link = &runner->variants; *link; link = &(*link)->next) {
        hr_variant *variant = *link;
        if (memcmp(variant->program->input_types, runner->input_types, size) != 0) continue;
        *link = variant->next;
        variant->next = runner->variants;
        runner->variants = variant;
        return HR_OK;
    }
    return add_variant(runner);
}

/* The key holds all that binding reads: types, shapes, and the data that decides shapes. */
static hr_status build_key(const hr_runner *runner, const hr_segment *segment, size_t *out_size) {
    hr_executor *executor = runner->executor;
    size_t used = 3;
    HR_TRY(hr_reserve(&executor->key, &executor->key_capacity, used, sizeof(int64_t)));
    executor->key[0] = (int64_t)runner->serial;
    executor->key[1] = (int64_t)(uintptr_t)segment;
    executor->key[2] = hr_thread_count();
    for (size_t i = 0; i < segment->import_count; i++) {
        const hr_tensor *tensor = runner->variants->table[segment->imports[i].entry];
        size_t bytes = segment->slots[segment->imports[i].slot].is_key && tensor->kind == HR_DENSE
                           ? hr_tensor_bytes(tensor)
                           : 0;
        size_t end = used + 1 + tensor->shape.rank + (bytes + 7) / 8;
        if (end > executor->key_capacity)
            HR_TRY(hr_reserve(&executor->key, &executor->key_capacity, end, sizeof(int64_t)));
        int64_t *key = executor->key;
        key[end - 1] = 0;
        key[used++] = tensor->kind | tensor->dtype << 8 | tensor->shape.rank << 16;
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
} segment_run;

static hr_status make_plan(void *argument, hr_cache_item *out_item) {
    const segment_run *run = argument;
    return hr_plan_bind(run->segment, run->table, run->runner->unit->options,
                        run->runner->executor->store, out_item);
}

static hr_status choose_plan(segment_run *run) {
    hr_executor *executor = run->runner->executor;
    const hr_cache_item *before = run->state->plan;
    size_t size;
    HR_TRY(build_key(run->runner, run->segment, &size));
    if (before && hr_cache_item_has_key(before, executor->key, size)) return HR_OK;
    HR_TRY(
        hr_cache_acquire(executor->plans, executor->key, size, make_plan, run, &run->state->plan));
    hr_cache_release(before);
    return HR_OK;
}

static hr_status point_into_arena(hr_executor *executor, int depth, hr_plan *plan) {
    if ((size_t)depth >= executor->arena_count)
        HR_TRY(hr_reserve(&executor->arenas, &executor->arena_count, depth + 1,
                          sizeof *executor->arenas));
    if (!executor->arenas[depth].memory || executor->arenas[depth].size < plan->arena_bytes) {
        /* Room to spare costs nothing until it is touched, and saves growing at every new token. */
        size_t size =
            plan->arena_bytes + (executor->arenas[depth].memory ? plan->arena_bytes / 4 : 0);
        hr_free(executor->arenas[depth].memory);
        if (!(executor->arenas[depth].memory = hr_alloc_aligned(size))) return HR_NO_MEMORY;
        executor->arenas[depth].size = size;
    }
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
            return hr_fail(HR_UNSUPPORTED, "bodies nest more than %d deep", HR_DEEPEST_BODY);
        HR_TRY(hr_runner_create(run->runner->executor, units[index], body));
        (*body)->depth = run->runner->depth + 1;
    }
    return run_program(*body, inputs, outputs);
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
        else if (plan->tensors[link.slot].kind == HR_DENSE)
            HR_TRY(hr_tensor_resize_like(run->table[link.entry], &plan->tensors[link.slot]));
    }
    if (dynamic) dynamic->binding.calls[0].bodies = &run->bodies;
    for (int i = 0; i < plan->table_slot_count; i++) {
        int slot = plan->table_slots[i];
        hr_place place = plan->places[slot];
        if (slot >= first_dynamic) break;
        if (segment->slots[slot].kind == HR_SLOT_IMPORTED)
            hr_plan_import(&plan->tensors[slot], run->table[place.entry]);
        else
            plan->tensors[slot].data = (char *)run->table[place.entry]->data + place.offset;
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
    HR_TRY(point_into_arena(runner->executor, runner->depth, plan));
    HR_TRY(point_into_table(run, plan));
    for (int i = 0; i < plan->running_count; i++) {
        hr_bound_step *step = plan->running[i];
        HR_TRY(check_cancelled(runner->executor));
        HR_TRY(options->profile || options->check ? run_watched(step, options->profile)
                                                  : step->binding.kernel->run(&step->binding));
    }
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

static hr_status run_segments(hr_runner *runner) {
    runner->last_run = runner->executor->run_count;
    HR_TRY(check_cancelled(runner->executor));
    for (size_t i = 0; i < runner->variants->program->segment_count; i++) {
        segment_run run = start_segment(runner, i);
        HR_TRY(run_segment(&run));
    }
    return HR_OK;
}

static hr_status stand_in(hr_runner *runner, int entry, hr_tensor **out_tensor) {
    if (!runner->stand_ins[entry]) HR_TRY(hr_tensor_new(&runner->stand_ins[entry]));
    *out_tensor = runner->stand_ins[entry];
    return HR_OK;
}

static bool is_usable(const hr_tensor *input, hr_format *out_format) {
    *out_format = HR_ROW_MAJOR_FORMAT;
    if (input->kind == HR_DENSE)
        return hr_tensor_find_format(input, out_format) && hr_tensor_is_aligned(input);
    for (size_t i = 0; i < input->item_count; i++)
        if (!hr_tensor_is_row_major(input->items[i]) || !hr_tensor_is_aligned(input->items[i]))
            return false;
    return true;
}

/* Chooses the variant and fills its table. An input with gaps is copied first. */
static hr_status take_tensors(hr_runner *runner, const hr_tensor *const *inputs,
                              hr_tensor *const *outputs) {
    const hr_graph *graph = runner->unit->graph;
    bool any_copied = false;
    for (int i = 0; i < graph->input_count; i++) {
        const hr_tensor *input = inputs[i];
        hr_input_type *type = &runner->input_types[i];
        *type = (hr_input_type){(uint8_t)input->kind, (uint8_t)input->dtype,
                                (uint8_t)input->shape.rank};
        if (is_usable(input, &type->format)) continue;
        hr_tensor *copy;
        HR_TRY(stand_in(runner, i, &copy));
        HR_TRY(hr_tensor_assign(copy, input));
        type->format = HR_ROW_MAJOR_FORMAT;
        any_copied = true;
    }
    HR_TRY(choose_variant(runner));
    hr_tensor **table = runner->variants->table;
    hr_format format;
    for (int i = 0; i < graph->input_count; i++)
        table[i] = any_copied && !is_usable(inputs[i], &format) ? runner->stand_ins[i]
                                                                : (hr_tensor *)inputs[i];
    for (int i = 0; i < graph->output_count; i++) table[graph->input_count + i] = outputs[i];
    return HR_OK;
}

static hr_status run_program(hr_runner *runner, const hr_tensor *const *inputs,
                             hr_tensor *const *outputs) {
    HR_TRY(take_tensors(runner, inputs, outputs));
    return run_segments(runner);
}

static bool overlaps(const hr_tensor *input, const hr_tensor *output) {
    for (size_t i = 0; i < input->item_count; i++)
        if (overlaps(input->items[i], output)) return true;
    for (size_t i = 0; i < output->item_count; i++)
        if (overlaps(input, output->items[i])) return true;
    if (input == output) return true;
    if (input->kind != HR_DENSE || !output->buffer) return false;
    uintptr_t start = (uintptr_t)output->buffer->data,
              other = (uintptr_t)(input->buffer ? input->buffer->data : input->data);
    return other < start + output->buffer->size &&
           start < other + (input->buffer ? input->buffer->size : hr_tensor_bytes(input));
}

/* Whether the plan can write output `index` over input `entry`, which is the very same memory. */
static hr_status can_overwrite(hr_runner *runner, int entry, int index, bool *out_can) {
    const hr_variant *variant = runner->variants;
    int output_entry = variant->program->graph->input_count + index;
    const hr_tensor *input = variant->table[entry], *output = variant->table[output_entry];
    *out_can = false;
    if (variant->program->segment_count != 1 || entry >= 64 || input->kind != HR_DENSE ||
        input->data != output->data)
        return HR_OK;
    segment_run run = start_segment(runner, 0);
    HR_TRY(choose_plan(&run));
    const hr_plan *plan = run.state->plan->payload;
    for (size_t i = 0; i < run.segment->export_count; i++) {
        const hr_tensor *result = &plan->tensors[run.segment->exports[i].slot];
        if (run.segment->exports[i].entry == output_entry &&
            (plan->exports[i].may_overwrite >> entry & 1))
            *out_can =
                result->dtype == input->dtype && hr_shape_equal(&result->shape, &input->shape) &&
                hr_tensor_same_layout(result, input) && output->buffer->references == 1 &&
                output->buffer->data == input->data && output->buffer->origin != HR_BUFFER_MAPPED &&
                hr_tensor_bytes(result) <= output->buffer->size;
    }
    return HR_OK;
}

static hr_status is_writable(hr_runner *runner, int index, bool *out_is_writable) {
    const hr_variant *variant = runner->variants;
    int input_count = variant->program->graph->input_count;
    const hr_tensor *output = variant->table[input_count + index];
    hr_format format = variant->program->output_formats[index];
    int rank = variant->program->graph->outputs[index]->value->tensor.shape.rank;
    *out_is_writable = !hr_tensor_is_callers(output) ||
                       ((hr_format_is_row_major(format) || rank == output->shape.rank) &&
                        hr_tensor_has_format(output, format));
    if (!output->buffer && !output->item_count && output->kind == HR_DENSE) return HR_OK;
    for (int i = 0; *out_is_writable && i < input_count; i++)
        if (overlaps(variant->table[i], output))
            HR_TRY(can_overwrite(runner, i, index, out_is_writable));
    return HR_OK;
}

hr_status hr_hand_over(hr_tensor *output, const hr_tensor *result) {
    if (result->kind != HR_DENSE) return hr_tensor_assign(output, result);
    if (!hr_tensor_is_callers(output)) {
        HR_TRY(hr_tensor_resize_like(output, result));
    } else if (output->dtype != result->dtype || !hr_shape_equal(&output->shape, &result->shape)) {
        if (!hr_tensor_is_row_major(output))
            return hr_fail(HR_INVALID,
                           "the result is %s%s, but the strided memory given for it is %s%s",
                           hr_dtype_name(result->dtype), hr_shape_show(&result->shape).text,
                           hr_dtype_name(output->dtype), hr_shape_show(&output->shape).text);
        HR_TRY(hr_tensor_resize(output, result->dtype, &result->shape));
    }
    hr_tensor_copy(output, result);
    output->constant_id = 0;
    hr_tensor_share_lod(output, result->lod);
    return HR_OK;
}

hr_status hr_runner_run(hr_runner *runner, const hr_tensor *const *inputs,
                        hr_tensor *const *outputs) {
    const hr_graph *graph = runner->unit->graph;
    HR_TRY(take_tensors(runner, inputs, outputs));
    hr_tensor **results = runner->variants->table + graph->input_count;
    for (int i = 0; i < graph->output_count; i++) {
        bool is_direct;
        HR_TRY(is_writable(runner, i, &is_direct));
        if (!is_direct) HR_TRY(stand_in(runner, graph->input_count + i, &results[i]));
    }
    HR_TRY(run_segments(runner));
    for (int i = 0; i < graph->output_count; i++)
        if (results[i] != outputs[i]) HR_TRY(hr_hand_over(outputs[i], results[i]));
    return HR_OK;
}
