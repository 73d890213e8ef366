#include "ops/correlation/correlation.hpp"

#include <algorithm>

#include "kiln/reduction.hpp"

namespace kiln::ops {

bool is_depthwise(const Correlation& c) {
  const int64_t widest = std::max(c.input_channels(), c.output_channels());
  return c.groups() >= 2 * widest && c.input_channels() <= 4 && widest <= 8;
}

void add_correlation(Sequence sequence, const Correlation& c) {
  if (!is_depthwise(c) && !sequence.target().is_gpu()) return correlate_in_stages(sequence, c);
  if (c.bias) {
    Sequence own = sequence;
    const Placed total =
        own.sum({1, c.groups(), c.output_channels(), 1, 1, 1}, {c.outputs}, {[](const Terms& x) { return x(0); }})[0];
    own.copy(total, c.bias->with_axes(0).with_axes(3, 3));
  }
  (is_depthwise(c) ? correlate_depthwise : correlate_as_matmul)(sequence, c);
}

Placed with_contiguous(Sequence& sequence, const Placed& image, int axis) {
  return sequence.copy_unless(image.dims()[axis] == 1 || image.strides()[axis] == 1, image,
                              Layout::blocked({0, 3, 4, 5, 3 - axis, axis}));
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
