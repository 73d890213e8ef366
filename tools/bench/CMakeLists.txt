# kiln-bench. All but main() is a library, so that tests can run it in their own process.

# Parsing and printing take much longer to optimise than to run. A file with options of its own would join no unit,
# so these have a target.
file(GLOB sources CONFIGURE_DEPENDS input/*.cpp report/*.cpp)
add_library(kiln_bench_text OBJECT bench.cpp help.cpp ${sources})
target_compile_options(kiln_bench_text PRIVATE $<$<CONFIG:Release>:-O0>)

file(GLOB sources CONFIGURE_DEPENDS data/*.cpp drivers/*.cpp oracle/*.cpp peers/*.cpp replay/*.cpp run/*.cpp)
add_library(kiln_bench STATIC problem.cpp text.cpp ${sources} $<TARGET_OBJECTS:kiln_bench_text>)

foreach(target IN ITEMS kiln_bench_text kiln_bench)
  kiln_group_sources(${target})
  target_include_directories(${target} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target}
    PUBLIC kiln::kiln kiln_fmt OpenMP::OpenMP_CXX
    PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
endforeach()

add_executable(kiln-bench main.cpp)
target_link_libraries(kiln-bench PRIVATE kiln_bench)
if(KILN_INSTALL)
  file(RELATIVE_PATH library_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(kiln-bench PROPERTIES INSTALL_RPATH $ORIGIN/${library_folder})
  install(TARGETS kiln-bench)
endif()

# The oneDNN peer, if it is installed. Being a glob, the test is repeated at each build.
set(KILN_PEERS_DIR ${PROJECT_SOURCE_DIR}/.peers CACHE PATH "Where `make peers` installed oneDNN")
file(GLOB onednn_library CONFIGURE_DEPENDS ${KILN_PEERS_DIR}/lib/libdnnl.so)
if(onednn_library AND NOT CMAKE_CROSSCOMPILING)
  file(GLOB sources CONFIGURE_DEPENDS peers/onednn/*.cpp)
  add_library(kiln-peer-onednn MODULE ${sources})
  kiln_group_sources(kiln-peer-onednn)
  target_include_directories(kiln-peer-onednn PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(kiln-peer-onednn SYSTEM PRIVATE ${KILN_PEERS_DIR}/include)
  target_link_libraries(kiln-peer-onednn PRIVATE kiln::kiln OpenMP::OpenMP_CXX ${onednn_library})
  set_target_properties(kiln-peer-onednn PROPERTIES
    PREFIX "" CXX_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)
  # A plain linker option, because CMake warns of a search path that hides a system library.
  target_link_options(kiln-peer-onednn PRIVATE LINKER:-rpath,${KILN_PEERS_DIR}/lib)

  # A process has one libstdc++ and one libgomp, chosen when it starts, so both libraries share a thread pool. oneDNN
  # needs a newer libstdc++ than some systems have, so a program that may load it starts with the one beside it.
  set_target_properties(kiln-bench PROPERTIES BUILD_RPATH ${KILN_PEERS_DIR}/lib)
  add_dependencies(kiln-bench kiln-peer-onednn)
endif()
