#include "plan/parts.h"

/* Kernels count on rows of neighbouring elements, which a single channel would not have. */
enum { NARROWEST_PART = 4 };

static int64_t channels_of(const hr_step_port *port) {
    return port->value->tensor.shape.dims[1];
}

static bool is_channels_last(const hr_step_port *port) {
    return hr_format_equal(port->format,
                           hr_format_of_layout(HR_CHANNELS_LAST, port->value->tensor.shape.rank));
}

static void place_inputs(const hr_segment *segment, const hr_task *task, bool *may_move) {
    const hr_step *step = &task->step;
    hr_part part = {task->port_slots[step->input_count], 0, channels_of(step->outputs)};
    if (part.all_channels <= 0 || !is_channels_last(step->outputs)) return;
    for (int i = 0; i < step->input_count; i++) {
        int slot = task->port_slots[i];
        if (channels_of(&step->inputs[i]) <= 0) return;
        if (may_move[slot] && channels_of(&step->inputs[i]) >= NARROWEST_PART)
            segment->slots[slot].part = part;
        may_move[slot] = false;
        part.first_channel += channels_of(&step->inputs[i]);
    }
}

hr_status hr_find_parts(const hr_segment *segment) {
    bool *may_move = hr_alloc(segment->slot_count, sizeof *may_move);
    if (!may_move) return HR_NO_MEMORY;
    for (const hr_task *task = segment->first; task; task = task->next) {
        const hr_step *step = &task->step;
        if (step->joins_channels) place_inputs(segment, task, may_move);
        may_move[task->port_slots[step->input_count]] = step->outputs->leaves_gaps &&
                                                        step->outputs->takes_gaps &&
                                                        is_channels_last(step->outputs);
    }
    /* A concatenation may be part of a later one. */
    for (size_t slot = segment->slot_count; slot-- > 0;) {
        hr_part *part = &segment->slots[slot].part;
        const hr_part outer = segment->slots[part->whole].part;
        if (part->all_channels && outer.all_channels)
            *part = (hr_part){outer.whole, outer.first_channel + part->first_channel,
                              outer.all_channels};
    }
    hr_free(may_move);
    return HR_OK;
}
