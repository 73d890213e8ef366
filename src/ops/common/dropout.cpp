#include "ops/common/dropout.hpp"

#include <array>
#include <cmath>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "kiln/tile/cast.hpp"
#include "tile/convert.hpp"
#include "tile/shuffles.hpp"

namespace kiln::ops {
namespace {

using tile::Tile;
using Words = std::array<Tile, 4>;

Tile high_product(const Tile& word, uint32_t factor) {
  return tile::for_each_register({.op = ir::Op::mul_high, .type = tile::Type::s32},
                                 {word, Tile::constant(tile::Type::s32, static_cast<int32_t>(factor))});
}

/// Philox-4x32-10, of Salmon, Moraes, Dror and Shaw (2011).
Words philox(Words x, Tile low_key, Tile high_key) {
  constexpr uint32_t first = 0xD2511F53, second = 0xCD9E8D57;
  for (int round = 0; round < 10; ++round) {
    x = {high_product(x[2], second) ^ x[1] ^ low_key, x[2] * second, high_product(x[0], first) ^ x[3] ^ high_key,
         x[0] * first};
    low_key = low_key + 0x9E3779B9;
    high_key = high_key + 0xBB67AE85;
  }
  return x;
}

/// The random words of a dropout's elements. Four neighbours share a draw. Where it can tell them, it asks for the very
/// same draw for each, and the builder makes that once.
class Draws {
 public:
  Draws(const Space& space, int counter) : space_(space), counter_(counter) {}

  Tile words_at(const tile::Block& at) const {
    const tile::TileLayout layout = at.layout();
    if (tile::target().is_gpu()) return apart(at);
    if (layout.registers() == 1) return shared(at).broadcast(layout);
    const tile::Factor slowest = layout.factors().front();
    if (slowest.place != tile::Place::reg) return apart(at);
    std::vector<Tile> pieces;
    for (int reg = 0; reg < slowest.extent; ++reg) pieces.push_back(words_at(at.slice(slowest.axis, reg)));
    return concat(slowest.axis, pieces);
  }

 private:
  tile::Type index_type() const {
    return space_.operand(counter_).counted < 0x1p32 ? tile::Type::s32 : tile::Type::s64;
  }

  Words draw(const Tile& number, const tile::Block& at) const {
    const auto given = [&](int64_t word) {
      return tile::View(tile::buffer(space_.home(counter_).slot) + word * size_of(s32), s32, {}).unchanging().load(at);
    };
    const Tile high = number.type() == tile::Type::s32 ? Tile::constant(tile::Type::s32, 0) : cast(number >> 32, s32);
    return philox({cast(number, s32), high, given(2), given(3)}, given(0), given(1));
  }

  static Tile pick(const Words& words, const Tile& index) {
    const Tile is_odd = (index & 1) != 0;
    return select((index & 2) != 0, select(is_odd, words[3], words[2]), select(is_odd, words[1], words[0]));
  }

  Tile apart(const tile::Block& at) const {
    const Tile index = space_.count(counter_, at, index_type());
    return pick(draw(shift_right_unsigned(index, 2), at), cast(index, s32));
  }

  /// For one register of a CPU.
  Tile shared(const tile::Block& at) const {
    using namespace tile;
    const int axis = at.lane_axis();
    if (axis == no_axis || space_.course(counter_, axis) != nullptr) return apart(at);
    const Index first = space_.first_count(counter_, at);
    const Index step = space_.first_count(counter_, at.with(axis, {.origin = at[axis].position(1)})) - first;
    const Tile lanes = lane_numbers().as(at.spread());
    const auto draw_from = [&](const Index& start, const Index& apart) {
      return draw(
          counted(start / 4, index_type()) + cast(lanes, storage_type(index_type())) * counted(apart, index_type()),
          at);
    };
    const auto remainder = [&](int64_t divisor) { return (first.form().constant % divisor + divisor) % divisor; };
    if (!(first - remainder(4)).is_multiple_of(4)) return apart(at);
    // Each lane has a draw to itself, which serves other registers too.
    if (step.is_multiple_of(4)) return draw_from(first - remainder(4), step / 4)[remainder(4)];
    if (!step.is(1) || remainder(4) != 0) return apart(at);
    // A vector of draws serves four registers in a row.
    const int64_t skipped = remainder(int64_t{4} * target().lanes) / target().lanes * target().lanes;
    Words words = draw_from(first - skipped, 1);
    const Tile source = shift_right_unsigned(lanes + static_cast<double>(skipped), 2);
    for (Tile& word : words) word = for_each_register({.op = ir::Op::lookup, .type = Type::s32}, {word, source});
    return pick(words, lanes);
  }

  const Space& space_;
  int counter_;
};

}  // namespace

void check_dropout(std::string_view operation, const Dropout& dropout, const Tensor& dst) {
  if (std::isnan(dropout.probability) || dropout.probability < 0 || dropout.probability > 1)
    reject("{}: a dropout's probability is {}; it must be from 0 to 1", operation, dropout.probability);
  const Tensor& key = dropout.seed_and_offset;
  check_tensor(operation, "seed_and_offset", key);
  if ((key.type != s64 && key.type != u64) || key.dims != Dims{2} || key.layout.is_any() ||
      key.offset(std::array<int64_t, 1>{1}) != 1)
    reject("{}: a dropout's seed_and_offset is {} {}; it must be two s64 or u64, side by side", operation,
           name_of(key.type), to_string(key.dims));
  if (!dropout.mask) return;
  check_tensor(operation, "a dropout's mask", *dropout.mask);
  if (dropout.mask->dims != dst.dims || !dropout.mask->layout.blocks().empty()) {
    reject("{}: a dropout's mask is {} {}, and dst is {}; it needs dst's dimensions, and a layout with no blocks",
           operation, to_string(dropout.mask->dims), to_string(dropout.mask->layout), to_string(dst.dims));
  }
  check_no_self_overlap(operation, "a dropout's mask", *dropout.mask);
}

Tile kept_by(const Dropout& dropout, const Space& space, int counter, const tile::Block& at) {
  if (dropout.probability == 1) return Tile::constant(tile::Type::mask, 0);
  return (Draws(space, counter).words_at(at) ^ 0x80000000) >= std::ceil(dropout.probability * 0x1p32) - 0x1p31;
}

}  // namespace kiln::ops
