# The seeded tests join the unit of kiln-bench's other tests, which has most of their headers already.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(kiln_bench_tests PRIVATE ${sources})
set_source_files_properties(${sources} TARGET_DIRECTORY kiln_bench_tests PROPERTIES UNITY_GROUP tests_bench)
target_compile_definitions(kiln_bench_tests PRIVATE KILN_FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")

# The rest is for `make fuzz`. Clang compiles only the parsers; all else comes from the ordinary build.
set(KILN_FUZZ_COMPILER clang++-19 CACHE STRING "The Clang that builds the fuzzers")
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
set(bench ${PROJECT_SOURCE_DIR}/tools/bench)
set(folders ${bench} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
get_target_property(fmt_folders fmt::fmt-header-only INTERFACE_INCLUDE_DIRECTORIES)
list(APPEND folders ${fmt_folders})
list(TRANSFORM folders PREPEND -I)

file(GLOB unit_core CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/core/*.cpp)
file(GLOB unit_input CONFIGURE_DEPENDS ${bench}/input/*.cpp)
file(GLOB unit_readers CONFIGURE_DEPENDS ${bench}/replay/*.cpp)
list(APPEND unit_readers ${bench}/text.cpp ${bench}/data/npy.cpp ${bench}/data/indexing.cpp ${bench}/report/perf_template.cpp)
set(unit_targets ${sources})
list(FILTER unit_targets EXCLUDE REGEX "_test\\.cpp$")

set(objects)
foreach(unit IN ITEMS core input readers targets)
  list(TRANSFORM unit_${unit} PREPEND --include= OUTPUT_VARIABLE files)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${unit}.o)
  # Coverage of the targets' own code would only distract the fuzzer.
  add_custom_command(OUTPUT ${object} DEPFILE ${object}.d DEPENDS ${unit_${unit}} VERBATIM COMMAND_EXPAND_LISTS
    COMMAND ${KILN_FUZZ_COMPILER} -std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -Wno-deprecated-declarations
      ${sanitizers} $<$<STREQUAL:${unit},targets>:-fno-sanitize=fuzzer> ${folders} ${files}
      -MD -MF ${object}.d -c -x c++ /dev/null -o ${object})
  list(APPEND objects ${object})
endforeach()

# kiln_bench has the same functions without instrumentation, and the linker keeps those that it meets first.
foreach(target IN ITEMS batch log npy tag)
  set(program ${PROJECT_BINARY_DIR}/kiln-fuzz-${target})
  add_custom_command(OUTPUT ${program} DEPENDS ${objects} kiln_bench kiln_fmt kiln VERBATIM
    COMMAND ${KILN_FUZZ_COMPILER} ${sanitizers} ${objects} $<TARGET_FILE:kiln_bench> $<TARGET_FILE:kiln_fmt>
      $<TARGET_FILE:kiln> ${OpenMP_CXX_LIBRARIES} -Wl,--allow-multiple-definition,-rpath,$<TARGET_FILE_DIR:kiln>
      -Wl,--defsym=LLVMFuzzerTestOneInput=kiln_fuzz_${target} -o ${program})
  add_custom_target(kiln_fuzz_${target} DEPENDS ${program})
endforeach()
