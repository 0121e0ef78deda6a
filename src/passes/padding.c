/* Runs an encoder on the live rows of a padded batch alone: see ops/lod/packed.h.
 *
 * The region is all that follows from one tensor [batch, length, ...] by row-wise nodes and masked
 * attention. Everything else that reads from it must show that it needs no dead row: by picking
 * rows at an end, by weights that are 0 there, or as attention whose mask hides them. */
#include "passes/attention_pattern.h"
#include "passes/rewrite.h"
#include "passes/row_wise.h"

enum { MOST_OPERANDS = 8, LONGEST_WAY_BACK = 24 };

typedef enum role {
    OUTSIDE,
    ROW_WISE,
    INTO_ATTENTION,   /* a Transpose of the queries, the keys or the values */
    OUT_OF_ATTENTION, /* the Transpose of its result */
    READER
} role;

typedef struct node_facts {
    const hr_node *softmax; /* of the attention that this Transpose belongs to */
    role role;
} node_facts;

typedef struct value_facts {
    bool is_inside;
    bool follows_attention; /* it depends on a packed one, inside the region or outside */
    hr_value *packed, *unpacked;
} value_facts;

/* How an operand becomes weights [batch, length, ...]. */
typedef enum conversion { AS_IT_IS, NEGATED, TRANSPOSED } conversion;

typedef struct operands {
    hr_value *items[MOST_OPERANDS];
    conversion conversions[MOST_OPERANDS];
    int count;
} operands;

typedef struct region {
    hr_graph *graph;
    node_facts *nodes;   /* by id */
    value_facts *values; /* by id */
    /* By value id, in training: whether it follows from parameters and constants alone. Attention
     * then stays padded, since the packed one has no gradient. */
    const bool *is_stored;
    hr_value *entry;
    operands masks, weights;
    int64_t first, last; /* rows that are picked */
    hr_node *first_reader;
} region;

static bool is_inside(const region *r, const hr_value *value) {
    return value && r->values[value->id].is_inside;
}

static bool is_stored(const region *r, const hr_value *value) {
    return value->is_constant || (r->is_stored && r->is_stored[value->id]);
}

/* Live rows are decided before the first attention runs. */
static bool add_operand(const region *r, operands *list, hr_value *value, conversion how) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == value && list->conversions[i] == how) return true;
    if (list->count == MOST_OPERANDS || is_inside(r, value) ||
        r->values[value->id].follows_attention)
        return false;
    list->conversions[list->count] = how;
    list->items[list->count++] = value;
    return true;
}

/* A dead row must not turn into NaN by itself, as that would reach the live ones. */
static bool may_make_nan(const hr_node *node) {
    if (hr_node_is(node, "LayerNormalization")) return !(hr_attr_float(node, "epsilon", 1e-5) > 0);
    for (int i = 0; (node->op->flags & HR_OP_SINGULAR) && i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->is_constant &&
            (!node->op->is_sensitive_to || node->op->is_sensitive_to(node, i)))
            return true;
    return false;
}

/* Row-wise along both axes, with constants that are the same for all rows. */
static bool is_row_wise(const region *r, const hr_node *node) {
    for (int axis = 0; axis < 2; axis++) {
        int axes[HR_MOST_ROW_INPUTS];
        if (!hr_is_row_wise(node, axis, axes)) return false;
        for (int i = 0; i < node->input_count; i++) {
            const hr_value *input = node->inputs[i];
            if (!input || (is_stored(r, input) && axes[i] == HR_READS_WHOLE)) continue;
            /* A batch of 1 seems to broadcast. */
            bool is_lone = axis == 0 && input->tensor.shape.dims[0] == 1 &&
                           input->tensor.shape.rank == node->outputs[0]->tensor.shape.rank;
            if (!is_inside(r, input) || (axes[i] != axis && !is_lone)) return false;
        }
    }
    return !may_make_nan(node);
}

