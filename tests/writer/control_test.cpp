#include <array>
#include <numeric>

#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

using Control = DeviceTest;
KILN_TEST_ON_DEVICES(Control);

int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t floor_remainder(int64_t a, int64_t b) { return a - floor_quotient(a, b) * b; }

constexpr int comparisons = 6;
/// For indices, tiles and C++ numbers.
template <class Number>
auto compared(int comparison, const Number& a, const Number& b) {
  switch (comparison) {
    case 0: return a == b;
    case 1: return a != b;
    case 2: return a < b;
    case 3: return a <= b;
    case 4: return a > b;
    default: return a >= b;
  }
}

static_assert(!std::convertible_to<double, Index>);

TEST_P(Control, IndexDivisionRoundsDown) {
  check([](Probe& probe) {
    for (const int a : {-9, -8, -1, 0, 7, 8}) {
      for (const int b : {1, 3, 4}) {
        for (const auto& [x, y] : {std::pair<Index, Index>(a, b),
                                   {probe.given_index(a), b},
                                   {probe.given_index(a), probe.given_index(b)},
                                   {group_id() + a, b}}) {
          probe.expect(x / y, floor_quotient(a, b));
          probe.expect(x % y, floor_remainder(a, b));
          probe.expect(ceil_div(x, y), -floor_quotient(-a, b));
          probe.expect((x * 6 + 2) / y, floor_quotient(a * 6 + 2, b));
        }
      }
    }
  });
}

TEST_P(Control, ARunTimeDivisorBelowOneCountsAsOne) {
  check([](Probe& probe) {
    for (const int divisor : {0, -3}) {
      probe.expect(probe.given_index(-7) / probe.given_index(divisor), -7);
      probe.expect((group_id() + 7) % probe.given_index(divisor), 0);
      probe.expect(ceil_div(7, probe.given_index(divisor)), 7);
    }
  });
}

TEST_P(Control, IndicesHaveSixtyFourBits) {
  check([](Probe& probe) {
    constexpr int64_t highest = std::numeric_limits<int64_t>::max();
    const Index large = probe.given_index(-(1 << 30)) * probe.given_index(1 << 30) - 1;
    probe.expect(large / (int64_t{1} << 40), -(1 << 20) - 1);
    probe.expect(large, -1);
    probe.expect(large < -(int64_t{1} << 60), true);
    probe.expect(Index(-5) < highest, true);
    probe.expect(min(Index(highest), -5), -5);
    probe.expect(max(large, 3), 3);
    probe.expect(!(large == 0) && (large > 0 || large != 1), true);
    probe.expect(select(large >= 0, 1, 2), 2);
  });
}

TEST_P(Control, TheFirstAlternativeThatHoldsRuns) {
  check([](Probe& probe) {
    // Each bit of `truths` is a condition, and each of `known` makes one a constant.
    for (int truths = 0; truths < 8; ++truths) {
      for (int known = 0; known < 8; ++known) {
        const Index given = probe.given_index(truths);
        const auto condition = [&](int bit) { return ((known & bit) != 0 ? Index(truths) : given) / bit % 2 == 1; };
        IndexVar ran(0);
        if_(condition(1), [&] { ran += 1; });
        else_if(condition(2), [&] { ran += 2; });
        else_if(condition(4), [&] { ran += 4; });
        else_([&] { ran += 8; });
        probe.expect(ran.get(), 1 << std::countr_zero(truths | 8U));
      }
    }
  });
}

TEST_P(Control, APredicateSeesVariablesAsTheyWereBeforeTheIf) {
  check([](Probe& probe) {
    for (const auto& [start, end] : {std::pair(0, 5), {5, 9}, {9, -9}, {20, 20}}) {
      Var x(probe.given({static_cast<double>(start)}));
      Var is_nine(x == 9);
      if_(x == 0, [&] {
        x = 5;
        is_nine = 1;
      });
      else_if(x == 5, [&] { x = 9; });
      else_if(is_nine, [&] { x = -x; });
      probe.expect(x, {static_cast<double>(end)});
    }
  });
}

