#include "ops/families/contract_stage.hpp"

#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "ops/families/stages.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

Depth depth_of(const Space& space, const ContractSchedule& s, const Index& stage) {
  const Index length = space[s.depth].extent.index();
  const int per_step = s.arithmetic.depth();
  const auto padded_to = [&](int64_t unit) {
    return space[s.depth].extent.is_multiple_of(unit) ? length : ceil_div(length, unit) * unit;
  };
  const Index padded = padded_to(int64_t{s.depth_unit} * per_step);
  Sweep steps = Sweep::whole(s.depth, padded / per_step, padded / per_step, s.depth_step);
  steps.multiple = std::lcm(steps.multiple, s.depth_unit);
  const bool is_whole = steps.longest <= s.depth_block;
  return {Sweep::whole(s.depth, length, padded).piece(stage, s.depth_block * per_step),
          steps.piece(stage, s.depth_block),
          is_whole ? target().lanes : static_cast<int>(std::gcd<int64_t>(target().lanes, s.depth_block))};
}

}  // namespace

Workspace::Workspace(const ContractSchedule& s) : strip_stride(s.depth_block + 16) {
  int64_t used = 0;
  const auto after = [&](int64_t words) { return used += round_up(words, 16) * step_bytes * s.arithmetic.words(); };
  const bool corrects = s.arithmetic.corrects_sums();
  strip = after(s.packs ? (s.by_panels ? s.tile_columns : s.column_block) * s.depth_block * s.band.all_taps() : 0);
  row_sums = after(s.has_band()   ? s.band.steps
                   : s.packs_rows ? round_up(s.row_strip, s.arithmetic.side()) * strip_stride
                                  : 0);
  column_sums = after(corrects ? s.row_strip * s.tier_block : 0);
  tile = after(corrects ? s.column_block : 0);
  totals = after(s.arithmetic.on_matrices ? 2 * most_squares * ir::matrix_side * s.tile_columns : 0);
}

Stage::Stage(const Space& space, const ContractSchedule& schedule, const Finish& finish, const Region& piece,
             const Block& batch, const Band& band, const Index& stage, const Index& stages)
    : space_(space),
      s_(schedule),
      finish_(finish),
      batch_(batch),
      band_(band),
      tiers_(piece[s_.tiers]),
      rows_(piece[s_.rows]),
      columns_(piece[s_.columns]),
      memory_(schedule),
      depth_(depth_of(space, schedule, stage)),
      stage_(stage),
      stages_(stages),
      a_{s_.feed(space, s_.a_slot)},
      b_{s_.feed(space, s_.b_slot)} {}

void Stage::run() {
  if (!s_.by_panels) prepare_columns(columns_);
  const int64_t strip = s_.row_strip > 0 ? s_.row_strip : rows_.longest;
  loop(rows_.pieces(strip), [&](const Index& which) {
    const Sweep rows = rows_.piece(which, strip);
    prepare_rows(rows);
    arithmetic().on_matrices ? run_on_matrices(rows) : run_on_vectors(rows);
  });
}

/// A line for each column where lanes are summed, and otherwise panels; each for every tap.
View Stage::packed_columns(const Sweep& columns) const {
  const int64_t width = s_.tile_columns;
  const int side = arithmetic().side();
  std::vector<Digit> taps;
  int64_t stride = width * s_.depth_block;
  for (const BandAxis& a : s_.band.axes | std::views::reverse) {
    if (a.tap_axis != no_axis) taps.push_back({a.tap_axis, 0, std::exchange(stride, stride * a.slide.taps)});
  }
  std::vector<Digit> digits{{s_.depth, 0, 1}, {s_.columns, 0, s_.depth_block}};
  if (!sums_lanes()) {
    digits = {{s_.columns, width, side}, {s_.depth, 0, width * side}, {s_.columns, 0, stride}};
    if (side > 1) digits.insert(digits.begin(), {s_.depth, side, 1});
  }
  digits.insert(digits.end(), taps.begin(), taps.end());
  return View(workspace(), arithmetic().step_type(), std::move(digits))
      .placed_at(s_.columns, columns.begin)
      .placed_at(s_.depth, depth_.steps.begin);
}

