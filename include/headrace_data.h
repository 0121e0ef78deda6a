/* headrace_data: images, tables and data sets, prepared for the models of headrace.
 *
 * This library is built on headrace.h alone, and follows its rules for names, errors, ownership and
 * growth. hr_last_error() also gives its messages, which spell options as flags: --resize.
 */
#ifndef HEADRACE_DATA_H
#define HEADRACE_DATA_H

#include "headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Options --------------------------------------------------------------------------------- */

/* Wherever options are taken, NULL means the defaults, and they are copied. */
typedef struct hr_data_options hr_data_options;

HR_API hr_status hr_data_options_create(hr_data_options **out_options);
HR_API void hr_data_options_release(hr_data_options *options);

/* Sets one option. Those marked + are lists, to which each call adds. The first group prepares an
 * image as (pixel * scale - mean) / std, and its defaults are those that the model has stored.
 *
 *   preset        imagenet: resize 256, crop 224, and ImageNet's mean and std; or none. Either
 *                 takes the place of all that the model has stored.
 *   resize        N for the shorter side, or HxW; by default the size that the model takes
 *   crop          N or HxW: keeps the centre
 *   filter        bilinear (default) or bicubic
 *   scale         1/255 by default, or 1 for an input of integers
 *   mean, std     one number or three, in the model's channel order
 *   bgr           on or off (default): blue first
 *   grey, nhwc    on or off (default): for a model whose shape does not say
 *
 *   input         the name of the input to prepare for, where the model has several
 *   shape         such as 1x3x224x224, in place of the shape that it declares
 *   header        yes, no or auto (default): whether a table starts with the names of its columns
 *
 *   data +        [NAME=]FILE[:ARRAY] or [NAME=]FOLDER: a source of a data set
 *   labels        FILE[:ARRAY], or an array or column of the data; for a folder, its class names
 *   ignore_label  as for the trainer; -100 by default
 *   augment +     crop, flip, color or all, with commas between
 *   crop_area     the least share of an image that a random crop keeps; 0.08 by default
 *   jitter        how far brightness, contrast and saturation vary; 0.4 by default
 *   seed          of augmentation; 0 by default
 *   threads       that decode images; 0 (default) is as for a model
 *   samples       how many samples to calibrate on; 0 (default) for all
 *   batch         samples to a calibration run; 0 (default) for 8, or 1 of images
 */
HR_API hr_status hr_data_options_set(hr_data_options *options, const char *name, const char *value);

/* Is told of each choice that the library makes for the user, on the thread that called it. */
typedef void hr_notice_hook(void *user, const char *notice);

/* `user` must last as long as the options and the data sets that are opened with them. */
HR_API void hr_data_options_set_notice_hook(hr_data_options *options, hr_notice_hook *hook,
                                            void *user);

/* ---- Single inputs --------------------------------------------------------------------------- */

/* Whether the file starts as JPEG, PNG, WebP, BMP, GIF or TIFF does. */
HR_API bool hr_image_probe(const char *path);

/* A new tensor of an image file: upright, resized, arranged and normalised as a batch of one. */
HR_API hr_status hr_image_load(const char *path, const hr_model *model,
                               const hr_data_options *options, hr_tensor **out_tensor);

/* As hr_bundle_load. A table of text, such as CSV, gives one nameless tensor, without the header,
 * the index and the labels that the model does not take. */
HR_API hr_status hr_arrays_load(const char *path, const hr_model *model,
                                const hr_data_options *options, hr_bundle **out_bundle);

/* A reference to the dense `array` as the model takes it: converted, and prepared as the options
 * and the model's metadata say. `origin` names it in messages. */
HR_API hr_status hr_array_prepare(hr_tensor *array, const char *origin, const hr_model *model,
                                  const hr_data_options *options, hr_tensor **out_tensor);

/* ---- Class names ----------------------------------------------------------------------------- */

typedef struct hr_classes hr_classes;

