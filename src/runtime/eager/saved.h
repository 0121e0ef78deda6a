/* What a forward call leaves for its backward call. A kept tensor of ours shares its buffer, which
 * makes any later call write elsewhere. The caller's memory has no such guard, and is copied. */
#ifndef HR_RUNTIME_EAGER_SAVED_H
#define HR_RUNTIME_EAGER_SAVED_H

#include "runtime/eager/compiled_call.h"

typedef struct hr_saved_value {
    hr_tensor *tensor;
    bool is_present, is_shared;
} hr_saved_value;

struct hr_saved {
    uint64_t owner; /* the operator's serial; 0 while nothing is saved */
    hr_trace trace;
    hr_saved_value *values; /* the forward operands, then the other kept values */
    int value_count;
    size_t value_capacity, kept_capacity;
};

/* Before a run, which may overwrite them: takes the operands, and gives the compiled call tensors
 * for the inner values. */
hr_status hr_saved_take_operands(hr_saved *saved, hr_compiled_call *compiled,
                                 const hr_eager_call *call);
/* After it. */
hr_status hr_saved_take_outputs(hr_saved *saved, const hr_eager_call *call);

#endif
