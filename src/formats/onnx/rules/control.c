/* The operators that have bodies. */
#include "base/integer.h"
#include "formats/compose.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/translate.h"

/* A graph attribute, ordered and with these numbers of inputs and outputs; NULL after a failure. */
static const onnx_argument *find_body(onnx_call *call, const char *name, int input_count,
                                      int output_count) {
    const onnx_argument *body = hr_onnx_argument(call, name, KIND_GRAPH);
    if (call->e->status == HR_OK)
        call->e->status = body ? hr_onnx_order(body->attr.graph, &call->scope->reader->model.pool)
                               : hr_fail(HR_INVALID, "attribute '%s' is missing", name);
    if (!body || call->e->status != HR_OK) return NULL;
    const onnx_graph *graph = body->attr.graph;
    if (graph->inputs.count == input_count && graph->outputs.count == output_count) return body;
    ONNX_REFUSE(call, HR_INVALID, "'%s' has %d inputs and %d outputs; expected %d and %d", name,
                graph->inputs.count, graph->outputs.count, input_count, output_count);
    return NULL;
}

static void emit_into(onnx_frame *frame, const onnx_argument *body, hr_value *const *inputs,
                      hr_value **outputs) {
    const onnx_scope *outer = body->scope;
    hr_onnx_emit_graph((onnx_scope){outer->reader, frame, outer, outer->opsets, outer->arguments,
                                    outer->call_name},
                       body->attr.graph, (hr_values){inputs, body->attr.graph->inputs.count},
                       outputs);
}

/* A node with bodies, while they are built. */
typedef struct nest {
    onnx_call *call;
    onnx_frame *outer;
    onnx_captures captures;
    int body_count;
    struct nested {
        const char *attribute;
        onnx_frame frame;
        const onnx_graph *written; /* NULL for a body of our own making */
        hr_value **inputs, **outputs;
        int output_count;
    } bodies[2];
} nest;

/* NULL where memory ran out. */
static struct nested *open_body(nest *n, const char *attribute, int input_count, int output_count) {
    hr_value **values = hr_onnx_values(n->call, input_count + output_count);
    if (!values) return NULL;
    struct nested *body = &n->bodies[n->body_count++];
    *body = (struct nested){attribute, .inputs = values, .outputs = values + input_count,
                            .output_count = output_count};
    hr_onnx_body_open(&body->frame, n->outer, &n->captures, values, input_count);
    return body;
}

static void add_body(nest *n, const char *attribute, const onnx_argument *written) {
    const onnx_graph *graph = written->attr.graph;
    struct nested *body = open_body(n, attribute, graph->inputs.count, graph->outputs.count);
    if (!body) return;
    body->written = graph;
    for (int i = 0; i < graph->inputs.count; i++)
        hr_emit_name(&body->frame.e, body->inputs[i], graph->inputs.items[i].name);
    emit_into(&body->frame, written, body->inputs, body->outputs);
    if (body->frame.e.status != HR_OK) hr_emit_failure(&n->outer->e, body->frame.e.status);
}

/* Only the port is told, not its value: what a file declares inside a body is often wrong. A type
 * that cannot be read is left out. */
static void declare(hr_graph *graph, hr_port *port, const onnx_named *declared) {
    hr_port read = *port;
    if (hr_onnx_read_type(declared->message, &graph->pool, &read) == HR_OK) *port = read;
}

/* A loop of no iterations takes the types of its outputs from their ports, and the ports of a
 * Loop's counter and condition say whether these are vectors. */
static void declare_ports(const char *op, const struct nested *body) {
    hr_graph *graph = body->frame.e.graph;
    if (!body->written || body->frame.e.status != HR_OK) return;
    for (int i = 0; i < graph->output_count; i++)
        declare(graph, graph->outputs[i], &body->written->outputs.items[i]);
    for (int i = 0; i < 2 && strcmp(op, "Loop") == 0; i++)
        declare(graph, graph->inputs[i], &body->written->inputs.items[i]);
}

