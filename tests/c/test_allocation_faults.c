/* Fails each allocation of a task in turn. The task must end with HR_NO_MEMORY, or with the very
 * result that it has otherwise; the sanitizers' build also finds any leak. Given the paths of
 * models, it does that for those instead. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#include <jansson.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/memory.h"
#include "support/scratch.h"
#include "support/small_network.h"

enum { MOST_PORTS = 32, PATH_SIZE = 1024 };

static char folder[SCRATCH_PATH], saved_path[PATH_SIZE];

/* All that a task may hold when it stops. */
typedef struct task {
    const char *path; /* NULL for the small network */
    const char *const *settings;
    uint64_t hash; /* of its results */
    hr_options *options;
    hr_model *model, *product;
    hr_context *context;
    hr_operator *op;
    hr_saved *saved;
    hr_trainer *trainer;
    hr_quantizer *quantizer;
    hr_bundle *bundles[2];
    hr_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS];
    char *text;
} task;

static void release(task *t) {
    for (int i = 0; i < MOST_PORTS; i++) {
        hr_tensor_release(t->inputs[i]);
        hr_tensor_release(t->outputs[i]);
    }
    for (int i = 0; i < 2; i++) hr_bundle_release(t->bundles[i]);
    hr_saved_release(t->saved);
    hr_operator_release(t->op);
    hr_trainer_release(t->trainer);
    hr_quantizer_release(t->quantizer);
    hr_context_release(t->context);
    hr_model_release(t->product);
    hr_model_release(t->model);
    hr_options_release(t->options);
}

static hr_status note_text(task *t, hr_status status) {
    HR_TRY(status);
    t->hash = hr_hash(t->hash, t->text, strlen(t->text));
    hr_text_release(t->text);
    return HR_OK;
}

static hr_status note_saved_file(task *t, hr_status status) {
    hr_buffer *file = NULL;
    HR_TRY(status);
    HR_TRY(hr_buffer_map(saved_path, &file));
    t->hash = hr_hash(t->hash, file->data, file->size);
    hr_buffer_release(file);
    return HR_OK;
}

static hr_status open_model(task *t) {
    HR_TRY(make_options(t->settings, &t->options));
    HR_TRY(t->path ? hr_model_open(t->path, t->options, &t->model)
                   : build_small_network(t->options, &t->model));
    return note_text(t, hr_model_describe(t->model, &t->text));
}

/* The inputs of a case of ONNX's suite lie beside it. */
static hr_status find_input(task *t, size_t index) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/test_data_set_0/input_%zu.pb", t->path ? t->path : folder,
             index);
    if (access(path, R_OK) != 0)
        return make_up_input(hr_model_input(t->model, index), 4, &t->inputs[index]);
    hr_bundle *bundle = NULL;
    HR_TRY(hr_bundle_load(path, &bundle));
    t->inputs[index] = hr_tensor_retain(hr_bundle_tensor(bundle, 0));
    hr_bundle_release(bundle);
    return HR_OK;
}

/* After a failure the context must work as well as ever, so the run is repeated. */
static hr_status run_model(task *t, hr_model *model) {
    size_t inputs = hr_model_input_count(model), outputs = hr_model_output_count(model);
    if (inputs > MOST_PORTS || outputs > MOST_PORTS)
        return hr_fail(HR_UNSUPPORTED, "too many ports");
    for (size_t i = 0; i < inputs; i++)
        if (!t->inputs[i]) HR_TRY(find_input(t, i));
    HR_TRY(hr_context_create(model, &t->context));
    hr_status status = hr_context_run(t->context, t->inputs, inputs, t->outputs, outputs);
    if (status == HR_NO_MEMORY)
        status = hr_context_run(t->context, t->inputs, inputs, t->outputs, outputs);
    HR_TRY(status);
    for (size_t i = 0; i < outputs; i++) t->hash = hash_tensor(t->hash, t->outputs[i]);
    return HR_OK;
}

static hr_status open_and_run(task *t) {
    HR_TRY(open_model(t));
    return run_model(t, t->model);
}

static hr_status describe_run(task *t) {
    HR_TRY(open_and_run(t));
    return note_text(t, hr_context_describe(t->context, &t->text));
}

static hr_status open_and_save(task *t) {
    HR_TRY(open_model(t));
    return note_saved_file(t, hr_model_save(t->model, saved_path));
}

static hr_status save_and_load_tensors(task *t) {
    HR_TRY(hr_tensor_create(HR_F32, 2, (int64_t[]){3, 4}, &t->inputs[0]));
    HR_TRY(hr_bundle_create(&t->bundles[0]));
    HR_TRY(hr_bundle_add(t->bundles[0], "a", t->inputs[0]));
    HR_TRY(hr_bundle_add(t->bundles[0], "b", t->inputs[0]));
    HR_TRY(hr_bundle_save(t->bundles[0], saved_path));
    HR_TRY(hr_bundle_load(saved_path, &t->bundles[1]));
    t->hash = hash_tensor(hr_bundle_count(t->bundles[1]), hr_bundle_tensor(t->bundles[1], 1));
    return HR_OK;
}

