#include "ops/families/contract.hpp"

#include <bit>
#include <numeric>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/families/contract_prefetch.hpp"
#include "ops/families/packing.hpp"
#include "ops/families/stages.hpp"
#include "runtime/plan_state.hpp"
#include "tile/matrices.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

constexpr int matrix_tile = most_squares * ir::matrix_side;

/// Where things lie in a thread's workspace, in bytes. A block of `b` comes first.
struct Workspace {
  int64_t strip_stride;  ///< In words. Rows that are a line more than the depth apart do not share cache sets.
  int64_t strip, row_sums, column_sums, tile, totals;

  explicit Workspace(const ContractSchedule& s) : strip_stride(s.depth_block + 16) {
    int64_t used = 0;
    const auto after = [&](int64_t words) { return used += round_up(words, 16) * step_bytes; };
    const bool corrects = s.arithmetic.corrects_sums();
    strip = after(s.packs ? (s.by_panels ? s.tile_columns : s.column_block) * s.depth_block : 0);
    row_sums = after(s.packs_rows ? s.row_strip * strip_stride : 0);
    column_sums = after(corrects ? s.row_strip : 0);
    tile = after(corrects ? s.column_block : 0);
    totals = after(s.arithmetic.on_matrices ? matrix_tile * matrix_tile : 0);
  }
};

Depth depth_of(const Space& space, const ContractSchedule& s, const Index& stage) {
  const Index length = space[s.depth].extent.index();
  const int per_step = s.arithmetic.depth();
  const auto padded_to = [&](int64_t unit) {
    return space[s.depth].extent.is_multiple_of(unit) ? length : ceil_div(length, unit) * unit;
  };
  const Index padded = padded_to(int64_t{s.depth_unit} * per_step);
  Sweep steps = Sweep::whole(s.depth, padded / per_step, padded / per_step, s.depth_step);
  steps.multiple = std::lcm(steps.multiple, s.depth_unit);
  return {Sweep::whole(s.depth, length, padded).piece(stage, s.depth_block * per_step),
          steps.piece(stage, s.depth_block), static_cast<int>(std::gcd<int64_t>(target().lanes, s.depth_block))};
}

/// The columns of `tile` that `part` has.
Tile columns_for(const Tile& tile, const Block& whole, const Block& part, int axis) {
  const int64_t first = (part[axis].origin - whole[axis].origin).constant().value_or(0) / whole.unit(axis);
  return tile.slice(axis, static_cast<int>(first), part.registers(axis));
}

/// The work on one block of the result, for one batch and one block of depth.
class Stage {
 public:
  Stage(const Space& space, const ContractSchedule& schedule, const Finish& finish, const Region& piece,
        const Block& batch, const Index& stage, const Index& stages)
      : space_(space),
        s_(schedule),
        finish_(finish),
        batch_(batch),
        rows_(piece[s_.rows]),
        columns_(piece[s_.columns]),
        depth_(depth_of(space, schedule, stage)),
        stage_(stage),
        stages_(stages),
        a_{s_.feed(space, s_.a_slot)},
        b_{s_.feed(space, s_.b_slot)} {}

  void run() {
    if (!s_.by_panels) prepare_columns(columns_);
    const int64_t strip = s_.row_strip > 0 ? s_.row_strip : rows_.longest;
    loop(rows_.pieces(strip), [&](const Index& which) {
      const Sweep rows = rows_.piece(which, strip);
      prepare_rows(rows);
      if (!s_.by_panels) return multiply_tiles(rows, columns_);
      loop(columns_.pieces(s_.tile_columns), [&](const Index& panel) {
        const Sweep columns = columns_.piece(panel, s_.tile_columns);
        prepare_columns(columns);
        multiply_tiles(rows, columns);
      });
    });
  }

 private:
  struct Side {
    Feed feed;
    std::optional<View> copy;       ///< Where the tiles read it, if not in the tensor.
    std::optional<View> line_sums;  ///< Over this stage, if the other side has a zero point to correct for.

    Tile read(const Block& at) const { return copy ? copy->load(at) : feed.read(at); }
  };

  const Arithmetic& arithmetic() const { return s_.arithmetic; }
  bool sums_lanes() const { return s_.lane_axis == s_.depth; }
  Packing packing() const { return {space_, arithmetic(), batch_, depth_}; }
  Prefetcher prefetcher() const { return {s_, a_.feed, b_.feed, rows_, columns_, depth_.steps}; }
  /// The block, for loading the scales and zero points that the whole stage shares.
  Block for_coefficients(const Block& at) const { return at.with(s_.depth, {.origin = depth_.elements.begin}); }
  bool needs_correction(const Side& side) const {
    return arithmetic().corrects_sums() &&
           (side.feed.operand().has_zero_points() || arithmetic().offset(side.feed.operand()) != 0);
  }

