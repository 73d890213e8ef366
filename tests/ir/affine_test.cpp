#include "ir/affine.hpp"

#include <gmock/gmock.h>

#include <array>

#include "ir/interpreter.hpp"
#include "support/programs.hpp"
#include "support/random.hpp"

namespace kiln::ir {
namespace {

/// A program whose first parameter is where it writes, and whose others are the terms of forms.
struct Forms {
  Affine parameter(int slot) {
    return form_of(builder, builder.add({.op = Op::parameter, .type = Type::index, .immediate = slot}));
  }

  /// constant + coefficients[0] * parameter 1 + ...
  Affine form(int64_t constant, std::initializer_list<int64_t> coefficients) {
    Affine sum{.constant = constant};
    int slot = 1;
    for (const int64_t coefficient : coefficients) sum.add(parameter(slot++), coefficient);
    return sum;
  }

  void store(const Address& address, const Affine& value) {
    builder.add({.op = Op::store,
                 .storage = s32,
                 .arguments = {address.pointer, none, builder.apply(Op::splat, materialize(builder, value))},
                 .immediate = address.displacement});
  }
  void store(int position, const Affine& value) {
    store(address(builder, parameter(0).add({.constant = int64_t{4} * position})), value);
  }

  std::array<int32_t, 8> run(int64_t x, int64_t y) {
    program = std::move(builder).finish();
    std::array<int32_t, 8> out{};
    const std::array parameters{address_of(out.data()), x, y};
    Interpreter(program).run({.parameters = parameters.data()});
    return out;
  }

  Builder builder{"forms", 1};
  Program program;
};

TEST(Affine, TermsCancelAndHaveOneOrder) {
  Forms forms;
  const Affine x = forms.parameter(1);
  const Affine y = forms.parameter(2);
  EXPECT_EQ(Affine(x).add(y, 2), Affine().add(y, 2).add(x));
  EXPECT_EQ(forms.form(5, {3, 2}).add(x, -3).add(y, -2), Affine{.constant = 5});
  EXPECT_EQ(form_of(forms.builder, forms.builder.index(7)), Affine{.constant = 7});
}

TEST(Affine, ProductsQuotientsAndRemaindersMatchPlainIntegers) {
  Random random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const auto coefficient = [&] { return random.pick<int64_t>({-16, -3, -1, 0, 1, 2, 4, 6, 8, 12, 16, 48}); };
    const int64_t x = random.between(0, 30);
    const int64_t y = random.between(0, 30);
    const int64_t a = coefficient();
    const int64_t b = coefficient();
    const int64_t constant = random.between(-100, 100);
    const int64_t dividend = constant + a * x + b * y;
    if (dividend < 0) continue;
    const int64_t divisor_constant = random.pick({1, 2, 3, 4, 6, 8, 16, 24, 97});
    const int64_t divisor_slope = random.one_in(5) ? 2 : 0;
    const int64_t divisor = divisor_constant + divisor_slope * y;

    Forms forms;
    const Affine left = forms.form(constant, {a, b});
    const Affine right = forms.form(divisor_constant, {0, divisor_slope});
    const Division division = divide(forms.builder, left, right);
    forms.store(0, division.quotient);
    forms.store(1, division.remainder);
    forms.store(2, multiply(forms.builder, left, right));
    const std::array<int32_t, 8> out = forms.run(x, y);
    ASSERT_THAT(std::span(out).first(3),
                testing::ElementsAre(dividend / divisor, dividend % divisor, dividend * divisor))
        << constant << " + " << a << " * " << x << " + " << b << " * " << y << " by " << divisor;
  }
}

TEST(Affine, DivisionSeesAlignment) {
  Forms forms;
  const Division division = divide(forms.builder, forms.form(35, {16, 48}), {.constant = 16});
  EXPECT_EQ(division.quotient, forms.form(2, {1, 3}));
  EXPECT_EQ(division.remainder, Affine{.constant = 3});
}

TEST(Affine, AddressesThatDifferByAConstantShareAPointer) {
  Forms forms;
  const Address first = address(forms.builder, forms.form(0, {1, 4}));
  const Address second = address(forms.builder, forms.form(-64, {1, 4}));
  EXPECT_EQ(first.pointer, second.pointer);
  EXPECT_EQ(second.displacement - first.displacement, -64);
}

TEST(Affine, AConstantTooLargeForADisplacementGoesInThePointer) {
  for (const int64_t far : {int64_t{1} << 30, -(int64_t{1} << 30), (int64_t{5} << 32) + 12}) {
    Forms forms;
    forms.store(address(forms.builder, forms.form(far, {-1}).add(forms.parameter(0))), {.constant = 7});
    EXPECT_EQ(forms.run(far, 0)[0], 7);
  }
}

TEST(Affine, AnAddressThatGrowsEvenlyIsOneCarriedPointer) {
  Forms forms;
  const Affine turn = form_of(forms.builder, forms.builder.begin_loop(forms.builder.index(3)));
  Affine row = multiply(forms.builder, turn, forms.parameter(1)).add(forms.parameter(0));
  forms.store(address(forms.builder, row), turn);
  forms.store(address(forms.builder, row.add({.constant = 4})), {.constant = 9});
  forms.builder.end_loop();
  EXPECT_THAT(forms.run(12, 0), testing::ElementsAre(0, 9, 0, 1, 9, 0, 2, 9));
  EXPECT_EQ(count_of(forms.program, Op::carry), 1);
  EXPECT_EQ(count_of(forms.program, Op::mul), 0);
}

TEST(Affine, AnAddressThatGrowsUnevenlyIsComputedEachTurn) {
  Forms forms;
  const Affine turn = form_of(forms.builder, forms.builder.begin_loop(forms.builder.index(3)));
  forms.store(address(forms.builder, forms.parameter(0).add(multiply(forms.builder, turn, turn), 4)), {.constant = 9});
  forms.builder.end_loop();
  EXPECT_THAT(forms.run(0, 0), testing::ElementsAre(9, 9, 0, 0, 9, 0, 0, 0));
  EXPECT_EQ(count_of(forms.program, Op::carry), 0);
}

TEST(Affine, AnInnerLoopsPointerStartsAfreshEachOuterTurn) {
  Forms forms;
  const Affine row = form_of(forms.builder, forms.builder.begin_loop(forms.builder.index(2)));
  const Affine column = form_of(forms.builder, forms.builder.begin_loop(forms.builder.index(3)));
  forms.store(address(forms.builder, forms.parameter(0).add(row, 16).add(column, 4)),
              Affine{.constant = 1}.add(row, 10).add(column));
  forms.builder.end_loop();
  forms.builder.end_loop();
  EXPECT_THAT(forms.run(0, 0), testing::ElementsAre(1, 2, 3, 0, 11, 12, 13, 0));
}

}  // namespace
}  // namespace kiln::ir
