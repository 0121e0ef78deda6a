#include "ops/nn/loss.h"

#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/rules.h"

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
    float *gradient;        /* may be NULL */
    int64_t classes, inner; /* the scores are [outer, classes, inner] */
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

static void add_binary_cross_entropy(const job *j, int64_t index, tally *sum) {
    double x = j->scores[index], label = ((const float *)j->labels)[index];
    bool counts = label != (double)j->ignored;
    double target = label + j->smoothing * (0.5 - label), tail = exp(-fabs(x));
    if (j->gradient)
        j->gradient[index] =
            counts ? (float)(((x >= 0 ? 1 : tail) / (1 + tail) - target) * j->share) : 0;
    if (!counts) return;
    sum->loss += (x > 0 ? x : 0) - x * target + log1p(tail);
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

static hr_status infer(hr_call *call) {
    hr_shape terms = call->in[0]->shape;
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_F32)));
    HR_TRY(hr_expect_type(call, 1, HR_TYPE(has_classes(call) ? HR_I64 : HR_F32)));
    if (has_classes(call)) {
        int axis;
        HR_TRY(hr_axis_of(call, -1, terms.rank, &axis));
        terms.dims[axis] = 1;
    }
    int64_t expected = hr_shape_count(&terms), found = hr_shape_count(&call->in[1]->shape);
    if (!hr_dim_may_equal(expected, found))
        return hr_fail(HR_INVALID,
                       "there are %" PRId64 " labels; expected %" PRId64 " for an output of %s",
                       found, expected, hr_shape_show(&call->in[0]->shape).text);
    hr_set_output(call, 0, HR_F64, &(hr_shape){1, {HR_LOSS_SUMMARY_SIZE}});
    hr_set_output(call, 1, HR_F32, &call->in[0]->shape);
    call->scratch_bytes = hr_thread_count() * sizeof(tally);
    return HR_OK;
}

/* The kernels skip exactly these labels: a class is compared as an integer, and never rounded. */
static bool is_ignored(const job *j, int64_t index) {
    if (j->add_term == add_cross_entropy) return ((const int64_t *)j->labels)[index] == j->ignored;
    return ((const float *)j->labels)[index] == (double)j->ignored;
}

/* Checks the labels, and counts those that are not ignored. */
static hr_status count_terms(const job *j, const hr_tensor *labels, int64_t *out_terms) {
    int64_t count = *out_terms = hr_shape_count(&labels->shape);
    double highest = j->add_term == add_cross_entropy ? (double)j->classes - 1 : 1;
    for (int64_t i = 0; j->add_term != add_squared_error && i < count; i++) {
        double label = labels->dtype == HR_I64 ? (double)((const int64_t *)j->labels)[i]
                                               : ((const float *)j->labels)[i];
        if (is_ignored(j, i))
            --*out_terms;
        else if (!(label >= 0 && label <= highest))
            return hr_fail(HR_INVALID,
                           "label %" PRId64 " of the batch is %.15g; expected 0 to %.15g", i, label,
                           highest);
    }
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
    int64_t terms;
    HR_TRY(count_terms(&j, call->in[1], &terms));
    j.share = 1 / (double)hr_max(terms, 1);
    memset(j.tallies, 0, hr_thread_count() * sizeof(tally));
    hr_parallel_for(hr_shape_count(&call->in[1]->shape), 16 * j.classes, add_terms, &j);
    double *summary = call->out[0]->data;
    summary[HR_LOSS_MEAN] = summary[HR_LOSS_CORRECT] = 0;
    summary[HR_LOSS_TERMS] = (double)terms;
    for (int i = 0; i < hr_thread_count(); i++) {
        summary[HR_LOSS_MEAN] += j.tallies[i].loss * j.share;
        summary[HR_LOSS_CORRECT] += j.tallies[i].correct;
    }
    return HR_OK;
}

#define KERNEL(term)                                                                               \
    HR_OP_NOT_ONNX, .variant = &(term_function *const){term}, .infer = infer, .run = run

const hr_op hr_loss_ops[] = {
    {"CrossEntropyLoss", "axis:i label_smoothing:f ignore_label:i", 2, 2, 2,
     KERNEL(add_cross_entropy)},
    {"BinaryCrossEntropyLoss", "label_smoothing:f ignore_label:i", 2, 2, 2,
     KERNEL(add_binary_cross_entropy)},
    {"SquaredErrorLoss", "", 2, 2, 2, KERNEL(add_squared_error)},
    {0},
};
