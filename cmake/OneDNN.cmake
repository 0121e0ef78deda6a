# Defines hr_onednn, which is oneDNN, and headrace_onednn, the module through which libheadrace loads
# it on first use. Both lie in a folder of their own beside libheadrace.
#
# A oneDNN from outside the system's folders is copied into the build under a name that nothing else
# uses. Its neighbours stay behind, because a process must have only one libgomp and one libstdc++:
# two copies of the latter share their locale tables, and crash in the first stream they format.

set(onednn_hints $ENV{HR_ONEDNN_ROOT} ${PROJECT_SOURCE_DIR}/.deps/onednn-threadpool ${PROJECT_SOURCE_DIR}/.deps/onednn)
find_path(HR_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h HINTS ${onednn_hints} PATH_SUFFIXES include)
find_library(HR_DNNL_LIBRARY NAMES dnnl libdnnl.so.3 HINTS ${onednn_hints} PATH_SUFFIXES lib)
if(NOT HR_DNNL_INCLUDE_DIR OR NOT HR_DNNL_LIBRARY)
  message(FATAL_ERROR "oneDNN was not found: run scripts/setup.sh, set HR_ONEDNN_ROOT or pass -DHR_ONEDNN=OFF")
endif()

# conda-forge's oneDNN asks libstdc++ for CXXABI_1.3.15, on account of one function, and Debian 12
# stops at 1.3.13. This library stands between the two: it declares every version that is asked for,
# defines that function, and leaves all other symbols to the system's libstdc++.
function(hr_add_cxxabi_shim versions)
  list(REMOVE_ITEM versions CXXABI_1.3.15)
  list(JOIN versions " {};\n" script)
  set(script_file ${PROJECT_BINARY_DIR}/cxxabi_shim.map)
  file(CONFIGURE OUTPUT ${script_file} CONTENT "${script} {};\nCXXABI_1.3.15 { __cxa_call_terminate; };\n")
  add_library(headrace_cxxabi SHARED ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cxxabi_shim.c)
  target_link_options(headrace_cxxabi PRIVATE LINKER:--version-script=${script_file})
  target_link_libraries(headrace_cxxabi PRIVATE -l:libstdc++.so.6)
  set_target_properties(headrace_cxxabi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${HR_PRIVATE_FOLDER})
  add_dependencies(hr_onednn headrace_cxxabi)
  install(TARGETS headrace_cxxabi DESTINATION ${HR_PRIVATE_LIBDIR})
endfunction()

add_library(hr_onednn INTERFACE)
set(onednn_library ${HR_DNNL_LIBRARY})
get_filename_component(onednn_folder ${HR_DNNL_LIBRARY} DIRECTORY)
if(NOT onednn_folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${HR_DNNL_LIBRARY} OUTPUT_VARIABLE headers)
  string(REGEX MATCHALL "(GLIBCXX|CXXABI)_[0-9.]+" cxx_versions "${headers}")
  set(change "")
  if(CXXABI_1.3.15 IN_LIST cxx_versions)
    hr_add_cxxabi_shim("${cxx_versions}")
    set(change --replace-needed libstdc++.so.6 libheadrace_cxxabi.so)
  endif()
  set(onednn_library ${HR_PRIVATE_FOLDER}/libheadrace_dnnl.so.3)
  hr_copy_privately(${HR_DNNL_LIBRARY} ${onednn_library} ${change})
  install(PROGRAMS ${onednn_library} DESTINATION ${HR_PRIVATE_LIBDIR})
  get_filename_component(share ${HR_DNNL_INCLUDE_DIR}/../share ABSOLUTE)
  file(GLOB licence ${share}/doc/dnnl/[LT]* ${share}/doc/onednn/[LT]* ${share}/licenses/onednn/*)
  install(FILES ${licence} DESTINATION ${CMAKE_INSTALL_DOCDIR}/onednn)
endif()
target_include_directories(hr_onednn SYSTEM INTERFACE ${HR_DNNL_INCLUDE_DIR})
target_link_libraries(hr_onednn INTERFACE ${onednn_library})

set(module ${PROJECT_SOURCE_DIR}/src/kernels/onednn/module)
add_library(headrace_onednn MODULE ${module}/module.c)
file(STRINGS ${HR_DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h runtime REGEX "^#define DNNL_CPU_THREADING_RUNTIME")
if(runtime MATCHES THREADPOOL)
  enable_language(CXX)
  target_sources(headrace_onednn PRIVATE ${module}/threadpool.cpp)
elseif(runtime MATCHES OMP)
  target_sources(headrace_onednn PRIVATE ${module}/openmp.c)
  target_link_libraries(headrace_onednn PRIVATE -l:libgomp.so.1)
else()
  message(FATAL_ERROR "${HR_DNNL_LIBRARY} is built for neither the threadpool nor the OpenMP runtime")
endif()
target_include_directories(headrace_onednn PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(headrace_onednn PRIVATE hr_onednn)
# It has an RPATH for the reason above.
# The project's warnings are for C, and the sanitizers would need the runtime of a second language.
set_target_properties(headrace_onednn PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${HR_PRIVATE_FOLDER} CXX_VISIBILITY_PRESET hidden
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN LINK_OPTIONS LINKER:--disable-new-dtags
                      COMPILE_OPTIONS "-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;$<$<BOOL:${HR_WERROR}>:-Werror>")
install(TARGETS headrace_onednn DESTINATION ${HR_PRIVATE_LIBDIR})

# For code that loads the module: oneDNN's headers, and the module built before it is linked.
add_library(hr_onednn_on_first_use INTERFACE)
target_include_directories(hr_onednn_on_first_use SYSTEM INTERFACE ${HR_DNNL_INCLUDE_DIR})
add_dependencies(hr_onednn_on_first_use headrace_onednn)
