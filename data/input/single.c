/* The input of one run, from an image file, a tensor file or a table. */
#include "input/input.h"
#include "text/columns.h"

/* Of several inputs, an image is for the only one that is shaped like images. */
static hr_status choose_port(const hr_model *model, const hr_data_options *options,
                             const char *origin, bool is_image, const hr_port **out_port) {
    hrd_inputs inputs = hrd_model_inputs(model);
    size_t index = 0, found = 0;
    for (size_t i = 0; i < inputs.count; i++) {
        const hr_port *port = hrd_input(inputs, i);
        bool is_meant = options->input ? strcmp(options->input, hr_port_name(port)) == 0
                                       : is_image && hr_port_rank(port) == 4;
        if (is_meant && !found++) index = i;
    }
    if (options->input && !found) return hrd_reject_name(inputs, options->input);
    if (!options->input && found != 1) TRY(hrd_sole_input(inputs, origin, &index));
    *out_port = hrd_input(inputs, index);
    return HR_OK;
}

/* `array` is NULL for an image file. */
static hr_status find_target(const hr_model *model, const hr_data_options *options,
                             const char *origin, const hr_tensor *array, input_target *target) {
    *target = (input_target){0};
    TRY(choose_port(model, options, origin, !array, &target->port));
    target->shape = options->has_shape ? options->shape : declared_shape(target->port);
    json_t *stored;
    TRY(hrd_read_metadata(model, PREPARATION_KEY, &stored));
    hr_status status = hrd_settle_preparation(options, stored, target->port, array, &target->how,
                                              &target->trained_on);
    if (array && hr_tensor_dtype(array) != HR_U8 && !options->preparation &&
        hrd_stored_kind(stored, target->port) == SAMPLES_PIXELS)
        hrd_notice(options, "%s holds no bytes, so it is taken as prepared already", origin);
    json_decref(stored);
    return status;
}

hr_status hr_image_load(const char *path, const hr_model *model, const hr_data_options *options,
                        hr_tensor **out_tensor) {
    REQUIRE(path && model && out_tensor);
    options = hrd_options_or_defaults(options);
    input_target target;
    TRY(find_target(model, options, path, NULL, &target));
    hrd_check_mean_is_scaled(options, &target);
    hrd_image image = {0};
    hr_status status = hrd_read_image(path, &image);
    if (status == HR_OK)
        status = hrd_prepare_image(&image, path, &target, NULL, options, out_tensor);
    free(image.samples);
    return status;
}

static hr_status bundle_table(hrd_table *table, const hr_model *model,
                              const hr_data_options *options, hr_bundle **out_bundle) {
    const hr_port *port;
    hr_tensor *array;
    TRY(choose_port(model, options, table->path, false, &port));
    json_t *known;
    TRY(hrd_read_metadata(model, COLUMNS_KEY, &known));
    hr_status status = hrd_take_features(
        table, port, NULL, json_object_get(known, hr_port_name(port)), options, &array);
    json_decref(known);
    TRY(status);
    hr_bundle *bundle = NULL;
    status = hr_bundle_create(&bundle);
    if (status == HR_OK) status = hr_bundle_add(bundle, "", array);
    hr_tensor_release(array);
    if (status == HR_OK)
        *out_bundle = bundle;
    else
        hr_bundle_release(bundle);
    return status;
}

hr_status hr_arrays_load(const char *path, const hr_model *model, const hr_data_options *options,
                         hr_bundle **out_bundle) {
    REQUIRE(path && model && out_bundle);
    options = hrd_options_or_defaults(options);
    hrd_table table;
    hr_status status = hrd_open_data_file(path, options, &table, out_bundle);
    if (status == HR_OK && !*out_bundle) status = bundle_table(&table, model, options, out_bundle);
    hrd_table_clear(&table);
    return status;
}

/* Returns how many images the array holds, or 0. */
static size_t count_images(const hr_tensor *array, const input_target *target,
                           pixel_layout *layout) {
    int rank = hr_tensor_rank(array);
    const int64_t *dims = hr_tensor_dims(array);
    if (hr_tensor_dtype(array) != HR_U8 || (rank == 2 && target->shape.rank == 2)) return 0;
    if (hrd_find_pixel_layout(rank, dims, layout)) return 1;
    return rank > 2 && hrd_find_pixel_layout(rank - 1, dims + 1, layout) ? (size_t)dims[0] : 0;
}

