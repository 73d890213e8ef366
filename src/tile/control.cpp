#include "kiln/tile/control.hpp"

#include <ranges>
#include <utility>

#include "tile/signature.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using ir::Id;

std::span<const Id> values_of(const Tile& tile, Where where) {
  require_in_scope(tile, where);
  return tile.values();
}

/// Adds a body to the alternatives, whose last second region is open, and closes them all.
void add_alternative(Alternatives alternatives, Condition condition, const Body& body) {
  ir::Builder& ir = builder();
  const std::optional<int64_t> known = ir.constant_value(condition.value);
  if (!alternatives.is_decided && known != 0) {
    alternatives.is_decided = known.has_value();
    if (known) run_in_new_scope(body);
    // After a body that is sure to run, an empty branch gives later predicates a place where they never do.
    if (!known || is_users_code()) {
      ir.begin_if(condition.value);
      alternatives.branches.emplace_back();
    }
    if (!known) run_in_new_scope(body);
  }
  for (ir::Builder::EndedBranch& branch : std::views::reverse(alternatives.branches)) branch = ir.end_if();
  open_alternatives() = std::move(alternatives);
}

}  // namespace

Variables::Variables(std::string name, std::span<const Id> initial, Where where)
    : name_(std::move(name)), declared_(where), scope_(current_scope()) {
  for (const Id value : initial) numbers_.push_back(builder().declare(value));
  end_statement();
}

Variables::~Variables() {
  if (!is_open(scope_)) return;
  for (const int number : numbers_) builder().forget(number);
}

std::vector<Id> Variables::read(Where where) const {
  require_in_scope(scope_, {}, where);
  if (numbers_.empty()) misuse(where, "this variable has been moved from");
  ir::Builder& ir = builder();
  std::vector<Id> values(numbers_.size());
  for (size_t which = 0; which < values.size(); ++which) {
    values[which] = ir.read(numbers_[which]);
    if (!name_.empty() && info(ir[values[which]].op).effect == ir::Effect::control) ir.name_value(values[which], name_);
  }
  return values;
}

void Variables::assign(std::span<const Id> values, Where where) {
  require_in_scope(scope_, read(where), where);
  for (size_t which = 0; which < values.size(); ++which) builder().assign(numbers_[which], values[which]);
  end_statement();
}

Operand::Operand(const Var& variable, Where where)
    : tile(&variable.reads_.emplace_front(variable.get(where))), where(where) {}

Var::Var(std::string name, const Tile& initial, Where where)
    : variables_(std::move(name), values_of(initial, where), where), layout_(initial.layout()) {}

Tile Var::get(Where where) const { return {layout_, variables_.read(where)}; }

void Var::set(Operand value) {
  const Type type = builder()[variables_.read(value.where)[0]].type;
  if (value.tile != nullptr && value.tile->type(value.where) != type) {
    misuse(value.where, "a Var of {} cannot hold {}", name_of(type), name_of(value.tile->type()));
  }
  variables_.assign(tile_of("a Var", type, value).broadcast(layout_, value.where).values(), value.where);
}

IndexVar::IndexVar(std::string name, const Index& initial, Where where)
    : variables_(std::move(name), std::array{initial.value(where)}, where) {}

Index IndexVar::get() const {
  const Scope scope = variables_.scope();
  return is_open(scope) ? Index::of(variables_.read(variables_.declared())[0]) : unusable_index(scope);
}

void IndexVar::set(const IndexOperand& value) {
  variables_.assign(std::array{value.index.value(value.where)}, value.where);
}

Condition Predicate::condition(Where where) const {
  if (const Tile* mask = std::get_if<Tile>(&value_)) return to_condition(*mask, where);
  const auto& condition = std::get<Condition>(value_);
  require_in_scope(condition.scope, {&condition.value, 1}, where);
  return condition;
}

void loop(const Index& turns, const std::function<void(const Index&)>& body, Where where) {
  require_in_scope(turns, where);
  if (!body) misuse(where, "the body of this loop is an empty function");
  const std::optional<int64_t> known = turns.constant();
  if (known == 1) run_in_new_scope([&] { body(0); });
  if (!known || *known > 1) {
    const Id counter = builder().begin_loop(turns.value());
    run_in_new_scope([&] { body(Index::of(counter)); });
    builder().end_loop();
  }
  end_statement();
}

void while_(const std::function<Predicate()>& test, const Body& body, Where where) { for_(test, {}, body, where); }

void for_(const std::function<Predicate()>& test, const Body& step, const Body& body, Where where) {
  if (!test) misuse(where, "the test of this loop is an empty function");
  const auto evaluate = [&] {
    Id holds = ir::none;
    run_in_new_scope([&] { holds = test().condition(where).value; });
    return holds;
  };
  if (const Id first = evaluate(); builder().constant_value(first) != 0) {
    builder().begin_loop(first);
    run_in_new_scope(body);
    run_in_new_scope(step);
    builder().end_loop(evaluate());
  }
  end_statement();
}

void if_(const Predicate& predicate, const Body& body, Where where) {
  add_alternative({}, predicate.condition(where), body);
}

void else_if(const Predicate& predicate, const Body& body, Where where) {
  const Condition condition = predicate.condition(where);
  std::optional<Alternatives> earlier = std::exchange(open_alternatives(), std::nullopt);
  if (!earlier)
    misuse(where, "there is no if_ or else_if for this to continue; no other statement may come between them");
  for (const ir::Builder::EndedBranch& branch : earlier->branches) builder().reopen(branch);
  add_alternative(*std::move(earlier), condition, body);
}

void else_(const Body& body, Where where) {
  else_if(true, body, where);
  end_statement();
}

void if_(const Predicate& predicate, const Body& body, const Body& otherwise, Where where) {
  if_(predicate, body, where);
  else_(otherwise, where);
}

void return_(Where where) {
  signature_for("return_", where);
  perform(ir::Op::exit);
  end_statement();
}

}  // namespace kiln::tile
