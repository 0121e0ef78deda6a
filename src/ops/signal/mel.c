/* MelWeightMatrix: triangular filters whose corners are whole bins, evenly spaced in mels. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "ops/rules.h"

enum { BANDS, DFT_LENGTH, SAMPLE_RATE, LOWER_EDGE, UPPER_EDGE };

static hr_status infer_mel(hr_call *call) {
    for (int i = BANDS; i <= UPPER_EDGE; i++) {
        HR_TRY(hr_expect_type(call, i, i < LOWER_EDGE ? HR_INDICES : HR_FLOATS));
        HR_TRY(hr_expect_count(call, i, 1));
    }
    int64_t sizes[2];
    for (int i = BANDS; i <= DFT_LENGTH; i++)
        if (hr_operand_size(call->in[i], 0, &sizes[i]) && sizes[i] < 0)
            return hr_fail(HR_INVALID, "input %d is %" PRId64 "; expected at least 0", i, sizes[i]);
    hr_dtype dtype;
    HR_TRY(hr_attr_dtype(call->node, "output_datatype", HR_F32, HR_NUMBERS, &dtype));
    int64_t bins = sizes[DFT_LENGTH] < 0 ? HR_UNKNOWN : sizes[DFT_LENGTH] / 2 + 1;
    hr_set_output(call, 0, dtype, &(hr_shape){2, {bins, sizes[BANDS]}});
    return HR_OK;
}

/* The bin of corner `index`. The scale's constant factor cancels. */
static double corner_of(const hr_call *call, int64_t index) {
    const double knee_hertz = 700;
    double low = log1p(hr_tensor_float(call->in[LOWER_EDGE], 0) / knee_hertz);
    double high = log1p(hr_tensor_float(call->in[UPPER_EDGE], 0) / knee_hertz);
    double step = (high - low) / (hr_tensor_float(call->in[BANDS], 0) + 2);
    double hertz = knee_hertz * expm1(low + (double)index * step);
    return floor((hr_tensor_float(call->in[DFT_LENGTH], 0) + 1) * hertz /
                 hr_tensor_float(call->in[SAMPLE_RATE], 0));
}

static hr_status run_mel(const hr_call *call) {
    hr_tensor *y = call->out[0];
    int64_t bins = y->shape.dims[0], bands = y->shape.dims[1];
    double first = corner_of(call, 0), last = corner_of(call, bands + 1);
    if (!(first >= 0 && first <= last && last <= (double)bins))
        return hr_fail(HR_INVALID,
                       "the edges are %g and %g Hz; expected them in order, from 0 to half the "
                       "sample rate of %g",
                       hr_tensor_float(call->in[LOWER_EDGE], 0),
                       hr_tensor_float(call->in[UPPER_EDGE], 0),
                       hr_tensor_float(call->in[SAMPLE_RATE], 0));
    memset(y->data, 0, hr_tensor_bytes(y));
    for (int64_t band = 0; band < bands; band++) {
        int64_t left = (int64_t)corner_of(call, band), peak = (int64_t)corner_of(call, band + 1),
                right = (int64_t)corner_of(call, band + 2);
        for (int64_t bin = hr_max(left, 0); bin < hr_min(hr_max(right, peak + 1), bins); bin++) {
            int64_t foot = bin < peak ? left : right;
            hr_tensor_set_float(y, bin * bands + band,
                                bin == peak ? 1 : (double)(bin - foot) / (double)(peak - foot));
        }
    }
    return HR_OK;
}

const hr_op hr_mel_ops[] = {
    {"MelWeightMatrix", "output_datatype:i", 5, 5, .shape_operands = 1 << BANDS | 1 << DFT_LENGTH,
     .infer = infer_mel, .run = run_mel},
    {0},
};
