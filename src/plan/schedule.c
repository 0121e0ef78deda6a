#include "plan/schedule.h"

#include "graph/constant.h"
#include "kernels/list.h"
#include "plan/parts.h"
#include "tensor/copy.h"

enum { NO_ENTRY = -1, NO_SEGMENT = -1 };

/* Where a value can be had in one format. A value's first is the one that its producer wrote. */
typedef struct holding {
    hr_format format;
    int segment, slot; /* the latest segment with a slot for it */
    int entry;         /* in the table, once it has one */
    struct holding *next;
} holding;

typedef struct scheduler {
    hr_program *program;
    const hr_options *options;
    bool keeps_layouts;
    hr_pool pool;
    holding **holdings; /* by value id */
    bool *is_exported;  /* by graph output */
} scheduler;

static int segment_index(const scheduler *s) {
    return (int)s->program->segment_count - 1;
}
static hr_segment *segment_of(const scheduler *s) {
    return &s->program->segments[segment_index(s)];
}

static hr_status start_segment(const scheduler *s) {
    hr_program *program = s->program;
    HR_TRY(hr_reserve(&program->segments, &program->segment_capacity, program->segment_count + 1,
                      sizeof(hr_segment)));
    program->segment_count++;
    return HR_OK;
}

static void append_task(const scheduler *s, hr_task *task) {
    hr_segment *segment = segment_of(s);
    task->next = NULL;
    *(segment->last ? &segment->last->next : &segment->first) = task;
    segment->last = task;
    segment->task_count++;
}

static hr_status add_slot(const scheduler *s, hr_value *value, hr_slot_kind kind, holding *held) {
    hr_segment *segment = segment_of(s);
    HR_TRY(hr_reserve(&segment->slots, &segment->slot_capacity, segment->slot_count + 1,
                      sizeof(hr_slot)));
    held->segment = segment_index(s);
    held->slot = (int)segment->slot_count++;
    segment->slots[held->slot] = (hr_slot){value, held->format, kind};
    return HR_OK;
}

static hr_status add_holding(scheduler *s, const hr_value *value, hr_format format,
                             holding **out_held) {
    holding **end = &s->holdings[value->id];
    while (*end) end = &(*end)->next;
    *out_held = *end = hr_pool_copy(&s->pool, &(holding){format, NO_SEGMENT, HR_NO_SLOT, NO_ENTRY},
                                    1, sizeof **end);
    return *end ? HR_OK : HR_NO_MEMORY;
}

static holding *find_holding(const scheduler *s, const hr_value *value, hr_format format) {
    holding *held = s->holdings[value->id];
    while (held && !hr_format_equal(held->format, format)) held = held->next;
    return held;
}

static hr_status export_to(const scheduler *s, holding *held, int entry) {
    hr_segment *segment = &s->program->segments[held->segment];
    HR_TRY(hr_reserve(&segment->exports, &segment->export_capacity, segment->export_count + 1,
                      sizeof(hr_link)));
    segment->exports[segment->export_count++] = (hr_link){held->slot, entry};
    segment->slots[held->slot].must_be_dense = true;
    if (held->entry == NO_ENTRY) held->entry = entry;
    return HR_OK;
}

/* Gives a holding a slot in the present segment. */
static hr_status bring_here(const scheduler *s, hr_value *value, holding *held) {
    if (held->segment == segment_index(s)) return HR_OK;
    if (value->is_constant) {
        hr_tensor *loaded = held->segment == NO_SEGMENT
                                ? NULL
                                : s->program->segments[held->segment].slots[held->slot].constant;
        HR_TRY(add_slot(s, value, HR_SLOT_CONSTANT, held));
        segment_of(s)->slots[held->slot].constant = hr_tensor_retain(loaded);
        return HR_OK;
    }
    if (held->entry == NO_ENTRY) HR_TRY(export_to(s, held, s->program->entry_count++));
    HR_TRY(add_slot(s, value, HR_SLOT_IMPORTED, held));
    hr_segment *segment = segment_of(s);
    HR_TRY(hr_reserve(&segment->imports, &segment->import_capacity, segment->import_count + 1,
                      sizeof(hr_link)));
    segment->imports[segment->import_count++] = (hr_link){held->slot, held->entry};
    return HR_OK;
}

