# One executable for each floor, from the folder of the same name, and one that uses the kernel writer as users do.

include(GoogleTest)

add_library(kiln_test_settings INTERFACE)
target_include_directories(kiln_test_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_test_settings INTERFACE
  kiln_internals kiln_fmt GTest::gtest_main GTest::gmock OpenMP::OpenMP_CXX)
# Assertion macros take much longer to optimise than to run.
target_compile_options(kiln_test_settings INTERFACE $<$<CONFIG:Release>:-O1>)

file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
if(support_sources)
  add_library(kiln_test_support OBJECT ${support_sources})
  kiln_group_sources(kiln_test_support)
  target_link_libraries(kiln_test_support PRIVATE kiln_test_settings)
endif()

# One unit would be so long that the build waited for it.
set(ops_tests_apart "/(attention|convolution|normalize|pooling|winograd)_" "/(cpu_formats|elementwise|eltwise|formats)_")

foreach(floor IN LISTS kiln_floors ITEMS writer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${floor}/*.cpp)
  if(NOT TARGET rapidcheck)
    list(FILTER sources EXCLUDE REGEX "/core/tensor_test\\.cpp$")
  endif()
  if(sources)
    add_executable(kiln_${floor}_tests ${sources})
    kiln_group_sources(kiln_${floor}_tests ${${floor}_tests_apart})
    target_link_libraries(kiln_${floor}_tests PRIVATE kiln_test_settings)
    if(support_sources)
      target_link_libraries(kiln_${floor}_tests PRIVATE kiln_test_support)
    endif()
    gtest_discover_tests(kiln_${floor}_tests TEST_PREFIX ${floor}. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
  endif()
endforeach()
target_link_libraries(kiln_core_tests PRIVATE $<TARGET_NAME_IF_EXISTS:rapidcheck>)

if(KILN_BUILD_BENCH)
  add_subdirectory(bench)
  add_subdirectory(fuzz)
  if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES qemu-aarch64)
    add_subdirectory(emulated)
  endif()
endif()

add_subdirectory(process)
add_subdirectory(package)
