#include "kiln/tile/tile.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <initializer_list>

#include "core/check.hpp"
#include "tile/integer_division.hpp"
#include "tile/trace.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::Op;

/// The types that an operation takes.
enum class Takes : uint8_t { floats, s32, integers, numbers, bits, masks };

bool allows(Takes takes, Type type) {
  switch (takes) {
    case Takes::floats: return ir::is_float(type);
    case Takes::s32: return type == Type::s32;
    case Takes::integers: return !ir::is_float(type) && type != Type::mask;
    case Takes::numbers: return type != Type::mask;
    case Takes::bits: return !ir::is_float(type);
    default: return type == Type::mask;
  }
}

Type common_type(std::string_view name, Takes takes, std::span<const Operand> operands) {
  std::optional<Type> type;
  for (const Operand& operand : operands) {
    if (operand.tile == nullptr) continue;
    const Type own = operand.tile->type(operand.where);
    if (type && *type != own) {
      misuse(operand.where, "{} mixes {} with {}; convert one of them", name, name_of(*type), name_of(own));
    }
    type = own;
  }
  const Type found = type.value_or(Type::f32);
  if (!allows(takes, found)) misuse(operands[0].where, "{} does not take {} tiles", name, name_of(found));
  return found;
}

Id constant_of(Type type, double value, Where where) {
  if (type == Type::f32) return builder().constant(type, std::bit_cast<int32_t>(static_cast<float>(value)));
  if (type == Type::f64) return builder().constant(type, std::bit_cast<int64_t>(value));
  if (ir::is_wide(type)) {
    if (value != std::floor(value) || value < -0x1p63 || value >= 0x1p64)
      misuse(where, "{} is not a 64-bit integer", value);
    return builder().constant(type, static_cast<int64_t>(value >= 0x1p63 ? value - 0x1p64 : value));
  }
  if (value != std::floor(value) || value < -0x1p31 || value >= 0x1p32) {
    misuse(where, "{} is not a 32-bit integer", value);
  }
  if (type == Type::mask) return builder().constant(type, value != 0 ? (int64_t{1} << builder().lanes()) - 1 : 0);
  return builder().constant(type, static_cast<int32_t>(static_cast<int64_t>(value)));
}

/// Broadcasts the operands, with numbers as `type`, and records `make` for each register.
template <class Make>
Tile zip(std::string_view name, Type type, std::span<const Operand> operands, const Make& make) {
  TileLayout layout;
  std::array<Id, 3> arguments{ir::none, ir::none, ir::none};
  for (size_t which = 0; which < operands.size(); ++which) {
    const Operand& operand = operands[which];
    if (operand.tile == nullptr) {
      arguments[which] = constant_of(type, operand.number, operand.where);
      continue;
    }
    const std::optional<TileLayout> common = TileLayout::common(layout, operand.tile->layout());
    if (!common) {
      misuse(operand.where, "{} cannot broadcast {} against {}", name, to_string(layout),
             to_string(operand.tile->layout()));
    }
    layout = *common;
    require_in_scope(*operand.tile, operand.where);
  }
  std::vector<Id> values(layout.registers());
  for (int reg = 0; reg < std::ssize(values); ++reg) {
    for (size_t which = 0; which < operands.size(); ++which) {
      if (const Tile* tile = operands[which].tile) {
        const bool whole = tile->values().size() == values.size() && tile->layout() == layout;
        arguments[which] = tile->values()[whole ? reg : tile->layout().register_for(layout, reg)];
      }
    }
    values[reg] = make(arguments);
  }
  return {layout, std::move(values)};
}

Tile apply(Op op, Takes takes, std::initializer_list<Operand> operands) {
  const std::string_view name = ir::info(op).name;
  return zip(name, common_type(name, takes, operands), operands,
             [&, &ir = builder()](const std::array<Id, 3>& in) { return ir.apply(op, in[0], in[1], in[2]); });
}

Type type_of(const Operand& a, Type of_number) { return a.tile != nullptr ? a.tile->type(a.where) : of_number; }

