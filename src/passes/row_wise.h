/* Which nodes work on each position along an axis by itself, so that they can be given fewer. */
#ifndef HR_PASSES_ROW_WISE_H
#define HR_PASSES_ROW_WISE_H

#include "ops/emit.h"

enum { HR_MOST_ROW_INPUTS = 6, HR_MOST_ROW_OUTPUTS = 4, HR_READS_WHOLE = -1 };

/* Whether position i along this axis of the outputs needs only position i of the inputs. Gives that
 * axis of each input, or HR_READS_WHOLE for one that is the same for all positions. */
bool hr_is_row_wise(const hr_node *node, int axis, int out_axes[HR_MOST_ROW_INPUTS]);

/* Emits such a node on inputs of another length. */
void hr_emit_on_rows(hr_emitter *e, const hr_node *node, hr_value *const *inputs,
                     hr_value **outputs);

/* The first or the last few positions along an axis. These mean the same for an operand that
 * broadcasts. */
typedef struct hr_pick {
    int axis;
    int64_t count;
    bool is_last;
} hr_pick;

/* Whether the node is a Gather or a Slice that reads just those of its input 0. */
bool hr_pick_of(const hr_node *node, hr_pick *out_pick);

/* Whether a dimension of the value is `size`, which may be a symbol, or was broadcast from it. */
bool hr_is_broadcast_from(const hr_value *value, int axis, int64_t size);

#endif
