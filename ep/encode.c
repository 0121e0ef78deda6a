#include "encode.h"

#include <stdio.h>

/* The field numbers of onnx.proto. */
enum {
    MODEL_IR_VERSION = 1,
    MODEL_GRAPH = 7,
    MODEL_OPSET = 8,
    OPSET_DOMAIN = 1,
    OPSET_VERSION = 2
};
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum {
    ATTR_NAME = 1,
    ATTR_FLOAT,
    ATTR_INT,
    ATTR_TEXT,
    ATTR_TENSOR,
    ATTR_GRAPH,
    ATTR_FLOATS,
    ATTR_INTS,
    ATTR_TEXTS,
    ATTR_KIND = 20
};
enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_NAME = 8,
    TENSOR_DATA = 9,
    TENSOR_EXTERNAL = 13,
    TENSOR_IS_EXTERNAL = 14
};
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2, PORT_NAME = 1, PORT_TYPE = 2 };
enum { TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2, SHAPE_DIM = 1, DIM_VALUE = 1 };

enum { WIRE_VARINT = 0, WIRE_BYTES = 2, WIRE_FIXED32 = 5, LENGTH_BYTES = 5 };
enum { LARGEST_INLINE_WEIGHT = 1024 };

typedef struct encoder {
    ep_scope *s;
    ep_encoded model;
    size_t capacity, input_count;
    void *locations; /* the names of the weights */
    const OrtSessionOptions *session_options;
} encoder;

/* ---- The wire format ------------------------------------------------------------------------- */

static void put(encoder *e, const void *bytes, size_t size) {
    if (e->s->status || !size) return;
    if (e->model.size + size > e->capacity) {
        size_t capacity = 2 * (e->model.size + size);
        uint8_t *data = realloc(e->model.data, capacity);
        if (!data) {
            ep_fail(e->s, ORT_FAIL, "out of memory");
            return;
        }
        e->model.data = data;
        e->capacity = capacity;
    }
    memcpy(e->model.data + e->model.size, bytes, size);
    e->model.size += size;
}

