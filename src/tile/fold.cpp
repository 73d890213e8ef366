#include "tile/fold.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kiln/tile/control.hpp"
#include "tile/shuffles.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln::tile {
namespace {

/// The most turns that one float accumulator takes before it is added into the next level's.
constexpr int64_t longest_run = 512;

using Update = std::function<Tile(const Tile&, const Block&)>;

Combine on_registers(Reducer reducer) {
  return [reducer](ir::Id a, ir::Id b) { return combine(reducer, Tile({}, {a}), Tile({}, {b})).values()[0]; };
}

Tile reduce_registers(Reducer reducer, const Tile& tile, int axis) {
  const int count = tile.layout().registers_along(axis);
  if (count == 1) return tile;
  const Tile low = reduce_registers(reducer, tile.slice(axis, 0, count / 2), axis);
  return combine(reducer, low, reduce_registers(reducer, tile.slice(axis, count / 2, count - count / 2), axis));
}

Tile start(const Folding& folding, const Block& block) {
  return identity(folding.reducer, folding.type).broadcast(block.layout());
}

/// A level that adds up runs of the first sweep.
Tile accumulate_runs(const Folding& folding, const Block& block, std::span<const Sweep> sweeps, const Update& update) {
  const Sweep& whole = sweeps.front();
  // Three levels hold any sum that fits in memory. An unknown length gets all three.
  int64_t run = whole.step * longest_run;
  if (whole.longest / longest_run > run) run *= longest_run;
  Var total(start(folding, block));
  loop(whole.pieces(run), [&](const Index& which) {
    std::vector<Sweep> inner(sweeps.begin(), sweeps.end());
    inner.front() = whole.piece(which, run);
    const Tile part = accumulate(folding, block, inner, update);
    total.set(combine(folding.reducer, part, total.get()));
  });
  return total.get();
}

Tile accumulate_flat(const Folding& folding, const Block& block, std::span<const Sweep> sweeps, const Update& update) {
  const Sweep& sweep = sweeps.back();
  std::vector<Var> chains;
  chains.reserve(folding.chains);
  const int64_t calls = (sweep.longest - 1) / (int64_t{folding.grain} * block.unit(sweep.axis)) + 1;
  if (folding.first != nullptr) chains.emplace_back(*folding.first);
  while (std::ssize(chains) < std::clamp<int64_t>(calls, 1, folding.chains)) chains.emplace_back(start(folding, block));
  for_each_block(block, sweeps, [&](const Block& step) {
    const int registers = step.registers(sweep.axis);
    for (int first = 0; first < registers; first += folding.grain) {
      Var& chain = chains[first / folding.grain % chains.size()];
      chain.set(update(chain.get(), step.slice(sweep.axis, first, std::min(folding.grain, registers - first))));
    }
  });
  std::vector<Tile> totals;
  totals.reserve(chains.size());
  for (const Var& chain : chains) totals.push_back(chain.get());
  return reduce_registers(folding.reducer, concat(sweep.axis, totals), sweep.axis);
}

}  // namespace

Tile identity(Reducer reducer, Type type) {
  if (reducer == Reducer::sum || reducer == Reducer::product)
    return Tile::constant(type, reducer == Reducer::sum ? 0 : 1);
  const bool is_lowest = reducer != Reducer::minimum;
  if (ir::is_float(type)) return Tile::constant(type, is_lowest ? -HUGE_VAL : HUGE_VAL);
  const int64_t highest = type == Type::u64   ? -1
                          : type == Type::s64 ? std::numeric_limits<int64_t>::max()
                                              : std::numeric_limits<int32_t>::max();
  return constant_bits(type, is_lowest ? ~highest : highest);
}

Tile lowest_finite(Type type) {
  return Tile::constant(
      type, type == Type::f64 ? std::numeric_limits<double>::lowest() : std::numeric_limits<float>::lowest());
}

