#include "ranking.h"

#include <math.h>

#include "description.h"
#include "summary.h"
#include "table.h"
#include "text.h"
#include "values.h"

static void apply_softmax(double *scores, size_t count) {
    double highest = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++) highest = fmax(highest, scores[i]);
    for (size_t i = 0; i < count; i++) sum += scores[i] = exp(scores[i] - highest);
    for (size_t i = 0; i < count; i++) scores[i] /= sum;
}

static bool are_probabilities(const double *scores, size_t count) {
    static const double rounding = 1e-3;
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += scores[i] >= 0 ? scores[i] : NAN;
    return fabs(sum - 1) < rounding;
}

/* Axis 0 of a matrix is the batch, even where each row has one score. */
static size_t count_scores(const hr_tensor *tensor, const hr_classes *labels) {
    int rank = hr_tensor_rank(tensor);
    size_t scores = 1;
    for (int axis = rank - 1; axis >= (rank > 1) && scores == 1; axis--)
        scores = (size_t)hr_tensor_dims(tensor)[axis];
    bool is_batch = rank == 1 && hr_classes_count(labels) == 2 && scores != 2;
    return is_batch ? 1 : scores;
}

bool suits_labels(const hr_tensor *tensor, const hr_classes *labels) {
    size_t scores = count_scores(tensor, labels), count = hr_classes_count(labels);
    return is_float(hr_tensor_dtype(tensor)) && count > 0 && (scores == 1 ? 2 : scores) == count;
}

/* The name of the value that the step reads first, if it makes `value`; or NULL. */
static const char *source_of(const json_t *step, const char *value) {
    const json_t *outputs = json_object_get(step, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        if (strcmp(value, text_at(json_array_get(outputs, i), "name")) == 0)
            return text_at(json_array_get(json_object_get(step, "inputs"), 0), "name");
    return NULL;
}

static bool keeps_values(const char *op) {
    static const char *const ops[] = {
        "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose",      "Identity",
        "Cast",    "Gather",  "Slice",     "Clip",    "QuantizeLinear", "DequantizeLinear"};
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (strcmp(op, ops[i]) == 0) return true;
    return false;
}

/* Goes back from the value to the last operator that changes it. */
static bool ends_in_sigmoid(const json_t *steps, const char *value) {
    for (size_t i = json_array_size(steps); i-- > 0;) {
        const json_t *step = json_array_get(steps, i), *nodes = json_object_get(step, "nodes");
        const char *source = source_of(step, value);
        if (!source) continue;
        for (size_t node = json_array_size(nodes); node-- > 0;) {
            const char *op = text_at(json_array_get(nodes, node), "op");
            if (!keeps_values(op)) return strstr(op, "Sigmoid") || strcmp(op, "Softmax") == 0;
        }
        value = source;
    }
    return false;
}

/* A score of 0.3 means the second class if it is a logit, and the first if it is not. */
static bool is_probability(const model_session *session, const char *name) {
    json_t *model = describe_model(session->model), *plan = describe_run(session->context);
    bool is_found = strcmp(text_at(json_object_get(model, "metadata"), "headrace.scores"),
                           "probabilities") == 0;
    for (size_t i = 0; i < session->output_count && !is_found; i++) {
        const char *value = json_string_value(json_array_get(json_object_get(plan, "outputs"), i));
        is_found = value && strcmp(name, hr_port_name(hr_model_output(session->model, i))) == 0 &&
                   ends_in_sigmoid(json_object_get(plan, "steps"), value);
    }
    json_decref(model);
    json_decref(plan);
    return is_found;
}

static void print_best(const double *scores, size_t classes, const ranking_style *ranking) {
    size_t *order = rank_scores(scores, classes);
    text_table best = {"rrl"};
    for (size_t i = 0; i < classes && i < ranking->count; i++) {
        const char *label = hr_classes_name(ranking->labels, order[i]);
        table_add(&best, "%zu", order[i]);
        table_add(&best, "%.4f", scores[order[i]]);
        table_add(&best, "%s", label ? label : "");
    }
    table_print(&best);
    free(order);
}

void print_ranking(const model_session *session, const char *name, const hr_tensor *tensor,
                   const ranking_style *ranking) {
    print_heading(name, tensor);
    size_t count = (size_t)hr_tensor_count(tensor), width = count_scores(tensor, ranking->labels);
    size_t labels = hr_classes_count(ranking->labels);
    if (!count) return;
    bool is_binary = width == 1 && is_float(hr_tensor_dtype(tensor)) &&
                     (labels == 2 || ranking->applies_softmax);
    bool is_logit = is_binary && !is_probability(session, name);
    size_t classes = is_binary ? 2 : width;
    if (labels && labels != classes)
        notice("found %zu label%s for the %zu classes of '%s', so they may be the wrong ones",
               labels, labels == 1 ? "" : "s", classes, name);
    double *scores = allocate(classes, sizeof *scores);
    for (size_t row = 0; row < count / width; row++) {
        if (count > width) print_line("row %zu", row);
        read_values(tensor, row * width, scores, width);
        if (is_binary) {
            scores[1] = is_logit ? 1 / (1 + exp(-scores[0])) : scores[0];
            scores[0] = 1 - scores[1];
        } else if (ranking->applies_softmax && !are_probabilities(scores, classes)) {
            apply_softmax(scores, classes);
        } else if (ranking->applies_softmax && !row) {
            notice("'%s' holds probabilities already, which --softmax leaves as they are", name);
        }
        print_best(scores, classes, ranking);
    }
    free(scores);
}
