/* A step in two calls, with the caller's loss between them. The second runs the forward pass again,
 * on a copy of the inputs and with the same dropout, so that nothing else is kept. */
#include "train/trainer.h"

static const char *heard_name(const hr_trainer *t, int index) {
    return t->trainee.graph->outputs[t->task.heard_count == 1 ? t->trainee.loss_output : index]
        ->name;
}

static hr_status check_loss(const hr_trainer *t) {
    return t->forward
               ? HR_OK
               : hr_fail(HR_INVALID, "the loss is %s; forward and backward need the loss custom",
                         hr_loss_names[t->settings.loss]);
}

static hr_status run_forward(hr_trainer *t, bool trains, hr_tensor **results, hr_bundle *outputs) {
    hr_trainer_set_key(t, t->progress.batches);
    HR_TRY(hr_context_run_checked(trains ? t->forward : t->evaluation, t->inputs, results));
    for (int i = 0; i < t->task.heard_count; i++) {
        bool has_gradient = results[i]->kind == HR_DENSE && hr_dtype_is_float(results[i]->dtype);
        t->forward_shapes[i] = has_gradient ? results[i]->shape : (hr_shape){HR_UNKNOWN};
        HR_TRY(hr_bundle_append(outputs, heard_name(t, i), strlen(heard_name(t, i)), results[i]));
    }
    t->awaits_gradients = trains;
    return HR_OK;
}

hr_status hr_trainer_run_forward(hr_trainer *trainer, hr_tensor *const *batch, size_t count,
                                 bool trains, hr_bundle *outputs) {
    bool is_empty;
    HR_TRY(check_loss(trainer));
    HR_TRY(hr_feed_batch(trainer, batch, count, &is_empty));
    hr_tensor **results = hr_alloc(trainer->task.first_norm_output, sizeof(hr_tensor *));
    if (!results) return HR_NO_MEMORY;
    hr_status status = run_forward(trainer, trains, results, outputs);
    for (int i = 0; i < trainer->task.first_norm_output; i++) hr_tensor_release(results[i]);
    hr_free(results);
    return status;
}

/* `given` is NULL for zeros. */
static hr_status take_gradient(hr_trainer *t, int index, const hr_tensor *given) {
    const hr_shape *shape = &t->forward_shapes[index];
    hr_tensor *seed = hr_trainer_target(t, index);
    if (shape->rank < 0)
        return given ? hr_fail(HR_INVALID,
                               "output '%s' is not a tensor of floats, and has no gradient",
                               heard_name(t, index))
                     : HR_OK;
    if (given && (given->kind != HR_DENSE || !hr_dtype_is_float(given->dtype) ||
                  !hr_shape_equal(&given->shape, shape)))
        return hr_fail(HR_INVALID, "the gradient of '%s' is %s%s; expected floats of the shape %s",
                       heard_name(t, index), hr_dtype_name(given->dtype),
                       hr_shape_show(&given->shape).text, hr_shape_show(shape).text);
    int64_t count = hr_shape_count(shape);
    HR_TRY(hr_tensor_resize(seed, HR_F32, &(hr_shape){1, {count}}));
    if (given && !hr_tensor_is_row_major(given)) {
        HR_TRY(hr_tensor_assign(&t->feed.given_labels, given));
        given = &t->feed.given_labels;
    }
    if (count && given) hr_convert(seed->data, HR_F32, given->data, given->dtype, count);
    if (count && !given) memset(seed->data, 0, hr_tensor_bytes(seed));
    return HR_OK;
}

static hr_status take_gradients(hr_trainer *t, const hr_bundle *gradients) {
    if (!t->awaits_gradients)
        return hr_fail(HR_INVALID, "backward needs a forward pass in training mode just before it");
    if (!gradients->count)
        return hr_fail(HR_INVALID, "no gradient was given; expected that of '%s'",
                       heard_name(t, 0));
    for (size_t k = 0; k < gradients->count; k++) {
        int i = 0;
        while (i < t->task.heard_count && strcmp(heard_name(t, i), gradients->entries[k].name) != 0)
            i++;
        if (i == t->task.heard_count)
            return hr_fail(HR_INVALID, "forward gave no output '%s'; its first is '%s'",
                           gradients->entries[k].name, heard_name(t, 0));
    }
    for (int i = 0; i < t->task.heard_count; i++)
        HR_TRY(take_gradient(t, i, hr_map_get_text(&gradients->by_name, heard_name(t, i))));
    return HR_OK;
}

hr_status hr_trainer_run_backward(hr_trainer *trainer, const hr_bundle *gradients) {
    HR_TRY(check_loss(trainer));
    hr_status status = take_gradients(trainer, gradients);
    bool is_empty = status == HR_OK && trainer->forward_shapes[0].rank > 0 &&
                    trainer->forward_shapes[0].dims[0] == 0;
    HR_TRY(hr_trainer_finish_step(trainer, status, is_empty));
    trainer->awaits_gradients = false;
    return HR_OK;
}