TEST_P(Control, APredicateLoadsOnlyIfNoEarlierBodyRan) {
  const Kernel kernel = compile([] {
    const TensorView x = input("x", {s32, {4}}).with_border(Border::trusted);
    const TensorView y = output("y", {s32, {}});
    const Index at = index_argument("at");
    Var found(full({}, 0, Type::s32));
    if_(at > 2, [&] { found = -1; });
    else_if(x.load({at}) == 10, [&] { found = 1; });
    else_if(x.load({at}, {1, 2}).at(0, 1) == 30, [&] { found = 2; });
    else_([&] { found = x.load({at}); });
    if_(true, [&] { found += 100; });
    else_if(x.load({at}, {1, 2}).at(0, 1) == 30, [&] { found = 3; });
    y.store({}, found);
  });
  const Memory x(stream(), s32, {10, 20, 30, 40});
  const Memory y(stream(), s32, {0});
  for (const auto& [at, wanted] : {std::pair(0, 101), {1, 102}, {2, 130}, {3, 99}, {4, 99}}) {
    kernel.launch({}, {x.handle(), y.handle(), at}, stream());
    EXPECT_EQ(y.read()[0], wanted) << at;
  }
}

TEST_P(Control, ForTakesEachComparisonAndEitherDirection) {
  struct Loop {
    int first, comparison, limit, step;
  };
  check([](Probe& probe) {
    for (const Loop& own :
         {Loop{3, 0, 3, 1}, {0, 1, 6, 2}, {-2, 2, 5, 3}, {0, 3, 6, 3}, {9, 4, 0, -3}, {9, 5, 0, -3}, {7, 2, 7, 1}}) {
      int at = own.first;
      int trail = 0;
      for (; compared(own.comparison, at, own.limit); at += own.step) trail = trail * 10 + at;
      for (const Index& first : {Index(own.first), probe.given_index(own.first)}) {
        IndexVar index(first);
        IndexVar visited(0);
        for_([&] { return compared<Index>(own.comparison, index, own.limit); }, [&] { index += own.step; },
             [&] { visited = visited * 10 + index; });
        probe.expect(index.get(), at);
        probe.expect(visited.get(), trail);
        Var real(to_float(to_tile(first)));
        for_([&] { return compared<Tile>(own.comparison, real, full({}, own.limit)); }, [&] { real += own.step; }, {});
        probe.expect(real, {static_cast<double>(at)});
      }
    }
  });
}

TEST_P(Control, TheTestedAndTheSteppedVariableMayDiffer) {
  check([](Probe& probe) {
    Var power(probe.given({1}));
    IndexVar steps(10);
    for_([&] { return power < 100; }, [&] { steps -= 2; }, [&] { power *= 3; });
    probe.expect(power, {243});
    probe.expect(steps.get(), 0);
  });
}

TEST_P(Control, AnOperandKeepsItsValueWhileTheVariableIsReadAgain) {
  check([](Probe& probe) {
    Var x(probe.given({3}));
    // Some compilers work out `x + f()` in this order.
    const Operand first = x;
    Var total(full({}, 0));
    loop(probe.given_index(2), [&](const Index&) { total += x; });
    probe.expect(first + total, {9});
  });
}

TEST_P(Control, VariablesOfALoopChangeAllAtOnce) {
  check([](Probe& probe) {
    Var a(probe.given({0, 2, 1}, Type::s32));
    Var b(probe.given({1, 1, 0}, Type::s32));
    IndexVar number(probe.given_index(27));
    IndexVar steps(0);
    loop(probe.given_index(5), [&](const Index&) {
      const Tile old = a;
      a = b;
      b += old;
    });
    loop(probe.given_index(-1), [&](const Index&) { a = 0; });
    while_([&] { return number != 1; },
           [&] {
             if_(number % 2 == 0, [&] { number /= 2; }, [&] { number = number * 3 + 1; });
             steps += 1;
           });
    probe.expect(a, {5, 11, 3});
    probe.expect(steps.get(), 111);
  });
}

TEST_P(Control, ReturnLeavesEveryLoopAndBranch) {
  constexpr int groups = 12;
  const Memory y(stream(), s32, Numbers(groups, -1));
  compile([] {
    const TensorView out = output("y", {s32, {groups}});
    const Index number = group_id();
    if_(number < 2, [] { return_(); });
    IndexVar factor(2);
    while_([] { return true; },
           [&] {
             loop(number + 1, [&](const Index& other) {
               if_(factor * other == number, [&] {
                 out.store({number}, to_tile(factor));
                 return_();
               });
             });
             factor += 1;
           });
    out.store({number}, full({}, 99));
  }).launch({groups}, {y.handle()}, stream());
  EXPECT_TRUE(same(y.read(), {-1, -1, 2, 3, 2, 5, 2, 7, 2, 3, 2, 11}));
}

