#include "kernels/simd/routines.h"

#include <pthread.h>

#include "base/cpu.h"
#include "kernels/simd/integer/routines.h"

extern const hr_simd hr_routines_baseline, hr_routines_avx2, hr_routines_avx512;
extern const hr_integer_routines hr_integer_avx2_vnni, hr_integer_avx512_vnni;

static const hr_simd *overriding;
static hr_simd chosen;
static pthread_once_t chosen_once = PTHREAD_ONCE_INIT;

void hr_simd_override(const hr_simd *routines) {
    overriding = routines;
}

static void choose(void) {
    chosen = hr_routines_baseline; /* SSE2, or NEON */
#if defined(__x86_64__)
    const hr_isa isa = hr_cpu_isa();
    if (isa >= HR_ISA_AVX2) chosen = isa >= HR_ISA_AVX512 ? hr_routines_avx512 : hr_routines_avx2;
    if (isa >= HR_ISA_AVX512_VNNI) chosen.integer = &hr_integer_avx512_vnni;
#if HR_COMPILES_AVX_VNNI
    if (isa == HR_ISA_AVX2_VNNI) chosen.integer = &hr_integer_avx2_vnni;
#endif
#endif
}

const hr_simd *hr_simd_routines(void) {
    if (overriding) return overriding;
    pthread_once(&chosen_once, choose);
    return &chosen;
}
