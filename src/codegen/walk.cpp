#include "codegen/walk.hpp"

#include "core/check.hpp"

namespace kiln::codegen {

using ir::Id;
using ir::Op;
using ir::Type;

Walk::Walk(Selector& selector) : selector_(selector), tested_(selector.program().nodes.size(), 0) {
  for (const ir::Node& node : selector.program().nodes) {
    if (node.op == Op::if_ || node.op == Op::select) ++tested_[node.arguments[0]];
  }
}

void Walk::run() {
  for (size_t position = 0; position < arguments_.size(); ++position) {
    arguments_[position] = selector_.fresh(Type::index);
    add_form(Form::argument, -1, {arguments_[position], immediate(static_cast<int64_t>(position))}).defines = true;
  }
  for (Id id = 0; id < selector_.program().size(); ++id) visit(id, selector_[id]);
}

void Walk::visit(Id id, const ir::Node& node) {
  switch (node.op) {
    case Op::constant:
    case Op::lane:
    case Op::carry:
    case Op::result:
    case Op::merge:  // These are made at their first use, or with their region.
    case Op::comment:
    case Op::order: return;
    case Op::group: return selector_.bind(id, arguments_[1]);
    case Op::groups: return selector_.bind(id, arguments_[2]);
    case Op::workspace: return selector_.bind(id, arguments_[3]);
    case Op::print: fail(Error::Kind::unimplemented, "machine code cannot print; the interpreter can");
    case Op::loop: return begin_loop(id);
    case Op::end_loop: return end_loop(id);
    case Op::if_: {
      const Operand condition = test(node.arguments[0]);
      add_form(Form::if_, open_region({}), {condition});
      return;
    }
    case Op::else_: add_form(Form::else_, open_.back()); return;
    case Op::end_if: return end_if(id);
    default:
      // A comparison of indices that is only ever tested is redone there, and needs no register.
      if (node.type != Type::flag || !is_comparison(node) || tested_[id] < selector_.uses(id)) select(id, node);
  }
}

Operand Walk::test(Id flag) {
  const ir::Node& node = selector_[flag];
  if (!is_comparison(node)) {
    compare(flag, ir::none);
    return immediate(static_cast<int>(Test::not_equal));
  }
  compare(node.arguments[0], node.arguments[1]);
  return immediate(static_cast<int>(node.op) - static_cast<int>(Op::equal));
}

Operand Walk::entry_of(const ir::Node& parameter) const {
  const Operand entry{.kind = Operand::Kind::memory, .id = arguments_[0].id, .number = 8 * parameter.immediate};
  return parameter.type == Type::index || ir::is_wide(parameter.type) ? entry : part(entry, 4, s32);
}

Instruction& Walk::add_form(Form form, int joins, std::array<Operand, 2> operands) {
  return selector_.code().instructions.emplace_back(
      Instruction{.form = form, .joins = joins, .operands = {operands[0], operands[1]}});
}

/// Gives one register of the value to a join.
Value Walk::define(Id id, int half) {
  const Operand operand = selector_.fresh(selector_[id].type);
  selector_.bind(id, half, operand);
  return operand.id;
}

int Walk::open_region(std::vector<Join> joins) {
  open_.push_back(static_cast<int>(selector_.code().joins.size()));
  selector_.code().joins.push_back(std::move(joins));
  return open_.back();
}

// A loop's joins are the turns left, then its carries, then its counter if anything reads that.
void Walk::begin_loop(Id loop) {
  Selector& s = selector_;
  const Id turns = s[loop].arguments[0];
  const Value left = s.fresh(Type::index).id;
  std::vector<Join> joins{{left, s.reg(turns).id, left}};
  for (Id id = loop + 1; is(id, Op::carry); ++id) {
    for (int half = 0; half < s.halves(id); ++half) {
      const Value first = s.reg(s[id].arguments[0], half).id;
      joins.push_back({define(id, half), first});
    }
  }
  if (s.uses(loop) > 1) {
    const Value first = s.constant(Type::index, 0).id;
    joins.push_back({define(loop, 0), first});
  }
  const bool may_be_empty = s.constant_in(turns).value_or(0) <= 0;
  add_form(Form::loop, open_region(std::move(joins)), {Operand{}, immediate(may_be_empty ? 1 : 0)});
}

void Walk::end_loop(Id end) {
  Selector& s = selector_;
  const Id loop = s[end].arguments[0];
  std::vector<Join>& joins = s.code().joins[open_.back()];
  std::vector<size_t> first_join;  // For each carry.
  size_t next = 1;
  for (Id id = loop + 1; is(id, Op::carry); ++id) {
    first_join.push_back(next);
    for (int half = 0; half < s.halves(id); ++half) joins[next++].second = s.reg(s[id].arguments[1], half).id;
  }
  if (s.uses(loop) > 1) joins.back().second = plus_one(s.reg(loop)).id;
  // A loop that tests has a flag for its turns: after this one, one more or none.
  if (const Id again = s[end].arguments[1]; again != ir::none) joins[0].second = plus_one(s.reg(again)).id;
  for (Id id = end + 1; is(id, Op::result); ++id) {
    const size_t first = first_join[s[id].arguments[0] - loop - 1];
    for (int half = 0; half < s.halves(id); ++half) joins[first + half].result = define(id, half);
  }
  add_form(Form::end_loop, open_.back());
  open_.pop_back();
}

void Walk::end_if(Id end) {
  Selector& s = selector_;
  for (Id id = end + 1; is(id, Op::merge); ++id) {
    for (int half = 0; half < s.halves(id); ++half) {
      s.code().joins[open_.back()].push_back(
          {define(id, half), s.reg(s[id].arguments[0], half).id, s.reg(s[id].arguments[1], half).id});
    }
  }
  add_form(Form::end_if, open_.back());
  open_.pop_back();
}

}  // namespace kiln::codegen
