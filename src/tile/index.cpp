#include "tile/index.hpp"

#include "core/check.hpp"

namespace kiln::tile {
namespace {

using ir::Op;

ir::Division divide(const Index& a, const Index& b) {
  if (b.constant().value_or(1) <= 0) reject("an index is divided by {}; the divisor must be positive", *b.constant());
  return ir::divide(builder(), a.form(), b.form());
}

Condition compare(Op op, const Index& a, const Index& b) {
  const Index difference = a - b;
  if (difference.constant()) return {builder().apply(op, difference.value(), Index().value())};
  const ir::Id left = a.value();
  return {builder().apply(op, left, b.value())};
}

Index extreme(Op op, const Index& a, const Index& b) {
  if (const std::optional<int64_t> difference = (a - b).constant()) return (*difference < 0) == (op == Op::min) ? a : b;
  const ir::Id left = a.value();
  return Index::of(builder().apply(op, left, b.value()));
}

Index builtin(Op op, int slot = 0) {
  return Index::of(builder().add({.op = op, .type = ir::Type::index, .immediate = slot}));
}

}  // namespace

ir::Id Index::value(Where where) const {
  for (const ir::Affine::Term& term : form_.terms) require_in_scope(term.value, where);
  return ir::materialize(builder(), form_);
}

ir::Address Index::address(Where where) const {
  for (const ir::Affine::Term& term : form_.terms) require_in_scope(term.value, where);
  return ir::address(builder(), form_);
}

Index& Index::operator+=(const Index& other) {
  form_.add(other.form_);
  return *this;
}

Index& Index::operator-=(const Index& other) {
  form_.add(other.form_, -1);
  return *this;
}

Index operator+(Index a, const Index& b) { return std::move(a += b); }
Index operator-(Index a, const Index& b) { return std::move(a -= b); }
Index operator*(const Index& a, const Index& b) { return Index(ir::multiply(builder(), a.form(), b.form())); }
Index operator/(const Index& a, const Index& b) { return Index(divide(a, b).quotient); }
Index operator%(const Index& a, const Index& b) { return Index(divide(a, b).remainder); }
Index ceil_div(const Index& a, const Index& b) { return (a + b - 1) / b; }
Index min(const Index& a, const Index& b) { return extreme(Op::min, a, b); }
Index max(const Index& a, const Index& b) { return extreme(Op::max, a, b); }

Condition operator==(const Index& a, const Index& b) { return compare(Op::equal, a, b); }
Condition operator!=(const Index& a, const Index& b) { return compare(Op::not_equal, a, b); }
Condition operator<(const Index& a, const Index& b) { return compare(Op::less, a, b); }
Condition operator<=(const Index& a, const Index& b) { return compare(Op::less_equal, a, b); }
Condition operator&(Condition a, Condition b) { return {builder().apply(Op::bit_and, a.value, b.value)}; }
Condition operator|(Condition a, Condition b) { return {builder().apply(Op::bit_or, a.value, b.value)}; }

Index select(Condition condition, const Index& if_true, const Index& if_false) {
  if (const std::optional<int64_t> known = builder().constant_value(condition.value)) {
    return *known != 0 ? if_true : if_false;
  }
  const ir::Id first = if_true.value();
  return Index::of(builder().apply(Op::select, condition.value, first, if_false.value()));
}

Index parameter(int slot) { return builtin(Op::parameter, slot); }
Index buffer(int slot) { return builtin(Op::buffer, slot); }
Index thread() { return builtin(Op::thread); }
Index group() { return builtin(Op::group); }
Index groups() { return builtin(Op::groups); }
Index workspace() { return builtin(Op::workspace); }

}  // namespace kiln::tile