void Stage::prepare_columns(const Sweep& columns, const Predicate& is_first) {
  if (s_.packs) {
    const View& copy = b_.copy.emplace(packed_columns(columns));
    const auto pack_tap = [&](const Block& tap) {
      const Block at = band_.at_taps(tap);
      const Packing packing{space_, arithmetic(), at, depth_};
      if (!sums_lanes())
        return packing.panels(b_.feed, columns, copy, [&](const Block& part) { prefetcher().copying(part); });
      const Block corner =
          at.with(s_.columns, {.origin = columns.begin}).with(s_.depth, {.origin = depth_.steps.begin});
      packing.lines(b_.feed, columns, copy.address_of(corner), s_.depth_block);
    };
    if_(is_first, [&] { for_each_block(batch_, band_.taps(), pack_tap); });
  }
  if (!needs_correction(a_)) return;
  const View sums =
      View(workspace() + memory_.column_sums, s32, {{s_.columns, 0, 1}}).placed_at(s_.columns, columns_.begin);
  if_(is_first, [&] { sum_lines(b_, batch_, columns, s_.lane_axis, sums); });
  b_.line_sums = sums;
}

void Stage::prepare_rows(const Sweep& rows) {
  const bool is_in_order = space_.is_contiguous(s_.a_slot, s_.depth);
  const Sweep lines = rows.with_step(!is_in_order && s_.row_strip % target().lanes == 0 ? target().lanes
                                     : arithmetic().on_matrices                         ? 8
                                                                                        : rows.step);
  const int interleave = b_.feed.interleaves() ? b_.feed.steps_per_word() : 1;
  if (s_.has_band()) {
    a_.copy = band_.copy(packing(), a_.feed, workspace() + memory_.strip, interleave);
  } else if (s_.pairs_rows) {
    a_.copy = packing().line_pairs(a_.feed, rows, workspace() + memory_.strip, memory_.strip_stride);
  } else if (s_.packs_rows) {
    a_.copy = packing().lines(a_.feed, lines, workspace() + memory_.strip, memory_.strip_stride, interleave);
  }
  if (!needs_correction(b_)) return;
  const View sums = View(workspace() + memory_.row_sums, s32, {{s_.rows, 0, 1}, {s_.tiers, 0, s_.row_strip}})
                        .placed_at(s_.rows, rows.begin)
                        .placed_at(s_.tiers, tiers_.begin);
  for_each_block(batch_, tiers_, [&](const Block& tier) {
    sum_lines(a_, tier, s_.has_band() ? rows.with_step(arithmetic().on_matrices ? rows.step / 2 : rows.step) : lines,
              s_.depth, sums);
  });
  a_.line_sums = sums;
}

/// Multiplies the side by ones.
void Stage::sum_lines(const Side& side, const Block& at, Sweep across, int lane_axis, const View& sums) const {
  const DataType type = arithmetic().type(side.feed.operand().slot());
  const DotInstruction* instruction = find_dot(target(), type, type);
  if (instruction == nullptr) instruction = find_dot(target(), type == s8 ? u8 : s8, type);
  const DotAxes axes{across.axis == s_.rows ? s_.columns : s_.rows, across.axis, s_.depth};
  const DotOperand ones = [&](const Block&) {
    return Tile::constant(Type::s32, type == s16 ? 0x00010001 : 0x01010101);
  };
  const DotOperand own = [&](const Block& part) { return zeroed(side.read(part), part, s_.depth); };
  const int grain = lane_axis == s_.depth ? 1 : this->grain();
  const Sweep steps = depth_.steps.with_step(lane_axis == s_.depth ? depth_.run : std::max(grain, 2));
  across.padded = across.extent;
  for_each_block(at.without_padding().with_lane_axis(lane_axis), across, [&](const Block& lines) {
    const Tile total = accumulate({.type = Type::s32, .grain = grain, .chains = 2, .is_flat = true}, lines,
                                  followed_by(band_.taps(), steps), [&](const Tile& sum, const Block& part) {
                                    return dot(sum, ones, own, band_.at_taps(part), axes, instruction);
                                  });
    sums.store(lines.with_lane_axis(across.axis),
               lane_axis == s_.depth ? reduce_lanes_into(Reducer::sum, total, across.axis) : total);
  });
}

