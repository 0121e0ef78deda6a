#include "ops/nn/loss.h"

#include <inttypes.h>
#include <math.h>

#include "base/parallel.h"
#include "ops/rules.h"

enum { SCORES, LABELS, PROBABILITIES, CLASS_WEIGHTS };

typedef struct tally {
    double loss, correct;
} tally;

typedef struct job job;
/* Adds label `index` to a tally, and writes its part of the gradient. */
typedef void term_function(const job *j, int64_t index, tally *sum);

struct job {
    term_function *add_term;
    const float *scores;
    const void *labels;
    float *gradient;                      /* may be NULL */
    const float *probabilities, *weights; /* may be NULL */
    int64_t classes, inner;               /* the scores are [outer, classes, inner] */
    int64_t ignored;
    double smoothing, share; /* of one term in the mean */
    tally *tallies;          /* per thread */
};

static void add_cross_entropy(const job *j, int64_t index, tally *sum) {
    int64_t label = ((const int64_t *)j->labels)[index], step = j->inner, best = 0;
    int64_t first = index / step * j->classes * step + index % step;
    const float *x = j->scores + first;
    float *dx = j->gradient ? j->gradient + first : NULL;
    if (label == j->ignored) {
        for (int64_t c = 0; dx && c < j->classes; c++) dx[c * step] = 0;
        return;
    }
    for (int64_t c = 1; c < j->classes; c++)
        if (x[c * step] > x[best * step]) best = c;
    float highest = x[best * step];
    double total = 0, all = 0, floor = j->smoothing / (double)j->classes;
    for (int64_t c = 0; c < j->classes; c++) {
        float weight = expf(x[c * step] - highest);
        total += weight;
        all += x[c * step] - highest;
        if (dx) dx[c * step] = weight;
    }
    sum->loss += log(total) - (1 - j->smoothing) * (x[label * step] - highest) -
                 (floor > 0 ? floor * all : 0);
    sum->correct += best == label;
    for (int64_t c = 0; dx && c < j->classes; c++)
        dx[c * step] =
            (float)((dx[c * step] / total - floor - (c == label ? 1 - j->smoothing : 0)) *
                    j->share);
}

/* With soft labels or class weights: -sum(target * log p), where the target is their product. */
static double target_at(const job *j, int64_t index, int64_t first, int64_t c) {
    double share = j->probabilities ? (double)j->probabilities[first + c * j->inner]
                                    : ((const int64_t *)j->labels)[index] == c;
    return ((1 - j->smoothing) * share + j->smoothing / (double)j->classes) *
           (j->weights ? j->weights[c] : 1);
}

static void add_weighted_cross_entropy(const job *j, int64_t index, tally *sum) {
    int64_t step = j->inner, first = index / step * j->classes * step + index % step, best = 0;
    int64_t label = j->probabilities ? 0 : ((const int64_t *)j->labels)[index];
    if (!j->probabilities && label == j->ignored) {
        add_cross_entropy(j, index, sum);
        return;
    }
    const float *x = j->scores + first, *soft = j->probabilities ? j->probabilities + first : NULL;
    for (int64_t c = 1; c < j->classes; c++) {
        if (x[c * step] > x[best * step]) best = c;
        if (soft && soft[c * step] > soft[label * step]) label = c;
    }
    double highest = x[best * step], total = 0, targets = 0;
    for (int64_t c = 0; c < j->classes; c++) {
        double target = target_at(j, index, first, c);
        total += exp(x[c * step] - highest);
        targets += target;
        if (target != 0) sum->loss -= target * (x[c * step] - highest);
    }
    sum->loss += targets * log(total);
    sum->correct += best == label;
    for (int64_t c = 0; j->gradient && c < j->classes; c++)
        j->gradient[first + c * step] =
            (float)((targets * exp(x[c * step] - highest) / total - target_at(j, index, first, c)) *
                    j->share);
}

static void add_binary_cross_entropy(const job *j, int64_t index, tally *sum) {
    double x = j->scores[index], label = ((const float *)j->labels)[index];
    bool counts = label != (double)j->ignored;
    double target = label + j->smoothing * (0.5 - label), tail = exp(-fabs(x));
    double positive = j->weights ? target * j->weights[index % j->classes] : target;
    double both = j->weights ? positive + 1 - target : 1;
    if (j->gradient)
        j->gradient[index] =
            counts ? (float)((both * (x >= 0 ? 1 : tail) / (1 + tail) - positive) * j->share) : 0;
    if (!counts) return;
    sum->loss += both * ((x > 0 ? x : 0) + log1p(tail)) - x * positive;
    sum->correct += (x > 0) == (label > 0.5);
}

static void add_squared_error(const job *j, int64_t index, tally *sum) {
    double error = (double)j->scores[index] - ((const float *)j->labels)[index];
    sum->loss += error * error;
    if (j->gradient) j->gradient[index] = (float)(2 * error * j->share);
}

static term_function *term_function_of(const hr_call *call) {
    return *(term_function *const *)call->node->op->variant;
}

static bool has_classes(const hr_call *call) {
    return term_function_of(call) == add_cross_entropy;
}

static const hr_tensor *probabilities_of(const hr_call *call) {
    const hr_tensor *soft = hr_call_input(call, PROBABILITIES);
    return soft && hr_shape_count(&soft->shape) != 0 ? soft : NULL;
}

