// A convolution whose groups have few channels is a stencil. Its lanes lie along the channels of many groups, or along
// a row, where a contraction would leave most of them empty.

#include <algorithm>
#include <optional>

#include "ops/convolution/problem.hpp"
#include "ops/families/multiplicand.hpp"
#include "ops/families/stencil.hpp"
#include "tile/convert.hpp"
#include "tile/dot.hpp"
#include "tile/shuffles.hpp"

namespace kiln::ops::convolution {
namespace {

using namespace tile;

constexpr int64_t most_channels = 8;  // Of a group.
/// A byte less a zero point that is no larger than this fits in 16 bits.
constexpr int largest_zero_point = 1 << 14;

/// The problem's space, in which `axis::group` runs over all the destination's channels. If a group has several, they
/// have lost their own axis.
std::optional<Space> with_all_channels(const Problem& problem) {
  Space space = problem.space(no_axis);
  // A lone group has no stride until it is given one.
  if (problem.groups == 1 && problem.outputs > 1)
    space.tie(slot::dst, {axis::output_channel, 1, axis::group, problem.outputs});
  if (space.has_ties()) return std::nullopt;
  if (problem.outputs > 1 && !space.fuse(axis::group, axis::output_channel)) return std::nullopt;
  return space;
}

/// Whether neither the outputs nor the inputs would fill a contraction's lanes, so that a row of pixels should have
/// them. A contraction takes narrow integers several at a time.
bool has_few_outputs(const Problem& problem, const Target& target) {
  const Slide& row = problem.slides.back();
  const bool is_narrow = is_integer(problem.convolution.src.type);
  const int64_t most_inputs = is_narrow ? 4 : target.lanes - 1;
  const int64_t most_outputs =
      problem.inputs > most_inputs ? 0 : target.lanes / (problem.inputs <= most_channels ? 4 : 8);
  return !target.is_gpu() && problem.outputs <= most_outputs && problem.taps() > 1 && row.output >= target.lanes &&
         row.stride <= (problem.convolution.transposed ? 1 : 2);
}

std::string why_not_depthwise(const Problem& problem, const Target& target) {
  if (problem.inputs == 0 || problem.outputs == 0) return "there are no channels";
  const bool is_thin = has_few_outputs(problem, target);
  if (!is_thin && problem.groups == 1 && problem.inputs * problem.outputs > 1) return "there is one group";
  if (!is_thin && std::max(problem.inputs, problem.outputs) > most_channels)
    return fmt::format("a group has more than {} channels", most_channels);
  if (problem.taps() > most_weights / problem.inputs)
    return fmt::format("a result has more than {} weights", most_weights);
  Problem plain = problem;
  plain.convolution.weights.layout = {};
  const std::optional<Space> space = with_all_channels(plain);
  if (!space) return "the groups cut a tensor's blocks";
  if (target.is_gpu() || problem.inputs == 1 || is_thin) return "";
  // A group's results each stage its inputs again, unless they are lanes of one vector.
  const int most_inputs = space->is_contiguous(slot::src, space->axis_named('k')) ? 4 : 2;
  return problem.inputs > most_inputs || problem.taps() == 1 ? "a contraction is faster for such groups" : "";
}

/// The channels are fastest.
Layout layout_for_depthwise(const Problem& problem, const Target& /*target*/) {
  std::vector<int> order = first_axes(problem.convolution.weights.rank());
  std::ranges::rotate(order, order.begin() + (problem.names_groups() ? 2 : 1));
  return Layout::blocked(order);
}

/// A deconvolution is a convolution, with its taps reversed, of a source that has gaps between its elements.
Window window_of(const Slide& slide, bool transposed, int tap_axis) {
  Window window{slide, 1, tap_axis};
  if (!transposed) return window;
  window.spacing = std::exchange(window.stride, 1);
  window.before = slide.span() - 1 - slide.before;
  return window;
}

void choose_dot(Stencil& stencil, const Target& target) {
  const Space& space = stencil.space;
  const Multiplicand src(space, slot::src);
  const Multiplicand weights(space, slot::weights);
  const auto is_narrow = [&](int slot) { return !space.has(slot) || size_in_bits(space.type(slot)) <= 8; };
  if (stencil.type != Type::s32 || target.is_gpu() || !is_narrow(slot::src) || !is_narrow(slot::weights) ||
      !is_narrow(slot::weights_zero_points))
    return;
  if (src.is_plain() && weights.is_plain()) stencil.dot = find_dot(target, src.type(), weights.type());
  if (stencil.dot != nullptr) return;
  const bool is_unsure = !is_narrow(slot::src_zero_points);
  if (is_unsure && !space.operand(slot::src_zero_points).digits.empty()) return;
  stencil.dot = find_dot(target, s16, s16);
  if (stencil.dot == nullptr || !is_unsure) return;
  stencil.dot_suffices = [&space, src] {
    const Index zero_point = to_index(src.zero_points(Block(space.rank(), no_axis)));
    return zero_point >= -largest_zero_point && zero_point <= largest_zero_point;
  };
}

/// Where each vector of results reads only its own channels of the source, lanes pick their inputs from one load.
void load_whole_groups(Stencil& stencil, const Problem& problem, const Target& target) {
  const Space& space = stencil.space;
  const int inputs = space.axis_named('k');
  const int64_t count = problem.inputs;
  if (count == 1 || problem.groups == 1 || count != problem.outputs || target.lanes % count != 0 ||
      !space.is_contiguous(slot::src, inputs) || !problem.convolution.src.layout.blocks().empty() ||
      ir::is_wide(register_type(space.type(slot::src))))
    return;
  stencil.load_channels = [&space, inputs, count](const Block& at) {
    std::vector<Digit> digits;
    for (const Space::Digit& digit : space.operand(slot::src).digits) {
      if (digit.axis != inputs) digits.push_back({digit.axis, digit.extent, digit.stride.index()});
    }
    const Tile all = View(space.view(slot::src).address(), space.type(slot::src), std::move(digits)).load(at);
    const Tile own = (lane_numbers() & static_cast<double>(-count)) + to_tile(at[inputs].origin);
    return for_each_register({.op = ir::Op::lookup, .type = all.type()}, {all, own});
  };
}

void add_depthwise(Plan::State& plan, const Problem& problem, const Target& target) {
  const Convolution& c = problem.convolution;
  Stencil stencil(with_all_channels(problem).value(), axis::group);
  Space& space = stencil.space;
  const int inputs = space.axis_named('k');
  const int lost = axis::input_channel - inputs;
  stencil.add_window(inputs, {{.input = problem.inputs, .taps = problem.inputs}, 1, inputs});
  for (int which = 0; which < problem.spatial_axes(); ++which) {
    const Slide& slide = problem.slides[which];
    const int taps = problem.tap_axis(which) - lost;
    stencil.add_window(Problem::output_axis(which) - lost, window_of(slide, c.transposed, taps));
    if (c.transposed) space.redirect(slot::weights, taps, [last = slide.taps - 1](const Index& t) { return last - t; });
  }
  // With one input to a group, every scale can wait for the sums.
  for (const int slot : {slot::src_scales, slot::weights_scales, slot::src_zero_points}) {
    if (problem.inputs == 1 && space.has(slot)) space.set_stride(slot, inputs, 0);
  }

  const Multiplicand src(space, slot::src);
  const Multiplicand weights(space, slot::weights);
  const Type type = stencil.type = sum_type(space, c.numerics.accumulation);
  stencil.term = [&](const Tile& elements, const Block& at) { return src.dequantize(elements, at, type); };
  stencil.term_is_element = src.is_plain();
  stencil.weights = [&](const Block& at) { return weights.load(at, type); };
  stencil.finish = finish_of(space, c.post_ops);
  choose_dot(stencil, target);
  load_whole_groups(stencil, problem, target);
  add_stencil(plan, "depthwise", stencil, target, problem.thread_limit);
}

}  // namespace

const Kernel depthwise{"depthwise", why_not_depthwise, layout_for_depthwise, add_depthwise};

}  // namespace kiln::ops::convolution
