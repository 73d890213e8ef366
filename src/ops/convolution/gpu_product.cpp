#include "ops/convolution/gpu_product.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/arithmetic.hpp"
#include "tile/tensor_cores.hpp"

namespace kiln::ops::convolution {
namespace {

using namespace tile;

/// The number whose product with `a` is 1 more than a multiple of `b`. Those two have no common factor.
int64_t inverse_of(int64_t a, int64_t b) {
  const int64_t rest = a % b;
  return rest == 0 ? 0 : modulo((1 - inverse_of(b, rest) * b) / rest, b);
}

/// The same number, with its terms summed once rather than into each address. It is still seen to be aligned.
Index as_one_term(const Index& index) {
  int64_t factor = 16;
  while (!(index - index.form().constant).is_multiple_of(factor)) factor /= 2;
  ir::Affine form{.terms = index.form().terms};
  for (ir::Affine::Term& term : form.terms) term.coefficient /= factor;
  return Index::of(Index(std::move(form), index.scope()).value()) * factor + index.form().constant;
}

/// The first position that this lane has along the axis.
Index own_origin(const Block& at, int axis) { return at[axis].origin + at.lane_offset(axis); }

/// What `element` gives for each position that the block has along the axis.
Tile tabulate(const Block& at, int axis, const std::function<Tile(const Index&)>& element) {
  const TileLayout layout = at.positions(axis).layout();
  std::vector<ir::Id> values(layout.registers());
  for (int reg = 0; reg < layout.registers(); ++reg)
    values[reg] = element(own_origin(at, axis) + layout.first_position(reg, axis)).values()[0];
  return {layout, std::move(values)};
}

}  // namespace

// Transposed, it is a convolution by the reversed taps, of a source with gaps between its inputs.
Walk::Walk(const Slide& slide, bool transposed)
    : whole(slide),
      outputs(slide.output),
      taps(slide.taps),
      stride(slide.stride),
      dilation(slide.dilation),
      first(-slide.before),
      reach(slide.span() - 1),
      transposed_(transposed) {
  if (!transposed) return;
  const int64_t common = std::gcd(slide.stride, slide.dilation);
  period_ = slide.stride / common;
  phases = std::min(slide.stride, slide.output);
  outputs = ceil_div(slide.output, slide.stride);
  taps = ceil_div(slide.taps, period_);
  stride = 1;
  dilation = slide.dilation / common;
  tap_step = -period_;
  first = -floor_div(slide.span() - 1 - slide.before, slide.stride);
  reach = floor_div(phases - 1 + slide.before, slide.stride) - first;
}

Walk::Phase Walk::phase(const Index& which) const {
  if (!transposed_) return {taps, first, 0};
  // From where the reversed window starts to the first input.
  const int64_t padding = whole.span() - 1 - whole.before;
  const Index gap = (modulo(padding, whole.stride) + whole.stride - which) % whole.stride;
  const int64_t common = whole.stride / period_;
  const Index skipped = gap / common * inverse_of(dilation, period_) % period_;
  const Index count = whole.taps % period_ == 0 ? Index(taps) : (whole.taps + period_ - 1 - skipped) / period_;
  return {select(gap % common == 0, count, 0),
          first + (which + skipped * whole.dilation - padding - first * whole.stride) / whole.stride,
          whole.taps - 1 - skipped};
}

std::vector<Walk> walks_of(const Problem& problem) {
  std::vector<Walk> walks;
  walks.reserve(problem.slides.size());
  for (const Slide& slide : problem.slides) walks.emplace_back(slide, problem.convolution.transposed);
  return walks;
}

std::optional<Size> joint_stride(const Space& space, int slot, std::span<const int> axes) {
  std::optional<Size> stride;
  Size length = 1;
  for (const int axis : std::views::reverse(axes)) {
    if (space[axis].extent == 1) continue;
    const std::vector<Space::Digit> digits = space.digits(slot, axis);
    const Size own = digits.empty() ? 0 : digits[0].stride;
    if (!stride) stride = own;
    if (digits.size() > 1 || space.course(slot, axis) != nullptr || own != *stride * length) return std::nullopt;
    length = length * space[axis].extent;
  }
  return stride.value_or(0);
}

Tile gather_rows(const Block& at, const std::function<Tile(const Block&)>& gather) {
  std::vector<Tile> pieces;
  for (int reg = 0; reg < at.registers(GpuProduct::rows); ++reg) {
    const Block row = at.slice(GpuProduct::rows, reg);
    pieces.push_back(gather(row).broadcast(row.layout()));
  }
  return concat(GpuProduct::rows, pieces);
}

GpuProduct::GpuProduct(const Problem& problem, Space whole, Form form)
    : problem_(problem), whole_(std::move(whole)), walks_(walks_of(problem)), form_(form) {
  Size pixels = whole_[axis::batch].extent;
  int64_t taps = 1;
  int64_t all_phases = 1;
  for (Walk& walk : walks_) {
    if (form == Form::patches) walk.outputs = round_up(walk.outputs, patch_side);
    pixels = pixels * walk.outputs;
    taps *= walk.taps;
    all_phases *= walk.phases;
  }
  space_.add_axis(pixels, false, 'm');
  space_.add_axis(problem.groups);
  space_.add_axis(problem.outputs, false, 'n');
  space_.add_axis(problem.inputs * (form == Form::all_taps ? taps : 1), true, 'k');
  space_.add_axis(all_phases);
  if (const std::optional<int64_t> batch = whole_[axis::batch].assumed)
    space_ = space_.assuming(rows, *batch * pixels.product().value().factor);
  for (const Space::Operand& operand : whole_.operands()) add_operand(operand);
}

void GpuProduct::add_operand(Space::Operand operand) {
  operand.courses.clear();
  std::erase_if(operand.digits, [](const Space::Digit& digit) { return digit.axis == rows || digit.axis > depth; });
  const auto walk_depth = [&](const Size& stride) {
    std::erase_if(operand.digits, [](const Space::Digit& digit) { return digit.axis == depth; });
    operand.digits.push_back({depth, 0, stride});
  };
  if (operand.slot == slot::src) {
    // With a digit along an axis, even one of no stride, loads stop at its end.
    operand.digits = {{rows, 0, 0}};
    operand.ties.clear();
    walk_depth(1);
  } else if (operand.slot == slot::weights) {
    if (form_ == Form::all_taps) walk_depth(weights_stride().value_or(1));
  } else {
    follow_rows(operand);
    if (!whole_.digits(operand.slot, depth).empty()) {
      walk_depth(1);
      follow_depth(operand);
    }
  }
  space_.add(std::move(operand));
}

void GpuProduct::follow_rows(Space::Operand& operand) const {
  std::vector<int> axes{axis::batch};
  for (int which = 0; which < problem_.spatial_axes(); ++which) axes.push_back(Problem::output_axis(which));
  const std::optional<Size> stride = joint_stride(whole_, operand.slot, axes);
  if (stride == 0 && operand.slot != slot::dst) return;
  operand.digits.push_back({rows, 0, stride.value_or(1)});
  const int64_t all_phases = space_.extent(phases);
  if (stride && all_phases == 1 && form_ != Form::patches) return;

  // A course has one position, so a tie puts the phase into that.
  if (all_phases > 1) operand.ties.push_back({rows, all_phases, phases, 1});
  const auto elements_to = [this, all_phases, slot = operand.slot](const Index& position) {
    const View view = whole_.view(slot);
    const Pixel pixel = result_at(position / all_phases, position % all_phases);
    Index elements = view.elements_to(axis::batch, pixel.image);
    for (int which = 0; which < problem_.spatial_axes(); ++which) {
      // A row past the end of its phase is not stored, but post-ops load for it.
      const Index& output = pixel.output[which];
      const Walk& walk = walks_[which];
      elements +=
          view.elements_to(Problem::output_axis(which), walk.is_ragged() ? min(output, walk.whole.output - 1) : output);
    }
    return elements;
  };
  operand.courses.push_back({rows, elements_to});
}

/// For scales and zero points, which are the same for every tap.
void GpuProduct::follow_depth(Space::Operand& operand) const {
  const int64_t length = space_.extent(depth);
  const auto tie = std::ranges::find(operand.ties, depth, &Tie::axis);
  const bool is_tied = tie != operand.ties.end();
  if (is_tied) tie->factor = length;
  const auto elements_to = [this, length, is_tied, slot = operand.slot](const Index& position) {
    const Index group = is_tied ? position / length : 0;
    return whole_.view(slot).elements_to(depth, group * problem_.inputs + position % problem_.inputs);
  };
  operand.courses.push_back({depth, elements_to});
}

std::optional<Size> GpuProduct::weights_stride() const {
  std::vector<int> axes(walks_.size());
  std::iota(axes.begin(), axes.end(), problem_.tap_axis(0));
  axes.push_back(axis::input_channel);
  if (problem_.convolution.transposed && problem_.taps() > 1) return std::nullopt;
  return joint_stride(whole_, slot::weights, axes);
}

std::array<Grain, 2> GpuProduct::grains(const GpuArithmetic& arithmetic) const {
  // Each row that a lane fetches takes registers, and each tap a division. So it gets a run of the depth even where
  // that is not one access; and where the channels are too few to share a tap, only a short one.
  const int least_run = arithmetic.tensor_cores != nullptr ? fragment_depth(*arithmetic.tensor_cores) / 8 : 2;
  const Grain own = grain_of(whole_, slot::src);
  const bool along_depth = own.along_depth || problem_.inputs % 4 != 0;
  const Grain src{along_depth, along_depth ? std::max(least_run, own.along_depth ? own.run : 1) : 1};
  return {src, grain_of(weights_stride() ? space_ : whole_, slot::weights)};
}

GpuProduct::Pixel GpuProduct::pixel_at(const Index& row) const {
  Pixel pixel{row};
  const auto take = [&](int64_t count) { return std::exchange(pixel.image, pixel.image / count) % count; };
  const int side = form_ == Form::patches ? patch_side : 1;
  for (size_t which = walks_.size(); which-- > 0;) pixel.output[which] = take(side);
  for (size_t which = walks_.size(); which-- > 0;) pixel.output[which] += take(walks_[which].outputs / side) * side;
  return pixel;
}

std::array<Index, 3> GpuProduct::split_phase(Index phase) const {
  std::array<Index, 3> parts;
  for (size_t which = walks_.size(); which-- > 0;) {
    parts[which] = phase % walks_[which].phases;
    phase = phase / walks_[which].phases;
  }
  return parts;
}

GpuProduct::Pixel GpuProduct::result_at(const Index& row, const Index& phase) const {
  Pixel pixel = pixel_at(row);
  const std::array<Index, 3> parts = split_phase(phase);
  for (size_t which = 0; which < walks_.size(); ++which)
    pixel.output[which] = pixel.output[which] * walks_[which].phases + parts[which];
  return pixel;
}

std::vector<Walk::Phase> GpuProduct::phases_at(const Block& at) const {
  const std::array<Index, 3> parts = split_phase(at[phases].origin);
  std::vector<Walk::Phase> own;
  own.reserve(walks_.size());
  for (size_t which = 0; which < walks_.size(); ++which) own.push_back(walks_[which].phase(parts[which]));
  return own;
}

Index GpuProduct::taps_at(const Block& at) const {
  Index taps = 1;
  for (const Walk::Phase& phase : phases_at(at)) taps = taps * phase.taps;
  return taps;
}

GpuProduct::Term GpuProduct::term_at(const Block& at, std::span<const Walk::Phase> own, const Index& position) const {
  const int64_t channels = std::max<int64_t>(problem_.inputs, 1);
  // If the whole block lies in one tap, one division serves it.
  const Index divided = channels % at[depth].size == 0 ? at[depth].origin : position;
  Term term{divided % channels + position - divided};
  Index rest = divided / channels;
  for (size_t which = walks_.size() - 1; which > 0; --which) {
    // A phase that has any taps has the most or one fewer, and constant divisors are far cheaper.
    const int64_t most = walks_[which].taps;
    const Index next = select(own[which].taps == most, rest / most, rest / std::max<int64_t>(most - 1, 1));
    if (most > 1) term.tap[which] = rest - next * own[which].taps;
    rest = next;
  }
  if (walks_[0].taps > 1) term.tap[0] = rest;
  return term;
}

Tile GpuProduct::taps_inside(const Block& at) const {
  const std::vector<Walk::Phase> own = phases_at(at);
  const Pixel pixel = pixel_at(own_origin(at, rows));
  // The taps from the first of each pair, up to the second. They have 32 bits, and do not change along the depth.
  std::vector<std::pair<Tile, Tile>> bounds;
  for (size_t which = 0; which < walks_.size(); ++which) {
    const Walk& walk = walks_[which];
    const Index start = own[which].start + pixel.output[which] * walk.stride;
    const auto taps_before = [&](int64_t position) {
      return to_tile(ceil_div(max(0, min(position - start, walk.taps * walk.dilation)), walk.dilation));
    };
    bounds.emplace_back(taps_before(0), taps_before(walk.whole.input));
  }
  return tabulate(at, depth, [&](const Index& position) {
    const Term term = term_at(at, own, position);
    Tile mask = Tile::constant(Type::mask, 1);
    for (size_t which = 0; which < walks_.size(); ++which) {
      const Walk& walk = walks_[which];
      if (walk.first < 0) mask = mask & (to_tile(term.tap[which]) >= bounds[which].first);
      if (walk.first + (walk.outputs - 1) * walk.stride + walk.reach >= walk.whole.input)
        mask = mask & (to_tile(term.tap[which]) < bounds[which].second);
    }
    return mask;
  });
}

/// For a block with one register along the rows. Each lane has its own addresses, so a course can depend on its row.
View GpuProduct::src_view(const Block& at) const {
  const Index& group = at[axis::group].origin;
  const Index first_channel = whole_.operand(slot::src).ties.empty() ? 0 : group * problem_.inputs;
  const auto elements_to = [=, this, own = phases_at(at), pixel = pixel_at(own_origin(at, rows)),
                            view = whole_.view(slot::src)](const Index& position) {
    const Term term = term_at(at, own, position);
    Index of_row = view.elements_to(axis::batch, pixel.image) + view.elements_to(axis::group, group);
    Index of_term = view.elements_to(axis::input_channel, first_channel + term.channel);
    for (int which = 0; which < problem_.spatial_axes(); ++which) {
      const int axis = Problem::output_axis(which);
      const Index start = own[which].start + pixel.output[which] * walks_[which].stride;
      const Index tap = term.tap[which] * walks_[which].dilation;
      const bool is_blocked = whole_.digits(slot::src, axis).size() > 1;
      of_row += view.elements_to(axis, is_blocked ? start + tap : start);
      if (!is_blocked) of_term += view.elements_to(axis, tap);
    }
    return of_row + as_one_term(of_term);
  };
  return space_.view(slot::src).following({depth, elements_to}).only_where(taps_inside(at));
}

View GpuProduct::weights_view(const Block& at) const {
  if (weights_stride()) return space_.view(slot::weights);
  const auto elements_to = [=, this, own = phases_at(at), view = whole_.view(slot::weights)](const Index& position) {
    const Term term = term_at(at, own, position);
    Index elements = view.elements_to(axis::input_channel, term.channel);
    for (int which = 0; which < problem_.spatial_axes(); ++which) {
      elements +=
          view.elements_to(problem_.tap_axis(which), own[which].first_tap + term.tap[which] * walks_[which].tap_step);
    }
    return elements;
  };
  return space_.view(slot::weights).following({depth, elements_to});
}

View GpuProduct::dst_view(const Block& at) const {
  if (std::ranges::none_of(walks_, &Walk::is_ragged)) return space_.view(slot::dst);
  return space_.view(slot::dst).only_where(tabulate(at, rows, [&](const Index& row) {
    const Pixel pixel = result_at(row, at[phases].origin);
    Tile mask = Tile::constant(Type::mask, 1);
    for (size_t which = 0; which < walks_.size(); ++which) {
      if (walks_[which].is_ragged())
        mask = mask & (to_tile(max(pixel.output[which] - walks_[which].whole.output, -1)) < 0);
    }
    return mask;
  }));
}

GpuAccess GpuProduct::access(Finish finish) const {
  const auto load = [this](const GpuFeed& feed, const Block& at) {
    if (feed.slot() == slot::weights) return feed.load(weights_view(at), at);
    return gather_rows(at, [&](const Block& row) { return feed.load(src_view(row), row); });
  };
  return {[this](const Block& at) { return taps_at(at) * problem_.inputs; }, load, std::move(finish),
          [this](const Block& at) { return dst_view(at); }};
}

}  // namespace kiln::ops::convolution
