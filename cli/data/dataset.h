/* The data library, under the names that cli/training uses until it calls that directly. */
#ifndef CLI_DATA_DATASET_H
#define CLI_DATA_DATASET_H

#include <sys/stat.h>

#include "inputs/sources.h"
#include "text.h"

typedef struct data_column {
    const char *origin;
} data_column;

typedef struct label_list {
    const hr_classes *all;
    const char *names[1];
    size_t count;
    const arguments *args;
} label_list;

typedef struct dataset {
    hr_dataset *set;
    const data_column *columns;
    size_t count, column_count, fixed_batch;
    label_list classes;
} dataset;

typedef struct data_request {
    const arguments *args;
    const hr_model *model;
    const hr_trainer *trainer;
    const char *const *sources;
    size_t source_count;
    const char *labels;
    const dataset *like;
    int threads;
} data_request;

static inline dataset load_dataset(const data_request *request) {
    static const data_column first = {""};
    hr_data_options *options = read_data_options(request->args);
    pass_flag(options, "data", request->args, request->like ? "val-data" : "data");
    pass_flag(options, "labels", request->args, request->like ? "val-labels" : "labels");
    pass_flag(options, "ignore_label", request->args, "ignore-label");
    hr_dataset *set = open_samples(request->model, request->trainer, options,
                                   request->like ? request->like->set : NULL);
    const hr_classes *classes = hr_dataset_classes(set);
    label_list names = {
        classes, {hr_classes_name(classes, 0)}, hr_classes_count(classes), request->args};
    return (dataset){set,
                     &first,
                     hr_dataset_count(set),
                     hr_trainer_input_count(request->trainer),
                     hr_dataset_fixed_batch(set),
                     names};
}

static inline bool holds_pictures(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static inline const char *split_source(const hr_model *model, const char *text, int *out_index) {
    require(hrd_split_source(hrd_model_inputs(model), text, &text, out_index));
    return text;
}

static inline void fit_labels(dataset *data, const hr_trainer *trainer) {
    if (data->set) require(hr_dataset_attach(data->set, trainer));
}

static inline hr_tensor **make_batch(const dataset *data, const size_t *samples, size_t count) {
    hr_tensor **batch = allocate(data->column_count, sizeof(hr_tensor *));
    require(hr_dataset_batch(data->set, samples, count, 0, batch));
    return batch;
}

static inline void free_batch(const dataset *data, hr_tensor **batch) {
    for (size_t i = 0; i < data->column_count; i++) hr_tensor_release(batch[i]);
    free((void *)batch);
}

#define write_labels(labels, path) write_class_names((labels)->args, (labels)->all, path)
#define free_dataset(data) hr_dataset_release((data)->set)
#define dataset_checksum(data) hr_dataset_checksum((data)->set)
#define show_sample(data, column, sample)                                                          \
    format_text("%s", hr_dataset_sample_name((data)->set, sample))

#endif
