#include "runtime/report.h"

#include "base/json.h"
#include "kernels/list.h"

typedef struct report {
    json_t *steps;
    int reorders;
    bool has_failed;
} report;

static void append(report *r, json_t *array, json_t *item) {
    r->has_failed |= json_array_append_new(array, item) != 0;
}

static json_t *describe_ports(report *r, const hr_step_port *ports, hr_tensor *const *tensors,
                              int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        const hr_tensor *tensor = tensors[i];
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            append(r, shape, json_integer(tensor->shape.dims[axis]));
        append(r, list,
               json_pack("{so ss so ss}", "name", hr_json_text(ports[i].value->name), "dtype",
                         hr_dtype_name(tensor->dtype), "shape", shape, "layout",
                         hr_format_show(ports[i].format, tensor->shape.rank).text));
    }
    return list;
}

static json_t *describe_refusals(report *r, const hr_bound_step *bound) {
    json_t *list = json_array();
    for (const hr_refusal *refusal = bound->task->refusals; refusal; refusal = refusal->next)
        append(r, list,
               json_pack("{ss ss}", "kernel", refusal->kernel->name, "reason", refusal->reason));
    if (bound->refusal)
        append(r, list,
               json_pack("{ss so}", "kernel", bound->task->step.kernel->name, "reason",
                         hr_json_text(bound->refusal)));
    return list;
}

static void describe_step(report *r, const hr_bound_step *bound, const hr_runner *runner) {
    const hr_binding *binding = &bound->binding;
    const hr_step *step = binding->step;
    json_t *nodes = json_array();
    double flops = 0;
    for (int n = 0; n < step->node_count; n++) {
        const hr_node *node = step->nodes[n];
        append(r, nodes,
               json_pack("{so ss}", "name", hr_json_text(node->name), "op", node->op->name));
        if (node->op->flops && bound->runs && !node->is_dynamic)
            flops += node->op->flops(&binding->calls[n]);
    }
    json_t *entry = json_pack(
        "{ss ss ss so so so so sb si sf}", "kernel", binding->kernel->name, "provider",
        hr_provider_name(binding->kernel->provider), "implementation",
        binding->implementation ? binding->implementation : "", "nodes", nodes, "inputs",
        describe_ports(r, step->inputs, binding->in, step->input_count), "outputs",
        describe_ports(r, step->outputs, binding->out, step->output_count), "declined",
        describe_refusals(r, bound), "runs", bound->runs, "depth", runner->depth, "flops", flops);
    if (runner->unit->options->profile)
        r->has_failed |=
            json_object_update_new(entry, json_pack("{sI sf}", "calls", (json_int_t)bound->calls,
                                                    "seconds", bound->seconds)) != 0;
    append(r, r->steps, entry);
}

static void describe_runner(report *r, const hr_runner *runner) {
    if (!runner || !runner->variants || runner->last_run != runner->executor->run_count) return;
    const hr_variant *variant = runner->variants;
    for (size_t i = 0; i < variant->program->segment_count && variant->segments[i].plan; i++) {
        const hr_plan *plan = variant->segments[i].plan->payload;
        r->reorders += plan->reorder_count;
        for (int k = 0; k < plan->step_count; k++) describe_step(r, &plan->steps[k], runner);
        for (int k = 0; k < HR_MOST_BODIES; k++) describe_runner(r, variant->segments[i].bodies[k]);
    }
}

static json_t *name_outputs(report *r, const hr_runner *runner) {
    json_t *names = json_array();
    const hr_graph *graph = runner->variants ? runner->variants->program->graph : NULL;
    for (size_t i = 0; graph && i < (size_t)graph->output_count; i++)
        append(r, names, hr_json_text(graph->outputs[i]->value->name));
    return names;
}

hr_status hr_runner_describe(const hr_runner *runner, int threads, char **out_json) {
    report r = {json_array()};
    describe_runner(&r, runner);
    size_t arena_bytes = 0;
    for (size_t i = 0; i < runner->executor->arena_count; i++)
        arena_bytes += runner->executor->arenas[i].size;
    json_t *root =
        json_pack("{si sI si so so}", "threads", threads, "arena_bytes", (json_int_t)arena_bytes,
                  "reorders", r.reorders, "steps", r.steps, "outputs", name_outputs(&r, runner));
    if (r.has_failed) json_decref(root);
    return hr_json_finish(r.has_failed ? NULL : root, out_json);
}
