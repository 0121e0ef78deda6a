/* Runners: the choice of a program, and the way of the caller's tensors into it and out again. */
#include "ops/shape/cache.h"
#include "runtime/segment.h"
#include "tensor/copy.h"
#include "tensor/growing.h"

hr_status hr_runner_create(hr_executor *executor, hr_unit *unit, hr_runner **out_runner) {
    static atomic_uint_least64_t last_serial;
    const hr_graph *graph = unit->graph;
    hr_runner *runner = hr_alloc(1, sizeof *runner);
    if (!runner) return HR_NO_MEMORY;
    *runner = (hr_runner){
        executor,
        unit,
        .serial = atomic_fetch_add(&last_serial, 1),
        .input_types = hr_alloc(graph->input_count, sizeof(hr_input_type)),
        .inputs = hr_alloc(graph->input_count, sizeof(hr_tensor *)),
        .stand_ins = hr_alloc(graph->input_count + graph->output_count, sizeof(hr_tensor *))};
    if (!runner->input_types || !runner->inputs || !runner->stand_ins) {
        hr_runner_destroy(runner);
        return HR_NO_MEMORY;
    }
    *out_runner = runner;
    return HR_OK;
}

static int first_inner_entry(const hr_program *program) {
    return program->graph->input_count + program->graph->output_count;
}

static void destroy_variant(hr_runner *runner, hr_variant *variant) {
    const hr_program *program = variant->program;
    for (size_t i = 0; variant->segments && i < program->segment_count; i++) {
        hr_executor_let_go(runner->executor, variant->segments[i].plan);
        for (int k = 0; k < HR_MOST_BODIES; k++) hr_runner_destroy(variant->segments[i].bodies[k]);
    }
    for (int i = first_inner_entry(program); variant->table && i < program->entry_count; i++)
        hr_tensor_release(variant->table[i]);
    hr_free(variant->segments);
    hr_free(variant->table);
    hr_free(variant);
    hr_cache_trim(runner->executor->plans, 0); /* no plan may outlive its program */
    hr_unit_hand_back(runner->unit, program);
}

void hr_runner_trim(hr_runner *runner) {
    if (!runner) return;
    while (runner->variants) {
        hr_variant *next = runner->variants->next;
        destroy_variant(runner, runner->variants);
        runner->variants = next;
    }
    const hr_graph *graph = runner->unit->graph;
    for (int i = 0; runner->stand_ins && i < graph->input_count + graph->output_count; i++) {
        hr_tensor_release(runner->stand_ins[i]);
        runner->stand_ins[i] = NULL;
    }
}

void hr_runner_destroy(hr_runner *runner) {
    if (!runner) return;
    hr_runner_trim(runner);
    hr_free(runner->stand_ins);
    hr_free(runner->input_types);
    hr_free((void *)runner->inputs);
    hr_free(runner);
}

static hr_status add_variant(hr_runner *runner) {
    const hr_program *program;
    HR_TRY(hr_unit_program(runner->unit, runner->input_types, &program));
    hr_variant *variant = hr_alloc(1, sizeof *variant);
    if (!variant) {
        hr_unit_hand_back(runner->unit, program);
        return HR_NO_MEMORY;
    }
    *variant =
        (hr_variant){program, hr_alloc(program->entry_count, sizeof(hr_tensor *)),
                     hr_alloc(program->segment_count, sizeof *variant->segments), runner->variants};
    hr_status status = variant->table && variant->segments ? HR_OK : HR_NO_MEMORY;
    for (int i = first_inner_entry(program); status == HR_OK && i < program->entry_count; i++)
        status = hr_tensor_new(&variant->table[i]);
    if (status == HR_OK)
        runner->variants = variant;
    else
        destroy_variant(runner, variant);
    return status;
}

