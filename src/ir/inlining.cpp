#include "ir/inlining.hpp"

#include <vector>

#include "core/check.hpp"

namespace kiln::ir {
namespace {

/// Carries and merges go back to being variables, from which the builder makes them anew.
class Inliner {
 public:
  Inliner(Builder& builder, const Program& program)
      : builder_(builder),
        program_(program),
        values_(program.size(), none),
        variables_(program.size()),
        joins_(program.size()) {
    std::vector<Id> open;
    Id last = none;
    for (Id id = 0; id < program.size(); ++id) {
      const Op op = program[id].op;
      if (op == Op::loop || op == Op::if_) open.push_back(last = id);
      if (op == Op::end_loop || op == Op::end_if) {
        last = open.back();
        open.pop_back();
      }
      if (op == Op::carry || op == Op::merge) joins_[last].push_back(id);
    }
  }

  void run(const std::function<Id(const Node&)>& bind) {
    for (Id id = 0; id < program_.size(); ++id) {
      const Node& node = program_[id];
      if (node.op >= Op::loop) {
        follow_control(id);
        continue;
      }
      if (bind && node.arguments[0] == none) values_[id] = bind(node);
      if (values_[id] == none) values_[id] = copy(node);
    }
  }

 private:
  Id argument(Id id, int which) const {
    const Id old = program_[id].arguments[which];
    return old == none ? none : values_[old];
  }

  Id copy(Node node) {
    expect(node.op != Op::exit, "a program that is inlined runs to its end");
    for (Id& id : node.arguments) id = id == none ? none : values_[id];
    if (node.op == Op::shuffle)
      return builder_.shuffle(node.arguments[0], node.arguments[1], program_.patterns[node.immediate]);
    if (node.op == Op::comment || node.op == Op::print)
      node.immediate = builder_.add_text(program_.texts[node.immediate]);
    return builder_.add(node);
  }

  /// Gives each carry or merge of the innermost region one of its arguments.
  void assign(int which) {
    for (const Id join : joins_[open_.back()]) builder_.assign(variables_[join], argument(join, which));
  }

  /// From now on, a carry stands for its result.
  void close() {
    for (const Id join : joins_[open_.back()]) {
      values_[join] = builder_.read(variables_[join]);
      builder_.forget(variables_[join]);
    }
    open_.pop_back();
  }

  void follow_control(Id id) {
    switch (program_[id].op) {
      case Op::loop:
        for (const Id carry : joins_[id]) variables_[carry] = builder_.declare(argument(carry, 0));
        values_[id] = builder_.begin_loop(argument(id, 0));
        return open_.push_back(id);
      case Op::carry: values_[id] = builder_.read(variables_[id]); return;
      case Op::end_loop:
        assign(1);
        builder_.end_loop(argument(id, 1));
        return close();
      case Op::result: values_[id] = argument(id, 0); return;
      case Op::if_:
        // Both regions assign it, so any first value will do.
        for (const Id merge : joins_[id]) variables_[merge] = builder_.declare(builder_.index(0));
        builder_.begin_if(argument(id, 0));
        return open_.push_back(id);
      case Op::else_: assign(0); return builder_.begin_else();
      case Op::end_if:
        assign(1);
        builder_.end_if();
        return close();
      default: return;
    }
  }

  Builder& builder_;
  const Program& program_;
  std::vector<Id> values_;
  std::vector<Builder::Variable> variables_;
  std::vector<std::vector<Id>> joins_;  // For the node that opens a region, its carries or merges.
  std::vector<Id> open_;
};

}  // namespace

void inline_program(Builder& builder, const Program& program, const std::function<Id(const Node&)>& bind) {
  builder.thread_block() = program.thread_block;
  Inliner(builder, program).run(bind);
}

}  // namespace kiln::ir
