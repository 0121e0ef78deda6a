/* Arrays as people store them, brought to the shape and the type that an input takes. */
#include "set/dataset.h"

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

bool hrd_port_accepts(const hr_port *port, int rank, const int64_t *dims) {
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

/* An image for a flat input, or flat data for an input of fixed sizes. */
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

bool hrd_fit_row(data_column *column) {
    input_shape given = stored_row(column->array), row = {hr_port_rank(column->target.port) - 1};
    column->row = given;
    if (sizes_fit(column->target.port, 1, given.rank, given.dims)) return true;
    if (row.rank < 0 || !(fit_by_ones(column->target.port, &given, &row) ||
                          fit_by_length(column->target.port, column->array, &row)))
        return false;
    column->row = row;
    return true;
}

static const int to_channels_first[] = {0, 3, 1, 2}, to_channels_last[] = {0, 2, 3, 1};

/* The order of axes that brings the channels to where the port has them, or NULL. */
static const int *find_channel_order(const data_column *column) {
    if (hr_tensor_rank(column->array) != 4) return NULL;
    const int64_t *dims = hr_tensor_dims(column->array);
    const int *order = dims[3] < dims[1] ? to_channels_first : to_channels_last;
    int64_t moved[] = {dims[order[1]], dims[order[2]], dims[order[3]]};
    return sizes_fit(column->target.port, 1, 3, moved) ? order : NULL;
}

static hr_status move_channels(const hr_dataset *data, data_column *column, const int order[4]) {
    int64_t dims[4], strides[4];
    for (int axis = 0; axis < 4; axis++) {
        dims[axis] = hr_tensor_dims(column->array)[order[axis]];
        strides[axis] = hr_tensor_strides(column->array)[order[axis]];
    }
    hr_dtype dtype = hr_tensor_dtype(column->array);
    hr_tensor *view, *copy;
    TRY(hr_tensor_wrap_strided(dtype, 4, dims, strides, hr_tensor_data(column->array), NULL, NULL,
                               &view));
    hr_status status = hr_tensor_convert(view, dtype, HR_ROW_MAJOR, &copy);
    hr_tensor_release(view);
    TRY(status);
    hrd_replace(&column->array, copy);
    column->row = stored_row(copy);
    hrd_notice(&data->options, "moved the channels of %s %s", column->origin,
               order == to_channels_first ? "first" : "last");
    return HR_OK;
}

/* Bytes that are grey or colour images can go the way of image files, and be resized. */
static bool fit_as_images(const hr_dataset *data, data_column *column) {
    const hr_tensor *array = column->array;
    if (hr_tensor_dtype(array) != HR_U8 || column->sequences ||
        !hrd_find_pixel_layout(hr_tensor_rank(array) - 1, hr_tensor_dims(array) + 1,
                               &column->pixels))
        return false;
    column->kind = COLUMN_PIXELS;
    hrd_notice(&data->options, "%s is taken as images, and prepared for %s", column->origin,
               hrd_show_port(column->target.port).text);
    return true;
}

/* For an input of rows of any length. */
static bool fit_by_flattening(const hr_dataset *data, data_column *column) {
    if (hr_port_rank(column->target.port) != 2 || hr_port_dim(column->target.port, 1) >= 0)
        return false;
    column->row = (input_shape){1, {(int64_t)row_length(column->array)}};
    hrd_notice(&data->options, "flattened each sample of %s", column->origin);
    return true;
}

/* A model that does not say where its channels are has them first, as it does for image files. */
static bool has_misplaced_channels(const data_column *column) {
    const int64_t *dims = hr_tensor_dims(column->array);
    return hr_tensor_rank(column->array) == 4 && dims[3] == COLOURS && dims[1] > COLOURS &&
           hr_port_dim(column->target.port, 3) < 0 && !column->target.how.is_nhwc;
}

static hr_status fit_shape(const hr_dataset *data, data_column *column) {
    const hr_port *port = column->target.port;
    const char *option = hrd_image_option(&column->target.how);
    bool augments = data->options.augmentation.changes && hrd_looks_like_pixels(column->array);
    if ((option || augments) && fit_as_images(data, column)) return HR_OK;
    if (option && data->inputs.count == 1 && hr_tensor_dtype(column->array) != HR_U8)
        hrd_notice_unused_option(&data->options, option, column->origin);
    const int *order = find_channel_order(column);
    if (order && has_misplaced_channels(column)) return move_channels(data, column, order);
    if (hrd_fit_row(column)) {
        if (column->row.rank != hr_tensor_rank(column->array) - 1)
            hrd_notice(&data->options, "reshaped %s from %s to fit %s", column->origin,
                       hrd_show_tensor(column->array).text, hrd_show_port(port).text);
        return HR_OK;
    }
    if (!data->trainer_facts && !column->sequences &&
        hrd_port_accepts(port, column->row.rank, column->row.dims)) {
        column->kind = COLUMN_STACK;
        return HR_OK;
    }
    if (fit_by_flattening(data, column)) return HR_OK;
    if (order) return move_channels(data, column, order);
    if (fit_as_images(data, column)) return HR_OK;
    return hrd_reject("input '%s' takes %s, but %s is %s, whose first axis counts the samples",
                      hr_port_name(port), hrd_show_port(port).text, column->origin,
                      hrd_show_tensor(column->array).text);
}

hr_status hrd_fit_input(const hr_dataset *data, data_column *column, const data_column *like) {
    input_target *target = &column->target;
    TRY(hrd_settle_preparation(&data->options, data->stored, target->port, column->array,
                               &target->how, &target->trained_on));
    target->shape = declared_shape(target->port);
    if (target->shape.rank == 3) target->shape.dims[0] = 1; /* the batch, and never the colours */
    if (column->kind == COLUMN_ROWS) TRY(fit_shape(data, column));
    bool follows = like && like->kind == column->kind && column->array &&
                   hr_tensor_dtype(like->array) == hr_tensor_dtype(column->array);
    if (!holds_images(column) && column->kind != COLUMN_SHARED &&
        (follows ? like->is_normalised
                 : may_normalise(column->array, target, data->inputs.count))) {
        column->holds_pixels =
            follows ? like->holds_pixels
                    : target->trained_on == SAMPLES_PIXELS || hrd_looks_like_pixels(column->array);
        column->is_normalised = column->holds_pixels || asks_to_normalise(&target->how);
    }
    if (!like && (holds_images(column) || column->holds_pixels))
        hrd_check_mean_is_scaled(&data->options, target);
    if (column->holds_pixels && !target->how.scale_count)
        hrd_notice(&data->options,
                   "the bytes of %s are divided by 255, as images are; --scale 1 keeps them",
                   column->origin);
    if (holds_images(column) || column->holds_pixels) return HR_OK;
    return hrd_convert_array(&column->array, target->port, column->origin, &data->options);
}
