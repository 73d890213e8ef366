// The kernel's frame, its control flow, and the walk over its nodes.
#include "codegen/opencl/emit.hpp"

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>

#include "codegen/opencl/writer.hpp"
#include "core/check.hpp"

namespace kiln::codegen::opencl {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;

std::string parameters(const Source& source) {
  constexpr std::array types{"__global uchar*",       "ulong", "float", "uint", "double", "__read_only image2d_t",
                             "__write_only image2d_t"};
  std::string list;
  for (const Source::Argument& argument : source.arguments) {
    list +=
        fmt::format("{}\n    {} {}", list.empty() ? "" : ",", types[static_cast<size_t>(argument.kind)], argument.name);
  }
  return list.empty() ? "void" : list;
}

/// Whether some lanes skip it.
bool is_masked(const Node& node) {
  return node.op == Op::print || (info(node.op).arguments.find('m') == 1 && node.arguments[1] != none);
}

/// Writes the statements of a kernel.
class Walk {
 public:
  Walk(Writer& out, const std::vector<bool>& waits) : out_(out), outline_(out.outline()), waits_(waits) {}

  void kernel() {
    const Id end = out_.program().size();
    for (Id id = 0; id < end; ++id) {
      if (out_[id].op != Op::loop && out_[id].op != Op::if_) continue;
      const Id last = last_of(id);
      for (Id inner = id; inner < last; ++inner) {
        if (out_[inner].op == Op::exit && has_barrier(id, last)) flagged_exits_.insert(inner);
      }
      id = last;
    }
    if (!flagged_exits_.empty()) out_.line("bool running = true;");
    statements(0, end, [] {});
  }

 private:
  /// The nodes from `id` up to `end`, and then whatever `finish` assigns.
  void statements(Id id, Id end, const std::function<void()>& finish) {
    for (; id < end; ++id) {
      const Op op = out_[id].op;
      if (flagged_exits_.contains(id)) return out_.line("running = false;");
      if (op == Op::loop || op == Op::if_) {
        meet_before(id, last_of(id));
        const bool may_end = has_flagged_exit(id);
        id = op == Op::loop ? loop(id) : branch(id);
        if (!may_end) continue;
        meet_before(id, end);
        out_.line("if (running) {{");
        block(id, end, finish);
        return out_.line("}}");
      }
      if (outline_.forms[id] == Form::inlined) out_.make_room(out_[id]);
      if (outline_.forms[id] != Form::statement) continue;
      statement(id);
      if (op == Op::shuffle) id = shuffle_together(out_, id);
    }
    finish();
  }

  void statement(Id id) {
    const Node& node = out_[id];
    if (node.op == Op::result && !outline_.owners.contains(id)) out_.define(id, out_.bits(node.arguments[0]));
    if (info(node.op).effect == ir::Effect::control) return;  // Carries and merges are set with their regions.
    out_.make_room(node);
    if (waits_[id]) out_.line("barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);");
    if (has_barrier(id)) have_parted_ = false;
    have_parted_ = have_parted_ || is_masked(node);
    switch (node.op) {
      case Op::load:
      case Op::load_splat:
      case Op::load_own: return out_.define(id, load(out_, node));
      case Op::store:
      case Op::store_own: return store(out_, node);
      case Op::atomic: return out_.define(id, atomic(out_, node));
      case Op::load_texel: return out_.define(id, load_texel(out_, node));
      case Op::store_texel: return store_texel(out_, node);

      case Op::print: return print(out_, node);
      case Op::comment: return out_.line("// {}", ir::as_comment(out_.program().texts[node.immediate]));
      case Op::exit: return out_.line("return;");
      case Op::shuffle:
      case Op::order:
      case Op::block_sync:
      case Op::prefetch: return;
      default: return out_.define(id, compute(out_, node));
    }
  }

  // PoCL takes a branch to go the same way in every lane if a barrier that not all paths reach comes next, or came
  // last. So the lanes are made to meet again at the edges of regions that have barriers.

  bool has_barrier(Id id) const {
    const Op op = out_[id].op;
    return outline_.forms[id] == Form::statement && (waits_[id] || op == Op::shuffle || op == Op::print);
  }

