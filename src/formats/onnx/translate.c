#include "formats/onnx/translate.h"

#include "base/integer.h"
#include "formats/attributes.h"
#include "formats/onnx/nchwc_block.h"
#include "formats/onnx/rules/fused.h"
#include "ops/list.h"

static const onnx_rule *find_in(const onnx_rule *const *tables, const char *op, int64_t opset) {
    for (; *tables; tables++)
        for (const onnx_rule *rule = *tables; rule->op; rule++)
            if (*rule->op == *op && strcmp(rule->op, op) == 0 &&
                (!rule->before_opset || opset < rule->before_opset))
                return rule;
    return NULL;
}

static const onnx_rule *find_rule(const onnx_node *node, onnx_opsets opsets) {
    static const onnx_rule *const standard[] = {hr_onnx_upgrade_rules,    hr_onnx_control_rules,
                                                hr_onnx_tensor_rules,     hr_onnx_math_rules,
                                                hr_onnx_attention_rules,  hr_onnx_quantized_rules,
                                                hr_onnx_recurrence_rules, hr_onnx_packing_rules,
                                                hr_onnx_withdrawn_rules,  NULL};
    static const onnx_rule *const microsoft[] = {
        hr_onnx_fused_rules,      hr_onnx_ms_attention_rules, hr_onnx_ms_quantized_rules,
        hr_onnx_ms_decoder_rules, hr_onnx_ms_block_rules,     NULL};
    if (!*node->domain) return find_in(standard, node->op, opsets.standard);
    if (strcmp(node->domain, ONNX_NCHWC_DOMAIN) == 0)
        return find_in((const onnx_rule *const[]){hr_onnx_nchwc_rules, NULL}, node->op, 1);
    return strcmp(node->domain, "com.microsoft") == 0
               ? find_in(microsoft, node->op, opsets.microsoft)
               : NULL;
}

bool hr_onnx_is_supported(const onnx_node *node, onnx_opsets opsets) {
    const hr_op *record = *node->domain ? NULL : hr_op_find(node->op);
    return (record && !(record->flags & (HR_OP_NOT_ONNX | HR_OP_HAS_BODIES))) ||
           find_rule(node, opsets);
}

static const onnx_argument *find_argument(onnx_arguments arguments, const char *name) {
    for (int i = 0; i < arguments.count; i++)
        if (strcmp(arguments.items[i].attr.plain.name, name) == 0) return &arguments.items[i];
    return NULL;
}

const onnx_argument *hr_onnx_argument(const onnx_call *call, const char *name, int kind) {
    const onnx_argument *argument = find_argument(call->arguments, name);
    return argument && argument->attr.kind == kind ? argument : NULL;
}

/* A reference to an attribute that the function was not given leaves this one out too. */
static hr_status resolve_arguments(const onnx_scope *scope, const onnx_node *node, hr_pool *pool,
                                   onnx_arguments *resolved) {
    const onnx_function *function = node->function;
    int default_count = function ? function->default_count : 0;
    *resolved = (onnx_arguments){
        hr_pool_alloc(pool, node->attr_count + default_count, sizeof(onnx_argument))};
    if (!resolved->items) return HR_NO_MEMORY;
    for (int i = 0; i < node->attr_count + default_count; i++) {
        const onnx_attr *attr =
            i < node->attr_count ? &node->attrs[i] : &function->defaults[i - node->attr_count];
        onnx_argument written = {*attr, scope};
        const onnx_argument *argument =
            attr->reference ? find_argument(scope->arguments, attr->reference) : &written;
        if (!argument) continue;
        resolved->items[resolved->count] = *argument;
        resolved->items[resolved->count++].attr.plain.name = attr->plain.name;
    }
    return HR_OK;
}

/* Hints to runtimes, which change no result. */
static bool is_hint(const char *name) {
    return *name == '_' || strcmp(name, "consumed_inputs") == 0;
}

static hr_status sort_attributes(onnx_call *call) {
    const char *declared = call->rule->attributes;
    hr_attr *own = hr_pool_alloc(call->pool, 2 * (size_t)call->arguments.count, sizeof *own);
    if (!own) return HR_NO_MEMORY;
    hr_attr *others = own + call->arguments.count;
    call->own.attrs.items = own;
    call->others.items = others;
    for (int i = 0; i < call->arguments.count; i++) {
        const hr_attr *attr = &call->arguments.items[i].attr.plain;
        if (!attr->type || is_hint(attr->name)) continue;
        if (strstr(declared, "...") && !hr_attrs_declared_type(declared, attr->name))
            others[call->others.count++] = *attr;
        else
            own[call->own.attrs.count++] = *attr;
    }
    return hr_attrs_check(call->own.attrs, declared);
}

