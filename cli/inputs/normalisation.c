#include "inputs/normalisation.h"

#include <stdatomic.h>

#include "inputs/sources.h"
#include "values.h"

static const normalisation unchanged = {1, {0, 0, 0}, {1, 1, 1}};
static const normalisation bytes_to_unit = {1.0 / UINT8_MAX, {0, 0, 0}, {1, 1, 1}};
static const normalisation imagenet_rgb = {
    1.0 / UINT8_MAX, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
static const normalisation imagenet_bgr = {
    1.0 / UINT8_MAX, {0.406, 0.456, 0.485}, {0.225, 0.224, 0.229}};

static void read_channel_values(const arguments *args, const char *name, int channels,
                                double *values) {
    const char *text = flag_value(args, name);
    int count = text ? parse_numbers(text, values, COLOURS) : 0;
    if (count > channels)
        fail("--%s has %d values, but the model takes a grey picture", name, count);
    if (count == 1) values[1] = values[2] = values[0];
}

/* `defaults` stand where a flag is not given. */
static normalisation apply_flags(const arguments *args, normalisation defaults, int channels) {
    defaults.scale = flag_number(args, "scale", defaults.scale);
    read_channel_values(args, "mean", channels, defaults.mean);
    read_channel_values(args, "std", channels, defaults.deviation);
    return defaults;
}

/* Means for pixels of 0 to 255 are as common as those for 0 to 1, and easily taken for them. */
static void check_mean_is_scaled(const arguments *args, const normalisation *levels) {
    static atomic_flag has_spoken = ATOMIC_FLAG_INIT; /* a batch is prepared on several threads */
    if (!flag_value(args, "scale") && levels->scale < 1 && levels->mean[0] > 1 &&
        !atomic_flag_test_and_set(&has_spoken))
        notice("--mean %g is above every pixel, as they are scaled to 0 to 1; --scale 1 keeps them",
               levels->mean[0]);
}

normalisation read_normalisation(const arguments *args, hr_dtype dtype, int channels) {
    normalisation defaults = unchanged;
    if (is_float(dtype)) defaults = bytes_to_unit;
    if (is_float(dtype) && flag_value(args, "preset"))
        defaults = flag_value(args, "bgr") ? imagenet_bgr : imagenet_rgb;
    normalisation levels = apply_flags(args, defaults, channels);
    check_mean_is_scaled(args, &levels);
    return levels;
}

bool asks_to_normalise(const arguments *args) {
    return flag_value(args, "scale") || flag_value(args, "mean") || flag_value(args, "std");
}

bool may_normalise(const hr_tensor *array, const hr_port *port, size_t input_count) {
    return is_float(input_dtype(port)) && (hr_tensor_dtype(array) == HR_U8 || input_count == 1);
}

/* How many values of one colour lie together, or 0 if the batch has no axis of colours. */
static size_t colour_run(const arguments *args, const hr_tensor *batch) {
    int rank = hr_tensor_rank(batch);
    const int64_t *dims = hr_tensor_dims(batch);
    if (rank < 2) return 0;
    if (dims[1] == COLOURS && !flag_value(args, "nhwc")) return (size_t)hr_tensor_strides(batch)[1];
    return dims[rank - 1] == COLOURS;
}

hr_tensor *normalise_array(const arguments *args, hr_tensor *batch, bool holds_pixels) {
    size_t count = (size_t)hr_tensor_count(batch), run = colour_run(args, batch);
    int channels = run ? COLOURS : 1;
    normalisation levels = holds_pixels ? read_normalisation(args, HR_F32, channels)
                                        : apply_flags(args, unchanged, channels);
    if (!run) run = count;

    bool has_bytes = hr_tensor_dtype(batch) == HR_U8;
    if (!has_bytes) batch = change_type(batch, HR_F32);
    hr_tensor *result;
    require(hr_tensor_create(HR_F32, hr_tensor_rank(batch), hr_tensor_dims(batch), &result));
    const uint8_t *bytes = hr_tensor_data(batch);
    const float *floats = hr_tensor_data(batch);
    float *values = hr_tensor_data(result);
    for (size_t first = 0, colour = 0; first < count;
         first += run, colour = (colour + 1) % COLOURS) {
        double mean = levels.mean[colour], deviation = levels.deviation[colour];
        for (size_t i = first; i < first + run; i++)
            values[i] =
                (float)(((has_bytes ? bytes[i] : floats[i]) * levels.scale - mean) / deviation);
    }
    hr_tensor_release(batch);
    return result;
}
