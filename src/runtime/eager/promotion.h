/* The type in which an operator computes when its inputs differ: docs/reference/eager.md. */
#ifndef HR_RUNTIME_EAGER_PROMOTION_H
#define HR_RUNTIME_EAGER_PROMOTION_H

#include "ops/emit.h"

typedef enum hr_promotion {
    HR_PROMOTE_NONE,
    HR_PROMOTE_COMMON,    /* all inputs to the type that holds them all */
    HR_PROMOTE_FLOAT,     /* likewise, and to f32 if that is no float */
    HR_PROMOTE_EACH_FLOAT /* each input that is no float to f32 */
} hr_promotion;

/* Replaces dense inputs with casts of them. Any may be NULL. */
void hr_emit_promotion(hr_emitter *e, hr_promotion promotion, hr_value **inputs, int count);

#endif