static hr_status prepare_images(hr_tensor **tensor, pixel_layout layout, size_t count,
                                const char *origin, const input_target *target,
                                const hr_data_options *options) {
    hr_tensor **prepared = hrd_alloc(count, sizeof(hr_tensor *)), *batch;
    if (!prepared) return HR_NO_MEMORY;
    hr_status status = HR_OK;
    for (size_t i = 0; i < count && status == HR_OK; i++) {
        hrd_image image = {0};
        status = hrd_copy_pixels(*tensor, layout, i, &image);
        if (status == HR_OK)
            status =
                hrd_prepare_image(&image, origin, target, NULL, i ? NULL : options, &prepared[i]);
        free(image.samples);
    }
    if (status == HR_OK) status = hrd_join_images(prepared, count, &batch);
    if (status == HR_OK) hrd_replace(tensor, batch);
    for (size_t i = 0; i < count; i++) hr_tensor_release(prepared[i]);
    free((void *)prepared);
    return status;
}

static bool has_shape(const hr_tensor *array, const input_shape *shape) {
    bool fits = shape->rank < 0 || shape->rank == hr_tensor_rank(array);
    for (int axis = 1; fits && axis < shape->rank; axis++)
        fits = shape->dims[axis] < 0 || shape->dims[axis] == hr_tensor_dims(array)[axis];
    return fits;
}

static hr_status prepare_array(hr_tensor **tensor, const char *origin, const hr_model *model,
                               const hr_data_options *options) {
    TRY(hrd_change_type(tensor, hr_tensor_dtype(*tensor)));
    input_target target;
    TRY(find_target(model, options, origin, *tensor, &target));
    size_t input_count = hr_model_input_count(model);
    bool had_pixels = target.trained_on == SAMPLES_PIXELS;
    bool has_bytes = hr_tensor_dtype(*tensor) == HR_U8;
    /* With several inputs, the options may be meant for another. */
    const char *name = input_count == 1 || had_pixels ? hrd_image_option(&target.how) : NULL;
    pixel_layout layout;
    size_t count = count_images(*tensor, &target, &layout);
    if (has_bytes) hrd_check_mean_is_scaled(options, &target);
    if (count && (name || (had_pixels && !has_shape(*tensor, &target.shape))))
        return prepare_images(tensor, layout, count, origin, &target, options);
    if (name && has_bytes)
        return hrd_reject("--%s needs images, but %s is %s; prepare it beforehand, or by --scale, "
                          "--mean and --std alone",
                          name, origin, hrd_show_tensor(*tensor).text);
    if (name) hrd_notice_unused_option(options, name, origin);

    bool holds_pixels =
        target.trained_on == SAMPLES_NUMBERS ? hrd_looks_like_pixels(*tensor) : has_bytes;
    if ((had_pixels || asks_to_normalise(&target.how)) &&
        may_normalise(*tensor, &target, input_count))
        TRY(hrd_normalise_array(tensor, &target.how, holds_pixels));
    else if (has_bytes && may_normalise(*tensor, &target, input_count))
        hrd_notice(options, "input '%s' keeps its bytes as 0 to 255; --scale 1/255 gives 0 to 1",
                   hr_port_name(target.port));
    return hrd_convert_array(tensor, target.port, origin, options);
}

hr_status hr_array_prepare(hr_tensor *array, const char *origin, const hr_model *model,
                           const hr_data_options *options, hr_tensor **out_tensor) {
    REQUIRE(array && hr_tensor_kind(array) == HR_DENSE && origin && model && out_tensor);
    hr_tensor *tensor = hr_tensor_retain(array);
    hr_status status = prepare_array(&tensor, origin, model, hrd_options_or_defaults(options));
    if (status == HR_OK)
        *out_tensor = tensor;
    else
        hr_tensor_release(tensor);
    return status;
}
