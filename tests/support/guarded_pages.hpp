#pragma once

#include <cstddef>
#include <span>

namespace kiln {

/// Zeroed memory between two unmapped pages, so that touching a byte on either side of it faults.
class GuardedPages {
 public:
  /// Rounds the size up to whole pages.
  explicit GuardedPages(size_t size);
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;
  ~GuardedPages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

}  // namespace kiln
