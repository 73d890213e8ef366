// With few channels, lanes lie along the pixels of a row. The columns of a stretch are the groups of a depthwise
// correlation whose stride is that stretch, and their sums are added at the end.
#include "core/arithmetic.hpp"
#include "ops/correlation/correlation.hpp"

namespace kiln::ops {
namespace {

/// The image with contiguous rows, each of which starts with its first tap.
Placed with_padded_rows(Sequence& s, const Correlation& c) {
  const Slide& row = c.slides[2];
  Dims dims = c.image.dims();
  dims[5] = row.output - 1 + row.span();
  if (!row.leaves_input() && c.image.strides()[5] == 1) return c.image.narrowed(5, -row.before, dims[5]);
  Placed padded = s.reserve({c.image.tensor.type, dims});
  for (const auto& [first, end] : {std::pair(int64_t{0}, row.before), {row.before + row.input, dims[5]}}) {
    const int64_t start = std::clamp<int64_t>(first, 0, dims[5]);
    if (const int64_t count = std::min(end, dims[5]) - start; count > 0) s.clear(padded.narrowed(5, start, count));
  }
  copy_inside(s, c.image, {Slide(), Slide(), row}, padded);
  return padded;
}

/// One group's rows from `first` on, with `columns` neighbours as its groups.
Placed as_columns(const Placed& image, int64_t group, int64_t first, int64_t columns, int64_t length, int64_t step) {
  const Placed own = image.narrowed(1, group, 1).narrowed(5, first, 1);
  Dims dims = own.dims();
  Dims strides = image.strides();
  std::tie(dims[1], strides[1], dims[5], strides[5]) = std::tuple(columns, 1, length, step);
  return own.strided(std::move(dims), std::move(strides));
}

}  // namespace

bool suits_columns(const Correlation& c, const Target& target) {
  const Slide& row = c.slides[2];
  const bool fills_lanes_with_inputs = c.input_channels() >= target.lanes && c.output_channels() > 1;
  return !target.is_gpu() && 4 * c.output_channels() <= target.lanes && !fills_lanes_with_inputs && c.groups() <= 8 &&
         row.stride == 1 && row.output >= target.lanes;
}

void correlate_by_columns(Sequence& s, const Correlation& c) {
  const Slide& row = c.slides[2];
  const Placed image = with_padded_rows(s, c);
  const Placed outputs = s.copy_unless(c.outputs.strides()[5] == 1, c.outputs);
  const int64_t lanes = s.target().lanes;
  const int64_t width = row.output <= 4 * lanes ? row.output : 2 * lanes;
  const int64_t rest = row.output % width;

  Dims dims = c.result.dims();
  dims.insert(dims.begin() + 1, width + rest);
  const Placed sums = s.reserve({f32, dims, Layout::blocked({0, 2, 3, 4, 5, 6, 1})});
  const auto add = [&](int64_t group, int64_t first, int64_t columns, int64_t stretches) {
    const Slide along{(stretches - 1) * width + row.span(), stretches, row.taps, width, row.dilation};
    Sequence own = s;
    correlate_depthwise(own, {.image = as_columns(image, group, first, columns, along.input, 1),
                              .outputs = as_columns(outputs, group, first, columns, stretches, width),
                              .result = sums[group].narrowed(0, first > 0 ? width : 0, columns),
                              .slides = {c.slides[0], c.slides[1], along}});
  };
  for (int64_t group = 0; group < c.groups(); ++group) {
    add(group, 0, width, row.output / width);
    if (rest > 0) add(group, row.output - rest, rest, 1);
  }
  add_up_parts(s, sums.swapped(0, 1), c.result);
}

}  // namespace kiln::ops
