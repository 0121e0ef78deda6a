/* Frees the batch size of a model that was exported with a fixed one. The graph is copied with that
 * size as a symbol, and a node that has the old size built in is restated. */
#include "base/map.h"
#include "formats/onnx/export/export.h"
#include "ops/list.h"
#include "train/trainee.h"

typedef struct opener {
    hr_emitter e;
    int64_t batch;     /* the fixed size; 0 to leave all sizes as they are */
    hr_value **copies; /* by the source's value ids */
    /* By symbol, for an axis into which the batch was merged: the factor that lies outside it. */
    hr_map outer_factors;
    hr_pool pool;
} opener;

/* The first axis that the copy of a value no longer knows, or -1. */
static int batch_axis(const opener *o, const hr_value *value) {
    const hr_value *copy = o->copies[value->id];
    const hr_shape *old = &value->tensor.shape;
    for (int i = 0; copy && copy->tensor.shape.rank == old->rank && i < old->rank; i++)
        if (old->dims[i] >= 0 && copy->tensor.shape.dims[i] < 0) return i;
    return -1;
}

static hr_value *emit_batch_size(hr_emitter *e, hr_value *x) {
    return hr_emit(e, "Shape", HR_IN(x), HR_ATTRS(hr_int("end", 1)));
}

static bool starts_with_batch(const opener *o, const hr_value *sizes) {
    int64_t first;
    return sizes && hr_shape_count(&sizes->tensor.shape) > 0 &&
           hr_operand_size(&sizes->tensor, 0, &first) && first == o->batch;
}

/* A reshape keeps the order of elements, so as many lie outside the batch after it as before. A
 * batch of one that falls between two axes is taken to join the inner one, unless that is the
 * last. */
static int axis_after_reshape(const hr_shape *shape, int64_t outside, int64_t batch) {
    int axis = 0;
    while (axis + 1 < shape->rank && hr_shape_product(shape, 0, axis) < outside &&
           hr_shape_product(shape, 0, axis + 1) <= outside)
        axis++;
    bool joins_outer = batch == 1 && axis > 0 && axis == shape->rank - 1 &&
                       shape->dims[axis] != 1 && hr_shape_product(shape, 0, axis) == outside;
    return axis - joins_outer;
}

/* Replaces the target, and returns the outer factor of the output's batch axis. */
static int64_t restate_reshape(opener *o, const hr_node *node, hr_value **inputs) {
    const hr_shape *from = &node->inputs[0]->tensor.shape;
    hr_shape to = node->outputs[0]->tensor.shape;
    int axis = batch_axis(o, node->inputs[0]);
    if (axis < 0) return 1;
    if (!hr_shape_is_known(from) || !hr_shape_is_known(&to) || to.rank == 0) {
        if (axis == 0 && starts_with_batch(o, inputs[1]))
            inputs[1] = hr_emit_with_size(&o->e, inputs[1], 0, emit_batch_size(&o->e, inputs[0]));
        return 1;
    }
    if (!inputs[1]->tensor.data || hr_shape_count(&to) == 0) return 1;
    const int64_t *factor =
        hr_map_get(&o->outer_factors, &inputs[0]->tensor.shape.dims[axis], sizeof(int64_t));
    int64_t outside = hr_shape_product(from, 0, axis) * (factor ? *factor : 1);
    axis = axis_after_reshape(&to, outside, o->batch);
    outside /= hr_shape_product(&to, 0, axis);
    to.dims[axis] = -1;
    inputs[1] = hr_emit_ints(&o->e, to.dims, to.rank);
    return outside;
}

/* A class token, say, is one row that every sample needs. */
static void restate_concat(opener *o, const hr_node *node, hr_value **inputs) {
    int rank = node->outputs[0]->tensor.shape.rank, batched = 0;
    while (batched < node->input_count && batch_axis(o, node->inputs[batched]) != 0) batched++;
    if (batched == node->input_count || o->batch != 1 || rank < 2 ||
        hr_attr_int(node, "axis", 0) % rank == 0)
        return;
    int64_t ones[HR_MAX_RANK];
    for (int i = 0; i < rank; i++) ones[i] = 1;
    for (int i = 0; i < node->input_count; i++)
        if (inputs[i]->tensor.shape.dims[0] == 1)
            inputs[i] = hr_emit_binary(&o->e, "Expand", inputs[i],
                                       hr_emit_with_size(&o->e, hr_emit_ints(&o->e, ones, rank), 0,
                                                         emit_batch_size(&o->e, inputs[batched])));
}

/* x[arange(batch), i] is exported as a lookup among the rows of all samples, and at batch 1 each
 * sample's offset has become a constant 0. */
static void restate_gather(opener *o, const hr_node *node, hr_value **inputs) {
    hr_emitter *e = &o->e;
    const hr_tensor *indices = &node->inputs[1]->tensor;
    if (o->batch != 1 || hr_attr_int(node, "axis", 0) != 0 || batch_axis(o, node->inputs[0]) != 0 ||
        indices->dtype != HR_I64 || indices->shape.rank < 1 || indices->shape.dims[0] != 1)
        return;
    int64_t column[HR_MAX_RANK];
    for (int i = 0; i < indices->shape.rank; i++) column[i] = i ? 1 : -1;
    hr_value *rows = hr_emit_unary(e, "Squeeze", emit_batch_size(e, inputs[0]));
    hr_value *offsets = hr_emit(
        e, "Range",
        HR_IN(hr_emit_int(e, 0), rows, hr_emit_int(e, node->inputs[0]->tensor.shape.dims[0])),
        HR_NO_ATTRS);
    inputs[1] = hr_emit_binary(
        e, "Add", inputs[1],
        hr_emit_binary(e, "Reshape", offsets, hr_emit_ints(e, column, indices->shape.rank)));
}

