#include "kernels/simd/routines.h"

#include <pthread.h>

#include "kernels/simd/integer/routines.h"

extern const hr_simd hr_routines_baseline, hr_routines_avx2, hr_routines_avx512;
extern const hr_integer_routines hr_integer_avx2_vnni, hr_integer_avx512_vnni;

static hr_simd descriptor;
static pthread_once_t chosen_once = PTHREAD_ONCE_INIT;

static void describe(const hr_simd *table, const hr_integer_routines *integer,
                     const hr_caches *caches) {
    descriptor = *table;
    descriptor.caches = caches ? *caches : hr_cpu_caches();
    if (integer) descriptor.integer = integer;
    for (int format = 0; format < HR_GEMM_FORMATS; format++)
        if (descriptor.integer->tiles[format])
            descriptor.tiles[format] = descriptor.integer->tiles[format];
}

static void choose(void) {
    static const struct {
        const hr_simd *table;
        const hr_integer_routines *integer;
    } by_isa[] = {
        [HR_ISA_BASELINE] = {&hr_routines_baseline},
#if defined(__x86_64__)
        [HR_ISA_AVX2] = {&hr_routines_avx2},
        [HR_ISA_AVX2_VNNI] = {&hr_routines_avx2,
                              HR_COMPILES_AVX_VNNI ? &hr_integer_avx2_vnni : NULL},
        [HR_ISA_AVX512] = {&hr_routines_avx512},
        [HR_ISA_AVX512_VNNI] = {&hr_routines_avx512, &hr_integer_avx512_vnni},
        [HR_ISA_AMX] = {&hr_routines_avx512, &hr_integer_avx512_vnni},
#endif
        [HR_ISA_NEON] = {&hr_routines_baseline}
    };
    describe(by_isa[hr_cpu_isa()].table, by_isa[hr_cpu_isa()].integer, NULL);
}

const hr_simd *hr_simd_routines(void) {
    pthread_once(&chosen_once, choose);
    return &descriptor;
}

void hr_simd_override(const hr_simd *table, const hr_integer_routines *integer,
                      const hr_caches *caches) {
    pthread_once(&chosen_once, choose);
    describe(table, integer, caches);
}
