file(GLOB generators CONFIGURE_DEPENDS random_*.cpp)
list(FILTER generators EXCLUDE REGEX "_test\\.cpp$")
add_library(kiln_random_problems OBJECT ${generators})
kiln_group_sources(kiln_random_problems)
target_link_libraries(kiln_random_problems PUBLIC kiln_bench)
target_compile_options(kiln_random_problems PRIVATE -O0)
add_executable(kiln-draw draw/main.cpp)
target_link_libraries(kiln-draw PRIVATE kiln_random_problems)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${generators})
add_executable(kiln_bench_tests ${sources})
kiln_group_sources(kiln_bench_tests)
target_link_libraries(kiln_bench_tests PRIVATE kiln_random_problems GTest::gtest_main GTest::gmock)
target_compile_definitions(kiln_bench_tests PRIVATE KILN_SHARED_DIR="${PROJECT_SOURCE_DIR}/../shared")
# The work is done in kiln_bench, and assertion macros are slow to optimise.
target_compile_options(kiln_bench_tests PRIVATE -O0)
if(TARGET kiln-peer-onednn)
  add_dependencies(kiln_bench_tests kiln-peer-onednn)
  set_target_properties(kiln_bench_tests PROPERTIES BUILD_RPATH ${KILN_PEERS_DIR}/lib)
  target_compile_definitions(kiln_bench_tests PRIVATE KILN_HAS_ONEDNN)
endif()

gtest_discover_tests(kiln_bench_tests TEST_PREFIX bench. TEST_FILTER -Suite.* DISCOVERY_MODE PRE_TEST)
# A suite skips itself on a host that lacks its instruction set.
set(isas_x86_64 avx2 avx2_vnni avx512 avx512_vnni avx512_bf16 amx)
set(isas_aarch64 neon neon_fp16 neon_dot neon_i8mm neon_bf16 sve128 sve256 sve512)
foreach(isa IN LISTS isas_${CMAKE_SYSTEM_PROCESSOR})
  gtest_discover_tests(kiln_bench_tests TEST_PREFIX bench.${isa}. TEST_FILTER Suite.* DISCOVERY_MODE PRE_TEST
    PROPERTIES ENVIRONMENT KILN_MAX_ISA=${isa})
endforeach()

find_package(Python3 3.11 COMPONENTS Interpreter QUIET)
if(Python3_FOUND)
  add_test(NAME bench.python COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/kiln_bench_test.py)
  set_tests_properties(bench.python PROPERTIES
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/benchmarks;KILN_BENCH=$<TARGET_FILE:kiln-bench>")
  add_test(NAME bench.fuzz COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/benchmarks/fuzz.py
    --build $<TARGET_FILE_DIR:kiln-bench> --only check --count 200 --elements 20000 --jobs 1)
endif()

# The other tests call the library; this one starts the program.
add_test(NAME bench.program COMMAND kiln-bench --reorder --skip-impl='jit' --allow-enum-tags-only=0
  --sdt=f32 --ddt=f32 --stag=ab --dtag=ba 32x32)
set_tests_properties(bench.program PROPERTIES PASS_REGULAR_EXPRESSION "^0:PASSED .*simple:any : 1 \\(100%\\)")
