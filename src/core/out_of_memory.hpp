#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <new>

namespace kiln {

/// A `std::bad_alloc` that tells what the memory was for, and needs none to do so.
class OutOfMemory final : public std::bad_alloc {
 public:
  OutOfMemory(int64_t bytes, const char* purpose) {
    std::snprintf(message_.data(), message_.size(), "out of memory: cannot allocate %lld bytes for %s",
                  static_cast<long long>(bytes), purpose);
  }

  const char* what() const noexcept override { return message_.data(); }

 private:
  std::array<char, 160> message_{};
};

}  // namespace kiln
