/* Adding checked nodes to a graph, for importers, passes and gradient rules.
 *
 * The first failure is kept in `status`. Calls after it do nothing and return a placeholder, so a
 * composition is written without checks and `status` is read at the end. */
#ifndef HR_OPS_EMIT_H
#define HR_OPS_EMIT_H

#include "graph/graph.h"

struct hr_emitter {
    hr_graph *graph;
    hr_node *before;  /* where nodes go; NULL is the end */
    const char *name; /* for the nodes that follow: the file's node that they stand for */
    hr_status status;
    /* For a subgraph, which may never run: a node that is invalid for its inputs is left untyped,
     * and fails when the subgraph is compiled. */
    bool defers_failures;
};

/* Keeps `status` if it is the first failure, and returns the placeholder:
 *     return hr_emit_failure(e, hr_fail(HR_UNSUPPORTED, "...")); */
hr_value *hr_emit_failure(hr_emitter *e, hr_status status);

/* hr_emit(e, "Softmax", HR_IN(x), HR_ATTRS(hr_int("axis", 1))). The result has whatever type, shape
 * and constant data can be told already. */
hr_value *hr_emit(hr_emitter *e, const char *op, hr_values inputs, hr_attrs attrs);
/* For several outputs. */
void hr_emit_many(hr_emitter *e, const char *op, hr_values inputs, hr_attrs attrs,
                  hr_value **outputs, int output_count);

static inline hr_value *hr_emit_unary(hr_emitter *e, const char *op, hr_value *x) {
    return hr_emit(e, op, HR_IN(x), HR_NO_ATTRS);
}

static inline hr_value *hr_emit_binary(hr_emitter *e, const char *op, hr_value *a, hr_value *b) {
    return hr_emit(e, op, HR_IN(a, b), HR_NO_ATTRS);
}

/* As hr_graph_add_constant. */
hr_value *hr_emit_constant(hr_emitter *e, const char *name, const hr_tensor *tensor);
/* An i64 vector, and an i64 scalar. */
hr_value *hr_emit_ints(hr_emitter *e, const int64_t *values, int count);
hr_value *hr_emit_int(hr_emitter *e, int64_t value);
/* HR_INTS(e, 0, -1) */
#define HR_INTS(e, ...)                                                                            \
    hr_emit_ints(e, (const int64_t[]){__VA_ARGS__},                                                \
                 sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
hr_value *hr_emit_scalar(hr_emitter *e, hr_dtype dtype, double value);
/* A scalar of the type of `like`, even where that is not known yet. */
hr_value *hr_emit_scalar_like(hr_emitter *e, hr_value *like, double value);
/* Returns `x` itself where it has that type. */
hr_value *hr_emit_cast(hr_emitter *e, hr_value *x, hr_dtype dtype);

/* Copies the name. */
void hr_emit_name(hr_emitter *e, hr_value *value, const char *name);

/* Emits a node with the operator, attributes and names of `node`, on other inputs. */
void hr_emit_like(hr_emitter *e, const hr_node *node, hr_value *const *inputs, hr_value **outputs);

/* A constant of another graph, with its identity; if it has no data, with the nodes that make
 * it. */
hr_value *hr_emit_constant_copy(hr_emitter *e, const hr_value *constant);

/* `copies` maps another graph's value ids to values here. This looks one up, adding it if it is a
 * constant; NULL gives NULL. */
hr_value *hr_emit_copy_of(hr_emitter *e, const hr_value *value, hr_value **copies);
/* Emits a node of that graph, and enters its outputs. */
void hr_emit_node_copy(hr_emitter *e, const hr_node *node, hr_value **copies);

/* Emits all that the outputs of `body` need, with `inputs` in place of its own, so that everything
 * is inferred anew. */
void hr_emit_graph(hr_emitter *e, const hr_graph *body, hr_value *const *inputs,
                   hr_value **outputs);

/* Stands in for hr_emit_like while a graph is copied. `emit` sets every output, even after a
 * failure, and may overwrite `inputs`. */
typedef struct hr_node_copier {
    void (*emit)(hr_emitter *e, const hr_node *node, hr_value **inputs, hr_value **outputs,
                 const void *argument);
    const void *argument;
} hr_node_copier;

/* As hr_emit_graph, with each node restated by `copier`. */
void hr_emit_graph_by(hr_emitter *e, const hr_graph *body, hr_value *const *inputs,
                      hr_value **outputs, const hr_node_copier *copier);

#endif
