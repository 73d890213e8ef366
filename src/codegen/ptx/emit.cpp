#include "codegen/ptx/emit.hpp"

#include <algorithm>
#include <bit>

#include "codegen/reciprocal.hpp"
#include "codegen/simt.hpp"
#include "core/check.hpp"
#include "ir/semantics.hpp"

namespace kiln::codegen::ptx {
namespace {

using ir::Id;
using ir::Node;
using ir::none;
using ir::Op;
using ir::Type;

/// A register or a literal.
using Operand = std::string;

struct Bank {
  std::string_view prefix;
  std::string_view type;
};
/// Floats and integers share untyped registers, so that any of them can be a word of a vector operand.
constexpr std::array banks{Bank{"%i", "b64"}, Bank{"%v", "b32"}, Bank{"%p", "pred"}};

int bank_of(Type type) { return type == Type::index ? 0 : type == Type::flag || type == Type::mask ? 2 : 1; }
std::string_view bits_type(Type type) { return banks[bank_of(type)].type; }
std::string_view number_type(Type type) { return type == Type::index ? "s64" : type == Type::f32 ? "f32" : "s32"; }
int words_in(Type type) { return type == Type::quad ? 4 : type == Type::pair ? 2 : 1; }

std::string_view memory_type(Type type, DataType storage) {
  if (type == Type::quad) return "v4.b32";
  if (type == Type::pair) return "v2.b32";
  return size_of(storage) == 4 ? "b32" : size_of(storage) == 2 ? "u16" : storage == s8 ? "s8" : "u8";
}

/// The opcode of an operation that is one instruction on its arguments, in their order.
std::string opcode_of(Op op, Type operands) {
  const bool is_float = operands == Type::f32;
  const auto number = [&](std::string_view name) { return fmt::format("{}.{}", name, number_type(operands)); };
  // An explicit rounding mode is what forbids the assembler to fuse a product and a sum.
  switch (op) {
    case Op::add: return number(is_float ? "add.rn" : "add");
    case Op::sub: return number(is_float ? "sub.rn" : "sub");
    case Op::mul: return number(is_float ? "mul.rn" : "mul.lo");
    case Op::div: return is_float ? "div.rn.f32" : "div.u64";
    case Op::rem: return "rem.u64";
    case Op::min: return number(is_float ? "min.NaN" : "min");
    case Op::max: return number(is_float ? "max.NaN" : "max");
    case Op::fma: return "fma.rn.f32";
    case Op::sqrt: return "sqrt.rn.f32";
    case Op::round: return "cvt.rni.f32.f32";
    case Op::bit_and: return fmt::format("and.{}", bits_type(operands));
    case Op::bit_or: return fmt::format("or.{}", bits_type(operands));
    case Op::bit_xor: return fmt::format("xor.{}", bits_type(operands));
    case Op::shift_left: return fmt::format("shl.{}", bits_type(operands));
    case Op::shift_right: return operands == Type::index ? "shr.u64" : "shr.u32";
    case Op::shift_right_signed: return number("shr");
    case Op::equal: return number("setp.eq");
    case Op::not_equal: return number(is_float ? "setp.neu" : "setp.ne");
    case Op::less: return number("setp.lt");
    case Op::less_equal: return number("setp.le");
    case Op::to_float: return "cvt.rn.f32.s32";
    case Op::to_int: return "cvt.rni.s32.f32";
    case Op::bitcast: return "mov.b32";
    case Op::splat: return "cvt.u32.u64";
    default: fail(Error::Kind::internal, "{} is not one PTX instruction", info(op).name);
  }
}

class Emitter {
 public:
  explicit Emitter(const ir::Program& program) : program_(program), values_(program.nodes.size()) {}

  std::string emit(const Target& target, std::string_view entry, std::span<const Source::Argument> arguments) && {
    const std::vector<bool> waits = synchronisation_points(program_);
    for (Id id = 0; id < program_.size(); ++id) {
      if (waits[id]) body_.line("bar.warp.sync -1;");
      emit_node(id);
    }

    std::string parameters;
    for (const Source::Argument& argument : arguments) {
      parameters += fmt::format("{}\n    .param .u64 {}", parameters.empty() ? "" : ",", name_of(argument));
    }
    for (size_t map = 0; map < program_.thread_block.maps.size(); ++map) {
      parameters += fmt::format("{}\n    .param .align 64 .b8 map_{}[128]", parameters.empty() ? "" : ",", map);
    }
    if (program_.thread_block.shared_bytes > 0) tables_ += ".extern .shared .align 1024 .b8 shared_memory[];\n\n";
    Text head;
    for (size_t bank = 0; bank < banks.size(); ++bank) {
      if (registers_[bank] > 0) head.line(".reg .{} {}<{}>;", banks[bank].type, banks[bank].prefix, registers_[bank]);
    }
    head.line(".reg .b32 %lane;");
    head.line(".reg .b16 %half;");
    head.line("mov.u32 %lane, %laneid;");
    return fmt::format(
        ".version 8.0\n.target {}\n.address_size 64\n\n{}.visible .entry {}({})\n.reqntid {}\n{{\n{}\n{}  ret;\n}}\n",
        target.name, tables_, entry, parameters, warps_per_block(program_) * warp_lanes, head.string(), body_.string());
  }

