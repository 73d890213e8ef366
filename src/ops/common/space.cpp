#include "ops/common/space.hpp"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_size.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

using Digit = Space::Digit;

auto fastest_digit(auto& digits, int axis) { return std::ranges::find(digits, axis, &Digit::axis); }

std::vector<tile::Digit> indices_of(std::span<const Digit> digits) {
  std::vector<tile::Digit> indices;
  for (const Digit& digit : digits) indices.push_back({digit.axis, digit.extent, digit.stride.index()});
  return indices;
}

void set_course(Space::Operand& operand, tile::Course course) {
  std::erase_if(operand.courses, [&](const tile::Course& old) { return old.axis == course.axis; });
  operand.courses.push_back(std::move(course));
}

}  // namespace

std::vector<int> first_axes(int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int Space::add_axis(const Size& extent, bool reduced, char name) {
  axes_.push_back({extent, extent, reduced, name});
  return rank() - 1;
}

void Space::add_tensor(int slot, const Tensor& tensor, std::span<const int> axes, std::span<const Size> extents,
                       std::span<const int64_t> groups) {
  const auto group_of = [&](int dim) { return groups.empty() ? 1 : groups[dim]; };
  std::vector<Size> own(tensor.dims.begin(), tensor.dims.end());
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    Axis& axis = axes_[axes[dim]];
    if (tensor.dims[dim] == run_time) own[dim] = (extents.empty() ? axis.extent : extents[dim]).blocks(group_of(dim));
    const int64_t block = block_product(tensor.layout, dim);
    if (slot == slot::dst) axis.padded = own[dim].blocks(block) * block;
  }
  Operand operand{slot, tensor.type, {}, {slot, 0}};
  for (Digit digit : tile::digits_of<Size>(tensor.layout, own)) {
    const Size& extent = own[digit.axis];
    const int64_t group = extent != 1 ? group_of(digit.axis) : 1;
    digit.axis = axes[digit.axis];
    const Axis& axis = axes_[digit.axis];
    if (group > 1) {
      if (fastest_digit(operand.digits, digit.axis) == operand.digits.end())
        operand.digits.push_back({digit.axis, group, 0});
      operand.digits.push_back(std::move(digit));
      continue;
    }
    // A named axis keeps its digits even at a length of 1, so that slower axes can merge into it.
    if (extent != axis.extent || (extent == 1 && slot != slot::dst && axis.name == 0)) {
      digit.stride = digit.stride * extent.varies();
    }
    // The destination is never broadcast. Its stride is 0 only along an axis that is 1, or will turn out to be.
    if (digit.stride != 0 || slot == slot::dst) operand.digits.push_back(std::move(digit));
  }
  operands_.push_back(std::move(operand));
}

/// Blocks that follow each other in memory are no blocks, as in `aBc16b` when c is 1.
void Space::join_digits(int axis) {
  for (Operand& operand : operands_) {
    std::vector<Digit>& digits = operand.digits;
    for (auto low = fastest_digit(digits, axis); low != digits.end() && low->extent != 0;) {
      const auto high = std::ranges::find(low + 1, digits.end(), axis, &Digit::axis);
      if (high == digits.end() || low->stride == 0 || high->stride != low->stride * low->extent) {
        low = high;
        continue;
      }
      low->extent *= high->extent;
      digits.erase(high);
    }
  }
}

int64_t Space::even_block(int axis) const {
  int64_t block = 0;
  for (const Operand& operand : operands_) {
    const auto digit = fastest_digit(operand.digits, axis);
    if (digit != operand.digits.end()) block = std::gcd(block, digit->extent);
  }
  const std::optional<int64_t> extent = axes_[axis].extent.known();
  const bool divides = block > 1 && extent && *extent % block == 0 && axes_[axis].padded.is_multiple_of(block);
  return divides && axes_[axis].name == 0 ? block : 1;
}

void Space::split(int axis, int64_t block) {
  const int inner = add_axis(block, axes_[axis].reduced);
  axes_[axis].extent = axes_[axis].extent.blocks(block);
  axes_[axis].padded = axes_[axis].padded.blocks(block);
  for (Operand& operand : operands_) {
    const auto digit = fastest_digit(operand.digits, axis);
    if (digit == operand.digits.end()) continue;
    const Digit low{inner, 0, digit->stride};
    digit->extent /= block;
    digit->stride = digit->stride * block;
    if (digit->extent == 1) operand.digits.erase(digit);
    if (low.stride != 0 || operand.slot == slot::dst) operand.digits.push_back(low);
  }
}

