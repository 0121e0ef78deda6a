#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands/commands.h"
#include "inputs/inputs.h"
#include "ranking.h"
#include "summary.h"
#include "text.h"

enum { DEFAULT_TOP = 5 };

static const flag_group result_flags = {
    "Results",
    (const flag_spec[]){
        {"out", "OUT.npz", "write every output, under its own name", .letter = 'o'},
        {"top", "K", "show the K best classes in place of a summary", check_count},
        {"labels", "FILE", "class names as lines, CSV or JSON; default: the model's own"},
        {"softmax", NULL, "show the scores of --top as probabilities; implies --top 5"},
        {0},
    }};

static void add_lod(hr_bundle *results, const char *name, const hr_tensor *tensor) {
    for (size_t level = 0; level < hr_tensor_lod_levels(tensor); level++) {
        size_t count;
        const int64_t *offsets = hr_tensor_lod(tensor, level, &count);
        hr_tensor *vector;
        require(hr_tensor_wrap(HR_I64, 1, &(int64_t){(int64_t)count}, (void *)offsets, &vector));
        char *level_name = format_text("%s.lod%zu", name, level);
        require(hr_bundle_add(results, level_name, vector));
        free(level_name);
        hr_tensor_release(vector);
    }
}

/* .npz holds only plain arrays, so the items of a sequence and the levels of LoD get names. */
static void add_result(hr_bundle *results, const char *name, hr_tensor *tensor) {
    if (hr_tensor_kind(tensor) == HR_ARRAY) {
        for (size_t i = 0; i < hr_tensor_item_count(tensor); i++) {
            char *item_name = format_text("%s.%zu", name, i);
            require(hr_bundle_add(results, item_name, hr_tensor_item(tensor, i)));
            free(item_name);
        }
        if (!hr_tensor_item_count(tensor)) notice("output '%s' is an empty sequence", name);
    } else if (hr_tensor_kind(tensor) == HR_ABSENT) {
        notice("output '%s' is absent", name);
    } else if (hr_tensor_kind(tensor) == HR_SPARSE_ROWS) {
        hr_tensor *dense;
        require(hr_tensor_convert(tensor, hr_tensor_dtype(tensor), HR_ROW_MAJOR, &dense));
        add_result(results, name, dense);
        hr_tensor_release(dense);
    } else {
        require(hr_bundle_add(results, name, tensor));
        add_lod(results, name, tensor);
    }
}

static hr_bundle *collect_results(const model_session *session) {
    hr_bundle *results;
    require(hr_bundle_create(&results));
    for (size_t i = 0; i < session->output_count; i++) {
        const char *name = hr_port_name(hr_model_output(session->model, i));
        bool is_repeat = false; /* a model may list one value twice */
        for (size_t earlier = 0; earlier < i; earlier++)
            is_repeat |= strcmp(name, hr_port_name(hr_model_output(session->model, earlier))) == 0;
        if (!is_repeat) add_result(results, name, session->outputs[i]);
    }
    return results;
}

/* The caller releases them. */
static hr_classes *read_class_names(const arguments *args, const hr_model *model) {
    const char *path = flag_value(args, "labels");
    hr_classes *classes;
    require(path ? hr_classes_load(path, &classes) : hr_classes_of_model(model, &classes));
    return classes;
}

/* The model's own class names go only with a result that they suit. */
static void print_result(const arguments *args, const model_session *session,
                         const hr_classes *classes, const char *name, const hr_tensor *tensor) {
    ranking_style ranking = {.applies_softmax = flag_value(args, "softmax") != NULL};
    if (flag_value(args, "labels") || suits_labels(tensor, classes)) ranking.labels = classes;
    ranking.count = (size_t)flag_number(
        args, "top", ranking.labels || ranking.applies_softmax ? DEFAULT_TOP : 0);
    if (ranking.count)
        print_ranking(session, name, tensor, &ranking);
    else
        print_summary(name, tensor);
}

/* NULL without --out. */
static const char *read_result_path(const arguments *args) {
    const char *path = flag_value(args, "out"), *dot = path ? strrchr(path, '.') : NULL;
    if (path) check_writable(path);
    if (dot && strcasecmp(dot, ".npy") == 0)
        notice("%s will be a .npz in spite of its name: numpy.load gives its arrays by name", path);
    return path;
}

static void execute(const arguments *args) {
    const char *path = read_result_path(args);
    model_session session = open_session(args, NULL);
    hr_classes *classes = read_class_names(args, session.model);
    gather_inputs(&session, args, REFUSE_MISSING_INPUTS);
    run_session(&session);

    hr_bundle *results = collect_results(&session);
    if (path) require(hr_bundle_save(results, path));
    for (size_t i = 0; i < hr_bundle_count(results); i++)
        print_result(args, &session, classes, hr_bundle_name(results, i),
                     hr_bundle_tensor(results, i));
    hr_bundle_release(results);
    hr_classes_release(classes);
    close_session(&session);
}

const command_spec run_command = {
    .name = "run",
    .operands = {"MODEL"},
    .usual_flags = "-i [NAME=]FILE",
    .summary = "Run a model on tensor files or images",
    .details =
        "Examples:\n"
        "  headrace run resnet50.onnx -i cat.jpg --preset imagenet --labels imagenet.txt "
        "--softmax\n"
        "  headrace run bert.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o out.npz\n",
    .groups = {&input_flags, &result_flags, &image_flags, &model_flags, &engine_flags},
    .execute = execute,
};