// Random nests of control flow, over four small integers. Two are indices and two are tiles.

constexpr int table_size = 9;
int64_t table_entry(int64_t at) { return at >= 0 && at < table_size ? at * at % 11 - 4 : 0; }

struct Term {
  enum class Kind : uint8_t { constant, variable, mixture, quotient, entry };
  Kind kind;
  int a, b, constant;
};

struct Question {
  enum class Kind : uint8_t { known, on_indices, on_tiles };
  Kind kind;
  int comparison;
  Term left, right;
};

struct Statement;
using Block = std::vector<Statement>;
struct Statement {
  enum class Kind : uint8_t { assign, mark, store, branch, counted, tested, leave };
  Kind kind;
  int variable;
  Term term;
  std::vector<Question> questions;
  std::vector<Block> blocks;  // One more than a branch's questions is its `else_`. A `for_` has its body and its step.
};

Term random_term(Random& random) {
  return {static_cast<Term::Kind>(random.between(0, 4)), random.between(0, 3), random.between(0, 3),
          random.between(-3, 6)};
}

Question random_question(Random& random) {
  const auto kind = static_cast<Question::Kind>(random.one_in(8) ? 0 : random.between(1, 2));
  return {kind, random.between(0, comparisons - 1), random_term(random), random_term(random)};
}

Block random_block(Random& random, int depth, int length) {
  using enum Statement::Kind;
  Block block;
  while (std::ssize(block) < length) {
    const Statement::Kind kind = depth > 0 && !random.one_in(3) ? random.pick({branch, branch, counted, tested})
                                 : random.one_in(25)            ? leave
                                                     : random.pick({assign, assign, assign, mark, mark, store});
    Statement statement{kind, random.between(0, 3), random_term(random)};
    const int questions = kind == branch ? random.between(1, 3) : kind == tested ? 1 : 0;
    const int blocks = kind == branch ? questions + random.between(0, 1) : kind == tested ? 2 : kind == counted ? 1 : 0;
    while (std::ssize(statement.questions) < questions) statement.questions.push_back(random_question(random));
    while (std::ssize(statement.blocks) < blocks)
      statement.blocks.push_back(random_block(random, depth - 1, random.between(0, 2)));
    block.push_back(std::move(statement));
  }
  return block;
}

/// What one group should do.
struct Evaluation {
  std::array<int64_t, 4> variables;
  uint32_t trail = 0;
  double stored = -1;
  bool has_left = false;

  int64_t value(const Term& term) const {
    const int64_t a = variables[term.a];
    const std::array<int64_t, 5> values{term.constant, a,
                                        floor_remainder(a * 3 + variables[term.b] + term.constant, 13) - 3,
                                        floor_quotient(a - 2, 3), table_entry(a)};
    return values[static_cast<size_t>(term.kind)];
  }
  bool holds(const Question& question) const {
    return question.kind == Question::Kind::known
               ? question.comparison % 2 == 0
               : compared(question.comparison, value(question.left), value(question.right));
  }
  void run(const Block& block) {
    for (const Statement& statement : block) {
      if (!has_left) run(statement);
    }
  }
  void run(const Statement& own) {
    switch (own.kind) {
      case Statement::Kind::assign: variables[own.variable] = value(own.term); break;
      case Statement::Kind::mark: trail = trail * 31 + value(own.term); break;
      case Statement::Kind::store: stored = static_cast<int32_t>(trail); break;
      case Statement::Kind::leave: has_left = true; break;
      case Statement::Kind::branch: {
        size_t which = 0;
        while (which < own.questions.size() && !holds(own.questions[which])) ++which;
        if (which < own.blocks.size()) run(own.blocks[which]);
        break;
      }
      case Statement::Kind::counted:
        for (int64_t turn = 0, turns = std::min<int64_t>(value(own.term), 3); turn < turns; ++turn) {
          variables[own.variable] = turn;
          run(own.blocks[0]);
        }
        break;
      case Statement::Kind::tested:
        for (int turn = 0; turn < 3 && holds(own.questions[0]); ++turn) {
          run(own.blocks[0]);
          run(own.blocks[1]);
        }
    }
  }
};

