// After allocation: neighbouring loads or stores become pairs, and a pointer's step becomes part of an access.
#include <algorithm>

#include "codegen/a64/back_end.hpp"
#include "codegen/a64/encodings.hpp"

namespace kiln::codegen::a64 {
namespace {

/// The ways to write one kind of access.
struct Family {
  Opcode scaled, unscaled, advancing;
};
constexpr Family loads{Opcode::ldr, Opcode::ldur, Opcode::ldr_post};
constexpr Family stores{Opcode::str, Opcode::stur, Opcode::str_post};
constexpr std::array families{loads, stores, Family{Opcode::ldp, Opcode::ldp, Opcode::ldp_post},
                              Family{Opcode::stp, Opcode::stp, Opcode::stp_post}};

/// How many instructions an access may move past.
constexpr std::ptrdiff_t window = 12;

bool is_in(const Family& family, const Instruction& instruction) {
  return instruction.form == Form::native && instruction.operands[Instruction::predicate].kind == Operand::Kind::none &&
         (opcode_of(instruction) == family.scaled || opcode_of(instruction) == family.unscaled);
}
bool is_control(const Instruction& instruction) { return instruction.form > Form::move; }
/// One that has become part of another.
bool is_removed(const Instruction& instruction) {
  return instruction.form == Form::native && opcode_of(instruction) == Opcode::nop;
}
void remove(Instruction& instruction) { instruction = {.opcode = static_cast<uint16_t>(Opcode::nop)}; }

bool names(const Instruction& instruction, Bank bank, int id) {
  return std::ranges::any_of(instruction.operands, [&](const Operand& operand) {
    return operand.names_register() && operand.id == id &&
           (operand.kind == Operand::Kind::memory ? Bank::general : operand.bank) == bank;
  });
}

Operand* memory_of(Instruction& instruction) {
  const auto found = std::ranges::find(instruction.operands, Operand::Kind::memory, &Operand::kind);
  return found == instruction.operands.end() ? nullptr : &*found;
}

/// Makes `place` the pair of the two accesses, if they are neighbours in memory.
bool join(Instruction& place, const Instruction& first, const Instruction& second) {
  const bool ascends = first.operands[1].number < second.operands[1].number;
  const auto& [low, high] =
      ascends ? std::tie(first.operands, second.operands) : std::tie(second.operands, first.operands);
  const Opcode opcode = first.defines ? Opcode::ldp : Opcode::stp;
  if (low[1].id != high[1].id || low[1].bytes != high[1].bytes || low[1].bytes < 4 ||
      low[1].number + low[1].bytes != high[1].number || !reaches(opcode, low[1])) {
    return false;
  }
  place = {.opcode = static_cast<uint16_t>(opcode), .defines = first.defines, .operands = {low[0], high[0], low[1]}};
  return true;
}

/// A load moves up to an earlier one, and a store down to a later one. `rest` is what it would pass, nearest first.
template <class Iterator>
void pair_up(const Family& family, const Iterator& mover, const Iterator& end) {
  const Operand value = mover->operands[0];
  const int base = mover->operands[1].id;
  for (Iterator other = mover + 1; other != end && other - mover <= window; ++other) {
    if (is_control(*other) || names(*other, Bank::vector, value.id)) return;
    if (is_in(family, *other) && join(*other, *other, *mover)) return remove(*mover);
    const Operand& written = other->operands[0];
    const bool is_harmless = other->form == Form::move || is_removed(*other) ||
                             (other->defines && opcode_of(*other) != Opcode::compare_exchange &&
                              (mover->defines || memory_of(*other) == nullptr));
    if (!is_harmless || (written.kind == Operand::Kind::reg && written.bank == Bank::general && written.id == base))
      return;
  }
}

/// Gives `step`, which adds to a pointer in place, to an earlier access through it that has no displacement. The
/// accesses in between make up for it.
void advance_early(const std::vector<Instruction>::reverse_iterator& step,
                   const std::vector<Instruction>::reverse_iterator& end) {
  const int pointer = step->operands[0].id;
  const int64_t bytes = step->operands[2].number;
  std::vector<std::pair<Instruction*, Instruction>> changes;
  for (auto access = step + 1; access != end && !is_control(*access); ++access) {
    if (!names(*access, Bank::general, pointer)) continue;
    const auto* const family = std::ranges::find_if(families, [&](const Family& each) { return is_in(each, *access); });
    if (family == families.end()) return;
    Instruction& changed = changes.emplace_back(&*access, *access).second;
    Operand& memory = *memory_of(changed);
    const bool takes_it = memory.number == 0;
    memory.number = takes_it ? bytes : memory.number - bytes;
    const Opcode opcode = takes_it                          ? family->advancing
                          : reaches(family->scaled, memory) ? family->scaled
                                                            : family->unscaled;
    if (!reaches(opcode, memory)) return;
    changed.opcode = static_cast<uint16_t>(opcode);
    if (!takes_it) continue;
    for (const auto& [place, instruction] : changes) *place = instruction;
    return remove(*step);
  }
}

}  // namespace

void combine_accesses(AllocatedCode& code) {
  std::vector<Instruction>& all = code.instructions;
  for (auto each = all.begin(); each != all.end(); ++each) {
    if (is_in(loads, *each)) pair_up(loads, std::make_reverse_iterator(each + 1), all.rend());
    if (is_in(stores, *each)) pair_up(stores, each, all.end());
  }
  for (auto each = all.rbegin(); each != all.rend(); ++each) {
    if (each->form == Form::native && opcode_of(*each) == Opcode::add_small &&
        each->operands[0].id == each->operands[1].id)
      advance_early(each, all.rend());
  }
  std::erase_if(all, is_removed);
}

}  // namespace kiln::codegen::a64
