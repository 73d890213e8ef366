#include "ir/affine.hpp"

#include <algorithm>
#include <numeric>

namespace kiln::ir {
namespace {

using Term = Affine::Term;

int64_t wrapping_fma(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) + static_cast<uint64_t>(c));
}

void add_term(Affine& form, Id value, int64_t coefficient, int64_t factor = 1) {
  auto at = std::ranges::lower_bound(form.terms, value, {}, &Term::value);
  if (at == form.terms.end() || at->value != value) at = form.terms.insert(at, {value, 0});
  at->coefficient = wrapping_fma(coefficient, factor, at->coefficient);
  if (at->coefficient == 0) form.terms.erase(at);
}

Division divide_by_constant(Builder& builder, const Affine& a, int64_t divisor) {
  // Whole multiples of the divisor go straight to the quotient. With a negative part, the rest could be negative.
  const bool separable =
      a.constant >= 0 && std::ranges::all_of(a.terms, [](Term term) { return term.coefficient > 0; });
  Division result;
  Affine rest = a;
  if (separable) {
    result.quotient.constant = a.constant / divisor;
    rest = {.constant = a.constant % divisor};
    for (const Term& term : a.terms) {
      if (term.coefficient % divisor == 0) {
        result.quotient.terms.push_back({term.value, term.coefficient / divisor});
      } else {
        rest.terms.push_back(term);
      }
    }
  }
  // What lies below the common factor of the terms and the divisor goes straight to the remainder.
  int64_t common = divisor;
  for (const Term& term : rest.terms) common = std::gcd(common, term.coefficient);
  result.remainder.constant = (rest.constant % common + common) % common;
  rest.constant = (rest.constant - result.remainder.constant) / common;
  for (Term& term : rest.terms) term.coefficient /= common;
  if (common == divisor) {
    result.quotient.add(rest);
    return result;
  }
  const Id dividend = materialize(builder, rest);
  const Id reduced = builder.index(divisor / common);
  result.quotient.add(form_of(builder, builder.apply(Op::div, dividend, reduced)));
  result.remainder.add(form_of(builder, builder.apply(Op::rem, dividend, reduced)), common);
  return result;
}

}  // namespace

Affine form_of(const Builder& builder, Id value) {
  if (const std::optional<int64_t> constant = builder.constant_value(value)) return {.constant = *constant};
  return {.terms = {{value, 1}}};
}

Affine& Affine::add(const Affine& other, int64_t factor) {
  constant = wrapping_fma(other.constant, factor, constant);
  terms.reserve(terms.size() + other.terms.size());
  for (const Term& term : other.terms) add_term(*this, term.value, term.coefficient, factor);
  return *this;
}

Affine multiply(Builder& builder, const Affine& a, const Affine& b) {
  Affine product;
  product.add(a, b.constant);
  for (const Term& right : b.terms) {
    add_term(product, right.value, right.coefficient, a.constant);
    for (const Term& left : a.terms) {
      add_term(product, builder.apply(Op::mul, left.value, right.value), left.coefficient, right.coefficient);
    }
  }
  return product;
}

Division divide(Builder& builder, const Affine& a, const Affine& b) {
  if (b.terms.empty()) return divide_by_constant(builder, a, b.constant);
  const Id dividend = materialize(builder, a);
  const Id divisor = materialize(builder, b);
  return {form_of(builder, builder.apply(Op::div, dividend, divisor)),
          form_of(builder, builder.apply(Op::rem, dividend, divisor))};
}

Id materialize(Builder& builder, const Affine& form) {
  std::vector<Term> terms = form.terms;
  std::ranges::sort(terms, {}, [&](Term term) { return std::pair(builder.depth_of(term.value), term.value); });
  Id sum = none;
  const auto add = [&](Id value) { sum = sum == none ? value : builder.apply(Op::add, sum, value); };
  for (const auto& [value, coefficient] : terms) {
    if (coefficient == -1 && sum != none) {
      sum = builder.apply(Op::sub, sum, value);
    } else {
      add(coefficient == 1 ? value : builder.apply(Op::mul, value, builder.index(coefficient)));
    }
  }
  if (form.constant != 0 || sum == none) add(builder.index(form.constant));
  return sum;
}

Address address(Builder& builder, const Affine& form) {
  const int64_t displacement = form.constant % (1 << 30);
  Affine first{.constant = form.constant - displacement};
  first.terms.reserve(form.terms.size());
  Affine step;
  const Id counter = builder.current_loop();
  bool even = counter != none;
  const auto outside = [&](Id value) { return builder.depth_of(value) < builder.depth_of(counter); };
  for (const Term& term : form.terms) {
    if (!even) break;
    const Node& node = builder[term.value];
    const Id factor = node.arguments[node.arguments[0] == counter ? 1 : 0];
    if (outside(term.value)) {
      first.terms.push_back(term);
    } else if (term.value == counter) {
      step.constant = term.coefficient;
    } else if (node.op == Op::mul && (node.arguments[0] == counter || node.arguments[1] == counter) &&
               outside(factor)) {
      add_term(step, factor, term.coefficient);
    } else {
      even = false;
    }
  }
  if (even && step != Affine{}) {
    const Id start = materialize(builder, first);
    const Id stride = materialize(builder, step);
    if (outside(start) && outside(stride)) return {builder.induction(start, stride), displacement};
  }
  first.terms = form.terms;
  return {materialize(builder, first), displacement};
}

}  // namespace kiln::ir
