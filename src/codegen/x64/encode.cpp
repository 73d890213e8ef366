// Allocated instructions to bytes. This is the one file that uses Xbyak.
#include <xbyak/xbyak.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "codegen/x64/back_end.hpp"
#include "codegen/x64/opcodes.hpp"
#include "core/arithmetic.hpp"
#include "core/check.hpp"

namespace kiln::codegen::x64 {
namespace {

using Kind = Operand::Kind;
using Xbyak::util::al;
using Xbyak::util::eax;
using Xbyak::util::edx;
using Xbyak::util::rax;
using Xbyak::util::rdx;
using Xbyak::util::rsp;

constexpr int64_t page = 4096;
constexpr int64_t line = 64;
constexpr auto near = Xbyak::CodeGenerator::T_NEAR;

class Encoder {
 public:
  // The pool comes first, so that its addresses are known as each instruction is encoded.
  Encoder(const AllocatedCode& code, std::span<uint8_t> buffer) : code_(code), a_(buffer.size(), buffer.data()) {
    a_.db(code.pool.data(), code.pool.size());
    align(line);
  }

  int64_t size() const { return static_cast<int64_t>(a_.getSize()); }

  void run() {
    enter();
    for (const Instruction& instruction : code_.instructions) {
      now_ = &instruction;
      encode_form();
    }
    leave();
  }

 private:
  const Operand& at(int which) const { return now_->operands[which]; }
  void align(int64_t bytes) { a_.nop(round_up(size(), bytes) - size()); }

  // Operand `which` of the current instruction, as Xbyak takes it. A predicate is written on the first.
  template <class Encoded>
  Encoded predicated(Encoded encoded, int which) const {
    const Operand& predicate = at(Instruction::predicate);
    if (which == 0 && predicate.kind == Kind::reg && predicate.bank == Bank::mask) {
      encoded.setOpmaskIdx(first_mask_register + predicate.id);
      if (now_->zeroes) encoded.setZero();
    }
    return encoded;
  }
  Xbyak::Reg64 g(int which) const { return Xbyak::Reg64(general_registers[at(which).id]); }
  Xbyak::Opmask k(int which) const { return Xbyak::Opmask(first_mask_register + at(which).id); }
  Xbyak::Tmm tmm(int which) const { return Xbyak::Tmm(i(which)); }
  /// Memory, then the register that holds the distance between its rows.
  Xbyak::Address rows(int which) const {
    return a_.ptr[g(which) + g(which + 1) + static_cast<size_t>(at(which).number)];
  }
  uint8_t i(int which) const { return static_cast<uint8_t>(at(which).number); }
  Xbyak::Ymm v(int which) const {
    const int bytes = at(which).bytes;
    const auto kind = bytes == 64 ? Xbyak::Operand::ZMM : bytes == 32 ? Xbyak::Operand::YMM : Xbyak::Operand::XMM;
    return predicated(Xbyak::Ymm(at(which).id, kind, 8 * bytes), which);
  }
  Xbyak::Address address(const Operand& operand, uint32_t bits, int offset = 0) const {
    const Xbyak::AddressFrame frame(bits, operand.broadcast);
    if (operand.kind == Kind::pool)
      return frame[Xbyak::util::rip + static_cast<const void*>(a_.getCode() + operand.number + offset)];
    const Xbyak::Reg64 base = operand.kind == Kind::stack ? rsp : Xbyak::Reg64(general_registers[operand.id]);
    return frame[base + static_cast<size_t>(operand.number + offset)];
  }
  Xbyak::Address m(int which) const {
    // Xbyak wants a size for a broadcast or a general operand, and checks a vector's against its register.
    const bool sized = at(which).bytes >= 16 || at(which).element == s64;
    return predicated(address(at(which), sized ? 8 * at(which).bytes : 0), which);
  }
  /// Calls `use` with a register or memory operand.
  template <class Use>
  void x(int which, const Use& use) const {
    const auto call = [&](const Xbyak::Operand& operand) { use(operand); };
    if (at(which).in_memory()) return call(m(which));
    return at(which).bank == Bank::general ? call(g(which)) : call(v(which));
  }

