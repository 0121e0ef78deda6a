/* Telling parameters from the other constants of a file, which does not mark them. */
#include "base/integer.h"
#include "train/trainee.h"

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
               {"Sub", "+-"},
               {"Mul", "*"},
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

hr_role hr_role_of_input(const hr_node *node, int index, bool follows_parameter) {
    hr_role role = HR_ROLE_NONE;
    for (int i = 0; i < HR_COUNT_OF(readers); i++)
        if (hr_node_is(node, readers[i].op))
            role = (hr_role)readers[i].roles[hr_min(index, (int64_t)strlen(readers[i].roles) - 1)];
    if (role != HR_ROLE_TERM && role != HR_ROLE_FACTOR) return role;
    if (hr_node_is(node, "Add")) {
        const hr_node *layer = node->inputs[1 - index]->producer;
        if (hr_is_layer(layer) && layer->inputs[1]->is_constant && layer->input_count == 2)
            return HR_ROLE_BIAS;
    }
    if (follows_parameter || (node->op->flags & HR_OP_MOVES_DATA)) return role;
    /* Arithmetic on a raw input standardises it, unless it adds a vector per position. */
    return role == HR_ROLE_TERM && axes_above_one(&node->inputs[index]->tensor.shape) > 1
               ? role
               : HR_ROLE_NONE;
}

int64_t hr_fan_in(const hr_node *node, int index) {
    const hr_shape *shape = &node->inputs[index]->tensor.shape;
    if (shape->rank < 2) return hr_shape_count(shape);
    if (hr_node_is(node, "Conv") || hr_node_is(node, "ConvTranspose"))
        return hr_shape_product(shape, 1, shape->rank);
    bool sums_rows = hr_node_is(node, "SequenceConv") || (hr_is_layer(node) && index == 1);
    if (hr_attr_int(node, index ? "transB" : "transA", 0)) sums_rows = !sums_rows;
    return shape->dims[shape->rank - 1 - sums_rows];
}

static bool mentions(const char *name, const char *const *words) {
    while (*words && !strstr(name, *words)) words++;
    return *words;
}

/* Two values only: 0 and 1 to multiply by, or 0 and a large negative one to add. */
static bool is_mask(const hr_tensor *tensor) {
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
    return other <= -50 || (has_zero && other == 1);
}

/* What frameworks call the statistics of a norm, which may be spelled out as arithmetic, and the
 * tables of rotary positions. */
static bool is_named_as_buffer(const char *name) {
    static const char *const words[] = {"running_mean", "running_var", "moving_mean", "moving_var",
                                        "inv_freq",     "cos_cached",  "sin_cached",  NULL};
    return mentions(name, words);
}

/* PyTorch's newer exporter numbers literals and folded parameters alike, but what a norm reads
 * directly is never folded. */
static bool is_numbered_operand_of_norm(const hr_value *constant, const char *name) {
    for (const hr_use *use = constant->uses; use; use = use->next)
        if (hr_node_is(use->node, "InstanceNormalization") ||
            hr_node_is(use->node, "GroupNormalization") ||
            hr_node_is(use->node, "LayerNormalization"))
            return strncmp(name, "val_", strlen("val_")) == 0;
    return false;
}

bool hr_looks_learnt(const hr_value *constant, const char *name, hr_role role) {
    static const char *const literal_words[] = {"Constant", "constant", NULL},
                             *const parameter_words[] = {"weight", "bias", "gamma", "beta",
                                                         ".w_",    ".b_",  NULL};
    const hr_tensor *tensor = &constant->tensor;
    int64_t count = hr_shape_count(&tensor->shape);
    if (role == HR_ROLE_NONE || !hr_dtype_is_float(tensor->dtype) || count == 0) return false;
    /* An exporter may have merged a fresh bias or scale with statistics of the same values. */
    bool is_layers_own = role == HR_ROLE_BIAS || role == HR_ROLE_GAIN || hr_role_is_statistic(role);
    if (!is_layers_own && is_named_as_buffer(name)) return false;
    if (role == HR_ROLE_WEIGHTS || hr_role_is_statistic(role))
        return tensor->shape.rank > 0 && (*name || count > 1);
    if (role == HR_ROLE_TABLE) return tensor->shape.rank > 1 && !is_mask(tensor);
    /* A literal's name starts with the path of its module, which may hold any word. */
    bool is_named_so = mentions(name, parameter_words) && !mentions(name, literal_words),
         is_doubtful = role == HR_ROLE_TERM || role == HR_ROLE_FACTOR;
    if (is_named_so) return !is_doubtful || count == 1 || !is_mask(tensor);
    if (tensor->shape.rank == 0 || (is_doubtful && (!*name || count == 1 || is_mask(tensor))))
        return false;
    if (!mentions(name, literal_words) && !is_numbered_operand_of_norm(constant, name)) return true;
    /* Tracers name the literals of the source so, such as the ones and zeros of a norm without
     * parameters. */
    for (int64_t i = 1; !is_doubtful && i < count; i++)
        if (hr_tensor_float(tensor, i) != hr_tensor_float(tensor, 0)) return true;
    return false;
}
