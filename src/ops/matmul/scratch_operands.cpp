#include "ops/matmul/scratch_operands.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/arithmetic.hpp"
#include "ops/families/contract_pipeline.hpp"
#include "ops/families/map.hpp"
#include "ops/families/reduce.hpp"
#include "ops/families/spread.hpp"
#include "tile/convert.hpp"
#include "tile/tensor_cores.hpp"

namespace kiln::ops::matmul {
namespace {

using namespace tile;
using Operand = Space::Operand;

constexpr std::array factor_slots{slot::src, slot::weights};

int scales_of(int slot) { return slot == slot::src ? slot::src_scales : slot::weights_scales; }
int zero_points_of(int slot) { return slot == slot::src ? slot::src_zero_points : slot::weights_zero_points; }
int other_than(int slot) { return slot == slot::src ? slot::weights : slot::src; }
int lines_of(const Space& space, int slot) {
  return slot == slot::src ? dot_axes(space).rows : dot_axes(space).columns;
}
// No parameter has these slots, so only their homes tell where they are.
int zero_points_apart(int slot) { return -1 - slot; }
int line_sums(int slot) { return -3 - slot; }

Space::Home reserve_scratch(Plan::State* plan, int64_t bytes, const Target& target) {
  if (plan == nullptr) return {slot::shared_scratch, 0};
  const Space::Home home{slot::shared_scratch, round_up(plan->shared_bytes, target.cache_line)};
  plan->shared_bytes = round_up(home.offset + bytes, target.cache_line);
  return home;
}

/// Whether a main loop reads the tensor `which` for the operand in `slot`.
bool feeds(const Space& space, int which, int slot) {
  return which == slot || which == zero_points_of(slot) ||
         (which == scales_of(slot) && Multiplicand(space, slot).has_inner_scales());
}
bool feeds(const Space& space, int which) {
  return feeds(space, which, slot::src) || feeds(space, which, slot::weights);
}

/// The axes along which the operand's factors may differ, slowest first: those of its batch, its lines, and the depth.
std::vector<int> axes_of(const Space& space, int slot) {
  std::vector<int> axes = first_axes(space.rank());
  std::erase_if(axes, [&](int axis) {
    return space[axis].name != 0 || std::ranges::none_of(space.operands(), [&](const Operand& operand) {
             return feeds(space, operand.slot, slot) && !space.digits(operand.slot, axis).empty();
           });
  });
  axes.insert(axes.end(), {lines_of(space, slot), dot_axes(space).depth});
  return axes;
}

/// The space's axes as `edit` leaves them, with no tensors.
Space bare_space(const Space& space, const std::function<void(int, Axis&)>& edit = [](int, Axis&) {}) {
  Space bare;
  for (int number = 0; number < space.rank(); ++number) {
    Axis axis = space[number];
    edit(number, axis);
    bare.add_axis(axis.extent, axis.reduced, axis.name);
    if (axis.assumed) bare = bare.assuming(number, *axis.assumed);
  }
  return bare;
}

Operand in_slot(Operand operand, int slot) {
  operand.slot = slot;
  return operand;
}

/// For a kernel that reads one operand, as its source, and writes `result`. It keeps the depth, unless it `sums` it.
Space space_for_operand(const Space& space, int slot, const Operand& result, bool sums) {
  const std::vector<int> axes = axes_of(space, slot);
  Space own = bare_space(space, [&](int number, Axis& axis) {
    if (std::ranges::count(axes, number) == 0) axis = {};
    axis.reduced = axis.reduced && sums;
  });
  for (const Operand& operand : space.operands()) {
    if (!feeds(space, operand.slot, slot)) continue;
    own.add(in_slot(operand, operand.slot == slot              ? slot::src
                             : operand.slot == scales_of(slot) ? slot::src_scales
                                                               : slot::src_zero_points));
  }
  own.add(in_slot(result, slot::dst));
  own.simplify();
  return own;
}

/// A tensor in scratch memory. Its axes are listed slowest first, and its lines start at multiples of `unit` elements.
Operand scratch_tensor(Plan::State* plan, const Space& space, int slot, DataType type, std::span<const int> axes,
                       int64_t unit, const Target& target) {
  Operand operand{.slot = slot, .type = type};
  int64_t stride = 1;
  for (const int axis : std::views::reverse(axes))
    operand.digits.push_back({axis, 0, std::exchange(stride, round_up(stride * space.extent(axis), unit))});
  operand.home = reserve_scratch(plan, stride * size_of(type), target);
  return operand;
}

MapSchedule schedule_for_copy(const Space& space, int slot, const Target& target) {
  const int depth = dot_axes(space).depth;
  if (!space.is_contiguous(slot::src, depth) || space.digits(slot::src, depth).size() == 1)
    return (why_not_transpose(space).empty() ? schedule_transpose : schedule_copy)(space, target, 1);
  // Packed weights have short runs along the depth, so lanes must go across the lines too to read whole sectors.
  const int lines = lines_of(space, slot);
  MapSchedule schedule{.spread = fragment_spread(lines, depth, 8),
                       .steps = std::vector(space.rank(), 1),
                       .order = space.axes_by_stride(slot::dst)};
  schedule.steps[lines] = 2 * schedule.spread.unit(lines);
  schedule.steps[depth] = 4 * schedule.spread.unit(depth);
  schedule.cuts = cut_into_blocks(schedule.order, schedule.steps);
  schedule.shared_cuts = static_cast<int>(schedule.cuts.size());
  schedule.threads = groups_for(space, schedule.cuts, target);
  return schedule;
}

Operand add_copy(Plan::State* plan, const Product& product, int slot, const Target& target) {
  const Space& whole = product.space();
  const GpuFeed feed(whole, slot, product.arithmetic);
  const int64_t size = size_of(feed.type());
  std::vector<int> axes = axes_of(whole, slot);
  // Tensor cores can transpose 16-bit factors, which saves the copy from it.
  if (size == 2 && whole.is_contiguous(slot, lines_of(whole, slot)) && !whole.is_contiguous(slot, axes.back()))
    std::swap(axes.back(), axes[axes.size() - 2]);
  // Long lines start at multiples of a cache line, and short ones of 16 bytes.
  const int64_t unit =
      (whole.extent(axes.back()) * size > 2 * target.cache_line ? target.cache_line : wide_alignment) / size;
  Operand copy = scratch_tensor(plan, whole, slot, feed.type(), axes, unit, target);
  if (plan == nullptr) return copy;

  const Space space = space_for_operand(whole, slot, copy, false);
  const MapSchedule schedule = schedule_for_copy(space, slot, target);
  const auto move = [&] {
    map_program(space, schedule, raw(space.view(slot::src)), raw(space.view(slot::dst)),
                [](const Tile& x, const Block&) { return x; });
  };
  const auto convert = [&] {
    const Multiplicand source(space, slot::src);
    map_program(space, schedule, source.view(), space.view(slot::dst),
                [&](const Tile& x, const Block& at) { return source.dequantize(x, at, product.arithmetic.sums); });
  };
  plan->launches.push_back(make_launch(*plan, target,
                                       feed.is_stored_as_factors() ? Program{"align", schedule.threads, move}
                                                                   : Program{"convert", schedule.threads, convert}));
  return copy;
}

/// The sum of each line. The weights' are less their zero points, which accounts for the product of both zero points.
Operand add_line_sums(Plan::State* plan, const Space& whole, int slot, const Target& target) {
  std::vector<int> axes = axes_of(whole, slot);
  axes.pop_back();
  Operand sums = scratch_tensor(plan, whole, line_sums(slot), s32, axes, 1, target);
  if (plan == nullptr) return sums;

  const Space space = space_for_operand(whole, slot, sums, true);
  const auto depth = static_cast<int32_t>(slot == slot::weights ? whole.extent(dot_axes(whole).depth) : 0);
  const Reduce sum{{{Reducer::sum, Type::s32, [](const Tile& element) { return element; }}},
                   [&](std::span<const Tile> totals, const Block& at) {
                     return totals[0] - Multiplicand(space, slot::src).zero_points(at) * depth;
                   }};
  const ReduceLanes lanes = why_not_rows(space, target).empty() ? ReduceLanes::rows : ReduceLanes::columns;
  add_reduce(*plan, "sum_lines", sum, space, schedule_reduce(space, lanes, target, 1, true), target);
  return sums;
}

/// The positions that all but the last of a tensor's digits along the depth cover.
int64_t depth_block(const Space& space, int slot) {
  int64_t block = 1;
  for (const Space::Digit& digit : space.digits(slot, dot_axes(space).depth))
    block *= std::max<int64_t>(1, digit.extent);
  return block;
}

/// The sums of each part of the depth, which lie along `parts`.
Operand partial_sums(Plan::State* plan, const Product& product, const Space& space, int slot, int parts,
                     const Target& target) {
  std::vector<int> axes = first_axes(product.space().rank());
  std::erase_if(axes, [&](int axis) { return product.space()[axis].name != 0; });
  axes.insert(axes.begin(), parts);
  axes.insert(axes.end(), {dot_axes(product.space()).rows, dot_axes(product.space()).columns});
  return scratch_tensor(plan, space, slot, storage_type(product.arithmetic.sums), axes, 1, target);
}

Product with_space(Product product, Space space) {
  product.problem.space = std::move(space);
  return product;
}

}  // namespace

Finish Product::finish() const {
  return [this, rest = problem.finish()](Tile sums, const Block& at) {
    for (const int slot : factor_slots) {
      if (!space().has(zero_points_apart(slot))) continue;
      sums = sums - space().view(zero_points_apart(slot)).load(at) * space().view(line_sums(other_than(slot))).load(at);
    }
    return rest(sums, at);
  };
}

double elements_of(const Space& space, int slot) { return static_cast<double>(space.volume(axes_of(space, slot))); }

bool is_known(const Space& space, int slot) {
  return space.home(slot).shifts.empty() &&
         std::ranges::all_of(axes_of(space, slot), [&](int axis) { return space[axis].extent.known().has_value(); });
}

Product with_zero_points_apart(Plan::State* plan, const Product& product, const Target& target) {
  const Space& space = product.space();
  // The sums take a pass over an operand, which only pays if its elements are used many times.
  constexpr int64_t least_uses = 16;
  const auto allows = [&](int slot) {
    const Multiplicand operand(space, slot);
    return operand.group() == 0 && (!operand.has_zero_points() || (is_known(space, other_than(slot)) &&
                                                                   space.extent(lines_of(space, slot)) >= least_uses));
  };
  const DotInstruction* const tensor_cores = find_dot(target, space.type(slot::src), space.type(slot::weights));
  if (product.arithmetic.tensor_cores != nullptr || product.arithmetic.sums != Type::s32 || tensor_cores == nullptr ||
      space.has_padding() || space.extent(dot_axes(space).depth) == 0 || !std::ranges::all_of(factor_slots, allows)) {
    return product;
  }
  Space apart = bare_space(space);
  for (const Operand& operand : space.operands()) {
    const int owner = operand.slot == slot::src_zero_points ? slot::src : slot::weights;
    const bool is_apart = operand.slot == zero_points_of(owner);
    apart.add(in_slot(operand, is_apart ? zero_points_apart(owner) : operand.slot));
    if (is_apart) apart.add(add_line_sums(plan, space, other_than(owner), target));
  }
  return with_space({product.problem, {Type::s32, tensor_cores}}, std::move(apart));
}

bool needs_copy(const Product& product, int slot) {
  return !GpuFeed(product.space(), slot, product.arithmetic).is_stored_as_factors() ||
         !matrices_in(product.space(), slot);
}

Product with_copies(Plan::State* plan, const Product& product, const Target& target) {
  const Space& space = product.space();
  Space copied = bare_space(space);
  for (const Operand& operand : space.operands()) {
    const auto is_replaced = [&](int slot) {
      return feeds(space, operand.slot, slot) && needs_copy(product, slot) &&
             !(operand.slot == scales_of(slot) && product.arithmetic.scales_sums);
    };
    if (std::ranges::none_of(factor_slots, is_replaced)) copied.add(operand);
  }
  for (const int slot : factor_slots) {
    if (needs_copy(product, slot)) copied.add(add_copy(plan, product, slot, target));
  }
  return with_space(product, std::move(copied));
}

int64_t part_unit(const Product& product) {
  const Space& space = product.space();
  const bool has_bytes = size_of(GpuFeed(space, slot::src, product.arithmetic).type()) == 1;
  int64_t unit = has_bytes ? 128 : 64;
  for (const Operand& operand : space.operands()) {
    if (feeds(space, operand.slot))
      unit = std::lcm(unit, depth_block(space, operand.slot) * std::max(1, 8 / size_in_bits(operand.type)));
  }
  return unit;
}

Product parts_of(const Product& product, int64_t first, int64_t parts, int64_t length) {
  const Space& whole = product.space();
  Space space = bare_space(whole, [&](int, Axis& axis) { axis.extent = axis.reduced ? length : axis.extent; });
  const int part = space.add_axis(parts);
  for (Operand operand : whole.operands()) {
    if (!feeds(whole, operand.slot)) continue;
    if (const std::vector<Space::Digit> digits = whole.digits(operand.slot, dot_axes(whole).depth); !digits.empty()) {
      const int64_t block = depth_block(whole, operand.slot);
      const int64_t stride = digits.back().stride.nominal();
      operand.home.offset += first / block * stride * size_in_bits(operand.type) / 8;
      if (parts > 1) operand.digits.push_back({part, 0, length / block * stride});
    }
    space.add(std::move(operand));
  }
  space.add(partial_sums(nullptr, product, space, slot::dst, part, {}));
  space.simplify();
  return {{.space = std::move(space)}, product.arithmetic};
}

void add_in_parts(Plan::State& plan, const Product& product, int64_t length, const Target& target,
                  const std::function<void(const Product&)>& add_product) {
  const Space& whole = product.space();
  const int k = dot_axes(whole).depth;
  const int64_t depth = whole.extent(k);
  Space space = bare_space(whole, [&](int, Axis& axis) {
    axis = axis.reduced ? Axis{.extent = ceil_div(depth, length), .reduced = true, .name = 'k'}
                        : Axis{.extent = axis.extent};
  });
  const Operand sums = partial_sums(&plan, product, space, slot::src, k, target);
  const int64_t part_bytes = sums.digits.back().stride.nominal() * size_of(sums.type);
  const auto add_parts = [&](int64_t first, int64_t count, int64_t own_length) {
    Product parts = parts_of(product, first * length, count, own_length);
    parts.problem.space.move_tensor(slot::dst, {sums.home.slot, sums.home.offset + first * part_bytes});
    add_product(parts);
  };
  add_parts(0, depth / length, length);
  if (depth % length != 0) add_parts(depth / length, 1, depth % length);

  space.add(sums);
  for (const Operand& operand : whole.operands()) {
    if (!feeds(whole, operand.slot)) space.add(operand);
  }
  space.simplify();
  if (space.rank() == 1) space.add_axis(1);
  const Product last = with_space(product, space);
  const Reduce sum{{{Reducer::sum, product.arithmetic.sums, [](const Tile& part) { return part; }}},
                   [&](std::span<const Tile> totals, const Block& at) { return last.finish()(totals[0], at); }};
  add_reduce(plan, "sum_parts", sum, space, schedule_reduce(space, ReduceLanes::columns, target, 1, true), target);
}

}  // namespace kiln::ops::matmul
