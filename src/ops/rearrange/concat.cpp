// A concatenation copies each source to its own stretch of the destination. Where those stretches are short and recur,
// that would leave vectors and cache lines part empty; so then it weaves the sources together in one pass.
#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "core/tensor_size.hpp"
#include "kiln/rearrange.hpp"
#include "ops/common/candidates.hpp"
#include "ops/elementwise/numbers.hpp"
#include "ops/families/map_plan.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;

constexpr std::string_view concat_operation = "concat";

int check_concat(const Concat& concat) {
  check_sources(concat_operation, concat.sources, concat.scales);
  check_tensor(concat_operation, "dst", concat.dst);
  const int axis = check_axis(concat_operation, concat.axis, "dst", concat.dst);
  const Dims& whole = concat.dst.dims;
  if (concat.dst.has_run_time_dims() || std::ranges::any_of(concat.sources, &Tensor::has_run_time_dims))
    fail(Error::Kind::unimplemented, "concat: a tensor has run-time dimensions; they must all be known");
  __int128 total = 0;
  for (size_t which = 0; which < concat.sources.size(); ++which) {
    Dims dims = concat.sources[which].dims;
    if (dims.size() == whole.size()) total += std::exchange(dims[axis], whole[axis]);
    if (dims == whole) continue;
    reject("concat: sources[{}] is {} but dst is {}; they may differ only along axis {}", which,
           to_string(concat.sources[which].dims), to_string(whole), concat.axis);
  }
  if (total != whole[axis])
    reject("concat: dst is {}, but along axis {} the sources add up to {}", to_string(whole), concat.axis, total);
  return axis;
}

/// A source that is not empty, and where it goes along the axis.
struct Stretch {
  int slot;
  Tensor tensor;
  float scale;
  int64_t begin, end;
};

std::vector<Stretch> stretches_of(const Concat& concat, int axis) {
  std::vector<Stretch> stretches;
  for (int which = 0; which < std::ssize(concat.sources); ++which) {
    const Tensor& source = concat.sources[which];
    const int64_t begin = stretches.empty() ? 0 : stretches.back().end;
    const float scale = concat.scales.empty() ? 1 : concat.scales[which];
    if (source.elements() > 0)
      stretches.push_back({slot::first_source + which, source, scale, begin, begin + source.dims[axis]});
  }
  return stretches;
}

/// The mask of the positions at which the view's offset is below `bound`. Wherever offsets are constants, so is it.
Tile lies_below(const View& view, const Block& at, int64_t bound) {
  const TileLayout layout = at.layout();
  const int lanes = target().is_gpu() ? 1 : std::min(target().lanes, at[at.lane_axis()].size);
  std::vector<ir::Id> masks;
  for (int reg = 0; reg < layout.registers(); ++reg) {
    const auto is_below = [&](int lane) {
      Index offset = 0;
      for (int axis = 0; axis < at.axes(); ++axis) {
        const Index within = target().is_gpu() ? at.lane_offset(axis) : Index(axis == at.lane_axis() ? lane : 0);
        offset += view.elements_to(axis, at[axis].position(within + layout.first_position(reg, axis)));
      }
      return to_tile(offset) < static_cast<double>(bound);
    };
    Tile mask = is_below(lanes - 1);
    for (int lane = lanes - 2; lane >= 0; --lane) {
      const Tile so_far({}, {first_lanes(lane + 1)});
      mask = (so_far && is_below(lane)) || (!so_far && mask);
    }
    masks.push_back(mask.values()[0]);
  }
  return {layout, std::move(masks)};
}

/// Where each element's position along the axis is kept, as the offsets of a tensor that is never read.
constexpr int position_slot = slot::condition;

