#include "tile/view.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "tile/convert.hpp"
#include "tile/fields.hpp"

namespace kiln::tile {

View::View(Index address, DataType type, std::vector<Digit> digits)
    : address_(std::move(address)), type_(type), digits_(std::move(digits)) {}

const Digit* View::fastest_digit(int axis) const {
  const auto found = std::ranges::find(digits_, axis, &Digit::axis);
  return found == digits_.end() ? nullptr : &*found;
}

const Course* View::course_along(int axis) const {
  const auto found = std::ranges::find(courses_, axis, &Course::axis);
  return found == courses_.end() ? nullptr : &*found;
}

Index View::elements_to(int axis, const Index& position) const {
  if (const Course* const course = course_along(axis)) return course->elements_to(position);
  Index elements = 0;
  Index rest = position;
  for (const Digit& digit : digits_) {
    if (digit.axis != axis) continue;
    elements += (digit.extent > 0 ? rest % digit.extent : rest) * digit.stride;
    if (digit.extent > 0) rest = rest / digit.extent;
  }
  return elements;
}

Index View::offset(int axis, const Index& position) const {
  const Index elements = elements_to(axis, position);
  return is_packed(type_) ? split_fully(elements, 8 / size_in_bits(type_)).whole : elements * size_of(type_);
}

std::pair<View, Block> View::untied(Block block) const {
  View view = *this;
  for (const Tie& tie : std::exchange(view.ties_, {})) {
    Range range = block[tie.axis];
    range.origin = range.origin * tie.scale + (tie.other == no_axis ? 0 : block[tie.other].origin * tie.factor);
    range.dilation *= static_cast<int>(tie.scale);
    block = block.with(tie.axis, range);
  }
  return {view, block};
}

Index View::address_of(const Block& block) const {
  if (!ties_.empty()) {
    const auto [view, at] = untied(block);
    return view.address_of(at);
  }
  Index address = address_;
  for (int axis = 0; axis < block.axes(); ++axis) address += offset(axis, block[axis].origin);
  return address;
}

View View::advanced(const Index& elements) const {
  if (!is_packed(type_)) return shifted(elements * size_of(type_));
  const Split split = split_visibly(skipped_ + elements, 8 / size_in_bits(type_));
  View view = shifted(split.whole);
  view.skipped_ = split.rest;
  return view;
}

std::optional<View> View::joined(int axis, int count) const {
  const Digit* const run = fastest_digit(axis);
  if (mask_ || !courses_.empty() || !ties_.empty() || !skipped_.is(0) || run == nullptr || !run->stride.is(1) ||
      run->extent % count != 0)
    return std::nullopt;
  const int bits = count * size_in_bits(type_);
  View view = as(bits == 32 ? s32 : bits == 16 ? u16 : extends_sign(type_) ? s8 : u8).bits();
  view.digits_.clear();
  for (const Digit& digit : digits_) {
    if (&digit == run) {
      if (digit.extent != count) view.digits_.push_back({axis, digit.extent / count, 1});
    } else if (digit.stride.is_multiple_of(count)) {
      view.digits_.push_back({digit.axis, digit.extent, digit.stride / count});
    } else {
      return std::nullopt;
    }
  }
  return view;
}

View View::as(DataType type) const {
  View view = *this;
  view.type_ = type;
  return view;
}

View View::bits() const {
  View view = *this;
  view.converts_ = false;
  return view;
}

View View::streaming() const {
  View view = *this;
  view.hint_ = ir::Hint::distant;
  return view;
}

View View::unchanging() const {
  View view = *this;
  view.hint_ = ir::Hint::unchanging;
  return view;
}

View View::only_where(const Tile& mask) const {
  View view = *this;
  view.mask_ = mask;
  return view;
}

View View::with_axes(std::span<const int> axes) const {
  View view = *this;
  for (Digit& digit : view.digits_) digit.axis = axes[digit.axis];
  std::erase_if(view.digits_, [](const Digit& digit) { return digit.axis == no_axis; });
  expect(courses_.empty() && ties_.empty(), "a view gets its courses and ties once its axes are settled");
  return view;
}

View View::following(Course course) const {
  View view = *this;
  view.courses_.push_back(std::move(course));
  return view;
}

View View::tied(const Tie& tie) const {
  View view = *this;
  view.ties_.push_back(tie);
  return view;
}

View View::shifted(const Index& bytes) const {
  View view = *this;
  view.address_ += bytes;
  return view;
}

}  // namespace kiln::tile
