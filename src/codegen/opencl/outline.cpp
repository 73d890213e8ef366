#include "codegen/opencl/outline.hpp"

#include <algorithm>
#include <optional>

#include "codegen/simt.hpp"
#include "ir/semantics.hpp"

namespace kiln::codegen::opencl {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;
using ir::Type;

/// The most operations in the condition of a `while` or an `else if`, which cannot be split over statements.
constexpr size_t largest_condition = 8;

bool is_pure(const Node& node) { return info(node.op).effect == ir::Effect::pure; }

class Outliner {
 public:
  explicit Outliner(ir::Program program) : outline_{.program = std::move(program)} {}

  Outline run(const std::vector<bool>& waits) && {
    find_regions();
    bypass_conversions();
    count_uses();
    for (Id id = 0; id < size_; ++id) {
      if (nodes_[id].op == Op::end_loop && nodes_[id].arguments[1] != none) find_test(nodes_[id].arguments[0]);
    }
    count_uses();
    choose_forms(waits);
    for (const auto& [loop, test] : outline_.tests) spell(test, loop);
    for (Id id = 0; id < size_; ++id) {
      if (nodes_[id].op == Op::else_) find_else_if(id);
      if (nodes_[id].op == Op::result) share_with_carry(id);
    }
    return std::move(outline_);
  }

 private:
  bool is_named(Id id) const { return outline_.program.value_names.contains(id); }
  bool is_constant(Id id, int64_t bits) const { return nodes_[id].op == Op::constant && nodes_[id].immediate == bits; }

  /// Whether it is as short as a name.
  bool is_leaf(Id id) const {
    const Node& node = nodes_[id];
    if (node.op == Op::constant && node.type == Type::mask) {
      return node.immediate == 0 || node.immediate == outline_.program.all_lanes();
    }
    return node.op == Op::constant || node.op == Op::parameter || node.op == Op::lane ||
           ((node.op == Op::buffer || node.op == Op::shared || node.op == Op::thread) && !is_named(id));
  }

  /// A shuffle takes several statements, and a place in the grid is a size_t, which may be narrower than an index.
  bool can_inline(Id id) const {
    const Node& node = nodes_[id];
    return is_pure(node) && node.op != Op::shuffle && (node.arguments[0] != none || node.op == Op::constant) &&
           !is_named(id) && outline_.uses[id] == 1;
  }

  void find_regions() {
    outline_.closers.assign(size_, none);
    std::vector<Id> open{none};
    for (Id id = 0; id < size_; ++id) {
      const Node& node = nodes_[id];
      regions_.push_back(open.back());
      if (node.op == Op::end_loop || node.op == Op::else_ || node.op == Op::end_if) {
        outline_.closers[open.back()] = id;
        open.pop_back();
      }
      if (node.op == Op::loop || node.op == Op::if_ || node.op == Op::else_) open.push_back(id);
    }
  }

  /// What the node is equal to in C. The IR turns a mask into a flag, and back, as `(truth ? 1 : 0) != 0`; and an
  /// address in shared memory is here an offset.
  Id equivalent(Id id) const {
    const auto [a, b, c] = nodes_[id].arguments;
    if (is_named(id)) return id;
    if (nodes_[id].op == Op::add) return nodes_[a].op == Op::shared ? b : nodes_[b].op == Op::shared ? a : id;
    if (nodes_[id].op != Op::not_equal || !is_constant(b, 0)) return id;
    if (nodes_[a].op != Op::widen && nodes_[a].op != Op::splat) return id;
    const Node& number = nodes_[nodes_[a].arguments[0]];
    const bool converts =
        number.op == Op::select && is_constant(number.arguments[1], 1) && is_constant(number.arguments[2], 0);
    return converts ? number.arguments[0] : id;
  }

  void bypass_conversions() {
    std::vector<Id> source(size_);
    for (Id id = 0; id < size_; ++id) {
      const Id same = equivalent(id);
      source[id] = same == id ? id : source[same];
    }
    for (Node& node : nodes_) {
      if (node.op == Op::prefetch) node.arguments[0] = none;  // Other work-groups hide the latency.
      for (Id& argument : node.arguments) {
        if (argument != none) argument = source[argument];
      }
    }
  }

