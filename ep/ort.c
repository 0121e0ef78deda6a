#include "ort.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>

const OrtApi *ort;
bool ort_passes_captures;

struct ep_block {
    struct ep_block *next;
    max_align_t memory[];
};

OrtStatus *ep_scope_end(ep_scope *s) {
    while (s->blocks) {
        struct ep_block *next = s->blocks->next;
        free(s->blocks);
        s->blocks = next;
    }
    return s->status;
}

void ep_fail(ep_scope *s, OrtErrorCode code, const char *format, ...) {
    if (s->status) return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    s->status = ort->CreateStatus(code, message);
}

void ep_keep(ep_scope *s, hr_status status) {
    if (status == HR_OK) return;
    ep_fail(s, status == HR_UNSUPPORTED ? ORT_NOT_IMPLEMENTED : ORT_FAIL, "headrace: %s",
            hr_last_error());
}

void *ep_alloc(ep_scope *s, size_t count, size_t size) {
    struct ep_block *block = s->status ? NULL : calloc(1, sizeof *block + count * size);
    if (!block) {
        ep_fail(s, ORT_FAIL, "out of memory");
        return NULL;
    }
    block->next = s->blocks;
    s->blocks = block;
    return block->memory;
}

/* Fills `list` by a pair of functions that count and get. */
#define LIST(s, list, count_them, get_them, object)                                                \
    do {                                                                                           \
        EP_ASK(s, count_them, object, &(list).count);                                              \
        (list).items = ep_alloc(s, (list).count, sizeof(void *));                                  \
        if ((list).count) EP_ASK(s, get_them, object, (list).items, (list).count);                 \
        if ((s)->status) (list).count = 0;                                                         \
    } while (0)

ep_nodes ep_graph_nodes(ep_scope *s, const OrtGraph *graph) {
    ep_nodes nodes = {0};
    LIST(s, nodes, Graph_GetNumNodes, Graph_GetNodes, graph);
    return nodes;
}

ep_values ep_graph_inputs(ep_scope *s, const OrtGraph *graph) {
    ep_values values = {0};
    LIST(s, values, Graph_GetNumInputs, Graph_GetInputs, graph);
    return values;
}

ep_values ep_graph_outputs(ep_scope *s, const OrtGraph *graph) {
    ep_values values = {0};
    LIST(s, values, Graph_GetNumOutputs, Graph_GetOutputs, graph);
    return values;
}

ep_values ep_graph_initializers(ep_scope *s, const OrtGraph *graph) {
    ep_values values = {0};
    LIST(s, values, Graph_GetNumInitializers, Graph_GetInitializers, graph);
    return values;
}

ep_values ep_node_inputs(ep_scope *s, const OrtNode *node) {
    ep_values values = {0};
    LIST(s, values, Node_GetNumInputs, Node_GetInputs, node);
    return values;
}

ep_values ep_node_captures(ep_scope *s, const OrtNode *node) {
    ep_values values = {0};
    LIST(s, values, Node_GetNumImplicitInputs, Node_GetImplicitInputs, node);
    return values;
}

ep_values ep_node_outputs(ep_scope *s, const OrtNode *node) {
    ep_values values = {0};
    LIST(s, values, Node_GetNumOutputs, Node_GetOutputs, node);
    return values;
}

ep_opsets ep_graph_opsets(ep_scope *s, const OrtGraph *graph) {
    size_t count = 0;
    EP_ASK(s, Graph_GetNumOperatorSets, graph, &count);
    ep_opsets opsets = {ep_alloc(s, count, sizeof(char *)), ep_alloc(s, count, sizeof(int64_t))};
    EP_ASK(s, Graph_GetOperatorSets, graph, opsets.domains, opsets.versions, count);
    opsets.count = s->status ? 0 : count;
    return opsets;
}

ep_subgraphs ep_node_subgraphs(ep_scope *s, const OrtNode *node) {
    size_t count = 0;
    EP_ASK(s, Node_GetNumSubgraphs, node, &count);
    if (!count) return (ep_subgraphs){0};
    ep_subgraphs found = {ep_alloc(s, count, sizeof(void *)), ep_alloc(s, count, sizeof(char *))};
    EP_ASK(s, Node_GetSubgraphs, node, found.items, count, found.attributes);
    found.count = s->status ? 0 : count;
    return found;
}

size_t ep_node_id(ep_scope *s, const OrtNode *node) {
    size_t id = 0;
    EP_ASK(s, Node_GetId, node, &id);
    return id;
}

const char *ep_node_op(ep_scope *s, const OrtNode *node) {
    const char *op = "";
    EP_ASK(s, Node_GetOperatorType, node, &op);
    return op;
}

const char *ep_node_domain(ep_scope *s, const OrtNode *node) {
    const char *domain = "";
    EP_ASK(s, Node_GetDomain, node, &domain);
    return domain;
}

const char *ep_value_name(ep_scope *s, const OrtValueInfo *value) {
    const char *name = "";
    if (value) EP_ASK(s, GetValueInfoName, value, &name);
    return name;
}

const OrtTensorTypeAndShapeInfo *ep_value_type(ep_scope *s, const OrtValueInfo *value) {
    const OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    enum ONNXType kind = ONNX_TYPE_UNKNOWN;
    if (value && !s->status) ort->ReleaseStatus(ort->GetValueInfoTypeInfo(value, &type));
    if (type) EP_ASK(s, GetOnnxTypeFromTypeInfo, type, &kind);
    if (kind == ONNX_TYPE_TENSOR) EP_ASK(s, CastTypeInfoToTensorInfo, type, &info);
    return info;
}

ep_shape ep_read_shape(ep_scope *s, const OrtTensorTypeAndShapeInfo *info) {
    ep_shape shape = {0};
    EP_ASK(s, GetTensorElementType, info, &shape.type);
    EP_ASK(s, GetDimensionsCount, info, &shape.rank);
    if (shape.rank > EP_MAX_RANK)
        ep_fail(s, ORT_NOT_IMPLEMENTED, "a tensor has rank %zu; expected at most %d", shape.rank,
                EP_MAX_RANK);
    EP_ASK(s, GetDimensions, info, shape.dims, shape.rank);
    return s->status ? (ep_shape){0} : shape;
}

ep_shape ep_tensor_shape(ep_scope *s, const OrtValue *tensor) {
    OrtTensorTypeAndShapeInfo *info = NULL;
    EP_ASK(s, GetTensorTypeAndShape, tensor, &info);
    ep_shape shape = ep_read_shape(s, info);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return shape;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

bool ep_names_have(void *const *names, const char *name) {
    return tfind(name, names, compare_names);
}

bool ep_names_add(ep_scope *s, void **names, const char *name) {
    if (s->status || ep_names_have(names, name)) return false;
    char *copy = strdup(name);
    if (copy && tsearch(copy, names, compare_names)) return true;
    free(copy);
    ep_fail(s, ORT_FAIL, "out of memory");
    return false;
}

void ep_names_free(void *names) {
    tdestroy(names, free);
}
