/* Trains a two-layer network with eager calls alone, to tell points inside a ring from the rest. */
#include <headrace.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 256, HIDDEN = 32, STEPS = 3000 };

static void check(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "%s\n", hr_last_error());
    exit(1);
}

static hr_operator *make_operator(const char *name, const char *attributes) {
    hr_operator *op = NULL;
    check(hr_operator_create(name, attributes, NULL, &op));
    return op;
}

/* Values between -1 and 1. */
static hr_tensor *random_tensor(int rank, const int64_t *dims) {
    hr_tensor *tensor = NULL;
    check(hr_tensor_create(HR_F32, rank, dims, &tensor));
    float *values = hr_tensor_data(tensor);
    for (int64_t i = 0; i < hr_tensor_count(tensor); i++) values[i] = (float)(2 * drand48() - 1);
    return tensor;
}

/* Prints the loss, and returns the share of points that are classed rightly. */
static double report(int step, const hr_tensor *log_p, const int *labels) {
    float values[POINTS][2];
    double loss = 0, right = 0;
    check(hr_tensor_read(log_p, HR_F32, values, sizeof values));
    for (int i = 0; i < POINTS; i++) {
        loss -= values[i][labels[i]];
        right += values[i][labels[i]] > values[i][!labels[i]];
    }
    printf("step %4d  loss %.4f  accuracy %.3f\n", step, loss / POINTS, right / POINTS);
    return right / POINTS;
}

/* The inputs of a layer's operator. */
enum { ACTIVATIONS, WEIGHTS, BIAS, INPUT_COUNT };

typedef struct dense_layer {
    hr_operator *op;
    hr_tensor *inputs[INPUT_COUNT], *gradients[INPUT_COUNT];
    hr_saved *saved;
} dense_layer;

static dense_layer make_layer(int64_t width_in, int64_t width_out, const char *attributes) {
    dense_layer layer = {make_operator("fc", attributes)};
    layer.inputs[WEIGHTS] = random_tensor(2, (int64_t[]){width_in, width_out});
    layer.inputs[BIAS] = random_tensor(1, &width_out);
    return layer;
}

static void forward(dense_layer *layer, hr_tensor **result) {
    check(
        hr_operator_forward(layer->op, layer->inputs, INPUT_COUNT, result, NULL, 1, &layer->saved));
}

/* `for_activations` is HR_SKIP where no earlier layer needs their gradient. */
static void backward(dense_layer *layer, hr_tensor *result_gradient, hr_request for_activations) {
    const hr_request requests[INPUT_COUNT] = {for_activations, HR_WRITE, HR_WRITE};
    check(hr_operator_backward(layer->op, layer->saved, &result_gradient, 1, layer->gradients,
                               requests, INPUT_COUNT));
}

static void update(dense_layer *layer, hr_operator *descend) {
    /* Nothing needs the old weights now, so they can be updated where they are. */
    hr_saved_clear(layer->saved);
    for (int i = WEIGHTS; i <= BIAS; i++)
        check(hr_operator_run(descend, (hr_tensor *[]){layer->inputs[i], layer->gradients[i]}, 2,
                              &layer->inputs[i], &(hr_request){HR_IN_PLACE}, 1));
}

static void release_layer(dense_layer *layer) {
    for (int i = 0; i < INPUT_COUNT; i++) {
        hr_tensor_release(layer->inputs[i]);
        hr_tensor_release(layer->gradients[i]);
    }
    hr_saved_release(layer->saved);
    hr_operator_release(layer->op);
}

int main(void) {
    hr_tensor *points = random_tensor(2, (int64_t[]){POINTS, 2}), *loss_gradient = NULL;
    check(hr_tensor_create(HR_F32, 2, (int64_t[]){POINTS, 2}, &loss_gradient));
    int labels[POINTS];
    for (int i = 0; i < POINTS; i++) {
        const float *point = (float *)hr_tensor_data(points) + 2 * i;
        float square = point[0] * point[0] + point[1] * point[1];
        labels[i] = square > 0.2f && square < 0.8f;
        /* The loss is the mean of -log p[label], so this is its gradient at every step. */
        ((float *)hr_tensor_data(loss_gradient))[2 * i + labels[i]] = -1.0f / POINTS;
    }

    dense_layer hidden = make_layer(2, HIDDEN, "activation=relu");
    dense_layer output = make_layer(HIDDEN, 2, "activation=log_softmax");
    hidden.inputs[ACTIVATIONS] = points;
    hr_operator *descend = make_operator("sum", "scales=1,-0.5"); /* at a learning rate of 0.5 */
    hr_tensor *log_p = NULL;
    double accuracy = 0;
    for (int step = 0; step <= STEPS; step++) {
        forward(&hidden, &output.inputs[ACTIVATIONS]);
        forward(&output, &log_p);
        if (step % 500 == 0) accuracy = report(step, log_p, labels);
        backward(&output, loss_gradient, HR_WRITE);
        backward(&hidden, output.gradients[ACTIVATIONS], HR_SKIP);
        update(&hidden, descend);
        update(&output, descend);
    }

    release_layer(&hidden);
    release_layer(&output);
    hr_operator_release(descend);
    hr_tensor_release(log_p);
    hr_tensor_release(loss_gradient);
    return accuracy > 0.9 ? 0 : 1;
}
