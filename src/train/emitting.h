/* What the trainer's rewrites of a graph share. */
#ifndef HR_TRAIN_EMITTING_H
#define HR_TRAIN_EMITTING_H

#include "ops/emit.h"

hr_value *hr_emit_input(hr_emitter *e, const hr_port *port);
/* Adds an output that is declared like `port`, but for the sizes that `value` contradicts. */
void hr_emit_output_like(hr_emitter *e, const hr_port *port, hr_value *value);

/* Gives the readers of the node's first output `replacement` instead, unless emitting has failed.
 */
void hr_replace_result(hr_emitter *e, const hr_node *node, hr_value *replacement);

/* A vector of sizes with one replaced, spelled so that the others stay known. */
hr_value *hr_emit_with_size(hr_emitter *e, hr_value *sizes, int axis, hr_value *size);

/* Whether the value is a constant with its data at hand, all of which is `number`. */
bool hr_is_filled_with(const hr_value *value, double number);

#endif