Tile combine(Reducer reducer, const Tile& a, const Tile& b) {
  switch (reducer) {
    case Reducer::sum: return a + b;
    case Reducer::product: return a * b;
    case Reducer::maximum: return max(a, b);
    case Reducer::top:
      if (a.type() == Type::f32) return for_each_register({.op = ir::Op::top, .type = Type::f32}, {a, b});
      return select(a < b, b, a);
    default: return min(a, b);
  }
}

Tile reduce(Reducer reducer, const Tile& tile, int axis) {
  const Tile rows = reduce_registers(reducer, tile, axis);
  const TileLayout& from = rows.layout();
  const TileLayout to = from.without(axis);
  const Factor lanes = from.factor(axis, Place::lane);
  const Combine join = on_registers(reducer);
  std::vector<ir::Id> values(to.registers(), ir::none);
  for (int reg = 0; reg < from.registers(); ++reg) {
    ir::Id& value = values[to.register_for(from, reg)];
    value = value == ir::none ? rows.values()[reg] : join(value, rows.values()[reg]);
  }
  combine_lanes(values, lanes.extent, lanes.spacing, join);
  return {to, std::move(values)};
}

Tile reduce_lanes_into(Reducer reducer, const Tile& tile, int new_lane_axis) {
  const Tile rows = reduce_registers(reducer, tile, tile.layout().lane_axis());
  const TileLayout& from = rows.layout();
  const int lanes = target().lanes;
  const int count = from.registers_along(new_lane_axis);
  const TileLayout to =
      from.with_lanes(new_lane_axis, lanes).with_registers(new_lane_axis, (count + lanes - 1) / lanes);
  std::vector<ir::Id> values(to.registers());
  for (int reg = 0; reg < to.registers(); ++reg) {
    int source = 0;
    for (const Factor& factor : to.factors()) {
      if (factor.axis != new_lane_axis) source += to.position(reg, factor.axis) * from.stride(factor.axis);
    }
    std::vector<ir::Id> gathered;
    for (int row = to.position(reg, new_lane_axis) * lanes; row < count && std::ssize(gathered) < lanes; ++row) {
      gathered.push_back(rows.values()[source + row * from.stride(new_lane_axis)]);
    }
    values[reg] = combine_rows(gathered, on_registers(reducer));
  }
  return {to, std::move(values)};
}

Tile accumulate(const Folding& folding, const Block& block, std::span<const Sweep> sweeps, const Update& update) {
  if (sweeps.empty()) return update(start(folding, block), block);
  if (folding.is_flat) return accumulate_flat(folding, block, sweeps, update);
  const Sweep& sweep = sweeps.front();
  if (folding.reducer == Reducer::sum && folding.type == Type::f32 && sweep.longest > sweep.step * longest_run) {
    return accumulate_runs(folding, block, sweeps, update);
  }
  if (sweeps.size() == 1) return accumulate_flat(folding, block, sweeps, update);
  Var total(start(folding, block));
  for_each_block(block, sweep, [&](const Block& outer) {
    const Tile part = accumulate(folding, outer, sweeps.subspan(1), update);
    total.set(combine(folding.reducer, reduce_registers(folding.reducer, part, sweep.axis), total.get()));
  });
  return total.get();
}

Tile fold(const Folding& folding, const Block& block, std::span<const Sweep> sweeps,
          const std::function<Tile(const Block&)>& element) {
  const bool sweeps_lanes = std::ranges::any_of(sweeps, [&](const Sweep& sweep) { return block.unit(sweep.axis) > 1; });
  return accumulate(folding, block, sweeps, [&](const Tile& total, const Block& at) {
    Tile value = element(at).broadcast(at.layout());
    if (sweeps_lanes) value = select(at.inside(), value, identity(folding.reducer, folding.type));
    if (!sweeps.empty()) value = reduce_registers(folding.reducer, value, sweeps.back().axis);
    return combine(folding.reducer, value, total);
  });
}

}  // namespace kiln::tile
