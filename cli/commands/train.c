#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "commands/commands.h"
#include "outputs.h"
#include "table.h"
#include "text.h"
#include "training/flags.h"
#include "training/job.h"

enum { STAND_IN_CLASSES = 2 };

/* "out.onnx" and ".labels.txt" give "out.labels.txt", for free(). */
static char *path_beside(const char *model_path, const char *ending) {
    const char *dot = strrchr(model_path, '.');
    size_t length =
        dot && strcasecmp(dot, ".onnx") == 0 ? (size_t)(dot - model_path) : strlen(model_path);
    return format_text("%.*s%s", (int)length, model_path, ending);
}

static training_job read_job(const arguments *args) {
    required_flag(args, "data");
    const char *checkpoint = flag_value(args, "checkpoint");
    const char *out = checkpoint ? flag_value(args, "out") : required_flag(args, "out");
    if (flag_value(args, "val-data") && flag_value(args, "val-split"))
        fail_usage("give --val-data or --val-split, not both");
    if (flag_value(args, "val-labels")) required_flag(args, "val-data");
    if ((flag_value(args, "keep-best") || flag_value(args, "patience")) &&
        !flag_value(args, "val-data") && !flag_value(args, "val-split"))
        fail_usage("--keep-best and --patience need --val-data or --val-split");
    const char *loss = flag_value(args, "loss");
    if (loss && strcmp(loss, "custom") == 0)
        fail_usage("a custom loss is written in C or Python; give --loss another");
    training_job job = {args, .ranks = join_ranks(), .threads = thread_count(args),
                        .epochs = (size_t)flag_number(args, "epochs", 1),
                        .checkpoint_path = checkpoint
                                               ? format_text("%s", checkpoint)
                                               : path_beside(out, ".checkpoint.safetensors")};
    if (flag_number(args, "threads", 0) == 0) job.threads = share_threads(job.threads);
    if (!job.ranks.rank) {
        if (out) check_writable(out);
        check_writable(job.checkpoint_path);
    }
    return job;
}

/* The validation data if `training` is given; NULL if there is none. */
static hr_dataset *load_samples(const training_job *job, const hr_model *model,
                                const hr_dataset *training) {
    const arguments *args = job->args;
    if (training && !flag_value(args, "val-data")) return NULL;
    hr_data_options *options = read_data_options(args);
    pass_flag(options, "data", args, training ? "val-data" : "data");
    pass_flag(options, "labels", args, training ? "val-labels" : "labels");
    pass_flag(options, "seed", args, "seed");
    pass_flag(options, "ignore_label", args, "ignore-label");
    char *threads = format_text("%d", job->threads);
    require(hr_data_options_set(options, "threads", threads));
    free(threads);
    return open_samples(model, job->trainer, options, training);
}

/* Unless its flag gives it; returns whether it was set. */
static bool default_option(const arguments *args, hr_options *options, const char *flag,
                           const char *name, size_t value) {
    if (flag_value(args, flag)) return false;
    set_number_option(options, name, value ? (int64_t)value : 1);
    return true;
}

/* Returns whether the schedule depends on the number of batches. */
static bool set_schedule(const training_job *job, hr_options *options) {
    const char *schedule = flag_value(job->args, "schedule");
    if (schedule && strcmp(schedule, "cosine") == 0)
        return default_option(job->args, options, "total-steps", "total_steps",
                              job->batches ? job->epochs * job->batches / job->accumulate
                                           : INT32_MAX);
    return schedule && strcmp(schedule, "step") == 0 &&
           default_option(job->args, options, "decay-steps", "decay_steps",
                          job->batches ? job->batches / job->accumulate : 1);
}

/* The first trainer says what a batch is. Where all is frozen, only a new classifier can be
 * trained, whose classes are not counted yet. If it got a stand-in for that, returns why, for
 * free(). */
static char *create_first_trainer(training_job *job, const hr_model *model, hr_options *options) {
    if (hr_trainer_create(model, options, &job->trainer) == HR_OK) return NULL;
    char *message = format_text("%s", hr_last_error());
    if (flag_value(job->args, "classes")) fail("%s", message);
    set_number_option(options, "classes", STAND_IN_CLASSES);
    if (hr_trainer_create(model, options, &job->trainer) != HR_OK) fail("%s", message);
    return message;
}

/* Returns whether the data's class names need another classifier than the trainer has. */
static bool set_classes(const training_job *job, hr_options *options, const char *stand_in_cause) {
    if (flag_value(job->args, "classes")) return false;
    size_t wanted;
    require(hr_dataset_wanted_classes(job->training.data, &wanted));
    if (stand_in_cause && !(wanted = hr_classes_count(hr_dataset_classes(job->training.data))))
        fail("%s", stand_in_cause);
    return wanted && default_option(job->args, options, "classes", "classes", wanted);
}

static void introduce(const training_job *job) {
    json_t *description = describe_trainer(job->trainer);
    show_notices(description);
    const json_t *parameters = json_object_get(description, "parameters");
    double total = 0, trained = 0;
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *parameter = json_array_get(parameters, i),
                     *shape = json_object_get(parameter, "shape");
        double count = 1;
        for (size_t axis = 0; axis < json_array_size(shape); axis++)
            count *= json_number_value(json_array_get(shape, axis));
        total += count;
        if (json_is_true(json_object_get(parameter, "trained"))) trained += count;
    }
    print_line("training %.0f of %.0f parameters with %s and %s, on %zu samples in batches of %zu",
               trained, total, text_at(description, "optimizer"), text_at(description, "loss"),
               job->samples_used, job->batch);
    json_decref(description);
}

