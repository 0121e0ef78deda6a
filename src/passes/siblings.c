/* The heads of a detector are convolutions of one image into a few channels each, which leave
 * most lanes empty. As one convolution and a Split they share their vectors, and read the image
 * once. */
#include "passes/exactness.h"
#include "passes/rewrite.h"

enum { MOST_SIBLINGS = 8, MOST_READERS = 16, NARROW = 12 /* output channels */, MOST_ATTRS = 8 };

typedef struct family {
    const hr_node *members[MOST_SIBLINGS];
    int64_t channels[MOST_SIBLINGS];
    int count;
} family;

/* What has been joined stays in the graph until the pass ends, and with it a depthwise reader. */
static bool is_read(const hr_value *value) {
    const hr_node *reader = hr_value_sole_user(value);
    return value->uses && (!hr_node_is(reader, "Conv") || reader->outputs[0]->uses);
}

/* Stored weights can be read anywhere in the graph. Kernels keep counts exact only where all the
 * weights are whole, so those stay apart. */
static bool is_stored_conv(const hr_node *node, const hr_value *input) {
    if (!hr_node_is(node, "Conv") || node->inputs[0] != input || !is_read(node->outputs[0]))
        return false;
    const hr_value *weights = node->inputs[1], *bias = hr_node_input(node, 2);
    return weights->tensor.data && bias && bias->tensor.data &&
           hr_shape_count(&weights->tensor.shape) > 0 && node->attrs.count < MOST_ATTRS &&
           !hr_may_count(weights);
}

/* A node's attributes with another count of groups. */
static hr_attrs regrouped(const hr_node *node, int64_t groups, hr_attr room[MOST_ATTRS]) {
    int count = 0;
    room[count++] = hr_int("group", groups);
    for (int i = 0; i < node->attrs.count; i++)
        if (strcmp(node->attrs.items[i].name, "group") != 0) room[count++] = node->attrs.items[i];
    return (hr_attrs){room, count};
}

static bool have_one_window(const hr_node *a, const hr_node *b) {
    hr_attr of_a[MOST_ATTRS], of_b[MOST_ATTRS];
    hr_shape taps = b->inputs[1]->tensor.shape;
    taps.dims[0] = a->inputs[1]->tensor.shape.dims[0];
    return hr_shape_equal(&a->inputs[1]->tensor.shape, &taps) &&
           hr_attrs_equal(regrouped(a, 1, of_a), regrouped(b, 1, of_b));
}

static bool is_narrow(const hr_node *node, const hr_value *input) {
    return is_stored_conv(node, input) && hr_attr_int(node, "group", 1) == 1 &&
           node->inputs[1]->tensor.shape.dims[0] <= NARROW;
}

/* Moves on to the depthwise convolutions that follow, if each member has a like one. */
static bool find_depthwise(family *f) {
    family next = *f;
    for (int i = 0; i < f->count; i++) {
        const hr_value *result = f->members[i]->outputs[0];
        const hr_node *node = next.members[i] = hr_value_sole_user(result);
        if (!is_stored_conv(node, result) || hr_attr_int(node, "group", 1) != f->channels[i] ||
            node->inputs[1]->tensor.shape.dims[0] != f->channels[i] ||
            !have_one_window(next.members[0], node))
            return false;
    }
    *f = next;
    return true;
}

static hr_value *emit_joined(hr_emitter *e, const family *f, hr_value *x, int64_t groups) {
    hr_value *joined[2], *parts[MOST_SIBLINGS];
    for (int operand = 0; operand < 2; operand++) {
        for (int i = 0; i < f->count; i++) parts[i] = f->members[i]->inputs[1 + operand];
        joined[operand] =
            hr_emit(e, "Concat", (hr_values){parts, f->count}, HR_ATTRS(hr_int("axis", 0)));
    }
    hr_attr attrs[MOST_ATTRS];
    e->name = f->members[0]->name;
    return hr_emit(e, "Conv", HR_IN(x, joined[0], joined[1]),
                   regrouped(f->members[0], groups, attrs));
}

hr_value *hr_join_siblings(hr_emitter *e, const hr_node *node) {
    if (!hr_node_is(node, "Conv") || !is_narrow(node, node->inputs[0])) return NULL;
    hr_value *x = node->inputs[0], *parts[MOST_SIBLINGS];
    family f = {{node}, {node->inputs[1]->tensor.shape.dims[0]}, 1};
    int64_t all_channels = f.channels[0];
    const hr_use *use = x->uses;
    for (int seen = 0; use && seen < MOST_READERS && f.count < MOST_SIBLINGS;
         seen++, use = use->next) {
        if (use->node == node || use->index != 0 || !is_narrow(use->node, x) ||
            !have_one_window(node, use->node))
            continue;
        f.members[f.count] = use->node;
        all_channels += f.channels[f.count++] = use->node->inputs[1]->tensor.shape.dims[0];
    }
    if (f.count < 2) return NULL;
    /* A sibling may stand before this node, and so may its readers. */
    e->before = x->producer ? x->producer->next : e->graph->first;
    hr_value *joined = emit_joined(e, &f, x, 1);
    if (find_depthwise(&f)) joined = emit_joined(e, &f, joined, all_channels);
    hr_emit_many(e, "Split", HR_IN(joined, hr_emit_ints(e, f.channels, f.count)),
                 HR_ATTRS(hr_int("axis", 1)), parts, f.count);
    for (int i = 0; i < f.count && e->status == HR_OK; i++) {
        hr_value *old = f.members[i]->outputs[0];
        parts[i]->name = old->name;
        parts[i]->tensor.shape = old->tensor.shape;
        hr_graph_replace_uses(e->graph, old, parts[i]);
    }
    return NULL;
}
