#include "codegen/allocator.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "codegen/frame.hpp"
#include "codegen/liveness.hpp"
#include "core/check.hpp"

namespace kiln::codegen {
namespace {

using Kind = Operand::Kind;
using RegisterSet = uint32_t;
constexpr int no_register = -1;

RegisterSet only(int reg) { return RegisterSet{1} << reg; }

/// Which value each register holds.
struct Assignment {
  PerBank<std::array<Value, 32>> held{};
  PerBank<RegisterSet> taken{};

  Value at(int bank, int reg) const { return (taken[bank] & only(reg)) != 0 ? held[bank][reg] : no_value; }
  void put(int bank, int reg, Value value) {
    held[bank][reg] = value;
    taken[bank] |= only(reg);
  }
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int bank = 0; bank < bank_count; ++bank) {
      for (RegisterSet rest = taken[bank]; rest != 0; rest &= rest - 1) {
        visit(bank, std::countr_zero(rest), held[bank][std::countr_zero(rest)]);
      }
    }
  }
};

class Allocator {
 public:
  Allocator(Code code, const PerBank<int>& registers)
      : code_(std::move(code)),
        liveness_(code_),
        frame_(code_, liveness_),
        registers_(registers),
        register_of_(code_.values.size(), no_register),
        wish_(code_.values.size(), no_register) {}

  AllocatedCode run() && {
    for (Instruction& instruction : code_.instructions) {
      switch (instruction.form) {
        case Form::loop: begin_loop(instruction); break;
        case Form::end_loop: end_loop(instruction); break;
        case Form::if_: begin_if(instruction); break;
        case Form::else_: begin_else(instruction); break;
        case Form::end_if: end_if(instruction); break;
        case Form::argument:
          define(instruction.operands[0].id, static_cast<int>(instruction.operands[1].number));
          break;
        default: assign(instruction);
      }
      ++position_;
    }
    AllocatedCode result = std::move(frame_).finish();
    result.pool = std::move(code_.pool);
    return result;
  }

 private:
  /// A loop or branch that has begun.
  struct Open {
    Assignment entry;
    Assignment exit;                // What both paths to the end agree on, apart from the joins.
    std::vector<int> joined;        // Each join's register, if it has one.
    PerBank<RegisterSet> wished{};  // The enclosing loop's.
  };

  int bank_of(Value value) const { return index_of(code_.values[value].whole.bank); }
  RegisterSet free_in(const Assignment& assignment, int bank) const {
    return static_cast<RegisterSet>((uint64_t{1} << registers_[bank]) - 1) & ~assignment.taken[bank];
  }
  int next_use(Value value) const { return liveness_.next_use(value, position_, skipped_); }
  bool is_live(Value value) const { return next_use(value) != Liveness::never; }

  /// In that register, or in memory if there is none.
  Operand place(Value value, int reg) {
    if (reg == no_register) return frame_.home(value);
    Operand operand = code_.values[value].whole;
    operand.id = reg;
    return operand;
  }
  Operand where_is(Value value) { return place(value, register_of_[value]); }

  void hold(Value value, int reg) {
    now_.put(bank_of(value), reg, value);
    register_of_[value] = reg;
  }
  void release(Value value) {
    if (register_of_[value] != no_register) now_.taken[bank_of(value)] &= ~only(register_of_[value]);
    register_of_[value] = no_register;
  }
  /// The last instruction written has left a new value in `reg`.
  void define(Value value, int reg) {
    frame_.define(value, place(value, reg));
    if (is_live(value)) hold(value, reg);
  }
  void switch_to(const Assignment& assignment) {
    now_.for_each([&](int, int, Value value) { register_of_[value] = no_register; });
    now_ = {};
    assignment.for_each([&](int, int reg, Value value) {
      if (is_live(value)) hold(value, reg);
    });
  }

  /// A free register outside `pinned`, made by eviction if need be.
  int take(int bank, RegisterSet pinned, int wish = no_register) {
    const RegisterSet free = free_in(now_, bank) & ~pinned;
    if (wish != no_register && (free & only(wish)) != 0) return wish;
    if (free != 0) return std::countr_zero((free & ~wished_[bank]) != 0 ? free & ~wished_[bank] : free);

    int victim = no_register;
    int64_t best = -1;
    for (int reg = 0; reg < registers_[bank]; ++reg) {
      if ((pinned & only(reg)) != 0) continue;
      const Value value = now_.at(bank, reg);
      // Evicting what is in memory already costs no store.
      const int64_t score = int64_t{next_use(value) - position_} * (frame_.has_home(value) ? 8 : 1);
      if (score > best) std::tie(best, victim) = std::pair(score, reg);
    }
    expect(victim != no_register, "an instruction's operands fit in the registers");
    release(now_.at(bank, victim));
    return victim;
  }

