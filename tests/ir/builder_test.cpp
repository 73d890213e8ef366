#include "ir/builder.hpp"

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "ir/interpreter.hpp"
#include "ir/semantics.hpp"
#include "support/errors.hpp"
#include "support/programs.hpp"

namespace kiln::ir {
namespace {

class Building : public testing::Test {
 protected:
  Id parameter(int slot) { return builder.add({.op = Op::parameter, .type = Type::index, .immediate = slot}); }
  Id real(float value) { return builder.constant(Type::f32, bits_of(value)); }
  Id integer(int32_t value) { return builder.constant(Type::s32, value); }
  Id mask(int lanes) { return builder.constant(Type::mask, lanes); }
  Id flag() { return builder.apply(Op::less, parameter(1), parameter(2)); }
  Id load(Id lanes = none) {
    return builder.add({.op = Op::load, .type = Type::f32, .arguments = {parameter(0), lanes, none}});
  }
  void store(Id value, Id lanes = none) { builder.add({.op = Op::store, .arguments = {parameter(0), lanes, value}}); }
  Program finish() { return std::move(builder).finish(); }

  Builder builder{"test", 8};
};

using Folding = Building;

TEST_F(Folding, EvaluatesConstants) {
  EXPECT_EQ(builder.apply(Op::fma, real(2), real(3), real(4)), real(10));
  EXPECT_EQ(builder.apply(Op::to_int, real(2.5)), integer(2));
  EXPECT_EQ(builder.apply(Op::add, integer(INT32_MAX), integer(1)), integer(INT32_MIN));
  EXPECT_EQ(builder.shift(Op::shift_right, integer(-1), 28), integer(15));
  EXPECT_EQ(builder.apply(Op::rem, builder.index(int64_t{1} << 40), builder.index(7)), builder.index(2));
  EXPECT_EQ(builder.apply(Op::splat, builder.index(0x1ffffffff)), integer(-1));
  EXPECT_EQ(builder.apply(Op::less, real(1), real(2)), mask(0xff));
  EXPECT_EQ(builder.apply(Op::bit_xor, mask(0x0f), mask(0x3c)), mask(0x33));
}

TEST_F(Folding, LeavesDivisionByZeroAlone) {
  EXPECT_EQ(builder[builder.apply(Op::div, builder.index(1), builder.index(0))].op, Op::div);
}

TEST_F(Folding, DropsNeutralIntegers) {
  const Id n = parameter(1);
  for (const auto& [op, neutral] : {std::pair(Op::add, 0), {Op::mul, 1}, {Op::bit_and, -1}, {Op::bit_or, 0}}) {
    EXPECT_EQ(builder.apply(op, n, builder.index(neutral)), n) << info(op).name;
    EXPECT_EQ(builder.apply(op, builder.index(neutral), n), n) << info(op).name;
  }
  EXPECT_EQ(builder.apply(Op::mul, n, builder.index(0)), builder.index(0));
  EXPECT_EQ(builder.apply(Op::rem, n, builder.index(1)), builder.index(0));
  EXPECT_EQ(builder.shift(Op::shift_left, n, 0), n);
  EXPECT_NE(builder.apply(Op::sub, builder.index(0), n), n);
}

TEST_F(Folding, KeepsFloatOperationsThatCanChangeAZeroOrANan) {
  const Id x = load();
  EXPECT_EQ(builder.apply(Op::mul, real(1), x), x);
  EXPECT_EQ(builder.apply(Op::add, x, real(-0.0F)), x);
  EXPECT_EQ(builder.apply(Op::sub, x, real(0)), x);
  EXPECT_EQ(builder[builder.apply(Op::fma, x, real(1), x)].op, Op::add);
  EXPECT_EQ(builder[builder.apply(Op::add, x, real(0))].op, Op::add);
  EXPECT_EQ(builder[builder.apply(Op::mul, x, real(0))].op, Op::mul);
  EXPECT_EQ(builder[builder.apply(Op::sub, x, x)].op, Op::sub);
  EXPECT_EQ(builder[builder.apply(Op::equal, x, x)].op, Op::equal);
}

TEST_F(Folding, SeesThroughSelectsCastsAndShufflesThatChooseNothing) {
  const Id x = load();
  const Id y = load();
  EXPECT_EQ(builder.apply(Op::select, mask(0xff), x, y), x);
  EXPECT_EQ(builder.apply(Op::select, mask(0), x, y), y);
  EXPECT_EQ(builder.apply(Op::select, builder.apply(Op::less, x, y), x, x), x);
  EXPECT_EQ(builder[builder.apply(Op::select, mask(1), x, y)].op, Op::select);
  EXPECT_EQ(builder.apply(Op::bitcast, builder.apply(Op::bitcast, x)), x);
  EXPECT_EQ(builder.shuffle(x, y, {8, 9, any_lane, 11, 12, 13, 14, 15}), y);
  EXPECT_EQ(builder.shuffle(real(3), y, {7, 6, 5, 4, 3, 2, 1, 0}), real(3));
  EXPECT_EQ(builder[builder.shuffle(x, y, {0, 1, 2, 3, 4, 5, 6, 15})].op, Op::shuffle);
}

TEST_F(Folding, MakesAKnownTailAConstantMask) {
  const Id lane = builder.add({.op = Op::lane, .type = Type::s32});
  EXPECT_EQ(builder.apply(Op::less, lane, integer(3)), mask(0b111));
  EXPECT_EQ(builder.apply(Op::less, lane, integer(-5)), mask(0));
  EXPECT_EQ(builder.apply(Op::less, lane, integer(100)), mask(0xff));
}

TEST_F(Folding, DropsFullMasksAndEmptyAccesses) {
  const Id whole = load(mask(0xff));
  EXPECT_EQ(builder[whole].arguments[1], none);
  EXPECT_EQ(load(mask(0)), real(0));
  store(whole, mask(0));
  EXPECT_EQ(finish().size(), 0);
}

using ValueNumbering = Building;

TEST_F(ValueNumbering, SharesEqualNodesButNeverLoads) {
  const Id x = load();
  const Id y = load();
  EXPECT_NE(x, y);
  EXPECT_EQ(builder.apply(Op::add, x, y), builder.apply(Op::add, y, x));
  EXPECT_NE(builder.apply(Op::sub, x, y), builder.apply(Op::sub, y, x));
  EXPECT_NE(builder.apply(Op::fma, x, x, y), builder.apply(Op::fma, x, y, x));
  EXPECT_NE(integer(0), real(0));
  EXPECT_NE(real(0), real(-0.0F));
}

TEST_F(ValueNumbering, RemembersThousandsOfNodes) {
  std::vector<Id> first(5000);
  for (int value = 0; value < std::ssize(first); ++value) first[value] = integer(value);
  for (int value = 0; value < std::ssize(first); ++value) ASSERT_EQ(integer(value), first[value]);
}

TEST_F(ValueNumbering, ForgetsWhatABranchMade) {
  const Id x = load();
  builder.begin_if(flag());
  const Id inside = builder.apply(Op::sqrt, x);
  builder.end_if();
  EXPECT_FALSE(builder.in_scope(inside));
  EXPECT_TRUE(builder.in_scope(builder.apply(Op::sqrt, x)));
}

using Hoisting = Building;

TEST_F(Hoisting, PutsANodeInTheOutermostLoopThatHasItsArguments) {
  const Id outer = builder.begin_loop(parameter(1));
  const Id inner = builder.begin_loop(parameter(1));
  EXPECT_EQ(builder.depth_of(builder.apply(Op::mul, parameter(2), parameter(3))), 0);
  EXPECT_EQ(builder.depth_of(builder.apply(Op::mul, outer, parameter(3))), 1);
  EXPECT_EQ(builder.depth_of(builder.apply(Op::mul, outer, inner)), 2);
  EXPECT_EQ(builder.depth_of(load()), 2);
}

TEST_F(Hoisting, StopsAtABranch) {
  builder.begin_if(flag());
  builder.begin_loop(parameter(1));
  EXPECT_EQ(builder.depth_of(builder.apply(Op::mul, parameter(2), parameter(3))), 1);
}

TEST_F(Hoisting, PutsAConstantOfTheSecondRegionBeforeTheWholeBranch) {
  builder.begin_if(flag());
  store(load());
  builder.begin_else();
  store(real(7));
  builder.end_if();
  const Program program = finish();
  EXPECT_LT(std::ranges::find(program.nodes, Op::constant, &Node::op),
            std::ranges::find(program.nodes, Op::if_, &Node::op));
}

TEST_F(Hoisting, LeavesADivisionThatMayTrapInItsLoop) {
  builder.begin_loop(parameter(1));
  EXPECT_EQ(builder.depth_of(builder.apply(Op::div, parameter(2), builder.index(3))), 0);
  const Id quotient = builder.apply(Op::div, parameter(2), parameter(1));
  store(builder.apply(Op::to_float, builder.apply(Op::splat, quotient)));
  builder.end_loop();
  std::array<float, 8> out{-1};
  const std::array<int64_t, 3> parameters{address_of(out.data()), 0, 7};
  Interpreter(finish()).run({.parameters = parameters.data()});
  EXPECT_EQ(out[0], -1);
}

using DeadCode = Building;

TEST_F(DeadCode, IncludesLoopsAndBranchesThatWriteNothing) {
  const Builder::Variable sum = builder.declare(real(0));
  builder.begin_loop(parameter(1));
  builder.begin_if(flag());
  builder.assign(sum, builder.apply(Op::add, builder.read(sum), load()));
  builder.end_if();
  builder.end_loop();
  store(real(1));
  EXPECT_EQ(finish().size(), 3);
}

TEST_F(DeadCode, IncludesCarriesThatAreUnusedOrNeverChange) {
  const Builder::Variable used = builder.declare(load());
  const Builder::Variable unused = builder.declare(load());
  const Builder::Variable unchanged = builder.declare(load());
  builder.begin_loop(parameter(1));
  builder.assign(used, builder.apply(Op::add, builder.read(used), builder.read(unchanged)));
  builder.assign(unused, builder.apply(Op::mul, builder.read(unused), builder.read(used)));
  builder.end_loop();
  store(builder.read(used));
  const Program program = finish();
  EXPECT_EQ(count_of(program, Op::carry), 1);
  EXPECT_EQ(count_of(program, Op::load), 2);
  EXPECT_EQ(count_of(program, Op::mul), 0);
}

TEST_F(DeadCode, ExcludesPrefetchesAndTheBranchBehindAMerge) {
  const Builder::Variable chosen = builder.declare(real(1));
  builder.begin_if(flag());
  builder.assign(chosen, real(2));
  builder.end_if();
  store(builder.read(chosen));
  builder.add({.op = Op::prefetch, .arguments = {parameter(3), none, none}});
  const Program program = finish();
  for (const Op op : {Op::if_, Op::else_, Op::end_if, Op::merge, Op::prefetch}) EXPECT_EQ(count_of(program, op), 1);
}

class Reopening : public Building {
 protected:
  Id is(int slot) { return builder.apply(Op::not_equal, parameter(slot), builder.index(0)); }