/* Adds the node, with the captures after `inputs`, and frees the nest. */
static void finish(nest *n, const char *op, hr_values inputs, hr_attrs attrs, hr_value **outputs,
                   int output_count) {
    hr_emitter *e = &n->outer->e;
    int input_count = inputs.count + n->captures.count, attr_count = 0;
    hr_value **all_inputs = hr_pool_alloc(n->call->pool, input_count, sizeof(hr_value *));
    hr_attr *all_attrs =
        hr_pool_alloc(n->call->pool, attrs.count + n->body_count + 1, sizeof(hr_attr));
    if (!all_inputs || !all_attrs || n->call->e->status != HR_OK) {
        hr_emit_failure(e, all_inputs && all_attrs ? n->call->e->status : HR_NO_MEMORY);
    } else {
        for (int i = 0; i < input_count; i++)
            all_inputs[i] =
                i < inputs.count ? inputs.items[i] : n->captures.values[i - inputs.count];
        for (int i = 0; i < attrs.count; i++) all_attrs[attr_count++] = attrs.items[i];
        all_attrs[attr_count++] = hr_int("captures", n->captures.count);
        for (struct nested *body = n->bodies; body < n->bodies + n->body_count; body++) {
            hr_onnx_body_close(&body->frame, (hr_values){body->outputs, body->output_count});
            declare_ports(op, body);
            all_attrs[attr_count++] = hr_body(body->attribute, body->frame.e.graph);
        }
    }
    hr_emit_many(e, op, (hr_values){all_inputs, input_count}, (hr_attrs){all_attrs, attr_count},
                 outputs, output_count);
    for (int i = 0; i < n->body_count; i++) hr_onnx_body_clear(&n->bodies[i].frame);
    hr_free((void *)n->captures.values);
}

/* With a constant condition only its branch is read, so types and shapes stay known. */
static void branch(onnx_call *call) {
    const onnx_argument *then = find_body(call, "then_branch", 0, call->out_count);
    const onnx_argument *otherwise = find_body(call, "else_branch", 0, call->out_count);
    if (!then || !otherwise) return;
    double condition;
    if (hr_value_scalar(call->in[0], &condition)) {
        emit_into(call->scope->frame, condition != 0 ? then : otherwise, NULL, call->out);
        return;
    }
    nest n = {call, call->scope->frame};
    add_body(&n, "then_branch", then);
    add_body(&n, "else_branch", otherwise);
    finish(&n, "If", HR_IN(call->in[0]), HR_NO_ATTRS, call->out, call->out_count);
}

static void loop(onnx_call *call) {
    int input_count = (int)hr_max(call->in_count, 2);
    const onnx_argument *body = find_body(call, "body", input_count, call->out_count + 1);
    if (!body) return;
    nest n = {call, call->scope->frame};
    add_body(&n, "body", body);
    finish(&n, "Loop", (hr_values){call->in, input_count}, HR_NO_ATTRS, call->out, call->out_count);
}

static void scan(onnx_call *call) {
    const onnx_argument *body = find_body(call, "body", call->in_count, call->out_count);
    if (!body) return;
    nest n = {call, call->scope->frame};
    add_body(&n, "body", body);
    finish(&n, "Scan", (hr_values){call->in, call->in_count}, call->others, call->out,
           call->out_count);
}

void hr_onnx_scan(onnx_call *call, hr_values inputs, onnx_step *step, hr_value **outputs,
                  int output_count) {
    nest n = {call, call->scope->frame};
    struct nested *body = open_body(&n, "body", inputs.count, 3);
    if (body) {
        step(&body->frame.e, call, body->inputs, body->outputs);
        body->output_count = output_count;
    }
    finish(&n, "Scan", inputs, HR_ATTRS(hr_int("num_scan_inputs", inputs.count - 1)), outputs,
           output_count);
}

/* One entry of the batch of an old Scan. `entry` has the inputs, after any sequence length. */
static void scan_entry(onnx_call *call, const onnx_argument *body, struct nested *entry,
                       int scanned_count) {
    hr_emitter *e = &entry->frame.e;
    int input_count = call->in_count - 1, state_count = input_count - scanned_count;
    hr_value **inputs = entry->inputs + (call->in[0] != NULL), *length = NULL, *pads = NULL;
    if (call->in[0]) {
        length = unsqueeze(e, entry->inputs[0], 0);
        pads = concat(e, 0,
                      HR_IN(HR_INTS(e, 0), subtract(e, dim_of(e, inputs[state_count], 0), length)));
    }
    for (int i = state_count; length && i < input_count; i++)
        inputs[i] = slice_between(e, inputs[i], 0, HR_INTS(e, 0), length);
    const int64_t *directions;
    int direction_count = hr_attr_ints(&call->own, "directions", &directions);
    hr_attr attrs[] = {hr_int("num_scan_inputs", scanned_count),
                       hr_ints("scan_input_directions", directions, direction_count)};
    nest n = {call, &entry->frame};
    add_body(&n, "body", body);
    finish(&n, "Scan", (hr_values){inputs, input_count}, (hr_attrs){attrs, direction_count ? 2 : 1},
           entry->outputs, call->out_count);
    for (int i = state_count; length && i < call->out_count; i++)
        entry->outputs[i] =
            hr_emit(e, "Pad", HR_IN(entry->outputs[i], pads, NULL, HR_INTS(e, 0)), HR_NO_ATTRS);
}

