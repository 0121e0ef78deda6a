/* An ONNX file as C structs. Tensors and types stay as messages in the file until they are
 * needed. */
#ifndef HR_FORMATS_ONNX_MODEL_H
#define HR_FORMATS_ONNX_MODEL_H

#include "base/map.h"
#include "formats/import.h"
#include "formats/limits.h"
#include "formats/protobuf.h"

enum {
    ONNX_NEWEST_OPSET = 29,

    ONNX_DEEPEST_NESTING = 64 /* of bodies and function calls */
};

typedef struct onnx_graph onnx_graph;

typedef struct onnx_attr {
    hr_attr plain;    /* the name; and unless its type is 0, numbers or text */
    int kind;         /* KIND_ of fields.h */
    hr_bytes message; /* a tensor or a type */
    onnx_graph *graph;
    const char *reference; /* the attribute of the enclosing function that it stands for, or NULL */
} onnx_attr;

typedef struct onnx_node {
    const char *name, *op, *overload;
    const char *domain;             /* "" for the default one */
    const char *kind;               /* the operator after any domain, for the user */
    const char **inputs, **outputs; /* "" where one is left out */
    onnx_attr *attrs;
    int input_count, output_count, attr_count;
    struct onnx_function *function; /* that it calls, or NULL */
} onnx_node;

/* A name with its TypeProto, TensorProto or SparseTensorProto. */
typedef struct onnx_named {
    const char *name;
    hr_bytes message;
    bool is_sparse, is_needed;
} onnx_named;

typedef struct onnx_names {
    onnx_named *items;
    int count;
} onnx_names;

struct onnx_graph {
    onnx_node *nodes;
    int node_count;
    onnx_names inputs, outputs, initializers;

    /* Set by hr_onnx_order, which also drops the inputs that are initializers. */
    onnx_node **order; /* the nodes that the outputs need, each after those that it needs */
    int order_count;
    onnx_names outer; /* what they use and the graph does not define */
};

/* The versions of the two domains that are read; 0 for one that is not imported. */
typedef struct onnx_opsets {
    int64_t standard, microsoft;
} onnx_opsets;

typedef struct onnx_function {
    onnx_graph graph;
    onnx_opsets opsets;
    onnx_attr *defaults;
    int default_count;
    bool is_surveyed;
    uint64_t expanded_count; /* of its nodes, once surveyed */
} onnx_function;

typedef struct onnx_model {
    hr_pool pool; /* holds everything */
    onnx_graph graph;
    onnx_opsets opsets;
    hr_map functions; /* by domain, name and overload */
    int node_count;
} onnx_model;

/* Fills a model that starts as {0}, and the properties, metadata and operator counts of
 * `import`. */
hr_status hr_onnx_parse(hr_bytes file, onnx_model *model, hr_import *import);
void hr_onnx_model_clear(onnx_model *model);

/* Orders a graph and its bodies, unless that has been done. */
hr_status hr_onnx_order(onnx_graph *graph, hr_pool *pool);

/* Adds what a TypeProto declares to a port. Names are kept in the pool. */
hr_status hr_onnx_read_type(hr_bytes type, hr_pool *pool, hr_port *port);

#endif
