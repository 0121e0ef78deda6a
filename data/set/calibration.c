/* Which samples a quantizer gets, in what order, and in batches of what size. */
#include "set/dataset.h"

enum { DEFAULT_BATCH = 8 };

typedef struct schedule {
    size_t *order, count, batch;
    hr_tensor **inputs;
} schedule;

static hr_status add_batch(hr_dataset *data, hr_quantizer *quantizer, const schedule *plan,
                           size_t first, size_t end) {
    TRY(hr_dataset_batch(data, plan->order + first, end - first, 0, plan->inputs));
    size_t left = plan->count - end;
    hr_dataset_prefetch(data, plan->order + end, left < plan->batch ? left : plan->batch, 0);
    hr_status status = hr_quantizer_add_sample(quantizer, plan->inputs, data->column_count);
    if (status != HR_OK && data->options.sources.count)
        hrd_set_message("calibrating on %s: %s", data->options.sources.items[0], hr_last_error());
    for (size_t i = 0; i < data->column_count; i++) hr_tensor_release(plan->inputs[i]);
    return status;
}

/* Files are often sorted by class. One batch may be no batch at all, and stays as it is. */
static void choose_order(const hr_dataset *data, schedule *plan) {
    for (size_t i = 0; i < data->count; i++) plan->order[i] = i;
    if (plan->batch < data->count) hr_samples_shuffle(plan->order, data->count, 0, 0);
    size_t wanted = (size_t)data->options.samples;
    plan->count = wanted && wanted < data->count ? wanted : data->count;
    for (size_t i = 0; data->fixed_batch && plan->count % plan->batch; i++, plan->count++)
        if (plan->count >= data->count) plan->order[plan->count] = plan->order[i];
}

hr_status hr_dataset_calibrate(hr_dataset *data, hr_quantizer *quantizer, hr_progress_hook *hook,
                               void *user) {
    REQUIRE(data && !data->trainer_facts && quantizer);
    size_t fixed = data->fixed_batch, batch = (size_t)data->options.batch;
    if (!batch) batch = fixed ? fixed : data->images.count ? 1 : DEFAULT_BATCH;
    if (fixed && batch != fixed)
        return hrd_reject("--batch is %zu, but the model takes this data in batches of exactly %zu",
                          batch, fixed);
    schedule plan = {hrd_alloc(data->count + fixed, sizeof(size_t)), 0, batch,
                     hrd_alloc(data->column_count, sizeof(hr_tensor *))};
    hr_status status = plan.order && plan.inputs ? HR_OK : HR_NO_MEMORY;
    if (status == HR_OK) choose_order(data, &plan);
    for (size_t first = 0, end; status == HR_OK && first < plan.count; first = end) {
        end = plan.count - first < batch ? plan.count : first + batch;
        status = add_batch(data, quantizer, &plan, first, end);
        if (status == HR_OK && hook && !hook(user, end, plan.count))
            status = hrd_fail(HR_CANCELLED, "the calibration was cancelled");
    }
    hrd_drop_prefetch(data);
    free(plan.order);
    free((void *)plan.inputs);
    return status;
}