/// The part for some stretches that follow each other, which are in the space already.
MapPart part_for(const MapProblem& problem, Space space, std::span<const Stretch> some) {
  const DataType type = some[0].tensor.type;
  const bool is_scaled = std::ranges::any_of(some, [](const Stretch& each) { return each.scale != 1; });
  const bool is_whole = std::ranges::all_of(some, is_small_integer, &Stretch::scale);
  const Numbers numbers(std::array{type}, result_type(space.type(slot::dst), problem.post_ops), is_whole);
  const auto element = [=, stretches = std::vector(some.begin(), some.end())](const Elements& x) {
    const auto scaled = [&](const Stretch& each) {
      return is_scaled ? numbers.polynomial([&](const Numbers::Convert& as) { return as(x[each.slot]) * each.scale; })
                       : x[each.slot];
    };
    Tile value = scaled(stretches[0]);
    for (const Stretch& each : std::span(stretches).subspan(1))
      value = select(lies_below(x.space().view(position_slot), x.at(), each.begin), value, scaled(each));
    return value;
  };
  MapPart part{std::move(space), problem.finished(element)};
  if (type == part.space.type(slot::dst) && !is_scaled && problem.post_ops.empty()) {
    part.raw = {slot::dst};
    for (const Stretch& each : some) part.raw.push_back(each.slot);
  }
  return part;
}

/// A stretch that starts inside one of the destination's blocks finishes that block apart, so that the rest is aligned.
void add_copies(MapProblem& problem, const Stretch& stretch, int axis, int64_t block) {
  const int64_t aligned = std::min(stretch.end, round_up(stretch.begin, block));
  for (const auto& [first, end] : {std::pair(stretch.begin, aligned), std::pair(aligned, stretch.end)}) {
    if (first == end) continue;
    Space space = problem.space;
    space.keep(axis, first, end - first);
    space.add_tensor(stretch.slot, stretch.tensor, first_axes(space.rank()));
    space.skip(stretch.slot, axis, first - stretch.begin);
    problem.parts.push_back(part_for(problem, std::move(space), {&stretch, 1}));
  }
}

/// The space in which each source lies along the whole axis, and repeats its first or last element outside its stretch.
std::optional<Space> woven_space(Space space, std::span<const Stretch> stretches, int axis, bool is_cpu) {
  const int64_t inner = space.stride(slot::dst, axis);
  // A GPU loads every source for each element. A CPU loads only what it needs, as long as a block holds whole rows.
  const size_t most_sources = is_cpu ? 16 : 4;
  const int64_t longest_row = is_cpu && inner == 1 ? 8 * most_unrolled_registers : most_unrolled_registers;
  if (stretches.size() < 2 || stretches.size() > most_sources || inner % 8 == 0 ||
      space.extent(axis) > longest_row / inner || space.digits(slot::dst, axis).size() > 1) {
    return std::nullopt;
  }
  for (const Stretch& each : stretches) {
    space.add_tensor(each.slot, each.tensor, first_axes(space.rank()));
    const int64_t stride = space.stride(each.slot, axis);
    if (each.tensor.type != stretches[0].tensor.type || (stride != 0 && stride != inner)) return std::nullopt;
    space.redirect(each.slot, axis, [first = each.begin, last = each.end - 1](const Index& at) {
      return max(first, min(at, last)) - first;
    });
  }
  space.add({position_slot, u8, {{axis, 0, 1}}, space.home(stretches[0].slot)});
  return space;
}

}  // namespace

std::vector<Candidate> ranked(const Concat& concat, const Device& device, const PlanOptions& options) {
  const int axis = check_concat(concat);
  Concat chosen = concat;
  choose_layouts(chosen.dst, addresses_of(chosen.sources), axis);
  MapProblem problem(concat_operation, chosen.dst, concat.post_ops, device, options);
  problem.state.sources = chosen.sources;

  const std::vector<Stretch> stretches = stretches_of(chosen, axis);
  if (std::optional<Space> woven = woven_space(problem.space, stretches, axis, device.kind() == Device::Kind::cpu)) {
    problem.parts = {part_for(problem, *std::move(woven), stretches)};
  } else {
    for (const Stretch& each : stretches) add_copies(problem, each, axis, block_product(chosen.dst.layout, axis));
  }
  return rank_map(std::move(problem));
}

}  // namespace kiln
