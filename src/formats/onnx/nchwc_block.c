#include "formats/onnx/nchwc_block.h"

#include "base/integer.h"

enum { NARROW = 8, WIDE = 16 };

typedef struct evidence {
    hr_onnx_storage *storage;
    bool has_filters, is_narrow, is_wide;
} evidence;

typedef struct graph_scan {
    evidence *found;
    hr_map initializers;
    hr_map channels; /* of the tensors that are known to be in blocks: an int64_t, with padding */
    hr_pool pool;
} graph_scan;

static int64_t integer_attribute(const onnx_node *node, const char *name, int64_t fallback) {
    for (int i = 0; i < node->attr_count; i++) {
        const hr_attr *attr = &node->attrs[i].plain;
        if (attr->type == HR_ATTR_INT && strcmp(attr->name, name) == 0) return attr->integer;
    }
    return fallback;
}

/* Leaves `tensor` empty unless that input is an initializer. */
static hr_status read_input(const graph_scan *scan, const onnx_node *node, int index,
                            hr_tensor *tensor) {
    const onnx_named *stored = index < node->input_count
                                   ? hr_map_get_text(&scan->initializers, node->inputs[index])
                                   : NULL;
    if (!stored || stored->is_sparse) return HR_OK;
    return hr_onnx_read_tensor(scan->found->storage, stored->message, tensor);
}

/* Whether, among the runs of 8 floats from `first` up to `end`, every other one is all zeros. */
static bool alternate_runs_are_zero(const hr_tensor *tensor, int64_t first, int64_t end) {
    static const char zeros[NARROW * sizeof(float)];
    for (int64_t run = first; run < end; run += 2)
        if (memcmp((const char *)tensor->data + run * sizeof zeros, zeros, sizeof zeros) != 0)
            return false;
    return true;
}

/* Eight or more channels of padding in a block of 16 blank the upper half of each of its rows, and
 * the end of the bias. In blocks of 8, padding has another pattern, and so has a pruned channel. */
static bool has_wide_padding(const hr_tensor *filters, const hr_tensor *bias) {
    const int64_t *dims = filters->shape.dims, rows = dims[1] * dims[2] * dims[3];
    const int64_t end = dims[0] / NARROW * rows, last_block = end - 2 * rows;
    if (rows < NARROW || !alternate_runs_are_zero(filters, last_block + 1, end) ||
        alternate_runs_are_zero(filters, end - rows / 2 * 2, end))
        return false;
    /* Pruning every other input would blank the other blocks too, and spare the bias. */
    const bool spares_other_blocks = !alternate_runs_are_zero(filters, 1, last_block);
    if (!bias->dtype) return spares_other_blocks;
    const int64_t runs = dims[0] / NARROW;
    return bias->dtype == HR_F32 && bias->shape.rank == 1 && bias->shape.dims[0] == dims[0] &&
           alternate_runs_are_zero(bias, runs - 1, runs) &&
           (spares_other_blocks || (!last_block && !alternate_runs_are_zero(bias, 0, 1)));
}

/* Outputs are padded to whole blocks. So are inputs, unless they are fewer than one block: those
 * of a first layer, which are not in blocks, or the one of a depthwise layer. */
static void judge_filters(evidence *found, const hr_tensor *filters, const hr_tensor *bias,
                          int64_t groups) {
    const int64_t outputs = filters->shape.dims[0], inputs = filters->shape.dims[1];
    const bool has_blocked_inputs = groups > 1 ? inputs > 1 : inputs > WIDE;
    if (outputs % WIDE || (has_blocked_inputs && inputs % WIDE))
        found->is_narrow = true;
    else if (hr_shape_count(&filters->shape) > 0 && has_wide_padding(filters, bias))
        found->is_wide = true;
    if (inputs > NARROW && inputs < WIDE) found->is_wide = true;
}

static hr_status scan_convolution(const graph_scan *scan, const onnx_node *node,
                                  int64_t *channels) {
    hr_tensor filters = {0}, bias = {0};
    hr_status status = read_input(scan, node, 1, &filters);
    if (status == HR_OK) status = read_input(scan, node, 2, &bias);
    scan->found->has_filters = true;
    if (status == HR_OK && filters.dtype == HR_F32 && filters.shape.rank == 4) {
        *channels = filters.shape.dims[0];
        judge_filters(scan->found, &filters, &bias, integer_attribute(node, "group", 1));
    }
    hr_tensor_clear(&filters);
    hr_tensor_clear(&bias);
    return status;
}

