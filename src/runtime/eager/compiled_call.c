#include "runtime/eager/compiled_call.h"

#include "base/integer.h"
#include "passes/autodiff.h"

/* What a compiled call's graphs, program and plan take, roughly. */
enum { COMPILED_CALL_BYTES = 128 << 10 };

/* A graph in the making that starts with the forward nodes of the call. */
typedef struct draft {
    hr_emitter e;
    const hr_eager_call *call;
    hr_value **operands, **results; /* of the forward nodes */
    int operand_count, result_count;
    int value_count; /* once those had been emitted */
} draft;

static void *take_room(draft *d, int count, size_t size) {
    return hr_pool_alloc(&d->e.graph->pool, count, size);
}

static hr_status add_input(draft *d, const hr_tensor *like, hr_value **out_value) {
    hr_port port =
        hr_port_named(hr_pool_format(&d->e.graph->pool, "input %d", d->e.graph->input_count));
    port.kind = like->kind;
    port.dtype = like->dtype;
    port.shape = like->shape;
    return port.name ? hr_graph_add_input(d->e.graph, &port, out_value) : HR_NO_MEMORY;
}

static hr_status add_output(draft *d, hr_value *value) {
    HR_TRY(d->e.status);
    hr_port port =
        hr_port_named(hr_pool_format(&d->e.graph->pool, "output %d", d->e.graph->output_count));
    return port.name ? hr_graph_add_output(d->e.graph, &port, value) : HR_NO_MEMORY;
}

/* The caller releases the graph, even after a failure. */
static hr_status start_draft(draft *d, const hr_eager_call *call) {
    *d = (draft){.call = call,
                 .operand_count = call->trace ? call->trace->operand_count : call->operand_count,
                 .result_count = call->trace ? call->trace->output_count : call->output_count};
    HR_TRY(hr_graph_create(&d->e.graph));
    d->operands = take_room(d, d->operand_count, sizeof(hr_value *));
    d->results = take_room(d, d->result_count, sizeof(hr_value *));
    if (!d->operands || !d->results) return HR_NO_MEMORY;
    for (int i = 0; i < d->operand_count; i++) {
        if (!call->operands[i]) continue;
        HR_TRY(add_input(d, call->operands[i], &d->operands[i]));
        if (!hr_operand_is_literal(call, i)) continue;
        int64_t room[HR_LONGEST_LITERAL];
        hr_tensor literal = hr_copy_literal(call->operands[i], room);
        d->operands[i] = hr_emit_constant(&d->e, "", &literal);
    }
    hr_recipe_emit(&d->e, call->recipe, (hr_values){d->operands, d->operand_count}, d->results,
                   d->result_count);
    d->value_count = d->e.graph->value_count;
    return d->e.status;
}

static hr_value *value_with_id(const draft *d, int id) {
    hr_value *value = d->e.graph->newest_value;
    while (value->id != id) value = value->older;
    return value;
}

/* By node id. Sizes that are known already no longer count as reading their tensor. */
static bool *find_needed_nodes(hr_graph *graph) {
    for (hr_node *node = graph->first; node; node = node->next)
        if ((node->op->flags & HR_OP_READS_SHAPE_ONLY) && node->outputs[0]->tensor.data)
            hr_graph_remove_node(graph, node);
    return hr_graph_needed_nodes(graph);
}

/* Whether a needed node, from `first_node` on, uses the value. */
static bool is_read(const hr_value *value, const bool *is_needed, int first_node) {
    for (const hr_use *use = value->uses; use; use = use->next)
        if (use->node && use->node->id >= first_node && is_needed[use->node->id]) return true;
    return false;
}

/* ---- What backward will read ---- */

static int index_of(const hr_value *value, hr_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] == value) return i;
    return -1;
}

/* -1 unless the caller gets this very value. */
static int written_output(const draft *d, const hr_value *value) {
    int index = index_of(value, d->results, d->result_count);
    hr_request request = index < 0 ? HR_SKIP : d->call->requests[index];
    return request == HR_WRITE || request == HR_IN_PLACE ? index : -1;
}

