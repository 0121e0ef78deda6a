#include "train/emitting.h"

hr_value *hr_emit_input(hr_emitter *e, const hr_port *port) {
    hr_value *value = NULL;
    hr_status status = e->status == HR_OK ? hr_graph_add_input(e->graph, port, &value) : e->status;
    return status == HR_OK ? value : hr_emit_failure(e, status);
}

void hr_emit_output_like(hr_emitter *e, const hr_port *port, hr_value *value) {
    if (e->status != HR_OK) return;
    hr_port declared = *port;
    const hr_shape *shape = &value->tensor.shape;
    for (int i = 0; i < declared.shape.rank && declared.shape.rank == shape->rank; i++) {
        int64_t was = port->value->tensor.shape.rank == shape->rank
                          ? port->value->tensor.shape.dims[i]
                          : HR_UNKNOWN;
        if (shape->dims[i] >= 0)
            declared.shape.dims[i] = shape->dims[i];
        else if (was >= 0 || i == 0)
            declared.shape.dims[i] = HR_UNKNOWN;
    }
    e->status = hr_graph_add_output(e->graph, &declared, value);
}

hr_value *hr_emit_with_size(hr_emitter *e, hr_value *sizes, int axis, hr_value *size) {
    hr_value *before =
                 hr_emit(e, "Slice", HR_IN(sizes, HR_INTS(e, 0), HR_INTS(e, axis)), HR_NO_ATTRS),
             *after =
                 hr_emit(e, "Slice", HR_IN(sizes, HR_INTS(e, axis + 1), HR_INTS(e, HR_MAX_RANK)),
                         HR_NO_ATTRS);
    return hr_emit(e, "Concat", axis ? HR_IN(before, size, after) : HR_IN(size, after),
                   HR_ATTRS(hr_int("axis", 0)));
}

bool hr_is_filled_with(const hr_value *value, double number) {
    if (!value->tensor.data) return false;
    for (int64_t i = 0, count = hr_shape_count(&value->tensor.shape); i < count; i++)
        if (hr_tensor_float(&value->tensor, i) != number) return false;
    return true;
}

void hr_replace_result(hr_emitter *e, const hr_node *node, hr_value *replacement) {
    if (e->status == HR_OK) hr_graph_replace_uses(e->graph, node->outputs[0], replacement);
}
