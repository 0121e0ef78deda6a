#include "formats/paddle/translate.h"

#include <ctype.h>
#include <stdio.h>

#include "formats/operators.h"
#include "formats/paddle/translation.h"
#include "formats/words.h"

static const hr_pd_rule *find_rule(const hr_pd_program *program, const char *type) {
    static const hr_pd_rule *const families[] = {
        hr_pd_elementwise_rules, hr_pd_window_rules, hr_pd_layer_rules,
        hr_pd_shape_rules,       hr_pd_fill_rules,   hr_pd_index_rules,
        hr_pd_reduction_rules,   hr_pd_image_rules,  hr_pd_recurrent_rules,
        hr_pd_sequence_rules,    hr_pd_box_rules,    hr_pd_suppression_rules,
        hr_pd_quantization_rules};
    for (int i = 0; i < HR_COUNT_OF(families); i++)
        for (const hr_pd_rule *rule = families[i]; rule->translate; rule++)
            if (hr_find_word(program->is_pir ? rule->pir_names : rule->names, type) >= 0)
                return rule;
    return NULL;
}

static hr_status choose_outputs(hr_pd_program *program, const hr_import_request *request) {
    if (request->output_count) program->fetches.count = 0;
    for (int i = 0; i < request->output_count; i++) {
        hr_pd_var *var = hr_map_get_text(&program->vars, request->outputs[i]);
        if (var && var->elements.count == 1) var = var->elements.items[0];
        if (!var)
            return hr_fail(HR_INVALID, "the program has no variable '%s'", request->outputs[i]);
        HR_TRY(hr_pd_add_port(&program->fetches, request->outputs[i], var, i));
    }
    if (program->fetches.count) return HR_OK;
    return hr_fail(HR_BAD_FILE, "the program fetches nothing; expected one saved for inference");
}

static bool is_any_needed(hr_pd_slots slots) {
    for (int i = 0; i < slots.count; i++)
        for (int k = 0; k < slots.items[i].vars.count; k++)
            if (slots.items[i].vars.items[k]->is_needed) return true;
    return false;
}

static void mark_needed(hr_pd_slots slots) {
    for (int i = 0; i < slots.count; i++)
        for (int k = 0; k < slots.items[i].vars.count; k++)
            slots.items[i].vars.items[k]->is_needed = true;
}

/* A search of the tables is slow, so `by_type` keeps each rule that has been found. */
static hr_status assign_rules(hr_pd_program *program, hr_map *by_type, json_t *counts,
                              json_t *unsupported) {
    for (int i = 0; i < program->op_count; i++) {
        hr_pd_op *op = &program->ops[i];
        if (!op->is_needed) continue;
        op->rule = hr_map_get_text(by_type, op->type);
        if (!op->rule && (op->rule = find_rule(program, op->type)))
            HR_TRY(hr_map_put_text(by_type, op->type, (void *)op->rule));
        HR_TRY(hr_count_operator(op->rule ? counts : unsupported, op->type));
    }
    return hr_refuse_operators(unsupported);
}

hr_status hr_pd_select(hr_pd_program *program, const hr_import_request *request,
                       hr_import *import) {
    HR_TRY(choose_outputs(program, request));
    for (int i = 0; i < program->fetches.count; i++)
        program->fetches.items[i].var->is_needed = true;
    for (int i = 0; i < program->feeds.count && !request->output_count; i++)
        program->feeds.items[i].var->is_needed = true;
    for (int i = program->op_count - 1; i >= 0; i--) {
        hr_pd_op *op = &program->ops[i];
        op->is_needed = is_any_needed(op->outputs);
        if (op->is_needed) mark_needed(op->inputs);
    }
    json_t *unsupported = json_object();
    hr_map by_type = {0};
    hr_status status = assign_rules(program, &by_type, import->operators, unsupported);
    hr_map_free(&by_type);
    json_decref(unsupported);
    return status;
}

/* Paddle does not hold a feed to its declared sizes, and published models rely on that. */
static hr_status add_feed(hr_pd_program *program, const hr_pd_port *feed, hr_graph *graph) {
    hr_pd_var *var = feed->var;
    if (var->dtype == HR_NO_DTYPE)
        return hr_fail(HR_UNSUPPORTED, "feed '%s' is no dense tensor of a supported type",
                       feed->name);
    if (var->lod_levels < 0 || var->lod_levels > HR_MAX_LOD_LEVELS)
        return hr_fail(HR_BAD_FILE, "feed '%s' has %d levels of LoD; the limit is %d", feed->name,
                       var->lod_levels, HR_MAX_LOD_LEVELS);
    hr_port port = hr_port_named(feed->name);
    port.dtype = var->dtype;
    port.lod_levels = var->lod_levels;
    port.shape.rank = var->shape.rank;
    for (int i = 0; i < var->shape.rank; i++) {
        port.shape.dims[i] = HR_UNKNOWN;
        port.dim_hints[i] = hr_max(var->shape.dims[i], 0);
    }
    HR_TRY(hr_graph_add_input(graph, &port, &var->value));
    hr_pd_lod lod = {graph->inputs[graph->input_count - 1], var->lod_levels};
    var->lod = hr_pool_copy(&program->pool, &lod, 1, sizeof lod);
    var->lod_fits = true;
    return var->lod ? HR_OK : HR_NO_MEMORY;
}

