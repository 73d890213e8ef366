// Resampling. Positions are fractions of integers, so no size of image moves a sample to the wrong neighbour.
#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "kiln/pooling.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/padding.hpp"
#include "ops/families/spread.hpp"
#include "ops/families/stencil_schedule.hpp"
#include "ops/pooling/problem.hpp"
#include "tile/convert.hpp"
#include "tile/shuffles.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace ops::pooling;
using namespace tile;

constexpr std::string_view operation = "resampling";

/// Loads the source at the positions of a block of results, as it is traced.
struct Sampler {
  View src;
  bool is_linear;
  Type floats;

  /// `rest` counts units from the first. A sample that is an element itself is half of it twice, so that an infinite
  /// one is not multiplied by 0.
  Tile blend(const Tile& low, const Tile& high, const Tile& rest, const Scale& scale) const {
    const Tile share = select(rest == 0, Tile::constant(floats, 0.5), rest * (1 / static_cast<double>(scale.unit)));
    return fma(high, share, low * (1 - share));
  }

  Tile as_float(const Index& number, int64_t bound) const {
    const auto part = [&](const Index& small) { return convert_to(to_tile(small), floats); };
    return bound <= INT32_MAX ? part(number) : fma(part(number / (1 << 30)), 1 << 30, part(number % (1 << 30)));
  }

  /// Along an axis where a CPU's block has one position, and each lane of a GPU has its own.
  Tile by_address(std::span<const Scale> scales, const Block& at) const {
    const Scale& scale = scales.front();
    const Index output = at[scale.axis].origin + (target().is_gpu() ? at.lane_offset(scale.axis) : 0);
    Index place = output * scale.step + scale.first;
    if (is_linear) place = min(max(place, 0), (scale.input - 1) * scale.unit);
    const auto element = [&](const Index& position) {
      Range range = at[scale.axis];
      range.origin = position;
      range.dilation = 0;
      return sample(scales.subspan(1), at.with(scale.axis, range));
    };
    Tile low = element(place / scale.unit);
    if (!is_linear) return low;
    const Index rest = place % scale.unit;
    return blend(low, element(place / scale.unit + min(rest, 1)), as_float(rest, scale.unit), scale);
  }

  /// Along a CPU's lanes, which pick their elements from a few vectors.
  Tile by_lookup(std::span<const Scale> scales, const Block& at) const {
    const Scale& scale = scales.front();
    const int lanes = target().lanes;
    const auto unit = static_cast<double>(scale.unit);
    const Index place = at[scale.axis].origin * scale.step + scale.first + scale.unit;  // One on, so not negative.
    const Index nearest = place / scale.unit - 1;
    const int64_t span = scale.span(lanes);
    const Index origin = span == scale.input ? 0 : min(max(nearest, 0), scale.input - span);
    const Block row = at.with(scale.axis, Range::whole(origin, static_cast<int>(span)));
    const Tile elements = sample(scales.subspan(1), row).broadcast(row.layout());

    // A quotient in floats is the right one, or one too many.
    const Tile units = to_tile(place % scale.unit) + lane_numbers() * static_cast<double>(scale.step);
    const Tile guess = to_int(to_float(units) * (1 / unit));
    const Tile left = units - guess * unit;
    const Tile position = guess + (left >> 31) + to_tile(nearest - origin);
    const auto pick = [&](const Tile& which) {
      const auto from = [&](int reg) {
        return for_each_register({.op = ir::Op::lookup, .type = elements.type()},
                                 {elements.slice(scale.axis, reg), which});
      };
      Tile picked = from(0);
      for (int reg = 1; reg < row.registers(scale.axis); ++reg) picked = select(which < reg * lanes, picked, from(reg));
      return picked;
    };
    if (!is_linear) return pick(position);
    const Tile last = to_tile(min(scale.input - 1 - origin, span));
    const Tile rest = select(position >= 0 && position < last, left + ((left >> 31) & unit), 0);
    const Tile low = clamp(position, 0, last);
    return blend(pick(low), pick(low + min(rest, 1)), to_float(rest), scale);
  }

  Tile sample(std::span<const Scale> scales, const Block& at) const {
    if (scales.empty()) return is_linear ? convert_to(src.load(at), floats) : src.load(at);
    return !target().is_gpu() && scales.front().axis == at.lane_axis() ? by_lookup(scales, at) : by_address(scales, at);
  }
};

struct Schedule {
  TileLayout spread;
  std::vector<int> steps, order;
  std::vector<Cut> cuts;
  int threads = 1;
};

/// `by_lookup` says whether lanes can lie along an axis that is scaled.
Schedule schedule_for_cpu(const Space& space, std::span<const Scale> scales, bool by_lookup, int threads,
                          const Target& target) {
  Schedule s{.steps = std::vector<int>(space.rank(), 1), .order = loop_order(space), .threads = threads};
  std::vector<int> axes = space.axes_by_stride(slot::dst);
  std::erase_if(axes, [&](int axis) { return space[axis].padded == 1; });
  const bool has_short_rows =
      axes.empty() || (4 * space.length(axes.back()) <= target.lanes && space.extent(channel_axis) >= target.lanes);
  int lanes = has_short_rows ? channel_axis : axes.back();
  const auto scale = std::ranges::find(scales, lanes, &Scale::axis);
  const bool looks_up = scale != scales.end() && by_lookup && scale->suits_lanes(target.lanes);
  if (scale != scales.end() && !looks_up) lanes = channel_axis;
  s.spread = TileLayout().with_lanes(lanes, target.lanes);
  // A few registers share the work of finding their positions.
  s.steps[lanes] = looks_up ? target.lanes : units_of(space, lanes, target.lanes, 4);
  if (looks_up) {
    const int64_t vectors = ceil_div(scale->span(target.lanes), target.lanes);
    s.steps[channel_axis] = units_of(space, channel_axis, 1, at_most(4, target.vector_registers / 4 / vectors));
  }
  // Stores of a vector to several blocks would go lane by lane.
  const std::vector<Space::Digit> digits = space.digits(slot::dst, lanes);
  if (digits.size() > 1 && digits[0].extent < target.lanes && !looks_up)
    s.steps[lanes] = static_cast<int>(digits[0].extent);
  s.cuts = share_out(space, s.order, std::vector<int64_t>(s.steps.begin(), s.steps.end()), threads).cuts;
  return s;
}