bool Stage::has_waiting_scales(int slot) const {
  return (arithmetic().corrects_sums() || (slot == s_.b_slot && s_.scales_sums)) &&
         Multiplicand(space_, slot).has_inner_scales();
}

bool Stage::are_sums_final() const {
  return !needs_correction(a_) && !needs_correction(b_) && !has_waiting_scales(slot::src) &&
         !has_waiting_scales(slot::weights);
}

/// Takes out the zero points that were not subtracted, and applies the scales that were not.
Tile Stage::corrected(Tile sums, const Block& part) const {
  const Block at = for_coefficients(part);
  const auto zero_point = [&](const Side& side) {
    return side.feed.operand().zero_points(at) + arithmetic().offset(side.feed.operand());
  };
  const auto subtract_from = [&](Tile total) {
    const auto term = [&](const Tile& integer) { return as_term(integer, total.type()); };
    if (b_.line_sums) total = total - term(zero_point(a_)) * term(b_.line_sums->load(at));
    if (!a_.line_sums) return total;
    const Tile length = term(to_tile((depth_.elements.end - depth_.elements.begin) * band_.tap_count()));
    return total - term(zero_point(b_)) * (term(a_.line_sums->load(at)) - length * term(zero_point(a_)));
  };
  // Large zero points could make a sum wrap that is about to be scaled.
  const auto may_be_large = [&](int slot) { return space_.has(slot) && size_in_bits(space_.type(slot)) > 8; };
  const bool may_wrap = arithmetic().corrects_sums() && arithmetic().sums == Type::f32 &&
                        (may_be_large(slot::src_zero_points) || may_be_large(slot::weights_zero_points));
  sums = may_wrap ? WideInteger{subtract_from(sums), subtract_from(to_float(sums))}.to_float() : subtract_from(sums);
  for (const int slot : {slot::src, slot::weights}) {
    if (has_waiting_scales(slot)) sums = to_float(sums) * Multiplicand(space_, slot).scales(at);
  }
  return sums;
}

void Stage::conclude(const Block& at, const Tile& sums) const {
  const bool by_rows = s_.result_axis == s_.columns;
  const View memory(workspace() + memory_.totals, storage_type(arithmetic().sums),
                    {{s_.rows, 0, by_rows ? s_.column_block : 1},
                     {s_.columns, 0, by_rows ? 1 : s_.row_block},
                     {s_.tiers, 0, s_.row_block * s_.column_block}});
  const RunningTotal running{
      Reducer::sum,
      memory.placed_at(s_.tiers, tiers_.begin).placed_at(s_.rows, rows_.begin).placed_at(s_.columns, columns_.begin)};
  const Tile own = are_sums_final()
                       ? sums
                       : map(sums, at, [&](const Tile& piece, const Block& part) { return corrected(piece, part); });
  add_stage(stage_, stages_, {&running, 1}, at, {own}, [&](const std::vector<Tile>& total) { store(at, total[0]); });
}

void Stage::store(const Block& at, const Tile& total) const {
  const View dst = space_.view(slot::dst);
  const Tile results = map(total, at, finish_);
  if_(
      s_.streams_results ? dst.address() % target().cache_line == 0 : Index(0) != 0,
      [&] { dst.streaming().store(at, results); }, [&] { dst.store(at, results); });
}

}  // namespace kiln::ops