bool Space::merge(int outer, int inner) {
  const Axis& slow = axes_[outer];
  Axis& fast = axes_[inner];
  if (outer == inner || slow.name != 0 || slow.reduced != fast.reduced || slow.padded != slow.extent ||
      fast.padded != fast.extent || has_course(outer) || has_course(inner)) {
    return false;
  }
  // A named axis of length 1 takes over the other's strides, provided that each tensor that needs it has it.
  const bool adopts = fast.extent == 1;
  for (const Operand& operand : operands_) {
    const auto high = fastest_digit(operand.digits, outer);
    const auto low = fastest_digit(operand.digits, inner);
    const auto none = operand.digits.end();
    if (high == none && (low == none || adopts)) continue;
    if (high == none || low == none || high->extent != 0 || low->extent != 0) return false;
    if (!adopts && high->stride != low->stride * fast.extent) return false;
  }
  if (adopts) {
    for (Operand& operand : operands_) {
      std::erase_if(operand.digits, [&](const Digit& digit) { return digit.axis == inner; });
      for (Digit& digit : operand.digits) digit.axis = digit.axis == outer ? inner : digit.axis;
    }
  }
  fast.extent = fast.padded = fast.extent * slow.extent;
  remove(outer);
  return true;
}

void Space::remove(int axis) {
  expect(!has_ties(), "a space with ties keeps its axes");
  axes_.erase(axes_.begin() + axis);
  for (Operand& operand : operands_) {
    std::erase_if(operand.digits, [&](const Digit& digit) { return digit.axis == axis; });
    for (Digit& digit : operand.digits) digit.axis -= digit.axis > axis ? 1 : 0;
    std::erase_if(operand.courses, [&](const tile::Course& course) { return course.axis == axis; });
    for (tile::Course& course : operand.courses) course.axis -= course.axis > axis ? 1 : 0;
  }
}

void Space::simplify() {
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (has_course(axis)) continue;
    if (axes_[axis].name == 0) join_digits(axis);
    while (even_block(axis) > 1) split(axis, even_block(axis));
    if (axes_[axis].padded == 1 && axes_[axis].name == 0) remove(axis);
  }
  for (int outer = rank() - 1; outer >= 0; --outer) {
    for (int inner = 0; inner < rank() && !merge(outer, inner);) ++inner;
  }
}

void Space::join_into_words() {
  const int64_t count = size_of(s32) / size_of(type(slot::dst));
  const int axis = axes_by_stride(slot::dst).back();
  const auto fills_words = [&](const Size& size) { return size.is_multiple_of(count); };
  if (has_courses() || !fills_words(axes_[axis].extent) || !fills_words(axes_[axis].padded)) return;
  for (const Operand& operand : operands_) {
    const auto run = fastest_digit(operand.digits, axis);
    if (!is_contiguous(operand.slot, axis) || run->extent % count != 0) return;
    for (const Digit& digit : operand.digits) {
      if (&digit != &*run && !fills_words(digit.stride)) return;
    }
  }
  for (Operand& operand : operands_) {
    const auto run = fastest_digit(operand.digits, axis);
    operand.type = s32;
    run->extent /= count;
    for (Digit& digit : operand.digits) {
      if (&digit != &*run) digit.stride = digit.stride.divided_by(count);
    }
    if (run->extent == 1) operand.digits.erase(run);
  }
  axes_[axis].extent = axes_[axis].extent.divided_by(count);
  axes_[axis].padded = axes_[axis].padded.divided_by(count);
}

Space Space::assuming(int axis, int64_t length) const {
  Space space = *this;
  space.axes_[axis].assumed = length;
  return space;
}

Space Space::bounded(int axis, int64_t most) const {
  Space space = assuming(axis, most);
  space.axes_[axis].is_bounded = true;
  return space;
}

Space Space::with_one_position(int axis) const {
  Space space = *this;
  const auto settle = [&](Size& size) { size = size.given_ones(axes_[axis].extent); };
  for (Axis& own : space.axes_) {
    settle(own.extent);
    settle(own.padded);
  }
  for (Operand& operand : space.operands_) {
    for (Digit& digit : operand.digits) settle(digit.stride);
  }
  return space;
}

bool Space::can_start_anywhere(int slot, int axis) const {
  return std::ranges::all_of(digits(slot, axis), [&](const Digit& digit) {
    return digit.extent == 0 && (digit.stride * size_in_bits(type(slot))).is_multiple_of(8);
  });
}

void Space::narrow(int axis, const Size& first, const Size& extent) {
  axes_[axis].extent = axes_[axis].padded = extent;
  if (first == 0) return;
  for (Operand& operand : operands_) {
    expect(can_start_anywhere(operand.slot, axis), "a tensor can start where its axis is narrowed to");
    for (const Digit& digit : digits(operand.slot, axis))
      operand.home.shifts.push_back(first * (digit.stride * size_in_bits(operand.type)).divided_by(8));
  }
}

