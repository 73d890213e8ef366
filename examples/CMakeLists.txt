# Each example is a whole program, which sees only the public headers and is run as a test.

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.c)
# So that the build needs no C compiler. tests/package compiles it as C.
set_source_files_properties(from_c.c PROPERTIES LANGUAGE CXX)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE kiln::kiln)
  add_test(NAME example.${name} COMMAND example_${name})
  set_tests_properties(example.${name} PROPERTIES ENVIRONMENT KILN_CACHE_DIR=)
endforeach()

# Those that write a kernel can also print it.
foreach(name IN ITEMS data_dependent rotary swiglu)
  foreach(target IN ITEMS opencl sm_80 sm_90a)
    add_test(NAME example.${name}.${target} COMMAND example_${name} --source=${target})
  endforeach()
endforeach()
