/* Samples for training or calibration: a column for each input, and one for labels. */
#ifndef DATA_SET_DATASET_H
#define DATA_SET_DATASET_H

#include <time.h>

#include "input/input.h"
#include "text/classes.h"
#include "text/columns.h"

typedef enum column_kind {
    COLUMN_ABSENT,
    COLUMN_ROWS,   /* a sample is a row of the array, or a sequence of rows */
    COLUMN_STACK,  /* each row is a whole input; for calibration */
    COLUMN_SHARED, /* the array goes with every batch */
    COLUMN_PIXELS, /* each row is an image still to be prepared */
    COLUMN_FILES   /* the data set's image files */
} column_kind;

typedef struct data_column {
    column_kind kind;
    input_target target;
    char *origin; /* for messages */
    hr_tensor *array;
    input_shape row;      /* the shape in which the model gets a row */
    pixel_layout pixels;  /* of COLUMN_PIXELS */
    hr_tensor *sequences; /* NULL, or a tensor whose LoD cuts the rows into samples */
    bool is_normalised, holds_pixels;
    uint32_t identifiers; /* a checksum of its table's column of those, or 0 */
} data_column;

typedef struct image_file {
    char *path;
    const char *inner_path; /* from the folder on */
    off_t size;
    struct timespec time;
} image_file;

typedef struct image_list {
    image_file *files;
    size_t count, capacity;
} image_list;

typedef struct image_job image_job;

struct hr_dataset {
    hr_data_options options;
    hrd_inputs inputs;
    json_t *trainer_facts; /* its description; NULL for calibration */
    json_t *stored;        /* the model's preparation, or NULL */
    json_t *table_columns; /* by input, the names of its table's columns; at first the model's */
    hrd_texts model_classes;
    const hr_dataset *training; /* while it is opened, for validation data; or NULL */
    data_column *columns;
    size_t column_count; /* labels come after the inputs */
    size_t count, fixed_batch;
    image_list images;
    hr_classes classes;
    bool has_model_classes; /* the classes are those that the model was trained on */
    bool is_attached;
    int threads, spare_threads;
    image_job *ahead; /* the batch being decoded, or NULL */
    hrd_shown sample_name;
};

static inline bool has_labels(const hr_dataset *data) {
    return data->column_count > data->inputs.count;
}

static inline data_column *labels_of(const hr_dataset *data) {
    return &data->columns[data->inputs.count];
}

static inline bool holds_images(const data_column *column) {
    return column->kind == COLUMN_FILES || column->kind == COLUMN_PIXELS;
}

static inline bool has_loss(const hr_dataset *data, const char *name) {
    const char *loss = json_string_value(json_object_get(data->trainer_facts, "loss"));
    return loss && strcmp(loss, name) == 0;
}

/* Takes a reference to `array`, and fails if the column is filled already. */
hr_status hrd_fill_column(data_column *column, hr_tensor *array, const char *path,
                          const char *part);

/* Fill the columns that a file or a bundle has arrays for. `index` is the input meant, or -1. */
hr_status hrd_read_file_source(hr_dataset *data, const char *source, int index);
hr_status hrd_read_bundle(hr_dataset *data, const hr_bundle *bundle);
hr_status hrd_read_label_source(hr_dataset *data);

/* Lists the images at `path`, at any depth, and finds their labels. */
hr_status hrd_read_folder(hr_dataset *data, const char *path);
/* Keeps the images that the table names, in its order, and labels them. Stores whether it is such
 * a table. */
hr_status hrd_label_by_table(hr_dataset *data, hrd_table *table, const char *columns,
                             const char *folder, bool *out_names_images);

/* Fills the column of labels. Names are numbered by `listed`, or else by the training data's
 * classes, or by the model's if it has them all, or in byte order. */
hr_status hrd_set_labels(hr_dataset *data, const label_values *labels, const hrd_texts *listed,
                         const char *origin);

/* Settles how an input's array reaches the model. `like` is its column in the training data. */
hr_status hrd_fit_input(const hr_dataset *data, data_column *column, const data_column *like);
/* Sets the column's row shape, if its values can be given that of the port without moving. */
bool hrd_fit_row(data_column *column);
/* Whether the port takes a tensor of this shape. */
bool hrd_port_accepts(const hr_port *port, int rank, const int64_t *dims);
hr_status hrd_fit_labels(hr_dataset *data);

size_t hrd_sample_count(const data_column *column);
/* The sample that an element of the column's array is part of. */
size_t hrd_sample_of(const data_column *column, size_t element);
hrd_shown hrd_show_sample(const hr_dataset *data, const data_column *column, size_t sample);

hr_status hrd_gather_images(hr_dataset *data, const data_column *column, const size_t *samples,
                            size_t count, uint64_t epoch, hr_tensor **out_batch);
/* Ends any decoding ahead. */
void hrd_drop_prefetch(hr_dataset *data);

#endif
