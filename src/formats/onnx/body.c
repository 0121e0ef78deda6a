#include "formats/onnx/scope.h"

static hr_value *add_input(onnx_frame *body, const char *name) {
    hr_value *value = NULL;
    hr_port port = hr_port_named(name);
    if (body->e.status == HR_OK) body->e.status = hr_graph_add_input(body->e.graph, &port, &value);
    return value ? value : hr_emit_failure(&body->e, body->e.status);
}

/* Every body of a node takes all of its captures, those that only another one uses too. */
static void add_captured_inputs(onnx_frame *body) {
    while (body->e.status == HR_OK) {
        int next = body->e.graph->input_count - body->own_input_count;
        if (next == body->captures->count) return;
        hr_value *outer = body->captures->values[next], *inner = add_input(body, outer->name);
        if (body->e.status == HR_OK)
            body->e.status =
                hr_map_put(&body->inner, (const void *)&outer, sizeof(hr_value *), inner);
    }
}

void hr_onnx_body_open(onnx_frame *body, onnx_frame *outer, onnx_captures *captures,
                       hr_value **inputs, int input_count) {
    *body = (onnx_frame){
        {.name = outer->e.name, .status = outer->e.status}, outer, captures, input_count};
    body->e.defers_failures = true;
    if (body->e.status == HR_OK) body->e.status = hr_graph_create(&body->e.graph);
    for (int i = 0; i < input_count; i++) inputs[i] = add_input(body, "");
    add_captured_inputs(body);
}

static hr_status bring_in(onnx_frame *body, hr_value *outer) {
    if (outer->is_constant && !outer->producer) {
        hr_value *copy = hr_emit_constant_copy(&body->e, outer);
        HR_TRY(body->e.status);
        return hr_map_put(&body->inner, (const void *)&outer, sizeof(hr_value *), copy);
    }
    onnx_captures *captures = body->captures;
    HR_TRY(hr_reserve((void *)&captures->values, &captures->capacity, captures->count + 1,
                      sizeof(hr_value *)));
    captures->values[captures->count++] = outer;
    add_captured_inputs(body);
    return body->e.status;
}

hr_value *hr_onnx_body_capture(onnx_frame *body, hr_value *outer_value) {
    const void *key = (const void *)&outer_value;
    if (body->e.status == HR_OK) body->e.status = body->outer->e.status;
    if (body->e.status == HR_OK && !hr_map_get(&body->inner, key, sizeof(hr_value *)))
        body->e.status = bring_in(body, outer_value);
    return body->e.status == HR_OK ? hr_map_get(&body->inner, key, sizeof(hr_value *))
                                   : hr_emit_failure(&body->e, body->e.status);
}

void hr_onnx_body_close(onnx_frame *body, hr_values outputs) {
    add_captured_inputs(body);
    for (int i = 0; i < outputs.count && body->e.status == HR_OK; i++) {
        hr_port port = hr_port_named(outputs.items[i]->name);
        body->e.status = hr_graph_add_output(body->e.graph, &port, outputs.items[i]);
    }
    if (body->e.status != HR_OK) hr_emit_failure(&body->outer->e, body->e.status);
}

void hr_onnx_body_clear(onnx_frame *body) {
    hr_graph_release(body->e.graph);
    hr_map_free(&body->inner);
}