  /// Sets the variable to `value` if the parameter in `slot` is not zero.
  Builder::EndedBranch set_if(int slot, float value) {
    builder.begin_if(is(slot));
    builder.assign(variable, real(value));
    return builder.end_if();
  }

  /// The variable's last value, for parameters 1 and 2 of 00, 01, 10 and 11. Memory starts as 7.
  std::vector<float> outcomes() {
    store(builder.read(variable));
    const Program program = finish();
    std::vector<float> found;
    for (int bits = 0; bits < 4; ++bits) {
      std::vector<float> memory(program.lanes, 7);
      const std::array<int64_t, 3> parameters{address_of(memory.data()), bits / 2, bits % 2};
      Interpreter(program).run({.parameters = parameters.data()});
      found.push_back(memory[0]);
    }
    return found;
  }

  const Builder::Variable variable = builder.declare(real(10));
};

TEST_F(Reopening, AddsToTheSecondRegion) {
  builder.reopen(set_if(1, 1));
  builder.assign(variable, builder.apply(Op::add, builder.read(variable), real(5)));
  builder.end_if();
  EXPECT_THAT(outcomes(), testing::ElementsAre(15, 15, 1, 1));
}

TEST_F(Reopening, MakesAChainOfAlternatives) {
  builder.reopen(set_if(1, 1));
  const Builder::EndedBranch inner = set_if(2, 2);
  builder.reopen(builder.end_if());
  builder.reopen(inner);
  builder.assign(variable, real(3));
  builder.end_if();
  builder.end_if();
  EXPECT_THAT(outcomes(), testing::ElementsAre(3, 2, 1, 1));
}

TEST_F(Reopening, MovesLaterNodesInAndGivesThemTheSecondRegionsValues) {
  const Builder::EndedBranch branch = set_if(1, 1);
  const Id later = builder.apply(Op::add, builder.read(variable), load());
  builder.reopen(branch);
  EXPECT_EQ(builder.depth_of(later), 1);
  builder.assign(variable, later);
  builder.end_if();
  EXPECT_FALSE(builder.in_scope(later));
  EXPECT_THAT(outcomes(), testing::ElementsAre(17, 17, 1, 1));
}

TEST_F(Reopening, MovesALaterBranchInWithoutRevivingItsValues) {
  const Builder::EndedBranch branch = set_if(1, 1);
  builder.begin_if(is(2));
  const Id inside = load();
  builder.assign(variable, inside);
  builder.end_if();
  builder.reopen(branch);
  EXPECT_FALSE(builder.in_scope(inside));
  builder.end_if();
  EXPECT_THAT(outcomes(), testing::ElementsAre(10, 7, 1, 1));
}

TEST_F(Reopening, EndsTheScopeOfTheOldMerges) {
  const Builder::EndedBranch branch = set_if(1, 1);
  const Id merged = builder.read(variable);
  builder.reopen(branch);
  EXPECT_FALSE(builder.in_scope(merged));
  EXPECT_EQ(builder.read(variable), real(10));
}

TEST_F(Reopening, IsRefusedFromAnyOtherRegion) {
  const Builder::EndedBranch branch = set_if(1, 1);
  const auto is_refused = fails_with(Error::Kind::internal, "from the region that holds it");
  builder.begin_loop(parameter(2));
  EXPECT_THAT([&] { builder.reopen(branch); }, is_refused);
  builder.end_loop();
  builder.reopen(branch);
  EXPECT_THAT([&] { builder.reopen(branch); }, is_refused);
}

TEST_F(Building, RefusesRegionsThatDoNotNest) {
  EXPECT_THAT([&] { builder.end_loop(); }, fails_with(Error::Kind::internal, "closes a loop"));
  builder.begin_loop(parameter(1));
  EXPECT_THAT([&] { builder.end_if(); }, fails_with(Error::Kind::internal, "follows begin_if"));
  EXPECT_THAT([&] { finish(); }, fails_with(Error::Kind::internal, "every region is closed"));
}

}  // namespace
}  // namespace kiln::ir