/* A view or a cast is made again from its source, which needs no memory of its own. */
static void mark_kept(const draft *d, const hr_value *value, bool *is_kept) {
    if (!value || value->is_constant) return;
    const hr_node *node = value->producer;
    if (!node || (!node->op->view && !hr_node_is(node, "Cast")) || written_output(d, value) >= 0)
        is_kept[value->id] = true;
    else
        for (int i = 0; i < node->input_count; i++) mark_kept(d, node->inputs[i], is_kept);
}

/* Differentiates for every input, since any may be asked for later. */
static hr_status emit_all_gradients(draft *d, int seed_count) {
    hr_value **seeds = take_room(d, d->result_count, sizeof(hr_value *));
    hr_value **grads = take_room(d, d->operand_count, sizeof(hr_value *));
    if (!seeds || !grads) return HR_NO_MEMORY;
    for (int i = 0; i < seed_count; i++) HR_TRY(add_input(d, &d->results[i]->tensor, &seeds[i]));
    for (int i = 0; i < d->operand_count; i++)
        grads[i] = d->operands[i] && !d->operands[i]->is_constant ? d->operands[i] : NULL;
    hr_emit_gradients(&d->e, (hr_values){d->results, d->result_count}, seeds,
                      (hr_values){grads, d->operand_count}, grads);
    for (int i = 0; i < d->operand_count; i++)
        if (grads[i]) HR_TRY(add_output(d, grads[i]));
    return d->e.status;
}

static hr_status list_kept(draft *d, int seed_count, hr_compiled_call *compiled) {
    int first_node = d->e.graph->node_count;
    HR_TRY(emit_all_gradients(d, seed_count));
    hr_kept *kept = hr_pool_alloc(&compiled->pool, d->value_count, sizeof *kept);
    bool *is_kept = take_room(d, d->value_count, sizeof(bool));
    bool *is_needed = kept && is_kept ? find_needed_nodes(d->e.graph) : NULL;
    if (!is_needed) return HR_NO_MEMORY;
    for (const hr_value *value = d->e.graph->newest_value; value; value = value->older)
        if (value->id < d->value_count && is_read(value, is_needed, first_node))
            mark_kept(d, value, is_kept);
    hr_free(is_needed);
    int count = 0;
    for (int i = 0; i < d->operand_count; i++)
        if (d->operands[i] && (d->operands[i]->is_constant || is_kept[d->operands[i]->id]))
            kept[count++] = (hr_kept){d->operands[i]->id, i, -1};
    for (const hr_value *value = d->e.graph->newest_value; value; value = value->older)
        if (value->producer && value->id < d->value_count && is_kept[value->id])
            kept[count++] = (hr_kept){value->id, -1, written_output(d, value)};
    compiled->trace = (hr_trace){d->operand_count, d->result_count, kept, count};
    return HR_OK;
}

static hr_status find_trace(const hr_eager_call *call, int seed_count, hr_compiled_call *compiled) {
    draft d;
    hr_status status = start_draft(&d, call);
    if (status == HR_OK) status = list_kept(&d, seed_count, compiled);
    hr_graph_release(d.e.graph);
    /* Some rules take no gradient for their later outputs, such as a normalisation's statistics. */
    return status == HR_UNSUPPORTED && seed_count > 1 ? find_trace(call, 1, compiled) : status;
}

/* ---- The graph that runs ---- */

static hr_status add_to_output(draft *d, int index, hr_value **value) {
    const hr_tensor *output = d->call->outputs[index], *result = &(*value)->tensor;
    HR_TRY(hr_expect_like(output, result, "output", index));
    hr_value *before;
    HR_TRY(add_input(d, output, &before));
    bool is_dense = output->kind == HR_DENSE && result->kind == HR_DENSE;
    *value = hr_emit_binary(&d->e, is_dense ? "Add" : "Sum", *value, before);
    return d->e.status;
}

