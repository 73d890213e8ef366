#include "tile/control.hpp"

namespace kiln::tile {

Var::Var(const Tile& initial) : builder_(builder()), layout_(initial.layout()) {
  for (const ir::Id value : initial.values()) variables_.push_back(builder_.declare(value));
}

Var::~Var() {
  for (const ir::Builder::Variable variable : variables_) builder_.forget(variable);
}

Tile Var::get() const {
  std::vector<ir::Id> values(variables_.size());
  for (size_t reg = 0; reg < values.size(); ++reg) values[reg] = builder_.read(variables_[reg]);
  return {layout_, std::move(values)};
}

void Var::set(const Tile& value, Where where) {
  const ir::Id old = builder_.read(variables_[0]);
  require_in_scope(old, where);
  if (value.type() != builder_[old].type) {
    misuse(where, "a Var of {} cannot hold {}", name_of(builder_[old].type), name_of(value.type()));
  }
  const Tile whole = value.broadcast(layout_, where);
  for (size_t reg = 0; reg < variables_.size(); ++reg) {
    require_in_scope(whole.values()[reg], where);
    builder_.assign(variables_[reg], whole.values()[reg]);
  }
}

void loop(const Index& turns, const std::function<void(const Index&)>& body, Where where) {
  if (const std::optional<int64_t> known = turns.constant(); known && *known <= 1) {
    if (*known == 1) body(0);
    return;
  }
  body(Index::of(builder().begin_loop(turns.value(where))));
  builder().end_loop();
}

void branch(std::span<const Case> cases, const std::function<void()>& otherwise, Where where) {
  if (cases.empty()) {
    if (otherwise) otherwise();
    return;
  }
  const Case& first = cases.front();
  require_in_scope(first.condition.value, where);
  if (const std::optional<int64_t> known = builder().constant_value(first.condition.value)) {
    return *known != 0 ? first.body() : branch(cases.subspan(1), otherwise, where);
  }
  builder().begin_if(first.condition.value);
  first.body();
  builder().begin_else();
  branch(cases.subspan(1), otherwise, where);
  builder().end_if();
}

void if_(Condition condition, std::function<void()> body, const std::function<void()>& otherwise, Where where) {
  const Case only{condition, std::move(body)};
  branch({&only, 1}, otherwise, where);
}

}  // namespace kiln::tile