Tile shift(Op op, Operand a, Operand bits) {
  const Type type = type_of(a, Type::s32);
  const int width = ir::is_wide(type) ? 64 : 32;
  if (type == Type::u64 && op == Op::shift_right_signed) op = Op::shift_right;
  if (bits.tile != nullptr) {
    const Tile counts = tile_of("shift", Type::s32, bits);
    Tile shifted = tile_of("shift", allows(Takes::integers, type) ? type : Type::s32, a);
    for (int bit = 1; bit < width; bit *= 2) {
      shifted = select({(counts & bit) != 0, bits.where}, {shift(op, shifted, bit), a.where}, shifted);
    }
    return shifted;
  }
  if (!(bits.number >= 0 && bits.number < width) || bits.number != std::floor(bits.number)) {
    misuse(a.where, "a shift by {} bits; it must be between 0 and {}", bits.number, width - 1);
  }
  const std::span<const Operand> operands(&a, 1);
  return zip("shift", common_type("shift", Takes::integers, operands), operands,
             [&](const std::array<Id, 3>& in) { return builder().shift(op, in[0], static_cast<int>(bits.number)); });
}

Tile on_integers(std::string_view name, Tile (*function)(const Tile&, const Tile&), Operand a, Operand b) {
  const std::array operands{a, b};
  return zip(name, common_type(name, Takes::s32, operands), operands,
             [&](const std::array<Id, 3>& in) { return function({{}, {in[0]}}, {{}, {in[1]}}).values()[0]; });
}

bool holds_integers(const Operand& a) { return allows(Takes::integers, type_of(a, Type::f32)); }

/// The integer that has only the sign bit of that float.
Tile sign_bit_of(const Tile& x) {
  return x.type() == Type::f64 ? Tile::constant(Type::s64, -0x1p63) : Tile::constant(Type::s32, -0x1p31);
}

Id scalar_of(std::string_view operation, Type type, const Tile& tile, Where where) {
  if (tile.type(where) != type || !tile.layout().factors().empty()) {
    misuse(where, "{} needs a 1x1 tile of {}, but this is {} of {}", operation, name_of(type), to_string(tile.layout()),
           name_of(tile.type()));
  }
  require_in_scope(tile, where);
  return tile.values()[0];
}

}  // namespace

Tile floats_of(std::string_view operation, const Operand& a) {
  return tile_of(operation, type_of(a, Type::f32) == Type::f64 ? Type::f64 : Type::f32, a);
}

Tile tile_of(std::string_view operation, Type type, const Operand& operand) {
  if (operand.tile == nullptr) return Tile::constant(type, operand.number, operand.where);
  require_in_scope(*operand.tile, operand.where);
  if (type == Type::f32 && operand.tile->type() == Type::f64) {
    misuse(operand.where, "{} does not take f64 tiles; cast this one to f32", operation);
  }
  if (operand.tile->type() != type)
    misuse(operand.where, "{} does not take {} tiles", operation, name_of(operand.tile->type()));
  return *operand.tile;
}

Tile::Tile(TileLayout layout, std::vector<Id> values)
    : layout_(layout), values_(std::move(values)), scope_(current_scope()) {
  expect(std::ssize(values_) == layout_.registers(), "a tile has a value for each register");
}

Tile Tile::constant(Type type, double value, Where where) {
  if (type < Type::f32 || type > Type::u64) misuse(where, "a tile holds f32, f64, s32, s64, u64 or mask");
  return {{}, {constant_of(type, value, where)}};
}

Type Tile::type(Where where) const {
  if (values_.empty()) misuse(where, "this tile has been moved from");
  require_in_scope(scope_, {}, where);
  return builder()[values_[0]].type;
}

Tile to_tile(const Index& index, Where where) { return {{}, {builder().apply(Op::splat, index.value(where))}}; }
Tile to_tile(Condition condition, Where where) { return to_tile(select(condition, 1, 0), where) != 0; }

