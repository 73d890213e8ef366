#include "ops/common/dropout.hpp"

#include <array>
#include <cmath>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "kiln/tile/cast.hpp"

namespace kiln::ops {
namespace {

using tile::Tile;
using Words = std::array<Tile, 4>;

/// The high word of the unsigned product. No sum of the halves' products overflows.
Tile high_product(const Tile& word, uint32_t factor) {
  const Tile low = word & 0xffff;
  const Tile high = shift_right_unsigned(word, 16);
  const Tile middle = high * (factor & 0xffff) + shift_right_unsigned(low * (factor & 0xffff), 16);
  const Tile other = low * (factor >> 16) + (middle & 0xffff);
  return high * (factor >> 16) + shift_right_unsigned(middle, 16) + shift_right_unsigned(other, 16);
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
  using namespace tile;
  const auto given = [&](int64_t word) {
    return View(buffer(space.home(counter).slot) + word * size_of(s32), s32, {}).unchanging().load(at);
  };
  const bool is_short = space.operand(counter).counted < 0x1p32;
  const Tile index = space.count(counter, at, is_short ? Type::s32 : Type::s64);
  const Tile block = shift_right_unsigned(index, 2);
  const Words words =
      philox({cast(block, s32), is_short ? Tile::constant(Type::s32, 0) : cast(block >> 32, s32), given(2), given(3)},
             given(0), given(1));
  const Tile is_odd = (cast(index, s32) & 1) != 0;
  const Tile word =
      select((cast(index, s32) & 2) != 0, select(is_odd, words[3], words[2]), select(is_odd, words[1], words[0]));
  if (dropout.probability == 1) return Tile::constant(Type::mask, 0);
  return (word ^ 0x80000000) >= std::ceil(dropout.probability * 0x1p32) - 0x1p31;
}

}  // namespace kiln::ops
