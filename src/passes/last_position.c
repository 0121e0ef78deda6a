#include "ops/copy_graph.h"
#include "passes/decoder.h"

hr_status hr_keep_last_position(const hr_graph *source, int index, hr_graph **out_graph) {
    HR_TRY(hr_rebuild_graph(source, NULL, out_graph));
    hr_emitter e = {*out_graph};
    hr_port *port = e.graph->outputs[index];
    /* The passes carry this back to where the work for the other positions begins. */
    hr_value *last = hr_emit(
        &e, "Slice", HR_IN(port->value, HR_INTS(&e, -1), HR_INTS(&e, INT64_MAX), HR_INTS(&e, 1)),
        HR_NO_ATTRS);
    HR_TRY(e.status);
    hr_graph_set_output(e.graph, index, last);
    if (port->shape.rank > 1) {
        port->shape.dims[1] = 1;
        port->dim_names[1] = NULL;
    }
    return HR_OK;
}
