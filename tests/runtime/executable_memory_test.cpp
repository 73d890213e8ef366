#include "runtime/executable_memory.hpp"

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/errors.hpp"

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

// From now on, `system_call` (mmap or mprotect) fails in this process if it asks for all of `protection`.
void refuse(uint32_t system_call, uint32_t protection, uint32_t error) {
  auto program = std::to_array<sock_filter>({
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 4, system_call},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, args) + 2 * sizeof(uint64_t)},
      {BPF_ALU | BPF_AND | BPF_K, 0, 0, protection},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, protection},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | error},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  });
  const sock_fprog filter{.len = program.size(), .filter = program.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) _exit(2);
}

// Runs `check` in a new process, since neither a filter nor the probe's answer can be taken back.
void expect_in_a_new_process(bool (*check)()) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(_exit(check() ? 0 : 1), testing::ExitedWithCode(0), "");
}

bool mapping_fails_with(const std::string& words) {
  return testing::Value([] { const ExecutableMemory memory(return_42); }, fails_with(Error::Kind::system, words));
}

TEST(ExecutableMemory, RunsItsCode) {
  ASSERT_TRUE(can_map_executable_memory());
  EXPECT_EQ(call(ExecutableMemory(return_42)), 42);
}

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
    return call(ExecutableMemory(return_42)) == 42;
  });
}

TEST(ExecutableMemory, APolicyAgainstGeneratedCodeIsDetectedAndNamed) {
  expect_in_a_new_process([] {
    refuse(SYS_mprotect, PROT_EXEC, EACCES);
    return !can_map_executable_memory() && mapping_fails_with("Permission denied");
  });
}

TEST(ExecutableMemory, ALackOfMemoryIsNamed) {
  expect_in_a_new_process([] {
    refuse(SYS_mmap, PROT_WRITE, ENOMEM);
    return mapping_fails_with("Cannot allocate memory");
  });
}

}  // namespace
}  // namespace kiln