  /// Brings the instruction's sources to where it can read them, and returns the registers that they occupy.
  PerBank<RegisterSet> fetch_sources(Instruction& instruction, int first) {
    const std::span<Operand> sources = std::span(instruction.operands).subspan(first);
    PerBank<RegisterSet> pinned{};
    for (const Operand& source : sources) {
      if (source.names_register() && register_of_[source.id] != no_register) {
        pinned[bank_of(source.id)] |= only(register_of_[source.id]);
      }
    }
    for (Operand& source : sources) {
      if (!source.names_register()) continue;
      const Value value = source.id;
      const int bank = bank_of(value);
      if (register_of_[value] == no_register) {
        const Operand home = frame_.home(value);
        if (&source - instruction.operands.data() == instruction.may_be_memory && home.in_memory()) {
          std::tie(source.kind, source.id, source.number) = std::tie(home.kind, home.id, home.number);
          continue;
        }
        hold(value, take(bank, pinned[bank]));
        pinned[bank] |= only(register_of_[value]);
        frame_.move(where_is(value), home);
      }
      source.id = register_of_[value];
    }
    return pinned;
  }

  /// The register for a result that overwrites `source`: its own, or a copy's if it is still needed.
  int overwritable(Value source, Value result, RegisterSet pinned) {
    const int reg = register_of_[source];
    if (reg != no_register && !is_live(source)) return reg;
    const int copy = take(bank_of(result), pinned | (reg != no_register ? only(reg) : 0), wish_[result]);
    frame_.move(place(result, copy), where_is(source));
    return copy;
  }

  void assign(Instruction& instruction) {
    std::array<Value, 5> values{};
    std::ranges::transform(instruction.operands, values.begin(),
                           [](const Operand& operand) { return operand.names_register() ? operand.id : no_value; });
    const int first_source = instruction.defines ? 1 : 0;
    const PerBank<RegisterSet> pinned = fetch_sources(instruction, instruction.in_place ? 2 : first_source);
    const Value result = instruction.defines ? values[0] : no_value;
    int reg = instruction.in_place ? overwritable(values[1], result, pinned[bank_of(result)]) : no_register;

    for (const Value source : std::span(values).subspan(first_source)) {
      if (source == no_value || is_live(source)) continue;
      release(source);
      // A chain that starts at a carried value stays in its register, so the loop's end has nothing to move.
      if (result != no_value && wish_[result] == no_register && bank_of(source) == bank_of(result)) {
        wish_[result] = wish_[source];
      }
    }
    if (result != no_value) {
      const int bank = bank_of(result);
      if (reg == no_register) reg = take(bank, pinned[bank] & now_.taken[bank], wish_[result]);
      instruction.operands[0].id = reg;
    }
    if (instruction.in_place) {
      std::shift_left(instruction.operands.begin() + 1, instruction.operands.begin() + Instruction::predicate, 1);
      instruction.operands[Instruction::predicate - 1] = {};
    }
    frame_.write(instruction);
    if (result != no_value) define(result, reg);
  }

  /// Finds each join a register that `open.exit` leaves free, by choice the one that its first value is in.
  void place_joins(Open& open, std::span<const Join> joins, PerBank<int> available) {
    Assignment occupied = open.exit;
    open.joined.assign(joins.size(), no_register);
    for (const bool in_place : {true, false}) {
      for (size_t which = 0; which < joins.size(); ++which) {
        const int bank = bank_of(joins[which].value);
        const int source = register_of_[joins[which].first];
        const RegisterSet free = free_in(occupied, bank) & (!in_place ? ~0U : source != no_register ? only(source) : 0);
        if (open.joined[which] != no_register || free == 0 || available[bank] <= 0) continue;
        open.joined[which] = std::countr_zero(free);
        occupied.put(bank, open.joined[which], joins[which].value);
        --available[bank];
      }
    }
    open.entry = occupied;
  }

  /// Moves everything to where `open.exit` and the joins want it.
  void arrive(const Open& open, std::span<const Join> joins, Value Join::* source) {
    std::vector<Move> moves;
    open.exit.for_each([&](int, int reg, Value value) { moves.push_back({place(value, reg), where_is(value)}); });
    for (size_t which = 0; which < joins.size(); ++which) {
      moves.push_back({place(joins[which].value, open.joined[which]), where_is(joins[which].*source)});
    }
    frame_.move_at_once(std::move(moves));
  }

