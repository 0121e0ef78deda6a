# The execution provider for ONNX Runtime. It needs that project's headers, but not its library.
set(HR_ONNXRUNTIME_ROOT "$ENV{HR_ONNXRUNTIME_ROOT}" CACHE PATH "A folder with ONNX Runtime's headers, 1.24 or newer")
unset(HR_ONNXRUNTIME_HEADERS CACHE) # so that a new root is looked at
find_path(HR_ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h
          HINTS ${HR_ONNXRUNTIME_ROOT} $ENV{HR_ONNXRUNTIME_ROOT} ${PROJECT_SOURCE_DIR}/.deps/onnxruntime
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime)
set(api_version 0)
if(HR_ONNXRUNTIME_HEADERS)
  file(STRINGS ${HR_ONNXRUNTIME_HEADERS}/onnxruntime_c_api.h line REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${line}")
endif()
if(api_version LESS 24)
  message(STATUS "No execution provider: it needs the headers of ONNX Runtime 1.24 or newer")
  return()
endif()

find_package(Threads REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(headrace_ep MODULE ${sources})
target_include_directories(headrace_ep SYSTEM PRIVATE ${HR_ONNXRUNTIME_HEADERS})
target_link_libraries(headrace_ep PRIVATE headrace Threads::Threads)
hr_set_run_path(headrace_ep $ORIGIN)
install(TARGETS headrace_ep DESTINATION ${CMAKE_INSTALL_LIBDIR})

# A C program that uses the provider. The tests give it the library of onnxruntime's wheel.
if(HR_PYTHON AND NOT SKBUILD)
  add_executable(ep_client ${PROJECT_SOURCE_DIR}/tests/onnxruntime/client.c)
  target_include_directories(ep_client SYSTEM PRIVATE ${HR_ONNXRUNTIME_HEADERS})
  target_include_directories(ep_client PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(ep_client PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(ep_client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
