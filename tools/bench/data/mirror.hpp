#pragma once

// A GPU has no guard pages and no read-only memory to offer, so a check there looks afterwards at what was written.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "data/buffer.hpp"
#include "kiln/buffer.hpp"

namespace kiln::bench {

/// A copy of a host buffer on a GPU, between margins of poison. An OpenCL handle cannot point into its buffer, so there
/// the only margin follows the data, and the data is always aligned.
class Mirror {
 public:
  /// Copies the `parts` of `host`'s pages, which must outlive this. The data starts `skew` bytes past an aligned place.
  Mirror(Stream stream, const HostBuffer& host, std::span<const std::span<std::byte>> parts, std::byte poison,
         int64_t skew);

  /// For `Arguments`.
  std::byte* handle() const { return static_cast<std::byte*>(buffer_.handle()) + lead_; }

  /// Copies the parts back to the host.
  void fetch() const;
  bool equals_host() const;
  bool has_intact_margins() const;

 private:
  int64_t offset_of(std::span<const std::byte> part) const { return lead_ + (part.data() - host_.data()); }
  bool holds(int64_t offset, std::span<const std::byte> expected) const;

  Stream stream_;
  std::span<std::byte> host_;
  std::vector<std::span<std::byte>> parts_;
  std::byte poison_;
  int64_t lead_;
  Buffer buffer_;
};

}  // namespace kiln::bench
