#include "plan/program.h"

#include "base/counters.h"
#include "base/parallel.h"
#include "kernels/list.h"
#include "passes/passes.h"
#include "plan/dispatch.h"
#include "plan/schedule.h"

hr_status hr_unit_create(hr_graph *graph, const hr_options *options, hr_unit **out_unit) {
    hr_unit *unit = hr_alloc(1, sizeof *unit);
    if (!unit) return HR_NO_MEMORY;
    unit->graph = hr_graph_retain(graph);
    unit->options = options;
    pthread_mutex_init(&unit->lock, NULL);
    *out_unit = unit;
    return HR_OK;
}

static void clear_segment(hr_segment *segment) {
    for (const hr_task *task = segment->first; task; task = task->next)
        for (int i = 0; i < HR_MOST_BODIES; i++) hr_unit_destroy(task->bodies[i]);
    for (size_t i = 0; i < segment->slot_count; i++) hr_tensor_release(segment->slots[i].constant);
    hr_free(segment->slots);
    hr_free(segment->imports);
    hr_free(segment->exports);
}

static void destroy_program(hr_program *program) {
    for (size_t i = 0; i < program->segment_count; i++) clear_segment(&program->segments[i]);
    hr_free(program->segments);
    hr_pool_free(&program->pool);
    hr_graph_release(program->graph);
    hr_free(program);
}

void hr_unit_destroy(hr_unit *unit) {
    if (!unit) return;
    while (unit->programs) {
        hr_program *next = unit->programs->next;
        destroy_program(unit->programs);
        unit->programs = next;
    }
    hr_graph_release(unit->graph);
    pthread_mutex_destroy(&unit->lock);
    hr_free(unit);
}

/* All that is certain of an input: its type, and the sizes that a model declares or that the graph
 * around a subgraph knows. */
static hr_known_input known_input(const hr_unit *unit, int index, hr_input_type type) {
    const hr_port *declared = unit->graph->inputs[index];
    hr_known_input known = {hr_port_named(declared->name)};
    const hr_shape *sizes = unit->owner ? NULL : &declared->shape;
    int from_end = unit->graph->input_count - index;
    if (unit->owner && from_end <= hr_attr_int(unit->owner, "captures", 0) &&
        from_end <= unit->owner->input_count) {
        const hr_value *captured = unit->owner->inputs[unit->owner->input_count - from_end];
        if (captured) sizes = &captured->tensor.shape;
        if (captured && captured->is_constant) known.constant = captured;
    }
    known.port.kind = type.kind;
    known.port.dtype = type.dtype;
    known.port.shape.rank = type.rank;
    for (int i = 0; i < type.rank; i++)
        known.port.shape.dims[i] = sizes && sizes->rank == type.rank ? sizes->dims[i] : HR_UNKNOWN;
    if (sizes == &declared->shape && sizes->rank == type.rank)
        memcpy((void *)known.port.dim_names, (const void *)declared->dim_names,
               sizeof known.port.dim_names);
    return known;
}

static hr_status rewrite_graph(const hr_unit *unit, hr_program *program) {
    const hr_options *options = unit->options;
    hr_known_input *inputs = hr_alloc(unit->graph->input_count, sizeof *inputs);
    if (!inputs) return HR_NO_MEMORY;
    for (int i = 0; i < unit->graph->input_count; i++)
        inputs[i] = known_input(unit, i, program->input_types[i]);
    hr_pass_settings settings = {
        .optimises = options->passes,
        .widens_f16 = !hr_has_half_kernels(options->providers, HR_F16),
        .widens_bf16 = !hr_has_half_kernels(options->providers, HR_BF16),
        .narrows_to_bf16 =
            options->prefers_bf16 && hr_has_half_kernels(options->providers, HR_BF16),
        .prefers_elementwise = options->providers & HR_PROVIDER_BIT(HR_PROVIDER_SIMD),
    };
    hr_status status = hr_run_passes(unit->graph, inputs, &settings, &program->graph);
    hr_free(inputs);
    return status;
}

static hr_status add_bodies(hr_task *task, const hr_options *options) {
    const hr_node *node = task->step.nodes[0];
    for (int i = 0, count = 0; i < node->attrs.count && count < HR_MOST_BODIES; i++) {
        const hr_attr *attr = &node->attrs.items[i];
        if (attr->type != HR_ATTR_GRAPH) continue;
        HR_TRY(hr_unit_create(attr->graph, options, &task->bodies[count]));
        task->bodies[count]->owner = node;
        task->bodies[count++]->name = attr->name;
    }
    return HR_OK;
}

static hr_status compile(const hr_unit *unit, const hr_input_type *input_types,
                         hr_program *program) {
    program->input_types =
        hr_pool_copy(&program->pool, input_types, unit->graph->input_count, sizeof *input_types);
    if (!program->input_types) return HR_NO_MEMORY;
    HR_TRY(rewrite_graph(unit, program));
    hr_task *tasks;
    HR_TRY(hr_dispatch(program, unit->options, &tasks));
    HR_TRY(
        hr_schedule(program, tasks, unit->options, unit->options->keeps_layouts && !unit->owner));
    for (size_t i = 0; i < program->segment_count; i++) {
        hr_task *last = program->segments[i].last;
        if (last && hr_task_is_dynamic(last)) HR_TRY(add_bodies(last, unit->options));
    }
    hr_counter_add(HR_COUNTER_PROGRAMS_COMPILED, 1);
    return HR_OK;
}

static hr_status find_or_compile(hr_unit *unit, const hr_input_type *input_types,
                                 const hr_program **out_program) {
    for (hr_program *known = unit->programs; known; known = known->next) {
        if (memcmp(known->input_types, input_types,
                   unit->graph->input_count * sizeof *input_types) != 0)
            continue;
        known->holders++;
        *out_program = known;
        return HR_OK;
    }
    hr_program *program = hr_alloc(1, sizeof *program);
    if (!program) return HR_NO_MEMORY;
    hr_status status = compile(unit, input_types, program);
    if (status != HR_OK) {
        destroy_program(program);
        return status;
    }
    program->holders = 1;
    program->next = unit->programs;
    *out_program = unit->programs = program;
    return HR_OK;
}

hr_status hr_unit_program(hr_unit *unit, const hr_input_type *input_types,
                          const hr_program **out_program) {
    hr_fork_block();
    pthread_mutex_lock(&unit->lock);
    hr_status status = find_or_compile(unit, input_types, out_program);
    pthread_mutex_unlock(&unit->lock);
    hr_fork_unblock();
    return status;
}

static void evict_idle_programs(hr_unit *unit) {
    int idle = 0;
    for (hr_program **link = &unit->programs; *link;) {
        hr_program *program = *link;
        if (program->holders || ++idle <= HR_MOST_PROGRAMS) {
            link = &program->next;
            continue;
        }
        *link = program->next;
        destroy_program(program);
    }
}

void hr_unit_hand_back(hr_unit *unit, const hr_program *program) {
    hr_fork_block();
    pthread_mutex_lock(&unit->lock);
    hr_program **link = &unit->programs;
    while (*link != program) link = &(*link)->next;
    hr_program *latest = *link;
    *link = latest->next;
    latest->next = unit->programs;
    latest->holders--;
    unit->programs = latest;
    evict_idle_programs(unit);
    pthread_mutex_unlock(&unit->lock);
    hr_fork_unblock();
}