/* What decides where a factor is 0. */
static hr_value *bare_weights(hr_value *factor, bool passes_casts) {
    int rank = factor->tensor.shape.rank;
    while (((passes_casts && hr_made_by(factor, "Cast")) || hr_made_by(factor, "Expand")) &&
           factor->producer->inputs[0]->tensor.shape.rank == rank)
        factor = factor->producer->inputs[0];
    return factor;
}

/* Input `by` of the node weighs the rows of input `rows`. */
static bool add_weights(region *r, const hr_node *node, int rows, int by, conversion how) {
    hr_value *weights = node->inputs[by];
    int rank = weights->tensor.shape.rank;
    for (int i = 0; i < node->input_count; i++)
        if (is_inside(r, node->inputs[i]) != (i == rows)) return false;
    return rank == node->inputs[rows]->tensor.shape.rank &&
           rank == node->outputs[0]->tensor.shape.rank && !weights->is_constant &&
           add_operand(r, &r->weights, bare_weights(weights, how != NEGATED), how);
}

static bool add_reader(region *r, const hr_node *node) {
    hr_pick pick;
    if (node->op->flags & HR_OP_READS_SHAPE_ONLY) return true;
    if (hr_pick_of(node, &pick)) {
        int64_t *kept = pick.is_last ? &r->last : &r->first;
        if (pick.count > *kept) *kept = pick.count;
        return pick.axis == 1;
    }
    if (hr_node_is(node, "Where"))
        return add_weights(r, node, 1, 0, AS_IT_IS) || add_weights(r, node, 2, 0, NEGATED);
    if (hr_node_is(node, "MatMul"))
        return node->outputs[0]->tensor.shape.rank == 3 && add_weights(r, node, 1, 0, TRANSPOSED);
    return hr_node_is(node, "Mul") &&
           (add_weights(r, node, 0, 1, AS_IT_IS) || add_weights(r, node, 1, 0, AS_IT_IS));
}

static bool have_equal_heads(const hr_attention_pattern *p) {
    const int64_t heads = p->query->inputs[0]->tensor.shape.dims[2];
    return heads > 1 - (p->mask->tensor.shape.dims[1] == 1) &&
           p->key->inputs[0]->tensor.shape.dims[2] == heads &&
           p->value->inputs[0]->tensor.shape.dims[2] == heads;
}

/* At the Transpose of its result, when the roles of its inputs are known. */
static bool add_attention(region *r, const hr_attention_pattern *p) {
    hr_node *const inputs[] = {p->query, p->key, p->value};
    int inside = 0;
    for (int i = 0; i < 3; i++) inside += is_inside(r, inputs[i]->inputs[0]);
    if (!inside) return true;
    if (!is_inside(r, p->query->inputs[0])) return add_operand(r, &r->masks, p->mask, AS_IT_IS);
    if (inside < 3 || !have_equal_heads(p) || !add_operand(r, &r->masks, p->mask, AS_IT_IS) ||
        r->masks.items[0] != p->mask)
        return false;
    for (int i = 0; i < 3; i++) r->nodes[inputs[i]->id].role = INTO_ATTENTION;
    r->nodes[p->result->id].role = OUT_OF_ATTENTION;
    r->values[p->result->outputs[0]->id] = (value_facts){true, true};
    return true;
}

static bool add_node(region *r, const hr_node *node) {
    node_facts *facts = &r->nodes[node->id];
    bool reads_inside = false, follows = false, reads_early_value = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        const value_facts *input = &r->values[node->inputs[i]->id];
        reads_inside |= input->is_inside;
        follows |= input->follows_attention;
        reads_early_value |= input->is_inside && !input->follows_attention;
    }
    facts->role = !reads_inside                             ? OUTSIDE
                  : !facts->softmax && is_row_wise(r, node) ? ROW_WISE
                                                            : READER;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] != r->entry)
            r->values[node->outputs[i]->id] = (value_facts){facts->role == ROW_WISE, follows};
    hr_attention_pattern p;
    if (facts->softmax && hr_match_attention(facts->softmax, &p))
        return node != p.result || add_attention(r, &p);
    /* What precedes all attention is still there, padded, for whoever else reads it. */
    return facts->role != READER || (reads_early_value && !follows) ||
           (!reads_early_value && add_reader(r, node));
}

