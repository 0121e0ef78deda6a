#include "inputs/inputs.h"

#include <stdlib.h>
#include <string.h>

#include "inputs/sources.h"
#include "text.h"
#include "values.h"

/* Of NAME=VALUE or VALUE, where the value holds no '='. */
static const char *value_part(const char *text) {
    const char *equals = strrchr(text, '=');
    return equals ? equals + 1 : text;
}

static bool parse_shape(const char *text, input_shape *out_shape) {
    out_shape->rank = parse_integers(value_part(text), "x,X", out_shape->dims, MAX_RANK);
    return out_shape->rank >= 0;
}

/* The offsets are for free(). */
static int64_t *parse_offsets(const char *text, int *out_count) {
    size_t capacity = strlen(text);
    int64_t *offsets = allocate(capacity, sizeof *offsets);
    *out_count = parse_integers(value_part(text), ",", offsets, (int)capacity);
    return offsets;
}

static const char *check_shape(const char *value) {
    return parse_shape(value, &(input_shape){0}) ? NULL : "up to 12 sizes, as in NAME=1x3x224x224";
}

static const char *check_lod(const char *value) {
    int count;
    free(parse_offsets(value, &count));
    return count >= 2 ? NULL : "two or more offsets, as in NAME=0,4,6";
}

static const char *check_fill(const char *value) {
    return parse_numbers(value_part(value), &(double){0}, 1) == 1 ? NULL : "NAME=NUMBER";
}

const flag_group input_flags = {
    "Inputs (repeatable; NAME= may be left out if the model has one input)",
    (const flag_spec[]){
        {"input", "NAME=FILE", "an image, CSV, .npy, .npz, safetensors, IDX or ONNX .pb",
         .letter = 'i'},
        {"shape", "NAME=1x3x..", "the shape of an image, or of an input that no file gives",
         check_shape},
        {"fill", "NAME=NUMBER", "an input whose every element is this number", check_fill},
        {"lod", "NAME=0,4,6", "sequence offsets; once for each level, outermost first", check_lod},
        {0},
    }};

size_t sole_input(const hr_model *model, const char *text) {
    size_t index;
    require(hrd_sole_input(hrd_model_inputs(model), text, &index));
    return index;
}

static size_t target_input(const hr_model *model, const char *text) {
    int index = hrd_find_named_input(hrd_model_inputs(model), text);
    if (index >= 0) return (size_t)index;
    if (strchr(text, '=')) require(hrd_reject_name(hrd_model_inputs(model), text));
    return sole_input(model, text);
}

hr_tensor *convert_input(hr_tensor *tensor, hr_dtype dtype, const hr_port *port,
                         const char *origin) {
    require(hrd_convert_input(&tensor, dtype, port, origin));
    return tensor;
}

static void add_lod_level(input_request *request, const char *text) {
    if (request->lod_levels == MAX_LOD_LEVELS)
        fail_usage("an input has at most %d levels of --lod", MAX_LOD_LEVELS);
    int count;
    request->lod[request->lod_levels] = parse_offsets(text, &count);
    request->lod_counts[request->lod_levels++] = (size_t)count;
}

static input_request *read_requests(const model_session *session, const arguments *args) {
    input_request *requests = allocate(session->input_count, sizeof *requests);
    for (size_t i = 0; i < session->input_count; i++) {
        const hr_port *port = hr_model_input(session->model, i);
        requests[i] = (input_request){port, declared_shape(port)};
    }
    const char *text;
    for (size_t position = 0; (text = next_flag_value(args, "shape", &position));) {
        input_request *request = &requests[target_input(session->model, text)];
        request->has_shape_flag = parse_shape(text, &request->shape);
    }
    for (size_t position = 0; (text = next_flag_value(args, "fill", &position));) {
        input_request *request = &requests[target_input(session->model, text)];
        request->has_fill = parse_numbers(value_part(text), &request->fill, 1) == 1;
    }
    for (size_t position = 0; (text = next_flag_value(args, "lod", &position));)
        add_lod_level(&requests[target_input(session->model, text)], text);
    return requests;
}