 private:
  // Operands

  Operand fresh(Type type) { return fmt::format("{}{}", banks[bank_of(type)].prefix, registers_[bank_of(type)]++); }

  std::vector<Operand> fresh_words(Type type) {
    std::vector<Operand> words(words_in(type));
    for (Operand& word : words) word = fresh(type);
    return words;
  }

  /// Emits one instruction, whose result is a new register.
  template <class... Sources>
  Operand compute(Type type, std::string_view opcode, const Sources&... sources) {
    Operand result = fresh(type);
    body_.line("{} {}{};", opcode, result, (fmt::format(", {}", sources) + ...));
    return result;
  }

  void move(Type type, const Operand& to, const Operand& from) {
    if (to != from) body_.line("mov.{} {}, {};", bits_type(type), to, from);
  }
  Operand copy(Type type, const Operand& from) { return compute(type, fmt::format("mov.{}", bits_type(type)), from); }

  bool is_constant(Id id) const { return program_[id].op == Op::constant; }
  const Operand& operand(Id id) const { return values_[id].front(); }
  Operand in_register(Id id) { return is_constant(id) ? copy(program_[id].type, operand(id)) : operand(id); }

  /// A pair or a quad in braces, or else the one operand.
  std::string whole(Id id) const {
    if (values_[id].size() == 1) return operand(id);
    std::string text;
    for (const Operand& word : values_[id]) text += (text.empty() ? "{" : ", ") + word;
    return text + "}";
  }

  // Values

  Operand constant(const Node& node) {
    if (node.type == Type::f32) return fmt::format("0f{:08X}", static_cast<uint32_t>(node.immediate));
    if (node.type == Type::flag) return copy(Type::flag, node.immediate != 0 ? "1" : "0");
    if (node.type != Type::mask) return std::to_string(node.immediate);
    const auto lanes = static_cast<uint32_t>(node.immediate);
    if (std::countr_one(lanes) == std::popcount(lanes)) {
      return compute(Type::mask, "setp.lt.u32", "%lane", std::popcount(lanes));
    }
    const Operand shifted = compute(Type::s32, "shr.u32", fmt::format("{:#x}", lanes), "%lane");
    return compute(Type::mask, "setp.ne.b32", compute(Type::s32, "and.b32", shifted, 1), 0);
  }

  Operand argument(const Node& node) {
    const Operand value = compute(Type::index, "ld.param.u64", fmt::format("[{}]", name_of(argument_read_by(node))));
    return node.op == Op::buffer ? compute(Type::index, "cvta.to.global.u64", value) : value;
  }

  Operand first_warp_of(std::string_view block) {
    return compute(Type::index, "mul.wide.u32", compute(Type::s32, "mov.u32", block), warps_per_block(program_));
  }

  Operand group() {
    const Operand thread = compute(Type::s32, "mov.u32", "%tid.x");
    const Operand warp = compute(Type::s32, "shr.u32", thread, std::countr_zero(unsigned{warp_lanes}));
    // The broadcast shows the assembler that the lanes agree, so that branches on the group are known not to diverge.
    const Operand uniform = compute(Type::s32, "shfl.sync.idx.b32", warp, 0, warp_lanes - 1, -1);
    const Operand wide = compute(Type::index, "cvt.u64.u32", uniform);
    return compute(Type::index, "add.s64", first_warp_of("%ctaid.x"), wide);
  }

  Operand plain(const Node& node) {
    std::string sources = operand(node.arguments[0]);
    for (const Id argument : std::span(node.arguments).subspan(1)) {
      if (argument != none) sources += ", " + operand(argument);
    }
    if (info(node.op).has_immediate) sources += fmt::format(", {}", node.immediate);
    return compute(node.type, opcode_of(node.op, program_[node.arguments[0]].type), sources);
  }