static hr_status take_inputs(onnx_call *call, hr_values inputs) {
    const char *letters = call->rule->inputs;
    int listed = (int)strcspn(letters, "*");
    call->in_count = inputs.count;
    while (call->in_count && !inputs.items[call->in_count - 1]) call->in_count--;
    if (!letters[listed] && call->in_count > listed)
        return hr_fail(HR_INVALID, "%d inputs; expected at most %d", call->in_count, listed);
    if (!(call->in = hr_onnx_values(call, (int)hr_max(listed, inputs.count)))) return HR_NO_MEMORY;
    for (int i = 0; i < inputs.count; i++) call->in[i] = inputs.items[i];
    for (int i = 0; i < listed; i++)
        if (letters[i] == 'x' && !call->in[i]) return hr_fail(HR_INVALID, "input %d is missing", i);
    return HR_OK;
}

hr_value **hr_onnx_values(onnx_call *call, int count) {
    hr_value **values = hr_pool_alloc(call->pool, count, sizeof(hr_value *));
    if (!values) hr_emit_failure(call->e, HR_NO_MEMORY);
    return values;
}

void hr_onnx_forward(onnx_call *call, const char *op, hr_values inputs, hr_attrs extra) {
    int count = call->others.count;
    hr_attr *attrs = hr_pool_alloc(call->pool, count + extra.count, sizeof *attrs);
    if (!attrs) hr_emit_failure(call->e, HR_NO_MEMORY);
    for (int i = 0; attrs && i < count + extra.count; i++)
        attrs[i] = i < count ? call->others.items[i] : extra.items[i - count];
    hr_emit_many(call->e, op, inputs, (hr_attrs){attrs, count + extra.count}, call->out,
                 call->out_count);
}

hr_value *hr_onnx_emit_floats(onnx_call *call, const double *values, int count) {
    hr_tensor vector = {.data = hr_pool_alloc(call->pool, count, sizeof(float)),
                        .dtype = HR_F32,
                        .shape = {1, {count}}};
    if (!vector.data) return hr_emit_failure(call->e, HR_NO_MEMORY);
    hr_convert(vector.data, HR_F32, values, HR_F64, count);
    return hr_emit_constant(call->e, "", &vector);
}

hr_value *hr_onnx_forward_one(onnx_call *call, const char *op, hr_values inputs, hr_attrs extra) {
    hr_value *result;
    onnx_call step = *call;
    step.out = &result;
    step.out_count = 1;
    hr_onnx_forward(&step, op, inputs, extra);
    return result;
}

int64_t hr_onnx_count_attr(onnx_call *call, const char *name, int64_t fallback) {
    return hr_get_count(hr_typed_attributes(call->e, &call->own.attrs), name, fallback);
}

hr_value *hr_onnx_ints_attr(onnx_call *call, const char *name) {
    const hr_attr *attr = hr_attrs_find(call->own.attrs, name);
    return attr ? hr_emit_ints(call->e, attr->integers, attr->count) : NULL;
}

int hr_onnx_choice_attr(onnx_call *call, const char *name, const char *choices) {
    return hr_get_choice(hr_typed_attributes(call->e, &call->own.attrs), name, choices);
}

hr_dtype hr_onnx_dtype_attr(onnx_call *call, const char *name, hr_dtype fallback) {
    hr_dtype dtype = fallback;
    if (call->e->status == HR_OK && has_attr(call, name))
        call->e->status = hr_onnx_dtype(int_attr(call, name, 0), &dtype);
    return dtype;
}

static void take_as_it_is(onnx_call *call) {
    /* A type that headrace lacks is refused by name, and before it runs. */
    static const char *const type_attributes[] = {"to", "dtype", "output_dtype", "output_datatype"};
    for (int i = 0; i < HR_COUNT_OF(type_attributes) && call->e->status == HR_OK; i++) {
        const hr_attr *attr = hr_attrs_find(call->others, type_attributes[i]);
        hr_dtype dtype;
        if (attr && attr->type == HR_ATTR_INT && attr->integer)
            call->e->status = hr_onnx_dtype(attr->integer, &dtype);
    }
    hr_onnx_forward(call, call->op, (hr_values){call->in, call->in_count}, HR_NO_ATTRS);
}