/* Flags that a file overrules would otherwise be ignored in silence. */
static void check_flags_agree(const hr_tensor *tensor, const input_request *request) {
    const char *name = hr_port_name(request->port);
    if (request->has_fill) fail_usage("input '%s' is given by both a file and --fill", name);
    if (!request->has_shape_flag || hr_tensor_kind(tensor) != HR_DENSE) return;
    size_t size = (size_t)request->shape.rank * sizeof(int64_t);
    if (hr_tensor_rank(tensor) != request->shape.rank ||
        memcmp(hr_tensor_dims(tensor), request->shape.dims, size) != 0)
        fail("input '%s' is %s, which is not the shape that --shape gives it", name,
             show_tensor(tensor));
}

static void supply_missing(model_session *session, size_t index, const input_request *request,
                           missing_inputs policy) {
    if (hr_port_is_optional(request->port) && !request->has_fill && !request->has_shape_flag)
        require(hr_tensor_create_absent(&session->inputs[index]));
    else if (request->has_fill || policy == MAKE_UP_MISSING_INPUTS)
        store_input(session, index, make_up_input(session, request));
    else
        fail("input '%s' is missing: give it as -i NAME=FILE; the model takes %s",
             hr_port_name(request->port), show_inputs(session->model));
}

static void attach_lod(hr_tensor *tensor, const input_request *request) {
    const char *name = hr_port_name(request->port);
    if (request->lod_levels &&
        hr_tensor_set_lod(tensor, request->lod_levels, (const int64_t *const *)request->lod,
                          request->lod_counts) != HR_OK)
        fail("--lod for input '%s': %s", name, hr_last_error());
    if (hr_port_lod_levels(request->port) && !hr_tensor_lod_levels(tensor))
        fail("input '%s' holds sequences: give their offsets, as in --lod %s=0,4,6", name, name);
}

void gather_inputs(model_session *session, const arguments *args, missing_inputs policy) {
    input_request *requests = read_requests(session, args);
    const char *text;
    for (size_t position = 0; (text = next_flag_value(args, "input", &position));) {
        input_file file = {args, requests};
        require(hrd_split_source(hrd_model_inputs(session->model), text, &file.path, &file.index));
        load_input_file(session, &file);
    }
    /* Shapes that the user gave come first, since the rest's dynamic dimensions follow them. */
    for (size_t i = 0; i < session->input_count; i++) {
        if (session->inputs[i])
            check_flags_agree(session->inputs[i], &requests[i]);
        else if (requests[i].has_shape_flag)
            supply_missing(session, i, &requests[i], policy);
    }
    for (size_t i = 0; i < session->input_count; i++) {
        if (!session->inputs[i]) supply_missing(session, i, &requests[i], policy);
        attach_lod(session->inputs[i], &requests[i]);
        for (size_t level = 0; level < requests[i].lod_levels; level++)
            free(requests[i].lod[level]);
    }
    free(requests);
}

void store_input(model_session *session, size_t index, hr_tensor *tensor) {
    const hr_port *port = hr_model_input(session->model, index);
    hr_tensor *earlier = session->inputs[index];
    if (hr_port_kind(port) != HR_ARRAY) {
        if (earlier)
            fail_usage("input '%s' is given twice; a run takes one file for each input",
                       hr_port_name(port));
        session->inputs[index] = tensor;
        return;
    }
    size_t count = earlier ? hr_tensor_item_count(earlier) : 0;
    hr_tensor **items = allocate(count + 1, sizeof(hr_tensor *));
    for (size_t i = 0; i < count; i++) items[i] = hr_tensor_item(earlier, i);
    items[count] = tensor;
    require(hr_tensor_create_array(items, count + 1, &session->inputs[index]));
    free(items);
    hr_tensor_release(earlier);
    hr_tensor_release(tensor);
}
