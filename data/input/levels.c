/* Scaling, normalising and converting values. */
#include "input/input.h"

static const normalisation unchanged = {1, {0, 0, 0}, {1, 1, 1}};
static const normalisation bytes_to_unit = {1.0 / UINT8_MAX, {0, 0, 0}, {1, 1, 1}};
static const normalisation imagenet_rgb = {
    1.0 / UINT8_MAX, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
static const normalisation imagenet_bgr = {
    1.0 / UINT8_MAX, {0.406, 0.456, 0.485}, {0.225, 0.224, 0.229}};

hr_status hrd_normalisation_of(const preparation *how, bool scales_pixels, int channels,
                               normalisation *out_levels) {
    if (how->mean_count > channels || how->deviation_count > channels)
        return hrd_reject("--%s has %d values, but the model takes a grey image",
                          how->mean_count > channels ? "mean" : "std", COLOURS);
    *out_levels = scales_pixels ? bytes_to_unit : unchanged;
    if (scales_pixels && how->has_preset) *out_levels = how->is_bgr ? imagenet_bgr : imagenet_rgb;
    if (how->scale_count) out_levels->scale = how->scale;
    if (how->mean_count) memcpy(out_levels->mean, how->mean, sizeof how->mean);
    if (how->deviation_count) memcpy(out_levels->deviation, how->deviation, sizeof how->deviation);
    return HR_OK;
}

void hrd_check_mean_is_scaled(const hr_data_options *options, const input_target *target) {
    const preparation *how = &target->how;
    if (is_float(input_dtype(target->port)) && !how->scale_count && how->mean[0] > 1)
        hrd_notice(options,
                   "--mean %g is above every pixel, as they are scaled to 0 to 1; --scale 1 keeps "
                   "them",
                   how->mean[0]);
}

bool hrd_looks_like_pixels(const hr_tensor *array) {
    if (hr_tensor_dtype(array) != HR_U8) return false;
    const uint8_t *bytes = hr_tensor_data(array);
    for (size_t i = 0, count = tensor_bytes(array); i < count; i++)
        if (bytes[i] > 1) return true;
    return false;
}

/* How many values of one colour lie together, or 0 if the batch has no axis of colours. */
static size_t colour_run(const preparation *how, const hr_tensor *batch) {
    int rank = hr_tensor_rank(batch);
    const int64_t *dims = hr_tensor_dims(batch);
    if (rank < 2) return 0;
    if (dims[1] == COLOURS && !how->is_nhwc) return row_length(batch) / COLOURS;
    return dims[rank - 1] == COLOURS;
}

hr_status hrd_normalise_array(hr_tensor **tensor, const preparation *how, bool holds_pixels) {
    size_t count = (size_t)hr_tensor_count(*tensor), run = colour_run(how, *tensor);
    normalisation levels;
    TRY(hrd_normalisation_of(how, holds_pixels, run ? COLOURS : 1, &levels));
    if (!run) run = count;

    bool has_bytes = hr_tensor_dtype(*tensor) == HR_U8;
    if (!has_bytes) TRY(hrd_change_type(tensor, HR_F32));
    hr_tensor *result;
    TRY(hr_tensor_create(HR_F32, hr_tensor_rank(*tensor), hr_tensor_dims(*tensor), &result));
    const uint8_t *bytes = hr_tensor_data(*tensor);
    const float *floats = hr_tensor_data(*tensor);
    float *values = hr_tensor_data(result);
    for (size_t first = 0, colour = 0; first < count;
         first += run, colour = (colour + 1) % COLOURS) {
        double mean = levels.mean[colour], deviation = levels.deviation[colour];
        for (size_t i = first; i < first + run; i++)
            values[i] =
                (float)(((has_bytes ? bytes[i] : floats[i]) * levels.scale - mean) / deviation);
    }
    hrd_replace(tensor, result);
    return HR_OK;
}

hr_status hrd_convert_array(hr_tensor **tensor, const hr_port *port, const char *origin,
                            const hr_data_options *options) {
    hr_dtype found = hr_tensor_dtype(*tensor);
    hr_dtype wanted = hr_port_dtype(port) || found == HR_F64 ? input_dtype(port) : found;
    TRY(hrd_convert_input(tensor, wanted, port, origin));
    if (wanted != found)
        hrd_notice(options, "converted input '%s' from %s to %s", hr_port_name(port),
                   hr_dtype_name(found), hr_dtype_name(wanted));
    return HR_OK;
}

void hrd_notice_unused_option(const hr_data_options *options, const char *name,
                              const char *origin) {
    hrd_notice(options,
               "--%s is for images, as files or as arrays of bytes, and leaves %s as it is", name,
               origin);
}
