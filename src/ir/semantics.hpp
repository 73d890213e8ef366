// What each lane-wise operation computes. The interpreter and the constant folder share it, so they cannot disagree.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>

#include "ir/program.hpp"

namespace kiln::ir {

/// One lane of any type: an integer, a truth value, or a float's bits, sign-extended.
using Bits = int64_t;

inline float as_float(Bits bits) { return std::bit_cast<float>(static_cast<int32_t>(bits)); }
inline Bits bits_of(float value) { return std::bit_cast<int32_t>(value); }

namespace semantics {

template <class Visit>
bool on_floats(Op op, const Visit& visit) {
  const auto number = [&](auto f) {
    visit([f](Bits a, Bits b, Bits c) { return bits_of(f(as_float(a), as_float(b), as_float(c))); });
    return true;
  };
  const auto truth = [&](auto f) {
    visit([f](Bits a, Bits b, Bits) -> Bits { return f(as_float(a), as_float(b)); });
    return true;
  };
  switch (op) {
    case Op::add: return number([](float a, float b, float) { return a + b; });
    case Op::sub: return number([](float a, float b, float) { return a - b; });
    case Op::mul: return number([](float a, float b, float) { return a * b; });
    case Op::div: return number([](float a, float b, float) { return a / b; });
    case Op::min: return number([](float a, float b, float) { return a < b || std::isnan(a) ? a : b; });
    case Op::max: return number([](float a, float b, float) { return a > b || std::isnan(a) ? a : b; });
    case Op::fma: return number([](float a, float b, float c) { return std::fma(a, b, c); });
    case Op::sqrt: return number([](float a, float, float) { return std::sqrt(a); });
    case Op::round: return number([](float a, float, float) { return std::nearbyint(a); });
    case Op::equal: return truth(std::equal_to());
    case Op::not_equal: return truth(std::not_equal_to());
    case Op::less: return truth(std::less());
    case Op::less_equal: return truth(std::less_equal());
    case Op::to_int:
      visit([](Bits a, Bits, Bits) -> Bits {
        const float x = as_float(a);
        return std::fabs(x) < 0x1p31F ? std::lrint(x) : std::numeric_limits<int32_t>::min();
      });
      return true;
    default: return false;
  }
}

template <class Signed, class Visit>
bool on_integers(Op op, int64_t shift, const Visit& visit) {
  using Unsigned = std::make_unsigned_t<Signed>;
  const auto wrapping = [&](auto f) {
    visit([f](Bits a, Bits b, Bits) -> Bits {
      return static_cast<Signed>(f(static_cast<Unsigned>(a), static_cast<Unsigned>(b)));
    });
    return true;
  };
  const auto exact = [&](auto f) {
    visit([f](Bits a, Bits b, Bits) -> Bits { return f(a, b); });
    return true;
  };
  switch (op) {
    case Op::add: return wrapping(std::plus());
    case Op::sub: return wrapping(std::minus());
    case Op::mul: return wrapping(std::multiplies());
    case Op::div: return wrapping(std::divides());
    case Op::rem: return wrapping(std::modulus());
    case Op::min: return exact([](Bits a, Bits b) { return a < b ? a : b; });
    case Op::max: return exact([](Bits a, Bits b) { return a > b ? a : b; });
    case Op::bit_and: return exact(std::bit_and());
    case Op::bit_or: return exact(std::bit_or());
    case Op::bit_xor: return exact(std::bit_xor());
    case Op::shift_left: return wrapping([shift](Unsigned a, Unsigned) { return a << shift; });
    case Op::shift_right: return wrapping([shift](Unsigned a, Unsigned) { return a >> shift; });
    case Op::shift_right_signed: return exact([shift](Bits a, Bits) { return a >> shift; });
    case Op::equal: return exact(std::equal_to());
    case Op::not_equal: return exact(std::not_equal_to());
    case Op::less: return exact(std::less());
    case Op::less_equal: return exact(std::less_equal());
    case Op::to_float: return exact([](Bits a, Bits) { return bits_of(static_cast<float>(a)); });
    default: return false;
  }
}

}  // namespace semantics

/// If `node` works lane by lane, calls `visit` with its function from three lanes to one, and returns true.
/// `operands` is the type of the node's first argument.
template <class Visit>
bool with_lane_function(const Node& node, Type operands, const Visit& visit) {
  if (node.op == Op::select) {
    visit([](Bits a, Bits b, Bits c) { return a != 0 ? b : c; });
    return true;
  }
  if (node.op == Op::bitcast) {
    visit([](Bits a, Bits, Bits) { return a; });
    return true;
  }
  if (operands == Type::f32) return semantics::on_floats(node.op, visit);
  if (operands == Type::s32) return semantics::on_integers<int32_t>(node.op, node.immediate, visit);
  return semantics::on_integers<int64_t>(node.op, node.immediate, visit);
}

}  // namespace kiln::ir
