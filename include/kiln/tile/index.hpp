#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/tile/value.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// A 64-bit integer that the whole group shares: a size, a position or an address. Code written over indices serves
/// static and run-time shapes alike, because arithmetic on constants records nothing.
class Index {
 public:
  Index(int64_t constant = 0) : form_{.constant = constant, .terms = {}} {}  // NOLINT(google-explicit-constructor)
  /// `index * 0.5` would be 0.
  Index(std::floating_point auto) = delete;

  /// Its value, if that is known while the kernel is built.
  std::optional<int64_t> constant() const { return form_.terms.empty() ? std::optional(form_.constant) : std::nullopt; }
  /// Whether it is known, now, to be that.
  bool is(const Index& other) const { return form_ == other.form_; }
  /// Whether it is known, now, to be a multiple of that.
  bool is_multiple_of(int64_t number) const;

  Index& operator+=(const Index& other);
  Index& operator-=(const Index& other);

  // For Kiln's own use. A result takes over the scope of an operand that is out of it, so the error comes at the
  // statement that uses the result, which knows its line.
  Index(ir::Affine form, Scope scope) : form_(std::move(form)), scope_(scope) {}
  static Index of(ir::Id value);
  const ir::Affine& form() const { return form_; }
  Scope scope() const { return scope_; }
  ir::Id value(Where where = Where::current()) const;

 private:
  ir::Affine form_;
  Scope scope_ = any_scope;
};

/// An index, with the line that passed it. It is for parameters only.
struct IndexOperand {
  template <std::convertible_to<Index> Number>
  IndexOperand(const Number& number, Where where = Where::current())  // NOLINT(google-explicit-constructor)
      : index(number), where(where) {}

  Index index;
  Where where;
};

Index operator+(Index a, const Index& b);
Index operator-(Index a, const Index& b);
inline Index operator-(const Index& a) { return 0 - a; }
Index operator*(const Index& a, const Index& b);
// The divisor must be positive; one that turns out not to be, at run time, counts as 1. The quotient is rounded down,
// so the remainder is never negative.
Index operator/(const Index& a, const IndexOperand& b);
Index operator%(const Index& a, const IndexOperand& b);
Index ceil_div(const Index& a, const IndexOperand& b);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);

/// A truth value that the whole group shares.
struct Condition {
  // For Kiln's own use.
  ir::Id value;
  Scope scope;
};

Condition operator==(const Index& a, const Index& b);
Condition operator!=(const Index& a, const Index& b);
Condition operator<(const Index& a, const Index& b);
Condition operator<=(const Index& a, const Index& b);
inline Condition operator>(const Index& a, const Index& b) { return b < a; }
inline Condition operator>=(const Index& a, const Index& b) { return b <= a; }
// Both sides are always evaluated.
Condition operator&&(Condition a, Condition b);
Condition operator||(Condition a, Condition b);
Condition operator!(Condition a);
Index select(Condition condition, const Index& if_true, const Index& if_false);

}  // namespace kiln::tile
#pragma GCC visibility pop
