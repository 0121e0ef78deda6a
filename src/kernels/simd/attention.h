/* Attention, whatever its spelling. The scores exist a block of queries at a time, so memory is
 * linear in the length, and heads are read where they lie. */
#ifndef HR_KERNELS_SIMD_ATTENTION_H
#define HR_KERNELS_SIMD_ATTENTION_H

#include "kernels/simd/gemm.h"
#include "ops/nn/attention.h"

enum { HR_OF_RESULT, HR_OF_QUERIES, HR_OF_KEYS, HR_OF_VALUES, HR_ATTENTION_TENSORS };

typedef struct hr_attention_job hr_attention_job;

struct hr_attention_job {
    const hr_simd *simd;
    hr_attention sizes; /* the scale is applied after `adjust`, and is positive */
    hr_walk heads;      /* row i gives the offsets of query head i, counted through the batch */
    /* Of each tensor's matrix: between positions, and along one. Queries and results have 1 there.
     */
    int64_t pitches[HR_ATTENTION_TENSORS], steps[HR_ATTENTION_TENSORS];
    bool has_halves;     /* the keys and values are f16, with steps of 1 */
    bool guards_weights; /* the guard zeroes the softmax's row, and not the result's */
    /* Changes the scores of some queries of a head, such as by a mask. May be NULL. */
    void (*adjust)(const hr_attention_job *job, int64_t head, hr_rows scores, hr_region region);
    const void *owner;

    /* The rest is set by hr_plan_attention. */
    int64_t group, groups; /* query heads with the same keys, and how many such there are */
    /* A few queries read the keys and values in place, perhaps in several parts. More have them
     * packed: by the thread that needs them or, if many would, all at first. */
    int64_t parts, block_rows, blocks;
    bool shares_packing;
    hr_weights keys, values;
    size_t packed_bytes, shared_bytes, thread_bytes, scratch_bytes;

    const hr_tensor *tensors[HR_ATTENTION_TENSORS]; /* for a run */
    char *scratch;
};

void hr_plan_attention(hr_attention_job *job);
void hr_run_attention(hr_attention_job *job);

#endif