Index to_index(const Tile& integer, Where where) {
  return Index::of(builder().apply(Op::widen, scalar_of("an index", Type::s32, integer, where)));
}

Condition to_condition(const Tile& mask, Where where) {
  scalar_of("a condition", Type::mask, mask, where);
  return to_index(select(mask, Tile::constant(Type::s32, 1), 0)) != 0;
}

Tile Tile::slice(int axis, int first, int count, Where where) const {
  const int length = layout_.registers_along(axis);
  if (length == 1) return *this;
  if (first < 0 || count < 1 || first + count > length) {
    misuse(where, "{} registers from {} along axis {} are outside {}", count, first, axis, to_string(layout_));
  }
  std::vector<Id> values;
  const int stride = layout_.stride(axis);
  for (auto run = values_.begin(); run != values_.end(); run += std::ptrdiff_t{length} * stride) {
    values.insert(values.end(), run + std::ptrdiff_t{first} * stride, run + std::ptrdiff_t{first + count} * stride);
  }
  return {layout_.with_registers(axis, count), std::move(values)};
}

Tile Tile::broadcast(const TileLayout& layout, Where where) const {
  if (layout == layout_) return *this;
  if (TileLayout::common(layout, layout_) != layout) {
    misuse(where, "cannot broadcast {} to {}", to_string(layout_), to_string(layout));
  }
  std::vector<Id> values(layout.registers());
  for (int reg = 0; reg < std::ssize(values); ++reg) values[reg] = values_[layout_.register_for(layout, reg)];
  return {layout, std::move(values)};
}

Tile concat(int axis, std::span<const Tile> tiles, Where where) {
  if (tiles.empty()) misuse(where, "concat needs at least one tile");
  const TileLayout across = tiles[0].layout().with_registers(axis, 1);
  int length = 0;
  for (const Tile& tile : tiles) {
    if (tile.layout().with_registers(axis, 1) != across || tile.type() != tiles[0].type()) {
      misuse(where, "concat along axis {} cannot join {} {} and {} {}", axis, name_of(tiles[0].type()),
             to_string(tiles[0].layout()), name_of(tile.type()), to_string(tile.layout()));
    }
    length += tile.layout().registers_along(axis);
  }
  const TileLayout layout = across.with_registers(axis, length);
  const int stride = length > 1 ? layout.stride(axis) : layout.registers();
  std::vector<Id> values;
  values.reserve(layout.registers());
  for (size_t outer = 0; std::ssize(values) < layout.registers(); ++outer) {
    for (const Tile& tile : tiles) {
      const size_t run = static_cast<size_t>(tile.layout().registers_along(axis)) * stride;
      const std::span<const Id> part = tile.values().subspan(outer * run, run);
      values.insert(values.end(), part.begin(), part.end());
    }
  }
  return {layout, std::move(values)};
}

Tile operator+(Operand a, Operand b) { return apply(Op::add, Takes::numbers, {a, b}); }
Tile operator-(Operand a, Operand b) { return apply(Op::sub, Takes::numbers, {a, b}); }
Tile operator*(Operand a, Operand b) { return apply(Op::mul, Takes::numbers, {a, b}); }
Tile operator/(Operand a, Operand b) {
  return holds_integers(a) || holds_integers(b) ? on_integers("div", integer_quotient, a, b)
                                                : apply(Op::div, Takes::floats, {a, b});
}
Tile operator-(Operand a) {
  if (holds_integers(a)) return 0 - a;
  const Tile x = floats_of("negation", a);
  return bitcast(bitcast(x) ^ sign_bit_of(x));
}
Tile abs(Operand a) {
  if (holds_integers(a)) return a.tile->type() == Type::u64 ? tile_of("abs", Type::u64, a) : max(a, -a);
  const Tile x = floats_of("abs", a);
  return bitcast(bitcast(x) & ~sign_bit_of(x));
}
Tile min(Operand a, Operand b) { return apply(Op::min, Takes::numbers, {a, b}); }
Tile max(Operand a, Operand b) { return apply(Op::max, Takes::numbers, {a, b}); }
Tile clamp(Operand a, Operand low, Operand high) { return min(max(a, low), high); }

