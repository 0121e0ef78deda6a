/* Which input an image, or each tensor of a file, is for. */
#include "default_inputs.h"
#include "inputs/sources.h"
#include "text.h"

/* `index` is that of an input, or -1. The caller releases them. */
static hr_data_options *options_for(const input_file *file, int index) {
    hr_data_options *options = read_data_options(file->args);
    if (index < 0) return options;
    const input_request *request = &file->requests[index];
    require(hr_data_options_set(options, "input", hr_port_name(request->port)));
    hrd_shown shape = {""};
    for (int axis = 0; axis < request->shape.rank; axis++)
        hrd_append(&shape, "%s%jd", axis ? "x" : "", (intmax_t)request->shape.dims[axis]);
    if (request->has_shape_flag) require(hr_data_options_set(options, "shape", shape.text));
    return options;
}

/* Of the file's image if `given` is NULL. */
static void use_tensor(model_session *session, const input_file *file, size_t index,
                       hr_tensor *given) {
    hr_data_options *options = options_for(file, (int)index);
    hr_tensor *tensor;
    require(given ? hr_array_prepare(given, file->path, session->model, options, &tensor)
                  : hr_image_load(file->path, session->model, options, &tensor));
    hr_data_options_release(options);
    store_input(session, index, tensor);
}

/* Uses the tensors that are named after inputs, or only after the file's own; returns how many. */
static size_t use_named_tensors(model_session *session, const input_file *file,
                                const hr_bundle *bundle) {
    size_t used = 0;
    for (size_t i = 0; i < session->input_count; i++) {
        if (file->index >= 0 && i != (size_t)file->index) continue;
        const char *name = hr_port_name(hr_model_input(session->model, i));
        require(hrd_check_not_skipped(bundle, name, file->path));
        for (size_t entry = 0; entry < hr_bundle_count(bundle); entry++) {
            if (strcmp(name, hr_bundle_name(bundle, entry)) != 0) continue;
            use_tensor(session, file, i, hr_bundle_tensor(bundle, entry));
            used++;
        }
    }
    return used;
}

void load_input_file(model_session *session, const input_file *file) {
    const char *path = file->path;
    int index = file->index;
    if (hr_image_probe(path)) {
        use_tensor(session, file, index >= 0 ? (size_t)index : sole_input(session->model, path),
                   NULL);
        return;
    }
    hr_data_options *options = options_for(file, index);
    hr_bundle *bundle = take_loaded_archive(session, path);
    if (!bundle) require(hr_arrays_load(path, session->model, options, &bundle));
    hr_data_options_release(options);
    size_t count = hr_bundle_count(bundle), used = use_named_tensors(session, file, bundle);
    if (!used) {
        const char *name = hr_bundle_name(bundle, 0);
        /* "arr_0" is what numpy.savez calls an array that was given no name. */
        bool is_meant = count == 1 && (index >= 0 || !*name || strcmp(name, "arr_0") == 0);
        if (!is_meant)
            fail("%s holds %s; the model takes %s", path, hrd_show_names(bundle).text,
                 show_inputs(session->model));
        use_tensor(session, file, index >= 0 ? (size_t)index : sole_input(session->model, path),
                   hr_bundle_tensor(bundle, 0));
    } else if (index < 0 && used < count) {
        notice("%zu of the %zu tensors in %s name no input, and are not used", count - used, count,
               path);
    }
    hr_bundle_release(bundle);
}
