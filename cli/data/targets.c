/* Labels as people store them, brought to what the loss takes. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/parts.h"
#include "text.h"
#include "values.h"

enum { DEFAULT_IGNORED_LABEL = -100 };

/* The greatest whole number up to which a double has them all. */
static const double largest_label = 0x1p53;

static _Noreturn void reject_label(const data_column *column, size_t element, double value,
                                   const char *expected) {
    fail("sample %zu of %s has the label %.10g; expected %s", sample_of(column, element),
         column->origin, value, expected);
}

static void replace_array(data_column *column, hr_tensor *array) {
    hr_tensor_release(column->array);
    column->array = array;
}

/* `classes` is 0 if it is not known. */
static void check_class_numbers(const data_column *column, int64_t classes, double ignored) {
    double values[VALUE_CHUNK], limit = classes ? (double)classes : largest_label;
    for (size_t first = 0, size; (size = read_values(column->array, first, values, VALUE_CHUNK));
         first += size)
        for (size_t i = 0; i < size; i++) {
            if (values[i] == ignored ||
                (values[i] >= 0 && values[i] < limit && values[i] == floor(values[i])))
                continue;
            reject_label(column, first + i, values[i],
                         classes ? format_text("a class from 0 to %" PRId64
                                               " (see --classes and --ignore-label)",
                                               classes - 1)
                                 : "the number of a class");
        }
}

static void decode_one_hot(data_column *column) {
    column->array = change_type(column->array, HR_F32);
    int rank = hr_tensor_rank(column->array);
    size_t width = (size_t)hr_tensor_dims(column->array)[rank - 1];
    hr_tensor *decoded;
    require(hr_tensor_create(HR_I64, rank - 1, hr_tensor_dims(column->array), &decoded));
    const float *values = hr_tensor_data(column->array);
    int64_t *numbers = hr_tensor_data(decoded);
    for (size_t row = 0; row < (size_t)hr_tensor_count(decoded); row++) {
        size_t ones = 0, zeros = 0;
        for (size_t i = 0; i < width; i++) {
            zeros += values[row * width + i] == 0;
            if (values[row * width + i] == 1 && !ones++) numbers[row] = (int64_t)i;
        }
        if (ones != 1 || zeros != width - 1)
            fail("sample %zu of %s is not one-hot; cross_entropy takes one class for each, and "
                 "--loss binary_cross_entropy several",
                 sample_of(column, row * width), column->origin);
    }
    replace_array(column, decoded);
    notice("converted the one-hot labels of %s to class numbers", column->origin);
}

static void encode_one_hot(data_column *column, int64_t classes) {
    check_class_numbers(column, classes, NAN);
    column->array = change_type(column->array, HR_I64);
    int64_t count = hr_tensor_count(column->array);
    hr_tensor *encoded;
    require(hr_tensor_create(HR_F32, 2, (int64_t[]){count, classes}, &encoded));
    const int64_t *numbers = hr_tensor_data(column->array);
    float *values = hr_tensor_data(encoded);
    for (int64_t i = 0; i < count; i++) values[i * classes + numbers[i]] = 1;
    replace_array(column, encoded);
    notice("converted the class numbers of %s to one-hot labels", column->origin);
}

static void convert_labels(data_column *column, hr_dtype dtype) {
    hr_dtype found = hr_tensor_dtype(column->array);
    if (found != dtype)
        notice("converted the labels from %s to %s", hr_dtype_name(found), hr_dtype_name(dtype));
    column->array = change_type(column->array, dtype);
}

static void fit_class_numbers(data_column *column, int64_t classes, double ignored) {
    int rank = hr_tensor_rank(column->array), wanted_rank = hr_port_rank(column->port);
    int64_t last = hr_tensor_dims(column->array)[rank - 1];
    bool has_extra_axis =
        wanted_rank < 0 ? last == classes : rank > wanted_rank && !fit_row(column);
    if (rank > 1 && last > 1 && has_extra_axis) decode_one_hot(column);
    check_class_numbers(column, classes, ignored);
    convert_labels(column, HR_I64);
}

static void fit_values(data_column *column, bool are_probabilities) {
    int64_t width = hr_port_rank(column->port) == 2 ? hr_port_dim(column->port, 1) : -1;
    if (width > 1 && row_length(column->array) == 1) encode_one_hot(column, width);
    bool are_pictures = hr_tensor_rank(column->array) > 2 && looks_like_pixels(column->array);
    if (are_pictures) notice("the bytes of %s are divided by 255, as pictures are", column->origin);
    convert_labels(column, HR_F32);
    float *values = hr_tensor_data(column->array);
    for (size_t i = 0, count = (size_t)hr_tensor_count(column->array); i < count; i++) {
        if (are_pictures) values[i] /= UINT8_MAX;
        if (are_probabilities ? !(values[i] >= 0 && values[i] <= 1) : !isfinite(values[i]))
            reject_label(column, i, values[i],
                         are_probabilities ? "a number from 0 to 1" : "a finite number");
    }
}

void fit_labels(dataset *data, const hr_trainer *trainer) {
    for (size_t i = 0; i < data->column_count; i++)
        data->columns[i].port = hr_trainer_input(trainer, i);
    if (!has_labels(data)) return;
    data_column *column = &data->columns[data->input_count];
    if (column->kind != COLUMN_ROWS)
        fail("%s is one number; expected a label for each sample", column->origin);
    json_t *description = describe_trainer(trainer);
    if (hr_port_dtype(column->port) == HR_I64)
        fit_class_numbers(column, (int64_t)number_at(description, "classes"),
                          flag_number(data->args, "ignore-label", DEFAULT_IGNORED_LABEL));
    else
        fit_values(column, strcmp(text_at(description, "loss"), "binary_cross_entropy") == 0);
    if (!fit_row(column))
        fail("%s takes labels of %s, but %s is %s", text_at(description, "loss"),
             show_port(column->port), column->origin, show_tensor(column->array));
    json_decref(description);
}