Tile fma(Operand a, Operand b, Operand c) { return apply(Op::fma, Takes::floats, {a, b, c}); }
Tile sqrt(Operand a) { return apply(Op::sqrt, Takes::floats, {a}); }
Tile round(Operand a) { return apply(Op::round, Takes::floats, {a}); }

Tile floor(Operand a) {
  const Tile nearest = round(a);
  return select(nearest > a, nearest - 1, nearest);
}
Tile ceil(Operand a) { return -floor(-floats_of("ceil", a)); }
Tile trunc(Operand a) {
  const Tile x = floats_of("trunc", a);
  return bitcast(bitcast(floor(abs(x))) | (bitcast(x) & sign_bit_of(x)));
}

Tile operator&(Operand a, Operand b) { return apply(Op::bit_and, Takes::bits, {a, b}); }
Tile operator|(Operand a, Operand b) { return apply(Op::bit_or, Takes::bits, {a, b}); }
Tile operator^(Operand a, Operand b) { return apply(Op::bit_xor, Takes::bits, {a, b}); }
Tile operator~(Operand a) { return a ^ -1; }

Tile operator%(Operand a, Operand b) {
  return on_integers("rem", [](const Tile& x, const Tile& y) { return x - integer_quotient(x, y) * y; }, a, b);
}
Tile operator<<(Operand a, Operand bits) { return shift(Op::shift_left, a, bits); }
Tile operator>>(Operand a, Operand bits) { return shift(Op::shift_right_signed, a, bits); }
Tile shift_right_unsigned(Operand a, Operand bits) { return shift(Op::shift_right, a, bits); }

Tile operator&&(Operand a, Operand b) { return apply(Op::bit_and, Takes::masks, {a, b}); }
Tile operator||(Operand a, Operand b) { return apply(Op::bit_or, Takes::masks, {a, b}); }
Tile operator!(Operand a) { return apply(Op::bit_xor, Takes::masks, {a, 1}); }

Tile operator==(Operand a, Operand b) { return apply(Op::equal, Takes::numbers, {a, b}); }
Tile operator!=(Operand a, Operand b) { return apply(Op::not_equal, Takes::numbers, {a, b}); }
Tile operator<(Operand a, Operand b) { return apply(Op::less, Takes::numbers, {a, b}); }
Tile operator<=(Operand a, Operand b) { return apply(Op::less_equal, Takes::numbers, {a, b}); }
Tile operator>(Operand a, Operand b) { return b < a; }
Tile operator>=(Operand a, Operand b) { return b <= a; }
Tile is_nan(Operand a) { return apply(Op::not_equal, Takes::floats, {a, a}); }

Tile select(Operand mask, Operand if_true, Operand if_false) {
  if (mask.tile == nullptr || mask.tile->type(mask.where) != Type::mask) {
    misuse(mask.where, "select needs a mask first, such as a comparison gives");
  }
  const std::array operands{mask, if_true, if_false};
  return zip("select", common_type("select", Takes::numbers, std::span(operands).last(2)), operands,
             [](const std::array<Id, 3>& in) { return builder().apply(Op::select, in[0], in[1], in[2]); });
}

Tile to_float(Operand a) {
  const Type type = type_of(a, Type::f32);
  if (ir::is_wide(type)) return convert_wide(tile_of("to_float", type, a), Type::f32);
  return type == Type::s32 ? apply(Op::to_float, Takes::s32, {a}) : tile_of("to_float", Type::f32, a);
}
Tile to_int(Operand a) {
  if (type_of(a, Type::f32) == Type::f64) return convert_wide(floats_of("to_int", a), Type::s64);
  return apply(Op::to_int, Takes::floats, {a});
}
Tile bitcast(Operand a) { return apply(Op::bitcast, Takes::numbers, {a}); }

}  // namespace kiln::tile
