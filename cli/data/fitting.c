/* Arrays as people store them, brought to the shape and the type that an input takes. */
#include <stdlib.h>
#include <string.h>

#include "data/parts.h"
#include "inputs/normalisation.h"
#include "text.h"
#include "values.h"

/* Whether the port's sizes from axis `first` on allow `dims`. */
static bool sizes_fit(const hr_port *port, int first, int rank, const int64_t *dims) {
    if (hr_port_rank(port) < 0) return true;
    bool fits = hr_port_rank(port) == first + rank;
    for (int axis = 0; fits && axis < rank; axis++) {
        int64_t size = hr_port_dim(port, first + axis);
        fits = size < 0 || size == dims[axis];
    }
    return fits;
}

bool port_accepts(const hr_port *port, int rank, const int64_t *dims) {
    return sizes_fit(port, 0, rank, dims);
}

/* Adds and drops axes of size 1. Sizes are placed from the last, so that [H, W] meets [?, H, W]. */
static bool fit_by_ones(const hr_port *port, const input_shape *given, input_shape *row) {
    int next = given->rank;
    for (int axis = row->rank; axis-- > 0;) {
        while (next && given->dims[next - 1] == 1) next--;
        bool stays_one = !next || hr_port_dim(port, axis + 1) == 1;
        row->dims[axis] = stays_one ? 1 : given->dims[--next];
    }
    while (next && given->dims[next - 1] == 1) next--;
    return !next && sizes_fit(port, 1, row->rank, row->dims);
}

/* A picture for a flat input, or flat data for an input of fixed sizes. */
static bool fit_by_length(const hr_port *port, const hr_tensor *array, input_shape *row) {
    if (row->rank != 1 && hr_tensor_rank(array) != 2) return false;
    double length = 1;
    for (int axis = 0; axis < row->rank; axis++) {
        row->dims[axis] = hr_port_dim(port, axis + 1);
        if (row->dims[axis] < 0) return false;
        length *= (double)row->dims[axis];
    }
    return length == (double)row_length(array);
}

static input_shape stored_row(const hr_tensor *array) {
    input_shape row = {hr_tensor_rank(array) - 1};
    memcpy(row.dims, hr_tensor_dims(array) + 1, (size_t)row.rank * sizeof(int64_t));
    return row;
}

bool fit_row(data_column *column) {
    input_shape given = stored_row(column->array), row = {hr_port_rank(column->port) - 1};
    column->row = given;
    if (sizes_fit(column->port, 1, given.rank, given.dims)) return true;
    if (row.rank < 0 || !(fit_by_ones(column->port, &given, &row) ||
                          fit_by_length(column->port, column->array, &row)))
        return false;
    column->row = row;
    return true;
}

/* Copies an array of rank 4 with its axes in another order. */
static void transpose(data_column *column, const int order[4]) {
    int64_t dims[4], strides[4];
    for (int axis = 0; axis < 4; axis++) {
        dims[axis] = hr_tensor_dims(column->array)[order[axis]];
        strides[axis] = hr_tensor_strides(column->array)[order[axis]];
    }
    hr_dtype dtype = hr_tensor_dtype(column->array);
    hr_tensor *view, *copy;
    require(hr_tensor_wrap_strided(dtype, 4, dims, strides, hr_tensor_data(column->array), NULL,
                                   NULL, &view));
    require(hr_tensor_convert(view, dtype, HR_ROW_MAJOR, &copy));
    hr_tensor_release(view);
    hr_tensor_release(column->array);
    column->array = copy;
}

static const int to_channels_first[] = {0, 3, 1, 2}, to_channels_last[] = {0, 2, 3, 1};

static bool fit_by_moving_channels(data_column *column) {
    if (hr_tensor_rank(column->array) != 4) return false;
    const int64_t *dims = hr_tensor_dims(column->array);
    bool are_last = dims[3] < dims[1];
    const int *order = are_last ? to_channels_first : to_channels_last;
    if (!sizes_fit(column->port, 1, 3, (int64_t[]){dims[order[1]], dims[order[2]], dims[order[3]]}))
        return false;
    transpose(column, order);
    notice("moved the channels of %s %s", column->origin, are_last ? "first" : "last");
    return fit_row(column);
}

