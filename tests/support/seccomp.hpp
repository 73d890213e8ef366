#pragma once

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace kiln {

/// From now on, `system_call` (mmap or mprotect) meets `action` in this thread if it asks for all of `protection`.
inline void intercept(uint32_t system_call, uint32_t protection, uint32_t action) {
  auto program = std::to_array<sock_filter>({
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 4, system_call},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, args) + 2 * sizeof(uint64_t)},
      {BPF_ALU | BPF_AND | BPF_K, 0, 0, protection},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, protection},
      {BPF_RET | BPF_K, 0, 0, action},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  });
  const sock_fprog filter{.len = program.size(), .filter = program.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

inline void refuse(uint32_t system_call, uint32_t protection, uint32_t error) {
  intercept(system_call, protection, SECCOMP_RET_ERRNO | error);
}

}  // namespace kiln