static hr_status add_requested(draft *d, hr_value *const *values, hr_compiled_call *compiled) {
    const hr_eager_call *call = d->call;
    compiled->targets = hr_pool_alloc(&compiled->pool, call->output_count, sizeof(hr_target));
    if (!compiled->targets) return HR_NO_MEMORY;
    for (int i = 0; i < call->output_count; i++) {
        hr_value *value = values[i];
        if (call->requests[i] == HR_SKIP) continue;
        if (call->requests[i] == HR_ADD_TO) HR_TRY(add_to_output(d, i, &value));
        HR_TRY(add_output(d, value));
        compiled->targets[compiled->target_count++].index = i;
    }
    return HR_OK;
}

static hr_status make_constant(draft *d, int index, uint64_t id) {
    const hr_tensor *operand = d->call->operands[index];
    hr_tensor copy = {0};
    hr_value *constant;
    hr_status status = hr_tensor_is_row_major(operand) ? HR_OK : hr_tensor_assign(&copy, operand);
    if (status == HR_OK)
        status = hr_graph_add_constant(d->e.graph, d->operands[index]->name,
                                       copy.data ? &copy : operand, &constant);
    hr_tensor_clear(&copy);
    HR_TRY(status);
    constant->constant_id = id;
    hr_graph_replace_uses(d->e.graph, d->operands[index], constant);
    return HR_OK;
}

static hr_status finish_forward(draft *d, hr_compiled_call *compiled) {
    const hr_eager_call *call = d->call;
    if (call->pass == HR_PASS_FORWARD) HR_TRY(find_trace(call, call->output_count, compiled));
    HR_TRY(add_requested(d, d->results, compiled));
    for (int i = 0; i < compiled->trace.kept_count; i++) {
        hr_kept kept = compiled->trace.kept[i];
        if (kept.operand < 0 && kept.output < 0) HR_TRY(add_output(d, value_with_id(d, kept.id)));
    }
    compiled->lod_source = hr_recipe_lod_source(
        call->recipe, (hr_values){d->operands, d->operand_count}, d->results[0]);
    for (int i = 0; i < d->operand_count; i++) {
        uint64_t id = d->operands[i] ? hr_operand_constant_id(call, i) : 0;
        if (id) HR_TRY(make_constant(d, i, id));
    }
    return HR_OK;
}

static hr_status emit_requested_gradients(draft *d, hr_value *const *seeds, hr_value **grads) {
    const hr_eager_call *call = d->call;
    for (int i = 0; i < call->output_count; i++) {
        if (call->requests[i] == HR_SKIP) continue;
        grads[i] = d->operands[i];
        if (!grads[i] || grads[i]->is_constant || !hr_may_have_gradient(grads[i]))
            return hr_fail(HR_INVALID, "input %d has no gradient; its request must be to skip", i);
    }
    hr_emit_gradients(&d->e, (hr_values){d->results, d->result_count}, seeds,
                      (hr_values){grads, call->output_count}, grads);
    for (int i = 0; i < call->output_count; i++)
        if (call->requests[i] != HR_SKIP && !grads[i])
            grads[i] = hr_emit_filled_like(&d->e, d->operands[i], 0);
    return d->e.status;
}

/* A rule that reads more for some inputs than for all of them would find no data. */
static hr_status check_reads(const draft *d) {
    bool *is_needed = find_needed_nodes(d->e.graph), is_sound = true;
    if (!is_needed) return HR_NO_MEMORY;
    for (int i = 0; i < d->operand_count; i++) {
        const hr_tensor *operand = d->call->operands[i];
        if (operand && operand->kind == HR_DENSE && !operand->data)
            is_sound &= !is_read(d->operands[i], is_needed, 0);
    }
    hr_free(is_needed);
    return is_sound ? HR_OK
                    : hr_fail(HR_INTERNAL, "the gradient reads an input that was not saved");
}

