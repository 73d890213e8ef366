// Allocated instructions to words: moves, jumps and the frame. The table has the rest.
#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "codegen/a64/back_end.hpp"
#include "codegen/a64/encodings.hpp"
#include "codegen/selector.hpp"
#include "core/arithmetic.hpp"

namespace kiln::codegen::a64 {
namespace {

class Encoder {
  using enum Opcode;
  using Kind = Operand::Kind;

 public:
  /// A conditional jump reaches a megabyte. With `is_long`, each skips one that reaches further.
  Encoder(const AllocatedCode& code, const Target& target, bool is_long)
      : code_(code), target_(target), is_long_(is_long) {
    words_.resize(round_up(std::ssize(code.pool), 64) / 4);
    std::ranges::copy(code.pool, reinterpret_cast<uint8_t*>(words_.data()));
    entry_ = here();
    enter();
    for (const Instruction& instruction : code.instructions) {
      starts_.push_back(here());
      encode_form(instruction);
    }
    starts_.push_back(here());
    leave();
  }

  int64_t here() const { return 4 * std::ssize(words_); }
  const std::vector<int64_t>& starts() const { return starts_; }

  Binary finish() {
    for (const auto& [from, label, condition] : jumps_) {
      const Operand distance = immediate(labels_[label] - from);
      words_[from / 4] = condition == always ? word(b, {distance}) : word(b_if, {immediate(condition), distance});
    }
    Binary binary{.bytes = std::vector<uint8_t>(here()), .entry = entry_, .spills = code_.spills};
    std::memcpy(binary.bytes.data(), words_.data(), here());
    return binary;
  }

 private:
  static constexpr int always = 14;
  static constexpr int epilogue = 0;
  static constexpr int64_t page = 4096;

  static Operand general(int id) { return {.kind = Kind::reg, .id = id}; }
  static Operand at(int base, int64_t offset = 0) { return {.kind = Kind::memory, .id = base, .number = offset}; }

  static uint32_t word(Opcode opcode, std::initializer_list<Operand> operands) {
    Instruction instruction{.opcode = static_cast<uint16_t>(opcode)};
    std::ranges::copy(operands, instruction.operands.begin());
    return word_of(instruction);
  }
  void emit(Opcode opcode, std::initializer_list<Operand> operands) { words_.push_back(word(opcode, operands)); }

  void place(int label) { labels_[label] = here(); }
  void jump(int label, int condition = always) {
    if (is_long_ && condition != always) emit(b_if, {immediate(std::exchange(condition, always) ^ 1), immediate(8)});
    jumps_.push_back({here(), label, condition});
    emit(nop, {});
  }

  void set(const Operand& to, int64_t number) {
    const int64_t background = number < 0 ? 0xffff : 0;
    bool is_first = true;
    for (int piece = 0; piece < 4; ++piece) {
      const int64_t bits = number >> 16 * piece & 0xffff;
      if (bits == background && !(is_first && piece == 3)) continue;
      const Opcode opcode = !is_first ? movk : number < 0 ? movn : movz;
      emit(opcode, {to, immediate(is_first ? bits ^ background : bits), immediate(piece)});
      is_first = false;
    }
  }

  void add_constant(int to, int from, int64_t number) {
    if (std::abs(number) >= SmallSum::limit) {
      set(general(spare_address), number);
      return emit(add_to_stack, {general(to), general(from), general(spare_address)});
    }
    const SmallSum sum(number);
    if (sum.pages != 0) emit(sum.of_pages, {general(to), general(std::exchange(from, to)), immediate(sum.pages)});
    if (sum.rest != 0 || from != to) emit(sum.of_rest, {general(to), general(from), immediate(sum.rest)});
  }

  /// Loads or stores a whole register, however far away in the frame or the pool.
  void transfer(bool loads, const Operand& reg, Operand memory, int64_t offset = 0) {
    Opcode opcode = loads ? ldr_x : str_x;
    if (reg.bank == Bank::vector) opcode = reg.bytes > 16 ? (loads ? z_ldr : z_str) : (loads ? ldr : str);
    if (reg.bank == Bank::mask) opcode = loads ? p_ldr : p_str;
    memory.bytes = reg.bank == Bank::mask ? target_.lanes / 2 : reg.bytes;
    memory.number += offset;
    if (!reaches(opcode, memory)) {
      add_constant(spare_address, memory.kind == Kind::pool ? pool_base : stack_pointer, memory.number);
      memory = part(at(spare_address), memory.bytes);
    }
    emit(opcode, {reg, memory});
  }

  void move(const Operand& to, const Operand& from) {
    if (to.in_memory() && from.kind != Kind::reg) {
      if (from.kind == Kind::immediate) set(general(spare_data), from.number);
      for (int offset = 0; offset < to.bytes; offset += 8) {
        if (from.in_memory()) transfer(true, general(spare_data), from, offset);
        transfer(false, general(spare_data), to, offset);
      }
    } else if (to.in_memory() || from.in_memory()) {
      from.in_memory() ? transfer(true, to, from) : transfer(false, from, to);
    } else if (from.kind == Kind::immediate) {
      to.bank == Bank::general ? set(to, from.number) : emit(movi_zero, {to});
    } else if (to.bank == Bank::general) {
      emit(mov_x, {to, from});
    } else {
      emit(to.bank == Bank::mask ? p_orr : to.bytes > 16 ? z_orr : orr, {to, from, from});
    }
  }

