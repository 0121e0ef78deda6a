/* The reference matrix multiplication, behind MatMul, Gemm, convolutions and recurrent layers. */
#ifndef HR_OPS_NN_GEMM_H
#define HR_OPS_NN_GEMM_H

#include "base/error.h"

/* Element (i, j) lies at data[i * row_stride + j * column_stride]: swap the strides
 * to transpose. */
typedef struct hr_matrix {
    const void *data;
    int64_t row_stride, column_stride;
} hr_matrix;

/* c[m, n] = a[m, k] b[k, n], or c += a b. Any size may be 0. */
typedef struct hr_gemm {
    hr_dtype dtype; /* f32, f64, or an integer of 32 or 64 bits, which wraps */
    int64_t m, n, k;
    hr_matrix a, b;
    void *c;          /* overlaps neither operand; its rows are contiguous */
    int64_t c_stride; /* from row to row */
    bool accumulates;
} hr_gemm;

/* Runs on all threads, or on the calling thread inside a parallel loop: with the same result.
 * It needs no scratch memory. */
void hr_gemm_run(const hr_gemm *gemm);

#endif
