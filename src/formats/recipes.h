/* Operators that several formats have and the IR lacks, spelt out. As in compose.h, types and ranks
 * need not be known. */
#ifndef HR_FORMATS_RECIPES_H
#define HR_FORMATS_RECIPES_H

#include "formats/compose.h"

/* A bound that is infinite, or that `x` is known to be too narrow for, is none. */
hr_value *hr_emit_clip(hr_emitter *e, hr_value *x, double low, double high);

/* Both keep the digits of a small x. */
hr_value *hr_emit_log1p(hr_emitter *e, hr_value *x);
hr_value *hr_emit_expm1(hr_emitter *e, hr_value *x);

hr_value *hr_emit_log_sigmoid(hr_emitter *e, hr_value *x);

hr_value *hr_emit_round_to_zero(hr_emitter *e, hr_value *x);
/* To the nearest integer, with halves away from zero. */
hr_value *hr_emit_round_away(hr_emitter *e, hr_value *x);

/* The remainder of floats that has the sign of the divisor, in a form that every opset has. */
hr_value *hr_emit_floored_remainder(hr_emitter *e, hr_value *x, hr_value *divisor);

/* Each element `count` times in a row. */
hr_value *hr_emit_repeat(hr_emitter *e, hr_value *x, int64_t axis, int64_t count);

/* How the channels of [N, C * side * side, H, W] hold the squares of [N, C, H * side, W * side].
 * ONNX calls these DCR and CRD. */
typedef enum hr_depth_order { HR_BY_PLACE, HR_BY_CHANNEL } hr_depth_order;

hr_value *hr_emit_depth_to_space(hr_emitter *e, hr_value *x, int64_t side, hr_depth_order order);
hr_value *hr_emit_space_to_depth(hr_emitter *e, hr_value *x, int64_t side, hr_depth_order order);

/* Dropout does nothing in inference, and the passes remove it: it is imported for training's sake.
 * Gives `x` itself where training could make no use of the node, as with a ratio left unknown. */
hr_value *hr_emit_idle_dropout(hr_emitter *e, hr_value *x, double ratio);

#endif
