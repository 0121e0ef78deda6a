/* Jitter tells a fault from rounding. It moves numbers by as much as a fast kernel may err; what a
 * result then does, rounding could do to it too. */
#ifndef HR_RUNTIME_JITTER_H
#define HR_RUNTIME_JITTER_H

#include "graph/kernel.h"

/* Rounds count from 1. Each even one moves every number the opposite way to the one before, so that
 * one of the two crosses a near tie. */
enum { HR_NO_JITTER = 0, HR_JITTER_ROUNDS = 12 };

/* Moves the f32 and f64 elements of a row-major tensor. Numbers with few bits stay, as zeros, masks
 * and counts are exact in any kernel. `stream` tells tensors apart. */
void hr_jitter(const hr_tensor *tensor, int round, int stream);
/* Whether the file lets a fast kernel round the node's activations to 8 bits. */
bool hr_may_quantize_input(const hr_node *node);
/* Moves f32 elements as far as rounding blocks of them to 8 bits does. */
void hr_jitter_as_bytes(const hr_tensor *tensor, int round);

/* The reference kernel, with its results jittered in the round that this thread has set. */
extern const hr_kernel hr_jitter_kernel;
void hr_set_jitter_round(int round);

/* Whether, since the round was set, that kernel has done what nothing can be held to: quantized a
 * value that is not finite, or overflowed in f16, which is otherwise computed in f32. */
bool hr_reference_is_void(void);

#endif
