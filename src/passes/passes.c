#include "passes/passes.h"

#include "passes/rewrite.h"

hr_status hr_run_passes(const hr_graph *source, const hr_known_input *inputs,
                        const hr_pass_settings *settings, hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    hr_emitter e = {*out_graph};
    hr_specialise(&e, source, inputs, settings);
    HR_TRY(e.status);
    hr_remove_dead_code(e.graph);
    hr_defer_untyped(&e);
    return e.status;
}
