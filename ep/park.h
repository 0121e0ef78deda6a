/* Keeping ONNX Runtime's workers off the cores. They spin for milliseconds after each of its own
 * loops, which is just when ours need the cores. */
#ifndef HR_EP_PARK_H
#define HR_EP_PARK_H

#include "ort.h"

/* Calls `work` once, while the other threads of the session's pool sleep. */
OrtStatus *ep_run_alone(const OrtKernelContext *kernel, void (*work)(void *argument),
                        void *argument);

#endif
