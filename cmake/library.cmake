# libkiln.so, built floor by floor.

set(kiln_floors core ir tile codegen runtime ops capi)  # Lowest first.

# fmt's implementation, compiled once and hidden. Header-only mode would compile it again in every file that checks
# an argument, and the system's shared library would become a dependency of every user.
add_library(kiln_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt_library.cpp)
target_include_directories(kiln_fmt SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
set_target_properties(kiln_fmt PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

add_library(kiln SHARED)
add_library(kiln::kiln ALIAS kiln)
target_compile_features(kiln PUBLIC cxx_std_20)
target_include_directories(kiln PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# The public headers mark what they declare as visible, and the script hides the standard library's templates. The
# library's own calls stay direct, by -Bsymbolic-functions and -fno-semantic-interposition.
set(kiln_exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(kiln PRIVATE LINKER:--version-script=${kiln_exports},-Bsymbolic-functions,--gc-sections)
set_target_properties(kiln PROPERTIES
  LINK_DEPENDS ${kiln_exports}
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# The same objects, for the tests of what is not public.
add_library(kiln_internals STATIC EXCLUDE_FROM_ALL)
target_include_directories(kiln_internals PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

set(kiln_codegen_needs xbyak::xbyak)
set(kiln_runtime_needs OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# The encoder takes the registers' names from Xbyak. The families would make one long unit, which the build waits for.
set(kiln_codegen_apart x64/encode)
set(kiln_ops_apart "families/(contract|band|feed|gpu_feed|multiplicand|packing)")

# src/ is on no floor's include path. Each floor has a folder that holds one link, to its own sources, and sees only
# that folder and those of the floors below: including a higher floor's header is a missing file.
set(visible_folders ${PROJECT_SOURCE_DIR}/include)
foreach(floor IN LISTS kiln_floors)
  set(folder ${PROJECT_BINARY_DIR}/floors/${floor})
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${floor} ${folder}/${floor} SYMBOLIC)
  list(APPEND visible_folders ${folder})

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${floor}/*.cpp)
  if(sources)
    add_library(kiln_${floor} OBJECT ${sources})
    kiln_group_sources(kiln_${floor} ${kiln_${floor}_apart})
    target_include_directories(kiln_${floor} PRIVATE ${visible_folders})
    target_compile_options(kiln_${floor} PRIVATE -fno-semantic-interposition -ffunction-sections)
    target_link_libraries(kiln_${floor} PRIVATE kiln_fmt ${kiln_${floor}_needs})
    set_target_properties(kiln_${floor} PROPERTIES
      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    target_link_libraries(kiln PRIVATE $<BUILD_INTERFACE:kiln_${floor}>)
    target_link_libraries(kiln_internals PRIVATE kiln_${floor})
  endif()
endforeach()
# The primitives are half of the library, and only describe kernels: a plan's time goes to the floors below them.
target_compile_options(kiln_ops PRIVATE $<$<CONFIG:Release>:-Os>)
# Any host encodes x86-64, and Xbyak would take one of another architecture for a 32-bit x86.
target_compile_definitions(kiln_codegen PRIVATE XBYAK64)
target_compile_definitions(kiln_runtime PRIVATE KILN_VERSION="${PROJECT_VERSION}")