  /// The uses of a value by name: a region's closer does not use its opener.
  void count_uses() {
    std::vector<int>& uses = outline_.uses;
    uses.assign(size_, 0);
    const auto count = [&](const Node& node, int change) {
      for (size_t which = info(node.op).arguments.starts_with('r') ? 1 : 0; which < node.arguments.size(); ++which) {
        if (node.arguments[which] != none) uses[node.arguments[which]] += change;
      }
    };
    for (const Node& node : nodes_) count(node, 1);
    for (const auto& [loop, test] : outline_.tests) ++uses[test];
    for (Id id = size_ - 1; id >= 0; --id) {
      if (uses[id] == 0 && is_pure(nodes_[id])) count(nodes_[id], -1);
    }
  }

  // A loop that tests has two conditions: one before it, and one on the values that its carries take next. If they are
  // one function, of the first values and of the next, then that function of the carries does for both.

  Id carry_that_becomes(Id loop, Id next) const {
    for (const Id carry : carries_of(outline_.program, loop)) {
      if (nodes_[carry].arguments[1] == next && next > loop) return carry;
    }
    return none;
  }

  /// Adds the operations between `again` and the carries. False if it depends on anything else in the loop.
  bool collect(Id loop, Id again, std::vector<Id>& operations) const {
    if (again < loop || carry_that_becomes(loop, again) != none) return true;
    operations.push_back(again);
    return operations.size() <= largest_condition && can_inline(again) &&
           std::ranges::all_of(nodes_[again].arguments, [&](Id id) { return collect(loop, id, operations); });
  }

  /// What the function gives before the first turn, if that is known.
  std::optional<ir::Bits> first_value(Id loop, Id again) const {
    if (const Id carry = carry_that_becomes(loop, again); carry != none) again = nodes_[carry].arguments[0];
    const Node& node = nodes_[again];
    if (again < loop) {
      return node.op == Op::constant && node.type != Type::mask ? std::optional(node.immediate) : std::nullopt;
    }
    std::array<ir::Bits, 3> operands{};
    for (size_t which = 0; which < operands.size() && node.arguments[which] != none; ++which) {
      const std::optional<ir::Bits> operand = first_value(loop, node.arguments[which]);
      if (!operand) return std::nullopt;
      operands[which] = *operand;
    }
    if (node.op == Op::div || node.op == Op::rem) return std::nullopt;
    std::optional<ir::Bits> value;
    ir::with_lane_function(node, nodes_[node.arguments[0]].type,
                           [&](auto f) { value = f(operands[0], operands[1], operands[2]); });
    return value;
  }

  bool correspond(Id loop, Id first, Id again) const {
    if (again < loop || first == none) return first == again;
    if (const Id carry = carry_that_becomes(loop, again); carry != none) return nodes_[carry].arguments[0] == first;
    Node before = nodes_[first];
    const Node& after = nodes_[again];
    if (before.op == Op::constant) return before.type != Type::mask && first_value(loop, again) == before.immediate;
    if (before.op != after.op || before.type != after.type || before.immediate != after.immediate) return false;
    const auto arguments_correspond = [&] {
      return std::ranges::equal(before.arguments, after.arguments, [&](Id a, Id b) { return correspond(loop, a, b); });
    };
    if (arguments_correspond()) return true;
    std::swap(before.arguments[0], before.arguments[1]);
    return info(before.op).commutative && arguments_correspond();
  }

  void find_test(Id loop) {
    Id& first = nodes_[loop].arguments[0];
    Id& again = nodes_[outline_.closers[loop]].arguments[1];
    std::vector<Id> operations;
    if (!collect(loop, again, operations) || !correspond(loop, first, again)) return;
    const auto use_carry = [&](Id& id) {
      if (const Id carry = carry_that_becomes(loop, id); carry != none) id = carry;
    };
    for (const Id id : operations) std::ranges::for_each(nodes_[id].arguments, use_carry);
    use_carry(again);
    outline_.tests[loop] = again;
    first = again = none;
  }

  /// The node at which an argument is read. None for a count of turns, which is read on every one.
  Id place_of_use(Id user, size_t which) const {
    const Op op = nodes_[user].op;
    if (op == Op::loop && nodes_[nodes_[user].arguments[0]].type == Type::index) return none;
    if (op != Op::carry && op != Op::merge) return user;
    Id leader = user;
    while (nodes_[leader].op == op) --leader;
    if (op == Op::carry) return which == 0 ? leader : outline_.closers[leader];
    return which == 0 ? nodes_[leader].arguments[0] : leader;
  }