static hr_status finish_backward(draft *d, hr_compiled_call *compiled) {
    const hr_eager_call *call = d->call;
    hr_value **given = take_room(d, call->operand_count, sizeof(hr_value *));
    hr_value **grads = take_room(d, call->output_count, sizeof(hr_value *));
    if (!given || !grads) return HR_NO_MEMORY;
    int first_seed = call->operand_count - d->result_count;
    for (int i = d->operand_count; i < call->operand_count; i++) {
        if (!call->operands[i]) continue;
        if (i >= first_seed)
            HR_TRY(hr_expect_like(call->operands[i], &d->results[i - first_seed]->tensor,
                                  "the gradient of output", i - first_seed));
        HR_TRY(add_input(d, call->operands[i], &given[i]));
    }
    HR_TRY(emit_requested_gradients(d, given + first_seed, grads));
    HR_TRY(add_requested(d, grads, compiled));
    for (int i = 0, next = d->operand_count; i < call->trace->kept_count; i++)
        if (call->trace->kept[i].operand < 0)
            hr_graph_replace_uses(d->e.graph, value_with_id(d, call->trace->kept[i].id),
                                  given[next++]);
    return check_reads(d);
}

/* Ids, offsets and sizes are checked only as the kernel that reads them runs. */
static bool may_fail(const hr_graph *graph) {
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (node->outputs[0]->tensor.data) continue;
        if (node->is_dynamic) return true;
        for (int i = 0; i < node->input_count; i++) {
            const hr_value *input = node->inputs[i];
            if (!input) continue;
            bool may_be_index = !(node->op->flags & HR_OP_ELEMENTWISE) &&
                                !hr_dtype_is_float(input->tensor.dtype) &&
                                !(input->is_constant && hr_op_is_shape_operand(node->op, i));
            if (input->tensor.kind != HR_DENSE || may_be_index) return true;
        }
    }
    return false;
}

/* It may come to hold a copy of each result, and may be the last to hold a constant. */
static size_t cost_of(const hr_graph *graph) {
    size_t bytes = COMPILED_CALL_BYTES;
    for (const hr_value *value = graph->newest_value; value; value = value->older)
        if (value->tensor.data) bytes += hr_tensor_bytes(&value->tensor);
    for (int i = 0; i < graph->output_count; i++) {
        const hr_tensor *result = &graph->outputs[i]->value->tensor;
        bytes += (size_t)hr_max(hr_shape_count(&result->shape), 0) * hr_dtype_size(result->dtype);
    }
    return bytes;
}

static void destroy_compiled_call(void *payload) {
    hr_compiled_call *compiled = payload;
    hr_runner_destroy(compiled->runner);
    hr_unit_destroy(compiled->unit);
    for (int i = 0; i < compiled->target_count; i++)
        hr_tensor_release(compiled->targets[i].staging);
    hr_pool_free(&compiled->pool);
    hr_free(compiled);
}

static hr_status compile(draft *d, hr_executor *executor, const hr_options *options,
                         hr_compiled_call *compiled) {
    hr_graph *graph = d->e.graph;
    HR_TRY(d->call->trace ? finish_backward(d, compiled) : finish_forward(d, compiled));
    compiled->may_fail = options->check || may_fail(graph);
    compiled->feeds = hr_pool_alloc(&compiled->pool, graph->input_count, sizeof(hr_tensor *));
    compiled->results = hr_pool_alloc(&compiled->pool, graph->output_count, sizeof(hr_tensor *));
    if (!compiled->feeds || !compiled->results) return HR_NO_MEMORY;
    for (int i = 0; compiled->may_fail && i < compiled->target_count; i++)
        HR_TRY(hr_tensor_new(&compiled->targets[i].staging));
    HR_TRY(hr_unit_create(graph, options, &compiled->unit));
    return hr_runner_create(executor, compiled->unit, &compiled->runner);
}

hr_status hr_compiled_call_create(const hr_eager_call *call, hr_executor *executor,
                                  const hr_options *options, hr_cache_item *out_item) {
    hr_compiled_call *compiled = hr_alloc(1, sizeof *compiled);
    if (!compiled) return HR_NO_MEMORY;
    draft d;
    hr_status status = start_draft(&d, call);
    if (status == HR_OK) status = compile(&d, executor, options, compiled);
    if (status == HR_OK)
        *out_item = (hr_cache_item){compiled, cost_of(d.e.graph), destroy_compiled_call};
    else
        destroy_compiled_call(compiled);
    hr_graph_release(d.e.graph);
    return status;
}
