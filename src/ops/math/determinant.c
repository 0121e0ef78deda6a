/* Det, by Gaussian elimination with partial pivoting, in f64. */
#include <math.h>

#include "base/parallel.h"
#include "ops/rules.h"

static void swap_rows(double *a, double *b, int64_t length) {
    for (int64_t i = 0; i < length; i++) {
        double kept = a[i];
        a[i] = b[i];
        b[i] = kept;
    }
}

/* Destroys the matrix. */
static double determinant(double *matrix, int64_t size) {
    double product = 1;
    for (int64_t k = 0; k < size; k++) {
        double *top = matrix + k * size, *pivot = top, *end = matrix + size * size;
        for (double *row = top + size; row < end; row += size)
            if (fabs(row[k]) > fabs(pivot[k]) || isnan(row[k])) pivot = row;
        if (pivot[k] == 0) return 0;
        product *= pivot == top ? pivot[k] : -pivot[k];
        swap_rows(top, pivot, size);
        for (double *row = top + size; row < end; row += size) {
            double factor = row[k] / top[k];
            for (int64_t i = k + 1; i < size; i++) row[i] -= factor * top[i];
        }
    }
    return product;
}

static int64_t matrix_size(const hr_tensor *x) {
    return x->shape.dims[x->shape.rank - 1];
}

static hr_status infer_det(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 2, HR_MAX_RANK));
    const hr_tensor *x = call->in[0];
    hr_shape shape = x->shape;
    shape.rank -= 2;
    int64_t size = matrix_size(x);
    if (!hr_dim_may_equal(shape.dims[shape.rank], size))
        return hr_fail(HR_INVALID, "the input is %s; expected square matrices",
                       hr_shape_show(&x->shape).text);
    hr_set_output(call, 0, x->dtype, &shape);
    if (hr_shape_count(&x->shape) > 0)
        call->scratch_bytes = size * size * hr_thread_count() * sizeof(double);
    return HR_OK;
}

static void run_matrices(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    const hr_tensor *x = call->in[0];
    int64_t size = matrix_size(x), area = size * size;
    for (int64_t i = begin; i < end; i++) {
        double *matrix = area ? (double *)call->scratch + thread * area : NULL;
        if (area)
            hr_convert(matrix, HR_F64, (const char *)x->data + i * area * hr_dtype_size(x->dtype),
                       x->dtype, area);
        hr_tensor_set_float(call->out[0], i, area ? determinant(matrix, size) : 1);
    }
}

static hr_status run_det(const hr_call *call) {
    int64_t size = matrix_size(call->in[0]);
    hr_parallel_for(hr_shape_count(&call->out[0]->shape), size * size * (size / 3 + 1),
                    run_matrices, (void *)call);
    return HR_OK;
}

const hr_op hr_determinant_ops[] = {
    {"Det", "", 1, 1, .flags = HR_OP_TAKES_HALF, .infer = infer_det, .run = run_det},
    {0},
};
