/* The calling thread's floating-point control state: rounding, traps and denormals. */
#ifndef HR_BASE_FLOAT_STATE_H
#define HR_BASE_FLOAT_STATE_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
/* MXCSR. Flushing is both flush-to-zero and denormals-are-zero. */
enum { HR_IEEE_FLOAT_STATE = 0x1f80, HR_FLUSH_BITS = 0x8040, HR_EXCEPTION_FLAGS = 0x3f };
static inline uint64_t hr_float_state(void) {
    return __builtin_ia32_stmxcsr();
}
static inline void hr_restore_float_state(uint64_t state) {
    __builtin_ia32_ldmxcsr((unsigned)state);
}
#elif defined(__aarch64__)
enum { HR_IEEE_FLOAT_STATE = 0, HR_FLUSH_BITS = 1 << 24, HR_EXCEPTION_FLAGS = 0 }; /* FPCR */
static inline uint64_t hr_float_state(void) {
    uint64_t state;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}
static inline void hr_restore_float_state(uint64_t state) {
    __asm__ volatile("msr fpcr, %0" : : "r"(state));
}
#else
enum { HR_IEEE_FLOAT_STATE = 0, HR_FLUSH_BITS = 0, HR_EXCEPTION_FLAGS = 0 };
static inline uint64_t hr_float_state(void) {
    return 0;
}
static inline void hr_restore_float_state(uint64_t state) {}
#endif

/* Writing the register stalls the core, and so does raising a flag anew, so those are kept. */
static inline void hr_set_float_state(uint64_t state) {
    const uint64_t present = hr_float_state(),
                   changes = (present ^ state) & ~(uint64_t)HR_EXCEPTION_FLAGS;
    if (changes) hr_restore_float_state(present ^ changes);
}

/* Only between hr_threads_enter and hr_threads_leave, which gives the caller its own state back. */
static inline void hr_flush_denormals(bool flushes) {
    hr_set_float_state(HR_IEEE_FLOAT_STATE | (flushes ? HR_FLUSH_BITS : 0));
}

#endif
