#include "tile/tile.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <initializer_list>

#include "core/check.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::Op;

/// The types that an operation takes.
enum class Takes : uint8_t { f32, s32, numbers, bits };

Type common_type(std::string_view name, Takes takes, std::span<const Operand> operands) {
  std::optional<Type> type;
  for (const Operand& operand : operands) {
    if (operand.tile == nullptr) continue;
    if (type && *type != operand.tile->type()) {
      misuse(operand.where, "{} mixes {} with {}; convert one of them", name, name_of(*type),
             name_of(operand.tile->type()));
    }
    type = operand.tile->type();
  }
  const Type found = type.value_or(Type::f32);
  const bool allowed = found == Type::f32   ? takes == Takes::f32 || takes == Takes::numbers
                       : found == Type::s32 ? takes != Takes::f32
                                            : takes == Takes::bits;
  if (!allowed) misuse(operands[0].where, "{} does not take {} tiles", name, name_of(found));
  return found;
}

Id constant_of(Type type, double value, Where where) {
  if (type == Type::f32) return builder().constant(type, std::bit_cast<int32_t>(static_cast<float>(value)));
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
    for (const Id value : operand.tile->values()) require_in_scope(value, operand.where);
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

Tile shift(Op op, Operand a, int bits) {
  if (bits < 0 || bits > 31) misuse(a.where, "a shift by {} bits; it must be between 0 and 31", bits);
  const std::span<const Operand> operands(&a, 1);
  return zip("shift", common_type("shift", Takes::s32, operands), operands,
             [&](const std::array<Id, 3>& in) { return builder().shift(op, in[0], bits); });
}

bool is_s32(const Operand& a) { return a.tile != nullptr && a.tile->type() == Type::s32; }

}  // namespace

Tile::Tile(TileLayout layout, std::vector<Id> values) : layout_(layout), values_(std::move(values)) {
  expect(std::ssize(values_) == layout_.registers(), "a tile has a value for each register");
}

Tile Tile::constant(Type type, double value) { return {{}, {constant_of(type, value, Where::current())}}; }
Tile Tile::splat(const Index& value) { return {{}, {builder().apply(Op::splat, value.value())}}; }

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
Tile operator/(Operand a, Operand b) { return apply(Op::div, Takes::f32, {a, b}); }
Tile operator-(Operand a) { return is_s32(a) ? 0 - a : bitcast(bitcast(a) ^ 0x80000000); }
Tile abs(Operand a) { return is_s32(a) ? max(a, -a) : bitcast(bitcast(a) & 0x7fffffff); }
Tile min(Operand a, Operand b) { return apply(Op::min, Takes::numbers, {a, b}); }
Tile max(Operand a, Operand b) { return apply(Op::max, Takes::numbers, {a, b}); }
Tile clamp(Operand a, Operand low, Operand high) { return min(max(a, low), high); }

Tile fma(Operand a, Operand b, Operand c) { return apply(Op::fma, Takes::f32, {a, b, c}); }
Tile sqrt(Operand a) { return apply(Op::sqrt, Takes::f32, {a}); }
Tile round(Operand a) { return apply(Op::round, Takes::f32, {a}); }

Tile operator&(Operand a, Operand b) { return apply(Op::bit_and, Takes::bits, {a, b}); }
Tile operator|(Operand a, Operand b) { return apply(Op::bit_or, Takes::bits, {a, b}); }
Tile operator^(Operand a, Operand b) { return apply(Op::bit_xor, Takes::bits, {a, b}); }
Tile operator~(Operand a) { return a ^ -1; }
Tile operator<<(Operand a, int bits) { return shift(Op::shift_left, a, bits); }
Tile operator>>(Operand a, int bits) { return shift(Op::shift_right_signed, a, bits); }
Tile shift_right_unsigned(Operand a, int bits) { return shift(Op::shift_right, a, bits); }

Tile operator==(Operand a, Operand b) { return apply(Op::equal, Takes::numbers, {a, b}); }
Tile operator!=(Operand a, Operand b) { return apply(Op::not_equal, Takes::numbers, {a, b}); }
Tile operator<(Operand a, Operand b) { return apply(Op::less, Takes::numbers, {a, b}); }
Tile operator<=(Operand a, Operand b) { return apply(Op::less_equal, Takes::numbers, {a, b}); }
Tile operator>(Operand a, Operand b) { return b < a; }
Tile operator>=(Operand a, Operand b) { return b <= a; }
Tile is_nan(Operand a) { return apply(Op::not_equal, Takes::f32, {a, a}); }

Tile select(Operand mask, Operand if_true, Operand if_false) {
  if (mask.tile == nullptr || mask.tile->type() != Type::mask) {
    misuse(mask.where, "select needs a mask first, such as a comparison gives");
  }
  const std::array operands{mask, if_true, if_false};
  return zip("select", common_type("select", Takes::numbers, std::span(operands).last(2)), operands,
             [](const std::array<Id, 3>& in) { return builder().apply(Op::select, in[0], in[1], in[2]); });
}

Tile to_float(Operand a) {
  return a.tile != nullptr && a.tile->type() == Type::f32 ? *a.tile : apply(Op::to_float, Takes::s32, {a});
}
Tile to_int(Operand a) { return apply(Op::to_int, Takes::f32, {a}); }
Tile bitcast(Operand a) { return apply(Op::bitcast, Takes::numbers, {a}); }

}  // namespace kiln::tile
