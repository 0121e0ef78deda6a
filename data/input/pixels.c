/* An image brought to the size, arrangement and values that an input takes. */
#include <inttypes.h>
#include <math.h>

#include "input/input.h"

enum { IMAGENET_CROP = 224, IMAGENET_RESIZE = 256 };

/* How the model wants its image. */
typedef struct arrangement {
    extent size;
    int channels;
    bool is_channels_last;
} arrangement;

bool hrd_find_pixel_layout(int rank, const int64_t *dims, pixel_layout *out_layout) {
    if (rank != 2 && rank != 3) return false;
    bool is_planar = rank == 3 && !is_channel_count(dims[2]);
    int64_t height = dims[is_planar], width = dims[is_planar + 1];
    int64_t channels = rank == 2 ? 1 : dims[is_planar ? 0 : 2];
    if (!is_channel_count(channels) || !height || !width ||
        (double)height * (double)width > MAX_IMAGE_PIXELS)
        return false;
    *out_layout = (pixel_layout){(int)height, (int)width, (int)channels, is_planar};
    return true;
}

hr_status hrd_copy_pixels(const hr_tensor *array, pixel_layout layout, size_t index,
                          hrd_image *image) {
    TRY(hrd_create_image(layout.height, layout.width, layout.channels, false, image));
    size_t pixels = (size_t)layout.height * (size_t)layout.width;
    size_t channels = (size_t)layout.channels;
    const uint8_t *bytes = (const uint8_t *)hr_tensor_data(array) + index * pixels * channels;
    uint8_t *samples = image->samples;
    if (!layout.is_planar) memcpy(samples, bytes, pixels * channels);
    for (size_t channel = 0; layout.is_planar && channel < channels; channel++)
        for (size_t i = 0; i < pixels; i++) samples[i * channels + channel] = *bytes++;
    return HR_OK;
}

/* A row of known length is a square image, as MNIST's 784 is. */
static bool arrange_as_row(int64_t length, arrangement *wanted) {
    for (int channels = 1; channels <= COLOURS && length > 0; channels += COLOURS - 1) {
        int64_t side = llround(sqrt((double)length / channels));
        if (side > MAX_IMAGE_PIXELS || side * side * channels != length) continue;
        wanted->size = (extent){side, side};
        wanted->channels = channels;
        return true;
    }
    return false;
}

/* Rank 4 is NCHW or NHWC; rank 3 is CHW, HWC, or NHW in grey; rank 2 is the image as one row. */
static hr_status arrange(const input_target *target, const char *origin, arrangement *wanted) {
    int rank = target->shape.rank;
    *wanted = (arrangement){{-1, -1}, target->how.is_grey ? 1 : COLOURS, target->how.is_nhwc};
    if (rank < 0 || (rank == 2 && arrange_as_row(target->shape.dims[1], wanted))) return HR_OK;
    if (rank == 3 || rank == 4) {
        const int64_t *dims = target->shape.dims + rank - 3;
        wanted->is_channels_last |= is_channel_count(dims[2]) && !is_channel_count(dims[0]);
        wanted->size =
            wanted->is_channels_last ? (extent){dims[0], dims[1]} : (extent){dims[1], dims[2]};
        int64_t channels = dims[wanted->is_channels_last ? 2 : 0];
        if (channels < 0 && rank == 3 && !wanted->is_channels_last) channels = 1;
        if (channels >= 0) wanted->channels = is_channel_count(channels) ? (int)channels : 0;
        if (wanted->channels) return HR_OK;
    }
    return hrd_reject("input '%s' takes %s, which the image %s cannot be: expected a height, a "
                      "width and 1 or 3 channels",
                      hr_port_name(target->port), hrd_show_port(target->port).text, origin);
}

/* The smallest size with the image's proportions that covers `least`. */
static extent cover(const hrd_image *image, extent least) {
    int64_t width = least.height * image->width / image->height,
            height = least.width * image->height / image->width;
    if (least.height * image->width >= least.width * image->height)
        return (extent){least.height, width ? width : 1};
    return (extent){height ? height : 1, least.width};
}

static extent or_else(extent size, extent fallback) {
    return (extent){size.height > 0 ? size.height : fallback.height,
                    size.width > 0 ? size.width : fallback.width};
}

/* The size to resize to, and that of the centre which is then kept. */
typedef struct geometry {
    extent size, crop;
    bool is_unasked; /* no option gave the size */
} geometry;

static geometry choose_geometry(const hrd_image *image, const preparation *how, extent wanted) {
    extent crop =
        how->has_preset ? or_else(wanted, (extent){IMAGENET_CROP, IMAGENET_CROP}) : wanted;
    if (how->crop_count) crop = how->crop;
    geometry chosen = {how->resize_count ? how->resize : (extent){image->height, image->width}};
    if (how->resize_count == 1) {
        chosen.size = cover(image, chosen.size);
    } else if (!how->resize_count && how->has_preset) {
        chosen.size = cover(image, (extent){crop.height * IMAGENET_RESIZE / IMAGENET_CROP,
                                            crop.width * IMAGENET_RESIZE / IMAGENET_CROP});
    } else if (!how->resize_count && !how->crop_count && (wanted.height > 0 || wanted.width > 0)) {
        chosen.size = or_else(wanted, cover(image, wanted));
        chosen.is_unasked = true;
    }
    bool keeps_all = how->resize_count == 2 && !how->crop_count && !how->has_preset;
    chosen.crop = keeps_all ? chosen.size : or_else(crop, chosen.size);
    return chosen;
}

