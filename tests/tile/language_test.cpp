// Tiles, indices and control flow, by what their programs compute.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "kiln/tile/control.hpp"
#include "support/errors.hpp"
#include "support/programs.hpp"

namespace kiln::tile {
namespace {

using testing::ElementsAre;
using testing::IsNan;

constexpr int rows = 0;
constexpr int columns = 1;
constexpr int depth = 2;

Tile number(double value) { return Tile::constant(Type::f32, value); }
Tile number(const Index& value) { return to_float(to_tile(value)); }

/// A tile with these numbers in successive registers along `axis`.
Tile numbers_along(int axis, std::initializer_list<double> values) {
  std::vector<Tile> tiles;
  for (const double value : values) tiles.push_back(number(value));
  return concat(axis, tiles);
}

class Language : public TargetTest {
 protected:
  /// Every lane of the tile that `body` returns. `arguments` are its first parameters.
  std::vector<float> lanes_of(const std::function<Tile()>& body, std::vector<int64_t> arguments = {}) const {
    std::vector<float> result;
    const CompiledKernel kernel(trace("test", GetParam(),
                                      [&] {
                                        const Tile tile = to_float(body());
                                        result.resize(tile.values().size() * GetParam().lanes);
                                        store_registers(parameter(static_cast<int>(arguments.size())), tile, f32);
                                      }),
                                GetParam());
    arguments.push_back(address_of(result.data()));
    kernel.run({.parameters = arguments.data()});
    return result;
  }

  /// The first lane of each of its registers.
  std::vector<float> registers_of(const std::function<Tile()>& body, std::vector<int64_t> arguments = {}) const {
    const std::vector<float> lanes = lanes_of(body, std::move(arguments));
    std::vector<float> firsts;
    for (size_t at = 0; at < lanes.size(); at += GetParam().lanes) firsts.push_back(lanes[at]);
    return firsts;
  }

