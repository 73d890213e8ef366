#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace kiln {

/// A copy of some machine code, in pages of its own that are never writable and executable at once.
class ExecutableMemory {
 public:
  /// `code` is not empty. Throws `std::bad_alloc` if there is no memory, and `Error::Kind::system` if a policy refuses.
  explicit ExecutableMemory(std::span<const uint8_t> code);
  ExecutableMemory(ExecutableMemory&& other) noexcept;
  ExecutableMemory& operator=(ExecutableMemory&& other) noexcept;
  ~ExecutableMemory();

  /// The first byte of the code, at the start of a page. A move keeps it.
  const void* address() const { return address_; }
  /// The memory held: the size of the code, rounded up to whole pages.
  int64_t bytes() const { return bytes_; }

 private:
  void release() noexcept;

  void* address_ = nullptr;
  int64_t bytes_ = 0;
};

/// Comes before a call of code that another thread may have mapped. An Arm core could have fetched what was there.
inline void drop_fetched_instructions() {
#if defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#endif
}

/// Nothing where a policy (SELinux, seccomp, Linux's or systemd's MemoryDenyWriteExecute) forbids generated code. The
/// process is warned the first time.
std::optional<ExecutableMemory> map_if_allowed(std::span<const uint8_t> code);

}  // namespace kiln
