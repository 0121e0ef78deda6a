# Libraries of other projects that are installed with headrace, in a folder of their own.

set(HR_PRIVATE_LIBDIR ${CMAKE_INSTALL_LIBDIR}/headrace)

# Gives an installed target one run path, which must serve in the build folder too. If CMake had to
# change it at installation, it would pad it with empty entries, and those mean the current folder.
function(hr_set_run_path target)
  set(entries ${ARGN})
  list(REMOVE_DUPLICATES entries)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${entries}" BUILD_WITH_INSTALL_RPATH ON)
  if(NOT HR_BUNDLE)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endfunction()

# Installs the licence of the project `name`: the files that match the first pattern with any match.
function(hr_install_licence name)
  foreach(pattern ${ARGN})
    file(GLOB files ${pattern})
    if(files)
      install(FILES ${files} DESTINATION ${CMAKE_INSTALL_DOCDIR}/${name})
      return()
    endif()
  endforeach()
  if(HR_BUNDLE)
    message(WARNING "The licence of ${name} was not found: add it before you distribute this build")
  endif()
endfunction()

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

# Installs a system library as `prefix` and its soname, with its licence as Debian or Fedora would keep
# it. What it needs comes too, under names that no other code in a process can ask for.
function(hr_bundle_with_prefix name library prefix)
  set(everywhere "^(ld-|lib(c|m|dl|rt|pthread|z|gcc_s|stdc\\+\\+)\\.so)")
  get_filename_component(library ${library} REALPATH)
  get_filename_component(folder ${library} DIRECTORY)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers)
  string(REGEX MATCHALL "NEEDED +[^\n]+" needs "${headers}")
  list(TRANSFORM needs REPLACE "NEEDED +" "")
  list(FILTER needs EXCLUDE REGEX "${everywhere}")
  set(changes "")
  foreach(need ${needs})
    find_library(HR_NEEDED_${need} ${need} HINTS ${folder} REQUIRED)
    string(REGEX REPLACE "^lib|\\.so.*" "" need_name ${need})
    hr_bundle_with_prefix(${need_name} ${HR_NEEDED_${need}} headrace_)
    list(APPEND changes --replace-needed ${need} headrace_${need})
  endforeach()
  if(headers MATCHES "SONAME +([^\n]+)")
    set(copy ${PROJECT_BINARY_DIR}/bundled/${prefix}${CMAKE_MATCH_1})
    hr_copy_privately(${library} ${copy} ${changes})
    install(PROGRAMS ${copy} DESTINATION ${HR_PRIVATE_LIBDIR})
  endif()
  # Debian's packages are named after the library, but for these.
  string(TOLOWER ${name} name)
  string(REGEX REPLACE "^crypto$" ssl package ${name})
  hr_install_licence(${name} /usr/share/doc/lib${package}[-0-9]*/copyright /usr/share/licenses/*${package}*/*)
endfunction()

function(hr_bundle_library name library)
  hr_bundle_with_prefix(${name} ${library} "")
endfunction()
