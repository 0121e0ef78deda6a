#include "formats/mxnet/translate.h"

#include <stdlib.h>

#include "formats/mxnet/translation.h"
#include "formats/mxnet/variables.h"
#include "formats/operators.h"
#include "formats/words.h"

static const char *const rnn_suffixes[] = {"_output", "_state", "_state_cell"};

static const hr_mx_rule *find_rule(const char *op) {
    static const hr_mx_rule *const families[] = {
        hr_mx_window_rules, hr_mx_layer_rules,     hr_mx_elementwise_rules,
        hr_mx_shape_rules,  hr_mx_index_rules,     hr_mx_reduction_rules,
        hr_mx_image_rules,  hr_mx_detection_rules, hr_mx_recurrent_rules};
    for (int i = 0; i < HR_COUNT_OF(families); i++)
        for (const hr_mx_rule *rule = families[i]; rule->names; rule++)
            if (hr_find_word(rule->names, op) >= 0) return rule;
    return NULL;
}

static bool is_rnn(const hr_mx_node *node) {
    return node->op && strcmp(node->op, "RNN") == 0;
}

/* As MXNet lists it. NULL where memory ran out. */
static const char *output_name(hr_pool *pool, const hr_mx_node *node, int index) {
    if (!node->op) return node->name;
    if ((node->output_count == 1 || is_rnn(node)) && index < HR_COUNT_OF(rnn_suffixes))
        return hr_pool_format(pool, "%s%s", node->name, rnn_suffixes[index]);
    return hr_pool_format(pool, "%s_output%d", node->name, index);
}

/* Which of the node's outputs has that name, or -1. The node's own name stands for the first. */
static int output_index(const hr_mx_node *node, const char *name) {
    size_t length = strlen(node->name);
    if (strncmp(name, node->name, length) != 0) return -1;
    const char *suffix = name + length;
    if (!*suffix) return 0;
    for (int i = 0; is_rnn(node) && i < HR_COUNT_OF(rnn_suffixes); i++)
        if (strcmp(suffix, rnn_suffixes[i]) == 0) return i;
    if (!node->op || strncmp(suffix, "_output", strlen("_output")) != 0) return -1;
    const char *digits = suffix + strlen("_output");
    if (digits[strspn(digits, "0123456789")]) return -1;
    return (int)hr_min(strtol(digits, NULL, 10), INT32_MAX);
}

static hr_status find_output(const hr_mx_symbol *symbol, const char *name, hr_mx_entry *out_entry) {
    for (int i = symbol->node_count - 1; i >= 0; i--) {
        *out_entry = (hr_mx_entry){symbol->nodes[i], output_index(symbol->nodes[i], name)};
        if (out_entry->index >= 0) return HR_OK;
    }
    return hr_fail(HR_INVALID, "the symbol has no value '%s'; expected NAME_output for a node NAME",
                   name);
}

static hr_status choose_outputs(hr_mx_model *model, const hr_import_request *request) {
    hr_mx_symbol *symbol = &model->symbol;
    model->output_names = request->outputs;
    symbol->head_count = request->output_count;
    symbol->heads = hr_pool_alloc(&symbol->pool, symbol->head_count, sizeof(hr_mx_entry));
    if (!symbol->heads) return HR_NO_MEMORY;
    for (int i = 0; i < symbol->head_count; i++)
        HR_TRY(find_output(symbol, request->outputs[i], &symbol->heads[i]));
    return HR_OK;
}

static hr_status mark_needed(const hr_mx_symbol *symbol, json_t *counts, json_t *unsupported) {
    for (int i = 0; i < symbol->head_count; i++) symbol->heads[i].node->is_needed = true;
    for (int i = symbol->node_count - 1; i >= 0; i--) {
        hr_mx_node *node = symbol->nodes[i];
        if (!node->is_needed || !node->op) continue;
        node->rule = find_rule(node->op);
        HR_TRY(hr_count_operator(node->rule ? counts : unsupported, node->op));
        if (node->input_count) node->inputs[0].node->first_consumer = node;
        for (int k = 2; is_rnn(node) && k < node->input_count; k++)
            node->inputs[k].node->first_consumer = node;
        bool is_loss = node->rule && node->rule->traits & HR_MX_LOSS;
        for (int k = 0; k < node->input_count && !(is_loss && k); k++)
            node->inputs[k].node->is_needed = true;
    }
    return hr_refuse_operators(unsupported);
}

