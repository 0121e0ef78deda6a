# What `cmake --install` puts under the prefix. Nothing there names the prefix, so it can be moved.

include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
hr_set_run_path(headrace $ORIGIN/headrace $ORIGIN)
install(TARGETS headrace EXPORT headrace)
install(FILES include/headrace.h TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
write_basic_package_version_file(headraceConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT headrace NAMESPACE headrace:: FILE headraceConfig.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/headraceConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/headrace.pc.in headrace.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/headrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

hr_install_unpacked_libraries(headrace)
if(TARGET headrace_data)
  hr_install_unpacked_libraries(headrace_data)
endif()
if(NOT HR_TOOL)
  return()
endif()

hr_set_run_path(headrace_tool $ORIGIN/${bin_to_lib} $ORIGIN/${bin_to_lib}/headrace $ORIGIN/../lib)
install(TARGETS headrace_tool)
if(TARGET headrace_mpi)
  hr_set_run_path(headrace_mpi $ORIGIN)
  install(TARGETS headrace_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

find_program(HR_SCRIPT_PYTHON python3)
if(CMAKE_CROSSCOMPILING OR NOT HR_SCRIPT_PYTHON)
  message(STATUS "No man page or completions: they are made by running the tool from Python")
  return()
endif()
set(manual ${PROJECT_BINARY_DIR}/manual)
install(CODE "
  execute_process(COMMAND \"${HR_SCRIPT_PYTHON}\" -B \"${PROJECT_SOURCE_DIR}/scripts/tool_manual.py\"
                          \"$<TARGET_FILE:headrace_tool>\" \"${manual}\" RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR \"The man page and the completions could not be made\")
  endif()")
# A wheel's package folder is on no search path, but the environment's share/ may be.
set(share ${CMAKE_INSTALL_DATADIR})
set(man ${CMAKE_INSTALL_MANDIR})
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
  set(man ${share}/man)
endif()
install(FILES ${manual}/headrace.1 DESTINATION ${man}/man1)
install(FILES ${manual}/headrace.bash DESTINATION ${share}/bash-completion/completions RENAME headrace)
install(FILES ${manual}/headrace.zsh DESTINATION ${share}/zsh/site-functions RENAME _headrace)
install(FILES ${manual}/headrace.fish DESTINATION ${share}/fish/vendor_completions.d)