/* Opset 8 put a batch axis in front of everything: that is a Scan within a Scan. */
static void scan_batch(onnx_call *call) {
    int64_t scanned_count = int_attr(call, "num_scan_inputs", 0);
    if (scanned_count < 1 || scanned_count >= call->in_count)
        ONNX_REFUSE(call, HR_INVALID, "num_scan_inputs is %lld; expected 1 to %d",
                    (long long)scanned_count, call->in_count - 1);
    const onnx_argument *body = find_body(call, "body", call->in_count - 1, call->out_count);
    if (!body) return;
    hr_values inputs = call->in[0] ? (hr_values){call->in, call->in_count}
                                   : (hr_values){call->in + 1, call->in_count - 1};
    nest n = {call, call->scope->frame};
    struct nested *entry = open_body(&n, "body", inputs.count, call->out_count);
    if (entry) scan_entry(call, body, entry, (int)scanned_count);
    finish(&n, "Scan", inputs, HR_ATTRS(hr_int("num_scan_inputs", inputs.count)), call->out,
           call->out_count);
}

/* A step of the Loop that stands for SequenceMap: (index, condition, sequences so far). */
static void map_item(onnx_call *call, const onnx_argument *body, struct nested *step,
                     hr_value **items) {
    hr_emitter *e = &step->frame.e;
    for (int i = 0; i < call->in_count; i++) {
        items[i] = hr_onnx_body_capture(&step->frame, call->in[i]);
        if (i == 0 || call->in[i]->tensor.kind == HR_ARRAY)
            items[i] = hr_emit_binary(e, "SequenceAt", items[i], step->inputs[0]);
    }
    step->outputs[0] = step->inputs[1];
    emit_into(&step->frame, body, items, step->outputs + 1);
    for (int i = 0; i < call->out_count; i++)
        step->outputs[1 + i] =
            hr_emit_binary(e, "SequenceInsert", step->inputs[2 + i], step->outputs[1 + i]);
}

static void sequence_map(onnx_call *call) {
    hr_emitter *e = call->e;
    for (int i = 1; i < call->in_count; i++)
        if (!call->in[i] || !hr_tensor_is_typed(&call->in[i]->tensor))
            ONNX_REFUSE(call, HR_UNSUPPORTED,
                        "cannot tell whether input %d is a sequence or a tensor", i);
    const onnx_argument *body = find_body(call, "body", call->in_count, call->out_count);
    hr_value **inputs = hr_onnx_values(call, 2 + call->out_count + call->in_count);
    if (!body || !inputs) return;
    inputs[0] = hr_emit_unary(e, "SequenceLength", call->in[0]);
    inputs[1] = hr_emit_scalar(e, HR_BOOL, 1);
    for (int i = 0; i < call->out_count; i++) {
        hr_port item = {.dtype = HR_F32};
        if (e->status == HR_OK)
            e->status =
                hr_onnx_read_type(body->attr.graph->outputs.items[i].message, call->pool, &item);
        inputs[2 + i] =
            hr_emit(e, "SequenceEmpty", (hr_values){0}, HR_ATTRS(hr_int("dtype", item.dtype)));
    }
    nest n = {call, call->scope->frame};
    struct nested *step = open_body(&n, "body", 2 + call->out_count, 1 + call->out_count);
    if (step) map_item(call, body, step, inputs + 2 + call->out_count);
    finish(&n, "Loop", (hr_values){inputs, 2 + call->out_count}, HR_NO_ATTRS, call->out,
           call->out_count);
}

const onnx_rule hr_onnx_control_rules[] = {
    {"If", "x", "", branch},
    {"Loop", "??*", "", loop},
    {"Scan", "?x*", "num_scan_inputs:i! directions:I", scan_batch, 9},
    {"Scan", "x*", "...", scan},
    {"SequenceMap", "x*", "", sequence_map},
    {0}};