  /// A 64-bit division is a long subroutine, so a constant divisor becomes a multiplication.
  Operand division(const Node& node) {
    if (node.type != Type::index || !is_constant(node.arguments[1])) return plain(node);
    const Operand& dividend = operand(node.arguments[0]);
    const auto divisor = static_cast<uint64_t>(program_[node.arguments[1]].immediate);
    if (static_cast<int64_t>(divisor) <= 0) return plain(node);
    if (std::has_single_bit(divisor)) {
      return node.op == Op::div ? compute(Type::index, "shr.u64", dividend, std::countr_zero(divisor))
                                : compute(Type::index, "and.b64", dividend, divisor - 1);
    }
    const auto [multiplier, shift] = reciprocal_of(divisor);
    const Operand high = compute(Type::index, "mul.hi.u64", dividend, fmt::format("{:#x}", multiplier));
    const Operand quotient = compute(Type::index, "shr.u64", high, shift);
    return node.op == Op::div ? quotient
                              : compute(Type::index, "mad.lo.s64", quotient, -static_cast<int64_t>(divisor), dividend);
  }

  /// The instructions put -0 below +0, where the IR gives the second of two zeros, so they serve only beside a constant
  /// that is not zero. The builder puts a constant first.
  Operand extreme(const Node& node) {
    const Id a = node.arguments[0];
    const Id b = node.arguments[1];
    if (node.type != Type::f32 || (is_constant(a) && ir::as_float(program_[a].immediate) != 0)) return plain(node);
    Operand first = compute(Type::mask, node.op == Op::max ? "setp.gt.f32" : "setp.lt.f32", operand(a), operand(b));
    if (!is_constant(a)) first = compute(Type::mask, "setp.nan.or.f32", operand(a), operand(a), first);
    return compute(Type::f32, "selp.f32", operand(a), operand(b), first);
  }

  Operand shuffle(const Node& node) {
    const auto exchange = [&](std::string_view opcode, Id value, const auto& lane) {
      return compute(node.type, opcode, in_register(value), lane, warp_lanes - 1, -1);
    };
    if (const std::optional<Butterfly> butterfly = as_butterfly(program_, node)) {
      return exchange("shfl.sync.bfly.b32", butterfly->source, butterfly->distance);
    }
    const std::string table = fmt::format("pattern_{}", node.immediate);
    if (tables_.find(table + "[") == std::string::npos) {
      tables_ += fmt::format(".const .u8 {}[{}] = {{{}}};\n\n", table, warp_lanes, source_lanes(program_, node));
    }
    const Operand entry = compute(Type::index, "mad.wide.u32", "%lane", 1, compute(Type::index, "mov.u64", table));
    const Operand source = compute(Type::s32, "ld.const.u8", "[" + entry + "]");
    // shfl reads only the low five bits of a lane's number.
    const Operand first = exchange("shfl.sync.idx.b32", node.arguments[0], source);
    const Operand second = exchange("shfl.sync.idx.b32", node.arguments[1], source);
    return compute(node.type, "selp.b32", first, second, compute(Type::mask, "setp.lt.u32", source, warp_lanes));
  }

  Operand from_f16(const Operand& bits) {
    body_.line("cvt.u16.u32 %half, {};", bits);
    return compute(Type::f32, "cvt.f32.f16", "%half");
  }

  Operand to_f16(const Operand& value) {
    body_.line("cvt.rn.f16.f32 %half, {};", value);
    return compute(Type::s32, "cvt.u32.u16", "%half");
  }

  Operand scalar(const Node& node) {
    const auto [a, b, c] = node.arguments;
    switch (node.op) {
      case Op::constant: return constant(node);
      case Op::parameter:
      case Op::buffer: return argument(node);
      case Op::group: return group();
      case Op::groups: return first_warp_of("%nctaid.x");
      case Op::lane: return "%lane";
      case Op::thread: return compute(Type::index, "cvt.u64.u32", "%lane");
      case Op::div:
      case Op::rem: return division(node);
      case Op::min:
      case Op::max: return extreme(node);
      case Op::select:
        return compute(node.type, fmt::format("selp.{}", number_type(node.type)), operand(b), operand(c), operand(a));
      case Op::shuffle: return shuffle(node);
      case Op::word: return values_[a][node.immediate];
      case Op::team_sum: return copy(Type::f32, values_[a][node.immediate]);
      case Op::shared: return compute(Type::index, "mov.u64", "shared_memory");
      case Op::from_f16: return from_f16(operand(a));
      case Op::to_f16: return to_f16(operand(a));
      case Op::to_bf16: return compute(Type::s32, "cvt.rn.bf16x2.f32", operand(b), operand(a));
      case Op::result: return operand(a);
      default: return plain(node);
    }
  }