static hr_status call_eagerly(task *t) {
    HR_TRY(open_model(t));
    for (int i = 0; i < 2; i++)
        HR_TRY(make_up_input(hr_model_input(t->model, 0), i ? 3 : 8, &t->inputs[i]));
    HR_TRY(hr_operator_create("conv", "pads=1,1,1,1", t->options, &t->op));
    HR_TRY(hr_operator_forward(t->op, t->inputs, 2, t->outputs, NULL, 1, &t->saved));
    HR_TRY(hr_operator_backward(t->op, t->saved, t->outputs, 1, t->outputs + 1, NULL, 2));
    for (int i = 0; i < 3; i++) t->hash = hash_tensor(t->hash, t->outputs[i]);
    return HR_OK;
}

/* A step or a load that fails leaves all state as it was, so repeating it gives the same model. */
static hr_status train(task *t) {
    HR_TRY(open_model(t));
    HR_TRY(hr_trainer_create(t->model, t->options, &t->trainer));
    HR_TRY(note_text(t, hr_trainer_describe(t->trainer, &t->text)));
    for (size_t i = 0; i < 2; i++)
        HR_TRY(make_up_input(hr_trainer_input(t->trainer, i), 8, &t->inputs[i]));
    for (int step = 0; step < 2; step++)
        if (hr_trainer_step(t->trainer, t->inputs, 2) != HR_OK)
            HR_TRY(hr_trainer_step(t->trainer, t->inputs, 2));
    HR_TRY(hr_trainer_evaluate(t->trainer, t->inputs, 2));

    HR_TRY(hr_trainer_parameters(t->trainer, &t->bundles[0]));
    HR_TRY(hr_trainer_gradients(t->trainer, &t->bundles[1]));
    HR_TRY(note_saved_file(t, hr_trainer_save_checkpoint(t->trainer, saved_path, "note")));
    HR_TRY(note_text(t, hr_trainer_load_checkpoint(t->trainer, saved_path, &t->text)));
    HR_TRY(hr_trainer_build(t->trainer, t->options, &t->product));
    return note_saved_file(t, hr_model_save(t->product, saved_path));
}

/* The outputs serve as their own gradients. */
static hr_status train_with_own_loss(task *t) {
    HR_TRY(open_model(t));
    HR_TRY(hr_trainer_create(t->model, t->options, &t->trainer));
    HR_TRY(make_up_input(hr_trainer_input(t->trainer, 0), 8, &t->inputs[0]));
    HR_TRY(hr_trainer_forward(t->trainer, t->inputs, 1, true, &t->bundles[0]));
    if (hr_trainer_backward(t->trainer, t->bundles[0]) != HR_OK)
        HR_TRY(hr_trainer_backward(t->trainer, t->bundles[0]));
    HR_TRY(hr_trainer_record_validation(t->trainer, 0.5));
    HR_TRY(note_saved_file(t, hr_trainer_save_checkpoint(t->trainer, saved_path, NULL)));
    HR_TRY(hr_trainer_load_checkpoint(t->trainer, saved_path, NULL));
    HR_TRY(hr_options_set(t->options, "output", "logits"));
    HR_TRY(hr_trainer_build(t->trainer, t->options, &t->product));
    return note_saved_file(t, hr_model_save(t->product, saved_path));
}

static hr_status quantize(task *t) {
    HR_TRY(open_model(t));
    HR_TRY(hr_quantizer_create(t->model, t->options, &t->quantizer));
    HR_TRY(find_input(t, 0));
    HR_TRY(hr_quantizer_add_sample(t->quantizer, t->inputs, 1));
    HR_TRY(hr_quantizer_build(t->quantizer, t->options, &t->product));
    HR_TRY(note_text(t, hr_quantizer_describe(t->quantizer, &t->text)));
    HR_TRY(note_saved_file(t, hr_model_save(t->product, saved_path)));
    return run_model(t, t->product);
}

typedef hr_status task_function(task *t);

static uint64_t faults_planted;

