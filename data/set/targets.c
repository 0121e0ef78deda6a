/* Labels as people store them, brought to what the loss takes. */
#include <inttypes.h>
#include <math.h>

#include "set/dataset.h"

/* The greatest whole number up to which a double has them all. */
static const double largest_label = 0x1p53;

static hr_status reject_label(const data_column *column, size_t element, double value,
                              const char *expected) {
    return hrd_reject("sample %zu of %s has the label %.10g; expected %s",
                      hrd_sample_of(column, element), column->origin, value, expected);
}

/* `classes` is 0 if it is not known. */
static hr_status check_class_numbers(const data_column *column, double lowest, int64_t classes,
                                     double ignored) {
    double values[VALUE_CHUNK], limit = classes ? (double)classes : largest_label;
    hrd_shown expected = {""};
    if (classes)
        hrd_append(&expected, "a class from 0 to %" PRId64 " (see --classes and --ignore-label)",
                   classes - 1);
    for (size_t first = 0, size; first < (size_t)hr_tensor_count(column->array); first += size) {
        TRY(hrd_read_values(column->array, first, values, VALUE_CHUNK, &size));
        for (size_t i = 0; i < size; i++)
            if (values[i] != ignored &&
                !(values[i] >= lowest && values[i] < limit && values[i] == floor(values[i])))
                return reject_label(column, first + i, values[i],
                                    classes ? expected.text : "the number of a class");
    }
    return HR_OK;
}

static hr_status decode_one_hot(const hr_dataset *data, data_column *column) {
    TRY(hrd_change_type(&column->array, HR_F32));
    int rank = hr_tensor_rank(column->array);
    size_t width = (size_t)hr_tensor_dims(column->array)[rank - 1];
    hr_tensor *decoded;
    TRY(hr_tensor_create(HR_I64, rank - 1, hr_tensor_dims(column->array), &decoded));
    const float *values = hr_tensor_data(column->array);
    int64_t *numbers = hr_tensor_data(decoded);
    for (size_t row = 0; row < (size_t)hr_tensor_count(decoded); row++) {
        size_t ones = 0, zeros = 0;
        for (size_t i = 0; i < width; i++) {
            zeros += values[row * width + i] == 0;
            if (values[row * width + i] == 1 && !ones++) numbers[row] = (int64_t)i;
        }
        if (ones == 1 && zeros == width - 1) continue;
        hr_tensor_release(decoded);
        return hrd_reject("sample %zu of %s is not one-hot; cross_entropy takes one class for "
                          "each, --loss soft_cross_entropy probabilities, and --loss "
                          "binary_cross_entropy several classes",
                          hrd_sample_of(column, row * width), column->origin);
    }
    hrd_replace(&column->array, decoded);
    hrd_notice(&data->options, "converted the one-hot labels of %s to class numbers",
               column->origin);
    return HR_OK;
}

static hr_status encode_one_hot(const hr_dataset *data, data_column *column, int64_t classes) {
    TRY(check_class_numbers(column, 0, classes, NAN));
    TRY(hrd_change_type(&column->array, HR_I64));
    int64_t count = hr_tensor_count(column->array);
    hr_tensor *encoded;
    TRY(hr_tensor_create(HR_F32, 2, (int64_t[]){count, classes}, &encoded));
    const int64_t *numbers = hr_tensor_data(column->array);
    float *values = hr_tensor_data(encoded);
    for (int64_t i = 0; i < count; i++) values[i * classes + numbers[i]] = 1;
    hrd_replace(&column->array, encoded);
    hrd_notice(&data->options, "converted the class numbers of %s to one-hot labels",
               column->origin);
    return HR_OK;
}

static hr_status convert_labels(const hr_dataset *data, data_column *column, hr_dtype dtype) {
    hr_dtype found = hr_tensor_dtype(column->array);
    if (found != dtype && !data->classes.names.count)
        hrd_notice(&data->options, "converted the labels from %s to %s", hr_dtype_name(found),
                   hr_dtype_name(dtype));
    return hrd_change_type(&column->array, dtype);
}

static hr_status fit_class_numbers(const hr_dataset *data, data_column *column) {
    int64_t classes = json_integer_value(json_object_get(data->trainer_facts, "classes"));
    int rank = hr_tensor_rank(column->array), wanted_rank = hr_port_rank(column->target.port);
    int64_t last = hr_tensor_dims(column->array)[rank - 1];
    bool is_ctc = has_loss(data, "ctc"); /* whose labels are padded with any negative number */
    bool has_extra_axis =
        wanted_rank < 0 ? last == classes : rank > wanted_rank && !hrd_fit_row(column);
    if (rank > 1 && last > 1 && has_extra_axis && !is_ctc && !has_loss(data, "next_token"))
        TRY(decode_one_hot(data, column));
    TRY(check_class_numbers(column, is_ctc ? -largest_label : 0, classes,
                            data->options.ignored_label));
    return convert_labels(data, column, HR_I64);
}

static hr_status fit_values(const hr_dataset *data, data_column *column) {
    const hr_port *port = column->target.port;
    int64_t width = hr_port_rank(port) == 2 ? hr_port_dim(port, 1) : -1;
    if (width > 1 && row_length(column->array) == 1) TRY(encode_one_hot(data, column, width));
    bool are_images = hr_tensor_rank(column->array) > 2 && hrd_looks_like_pixels(column->array);
    if (are_images)
        hrd_notice(&data->options, "the bytes of %s are divided by 255, as images are",
                   column->origin);
    TRY(convert_labels(data, column, HR_F32));
    bool are_probabilities = !has_loss(data, "mse");
    float *values = hr_tensor_data(column->array);
    for (size_t i = 0, count = (size_t)hr_tensor_count(column->array); i < count; i++) {
        if (are_images) values[i] /= UINT8_MAX;
        if (are_probabilities ? !(values[i] >= 0 && values[i] <= 1) : !isfinite(values[i]))
            return reject_label(column, i, values[i],
                                are_probabilities ? "a number from 0 to 1" : "a finite number");
    }
    return HR_OK;
}

hr_status hrd_fit_labels(hr_dataset *data) {
    data_column *column = labels_of(data);
    const hr_port *port = column->target.port;
    if (column->kind != COLUMN_ROWS)
        return hrd_reject("%s is one number; expected a label for each sample", column->origin);
    TRY(hr_port_dtype(port) == HR_I64 ? fit_class_numbers(data, column) : fit_values(data, column));
    if (hrd_fit_row(column)) return HR_OK;
    return hrd_reject("%s takes labels of %s, but %s is %s",
                      json_string_value(json_object_get(data->trainer_facts, "loss")),
                      hrd_show_port(port).text, column->origin,
                      hrd_show_tensor(column->array).text);
}