static void save_model(const training_job *job) {
    const char *path = flag_value(job->args, "out");
    hr_model *trained;
    require(hr_trainer_build(job->trainer, NULL, &trained));
    require(hr_model_save(trained, path));
    hr_model_release(trained);
    print_line("wrote %s", path);
    const hr_classes *classes = hr_dataset_classes(job->training.data);
    if (!hr_classes_count(classes)) return;
    char *labels_path = path_beside(path, ".labels.txt");
    write_class_names(job->args, classes, labels_path);
    free(labels_path);
}

/* A model that cannot be written should say so before the training, not after it. */
static void check_exportable(const training_job *job) {
    hr_model *untrained;
    require(hr_trainer_build(job->trainer, NULL, &untrained));
    char *path = format_text("%s.XXXXXX", flag_value(job->args, "out"));
    int reserved = mkstemp(path);
    if (reserved < 0) fail("cannot write %s: %s", path, strerror(errno));
    close(reserved);
    hr_status status = hr_model_save(untrained, path);
    char *data_path = format_text("%s.data", path); /* of a model above 2 GB */
    remove(data_path);
    remove(path);
    free(data_path);
    if (status == HR_UNSUPPORTED)
        fail("%s; to keep the weights without ONNX, give --checkpoint in place of --out",
             hr_last_error());
    require(status);
    free(path);
    hr_model_release(untrained);
}

static void free_job(training_job *job) {
    if (job->log) fclose(job->log);
    json_decref(job->settings);
    free(job->checkpoint_path);
    free(job->training.samples);
    free(job->validation.samples);
    hr_trainer_release(job->trainer);
}

static void list_parameters(const arguments *args, hr_options *options) {
    hr_model *model = open_model(args, NULL);
    hr_trainer *trainer;
    set_schedule(&(training_job){args}, options);
    require(hr_trainer_create(model, options, &trainer));
    json_t *description = describe_trainer(trainer);
    show_notices(description);
    const json_t *parameters = json_object_get(description, "parameters");
    text_table table = {"llll"};
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *parameter = json_array_get(parameters, i);
        const char *name = text_at(parameter, "name"), *path = text_at(parameter, "path");
        table_add(&table, "%s", path);
        table_take(&table, show_json(json_object_get(parameter, "shape")));
        table_add(&table,
                  json_is_true(json_object_get(parameter, "trained")) ? "trained" : "not trained");
        table_add(&table, "%s", strcmp(name, path) == 0 ? "" : name);
    }
    table_print(&table);
    json_decref(description);
    hr_trainer_release(trainer);
    hr_model_release(model);
}

static void train(const arguments *args, hr_options *options) {
    training_job job = read_job(args);
    set_number_option(options, "threads", job.threads);
    set_number_option(options, "replica", job.ranks.rank);
    hr_model *model = open_model(args, NULL);
    check_output(args, model, job.checkpoint_path);

    set_schedule(&job, options);
    char *stand_in_cause = create_first_trainer(&job, model, options);
    read_trainer_facts(&job);
    hr_dataset *data = load_samples(&job, model, NULL), *held_out = load_samples(&job, model, data);
    split_samples(&job, data, held_out);
    cut_batches(&job);
    bool has_new_schedule = set_schedule(&job, options);
    if (set_classes(&job, options, stand_in_cause) || has_new_schedule) {
        hr_trainer_release(job.trainer);
        require(hr_trainer_create(model, options, &job.trainer));
    }
    read_trainer_facts(&job);
    free(stand_in_cause);
    require(hr_dataset_attach(data, job.trainer));
    if (held_out) require(hr_dataset_attach(held_out, job.trainer));
    require(hr_dataset_store_metadata(data, job.trainer));
    hr_model_release(model);

    if (job.ranks.count > 1)
        require(hr_trainer_set_gradient_hook(job.trainer, sum_gradients, NULL));
    bool saves_model = flag_value(args, "out") && !job.ranks.rank;
    if (saves_model) check_exportable(&job);
    begin_job(&job);
    introduce(&job);
    run_epochs(&job);
    if (saves_model) save_model(&job);
    leave_ranks();
    hr_dataset_release(data);
    hr_dataset_release(held_out);
    free_job(&job);
}

static void execute(const arguments *args) {
    hr_options *options = read_options(args);
    if (flag_value(args, "list-parameters"))
        list_parameters(args, options);
    else
        train(args, options);
    hr_options_release(options);
}

const command_spec train_command = {
    .name = "train",
    .operands = {"MODEL"},
    .usual_flags = "--data FILE -o OUT.onnx",
    .summary = "Train or fine-tune a model, and write it as standard ONNX",
    .details = "Ctrl-C saves a checkpoint, and the same command with --resume goes on from it. "
               "Under mpirun,\n"
               "the ranks share each batch.\n\n"
               "Examples:\n"
               "  headrace train cnn.onnx --data x.npy --labels y.npy --epochs 3 -o trained.onnx\n"
               "  headrace train resnet18.onnx --data pets/ --preset imagenet --val-split 0.2 -o "
               "pets.onnx\n"
               "  mpirun -n 4 headrace train bert.onnx --data tokens.npz --lr 2e-5 -o tuned.onnx\n",
    .groups = {&sample_flags, &record_flags, &loss_flags, &optimizer_flags, &parameter_flags,
               &image_flags, &augmentation_flags, &model_flags, &engine_flags},
    .execute = execute,
};