  // The operand lists that opcodes.hpp names.
  using Any = const Xbyak::Operand&;
  void bare(const auto& call) { call(); }
  void a(const auto& call) { call(m(0)); }
  void av(const auto& call) { call(m(0), v(1)); }
  void gi(const auto& call) { call(g(0), i(1)); }
  void gv(const auto& call) { call(g(0).cvt32(), v(1)); }
  void gx(const auto& call) {
    x(1, [&](Any last) { call(g(0), last); });
  }
  void gn(const auto& call) {
    at(1).kind == Kind::immediate ? call(g(0), static_cast<uint32_t>(at(1).number)) : gx(call);
  }
  void kkk(const auto& call) { call(k(0), k(1), k(2)); }
  void kki(const auto& call) { call(k(0), k(1), i(2)); }
  void kvxi(const auto& call) {
    x(2, [&](Any last) { call(k(0), v(1), last, i(3)); });
  }
  void vx(const auto& call) {
    x(1, [&](Any last) { call(v(0), last); });
  }
  void vxi(const auto& call) {
    x(1, [&](Any last) { call(v(0), last, i(2)); });
  }
  void vvx(const auto& call) {
    x(2, [&](Any last) { call(v(0), v(1), last); });
  }
  void vvxi(const auto& call) {
    x(2, [&](Any last) { call(v(0), v(1), last, i(3)); });
  }
  void vvxv(const auto& call) {
    x(2, [&](Any last) { call(v(0), v(1), last, v(3)); });
  }
  void xv(const auto& call) {
    x(0, [&](Any first) { call(first, v(1)); });
  }
  void xvi(const auto& call) {
    x(0, [&](Any first) { call(first, v(1), i(2)); });
  }
  /// The form for 256 bits is the one that chips without AVX-512 have.
  void vnni(const auto& call) {
    x(2, [&](Any last) { call(v(0), v(1), last, at(0).bytes == 64 ? Xbyak::EvexEncoding : Xbyak::VexEncoding); });
  }
  void t(const auto& call) { call(tmm(0)); }
  void ttt(const auto& call) { call(tmm(0), tmm(1), tmm(2)); }
  void t_rows(const auto& call) { call(tmm(0), rows(1)); }
  void rows_t(const auto& call) { call(rows(0), tmm(2)); }
  void either_vxi(const auto& call) { at(0).bank == Bank::mask ? kvxi(call) : vvxi(call); }
  void transfer(const auto& call) { at(0).in_memory() ? call(m(0), v(1)) : call(v(0), m(1)); }
  void masked_transfer(const auto& call) { at(0).in_memory() ? call(m(0), v(1), v(2)) : call(v(0), v(1), m(2)); }
  void insert(const auto& call) { call(v(0), v(0), m(1), i(2)); }

