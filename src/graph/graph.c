#include "graph/graph.h"

#include "tensor/layout.h"

hr_status hr_graph_create(hr_graph **out_graph) {
    hr_graph *graph = hr_alloc(1, sizeof *graph);
    if (!graph) return HR_NO_MEMORY;
    atomic_init(&graph->references, 1);
    graph->last_symbol = HR_UNKNOWN;
    *out_graph = graph;
    return HR_OK;
}

hr_graph *hr_graph_retain(hr_graph *graph) {
    if (graph) atomic_fetch_add(&graph->references, 1);
    return graph;
}

static void release_subgraphs(const hr_node *node) {
    for (int i = 0; i < node->attrs.count; i++)
        if (node->attrs.items[i].type == HR_ATTR_GRAPH)
            hr_graph_release(node->attrs.items[i].graph);
}

void hr_graph_release(hr_graph *graph) {
    if (!graph || atomic_fetch_sub(&graph->references, 1) != 1) return;
    for (hr_node *node = graph->first; node; node = node->next) release_subgraphs(node);
    for (hr_value *value = graph->newest_value; value; value = value->older)
        hr_tensor_clear(&value->tensor);
    hr_free(graph->inputs);
    hr_free(graph->outputs);
    hr_pool_free(&graph->pool);
    hr_free(graph);
}

static const char *keep_name(hr_graph *graph, const char *name) {
    return name && *name ? hr_pool_text(&graph->pool, name, strlen(name)) : "";
}

static hr_value *add_value(hr_graph *graph, const char *name) {
    hr_value *value = hr_pool_alloc(&graph->pool, 1, sizeof *value);
    if (!value || !(value->name = keep_name(graph, name))) return NULL;
    value->tensor.shape.rank = HR_UNKNOWN;
    value->id = graph->value_count++;
    value->older = graph->newest_value;
    graph->newest_value = value;
    return value;
}

static void unlink_use(hr_use *use) {
    if (!use->link) return;
    *use->link = use->next;
    if (use->next) use->next->link = use->link;
    use->link = NULL;
}

static void move_use(hr_use *use, hr_value *value) {
    unlink_use(use);
    if (!value) return;
    use->next = value->uses;
    if (use->next) use->next->link = &use->next;
    use->link = &value->uses;
    value->uses = use;
}

void hr_graph_name_dims(hr_graph *graph, hr_shape *shape) {
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == HR_UNKNOWN) shape->dims[i] = --graph->last_symbol;
}

hr_port hr_port_named(const char *name) {
    return (hr_port){.name = name, .shape.rank = HR_UNKNOWN};
}

static hr_port *copy_port(hr_graph *graph, const hr_port *declared) {
    hr_port *port = hr_pool_copy(&graph->pool, declared, 1, sizeof *port);
    if (!port || !(port->name = keep_name(graph, declared->name))) return NULL;
    port->use = (hr_use){0};
    for (int i = 0; i < port->shape.rank; i++) {
        if (port->shape.dims[i] < 0) port->shape.dims[i] = HR_UNKNOWN;
        if (port->dim_names[i] && !(port->dim_names[i] = keep_name(graph, port->dim_names[i])))
            return NULL;
    }
    return port;
}

hr_status hr_graph_add_input(hr_graph *graph, const hr_port *declared, hr_value **out_value) {
    if (!hr_shape_fits(&declared->shape))
        return hr_fail(HR_INVALID, "input '%s' has the shape %s, which is too large",
                       declared->name, hr_shape_show(&declared->shape).text);
    HR_TRY(hr_reserve(&graph->inputs, &graph->input_capacity, graph->input_count + 1,
                      sizeof(hr_port *)));
    hr_port *port = copy_port(graph, declared);
    if (!port || !(port->value = add_value(graph, declared->name))) return HR_NO_MEMORY;
    if (!port->is_optional) {
        hr_tensor *known = &port->value->tensor;
        known->kind = port->kind;
        known->dtype = port->dtype;
        known->shape =
            port->kind == HR_DENSE || port->kind == HR_SPARSE_ROWS ? port->shape : (hr_shape){0};
        hr_graph_name_dims(graph, &known->shape);
    }
    graph->inputs[graph->input_count++] = port;
    *out_value = port->value;
    return HR_OK;
}

hr_status hr_graph_add_output(hr_graph *graph, const hr_port *declared, hr_value *value) {
    HR_TRY(hr_reserve(&graph->outputs, &graph->output_capacity, graph->output_count + 1,
                      sizeof(hr_port *)));
    hr_port *port = copy_port(graph, declared);
    if (!port) return HR_NO_MEMORY;
    port->use.index = graph->output_count;
    graph->outputs[graph->output_count++] = port;
    hr_graph_set_output(graph, port->use.index, value);
    return HR_OK;
}

void hr_graph_set_output(hr_graph *graph, int index, hr_value *value) {
    graph->outputs[index]->value = value;
    move_use(&graph->outputs[index]->use, value);
}

uint64_t hr_new_constant_id(void) {
    static atomic_uint_least64_t last_id;
    return atomic_fetch_add(&last_id, 1) + 1;
}