  void prepare_columns(const Sweep& columns) {
    if (s_.packs) {
      b_.copy = sums_lanes() ? packing().lines(b_.feed, columns, workspace(), s_.depth_block)
                             : packing().panels(b_.feed, columns, workspace(), s_.tile_columns, s_.depth_block);
    }
    if (needs_correction(a_)) sum_lines(b_, columns, s_.lane_axis, memory_.column_sums);
  }

  void prepare_rows(const Sweep& rows) {
    const bool is_in_order = space_.is_contiguous(s_.a_slot, s_.depth);
    const Sweep lines = rows.with_step(!is_in_order ? target().lanes : arithmetic().on_matrices ? 8 : rows.step);
    if (s_.packs_rows) {
      a_.copy = packing().lines(a_.feed, lines, workspace() + memory_.strip, memory_.strip_stride,
                                b_.feed.interleaves() ? b_.feed.steps_per_word() : 1);
    }
    if (needs_correction(b_)) sum_lines(a_, lines, s_.depth, memory_.row_sums);
  }

  /// Multiplies the side by ones.
  void sum_lines(Side& side, Sweep across, int lane_axis, int64_t offset) const {
    const DataType type = arithmetic().type(side.feed.operand().slot());
    const DotInstruction* const instruction = find_dot(target(), type == s16 ? s16 : type == s8 ? u8 : s8, type);
    const View sums = View(workspace() + offset, s32, {{across.axis, 0, 1}}).placed_at(across.axis, across.begin);
    const int grain = side.copy ? 1 : side.feed.steps_per_word();
    const Sweep steps = depth_.steps.with_step(lane_axis == s_.depth ? depth_.run : std::max(grain, 2));
    across.padded = across.extent;
    for_each_block(batch_.without_padding().with_lane_axis(lane_axis), across, [&](const Block& lines) {
      const Tile total = accumulate(
          {.type = Type::s32, .grain = grain, .chains = 2}, lines, {&steps, 1}, [&](const Tile& sum, const Block& at) {
            return dot(
                sum, [&](const Block&) { return Tile::constant(Type::s32, type == s16 ? 0x00010001 : 0x01010101); },
                [&](const Block& part) { return zeroed(side.read(part), part); }, at,
                {across.axis == s_.rows ? s_.columns : s_.rows, across.axis, s_.depth}, instruction);
          });
      sums.store(lines.with_lane_axis(across.axis),
                 lane_axis == s_.depth ? reduce_lanes_into(Reducer::sum, total, across.axis) : total);
    });
    side.line_sums = sums;
  }

  /// Lanes that will be summed must be zero beyond the end.
  Tile zeroed(const Tile& steps, const Block& at) const {
    return at.unit(s_.depth) == 1 ? steps : select(at.inside(), steps, 0);
  }

  void multiply_tiles(const Sweep& rows, const Sweep& columns) const {
    if (!arithmetic().on_matrices) {
      return for_each_block(batch_, std::array{rows, columns},
                            [&](const Block& tile) { conclude(tile.with_lane_axis(s_.result_axis), multiply(tile)); });
    }
    loop(rows.pieces(matrix_tile), [&](const Index& down) {
      loop(columns.pieces(matrix_tile), [&](const Index& across) {
        multiply_on_matrices(rows.piece(down, matrix_tile), columns.piece(across, matrix_tile));
      });
    });
  }

  /// The tile with its last vector filled, where `b` has padding to be read.
  Block unmasked(const Block& tile) const {
    if (sums_lanes() || !(s_.packs || (s_.reads_panels && (b_.feed.operand().is_plain() || s_.scales_sums ||
                                                           arithmetic().corrects_sums()))))
      return tile;
    const int lanes = target().lanes;
    Range range = tile[s_.columns];
    range.count = round_up(range.count.constant().value_or(lanes), lanes);
    range.size = tile.registers(s_.columns) * lanes;
    return tile.with(s_.columns, range);
  }

