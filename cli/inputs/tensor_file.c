#include <string.h>

#include "inputs/normalisation.h"
#include "inputs/sources.h"
#include "text.h"
#include "values.h"

static void use_tensor(model_session *session, const arguments *args, size_t index,
                       hr_tensor *given, const char *path) {
    const hr_port *port = hr_model_input(session->model, index);
    hr_tensor *tensor = hr_tensor_retain(given);
    if (asks_to_normalise(args) && may_normalise(given, port, session->input_count))
        tensor = normalise_array(args, tensor, hr_tensor_dtype(given) == HR_U8);
    else if (hr_tensor_dtype(given) == HR_U8 && is_float(hr_port_dtype(port)))
        notice("input '%s' keeps its bytes as 0 to 255; --scale 1/255 gives 0 to 1",
               hr_port_name(port));
    store_input(session, index, convert_array(tensor, port, path));
}

/* Uses the tensors that are named after inputs, or only after input `index`; returns how many. */
static size_t use_named_tensors(model_session *session, const arguments *args,
                                const hr_bundle *bundle, const char *path, int index) {
    size_t used = 0;
    for (size_t i = 0; i < session->input_count; i++) {
        if (index >= 0 && i != (size_t)index) continue;
        const char *name = hr_port_name(hr_model_input(session->model, i));
        for (size_t entry = 0; entry < hr_bundle_count(bundle); entry++) {
            if (strcmp(name, hr_bundle_name(bundle, entry)) != 0) continue;
            use_tensor(session, args, i, hr_bundle_tensor(bundle, entry), path);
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

void load_tensor_file(model_session *session, const arguments *args, const char *path, int index) {
    hr_bundle *bundle;
    require(hr_bundle_load(path, &bundle));
    size_t count = hr_bundle_count(bundle),
           used = use_named_tensors(session, args, bundle, path, index);
    if (!used) {
        const char *name = hr_bundle_name(bundle, 0);
        /* "arr_0" is what numpy.savez calls an array that was given no name. */
        bool is_meant = count == 1 && (index >= 0 || !*name || strcmp(name, "arr_0") == 0);
        if (!is_meant)
            fail("%s holds %s; the model takes %s", path, show_names(bundle),
                 show_inputs(session->model));
        use_tensor(session, args, index >= 0 ? (size_t)index : sole_input(session->model, path),
                   hr_bundle_tensor(bundle, 0), path);
    } else if (index < 0 && used < count) {
        notice("%zu of the %zu tensors in %s name no input, and are not used", count - used, count,
               path);
    }
    hr_bundle_release(bundle);
}