Schedule schedule_for_gpu(const Space& space, std::span<const Scale> scales, const Target& target) {
  const auto is_scaled = [&](int axis) { return std::ranges::count(scales, axis, &Scale::axis) > 0; };
  Schedule s{.spread = spread_over_image(space, is_scaled, no_axis, target), .order = loop_order(space)};
  for (int axis = 0; axis < space.rank(); ++axis) s.steps.push_back(s.spread.unit(axis));
  // A lane with no run takes a few channels, so that it has several loads in flight.
  if (s.spread.registers() == 1) s.steps[channel_axis] = units_of(space, channel_axis, s.steps[channel_axis], 4);
  s.cuts = cut_into_blocks(s.order, s.steps);
  s.threads = groups_for(space, s.cuts, target);
  return s;
}

void add_kernel(Plan::State& plan, const Problem& problem, std::vector<Scale> scales, bool is_linear, double cycles,
                const Target& target) {
  const bool leaves_padding =
      target.is_gpu() || is_best_cleared_first(plan.tensor(Role::dst).value(), problem.post_ops);
  Space space = leaves_padding ? problem.without_padding(plan, target) : problem.space;
  const DataType type = space.type(slot::src);
  const bool only_moves = !is_linear && problem.post_ops.empty() && type == space.type(slot::dst);
  // A GPU's words would have to be aligned, and its lanes move whole runs anyway.
  if (!target.is_gpu() && only_moves && size_in_bits(type) >= 8 && size_in_bits(type) < 32 &&
      space.extent(channel_axis) > 1 && space.axes_by_stride(slot::dst).back() == channel_axis)
    space.join_into_words();
  const bool is_wide = is_linear ? problem.floats() == Type::f64 : ir::is_wide(register_type(type));
  const int threads =
      space.is_known() ? threads_for(space.elements() * cycles, problem.thread_limit) : problem.thread_limit;
  const Schedule s = target.is_gpu() ? schedule_for_gpu(space, scales, target)
                                     : schedule_for_cpu(space, scales, !is_wide, threads, target);
  // Lookups come last, once whole rows have been blended.
  std::ranges::stable_partition(scales, [&](const Scale& scale) { return scale.axis == s.spread.lane_axis(); });

  const auto program = [&] {
    const auto view = [&](int slot) { return only_moves ? space.view(slot).bits() : space.view(slot); };
    const Sampler sampler{view(slot::src), is_linear, problem.floats()};
    const auto write = [&](const Block& at) {
      view(slot::dst).store(at, map(sampler.sample(scales, at), at, [&](const Tile& value, const Block& part) {
                              return apply_post_ops(problem.post_ops, space, value, part);
                            }));
    };
    for_each_piece(space.region(s.steps), s.cuts, static_cast<int>(s.cuts.size()), [&](const Region& piece) {
      const Block origin(space.rank(), s.spread);
      target.is_gpu() ? write(masked_block(origin, piece)) : for_each_block(origin, pick(piece, s.order), write);
    });
  };
  plan.launches.push_back(make_launch(plan, target, {"resampling", s.threads, program}));
}

}  // namespace

std::vector<Candidate> ranked(const Resampling& resampling, const Device& device, const PlanOptions& options) {
  const Tensor& src = resampling.src;
  const Tensor& dst = resampling.dst;
  if (resampling.algorithm > Resampling::Algorithm::linear) {
    reject("{}: algorithm is {}; it must be one of Resampling::Algorithm", operation,
           static_cast<int>(resampling.algorithm));
  }
  check_image(operation, "src", src);
  check_image(operation, "dst", dst);
  if (dst.rank() != src.rank() || dst.dims[0] != src.dims[0] || dst.dims[1] != src.dims[1]) {
    reject("{}: src is {} but dst is {}; they need the same rank, batch and channels", operation, to_string(src.dims),
           to_string(dst.dims));
  }
  check_no_self_overlap(operation, "dst", dst);

  const bool is_linear = resampling.algorithm == Resampling::Algorithm::linear;
  std::vector<Scale> scales;
  for (int dim = channel_axis + 1; dim < src.rank(); ++dim) {
    const int64_t from = src.dims[dim];
    const int64_t to = dst.dims[dim];
    if (from == to || std::ranges::count(dst.dims, 0) > 0) continue;
    if (from == 0) {
      reject("{}: src is {} but dst is {}; an empty axis has nothing to sample", operation, to_string(src.dims),
             to_string(dst.dims));
    }
    if (from / std::gcd(from, to) > (int64_t{1} << 60) / to) {
      fail(Error::Kind::unimplemented, "{}: an axis goes from {} to {}; their least common multiple is above 2^60",
           operation, from, to);
    }
    scales.emplace_back(dim, from, to, is_linear);
  }
  const double cycles = is_linear ? 0.25 * static_cast<double>(1 + scales.size()) : 0.25;
  return rank(Problem(operation, src, dst, resampling.post_ops, device, options), "sample", cycles,
              [=](Plan::State& plan, const Problem& problem, const Target& target) {
                add_kernel(plan, problem, scales, is_linear, cycles, target);
              });
}

}  // namespace kiln