/* From a file with a name on each line, a table of numbers and names, or JSON. */
HR_API hr_status hr_classes_load(const char *path, hr_classes **out_classes);
/* Those that training has stored in the model; there may be none. */
HR_API hr_status hr_classes_of_model(const hr_model *model, hr_classes **out_classes);
HR_API void hr_classes_release(hr_classes *classes);

/* 0 for NULL. */
HR_API size_t hr_classes_count(const hr_classes *classes);
/* Printable UTF-8, borrowed; NULL past the end. */
HR_API const char *hr_classes_name(const hr_classes *classes, size_t index);

/* ---- Data sets ------------------------------------------------------------------------------- */

/* Samples to train or calibrate on. It belongs to one caller at a time. */
typedef struct hr_dataset hr_dataset;

/* A new data set of the option `data`, and of `arrays` if given, which serve as a .npz would. It
 * borrows the trainer that it is for, or the model if `trainer` is NULL, for calibration.
 * Validation data takes its classes and scaling from `training`, which is otherwise NULL.
 * HR_INVALID means options that contradict each other or leave something out, and HR_BAD_FILE data
 * that does not suit the model. */
HR_API hr_status hr_dataset_open(const hr_model *model, const hr_trainer *trainer,
                                 const hr_data_options *options, const hr_bundle *arrays,
                                 const hr_dataset *training, hr_dataset **out_dataset);
HR_API void hr_dataset_release(hr_dataset *dataset);

HR_API size_t hr_dataset_count(const hr_dataset *dataset);
/* The only batch size that the model takes, or 0. */
HR_API size_t hr_dataset_fixed_batch(const hr_dataset *dataset);
/* Changes with any sample or label. */
HR_API uint32_t hr_dataset_checksum(const hr_dataset *dataset);
/* Borrowed. There are none unless the labels were names. */
HR_API const hr_classes *hr_dataset_classes(const hr_dataset *dataset);
/* "sample 17 of x.npy", or the path of its image; borrowed until the next call. */
HR_API const char *hr_dataset_sample_name(hr_dataset *dataset, size_t sample);

/* Stores the option `classes` with which the trainer should be made again, or 0 if it serves. */
HR_API hr_status hr_dataset_wanted_classes(const hr_dataset *dataset, size_t *out_count);

/* Must come once before the first batch, with the trainer that will be used, which may be a new
 * one. It brings the labels to what the loss takes, and fails at the first that cannot be right. */
HR_API hr_status hr_dataset_attach(hr_dataset *dataset, const hr_trainer *trainer);

/* Stores how the data is prepared, and its class names, in the models that the trainer builds. */
HR_API hr_status hr_dataset_store_metadata(const hr_dataset *dataset, hr_trainer *trainer);

/* Stores a new tensor for each input of the trainer, or of the model. Images are augmented unless
 * `epoch` is 0, in a way that depends only on the seed, the epoch and the sample. */
HR_API hr_status hr_dataset_batch(hr_dataset *dataset, const size_t *samples, size_t count,
                                  uint64_t epoch, hr_tensor **out_tensors);

/* Starts to decode the images of the next hr_dataset_batch on other threads. */
HR_API void hr_dataset_prefetch(hr_dataset *dataset, const size_t *samples, size_t count,
                                uint64_t epoch);

/* Returns whether to go on. */
typedef bool hr_progress_hook(void *user, size_t done, size_t total);

/* Gives the quantizer the samples in a random order, the same each time. Where the model fixes the
 * batch size, earlier samples fill the last batch. `hook` may be NULL. */
HR_API hr_status hr_dataset_calibrate(hr_dataset *dataset, hr_quantizer *quantizer,
                                      hr_progress_hook *hook, void *user);

/* Each `round` of a seed gives another order, which depends on nothing else. */
HR_API void hr_samples_shuffle(size_t *samples, size_t count, uint64_t seed, uint64_t round);

#ifdef __cplusplus
}
#endif

#endif
