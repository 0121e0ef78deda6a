find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(HR_JANSSON_LIBRARY jansson REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(NOT HR_ONEDNN)
  list(FILTER sources EXCLUDE REGEX "/kernels/onednn/")
endif()
list(FILTER sources EXCLUDE REGEX "/kernels/simd/routines/")

# Compiles the SIMD routines for one instruction set, as the object library hr_routines_<isa>.
function(hr_add_routines isa lanes)
  file(GLOB_RECURSE routines CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/kernels/simd/routines/*.c)
  add_library(hr_routines_${isa} OBJECT ${routines})
  target_include_directories(hr_routines_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(hr_routines_${isa} PRIVATE HR_ISA=${isa} HR_LANES=${lanes})
  # The loops are unrolled by hand, and -O3 would only copy them further.
  target_compile_options(hr_routines_${isa} PRIVATE -O2 -ffp-contract=fast -Wno-psabi ${ARGN})
  # GCC otherwise moves multiply-adds away from their loads, and runs out of registers.
  target_compile_options(hr_routines_${isa} PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-tree-ter>)
endfunction()

hr_add_routines(baseline 4)
set(routine_objects $<TARGET_OBJECTS:hr_routines_baseline>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  hr_add_routines(avx2 8 -mavx2 -mfma)
  hr_add_routines(avx512 16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  list(APPEND routine_objects $<TARGET_OBJECTS:hr_routines_avx2> $<TARGET_OBJECTS:hr_routines_avx512>)
endif()
add_library(hr_routines STATIC ${routine_objects})
set_target_properties(hr_routines PROPERTIES LINKER_LANGUAGE C)

# Tests link these objects directly, to reach what the shared library hides.
add_library(headrace_objects OBJECT ${sources})
target_include_directories(headrace_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(headrace_objects PUBLIC hr_routines OpenMP::OpenMP_C Threads::Threads ZLIB::ZLIB ${HR_JANSSON_LIBRARY} m)
target_compile_definitions(headrace_objects PUBLIC HR_ONEDNN=$<BOOL:${HR_ONEDNN}>)
if(HR_ONEDNN)
  target_link_libraries(headrace_objects PUBLIC hr_onednn)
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
