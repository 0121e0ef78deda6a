#include "ops/signal/recurrent.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "base/integer.h"
#include "ops/rules.h"

/* With the defaults of the parameters that each takes. */
static const struct {
    const char *name;
    int parameter_count;
    double alpha, beta;
} known_functions[] = {
    [HR_GATE_SIGMOID] = {"Sigmoid"},
    [HR_GATE_TANH] = {"Tanh"},
    [HR_GATE_RELU] = {"Relu"},
    [HR_GATE_AFFINE] = {"Affine", 2, 1, 0},
    [HR_GATE_LEAKY_RELU] = {"LeakyRelu", 1, 0.01},
    [HR_GATE_THRESHOLDED_RELU] = {"ThresholdedRelu", 1, 1},
    [HR_GATE_SCALED_TANH] = {"ScaledTanh", 2, 1, 1},
    [HR_GATE_HARD_SIGMOID] = {"HardSigmoid", 2, 0.2, 0.5},
    [HR_GATE_ELU] = {"Elu", 1, 1},
    [HR_GATE_SOFTSIGN] = {"Softsign"},
    [HR_GATE_SOFTPLUS] = {"Softplus"},
};

static const struct {
    int gates, function_count;
    hr_gate_kind defaults[3];
} cells[] = {
    [HR_CELL_RNN] = {1, 1, {HR_GATE_TANH}},
    [HR_CELL_GRU] = {3, 2, {HR_GATE_SIGMOID, HR_GATE_TANH}},
    [HR_CELL_LSTM] = {4, 3, {HR_GATE_SIGMOID, HR_GATE_TANH, HR_GATE_TANH}},
};

/* Values are handed out in order, to those functions that take one. */
typedef struct parameters {
    const double *values;
    int left;
} parameters;

static double next_parameter(parameters *list, double fallback) {
    if (list->left == 0) return fallback;
    list->left--;
    return *list->values++;
}

static hr_status read_function(const char *name, parameters *alphas, parameters *betas,
                               hr_gate_function *function) {
    for (int i = 0; i < HR_COUNT_OF(known_functions); i++) {
        if (strcasecmp(name, known_functions[i].name) != 0) continue;
        function->kind = (hr_gate_kind)i;
        if (known_functions[i].parameter_count > 0)
            function->alpha = next_parameter(alphas, known_functions[i].alpha);
        if (known_functions[i].parameter_count > 1)
            function->beta = next_parameter(betas, known_functions[i].beta);
        return HR_OK;
    }
    return hr_fail(HR_UNSUPPORTED,
                   "activation '%s' is not one that ONNX lists for recurrent layers", name);
}

static hr_status read_functions(const hr_node *node, hr_recurrent *layer) {
    const hr_attr *names = hr_attrs_find(node->attrs, "activations");
    int each = cells[layer->cell].function_count, given = names ? names->count : 0;
    /* RNN's default list is for two directions, and files repeat it for one. */
    if (given && given != each * layer->directions && given != each * 2)
        return hr_fail(HR_INVALID, "attribute 'activations' has %d names; expected %d", given,
                       each * layer->directions);
    parameters alphas, betas;
    alphas.left = hr_attr_floats(node, "activation_alpha", &alphas.values);
    betas.left = hr_attr_floats(node, "activation_beta", &betas.values);
    layer->has_default_activations = true;
    for (int i = 0; i < each * layer->directions; i++) {
        hr_gate_function *function = &layer->functions[i / each][i % each];
        hr_gate_kind usual = cells[layer->cell].defaults[i % each];
        function->kind = usual;
        if (given) HR_TRY(read_function(names->texts[i], &alphas, &betas, function));
        layer->has_default_activations &= function->kind == usual;
    }
    return HR_OK;
}

hr_status hr_recurrent_of(const hr_node *node, const hr_shape *x, const hr_shape *r,
                          hr_recurrent *out_layer) {
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    hr_cell cell = *(const hr_cell *)node->op->variant;
    int direction;
    HR_TRY(hr_attr_choice(node, "direction", directions, &direction));
    bool is_batch_major = hr_attr_int(node, "layout", 0);
    *out_layer = (hr_recurrent){.cell = cell,
                                .direction = (hr_direction)direction,
                                .gates = cells[cell].gates,
                                .directions = direction == HR_BIDIRECTIONAL ? 2 : 1,
                                .steps = x->dims[is_batch_major],
                                .batch = x->dims[!is_batch_major],
                                .input_size = x->dims[2],
                                .hidden_size = hr_attr_int(node, "hidden_size", r->dims[2]),
                                .is_batch_major = is_batch_major,
                                .linear_before_reset = hr_attr_int(node, "linear_before_reset", 0),
                                .couples_input_forget = hr_attr_int(node, "input_forget", 0),
                                .clip = hr_attr_float(node, "clip", INFINITY)};
    int64_t hidden = out_layer->hidden_size;
    if (hidden != r->dims[2] && (hidden < 0 || hidden > HR_MAX_ELEMENTS || r->dims[2] >= 0))
        return hr_fail(HR_INVALID,
                       "hidden_size is %" PRId64 "; expected the last size of R, which is %s",
                       hidden, hr_shape_show(r).text);
    if (!(out_layer->clip > 0))
        return hr_fail(HR_INVALID, "clip is %g; expected a positive number", out_layer->clip);
    return read_functions(node, out_layer);
}

hr_status hr_recurrent_check_lengths(const hr_recurrent *layer, const hr_tensor *lengths) {
    for (int64_t b = 0; lengths && b < layer->batch; b++) {
        int64_t length = hr_tensor_int(lengths, b);
        if (length < 0 || length > layer->steps)
            return hr_fail(HR_INVALID,
                           "sequence %" PRId64 " has length %" PRId64 "; expected 0 to %" PRId64, b,
                           length, layer->steps);
    }
    return HR_OK;
}