/* Initial states of zeros have the batch size built in, and are what a layer assumes anyway. */
static void restate_recurrent(const opener *o, hr_node *copy, hr_value **inputs) {
    enum { INITIAL_HIDDEN = 5, INITIAL_CELL = 6 };
    if (batch_axis(o, copy->inputs[0]) < 0) return;
    for (int i = INITIAL_HIDDEN; i <= INITIAL_CELL && i < copy->input_count; i++)
        if (copy->inputs[i] && hr_is_filled_with(copy->inputs[i], 0)) inputs[i] = NULL;
    while (copy->input_count > 1 && !inputs[copy->input_count - 1]) copy->input_count--;
}

static void restate_resize(opener *o, const hr_node *node, hr_value **inputs) {
    enum { SIZES = 3 };
    if (node->input_count > SIZES && !hr_attrs_find(node->attrs, "axes") &&
        batch_axis(o, node->inputs[0]) == 0 && starts_with_batch(o, inputs[SIZES]))
        inputs[SIZES] =
            hr_emit_with_size(&o->e, inputs[SIZES], 0, emit_batch_size(&o->e, inputs[0]));
}

/* Without axes, it would take away a batch of one and no other. `inputs` has room for them. */
static void restate_squeeze(opener *o, hr_node *copy, hr_value **inputs) {
    if (copy->input_count > 1 || batch_axis(o, copy->inputs[0]) < 0) return;
    const hr_shape *shape = &inputs[0]->tensor.shape;
    int64_t axes[HR_MAX_RANK];
    int count = 0;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == 1) axes[count++] = i;
    if (count)
        inputs[copy->input_count++] = hr_emit_ints(&o->e, axes, count);
    else
        copy->op = hr_op_find("Identity");
}

static void note_outer_factor(opener *o, const hr_value *value, int64_t factor) {
    int axis = batch_axis(o, value);
    if (factor == 1 || axis < 0 || o->e.status != HR_OK) return;
    int64_t *kept = hr_pool_copy(&o->pool, &factor, 1, sizeof factor);
    o->e.status =
        kept ? hr_map_put(&o->outer_factors, &o->copies[value->id]->tensor.shape.dims[axis],
                          sizeof(int64_t), kept)
             : HR_NO_MEMORY;
}

static void copy_node(opener *o, const hr_node *node) {
    hr_emitter *e = &o->e;
    hr_value **inputs =
        hr_pool_alloc(&o->pool, node->input_count + 1 + node->output_count, sizeof(hr_value *));
    if (!inputs) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    hr_value **outputs = inputs + node->input_count + 1;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = hr_emit_copy_of(e, node->inputs[i], o->copies);
    hr_node copy = *node;
    int64_t factor = 1;
    e->name = node->name;
    if (hr_node_is(node, "Reshape")) factor = restate_reshape(o, node, inputs);
    if (hr_node_is(node, "Gather")) restate_gather(o, node, inputs);
    if (hr_node_is(node, "Concat")) restate_concat(o, node, inputs);
    if (node->op->flags & HR_OP_RECURRENT) restate_recurrent(o, &copy, inputs);
    if (hr_node_is(node, "Resize")) restate_resize(o, node, inputs);
    if (hr_node_is(node, "Squeeze")) restate_squeeze(o, &copy, inputs);
    hr_emit_like(e, &copy, inputs, outputs);
    for (int i = 0; i < node->output_count; i++) o->copies[node->outputs[i]->id] = outputs[i];
    note_outer_factor(o, node->outputs[0], factor);
}

static void copy_graph(opener *o, const hr_graph *model, const bool *is_needed) {
    for (int i = 0; i < model->input_count; i++) {
        hr_port port = *model->inputs[i];
        hr_onnx_complete_port(&port);
        if (o->batch && port.kind == HR_DENSE && port.shape.rank > 0 &&
            port.shape.dims[0] == o->batch) {
            port.shape.dims[0] = HR_UNKNOWN;
            port.dim_names[0] = "batch";
        }
        o->copies[port.value->id] = hr_emit_input(&o->e, &port);
    }
    for (const hr_node *node = model->first; node && o->e.status == HR_OK; node = node->next)
        if (is_needed[node->id]) copy_node(o, node);
    for (int i = 0; i < model->output_count && o->e.status == HR_OK; i++)
        hr_emit_output_like(&o->e, model->outputs[i],
                            hr_emit_copy_of(&o->e, model->outputs[i]->value, o->copies));
}

hr_status hr_open_batch(const hr_graph *model, int64_t batch, hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    opener o = {{*out_graph}, batch, hr_alloc(model->value_count, sizeof(hr_value *))};
    bool *is_needed = hr_graph_needed_nodes(model);
    if (o.copies && is_needed)
        copy_graph(&o, model, is_needed);
    else
        o.e.status = HR_NO_MEMORY;
    hr_free(is_needed);
    hr_free(o.copies);
    hr_map_free(&o.outer_factors);
    hr_pool_free(&o.pool);
    return o.e.status;
}