static hr_status add_reorder(const scheduler *s, hr_value *value, const holding *from,
                             holding *to) {
    hr_pool *pool = &s->program->pool;
    HR_TRY(add_slot(s, value, HR_SLOT_COMPUTED, to));
    hr_task *task = hr_pool_alloc(pool, 1, sizeof *task);
    hr_step_port *ports = hr_pool_copy(
        pool, (hr_step_port[]){{value, from->format}, {value, to->format}}, 2, sizeof *ports);
    int *slots = hr_pool_copy(pool, (int[]){from->slot, to->slot}, 2, sizeof *slots);
    if (!task || !ports || !slots) return HR_NO_MEMORY;
    task->step =
        (hr_step){.inputs = ports, .input_count = 1, .outputs = ports + 1, .output_count = 1};
    task->port_slots = slots;
    hr_slot *known = segment_of(s)->slots;
    task->runs_at_bind = known[from->slot].kind == HR_SLOT_BOUND;
    if (task->runs_at_bind) known[to->slot].kind = HR_SLOT_BOUND;
    task->step.kernel =
        hr_choose_reorder(task->runs_at_bind ? 0 : s->options->providers, &task->step);
    known[from->slot].must_be_dense |= task->step.kernel->provider == HR_PROVIDER_ONEDNN;
    append_task(s, task);
    return HR_OK;
}

/* Gives the value a slot here in this format, with a reorder if it has not been in it before. */
static hr_status need(scheduler *s, hr_value *value, hr_format format, holding **out_held) {
    if ((*out_held = find_holding(s, value, format))) return bring_here(s, value, *out_held);
    holding *first = s->holdings[value->id];
    HR_TRY(add_holding(s, value, format, out_held));
    if (value->is_constant) return bring_here(s, value, *out_held);
    HR_TRY(bring_here(s, value, first));
    return add_reorder(s, value, first, *out_held);
}

/* Gives a constant's slot its data. That stays in the mapped file unless it must change. */
static hr_status load_constant(hr_slot *slot, bool must_be_aligned) {
    if (slot->kind != HR_SLOT_CONSTANT) return HR_OK;
    if (slot->constant && (!must_be_aligned || hr_tensor_is_aligned(slot->constant))) return HR_OK;
    hr_tensor_release(slot->constant);
    slot->constant = NULL;
    HR_TRY(hr_tensor_new(&slot->constant));
    hr_tensor loaded;
    hr_status status = hr_constant_load(slot->value, must_be_aligned, &loaded);
    if (status == HR_OK && hr_tensor_has_format(&loaded, slot->format)) {
        *slot->constant = loaded;
        atomic_init(&slot->constant->references, 1);
        if (loaded.data != slot->value->tensor.data) hr_constant_drop_pages(slot->value);
        return HR_OK;
    }
    if (status == HR_OK) {
        hr_tensor model = hr_tensor_borrow(&loaded);
        hr_tensor_set_format(&model, slot->format);
        status = hr_tensor_resize_like(slot->constant, &model);
    }
    if (status == HR_OK) hr_tensor_copy(slot->constant, &loaded);
    hr_tensor_clear(&loaded);
    return status;
}

static bool is_only_moved(const hr_step *step, const hr_value *value) {
    const hr_node *node = step->nodes[0];
    if (step->kernel->provider != HR_PROVIDER_PLAIN || node->op->view ||
        !(node->op->flags & HR_OP_MOVES_DATA))
        return false;
    if (node->op->max_inputs == HR_VARIADIC) return true;
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] == value) return false;
    return true;
}

static void lay_out(const scheduler *s, hr_step *step) {
    for (int i = 0; step->kernel->lay_out && i < step->input_count; i++) {
        const hr_value *value = step->inputs[i].value;
        step->inputs[i].format =
            value->is_constant ? HR_ROW_MAJOR_FORMAT : s->holdings[value->id]->format;
    }
    if (step->kernel->lay_out) step->kernel->lay_out(step);
}

/* Whether a shape operand of the task is computed by a step of the present segment, or would have
 * to be reordered by one. */
