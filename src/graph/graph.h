/* The IR: values, each made once, and nodes in an order in which they can run.
 *
 * A subgraph (of If, Loop, Scan or Call) is closed. The outer values that it needs are the last
 * inputs of the node and, in the same order, the last inputs of each of its subgraphs; the node's
 * attribute "captures" counts them. */
#ifndef HR_GRAPH_GRAPH_H
#define HR_GRAPH_GRAPH_H

#include <string.h>

#include "graph/attr.h"
#include "graph/op.h"

typedef struct hr_use {
    hr_node *node; /* NULL where the value is an output of the graph */
    int index;     /* among the inputs of that node, or the outputs of the graph */
    struct hr_use *next, **link;
} hr_use;

struct hr_value {
    /* What is known before a run. The type may be HR_NO_DTYPE and the rank HR_UNKNOWN. */
    hr_tensor tensor;
    const char *name;  /* may be "", and need not be unique */
    int id;            /* below the graph's value_count */
    hr_node *producer; /* NULL for an input or a stored constant */
    hr_use *uses;

    /* A large constant that is computed from others has no data: see graph/constant.h. */
    bool is_constant;
    int constant_depth;   /* how many nodes lie between it and data */
    uint64_t constant_id; /* equal for equal constants, in any graph */

    hr_value *older; /* the graph's list of all its values */
};

struct hr_node {
    const hr_op *op;
    const char *name;
    int id; /* below the graph's node_count */
    int input_count, output_count;
    hr_value **inputs; /* NULL where an optional one is left out */
    hr_value **outputs;
    hr_attrs attrs;
    bool is_dynamic; /* its kernel sizes its outputs: see hr_call */
    hr_use *input_uses;
    hr_node *previous, *next;
};

/* An input or output of a graph, with what the file declares of it. */
struct hr_port {
    const char *name;
    hr_value *value;
    hr_kind kind;
    bool is_optional;
    hr_dtype dtype;
    hr_shape shape; /* HR_UNKNOWN where dynamic */
    const char *dim_names[HR_MAX_RANK];
    int64_t dim_hints[HR_MAX_RANK]; /* 0 for none */
    int lod_levels;
    hr_use use; /* of an output */
};

struct hr_graph {
    atomic_int references;
    hr_pool pool; /* holds the nodes, values and ports, and their names */
    hr_node *first, *last;
    hr_value *newest_value;
    int node_count, value_count; /* ever made, removed ones included */
    int64_t last_symbol;
    hr_port **inputs, **outputs;
    int input_count, output_count;
    size_t input_capacity, output_capacity;
};

typedef struct hr_values {
    hr_value *const *items;
    int count;
} hr_values;

#define HR_IN(...)                                                                                 \
    ((hr_values){(hr_value *const[]){__VA_ARGS__},                                                 \
                 sizeof((hr_value *[]){__VA_ARGS__}) / sizeof(hr_value *)})

hr_status hr_graph_create(hr_graph **out_graph);
hr_graph *hr_graph_retain(hr_graph *graph);
void hr_graph_release(hr_graph *graph);

/* A port of which nothing is declared, to be filled in and added. */
hr_port hr_port_named(const char *name);

/* Both copy the port and its names. Each dynamic dimension of an input gets a symbol of its own;
 * nothing is assumed of an optional input. */
hr_status hr_graph_add_input(hr_graph *graph, const hr_port *declared, hr_value **out_value);
hr_status hr_graph_add_output(hr_graph *graph, const hr_port *declared, hr_value *value);
void hr_graph_set_output(hr_graph *graph, int index, hr_value *value);

/* One that no other constant has. */
uint64_t hr_new_constant_id(void);

/* Adds a dense row-major constant. Data with a buffer is shared, and data without one is copied. */
hr_status hr_graph_add_constant(hr_graph *graph, const char *name, const hr_tensor *tensor,
                                hr_value **out_value);

/* Adds a node in front of `before`, or at the end if that is NULL. Nothing is checked or inferred:
 * ops/emit.h does both. */
hr_status hr_graph_insert_node(hr_graph *graph, hr_node *before, const hr_op *op, const char *name,
                               hr_values inputs, int output_count, hr_attrs attrs,
                               hr_node **out_node);
/* Its outputs stay, without a producer. Its `next` and `previous` stay too, for a loop to go on. */
void hr_graph_remove_node(hr_graph *graph, hr_node *node);

void hr_node_set_input(hr_node *node, int index, hr_value *value);
void hr_graph_replace_uses(hr_graph *graph, hr_value *old_value, hr_value *new_value);

/* By node id, whether an output of the graph depends on it. The caller frees the array; NULL where
 * memory ran out. */
bool *hr_graph_needed_nodes(const hr_graph *graph);

/* Gives each HR_UNKNOWN dimension a symbol of its own. */
void hr_graph_name_dims(hr_graph *graph, hr_shape *shape);

/* Puts the node's name and operator before the message of a failure, and returns `status`. */
hr_status hr_node_fail(const hr_node *node, hr_status status);

/* Accepts NULL. */
static inline bool hr_node_is(const hr_node *node, const char *op_name) {
    return node && strcmp(node->op->name, op_name) == 0;
}

static inline hr_value *hr_node_input(const hr_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

/* The node that holds the only use of a value, or NULL. */
static inline hr_node *hr_value_sole_user(const hr_value *value) {
    return value->uses && !value->uses->next ? value->uses->node : NULL;
}

/* Whether shape rules can be given it: a dense tensor needs a known type and rank. */
static inline bool hr_tensor_is_typed(const hr_tensor *tensor) {
    return tensor->kind != HR_DENSE || (tensor->dtype != HR_NO_DTYPE && tensor->shape.rank >= 0);
}

/* Whether the value is a constant of one element, and which. Accepts NULL. */
bool hr_value_scalar(const hr_value *value, double *out_scalar);

int64_t hr_attr_int(const hr_node *node, const char *name, int64_t fallback);
double hr_attr_float(const hr_node *node, const char *name, double fallback);
const char *hr_attr_text(const hr_node *node, const char *name, const char *fallback);
/* Returns how many there are: 0 where the attribute is not set. */
int hr_attr_ints(const hr_node *node, const char *name, const int64_t **out_values);
int hr_attr_floats(const hr_node *node, const char *name, const double **out_values);
hr_graph *hr_attr_graph(const hr_node *node, const char *name);

#endif
