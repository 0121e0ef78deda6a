#include "inputs/normalisation.h"

#include "inputs/sources.h"
#include "values.h"

static void read_channel_values(const arguments *args, const char *name, int channels,
                                double *values) {
    const char *text = flag_value(args, name);
    int count = text ? parse_numbers(text, values, COLOURS) : 0;
    if (count > channels)
        fail("--%s has %d values, but the model takes a grey picture", name, count);
    if (count == 1) values[1] = values[2] = values[0];
}

normalisation read_normalisation(const arguments *args, hr_dtype dtype, int channels) {
    static const normalisation plain = {1, {0, 0, 0}, {1, 1, 1}};
    static const normalisation imagenet_rgb = {1, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
    static const normalisation imagenet_bgr = {1, {0.406, 0.456, 0.485}, {0.225, 0.224, 0.229}};
    normalisation chosen = plain;
    if (flag_value(args, "preset") && is_float(dtype))
        chosen = flag_value(args, "bgr") ? imagenet_bgr : imagenet_rgb;
    chosen.scale = flag_number(args, "scale", is_float(dtype) ? 1.0 / UINT8_MAX : 1);
    read_channel_values(args, "mean", channels, chosen.mean);
    read_channel_values(args, "std", channels, chosen.deviation);
    return chosen;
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
    normalisation levels = read_normalisation(args, HR_F32, run ? COLOURS : 1);
    if (!holds_pixels) levels.scale = flag_number(args, "scale", 1);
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
