// Instruction selection for control flow and indices, and the walk over the program.
#include <algorithm>
#include <bit>
#include <utility>

#include "codegen/reciprocal.hpp"
#include "codegen/x64/back_end.hpp"
#include "codegen/x64/selector.hpp"
#include "core/check.hpp"

namespace kiln::codegen::x64 {
namespace {

using ir::Id;
using ir::Op;
using ir::Type;
using enum Opcode;

bool is_comparison(const ir::Node& node) { return node.op >= Op::equal && node.op <= Op::less_equal; }

class Walk {
 public:
  Walk(const ir::Program& program, const Target& target) : s_(program, target), tested_(program.nodes.size(), 0) {
    for (const ir::Node& node : program.nodes) {
      if (node.op == Op::if_ || node.op == Op::select) ++tested_[node.arguments[0]];
    }
  }

  Code run() && {
    for (size_t position = 0; position < arguments_.size(); ++position) {
      arguments_[position] = s_.fresh(Type::index);
      add_form(Form::argument, -1, {arguments_[position], immediate(static_cast<int64_t>(position))}).defines = true;
    }
    for (Id id = 0; id < s_.program().size(); ++id) visit(id, s_[id]);
    finish_stores();
    return std::move(s_.code());
  }

 private:
  void visit(Id id, const ir::Node& node) {
    if (s_.is_absorbed(id)) return;
    const bool computes =
        node.op != Op::constant && node.op != Op::parameter && node.op != Op::print && node.op < Op::loop;
    if (computes && ir::is_wide(s_.program(), node)) return select_wide(s_, id);
    switch (node.op) {
      case Op::constant:
      case Op::lane:
      case Op::carry:
      case Op::result:
      case Op::merge:  // These are made at their first use, or with their region.
      case Op::comment:
      case Op::order: return;
      case Op::buffer:
      case Op::parameter: return s_.bind(id, parameter(node));
      case Op::group: return s_.bind(id, arguments_[1]);
      case Op::groups: return s_.bind(id, arguments_[2]);
      case Op::workspace: return s_.bind(id, arguments_[3]);
      case Op::shuffle: return s_.bind(id, select_shuffle(s_, node));
      case Op::load:
      case Op::load_splat:
        if (!s_.is_deferred(id)) s_.bind(id, select_load(s_, node));
        return;
      case Op::store: return select_store(s_, node);
      case Op::prefetch:
        return s_.perform(node.hint == ir::Hint::distant ? prefetcht1 : prefetcht0, {s_.memory(node, 1)});
      case Op::exit: finish_stores(); return s_.perform(Opcode::exit, {});
      case Op::print: fail(Error::Kind::unimplemented, "machine code cannot print; the interpreter can");
      case Op::loop: return begin_loop(id);
      case Op::end_loop: return end_loop(id);
      case Op::if_: return begin_if(id);
      case Op::else_: add_form(Form::else_, open_.back()); return;
      case Op::end_if: return end_if(id);
      default:
        if (ir::is_optional(node.op)) return s_.bind(id, select_product(s_, node));
        if (ir::is_vector(node.type)) return s_.bind(id, select_vector_operation(s_, node));
        // A comparison that is only ever tested is redone there, and needs no register.
        if (!is_comparison(node) || tested_[id] < s_.uses(id)) s_.bind(id, scalar_operation(id, node));
    }
  }

  /// Stores that go around the caches are weakly ordered, so every way out of a kernel that has one waits for them.
  void finish_stores() {
    const auto streams = [](const ir::Node& node) { return node.op == Op::store && node.hint == ir::Hint::distant; };
    if (std::ranges::any_of(s_.program().nodes, streams)) s_.perform(sfence, {});
  }

  Operand parameter(const ir::Node& node) {
    Operand entry{.kind = Operand::Kind::memory, .id = arguments_[0].id, .number = 8 * node.immediate};
    if (node.type == Type::index) return s_.compute(mov, node.type, {entry});
    if (ir::is_wide(node.type)) return s_.compute(vbroadcastsd, node.type, {entry});
    entry.element = s32;
    entry.bytes = 4;
    return s_.compute(vbroadcastss, node.type, {entry});
  }

