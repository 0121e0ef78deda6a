/* Reading ONNX Runtime's graphs. The first failure is kept in a scope, and after it every function
 * here does nothing and returns an empty result. */
#ifndef HR_EP_ORT_H
#define HR_EP_ORT_H

#include <headrace.h>
#include <onnxruntime_c_api.h>

/* The oldest version in which a scalar differs from an unknown rank. */
enum { EP_API_VERSION = 24 };

/* Set when the library is registered. */
extern const OrtApi *ort;
/* Whether a part is given the values that only its subgraphs read. 1.24 leaves them out. */
extern bool ort_passes_captures;

/* Starts as {0}. */
typedef struct ep_scope {
    OrtStatus *status;
    struct ep_block *blocks;
} ep_scope;

/* Frees the scope's memory, and hands over its failure, if any. */
OrtStatus *ep_scope_end(ep_scope *s);
/* Zeroed memory that lasts as long as the scope; NULL after a failure. */
void *ep_alloc(ep_scope *s, size_t count, size_t size);
void ep_fail(ep_scope *s, OrtErrorCode code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Keeps a failure of headrace, with this thread's message. */
void ep_keep(ep_scope *s, hr_status status);

#define EP_ASK(s, function, ...)                                                                   \
    ((s)->status ? (void)0 : (void)((s)->status = ort->function(__VA_ARGS__)))

typedef struct ep_nodes {
    const OrtNode **items;
    size_t count;
} ep_nodes;

/* An item is NULL where an optional value is left out. */
typedef struct ep_values {
    const OrtValueInfo **items;
    size_t count;
} ep_values;

typedef struct ep_subgraphs {
    const OrtGraph **items;
    const char **attributes;
    size_t count;
} ep_subgraphs;

typedef struct ep_opsets {
    const char **domains;
    int64_t *versions;
    size_t count;
} ep_opsets;

/* Each after those that it reads. */
ep_nodes ep_graph_nodes(ep_scope *s, const OrtGraph *graph);
ep_values ep_graph_inputs(ep_scope *s, const OrtGraph *graph);
ep_values ep_graph_outputs(ep_scope *s, const OrtGraph *graph);
ep_values ep_graph_initializers(ep_scope *s, const OrtGraph *graph);
ep_opsets ep_graph_opsets(ep_scope *s, const OrtGraph *graph);

size_t ep_node_id(ep_scope *s, const OrtNode *node);
const char *ep_node_op(ep_scope *s, const OrtNode *node);
const char *ep_node_domain(ep_scope *s, const OrtNode *node);
ep_values ep_node_inputs(ep_scope *s, const OrtNode *node);
/* The outer values that its subgraphs read. */
ep_values ep_node_captures(ep_scope *s, const OrtNode *node);
ep_values ep_node_outputs(ep_scope *s, const OrtNode *node);
ep_subgraphs ep_node_subgraphs(ep_scope *s, const OrtNode *node);

/* "" for NULL. */
const char *ep_value_name(ep_scope *s, const OrtValueInfo *value);
/* Borrowed; NULL, which is no failure, unless the value is known to be a tensor. */
const OrtTensorTypeAndShapeInfo *ep_value_type(ep_scope *s, const OrtValueInfo *value);

enum { EP_MAX_RANK = 12 };

/* The element types have the same numbers in both libraries. */
typedef struct ep_shape {
    ONNXTensorElementDataType type;
    size_t rank;
    int64_t dims[EP_MAX_RANK];
} ep_shape;

ep_shape ep_read_shape(ep_scope *s, const OrtTensorTypeAndShapeInfo *info);
ep_shape ep_tensor_shape(ep_scope *s, const OrtValue *tensor);

/* A set of names that starts as NULL. Returns whether the name, which is copied, is new. */
bool ep_names_add(ep_scope *s, void **names, const char *name);
bool ep_names_have(void *const *names, const char *name);
void ep_names_free(void *names);

#endif
