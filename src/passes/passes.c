#include "passes/passes.h"

#include "passes/decoder.h"
#include "passes/narrow.h"
#include "passes/one_hot.h"
#include "passes/rewrite.h"

static bool is_open_to_rewrites(const hr_node *node) {
    if (node->is_dynamic || node->outputs[0]->is_constant || !node->outputs[0]->uses) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && (node->inputs[i]->tensor.kind != HR_DENSE ||
                                !hr_tensor_is_typed(&node->inputs[i]->tensor)))
            return false;
    for (int i = 1; i < node->output_count; i++)
        if (node->outputs[i]->uses) return false;
    return hr_tensor_is_typed(&node->outputs[0]->tensor);
}

static void try_rewrite(hr_emitter *e, hr_node *node, hr_rewrite *rewrite) {
    if (!is_open_to_rewrites(node)) return;
    int first_new_id = e->graph->value_count;
    e->before = node;
    e->name = node->name;
    hr_value *old = node->outputs[0], *replacement = rewrite(e, node);
    if (!replacement || e->status != HR_OK) return;
    /* Later nodes know the value by its name and by the symbols of its shape. */
    if (replacement->id >= first_new_id && !replacement->is_constant) {
        replacement->name = old->name;
        replacement->tensor.shape = old->tensor.shape;
    }
    hr_graph_replace_uses(e->graph, old, replacement);
    hr_graph_remove_node(e->graph, node);
}

static void rewrite_each(hr_emitter *e, hr_rewrite *rewrite) {
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next)
        try_rewrite(e, node, rewrite);
}

static void rewrite_forwards(hr_emitter *e, hr_rewrite *rewrite) {
    rewrite_each(e, rewrite);
    hr_remove_dead_code(e->graph);
}

/* For patterns, so that the largest is found first. */
static void rewrite_backwards(hr_emitter *e, hr_rewrite *rewrite) {
    for (hr_node *node = e->graph->last, *previous; node && e->status == HR_OK; node = previous) {
        previous = node->previous;
        if (!hr_remove_if_dead(e->graph, node)) try_rewrite(e, node, rewrite);
    }
}

static bool dequantizes(const hr_graph *graph) {
    for (const hr_node *node = graph->first; node; node = node->next)
        if (hr_node_is(node, "DequantizeLinear")) return true;
    return false;
}

static void use_integers(hr_emitter *e) {
    rewrite_each(e, hr_simplify);
    rewrite_each(e, hr_keep_bytes);
    rewrite_forwards(e, hr_multiply_in_integers);
    rewrite_backwards(e, hr_tabulate);
}

static void optimise(hr_emitter *e, const hr_pass_settings *settings) {
    hr_hoist_invariants(e);
    hr_prune_branches(e);
    rewrite_forwards(e, hr_simplify);
    rewrite_forwards(e, hr_gather_one_hot_product);
    rewrite_forwards(e, hr_find_cache_update);
    rewrite_forwards(e, hr_find_attention);
    hr_share_sizes(e);
    if (settings->prefers_elementwise) rewrite_forwards(e, hr_round_in_floats);
    rewrite_forwards(e, hr_multiply_in_floats);
    hr_merge_duplicates(e);
    rewrite_backwards(e, hr_recognise_activation);
    rewrite_backwards(e, hr_recognise_layer_norm);
    rewrite_forwards(e, hr_fold_into_weights);
    hr_carry_picks_back(e);
    if (!settings->prefers_elementwise) return;
    hr_skip_padding(e);
    rewrite_backwards(e, hr_extend_concat);
    rewrite_forwards(e, hr_make_fusable);
    rewrite_forwards(e, hr_join_siblings);
    rewrite_forwards(e, hr_join_projections);
    rewrite_forwards(e, hr_expand_batch_norm);
    rewrite_forwards(e, hr_dequantize_at_use);
    hr_recompute_for_gradients(e);
}

hr_status hr_run_passes(const hr_graph *source, const hr_known_input *inputs,
                        const hr_pass_settings *settings, hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    hr_emitter e = {*out_graph};
    hr_specialise(&e, source, inputs, settings);
    HR_TRY(e.status);
    if (settings->optimises) rewrite_each(&e, hr_keep_weights_in_blocks);
    if (settings->optimises && settings->prefers_elementwise && dequantizes(e.graph))
        use_integers(&e);
    hr_remove_dead_code(e.graph);
    if (settings->optimises) optimise(&e, settings);

    if (settings->narrows_to_bf16) hr_narrow_to_bf16(&e);
    HR_TRY(e.status);
    hr_defer_untyped(&e);
    return e.status;
}
