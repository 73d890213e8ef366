# The two ways for another project to use Kiln, each tried by a program outside the checkout.

set(script ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR}
  CMAKE=${CMAKE_COMMAND} ${CMAKE_CURRENT_SOURCE_DIR}/build-and-run)

if(KILN_INSTALL)
  add_test(NAME package.find_package COMMAND ${script} installed ${PROJECT_BINARY_DIR})
endif()

if(EXISTS ${PROJECT_SOURCE_DIR}/.git)
  add_test(NAME package.fetch_content COMMAND ${script} fetched ${PROJECT_SOURCE_DIR})
  # It may compile the whole library, so it starts first.
  set_tests_properties(package.fetch_content PROPERTIES COST 1000)
endif()

# The library itself. Its size counts only as it is shipped.
find_package(Python3 3.11 COMPONENTS Interpreter QUIET)
find_program(KILN_CLANG NAMES clang++-19 clang++-18 clang++-17 clang++-16 DOC "Lists what the public headers declare, for a test")
if(Python3_FOUND)
  foreach(check IN ITEMS exports declarations statics size)
    add_test(NAME library.${check}
      COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_library.py ${check} $<TARGET_FILE:kiln>
        --readelf=${CMAKE_READELF} --strip=${CMAKE_STRIP} --clang=${KILN_CLANG} --build-type=$<CONFIG>)
    set_tests_properties(library.${check} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()

# Never built here: this gives clang-tidy and editors the program's compile command.
add_executable(kiln_package_program EXCLUDE_FROM_ALL program/main.cpp)
target_link_libraries(kiln_package_program PRIVATE kiln::kiln)
