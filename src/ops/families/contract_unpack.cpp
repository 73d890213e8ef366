#include "ops/families/contract_unpack.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"
#include "tile/tensor_cores.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

/// The weights take the place of the instruction's rows, of which it has more. A lane holds neighbouring columns of
/// them.
constexpr int column_run = unpacked_columns / fragment_lines;

int fields_in_word(const Space& space) { return 32 / size_in_bits(space.type(slot::weights)); }

/// The digits of the weights as words, if they have any.
std::optional<std::vector<Space::Digit>> word_digits(const Space& space) {
  const int depth = dot_axes(space).depth;
  const int fields = fields_in_word(space);
  const Space::Home home = space.home(slot::weights);
  const auto is_whole = [](const Size& bytes) { return bytes.is_multiple_of(4); };
  if (!space.is_contiguous(slot::weights, depth) || !is_whole(home.offset) ||
      !std::ranges::all_of(home.shifts, is_whole))
    return std::nullopt;
  std::vector<Space::Digit> digits;
  bool is_first = true;
  for (Space::Digit digit : space.operand(slot::weights).digits) {
    if (digit.axis == depth && std::exchange(is_first, false)) {
      if (digit.extent % fields != 0) return std::nullopt;
      digit.extent /= fields;
    } else if (digit.stride.is_multiple_of(fields)) {
      digit.stride = digit.stride.divided_by(fields);
    } else {
      return std::nullopt;
    }
    if (digit.extent != 1) digits.push_back(std::move(digit));
  }
  return digits;
}

/// Words of `type` with these numbers in their halves.
Tile halves(const Tile& low, const Tile& high, DataType type) {
  std::vector<ir::Id> values(low.values().size());
  for (size_t reg = 0; reg < values.size(); ++reg)
    values[reg] = pack_factors(std::array{low.values()[reg], high.values()[reg]}, type);
  return {low.layout(), std::move(values)};
}

/// Turns words of weights into words of two factors each, less their zero points.
class Unpacker {
 public:
  Unpacker(const Space& space, DataType type)
      : weights_(space, slot::weights),
        type_(type),
        bits_(size_in_bits(weights_.type())),
        has_small_zero_points_(!weights_.has_zero_points() ||
                               size_in_bits(space.type(slot::weights_zero_points)) <= 4) {}

  int pairs() const { return 16 / bits_; }
  /// The fields of a word that make a pair. Those that are half a word apart are unpacked together.
  std::array<int, 2> fields(int pair) const {
    return is_by_halves() ? std::array{pair, pair + pairs()} : std::array{2 * pair, 2 * pair + 1};
  }

  Tile unpack(const Tile& words, int pair, const Tile& zero_points) const {
    if (!is_by_halves())
      return halves(unpack_byte(words, 2 * pair, zero_points), unpack_byte(words, 2 * pair + 1, zero_points), type_);
    const Tile shifted = shift_right_unsigned(words, pair * bits_);
    if (!is_integer(weights_.type())) return less(widen_floats(shifted, weights_.type(), type_), zero_points);
    // A field becomes the low bits of a number whose last place is worth 1. A signed one is made positive first.
    const int base = type_ == bf16 ? 0x4300 : 0x6400;
    const int sign = is_signed(weights_.type()) ? 1 << (bits_ - 1) : 0;
    const Tile raised = (shifted & twice((1 << bits_) - 1)) ^ twice(base | sign);
    const Tile excess = Tile::constant(Type::s32, (type_ == bf16 ? 128 : 1024) + sign);
    return has_small_zero_points_ ? subtract(raised, excess + zero_points)
                                  : less(subtract(raised, excess), zero_points);
  }

 private:
  bool is_by_halves() const { return bits_ < 8 || (!is_integer(weights_.type()) && weights_.type() != e8m0); }