hr_status hr_graph_add_constant(hr_graph *graph, const char *name, const hr_tensor *tensor,
                                hr_value **out_value) {
    enum { SMALL_BYTES = 4096 }; /* cheaper to copy than to treat as unaligned ever after */
    hr_value *value = add_value(graph, name);
    if (!value) return HR_NO_MEMORY;
    value->tensor = hr_tensor_describe(tensor->dtype, &tensor->shape, tensor->data);
    size_t bytes = hr_tensor_bytes(&value->tensor);
    if (tensor->buffer && (bytes > SMALL_BYTES || (bytes && hr_tensor_is_aligned(tensor))))
        value->tensor.buffer = hr_buffer_retain(tensor->buffer);
    else if (!(value->tensor.data = hr_pool_copy(&graph->pool, tensor->data, bytes, 1)))
        return HR_NO_MEMORY;
    value->is_constant = true;
    value->constant_id = hr_new_constant_id();
    *out_value = value;
    return HR_OK;
}

hr_status hr_graph_insert_node(hr_graph *graph, hr_node *before, const hr_op *op, const char *name,
                               hr_values inputs, int output_count, hr_attrs attrs,
                               hr_node **out_node) {
    hr_pool *pool = &graph->pool;
    hr_node *node = hr_pool_alloc(pool, 1, sizeof *node);
    if (!node) return HR_NO_MEMORY;
    *node = (hr_node){.op = op,
                      .name = keep_name(graph, name),
                      .id = graph->node_count++,
                      .input_count = inputs.count,
                      .output_count = output_count,
                      .inputs = hr_pool_alloc(pool, inputs.count, sizeof(hr_value *)),
                      .outputs = hr_pool_alloc(pool, output_count, sizeof(hr_value *)),
                      .input_uses = hr_pool_alloc(pool, inputs.count, sizeof(hr_use))};
    if (!node->name || !node->inputs || !node->outputs || !node->input_uses) return HR_NO_MEMORY;
    HR_TRY(hr_attrs_copy(pool, attrs, &node->attrs));
    for (int i = 0; i < output_count; i++) {
        if (!(node->outputs[i] = add_value(graph, ""))) return HR_NO_MEMORY;
        node->outputs[i]->producer = node;
    }
    for (int i = 0; i < attrs.count; i++)
        if (attrs.items[i].type == HR_ATTR_GRAPH) hr_graph_retain(attrs.items[i].graph);
    for (int i = 0; i < inputs.count; i++) {
        node->input_uses[i] = (hr_use){.node = node, .index = i};
        hr_node_set_input(node, i, inputs.items[i]);
    }
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
    *out_node = node;
    return HR_OK;
}

void hr_graph_remove_node(hr_graph *graph, hr_node *node) {
    for (int i = 0; i < node->input_count; i++) unlink_use(&node->input_uses[i]);
    for (int i = 0; i < node->output_count; i++) node->outputs[i]->producer = NULL;
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
    release_subgraphs(node);
}

void hr_node_set_input(hr_node *node, int index, hr_value *value) {
    node->inputs[index] = value;
    move_use(&node->input_uses[index], value);
}

void hr_graph_replace_uses(hr_graph *graph, hr_value *old_value, hr_value *new_value) {
    while (old_value != new_value && old_value->uses) {
        const hr_use *use = old_value->uses;
        if (use->node)
            hr_node_set_input(use->node, use->index, new_value);
        else
            hr_graph_set_output(graph, use->index, new_value);
    }
}

bool *hr_graph_needed_nodes(const hr_graph *graph) {
    bool *is_needed = hr_alloc(graph->node_count, sizeof *is_needed);
    for (const hr_node *node = graph->last; is_needed && node; node = node->previous)
        for (int i = 0; i < node->output_count; i++)
            for (const hr_use *use = node->outputs[i]->uses; use; use = use->next)
                is_needed[node->id] |= !use->node || is_needed[use->node->id];
    return is_needed;
}

hr_status hr_node_fail(const hr_node *node, hr_status status) {
    if (!*node->name) return hr_fail_in(status, "%s", node->op->name);
    return hr_fail_in(status, "node '%s' (%s)", node->name, node->op->name);
}

bool hr_value_scalar(const hr_value *value, double *out_scalar) {
    if (!value || !value->tensor.data || hr_shape_count(&value->tensor.shape) != 1) return false;
    *out_scalar = hr_tensor_float(&value->tensor, 0);
    return true;
}

int64_t hr_attr_int(const hr_node *node, const char *name, int64_t fallback) {
    const hr_attr *attr = hr_attrs_find(node->attrs, name);
    return attr ? attr->integer : fallback;
}

double hr_attr_float(const hr_node *node, const char *name, double fallback) {
    const hr_attr *attr = hr_attrs_find(node->attrs, name);
    return attr ? attr->real : fallback;
}

const char *hr_attr_text(const hr_node *node, const char *name, const char *fallback) {
    const hr_attr *attr = hr_attrs_find(node->attrs, name);
    return attr ? attr->text : fallback;
}

int hr_attr_ints(const hr_node *node, const char *name, const int64_t **out_values) {
    const hr_attr *attr = hr_attrs_find(node->attrs, name);
    *out_values = attr ? attr->integers : NULL;
    return attr ? attr->count : 0;
}

int hr_attr_floats(const hr_node *node, const char *name, const double **out_values) {
    const hr_attr *attr = hr_attrs_find(node->attrs, name);
    *out_values = attr ? attr->reals : NULL;
    return attr ? attr->count : 0;
}

hr_graph *hr_attr_graph(const hr_node *node, const char *name) {
    const hr_attr *attr = hr_attrs_find(node->attrs, name);
    return attr ? attr->graph : NULL;
}