  /// One tile's sums.
  Tile multiply(const Block& tile) const {
    const DotAxes axes{s_.rows, s_.columns, s_.depth};
    DotInstruction instruction = arithmetic().instruction;
    if (s_.a_slot != slot::src) std::swap(instruction.a, instruction.b);

    // A small tile gets several sets of accumulators, so that there are always enough to hide the latency.
    const int unit = tile.unit(s_.depth);
    const int grain = b_.copy ? 1 : b_.feed.steps_per_word();
    const int wanted = instruction.chains / tile.layout().registers();
    const int chains = static_cast<int>(std::bit_floor<unsigned>(std::clamp(wanted, 1, s_.depth_step / unit / grain)));
    // Tiles at the edges take little of the time, and are not worth the code of a longer turn.
    const bool is_edge = !tile[s_.rows].count.is(s_.tile_rows) || !tile[s_.columns].count.is(s_.tile_columns);
    const Sweep depth = depth_.steps.with_step(
        is_edge && grain == 1 ? std::min(s_.depth_step, std::max(chains, 2) * unit) : s_.depth_step);

    // Where `b` is converted in registers, its zero points stay there too, and its scales wait for the sums.
    const bool converts = !b_.copy && s_.scales_sums && !arithmetic().corrects_sums();
    const Multiplicand& stored = b_.feed.operand();
    const Tile zero_points =
        converts ? to_float(stored.zero_points(for_coefficients(tile))) : Tile::constant(Type::f32, 0);
    const DotOperand a = [&](const Block& part) { return zeroed(a_.read(part), part); };
    const auto multiply_word = [&](Tile total, const Block& at) {
      std::optional<Tile> fetched;
      for (int step = 0; step < grain; ++step) {
        const Block own = at.slice(s_.depth, step);
        if (grain > 1 && step % b_.feed.steps_per_fetch() == 0) fetched = b_.feed.fetch(at.slice(s_.depth, 0), step);
        const auto b = [&](const Block& part) {
          if (!fetched && !converts) return zeroed(b_.read(part), part);
          const Tile steps = fetched ? b_.feed.extract(columns_for(*fetched, own, part, s_.columns), step)
                                     : to_float(stored.view().load(part));
          return converts ? steps - columns_for(zero_points, own, part, s_.columns) : steps;
        };
        total = dot(total, a, b, own, axes, &instruction);
      }
      return total;
    };

    const Tile sums = accumulate({.type = arithmetic().accumulator(), .grain = grain, .chains = chains}, unmasked(tile),
                                 {&depth, 1}, [&](const Tile& total, const Block& at) {
                                   const Index done = at[s_.depth].origin - depth.begin;
                                   if ((done % depth.step).is(0))
                                     prefetcher().turn(at, done / depth.step, depth.step, is_edge);
                                   return multiply_word(total, at);
                                 });
    return sums_lanes() ? reduce_lanes_into(Reducer::sum, sums, s_.result_axis) : sums;
  }

  Squares squares(const Side& side, const Block& corner, int axis, int count, bool is_reused) const {
    const View view = side.copy ? *side.copy : side.feed.view();
    const auto first = [&](int which) {
      const Block square = corner.with(axis, {.origin = corner[axis].origin + int64_t{which} * ir::matrix_side});
      Index address = view.address();
      for (int each = 0; each < square.axes(); ++each) address += view.offset(each, square[each].origin);
      return address;
    };
    return {{first(0), first(1)},
            count,
            view.offset(axis == s_.rows ? axis : s_.depth, 1),
            view.offset(s_.depth, ir::matrix_side),
            arithmetic().type(side.feed.operand().slot()),
            is_reused};
  }

  /// Both operands can be read in whole squares, so only the sums' way out has tails.
  void multiply_on_matrices(const Sweep& rows, const Sweep& columns) const {
    const Block corner = batch_.with(s_.rows, {.origin = rows.begin})
                             .with(s_.columns, Range::whole(columns.begin, matrix_tile))
                             .with(s_.depth, {.origin = depth_.steps.begin});
    const Index sums = workspace() + memory_.tile;
    const auto product = [&](int down) {
      const int across = columns.longest > ir::matrix_side ? most_squares : 1;
      const bool keep = (0);
      multiply_matrices(squares(a_, corner, s_.rows, down, !s_.by_panels || keep || s_.row_block <= matrix_tile),
                        squares(b_, corner, s_.columns, across, s_.by_panels || keep),
                        (depth_.steps.end - depth_.steps.begin) / ir::matrix_side, sums, [&](const Index& turn) {
                          const Block at =
                              corner.with(s_.depth, {.origin = depth_.steps.begin + turn * ir::matrix_side});
                          prefetcher().turn(at, turn, ir::matrix_side, false);
                        });
    };
    const Index height =
        rows.multiple % matrix_tile == 0 && rows.extent.constant() ? Index(matrix_tile) : rows.end - rows.begin;
    if_(height > ir::matrix_side, [&] { product(most_squares); }, [&] { product(1); });

    const View result =
        View(sums, arithmetic().instruction.accumulator, {{s_.rows, 0, matrix_tile}, {s_.columns, 0, 1}})
            .placed_at(s_.rows, rows.begin)
            .placed_at(s_.columns, columns.begin);
    const bool transposes = space_.is_contiguous(slot::dst, s_.rows) && !space_.is_contiguous(slot::dst, s_.columns);
    for_each_block(batch_,
                   std::array{rows.with_step(transposes ? target().lanes : 4),
                              columns.with_step(transposes ? target().lanes : matrix_tile)},
                   [&](const Block& at) { conclude(at, result.load(at).broadcast(at.layout())); });
  }

