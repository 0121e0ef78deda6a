#include "quant/samples.h"

#include "base/integer.h"

hr_tensor **hr_tensors_create(int count) {
    return hr_alloc(count, sizeof(hr_tensor *));
}

void hr_tensors_release(hr_tensor **tensors, int count) {
    for (int i = 0; tensors && i < count; i++) hr_tensor_release(tensors[i]);
    hr_free(tensors);
}

int64_t hr_batch_size(const hr_graph *graph, hr_tensor *const *inputs) {
    for (int i = 0; i < graph->input_count; i++) {
        const hr_tensor *input = inputs[i];
        const hr_shape *declared = &graph->inputs[i]->shape;
        if (input->kind != HR_DENSE || input->lod || input->shape.rank < 2 ||
            input->shape.dims[0] != inputs[0]->shape.dims[0] ||
            (declared->rank > 0 && declared->dims[0] >= 0))
            return 1;
    }
    return graph->input_count ? hr_max(inputs[0]->shape.dims[0], 1) : 1;
}

hr_status hr_copy_samples(const hr_graph *graph, hr_tensor *const *inputs, int64_t size,
                          int64_t begin, int64_t end, hr_tensor **parts) {
    for (int i = 0; i < graph->input_count; i++) {
        HR_TRY(hr_tensor_new(&parts[i]));
        if (end - begin == size) {
            HR_TRY(hr_tensor_assign(parts[i], inputs[i]));
            continue;
        }
        hr_tensor view = hr_tensor_borrow(inputs[i]);
        view.data =
            (char *)view.data + begin * view.strides[0] * (int64_t)hr_dtype_size(view.dtype);
        view.shape.dims[0] = end - begin;
        HR_TRY(hr_tensor_assign(parts[i], &view));
    }
    return HR_OK;
}

/* The rows of a table that the value indexes, or 0. */
static int64_t rows_indexed_by(const hr_value *value, int depth) {
    int64_t rows = 0;
    for (const hr_use *use = value->uses; use && !rows; use = use->next) {
        const hr_node *node = use->node;
        if (!node) continue;
        bool looks_up = hr_node_is(node, "Embedding") ||
                        (hr_node_is(node, "Gather") && hr_attr_int(node, "axis", 0) == 0);
        if (looks_up && use->index == 1 && node->inputs[0]->is_constant &&
            node->inputs[0]->tensor.shape.rank > 0)
            rows = node->inputs[0]->tensor.shape.dims[0];
        else if (depth > 0 && use->index == 0 && (node->op->view || hr_node_is(node, "Cast")))
            rows = rows_indexed_by(node->outputs[0], depth - 1);
    }
    return rows;
}

/* Floats lie in [0, 1), bytes take any value, indices pick any row, and the rest (masks and sizes)
 * are 1. */
static void fill(hr_tensor *tensor, int64_t rows, uint64_t *state) {
    double span = hr_dtype_is_float(tensor->dtype) ? 1
                  : rows                           ? (double)rows
                  : tensor->dtype == HR_U8         ? UINT8_MAX + 1
                                                   : 0;
    for (int64_t i = 0, count = hr_shape_count(&tensor->shape); i < count; i++) {
        *state = *state * 6364136223846793005u + 1442695040888963407u; /* Knuth's generator */
        hr_tensor_set_float(tensor, i, span > 0 ? span * (double)(*state >> 40) / (1 << 24) : 1);
    }
}

static hr_status make_one_sequence(hr_tensor *tensor) {
    HR_TRY(hr_tensor_new(&tensor->lod));
    HR_TRY(hr_tensor_resize_items(tensor->lod, HR_ARRAY, HR_I64, 1));
    hr_tensor *level = tensor->lod->items[0];
    HR_TRY(hr_tensor_resize(level, HR_I64, &(hr_shape){1, {2}}));
    int64_t *offsets = level->data;
    offsets[0] = 0;
    offsets[1] = tensor->shape.dims[0];
    return HR_OK;
}

static hr_status make_up_input(const hr_port *port, int64_t free_size, uint64_t *state,
                               hr_tensor **out_tensor) {
    enum { LOOKUP_DEPTH = 4, MOST_ELEMENTS = 1 << 24 };
    HR_TRY(hr_tensor_new(out_tensor));
    hr_tensor *tensor = *out_tensor;
    if (port->is_optional) {
        tensor->kind = HR_ABSENT;
        return HR_OK;
    }
    hr_shape shape = port->shape.rank < 0 ? (hr_shape){2, {HR_UNKNOWN, HR_UNKNOWN}} : port->shape;
    for (int i = 0; i < shape.rank; i++) {
        int64_t guess = i == 0 && !port->lod_levels ? 1 : free_size;
        if (shape.dims[i] < 0) shape.dims[i] = port->dim_hints[i] > 0 ? port->dim_hints[i] : guess;
    }
    if (port->kind != HR_DENSE || !port->dtype || port->lod_levels > 1 || !hr_shape_fits(&shape) ||
        hr_shape_count(&shape) > MOST_ELEMENTS)
        return hr_fail(HR_INVALID, "input '%s' cannot be made up", port->name);
    HR_TRY(hr_tensor_resize(tensor, port->dtype, &shape));
    fill(tensor, rows_indexed_by(port->value, LOOKUP_DEPTH), state);
    return port->lod_levels ? make_one_sequence(tensor) : HR_OK;
}

/* Images whose channels are left free have as many as the first convolution reads. */
static hr_port with_channel_hint(const hr_network *network, const hr_port *port) {
    hr_port hinted = *port;
    const hr_layer *first = network->layer_count ? &network->layers[0] : NULL;
    if (first && first->kind == HR_LAYER_CONV &&
        port->shape.rank == first->weights->tensor.shape.rank && !port->dim_hints[1])
        hinted.dim_hints[1] = first->inputs;
    return hinted;
}

hr_status hr_make_up_inputs(const hr_network *network, int attempt, hr_tensor **inputs) {
    const int64_t sizes[] = {
        64, network->layer_count ? network->layers[0].inputs : 1, 224, 32, 28, 112, 48, 256, 512,
        1};
    if (attempt >= HR_COUNT_OF(sizes)) return HR_UNSUPPORTED;
    uint64_t state = 0;
    for (int i = 0; i < network->graph->input_count; i++) {
        hr_port port = with_channel_hint(network, network->graph->inputs[i]);
        HR_TRY(make_up_input(&port, sizes[attempt], &state, &inputs[i]));
    }
    return HR_OK;
}
