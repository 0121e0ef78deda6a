# Defines the target hr_onednn, and what of oneDNN is installed beside libheadrace.
#
# A oneDNN from outside the system's folders is copied into the build under a name that nothing else
# uses. Its neighbours stay behind, because a process must have only one libgomp and one libstdc++:
# two copies of the latter share their locale tables, and crash in the first stream they format.

set(onednn_hints $ENV{HR_ONEDNN_ROOT} ${PROJECT_SOURCE_DIR}/.deps/onednn)
find_path(HR_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h HINTS ${onednn_hints} PATH_SUFFIXES include)
find_library(HR_ONEDNN_LIBRARY NAMES dnnl libdnnl.so.3 HINTS ${onednn_hints} PATH_SUFFIXES lib)
if(NOT HR_ONEDNN_INCLUDE_DIR OR NOT HR_ONEDNN_LIBRARY)
  message(FATAL_ERROR "oneDNN was not found: run scripts/setup.sh, set HR_ONEDNN_ROOT or pass -DHR_ONEDNN=OFF")
endif()

# Copies a library to `copy`, whose name becomes its soname. Further arguments go to patchelf.
function(hr_copy_privately library copy)
  get_filename_component(library ${library} REALPATH)
  set(origin "")
  if(EXISTS ${copy} AND EXISTS ${copy}.origin)
    file(READ ${copy}.origin origin)
  endif()
  if(origin STREQUAL "${library};${ARGN}" AND ${copy} IS_NEWER_THAN ${library})
    return()
  endif()
  find_program(HR_PATCHELF patchelf REQUIRED)
  get_filename_component(soname ${copy} NAME)
  file(REMOVE ${copy} ${copy}.origin)
  configure_file(${library} ${copy} COPYONLY)
  # One change per call: older versions of patchelf corrupt a file when given several.
  # A RUNPATH, unlike an RPATH, would hide the program's own, by which a conda Python finds the newer
  # libstdc++ that its PyTorch will need.
  foreach(change "--set-soname;${soname}" "--force-rpath;--set-rpath;$ORIGIN" "${ARGN}")
    if(change)
      execute_process(COMMAND ${HR_PATCHELF} ${change} ${copy} RESULT_VARIABLE failed)
      if(failed)
        message(FATAL_ERROR "patchelf could not change ${copy}")
      endif()
    endif()
  endforeach()
  file(WRITE ${copy}.origin "${library};${ARGN}")
endfunction()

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
  add_dependencies(hr_onednn headrace_cxxabi)
  install(TARGETS headrace_cxxabi DESTINATION ${HR_PRIVATE_LIBDIR})
endfunction()

add_library(hr_onednn INTERFACE)
set(onednn_library ${HR_ONEDNN_LIBRARY})
get_filename_component(onednn_folder ${HR_ONEDNN_LIBRARY} DIRECTORY)
if(HR_BUNDLE OR NOT onednn_folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${HR_ONEDNN_LIBRARY} OUTPUT_VARIABLE headers)
  string(REGEX MATCHALL "(GLIBCXX|CXXABI)_[0-9.]+" cxx_versions "${headers}")
  set(change "")
  if(CXXABI_1.3.15 IN_LIST cxx_versions)
    hr_add_cxxabi_shim("${cxx_versions}")
    set(change --replace-needed libstdc++.so.6 libheadrace_cxxabi.so)
  endif()
  set(onednn_library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libheadrace_dnnl.so.3)
  hr_copy_privately(${HR_ONEDNN_LIBRARY} ${onednn_library} ${change})
  install(PROGRAMS ${onednn_library} DESTINATION ${HR_PRIVATE_LIBDIR})
  get_filename_component(share ${HR_ONEDNN_INCLUDE_DIR}/../share ABSOLUTE)
  hr_install_licence(onednn ${share}/doc/dnnl/[LT]* ${share}/doc/onednn/[LT]*
                     ${share}/doc/libdnnl[0-9]*/copyright ${share}/licenses/onednn/*)
endif()
target_include_directories(hr_onednn SYSTEM INTERFACE ${HR_ONEDNN_INCLUDE_DIR})
target_link_libraries(hr_onednn INTERFACE ${onednn_library})