  void choose_forms(const std::vector<bool>& waits) {
    std::vector<Id> places(size_, none);  // Where each value is used, and then where it is worked out.
    std::vector<int> stages(size_ + 1, 0);
    for (Id id = 0; id < size_; ++id) {
      const Node& node = nodes_[id];
      const bool begins_stage = waits[id] || info(node.op).effect == ir::Effect::reads || node.op == Op::shuffle;
      stages[id + 1] = stages[id] + (begins_stage ? 1 : 0);
      if (is_pure(node) && outline_.uses[id] == 0) continue;
      for (size_t which = 0; which < node.arguments.size(); ++which) {
        if (node.arguments[which] != none) places[node.arguments[which]] = place_of_use(id, which);
      }
    }
    std::vector<Form>& forms = outline_.forms;
    forms.assign(size_, Form::statement);
    for (Id id = size_ - 1; id >= 0; --id) {
      Id& place = places[id];
      if (is_pure(nodes_[id]) && outline_.uses[id] == 0) {
        forms[id] = Form::unused;
      } else if (is_leaf(id)) {
        forms[id] = Form::spelled;
      } else if (can_inline(id) && place != none && regions_[place] == regions_[id]) {
        if (forms[place] == Form::inlined) place = places[place];
        // Putting off a product's sums would keep the operands of every step in registers at once.
        if (nodes_[id].op != Op::fma || stages[place] == stages[id]) forms[id] = Form::inlined;
      }
    }
  }

  /// Keeps all of a condition that lies after `start` in one expression.
  void spell(Id condition, Id start) {
    if (condition <= start || !is_pure(nodes_[condition])) return;
    outline_.forms[condition] = Form::spelled;
    for (const Id argument : nodes_[condition].arguments) spell(argument, start);
  }

  /// Adds the operations of a condition that lie after `start`. False if one is a statement.
  bool collect_inlined(Id condition, Id start, std::vector<Id>& operations) const {
    if (condition < start || is_leaf(condition)) return true;
    operations.push_back(condition);
    return operations.size() <= largest_condition && outline_.forms[condition] == Form::inlined &&
           std::ranges::all_of(nodes_[condition].arguments,
                               [&](Id id) { return collect_inlined(id, start, operations); });
  }

  void find_else_if(Id second) {
    const Id end = outline_.closers[second];
    Id branch = second + 1;
    while (is_pure(nodes_[branch])) ++branch;
    if (nodes_[branch].op != Op::if_) return;
    const Id inner_end = outline_.closers[outline_.closers[branch]];
    std::vector<Id> operations;
    if (!collect_inlined(nodes_[branch].arguments[0], second, operations)) return;
    for (Id id = second + 1; id < end; ++id) {
      const bool is_passed_on = nodes_[id].op == Op::merge && outline_.uses[id] == 1;
      const bool is_silent =
          outline_.forms[id] == Form::unused || is_leaf(id) || std::ranges::count(operations, id) > 0;
      if (id != branch && !is_passed_on && !is_silent) return;
      if (id == branch) id = inner_end;
    }
    spell(nodes_[branch].arguments[0], second);
    outline_.else_ifs[second] = branch;
    for (const Id merge : merges_of(outline_.program, end)) {
      if (const Id inner = nodes_[merge].arguments[1]; inner > inner_end && nodes_[inner].op == Op::merge) {
        outline_.owners[inner] = merge;
      }
    }
  }

  /// A carry does not change after its loop, so only a second name needs a second variable.
  void share_with_carry(Id result) {
    std::map<Id, std::string>& names = outline_.program.value_names;
    const Id carry = nodes_[result].arguments[0];
    if (is_named(result) && names.try_emplace(carry, names.at(result)).first->second != names.at(result)) return;
    outline_.owners[result] = carry;
  }

  Outline outline_;
  std::vector<Node>& nodes_ = outline_.program.nodes;
  const Id size_ = outline_.program.size();
  std::vector<Id> regions_;  // The opener of the region that each node is in. A closer is in the one that it closes.
};

}  // namespace

Outline outline_of(ir::Program program, const std::vector<bool>& waits) {
  return Outliner(std::move(program)).run(waits);
}

}  // namespace kiln::codegen::opencl
