#include "ops/elementwise/numbers.hpp"

#include <algorithm>
#include <cmath>

#include "tile/convert.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

bool is_long(DataType type) { return ir::is_wide(register_type(type)); }

LongInteger long_polynomial(const std::function<Tile(const Numbers::Convert&)>& formula) {
  return {formula([](const Tile& x) { return wrapped_to(Type::s64, x); }),
          formula([](const Tile& x) { return convert_to(x, Type::f64); })};
}

}  // namespace

bool is_small_integer(float coefficient) {
  return coefficient == std::floor(coefficient) && std::fabs(coefficient) <= 256;
}

Numbers::Numbers(std::span<const DataType> sources, DataType result, bool may_be_exact)
    : are_exact_(may_be_exact && std::ranges::all_of(sources, is_integer)),
      are_bytes_(std::ranges::all_of(sources, [](DataType type) { return size_in_bits(type) <= 8; })),
      are_long_(is_long(result) || std::ranges::any_of(sources, is_long)),
      has_u64_(std::ranges::count(sources, u64) > 0),
      real_(are_long_ || (result == s32 && std::ranges::count(sources, s32) > 0) ? Type::f64 : Type::f32),
      common_(real_) {
  if (!are_exact_) return;
  if (are_bytes_) {
    common_ = Type::s32;
  } else if (is_integer(result)) {
    common_ = result == u64 ? Type::u64 : are_long_ ? Type::s64 : Type::s32;
  }
}

Tile Numbers::real(const Tile& x) const { return convert_to(x, real_); }
Tile Numbers::common(const Tile& x) const { return convert_to(x, common_); }

std::pair<Tile, Tile> Numbers::comparable(const Tile& a, const Tile& b) const {
  if (!are_exact_) return {real(a), real(b)};
  if (a.type() == b.type()) return {a, b};
  if (!has_u64_) return {convert_to(a, Type::s64), convert_to(b, Type::s64)};
  const LongInteger difference = long_polynomial([&](const Convert& as) { return as(a) - as(b); });
  return {difference.as(Type::s64), Tile::constant(Type::s64, 0)};
}

Tile Numbers::polynomial(const std::function<Tile(const Convert&)>& formula) const {
  if (!are_exact_ || are_bytes_) return formula([&](const Tile& x) { return common(x); });
  if (are_long_) return long_polynomial(formula).as(common_);
  const WideInteger value{formula([](const Tile& x) { return x; }), formula([](const Tile& x) { return to_float(x); })};
  return common_ == Type::s32 ? value.saturated() : value.to_float();
}

}  // namespace kiln::ops