  bool has_barrier(Id from, Id to) const {
    return std::ranges::any_of(std::views::iota(from, to), [&](Id id) { return has_barrier(id); });
  }

  void meet() {
    out_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    have_parted_ = false;
  }

  void meet_before(Id from, Id to) {
    if (have_parted_ && has_barrier(from, to)) meet();
  }

  /// The node that ends a loop, or both regions of a branch.
  Id last_of(Id opener) const {
    const Id closer = outline_.closers[opener];
    return out_[opener].op == Op::loop ? closer : outline_.closers[closer];
  }

  bool has_flagged_exit(Id opener) const {
    return flagged_exits_.lower_bound(opener) != flagged_exits_.lower_bound(last_of(opener));
  }

  /// What goes between a pair of braces: the nodes between these two, and then whatever `finish` assigns.
  void block(Id before, Id end, const std::function<void()>& finish) {
    const bool had_parted = have_parted_;
    out_.indent();
    statements(before + 1, end, finish);
    if (has_barrier(before, end)) meet();
    have_parted_ = have_parted_ || had_parted;  // It may not run.
    out_.outdent();
  }
  void region(Id opener, const std::function<void()>& finish) { block(opener, outline_.closers[opener], finish); }

  void declare(Id variable, Id first) {
    out_.line("{} {}{};", type_name(out_[variable].type), out_.name(variable),
              first == none ? "" : " = " + assigned(first));
  }

  /// The text of a value that is assigned.
  std::string assigned(Id id) { return (out_[id].op == Op::constant ? beside_typed(out_, id) : out_.bits(id)).text; }

  // Loops

  /// Whether the value's text reads a variable from `first` up to `end`.
  bool reads(Id value, Id first, Id end) const {
    if (value == none) return false;
    if (outline_.forms[value] == Form::statement) return value >= first && value < end;
    return std::ranges::any_of(out_[value].arguments, [&](Id argument) { return reads(argument, first, end); });
  }

  void step(Id carry) {
    const Id next = out_[carry].arguments[1];
    const Node& node = out_[next];
    const bool updates =
        outline_.forms[next] == Form::inlined && node.op >= Op::add && node.op <= Op::mul && node.arguments[0] == carry;
    if (!updates) return out_.line("{} = {};", out_.name(carry), assigned(next));
    const char symbol = node.op == Op::add ? '+' : node.op == Op::sub ? '-' : '*';
    out_.line("{} {}= {};", out_.name(carry), symbol, beside_typed(out_, node.arguments[1]).text);
  }

  /// Carries change all at once, so a value that an earlier assignment would spoil is set aside.
  void step_carries(Id loop) {
    const std::vector<Id> carries = carries_of(out_.program(), loop);
    const auto is_spoilt = [&](Id carry) { return reads(out_[carry].arguments[1], loop + 1, carry); };
    for (const Id carry : carries) {
      if (!is_spoilt(carry)) continue;
      out_.line("const {} next{} = {};", type_name(out_[carry].type), carry, assigned(out_[carry].arguments[1]));
    }
    for (const Id carry : carries) {
      is_spoilt(carry) ? out_.line("{} = next{};", out_.name(carry), carry) : step(carry);
    }
  }

  /// Returns its last node.
  Id loop(Id id) {
    const Id turns = out_[id].arguments[0];
    const Id again = out_[outline_.closers[id]].arguments[1];
    for (const Id carry : carries_of(out_.program(), id)) declare(carry, out_[carry].arguments[0]);
    std::string condition;
    if (outline_.tests.contains(id)) {
      condition = out_.value(outline_.tests.at(id)).text;
    } else if (again != none) {
      condition = fmt::format("again{}", id);
      out_.line("bool {} = {};", condition, out_.value(turns).text);
    } else {
      const bool is_positive = out_[turns].op == Op::constant && out_[turns].immediate > 0;
      condition = infix(is_positive ? out_.value(id) : out_.number(id), "<", beside_typed(out_, turns, true)).text;
    }
    const bool counts = outline_.uses[id] > 0 || (turns != none && again == none);
    const std::string test = has_flagged_exit(id) ? fmt::format("running && ({})", condition) : condition;
    counts ? out_.line("for (ulong {0} = 0; {1}; ++{0}) {{", out_.name(id), test) : out_.line("while ({}) {{", test);
    region(id, [&] {
      if (again != none) out_.line("{} = {};", condition, out_.value(again).text);
      step_carries(id);
    });
    out_.line("}}");
    return outline_.closers[id];
  }

