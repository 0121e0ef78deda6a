/* A lowered graph as a GraphProto, in which every name is unique across all bodies. */
#include "formats/onnx/export/export.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/tensor.h"

/* One graph that is being encoded. */
typedef struct level {
    onnx_encoder *encoder;
    hr_pb_writer *out;
    const hr_graph *graph;
    const char **names; /* by value id */
    bool *is_needed;    /* by value id */
} level;

static void fail(onnx_encoder *encoder, hr_status status) {
    if (encoder->out.status == HR_OK) encoder->out.status = status;
}

static const char *claim_name(onnx_encoder *encoder, hr_map *taken, const char *wanted,
                              const char *fallback) {
    const char *name = *wanted ? wanted : fallback, *stem = name;
    while (name && hr_map_get_text(taken, name))
        name = hr_pool_format(&encoder->pool, "%s_%d", stem, ++encoder->last_suffix);
    fail(encoder, name ? hr_map_put_text(taken, name, encoder) : HR_NO_MEMORY);
    return name ? name : "";
}

static const char *new_value_name(onnx_encoder *encoder, const char *wanted) {
    return claim_name(encoder, &encoder->value_names, wanted, "value");
}

/* Quantized constants stay so, for runtimes that look for DequantizeLinear before an operator. */
static bool is_stored(const hr_value *value) {
    return hr_onnx_is_packed(value) ||
           (value->tensor.data && !hr_node_is(value->producer, "DequantizeLinear"));
}

static const char *store(onnx_encoder *encoder, const hr_value *value) {
    /* Small constants are told apart by content, since compositions make many that are equal. */
    enum { SMALL_BYTES = 64 };
    const bool is_packed = hr_onnx_is_packed(value);
    const hr_tensor *tensor = &(is_packed ? value->producer->inputs[0] : value)->tensor;
    const hr_shape *shape = &value->tensor.shape;
    const int64_t data_type = is_packed ? hr_onnx_packed_type(value) : tensor->dtype;
    struct {
        uint64_t id;
        int64_t dtype, rank, count;
        char bytes[SMALL_BYTES];
    } key = {0, data_type, shape->rank, hr_shape_count(shape)};
    if (!*value->name && key.rank <= 1 && hr_tensor_bytes(tensor) <= SMALL_BYTES)
        memcpy(key.bytes, tensor->data, hr_tensor_bytes(tensor));
    else
        key.id = value->constant_id;
    const char *name = hr_map_get(&encoder->stored_names, &key, sizeof key);
    if (name) return name;
    name = claim_name(encoder, &encoder->value_names, value->name, "constant");
    fail(encoder, hr_map_put(&encoder->stored_names, &key, sizeof key, (void *)name));
    fail(encoder, hr_reserve((void *)&encoder->stored, &encoder->stored_capacity,
                             encoder->stored_count + 1, sizeof(onnx_stored)));
    if (encoder->out.status == HR_OK)
        encoder->stored[encoder->stored_count++] = (onnx_stored){name, tensor, shape, data_type};
    return name;
}

static const char *name_of(const level *l, const hr_value *value) {
    if (!value) return "";
    if (is_stored(value)) return store(l->encoder, value);
    if (!l->names[value->id]) l->names[value->id] = new_value_name(l->encoder, value->name);
    return l->names[value->id];
}

static void put_shape(hr_pb_writer *out, const hr_port *port) {
    size_t shape = out->size;
    for (int i = 0; i < port->shape.rank; i++) {
        size_t dim = out->size;
        if (port->shape.dims[i] >= 0)
            hr_pb_put_int(out, DIM_VALUE, port->shape.dims[i]);
        else if (port->dim_names[i] && *port->dim_names[i])
            hr_pb_put_text(out, DIM_NAME, port->dim_names[i]);
        hr_pb_enclose(out, SHAPE_DIM, dim, 0);
    }
    hr_pb_enclose(out, TYPE_SHAPE, shape, 0);
}

/* Makes the type that was written since `start` the element type of a container. */
static void wrap_type(hr_pb_writer *out, uint32_t container, size_t start) {
    hr_pb_enclose(out, TYPE_ELEMENT, start, 0);
    hr_pb_enclose(out, container, start, 0);
}

static void put_port(hr_pb_writer *out, uint32_t field, const char *name, const hr_port *port) {
    size_t info = out->size;
    hr_pb_put_text(out, VALUE_INFO_NAME, name);
    if (port->dtype) {
        size_t type = out->size;
        hr_pb_put_int(out, TYPE_ELEMENT, port->dtype);
        if (port->kind != HR_ARRAY && port->shape.rank >= 0) put_shape(out, port);
        hr_pb_enclose(out, TYPE_TENSOR, type, 0);
        if (port->kind == HR_ARRAY) wrap_type(out, TYPE_SEQUENCE, type);
        if (port->is_optional) wrap_type(out, TYPE_OPTIONAL, type);
        hr_pb_enclose(out, VALUE_INFO_TYPE, type, 0);
    }
    hr_pb_enclose(out, field, info, 0);
}

