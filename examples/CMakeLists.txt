# Each example is a whole program, which sees only the public headers and is run as a test.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE kiln::kiln)
  add_test(NAME example.${name} COMMAND example_${name})
endforeach()