  Tile subtract(const Tile& pairs, const Tile& integers) const {
    const Tile negated = to_float(-integers);
    return fma_halves(pairs, twice(type_ == bf16 ? 0x3f80 : 0x3c00), halves(negated, negated, type_), type_);
  }
  Tile less(const Tile& pairs, const Tile& zero_points) const {
    return weights_.has_zero_points() ? subtract(pairs, zero_points) : pairs;
  }

  Tile unpack_byte(const Tile& words, int which, const Tile& zero_points) const {
    const DataType type = weights_.type();
    const Tile byte = shift_right_unsigned(words, 8 * which) & 0xff;
    if (type != s8 && type != u8) return to_float(decode(byte, type)) - to_float(zero_points);
    // As for smaller fields, but in f32. A conversion from an integer would take four times as long.
    const int sign = type == s8 ? 0x80 : 0;
    return bitcast(byte ^ (0x4b000000 | sign)) - to_float(zero_points + ((1 << 23) + sign));
  }

  Multiplicand weights_;
  DataType type_;
  int bits_;
  bool has_small_zero_points_;
};

/// One group's part of a tile.
class Multiplier {
 public:
  Multiplier(const Space& space, const UnpackSchedule& schedule, const Block& tile)
      : space_(space),
        schedule_(schedule),
        tile_(tile),
        axes_(dot_axes(space)),
        weights_(space, slot::weights),
        unpacker_(space, schedule.tensor_cores->a),
        fields_(fields_in_word(space)),
        stretch_(static_cast<int>(std::gcd<int64_t>(weights_.group(), schedule.depth))) {}

  /// Adds the products for the words in `range`.
  Tile add_turn(Tile total, const Range& range) const {
    const TileLayout spread =
        fragment_spread(axes_.columns, axes_.depth, schedule_.run).with({axes_.columns, column_run, Place::run});
    const Block words = tile_.with_spread(spread).with(axes_.rows, {}).with(axes_.depth, range);
    const Tile loaded = word_view().load(words).broadcast(words.layout());
    const int units = stretch_ / fields_ / words.unit(axes_.depth);
    const DotAxes turned{axes_.columns, axes_.rows, axes_.depth};
    const TileLayout layout = tensor_core_spread(turned)
                                  .with_registers(axes_.columns, column_run)
                                  .with_registers(axes_.rows, tile_.registers(axes_.rows));
    for (int first = 0; first < words.registers(axes_.depth); first += units) {
      const Range own = words.slice(axes_.depth, first)[axes_.depth];
      const Block shared = tile_.with(axes_.depth, {own.origin * fields_, 1, min(own.count, 1), min(own.count, 1)});
      const Tile zero_points = weights_.zero_points(shared);
      const Tile scales = weights_.has_inner_scales() ? weights_.scales(shared) : Tile::constant(Type::f32, 1);
      Tile sums = Tile::constant(Type::f32, 0).broadcast(layout);
      for (int unit = first; unit < first + units; ++unit) {
        const Fragments rows = rows_of(words.slice(axes_.depth, unit)[axes_.depth]);
        sums = dot_fragments(sums, columns_of(loaded.slice(axes_.depth, unit), zero_points), rows, turned,
                             *schedule_.tensor_cores);
      }
      total = fma(in_runs(sums), scales, total);
    }
    return total;
  }

 private:
  View word_view() const {
    std::vector<Digit> digits;
    for (const Space::Digit& digit : word_digits(space_).value_or(std::vector<Space::Digit>()))
      digits.push_back({digit.axis, digit.extent, digit.stride.index()});
    return {weights_.view().address(), s32, std::move(digits)};
  }

