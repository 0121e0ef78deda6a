/* Each parameter's own learning rate and weight decay. */
#include <math.h>

#include "base/integer.h"
#include "base/parse.h"
#include "train/names.h"
#include "train/trainee.h"

/* Adam moves every weight by about the rate at first, whatever its gradient. In a deep network that
 * no batch norm rescales, the usual rate thus wipes out what was learnt within a few steps. */
static const double fine_tuning_rate = 3e-5;

/* "PATTERN=NUMBER" sets `number` for the parameters that match. */
static hr_status apply_entries(hr_trainee *trainee, const hr_train_settings *settings,
                               const char *option, size_t field) {
    const char *entry;
    for (size_t at = 0; (entry = hr_train_list_next(settings, option, &at));) {
        const char *equals = strrchr(entry, '=');
        if (!equals) continue;
        const char *pattern = hr_pool_text(&trainee->names, entry, (size_t)(equals - entry));
        if (!pattern) return HR_NO_MEMORY;
        double number;
        HR_TRY(hr_parse_real(equals + 1, 0, INFINITY, &number));
        HR_TRY(hr_trainee_check_pattern(trainee, option, pattern));
        for (size_t i = 0; i < trainee->parameter_count; i++)
            if (hr_parameter_matches(&trainee->parameters[i], pattern))
                *(double *)((char *)&trainee->parameters[i] + field) = number;
    }
    return HR_OK;
}

/* Fresh weights are uniform or normal, with a kurtosis of 3 at most. Learning makes some large. */
static bool has_heavy_tails(const hr_tensor *weights) {
    enum { FEWEST = 1024, MOST = 1 << 14 };
    const double threshold = 3.4;
    int64_t count = hr_min(hr_shape_count(&weights->shape), MOST);
    double squares = 0, fourths = 0;
    for (int64_t i = 0; i < count; i++) {
        double square = pow(hr_tensor_float(weights, i), 2);
        squares += square;
        fourths += square * square;
    }
    return count >= FEWEST && fourths * (double)count > threshold * squares * squares;
}

/* Exporters give the convolution a bias, under a name of their making. Only training leaves one
 * that is not zero. */
static bool has_folded_norm(const hr_trainee *trainee, const hr_node *layer) {
    const hr_parameter *bias = hr_trainee_parameter(trainee, hr_node_input(layer, 2));
    return hr_node_is(layer, "Conv") && bias && !hr_is_uniform(bias->tensor) &&
           (hr_name_starts_with(bias->name, "onnx::") || strstr(bias->name, "weight_bias"));
}

static bool is_deep_and_trained(const hr_trainee *trainee) {
    enum { FEWEST_LAYERS = 8 };
    int layers = 0, trained = 0, folded = 0;
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        const hr_parameter *p = &trainee->parameters[i];
        if (hr_role_is_statistic(p->role) && p->changes) return false;
        if (p->role != HR_ROLE_WEIGHTS || p->is_drawn) continue;
        layers++;
        trained += has_heavy_tails(p->tensor);
    }
    for (const hr_node *node = trainee->graph->first; node; node = node->next)
        folded += hr_is_layer(node) && has_folded_norm(trainee, node);
    return layers >= FEWEST_LAYERS && 2 * hr_max(trained, folded) > layers;
}

static void slow_down(hr_trainee *trainee) {
    hr_classifier last = hr_find_classifier(trainee);
    bool has_any = false;
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        if (!hr_parameter_is_trained(p) || p->is_drawn || !isnan(p->own_rate) ||
            ((p == last.weights || p == last.bias) && p->role != HR_ROLE_TABLE))
            continue;
        p->default_rate = fine_tuning_rate;
        has_any = true;
    }
    if (has_any)
        hr_trainee_notice(trainee,
                          "the network is deep, already trained and without batch norm, so all but "
                          "its classifier learns at a rate of %g; the option lr sets another",
                          fine_tuning_rate);
}

hr_status hr_assign_rates(hr_trainee *trainee, const hr_train_settings *settings) {
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        p->own_rate = NAN;
        p->default_rate = settings->rate;
        p->weight_decay = settings->weight_decay;
    }
    HR_TRY(apply_entries(trainee, settings, "lr", offsetof(hr_parameter, own_rate)));
    HR_TRY(apply_entries(trainee, settings, "weight_decay", offsetof(hr_parameter, weight_decay)));
    if (!settings->has_rate && settings->method != HR_SGD && is_deep_and_trained(trainee))
        slow_down(trainee);
    return HR_OK;
}

double hr_parameter_rate(const hr_parameter *parameter, const hr_train_settings *settings,
                         double outer_rate) {
    if (isnan(parameter->own_rate)) return isnan(outer_rate) ? parameter->default_rate : outer_rate;
    bool is_scaled = !isnan(outer_rate) && settings->rate > 0;
    return parameter->own_rate * (is_scaled ? outer_rate / settings->rate : 1);
}
