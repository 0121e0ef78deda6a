/* A graph can have its batch size built in where no shape shows it, such as in a list of indices.
 * So one whose batch was freed is tried: two batches together must give what each gives alone. */
#include <math.h>

#include "graph/made_up.h"
#include "ops/math/random.h"
#include "ops/shape/common.h"
#include "runtime/model.h"
#include "train/tail.h"
#include "train/trainee.h"

enum { FIRST, SECOND, BOTH, RUN_COUNT };

typedef struct probe {
    const hr_graph *original;
    int64_t batch;
    hr_context *context;
    hr_tensor **joint, **inputs, **outputs; /* the first are the inputs of both batches */
    hr_tensor results[RUN_COUNT];
} probe;

static bool has_batch(const probe *p, int index) {
    const hr_shape *shape = &p->original->inputs[index]->shape;
    return shape->rank > 0 && shape->dims[0] == p->batch;
}

/* A made-up mask is all ones, which would hide a sample that reads another's. */
static void vary_mask(hr_tensor *mask, int index) {
    int64_t count = hr_shape_count(&mask->shape);
    if (mask->shape.rank < 2 || !count || !hr_is_uniform(mask) || hr_tensor_float(mask, 0) != 1)
        return;
    for (int64_t i = 0; i < count; i++)
        if (i % mask->shape.dims[mask->shape.rank - 1] && hr_random_fraction(index, i) < 0.5)
            hr_tensor_set_float(mask, i, 0);
}

static hr_status make_joint_batch(const probe *p) {
    enum { SIDE = 64, LENGTH = 16 };
    const hr_graph *graph = p->context->model->graph;
    for (int i = 0; i < graph->input_count; i++) {
        hr_made_up request = {graph->inputs[i]->shape};
        request.free_size = request.shape.rank > 3 ? SIDE : LENGTH;
        if (has_batch(p, i)) request.shape.dims[0] = 2 * p->batch;
        hr_tensor *made;
        HR_TRY(hr_tensor_new(&made));
        hr_status status = hr_make_up_input(graph, p->joint, i, &request, made);
        p->joint[i] = made;
        HR_TRY(status);
        vary_mask(made, i);
    }
    return HR_OK;
}

static hr_status run_once(probe *p, int run, int output) {
    for (int i = 0; i < p->original->input_count; i++) {
        bool is_half = run != BOTH && has_batch(p, i);
        hr_tensor half =
            is_half ? hr_tensor_band(p->joint[i], 0, run * p->batch, p->batch) : (hr_tensor){0};
        if (!p->inputs[i]) HR_TRY(hr_tensor_new(&p->inputs[i]));
        HR_TRY(hr_tensor_assign(p->inputs[i], is_half ? &half : p->joint[i]));
    }
    HR_TRY(hr_context_run_checked(p->context, p->inputs, p->outputs));
    return hr_tensor_assign(&p->results[run], p->outputs[output]);
}

/* The joint result is the two others side by side along some axis or, if it is one number, their
 * mean or sum. */
static bool results_agree(const hr_tensor *results) {
    const hr_tensor *both = &results[BOTH];
    const hr_shape *shape = &results[FIRST].shape;
    if (both->kind != HR_DENSE || !hr_shape_equal(shape, &results[SECOND].shape)) return false;
    double tolerance = hr_dtype_is_half(both->dtype) ? 2e-2 : 5e-4, largest = 0, error = 0;
    int64_t count = hr_shape_count(shape);
    if (count == 1 && hr_shape_count(&both->shape) == 1) {
        double sum = hr_tensor_float(&results[FIRST], 0) + hr_tensor_float(&results[SECOND], 0),
               joint = hr_tensor_float(both, 0);
        return !(fmin(fabs(joint - sum), fabs(2 * joint - sum)) > tolerance * fabs(sum));
    }
    if (both->shape.rank != shape->rank || hr_shape_count(&both->shape) != 2 * count) return false;
    int axis = 0;
    while (axis < shape->rank && both->shape.dims[axis] == shape->dims[axis]) axis++;
    int64_t part = hr_shape_product(shape, axis, shape->rank);
    for (int64_t i = 0; i < 2 * count; i++) {
        double alone = hr_tensor_float(&results[i / part % 2], i / part / 2 * part + i % part);
        largest = fmax(largest, fabs(alone));
        error = fmax(error, fabs(alone - hr_tensor_float(both, i)));
    }
    return error <= tolerance * largest;
}