static void put_varint(encoder *e, uint64_t number) {
    for (; number >= 0x80; number >>= 7) put(e, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    put(e, &(uint8_t){(uint8_t)number}, 1);
}

static void put_int(encoder *e, int field, int64_t value) {
    put_varint(e, field << 3 | WIRE_VARINT);
    put_varint(e, (uint64_t)value);
}

static void put_bytes(encoder *e, int field, const void *bytes, size_t size) {
    put_varint(e, field << 3 | WIRE_BYTES);
    put_varint(e, size);
    put(e, bytes, size);
}

static void put_text(encoder *e, int field, const char *text) {
    put_bytes(e, field, text, strlen(text));
}

/* Starts a message, with room for a length that `end` fills in. */
static size_t begin(encoder *e, int field) {
    put_varint(e, field << 3 | WIRE_BYTES);
    put(e, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES);
    return e->model.size;
}

static void end(encoder *e, size_t start) {
    size_t length = e->model.size - start;
    for (int i = 0; !e->s->status && i < LENGTH_BYTES; i++, length >>= 7)
        e->model.data[start - LENGTH_BYTES + i] = (length & 0x7f) | (i + 1 < LENGTH_BYTES) << 7;
}

/* ---- Tensors and ports ----------------------------------------------------------------------- */

static void lend(encoder *e, const char *name, const void *data, size_t size) {
    char other[32]; /* sibling subgraphs may use one name */
    for (size_t n = hr_bundle_count(e->model.weights);
         !ep_names_add(e->s, &e->locations, name) && !e->s->status; n++, name = other)
        snprintf(other, sizeof other, "#%zu", n);
    hr_tensor *bytes = NULL;
    ep_keep(e->s, hr_tensor_wrap(HR_U8, 1, &(int64_t){(int64_t)size}, (void *)data, &bytes));
    if (!e->s->status) ep_keep(e->s, hr_bundle_add(e->model.weights, name, bytes));
    hr_tensor_release(bytes);
    size_t entry = begin(e, TENSOR_EXTERNAL);
    put_text(e, ENTRY_KEY, "location");
    put_text(e, ENTRY_VALUE, name);
    end(e, entry);
    put_int(e, TENSOR_IS_EXTERNAL, 1);
}

/* One without a name is always copied. */
static void put_tensor(encoder *e, int field, const char *name, const OrtValue *tensor) {
    ep_shape shape = ep_tensor_shape(e->s, tensor);
    const void *data = NULL;
    size_t size = 0, start = begin(e, field);
    EP_ASK(e->s, GetTensorSizeInBytes, tensor, &size);
    EP_ASK(e->s, GetTensorData, tensor, &data);
    put_text(e, TENSOR_NAME, name);
    put_int(e, TENSOR_TYPE, shape.type);
    for (size_t axis = 0; axis < shape.rank; axis++) put_int(e, TENSOR_DIMS, shape.dims[axis]);
    if (*name && size > LARGEST_INLINE_WEIGHT)
        lend(e, name, data, size);
    else
        put_bytes(e, TENSOR_DATA, data, size);
    end(e, start);
}

/* A value given by AddInitializer replaces the graph's, and a provider cannot read it. It shows
 * only in that the options refuse a second one of that name. */
static void refuse_if_replaced(encoder *e, const char *name) {
    static float number;
    OrtSessionOptions *options = NULL;
    OrtMemoryInfo *memory = NULL;
    OrtValue *probe = NULL;
    EP_ASK(e->s, CloneSessionOptions, e->session_options, &options);
    EP_ASK(e->s, CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault, &memory);
    EP_ASK(e->s, CreateTensorWithDataAsOrtValue, memory, &number, sizeof number, NULL, 0,
           ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &probe);
    OrtStatus *refusal = e->s->status ? NULL : ort->AddInitializer(options, name, probe);
    if (refusal)
        ep_fail(e->s, ORT_NOT_IMPLEMENTED, "the session's options replace the initializer '%s'",
                name);
    ort->ReleaseStatus(refusal);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseValue(probe);
    ort->ReleaseMemoryInfo(memory);
}

static void put_initializer(encoder *e, const OrtValueInfo *value) {
    refuse_if_replaced(e, ep_value_name(e->s, value));
    const OrtValue *tensor = NULL;
    EP_ASK(e->s, ValueInfo_GetInitializerValue, value, &tensor);
    if (!tensor) ep_fail(e->s, ORT_NOT_IMPLEMENTED, "an initializer has no dense value");
    put_tensor(e, GRAPH_INITIALIZER, ep_value_name(e->s, value), tensor);
}

typedef enum port_detail { NAME_ONLY, WITH_TYPE, WITH_RANK, WITH_SIZES } port_detail;

static void put_type(encoder *e, const OrtValueInfo *value, port_detail detail) {
    const OrtTensorTypeAndShapeInfo *info = ep_value_type(e->s, value);
    if (!info)
        ep_fail(e->s, ORT_NOT_IMPLEMENTED, "'%s' is not known to be a tensor",
                ep_value_name(e->s, value));
    ep_shape shape = ep_read_shape(e->s, info);
    if (!hr_dtype_size((hr_dtype)shape.type))
        ep_fail(e->s, ORT_NOT_IMPLEMENTED, "'%s' has ONNX's element type %d",
                ep_value_name(e->s, value), (int)shape.type);
    size_t type = begin(e, PORT_TYPE), tensor = begin(e, TYPE_TENSOR);
    put_int(e, TYPE_ELEMENT, shape.type);
    /* ONNX Runtime lets a tensor of any rank stand for one that is declared a scalar. */
    if (detail >= WITH_RANK && shape.rank) {
        size_t dims = begin(e, TYPE_SHAPE);
        for (size_t axis = 0; axis < shape.rank; axis++) {
            size_t dim = begin(e, SHAPE_DIM);
            if (detail == WITH_SIZES && shape.dims[axis] >= 0)
                put_int(e, DIM_VALUE, shape.dims[axis]);
            end(e, dim);
        }
        end(e, dims);
    }
    end(e, tensor);
    end(e, type);
}

static void put_port(encoder *e, int field, const OrtValueInfo *value, port_detail detail) {
    size_t start = begin(e, field);
    put_text(e, PORT_NAME, ep_value_name(e->s, value));
    if (detail != NAME_ONLY) put_type(e, value, detail);
    end(e, start);
}

/* ---- Nodes ----------------------------------------------------------------------------------- */

static void put_nodes(encoder *e, ep_nodes nodes);

static void put_subgraph(encoder *e, const OrtGraph *graph) {
    ep_values inputs = ep_graph_inputs(e->s, graph), outputs = ep_graph_outputs(e->s, graph),
              stored = ep_graph_initializers(e->s, graph);
    for (size_t i = 0; i < inputs.count; i++) put_port(e, GRAPH_INPUT, inputs.items[i], NAME_ONLY);
    for (size_t i = 0; i < outputs.count; i++)
        put_port(e, GRAPH_OUTPUT, outputs.items[i], NAME_ONLY);
    for (size_t i = 0; i < stored.count; i++) {
        bool is_outer = false;
        EP_ASK(e->s, ValueInfo_IsFromOuterScope, stored.items[i], &is_outer);
        if (!is_outer) put_initializer(e, stored.items[i]);
    }
    put_nodes(e, ep_graph_nodes(e->s, graph));
}

/* AttributeProto numbers its kinds in the order of their fields. */
static void put_kind(encoder *e, int field) {
    put_int(e, ATTR_KIND, field - ATTR_FLOAT + 1);
}

static void put_plain_value(encoder *e, const OrtOpAttr *attr, OrtOpAttrType type) {
    static const int fields[] = {
        [ORT_OP_ATTR_INT] = ATTR_INT,     [ORT_OP_ATTR_INTS] = ATTR_INTS,
        [ORT_OP_ATTR_FLOAT] = ATTR_FLOAT, [ORT_OP_ATTR_FLOATS] = ATTR_FLOATS,
        [ORT_OP_ATTR_STRING] = ATTR_TEXT, [ORT_OP_ATTR_STRINGS] = ATTR_TEXTS};
    int field = fields[type];
    size_t size = 0;
    ort->ReleaseStatus(ort->ReadOpAttr(attr, type, NULL, 0, &size)); /* fails, and gives the size */
    char *data = ep_alloc(e->s, size + 1, 1);
    if (size) EP_ASK(e->s, ReadOpAttr, attr, type, data, size, &size);
    put_kind(e, field);
    if (field == ATTR_TEXT) put_bytes(e, field, data, size);
    for (size_t at = 0; field != ATTR_TEXT && at < size && !e->s->status;) {
        if (field == ATTR_TEXTS) {
            put_text(e, field, data + at);
            at += strlen(data + at) + 1;
        } else if (field == ATTR_INT || field == ATTR_INTS) {
            put_int(e, field, *(const int64_t *)(data + at));
            at += sizeof(int64_t);
        } else {
            put_varint(e, field << 3 | WIRE_FIXED32);
            put(e, data + at, sizeof(float));
            at += sizeof(float);
        }
    }
}

static void put_attribute(encoder *e, const OrtOpAttr *attr) {
    const char *name = "";
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    EP_ASK(e->s, OpAttr_GetName, attr, &name);
    EP_ASK(e->s, OpAttr_GetType, attr, &type);
    if (e->s->status || type == ORT_OP_ATTR_GRAPH) return;
    size_t start = begin(e, NODE_ATTRIBUTE);
    put_text(e, ATTR_NAME, name);
    if (type == ORT_OP_ATTR_TENSOR) {
        OrtValue *tensor = NULL;
        EP_ASK(e->s, OpAttr_GetTensorAttributeAsOrtValue, attr, &tensor);
        put_kind(e, ATTR_TENSOR);
        put_tensor(e, ATTR_TENSOR, "", tensor);
        ort->ReleaseValue(tensor);
    } else if (type >= ORT_OP_ATTR_INT && type <= ORT_OP_ATTR_STRINGS) {
        put_plain_value(e, attr, type);
    } else {
        ep_fail(e->s, ORT_NOT_IMPLEMENTED, "the attribute '%s' cannot be read", name);
    }
    end(e, start);
}

static void put_names(encoder *e, int field, ep_values values) {
    for (size_t i = 0; i < values.count; i++)
        put_text(e, field, ep_value_name(e->s, values.items[i]));
}

static void put_node(encoder *e, const OrtNode *node) {
    const char *name = "";
    size_t start = begin(e, GRAPH_NODE), count = 0;
    EP_ASK(e->s, Node_GetName, node, &name);
    put_text(e, NODE_NAME, name);
    put_text(e, NODE_OP, ep_node_op(e->s, node));
    put_text(e, NODE_DOMAIN, ep_node_domain(e->s, node));
    put_names(e, NODE_INPUT, ep_node_inputs(e->s, node));
    put_names(e, NODE_OUTPUT, ep_node_outputs(e->s, node));
    EP_ASK(e->s, Node_GetNumAttributes, node, &count);
    const OrtOpAttr **attrs = ep_alloc(e->s, count, sizeof(void *));
    if (count) EP_ASK(e->s, Node_GetAttributes, node, attrs, count);
    for (size_t i = 0; i < count && !e->s->status; i++) put_attribute(e, attrs[i]);
    ep_subgraphs subgraphs = ep_node_subgraphs(e->s, node);
    for (size_t i = 0; i < subgraphs.count; i++) {
        size_t attribute = begin(e, NODE_ATTRIBUTE);
        put_text(e, ATTR_NAME, subgraphs.attributes[i]);
        put_kind(e, ATTR_GRAPH);
        size_t graph = begin(e, ATTR_GRAPH);
        put_subgraph(e, subgraphs.items[i]);
        end(e, graph);
        end(e, attribute);
    }
    end(e, start);
}

static int compare_ids(const void *a, const void *b) {
    ep_scope s = {0};
    size_t left = ep_node_id(&s, *(const OrtNode *const *)a),
           right = ep_node_id(&s, *(const OrtNode *const *)b);
    ort->ReleaseStatus(ep_scope_end(&s));
    return (left > right) - (left < right);
}

/* In the file's order, which keeps fewer values alive than ONNX Runtime's. */
static void put_nodes(encoder *e, ep_nodes nodes) {
    const OrtNode **sorted = ep_alloc(e->s, nodes.count, sizeof(void *));
    if (!sorted || !nodes.count) return;
    memcpy((void *)sorted, (const void *)nodes.items, nodes.count * sizeof(void *));
    qsort((void *)sorted, nodes.count, sizeof(void *), compare_ids);
    for (size_t i = 0; i < nodes.count; i++) put_node(e, sorted[i]);
}

/* ---- The model ------------------------------------------------------------------------------- */

/* Makes each value that is not yet defined an initializer or an input. ONNX Runtime checks the
 * sizes of the model's own inputs; those that a file gives for inner values may be stale. */
static void define(encoder *e, const ep_provider *provider, ep_values values, void **defined) {
    for (size_t i = 0; i < values.count; i++) {
        const OrtValueInfo *value = values.items[i];
        const char *name = ep_value_name(e->s, value);
        if (!*name || !ep_names_add(e->s, defined, name)) continue;
        bool is_constant = false;
        EP_ASK(e->s, ValueInfo_IsConstantInitializer, value, &is_constant);
        e->input_count += !is_constant;
        if (is_constant)
            put_initializer(e, value);
        else
            put_port(e, GRAPH_INPUT, value,
                     ep_names_have(&provider->model_inputs, name) ? WITH_SIZES : WITH_RANK);
    }
}

static void put_selection(encoder *e, const ep_provider *provider, const ep_selection *selection) {
    void *defined = NULL;
    ep_nodes nodes = selection->nodes;
    for (size_t i = 0; i < nodes.count; i++) {
        ep_values made = ep_node_outputs(e->s, nodes.items[i]);
        for (size_t k = 0; k < made.count; k++)
            ep_names_add(e->s, &defined, ep_value_name(e->s, made.items[k]));
    }
    define(e, provider, selection->inputs, &defined);
    for (size_t i = 0; i < nodes.count; i++)
        define(e, provider, ep_node_inputs(e->s, nodes.items[i]), &defined);
    size_t input_count = e->input_count;
    for (size_t i = 0; i < nodes.count; i++)
        define(e, provider, ep_node_captures(e->s, nodes.items[i]), &defined);
    if (!ort_passes_captures && e->input_count > input_count)
        ep_fail(e->s, ORT_NOT_IMPLEMENTED, "a subgraph's outer input needs ONNX Runtime 1.32");
    define(e, provider, selection->outputs, &defined);
    ep_names_free(defined);
    for (size_t i = 0; i < selection->outputs.count; i++)
        if (selection->outputs.items[i])
            put_port(e, GRAPH_OUTPUT, selection->outputs.items[i], WITH_TYPE);
    put_nodes(e, nodes);
}

ep_encoded ep_encode(ep_scope *s, const ep_provider *provider, const ep_selection *selection) {
    encoder e = {s};
    int64_t ir_version = 0;
    ep_keep(s, hr_bundle_create(&e.model.weights));
    EP_ASK(s, Graph_GetOnnxIRVersion, selection->graph, &ir_version);
    put_int(&e, MODEL_IR_VERSION, ir_version);
    ep_opsets opsets = ep_graph_opsets(s, selection->graph);
    for (size_t i = 0; i < opsets.count; i++) {
        size_t start = begin(&e, MODEL_OPSET);
        put_text(&e, OPSET_DOMAIN, opsets.domains[i]);
        put_int(&e, OPSET_VERSION, opsets.versions[i]);
        end(&e, start);
    }
    size_t graph = begin(&e, MODEL_GRAPH);
    e.session_options = provider->session_options;
    put_selection(&e, provider, selection);
    end(&e, graph);
    ep_names_free(e.locations);
    return e.model;
}

void ep_encoded_clear(ep_encoded *model) {
    free(model->data);
    hr_bundle_release(model->weights);
    *model = (ep_encoded){0};
}