/* What has been inferred of an output is surer than what was declared. */
static hr_port output_port(const hr_port *declared) {
    hr_port port = *declared;
    const hr_tensor *known = &port.value->tensor;
    if (known->dtype) port.dtype = known->dtype;
    if (known->kind == HR_ARRAY) port.kind = HR_ARRAY;
    if (known->kind != HR_DENSE || known->shape.rank < 0) return port;
    if (known->shape.rank != port.shape.rank)
        memset((void *)port.dim_names, 0, sizeof port.dim_names);
    port.shape = known->shape;
    return port;
}

static void put_body(const level *outer, const hr_node *node, const hr_attr *attr);

static void put_attribute(const level *l, const hr_node *node, const hr_attr *attr) {
    static const char types[] = {
        [KIND_FLOAT] = HR_ATTR_FLOAT, [KIND_INT] = HR_ATTR_INT,       [KIND_TEXT] = HR_ATTR_TEXT,
        [KIND_GRAPH] = HR_ATTR_GRAPH, [KIND_FLOATS] = HR_ATTR_FLOATS, [KIND_INTS] = HR_ATTR_INTS,
        [KIND_TEXTS] = HR_ATTR_TEXTS};
    hr_pb_writer *out = l->out;
    size_t start = out->size;
    hr_pb_put_text(out, ATTRIBUTE_NAME, attr->name);
    if (attr->type == HR_ATTR_FLOAT) hr_pb_put_float(out, ATTRIBUTE_FLOAT, (float)attr->real);
    if (attr->type == HR_ATTR_INT) hr_pb_put_int(out, ATTRIBUTE_INT, attr->integer);
    if (attr->type == HR_ATTR_TEXT) hr_pb_put_text(out, ATTRIBUTE_TEXT, attr->text);
    if (attr->type == HR_ATTR_GRAPH) put_body(l, node, attr);
    for (int i = 0; i < attr->count; i++) {
        if (attr->type == HR_ATTR_FLOATS)
            hr_pb_put_float(out, ATTRIBUTE_FLOATS, (float)attr->reals[i]);
        if (attr->type == HR_ATTR_INTS) hr_pb_put_int(out, ATTRIBUTE_INTS, attr->integers[i]);
        if (attr->type == HR_ATTR_TEXTS) hr_pb_put_text(out, ATTRIBUTE_TEXTS, attr->texts[i]);
    }
    hr_pb_put_int(out, ATTRIBUTE_KIND,
                  (const char *)memchr(types, (int)attr->type, sizeof types) - types);
    hr_pb_enclose(out, NODE_ATTRIBUTE, start, 0);
}

static void put_node(const level *l, const hr_node *node) {
    if (l->out->status != HR_OK) return;
    const char *obstacle = NULL;
    const bool is_microsofts = hr_node_is(node, "MatMulNBits");
    if ((node->op->flags & HR_OP_NOT_ONNX) && !is_microsofts)
        obstacle = node->op->flags & HR_OP_READS_LOD ? "sequence offsets (LoD)" : "this operator";
    if (hr_node_is(node, "Optional") && !hr_node_input(node, 0))
        obstacle = "an absent value of no known type";
    if (obstacle) {
        fail(l->encoder,
             hr_node_fail(node, hr_fail(HR_UNSUPPORTED, "ONNX cannot express %s", obstacle)));
        return;
    }
    size_t start = l->out->size;
    for (int i = 0; i < node->input_count - hr_attr_int(node, "captures", 0); i++)
        hr_pb_put_text(l->out, NODE_INPUT, name_of(l, node->inputs[i]));
    for (int i = 0; i < node->output_count; i++) {
        const hr_value *output = node->outputs[i];
        hr_pb_put_text(l->out, NODE_OUTPUT,
                       is_stored(output) ? new_value_name(l->encoder, "") : name_of(l, output));
    }
    hr_pb_put_text(l->out, NODE_NAME,
                   claim_name(l->encoder, &l->encoder->node_names, node->name, node->op->name));
    const bool has_levels = is_microsofts && hr_attr_int(node, "quant_type", -1) >= 0;
    hr_pb_put_text(l->out, NODE_OP, has_levels ? "MatMulBnb4" : node->op->name);
    if (is_microsofts) hr_pb_put_text(l->out, NODE_DOMAIN, "com.microsoft");
    l->encoder->uses_microsoft_domain |= is_microsofts;
    for (const hr_attr *attr = node->attrs.items; attr < node->attrs.items + node->attrs.count;
         attr++) {
        /* An empty list means what none does, but for the shape of a scalar. */
        bool is_empty =
            strchr("IFS", (int)attr->type) && !attr->count && strcmp(attr->name, "shape") != 0;
        if (!is_empty && strcmp(attr->name, "captures") != 0) put_attribute(l, node, attr);
    }
    hr_pb_enclose(l->out, GRAPH_NODE, start, 0);
}

