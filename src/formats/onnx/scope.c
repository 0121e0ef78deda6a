#include "formats/onnx/translate.h"

/* Stands in a scope for an input of a function that its caller left out. */
static char left_out;
/* And for an optional output that no rule computes, which is fine until something reads it. */
static char not_computed;

static hr_status bind(onnx_scope *scope, const char *name, hr_value *value) {
    return hr_map_put_text(&scope->values, name, value ? (void *)value : &left_out);
}

static hr_value *bring(onnx_frame *frame, const onnx_frame *owner, hr_value *value) {
    if (frame == owner) return value;
    if (!hr_onnx_is_packed(value))
        return hr_onnx_body_capture(frame, bring(frame->outer, owner, value));
    hr_value *bytes = bring(frame, owner, value->producer->inputs[0]), *unpacked;
    hr_emit_like(&frame->e, value->producer, &bytes, &unpacked);
    return unpacked;
}

static hr_status look_up(const onnx_scope *scope, const char *name, hr_value **out_value) {
    *out_value = NULL;
    if (!*name) return HR_OK;
    for (const onnx_scope *owner = scope; owner; owner = owner->outer) {
        void *found = hr_map_get_text(&owner->values, name);
        if (!found) continue;
        if (found == &not_computed)
            return hr_fail(HR_UNSUPPORTED, "'%s' is an optional output that is not supported",
                           name);
        if (found != &left_out) *out_value = bring(scope->frame, owner->frame, found);
        return scope->frame->e.status;
    }
    return hr_fail(HR_BAD_FILE, "the value '%s' is used, but nothing defines it", name);
}

hr_value *hr_onnx_emit_tensor(const onnx_scope *scope, const onnx_named *tensor) {
    hr_emitter *e = &scope->frame->e;
    hr_onnx_storage *storage = &scope->reader->storage;
    hr_tensor stored = {0};
    onnx_packing packing = {0};
    if (e->status == HR_OK)
        e->status = tensor->is_sparse
                        ? hr_onnx_read_sparse_tensor(storage, tensor->message, &stored)
                        : hr_onnx_read_packed_tensor(storage, tensor->message, &stored, &packing);
    hr_value *constant = hr_emit_constant(e, tensor->name, &stored);
    hr_tensor_clear(&stored);
    if (!packing.bits) return constant;
    constant = hr_emit(e, "UnpackBits", HR_IN(constant),
                       HR_ATTRS(hr_int("bits", packing.bits), hr_int("signed", packing.is_signed),
                                hr_int("is_type", 1),
                                hr_ints("shape", packing.shape.dims, packing.shape.rank)));
    hr_emit_name(e, constant, tensor->name);
    return constant;
}

static hr_status emit_node(onnx_scope *scope, const onnx_node *node, hr_pool *pool) {
    hr_emitter *e = &scope->frame->e;
    /* The survey cannot count the bodies that are handed to functions. */
    HR_TRY(hr_check_node_count(++scope->reader->emitted_count));
    hr_value **inputs =
        hr_pool_alloc(pool, node->input_count + node->output_count, sizeof(hr_value *));
    e->name = scope->call_name ? hr_pool_format(pool, "%.200s/%s", scope->call_name, node->name)
                               : node->name;
    if (!inputs || !e->name) return HR_NO_MEMORY;
    hr_value **outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++) {
        hr_status status = look_up(scope, node->inputs[i], &inputs[i]);
        if (status != HR_OK) return hr_fail_in(status, "node '%s' (%s)", e->name, node->op);
    }
    int first_new_id = e->graph->value_count;
    hr_onnx_translate(scope, node, (hr_values){inputs, node->input_count}, outputs, pool);
    for (int i = 0; i < node->output_count && e->status == HR_OK; i++) {
        if (!*node->outputs[i]) continue;
        if (!outputs[i]) {
            HR_TRY(hr_map_put_text(&scope->values, node->outputs[i], &not_computed));
            continue;
        }
        /* An input that is passed on keeps its own name. */
        if (outputs[i]->id >= first_new_id) hr_emit_name(e, outputs[i], node->outputs[i]);
        HR_TRY(bind(scope, node->outputs[i], outputs[i]));
    }
    return e->status;
}

static hr_status emit_graph(onnx_scope *scope, const onnx_graph *graph, hr_values inputs,
                            hr_value **outputs) {
    hr_emitter *e = &scope->frame->e;
    if (scope->reader->depth > ONNX_DEEPEST_NESTING)
        return hr_fail(HR_UNSUPPORTED, "bodies and function calls are nested more than %d deep",
                       ONNX_DEEPEST_NESTING);
    for (int i = 0; i < graph->inputs.count; i++)
        HR_TRY(bind(scope, graph->inputs.items[i].name, i < inputs.count ? inputs.items[i] : NULL));
    for (int i = 0; i < graph->initializers.count; i++) {
        const onnx_named *stored = &graph->initializers.items[i];
        if (!stored->is_needed) continue;
        hr_value *constant = hr_onnx_emit_tensor(scope, stored);
        if (e->status != HR_OK) return hr_fail_in(e->status, "initializer '%s'", stored->name);
        HR_TRY(bind(scope, stored->name, constant));
    }
    for (int i = 0; i < graph->order_count; i++) {
        hr_pool pool = {0};
        hr_status status = emit_node(scope, graph->order[i], &pool);
        hr_pool_free(&pool);
        HR_TRY(status);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        HR_TRY(look_up(scope, graph->outputs.items[i].name, &outputs[i]));
        if (!outputs[i]) return hr_fail(HR_BAD_FILE, "output %d of a graph has no value", i);
    }
    return HR_OK;
}

void hr_onnx_emit_graph(onnx_scope scope, const onnx_graph *graph, hr_values inputs,
                        hr_value **outputs) {
    hr_emitter *e = &scope.frame->e;
    const char *outer_name = e->name;
    scope.reader->depth++;
    if (e->status == HR_OK) e->status = emit_graph(&scope, graph, inputs, outputs);
    scope.reader->depth--;
    e->name = outer_name;
    hr_map_free(&scope.values);
    for (int i = 0; e->status != HR_OK && i < graph->outputs.count; i++)
        outputs[i] = hr_emit_failure(e, e->status);
}
