cmake_minimum_required(VERSION 3.22...3.31)
project(kiln VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "Deep-learning primitives, compiled at run time")

option(KILN_BUILD_BENCH "Build kiln-bench" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_PYTHON "Build the Python package's extension module, which needs nanobind" OFF)
option(KILN_INSTALL "Install the library and its CMake package" ${PROJECT_IS_TOP_LEVEL})
option(KILN_FETCH_DEPENDENCIES "Download the dependencies that are not installed" ON)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  enable_testing()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# The hot loops are generated at run time, so -O3 would only lengthen the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# Descriptions are written with designated initialisers that omit most fields. Contraction is off because the
# interpreter and the oracles must round where their source says, whatever the compiler and chip.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)

include(cmake/unity.cmake)
include(cmake/library.cmake)

if(KILN_BUILD_BENCH)
  add_subdirectory(tools/bench)
endif()
if(KILN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(KILN_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(KILN_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(KILN_INSTALL)
  include(cmake/install.cmake)
endif()
