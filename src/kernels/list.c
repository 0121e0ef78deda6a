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

#if HR_ONEDNN
/* oneDNN's integer products are quicker than ours where it has an instruction that we do not. */
static bool leads_with_bytes(unsigned providers) {
    if (!(providers & HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN))) return false;
    const bool is_wanted =
        !(providers & HR_PROVIDER_BIT(HR_PROVIDER_SIMD)) ||
        !hr_cpu_descriptor()->tiles[hr_cpu_isa() == HR_ISA_AMX ? HR_GEMM_U8S8_AMX : HR_GEMM_U8S8];
    return is_wanted && hr_onednn_has_exact_bytes();
}
#endif

int hr_list_kernels(unsigned providers, const hr_kernel *kernels[HR_MOST_KERNELS]) {
    int count = 0;
#if HR_ONEDNN
    if (leads_with_bytes(providers)) kernels[count++] = &hr_onednn_integer_kernel;
#endif
    if (providers & HR_PROVIDER_BIT(HR_PROVIDER_SIMD)) {
        count = append(kernels, count, hr_simd_integer_kernels);
        count = append(kernels, count, hr_simd_training_kernels);
        count = append(kernels, count, hr_simd_kernels);
    }
#if HR_ONEDNN
    if (providers & HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN))
        count = append(kernels, count, hr_onednn_kernels);
#endif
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
    return providers & HR_PROVIDER_BIT(HR_PROVIDER_SIMD) ? &hr_simd_reorder_kernel
                                                         : &hr_plain_reorder_kernel;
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