  void join(Id id) {
    for (const Id half : std::span(program_[id].arguments).first(2)) {
      if (is_constant(half)) {
        values_[id].push_back(in_register(half));
      } else {
        values_[id].insert(values_[id].end(), values_[half].begin(), values_[half].end());
      }
    }
  }

  void mma(Id id) {
    const Node& node = program_[id];
    values_[id] = fresh_words(node.type);
    body_.line("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {1}, {2}, {3}, {4};", kiln::name_of(node.storage),
               whole(id), whole(node.arguments[0]), whole(node.arguments[1]), whole(node.arguments[2]));
  }

  // The pipeline. One lane acts for its group.

  void synchronise(Id id) {
    const Node& node = program_[id];
    const auto [a, b, c] = node.arguments;
    const auto low_word = [&](Id value) { return compute(Type::s32, "cvt.u32.u64", operand(value)); };
    if (node.op == Op::block_sync) {
      body_.line("fence.proxy.async.shared::cta;");
      return body_.line("bar.sync 0;");
    }
    const Operand at = low_word(a);
    if (node.op == Op::barrier_wait) {
      const Operand parity = low_word(b);
      body_.line("wait_{}:", id);
      const Operand done = compute(Type::flag, "mbarrier.try_wait.parity.shared::cta.b64", "[" + at + "]", parity);
      return body_.line("@!{} bra wait_{};", done, id);
    }
    const Operand first = compute(Type::mask, "setp.eq.u32", "%lane", 0);
    if (node.op == Op::barrier_init) {
      body_.line("@{} mbarrier.init.shared::cta.b64 [{}], {};", first, at, node.immediate);
    } else if (node.op == Op::copy_box) {
      const Operand map = compute(Type::index, "cvta.param.u64",
                                  compute(Type::index, "mov.b64", fmt::format("map_{}", node.immediate)));
      const Operand barrier = low_word(b);
      body_.line(
          "@{} cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}, {{{}, {}, {}}}], "
          "[{}];",
          first, at, map, values_[c][0], values_[c][1], values_[c][2], barrier);
    } else if (node.immediate > 0) {
      body_.line("@{} mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", first, at, node.immediate);
    } else {
      body_.line("@{} mbarrier.arrive.shared::cta.b64 _, [{}];", first, at);
    }
  }

  void multiply_as_team(Id id) {
    const Node& node = program_[id];
    const auto [sums, a, b] = node.arguments;
    if (node.op == Op::team_sums) {
      while (std::ssize(values_[id]) < node.immediate / 2) values_[id].push_back(copy(Type::f32, "0"));
    } else if (node.op == Op::team_begin) {
      body_.line("wgmma.fence.sync.aligned;");
    } else if (node.op == Op::team_mma) {
      body_.line("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, {4}, 1, 1, 1, {5}, {6};",
                 program_[sums].immediate, kiln::name_of(node.storage), whole(sums), operand(a), operand(b),
                 node.immediate % 2, node.immediate / 2);
    } else {
      body_.line("wgmma.commit_group.sync.aligned;");
      body_.line("wgmma.wait_group.sync.aligned {};", node.immediate);
    }
  }

  // Memory

  std::string address(const Node& node) {
    Operand base = in_register(node.arguments[0]);
    if (node.op == Op::load || node.op == Op::store) {
      base = compute(Type::index, "mad.wide.u32", "%lane", size_of(node.storage), base);
    }
    return node.immediate == 0 ? fmt::format("[{}]", base) : fmt::format("[{}+{}]", base, node.immediate);
  }

  std::string guard(const Node& node) const {
    return node.arguments[1] == none ? "" : fmt::format("@{} ", operand(node.arguments[1]));
  }

  void load(Id id) {
    const Node& node = program_[id];
    const std::string from = address(node);
    values_[id] = fresh_words(node.type);
    if (node.arguments[1] != none) {
      for (const Operand& word : values_[id]) move(Type::s32, word, "0");
    }
    body_.line("{}ld.global.{} {}, {};", guard(node), memory_type(node.type, node.storage), whole(id), from);
    if (node.type == Type::f32 && node.storage == f16) values_[id] = {from_f16(operand(id))};
  }

