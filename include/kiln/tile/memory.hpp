// A kernel's arguments and memory. Declare them in the kernel's own body, in the order that `launch` takes them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/tensor.hpp"
#include "kiln/tile/control.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// What happens to a position outside an axis.
enum class Border : uint8_t {
  fill,     ///< It loads the fill value, and is not stored. The default.
  clamp,    ///< It loads the nearest element, and is not stored.
  trusted,  ///< There is none. Nothing is checked.
};

/// Where a tile starts along one axis of a tensor.
struct Position {
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<Index> Number>
  Position(const Number& first) : first(first) {}
  /// For the rows alone: an s32 row or column that holds the position of each.
  Position(const Tile& each) : each(each) {}
  Position(const Var& each, Where where = Where::current()) : each(each.get(where)) {}
  // NOLINTEND(google-explicit-constructor)

  Index first;
  int dilation = 1;
  std::optional<Tile> each;
};

/// The tile's rows or columns are `dilation` apart.
inline Position dilated(const Index& first, int dilation) {
  Position position(first);
  position.dilation = dilation;
  return position;
}

/// A tensor as a kernel sees it. An access gives a position for each axis; the tile's rows lie along the last axis but
/// one, and its columns along the last. Each member's accesses happen in the order that it makes them.
class TensorView {
 public:
  using Positions = std::vector<Position>;

  int rank() const;
  DataType type() const;
  Index extent(int axis, Where where = Where::current()) const;

  // Other views of the same memory.
  [[nodiscard]] TensorView with_border(Border border) const;
  [[nodiscard]] TensorView with_border(int axis, Border border, Where where = Where::current()) const;
  /// The default is 0.
  [[nodiscard]] TensorView with_fill(double value) const;
  /// The axis ends there, if that is sooner. Its border rule applies from there on.
  [[nodiscard]] TensorView with_extent(int axis, const Index& extent, Where where = Where::current()) const;
  [[nodiscard]] TensorView with_axes_swapped(int a, int b, Where where = Where::current()) const;

  /// An f32 tile for floats, and s32 for integers.
  Tile load(const Positions& at, Shape shape = {}, Where where = Where::current()) const;
  /// Rounds to nearest even. An integer type saturates, and takes NaN as 0. A CPU may flush subnormals to bf16.
  void store(const Positions& at, const Tile& value, Where where = Where::current()) const;

  // For f32 and s32 tensors. Each changes each element atomically, and returns what it was: 0 outside the tensor.
  // They order no other access. To min and max, -0 is below 0, and a NaN may win or lose.
  Tile atomic_add(const Positions& at, const Tile& value, Where where = Where::current()) const;
  Tile atomic_min(const Positions& at, const Tile& value, Where where = Where::current()) const;
  Tile atomic_max(const Positions& at, const Tile& value, Where where = Where::current()) const;
  Tile atomic_exchange(const Positions& at, const Tile& value, Where where = Where::current()) const;

  struct State;
  explicit TensorView(std::shared_ptr<const State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<const State> state_;
};

// A buffer. Any dimension may be `run_time`. An output can be loaded too.
TensorView input(const std::string& name, const Tensor& tensor, Where where = Where::current());
TensorView output(const std::string& name, const Tensor& tensor, Where where = Where::current());
// The same with a stride for each axis, in elements, any of which may be `run_time`.
TensorView input(const std::string& name, DataType type, const Dims& dims, const Dims& strides,
                 Where where = Where::current());
TensorView output(const std::string& name, DataType type, const Dims& dims, const Dims& strides,
                  Where where = Where::current());

// An `Image`, on OpenCL alone. One kind is only loaded. The other is only stored, in whole texels of four columns.
TensorView input_image(const std::string& name, const Tensor& matrix, Where where = Where::current());
TensorView output_image(const std::string& name, const Tensor& matrix, Where where = Where::current());

/// A 64-bit integer.
Index index_argument(const std::string& name, Where where = Where::current());
/// A 1x1 tile of f32, f64, s32, s64 or u64.
Tile scalar_argument(const std::string& name, DataType type = f32, Where where = Where::current());

/// Memory of the group's own, not initialised. It is no argument, and its dimensions must be known.
TensorView shared(const std::string& name, const Tensor& tensor, Where where = Where::current());

}  // namespace kiln::tile
#pragma GCC visibility pop
