/* Trains a classifier on a folder of images with the data library, and classifies one image.
 * Usage: fine_tune MODEL FOLDER IMAGE [LABELS.csv] */
#include <headrace_data.h>
#include <stdio.h>
#include <stdlib.h>

enum { EPOCHS = 3, BATCH = 4, COLUMNS = 2 /* the images and their labels */ };

static void check(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "%s\n", hr_last_error());
    exit(EXIT_FAILURE);
}

static size_t batch_size(size_t first, size_t count) {
    return count - first < BATCH ? count - first : BATCH;
}

static void train_epoch(hr_trainer *trainer, hr_dataset *data, uint64_t epoch) {
    size_t count = hr_dataset_count(data), *order = calloc(count, sizeof *order);
    if (!order) exit(EXIT_FAILURE);
    for (size_t i = 0; i < count; i++) order[i] = i;
    hr_samples_shuffle(order, count, 0, epoch);
    for (size_t first = 0, next; first < count; first = next) {
        hr_tensor *batch[COLUMNS];
        next = first + batch_size(first, count);
        check(hr_dataset_batch(data, order + first, next - first, epoch, batch));
        hr_dataset_prefetch(data, order + next, batch_size(next, count), epoch);
        check(hr_trainer_step(trainer, batch, COLUMNS));
        for (int i = 0; i < COLUMNS; i++) hr_tensor_release(batch[i]);
    }
    free(order);
}

/* The model says how to prepare the image, and what its classes are called. */
static void classify(hr_model *model, const char *path) {
    hr_context *context;
    hr_classes *classes;
    hr_tensor *image, *scores = NULL;
    check(hr_context_create(model, &context));
    check(hr_classes_of_model(model, &classes));
    check(hr_image_load(path, model, NULL, &image));
    check(hr_context_run(context, &image, 1, &scores, 1));
    for (size_t i = 0; i < hr_classes_count(classes); i++)
        printf("%s: %.4f\n", hr_classes_name(classes, i), ((float *)hr_tensor_data(scores))[i]);
    hr_tensor_release(scores);
    hr_tensor_release(image);
    hr_classes_release(classes);
    hr_context_release(context);
}

/* The first trainer only says what a batch is. It is replaced if the classes need that. */
static hr_trainer *create_trainer(hr_model *model, hr_data_options *how, hr_dataset **out_data) {
    hr_options *options;
    hr_trainer *trainer;
    size_t classes;
    check(hr_options_create(&options));
    check(hr_trainer_create(model, options, &trainer));
    check(hr_dataset_open(model, trainer, how, NULL, NULL, out_data));
    check(hr_dataset_wanted_classes(*out_data, &classes));
    if (classes) {
        char text[24];
        snprintf(text, sizeof text, "%zu", classes);
        check(hr_options_set(options, "classes", text));
        hr_trainer_release(trainer);
        check(hr_trainer_create(model, options, &trainer));
    }
    check(hr_dataset_attach(*out_data, trainer));
    check(hr_dataset_store_metadata(*out_data, trainer));
    hr_options_release(options);
    return trainer;
}

int main(int argc, char **argv) {
    if (argc < 4) return fputs("Usage: fine_tune MODEL FOLDER IMAGE [LABELS.csv]\n", stderr), 2;
    hr_model *model, *trained;
    hr_data_options *how;
    hr_dataset *data;
    check(hr_model_open(argv[1], NULL, &model));
    check(hr_data_options_create(&how));
    check(hr_data_options_set(how, "data", argv[2]));
    check(hr_data_options_set(how, "augment", "all"));
    if (argc > 4) check(hr_data_options_set(how, "labels", argv[4]));
    hr_trainer *trainer = create_trainer(model, how, &data);
    for (uint64_t epoch = 1; epoch <= EPOCHS; epoch++) train_epoch(trainer, data, epoch);
    check(hr_trainer_build(trainer, NULL, &trained));
    classify(trained, argv[3]);

    hr_model_release(trained);
    hr_dataset_release(data);
    hr_trainer_release(trainer);
    hr_data_options_release(how);
    hr_model_release(model);
    return 0;
}
