/* Named tensors in order, and the files that hold them. */
#ifndef HR_FORMATS_TENSORS_BUNDLE_H
#define HR_FORMATS_TENSORS_BUNDLE_H

#include "base/map.h"
#include "tensor/tensor.h"

typedef struct hr_bundle_entry {
    const char *name;
    hr_tensor *tensor;
} hr_bundle_entry;

/* A member of a file that no tensor can hold. */
typedef struct hr_bundle_skipped {
    const char *name, *reason;
} hr_bundle_skipped;

/* Starts as {0}. */
struct hr_bundle {
    hr_bundle_entry *entries;
    size_t count, capacity;
    hr_bundle_skipped *skipped;
    size_t skipped_count, skipped_capacity;
    hr_map by_name;
    hr_pool names;
};

void hr_bundle_clear(hr_bundle *bundle);
/* Takes a reference to the tensor. A name may be used once. */
hr_status hr_bundle_append(hr_bundle *bundle, const char *name, size_t length, hr_tensor *tensor);
/* Notes a member that is left out, with the latest failure as the reason. */
hr_status hr_bundle_skip(hr_bundle *bundle, const char *name, size_t length);

/* Appends the tensors of any file that hr_bundle_load reads. A failure's message names no file. */
hr_status hr_bundle_read(hr_bundle *bundle, hr_buffer *file);
/* The tensors are dense, in any layout. NumPy has no bf16, which is written as f32. */
hr_status hr_bundle_write_npz(const hr_bundle *bundle, const char *path);

#endif