  /// The source's elements for one register of words, paired as the weights are.
  Fragments rows_of(const Range& words) const {
    const Block at = tile_.with_spread(fragment_spread(axes_.rows, axes_.depth, schedule_.run * fields_))
                         .with(axes_.columns, {})
                         .with(axes_.depth, {words.origin * fields_, words.size * fields_, words.count * fields_,
                                             words.count * fields_});
    const GpuFeed src(space_, slot::src, {.tensor_cores = schedule_.tensor_cores});
    const Tile elements = src.load(at).broadcast(at.layout());
    Fragments rows(at.registers(axes_.rows));
    for (int row = 0; row < std::ssize(rows); ++row) {
      const Tile line = elements.slice(axes_.rows, row);
      for (int first = 0; first < std::ssize(line.values()); first += fields_) {
        for (int pair = 0; pair < unpacker_.pairs(); ++pair) {
          const auto [low, high] = unpacker_.fields(pair);
          rows[row].push_back(
              pack_factors(std::array{line.values()[first + low], line.values()[first + high]}, src.type()));
        }
      }
    }
    return rows;
  }

  Fragments columns_of(const Tile& words, const Tile& zero_points) const {
    const TileLayout& layout = words.layout();
    Fragments columns(column_run, std::vector<ir::Id>(static_cast<size_t>(schedule_.run) * unpacker_.pairs()));
    for (int pair = 0; pair < unpacker_.pairs(); ++pair) {
      const Tile factors = unpacker_.unpack(words, pair, zero_points);
      for (int reg = 0; reg < layout.registers(); ++reg) {
        columns[layout.position(reg, axes_.columns, Place::run)]
               [layout.position(reg, axes_.depth, Place::run) * unpacker_.pairs() + pair] = factors.values()[reg];
      }
    }
    return columns;
  }

  /// A lane's registers along the columns hold neighbours.
  Tile in_runs(const Tile& sums) const {
    const TileLayout layout = tile_.layout();
    std::vector<ir::Id> values(layout.registers());
    for (int reg = 0; reg < layout.registers(); ++reg) {
      const Tile pair = sums.slice(axes_.rows, layout.position(reg, axes_.rows))
                            .slice(axes_.columns, layout.position(reg, axes_.columns, Place::run));
      values[reg] = pair.values()[layout.position(reg, axes_.rows, Place::run)];
    }
    return {layout, std::move(values)};
  }

  const Space& space_;
  const UnpackSchedule& schedule_;
  const Block& tile_;
  DotAxes axes_;
  Multiplicand weights_;
  Unpacker unpacker_;
  int fields_;
  int stretch_;  // Of the depth, with one scale and one zero point.
};

/// Adds up the groups' sums through shared memory. Each group finishes some of the rows.
void finish_together(const Space& space, const UnpackSchedule& schedule, const Block& tile, const Tile& sums,
                     const Finish& finish) {
  const auto [m, n, k] = dot_axes(space);
  const int pitch = unpacked_columns + 4;
  builder().thread_block() = {.groups = schedule.groups,
                              .shared_bytes = int64_t{schedule.groups} * schedule.rows * pitch * size_of(f32)};
  const View parts(shared_memory(), f32, {{k, 0, schedule.rows * pitch}, {m, 0, pitch}, {n, 0, 1}});
  const Index member = group() % schedule.groups;
  const Block whole = Block(space.rank(), tile.spread())
                          .with(m, Range::whole(0, schedule.rows))
                          .with(n, Range::whole(0, unpacked_columns));
  parts.store(whole.with(k, {.origin = member}), sums);
  perform(ir::Op::block_sync);

  const TileLayout across = TileLayout().with_lanes(n, unpacked_columns);
  const int share = schedule.rows / schedule.groups;
  const Tile all = parts.load(
      whole.with_spread(across).with(m, Range::whole(member * share, share)).with(k, Range::whole(0, schedule.groups)));
  perform(ir::Op::block_sync);
  const Block own = tile.with_spread(across).with(
      m, Range::clipped(tile[m].origin + member * share, share, space[m].extent.index(), schedule.rows));
  space.view(slot::dst).store(own, map(reduce(Reducer::sum, all, k), own, finish));
}

}  // namespace