static bool is_written(const level *l, const hr_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (l->is_needed[node->outputs[i]->id] && !is_stored(node->outputs[i])) return true;
    return false;
}

/* The inputs have their names. An output is given its own, or else is copied to it. */
static void put_nodes_and_outputs(const level *l, const char **output_names) {
    const hr_graph *graph = l->graph;
    for (int i = 0; i < graph->output_count; i++) {
        const hr_value *value = graph->outputs[i]->value;
        l->is_needed[value->id] = true;
        if (!l->names[value->id]) l->names[value->id] = output_names[i];
    }
    for (const hr_node *node = graph->last; node; node = node->previous) {
        int needed_count = is_written(l, node) ? node->input_count : 0;
        for (int i = 0; i < needed_count; i++)
            if (node->inputs[i]) l->is_needed[node->inputs[i]->id] = true;
    }
    for (const hr_node *node = graph->first; node; node = node->next)
        if (is_written(l, node)) put_node(l, node);
    for (int i = 0; i < graph->output_count; i++) {
        const char *source = name_of(l, graph->outputs[i]->value);
        if (strcmp(source, output_names[i]) != 0) {
            size_t start = l->out->size;
            hr_pb_put_text(l->out, NODE_INPUT, source);
            hr_pb_put_text(l->out, NODE_OUTPUT, output_names[i]);
            hr_pb_put_text(l->out, NODE_OP, "Identity");
            hr_pb_enclose(l->out, GRAPH_NODE, start, 0);
        }
        hr_port port = output_port(graph->outputs[i]);
        put_port(l->out, GRAPH_OUTPUT, output_names[i], &port);
    }
}

/* Returns room for the names of the outputs, or NULL. */
static const char **open_level(onnx_encoder *encoder, const hr_graph *graph, const char *name,
                               level *l) {
    *l = (level){
        encoder, &encoder->out, graph,
        hr_pool_alloc(&encoder->pool, graph->value_count + graph->output_count, sizeof(char *)),
        hr_pool_alloc(&encoder->pool, graph->value_count, sizeof(bool))};
    hr_pb_put_text(l->out, GRAPH_NAME, name);
    if (l->names && l->is_needed) return l->names + graph->value_count;
    fail(encoder, HR_NO_MEMORY);
    return NULL;
}

static void put_body(const level *outer, const hr_node *node, const hr_attr *attr) {
    const hr_graph *body = attr->graph;
    size_t start = outer->out->size;
    level l;
    const char **output_names = open_level(outer->encoder, body, attr->name, &l);
    if (!output_names) return;
    int own_count = body->input_count - (int)hr_attr_int(node, "captures", 0);
    for (int i = 0; i < body->input_count; i++) {
        hr_port port = *body->inputs[i];
        if (i >= own_count) {
            l.names[port.value->id] =
                name_of(outer, node->inputs[node->input_count - body->input_count + i]);
            continue;
        }
        if (i < 2 && hr_node_is(node, "Loop")) {
            port.dtype = i == 0 ? HR_I64 : HR_BOOL;
            port.shape = (hr_shape){port.shape.rank == 1, {1}};
        }
        put_port(l.out, GRAPH_INPUT, name_of(&l, port.value), &port);
    }
    for (int i = 0; i < body->output_count; i++)
        output_names[i] = new_value_name(l.encoder, body->outputs[i]->name);
    put_nodes_and_outputs(&l, output_names);
    hr_pb_enclose(l.out, ATTRIBUTE_GRAPH, start, 0);
}

void hr_onnx_encode_graph(onnx_encoder *encoder, const hr_graph *graph, const char *name) {
    level l;
    const char **output_names = open_level(encoder, graph, name, &l);
    if (!output_names) return;
    for (int i = 0; i < graph->input_count; i++) {
        const hr_port *port = graph->inputs[i];
        if (port->kind == HR_SPARSE_ROWS)
            fail(encoder,
                 hr_fail(HR_UNSUPPORTED, "ONNX cannot express input '%s', which is sparse rows",
                         port->name));
        l.names[port->value->id] = new_value_name(encoder, port->name);
        put_port(l.out, GRAPH_INPUT, l.names[port->value->id], port);
    }
    for (int i = 0; i < graph->output_count; i++) {
        const hr_port *port = graph->outputs[i];
        const char *present = l.names[port->value->id];
        output_names[i] = present && strcmp(present, port->name) == 0
                              ? present
                              : new_value_name(encoder, port->name);
    }
    put_nodes_and_outputs(&l, output_names);
}

void hr_onnx_encoder_clear(onnx_encoder *encoder) {
    hr_free(encoder->out.data);
    hr_free(encoder->stored);
    hr_pool_free(&encoder->pool);
    hr_map_free(&encoder->value_names);
    hr_map_free(&encoder->node_names);
    hr_map_free(&encoder->stored_names);
}
