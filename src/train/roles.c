#include "train/roles.h"

#include <math.h>

#include "base/integer.h"
#include "train/names.h"

/* ---- Roles ---- */

static hr_role recorded_role(const hr_op *op, int index) {
    return op->roles ? (hr_role)op->roles[hr_min(index, (int64_t)strlen(op->roles) - 1)]
                     : HR_ROLE_NONE;
}

bool hr_is_layer(const hr_node *node) {
    enum { MOST_INPUTS = 3 };
    return node && recorded_role(node->op, 1) == HR_ROLE_WEIGHTS &&
           node->op->max_inputs <= MOST_INPUTS;
}

static int axes_above_one(const hr_shape *shape) {
    int count = 0;
    for (int i = 0; i < shape->rank; i++) count += shape->dims[i] > 1;
    return count;
}

hr_role hr_role_of_input(const hr_node *node, int index) {
    if (hr_node_is(node, "Add")) {
        const hr_node *layer = node->inputs[1 - index]->producer;
        if (hr_is_layer(layer) && layer->inputs[1]->is_constant && layer->input_count == 2)
            return HR_ROLE_BIAS;
    }
    return recorded_role(node->op, index);
}

static int64_t fan_in(const hr_node *node, int index) {
    const hr_shape *shape = &node->inputs[index]->tensor.shape;
    if (shape->rank < 2) return hr_shape_count(shape);
    if (hr_node_is(node, "Conv") || hr_node_is(node, "ConvTranspose"))
        return hr_shape_product(shape, 1, shape->rank);
    bool sums_rows = hr_node_is(node, "SequenceConv") || (hr_is_layer(node) && index == 1);
    if (hr_attr_int(node, index ? "transB" : "transA", 0)) sums_rows = !sums_rows;
    return shape->dims[shape->rank - 1 - sums_rows];
}

hr_reading hr_reading_of(const hr_node *node, int index, bool follows_parameter) {
    hr_role role = hr_role_of_input(node, index);
    bool adds_positions =
        role == HR_ROLE_TERM && axes_above_one(&node->inputs[index]->tensor.shape) > 1;
    return (hr_reading){node, index, role, fan_in(node, index),
                        .may_standardise = hr_role_is_of_arithmetic(role) && !follows_parameter &&
                                           !(node->op->flags & HR_OP_MOVES_DATA) &&
                                           !adds_positions};
}

hr_role hr_role_in_recipe(const hr_node *node, int index, hr_role role) {
    if ((node->op->flags & HR_OP_MOVES_DATA) || hr_node_is(node, "Cast")) return role;
    if (hr_node_is(node, "Mul") || (hr_node_is(node, "Div") && index == 0)) return HR_ROLE_FACTOR;
    /* As in a gain of 1 + w. In a sum that is divided by, w must not become zero. */
    bool is_sum = hr_node_is(node, "Add") || hr_node_is(node, "Sub");
    return is_sum && role != HR_ROLE_OPERAND ? HR_ROLE_TERM : HR_ROLE_OPERAND;
}

/* ---- Verdicts ---- */

bool hr_is_uniform(const hr_tensor *tensor) {
    for (int64_t i = 1, count = hr_shape_count(&tensor->shape); i < count; i++)
        if (hr_tensor_float(tensor, i) != hr_tensor_float(tensor, 0)) return false;
    return true;
}

/* Two values only: 0 and 1 to multiply by, or 0 and a large negative one to add. */
static bool is_mask(const hr_tensor *tensor) {
    const double large_negative = -50;
    bool has_zero = false;
    double other = 0;
    for (int64_t i = 0, count = hr_shape_count(&tensor->shape); i < count; i++) {
        double value = hr_tensor_float(tensor, i);
        if (value != 0 && other != 0 && value != other) return false;
        if (value == 0)
            has_zero = true;
        else
            other = value;
    }
    return other <= large_negative || (has_zero && other == 1);
}

/* PyTorch's newer exporter numbers literals and folded parameters alike, but what a norm reads
 * directly is never folded. */
static bool is_numbered_operand_of_norm(const hr_candidate *c) {
    for (const hr_use *use = c->stored->uses; use; use = use->next)
        if (use->node && recorded_role(use->node->op, 1) == HR_ROLE_GAIN &&
            recorded_role(use->node->op, 3) != HR_ROLE_MEAN)
            return hr_name_starts_with(c->name, "val_");
    return false;
}

static bool is_literal(const hr_candidate *c) {
    return hr_is_named_as_literal(c->name) || is_numbered_operand_of_norm(c);
}

