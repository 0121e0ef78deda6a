find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(HR_JANSSON_LIBRARY jansson REQUIRED)
find_library(HR_ZIP_LIBRARY zip REQUIRED)
find_library(HR_CPUINFO_LIBRARY cpuinfo REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/kernels/onednn/module/")
if(NOT HR_ONEDNN)
  list(FILTER sources EXCLUDE REGEX "/kernels/onednn/")
endif()
list(FILTER sources EXCLUDE REGEX "/kernels/simd/microkernels/")

# Compiles the SIMD microkernels of some folders for one instruction set, as the object library
# hr_microkernels_<isa>. Further arguments go to the compiler.
function(hr_add_microkernels isa lanes folders)
  list(TRANSFORM folders REPLACE ".+" ${PROJECT_SOURCE_DIR}/src/kernels/simd/microkernels/\\0/*.c)
  file(GLOB microkernels CONFIGURE_DEPENDS ${folders})
  add_library(hr_microkernels_${isa} OBJECT ${microkernels})
  target_include_directories(hr_microkernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(hr_microkernels_${isa} PRIVATE HR_ISA=${isa} HR_LANES=${lanes})
  # The loops are unrolled by hand, and -O3 would only copy them further.
  target_compile_options(hr_microkernels_${isa} PRIVATE -O2 -ffp-contract=fast -Wno-psabi ${ARGN})
  # GCC otherwise moves multiply-adds away from their loads, and runs out of registers.
  target_compile_options(hr_microkernels_${isa} PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-tree-ter>)
endfunction()

# Long chains of dependent operations only overlap if they are interleaved in the code.
if(NOT HR_SANITIZE)
  set_source_files_properties(kernels/simd/microkernels/elementwise.c kernels/simd/microkernels/softmax.c
    PROPERTIES COMPILE_OPTIONS "$<$<C_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
endif()

set(instruction_sets baseline)
hr_add_microkernels(baseline 4 ".;integer;training")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  list(APPEND instruction_sets avx2 avx512 avx512_vnni)
  hr_add_microkernels(avx2 8 ".;integer;training" ${avx2})
  hr_add_microkernels(avx512 16 ".;integer;training" ${avx512})
  # GCC has this and AMX from version 11 on, and clang from 12. An older one leaves them to oneDNN.
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-mavxvnni HR_COMPILES_AVX_VNNI)
  if(HR_COMPILES_AVX_VNNI)
    list(APPEND instruction_sets avx2_vnni)
    hr_add_microkernels(avx2_vnni 8 integer ${avx2} -mavxvnni -DHR_VNNI)
    set(amx -mamx-tile -mamx-int8 -mamx-bf16 -DHR_AMX)
    set(amx_folder amx)
  endif()
  hr_add_microkernels(avx512_vnni 16 "integer;${amx_folder}" ${avx512} -mavx512vnni -DHR_VNNI ${amx})
endif()
list(TRANSFORM instruction_sets REPLACE ".+" "$<TARGET_OBJECTS:hr_microkernels_\\0>" OUTPUT_VARIABLE microkernel_objects)
add_library(hr_microkernels STATIC ${microkernel_objects})
set_target_properties(hr_microkernels PROPERTIES LINKER_LANGUAGE C)

# Tests link these objects directly, to reach what the shared library hides.
add_library(headrace_objects OBJECT ${sources})
target_include_directories(headrace_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(headrace_objects PUBLIC hr_microkernels Threads::Threads ZLIB::ZLIB ${HR_JANSSON_LIBRARY} m)
target_link_libraries(headrace_objects PUBLIC ${HR_CPUINFO_LIBRARY} ${HR_ZIP_LIBRARY} ${CMAKE_DL_LIBS})
target_compile_definitions(headrace_objects PUBLIC HR_ONEDNN=$<BOOL:${HR_ONEDNN}>
                                                   HR_COMPILES_AVX_VNNI=$<BOOL:${HR_COMPILES_AVX_VNNI}>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # GCC copies structs with `rep movs`, which starts slowly enough to show in small tasks.
  target_compile_options(headrace_objects PRIVATE $<$<C_COMPILER_ID:GNU>:-mstringop-strategy=libcall>)
endif()
if(HR_ONEDNN)
  target_link_libraries(headrace_objects PUBLIC hr_onednn_on_first_use)
endif()

add_library(headrace SHARED)
add_library(headrace::headrace ALIAS headrace)
target_link_libraries(headrace PRIVATE headrace_objects)
target_include_directories(headrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(headrace PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
# Its worker threads and thread-exit destructors outlive a dlclose.
target_link_options(headrace PRIVATE LINKER:-z,nodelete)
set_target_properties(headrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