/* Puts the variant for the present input types first. */
static hr_status choose_variant(hr_runner *runner) {
    size_t size = runner->unit->graph->input_count * sizeof(hr_input_type);
    hr_variant **oldest = NULL;
    int count = 0;
    for (hr_variant **link = &runner->variants; *link; link = &(*link)->next, count++) {
        hr_variant *variant = *link;
        oldest = link;
        if (memcmp(variant->program->input_types, runner->input_types, size) != 0) continue;
        *link = variant->next;
        variant->next = runner->variants;
        runner->variants = variant;
        return HR_OK;
    }
    if (count >= HR_MOST_PROGRAMS) {
        destroy_variant(runner, *oldest);
        *oldest = NULL;
    }
    return add_variant(runner);
}

static hr_status stand_in(hr_runner *runner, int entry, hr_tensor **out_tensor) {
    if (!runner->stand_ins[entry]) HR_TRY(hr_tensor_new(&runner->stand_ins[entry]));
    *out_tensor = runner->stand_ins[entry];
    return HR_OK;
}

static bool is_usable(const hr_runner *runner, const hr_tensor *input, hr_format *out_format) {
    *out_format = HR_ROW_MAJOR_FORMAT;
    if (input->kind == HR_DENSE)
        return (hr_tensor_has_room(input) || hr_tensor_find_format(input, out_format)) &&
               hr_tensor_is_aligned(input);
    /* A subgraph sees only sequences that have passed this, or that the run has made. */
    for (size_t i = 0; runner->depth == 0 && i < input->item_count; i++)
        if (!hr_tensor_is_row_major(input->items[i]) || !hr_tensor_is_aligned(input->items[i]))
            return false;
    return true;
}

hr_status hr_runner_close_gaps(hr_runner *runner, int entry) {
    hr_tensor **table = runner->variants->table, *copy;
    if (!hr_tensor_has_room(table[entry])) return HR_OK;
    if (entry >= runner->unit->graph->input_count || table[entry] == runner->stand_ins[entry])
        return hr_tensor_close_gaps(table[entry]);
    HR_TRY(stand_in(runner, entry, &copy));
    HR_TRY(hr_tensor_assign(copy, table[entry]));
    table[entry] = copy;
    return HR_OK;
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
        if (is_usable(runner, input, &type->format)) continue;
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
        table[i] = any_copied && !is_usable(runner, inputs[i], &format) ? runner->stand_ins[i]
                                                                        : (hr_tensor *)inputs[i];
    for (int i = 0; i < graph->output_count; i++) table[graph->input_count + i] = outputs[i];
    return HR_OK;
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
    HR_TRY(hr_choose_plan(runner, 0));
    const hr_plan *plan = variant->segments[0].plan->payload;
    for (size_t i = 0; i < plan->segment->export_count; i++) {
        const hr_tensor *result = &plan->tensors[plan->segment->exports[i].slot];
        if (plan->segment->exports[i].entry == output_entry &&
            (plan->exports[i].may_overwrite >> entry & 1))
            *out_can =
                result->dtype == input->dtype && hr_shape_equal(&result->shape, &input->shape) &&
                hr_tensor_same_layout(result, input) && output->buffer->references == 1 &&
                output->buffer->data == input->data && output->buffer->origin != HR_BUFFER_MAPPED &&
                hr_tensor_bytes(result) <= output->buffer->size;
    }
    return HR_OK;
}

static void exchange_contents(hr_tensor *a, hr_tensor *b) {
    enum { SIZE = offsetof(hr_tensor, references) };
    char held[SIZE];
    memcpy(held, a, SIZE);
    memcpy(a, b, SIZE);
    memcpy(b, held, SIZE);
}

hr_status hr_runner_run_body(hr_runner *runner, const hr_tensor *const *inputs,
                             hr_tensor *const *outputs) {
    const hr_graph *graph = runner->unit->graph;
    HR_TRY(take_tensors(runner, inputs, outputs));
    hr_tensor **table = runner->variants->table, **results = table + graph->input_count;
    for (int i = 0; i < graph->output_count; i++) {
        bool is_direct = true;
        for (int entry = 0; is_direct && entry < graph->input_count; entry++)
            if (table[entry] == outputs[i]) HR_TRY(can_overwrite(runner, entry, i, &is_direct));
        if (!is_direct) HR_TRY(stand_in(runner, graph->input_count + i, &results[i]));
    }
    HR_TRY(hr_run_segments(runner));
    for (int i = 0; i < graph->output_count; i++)
        if (results[i] != outputs[i]) exchange_contents(outputs[i], results[i]);
    return HR_OK;
}

