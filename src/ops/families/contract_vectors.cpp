// The main loop whose sums are in vector registers.

#include <bit>

#include "core/arithmetic.hpp"
#include "ops/families/contract_stage.hpp"
#include "runtime/plan_state.hpp"
#include "tile/fold.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

/// The columns of `tile` that `part` has.
Tile columns_for(const Tile& tile, const Block& whole, const Block& part, int axis) {
  const int64_t first = (part[axis].origin - whole[axis].origin).constant().value_or(0) / whole.unit(axis);
  return tile.slice(axis, static_cast<int>(first), part.registers(axis));
}

}  // namespace

void Stage::run_on_vectors(const Sweep& rows) {
  const int64_t width = s_.by_panels ? s_.tile_columns : columns_.longest;
  loop(columns_.pieces(width), [&](const Index& which) {
    const Sweep columns = columns_.piece(which, width);
    if (s_.by_panels) prepare_columns(columns);
    for_each_block(batch_, std::array{tiers_, rows, columns},
                   [&](const Block& tile) { conclude(tile.with_lane_axis(s_.result_axis), multiply(tile)); });
  });
}

/// The tile with its last vector filled, where `b` has padding to be read.
Block Stage::unmasked(const Block& tile) const {
  if (sums_lanes() || !(s_.packs || (s_.reads_panels &&
                                     (b_.feed.operand().is_plain() || s_.scales_sums || arithmetic().corrects_sums()))))
    return tile;
  const int lanes = target().lanes;
  Range range = tile[s_.columns];
  range.count = round_up(range.count.constant().value_or(lanes), lanes);
  range.size = tile.registers(s_.columns) * lanes;
  return tile.with(s_.columns, range);
}

Tile Stage::accumulate_taps(Folding folding, const Block& tile, const Sweep& depth,
                            const std::function<Tile(const Tile&, const Block&)>& update) const {
  const int rows = tile[s_.rows].size;
  Tile sums = Tile::constant(folding.type, 0).broadcast(tile.layout());
  folding.is_flat = true;
  // Padding that holds a zero point must be multiplied, since it is corrected for.
  for (const auto& [taps, first, count] :
       needs_correction(a_) ? std::vector<Band::Stretch>{{band_.taps(), 0, rows}} : band_.taps_inside(tile)) {
    const Tile before = sums.slice(s_.rows, first, count);
    folding.first = &before;
    std::vector parts{accumulate_products(folding, tile.slice(s_.rows, first, count), followed_by(taps, depth), axes(),
                                          instruction(), update)};
    if (first > 0) parts.insert(parts.begin(), sums.slice(s_.rows, 0, first));
    if (first + count < rows) parts.push_back(sums.slice(s_.rows, first + count, rows - first - count));
    sums = concat(s_.rows, parts);
  }
  return sums;
}

/// With its types in the order of `a` and `b`.
DotInstruction Stage::instruction() const {
  DotInstruction instruction = arithmetic().instruction;
  if (s_.a_slot != slot::src) std::swap(instruction.a, instruction.b);
  return instruction;
}

/// One tile's sums.
Tile Stage::multiply(const Block& tile) const {
  const DotInstruction instruction = this->instruction();

  // A small tile gets several sets of accumulators, so that there are always enough to hide the latency.
  const int unit = tile.unit(s_.depth);
  const int grain = this->grain();
  const int side = instruction.side;
  const int rows = tile[s_.rows].size;
  const int wanted = instruction.chains / (tile.layout().registers() / rows * static_cast<int>(round_up(rows, side)));
  const int chains = static_cast<int>(std::bit_floor<unsigned>(std::clamp(wanted, 1, s_.depth_step / unit / grain)));
  // Tiles at the edges take little of the time, and are not worth the code of a longer turn.
  const bool is_edge = !tile[s_.rows].count.is(s_.tile_rows) || !tile[s_.columns].count.is(s_.tile_columns);
  const Sweep depth = depth_.steps.with_step(
      is_edge && grain == side ? std::min(s_.depth_step, std::max(chains * side, 2) * unit) : s_.depth_step);

  // Where `b` is converted in registers, its zero points stay there too, and its scales wait for the sums.
  const bool converts = !b_.copy && s_.scales_sums;
  const Multiplicand& stored = b_.feed.operand();
  const Tile zero_points =
      converts ? stored.zero_points(for_coefficients(tile), Type::f32) : Tile::constant(Type::f32, 0);
  if (s_.lookahead > 0) {
    const Index later = depth_.elements.begin + 4 * s_.depth_block * arithmetic().depth();
    stored.prefetch_coefficients(tile.with(s_.depth, {.origin = later}));
  }
  const DotOperand a = [&](const Block& part) { return zeroed(a_.read(part), part, s_.depth); };
  const auto multiply_word = [&](Tile total, const Block& at) {
    std::optional<Tile> fetched;
    for (int step = 0; step < grain; step += side) {
      const Block own = at.slice(s_.depth, step, side);
      if (grain > side && step % b_.feed.steps_per_fetch() == 0) fetched = b_.feed.fetch(at.slice(s_.depth, 0), step);
      const auto b = [&](const Block& part) {
        if (!fetched && !converts) return zeroed(b_.read(part), part, s_.depth);
        const Tile steps = fetched ? b_.feed.extract(columns_for(*fetched, own, part, s_.columns), step)
                                   : to_float(stored.view().load(part));
        return converts && stored.has_zero_points() ? steps - columns_for(zero_points, own, part, s_.columns) : steps;
      };
      total = dot(total, a, b, own, axes(), &instruction);
    }
    return total;
  };

  const auto multiply_turn = [&](const Tile& total, const Block& numbered) {
    const Block at = band_.at_taps(numbered);
    const Index done = at[s_.depth].origin - depth.begin;
    if ((done % depth.step).is(0))
      prefetcher().turn(at.with(s_.rows, tile[s_.rows]), done / depth.step, depth.step, is_edge);
    return multiply_word(total, at);
  };
  const Folding folding{.type = arithmetic().accumulator(), .grain = grain, .chains = chains};
  const Tile sums = s_.has_band()
                        ? accumulate_taps(folding, unmasked(tile), depth, multiply_turn)
                        : accumulate_products(folding, unmasked(tile), {&depth, 1}, axes(), instruction, multiply_turn);
  return sums_lanes() ? reduce_lanes_into(Reducer::sum, sums, s_.result_axis) : sums;
}

}  // namespace kiln::ops
