#include "kernels/list.h"

#include "base/cpu.h"
#include "kernels/onednn/integer.h"
#include "kernels/onednn/onednn.h"
#include "kernels/plain.h"
#include "kernels/simd/simd.h"

static int append(const hr_kernel **kernels, int count, const hr_kernel *const *more) {
    for (; *more; more++) kernels[count++] = *more;
    return count;
}

static int append_common(const hr_kernel **kernels, int count) {
    count = append(kernels, count, hr_simd_common_training_kernels);
    return append(kernels, count, hr_simd_common_kernels);
}

int hr_list_kernels(unsigned providers, const hr_kernel *kernels[HR_MOST_KERNELS]) {
    bool has_simd = providers & HR_PROVIDER_BIT(HR_PROVIDER_SIMD);
    /* Our kernels have been timed against oneDNN's with AVX2 only, and it generates no code for
     * these operators with NEON. With AVX-512 it keeps the products that it does the same way. */
    bool yields_to_onednn = HR_ONEDNN && (providers & HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN)) &&
                            hr_cpu_isa() == HR_ISA_AVX512;
    int count = 0;
#if HR_ONEDNN
    if ((providers & HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN)) && hr_onednn_has_exact_bytes())
        kernels[count++] = &hr_onednn_integer_kernel;
#endif
    if (has_simd) {
        count = append(kernels, count, hr_simd_integer_kernels);
        count = append(kernels, count, hr_simd_training_kernels);
        count = append(kernels, count, hr_simd_preferred_kernels);
    }
    if (has_simd && !yields_to_onednn) count = append_common(kernels, count);
#if HR_ONEDNN
    if (providers & HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN))
        count = append(kernels, count, hr_onednn_kernels);
#endif
    if (has_simd && yields_to_onednn) count = append_common(kernels, count);
    return count;
}

const hr_kernel *hr_choose_reorder(unsigned providers, hr_step *step) {
#if HR_ONEDNN
    /* Between strided formats our copy is as quick, and needs no new code for a new shape. */
    bool is_blocked = step->inputs[0].format.block || step->outputs[0].format.block;
    bool is_wanted = is_blocked || !(providers & HR_PROVIDER_BIT(HR_PROVIDER_SIMD));
    if (is_wanted && (providers & HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN)) &&
        hr_onednn_reorder_kernel.accepts(step))
        return &hr_onednn_reorder_kernel;
#endif
    return &hr_plain_reorder_kernel;
}

bool hr_has_half_kernels(unsigned providers, hr_dtype dtype) {
#if HR_ONEDNN
    return (providers & HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN)) && hr_onednn_has_native(dtype);
#else
    return false;
#endif
}

const char *hr_onednn_version_or_null(void) {
#if HR_ONEDNN
    return hr_onednn_version();
#else
    return NULL;
#endif
}

const char *hr_provider_name(hr_provider provider) {
    static const char *const names[] = {"plain", "onednn", "simd"};
    return names[provider];
}