bool suits_unpacking(const Space& space, const GpuArithmetic& arithmetic) {
  const Multiplicand weights(space, slot::weights);
  if (arithmetic.tensor_cores == nullptr || size_of(arithmetic.tensor_cores->b) != 2 ||
      size_in_bits(weights.type()) > 8 || space.has_padding())
    return false;
  const int64_t depth = space[dot_axes(space).depth].extent.known().value_or(0);
  const int fields = fields_in_word(space);
  return depth > 0 && depth % fields == 0 && weights.group() % (lanes_for_line * fields) == 0 &&
         word_digits(space).has_value();
}

UnpackSchedule schedule_unpack(const Space& space, const GpuArithmetic& arithmetic, const Target& target) {
  const auto [m, n, k] = dot_axes(space);
  const int fields = fields_in_word(space);
  UnpackSchedule s{
      .tensor_cores = arithmetic.tensor_cores,
      .rows = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(space.extent(m), fragment_lines, 32)))};
  // Where a column's words are neighbours, a lane takes several, so long as a product stays within one group.
  if (space.digits(slot::weights, k)[0].extent != fields) s.run = std::min(4, 32 / fields);
  while (Multiplicand(space, slot::weights).group() % (lanes_for_line * s.run * fields) != 0) s.run /= 2;
  // Each lane has 16 words in flight.
  s.depth = units_of(space, k, lanes_for_line * s.run * fields, std::max(1, 16 / column_run / s.run));
  for (const int axis : space.axes_by_stride(slot::dst, false)) {
    if (space[axis].name == 0) s.cuts.push_back({axis, 1});
  }
  // Blocks that run together share the weights.
  s.cuts.insert(s.cuts.end(), {{n, unpacked_columns}, {m, s.rows}});
  s.blocks = groups_for(space, s.cuts, target);
  // More rows take more registers, and then smaller blocks fill a processor better, if there are enough of them.
  const int most_groups = s.rows > fragment_lines && s.blocks > 2 * target.processors ? 4 : 8;
  s.groups = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(space.extent(k) / s.depth, 1, most_groups)));
  const int64_t turns = ceil_div(space.extent(k), int64_t{s.depth} * s.groups);
  s.cycles =
      1200.0 * static_cast<double>(turns) * std::max(1.0, 1.0 * s.blocks * s.groups / (32.0 * target.processors));
  return s;
}

void unpack_program(const Space& space, const UnpackSchedule& schedule, const Finish& finish) {
  const DotAxes axes = dot_axes(space);
  const int64_t words = space.extent(axes.depth) / fields_in_word(space);
  const int turn = schedule.depth / fields_in_word(space);
  const Sweep rounds = Sweep::whole(axes.depth, words, words, turn * schedule.groups);
  const auto multiply = [&](const Region& piece) {
    Block tile(space.rank(), fragment_spread(axes.columns, axes.rows, 2).with({axes.columns, column_run, Place::run}));
    for (const auto& [axis, length] : schedule.cuts)
      tile = tile.with(axis,
                       Range::clipped(piece[axis].begin, static_cast<int>(length), space[axis].extent.index(), length));
    const Multiplier multiplier(space, schedule, tile);
    const Tile sums = accumulate({.grain = rounds.step}, tile, {&rounds, 1}, [&](const Tile& total, const Block& at) {
      const Range& round = at[axes.depth];
      const Index origin = round.origin + group() % schedule.groups * turn;
      return multiplier.add_turn(
          total, round.count.is(rounds.step) ? Range::whole(origin, turn) : Range::clipped(origin, turn, words, 0));
    });
    finish_together(space, schedule, tile, sums, finish);
  };
  for_each_piece(space.region(std::vector(space.rank(), 1)), schedule.cuts, static_cast<int>(schedule.cuts.size()),
                 multiply, Takers::blocks);
}

}  // namespace kiln::ops