void Space::keep(int axis, int64_t first, int64_t count) {
  const int64_t padded = first + count == extent(axis) ? length(axis) - first : count;
  axes_[axis].extent = count;
  axes_[axis].padded = padded;
  for (Operand& operand : operands_) {
    skip(operand.slot, axis, first);
    const auto digit = fastest_digit(operand.digits, axis);
    // What is left of it may lie in one block.
    if (course(operand.slot, axis) == nullptr && digit != operand.digits.end() && digit->extent >= padded)
      set_stride(operand.slot, axis, Size(digit->stride));
  }
}

void Space::skip(int slot, int axis, int64_t count) {
  if (count == 0) return;
  const std::vector<Digit> own = digits(slot, axis);
  if (own.empty()) return;
  int64_t block = 1;
  for (const Digit& digit : own) block *= std::max<int64_t>(digit.extent, 1);
  const std::optional<int64_t> stride = own.back().stride.known();
  const int bits = size_in_bits(type(slot));
  const int64_t elements = count / block * stride.value_or(0);
  if (course(slot, axis) != nullptr || !stride || count % block != 0 || elements % 8 * bits % 8 != 0)
    return redirect(slot, axis, [count](const tile::Index& position) { return position + count; });
  edit(slot).home.offset += bits < 8 ? elements / (8 / bits) : elements * (bits / 8);
}

void Space::redirect(int slot, int axis, const std::function<tile::Index(const tile::Index&)>& position) {
  if (digits(slot, axis).empty()) return;
  const tile::Course old = way_along(slot, axis);
  set_course(edit(slot), {axis, [old, position](const tile::Index& at) { return old.elements_to(position(at)); }});
}

void Space::tie(int slot, const tile::Tie& tie) {
  const std::vector<Digit> own = digits(slot, tie.axis);
  if (own.empty()) return;
  Operand& operand = edit(slot);
  int64_t block = 1;
  for (const Digit& digit : own) block *= std::max<int64_t>(digit.extent, 1);
  const bool starts_blocks = (block == 1 || tie.scale == 1) && tie.factor % block == 0;
  const bool lies_in_block = tie.scale == 1 && own.size() == 2 && tie.factor > 0 && block % tie.factor == 0 &&
                             axes_[tie.axis].extent == tie.factor;
  if (course(slot, tie.axis) != nullptr || (!starts_blocks && !lies_in_block)) return operand.ties.push_back(tie);

  if (!starts_blocks) operand.digits.push_back({tie.other, block / tie.factor, own.front().stride * tie.factor});
  if (tie.factor != 0) operand.digits.push_back({tie.other, 0, own.back().stride * ceil_div(tie.factor, block)});
  if (block == 1 || !starts_blocks) set_stride(slot, tie.axis, own.front().stride * tie.scale);
}

void Space::set_stride(int slot, int axis, const Size& stride) {
  std::vector<Digit>& own = edit(slot).digits;
  std::erase_if(own, [&](const Digit& digit) { return digit.axis == axis; });
  if (stride != 0) own.push_back({axis, 0, stride});
}

tile::Course Space::way_along(int slot, int axis) const {
  if (const tile::Course* const own = course(slot, axis)) return *own;
  return {axis, [axis, own = digits(slot, axis)](const tile::Index& position) {
            return tile::View(0, u8, indices_of(own)).elements_to(axis, position);
          }};
}

bool Space::runs_on(const Operand& operand, int outer, int inner) const {
  const auto high = fastest_digit(operand.digits, outer);
  const auto low = fastest_digit(operand.digits, inner);
  const auto none = operand.digits.end();
  if (high == none || low == none) return high == low;
  return course(operand.slot, outer) == nullptr && course(operand.slot, inner) == nullptr && high->extent == 0 &&
         low->extent == 0 && high->stride == low->stride * axes_[inner].extent;
}

bool Space::fuse(int outer, int inner) {
  const Axis& slow = axes_[outer];
  Axis& fast = axes_[inner];
  const int64_t period = fast.extent.known().value_or(0);
  if (period == 0 || slow.padded != slow.extent || fast.padded != fast.extent ||
      !runs_on(operand(slot::dst), outer, inner))
    return false;
  for (Operand& operand : operands_) {
    if (runs_on(operand, outer, inner)) continue;
    const tile::Course high = way_along(operand.slot, outer);
    const tile::Course low = way_along(operand.slot, inner);
    const auto elements_to = [=](const tile::Index& at) {
      return high.elements_to(at / period) + low.elements_to(at % period);
    };
    set_course(operand, {inner, elements_to, digits(operand.slot, outer).empty() ? period : 0});
    set_stride(operand.slot, inner, 1);
  }
  fast.period = period;
  fast.extent = fast.padded = fast.extent * slow.extent;
  remove(outer);
  return true;
}

bool Space::is_known() const {
  return std::ranges::all_of(axes_, [](const Axis& axis) { return axis.extent.known().has_value(); });
}

