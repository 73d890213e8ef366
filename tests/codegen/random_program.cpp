// The variables and control flow of random programs.
#include "codegen/random_program.hpp"

#include <numeric>

#include "codegen/random_values.hpp"

namespace kiln {
namespace {

using namespace random_values;

constexpr int max_depth = 4;
constexpr int crowd_size = 40;

class Generator : Source {
 public:
  using Source::Source;

  ir::Program anything() && {
    budget_ = random_.pick({5, 20, 60, 150, 300});
    reach_ = random_.pick({3, 8, 100});
    favourite_ = random_.pick(all_types);
    body(budget_);
    return std::move(builder_).finish();
  }

  ir::Program crowded(Type type) && {
    declare_crowd(type, crowd_size);
    builder_.begin_loop(builder_.index(max_turns));
    stir(type);
    builder_.begin_if(is_odd(builder_.current_loop()));
    stir(type);
    builder_.begin_else();
    rotate(type);
    builder_.end_if();
    builder_.end_loop();
    for (const Variable variable : variables_) observe(builder_.read(variable));
    return std::move(builder_).finish();
  }

 private:
  void declare_crowd(Type type, int count) {
    for (int which = 0; which < count; ++which) variables_.push_back(builder_.declare(fresh(type)));
  }

  /// Moves values from variable to variable in a ring, which no order of plain moves can do.
  void rotate(Type type) {
    std::vector<Variable> ring = variables_of(type);
    if (ring.size() < 2) return;
    if (random_.one_in(2)) ring.erase(ring.begin(), ring.end() - random_.between(2, static_cast<int>(ring.size())));
    Id passed = builder_.read(ring.back());
    for (const Variable variable : ring) {
      const Id held = builder_.read(variable);
      builder_.assign(variable, passed);
      passed = held;
    }
  }

  /// Updates every variable of a type from itself and another, as accumulators are.
  void stir(Type type) {
    const std::vector<Variable> crowd = variables_of(type);
    for (const Variable variable : crowd) {
      const Id own = builder_.read(variable);
      const Id other = builder_.read(random_.pick(crowd));
      if (ir::is_float(type) && random_.one_in(2)) {
        builder_.assign(variable, apply(Op::fma, other, fresh(type), own));
      } else {
        const Op op = type == Type::flag || type == Type::mask ? Op::bit_xor : random_.pick({Op::add, Op::sub});
        builder_.assign(variable, random_.one_in(2) ? apply(op, own, other) : apply(op, other, own));
      }
    }
  }

  void assign() {
    if (variables_.empty()) return;
    const Variable variable = random_.pick(variables_);
    const Type type = type_of(builder_.read(variable));
    builder_.assign(variable, random_.one_in(3) ? operand(type) : compute(type));
  }

  void turn(Id counter) {
    counters_.push_back(counter);
    body(random_.between(1, 25));
    counters_.pop_back();
  }

  /// One test of the variables, before the loop and after each turn, as `while_` makes.
  void while_loop() {
    const Id turns = random_.one_in(2) ? builder_.index(random_.between(0, max_turns))
                                       : with(Op::bit_and, operand(Type::index), max_turns - 1);
    const Variable left = builder_.declare(turns);
    const std::vector<Variable> flags = variables_of(Type::flag);
    const Variable wanted = flags.empty() ? left : random_.pick(flags);
    const auto test = [&] {
      const Id has_turns = apply(Op::less, builder_.index(0), builder_.read(left));
      return flags.empty() ? has_turns : apply(Op::bit_and, has_turns, builder_.read(wanted));
    };
    builder_.begin_loop(test());
    builder_.assign(left, with(Op::add, builder_.read(left), -1));
    turn(builder_.read(left));
    builder_.end_loop(test());
    builder_.forget(left);
  }

  /// The condition is a variable: as the turn leaves it, or as the turn found it, which makes it a carry.
  void flag_loop() {
    const bool lags = random_.one_in(2);
    const Variable goes = builder_.declare(operand(Type::flag));
    const Id counter = builder_.begin_loop(random_.one_in(2) ? builder_.read(goes) : operand(Type::flag));
    const Id carry = builder_.read(goes);
    turn(counter);
    const Id is_early = with(Op::less, counter, max_turns - (lags ? 2 : 1));
    builder_.assign(goes, random_.one_in(2) ? is_early : apply(Op::bit_and, is_early, compute(Type::flag)));
    builder_.end_loop(lags ? carry : builder_.read(goes));
    builder_.forget(goes);
  }