static bool reads_packed(const region *r, const hr_value *input) {
    return is_inside(r, input) && r->values[input->id].follows_attention;
}

static bool find_region(region *r, hr_value *entry) {
    memset(r->values, 0, r->graph->value_count * sizeof *r->values);
    *r = (region){r->graph, r->nodes, r->values, r->is_stored, entry};
    r->values[entry->id].is_inside = true;
    for (const hr_node *node = r->graph->first; node; node = node->next)
        if (!add_node(r, node)) return false;
    for (int i = 0; i < r->graph->output_count; i++)
        if (reads_packed(r, r->graph->outputs[i]->value)) return false;
    for (hr_node *node = r->graph->last; node; node = node->previous)
        for (int i = 0; r->nodes[node->id].role == READER && i < node->input_count; i++)
            if (reads_packed(r, node->inputs[i])) r->first_reader = node;
    return r->first_reader != NULL;
}

static hr_value *emit_live_rows(hr_emitter *e, const region *r) {
    hr_value *inputs[1 + 2 * MOST_OPERANDS] = {r->entry}, *outputs[2];
    int count = 1;
    for (int i = 0; i < r->masks.count; i++) inputs[count++] = r->masks.items[i];
    for (int i = 0; i < r->weights.count; i++) {
        hr_value *weights = r->weights.items[i];
        if (r->weights.conversions[i] == NEGATED) weights = hr_emit_unary(e, "Not", weights);
        if (r->weights.conversions[i] == TRANSPOSED)
            weights = hr_emit(e, "Transpose", HR_IN(weights),
                              HR_ATTRS(hr_ints("perm", (const int64_t[]){0, 2, 1}, 3)));
        inputs[count++] = weights;
    }
    hr_emit_many(e, "LiveRows", (hr_values){inputs, count},
                 HR_ATTRS(hr_int("masks", r->masks.count), hr_int("first", r->first),
                          hr_int("last", r->last)),
                 outputs, 2);
    r->values[r->entry->id].packed =
        hr_emit(e, "PackRows", HR_IN(r->entry, outputs[0], outputs[1]), HR_NO_ATTRS);
    return outputs[0];
}

static hr_value *packed_of(const region *r, hr_value *value) {
    return is_inside(r, value) ? r->values[value->id].packed : value;
}

static void emit_packed_node(hr_emitter *e, const region *r, hr_node *node, hr_value *live) {
    const node_facts *facts = &r->nodes[node->id];
    hr_value *inputs[HR_MOST_ROW_INPUTS], *outputs[HR_MOST_ROW_OUTPUTS];
    hr_attention_pattern p;
    e->name = node->name;
    if (facts->role == ROW_WISE) {
        for (int i = 0; i < node->input_count; i++) inputs[i] = packed_of(r, node->inputs[i]);
        hr_emit_on_rows(e, node, inputs, outputs);
        for (int i = 0; i < node->output_count; i++)
            r->values[node->outputs[i]->id].packed = outputs[i];
    } else if (facts->role == INTO_ATTENTION && r->is_stored) {
        hr_value *padded = hr_emit_binary(e, "UnpackRows", packed_of(r, node->inputs[0]), live);
        if (e->status == HR_OK) hr_node_set_input(node, 0, padded);
    } else if (facts->role == OUT_OF_ATTENTION && r->is_stored) {
        r->values[node->outputs[0]->id].packed = hr_emit(
            e, "PackRows", HR_IN(node->outputs[0], live, live->producer->outputs[1]), HR_NO_ATTRS);
    } else if (facts->role == OUT_OF_ATTENTION && hr_match_attention(facts->softmax, &p)) {
        e->name = facts->softmax->name;
        r->values[node->outputs[0]->id].packed =
            hr_emit(e, "PackedAttention",
                    HR_IN(packed_of(r, p.query->inputs[0]), packed_of(r, p.key->inputs[0]),
                          packed_of(r, p.value->inputs[0]), p.mask, live),
                    HR_ATTRS(hr_float("scale", p.scale), hr_int("zeroes_nan", p.zeroes_nan)));
    }
    for (int i = 0; facts->role == READER && i < node->input_count; i++) {
        if (!reads_packed(r, node->inputs[i])) continue;
        value_facts *input = &r->values[node->inputs[i]->id];
        if (!input->unpacked)
            input->unpacked = hr_emit_binary(e, "UnpackRows", input->packed, live);
        if (e->status == HR_OK) hr_node_set_input(node, i, input->unpacked);
    }
}

