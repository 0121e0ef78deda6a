#include "plan/growth.h"

#include "ops/nn/attention.h"
#include "ops/shape/cache.h"

static bool is_cache_update(const hr_task *task) {
    return task->step.node_count == 1 && hr_is_cache_update(task->step.nodes[0]) &&
           !task->runs_at_bind;
}

bool hr_segment_updates_cache(const hr_segment *segment) {
    for (const hr_task *task = segment->first; task; task = task->next)
        if (is_cache_update(task)) return true;
    return false;
}

/* Attention's reference kernel does. A branch hands its inputs on, and its body decides. */
static bool follows_strides(const hr_step *step, int port) {
    const hr_node *node = step->node_count ? step->nodes[0] : NULL;
    if (hr_node_is(node, HR_ATTENTION) && step->kernel->provider == HR_PROVIDER_PLAIN) return true;
    return step->inputs[port].takes_gaps || (node && (node->op->flags & HR_OP_READS_SHAPE_ONLY)) ||
           hr_node_is(node, "If");
}

void hr_survey_growth(const hr_segment *segment, hr_slot_growth *slots) {
    for (const hr_task *task = segment->first; task; task = task->next)
        for (int i = 0; i < task->step.input_count; i++)
            slots[task->port_slots[i]].needs_dense |= !follows_strides(&task->step, i);
    for (size_t i = 0; i < segment->export_count; i++) {
        slots[segment->exports[i].slot].export_count++;
        slots[segment->exports[i].slot].entry = segment->exports[i].entry;
    }
}

bool hr_step_grows(const hr_task *task, const hr_binding *binding, const hr_slot_growth *slots) {
    if (!is_cache_update(task)) return false;
    const hr_slot_growth *result = &slots[task->port_slots[task->step.input_count]];
    const hr_shape *shape = &binding->out[0]->shape;
    return !result->needs_dense && result->export_count == 1 &&
           hr_format_is_row_major(task->step.outputs[0].format) && hr_shape_count(shape) > 0 &&
           shape->dims[2] > binding->in[HR_CACHE_PAST]->shape.dims[2];
}
