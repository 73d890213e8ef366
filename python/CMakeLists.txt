# The extension module, kiln._core. The rest of the package is in kiln/.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
kiln_group_sources(_core "/tile")
target_link_libraries(_core PRIVATE kiln::kiln kiln_fmt)

if(SKBUILD)
  # A wheel holds no links, so each versioned name of the library would be a copy.
  set_property(TARGET kiln PROPERTY VERSION)
  set_property(TARGET kiln PROPERTY SOVERSION)
  set_target_properties(_core kiln-bench PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS kiln _core kiln-bench LIBRARY DESTINATION kiln RUNTIME DESTINATION kiln)
  install(FILES _kiln_bench.py DESTINATION .)
  return()
endif()

# With PYTHONPATH=build/python, `import kiln` finds the package's sources through links.
set(package ${CMAKE_CURRENT_BINARY_DIR}/kiln)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kiln kiln/*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kiln/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