/* Returns how many faults were mishandled, or -1 if the task fails without any. */
static int walk(task_function *perform, const char *path, const char *const *settings) {
    uint64_t expected = 0;
    int wrong = 0;
    for (uint64_t nth = 0;; nth++) {
        task t = {path, settings};
        hr_memory_plant_fault(nth);
        hr_status status = perform(&t);
        bool is_past_the_last = hr_memory_plant_fault(0) != 0;
        release(&t);
        if (nth == 0 && status != HR_OK) return -1;
        if (nth == 0) expected = t.hash;
        if (status == HR_OK ? t.hash != expected
                            : status != HR_NO_MEMORY || !strstr(hr_last_error(), "memory")) {
            print_error("%s, allocation %" PRIu64 ": %s\n", path ? path : "small network", nth,
                        status == HR_OK ? "success, with another result" : hr_last_error());
            wrong++;
        }
        if (is_past_the_last) return wrong;
        faults_planted += nth > 0;
    }
}

static const char *const one_thread[] = {"threads", "1", NULL};

static void assert_loses_nothing(task_function *perform, const char *path,
                                 const char *const *settings) {
    uint64_t before = faults_planted;
    int wrong = walk(perform, path, settings);
    if (wrong < 0) fail_msg("%s", hr_last_error());
    assert_int_equal(wrong, 0);
    assert_true(faults_planted > before);
}

static void *allocate_for_jansson(size_t bytes) {
    return hr_alloc(bytes, 1);
}

/* The setting is the whole process's, so the library itself leaves it alone. */
static void reports_with_janssons_allocations(void **state) {
    json_set_alloc_funcs(allocate_for_jansson, hr_free);
    assert_loses_nothing(describe_run, NULL,
                         (const char *[]){"threads", "1", "kernels", "plain", NULL});
    json_set_alloc_funcs(malloc, free);
}

static void building_and_running(void **state) {
    assert_loses_nothing(
        open_and_run, NULL,
        (const char *[]){"threads", "2", "kernels", "simd", "cache_bytes", "0", NULL});
    assert_loses_nothing(
        open_and_run, NULL,
        (const char *[]){"threads", "1", "kernels", "onednn", "check", "on", NULL});
}

static void models_of_each_format(void **state) {
    static const char *const names[] = {"small.onnx", "paddle1-pool2d", "paddle2-adaptive_pool",
                                        "paddle3-embedding", "Convolution-0"};
    assert_true(run_shell("cd %s && tar -xJf '%s/tests/paddle/recorded.tar.xz' && tar -xJf "
                          "'%s/tests/mxnet/recorded.tar.xz'",
                          folder, HR_SOURCE_DIR, HR_SOURCE_DIR));
    assert_loses_nothing(open_and_save, NULL, one_thread);
    assert_true(run_shell("mv %s %s/small.onnx", saved_path, folder));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "%s/%s", folder, names[i]);
        assert_loses_nothing(open_and_run, path, one_thread);
    }
}

static void tensor_files(void **state) {
    assert_loses_nothing(save_and_load_tensors, NULL, NULL);
}

static void eager_calls(void **state) {
    assert_loses_nothing(call_eagerly, NULL,
                         (const char *[]){"threads", "1", "cache_bytes", "0", NULL});
}

static void training(void **state) {
    assert_loses_nothing(train, NULL, (const char *[]){"threads", "1", "clip_norm", "1", NULL});
    assert_loses_nothing(train_with_own_loss, NULL,
                         (const char *[]){"threads", "1", "loss", "custom", "lora", "*", "head",
                                          "linear", "classes", "2", "keep_best", "on", "lr",
                                          "head.*=0.1", NULL});
}

static void quantizing(void **state) {
    assert_loses_nothing(quantize, NULL, one_thread);
}

static int walk_models(char *const *paths, int count) {
    int walked = 0, wrong = 0;
    for (int i = 0; i < count; i++) {
        int outcomes[] = {walk(open_and_run, paths[i], one_thread),
                          walk(open_and_save, paths[i], one_thread)};
        walked += outcomes[0] >= 0 || outcomes[1] >= 0;
        for (int k = 0; k < 2; k++) wrong += outcomes[k] > 0 ? outcomes[k] : 0;
    }
    printf("%d of %d models, %" PRIu64 " faults, %d mishandled\n", walked, count, faults_planted,
           wrong);
    return wrong > 0;
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(building_and_running),
        cmocka_unit_test(models_of_each_format),
        cmocka_unit_test(tensor_files),
        cmocka_unit_test(eager_calls),
        cmocka_unit_test(training),
        cmocka_unit_test(quantizing),
        cmocka_unit_test(reports_with_janssons_allocations),
    };
    if (!make_scratch_folder(folder)) return 1;
    snprintf(saved_path, sizeof saved_path, "%s/saved", folder);

    int failures = count > 1 ? walk_models(arguments + 1, count - 1)
                             : cmocka_run_group_tests(tests, NULL, NULL);
    bool left_no_temporary = run_shell("! ls %s | grep '[.]tmp$'", folder);
    return !run_shell("rm -r %s", folder) || !left_no_temporary || failures;
}
