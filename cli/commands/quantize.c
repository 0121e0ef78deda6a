#include <stdlib.h>
#include <sys/stat.h>

#include "commands/commands.h"
#include "common/ports.h"
#include "description.h"
#include "progress.h"
#include "prompts.h"
#include "samples.h"
#include "session.h"
#include "table.h"
#include "text.h"

enum { DEFAULT_TOP = 10 };

static const flag_group data_flags = {
    "Calibration", (const flag_spec[]){
                       {"calibration", "[NAME=]FILE",
                        "typical inputs: .npz, .npy, CSV, IDX or a folder of images (repeatable)"},
                       {"samples", "N",
                        "use only this many, drawn evenly at random from each source", check_count},
                       {"batch", "N", "samples to a run; default: 8, or 1 for images", check_count},
                       {0},
                   }};

static const flag_group method_flags = {
    "Quantization",
    (const flag_spec[]){
        {"mode", "NAME",
         "static, dynamic, blocks, or auto (default): blocks for a language model, or else static "
         "if there is calibration data"},
        {"bits", "N", "8 (default), or 4 for blocks with the sensitive layers in 8 bits"},
        {"weight-bits", "N", "7 (default), which saturates on no CPU, or 8"},
        {"no-per-channel", NULL, "one scale for all of a layer's weights"},
        {"keep-f32", "PATTERN", "leave these nodes in f32; * and ? are wildcards (repeatable)"},
        {"error-budget", "F",
         "leave the worst layers in f32 until no output's error is above this"},
        {0},
    },
    .are_options = true};

static const flag_group result_flags = {
    "Results",
    (const flag_spec[]){
        {"out", "OUT.onnx", "where to write the quantized model", .letter = 'o'},
        {"top", "K", "list the K layers that cause most error; default: 10", check_count},
        {"json", NULL, "report as JSON, with every layer"},
        {0},
    }};

static bool show_progress(void *user, size_t done, size_t total) {
    progress_bar *bar = user;
    bar->total = total;
    advance_progress(bar, done - bar->done, "");
    return true;
}

static void calibrate_on(hr_quantizer *quantizer, const hr_model *model, const arguments *args,
                         const char *const *sources, size_t count) {
    const size_t limit = (size_t)flag_number(args, "samples", INT32_MAX);
    if (count == 1 && calibrate_on_prompts(quantizer, model, sources[0], limit)) return;
    hr_data_options *options = read_data_options(args);
    for (size_t i = 0; i < count; i++) require(hr_data_options_set(options, "data", sources[i]));
    pass_flag(options, "samples", args, "samples");
    pass_flag(options, "batch", args, "batch");
    pass_flag(options, "threads", args, "threads");
    hr_dataset *data = open_samples(model, NULL, options, NULL);
    progress_bar bar = start_progress(0, hr_dataset_count(data), "calibrating");
    require(hr_dataset_calibrate(data, quantizer, show_progress, &bar));
    hr_dataset_release(data);
}

/* Sources with NAME= are the parts of one data set. Any others are one each, of any shapes. */
static void calibrate(hr_quantizer *quantizer, const hr_model *model, const arguments *args) {
    size_t count;
    const char **sources = flag_values(args, "calibration", &count);
    size_t step = 1;
    for (size_t i = 0; i < count; i++)
        if (hrd_find_named_input(hrd_model_inputs(model), sources[i]) >= 0) step = count;
    for (size_t first = 0; first < count; first += step)
        calibrate_on(quantizer, model, args, sources + first, step);
    free(sources);
}

static void add_figure(text_table *table, const json_t *entry, const char *key, int decimals) {
    if (json_is_number(json_object_get(entry, key)))
        table_add(table, "%.*f", decimals, number_at(entry, key));
    else
        table_add(table, "-");
}

