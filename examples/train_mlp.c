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

int main(void) {
    hr_tensor *x = random_tensor(2, (int64_t[]){POINTS, 2}), *dloss = NULL;
    check(hr_tensor_create(HR_F32, 2, (int64_t[]){POINTS, 2}, &dloss));
    int labels[POINTS];
    for (int i = 0; i < POINTS; i++) {
        const float *point = (float *)hr_tensor_data(x) + 2 * i;
        float square = point[0] * point[0] + point[1] * point[1];
        labels[i] = square > 0.2f && square < 0.8f;
        /* The loss is the mean of -log p[label], so this is its gradient at every step. */
        ((float *)hr_tensor_data(dloss))[2 * i + labels[i]] = -1.0f / POINTS;
    }

    /* The inputs of a layer, and their gradients: activations, weights and bias. */
    hr_tensor *first[] = {x, random_tensor(2, (int64_t[]){2, HIDDEN}),
                          random_tensor(1, (int64_t[]){HIDDEN})};
    hr_tensor *second[] = {NULL, random_tensor(2, (int64_t[]){HIDDEN, 2}),
                           random_tensor(1, (int64_t[]){2})};
    hr_tensor *first_grads[3] = {0}, *second_grads[3] = {0}, *log_p = NULL;
    hr_operator *hidden = make_operator("fc", "activation=relu");
    hr_operator *output = make_operator("fc", "activation=log_softmax");
    hr_operator *descend = make_operator("sum", "scales=1,-0.5");
    hr_saved *saved[2] = {0};
    const hr_request all_but_x[] = {HR_SKIP, HR_WRITE, HR_WRITE}, in_place = HR_IN_PLACE;
    double accuracy = 0;

    for (int step = 0; step <= STEPS; step++) {
        check(hr_operator_forward(hidden, first, 3, &second[0], NULL, 1, &saved[0]));
        check(hr_operator_forward(output, second, 3, &log_p, NULL, 1, &saved[1]));
        if (step % 500 == 0) accuracy = report(step, log_p, labels);
        check(hr_operator_backward(output, saved[1], &dloss, 1, second_grads, NULL, 3));
        check(
            hr_operator_backward(hidden, saved[0], &second_grads[0], 1, first_grads, all_but_x, 3));
        /* Nothing needs the old weights now, so that they can be updated where they are. */
        hr_saved_clear(saved[0]);
        hr_saved_clear(saved[1]);
        for (int i = 1; i < 3; i++) {
            check(hr_operator_run(descend, (hr_tensor *[]){first[i], first_grads[i]}, 2, &first[i],
                                  &in_place, 1));
            check(hr_operator_run(descend, (hr_tensor *[]){second[i], second_grads[i]}, 2,
                                  &second[i], &in_place, 1));
        }
    }

    for (int i = 0; i < 3; i++) {
        hr_tensor_release(first[i]);
        hr_tensor_release(second[i]);
        hr_tensor_release(first_grads[i]);
        hr_tensor_release(second_grads[i]);
    }
    hr_tensor_release(log_p);
    hr_tensor_release(dloss);
    hr_saved_release(saved[0]);
    hr_saved_release(saved[1]);
    hr_operator_release(hidden);
    hr_operator_release(output);
    hr_operator_release(descend);
    return accuracy > 0.9 ? 0 : 1;
}
