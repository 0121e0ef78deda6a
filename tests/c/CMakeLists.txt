# Each test_*.c is one program, and all share the code in support/.
find_library(HR_CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support} $<TARGET_OBJECTS:headrace_objects>)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC headrace_objects ${HR_CMOCKA_LIBRARY})
target_compile_definitions(test_support PUBLIC HR_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(test_support PUBLIC HR_EMULATED)
endif()

# Optimising vectors that are wider than the registers takes longer than any other compilation.
hr_add_microkernels(generic16 16 ".;integer;training" -Og)
hr_add_microkernels(generic_vnni 16 "integer;amx" -Og -DHR_VNNI -DHR_AMX)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  if(name MATCHES "_(widths|tiles)$")
    target_link_libraries(${name} PRIVATE hr_microkernels_generic16 hr_microkernels_generic_vnni)
  endif()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name})
  # LeakSanitizer misreads glibc's thread-local blocks of a library that is loaded late, and crashes.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
endforeach()

target_link_options(test_integer_widths PRIVATE LINKER:--wrap=hr_dnnl_has_isa)

# It plays a host that uses OpenMP. ThreadSanitizer would see nothing of that runtime's locks.
if(NOT CMAKE_C_FLAGS MATCHES "sanitize=thread")
  find_package(OpenMP REQUIRED COMPONENTS C)
  target_link_libraries(test_threads PRIVATE OpenMP::OpenMP_C)
endif()