static bool is_sum(const hr_tensor *results) {
    if (hr_shape_count(&results[BOTH].shape) != 1) return false;
    double sum = hr_tensor_float(&results[FIRST], 0) + hr_tensor_float(&results[SECOND], 0),
           joint = hr_tensor_float(&results[BOTH], 0);
    return fabs(joint - sum) < fabs(2 * joint - sum);
}

/* By a multiple of the batch size, or as a product by the reciprocal of one. */
static bool may_divide_by_batch(const hr_node *node, int64_t batch) {
    double number;
    bool is_product = hr_node_is(node, "Mul");
    if (!is_product && !hr_node_is(node, "Div")) return false;
    if (!hr_value_scalar(node->inputs[1], &number) &&
        !(is_product && hr_value_scalar(node->inputs[0], &number)))
        return false;
    double times = fabs(is_product ? 1 / number : number) / (double)batch;
    /* At a batch of one, every half and tenth would count. */
    if (is_product && batch == 1) return false;
    return isfinite(times) && times > 0.5 && fabs(times - round(times)) < 1e-6 * times;
}

/* A mean whose divisor was traced as a number adds up over batches, just as a sum does. */
static hr_status check_divisors(const hr_graph *model, int64_t batch) {
    hr_stage *stages = hr_find_stages(model);
    if (!stages) return HR_NO_MEMORY;
    const hr_node *node = model->first;
    while (node && (stages[node->id] == HR_STAGE_NETWORK || !may_divide_by_batch(node, batch)))
        node = node->next;
    hr_free(stages);
    return node ? hr_fail(HR_MISMATCH,
                          "node '%.80s' of the loss may divide by it (if not, the option "
                          "free_batch frees it)",
                          node->name)
                : HR_OK;
}

static hr_status open_context(const hr_trainee *trainee, int threads, hr_context **out_context) {
    hr_graph *graph = NULL;
    hr_options options;
    hr_status status = hr_options_init(&options, NULL);
    options.threads = threads;
    if (status == HR_OK) status = hr_trainee_build(trainee, NULL, &graph);
    if (status == HR_OK) status = hr_context_of_graph(graph, &options, out_context);
    hr_options_clear(&options);
    hr_graph_release(graph);
    return status;
}

static hr_status try_batches(probe *p, int output) {
    for (int run = 0; run < RUN_COUNT; run++) {
        hr_status status = run_once(p, run, output);
        /* The model may refuse made-up inputs at any batch size, which tells nothing. */
        if (status != HR_OK) return status == HR_NO_MEMORY || run == BOTH ? status : HR_OK;
    }
    if (!results_agree(p->results)) return hr_fail(HR_MISMATCH, "the graph depends on it");
    return is_sum(p->results) ? check_divisors(p->original, p->batch) : HR_OK;
}

hr_status hr_probe_batch(const hr_trainee *trainee, const hr_graph *model, int64_t batch,
                         int threads) {
    int count = 2 * model->input_count + model->output_count;
    probe p = {model, batch, .inputs = hr_alloc(count, sizeof(hr_tensor *))};
    if (!p.inputs) return HR_NO_MEMORY;
    p.joint = p.inputs + model->input_count;
    p.outputs = p.joint + model->input_count;
    hr_status status = open_context(trainee, threads, &p.context);
    if (status == HR_OK) status = make_joint_batch(&p);
    if (status == HR_OK) status = try_batches(&p, trainee->loss_output);
    for (int i = 0; i < count; i++) hr_tensor_release(p.inputs[i]);
    for (int i = 0; i < RUN_COUNT; i++) hr_tensor_clear(&p.results[i]);
    hr_free(p.inputs);
    hr_context_release(p.context);
    return status;
}
