/* The passes, and what they share. */
#ifndef HR_PASSES_REWRITE_H
#define HR_PASSES_REWRITE_H

#include "ops/emit.h"
#include "passes/passes.h"

/* Copies `source` into the emitter's graph with what is known of its inputs. That infers shapes,
 * folds constants, takes the branches that are certain, and widens f16 and bf16. */
void hr_specialise(hr_emitter *e, const hr_graph *source, const hr_known_input *inputs,
                   const hr_pass_settings *settings);

/* Removes the nodes that no output needs, and those whose results are stored. */
void hr_remove_dead_code(hr_graph *graph);

/* Moves nodes whose inputs have an unknown type or rank into the bodies of Call nodes, which are
 * compiled when that is known. */
void hr_defer_untyped(hr_emitter *e);

#endif
