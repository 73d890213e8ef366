// Lanes lie across the groups. A task keeps the sums of a row of taps in registers through one part of the pixels, and
// a thread's tasks follow each other through the same part, which stays in its cache.
#include <algorithm>
#include <map>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/threads.hpp"
#include "ops/correlation/correlation.hpp"
#include "ops/families/spread.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

class DepthwiseCorrelation {
 public:
  DepthwiseCorrelation(Sequence& sequence, const Correlation& c)
      : c_(c),
        image_(with_contiguous(sequence, c.image, 1)),
        outputs_(with_contiguous(sequence, c.outputs, 1)),
        row_(c.slides[2]) {
    const Target& target = sequence.target();
    first_inside_ = std::min(ceil_div(std::max<int64_t>(row_.before, 0), row_.stride), row_.output);
    end_inside_ =
        std::clamp(floor_div(row_.input + row_.before - row_.span(), row_.stride) + 1, first_inside_, row_.output);
    const bool takes_row =
        row_.taps <= 8 && row_.output <= longest_stretch && row_.output - (end_inside_ - first_inside_) <= 16;
    taps_ = takes_row ? static_cast<int>(row_.taps) : 1;

    // Each part's sums are written and read again, so it has many more pixels than there are taps.
    const int64_t stretch = std::min(row_.output, longest_stretch);
    const int64_t bytes =
        stretch * c.groups() * size_of(f32) *
        (c.output_channels() + c.input_channels() * std::min(row_.stride, row_.span()) * c.slides[1].stride);
    const int64_t fitting = target.is_gpu() ? 0 : target.l2_bytes / 2 / bytes;
    const int64_t least = ceil_div(8 * row_.taps * c.slides[1].taps, stretch);
    rows_ = c.batch() * c.slides[0].output * c.slides[1].output;
    part_rows_ = even_piece(
        rows_, std::min(std::max(least, std::min(fitting, ceil_div(rows_, 16))), 4 * longest_stretch / stretch));
    stretches_ = ceil_div(row_.output, longest_stretch);

    const Dims& dims = c.result.dims();
    for (const int64_t extent :
         {ceil_div(rows_, part_rows_) * stretches_, dims[0], dims[1], dims[2], dims[3], dims[4], dims[5]})
      space_.add_axis(extent);
    steps_.assign(space_.rank(), 1);
    steps_[last_tap] = taps_;
    steps_[groups] = units_of(space_, groups, target.lanes,
                              std::clamp((target.is_gpu() ? 16 : target.vector_registers - 6) / (taps_ + 1), 1, 4));
  }

  void add(Sequence& sequence) const {
    Dims dims = c_.result.dims();
    dims.insert(dims.begin(), space_.extent(part));
    const std::vector<int> order{part, 2, 3, 4, 5, last_tap, groups};
    const Placed parts = sequence.reserve({f32, dims, Layout::blocked(order)});
    const std::vector<Cut> cuts =
        cut_into_blocks(std::array{int{part}, 2, 3, 4, int{groups}, 5, int{last_tap}}, steps_);
    const double products =
        space_.elements() * static_cast<double>(part_rows_ * std::min(row_.output, longest_stretch));
    const int threads = sequence.target().is_gpu()
                            ? groups_for(space_, cuts, sequence.target())
                            : threads_for(products / sequence.target().lanes, sequence.thread_limit());
    sequence.launch(
        {"depthwise", threads, [&] {
           for_each_piece(space_.region(steps_), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
             for_each_block(Block(space_.rank(), groups), pick(piece, order),
                            [&](const Block& at) { view_of(parts, first_axes(space_.rank())).store(at, sums(at)); });
           });
         }});
    add_up_parts(sequence, parts, c_.result);
  }

 private:
  // The parts, and then the result's axes.
  enum Axis : uint8_t { part, groups, output, input, first_tap, middle_tap, last_tap };
  static constexpr int64_t longest_stretch = 512;

  /// A row of pixels, along the last tap's axis.
  static View row_of(const Placed& image, const Index& sample, const Index& channel, const Index& plane,
                     const Index& row) {
    const Dims strides = image.strides();
    return view_of(image, {no_axis, groups, no_axis, no_axis, no_axis, last_tap})
        .shifted((sample * strides[0] + channel * strides[2] + plane * strides[3] + row * strides[4]) *
                 size_of(image.tensor.type));
  }

  Tile sums(const Block& at) const {
    const Tile zero = Tile::constant(Type::f32, 0).broadcast(at.slice(last_tap, 0).layout());
    std::vector<Var> totals;
    while (std::ssize(totals) < taps_) totals.emplace_back(zero);
    const Index first_row = at[part].origin / stretches_ * part_rows_;
    loop(min(rows_ - first_row, part_rows_), [&](const Index& turn) {
      const auto& [deep, high, wide] = c_.slides;
      const Index y = (first_row + turn) % high.output;
      const Index z = (first_row + turn) / high.output % deep.output;
      const Index sample = (first_row + turn) / high.output / deep.output;
      const Index plane = z * deep.stride - deep.before + at[first_tap].origin * deep.dilation;
      const Index row = y * high.stride - high.before + at[middle_tap].origin * high.dilation;
      if_(plane >= 0 && plane < deep.input && row >= 0 && row < high.input, [&] {
        add_row(totals, row_of(image_, sample, at[input].origin, plane, row),
                row_of(outputs_, sample, at[output].origin, z, y), at);
      });
    });
    return concat(last_tap, std::vector<Tile>(totals.begin(), totals.end()));
  }

  void add_row(std::vector<Var>& totals, const View& image, const View& outputs, const Block& at) const {
    const Index shift = at[last_tap].origin * row_.dilation - row_.before;
    const auto add_pixel = [&](const Index& x) {
      const Tile gradient = outputs.load(at.with(last_tap, {.origin = x}));
      for (int tap = 0; tap < taps_; ++tap) {
        const Index position = x * row_.stride + shift + tap * row_.dilation;
        if (position.constant().value_or(0) < 0 || position.constant().value_or(0) >= row_.input) continue;
        totals[tap] = fma(image.load(at.with(last_tap, {.origin = position})), gradient, totals[tap]);
      }
    };
    if (taps_ == 1) {
      const Index start = at[part].origin % stretches_ * longest_stretch;
      const Index begin = max(ceil_div(max(0 - shift, 0), row_.stride), start);
      const Index end =
          min(ceil_div(max(row_.input - shift, 0), row_.stride), min(start + longest_stretch, row_.output));
      return loop(max(end - begin, 0), [&](const Index& turn) { add_pixel(begin + turn); });
    }
    for (int64_t x = 0; x < first_inside_; ++x) add_pixel(x);
    loop(end_inside_ - first_inside_, [&](const Index& turn) { add_pixel(first_inside_ + turn); });
    for (int64_t x = end_inside_; x < row_.output; ++x) add_pixel(x);
  }

  const Correlation& c_;
  Placed image_, outputs_;
  Slide row_;
  int64_t first_inside_, end_inside_;  // The outputs of a row whose taps are all inside the image.
  int taps_;                           // That a task takes: a whole row of them, or one.
  int64_t rows_, part_rows_, stretches_;
  Space space_;
  std::vector<int> steps_;
};

}  // namespace

void correlate_depthwise(Sequence& sequence, const Correlation& correlation) {
  DepthwiseCorrelation(sequence, correlation).add(sequence);
}

}  // namespace kiln::ops