  // The sequences. Each still works when its result shares a register with a source.
  void lea() { a_.lea(g(0), a_.ptr[at(2).kind == Kind::reg ? g(1) + g(2) : g(1) + static_cast<size_t>(at(2).number)]); }
  void imul() {
    x(1, [&](Any factor) {
      at(2).kind == Kind::none ? a_.imul(g(0), factor) : a_.imul(g(0), factor, static_cast<int>(at(2).number));
    });
  }
  /// For the instructions that write rdx:rax.
  void wide(const Xbyak::Reg64& result, const auto& compute) {
    a_.push(rdx);
    compute();
    if (result != rax) a_.mov(rax, result);
    a_.pop(rdx);
    a_.mov(g(0), rax);
  }
  void mul_high() {
    a_.mov(rax, at(2).number);
    wide(rdx, [&] { a_.mul(g(1)); });
  }
  void divide(const Xbyak::Reg64& result) {
    a_.mov(rax, g(1));
    wide(result, [&] {
      a_.xor_(edx, edx);
      g(2) == rdx ? a_.div(a_.qword[rsp]) : a_.div(g(2));
    });
  }
  void quotient() { divide(rax); }
  void remainder() { divide(rdx); }
  void cmov() {
    x(1, [&](Any source) {
      switch (static_cast<Test>(at(2).number)) {
        case Test::equal: return a_.cmove(g(0), source);
        case Test::not_equal: return a_.cmovne(g(0), source);
        case Test::less: return a_.cmovl(g(0), source);
        case Test::less_equal: return a_.cmovle(g(0), source);
      }
    });
  }
  void set() {
    switch (static_cast<Test>(at(1).number)) {
      case Test::equal: a_.sete(al); break;
      case Test::not_equal: a_.setne(al); break;
      case Test::less: a_.setl(al); break;
      case Test::less_equal: a_.setle(al); break;
    }
    a_.movzx(g(0).cvt32(), al);
  }
  void vmovd_general() { a_.vmovd(v(0), g(1).cvt32()); }
  void vmovd_signed() {
    a_.vmovd(eax, v(1));
    a_.movsxd(g(0), eax);
  }
  void compare_exchange() {
    a_.mov(rax, g(2));
    a_.lock();
    if (at(3).bytes == 1) {
      a_.cmpxchg(a_.byte[g(1)], g(3).cvt8());
      a_.movzx(g(0), rax.cvt8());
    } else {
      a_.cmpxchg(a_.dword[g(1)], g(3).cvt32());
      a_.movsxd(g(0), eax);
    }
  }
  void exit() { a_.jmp(epilogue_, near); }

  void encode_opcode() {
    switch (static_cast<Opcode>(now_->opcode)) {
#define KILN_CALL(mnemonic, operands) \
  case Opcode::mnemonic: return operands([this](const auto&... each) { a_.mnemonic(each...); });
#define KILN_SEQUENCE(name) \
  case Opcode::name: return name();
      KILN_X64_OPCODES(KILN_CALL)
      KILN_X64_SEQUENCES(KILN_SEQUENCE)
#undef KILN_CALL
#undef KILN_SEQUENCE
    }
  }

  /// A general register as predicate runs the instruction only if the bit at its offset is set.
  void encode_native() {
    const Operand& guard = at(Instruction::predicate);
    if (guard.kind != Kind::reg || guard.bank != Bank::general) return encode_opcode();
    Xbyak::Label skip;
    a_.test(g(Instruction::predicate).cvt32(), 1U << guard.offset);
    a_.jz(skip);
    encode_opcode();
    a_.L(skip);
  }

  void move() {
    const Operand& to = at(0);
    const Operand& from = at(1);
    if (to.in_memory() && from.kind != Kind::reg) {
      if (from.kind == Kind::immediate) a_.mov(rax, from.number);
      for (int offset = 0; offset < to.bytes; offset += 8) {
        if (from.in_memory()) a_.mov(rax, address(from, 64, offset));
        a_.mov(address(to, 64, offset), rax);
      }
    } else if (to.bank == Bank::mask) {
      to.in_memory()     ? a_.kmovw(address(to, 0), k(1))
      : from.in_memory() ? a_.kmovw(k(0), address(from, 0))
                         : a_.kmovw(k(0), k(1));
    } else if (from.kind == Kind::immediate) {
      const Xbyak::Xmm low(to.id);  // The only vector that is an immediate is zero.
      to.bank == Bank::general ? a_.mov(g(0), from.number) : a_.vxorps(low, low, low);
    } else if (to.bank == Bank::general) {
      x(0, [&](Any first) { x(1, [&](Any second) { a_.mov(first, second); }); });
    } else {
      to.in_memory() ? a_.vmovaps(m(0), v(1)) : x(1, [&](Any second) { a_.vmovaps(v(0), second); });
    }
  }

