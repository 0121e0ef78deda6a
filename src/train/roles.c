#include "train/roles.h"

#include "base/integer.h"

/* ---- Roles ---- */

/* A letter of hr_role per input; the last serves for any further ones. */
static const struct {
    const char *op, *roles;
} readers[] = {{"Conv", "-wb"},
               {"ConvTranspose", "-wb"},
               {"Gemm", "wwb"},
               {"MatMul", "w"},
               {"Einsum", "w"},
               {"SequenceConv", "--w"},
               {"RNN", "-wwb-"},
               {"GRU", "-wwb-"},
               {"LSTM", "-wwb---b"},
               {"LSTMWithCells", "-wwb---b"},
               {"DeformConv", "-w-b-"},
               {"BatchNormalization", "-gbmv"},
               {"LayerNormalization", "-gb"},
               {"GroupNormalization", "-gb"},
               {"InstanceNormalization", "-gb"},
               {"PRelu", "-s"},
               {"Gather", "t-"},
               {"Embedding", "t-"},
               {"Add", "+"},
               {"Sum", "+"},
               {"Sub", "+?"},
               {"Mul", "*"},
               {"Div", "?"},
               {"Pow", "?"},
               {"Max", "?"},
               {"Min", "?"},
               {"Clip", "-?"},
               {"Where", "-?"},
               {"Concat", "+"},
               {"Expand", "+-"},
               {"Tile", "+-"},
               {"Slice", "+-"},
               {"Reshape", "+-"},
               {"Resize", "+-"}};

bool hr_is_layer(const hr_node *node) {
    return hr_node_is(node, "MatMul") || hr_node_is(node, "Gemm") || hr_node_is(node, "Conv") ||
           hr_node_is(node, "ConvTranspose");
}

static int axes_above_one(const hr_shape *shape) {
    int count = 0;
    for (int i = 0; i < shape->rank; i++) count += shape->dims[i] > 1;
    return count;
}

static bool is_of_arithmetic(hr_role role) {
    return role == HR_ROLE_TERM || role == HR_ROLE_FACTOR || role == HR_ROLE_OPERAND;
}