static bool needs_new_segment(const scheduler *s, const hr_step *step) {
    for (int n = 0; n < step->node_count; n++) {
        const hr_node *node = step->nodes[n];
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i] || node->inputs[i]->is_constant ||
                !hr_op_is_shape_operand(node->op, i))
                continue;
            const holding *held = find_holding(s, node->inputs[i], HR_ROW_MAJOR_FORMAT);
            if (held && held->segment == segment_index(s) &&
                segment_of(s)->slots[held->slot].kind == HR_SLOT_COMPUTED)
                return true;
        }
    }
    return false;
}

static hr_status make_shape_operands_row_major(scheduler *s, const hr_step *step) {
    for (int n = 0; n < step->node_count; n++) {
        const hr_node *node = step->nodes[n];
        for (int i = 0; i < node->input_count; i++) {
            hr_value *operand = node->inputs[i];
            holding *held;
            if (operand && hr_op_is_shape_operand(node->op, i) &&
                !find_holding(s, operand, HR_ROW_MAJOR_FORMAT))
                HR_TRY(need(s, operand, HR_ROW_MAJOR_FORMAT, &held));
        }
    }
    return HR_OK;
}

static hr_status connect_ports(scheduler *s, hr_task *task) {
    const hr_step *step = &task->step;
    task->port_slots =
        hr_pool_alloc(&s->program->pool, step->input_count + step->output_count, sizeof(int));
    if (!task->port_slots) return HR_NO_MEMORY;
    bool reads_data = !(step->nodes[0]->op->flags & HR_OP_READS_SHAPE_ONLY);
    for (int i = 0; i < step->input_count; i++) {
        holding *held;
        HR_TRY(need(s, step->inputs[i].value, step->inputs[i].format, &held));
        hr_slot *slot = &segment_of(s)->slots[held->slot];
        HR_TRY(load_constant(slot, !is_only_moved(step, slot->value)));
        slot->is_key |= task->runs_at_bind && reads_data;
        slot->must_be_dense |= !step->inputs[i].takes_gaps;
        task->port_slots[i] = held->slot;
    }
    return HR_OK;
}

static hr_status connect_input(scheduler *s, const hr_task *task, const hr_node *node, int index,
                               int *out_slot) {
    const hr_step *step = &task->step;
    hr_value *value = node->inputs[index];
    bool decides_shape = hr_op_is_shape_operand(node->op, index);
    *out_slot = HR_NO_SLOT;
    if (!value) return HR_OK;
    /* The ports are most often the first node's inputs, in order. */
    for (int k = 0; !decides_shape && k < step->input_count; k++) {
        int port = (index + k) % step->input_count;
        if (step->inputs[port].value != value) continue;
        *out_slot = task->port_slots[port];
        return HR_OK;
    }
    holding *held;
    HR_TRY(need(s, value,
                decides_shape || value->is_constant ? HR_ROW_MAJOR_FORMAT
                                                    : s->holdings[value->id]->format,
                &held));
    *out_slot = held->slot;
    hr_slot *slot = &segment_of(s)->slots[held->slot];
    slot->is_key |= decides_shape;
    return decides_shape ? load_constant(slot, true) : HR_OK;
}

static hr_status connect_nodes(scheduler *s, hr_task *task) {
    const hr_step *step = &task->step;
    size_t count = 0;
    for (int n = 0; n < step->node_count; n++)
        count += step->nodes[n]->input_count + step->nodes[n]->output_count;
    int *slot = task->operand_slots = hr_pool_alloc(&s->program->pool, count, sizeof(int));
    if (!slot) return HR_NO_MEMORY;
    for (int n = 0; n < step->node_count; n++) {
        const hr_node *node = step->nodes[n];
        bool is_last = n == step->node_count - 1;
        for (int i = 0; i < node->input_count; i++) HR_TRY(connect_input(s, task, node, i, slot++));
        for (int i = 0; i < node->output_count; i++) {
            hr_value *value = node->outputs[i];
            holding unused = {0}; /* users of a constant do not take it from here */
            holding *held = &unused;
            if (!value->is_constant)
                HR_TRY(add_holding(s, value,
                                   is_last ? step->outputs[i].format : HR_ROW_MAJOR_FORMAT, &held));
            HR_TRY(add_slot(s, value,
                            !is_last             ? HR_SLOT_INNER
                            : task->runs_at_bind ? HR_SLOT_BOUND
                                                 : HR_SLOT_COMPUTED,
                            held));
            *slot++ = held->slot;
            if (is_last) task->port_slots[step->input_count + i] = held->slot;
        }
    }
    return HR_OK;
}

