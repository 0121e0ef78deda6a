/* Data sets and images, as the flags describe them to the data library. */
#ifndef CLI_SAMPLES_H
#define CLI_SAMPLES_H

#include <headrace_data.h>

#include "arguments.h"

/* How inputs are read and prepared, and how training images are varied. */
extern const flag_group image_flags, augmentation_flags;

/* Those among the flags, with notices that go to the terminal. The caller releases them. */
hr_data_options *read_data_options(const arguments *args);
/* Sets the option `name` to each value of a flag. */
void pass_flag(hr_data_options *options, const char *name, const arguments *args, const char *flag);

/* Takes `options`. The other arguments are those of hr_dataset_open. */
hr_dataset *open_samples(const hr_model *model, const hr_trainer *trainer, hr_data_options *options,
                         const hr_dataset *training);

/* 0, 1, 2 and so on, for free(). */
size_t *count_up(size_t count);

/* Writes a name on each line, unless `path` is a file that the command reads. */
void write_class_names(const arguments *args, const hr_classes *classes, const char *path);

#endif