  Instruction& add_form(Form form, int joins, std::array<Operand, 2> operands = {}) {
    return s_.code().instructions.emplace_back(
        Instruction{.form = form, .joins = joins, .operands = {operands[0], operands[1]}});
  }
  bool is(Id id, Op op) const { return id < s_.program().size() && s_[id].op == op; }

  /// Gives one register of the value to a join.
  Value define(Id id, int half) {
    const Operand operand = s_.fresh(s_[id].type);
    s_.bind(id, half, operand);
    return operand.id;
  }

  int open_region(std::vector<Join> joins) {
    open_.push_back(static_cast<int>(s_.code().joins.size()));
    s_.code().joins.push_back(std::move(joins));
    return open_.back();
  }

  // A loop's joins are the turns left, then its carries, then its counter if anything reads that.
  void begin_loop(Id loop) {
    const Id turns = s_[loop].arguments[0];
    const Value left = s_.fresh(Type::index).id;
    std::vector<Join> joins{{left, s_.reg(turns).id, left}};
    for (Id id = loop + 1; is(id, Op::carry); ++id) {
      for (int half = 0; half < s_.halves(id); ++half) {
        const Value first = s_.reg(s_[id].arguments[0], half).id;
        joins.push_back({define(id, half), first});
      }
    }
    if (s_.uses(loop) > 1) {
      const Value first = s_.constant(Type::index, 0).id;
      joins.push_back({define(loop, 0), first});
    }
    const bool may_be_empty = s_.constant_in(turns).value_or(0) <= 0;
    add_form(Form::loop, open_region(std::move(joins)), {Operand{}, immediate(may_be_empty ? 1 : 0)});
  }

  void end_loop(Id end) {
    const Id loop = s_[end].arguments[0];
    std::vector<Join>& joins = s_.code().joins[open_.back()];
    std::vector<size_t> first_join;  // For each carry.
    size_t next = 1;
    for (Id id = loop + 1; is(id, Op::carry); ++id) {
      first_join.push_back(next);
      for (int half = 0; half < s_.halves(id); ++half) joins[next++].second = s_.reg(s_[id].arguments[1], half).id;
    }
    if (s_.uses(loop) > 1) joins.back().second = s_.compute_as_given(lea, Type::index, {s_.reg(loop), immediate(1)}).id;
    // A loop that tests has a flag for its turns: after this one, one more or none.
    if (const Id again = s_[end].arguments[1]; again != ir::none) {
      joins[0].second = s_.compute_as_given(lea, Type::index, {s_.reg(again), immediate(1)}).id;
    }
    for (Id id = end + 1; is(id, Op::result); ++id) {
      const size_t first = first_join[s_[id].arguments[0] - loop - 1];
      for (int half = 0; half < s_.halves(id); ++half) joins[first + half].result = define(id, half);
    }
    add_form(Form::end_loop, open_.back());
    open_.pop_back();
  }

  void begin_if(Id id) {
    const Operand condition = test(s_[id].arguments[0]);
    add_form(Form::if_, open_region({}), {condition});
  }

  void end_if(Id end) {
    for (Id id = end + 1; is(id, Op::merge); ++id) {
      for (int half = 0; half < s_.halves(id); ++half) {
        s_.code().joins[open_.back()].push_back(
            {define(id, half), s_.reg(s_[id].arguments[0], half).id, s_.reg(s_[id].arguments[1], half).id});
      }
    }
    add_form(Form::end_if, open_.back());
    open_.pop_back();
  }

  /// Sets the flags, and returns the `Test` that holds if `flag` does.
  Operand test(Id flag) {
    const ir::Node& node = s_[flag];
    if (!is_comparison(node)) {
      s_.perform(cmp, {s_.reg(flag), immediate(0)});
      return immediate(static_cast<int>(Test::not_equal));
    }
    s_.perform(cmp, {s_.reg(node.arguments[0]), s_.reg_or_immediate(node.arguments[1])});
    return immediate(static_cast<int>(node.op) - static_cast<int>(Op::equal));
  }