  /// Takes the result, the address, what is expected and what replaces it.
  void exchange(std::span<const Operand> operands) {
    const bool is_byte = operands[3].element == u8;
    const Operand found = general(spare_data);
    const Operand failed = general(spare_address);
    emit(is_byte ? ldaxrb : ldaxr, {found, at(operands[1].id)});
    emit(is_byte ? cmp_byte : cmp_w, {found, operands[2]});
    emit(b_if, {immediate(condition_of(Test::not_equal)), immediate(12)});
    emit(is_byte ? stlxrb : stlxr, {failed, operands[3], at(operands[1].id)});
    emit(cbnz_w, {failed, immediate(-16)});
    emit(sxtw, {operands[0], found});
  }

  void encode_native(const Instruction& instruction) {
    if (opcode_of(instruction) == compare_exchange) return exchange(instruction.operands);
    if (opcode_of(instruction) == Opcode::exit) return jump(epilogue);
    const Operand& guard = instruction.operands[Instruction::predicate];
    if (guard.kind == Kind::reg && guard.bank == Bank::general)
      emit(tbz, {guard, immediate(guard.offset), immediate(8)});
    words_.push_back(word_of(instruction));
  }

  /// A loop's turns, in a register.
  Operand fetched(const Operand& turns) {
    if (turns.in_memory()) move(general(spare_data), turns);
    return turns.in_memory() ? general(spare_data) : turns;
  }

  // A region has two labels: a loop's top or a branch's second region, and then its end.
  void encode_form(const Instruction& instruction) {
    const Operand& first = instruction.operands[0];
    if (instruction.form == Form::loop || instruction.form == Form::if_) {
      regions_.push_back(static_cast<int>(labels_.size()));
      labels_.resize(labels_.size() + 2);
    }
    switch (instruction.form) {
      case Form::native: return encode_native(instruction);
      case Form::move: return move(first, instruction.operands[1]);
      case Form::argument: return;
      case Form::loop:
        if (instruction.operands[1].number != 0) {
          emit(cmp_small, {fetched(first), immediate(0)});
          jump(regions_.back() + 1, condition_of(Test::less_equal));
        }
        while (here() % 16 != 0) emit(nop, {});
        return place(regions_.back());
      case Form::end_loop: {
        const Operand turns = fetched(first);
        emit(subs_small, {turns, turns, immediate(1)});
        if (first.in_memory()) move(first, turns);
        jump(regions_.back(), condition_of(Test::not_equal));
        break;
      }
      case Form::if_: return jump(regions_.back(), condition_of(static_cast<Test>(first.number)) ^ 1);
      case Form::else_:
        if ((&instruction)[1].form != Form::end_if) jump(regions_.back() + 1);
        return place(regions_.back());
      case Form::end_if: break;
    }
    place(regions_.back() + 1);
    regions_.pop_back();
  }

  std::vector<Operand> saved_registers() const {
    std::vector<Operand> saved;
    for (const auto& [bank, first] :
         {std::pair(Bank::general, first_callee_saved), std::pair(Bank::vector, first_callee_saved_vector)}) {
      for (int id = first; id < 32; ++id) {
        if ((code_.registers_used[index_of(bank)] >> id & 1) != 0)
          saved.push_back({.kind = Kind::reg, .bank = bank, .id = id});
      }
    }
    return saved;
  }
  /// They lie above the frame.
  void transfer_saved(bool loads) {
    int64_t offset = 0;
    for (const Operand& reg : saved_) transfer(loads, reg, {.kind = Kind::stack}, std::exchange(offset, offset + 8));
  }
  int64_t saved_bytes() const { return round_up(8 * std::ssize(saved_), 16); }
  int64_t frame_bytes() const { return round_up(code_.frame_bytes, 16); }

  void enter() {
    if (!code_.pool.empty()) {
      emit(adr_here, {general(pool_base)});
      add_constant(pool_base, pool_base, -entry_);
    }
    if (target_.mask_registers > 0) emit(p_true, {{.kind = Kind::reg, .bank = Bank::mask, .id = all_true}});
    add_constant(stack_pointer, stack_pointer, -saved_bytes());
    transfer_saved(false);
    int64_t bytes = frame_bytes();
    for (; bytes > page; bytes -= page) {
      // Touching each page keeps a large frame from stepping over the stack's guard.
      add_constant(stack_pointer, stack_pointer, -page);
      emit(str_x, {general(spare_data), at(stack_pointer)});
    }
    add_constant(stack_pointer, stack_pointer, -bytes);
  }

  void leave() {
    place(epilogue);
    add_constant(stack_pointer, stack_pointer, frame_bytes());
    transfer_saved(true);
    add_constant(stack_pointer, stack_pointer, saved_bytes());
    emit(ret, {});
  }

  struct Jump {
    int64_t from;
    int label, condition;
  };

  const AllocatedCode& code_;
  const Target& target_;
  bool is_long_;
  std::vector<Operand> saved_ = saved_registers();
  std::vector<uint32_t> words_;  // The pool, and then the code.
  int64_t entry_ = 0;
  std::vector<int64_t> starts_;
  std::vector<int64_t> labels_{0};
  std::vector<Jump> jumps_;
  std::vector<int> regions_;
};

}  // namespace

Binary encode(const AllocatedCode& code, const Target& target, std::vector<int64_t>* starts) {
  std::optional<Encoder> encoder(std::in_place, code, target, false);
  if (encoder->here() >= 1 << 20) encoder.emplace(code, target, true);
  if (starts != nullptr) *starts = encoder->starts();
  return encoder->finish();
}

}  // namespace kiln::codegen::a64
