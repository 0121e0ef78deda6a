/* The one function that a oneDNN compiled by GCC 14 or later needs and an older libstdc++ lacks.
 * Compilers call it when an exception reaches a noexcept boundary. See OneDNN.cmake. */

void begin_catch(void *exception) __asm__("__cxa_begin_catch");
_Noreturn void terminate(void) __asm__("_ZSt9terminatev");
__attribute__((visibility("default"))) _Noreturn void
call_terminate(void *exception) __asm__("__cxa_call_terminate");

void call_terminate(void *exception) {
    if (exception) begin_catch(exception);
    terminate();
}