  std::vector<float> on_floats(const ArrayFunction::Function& function, std::vector<float> inputs) const {
    return ArrayFunction(GetParam(), function)(std::move(inputs));
  }
  std::vector<int32_t> on_integers(const ArrayFunction::Function& function, std::vector<int32_t> inputs) const {
    return ArrayFunction(GetParam(), function, s32, s32).operator()<int32_t>(std::move(inputs));
  }
};
KILN_TEST_ON_HOST_TARGETS(Language);

TEST_P(Language, OperandsBroadcastOverEachOthersAxes) {
  const auto down = [] { return numbers_along(rows, {10, 20}); };
  const auto across = [] { return numbers_along(columns, {1, 2, 3}); };
  EXPECT_THAT(registers_of([&] { return down() + across(); }), ElementsAre(11, 12, 13, 21, 22, 23));
  EXPECT_THAT(registers_of([&] { return across() - down(); }), ElementsAre(-9, -8, -7, -19, -18, -17));
  EXPECT_THAT(registers_of([&] { return fma(across(), numbers_along(depth, {1, -1}), down()); }),
              ElementsAre(11, 9, 12, 8, 13, 7, 21, 19, 22, 18, 23, 17));
  EXPECT_THAT(registers_of([&] { return select(down() > 10, across(), 0); }), ElementsAre(0, 0, 0, 1, 2, 3));
  EXPECT_THAT(registers_of([&] { return across().broadcast(across().layout().with_registers(rows, 2)); }),
              ElementsAre(1, 2, 3, 1, 2, 3));
}

TEST_P(Language, TheLaneAxisVariesFastestWhateverItsNumber) {
  const int length = 2 * GetParam().lanes;
  std::vector<float> expected(3 * static_cast<size_t>(length));
  std::iota(expected.begin(), expected.end(), 0.0F);
  const auto body = [&] {
    const TileLayout layout = TileLayout().with_lanes(rows, GetParam().lanes).with_registers(rows, 2);
    return load_registers(parameter(0), layout, f32) + numbers_along(columns, {0, 1, 2}) * length;
  };
  EXPECT_EQ(lanes_of(body, {address_of(expected.data())}), expected);
}

TEST_P(Language, SlicesPickRegistersAndConcatJoinsThem) {
  const auto grid = [] { return numbers_along(rows, {10, 20}) + numbers_along(columns, {1, 2, 3}); };
  EXPECT_THAT(registers_of([&] { return grid().slice(rows, 1); }), ElementsAre(21, 22, 23));
  EXPECT_THAT(registers_of([&] { return grid().slice(columns, 1, 2); }), ElementsAre(12, 13, 22, 23));
  EXPECT_THAT(registers_of([&] { return grid().slice(depth, 5); }), ElementsAre(11, 12, 13, 21, 22, 23));
  EXPECT_THAT(registers_of([&] { return concat(rows, std::array{grid().slice(rows, 1), grid()}); }),
              ElementsAre(21, 22, 23, 11, 12, 13, 21, 22, 23));
  EXPECT_THAT(registers_of([&] { return concat(columns, std::array{grid().slice(columns, 2), grid()}); }),
              ElementsAre(13, 11, 12, 13, 23, 21, 22, 23));
}

TEST_P(Language, MinAndMaxPropagateNanFromEitherSide) {
  for (const auto extreme : {+[](const Tile& a, const Tile& b) { return min(a, b); },
                             +[](const Tile& a, const Tile& b) { return max(a, b); }}) {
    const auto two = [](const Tile& x) { return select(x == 7, 3, 2); };
    EXPECT_THAT(on_floats([&](const Tile& x) { return extreme(x, two(x)); }, {NAN, 2}), ElementsAre(IsNan(), 2));
    EXPECT_THAT(on_floats([&](const Tile& x) { return extreme(two(x), x); }, {NAN, 2}), ElementsAre(IsNan(), 2));
    EXPECT_THAT(on_floats([&](const Tile& x) { return extreme(x, number(2.0)); }, {NAN, 2}), ElementsAre(IsNan(), 2));
    EXPECT_THAT(on_floats([&](const Tile& x) { return extreme(x, number(NAN)); }, {2}), ElementsAre(IsNan()));
  }
}

TEST_P(Language, OnlyNotEqualHoldsForNan) {
  const auto comparisons = [](const Tile& x) {
    return select(x == 1, 1, 0) + select(x != 1, 2, 0) + select(x < 1, 4, 0) + select(x <= 1, 8, 0) +
           select(x > 1, 16, 0) + select(x >= 1, 32, 0) + select(~is_nan(x), 64, 0);
  };
  EXPECT_THAT(on_floats(comparisons, {0, 1, 2, NAN}),
              ElementsAre(2 + 4 + 8 + 64, 1 + 8 + 32 + 64, 2 + 16 + 32 + 64, 2));
}

TEST_P(Language, OnlyFmaFuses) {
  const float x = 1 + 0x1p-13F;
  EXPECT_THAT(on_floats([](const Tile& a) { return a * a - 1; }, {x}), ElementsAre(0x1p-12F));
  EXPECT_THAT(on_floats([](const Tile& a) { return fma(a, a, -1); }, {x}), ElementsAre(0x1p-12F + 0x1p-26F));
}

TEST_P(Language, IntegersWrapAndShiftBothWays) {
  EXPECT_THAT(on_integers([](const Tile& x) { return x + 1; }, {INT32_MAX}), ElementsAre(INT32_MIN));
  EXPECT_THAT(on_integers([](const Tile& x) { return abs(x) * -x; }, {-3, 65536}), ElementsAre(9, 0));
  EXPECT_THAT(on_integers([](const Tile& x) { return x >> 30; }, {INT32_MIN}), ElementsAre(-2));
  EXPECT_THAT(on_integers([](const Tile& x) { return shift_right_unsigned(~x, 30); }, {0}), ElementsAre(3));
}

TEST_P(Language, AVarCarriesItsValueRoundNestedLoops) {
  const auto triangle = [] {
    Var sum(numbers_along(rows, {0, 1000}));
    loop(parameter(0),
         [&](const Index& i) { loop(i, [&](const Index& j) { sum.set(sum.get() + number(i * 10 + j)); }); });
    return sum.get();
  };
  EXPECT_THAT(registers_of(triangle, {3}), ElementsAre(10 + 20 + 21, 1051));
  for (const int64_t turns : {-1, 0, 1}) EXPECT_THAT(registers_of(triangle, {turns}), ElementsAre(0, 1000));
}

TEST_P(Language, VarsChangeTogetherAtTheEndOfATurn) {
  const auto fibonacci = [] {
    Var older(number(0.0));
    Var newer(number(1.0));
    loop(parameter(0), [&](const Index&) {
      const Tile sum = older.get() + newer.get();
      older.set(newer.get());
      newer.set(sum);
    });
    return older.get();
  };
  EXPECT_THAT(registers_of(fibonacci, {10}), ElementsAre(55));
}

TEST_P(Language, TheFirstCaseThatHoldsRuns) {
  const auto classify = [] {
    const Index n = parameter(0);
    Var result(numbers_along(rows, {-1, -2}));
    if_(n < 0, [&] { result.set(number(1.0)); });
    else_if(n < 10 && n != 5, [] {});
    else_if(n == 5 || n >= 100, [&] { result.set(result.get() * number(n)); });
    else_([&] { result.set(number(4.0)); });
    return result.get();
  };
  EXPECT_THAT(registers_of(classify, {-7}), ElementsAre(1, 1));
  EXPECT_THAT(registers_of(classify, {3}), ElementsAre(-1, -2));
  EXPECT_THAT(registers_of(classify, {5}), ElementsAre(-5, -10));
  EXPECT_THAT(registers_of(classify, {50}), ElementsAre(4, 4));
  EXPECT_THAT(registers_of(classify, {100}), ElementsAre(-100, -200));
}

TEST_P(Language, IndicesComputeAlikeWhenKnownAndWhenNot) {
  const auto formula = [](const Index& a, const Index& b) {
    return number(ceil_div(a, b) * 1000 + (a * 3 + 1) % b * 100 + min(a, b) - max(a - b, 2) + select(a > b, a / 4, b));
  };
  for (const int64_t a : {0, 7, 8, 41}) {
    for (const int64_t b : {1, 8, 13}) {
      const int64_t expected = (a + b - 1) / b * 1000 + (a * 3 + 1) % b * 100 + std::min(a, b) -
                               std::max<int64_t>(a - b, 2) + (a > b ? a / 4 : b);
      EXPECT_THAT(registers_of([&] { return formula(a, b); }), ElementsAre(expected));
      EXPECT_THAT(registers_of([&] { return formula(parameter(0), b); }, {a}), ElementsAre(expected));
      EXPECT_THAT(registers_of([&] { return formula(parameter(0), parameter(1)); }, {a, b}), ElementsAre(expected));
    }
  }
}

TEST(Tracing, ConstantsDecideControlFlow) {
  const ir::Program program = trace("test", target_named("any"), [] {
    const Index n = parameter(0);
    const auto never = [] { ADD_FAILURE() << "a body that cannot run was traced"; };
    loop(0, [&](const Index&) { never(); });
    loop(1, [&](const Index& turn) {
      EXPECT_TRUE(turn.is(0));
      if_(n + 1 < n, never, [&] { if_(n - n == 0, [&] { store_registers(n, number(1.0), f32); }, never); });
    });
  });
  EXPECT_EQ(count_of(program, ir::Op::store), 1);
  EXPECT_EQ(count_of(program, ir::Op::loop) + count_of(program, ir::Op::if_), 0);
}

TEST(Tracing, AnInnerTraceLeavesTheOuterOneIntactEvenIfItThrows) {
  const ir::Program program = trace("outer", target_named("avx2"), [] {
    EXPECT_THAT([] { trace("inner", target_named("avx512"), [] { parameter(0) / 0; }); },
                is_rejected_with("the divisor must be positive"));
    EXPECT_EQ(target().name, "avx2");
    store_registers(parameter(0), number(1.0), f32);
  });
  EXPECT_EQ(count_of(program, ir::Op::store), 1);
  EXPECT_THAT([] { number(1.0); }, is_rejected_with("only inside the body of a kernel"));
}

/// The misuse must be on the line of this call.
void expect_misuse(const std::string& words, const std::function<void()>& body, Where where = Where::current()) {
  EXPECT_THAT(
      [&] { trace("misuse", target_named("any"), body); },
      AllOf(is_rejected_with(words), is_rejected_with(fmt::format("{}:{}: ", where.file_name(), where.line()))));
}

Tile real() { return number(parameter(0)); }
Tile integer() { return to_tile(parameter(0)); }
Tile two() { return numbers_along(rows, {1, 2}); }
Tile three() { return numbers_along(rows, {1, 2, 3}); }

TEST(Misuse, WrongTypesNameTheCallersLine) {
  expect_misuse("add mixes f32 with s32", [] { real() + integer(); });
  expect_misuse("sqrt does not take s32", [] { sqrt(integer()); });
  expect_misuse("and does not take f32", [] { real() & 1; });
  expect_misuse("does not take mask", [] { (real() < 1) + 1; });
  expect_misuse("0.5 is not a 32-bit integer", [] { integer() * 0.5; });
  expect_misuse("between 0 and 31", [] { integer() << 32; });
  expect_misuse("select needs a mask first", [] { select(real(), 1, 2); });
  expect_misuse("a Var of f32 cannot hold s32", [] { Var(real()).set(integer()); });
  expect_misuse("mixes", [] { clamp(real(), 0, integer()); });
}

TEST(Misuse, WrongShapesNameTheCallersLine) {
  expect_misuse("mul cannot broadcast 2x1 against 3x1", [] { two() * three(); });
  expect_misuse("cannot broadcast", [] { two().broadcast(TileLayout()); });
  expect_misuse("cannot broadcast", [] { Var(real()).set(two()); });
  expect_misuse("2 registers from 2 along axis 0 are outside", [] { three().slice(rows, 2, 2); });
  expect_misuse("cannot join", [] { concat(columns, std::array{two(), three()}); });
  expect_misuse("at least one tile", [] { concat(rows, {}); });
}

Index escaped_index() {
  Index escaped;
  loop(parameter(0), [&](const Index& turn) { escaped = turn; });
  return escaped;
}

Tile escaped_tile() {
  Tile escaped = real();
  if_(parameter(0) < 1, [&] { escaped = escaped + 1; });
  return escaped;
}

TEST(Misuse, AValueThatEscapedItsRegionNamesTheCallersLine) {
  expect_misuse("pass it out through a Var", [] { escaped_tile() + 1; });
  expect_misuse("pass it out through a Var", [] { Var(real()).set(escaped_tile()); });
  expect_misuse("pass it out through a Var", [] { loop(escaped_index(), [](const Index&) {}); });
}

}  // namespace
}  // namespace kiln::tile