  /// The values from outside a loop that deserve to stay in registers all through it.
  std::vector<Value> choose_residents(const Liveness::Region& loop) const {
    PerBank<int> room{};
    PerBank<int> wanted{};
    for (const Liveness::Invariant& invariant : loop.invariants) ++wanted[bank_of(invariant.value)];
    for (int bank = 0; bank < bank_count; ++bank) {
      room[bank] = registers_[bank] - loop.pressure[bank];
      if (wanted[bank] > room[bank]) --room[bank];  // The others need somewhere to be loaded.
    }
    std::vector<Value> residents;
    const auto admit = [&](Value value) {
      if (room[bank_of(value)]-- > 0) residents.push_back(value);
    };
    for (const Liveness::Invariant& invariant : loop.invariants) admit(invariant.value);
    now_.for_each([&](int, int, Value value) {
      if (is_live(value) && std::ranges::find(residents, value) == residents.end()) admit(value);
    });
    return residents;
  }

  void begin_loop(Instruction& instruction) {
    const std::span<const Join> joins = code_.joins[instruction.joins];
    const Liveness::Region& loop = liveness_.region(instruction.joins);
    const std::vector<Value> residents = choose_residents(loop);
    Open open{.wished = std::exchange(wished_, {})};
    PerBank<int> available = registers_;
    for (const Value value : residents) {
      --available[bank_of(value)];
      if (register_of_[value] != no_register) open.exit.put(bank_of(value), register_of_[value], value);
    }
    place_joins(open, joins, available);
    for (const Value value : residents) {
      if (register_of_[value] != no_register) continue;
      const int reg = std::countr_zero(free_in(open.entry, bank_of(value)));
      open.entry.put(bank_of(value), reg, value);
      open.exit.put(bank_of(value), reg, value);
    }
    arrive(open, joins, &Join::first);
    instruction.operands[0] = place(joins[0].value, open.joined[0]);
    frame_.write(instruction);

    switch_to(open.exit);
    bool carries_vectors = false;
    for (size_t which = 0; which < joins.size(); ++which) {
      const Join& join = joins[which];
      const int reg = open.joined[which];
      carries_vectors = carries_vectors || bank_of(join.value) == index_of(Bank::vector);
      if (reg == no_register) continue;
      define(join.value, reg);
      wished_[bank_of(join.value)] |= only(reg);
      wish_[join.value] = reg;
      if (liveness_.definition(join.second) > position_) wish_[join.second] = wish_[join.value];
    }
    frame_.set_hot(loop.innermost && carries_vectors);
    open_.push_back(std::move(open));
  }

  void end_loop(Instruction& instruction) {
    const std::span<const Join> joins = code_.joins[instruction.joins];
    const Open& open = open_.back();
    arrive(open, joins, &Join::second);
    instruction.operands[0] = place(joins[0].value, open.joined[0]);
    frame_.write(instruction);
    frame_.set_hot(false);

    switch_to(open.exit);
    for (size_t which = 0; which < joins.size(); ++which) {
      const Join& join = joins[which];
      if (join.result == no_value) continue;
      if (wish_[join.result] == no_register) wish_[join.result] = wish_[join.first];
      if (open.joined[which] != no_register) {
        define(join.result, open.joined[which]);
      } else {
        frame_.move(frame_.home(join.result), frame_.home(join.value));
      }
    }
    wished_ = open.wished;
    open_.pop_back();
  }

  void begin_if(const Instruction& instruction) {
    const Liveness::Region& branch = liveness_.region(instruction.joins);
    frame_.write(instruction);
    open_.push_back({.entry = now_});
    skipped_.emplace_back(branch.middle, branch.end);
    switch_to(open_.back().entry);
  }

  void begin_else(const Instruction& instruction) {
    const std::span<const Join> joins = code_.joins[instruction.joins];
    Open& open = open_.back();
    const Assignment before = open.entry;
    before.for_each([&](int bank, int reg, Value value) {
      if (now_.at(bank, reg) == value && is_live(value)) open.exit.put(bank, reg, value);
    });
    place_joins(open, joins, registers_);
    arrive(open, joins, &Join::first);
    frame_.write(instruction);
    skipped_.pop_back();
    switch_to(before);
  }

  void end_if(const Instruction& instruction) {
    const std::span<const Join> joins = code_.joins[instruction.joins];
    const Open& open = open_.back();
    arrive(open, joins, &Join::second);
    frame_.write(instruction);
    switch_to(open.exit);
    for (size_t which = 0; which < joins.size(); ++which) {
      if (open.joined[which] != no_register) define(joins[which].value, open.joined[which]);
    }
    open_.pop_back();
  }

  Code code_;
  Liveness liveness_;
  Frame frame_;
  PerBank<int> registers_;

  int position_ = 0;
  Assignment now_;
  std::vector<int> register_of_;
  std::vector<int> wish_;          // The register that would spare a move at the end of a loop.
  PerBank<RegisterSet> wished_{};  // Those of the current loop.
  std::vector<Open> open_;
  std::vector<std::pair<int, int>> skipped_;  // The second regions of the branches whose first region this is in.
};

}  // namespace

AllocatedCode allocate(Code code, const PerBank<int>& registers) { return Allocator(std::move(code), registers).run(); }

}  // namespace kiln::codegen
