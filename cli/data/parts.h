/* What the files of this folder share. */
#ifndef CLI_DATA_PARTS_H
#define CLI_DATA_PARTS_H

#include "data/dataset.h"

/* Fills the columns that a tensor file has arrays for. `index` is the input meant, or -1. */
void read_arrays(dataset *data, const data_request *request, const char *source, int index);
void read_label_source(dataset *data, const char *source);

/* Lists the pictures at `path`, at any depth. With labels, each folder in it is a class. */
void read_folder(dataset *data, const data_request *request, const char *path);

/* Settles how an input's array reaches the model. `like` is its column in the training data. */
void fit_input(const dataset *data, data_column *column, const data_column *like);
/* Sets the column's row shape, if its values can be given that of the port without moving. */
bool fit_row(data_column *column);
/* Whether bytes go above 1, as those of flags and masks do not. */
bool looks_like_pixels(const hr_tensor *array);
/* Whether the port takes a tensor of this shape. */
bool port_accepts(const hr_port *port, int rank, const int64_t *dims);

size_t sample_count(const data_column *column);
/* The sample that an element of the column's array is part of. */
size_t sample_of(const data_column *column, size_t element);

hr_tensor *gather_pictures(const dataset *data, const data_column *column, const size_t *samples,
                           size_t count);

static inline bool has_labels(const dataset *data) {
    return data->column_count > data->input_count;
}

static inline size_t tensor_bytes(const hr_tensor *tensor) {
    return (size_t)hr_tensor_count(tensor) * hr_dtype_size(hr_tensor_dtype(tensor));
}

/* The number of elements under one index of the first axis. */
static inline size_t row_length(const hr_tensor *tensor) {
    size_t length = 1;
    for (int axis = 1; axis < hr_tensor_rank(tensor); axis++)
        length *= (size_t)hr_tensor_dims(tensor)[axis];
    return length;
}

#endif
