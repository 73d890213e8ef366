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
inline double as_double(Bits bits) { return std::bit_cast<double>(bits); }
inline Bits bits_of(float value) { return std::bit_cast<int32_t>(value); }
inline Bits bits_of(double value) { return std::bit_cast<Bits>(value); }

namespace semantics {

template <class Real>
Real as(Bits bits) {
  return std::bit_cast<Real>(static_cast<std::conditional_t<std::is_same_v<Real, float>, int32_t, int64_t>>(bits));
}

template <class Real, class Visit>
bool on_floats(Op op, const Visit& visit) {
  using Other = std::conditional_t<std::is_same_v<Real, float>, double, float>;
  const auto number = [&](auto f) {
    visit([f](Bits a, Bits b, Bits c) { return bits_of(f(as<Real>(a), as<Real>(b), as<Real>(c))); });
    return true;
  };
  const auto truth = [&](auto f) {
    visit([f](Bits a, Bits b, Bits) -> Bits { return f(as<Real>(a), as<Real>(b)); });
    return true;
  };
  switch (op) {
    case Op::add: return number([](Real a, Real b, Real) { return a + b; });
    case Op::sub: return number([](Real a, Real b, Real) { return a - b; });
    case Op::mul: return number([](Real a, Real b, Real) { return a * b; });
    case Op::div: return number([](Real a, Real b, Real) { return a / b; });
    case Op::min: return number([](Real a, Real b, Real) { return a < b || std::isnan(a) ? a : b; });
    case Op::max: return number([](Real a, Real b, Real) { return a > b || std::isnan(a) ? a : b; });
    case Op::fma: return number([](Real a, Real b, Real c) { return std::fma(a, b, c); });
    case Op::sqrt: return number([](Real a, Real, Real) { return std::sqrt(a); });
    case Op::round: return number([](Real a, Real, Real) { return std::nearbyint(a); });
    case Op::convert: return number([](Real a, Real, Real) { return static_cast<Other>(a); });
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

template <class Integer, class Visit>
bool on_integers(Op op, int64_t shift, const Visit& visit) {
  using Unsigned = std::make_unsigned_t<Integer>;
  using Signed = std::make_signed_t<Integer>;
  const auto wrapping = [&](auto f) {
    visit([f](Bits a, Bits b, Bits) -> Bits {
      return static_cast<Signed>(f(static_cast<Unsigned>(a), static_cast<Unsigned>(b)));
    });
    return true;
  };
  const auto exact = [&](auto f) {
    visit([f](Bits a, Bits b, Bits) -> Bits { return f(static_cast<Integer>(a), static_cast<Integer>(b)); });
    return true;
  };
  switch (op) {
    case Op::add: return wrapping(std::plus());
    case Op::sub: return wrapping(std::minus());
    case Op::mul: return wrapping(std::multiplies());
    case Op::mul_high: return wrapping([](uint64_t a, uint64_t b) { return a * b >> 32; });
    case Op::div: return wrapping(std::divides());
    case Op::rem: return wrapping(std::modulus());
    case Op::min: return exact([](Integer a, Integer b) { return a < b ? a : b; });
    case Op::max: return exact([](Integer a, Integer b) { return a > b ? a : b; });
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
  if (node.op == Op::pack) {
    visit([](Bits a, Bits b, Bits) {
      return static_cast<Bits>(static_cast<uint64_t>(b) << 32 | static_cast<uint32_t>(a));
    });
    return true;
  }
  if (node.op == Op::unpack) {
    visit([shift = 32 * node.immediate](Bits a, Bits, Bits) -> Bits { return static_cast<int32_t>(a >> shift); });
    return true;
  }
  if (operands == Type::f32) return semantics::on_floats<float>(node.op, visit);
  if (operands == Type::f64) return semantics::on_floats<double>(node.op, visit);
  if (operands == Type::u64) return semantics::on_integers<uint64_t>(node.op, node.immediate, visit);
  if (operands == Type::s32) return semantics::on_integers<int32_t>(node.op, node.immediate, visit);
  return semantics::on_integers<int64_t>(node.op, node.immediate, visit);
}

}  // namespace kiln::ir
