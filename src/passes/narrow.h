/* The option precision=bf16. */
#ifndef HR_PASSES_NARROW_H
#define HR_PASSES_NARROW_H

#include "ops/emit.h"

/* Restates in bf16 the f32 convolutions and matrix multiplications with constant weights, and the
 * cheap nodes between them, so that casts remain only around softmax, norms and their like. */
void hr_narrow_to_bf16(hr_emitter *e);

#endif
