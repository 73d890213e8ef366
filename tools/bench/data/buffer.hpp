#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "data/indexing.hpp"
#include "kiln/tensor.hpp"

namespace kiln::bench {

int64_t page_bytes();
int64_t round_up_to_pages(int64_t bytes);

/// Which end of a buffer touches its guard. Only a whole number of pages can touch both.
enum class Placement : uint8_t { at_start, at_end };

/// Zeroed memory between two unmapped guards. Pages cost nothing until they are touched.
class HostBuffer {
 public:
  explicit HostBuffer(int64_t bytes = 0, Placement placement = Placement::at_start);
  HostBuffer(HostBuffer&& other) noexcept;
  HostBuffer& operator=(HostBuffer&& other) noexcept;
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  ~HostBuffer();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  /// All the memory between the guards.
  std::span<std::byte> pages() const { return pages_; }
  void make_read_only();

 private:
  std::span<std::byte> pages_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

/// The size of a tensor's buffer.
int64_t bytes_of(const Tensor& tensor);

/// Stores row-major `values`, each of which the type can hold, in the tensor's layout. If few, they repeat.
void scatter(const Tensor& tensor, std::span<const double> values, std::byte* data);
/// The tensor's values in row-major order.
std::vector<double> gather(const Tensor& tensor, const std::byte* data);

/// NaN in every float type that has one; in integer types, a value that is neither zero nor a saturated result.
std::byte poison_for(DataType type);

/// A tensor whose gaps and surroundings hold poison: bytes that spoil any result they enter, and show if overwritten.
class PoisonedTensor {
 public:
  enum class Padding : uint8_t { zero, poison };

  PoisonedTensor(const Tensor& tensor, std::span<const double> values, Placement placement, Padding padding);

  const Tensor& tensor() const { return tensor_; }
  HostBuffer& buffer() { return buffer_; }
  /// The pages that hold elements or poison.
  std::span<const std::span<std::byte>> watched() const { return watched_; }

  enum class Damage : uint8_t { none, outside, padding };
  /// Looks for overwritten poison, and for block padding that is not zero. This erases the elements.
  Damage inspect();

 private:
  bool is_blocked() const { return !tensor_.layout.blocks().empty(); }

  Tensor tensor_;
  HostBuffer buffer_;
  std::vector<std::span<std::byte>> watched_;  // Of a tensor with vast gaps, only the pages that hold elements.
};

}  // namespace kiln::bench
