#include "runtime/overlap.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "core/knapsack.hpp"
#include "core/tensor_size.hpp"

namespace kiln {
namespace {

/// A region at the dimensions of one call.
class Footprint {
 public:
  Footprint(const BufferRegion& region, const int64_t* parameters) : tensor_(region.tensor) {
    for (int axis = 0; axis < tensor_.rank(); ++axis) {
      const bool is_known = tensor_.dims[axis] != run_time;
      dims_[axis] = is_known ? tensor_.dims[axis] : parameters[region.dims_slot + axis];
      const int from_end = tensor_.rank() - axis;
      if (!is_known && from_end <= std::ssize(region.groups)) dims_[axis] /= region.groups.end()[-from_end];
    }
  }

  int64_t bytes() const { return checked_bytes(tensor_.type, dims(), tensor_.layout).value_or(INT64_MAX); }

  /// Whether, from one address, each element is where the other's is.
  bool coincides_with(const Footprint& other) const {
    if (bits() != other.bits() || !std::ranges::equal(dims(), other.dims())) return false;
    if (tensor_.layout == other.tensor_.layout) return true;
    return tensor_.layout.blocks().empty() && other.tensor_.layout.blocks().empty() && strides() == other.strides();
  }

  /// Adds the moves, in bits, that reach each bit of it from the first. Returns the longest.
  Knapsack::Wide add_moves(Knapsack& moves) const {
    Knapsack::Wide reach = 0;
    const auto add = [&](Knapsack::Wide stride, Knapsack::Wide count) {
      moves.add(stride, count - 1);
      reach += stride * (count - 1);
    };
    const Dims& strides = tensor_.layout.strides();
    add(1, strides.empty() ? Knapsack::Wide{8} * bytes() : bits());
    for (size_t axis = 0; axis < strides.size(); ++axis) add(Knapsack::Wide{strides[axis]} * bits(), dims_[axis]);
    return reach;
  }

 private:
  using PerAxis = std::array<int64_t, max_rank>;

  std::span<const int64_t> dims() const { return std::span(dims_).first(tensor_.rank()); }
  int bits() const { return size_in_bits(tensor_.type); }

  /// For a layout with no blocks. An axis of 1 has the stride 0.
  PerAxis strides() const {
    const Layout& layout = tensor_.layout;
    PerAxis strides{};
    int64_t dense = 1;
    for (int place = tensor_.rank() - 1; place >= 0; --place) {
      const int axis = layout.order().empty() ? place : layout.order()[place];
      if (dims_[axis] > 1) strides[axis] = layout.strides().empty() ? dense : layout.strides()[axis];
      dense *= dims_[axis];
    }
    return strides;
  }

  const Tensor& tensor_;
  PerAxis dims_{};
};

/// For two regions whose spans meet.
[[gnu::noinline]] void check_elements(std::string_view operation, const BufferRegion& result, const BufferRegion& other,
                                      const int64_t* parameters) {
  const Footprint written(result, parameters);
  const Footprint second(other, parameters);
  const Knapsack::Wide distance = Knapsack::Wide{parameters[other.slot]} - parameters[result.slot];
  const bool may_be_replaced = other.replaced_by == result.slot;
  if (may_be_replaced && distance == 0 && written.coincides_with(second)) return;

  // Moves forwards from the start of one meet moves backwards from the end of the other. What a short search cannot
  // decide is let through, since the caller may be right.
  Knapsack moves;
  written.add_moves(moves);
  const Knapsack::Wide end = 8 * distance + second.add_moves(moves);
  if (moves.can_make(end, 1 << 10) != Knapsack::Verdict::possible) return;
  if (other.is_written) reject("{}: {} overlaps {}, and both are written", operation, result.name, other.name);
  reject("{}: {} overlaps {}, which would change before it is read; {}", operation, result.name, other.name,
         may_be_replaced ? "to run in place they need the same address, dimensions, layout and size of type"
                         : "give it a buffer of its own");
}

}  // namespace

void BufferRegions::add(BufferRegion region) {
  const auto place = static_cast<ptrdiff_t>(region.is_written ? written_++ : regions_.size());
  spans_.insert(spans_.begin() + place, {region.slot, region.tensor.has_run_time_dims() ? -1 : region.tensor.bytes()});
  regions_.insert(regions_.begin() + place, std::move(region));
}

void BufferRegions::check(std::string_view operation, const int64_t* parameters, bool are_handles) const {
  const auto span_of = [&](size_t which) {
    const auto [slot, known] = spans_[which];
    const int64_t bytes = known >= 0 ? known : Footprint(regions_[which], parameters).bytes();
    return std::pair<uint64_t, uint64_t>(parameters[slot], are_handles ? std::min<int64_t>(bytes, 1) : bytes);
  };
  for (size_t result = 0; result < written_; ++result) {
    const auto [start, bytes] = span_of(result);
    for (size_t other = result + 1; other < spans_.size(); ++other) {
      const auto [other_start, other_bytes] = span_of(other);
      if (other_start - start >= bytes && start - other_start >= other_bytes) continue;
      if (bytes > 0 && other_bytes > 0 && start != 0 && other_start != 0)
        check_elements(operation, regions_[result], regions_[other], parameters);
    }
  }
}

}  // namespace kiln