static hr_status export_output(scheduler *s, int index) {
    const hr_graph *graph = s->program->graph;
    hr_value *value = graph->outputs[index]->value;
    holding *held;
    HR_TRY(need(s, value,
                s->keeps_layouts && !value->is_constant ? s->holdings[value->id]->format
                                                        : HR_ROW_MAJOR_FORMAT,
                &held));
    HR_TRY(load_constant(&segment_of(s)->slots[held->slot], false));
    s->program->output_formats[index] = held->format;
    s->is_exported[index] = true;
    return export_to(s, held, graph->input_count + index);
}

/* A result that is an output of the graph is written straight there. */
static hr_status export_results(scheduler *s, const hr_task *task) {
    for (int i = 0; i < task->step.output_count; i++) {
        const hr_value *value = task->step.outputs[i].value;
        const hr_use *use = value->uses;
        while (use && use->node) use = use->next;
        if (use)
            HR_TRY(export_output(s, use->index));
        else if (hr_task_is_dynamic(task))
            HR_TRY(export_to(s, s->holdings[value->id], s->program->entry_count++));
    }
    return HR_OK;
}

static hr_status end_dynamic_segment(const scheduler *s) {
    const hr_task *last = segment_of(s)->last;
    return last && hr_task_is_dynamic(last) ? start_segment(s) : HR_OK;
}

static hr_status place_task(scheduler *s, hr_task *task) {
    HR_TRY(end_dynamic_segment(s));
    HR_TRY(make_shape_operands_row_major(s, &task->step));
    if (needs_new_segment(s, &task->step)) HR_TRY(start_segment(s));
    if (!task->runs_at_bind || (task->step.nodes[0]->op->flags & HR_OP_READS_SHAPE_ONLY))
        lay_out(s, &task->step);
    HR_TRY(connect_ports(s, task));
    HR_TRY(connect_nodes(s, task));
    append_task(s, task);
    return export_results(s, task);
}

static void allow_gaps(const hr_segment *segment) {
    for (const hr_task *task = segment->first; task; task = task->next)
        for (int i = 0; !task->runs_at_bind && i < task->step.output_count; i++)
            task->step.outputs[i].takes_gaps =
                !segment->slots[task->port_slots[task->step.input_count + i]].must_be_dense;
}

static hr_status schedule(scheduler *s, hr_task *tasks) {
    hr_program *program = s->program;
    const hr_graph *graph = program->graph;
    s->holdings = hr_pool_alloc(&s->pool, graph->value_count, sizeof(holding *));
    s->is_exported = hr_pool_alloc(&s->pool, graph->output_count, sizeof(bool));
    program->output_formats = hr_pool_alloc(&program->pool, graph->output_count, sizeof(hr_format));
    if (!s->holdings || !s->is_exported || !program->output_formats) return HR_NO_MEMORY;
    program->entry_count = graph->input_count + graph->output_count;
    HR_TRY(start_segment(s));
    for (int i = 0; i < graph->input_count; i++) {
        holding *held;
        HR_TRY(add_holding(s, graph->inputs[i]->value, program->input_types[i].format, &held));
        held->entry = i;
    }
    for (hr_task *task = tasks, *next; task; task = next) {
        next = task->next;
        HR_TRY(place_task(s, task));
    }
    for (int i = 0; i < graph->output_count; i++) { /* inputs, constants and repeats */
        if (s->is_exported[i]) continue;
        HR_TRY(end_dynamic_segment(s));
        HR_TRY(export_output(s, i));
    }
    for (size_t i = 0; i < program->segment_count; i++) {
        allow_gaps(&program->segments[i]);
        HR_TRY(hr_find_parts(&program->segments[i]));
    }
    return HR_OK;
}

hr_status hr_schedule(hr_program *program, hr_task *tasks, const hr_options *options,
                      bool keeps_layouts) {
    scheduler s = {program, options, keeps_layouts};
    hr_status status = schedule(&s, tasks);
    hr_pool_free(&s.pool);
    return status;
}
