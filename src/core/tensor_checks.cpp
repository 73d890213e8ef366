#include "core/tensor_checks.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/check.hpp"
#include "core/tensor_size.hpp"

namespace kiln {
namespace {

// Two elements collide if moves along the axes, each shorter than its axis and not all zero, cancel. That is a
// knapsack problem, so the search is bounded. It takes the largest stride first and tries only the moves that the
// smaller strides could undo. Where axes nest there are none, and it takes one step for each axis.
class OverlapSearch {
 public:
  enum class Verdict : uint8_t { disjoint, overlapping, undecided };

  OverlapSearch(std::span<const int64_t> dims, const Layout& layout) {
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      if (dims[axis] <= 1) continue;
      const Axis entry{.stride = layout.strides()[axis], .longest_move = dims[axis] - 1};
      int position = count_++;
      for (; position > 0 && axes_[position - 1].stride > entry.stride; --position) {
        axes_[position] = axes_[position - 1];
      }
      axes_[position] = entry;
    }
    for (int level = 1; level < count_; ++level) {
      const Axis& below = axes_[level - 1];
      axes_[level].reach_below = below.reach_below + below.stride * below.longest_move;
    }
  }

  Verdict run() {
    if (count_ > 0 && axes_[0].stride == 0) return Verdict::overlapping;
    // By symmetry, the largest stride that moves at all moves forwards.
    for (int level = 1; level < count_; ++level) {
      const Verdict verdict = cancel(level, 0, 1);
      if (verdict != Verdict::disjoint) return verdict;
    }
    return Verdict::disjoint;
  }

 private:
  // A distance plus a reach can pass 2^63.
  using Wide = __int128;

  struct Axis {
    int64_t stride = 0;
    int64_t longest_move = 0;
    int64_t reach_below = 0;  // The farthest that the smaller strides go together.
  };

  static Wide floor_div(Wide a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

  // Looks for moves along the axes up to `level` that sum to `distance`. That of `level` is `least_move` or more.
  Verdict cancel(int level, int64_t distance, int64_t least_move) {
    const Axis& axis = axes_[level];
    const Wide first = std::max<Wide>(least_move, -floor_div(Wide{axis.reach_below} - distance, axis.stride));
    const Wide last = std::min<Wide>(axis.longest_move, floor_div(Wide{axis.reach_below} + distance, axis.stride));
    for (Wide move = first; move <= last; ++move) {
      if (level == 0) return Verdict::overlapping;
      if (--steps_left_ < 0) return Verdict::undecided;
      const auto rest = static_cast<int64_t>(distance - move * axis.stride);
      const Verdict verdict = cancel(level - 1, rest, -axes_[level - 1].longest_move);
      if (verdict != Verdict::disjoint) return verdict;
    }
    return Verdict::disjoint;
  }

  std::array<Axis, max_rank> axes_;  // Smallest stride first.
  int count_ = 0;
  int steps_left_ = 1 << 16;
};

}  // namespace

void check_tensor(std::string_view operation, std::string_view name, const Tensor& tensor) {
  const Layout& layout = tensor.layout;
  if (tensor.rank() > max_rank) reject("{}: {} has {} axes; the most is {}", operation, name, tensor.rank(), max_rank);
  if (std::ranges::any_of(tensor.dims, [](int64_t extent) { return extent < 0 && extent != run_time; })) {
    reject("{}: {} is {}; each dimension must be 0 or more, or run_time", operation, name, to_string(tensor.dims));
  }
  if (!fits_rank(layout, tensor.rank())) {
    reject("{}: {} is {} but its layout {} has {} axes; give a layout with {}", operation, name, to_string(tensor.dims),
           to_string(layout), std::max(layout.order().size(), layout.strides().size()), tensor.rank());
  }

  std::array<int64_t, max_rank> storage{};
  std::ranges::transform(tensor.dims, storage.begin(), [](int64_t extent) { return std::max<int64_t>(extent, 1); });
  const std::span<const int64_t> least_dims(storage.data(), tensor.dims.size());
  // A stride of 0 lets the elements outnumber the bytes.
  if (!checked_bytes(tensor.type, least_dims, layout) || !checked_elements(least_dims)) {
    reject("{}: {} is too large: {} of {} with layout {}; its elements and its bytes must each be fewer than 2^63",
           operation, name, to_string(tensor.dims), name_of(tensor.type), to_string(layout));
  }
}

void check_no_self_overlap(std::string_view operation, std::string_view name, std::span<const int64_t> dims,
                           const Layout& layout) {
  if (layout.strides().empty() || std::ranges::count(dims, 0) != 0) return;
  const OverlapSearch::Verdict verdict = OverlapSearch(dims, layout).run();
  if (verdict == OverlapSearch::Verdict::disjoint) return;
  reject("{}: {} is {} with {}, which {} two elements at one address; make each stride step over all the smaller ones",
         operation, name, to_string(dims), to_string(layout),
         verdict == OverlapSearch::Verdict::overlapping ? "puts" : "may put");
}

int check_axis(std::string_view operation, int axis, std::string_view name, const Tensor& tensor) {
  if (tensor.rank() == 0) reject("{}: axis is {}, but {} has no dimensions", operation, axis, name);
  if (axis < -tensor.rank() || axis >= tensor.rank()) {
    reject("{}: axis is {}, but {} is {}; it must be from {} to {}", operation, axis, name, to_string(tensor.dims),
           -tensor.rank(), tensor.rank() - 1);
  }
  return axis < 0 ? axis + tensor.rank() : axis;
}

void check_same_dims(std::string_view operation, const Tensor& src, const Tensor& dst) {
  if (src.dims != dst.dims) {
    reject("{}: src is {} but dst is {}; their dimensions must be equal", operation, to_string(src.dims),
           to_string(dst.dims));
  }
}

}  // namespace kiln
