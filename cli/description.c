#include "description.h"

#include <stdlib.h>
#include <string.h>

#include "common/ports.h"
#include "text.h"

static json_t *parse_description(char *text) {
    json_error_t error;
    json_t *root = json_loads(text, JSON_ALLOW_NUL, &error);
    if (!root) fail("cannot read the library's description: %s", error.text);
    hr_text_release(text);
    return root;
}

json_t *describe_library(void) {
    char *text;
    require(hr_library_describe(&text));
    return parse_description(text);
}

json_t *describe_model(const hr_model *model) {
    char *text;
    require(hr_model_describe(model, &text));
    return parse_description(text);
}

json_t *describe_run(const hr_context *context) {
    char *text;
    require(hr_context_describe(context, &text));
    return parse_description(text);
}

json_t *describe_trainer(const hr_trainer *trainer) {
    char *text;
    require(hr_trainer_describe(trainer, &text));
    return parse_description(text);
}

json_t *describe_quantizer(const hr_quantizer *quantizer) {
    char *text;
    require(hr_quantizer_describe(quantizer, &text));
    return parse_description(text);
}

json_t *describe_port(const hr_port *port) {
    static const char *const kinds[] = {"dense", "sparse_rows", "sequence", "absent"};
    json_t *shape = hr_port_rank(port) < 0 ? json_null() : json_array();
    for (int axis = 0; axis < hr_port_rank(port); axis++) {
        int64_t size = hr_port_dim(port, axis);
        json_array_append_new(shape, size >= 0 ? json_integer(size)
                                               : json_text(hr_port_dim_name(port, axis)));
    }
    hr_dtype dtype = hr_port_dtype(port);
    return json_pack("{so ss sb ss? so si}", "name", json_text(hr_port_name(port)), "kind",
                     kinds[hr_port_kind(port)], "optional", hr_port_is_optional(port), "dtype",
                     dtype ? hr_dtype_name(dtype) : NULL, "shape", shape, "lod_levels",
                     hr_port_lod_levels(port));
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

json_t *json_text(const char *text) {
    json_t *string = text ? json_string(text) : json_null();
    if (string) return string;
    char *escaped = escape_text(text);
    string = json_string(escaped);
    free(escaped);
    return string;
}

char *show_json(const json_t *value) {
    if (json_is_string(value)) return format_text("%s", json_string_value(value));
    text_builder shown;
    json_dumpf(value, text_begin(&shown), JSON_ENCODE_ANY | JSON_COMPACT);
    return text_end(&shown);
}

char *show_port(const hr_port *port) {
    return format_text("%s", hrd_show_port(port).text);
}

char *show_tensor(const hr_tensor *tensor) {
    return format_text("%s", hrd_show_tensor(tensor).text);
}

char *show_inputs(const hr_model *model) {
    return format_text("%s", hrd_show_inputs(hrd_model_inputs(model)).text);
}

char *show_step_operators(const json_t *step) {
    text_builder shown;
    FILE *stream = text_begin(&shown);
    const json_t *nodes = json_object_get(step, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        fprintf(stream, "%s%s", i ? "+" : "", text_at(json_array_get(nodes, i), "op"));
    if (!json_array_size(nodes)) fputs(text_at(step, "kernel"), stream);
    return text_end(&shown);
}

char *show_step_kernel(const json_t *step) {
    const char *provider = text_at(step, "provider"), *kernel = text_at(step, "kernel");
    const char *implementation = text_at(step, "implementation");
    text_builder shown;
    FILE *stream = text_begin(&shown);
    if (!strstr(kernel, provider)) fprintf(stream, "%s ", provider);
    fputs(kernel, stream);
    if (*implementation) fprintf(stream, " (%s)", implementation);
    return text_end(&shown);
}

const char *step_name(const json_t *step) {
    const char *name = text_at(json_array_get(json_object_get(step, "nodes"), 0), "name");
    return *name ? name : text_at(json_array_get(json_object_get(step, "outputs"), 0), "name");
}