  void jump_unless(Test test, const Xbyak::Label& label) {
    switch (test) {
      case Test::equal: return a_.jne(label, near);
      case Test::not_equal: return a_.je(label, near);
      case Test::less: return a_.jge(label, near);
      case Test::less_equal: return a_.jg(label, near);
    }
  }

  void encode_form() {
    if (now_->form == Form::loop || now_->form == Form::if_) regions_.emplace_back();
    switch (now_->form) {
      case Form::native: return encode_native();
      case Form::move: return move();
      case Form::argument: return;
      case Form::loop:
        if (at(1).number != 0) {
          x(0, [&](Any turns) { a_.cmp(turns, 0); });
          a_.jle(regions_.back().end, near);
        }
        align(16);
        return a_.L(regions_.back().inner);
      case Form::end_loop:
        x(0, [&](Any turns) { a_.dec(turns); });
        a_.jnz(regions_.back().inner);
        break;
      case Form::if_: return jump_unless(static_cast<Test>(at(0).number), regions_.back().inner);
      case Form::else_:
        if (now_[1].form != Form::end_if) a_.jmp(regions_.back().end, near);
        return a_.L(regions_.back().inner);
      case Form::end_if: break;
    }
    a_.L(regions_.back().end);
    regions_.pop_back();
  }

  std::vector<Xbyak::Reg64> saved_registers() const {
    std::vector<Xbyak::Reg64> saved;
    for (size_t reg = first_callee_saved; reg < general_registers.size(); ++reg) {
      if (((code_.registers_used[index_of(Bank::general)] >> reg) & 1) != 0) saved.emplace_back(general_registers[reg]);
    }
    return saved;
  }
  /// The old stack pointer is kept just above the frame.
  int64_t frame_top() const { return round_up(code_.frame_bytes, 8); }

  void enter() {
    for (const Xbyak::Reg64& reg : saved_registers()) a_.push(reg);
    if (code_.frame_bytes == 0) return;
    a_.mov(rax, rsp);
    int64_t bytes = frame_top() + 8;
    for (; bytes > page - line; bytes -= page - line) {
      // Touching each page keeps a large frame from stepping over the stack's guard.
      a_.sub(rsp, page - line);
      a_.mov(a_.qword[rsp], rax);
    }
    a_.sub(rsp, static_cast<uint32_t>(bytes));
    a_.and_(rsp, static_cast<uint32_t>(-line));
    a_.mov(a_.qword[rsp + frame_top()], rax);
  }

  void leave() {
    a_.L(epilogue_);
    if (code_.frame_bytes != 0) a_.mov(rsp, a_.qword[rsp + frame_top()]);
    for (std::vector<Xbyak::Reg64> saved = saved_registers(); !saved.empty(); saved.pop_back()) a_.pop(saved.back());
    a_.vzeroupper();
    a_.ret();
  }

  struct Region {
    Xbyak::Label inner;  // A loop's top, or a branch's second region.
    Xbyak::Label end;
  };

  const AllocatedCode& code_;
  Xbyak::CodeGenerator a_;
  const Instruction* now_ = nullptr;
  std::deque<Region> regions_;
  Xbyak::Label epilogue_;
};

/// No instruction takes more than this many bytes.
size_t bound(const Instruction& instruction) {
  return instruction.form == Form::move && instruction.operands[0].in_memory() ? 144 : 32;
}

}  // namespace

Binary encode(const AllocatedCode& code) {
  size_t capacity = code.pool.size() + 256 + code.frame_bytes / 128;
  for (const Instruction& instruction : code.instructions) capacity += bound(instruction);
  Binary binary{.bytes = std::vector<uint8_t>(capacity), .spills = code.spills};
  try {
    Encoder encoder(code, binary.bytes);
    binary.entry = encoder.size();
    encoder.run();
    binary.bytes.resize(encoder.size());
  } catch (const Xbyak::Error& error) {
    fail(Error::Kind::internal, "an x86-64 instruction cannot be encoded: {}", error.what());
  }
  return binary;
}

}  // namespace kiln::codegen::x64