  void store(const Node& node) {
    const Id stored = node.arguments[2];
    const Type type = program_[stored].type;
    std::string value = is_constant(stored) ? in_register(stored) : whole(stored);
    if (type == Type::f32 && node.storage == f16) {
      value = to_f16(value);
    } else if (node.op == Op::store && size_of(node.storage) < 4) {
      const auto [low, high] = range_of(node.storage);
      value = compute(type, "min.s32", compute(type, "max.s32", value, low), high);
    }
    const std::string to = address(node);
    body_.line("{}st.global.{} {}, {};", guard(node), memory_type(type, node.storage), to, value);
  }

  // Control flow. A condition is the same in every lane, so each branch is marked uniform.

  void begin_loop(Id loop) {
    for (const Id carry : carries_of(program_, loop)) {
      values_[carry] = {copy(program_[carry].type, operand(program_[carry].arguments[0]))};
    }
    values_[loop] = {copy(Type::index, "0")};
    const Id turns = program_[loop].arguments[0];
    if (!is_constant(turns) || program_[turns].immediate <= 0) {
      body_.line("@{} bra.uni end_{};", compute(Type::flag, "setp.le.s64", operand(turns), 0), loop);
    }
    body_.line("loop_{}:", loop);
    body_.indent();
  }

  void end_loop(Id loop) {
    const std::vector<Id> carries = carries_of(program_, loop);
    // Carries change all at once, so a value that an earlier move would overwrite is set aside.
    std::vector<Operand> next;
    for (const Id carry : carries) {
      const Operand& value = operand(program_[carry].arguments[1]);
      const bool lost =
          std::ranges::any_of(carries, [&](Id other) { return other < carry && operand(other) == value; });
      next.push_back(lost ? copy(program_[carry].type, value) : value);
    }
    for (size_t which = 0; which < carries.size(); ++which) {
      move(program_[carries[which]].type, operand(carries[which]), next[which]);
    }
    body_.line("add.s64 {0}, {0}, 1;", operand(loop));
    const Operand more = compute(Type::flag, "setp.lt.s64", operand(loop), operand(program_[loop].arguments[0]));
    body_.line("@{} bra.uni loop_{};", more, loop);
    body_.outdent();
    body_.line("end_{}:", loop);
  }

  void begin_if(Id branch) {
    for (const Id merge : merges_of(program_, branch)) values_[merge] = {fresh(program_[merge].type)};
    body_.line("@!{} bra.uni else_{};", operand(program_[branch].arguments[0]), branch);
    body_.indent();
  }

  void assign_merges(Id part, int side) {
    for (const Id merge : merges_of(program_, part)) {
      move(program_[merge].type, operand(merge), operand(program_[merge].arguments[side]));
    }
  }

  void begin_else(Id second) {
    assign_merges(second, 0);
    body_.line("bra.uni end_{};", second);
    body_.outdent();
    body_.line("else_{}:", program_[second].arguments[0]);
    body_.indent();
  }

  void end_if(Id end) {
    assign_merges(end, 1);
    body_.outdent();
    body_.line("end_{}:", program_[end].arguments[0]);
  }

  void emit_node(Id id) {
    const Node& node = program_[id];
    switch (node.op) {
      case Op::load:
      case Op::load_splat:
      case Op::load_own: return load(id);
      case Op::store:
      case Op::store_own: return store(node);
      case Op::join: return join(id);
      case Op::mma: return mma(id);
      case Op::loop: return begin_loop(id);
      case Op::end_loop: return end_loop(node.arguments[0]);
      case Op::if_: return begin_if(id);
      case Op::else_: return begin_else(id);
      case Op::end_if: return end_if(id);
      case Op::block_sync:
      case Op::barrier_init:
      case Op::barrier_arrive:
      case Op::barrier_wait:
      case Op::copy_box: return synchronise(id);
      case Op::team_sums:
      case Op::team_begin:
      case Op::team_mma:
      case Op::team_wait: return multiply_as_team(id);
      case Op::prefetch:  // Nothing promises that the instruction survives a wild address.
        if (node.hint == ir::Hint::unchanging) body_.line("prefetch.global.L2 {};", address(node));
        return;
      case Op::carry:  // These two are set where their regions open and close.
      case Op::merge: return;
      default: values_[id] = {scalar(node)};
    }
  }

  const ir::Program& program_;
  std::vector<std::vector<Operand>> values_;  // One operand, or the words of a pair or a quad.
  std::array<int, banks.size()> registers_{};
  std::string tables_;
  Text body_;
};

}  // namespace

std::string emit(const ir::Program& program, const Target& target, std::string_view entry,
                 std::span<const Source::Argument> arguments) {
  return Emitter(program).emit(target, entry, arguments);
}

}  // namespace kiln::codegen::ptx
