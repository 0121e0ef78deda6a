#include "samples.h"

#include <stdlib.h>

#include "outputs.h"
#include "text.h"

const flag_group image_flags = {
    "Images (each value is (pixel * scale - mean) / std; a trained model supplies the defaults)",
    (const flag_spec[]){
        {"preset", "NAME", "imagenet: resize 256, crop 224, and its mean and std; or none"},
        {"resize", "N|HxW", "the shorter side, or both; default: the size that the model takes"},
        {"crop", "N|HxW", "keep the centre"},
        {"filter", "NAME", "bilinear (default) or bicubic; both are antialiased"},
        {"scale", "F", "default: 1/255, or 1 for an input of integers"},
        {"mean", "M[,M,M]", "in the model's channel order; default: 0"},
        {"std", "S[,S,S]", "in the model's channel order; default: 1"},
        {"bgr", NULL, "blue first, as OpenCV has it"},
        {"grey", NULL, "one channel, where the model's shape does not say"},
        {"nhwc", NULL, "channels last, where the model's shape does not say"},
        {"header", "yes|no", "whether a CSV file starts with a header, where that is unclear"},
        {0},
    },
    .are_data_options = true};

const flag_group augmentation_flags = {
    "Augmentation",
    (const flag_spec[]){
        {"augment", "LIST", "vary images at random: crop, flip, color or all"},
        {"crop-area", "F", "the least share of an image that crop keeps; default: 0.08"},
        {"jitter", "F", "how far color varies brightness, contrast and saturation; default: 0.4"},
        {0},
    },
    .are_data_options = true};

static void show_notice(void *unused, const char *text) {
    notice("%s", text);
}

static void set_data_option(hr_data_options *options, const char *name, const char *value) {
    if (hr_data_options_set(options, name, value) != HR_OK) fail_usage("%s", hr_last_error());
}

hr_data_options *read_data_options(const arguments *args) {
    hr_data_options *options;
    require(hr_data_options_create(&options));
    hr_data_options_set_notice_hook(options, show_notice, NULL);
    for (const argument *given = args->given; given < args->given + args->count; given++) {
        if (!given->group->are_data_options) continue;
        char *name = option_name(given->flag->name);
        set_data_option(options, name, given->flag->value_name ? given->value : "on");
        free(name);
    }
    return options;
}

void pass_flag(hr_data_options *options, const char *name, const arguments *args,
               const char *flag) {
    const char *value;
    for (size_t position = 0; (value = next_flag_value(args, flag, &position));)
        set_data_option(options, name, value);
}

hr_dataset *open_samples(const hr_model *model, const hr_trainer *trainer, hr_data_options *options,
                         const hr_dataset *training) {
    hr_dataset *data;
    hr_status status = hr_dataset_open(model, trainer, options, NULL, training, &data);
    if (status == HR_INVALID) fail_usage("%s", hr_last_error());
    require(status);
    hr_data_options_release(options);
    return data;
}

size_t *count_up(size_t count) {
    size_t *samples = allocate(count, sizeof *samples);
    for (size_t i = 0; i < count; i++) samples[i] = i;
    return samples;
}

void write_class_names(const arguments *args, const hr_classes *classes, const char *path) {
    if (flag_that_reads(args, path)) {
        notice("%s is left as it is, since --%s reads it; the model holds the class names", path,
               flag_that_reads(args, path));
        return;
    }
    text_builder lines;
    FILE *stream = text_begin(&lines);
    for (size_t i = 0; i < hr_classes_count(classes); i++)
        fprintf(stream, "%s\n", hr_classes_name(classes, i));
    write_file(path, text_end(&lines));
    print_line("wrote %s", path);
}
