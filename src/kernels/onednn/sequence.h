/* The state of every oneDNN kernel: primitives to execute in order, with their memory objects. */
#ifndef HR_KERNELS_ONEDNN_SEQUENCE_H
#define HR_KERNELS_ONEDNN_SEQUENCE_H

#include "kernels/onednn/primitive.h"

typedef enum hr_dnnl_area {
    HR_DNNL_INPUT,
    HR_DNNL_OUTPUT,
    HR_DNNL_SCRATCH,
    HR_DNNL_PACKED
} hr_dnnl_area;

/* Where an argument's data will be during a run. */
typedef struct hr_dnnl_place {
    hr_dnnl_area area;
    size_t index; /* of the port, or of the first byte of scratch */
    const void *packed;
} hr_dnnl_place;

static inline hr_dnnl_place hr_dnnl_input(int port) {
    return (hr_dnnl_place){HR_DNNL_INPUT, (size_t)port};
}
static inline hr_dnnl_place hr_dnnl_output(int port) {
    return (hr_dnnl_place){HR_DNNL_OUTPUT, (size_t)port};
}
/* Reserves a part of the binding's scratch. */
hr_dnnl_place hr_dnnl_scratch(hr_binding *binding, size_t bytes);

typedef struct hr_dnnl_launch hr_dnnl_launch;

typedef struct hr_dnnl_sequence {
    dnnl_stream_t stream;
    hr_dnnl_launch *first, *last;
    int activation_reorders; /* among the launches, for the counter */
} hr_dnnl_sequence;

typedef struct hr_dnnl_slot {
    int argument;
    hr_dnnl_place place;
    const_dnnl_memory_desc_t descriptor;
} hr_dnnl_slot;

/* Adds a primitive to the end of the binding's sequence, with a scratchpad if it needs one. */
hr_status hr_dnnl_append(hr_binding *binding, const hr_dnnl_primitive *primitive,
                         const hr_dnnl_slot *slots, int count);

/* Adds a clip that keeps NaN, from `source` to output 0, whose layout that has. */
hr_status hr_dnnl_append_clip(hr_binding *binding, hr_dnnl_place source, float low, float high);

/* Says that the latest primitive is an exact GELU from `source` to output 0, which must not see
 * extreme numbers. */
void hr_dnnl_guard_gelu(hr_binding *binding, hr_dnnl_place source);

/* A kernel's `run` and `release`. */
hr_status hr_dnnl_run(const hr_binding *binding);
void hr_dnnl_release(hr_binding *binding);

#endif
