#include "ops/copy_graph.h"

hr_status hr_rebuild_graph(const hr_graph *source, const hr_node_copier *copier,
                           hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    hr_emitter e = {*out_graph};
    hr_value **inputs = hr_pool_alloc(&e.graph->pool, source->input_count + source->output_count,
                                      sizeof(hr_value *));
    if (!inputs) return HR_NO_MEMORY;
    hr_value **outputs = inputs + source->input_count;
    for (int i = 0; i < source->input_count; i++)
        HR_TRY(hr_graph_add_input(e.graph, source->inputs[i], &inputs[i]));
    if (copier)
        hr_emit_graph_by(&e, source, inputs, outputs, copier);
    else
        hr_emit_graph(&e, source, inputs, outputs);
    for (int i = 0; i < source->output_count && e.status == HR_OK; i++)
        e.status = hr_graph_add_output(e.graph, source->outputs[i], outputs[i]);
    return e.status;
}
