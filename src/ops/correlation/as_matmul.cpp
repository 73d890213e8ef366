// On a GPU it is a matmul whose depth is the pixels. What each tap reads is first laid out as a matrix, for as many
// samples at a time as a bound on scratch memory allows.
#include <algorithm>

#include "core/arithmetic.hpp"
#include "ops/correlation/correlation.hpp"

namespace kiln::ops {
namespace {

constexpr int64_t most_unfolded_bytes = int64_t{256} << 20;

/// Batch x groups x inputs x the outputs' spatial axes x taps. The image is first copied if it needs padding.
Placed windows_of(Sequence& s, Placed image, const std::array<Slide, 3>& slides, const Placed& padded) {
  if (std::ranges::any_of(slides, &Slide::leaves_input)) {
    copy_inside(s, image, slides, padded);
    image = padded;
  } else {
    for (int axis = 3; axis < 6; ++axis) image = image.narrowed(axis, -slides[axis - 3].before, 1);
  }
  Dims dims = image.dims();
  Dims strides = image.strides();
  for (int axis = 3; axis < 6; ++axis) {
    const Slide& slide = slides[axis - 3];
    dims[axis] = slide.output;
    dims.push_back(slide.taps);
    strides.push_back(strides[axis] * slide.dilation);
    strides[axis] *= slide.stride;
  }
  return image.strided(std::move(dims), std::move(strides));
}

/// The tensor, or a dense copy of it, with each of these stretches of axes as one.
Placed folded(Sequence& s, const Placed& tensor, const std::vector<int>& lengths, bool must_copy) {
  Placed result = s.copy_unless(!must_copy, tensor);
  for (int axis = 0; axis < std::ssize(lengths); ++axis) {
    for (int merges = 1; merges < lengths[axis]; ++merges) {
      if (!result.can_merge(axis)) return folded(s, tensor, lengths, true);
      result = result.merged(axis);
    }
  }
  return result;
}

}  // namespace

void correlate_as_matmul(Sequence& s, const Correlation& c) {
  const Dims& taps = c.result.dims();
  int64_t bytes = c.groups() * c.input_channels() * size_of(c.image.tensor.type);
  for (const Slide& slide : c.slides) bytes *= slide.output * slide.taps;
  const int64_t samples = largest_divisor(c.batch(), most_unfolded_bytes / bytes);
  const int64_t turns = c.batch() / samples;

  const Placed padded = std::ranges::any_of(c.slides, &Slide::leaves_input)
                            ? reserve_padded(s, c.image.narrowed(0, 0, samples), c.slides)
                            : Placed();

  const Placed total = s.reserve({f32, {taps[0], taps[1], taps[3], taps[4], taps[5], taps[2]}});
  if (turns > 1) s.clear(total);
  s.repeat(turns, [&](const Size& turn) {
    const Placed windows = windows_of(s, c.image.narrowed(0, turn * samples, samples), c.slides, padded);
    // The pipeline needs operands that stay where they are.
    const Placed columns = folded(s, windows.permuted({1, 0, 3, 4, 5, 6, 7, 8, 2}), {1, 4, 4}, turns > 1);
    const Placed rows =
        folded(s, c.outputs.narrowed(0, turn * samples, samples).permuted({1, 0, 3, 4, 5, 2}), {1, 4, 1}, turns > 1);
    s.multiply(rows.swapped(1, 2), columns, folded(s, total, {1, 1, 4}, false),
               turns > 1 ? PostOps{Accumulate{}} : PostOps{}, {}, c.math);
  });
  s.copy(total.permuted({0, 1, 5, 2, 3, 4}), c.result);
}

}  // namespace kiln::ops