/* Whether output `index` is a cache that the caller has bound to the memory of its past, input
 * `entry`, which nothing else reads. Only the new positions are then written. */
static bool is_bound_cache(const hr_variant *variant, int entry, int index) {
    const hr_graph *graph = variant->program->graph;
    const hr_tensor *past = variant->table[entry],
                    *present = variant->table[graph->input_count + index];
    const hr_value *input = graph->inputs[entry]->value;
    const hr_node *update = graph->outputs[index]->value->producer;
    if (!hr_is_cache_update(update) || update->inputs[HR_CACHE_PAST] != input ||
        !hr_node_input(update, HR_CACHE_PLACES) || past->data != present->data ||
        past->dtype != present->dtype || !hr_shape_equal(&past->shape, &present->shape) ||
        !hr_tensor_is_row_major(past) || !hr_tensor_is_row_major(present))
        return false;
    for (const hr_use *use = input->uses; use; use = use->next)
        if (!use->node || (use->node == update ? use->index != HR_CACHE_PAST
                                               : !(use->node->op->flags & HR_OP_READS_SHAPE_ONLY)))
            return false;
    /* Memory of ours would be replaced if the cache had to be longer. */
    return hr_tensor_is_callers(present) ||
           (!hr_node_input(update, HR_CACHE_LENGTH) && present->buffer->origin == HR_BUFFER_OWNED &&
            present->buffer->references == 1);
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
        if (overlaps(variant->table[i], output) && !is_bound_cache(variant, i, index))
            HR_TRY(can_overwrite(runner, i, index, out_is_writable));
    return HR_OK;
}

hr_status hr_hand_over(hr_tensor *output, const hr_tensor *result) {
    if (result->kind != HR_DENSE) return hr_tensor_assign(output, result);
    if (!hr_tensor_is_callers(output)) {
        if (hr_tensor_share_growing(output, result)) return HR_OK;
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

static hr_status run_on(hr_runner *runner, const hr_tensor *const *inputs,
                        hr_tensor *const *outputs) {
    const hr_graph *graph = runner->unit->graph;
    HR_TRY(take_tensors(runner, inputs, outputs));
    hr_tensor **results = runner->variants->table + graph->input_count;
    for (int i = 0; i < graph->output_count; i++) {
        bool is_direct;
        HR_TRY(is_writable(runner, i, &is_direct));
        if (!is_direct) HR_TRY(stand_in(runner, graph->input_count + i, &results[i]));
    }
    runner->executor->bytes_taken = 0;
    HR_TRY(hr_run_segments(runner));
    for (int i = 0; i < graph->output_count; i++)
        if (results[i] != outputs[i]) HR_TRY(hr_hand_over(outputs[i], results[i]));
    return HR_OK;
}

/* A cache that has come back is read through a view of our own, because asking for its data on
 * another thread moves it. */
static hr_status hold_caches(hr_runner *runner, const hr_tensor *const *inputs) {
    for (int i = 0; i < runner->unit->graph->input_count; i++) {
        hr_tensor *view = NULL;
        if (inputs[i]->shape.rank == 4) HR_TRY(stand_in(runner, i, &view));
        runner->inputs[i] = view && hr_tensor_share_growing(view, inputs[i]) ? view : inputs[i];
    }
    return HR_OK;
}

hr_status hr_runner_run(hr_runner *runner, const hr_tensor *const *inputs,
                        hr_tensor *const *outputs) {
    const hr_graph *graph = runner->unit->graph;
    hr_status status = hold_caches(runner, inputs);
    if (status == HR_OK) status = run_on(runner, runner->inputs, outputs);
    for (int i = 0; i < graph->input_count + graph->output_count; i++) {
        hr_tensor *view = runner->stand_ins[i];
        if (view && view->buffer && view->buffer->origin == HR_BUFFER_GROWING)
            hr_tensor_clear(view);
    }
    return status;
}