  void loop() {
    if (random_.one_in(3)) return random_.one_in(2) ? while_loop() : flag_loop();
    Id turns = builder_.index(random_.between(-1, max_turns));
    if (random_.one_in(2)) {
      const Id number = operand(Type::index);
      turns = random_.one_in(4) ? with(Op::min, number, max_turns) : with(Op::bit_and, number, max_turns - 1);
    }
    const Id first = operand(Type::index);
    const Id step = operand(Type::index);
    const Id counter = builder_.begin_loop(turns);
    const size_t outer_values = values_.size();
    if (random_.one_in(2)) values_.push_back(counter);
    if (random_.one_in(4)) values_.push_back(builder_.induction(first, step));
    turn(counter);
    values_.resize(outer_values);
    builder_.end_loop();
  }

  void branch() {
    builder_.begin_if(random_.one_in(2) ? operand(Type::flag) : comparison(Type::index));
    body(random_.between(0, 12));
    if (!random_.one_in(3)) {
      builder_.begin_else();
      random_.one_in(3) ? branch() : body(random_.between(0, 12));
    }
    builder_.end_if();
  }

  /// Seldom taken, since it hides all that comes after it.
  void early_exit() {
    builder_.begin_if(with(Op::equal, with(Op::bit_and, operand(Type::index), 3), 3));
    body(random_.between(0, 2));
    leaf(Op::exit, Type::nothing);
    builder_.end_if();
  }

  void rare_statement() {
    switch (random_.between(0, target_.is_gpu() ? 4 : 5)) {
      case 0: return early_exit();
      case 1: leaf(Op::comment, Type::nothing, builder_.add_text("*/ {}\n#error ?\?/\\")); return;
      case 2: leaf(Op::order, Type::nothing, random_.between(0, 1)); return;
      case 5: return values_.push_back(compare_exchange());
      default: return prefetch();
    }
  }

  void statement() {
    const int kind = random_.between(0, 99);
    if (kind < 50) return values_.push_back(compute(any_type()));
    if (kind < 62) return assign();
    if (kind < 70) return variables_.push_back(builder_.declare(operand(any_type())));
    if (kind < 80) return store(operand(vector_type()));
    if (kind < 83) return rotate(any_type());
    if (kind < 86) return stir(any_type());
    if (kind < 89) return rare_statement();
    if (depth_ <= max_depth) kind < 95 ? loop() : branch();
  }

  void body(int statements) {
    const size_t outer_values = values_.size();
    const size_t outer_variables = variables_.size();
    ++depth_;
    for (int crowds = depth_ == 1 ? 2 : 1; crowds > 0; --crowds) {
      if (!random_.one_in(depth_ == 1 ? 2 : 12)) continue;
      const Type type = any_type();
      declare_crowd(type, random_.one_in(2) ? 3 : random_.between(4, crowd_size));
    }
    for (; statements > 0 && budget_ > 0; --statements, --budget_) statement();
    --depth_;

    // Leaving most used values unobserved lets them die early, and be folded into their only users.
    for (const Id value : std::span(values_).subspan(outer_values)) {
      if (!used_.contains(value) || random_.one_in(6)) observe(value);
    }
    for (const Variable variable : std::span(variables_).subspan(outer_variables)) {
      if (!random_.one_in(8)) observe(builder_.read(variable));
      builder_.forget(variable);
    }
    values_.resize(outer_values);
    variables_.resize(outer_variables);
  }

  int budget_ = 0;  // The statements left.
  int depth_ = 0;
};

}  // namespace

ir::Program random_program(uint64_t seed, const Target& target) { return Generator(seed, target).anything(); }

ir::Program crowded_program(uint64_t seed, const Target& target, Type type) {
  return Generator(seed, target).crowded(type);
}

std::vector<uint64_t> seeds(int usual) {
  if (const char* const only = std::getenv("KILN_TEST_SEED")) return {std::stoull(only)};
  std::vector<uint64_t> all(full_tests() ? 50 * usual : usual);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace kiln