/// The same, as a kernel.
struct Recording {
  TensorView table = input("table", {s32, {table_size}});
  TensorView out = output("out", {s32, {run_time}});
  std::array<IndexVar, 2> indices{IndexVar(group_id() - 3), IndexVar(1)};
  std::array<Var, 2> tiles{Var(to_tile(group_id() % 5)), Var(full({}, 2, Type::s32))};
  Var trail{full({}, 0, Type::s32)};

  Index read(int variable) const { return variable < 2 ? indices[variable].get() : to_index(tiles[variable - 2]); }
  void write(int variable, const Index& number) {
    variable < 2 ? indices[variable].set(number) : tiles[variable - 2].set(to_tile(number));
  }
  Index value(const Term& term) const {
    switch (term.kind) {
      case Term::Kind::constant: return term.constant;
      case Term::Kind::variable: return read(term.a);
      case Term::Kind::mixture: return (read(term.a) * 3 + read(term.b) + term.constant) % 13 - 3;
      case Term::Kind::quotient: return (read(term.a) - 2) / 3;
      default: return to_index(table.load({read(term.a)}));
    }
  }
  Predicate holds(const Question& question) const {
    if (question.kind == Question::Kind::known) return question.comparison % 2 == 0;
    const Index left = value(question.left);
    const Index right = value(question.right);
    if (question.kind == Question::Kind::on_indices) return compared(question.comparison, left, right);
    return compared(question.comparison, to_tile(left), to_tile(right));
  }
  Body body(const Block& block) {
    return [&] {
      for (const Statement& statement : block) run(statement);
    };
  }
  void run(const Statement& own) {
    switch (own.kind) {
      case Statement::Kind::assign: return write(own.variable, value(own.term));
      case Statement::Kind::mark: return trail.set(trail * 31 + to_tile(value(own.term)));
      case Statement::Kind::store: return out.store({group_id()}, trail);
      case Statement::Kind::leave: return return_();
      case Statement::Kind::branch:
        if_(holds(own.questions[0]), body(own.blocks[0]));
        for (size_t which = 1; which < own.questions.size(); ++which)
          else_if(holds(own.questions[which]), body(own.blocks[which]));
        if (own.blocks.size() > own.questions.size()) else_(body(own.blocks.back()));
        return;
      case Statement::Kind::counted:
        return loop(min(value(own.term), 3), [&](const Index& turn) {
          write(own.variable, turn);
          body(own.blocks[0])();
        });
      case Statement::Kind::tested:
        IndexVar turn(0);
        const auto goes_on = [&] {
          IndexVar answer(0);
          if_(turn < 3, [&] { if_(holds(own.questions[0]), [&] { answer = 1; }); });
          return answer == 1;
        };
        for_(
            goes_on,
            [&] {
              body(own.blocks[1])();
              turn += 1;
            },
            body(own.blocks[0]));
    }
  }
};

TEST_P(Control, RandomNestsDoWhatCppDoes) {
  constexpr int groups = 12;
  const Memory table(stream(), s32, tabulate({1, table_size}, [](int, int at) { return table_entry(at); }));
  std::vector<int> seeds(sample(400, 10));
  std::iota(seeds.begin(), seeds.end(), 0);
  seeds.push_back(123);  // It returns from among barriers, which PoCL gets wrong.
  for (const int seed : seeds) {
    Random random(seed);
    Block program = random_block(random, is_cpu() ? 3 : 2, 3);
    for (int variable = 0; variable < 4; ++variable)
      program.push_back({Statement::Kind::mark, 0, {Term::Kind::variable, variable}});
    program.push_back({Statement::Kind::store});
    const Memory out(stream(), s32, Numbers(groups, -1));
    compile([&] {
      Recording().body(program)();
    }).launch({groups}, {table.handle(), {out.handle(), {groups}}}, stream());
    ASSERT_TRUE(same(out.read(), tabulate({1, groups},
                                          [&](int, int group) {
                                            Evaluation evaluation{{group - 3, 1, group % 5, 2}};
                                            evaluation.run(program);
                                            return evaluation.stored;
                                          })))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace kiln::tile
