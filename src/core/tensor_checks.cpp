#include "core/tensor_checks.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/check.hpp"
#include "core/knapsack.hpp"
#include "core/tensor_size.hpp"

namespace kiln {
namespace {

// Two elements collide if moves along the axes, each shorter than its axis and not all zero, cancel. By symmetry, the
// first axis that moves at all moves forwards. The later ones' moves are counted from their longest backward one.
Knapsack::Verdict can_collide(std::span<const int64_t> dims, const Dims& strides) {
  Knapsack later;
  Knapsack::Wide reach = 0;
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (dims[axis] <= 1) continue;
    Knapsack moves = later;
    moves.add(strides[axis], dims[axis] - 2);
    const Knapsack::Verdict verdict = moves.can_make(reach - strides[axis], 1 << 16);
    if (verdict != Knapsack::Verdict::impossible) return verdict;
    later.add(strides[axis], Knapsack::Wide{2} * (dims[axis] - 1));
    reach += Knapsack::Wide{strides[axis]} * (dims[axis] - 1);
  }
  return Knapsack::Verdict::impossible;
}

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
  const Knapsack::Verdict verdict = can_collide(dims, layout.strides());
  if (verdict == Knapsack::Verdict::impossible) return;
  reject("{}: {} is {} with {}, which {} two elements at one address; make each stride step over all the smaller ones",
         operation, name, to_string(dims), to_string(layout),
         verdict == Knapsack::Verdict::possible ? "puts" : "may put");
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
