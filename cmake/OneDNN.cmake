# Defines the target hr_onednn, and HR_PRIVATE_LIBRARIES: the files to ship beside libheadrace.
#
# conda-forge's oneDNN needs a newer libstdc++ than some systems have, and cannot load once the
# system's is in the process, as it is after `import numpy`. So a oneDNN from outside the system's
# folders is copied, with the libstdc++ that lies beside it, under names that nothing else uses.
# libgomp is left behind on purpose: a process must have only one.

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
  if(origin STREQUAL library AND ${copy} IS_NEWER_THAN ${library})
    return()
  endif()
  find_program(HR_PATCHELF patchelf REQUIRED)
  get_filename_component(soname ${copy} NAME)
  file(REMOVE ${copy} ${copy}.origin)
  configure_file(${library} ${copy} COPYONLY)
  # One change per call: older versions of patchelf corrupt a file when given several.
  foreach(change "--set-soname;${soname}" "--set-rpath;$ORIGIN" "${ARGN}")
    if(change)
      execute_process(COMMAND ${HR_PATCHELF} ${change} ${copy} RESULT_VARIABLE failed)
      if(failed)
        message(FATAL_ERROR "patchelf could not change ${copy}")
      endif()
    endif()
  endforeach()
  file(WRITE ${copy}.origin ${library})
endfunction()

set(onednn_library ${HR_ONEDNN_LIBRARY})
get_filename_component(onednn_folder ${HR_ONEDNN_LIBRARY} DIRECTORY)
if(SKBUILD OR NOT onednn_folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  set(onednn_library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libheadrace_dnnl.so.3)
  set(HR_PRIVATE_LIBRARIES ${onednn_library})
  set(change "")
  if(EXISTS ${onednn_folder}/libstdc++.so.6 AND NOT onednn_folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    set(cxx_library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libheadrace_stdc++.so.6)
    hr_copy_privately(${onednn_folder}/libstdc++.so.6 ${cxx_library})
    list(APPEND HR_PRIVATE_LIBRARIES ${cxx_library})
    set(change --replace-needed libstdc++.so.6 libheadrace_stdc++.so.6)
  endif()
  hr_copy_privately(${HR_ONEDNN_LIBRARY} ${onednn_library} ${change})
endif()

add_library(hr_onednn INTERFACE)
target_include_directories(hr_onednn SYSTEM INTERFACE ${HR_ONEDNN_INCLUDE_DIR})
target_link_libraries(hr_onednn INTERFACE ${onednn_library})