static hr_verdict judge_operand(const hr_candidate *c) {
    const hr_tensor *tensor = &c->stored->tensor;
    if (!*c->name || is_literal(c) || is_mask(tensor)) return HR_FIXED;
    bool is_single = hr_shape_count(&tensor->shape) == 1;
    bool is_usually_learnt = !is_single && !c->reading->may_standardise &&
                             c->reading->role != HR_ROLE_OPERAND && c->role != HR_ROLE_TABLE;
    if (is_usually_learnt || hr_is_named_as_parameter(c->name)) return HR_LEARNT;
    /* An exporter that names scopes has literals as nodes. What it stores was a module's tensor, or
     * was computed from one. */
    bool was_held = *c->reading->node->name == '/';
    if (hr_is_named_by_exporter(c->name))
        return was_held && hr_name_starts_with(c->name, "onnx::") ? HR_DOUBTFUL : HR_FIXED;
    bool is_statistic =
        c->reading->may_standardise ||
        hr_name_mentions(hr_name_last_part(c->name), HR_WORDS("mean", "std", "var", "min", "max"));
    return is_single && !is_statistic && (was_held || hr_is_named_as_attribute(c->name))
               ? HR_LEARNT
               : HR_DOUBTFUL;
}

/* Each pair of a sine and a cosine, `gap` apart, has the length 1, but in a row of padding. */
static bool has_unit_pairs(const hr_tensor *tensor, int64_t width, int64_t gap) {
    const double tolerance = 2e-3; /* allows for f16 */
    int64_t count = hr_shape_count(&tensor->shape), zeros = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i % (2 * gap) >= gap) continue;
        double length = hypot(hr_tensor_float(tensor, i), hr_tensor_float(tensor, i + gap));
        if (length == 0 ? ++zeros > width / 2 : !(fabs(length - 1) < tolerance)) return false;
    }
    return true;
}

static bool holds_sinusoidal_positions(const hr_candidate *c) {
    enum { FEWEST = 4 };
    const hr_tensor *tensor = &c->stored->tensor;
    int64_t width = tensor->shape.rank > 1 ? tensor->shape.dims[tensor->shape.rank - 1] : 0;
    return c->role != HR_ROLE_WEIGHTS && width >= FEWEST && width % 2 == 0 &&
           hr_shape_count(&tensor->shape) >= FEWEST * width &&
           (has_unit_pairs(tensor, width, 1) || has_unit_pairs(tensor, width, width / 2));
}

static hr_verdict judge_undeclared(const hr_candidate *candidate) {
    const hr_tensor *tensor = &candidate->stored->tensor;
    const char *name = candidate->name;
    hr_role role = candidate->role;
    int rank = tensor->shape.rank;
    /* An exporter may have merged a fresh bias or scale with statistics of the same values. */
    bool is_layers_own = role == HR_ROLE_BIAS || role == HR_ROLE_GAIN || hr_role_is_statistic(role);
    if (!is_layers_own && hr_is_named_as_buffer(name)) return HR_FIXED;
    if (role == HR_ROLE_WEIGHTS || hr_role_is_statistic(role))
        return rank > 0 && (*name || hr_shape_count(&tensor->shape) > 1) ? HR_LEARNT : HR_FIXED;
    if (role == HR_ROLE_TABLE && rank > 1) return is_mask(tensor) ? HR_FIXED : HR_LEARNT;
    if (hr_role_is_of_arithmetic(role) || role == HR_ROLE_TABLE || rank == 0)
        return judge_operand(candidate);
    /* A norm without parameters is exported with literal ones and zeros. */
    return is_literal(candidate) && candidate->is_uniform ? HR_FIXED : HR_LEARNT;
}

/* Training a loss's own weights teaches it to overlook what is hard. */
static hr_verdict judge_in_loss(const hr_candidate *c, hr_verdict elsewhere) {
    if (elsewhere == HR_FIXED || hr_is_named_as_literal(c->name)) return HR_FIXED;
    return hr_is_named_as_learnt_by_loss(c->name) ? HR_LEARNT : HR_DOUBTFUL;
}

hr_verdict hr_judge_candidate(const hr_candidate *c) {
    if (hr_role_is_statistic(c->role)) return judge_undeclared(c);
    if (c->provenance.kind == HR_DECLARED_BUFFER) return HR_FIXED;
    if (c->provenance.kind == HR_DECLARED_PARAMETER) return HR_LEARNT;
    hr_verdict verdict = judge_undeclared(c);
    if (verdict == HR_LEARNT && (hr_is_named_as_filter(c->name) || holds_sinusoidal_positions(c)))
        return HR_DOUBTFUL;
    /* A call that names a parameter reads it, whatever its stored form is called. */
    bool is_vouched_for = c->provenance.is_certain && verdict == HR_LEARNT;
    return c->reading->is_in_loss && !is_vouched_for ? judge_in_loss(c, verdict) : verdict;
}

bool hr_may_be_buffer(const hr_candidate *c) {
    return c->provenance.kind == HR_UNDECLARED && *c->reading->node->name == '/' &&
           !hr_role_is_statistic(c->role) && !hr_is_named_by_exporter(c->name) &&
           !hr_is_named_as_parameter(c->name);
}
