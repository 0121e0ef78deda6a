find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(unpacked_headers ${HR_UNPACKED}/include/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
if(EXISTS ${unpacked_headers}/Python.h)
  set(Python_INCLUDE_DIR ${unpacked_headers})
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

file(GLOB sources CONFIGURE_DEPENDS src/*.c)
Python_add_library(headrace_python MODULE WITH_SOABI ${sources})
target_link_libraries(headrace_python PRIVATE headrace_data Python::NumPy)

# The build folder holds an importable package: the extension, and links to the rest.
set(package ${PROJECT_BINARY_DIR}/python/headrace)
set_target_properties(headrace_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                                                 INSTALL_RPATH $ORIGIN/lib)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/headrace headrace/*.py headrace/*.pyi)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/headrace/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/lib SYMBOLIC)

if(SKBUILD)
  set_target_properties(headrace_python PROPERTIES SUFFIX .abi3.so)
  # A wheel cannot hold links: each library is one file with its soname, and pyproject.toml leaves
  # out the name for the linker.
  set_property(TARGET headrace headrace_data PROPERTY VERSION)
  set_property(TARGET headrace headrace_data PROPERTY SOVERSION ${PROJECT_VERSION_MAJOR})
  # The package's folder is the prefix of an ordinary installation.
  install(TARGETS headrace_python DESTINATION .)
endif()