  /// Takes out the zero points that were not subtracted, and applies the scales that were not.
  Tile corrected(Tile sums, const Block& part) const {
    const Block at = for_coefficients(part);
    const auto zero_point = [&](const Side& side) {
      return side.feed.operand().zero_points(at) + arithmetic().offset(side.feed.operand());
    };
    if (b_.line_sums) sums = sums - zero_point(a_) * b_.line_sums->load(at);
    if (a_.line_sums) {
      const Tile length = to_tile(depth_.elements.end - depth_.elements.begin);
      sums = sums - zero_point(b_) * (a_.line_sums->load(at) - length * zero_point(a_));
    }
    for (const Side* side : {&a_, &b_}) {
      const bool waited = arithmetic().corrects_sums() || (side == &b_ && s_.scales_sums);
      if (waited && side->feed.operand().has_inner_scales()) sums = to_float(sums) * side->feed.operand().scales(at);
    }
    return sums;
  }

  void conclude(const Block& at, const Tile& sums) const {
    const bool by_rows = s_.result_axis == s_.columns;
    const View memory(workspace() + memory_.totals, arithmetic().sums == Type::s32 ? s32 : f32,
                      {{s_.rows, 0, by_rows ? s_.column_block : 1}, {s_.columns, 0, by_rows ? 1 : s_.row_block}});
    const RunningTotal running{Reducer::sum,
                               memory.placed_at(s_.rows, rows_.begin).placed_at(s_.columns, columns_.begin)};
    const bool is_final = !arithmetic().corrects_sums() && !s_.scales_sums;
    const Tile own =
        is_final ? sums : map(sums, at, [&](const Tile& piece, const Block& part) { return corrected(piece, part); });
    add_stage(stage_, stages_, {&running, 1}, at, {own},
              [&](const std::vector<Tile>& total) { space_.view(slot::dst).store(at, map(total[0], at, finish_)); });
  }

  const Space& space_;
  const ContractSchedule& s_;
  const Finish& finish_;
  const Block& batch_;
  const Sweep& rows_;
  const Sweep& columns_;
  Workspace memory_{s_};
  Depth depth_;
  Index stage_, stages_;
  Side a_, b_;
};

}  // namespace

void contract_program(const Space& space, const ContractSchedule& schedule, const Finish& finish) {
  std::vector<int> steps(space.rank(), 1);
  steps[schedule.rows] = schedule.tile_rows;
  steps[schedule.columns] = schedule.tile_columns;
  const int shared = schedule.threads > 1 ? static_cast<int>(schedule.cuts.size()) : 0;
  const auto program = [&] {
    for_each_piece(space.region(steps), schedule.cuts, shared, [&](const Region& piece) {
      for_each_block(Block(space.rank(), schedule.lane_axis), pick(piece, schedule.batches), [&](const Block& batch) {
        const Index stages = piece[schedule.depth].pieces(schedule.depth_block * schedule.arithmetic.depth());
        loop(stages, [&](const Index& stage) { Stage(space, schedule, finish, piece, batch, stage, stages).run(); });
      });
    });
  };
  schedule.arithmetic.on_matrices ? with_matrices(program) : program();
}

int64_t contract_workspace(const Space& space, const ContractSchedule& schedule) {
  const int64_t deepest = schedule.depth_block * schedule.arithmetic.depth();
  const bool one_stage = space[schedule.depth].extent.known().value_or(deepest + 1) <= deepest;
  return Workspace(schedule).totals + (one_stage ? 0 : schedule.row_block * schedule.column_block * step_bytes);
}

}  // namespace kiln::ops