/* To broadcast, the optimizer reshapes a tensor to [N, C / block, H, W, block]. */
static hr_status scan_reshape(const graph_scan *scan, const onnx_node *node) {
    hr_tensor shape = {0};
    int64_t dims[5];
    const hr_status status = read_input(scan, node, 1, &shape);
    if (status == HR_OK && shape.dtype == HR_I64 && shape.shape.rank == 1 &&
        shape.shape.dims[0] == HR_COUNT_OF(dims)) {
        memcpy(dims, shape.data, sizeof dims);
        scan->found->is_narrow |= dims[4] == NARROW;
        scan->found->is_wide |= dims[4] == WIDE;
    }
    hr_tensor_clear(&shape);
    return status;
}

static hr_status scan_node(graph_scan *scan, const onnx_node *node) {
    if (!node->input_count || node->output_count != 1) return HR_OK;
    const bool is_nchwc = strcmp(node->domain, ONNX_NCHWC_DOMAIN) == 0;
    const int64_t *known = hr_map_get_text(&scan->channels, node->inputs[0]);
    int64_t channels = known ? *known : 0;
    if (is_nchwc && strcmp(node->op, "Conv") == 0) {
        channels = 0;
        HR_TRY(scan_convolution(scan, node, &channels));
    } else if (known && strcmp(node->op, "Reshape") == 0) {
        return scan_reshape(scan, node);
    } else if (is_nchwc && strcmp(node->op, "ReorderOutput") == 0) {
        const int64_t kept = integer_attribute(node, "channels", 0);
        scan->found->is_wide |= kept > 0 && kept <= channels - NARROW;
        return HR_OK;
    } else if (node->input_count > 1 && strcmp(node->op, "Add") != 0) {
        return HR_OK; /* it may change the number of channels */
    }
    if (!channels) return HR_OK;
    int64_t *kept = hr_pool_alloc(&scan->pool, 1, sizeof *kept);
    if (!kept) return HR_NO_MEMORY;
    *kept = channels;
    return hr_map_put_text(&scan->channels, node->outputs[0], kept);
}

/* Nodes that the outputs do not need count too. */
static hr_status scan_graph(evidence *found, const onnx_graph *graph, int depth) {
    if (depth > ONNX_DEEPEST_NESTING) return HR_OK;
    graph_scan scan = {found};
    hr_status status = HR_OK;
    for (int i = 0; status == HR_OK && i < graph->initializers.count; i++) {
        onnx_named *stored = &graph->initializers.items[i];
        status = hr_map_put_text(&scan.initializers, stored->name, stored);
    }
    for (int i = 0; status == HR_OK && i < graph->node_count; i++) {
        const onnx_node *node = &graph->nodes[i];
        status = scan_node(&scan, node);
        for (int k = 0; status == HR_OK && k < node->attr_count; k++)
            if (node->attrs[k].graph) status = scan_graph(found, node->attrs[k].graph, depth + 1);
    }
    hr_map_free(&scan.initializers);
    hr_map_free(&scan.channels);
    hr_pool_free(&scan.pool);
    return status;
}

hr_status hr_onnx_find_nchwc_block(onnx_reader *reader) {
    evidence found = {&reader->storage};
    HR_TRY(scan_graph(&found, &reader->model.graph, 0));
    /* Only filters are stored in blocks. A function is not scanned, and may hold some. */
    const bool matters = found.has_filters || reader->model.functions.count;
    if (found.is_narrow == found.is_wide && (matters || found.is_wide))
        return hr_fail(HR_UNSUPPORTED,
                       "ONNX Runtime saved this file at ORT_ENABLE_ALL, with weights in blocks of "
                       "8 or 16 channels to suit its CPU (" ONNX_NCHWC_DOMAIN "), and the file "
                       "does not show which. Open the original model, or save it at "
                       "ORT_ENABLE_EXTENDED");
    reader->nchwc_block = found.is_wide ? WIDE : NARROW;
    return HR_OK;
}
