# A toolchain file: builds for AArch64 with Debian's or Ubuntu's cross compiler, and runs tests under qemu-user.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

# Kiln uses only the headers of these, so the host's packages serve. GoogleTest's package brings its source.
foreach(package IN ITEMS fmt xbyak)
  set(${package}_ROOT /usr/lib/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu/cmake/${package})
endforeach()
set(FETCHCONTENT_SOURCE_DIR_KILN_GOOGLETEST /usr/src/googletest CACHE PATH "")