/* Notes the writer of every output, and returns the name of the first. */
static const char *claim_outputs(const hr_pd_op *op, hr_pd_vars first) {
    for (int i = 0; i < op->outputs.count; i++)
        for (int k = 0; k < op->outputs.items[i].vars.count; k++)
            op->outputs.items[i].vars.items[k]->writer = op;
    return first.count ? first.items[0]->name : op->type;
}

/* Paddle's optimiser hides further steps in attributes of ordinary operators. */
static void refuse_fusions(hr_pd_translation *t) {
    static const char *const keys[] = {
        "fuse_relu",       "fuse_with_relu",           "fuse_brelu",
        "fuse_activation", "fuse_residual_connection", "fuse_relu_before_depthwise_conv",
        "fused_reshape_X", "fused_reshape_Y",          "fused_reshape_Out"};
    for (int i = 0; i < HR_COUNT_OF(keys); i++) {
        const hr_attr *attr = hr_pd_attr(t, keys[i]);
        if (!attr || (attr->type == HR_ATTR_INT && !attr->integer) ||
            (attr->type == HR_ATTR_TEXT && !*attr->text))
            continue;
        HR_REFUSE(t->e, HR_UNSUPPORTED,
                  "%s is set; expected the program as it was before Paddle optimised it", keys[i]);
    }
}

typedef struct slot_name {
    char text[32];
} slot_name;

/* The first in a rule's list of inputs or outputs, which is NULL for just `usual`. */
static slot_name first_slot(const char *list, const char *usual) {
    slot_name name;
    if (!list) list = usual;
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(list, " "), list);
    return name;
}

static hr_status translate_op(hr_pd_program *program, const hr_pd_op *op, hr_emitter *e) {
    hr_pd_translation t = {.e = e, .program = program, .op = op, .rule = op->rule};
    t.attrs = (hr_attributes){e, &hr_pd_attribute_format, &t};
    slot_name input = first_slot(t.rule->inputs, "X"), output = first_slot(t.rule->outputs, "Out");
    e->name = claim_outputs(op, hr_pd_output_vars(&t, output.text));
    hr_value *x = isupper((unsigned char)input.text[0]) ? hr_pd_input(&t, input.text) : NULL;
    hr_pd_inherit_lod(&t, input.text);
    refuse_fusions(&t);
    hr_value *y = e->status == HR_OK ? t.rule->translate(&t, x) : NULL;
    if (y) hr_pd_set_output(&t, output.text, 0, y);
    return e->status == HR_OK
               ? HR_OK
               : hr_fail_in(e->status, "operator %s, writing '%s'", op->type, e->name);
}

static hr_status add_fetch(hr_pd_program *program, const hr_pd_port *fetch, hr_emitter *e) {
    hr_pd_translation t = {.e = e, .program = program};
    hr_pd_var *var = fetch->var;
    e->name = fetch->name;
    hr_value *operands[1 + HR_MAX_LOD_LEVELS] = {hr_pd_value_of(&t, var)}, *value = operands[0];
    hr_port port = hr_port_named(fetch->name);
    port.lod_levels = var->lod && var->lod_fits ? var->lod->levels : 0;
    for (int i = 0; i < port.lod_levels; i++)
        operands[1 + i] = hr_pd_offsets(&t, var->lod, port.lod_levels - 1 - i);
    if (port.lod_levels)
        value = hr_emit(e, "LodAttach", (hr_values){operands, 1 + port.lod_levels}, HR_NO_ATTRS);
    HR_TRY(e->status);
    port.dtype = value->tensor.dtype;
    port.shape = value->tensor.shape;
    for (int i = 0; i < port.shape.rank; i++) {
        if (port.shape.dims[i] >= 0) continue;
        port.shape.dims[i] = HR_UNKNOWN;
        if (var->shape.rank == port.shape.rank) port.dim_hints[i] = hr_max(var->shape.dims[i], 0);
    }
    return hr_graph_add_output(e->graph, &port, value);
}

/* Reading attributes and following sizes leave nodes that nothing uses. */
static void remove_unused_nodes(hr_graph *graph) {
    for (hr_node *node = graph->last; node; node = node->previous) {
        bool is_used = false;
        for (int i = 0; i < node->output_count; i++) is_used |= node->outputs[i]->uses != NULL;
        if (!is_used) hr_graph_remove_node(graph, node);
    }
}

hr_status hr_pd_translate(hr_pd_program *program, hr_graph *graph) {
    hr_emitter e = {.graph = graph};
    for (int i = 0; i < program->feeds.count; i++)
        if (program->feeds.items[i].var->is_needed)
            HR_TRY(add_feed(program, &program->feeds.items[i], graph));
    for (int i = 0; i < program->op_count; i++)
        if (program->ops[i].is_needed) HR_TRY(translate_op(program, &program->ops[i], &e));
    for (int i = 0; i < program->fetches.count; i++)
        HR_TRY(add_fetch(program, &program->fetches.items[i], &e));
    remove_unused_nodes(graph);
    return HR_OK;
}
