#include "runtime/executable_memory.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/seccomp.hpp"

namespace kiln {
namespace {

static_assert(!std::is_copy_constructible_v<ExecutableMemory> && !std::is_copy_assignable_v<ExecutableMemory>);

#if defined(__aarch64__)
constexpr std::array<uint8_t, 8> return_42 = {0x40, 0x05, 0x80, 0x52, 0xc0, 0x03, 0x5f, 0xd6};  // mov w0, 42; ret
#else
constexpr std::array<uint8_t, 6> return_42 = {0xb8, 42, 0, 0, 0, 0xc3};  // mov eax, 42; ret
#endif

int call(const ExecutableMemory& memory) { return std::bit_cast<int (*)()>(memory.address())(); }

// As the kernel lists them, "r-xp" for instance; empty where nothing is mapped.
std::string permissions_at(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::ifstream maps("/proc/self/maps");
  uintptr_t begin = 0;
  uintptr_t end = 0;
  char dash = 0;
  std::string permissions;
  std::string rest;
  while (std::getline(maps >> std::hex >> begin >> dash >> end >> permissions, rest)) {
    if (begin <= address && address < end) return permissions;
  }
  return "";
}

TEST(ExecutableMemory, RunsItsCode) { EXPECT_EQ(call(ExecutableMemory(return_42)), 42); }

TEST(ExecutableMemory, HoldsACopyInWholeReadOnlyPages) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  std::vector<uint8_t> code(2 * page + 1);
  std::iota(code.begin(), code.end(), uint8_t{1});
  const ExecutableMemory memory(code);
  EXPECT_EQ(memory.bytes(), 3 * page);
  EXPECT_EQ(std::memcmp(memory.address(), code.data(), code.size()), 0);
  EXPECT_EQ(permissions_at(memory.address()), "r-xp");
  EXPECT_EQ(permissions_at(static_cast<const char*>(memory.address()) + 2 * page), "r-xp");
}

TEST(ExecutableMemory, MovesKeepTheCodeAndOnlyTheLastOwnerUnmapsIt) {
  const void* address = nullptr;
  {
    ExecutableMemory last(return_42);
    const void* replaced = last.address();
    {
      ExecutableMemory first(return_42);
      address = first.address();
      ExecutableMemory second(std::move(first));
      last = std::move(second);
    }
    EXPECT_NE(permissions_at(replaced), "r-xp");
    EXPECT_EQ(last.address(), address);
    EXPECT_EQ(call(last), 42);
  }
  EXPECT_NE(permissions_at(address), "r-xp");
}

TEST(ExecutableMemory, NoCodeIsAnInternalError) {
  EXPECT_THAT([] { const ExecutableMemory memory(std::span<const uint8_t>{}); },
              fails_with(Error::Kind::internal, "there is code"));
}

TEST(ExecutableMemory, IsNeverWritableAndExecutableAtOnce) {
  expect_in_a_new_process([] {
    refuse(SYS_mmap, PROT_WRITE | PROT_EXEC, EACCES);
    refuse(SYS_mprotect, PROT_WRITE | PROT_EXEC, EACCES);
    EXPECT_EQ(call(ExecutableMemory(return_42)), 42);
  });
}

TEST(ExecutableMemory, APolicyAgainstGeneratedCodeIsNamedOnce) {
  expect_in_a_new_process(
      [] {
        EXPECT_TRUE(map_if_allowed(return_42));
        refuse(SYS_mprotect, PROT_EXEC, EACCES);
        for (int turn = 0; turn < 2; ++turn) EXPECT_FALSE(map_if_allowed(return_42));
      },
      is_one_warning("mprotect: Permission denied"));
}

TEST(ExecutableMemory, ALackOfMappingsIsNamedAndIsNoPolicy) {
  expect_in_a_new_process([] {
    refuse(SYS_mprotect, PROT_EXEC, ENOMEM);
    EXPECT_THAT([] { map_if_allowed(return_42); },
                testing::ThrowsMessage<std::bad_alloc>(testing::HasSubstr("vm.max_map_count")));
  });
}

}  // namespace
}  // namespace kiln
