# Each dependency is the installed one if there is one, and otherwise a pinned download. Downloads are unpacked
# without running their own CMake files, so that they add nothing to what Kiln builds or installs.

include(FetchContent)

# Sets `source_dir` in the caller's scope.
function(kiln_fetch name debian_package repository revision)
  set(missing "Kiln needs ${name} (on Debian and Ubuntu: ${debian_package}), and found no suitable version")
  if(NOT KILN_FETCH_DEPENDENCIES)
    message(FATAL_ERROR "${missing}. Install it, or set KILN_FETCH_DEPENDENCIES=ON.")
  endif()
  message(STATUS "${missing}; fetching ${revision}")
  FetchContent_Declare(kiln_${name}
    URL https://github.com/${repository}/archive/${revision}.tar.gz
    SOURCE_SUBDIR no-cmake-files)
  FetchContent_MakeAvailable(kiln_${name})
  set(source_dir ${kiln_${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

function(kiln_require_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "TARGET;DEBIAN;GITHUB;REVISION;FOLDER" "VERSIONS")
  # Some packages answer only to a request for their own major version.
  foreach(version IN LISTS ARG_VERSIONS)
    if(NOT TARGET ${ARG_TARGET})
      find_package(${name} ${version} CONFIG QUIET)
    endif()
  endforeach()
  if(NOT TARGET ${ARG_TARGET})
    kiln_fetch(${name} ${ARG_DEBIAN} ${ARG_GITHUB} ${ARG_REVISION})
    add_library(${ARG_TARGET} INTERFACE IMPORTED)
    target_include_directories(${ARG_TARGET} INTERFACE ${source_dir}/${ARG_FOLDER})
    if(name STREQUAL fmt)
      target_compile_definitions(${ARG_TARGET} INTERFACE FMT_HEADER_ONLY=1)
    endif()
  endif()
endfunction()

find_package(OpenMP REQUIRED COMPONENTS CXX)
kiln_require_headers(fmt TARGET fmt::fmt-header-only VERSIONS 9...<12
  DEBIAN libfmt-dev GITHUB fmtlib/fmt REVISION 11.2.0 FOLDER include)
kiln_require_headers(xbyak TARGET xbyak::xbyak VERSIONS 7 6.68
  DEBIAN libxbyak-dev GITHUB herumi/xbyak REVISION v6.68 FOLDER .)

if(KILN_BUILD_BENCH)
  kiln_require_headers(nlohmann_json TARGET nlohmann_json::nlohmann_json VERSIONS 3.10
    DEBIAN nlohmann-json3-dev GITHUB nlohmann/json REVISION v3.11.3 FOLDER include)
endif()

if(KILN_BUILD_TESTS)
  find_package(GTest 1.12 CONFIG QUIET)
  if(NOT TARGET GTest::gmock)
    kiln_fetch(googletest libgmock-dev google/googletest v1.15.2)
    add_subdirectory(${source_dir} ${PROJECT_BINARY_DIR}/googletest EXCLUDE_FROM_ALL)
  endif()

  # A cross build does without the one file that needs it.
  find_package(rapidcheck CONFIG QUIET)
  if(NOT TARGET rapidcheck AND NOT CMAKE_CROSSCOMPILING)
    # RapidCheck has no releases.
    kiln_fetch(rapidcheck librapidcheck-dev emil-e/rapidcheck ff6af6fc683159deb51c543b065eba14dfcf329b)
    add_subdirectory(${source_dir} ${PROJECT_BINARY_DIR}/rapidcheck EXCLUDE_FROM_ALL)
    target_include_directories(rapidcheck SYSTEM INTERFACE ${source_dir}/include ${source_dir}/extras/gtest/include)
  endif()
endif()