static hr_status resize_and_crop(hrd_image *image, const char *origin, geometry chosen,
                                 bool is_bicubic) {
    extent size = chosen.size, crop = chosen.crop;
    TRY(hrd_check_image_size(origin, size.height, size.width));
    if (crop.height > size.height || crop.width > size.width)
        return hrd_reject("%s: cannot crop %" PRId64 "x%" PRId64 " from %" PRId64 "x%" PRId64
                          "; give a larger --resize or a smaller --crop",
                          origin, crop.height, crop.width, size.height, size.width);
    TRY(hrd_resize_image(image, (int)size.height, (int)size.width, is_bicubic));
    /* Halves round to even, as in torchvision. */
    hrd_crop_image(image, (int)rint((double)(size.height - crop.height) / 2),
                   (int)rint((double)(size.width - crop.width) / 2), (int)crop.height,
                   (int)crop.width);
    return HR_OK;
}

static hr_status create_tensor(const hrd_image *image, const arrangement *wanted, int rank,
                               hr_tensor **out_tensor) {
    int64_t height = image->height, width = image->width;
    int64_t planar[] = {1, wanted->channels, height, width},
            interleaved[] = {1, height, width, wanted->channels};
    int64_t row[] = {1, height * width * wanted->channels};
    const int64_t *dims =
        rank == 2 ? row : (wanted->is_channels_last ? interleaved : planar) + (rank == 3);
    return hr_tensor_create(HR_F32, rank < 0 ? 4 : rank, dims, out_tensor);
}

static float level_of(int sample, const normalisation *levels, int channel, bool is_whole) {
    double value = (sample * levels->scale - levels->mean[channel]) / levels->deviation[channel];
    return (float)(is_whole ? rint(value) : value);
}

static hr_status write_values(float *values, const hrd_image *image, const arrangement *wanted,
                              const input_target *target) {
    bool is_whole = !is_float(input_dtype(target->port));
    normalisation levels;
    TRY(hrd_normalisation_of(&target->how, !is_whole, wanted->channels, &levels));
    levels.scale = levels.scale * UINT8_MAX / brightest_sample(image);
    size_t pixels = (size_t)image->height * (size_t)image->width;
    size_t step = wanted->is_channels_last ? (size_t)wanted->channels : 1;
    for (int channel = 0; channel < wanted->channels; channel++) {
        float of_byte[UINT8_MAX + 1];
        for (int i = 0; i <= UINT8_MAX; i++) of_byte[i] = level_of(i, &levels, channel, is_whole);
        size_t source =
            (size_t)((target->how.is_bgr ? COLOURS - 1 - channel : channel) % image->channels);
        float *next = values + (size_t)channel * (wanted->is_channels_last ? 1 : pixels);
        for (size_t i = 0; i < pixels; i++) {
            int sample = get_sample(image, i * (size_t)image->channels + source);
            next[i * step] =
                image->is_deep ? level_of(sample, &levels, channel, is_whole) : of_byte[sample];
        }
    }
    return HR_OK;
}

hr_status hrd_prepare_image(hrd_image *image, const char *origin, const input_target *target,
                            hrd_augmentation *augmentation, const hr_data_options *listener,
                            hr_tensor **out_tensor) {
    arrangement wanted;
    TRY(arrange(target, origin, &wanted));
    if (wanted.channels == 1) hrd_make_grey(image);
    extent known = or_else(wanted.size, (extent){1, 1});
    TRY(hrd_check_image_size(origin, known.height, known.width));
    geometry chosen = choose_geometry(image, &target->how, wanted.size);
    if (listener && chosen.is_unasked &&
        (chosen.size.height != image->height || chosen.size.width != image->width))
        hrd_notice(listener, "resized %s from %dx%d to %" PRId64 "x%" PRId64, origin, image->height,
                   image->width, chosen.size.height, chosen.size.width);
    if (augmentation && augmentation->changes & AUGMENT_CROP) {
        hrd_crop_at_random(image, (double)chosen.crop.width / (double)chosen.crop.height,
                           augmentation);
        chosen.size = chosen.crop;
    }
    TRY(resize_and_crop(image, origin, chosen, target->how.is_bicubic));
    if (augmentation) TRY(hrd_vary_image(image, augmentation));

    hr_tensor *tensor;
    TRY(create_tensor(image, &wanted, target->shape.rank, &tensor));
    hr_status status = write_values(hr_tensor_data(tensor), image, &wanted, target);
    if (status == HR_OK)
        status = hrd_convert_input(&tensor, input_dtype(target->port), target->port, origin);
    if (status == HR_OK)
        *out_tensor = tensor;
    else
        hr_tensor_release(tensor);
    return status;
}

hr_status hrd_join_images(hr_tensor *const *images, size_t count, hr_tensor **out_batch) {
    int rank = hr_tensor_rank(images[0]);
    size_t size = tensor_bytes(images[0]);
    int64_t dims[MAX_RANK];
    memcpy(dims, hr_tensor_dims(images[0]), (size_t)rank * sizeof *dims);
    dims[0] *= (int64_t)count;
    TRY(hr_tensor_create(hr_tensor_dtype(images[0]), rank, dims, out_batch));
    for (size_t i = 0; i < count; i++)
        memcpy((char *)hr_tensor_data(*out_batch) + i * size, hr_tensor_data(images[i]), size);
    return HR_OK;
}
