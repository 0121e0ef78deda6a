#include <string.h>

#include "inputs/normalisation.h"
#include "inputs/sources.h"
#include "text.h"
#include "values.h"

hr_bundle *load_arrays(const char *path) {
    hr_bundle *bundle;
    hr_status status = hr_bundle_load(path, &bundle);
    if (status != HR_OK) refuse_other_pictures(path);
    require(status);
    return bundle;
}

/* Bytes of [H,W], [H,W,C] or [C,H,W], alone or as a batch of one. Returns false for any other. */
static bool read_as_picture(const hr_tensor *array, const char *path, picture *out_image) {
    int rank = hr_tensor_rank(array);
    const int64_t *dims = hr_tensor_dims(array);
    if (hr_tensor_dtype(array) != HR_U8 || !hr_tensor_count(array)) return false;
    if (rank == 4 && dims[0] == 1) {
        rank--;
        dims++;
    }
    bool is_planar = rank == 3 && !is_channel_count(dims[2]);
    if (rank != 2 && (rank != 3 || (is_planar && !is_channel_count(dims[0])))) return false;
    int64_t height = dims[is_planar], width = dims[is_planar + 1];
    check_picture_size(path, height, width);
    size_t pixels = (size_t)(height * width), channels = (size_t)hr_tensor_count(array) / pixels;
    *out_image = create_picture((int)height, (int)width, (int)channels, false);
    const uint8_t *bytes = hr_tensor_data(array);
    for (size_t i = 0; i < pixels * channels; i++)
        set_sample(out_image, i, bytes[is_planar ? i % channels * pixels + i / channels : i]);
    return true;
}

static hr_tensor *prepare_array(const model_session *session, const input_file *file, size_t index,
                                hr_tensor *given) {
    const input_request *request = &file->requests[index];
    /* With several inputs, the flags may be meant for another. */
    const char *flag = session->input_count == 1 ? flag_for_pictures(file->args) : NULL;
    bool holds_rows = hr_tensor_rank(given) == 2 && request->shape.rank == 2;
    picture image;
    if (flag && !holds_rows && read_as_picture(given, file->path, &image))
        return prepare_picture(file->args, image, file->path, request);

    bool has_bytes = hr_tensor_dtype(given) == HR_U8;
    if (flag && has_bytes)
        fail("--%s needs one picture, but %s is %s; prepare a batch beforehand, or by --scale, "
             "--mean and --std alone",
             flag, file->path, show_tensor(given));
    if (flag) notice_unused_flag(flag, file->path);
    hr_tensor *tensor = hr_tensor_retain(given);
    if (asks_to_normalise(file->args) && may_normalise(given, request->port, session->input_count))
        tensor = normalise_array(file->args, tensor, has_bytes);
    else if (has_bytes && is_float(input_dtype(request->port)))
        notice("input '%s' keeps its bytes as 0 to 255; --scale 1/255 gives 0 to 1",
               hr_port_name(request->port));
    return convert_array(tensor, request->port, file->path);
}

static void use_tensor(model_session *session, const input_file *file, size_t index,
                       hr_tensor *given) {
    store_input(session, index, prepare_array(session, file, index, given));
}

/* Uses the tensors that are named after inputs, or only after the file's own; returns how many. */
static size_t use_named_tensors(model_session *session, const input_file *file,
                                const hr_bundle *bundle) {
    size_t used = 0;
    for (size_t i = 0; i < session->input_count; i++) {
        if (file->index >= 0 && i != (size_t)file->index) continue;
        const char *name = hr_port_name(hr_model_input(session->model, i));
        for (size_t entry = 0; entry < hr_bundle_count(bundle); entry++) {
            if (strcmp(name, hr_bundle_name(bundle, entry)) != 0) continue;
            use_tensor(session, file, i, hr_bundle_tensor(bundle, entry));
            used++;
        }
    }
    return used;
}

char *show_names(const hr_bundle *bundle) {
    enum { MAX_SHOWN = 16 };
    text_builder shown;
    FILE *stream = text_begin(&shown);
    size_t count = hr_bundle_count(bundle);
    for (size_t i = 0; i < count && i < MAX_SHOWN; i++)
        fprintf(stream, "%s'%s'", i ? ", " : "", hr_bundle_name(bundle, i));
    if (count > MAX_SHOWN) fputs(", ...", stream);
    if (count == 0) fputs("no tensor", stream);
    return text_end(&shown);
}

void load_tensor_file(model_session *session, const input_file *file) {
    const char *path = file->path;
    int index = file->index;
    hr_bundle *bundle = load_arrays(path);
    size_t count = hr_bundle_count(bundle), used = use_named_tensors(session, file, bundle);
    if (!used) {
        const char *name = hr_bundle_name(bundle, 0);
        /* "arr_0" is what numpy.savez calls an array that was given no name. */
        bool is_meant = count == 1 && (index >= 0 || !*name || strcmp(name, "arr_0") == 0);
        if (!is_meant)
            fail("%s holds %s; the model takes %s", path, show_names(bundle),
                 show_inputs(session->model));
        use_tensor(session, file, index >= 0 ? (size_t)index : sole_input(session->model, path),
                   hr_bundle_tensor(bundle, 0));
    } else if (index < 0 && used < count) {
        notice("%zu of the %zu tensors in %s name no input, and are not used", count - used, count,
               path);
    }
    hr_bundle_release(bundle);
}
