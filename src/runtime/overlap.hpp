// Rejects a call in which a buffer that is written shares an element with another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/tensor.hpp"

namespace kiln {

/// What one buffer of a call holds.
struct BufferRegion {
  std::string name;
  int slot = 0;
  Tensor tensor;
  /// The slot of its first dimension, where it has run-time ones.
  int dims_slot = 0;
  /// For its last few axes: the dimension in the slot is this many times its own.
  Dims groups;
  bool is_written = false;
  /// The slot of a written region that may be this very buffer, if their elements coincide. Negative if none may.
  int replaced_by = -1;
};

class BufferRegions {
 public:
  /// Its layout is not `any`.
  void add(BufferRegion region);
  /// Slices of one array that share no element pass. With `are_handles`, buffers meet only if they are equal.
  void check(std::string_view operation, const int64_t* parameters, bool are_handles) const;

 private:
  struct Span {
    int slot;
    int64_t bytes;  ///< Negative if they depend on the call.
  };

  // The written ones come first. Most calls need only the spans.
  std::vector<Span> spans_;
  std::vector<BufferRegion> regions_;
  size_t written_ = 0;
};

}  // namespace kiln
