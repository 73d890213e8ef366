#include "ops/correlation/correlation.hpp"

#include <algorithm>

#include "kiln/reduction.hpp"

namespace kiln::ops {

bool is_depthwise(const Correlation& c) {
  const int64_t widest = std::max(c.input_channels(), c.output_channels());
  return c.groups() >= 2 * widest && c.input_channels() <= 4 && widest <= 8;
}

void add_correlation(Sequence sequence, const Correlation& c) {
  const Target& target = sequence.target();
  const bool by_columns = suits_columns(c, target) && (!is_depthwise(c) || 2 * c.groups() <= target.lanes);
  if (!by_columns && !is_depthwise(c) && !target.is_gpu()) return correlate_in_stages(sequence, c);
  if (c.bias) {
    Sequence own = sequence;
    const Placed total =
        own.sum({1, c.groups(), c.output_channels(), 1, 1, 1}, {c.outputs}, {[](const Terms& x) { return x(0); }})[0];
    own.copy(total, c.bias->with_axes(0).with_axes(3, 3));
  }
  (by_columns ? correlate_by_columns : is_depthwise(c) ? correlate_depthwise : correlate_as_matmul)(sequence, c);
}

Placed with_contiguous(Sequence& sequence, const Placed& image, int axis) {
  return sequence.copy_unless(image.dims()[axis] == 1 || image.strides()[axis] == 1, image,
                              Layout::blocked({0, 3, 4, 5, 3 - axis, axis}));
}

Placed reserve_padded(Sequence& sequence, const Placed& image, const std::array<Slide, 3>& slides) {
  Dims dims(image.dims().begin(), image.dims().begin() + 3);
  for (const Slide& slide : slides) dims.push_back((slide.output - 1) * slide.stride + slide.span());
  Placed padded = sequence.reserve({image.tensor.type, dims, Layout::blocked({0, 3, 4, 5, 1, 2})});
  if (std::ranges::any_of(slides, &Slide::leaves_input)) sequence.clear(padded);
  return padded;
}

void copy_inside(Sequence& sequence, Placed image, const std::array<Slide, 3>& slides, Placed padded) {
  for (int axis = 3; axis < 6; ++axis) {
    const int64_t before = slides[axis - 3].before;
    const int64_t first = std::clamp<int64_t>(-before, 0, image.dims()[axis]);
    const int64_t count = std::clamp<int64_t>(padded.dims()[axis] - before, first, image.dims()[axis]) - first;
    image = image.narrowed(axis, first, count);
    padded = padded.narrowed(axis, std::max<int64_t>(before, 0), count);
  }
  sequence.copy(image, padded);
}

void add_up_parts(Sequence sequence, const Placed& parts, const Placed& to) {
  if (parts.dims()[0] == 1) return sequence.copy(parts[0], to);
  const Placed whole = to.with_axes(0);
  const auto fastest = [](const Placed& x) {
    return std::ranges::min(first_axes(x.tensor.rank()), {},
                            [&](int axis) { return x.dims()[axis] > 1 ? x.strides()[axis] : INT64_MAX; });
  };
  if (fastest(whole) == fastest(parts)) {
    sequence.add(Reduction{parts.tensor, whole.tensor}, {{slot::src, parts.home}, {slot::dst, whole.home}});
    return;
  }
  sequence.copy(sequence.sum(whole.dims(), {parts}, {[](const Terms& x) { return x(0); }})[0], whole);
}

}  // namespace kiln::ops
