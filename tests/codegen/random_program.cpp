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
    budget_ = random.pick({5, 20, 60, 150, 300});
    reach = random.pick({3, 8, 100});
    favourite = random.pick(all_types);
    body(budget_);
    return std::move(builder).finish();
  }

  ir::Program crowded(Type type) && {
    declare_crowd(type, crowd_size);
    builder.begin_loop(builder.index(max_turns));
    stir(type);
    builder.begin_if(is_odd(builder.current_loop()));
    stir(type);
    builder.begin_else();
    rotate(type);
    builder.end_if();
    builder.end_loop();
    for (const Variable variable : variables) observe(builder.read(variable));
    return std::move(builder).finish();
  }

 private:
  void declare_crowd(Type type, int count) {
    for (int which = 0; which < count; ++which) variables.push_back(builder.declare(fresh(type)));
  }

  /// Moves values from variable to variable in a ring, which no order of plain moves can do.
  void rotate(Type type) {
    std::vector<Variable> ring = variables_of(type);
    if (ring.size() < 2) return;
    if (random.one_in(2)) ring.erase(ring.begin(), ring.end() - random.between(2, static_cast<int>(ring.size())));
    Id passed = builder.read(ring.back());
    for (const Variable variable : ring) {
      const Id held = builder.read(variable);
      builder.assign(variable, passed);
      passed = held;
    }
  }

  /// Updates every variable of a type from itself and another, as accumulators are.
  void stir(Type type) {
    const std::vector<Variable> crowd = variables_of(type);
    for (const Variable variable : crowd) {
      const Id own = builder.read(variable);
      const Id other = builder.read(random.pick(crowd));
      if (ir::is_float(type) && random.one_in(2)) {
        builder.assign(variable, apply(Op::fma, other, fresh(type), own));
      } else {
        const Op op = type == Type::flag || type == Type::mask ? Op::bit_xor : random.pick({Op::add, Op::sub});
        builder.assign(variable, random.one_in(2) ? apply(op, own, other) : apply(op, other, own));
      }
    }
  }

  void assign() {
    if (variables.empty()) return;
    const Variable variable = random.pick(variables);
    const Type type = type_of(builder.read(variable));
    builder.assign(variable, random.one_in(3) ? operand(type) : compute(type));
  }

  void turn(Id counter) {
    counters.push_back(counter);
    body(random.between(1, 25));
    counters.pop_back();
  }

  /// One test of the variables, before the loop and after each turn, as `while_` makes.
  void while_loop() {
    const Id turns = random.one_in(2) ? builder.index(random.between(0, max_turns))
                                      : with(Op::bit_and, operand(Type::index), max_turns - 1);
    const Variable left = builder.declare(turns);
    const std::vector<Variable> flags = variables_of(Type::flag);
    const Variable wanted = flags.empty() ? left : random.pick(flags);
    const auto test = [&] {
      const Id has_turns = apply(Op::less, builder.index(0), builder.read(left));
      return flags.empty() ? has_turns : apply(Op::bit_and, has_turns, builder.read(wanted));
    };
    builder.begin_loop(test());
    builder.assign(left, with(Op::add, builder.read(left), -1));
    turn(builder.read(left));
    builder.end_loop(test());
    builder.forget(left);
  }

  /// The condition is a variable: as the turn leaves it, or as the turn found it, which makes it a carry.
  void flag_loop() {
    const bool lags = random.one_in(2);
    const Variable goes = builder.declare(operand(Type::flag));
    const Id counter = builder.begin_loop(random.one_in(2) ? builder.read(goes) : operand(Type::flag));
    const Id carry = builder.read(goes);
    turn(counter);
    const Id is_early = with(Op::less, counter, max_turns - (lags ? 2 : 1));
    builder.assign(goes, random.one_in(2) ? is_early : apply(Op::bit_and, is_early, compute(Type::flag)));
    builder.end_loop(lags ? carry : builder.read(goes));
    builder.forget(goes);
  }

  void loop() {
    if (random.one_in(3)) return random.one_in(2) ? while_loop() : flag_loop();
    Id turns = builder.index(random.between(-1, max_turns));
    if (random.one_in(2)) {
      const Id number = operand(Type::index);
      turns = random.one_in(4) ? with(Op::min, number, max_turns) : with(Op::bit_and, number, max_turns - 1);
    }
    const Id first = operand(Type::index);
    const Id step = operand(Type::index);
    const Id counter = builder.begin_loop(turns);
    const size_t outer_values = values.size();
    if (random.one_in(2)) values.push_back(counter);
    if (random.one_in(4)) values.push_back(builder.induction(first, step));
    turn(counter);
    values.resize(outer_values);
    builder.end_loop();
  }

  void branch() {
    builder.begin_if(random.one_in(2) ? operand(Type::flag) : comparison(Type::index));
    body(random.between(0, 12));
    if (!random.one_in(3)) {
      builder.begin_else();
      random.one_in(3) ? branch() : body(random.between(0, 12));
    }
    builder.end_if();
  }

  /// Seldom taken, since it hides all that comes after it.
  void early_exit() {
    builder.begin_if(with(Op::equal, with(Op::bit_and, operand(Type::index), 3), 3));
    body(random.between(0, 2));
    leaf(Op::exit, Type::nothing);
    builder.end_if();
  }

  void rare_statement() {
    switch (random.between(0, target.is_gpu() ? 4 : 5)) {
      case 0: return early_exit();
      case 1: leaf(Op::comment, Type::nothing, builder.add_text("*/ {}\n#error ?\?/\\")); return;
      case 2: leaf(Op::order, Type::nothing, random.between(0, 1)); return;
      case 5: return values.push_back(compare_exchange());
      default: return prefetch();
    }
  }

  void statement() {
    const int kind = random.between(0, 99);
    if (kind < 50) return values.push_back(compute(any_type()));
    if (kind < 62) return assign();
    if (kind < 70) return variables.push_back(builder.declare(operand(any_type())));
    if (kind < 80) return store(operand(vector_type()));
    if (kind < 83) return rotate(any_type());
    if (kind < 86) return stir(any_type());
    if (kind < 89) return rare_statement();
    if (depth_ <= max_depth) kind < 95 ? loop() : branch();
  }

  void body(int statements) {
    const size_t outer_values = values.size();
    const size_t outer_variables = variables.size();
    ++depth_;
    for (int crowds = depth_ == 1 ? 2 : 1; crowds > 0; --crowds) {
      if (!random.one_in(depth_ == 1 ? 2 : 12)) continue;
      const Type type = any_type();
      declare_crowd(type, random.one_in(2) ? 3 : random.between(4, crowd_size));
    }
    for (; statements > 0 && budget_ > 0; --statements, --budget_) statement();
    --depth_;

    // Leaving most used values unobserved lets them die early, and be folded into their only users.
    for (const Id value : std::span(values).subspan(outer_values)) {
      if (!used.contains(value) || random.one_in(6)) observe(value);
    }
    for (const Variable variable : std::span(variables).subspan(outer_variables)) {
      if (!random.one_in(8)) observe(builder.read(variable));
      builder.forget(variable);
    }
    values.resize(outer_values);
    variables.resize(outer_variables);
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
