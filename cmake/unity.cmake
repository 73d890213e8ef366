# Most of the time that a compiler or clang-tidy spends on a file goes to the standard library, fmt and GoogleTest, so
# the files of a folder are compiled as one unit. -DCMAKE_UNITY_BUILD=OFF compiles them one by one.

if(PROJECT_IS_TOP_LEVEL)
  option(CMAKE_UNITY_BUILD "Compile the files of each folder as one unit" ON)
elseif(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
# A target has units only once it is given to kiln_group_sources.
set(kiln_unity_build ${CMAKE_UNITY_BUILD})
set(CMAKE_UNITY_BUILD OFF)

# A unit includes its files, and Clang reports an unused constant only in the file that it is given.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wunused-const-variable=2>)

# kiln_group_sources(<target> [<pattern>...])
# The files of a folder whose paths match a pattern form a unit of their own.
function(kiln_group_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD "${kiln_unity_build}" UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH group)
    foreach(pattern IN LISTS ARGN)
      if(path MATCHES ${pattern})
        list(FIND ARGN ${pattern} part)
        string(APPEND group _${part})
        break()
      endif()
    endforeach()
    string(MAKE_C_IDENTIFIER ${group} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