void Space::drop_padding() {
  for (Axis& axis : axes_) axis.padded = axis.extent;
}

bool Space::has_padding() const {
  return std::ranges::any_of(axes_, [](const Axis& axis) { return axis.padded != axis.extent; });
}

int Space::axis_named(char name) const {
  return static_cast<int>(std::ranges::find(axes_, name, &Axis::name) - axes_.begin());
}

int64_t Space::volume(std::span<const int> axes) const {
  double product = 1;
  for (const int axis : axes) product *= static_cast<double>(length(axis));
  return static_cast<int64_t>(std::min(product, 0x1p56));
}

double Space::elements() const { return static_cast<double>(volume(first_axes(rank()))); }

void Space::move_tensor(int slot, Home home) { edit(slot).home = std::move(home); }

void Space::move_tensors(const Homes& homes) {
  for (const auto& [slot, home] : homes) {
    if (has(slot)) move_tensor(slot, home);
  }
}

bool Space::has(int slot) const { return std::ranges::find(operands_, slot, &Operand::slot) != operands_.end(); }

const Space::Operand& Space::operand(int slot) const {
  const auto found = std::ranges::find(operands_, slot, &Operand::slot);
  expect(found != operands_.end(), "a tensor is added to the space before it is used");
  return *found;
}

std::vector<Digit> Space::digits(int slot, int axis) const {
  std::vector<Digit> found = operand(slot).digits;
  std::erase_if(found, [&](const Digit& digit) { return digit.axis != axis; });
  return found;
}

const tile::Course* Space::course(int slot, int axis) const {
  const std::vector<tile::Course>& all = operand(slot).courses;
  const auto found = std::ranges::find(all, axis, &tile::Course::axis);
  return found == all.end() ? nullptr : &*found;
}

bool Space::has_course(int axis) const {
  return std::ranges::any_of(
      operands_, [&](const Operand& each) { return std::ranges::count(each.courses, axis, &tile::Course::axis) > 0; });
}

bool Space::has_courses() const {
  return std::ranges::any_of(operands_, [](const Operand& each) { return !each.courses.empty(); });
}

bool Space::has_ties() const {
  return std::ranges::any_of(operands_, [](const Operand& each) { return !each.ties.empty(); });
}

int64_t Space::group(int slot, int axis) const {
  if (!has(slot)) return 0;
  const std::vector<Digit>& all = operand(slot).digits;
  const auto digit = fastest_digit(all, axis);
  return digit == all.end() ? 0 : digit->stride == 0 ? digit->extent : 1;
}

int64_t Space::stride(int slot, int axis) const {
  const std::vector<Digit>& all = operand(slot).digits;
  const auto digit = fastest_digit(all, axis);
  return digit == all.end() ? 0 : digit->stride.nominal();
}

bool Space::is_contiguous(int slot, int axis) const {
  const std::vector<Digit>& all = operand(slot).digits;
  const auto digit = fastest_digit(all, axis);
  return digit != all.end() && digit->stride == 1;
}

bool Space::rows_start_on(int64_t bytes, int slot, int axis) const {
  return is_contiguous(slot, axis) && std::ranges::all_of(operand(slot).digits, [&](const Digit& digit) {
           return digit.stride == 1 || (digit.stride * size_in_bits(type(slot))).is_multiple_of(8 * bytes);
         });
}

std::vector<int> Space::axes_by_stride(int slot, std::optional<bool> reduced) const {
  std::vector<int> axes = first_axes(rank());
  std::erase_if(axes, [&](int axis) { return reduced && axes_[axis].reduced != *reduced; });
  // A stride of 0 wraps to the largest.
  std::ranges::stable_sort(axes, std::greater(),
                           [&](int axis) { return static_cast<uint64_t>(stride(slot, axis) - 1); });
  return axes;
}

tile::View Space::view(int slot) const {
  std::vector<tile::Digit> digits = indices_of(operand(slot).digits);
  const Home& start = operand(slot).home;
  tile::Index address = tile::buffer(start.slot) + start.offset;
  for (const Size& shift : start.shifts) address += shift.index();
  tile::View view(std::move(address), type(slot), std::move(digits));
  for (const tile::Course& course : operand(slot).courses) view = view.following(course);
  for (const tile::Tie& tie : operand(slot).ties) view = view.tied(tie);
  return view;
}

tile::Region Space::region(std::span<const int> steps) const {
  tile::Region region;
  for (int axis = 0; axis < rank(); ++axis) {
    region.push_back(tile::Sweep::whole(axis, axes_[axis].extent.index(), axes_[axis].padded.index(), steps[axis]));
    if (axes_[axis].is_bounded) region.back().longest = extent(axis);
  }
  return region;
}

}  // namespace kiln::ops