static void print_outputs(const json_t *outputs) {
    text_table table = {"lrr"};
    table_add(&table, "output");
    table_add(&table, "error");
    table_add(&table, "cosine");
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const json_t *output = json_array_get(outputs, i);
        table_add(&table, "%s", text_at(output, "name"));
        add_figure(&table, output, "error", 4);
        add_figure(&table, output, "cosine", 5);
    }
    print_blank_line();
    print_line("Against f32 (an error is the root mean square of the difference, over that of the "
               "values):");
    table_print(&table);
}

/* Lists those that are quantized, or those that are not. */
static void print_layers(const json_t *layers, bool is_quantized, size_t limit) {
    text_table table = {"llrl"};
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        if (json_is_true(json_object_get(layer, "quantized")) != is_quantized || ++count > limit)
            continue;
        table_add(&table, "%s", text_at(layer, "name"));
        table_add(&table, "%s", text_at(layer, "op"));
        add_figure(&table, layer, "error", 4);
        if (json_is_integer(json_object_get(layer, "bits")))
            table_add(&table, "%.0f bits", number_at(layer, "bits"));
        else
            table_add(&table, "%s", text_at(layer, "reason"));
    }
    if (!count) return;
    print_blank_line();
    print_line("%zu layer%s in %s, with the error of each, worst first:", count,
               count == 1 ? "" : "s", is_quantized ? "int8" : "f32");
    table_print(&table);
    if (count > limit) print_line("  and %zu more", count - limit);
}

static void print_report(const json_t *report, const char *path, size_t limit) {
    struct stat facts;
    print_line("wrote %s (%s): %s, with %.1f%% of the multiply-adds in int8", path,
               show_bytes(stat(path, &facts) == 0 ? (double)facts.st_size : 0).text,
               text_at(report, "mode"), 100 * number_at(report, "int8_share"));
    if (json_object_get(report, "bits_per_weight"))
        print_line("The weights take %.2f bits each, with their scales.",
                   number_at(report, "bits_per_weight"));
    print_outputs(json_object_get(report, "outputs"));
    print_layers(json_object_get(report, "layers"), true, limit);
    print_layers(json_object_get(report, "layers"), false, limit);
}

static void execute(const arguments *args) {
    const char *path = required_flag(args, "out");
    if (flag_value(args, "samples")) required_flag(args, "calibration");
    hr_options *options = read_options(args);
    check_writable(path);
    hr_model *model = open_model(args, NULL), *quantized;
    hr_quantizer *quantizer;
    require(hr_quantizer_create(model, options, &quantizer));
    calibrate(quantizer, model, args);
    if (is_terminal()) print_status("quantizing and measuring errors");
    require(hr_quantizer_build(quantizer, NULL, &quantized));
    require(hr_model_save(quantized, path));

    json_t *report = describe_quantizer(quantizer);
    show_notices(report);
    if (flag_value(args, "json"))
        print_json(report);
    else
        print_report(report, path, (size_t)flag_number(args, "top", DEFAULT_TOP));
    json_decref(report);
    hr_model_release(quantized);
    hr_quantizer_release(quantizer);
    hr_model_release(model);
    hr_options_release(options);
}

const command_spec quantize_command = {
    .name = "quantize",
    .operands = {"MODEL"},
    .usual_flags = "-o OUT.onnx",
    .summary = "Quantize a model's convolutions and matrix multiplications, and save it as ONNX",
    .details =
        "With calibration data, activations get fixed ranges; without, they are measured at each "
        "run.\n\n"
        "Examples:\n"
        "  headrace quantize resnet50.onnx --calibration photos/ --preset imagenet -o int8.onnx\n"
        "  headrace quantize cnn.onnx --calibration inputs.npz --error-budget 0.02 -o int8.onnx\n"
        "  headrace quantize bert.onnx -o int8.onnx\n",
    .groups = {&data_flags, &method_flags, &result_flags, &image_flags, &model_flags,
               &engine_flags},
    .execute = execute,
};