/* The new nodes go to the end, and the graph is then put in order again. */
static void pack_region(hr_emitter *e, const region *r) {
    const hr_node *last = e->graph->last;
    e->before = NULL;
    e->name = NULL;
    hr_value *live = emit_live_rows(e, r);
    for (hr_node *node = e->graph->first; e->status == HR_OK; node = node->next) {
        emit_packed_node(e, r, node, live);
        if (node == last) break;
    }
    if (e->status == HR_OK) e->status = hr_sort_nodes(e->graph);
    hr_remove_dead_code(e->graph);
}

/* Returns the keys of the first attention, or NULL. */
static hr_value *mark_attention(const region *r) {
    hr_value *keys = NULL;
    for (const hr_node *node = r->graph->first; node; node = node->next) {
        hr_attention_pattern p;
        if (!hr_match_attention(node, &p)) continue;
        const hr_node *ends[] = {p.query, p.key, p.value, p.result};
        for (int i = 0; i < 4; i++) r->nodes[ends[i]->id].softmax = node;
        if (!keys) keys = p.key->inputs[0];
    }
    return keys;
}

static void skip_padding(hr_emitter *e, const bool *stored) {
    region r = {e->graph, hr_alloc(e->graph->node_count, sizeof(node_facts)),
                hr_alloc(e->graph->value_count, sizeof(value_facts)), stored};
    if (!r.nodes || !r.values) hr_emit_failure(e, HR_NO_MEMORY);
    hr_value *entry = r.nodes && r.values && e->status == HR_OK ? mark_attention(&r) : NULL;
    for (int i = 0;
         i < LONGEST_WAY_BACK && entry && !entry->is_constant && entry->tensor.shape.rank >= 2;
         i++) {
        if (entry->tensor.dtype == HR_F32 && find_region(&r, entry)) {
            pack_region(e, &r);
            break;
        }
        const hr_node *node = entry->producer;
        if (!node || !node->input_count || !node->inputs[0]) break;
        entry = hr_node_input(node, is_stored(&r, node->inputs[0]));
    }
    hr_free(r.nodes);
    hr_free(r.values);
}

void hr_skip_padding(hr_emitter *e) {
    skip_padding(e, NULL);
}

void hr_skip_padding_in_training(hr_emitter *e, int first_parameter) {
    const hr_graph *graph = e->graph;
    bool *stored = hr_alloc(graph->value_count, sizeof(bool));
    if (!stored) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    for (int i = first_parameter; i < graph->input_count; i++)
        stored[graph->inputs[i]->value->id] = hr_dtype_is_float(graph->inputs[i]->dtype);
    for (const hr_node *node = graph->first; node; node = node->next) {
        bool reads_stored = !(node->op->flags & HR_OP_RANDOM);
        for (int i = 0; i < node->input_count; i++)
            reads_stored &=
                !node->inputs[i] || node->inputs[i]->is_constant || stored[node->inputs[i]->id];
        for (int i = 0; i < node->output_count; i++) stored[node->outputs[i]->id] = reads_stored;
    }
    skip_padding(e, stored);
    hr_free(stored);
}
