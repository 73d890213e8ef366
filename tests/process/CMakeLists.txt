# What Kiln must survive in an application's process. The program uses the shared library through the public headers,
# replaces operator new, and calls nothing of Kiln's before its tests begin.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kiln_process_tests ${sources} ../support/no_disk_cache.cpp)
kiln_group_sources(kiln_process_tests)
target_include_directories(kiln_process_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_process_tests PRIVATE kiln::kiln GTest::gtest_main GTest::gmock OpenMP::OpenMP_CXX)
target_compile_options(kiln_process_tests PRIVATE $<$<CONFIG:Release>:-O1>)
gtest_discover_tests(kiln_process_tests TEST_PREFIX process. DISCOVERY_MODE PRE_TEST)
