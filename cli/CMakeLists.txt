find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

file(GLOB_RECURSE tool_sources CONFIGURE_DEPENDS *.c)
add_executable(headrace_tool ${tool_sources})
target_include_directories(headrace_tool PRIVATE .)
target_link_libraries(headrace_tool PRIVATE headrace JPEG::JPEG PNG::PNG ${HR_JANSSON_LIBRARY} m)
set_target_properties(headrace_tool PROPERTIES OUTPUT_NAME headrace)
