/* The flags that say how a picture becomes an input. */
#include <string.h>

#include "inputs/sources.h"

static const char *check_extent(const char *value) {
    int64_t sides[2];
    int count = parse_integers(value, "x,X", sides, 2);
    bool is_good = count > 0;
    for (int i = 0; i < count; i++) is_good &= sides[i] > 0 && sides[i] <= MAX_PICTURE_PIXELS;
    return is_good ? NULL : "a size in pixels, such as 224 or 240x320";
}

static const char *check_mean(const char *value) {
    int count = parse_numbers(value, (double[COLOURS]){0}, COLOURS);
    return count == 1 || count == COLOURS ? NULL : "one number, or three with commas between";
}

static const char *check_deviation(const char *value) {
    double numbers[COLOURS] = {1, 1, 1};
    parse_numbers(value, numbers, COLOURS);
    return numbers[0] > 0 && numbers[1] > 0 && numbers[2] > 0 ? check_mean(value)
                                                              : "numbers above 0";
}

static const char *check_preset(const char *value) {
    return strcmp(value, "imagenet") == 0 ? NULL : "imagenet";
}

static const char *check_filter(const char *value) {
    return strcmp(value, "bilinear") == 0 || strcmp(value, "bicubic") == 0 ? NULL
                                                                           : "bilinear or bicubic";
}

const flag_group picture_flags = {
    "Pictures (each value is (pixel * scale - mean) / std, for pixels of 0 to 255)",
    (const flag_spec[]){
        {"preset", "imagenet", "resize 256, crop 224, and ImageNet's mean and std", check_preset},
        {"resize", "N|HxW", "the shorter side, or both; default: the size that the model takes",
         check_extent},
        {"crop", "N|HxW", "keep the centre", check_extent},
        {"filter", "NAME", "bilinear (default) or bicubic; both are antialiased", check_filter},
        {"scale", "F", "default: 1/255, or 1 for an input of integers", check_positive_number},
        {"mean", "M[,M,M]", "in the model's channel order; default: 0", check_mean},
        {"std", "S[,S,S]", "in the model's channel order; default: 1", check_deviation},
        {"bgr", NULL, "blue first, as OpenCV has it"},
        {"grey", NULL, "one channel, where the model's shape does not say"},
        {"nhwc", NULL, "channels last, where the model's shape does not say"},
        {0},
    }};

/* The flags that need a picture. Those that normalise also serve other arrays. */
static const char *const picture_only_flags[] = {"preset", "resize", "crop", "bgr"};

const char *flag_for_pictures(const arguments *args) {
    for (size_t i = 0; i < COUNT_OF(picture_only_flags); i++)
        if (flag_value(args, picture_only_flags[i])) return picture_only_flags[i];
    return NULL;
}

void notice_unused_flag(const char *flag, const char *origin) {
    notice("--%s is for pictures, as files or as arrays of bytes, and leaves %s as it is", flag,
           origin);
}
