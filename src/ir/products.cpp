#include "ir/products.hpp"

#include <algorithm>
#include <cstring>

#include "core/check.hpp"

namespace kiln::ir {
namespace {

Bits field(Bits word, int which, int bits, bool has_sign) {
  const Bits value = (word >> (which * bits)) & ((1 << bits) - 1);
  return has_sign && value >= 1 << (bits - 1) ? value - (1 << bits) : value;
}

float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value; }

Bits dot(DataType a_type, DataType b_type, Bits a, Bits b, Bits sum) {
  if (a_type == bf16) {
    const auto half = [](Bits word, int which) { return flushed(as_float(field(word, which, 16, false) << 16)); };
    float total = flushed(as_float(sum));
    for (const int which : {1, 0}) total = flushed(std::fma(half(a, which), half(b, which), total));
    return bits_of(total);
  }
  const int bits = a_type == s16 ? 16 : 8;
  for (int which = 0; which < 32 / bits; ++which)
    sum += field(a, which, bits, a_type != u8) * field(b, which, bits, b_type != u8);
  return static_cast<int32_t>(sum);
}

Bits join_halves(Bits low, Bits high) { return static_cast<int32_t>((low & 0xffff) | (high & 0xffff) << 16); }

/// A double holds the exact result wherever that could change the rounding.
Bits fma_half(Bits a, Bits b, Bits c, int which) {
  const auto half = [&](Bits word) -> double { return from_f16(static_cast<uint16_t>(word >> 16 * which)); };
  return to_f16(half(a) * half(b) + half(c));
}

}  // namespace

float from_f16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = std::ldexp(exponent == 0 ? fraction : 1024 + fraction, std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t to_f16(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::fabs(value) >= 65520) return sign | 0x7c00;
  const int exponent = std::max(std::ilogb(value), -14);
  // Rounding up out of the fraction carries into the exponent, as it should.
  return sign | (((exponent + 14) << 10) + std::lrint(std::ldexp(std::fabs(value), 10 - exponent)));
}

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(flushed(value));
  return std::isnan(value) ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

uint16_t nibble_as_bf16(DataType type, Bits nibble) {
  if (type != f4_e2m1) return to_bf16(static_cast<float>(field(nibble, 0, 4, type == s4)));
  constexpr std::array magnitudes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  return to_bf16(nibble < 8 ? magnitudes[nibble] : -magnitudes[nibble - 8]);
}

Bits evaluate_fields(const Node& node, Bits a, Bits b, Bits c) {
  if (node.op == Op::to_bf16) return join_halves(to_bf16(as_float(a)), to_bf16(as_float(b)));
  if (node.op == Op::dot || node.op == Op::dot_square)
    return dot(node.storage, static_cast<DataType>(node.immediate), a, b, c);
  if (node.op == Op::fma_halves) return join_halves(fma_half(a, b, c, 0), fma_half(a, b, c, 1));
  if (node.op == Op::from_f16) return bits_of(from_f16(static_cast<uint16_t>(a)));
  if (node.op == Op::top) return as_float(a) < as_float(b) ? b : a;
  if (size_in_bits(node.storage) == 4) {
    const auto nibble = [&](int64_t which) {
      return nibble_as_bf16(node.storage, field(a, static_cast<int>(which), 4, false));
    };
    return join_halves(nibble(node.immediate), nibble(node.immediate + 4));
  }
  const auto byte = [&](int64_t which) { return field(a, static_cast<int>(which), 8, node.storage == s8); };
  return join_halves(byte(node.immediate), byte(node.immediate + 2));
}

void Matrices::run(const Node& node, int64_t a, int64_t b) {
  if (node.op == Op::matrix_begin) {
    registers_.emplace();
    shapes_ = node.immediate;
    return;
  }
  if (!registers_)
    throw_internal("matrix registers are asked for before they are used", std::source_location::current());
  std::array<Matrix, matrix_registers>& registers = *registers_;
  if (node.op == Op::matrix_end) return registers_.reset();

  for (int row = 0; row < matrix_side; ++row) {
    if (node.op == Op::matrix_dot) {
      const auto [sums, left, right, a_type, b_type] = std::bit_cast<MatrixDot>(node.immediate);
      for (int column = 0; column < matrix_side; ++column) {
        int32_t& sum = registers[sums][row][column];
        for (int word = 0; word < matrix_side; ++word)
          sum = static_cast<int32_t>(
              dot(a_type, b_type, registers[left][row][word], registers[right][word][column], sum));
      }
      continue;
    }
    auto& words = registers[node.immediate][row];
    if (node.op != Op::matrix_store) words.fill(0);
    if (node.op == Op::matrix_zero) continue;  // It has no arguments, so `a` and `b` may be anything.
    void* const memory = std::bit_cast<void*>(a + row * b);
    const MatrixShape shape = MatrixShape::of(shapes_, node.immediate);
    const size_t bytes = row < shape.rows ? shape.words * sizeof(int32_t) : 0;
    if (node.op == Op::matrix_load) std::memcpy(words.data(), memory, bytes);
    if (node.op == Op::matrix_store) std::memcpy(memory, words.data(), bytes);
  }
}

}  // namespace kiln::ir
