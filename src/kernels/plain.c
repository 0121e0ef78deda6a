#include "kernels/plain.h"

#include "ops/shape/scatter.h"
#include "tensor/copy.h"

bool hr_accept_any(hr_step *step) {
    const hr_node *node = step->nodes[0];
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) hr_step_add_input(step, node->inputs[i]);
    return true;
}

void hr_lay_out_elementwise(hr_step *step) {
    const hr_shape *result = &step->outputs[0].value->tensor.shape;
    for (int i = 0; i < step->input_count; i++) {
        hr_step_port *port = &step->inputs[i];
        const hr_shape *shape = &port->value->tensor.shape;
        if (port->format.block) port->format = hr_format_of_layout(HR_CHANNELS_LAST, shape->rank);
        if (hr_format_is_row_major(step->outputs[0].format) && hr_shape_may_equal(shape, result))
            step->outputs[0].format = port->format;
    }
}

static void lay_out_strided(hr_step *step) {
    const hr_node *node = step->nodes[0];
    hr_step_port *source = &step->inputs[0];
    int rank = source->value->tensor.shape.rank, in_order[HR_MAX_RANK], out_order[HR_MAX_RANK];
    if (source->format.block) source->format = hr_format_of_layout(HR_CHANNELS_LAST, rank);
    for (int i = 0; i < rank; i++) in_order[i] = hr_format_axis(source->format, i);
    source->takes_gaps = true;
    if (node->op->view_order) node->op->view_order(node, in_order, out_order);
    for (int i = 0; i < step->output_count; i++)
        step->outputs[i].format = hr_format_of_order(node->op->view_order ? out_order : in_order,
                                                     node->outputs[i]->tensor.shape.rank);
}

static void lay_out(hr_step *step) {
    const hr_node *node = step->nodes[0];
    bool is_static = !node->is_dynamic && hr_tensor_is_typed(&node->outputs[0]->tensor);
    if (node->op->flags & HR_OP_READS_SHAPE_ONLY) return;
    bool is_dense = true;
    for (int i = 0; i < step->input_count; i++)
        is_dense &= step->inputs[i].value->tensor.kind == HR_DENSE;
    if (is_static && is_dense && (node->op->flags & HR_OP_ELEMENTWISE)) {
        hr_lay_out_elementwise(step);
        step->in_place = UINT32_MAX;
        return;
    }
    if (is_static && hr_scatters_in_place(node)) step->in_place = 1;
    bool takes_strides =
        is_static && (node->op->view_order || (node->op->flags & HR_OP_KEEPS_LAYOUT));
    if (takes_strides) lay_out_strided(step);
    for (int i = takes_strides ? 1 : 0; i < step->input_count; i++)
        step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
}

/* Whether a view is `dense` with gaps between its rows, which are long enough to be worth it. */
static bool only_adds_gaps(const hr_tensor *view, const hr_tensor *dense) {
    enum { SHORTEST_ROW = 8 };
    bool has_rows = false;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->shape.dims[axis] == 1) continue;
        if (view->strides[axis] < dense->strides[axis] ||
            (dense->strides[axis] == 1 && view->strides[axis] != 1))
            return false;
        has_rows |= view->strides[axis] == 1 && view->shape.dims[axis] >= SHORTEST_ROW;
    }
    return has_rows;
}

static hr_status reshape(hr_binding *binding) {
    const hr_call *call = &binding->calls[0];
    binding->scratch_bytes = call->scratch_bytes;
    if (!call->node->op->view || call->is_dynamic) return HR_OK;
    hr_tensor view;
    for (int i = 0; i < call->out_count; i++) {
        if (hr_shape_count(&call->out[i]->shape) == 0) continue;
        hr_call_view(call, i, &view);
        if (!hr_tensor_same_layout(&view, call->out[i]) &&
            !(binding->step->outputs[i].takes_gaps && only_adds_gaps(&view, call->out[i])))
            return HR_OK;
    }
    if (!(binding->view_offsets = hr_pool_alloc(binding->pool, call->out_count, sizeof(int64_t))))
        return HR_NO_MEMORY;
    for (int i = 0; i < call->out_count; i++) {
        if (hr_shape_count(&call->out[i]->shape) == 0) continue;
        binding->view_offsets[i] = hr_call_view(call, i, &view);
        if (!hr_tensor_same_layout(&view, call->out[i]))
            memcpy(call->out[i]->strides, view.strides, sizeof view.strides);
    }
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    binding->calls[0].scratch = binding->scratch;
    return hr_call_run(&binding->calls[0]);
}

const hr_kernel hr_plain_kernel = {
    .name = "plain",
    .provider = HR_PROVIDER_PLAIN,
    .accepts = hr_accept_any,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};

static hr_status reshape_reorder(hr_binding *binding) {
    return HR_OK;
}

static hr_status run_reorder(const hr_binding *binding) {
    hr_tensor_copy(binding->out[0], binding->in[0]);
    return HR_OK;
}

const hr_kernel hr_plain_reorder_kernel = {
    .name = "reorder",
    .provider = HR_PROVIDER_PLAIN,
    .reshape = reshape_reorder,
    .run = run_reorder,
};