static hr_role role_of_input(const hr_node *node, int index) {
    if (hr_node_is(node, "Add")) {
        const hr_node *layer = node->inputs[1 - index]->producer;
        if (hr_is_layer(layer) && layer->inputs[1]->is_constant && layer->input_count == 2)
            return HR_ROLE_BIAS;
    }
    for (int i = 0; i < HR_COUNT_OF(readers); i++)
        if (hr_node_is(node, readers[i].op))
            return (hr_role)readers[i].roles[hr_min(index, (int64_t)strlen(readers[i].roles) - 1)];
    return HR_ROLE_NONE;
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
    hr_role role = role_of_input(node, index);
    bool adds_positions =
        role == HR_ROLE_TERM && axes_above_one(&node->inputs[index]->tensor.shape) > 1;
    return (hr_reading){node, role, fan_in(node, index),
                        .may_standardise = is_of_arithmetic(role) && !follows_parameter &&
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

/* ---- Names ---- */

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool mentions(const char *name, const char *const *words) {
    while (*words && !strstr(name, *words)) words++;
    return *words;
}

static bool starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static bool is_number(const char *text) {
    return !text[strspn(text, "0123456789")];
}

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Tracers name the literals of the source so, after the path of a module that may hold any word. */
static bool is_named_as_literal(const char *name) {
    return mentions(name, WORDS("Constant", "constant"));
}

static bool is_named_as_parameter(const char *name) {
    return !is_named_as_literal(name) &&
           mentions(name, WORDS("weight", "bias", "gamma", "beta", ".w_", ".b_", "temperature",
                                "logit_scale", "layer_scale", "mask_token"));
}

/* What frameworks call the statistics and the epsilon of a norm, which may be spelled out as
 * arithmetic, the tables of rotary positions, and the factor of an embedding. */
static bool is_named_as_buffer(const char *name) {
    return strcmp(last_part(name), "eps") == 0 ||
           mentions(name, WORDS("running_mean", "running_var", "moving_mean", "moving_var",
                                "epsilon", "inv_freq", "cos_cached", "sin_cached", "embed_scale"));
}

/* Such as "val_7", "onnx::Mul_7", "const_fold_opt__7" or "model/dense/mul/y:0". */
static bool is_named_by_exporter(const char *name) {
    return is_number(name) || starts_with(name, "val_") || starts_with(name, "const") ||
           mentions(name, WORDS(".tmp_")) ||
           (strpbrk(name, "/:") && !mentions(name, WORDS("Variable")));
}

/* Such as "blocks.0.alpha": a tensor that a module holds, which no literal is. */
static bool is_named_as_attribute(const char *name) {
    return strchr(name, '.') && !is_number(last_part(name)) && !is_named_by_exporter(name);
}

/* ---- Verdicts ---- */

static bool is_uniform(const hr_tensor *tensor) {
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
        if (hr_node_is(use->node, "InstanceNormalization") ||
            hr_node_is(use->node, "GroupNormalization") ||
            hr_node_is(use->node, "LayerNormalization"))
            return starts_with(c->name, "val_");
    return false;
}

static bool is_literal(const hr_candidate *c) {
    return is_named_as_literal(c->name) || is_numbered_operand_of_norm(c);
}

static hr_verdict judge_operand(const hr_candidate *c) {
    const hr_tensor *tensor = &c->stored->tensor;
    if (!*c->name || is_literal(c) || is_mask(tensor)) return HR_FIXED;
    bool is_single = hr_shape_count(&tensor->shape) == 1;
    bool is_usually_learnt = !is_single && !c->reading->may_standardise &&
                             c->reading->role != HR_ROLE_OPERAND && c->role != HR_ROLE_TABLE;
    if (is_usually_learnt || is_named_as_parameter(c->name)) return HR_LEARNT;
    if (is_named_by_exporter(c->name)) return HR_FIXED;
    bool is_statistic = c->reading->may_standardise ||
                        mentions(last_part(c->name), WORDS("mean", "std", "var", "min", "max"));
    return is_single && !is_statistic && is_named_as_attribute(c->name) ? HR_LEARNT : HR_DOUBTFUL;
}

hr_verdict hr_judge_candidate(const hr_candidate *candidate) {
    const hr_tensor *tensor = &candidate->stored->tensor;
    const char *name = candidate->name;
    hr_role role = candidate->role;
    int rank = tensor->shape.rank;
    /* An exporter may have merged a fresh bias or scale with statistics of the same values. */
    bool is_layers_own = role == HR_ROLE_BIAS || role == HR_ROLE_GAIN || hr_role_is_statistic(role);
    if (!is_layers_own && is_named_as_buffer(name)) return HR_FIXED;
    if (role == HR_ROLE_WEIGHTS || hr_role_is_statistic(role))
        return rank > 0 && (*name || hr_shape_count(&tensor->shape) > 1) ? HR_LEARNT : HR_FIXED;
    if (role == HR_ROLE_TABLE && rank > 1) return is_mask(tensor) ? HR_FIXED : HR_LEARNT;
    if (is_of_arithmetic(role) || role == HR_ROLE_TABLE || rank == 0)
        return judge_operand(candidate);
    /* A norm without parameters is exported with literal ones and zeros. */
    return is_literal(candidate) && is_uniform(tensor) ? HR_FIXED : HR_LEARNT;
}

/* ---- Ties ---- */

/* No exporter made the tie between readers that each take a part of one tensor, nor that between an
 * embedding and an output layer. */
bool hr_has_real_tie(const hr_value *stored) {
    bool is_read_in_parts = true, is_looked_up = false, is_multiplied = false;
    for (const hr_use *use = stored->uses; use; use = use->next) {
        is_read_in_parts &= hr_node_is(use->node, "Slice") || hr_node_is(use->node, "Split");
        is_looked_up |= hr_node_is(use->node, "Gather") || hr_node_is(use->node, "Embedding");
        is_multiplied |= hr_is_layer(use->node) || hr_node_is(use->node, "Transpose");
    }
    return is_read_in_parts || (is_looked_up && is_multiplied);
}

/* Fresh biases, scales and slopes are equal by chance. So are the weights of layers that began as
 * copies of one, but PyTorch's older exporter gives each of those an Identity, and the newer, whose
 * nodes are called "node_...", merges only small tensors. */
bool hr_may_be_merged(const hr_candidate *candidate) {
    enum { LARGEST_MERGED = 1024 };
    const hr_tensor *tensor = &candidate->stored->tensor;
    int64_t count = hr_shape_count(&tensor->shape);
    if (count <= LARGEST_MERGED && starts_with(candidate->reading->node->name, "node_"))
        return true;
    return is_uniform(tensor) && (count > 1 || !is_of_arithmetic(candidate->role));
}
