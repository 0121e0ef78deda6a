/* Samples for training or calibration: a column for each input of a model, and one for labels. */
#ifndef CLI_DATA_DATASET_H
#define CLI_DATA_DATASET_H

#include "inputs/sources.h"
#include "labels.h"

typedef enum column_kind {
    COLUMN_ABSENT,
    COLUMN_ROWS,   /* a sample is a row of the array, or a sequence of rows */
    COLUMN_STACK,  /* each row is a whole input; for calibration */
    COLUMN_SHARED, /* the array goes with every batch */
    COLUMN_PIXELS, /* each row is a picture still to be prepared: [height, width, channels] */
    COLUMN_FILES   /* the data set's pictures */
} column_kind;

typedef struct column {
    column_kind kind;
    const hr_port *port;
    char *origin; /* for messages */
    hr_tensor *array;
    input_shape row;      /* the shape in which the model gets a row */
    hr_tensor *sequences; /* NULL, or a tensor whose LoD cuts the rows into samples */
    bool is_normalised, holds_pixels;
} data_column;

typedef struct picture_list {
    char **paths;
    size_t count;
    uint32_t checksum; /* of their names and sizes */
} picture_list;

typedef struct dataset {
    const arguments *args;
    data_column *columns;
    size_t input_count, column_count; /* labels come last, if the counts differ */
    size_t count;
    bool is_for_calibration;
    size_t fixed_batch; /* the only size that the model takes, or 0 */
    int threads;        /* that decode pictures */
    picture_list pictures;
    label_list classes; /* of a folder; else empty */
} dataset;

typedef struct data_request {
    const arguments *args;
    const hr_model *model;
    const hr_trainer *trainer;  /* NULL for calibration */
    const char *const *sources; /* each is [NAME=]FILE[:ARRAY] or [NAME=]FOLDER */
    size_t source_count;
    const char *labels;  /* or NULL */
    const dataset *like; /* the training data, whose classes and scaling validation data follows */
    int threads;
} data_request;

/* Whether `path` is a folder or a picture, and so no file of arrays. */
bool holds_pictures(const char *path);

/* Labels are as the files have them, until fit_labels. */
dataset load_dataset(const data_request *request);
void free_dataset(dataset *data);

/* Converts the labels to what the trainer takes, and fails at the first that cannot be right. */
void fit_labels(dataset *data, const hr_trainer *trainer);

/* Changes with any sample or label. */
uint32_t dataset_checksum(const dataset *data);
/* "sample 17 of x.npy", or the path of its picture; for free(). */
char *show_sample(const dataset *data, const data_column *column, size_t sample);

/* A tensor for each column. Fails at a value that is not finite. */
hr_tensor **make_batch(const dataset *data, const size_t *samples, size_t count);
void free_batch(const dataset *data, hr_tensor **batch);

#endif
