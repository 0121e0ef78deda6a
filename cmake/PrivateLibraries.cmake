# Libraries of other projects that are installed with headrace, in a folder of their own.

set(HR_PRIVATE_LIBDIR ${CMAKE_INSTALL_LIBDIR}/headrace)
set(HR_PRIVATE_FOLDER ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/headrace)

# Gives an installed target one run path, which must serve in the build folder too. If CMake had to
# change it at installation, it would pad it with empty entries, and those mean the current folder.
function(hr_set_run_path target)
  set(entries ${ARGN})
  list(REMOVE_DUPLICATES entries)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${entries}" BUILD_WITH_INSTALL_RPATH ON
                                             INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# Builds against the packages that scripts/packages.sh unpacked for a user without root.
get_filename_component(HR_UNPACKED ${CMAKE_CURRENT_LIST_DIR}/../.deps/root/usr ABSOLUTE)
if(EXISTS ${HR_UNPACKED} AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND CMAKE_PREFIX_PATH ${HR_UNPACKED})
  include_directories(SYSTEM ${HR_UNPACKED}/include ${HR_UNPACKED}/include/${CMAKE_LIBRARY_ARCHITECTURE})
  file(MAKE_DIRECTORY ${HR_PRIVATE_FOLDER})
  file(GLOB libraries ${HR_UNPACKED}/lib/${CMAKE_LIBRARY_ARCHITECTURE}/*.so.*)
  foreach(library ${libraries})
    get_filename_component(name ${library} NAME)
    get_filename_component(library ${library} REALPATH)
    file(CREATE_LINK ${library} ${HR_PRIVATE_FOLDER}/${name} COPY_ON_ERROR)
  endforeach()
endif()

# Installs the unpacked libraries that a target needs, so that the installation outlives .deps/.
function(hr_install_unpacked_libraries target)
  if(EXISTS ${HR_UNPACKED} AND NOT CMAKE_CROSSCOMPILING AND NOT SKBUILD)
    install(CODE "
      file(GET_RUNTIME_DEPENDENCIES LIBRARIES \"$<TARGET_FILE:${target}>\" RESOLVED_DEPENDENCIES_VAR needed
           POST_INCLUDE_REGEXES \"/lib/headrace/[^/]+$\" POST_EXCLUDE_REGEXES .)
      file(INSTALL \${needed} DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${HR_PRIVATE_LIBDIR}\")")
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
