# It compares with bare oneDNN primitives, and takes its cases from the tests.
if(HR_ONEDNN)
  find_package(OpenMP REQUIRED COMPONENTS C)
  file(GLOB sources CONFIGURE_DEPENDS eager/*.c)
  set(support ${PROJECT_SOURCE_DIR}/tests/c/support)
  add_executable(bench_eager ${sources} ${support}/eager_cases.c)
  target_include_directories(bench_eager PRIVATE ${support})
  target_link_libraries(bench_eager PRIVATE headrace hr_onednn OpenMP::OpenMP_C m)
  set_target_properties(bench_eager PROPERTIES OUTPUT_NAME eager RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()

# The library once more, with loops that run on one core and a clock that counts as if on many.
add_library(simulator SHARED EXCLUDE_FROM_ALL simulation/clock.c)
target_link_libraries(simulator PRIVATE headrace_objects)
target_link_options(simulator PRIVATE LINKER:-soname,libheadrace.so.${PROJECT_VERSION_MAJOR}
                    LINKER:--wrap=hr_seconds,--wrap=hr_thread_pool_run,--wrap=hr_parallel_balanced)
set_target_properties(simulator PROPERTIES NO_SONAME ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
