#include "passes/decoder.h"

hr_status hr_keep_last_position(const hr_graph *source, int index, hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    hr_emitter e = {*out_graph};
    hr_value **inputs = hr_pool_alloc(&e.graph->pool, source->input_count + source->output_count,
                                      sizeof(hr_value *));
    if (!inputs) return HR_NO_MEMORY;
    hr_value **outputs = inputs + source->input_count;
    for (int i = 0; i < source->input_count; i++)
        HR_TRY(hr_graph_add_input(e.graph, source->inputs[i], &inputs[i]));
    hr_emit_graph(&e, source, inputs, outputs);
    HR_TRY(e.status);
    /* The passes carry this back to where the work for the other positions begins. */
    outputs[index] = hr_emit(
        &e, "Slice", HR_IN(outputs[index], HR_INTS(&e, -1), HR_INTS(&e, INT64_MAX), HR_INTS(&e, 1)),
        HR_NO_ATTRS);
    for (int i = 0; i < source->output_count && e.status == HR_OK; i++) {
        hr_port port = *source->outputs[i];
        if (i == index && port.shape.rank > 1) {
            port.shape.dims[1] = 1;
            port.dim_names[1] = NULL;
        }
        e.status = hr_graph_add_output(e.graph, &port, outputs[i]);
    }
    return e.status;
}
