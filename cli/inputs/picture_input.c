/* A picture brought to the size, arrangement and values that an input takes. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "inputs/normalisation.h"
#include "inputs/sources.h"
#include "values.h"

enum { IMAGENET_CROP = 224, IMAGENET_RESIZE = 256 };

/* A side that is not above 0 is left open. */
typedef struct extent {
    int64_t height, width;
} extent;

/* How the model wants its picture. */
typedef struct arrangement {
    extent size;
    int channels;
    bool is_channels_last;
} arrangement;

/* A row of known length is a square picture, as MNIST's 784 is. */
static bool arrange_as_row(int64_t length, arrangement *wanted) {
    for (int channels = 1; channels <= COLOURS && length > 0; channels += COLOURS - 1) {
        int64_t side = llround(sqrt((double)length / channels));
        if (side > MAX_PICTURE_PIXELS || side * side * channels != length) continue;
        wanted->size = (extent){side, side};
        wanted->channels = channels;
        return true;
    }
    return false;
}

/* Rank 4 is NCHW or NHWC; rank 3 is CHW, HWC, or NHW in grey; rank 2 is the picture as one row. */
static arrangement arrange(const arguments *args, const input_request *request, const char *path) {
    int rank = request->shape.rank;
    arrangement wanted = {
        {-1, -1}, flag_value(args, "grey") ? 1 : COLOURS, flag_value(args, "nhwc") != NULL};
    if (rank < 0) return wanted;
    if (rank == 2 && arrange_as_row(request->shape.dims[1], &wanted)) return wanted;
    if (rank == 3 || rank == 4) {
        const int64_t *dims = request->shape.dims + rank - 3;
        wanted.is_channels_last |= is_channel_count(dims[2]) && !is_channel_count(dims[0]);
        wanted.size =
            wanted.is_channels_last ? (extent){dims[0], dims[1]} : (extent){dims[1], dims[2]};
        int64_t channels = dims[wanted.is_channels_last ? 2 : 0];
        if (channels < 0 && rank == 3 && !wanted.is_channels_last) channels = 1;
        if (channels >= 0) wanted.channels = is_channel_count(channels) ? (int)channels : 0;
        if (wanted.channels) return wanted;
    }
    fail("input '%s' takes %s, which the picture %s cannot be: expected a height, a width and 1 or "
         "3 channels",
         hr_port_name(request->port), show_port(request->port), path);
}

/* Returns how many sides were given; one stands for both. */
static int read_extent(const arguments *args, const char *name, extent *out_extent) {
    const char *value = flag_value(args, name);
    int64_t sides[2];
    int count = value ? parse_integers(value, "x,X", sides, 2) : 0;
    if (count > 0) *out_extent = (extent){sides[0], sides[count - 1]};
    return count;
}

/* The smallest size with the picture's proportions that covers `least`. */
static extent cover(const picture *image, extent least) {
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

/* Resizes the picture, and returns the size of the centre that is to be kept. */
static extent fit(picture *image, const arguments *args, const char *path, extent wanted,
                  bool is_quiet) {
    check_picture_size(path, wanted.height > 0 ? wanted.height : 1,
                       wanted.width > 0 ? wanted.width : 1);
    bool has_preset = flag_value(args, "preset") != NULL;
    extent crop = has_preset ? or_else(wanted, (extent){IMAGENET_CROP, IMAGENET_CROP}) : wanted;
    bool has_crop = read_extent(args, "crop", &crop) > 0;
    extent size = {image->height, image->width};
    int sides = read_extent(args, "resize", &size);
    if (sides == 1) {
        size = cover(image, size);
    } else if (sides == 0 && has_preset) {
        size = cover(image, (extent){crop.height * IMAGENET_RESIZE / IMAGENET_CROP,
                                     crop.width * IMAGENET_RESIZE / IMAGENET_CROP});
    } else if (sides == 0 && !has_crop && (wanted.height > 0 || wanted.width > 0)) {
        size = or_else(wanted, cover(image, wanted));
        if (!is_quiet && (size.height != image->height || size.width != image->width))
            notice("resized %s from %dx%d to %" PRId64 "x%" PRId64, path, image->height,
                   image->width, size.height, size.width);
    }
    check_picture_size(path, size.height, size.width);
    crop = sides == 2 && !has_crop && !has_preset ? size : or_else(crop, size);
    if (crop.height > size.height || crop.width > size.width)
        fail("%s: cannot crop %" PRId64 "x%" PRId64 " from %" PRId64 "x%" PRId64
             "; give a larger --resize or a smaller --crop",
             path, crop.height, crop.width, size.height, size.width);
    const char *filter = flag_value(args, "filter");
    resize_picture(image, (int)size.height, (int)size.width,
                   filter && strcmp(filter, "bicubic") == 0 ? FILTER_BICUBIC : FILTER_BILINEAR);
    return crop;
}

static hr_tensor *create_tensor(const arrangement *wanted, int rank) {
    int64_t height = wanted->size.height, width = wanted->size.width;
    int64_t planar[] = {1, wanted->channels, height, width},
            interleaved[] = {1, height, width, wanted->channels};
    int64_t row[] = {1, height * width * wanted->channels};
    const int64_t *dims =
        rank == 2 ? row : (wanted->is_channels_last ? interleaved : planar) + (rank == 3);
    hr_tensor *tensor;
    require(hr_tensor_create(HR_F32, rank < 0 ? 4 : rank, dims, &tensor));
    return tensor;
}

static void write_values(float *values, const picture *image, const arrangement *wanted,
                         const arguments *args, hr_dtype dtype) {
    normalisation levels = read_normalisation(args, dtype, wanted->channels);

    double scale = levels.scale * UINT8_MAX / brightest_sample(image);
    int height = (int)wanted->size.height, width = (int)wanted->size.width;
    /* Halves round to even, as in torchvision. */
    int top = (int)rint((image->height - height) / 2.0),
        left = (int)rint((image->width - width) / 2.0);
    size_t step = wanted->is_channels_last ? (size_t)wanted->channels : 1;
    size_t plane = wanted->is_channels_last ? 1 : (size_t)height * (size_t)width;
    bool is_reversed = flag_value(args, "bgr") != NULL, is_whole = !is_float(dtype);
    for (int channel = 0; channel < wanted->channels; channel++) {
        size_t source = (size_t)((is_reversed ? COLOURS - 1 - channel : channel) % image->channels);
        size_t next = (size_t)channel * plane;
        for (int row = 0; row < height; row++) {
            for (int column = 0; column < width; column++, next += step) {
                int sample =
                    get_sample(image, sample_index(image, top + row, left + column) + source);
                double value = (sample * scale - levels.mean[channel]) / levels.deviation[channel];
                values[next] = (float)(is_whole ? rint(value) : value);
            }
        }
    }
}

hr_tensor *prepare_picture(const arguments *args, picture image, const char *path,
                           const input_request *request) {
    arrangement wanted = arrange(args, request, path);
    if (wanted.channels == 1) make_grey(&image);
    wanted.size = fit(&image, args, path, wanted.size, request->is_quiet);
    hr_tensor *tensor = create_tensor(&wanted, request->shape.rank);
    hr_dtype dtype = input_dtype(request->port);
    write_values(hr_tensor_data(tensor), &image, &wanted, args, dtype);
    free(image.samples);
    return convert_input(tensor, dtype, request->port, path);
}
