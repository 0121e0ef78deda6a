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

# Installs a system library under its soname, with its licence as Debian or Fedora would keep it.
function(hr_bundle_library name library)
  get_filename_component(library ${library} REALPATH)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers)
  if(headers MATCHES "SONAME +([^\n]+)")
    install(PROGRAMS ${library} DESTINATION ${HR_PRIVATE_LIBDIR} RENAME ${CMAKE_MATCH_1})
  endif()
  hr_install_licence(${name} /usr/share/doc/lib${name}[0-9]*/copyright /usr/share/licenses/*${name}*/*)
endfunction()
