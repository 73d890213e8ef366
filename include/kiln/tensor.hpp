#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/data_type.hpp"

#pragma GCC visibility push(default)
namespace kiln {

inline constexpr int max_rank = 12;

/// Stands for a dimension that is not known until the plan runs.
inline constexpr int64_t run_time = std::numeric_limits<int64_t>::min();

using Dims = std::vector<int64_t>;

/// How a tensor's elements lie in memory. The default is dense and row-major, at any rank.
class Layout {
 public:
  /// An inner block: `size` consecutive indices of `axis`.
  struct Block {
    int axis;
    int64_t size;
    bool operator==(const Block&) const = default;
  };

  Layout() = default;

  /// Leaves the choice to Kiln. The plan tells what it chose, and a reorder converts to that.
  static Layout any();
  /// Letters name the axes, slowest first: "acdb". A capital marks an axis that also has inner blocks: "aBcd16b".
  static Layout tag(std::string_view text);
  /// Dense: the axes in `order`, slowest first, then `blocks`. Each axis is padded to a multiple of its blocks.
  static Layout blocked(std::vector<int> order, std::vector<Block> blocks = {});
  /// One stride per axis, in elements.
  static Layout strided(Dims strides);

  bool is_any() const { return any_; }
  /// Empty unless made by `tag` or `blocked`.
  const std::vector<int>& order() const { return order_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  /// Empty unless made by `strided`.
  const Dims& strides() const { return strides_; }

  bool operator==(const Layout&) const = default;

 private:
  bool any_ = false;
  std::vector<int> order_;
  std::vector<Block> blocks_;
  Dims strides_;
};

/// Describes a tensor; it holds no data.
struct Tensor {
  DataType type = f32;
  Dims dims;
  Layout layout;

  int rank() const { return static_cast<int>(dims.size()); }
  bool has_run_time_dims() const;

  // These three need known dimensions and a layout other than `any`.
  /// The count of logical elements.
  int64_t elements() const;
  /// The size of the buffer, from the first element to the last, padding and gaps included.
  int64_t bytes() const;
  /// Where an element lies, in elements from the start of the buffer.
  int64_t offset(std::span<const int64_t> index) const;

  bool operator==(const Tensor&) const = default;
};

/// "2x?x7", with `?` for a run-time dimension.
std::string to_string(std::span<const int64_t> dims);
/// A tag, "any", "row-major", or "strides 160x1".
std::string to_string(const Layout& layout);

}  // namespace kiln
#pragma GCC visibility pop