  // Branches. A chain of `else if` has one variable for each of its outermost merges.

  /// The last merge of the chain that shares this one's variable.
  Id innermost(Id merge) const {
    const auto inner = outline_.owners.find(out_[merge].arguments[1]);
    return inner != outline_.owners.end() && inner->second == merge ? innermost(inner->first) : merge;
  }

  /// Declares the merges. Returns those that the chain's last `else` must assign: the others start with the value that
  /// they keep if no condition holds.
  std::vector<Id> declare_merges(Id first) {
    Id last = outline_.closers[first];
    while (outline_.else_ifs.contains(last)) last = outline_.closers[outline_.else_ifs.at(last)];
    std::vector<Id> left = merges_of(out_.program(), last);
    std::erase_if(left, [&](Id merge) {
      const Id value = out_[merge].arguments[1];
      return value < first && out_[value].op != Op::constant;
    });
    for (const Id merge : merges_of(out_.program(), first)) {
      const Id inner = innermost(merge);
      declare(merge, std::ranges::count(left, inner) > 0 ? none : out_[inner].arguments[1]);
    }
    return left;
  }

  void assign(const std::vector<Id>& merges, int side) {
    for (const Id merge : merges) out_.line("{} = {};", out_.name(merge), assigned(out_[merge].arguments[side]));
  }

  /// Returns its last node.
  Id branch(Id first) {
    const std::vector<Id> left = declare_merges(first);
    Id second = none;
    for (Id arm = first; arm != none;) {
      second = outline_.closers[arm];
      out_.line("{}if ({}) {{", arm == first ? "" : "} else ", out_.value(out_[arm].arguments[0]).text);
      region(arm, [&] { assign(merges_of(out_.program(), second), 0); });
      arm = outline_.else_ifs.contains(second) ? outline_.else_ifs.at(second) : none;
    }
    if (outline_.closers[second] > second + 1 || !left.empty()) {
      out_.line("}} else {{");
      region(second, [&] { assign(left, 1); });
    }
    out_.line("}}");
    return outline_.closers[outline_.closers[first]];
  }

  Writer& out_;
  const Outline& outline_;
  const std::vector<bool>& waits_;
  /// PoCL can lose stores after a `return` among barriers. These clear a flag instead, which guards all that follows.
  std::set<Id> flagged_exits_;
  bool have_parted_ = false;  // Whether the lanes may have gone different ways since the last barrier.
};

}  // namespace

std::string emit(const ir::Program& program, const Source& source, Names names) {
  std::vector<bool> waits = synchronisation_points(program);
  const bool crosses_lanes = uses(program, Op::shuffle) || uses(program, Op::print);
  expect(source.groups_per_block == 1 || (!crosses_lanes && std::ranges::count(waits, true) == 0),
         "lanes wait for each other only where a work-group is one group");
  for (Id id = 0; id < program.size(); ++id) waits[id] = waits[id] || program[id].op == Op::block_sync;

  Writer out(outline_of(program, waits), source, std::move(names));
  Walk(out, waits).kernel();
  Text head;
  head.line("const uint lane = get_local_id(0){};",
            source.groups_per_block > 1 ? fmt::format(" % {}", warp_lanes) : "");
  if (out.exchanged() > 0) head.line("__local uint exchange[{}];", out.exchanged());
  if (uses(program, Op::shared)) {
    head.line("__local uchar shared[{}] __attribute__((aligned(16)));", std::max<int64_t>(source.shared_bytes, 1));
  }
  return fmt::format("{}\n__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({}) {{\n{}{}}}\n",
                     out.preamble(), source.groups_per_block * warp_lanes, source.entry, parameters(source),
                     head.string(), out.string());
}

}  // namespace kiln::codegen::opencl