static hr_status infer(hr_call *call) {
    hr_shape terms = call->in[SCORES]->shape;
    const hr_tensor *soft = probabilities_of(call), *weights = hr_call_input(call, CLASS_WEIGHTS);
    for (int i = 0; i < call->in_count; i++)
        HR_TRY(
            hr_expect_type(call, i, HR_TYPE(i == LABELS && has_classes(call) ? HR_I64 : HR_F32)));
    int axis = terms.rank - 1;
    if (has_classes(call)) HR_TRY(hr_axis_of(call, -1, terms.rank, &axis));
    int64_t classes = axis < 0 ? 1 : terms.dims[axis],
            weight_count = weights ? hr_shape_count(&weights->shape) : classes;
    if (!hr_dim_may_equal(weight_count, classes) && (has_classes(call) || weight_count != 1))
        return hr_fail(HR_INVALID, "there are %" PRId64 " class weights; expected %" PRId64,
                       weight_count, classes);
    if (has_classes(call) && !soft) terms.dims[axis] = 1;
    int64_t expected = hr_shape_count(&terms),
            found = hr_shape_count(&(soft ? soft : call->in[LABELS])->shape);
    if (!hr_dim_may_equal(expected, found))
        return hr_fail(HR_INVALID,
                       "there are %" PRId64 " labels; expected %" PRId64 " for an output of %s",
                       found, expected, hr_shape_show(&call->in[SCORES]->shape).text);
    hr_set_output(call, 0, HR_F64, &(hr_shape){1, {HR_LOSS_SUMMARY_SIZE}});
    hr_set_output(call, 1, HR_F32, &call->in[SCORES]->shape);
    call->scratch_bytes = hr_thread_count() * sizeof(tally);
    return HR_OK;
}

/* Checks the labels, and counts and weighs those that are not ignored. The kernels skip exactly
 * these: a class is compared as an integer, and never rounded. */
static hr_status count_terms(const job *j, const hr_tensor *labels, bool are_soft,
                             double *summary) {
    int64_t count = hr_shape_count(&labels->shape);
    bool are_classes = labels->dtype == HR_I64;
    double highest = are_classes ? (double)j->classes - 1 : 1;
    for (int64_t i = 0; j->add_term != add_squared_error && i < count; i++) {
        double label = are_classes ? (double)((const int64_t *)labels->data)[i]
                                   : ((const float *)labels->data)[i];
        if (are_classes ? ((const int64_t *)labels->data)[i] == j->ignored
                        : !are_soft && label == (double)j->ignored)
            continue;
        if (!(label >= 0 && label <= highest))
            return hr_fail(HR_INVALID,
                           "label %" PRId64 " of the batch is %.15g; expected 0 to %.15g", i, label,
                           highest);
        summary[HR_LOSS_TERMS]++;
        summary[HR_LOSS_WEIGHT] += are_classes && j->weights ? j->weights[(int64_t)label] : 1;
    }
    if (are_soft) count /= j->classes;
    if (are_soft || j->add_term == add_squared_error)
        summary[HR_LOSS_TERMS] = summary[HR_LOSS_WEIGHT] = (double)count;
    return HR_OK;
}

static void add_terms(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    tally sum = {0};
    for (int64_t i = begin; i < end; i++) j->add_term(j, i, &sum);
    j->tallies[thread] = sum;
}

static hr_status run(const hr_call *call) {
    const hr_shape *shape = &call->in[0]->shape;
    job j = {term_function_of(call),
             call->in[0]->data,
             call->in[1]->data,
             call->out_count > 1 ? call->out[1]->data : NULL,
             .classes = 1,
             .ignored = hr_attr_int(call->node, "ignore_label", -100),
             .smoothing = hr_attr_float(call->node, "label_smoothing", 0),
             .tallies = call->scratch};
    if (has_classes(call)) {
        int axis = hr_checked_axis(call, -1, shape->rank);
        j.classes = shape->dims[axis];
        j.inner = hr_shape_product(shape, axis + 1, shape->rank);
    }
    const hr_tensor *soft = probabilities_of(call), *weights = hr_call_input(call, CLASS_WEIGHTS);
    j.probabilities = soft ? soft->data : NULL;
    j.weights = weights ? weights->data : NULL;
    if (weights) j.classes = hr_shape_count(&weights->shape);
    if (has_classes(call) && (soft || weights)) j.add_term = add_weighted_cross_entropy;
    double *summary = memset(call->out[0]->data, 0, HR_LOSS_SUMMARY_SIZE * sizeof(double));
    HR_TRY(count_terms(&j, soft ? soft : call->in[LABELS], soft, summary));
    j.share = summary[HR_LOSS_WEIGHT] > 0 ? 1 / summary[HR_LOSS_WEIGHT] : 0;
    memset(j.tallies, 0, hr_thread_count() * sizeof(tally));
    int64_t count =
        soft ? (int64_t)summary[HR_LOSS_TERMS] : hr_shape_count(&call->in[LABELS]->shape);
    hr_parallel_for(count, 16 * (has_classes(call) ? j.classes : 1), add_terms, &j);
    for (int i = 0; i < hr_thread_count(); i++) {
        summary[HR_LOSS_MEAN] += j.tallies[i].loss * j.share;
        summary[HR_LOSS_CORRECT] += j.tallies[i].correct;
    }
    return HR_OK;
}

#define KERNEL(term)                                                                               \
    HR_OP_NOT_ONNX, .variant = &(term_function *const){term}, .infer = infer, .run = run

const hr_op hr_loss_ops[] = {
    {"CrossEntropyLoss", "axis:i label_smoothing:f ignore_label:i", 2, 4, 2,
     KERNEL(add_cross_entropy)},
    {"BinaryCrossEntropyLoss", "label_smoothing:f ignore_label:i", 2, 4, 2,
     KERNEL(add_binary_cross_entropy)},
    {"SquaredErrorLoss", "", 2, 2, 2, KERNEL(add_squared_error)},
    {"CtcLoss", "blank:i", 2, 2, 2, HR_OP_NOT_ONNX, .infer = hr_infer_ctc, .run = hr_run_ctc},
    {0},
};
