#include "kiln/tile/index.hpp"

#include <algorithm>

#include "tile/addresses.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::Op;

/// The scope of a result: one that has ended, or else the inner one.
Scope joint(Scope a, Scope b) {
  if (a == b || b == any_scope) return a;
  if (a == any_scope) return b;
  return is_open(std::min(a, b)) ? std::max(a, b) : std::min(a, b);
}

Scope scope_of(const Index& index) {
  const auto is_taken = [](ir::Affine::Term term) { return !builder().in_scope(term.value); };
  return is_open(index.scope()) && std::ranges::any_of(index.form().terms, is_taken) ? taken_scope : index.scope();
}

Scope scope_of(Condition condition) {
  return is_open(condition.scope) && !builder().in_scope(condition.value) ? taken_scope : condition.scope;
}

Scope scope_of(const auto& a, const auto& b) { return joint(scope_of(a), scope_of(b)); }

/// What `compute` gives, unless the scope of its operands has ended.
template <class Compute>
Index within(Scope scope, const Compute& compute) {
  return is_open(scope) ? compute() : unusable_index(scope);
}

template <class Compute>
Condition test_within(Scope scope, const Compute& compute) {
  return is_open(scope) ? Condition{compute(), current_scope()} : Condition{ir::none, scope};
}

Index from_form(ir::Affine form) {
  const Scope scope = form.terms.empty() ? any_scope : current_scope();
  return {std::move(form), scope};
}

/// The primitives divide by nothing but positive numbers. A user's zero must not trap.
Index positive(const IndexOperand& divisor) {
  const std::optional<int64_t> known = divisor.index.constant();
  if (known.value_or(1) <= 0) misuse(divisor.where, "an index is divided by {}; the divisor must be positive", *known);
  return known || !is_users_code() ? divisor.index : max(1, divisor.index);
}

Index divide(const Index& a, const Index& b, ir::Affine ir::Division::* part) {
  return within(scope_of(a, b), [&] {
    ir::Builder& ir = builder();
    // The primitives divide nothing negative.
    if (!is_users_code() || is_natural(a)) return from_form(ir::divide(ir, a.form(), b.form()).*part);
    // Complementing a negative dividend, and then its quotient, rounds down.
    const Id sign = ir.shift(Op::shift_right_signed, a.value(), 63);
    const Id magnitude = ir.apply(Op::bit_xor, a.value(), sign);
    const Index quotient = Index::of(ir.apply(Op::bit_xor, ir.apply(Op::div, magnitude, b.value()), sign));
    return part == &ir::Division::quotient ? quotient : a - quotient * b;
  });
}

/// Then their constants order them. The difference itself may overflow.
bool differ_by_constant(const Index& a, const Index& b) { return a.form().terms == b.form().terms; }

Condition compare(Op op, const Index& a, const Index& b) {
  return test_within(scope_of(a, b), [&] {
    if (differ_by_constant(a, b))
      return builder().apply(op, Index(a.form().constant).value(), Index(b.form().constant).value());
    const Id left = a.value();
    return builder().apply(op, left, b.value());
  });
}

Index extreme(Op op, const Index& a, const Index& b) {
  return within(scope_of(a, b), [&] {
    if (differ_by_constant(a, b)) return (a.form().constant < b.form().constant) == (op == Op::min) ? a : b;
    const Id left = a.value();
    return Index::of(builder().apply(op, left, b.value()));
  });
}

Condition combine_conditions(Op op, Condition a, Condition b) {
  return test_within(scope_of(a, b), [&] { return builder().apply(op, a.value, b.value); });
}

}  // namespace

Index Index::of(Id value) { return from_form(ir::form_of(builder(), value)); }

Id Index::value(Where where) const {
  require_in_scope(*this, where);
  return ir::materialize(builder(), form_);
}

bool Index::is_multiple_of(int64_t number) const {
  if (number == 0) return is(0);
  return form_.constant % number == 0 &&
         std::ranges::all_of(form_.terms, [&](ir::Affine::Term term) { return term.coefficient % number == 0; });
}

Index& Index::operator+=(const Index& other) {
  form_.add(other.form_);
  scope_ = joint(scope_, other.scope_);
  return *this;
}

Index& Index::operator-=(const Index& other) {
  if (this == &other) return *this = Index({}, scope_);
  form_.add(other.form_, -1);
  scope_ = joint(scope_, other.scope_);
  return *this;
}

Index operator+(Index a, const Index& b) { return std::move(a += b); }
Index operator-(Index a, const Index& b) { return std::move(a -= b); }
Index operator*(const Index& a, const Index& b) {
  return within(scope_of(a, b), [&] { return from_form(ir::multiply(builder(), a.form(), b.form())); });
}
Index operator/(const Index& a, const IndexOperand& b) { return divide(a, positive(b), &ir::Division::quotient); }
Index operator%(const Index& a, const IndexOperand& b) { return divide(a, positive(b), &ir::Division::remainder); }
Index ceil_div(const Index& a, const IndexOperand& b) {
  const Index divisor = positive(b);
  return divide(a + divisor - 1, divisor, &ir::Division::quotient);
}
Index min(const Index& a, const Index& b) { return extreme(Op::min, a, b); }
Index max(const Index& a, const Index& b) { return extreme(Op::max, a, b); }

Condition operator==(const Index& a, const Index& b) { return compare(Op::equal, a, b); }
Condition operator!=(const Index& a, const Index& b) { return compare(Op::not_equal, a, b); }
Condition operator<(const Index& a, const Index& b) { return compare(Op::less, a, b); }
Condition operator<=(const Index& a, const Index& b) { return compare(Op::less_equal, a, b); }
Condition operator&&(Condition a, Condition b) { return combine_conditions(Op::bit_and, a, b); }
Condition operator||(Condition a, Condition b) { return combine_conditions(Op::bit_or, a, b); }
Condition operator!(Condition a) { return combine_conditions(Op::bit_xor, a, Index(0) == 0); }

Index select(Condition condition, const Index& if_true, const Index& if_false) {
  return within(joint(scope_of(condition), scope_of(if_true, if_false)), [&] {
    if (const std::optional<int64_t> known = builder().constant_value(condition.value)) {
      return *known != 0 ? if_true : if_false;
    }
    const Id first = if_true.value();
    return Index::of(builder().apply(Op::select, condition.value, first, if_false.value()));
  });
}

}  // namespace kiln::tile
