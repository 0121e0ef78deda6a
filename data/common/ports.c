#include "common/ports.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

input_shape declared_shape(const hr_port *port) {
    input_shape shape = {hr_port_rank(port)};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = hr_port_dim(port, axis);
        shape.dims[axis] = size >= 0 ? size : hr_port_dim_hint(port, axis);
    }
    return shape;
}

/* A name may itself hold '='. */
int hrd_find_named_input(hrd_inputs inputs, const char *text) {
    int found = -1;
    size_t longest = 0;
    for (size_t i = 0; i < inputs.count; i++) {
        const char *name = hr_port_name(hrd_input(inputs, i));
        size_t length = strlen(name);
        if (length < longest || strncmp(text, name, length) != 0 || text[length] != '=') continue;
        found = (int)i;
        longest = length;
    }
    return found;
}

hr_status hrd_reject_name(hrd_inputs inputs, const char *text) {
    return hrd_reject("the model has no input '%.*s'; it takes %s", (int)strcspn(text, "="), text,
                      hrd_show_inputs(inputs).text);
}

hr_status hrd_split_source(hrd_inputs inputs, const char *text, const char **out_file,
                           int *out_index) {
    int index = *out_index = hrd_find_named_input(inputs, text);
    *out_file =
        index < 0 ? text : text + strlen(hr_port_name(hrd_input(inputs, (size_t)index))) + 1;
    bool is_unknown = index < 0 && strchr(text, '=') && access(text, F_OK) != 0 &&
                      hrd_file_length(text) == strlen(text);
    return is_unknown ? hrd_reject_name(inputs, text) : HR_OK;
}

hr_status hrd_sole_input(hrd_inputs inputs, const char *text, size_t *out_index) {
    size_t needed = 0;
    *out_index = 0;
    for (size_t i = 0; i < inputs.count; i++)
        if (!hr_port_is_optional(hrd_input(inputs, i)) && !needed++) *out_index = i;
    if (needed == 1 || inputs.count == 1) return HR_OK;
    return hrd_reject("which input is %s for? Put NAME= before it; the model takes %s", text,
                      hrd_show_inputs(inputs).text);
}

size_t hrd_file_length(const char *source) {
    const char *colon = access(source, F_OK) == 0 ? NULL : strchr(source, ':');
    for (; colon; colon = strchr(colon + 1, ':')) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s", (int)(colon - source), source);
        if (access(path, F_OK) == 0) return (size_t)(colon - source);
    }
    return strlen(source);
}

void hrd_append(hrd_shown *shown, const char *format, ...) {
    size_t length = strlen(shown->text);
    va_list values;
    va_start(values, format);
    vsnprintf(shown->text + length, sizeof shown->text - length, format, values);
    va_end(values);
}

static void append_declared_size(hrd_shown *shown, const hr_port *port, int axis) {
    int64_t size = hr_port_dim(port, axis), hint = hr_port_dim_hint(port, axis);
    const char *name = hr_port_dim_name(port, axis);
    if (axis) hrd_append(shown, ",");
    if (size >= 0)
        hrd_append(shown, "%" PRId64, size);
    else if (hint >= 0)
        hrd_append(shown, "~%" PRId64, hint);
    else
        hrd_append(shown, "%s", name ? name : "?");
}

hrd_shown hrd_show_port(const hr_port *port) {
    hrd_shown shown = {""};
    hrd_append(&shown, "%s%s%s[", hr_port_is_optional(port) ? "optional " : "",
               hr_port_kind(port) == HR_ARRAY ? "sequence of " : "",
               hr_port_dtype(port) ? hr_dtype_name(hr_port_dtype(port)) : "any");
    for (int axis = 0; axis < hr_port_rank(port); axis++) append_declared_size(&shown, port, axis);
    hrd_append(&shown, hr_port_rank(port) < 0 ? "...]" : "]");
    if (hr_port_lod_levels(port))
        hrd_append(&shown, " with LoD of depth %d", hr_port_lod_levels(port));
    return shown;
}

hrd_shown hrd_show_tensor(const hr_tensor *tensor) {
    hrd_shown shown = {""};
    if (hr_tensor_kind(tensor) == HR_ABSENT) {
        hrd_append(&shown, "absent");
    } else if (hr_tensor_kind(tensor) == HR_ARRAY) {
        hrd_append(&shown, "sequence of %zu", hr_tensor_item_count(tensor));
    } else {
        hrd_append(&shown, "%s[", hr_dtype_name(hr_tensor_dtype(tensor)));
        for (int axis = 0; axis < hr_tensor_rank(tensor); axis++)
            hrd_append(&shown, "%s%" PRId64, axis ? "," : "", hr_tensor_dims(tensor)[axis]);
        hrd_append(&shown, "]");
    }
    return shown;
}

hrd_shown hrd_show_inputs(hrd_inputs inputs) {
    hrd_shown shown = {""};
    for (size_t i = 0; i < inputs.count; i++) {
        const hr_port *port = hrd_input(inputs, i);
        hrd_append(&shown, "%s'%s' %s", i ? ", " : "", hr_port_name(port),
                   hrd_show_port(port).text);
    }
    if (!inputs.count) hrd_append(&shown, "no input");
    return shown;
}

hrd_shown hrd_show_names(const hr_bundle *bundle) {
    enum { MAX_SHOWN = 16 };
    hrd_shown shown = {""};
    size_t count = hr_bundle_count(bundle);
    for (size_t i = 0; i < count && i < MAX_SHOWN; i++)
        hrd_append(&shown, "%s'%s'", i ? ", " : "", hr_bundle_name(bundle, i));
    if (count > MAX_SHOWN) hrd_append(&shown, ", ...");
    if (count == 0) hrd_append(&shown, "no tensor");
    if (hr_bundle_skipped_name(bundle, 0))
        hrd_append(&shown, " (and '%s': %s)", hr_bundle_skipped_name(bundle, 0),
                   hr_bundle_skipped_reason(bundle, 0));
    return shown;
}

hr_status hrd_check_not_skipped(const hr_bundle *bundle, const char *name, const char *path) {
    for (size_t i = 0; hr_bundle_skipped_name(bundle, i); i++)
        if (strcmp(name, hr_bundle_skipped_name(bundle, i)) == 0)
            return hrd_fail(HR_UNSUPPORTED, "%s: member '%s': %s", path, name,
                            hr_bundle_skipped_reason(bundle, i));
    return HR_OK;
}
