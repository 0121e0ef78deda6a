# A project of its own, because it needs clang and instruments the whole library: see fuzz.mk.
cmake_minimum_required(VERSION 3.18)
project(headrace_fuzz LANGUAGES C)

set(HR_TOOL OFF CACHE BOOL "")
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_C_FLAGS_RELEASE -O1)
# Undefined behaviour is recorded and the search goes on, so that one run finds many faults.
add_compile_options(-fsanitize=address,undefined -fno-omit-frame-pointer -g1)
# GCC defines this by itself. The SIMD microkernels then take a form that compiles far more quickly.
add_compile_definitions(__SANITIZE_ADDRESS__)
add_subdirectory(../.. headrace EXCLUDE_FROM_ALL)

# The SIMD microkernels are checked too, but counting their loops would only slow the search.
target_compile_options(headrace_objects PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)

# All instruction sets share one source, which is slow to compile with checks: run.py picks AVX2.
if(TARGET hr_microkernels_avx2)
  target_compile_options(hr_microkernels_avx2 PRIVATE -O1)
  foreach(unused baseline avx2_vnni avx512 avx512_vnni)
    if(TARGET hr_microkernels_${unused})
      target_compile_options(hr_microkernels_${unused} PRIVATE -O1 -fno-sanitize=all)
    endif()
  endforeach()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c ../c/support/fuzz_*.c)
add_executable(fuzzer ${sources})
target_compile_definitions(fuzzer PRIVATE _GNU_SOURCE)
target_include_directories(fuzzer PRIVATE ../c/support)
target_link_libraries(fuzzer PRIVATE headrace_objects)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined
                    LINKER:--wrap=calloc,--wrap=posix_memalign,--wrap=hr_pool_alloc,--wrap=hr_pool_copy)
