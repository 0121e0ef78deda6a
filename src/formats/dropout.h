/* Dropout does nothing in inference, and the passes remove it. It is imported for training's sake.
 */
#ifndef HR_FORMATS_DROPOUT_H
#define HR_FORMATS_DROPOUT_H

#include "ops/emit.h"

/* Gives `x` itself where training could make no use of the node, as with a ratio left unknown. */
static inline hr_value *hr_emit_idle_dropout(hr_emitter *e, hr_value *x, double ratio) {
    hr_dtype dtype = x->tensor.dtype;
    if (!(ratio > 0 && ratio < 1) || x->is_constant || (dtype && !hr_dtype_is_float(dtype)))
        return x;
    return hr_emit_binary(e, "Dropout", x, hr_emit_scalar(e, HR_F32, ratio));
}

#endif
