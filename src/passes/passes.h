/* From an imported graph to the one that is planned. */
#ifndef HR_PASSES_PASSES_H
#define HR_PASSES_PASSES_H

#include "graph/graph.h"

typedef struct hr_known_input {
    hr_port port;
    const hr_value *constant; /* of another graph, which the input is known to equal; or NULL */
} hr_known_input;

typedef struct hr_pass_settings {
    bool optimises; /* otherwise only what planning needs is done */
    bool widens_f16, widens_bf16;
    bool narrows_to_bf16;
    /* Our own kernels will run: elementwise nodes fuse, so more are cheap, and 8 bits are fast. */
    bool prefers_elementwise;
} hr_pass_settings;

/* Leaves `source` as it is. In the result, a node without subgraphs has only typed inputs. The
 * caller releases it, even after a failure. */
hr_status hr_run_passes(const hr_graph *source, const hr_known_input *inputs,
                        const hr_pass_settings *settings, hr_graph **out_graph);

#endif