hr_status hr_mx_select(hr_mx_model *model, const hr_import_request *request, json_t *counts) {
    if (request->output_count) HR_TRY(choose_outputs(model, request));
    json_t *unsupported = json_object();
    hr_status status = mark_needed(&model->symbol, counts, unsupported);
    json_decref(unsupported);
    return status;
}

static hr_status fail_in_node(const hr_mx_node *node, hr_status status) {
    if (node->rule->traits & HR_MX_WEIGHTED && node->input_count > 1)
        return hr_fail_in(status, "operator %s '%s', with '%s'", node->op, node->name,
                          node->inputs[1].node->name);
    return hr_fail_in(status, "operator %s '%s'", node->op, node->name);
}

static hr_status translate_node(hr_mx_symbol *symbol, hr_mx_node *node, hr_emitter *e) {
    hr_mx_translation t = {e, symbol, node, node->rule->variant};
    t.attrs = (hr_attributes){e, &hr_mx_attribute_format, &t};
    int first_new_value = e->graph->value_count;
    e->name = node->name;
    hr_value *x = node->rule->traits & HR_MX_NO_INPUT ? NULL : hr_mx_input(&t, 0);
    hr_value *y = e->status == HR_OK ? node->rule->translate(&t, x) : NULL;
    if (e->status != HR_OK) return fail_in_node(node, e->status);
    if (y) {
        node->outputs = hr_pool_copy(&symbol->pool, &y, 1, sizeof(hr_value *));
        node->output_count = 1;
    }
    if (!node->outputs) return HR_NO_MEMORY;
    for (int i = 0; i < node->output_count; i++) {
        if (node->outputs[i]->id < first_new_value) continue;
        const char *name = output_name(&symbol->pool, node, i);
        if (!name) return HR_NO_MEMORY;
        hr_emit_name(e, node->outputs[i], name);
    }
    return e->status;
}

static hr_status add_head(hr_mx_model *model, int position, hr_map *names, hr_graph *graph) {
    hr_pool *pool = &model->symbol.pool;
    hr_mx_entry head = model->symbol.heads[position];
    if (head.index >= head.node->output_count)
        return hr_fail(HR_UNSUPPORTED, "output %d of '%s' is asked for, but it has %d in inference",
                       head.index, head.node->name, head.node->output_count);
    const char *name = model->output_names ? model->output_names[position]
                                           : output_name(pool, head.node, head.index);
    /* Gluon gives one name to every use of a block. */
    while (name && hr_map_get_text(names, name))
        name = hr_pool_format(pool, "%s_%d", name, position);
    if (!name) return HR_NO_MEMORY;
    HR_TRY(hr_map_put_text(names, name, head.node));
    hr_value *value = head.node->outputs[head.index];
    hr_port port = hr_port_named(name);
    port.dtype = value->tensor.dtype;
    port.shape = value->tensor.shape;
    for (int i = 0; i < port.shape.rank; i++)
        port.shape.dims[i] = hr_max(port.shape.dims[i], HR_UNKNOWN);
    return hr_graph_add_output(graph, &port, value);
}

hr_status hr_mx_translate(hr_mx_model *model, hr_graph *graph) {
    hr_mx_symbol *symbol = &model->symbol;
    hr_emitter e = {.graph = graph};
    HR_TRY(hr_mx_add_variables(model, graph));
    for (int i = 0; i < symbol->node_count; i++)
        if (symbol->nodes[i]->rule) HR_TRY(translate_node(symbol, symbol->nodes[i], &e));
    hr_map names = {0};
    hr_status status = HR_OK;
    for (int i = 0; i < symbol->head_count && status == HR_OK; i++)
        status = add_head(model, i, &names, graph);
    hr_map_free(&names);
    return status;
}
