/* Which nodes the outputs of a graph need, in what order, and what they take from outside. */
#include "formats/onnx/model.h"

typedef enum progress { UNNEEDED, NEEDED, OPEN, PLACED } progress;

/* What a name stands for: a node's output, or else an input, initializer or outer value. */
typedef struct source {
    onnx_node *node;
    onnx_named *named;
    progress progress;
    struct source **needs; /* the nodes that make its inputs */
    int need_count, placed_count;
    struct source *below; /* on the stack of a search */
} source;

typedef struct orderer {
    onnx_graph *graph;
    hr_pool *model_pool, pool;
    hr_map sources;
    source *nodes, *stack;
    onnx_named *outer;
    size_t outer_capacity;
    int outer_count;
} orderer;

static hr_status define(orderer *o, const char *name, source *definition) {
    if (hr_map_get_text(&o->sources, name))
        return hr_fail(HR_BAD_FILE, "the value '%s' is defined twice", name);
    return hr_map_put_text(&o->sources, name, definition);
}

static source *new_source(orderer *o, onnx_named *named) {
    return hr_pool_copy(&o->pool, &(source){.named = named}, 1, sizeof(source));
}

static hr_status define_all(orderer *o) {
    onnx_graph *graph = o->graph;
    for (int i = 0; i < graph->initializers.count; i++) {
        source *stored = new_source(o, &graph->initializers.items[i]);
        HR_TRY(stored ? hr_map_put_text(&o->sources, stored->named->name, stored) : HR_NO_MEMORY);
    }
    int listed = graph->inputs.count;
    graph->inputs.count = 0;
    for (int i = 0; i < listed; i++)
        if (!hr_map_get_text(&o->sources, graph->inputs.items[i].name))
            graph->inputs.items[graph->inputs.count++] = graph->inputs.items[i];
    for (int i = 0; i < graph->inputs.count; i++) {
        source *input = new_source(o, &graph->inputs.items[i]);
        HR_TRY(input ? define(o, input->named->name, input) : HR_NO_MEMORY);
    }
    for (int i = 0; i < graph->node_count; i++) {
        onnx_node *node = o->nodes[i].node = &graph->nodes[i];
        for (int k = 0; k < node->output_count; k++)
            if (*node->outputs[k]) HR_TRY(define(o, node->outputs[k], &o->nodes[i]));
    }
    return HR_OK;
}

static void push(orderer *o, source *node, progress reached) {
    node->progress = reached;
    node->below = o->stack;
    o->stack = node;
}

/* `user` is NULL for an output of the graph. */
static hr_status need(orderer *o, const char *name, source *user) {
    if (!*name) return HR_OK;
    source *found = hr_map_get_text(&o->sources, name);
    if (!found) {
        HR_TRY(hr_reserve((void *)&o->outer, &o->outer_capacity, o->outer_count + 1,
                          sizeof *o->outer));
        o->outer[o->outer_count++].name = name;
        found = new_source(o, NULL);
        return found ? define(o, name, found) : HR_NO_MEMORY;
    }
    if (found->named) found->named->is_needed = true;
    if (found->node && user) user->needs[user->need_count++] = found;
    if (found->node && found->progress == UNNEEDED) push(o, found, NEEDED);
    return HR_OK;
}

static hr_status need_inputs(orderer *o, source *user) {
    const onnx_node *node = user->node;
    size_t most = node->input_count;
    for (int i = 0; i < node->attr_count; i++) {
        if (!node->attrs[i].graph) continue;
        HR_TRY(hr_onnx_order(node->attrs[i].graph, o->model_pool));
        most += node->attrs[i].graph->outer.count;
    }
    if (!(user->needs = hr_pool_alloc(&o->pool, most, sizeof(source *)))) return HR_NO_MEMORY;
    for (int i = 0; i < node->input_count; i++) HR_TRY(need(o, node->inputs[i], user));
    for (int i = 0; i < node->attr_count; i++) {
        const onnx_graph *body = node->attrs[i].graph;
        for (int k = 0; body && k < body->outer.count; k++)
            HR_TRY(need(o, body->outer.items[k].name, user));
    }
    return HR_OK;
}

static hr_status place(orderer *o, source *first) {
    push(o, first, OPEN);
    while (o->stack) {
        source *top = o->stack;
        if (top->placed_count == top->need_count) {
            top->progress = PLACED;
            o->graph->order[o->graph->order_count++] = top->node;
            o->stack = top->below;
            continue;
        }
        source *next = top->needs[top->placed_count++];
        if (next->progress == OPEN)
            return hr_fail(HR_BAD_FILE, "node '%s' (%s) depends on its own result",
                           next->node->name, next->node->op);
        if (next->progress == NEEDED) push(o, next, OPEN);
    }
    return HR_OK;
}

static hr_status order(orderer *o) {
    onnx_graph *graph = o->graph;
    graph->order = hr_pool_alloc(o->model_pool, graph->node_count, sizeof(onnx_node *));
    o->nodes = hr_pool_alloc(&o->pool, graph->node_count, sizeof(source));
    if (!graph->order || !o->nodes) return HR_NO_MEMORY;
    HR_TRY(define_all(o));
    for (int i = 0; i < graph->outputs.count; i++)
        HR_TRY(need(o, graph->outputs.items[i].name, NULL));
    while (o->stack) {
        source *user = o->stack;
        o->stack = user->below;
        HR_TRY(need_inputs(o, user));
    }
    /* The file's own order is kept where it is valid: it usually keeps few values alive. */
    for (int i = 0; i < graph->node_count; i++)
        if (o->nodes[i].progress == NEEDED) HR_TRY(place(o, &o->nodes[i]));
    graph->outer = (onnx_names){
        hr_pool_copy(o->model_pool, o->outer, o->outer_count, sizeof *o->outer), o->outer_count};
    return graph->outer.items ? HR_OK : HR_NO_MEMORY;
}

hr_status hr_onnx_order(onnx_graph *graph, hr_pool *pool) {
    if (graph->order) return HR_OK;
    orderer o = {graph, pool};
    hr_status status = order(&o);
    hr_map_free(&o.sources);
    hr_pool_free(&o.pool);
    hr_free(o.outer);
    return status;
}