/* Bytes that are grey or colour pictures can go the way of picture files, and be resized. */
static bool fit_as_pictures(data_column *column) {
    int rank = hr_tensor_rank(column->array);
    const int64_t *dims = hr_tensor_dims(column->array);
    if (hr_tensor_dtype(column->array) != HR_U8 || column->sequences || !row_length(column->array))
        return false;
    if (rank != 3 && !(rank == 4 && (is_channel_count(dims[1]) || is_channel_count(dims[3]))))
        return false;
    if (rank == 4 && !is_channel_count(dims[3])) transpose(column, to_channels_last);
    column->kind = COLUMN_PIXELS;
    column->row = stored_row(column->array);
    if (rank == 3) column->row.dims[column->row.rank++] = 1;
    check_picture_size(column->origin, column->row.dims[0], column->row.dims[1]);
    char *type = show_port(column->port);
    notice("%s is taken as pictures, and prepared for %s", column->origin, type);
    free(type);
    return true;
}

/* For an input of rows of any length. */
static bool fit_by_flattening(data_column *column) {
    if (hr_port_rank(column->port) != 2 || hr_port_dim(column->port, 1) >= 0) return false;
    column->row = (input_shape){1, {(int64_t)row_length(column->array)}};
    notice("flattened each sample of %s", column->origin);
    return true;
}

/* A model that does not say where its channels are has them first, as it does for picture files. */
static bool has_misplaced_channels(const arguments *args, const data_column *column) {
    const int64_t *dims = hr_tensor_dims(column->array);
    return hr_tensor_rank(column->array) == 4 && dims[3] == COLOURS && dims[1] > COLOURS &&
           hr_port_dim(column->port, 3) < 0 && !flag_value(args, "nhwc");
}

static void fit_shape(const dataset *data, data_column *column) {
    const char *flag = flag_for_pictures(data->args);
    if (flag && fit_as_pictures(column)) return;
    if (flag && data->input_count == 1 && hr_tensor_dtype(column->array) != HR_U8)
        notice_unused_flag(flag, column->origin);
    if (has_misplaced_channels(data->args, column) && fit_by_moving_channels(column)) return;
    char *given = show_tensor(column->array), *wanted = show_port(column->port);
    int rank = hr_tensor_rank(column->array);
    if (fit_row(column)) {
        if (column->row.rank != rank - 1)
            notice("reshaped %s from %s to fit %s", column->origin, given, wanted);
    } else if (data->is_for_calibration && !column->sequences &&
               port_accepts(column->port, column->row.rank, column->row.dims)) {
        column->kind = COLUMN_STACK;
    } else if (!fit_by_flattening(column) && !fit_by_moving_channels(column) &&
               !fit_as_pictures(column)) {
        fail("input '%s' takes %s, but %s is %s, whose first axis counts the samples",
             hr_port_name(column->port), wanted, column->origin, given);
    }
    free(given);
    free(wanted);
}

bool looks_like_pixels(const hr_tensor *array) {
    if (hr_tensor_dtype(array) != HR_U8) return false;
    const uint8_t *bytes = hr_tensor_data(array);
    for (size_t i = 0, count = tensor_bytes(array); i < count; i++)
        if (bytes[i] > 1) return true;
    return false;
}

void fit_input(const dataset *data, data_column *column, const data_column *like) {
    if (column->kind == COLUMN_ROWS) fit_shape(data, column);
    if (column->kind == COLUMN_PIXELS) return;
    if (column->kind != COLUMN_SHARED &&
        may_normalise(column->array, column->port, data->input_count)) {
        bool follows = like && like->kind == column->kind &&
                       hr_tensor_dtype(like->array) == hr_tensor_dtype(column->array);
        column->holds_pixels = follows ? like->holds_pixels : looks_like_pixels(column->array);
        column->is_normalised = column->holds_pixels || asks_to_normalise(data->args);
    }
    if (column->holds_pixels && !flag_value(data->args, "scale"))
        notice("the bytes of %s are divided by 255, as pictures are; --scale 1 keeps them",
               column->origin);
    if (!column->holds_pixels)
        column->array = convert_array(column->array, column->port, column->origin);
}
