#include "ops/correlation/correlation.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "kiln/reduction.hpp"

namespace kiln::ops {

bool is_depthwise(const Correlation& c) {
  const int64_t widest = std::max(c.input_channels(), c.output_channels());
  return c.groups() >= 2 * widest && c.input_channels() <= 4 && widest <= 8;
}

namespace {

/// Clears the result if some taps at the kernel's ends never meet the image, and leaves those out.
Correlation without_idle_taps(Sequence& sequence, const Correlation& given) {
  Correlation c = given;
  for (int which = 0; which < 3; ++which) {
    Slide& slide = c.slides[which];
    const auto taps_before = [&](int64_t position) {
      return ceil_div(std::max<int64_t>(position + slide.before, 0), slide.dilation);
    };
    const int64_t first = std::min(taps_before((1 - slide.output) * slide.stride), slide.taps - 1);
    slide.taps = std::clamp(taps_before(slide.input), first + 1, slide.taps) - first;
    slide.before -= first * slide.dilation;
    c.result = c.result.narrowed(3 + which, first, slide.taps);
  }
  if (c.result.dims() != given.result.dims()) sequence.clear(given.result);
  return c;
}

/// Every kernel's inner loops run along the last axis, so one that is short gives way to the longest.
Correlation with_long_rows(Correlation c) {
  const auto* const longest = std::ranges::max_element(c.slides, {}, &Slide::output);
  constexpr int64_t enough_to_hide_a_loop = 8;
  if (c.slides[2].output >= enough_to_hide_a_loop || longest->output < 2 * c.slides[2].output) return c;
  const auto which = static_cast<int>(longest - c.slides.data());
  std::swap(c.slides[which], c.slides[2]);
  for (Placed* const tensor : {&c.image, &c.outputs, &c.result}) *tensor = tensor->swapped(3 + which, 5);
  return c;
}

}  // namespace

void add_correlation(Sequence sequence, const Correlation& given) {
  const Target& target = sequence.target();
  const Correlation c = target.is_gpu() ? given : with_long_rows(without_idle_taps(sequence, given));
  const bool by_planes = suits_planes(c, target);
  if (!by_planes && !is_depthwise(c) && !target.is_gpu()) return correlate_in_stages(sequence, c);
  if (c.bias) {
    Sequence own = sequence;
    const Placed total =
        own.sum({1, c.groups(), c.output_channels(), 1, 1, 1}, {c.outputs}, {[](const Terms& x) { return x(0); }})[0];
    own.copy(total, c.bias->with_axes(0).with_axes(3, 3));
  }
  (by_planes ? correlate_by_planes : is_depthwise(c) ? correlate_depthwise : correlate_as_matmul)(sequence, c);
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