static hr_status call_function(onnx_call *call, onnx_function *function, hr_values inputs) {
    const onnx_graph *graph = &function->graph;
    HR_TRY(hr_onnx_order(&function->graph, &call->scope->reader->model.pool));
    if (inputs.count > graph->inputs.count || call->out_count > graph->outputs.count)
        return hr_fail(HR_INVALID, "%d inputs and %d outputs; the function has %d and %d",
                       inputs.count, call->out_count, graph->inputs.count, graph->outputs.count);
    if (!(call->out = hr_onnx_values(call, graph->outputs.count))) return HR_NO_MEMORY;
    hr_onnx_emit_graph((onnx_scope){call->scope->reader, call->scope->frame, NULL, function->opsets,
                                    call->arguments, call->e->name},
                       graph, inputs, call->out);
    return call->e->status;
}

/* Integers of few bits are widened to bytes, which is right only where they are dequantized. */
static hr_status check_packed_inputs(const onnx_call *call) {
    if (strcmp(call->op, "DequantizeLinear") == 0 || strcmp(call->op, "GatherBlockQuantized") == 0)
        return HR_OK;
    for (int i = 0; i < call->in_count; i++) {
        hr_dtype dtype;
        if (hr_onnx_is_packed(call->in[i]))
            return hr_onnx_dtype(hr_onnx_packed_type(call->in[i]), &dtype);
    }
    return HR_OK;
}

static hr_status apply_rule(onnx_call *call, const onnx_node *node, hr_values inputs) {
    static const onnx_rule same = {"", "*", "...", take_as_it_is};
    if (!*node->domain && call->scope->opsets.standard < 1)
        return hr_fail(HR_BAD_FILE, "the file names no opset for it, and may be truncated");
    if (!hr_onnx_is_supported(node, call->scope->opsets))
        return hr_fail(HR_UNSUPPORTED, "the operator is not supported");
    call->rule = find_rule(node, call->scope->opsets);
    if (!call->rule) call->rule = &same;
    HR_TRY(sort_attributes(call));
    HR_TRY(take_inputs(call, inputs));
    HR_TRY(check_packed_inputs(call));
    if (!(call->out = hr_onnx_values(call, (int)hr_max(call->out_count, ONNX_LEAST_OUTPUT_ROOM))))
        return HR_NO_MEMORY;
    call->rule->translate(call);
    return call->e->status;
}

static hr_status translate(onnx_call *call, const onnx_node *node, hr_values inputs,
                           hr_value **outputs) {
    const hr_op *record = hr_op_find(node->op);
    bool counts_outputs = record && record->max_outputs == HR_VARIADIC;
    while (!counts_outputs && call->out_count > 1 && !*node->outputs[call->out_count - 1])
        call->out_count--;
    HR_TRY(resolve_arguments(call->scope, node, call->pool, &call->arguments));
    HR_TRY(node->function ? call_function(call, node->function, inputs)
                          : apply_rule(call, node, inputs));
    for (int i = 0; i < call->out_count; i++) outputs[i] = call->out[i];
    return HR_OK;
}

/* Makes the message name the file's operator, where it names a step of its translation or
 * nothing. */
static void name_failure(const char *name, const char *op) {
    static const char before[] = "node '", after[] = "' (";
    const char *rest = hr_last_error();
    const char *parts[] = {before, name, after};
    for (int i = 0; rest && i < HR_COUNT_OF(parts); i++)
        rest = strncmp(rest, parts[i], strlen(parts[i])) == 0 ? rest + strlen(parts[i]) : NULL;
    if (!rest)
        hr_prefix_message("node '%s' (%s)", name, op);
    else if (strncmp(rest, op, strlen(op)) != 0 || rest[strlen(op)] != ')')
        hr_set_message("node '%s' (%s, in its %s", name, op, rest);
}

void hr_onnx_translate(const onnx_scope *scope, const onnx_node *node, hr_values inputs,
                       hr_value **outputs, hr_pool *pool) {
    onnx_call call = {&scope->frame->e, scope, pool, .op = node->op,
                      .out_count = node->output_count};
    hr_status status = translate(&call, node, inputs, outputs);
    if (status == HR_OK) return;
    name_failure(call.e->name, node->op);
    hr_emit_failure(call.e, status);
}
