# What `make test-aarch64` runs: the tests that depend on the chip, in one program, on several emulated CPUs.

set(sources
  bench/check_test.cpp bench/harness.cpp bench/suite_test.cpp
  codegen/awkward.cpp codegen/products_test.cpp codegen/program_memory.cpp codegen/random_program.cpp
  codegen/random_programs_test.cpp
  ops/formats_test.cpp
  runtime/host_test.cpp runtime/plan_test.cpp
  tile/convert_test.cpp)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/tests/)
add_executable(kiln_emulated_tests EXCLUDE_FROM_ALL sample_test.cpp ${sources})
kiln_group_sources(kiln_emulated_tests)
target_link_libraries(kiln_emulated_tests PRIVATE kiln_test_settings kiln_test_support kiln_bench)
target_compile_definitions(kiln_emulated_tests PRIVATE KILN_SHARED_DIR="${PROJECT_SOURCE_DIR}/../shared")
add_dependencies(kiln_emulated_tests kiln-bench)

# A process translates all the code that it runs, so each runs many tests.
set(filter_suites "Suite.*-Suite.MatmulGpuSmoke")
set(filter_samples "*/SmokeSample.*")
set(filter_programs "Host/RandomPrograms.*:Products.TheHosts*")
set(filter_formats "Devices/Formats.*-*/none")
set(filter_conversions "Host/Convert.*:*/Formats.EveryValue*:*/Formats.*RoundOnce*:*/Formats.Casts*-*/none")
set(filter_runtime "Host.*:Implementations.*:Plans.*NeitherMattersNorChanges:Plans.*ExceptionFlags*")

# kiln_test_on(<name> <QEMU's CPU> <the best level that Kiln must find there> [FULL])
# Tests labelled `full` are left out of the short run.
function(kiln_test_on name cpu isa)
  add_test(NAME ${name}.detection COMMAND kiln-bench --list-devices)
  set_tests_properties(${name}.detection PROPERTIES PASS_REGULAR_EXPRESSION "^cpu:0 +${isa} ")
  set(tests ${name}.detection)
  foreach(group IN ITEMS suites formats samples programs conversions runtime)
    add_test(NAME ${name}.${group} COMMAND kiln_emulated_tests --gtest_filter=${filter_${group}} --gtest_brief=1)
    set_tests_properties(${name}.${group} PROPERTIES FAIL_REGULAR_EXPRESSION " 0 tests from|this host has only"
      SKIP_REGULAR_EXPRESSION "no \\.\\./shared")
    list(APPEND tests ${name}.${group})
  endforeach()
  set_property(TEST ${tests} PROPERTY ENVIRONMENT QEMU_CPU=${cpu} KILN_MAX_ISA=)
  set_tests_properties(${name}.suites ${name}.formats PROPERTIES LABELS full)
  if(ARGN STREQUAL FULL)
    set_tests_properties(${tests} PROPERTIES LABELS full)
  endif()
endfunction()

kiln_test_on(cortex-a53 cortex-a53 neon)
kiln_test_on(neoverse-n1 neoverse-n1 neon_dot)
# Emulating pointer authentication is slow.
foreach(bytes IN ITEMS 16 32 64)
  math(EXPR bits "8 * ${bytes}")
  kiln_test_on(sve${bits} max,pauth=off,sve-default-vector-length=${bytes} sve${bits})
endforeach()
kiln_test_on(no-sve max,pauth=off,sve=off neon_bf16 FULL)
kiln_test_on(a64fx a64fx sve512 FULL)
