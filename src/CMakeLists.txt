find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(HR_JANSSON_LIBRARY jansson REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(NOT HR_ONEDNN)
  list(FILTER sources EXCLUDE REGEX "/kernels/onednn/")
endif()

# Tests link these objects directly, to reach what the shared library hides.
add_library(headrace_objects OBJECT ${sources})
target_include_directories(headrace_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(headrace_objects PUBLIC OpenMP::OpenMP_C Threads::Threads ZLIB::ZLIB ${HR_JANSSON_LIBRARY} m)
target_compile_definitions(headrace_objects PUBLIC HR_ONEDNN=$<BOOL:${HR_ONEDNN}>)
if(HR_ONEDNN)
  target_link_libraries(headrace_objects PUBLIC hr_onednn)
endif()

add_library(headrace SHARED)
target_link_libraries(headrace PRIVATE headrace_objects)
target_include_directories(headrace PUBLIC ${PROJECT_SOURCE_DIR}/include)
set_target_properties(headrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
