find_package(Threads REQUIRED)

file(GLOB_RECURSE tool_sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM tool_sources ${CMAKE_CURRENT_SOURCE_DIR}/mpi/bridge.c)
add_executable(headrace_tool ${tool_sources})
target_include_directories(headrace_tool PRIVATE .)
target_link_libraries(headrace_tool PRIVATE headrace_data headrace_common Threads::Threads
                                            ${HR_JANSSON_LIBRARY} ${CMAKE_DL_LIBS} m)
set_target_properties(headrace_tool PROPERTIES OUTPUT_NAME headrace)

# The tool loads this module from the library's folder, and only under mpirun.
option(HR_MPI "Let the tool train under mpirun, if MPI is installed" ON)
if(HR_MPI)
  find_package(MPI COMPONENTS C QUIET)
endif()
if(HR_MPI AND MPI_C_FOUND)
  add_library(headrace_mpi MODULE mpi/bridge.c)
  target_link_libraries(headrace_mpi PRIVATE MPI::MPI_C)
  add_dependencies(headrace_tool headrace_mpi)
endif()