  Operand update(Opcode opcode, const Operand& a, const Operand& b) { return s_.update(opcode, Type::index, {a, b}); }

  Operand multiply(const Operand& a, int64_t factor) {
    const auto bits = static_cast<uint64_t>(factor);
    if (std::has_single_bit(bits)) return update(shl, a, immediate(std::countr_zero(bits)));
    if (!std::in_range<int32_t>(factor)) return update(imul, a, s_.constant(Type::index, factor));
    return s_.compute(imul, Type::index, {a, immediate(factor)});
  }

  Operand divide(const Operand& a, uint64_t divisor) {
    if (std::has_single_bit(divisor)) return update(shr, a, immediate(std::countr_zero(divisor)));
    const auto [multiplier, shift] = reciprocal_of(divisor);
    const Operand reciprocal = immediate(static_cast<int64_t>(multiplier));
    return update(shr, s_.compute_as_given(mul_high, Type::index, {a, reciprocal}), immediate(shift));
  }

  Operand scalar_operation(Id id, const ir::Node& node) {
    const auto [a, b, c] = node.arguments;
    const std::optional<int64_t> known = b != ir::none ? s_.constant_in(b) : std::nullopt;
    switch (node.op) {
      case Op::add: return s_.compute_as_given(lea, Type::index, {s_.reg(a), s_.reg_or_immediate(b)});
      case Op::sub: return update(sub, s_.reg(a), s_.reg_or_immediate(b));
      case Op::bit_and: return update(and_, s_.reg(a), s_.reg_or_immediate(b));
      case Op::bit_or: return update(or_, s_.reg(a), s_.reg_or_immediate(b));
      case Op::bit_xor: return update(xor_, s_.reg(a), s_.reg_or_immediate(b));
      case Op::shift_left: return update(shl, s_.reg(a), immediate(node.immediate));
      case Op::shift_right: return update(shr, s_.reg(a), immediate(node.immediate));
      case Op::shift_right_signed: return update(sar, s_.reg(a), immediate(node.immediate));
      case Op::mul: return known ? multiply(s_.reg(a), *known) : update(imul, s_.reg(a), s_.reg(b));
      case Op::div:
      case Op::rem: {
        if (!known || *known <= 0) {
          return s_.compute_as_given(node.op == Op::div ? quotient : remainder, Type::index, {s_.reg(a), s_.reg(b)});
        }
        const Operand whole = divide(s_.reg(a), *known);
        return node.op == Op::div ? whole : update(sub, s_.reg(a), multiply(whole, *known));
      }
      case Op::min:
      case Op::max:
        s_.perform(cmp, {s_.reg(node.op == Op::min ? a : b), s_.reg(node.op == Op::min ? b : a)});
        return s_.update(cmov, Type::index, {s_.reg(b), s_.reg(a), immediate(static_cast<int>(Test::less))});
      case Op::widen: return s_.compute_as_given(vmovd_signed, Type::index, {part(s_.reg(a), 16)});
      case Op::compare_exchange:
        return s_.compute_as_given(compare_exchange, Type::index,
                                   {s_.reg(a), s_.reg(b), part(s_.reg(c), size_of(node.storage), node.storage)});
      case Op::select: return s_.update(cmov, Type::index, {s_.reg(c), s_.reg(b), test(a)});
      default:
        expect(is_comparison(node), "every scalar operation has an instruction");
        return s_.compute_as_given(set, Type::index, {test(id)});
    }
  }

  Selector s_;
  std::vector<int> tested_;  // How many of a value's uses are as a condition.
  std::array<Operand, 4> arguments_{};
  std::vector<int> open_;
};

}  // namespace

Code select_instructions(const ir::Program& program, const Target& target) { return Walk(program, target).run(); }

}  // namespace kiln::codegen::x64
