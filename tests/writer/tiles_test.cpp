#include <array>
#include <numbers>

#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

using Tiles = DeviceTest;
KILN_TEST_ON_DEVICES(Tiles);

/// Widths that fill the lanes of some devices, and leave those of others spare.
constexpr std::array widths{1, 3, 8, 33, 64};

double numbered(int row, int column) { return 100 * row + column + 1; }
double wrapped(int64_t number) { return static_cast<int32_t>(number); }

Numbers mapped(Numbers numbers, const std::function<double(double)>& function) {
  std::ranges::transform(numbers, numbers.begin(), function);
  return numbers;
}

TEST_P(Tiles, ConstantsHoldTheirNumbers) {
  check([](Probe& probe) {
    for (const int columns : widths) {
      const Shape shape{2, columns};
      const std::vector rows{tabulate({1, columns}, numbered), tabulate({1, columns}, small)};
      const auto element = [&](int row, int column) { return rows[row][column]; };
      probe.expect(constant(rows), shape, element);
      probe.expect(constant(rows, Type::s32), shape, element);
      probe.expect(constant(rows, Type::mask), shape, [&](int row, int column) { return element(row, column) != 0; });
      probe.expect(full(shape, -2.5), shape, [](int, int) { return -2.5; });
      probe.expect(iota(Along::columns, columns), {1, columns}, [](int, int column) { return column; });
    }
    probe.expect(iota(Along::rows, 5), {5, 1}, [](int row, int) { return row; });
    probe.expect(constant({{not_a_number, -infinity, 0x1p-149}}), {not_a_number, -infinity, 0x1p-149});
  });
}

TEST_P(Tiles, RowsColumnsAndScalarsBroadcast) {
  check([](Probe& probe) {
    for (const int columns : widths) {
      const Shape shape{3, columns};
      const Tile row = probe.given({1, columns}, numbered);
      const Tile column = probe.given({3, 1}, small);
      const Tile whole = probe.given(shape, small);
      probe.expect(row * column - whole + probe.given({7}), shape,
                   [](int r, int c) { return numbered(0, c) * small(r, 0) - small(r, c) + 7; });
      probe.expect(broadcast(column, shape), shape, [](int r, int) { return small(r, 0); });
      probe.expect(select(column > 0, row, -1), shape,
                   [](int r, int c) { return small(r, 0) > 0 ? numbered(0, c) : -1; });
      Var kept(whole);
      kept = row;
      probe.expect(kept, shape, [](int, int c) { return numbered(0, c); });
    }
  });
}

TEST_P(Tiles, PartsAreTheRectanglesThatTheyName) {
  check([](Probe& probe) {
    for (const int columns : widths) {
      const Tile whole = probe.given({3, columns}, numbered);
      const int last = columns - 1;
      const Shape right{2, columns - columns / 2};
      probe.expect(whole.row(2), {1, columns}, [](int, int c) { return numbered(2, c); });
      // The whole tile shows that a single column is in every lane.
      probe.expect(whole.column(last) - whole, {3, columns}, [&](int, int c) { return last - c; });
      probe.expect(whole.part(1, columns / 2, right), right,
                   [&](int r, int c) { return numbered(r + 1, c + columns / 2); });
    }
    const Tile wide = probe.given({2, 64}, numbered);
    probe.expect(wide.at(1, 0) + wide.part(0, 0, {1, 3}), {102, 103, 104});
    probe.expect((wide > 40).part(0, 39, {1, 3}), {0, 1, 1});
  });
}

TEST_P(Tiles, WithReplacesOneRectangle) {
  check([](Probe& probe) {
    for (const int columns : widths) {
      const int first = columns / 3;
      const int count = (columns + 1) / 2;
      const Tile changed =
          probe.given({4, columns}, numbered, Type::s32).with(1, first, probe.given({2, count}, small, Type::s32));
      probe.expect(changed, {4, columns}, [&](int r, int c) {
        return r >= 1 && r < 3 && c >= first && c < first + count ? small(r - 1, c - first) : numbered(r, c);
      });
    }
    probe.expect(full({1, 3}, 1, Type::mask).with(0, 1, probe.given({0}, Type::mask)), {1, 0, 1});
  });
}

TEST_P(Tiles, ConcatJoinsAlongEitherAxis) {
  check([](Probe& probe) {
    const auto piece = [&](int row, int column, Shape shape) {
      return probe.given(shape, [&](int r, int c) { return numbered(row + r, column + c); });
    };
    for (const int columns : widths) {
      probe.expect(concat(Along::rows, {piece(0, 0, {1, columns}), piece(1, 0, {2, columns})}), {3, columns}, numbered);
      probe.expect(concat(Along::columns, {piece(0, 0, {2, columns}), piece(0, columns, {2, 64})}), {2, columns + 64},
                   numbered);
    }
    probe.expect(concat(Along::columns, {probe.given({1}, Type::mask), probe.given({0, 1}, Type::mask)}), {1, 0, 1});
  });
}

TEST_P(Tiles, TransposeSwapsRowsAndColumns) {
  check([](Probe& probe) {
    for (const Shape shape :
         {Shape{1, 1}, Shape{3, 1}, Shape{1, 3}, Shape{8, 8}, Shape{3, 33}, Shape{33, 2}, Shape{1, 64}}) {
      probe.expect(transpose(probe.given(shape, numbered)), {shape.columns, shape.rows},
                   [](int r, int c) { return numbered(c, r); });
    }
    probe.expect(transpose(probe.given({2, 3}, small) > 0), {3, 2}, [](int r, int c) { return small(c, r) > 0; });
  });
}

TEST_P(Tiles, RandomShapesSurviveEveryRearrangement) {
  for (int seed = 0; seed < sample(40, 1); ++seed) {
    SCOPED_TRACE(seed);
    check([&](Probe& probe) {
      Random random(seed);
      const Shape shape{random.between(1, is_cpu() ? 40 : 4), random.between(1, 64)};
      const Shape part{random.between(1, shape.rows), random.between(1, shape.columns)};
      const int row = random.between(0, shape.rows - part.rows);
      const int column = random.between(0, shape.columns - part.columns);
      const Tile whole = probe.given(shape, numbered);
      const Tile turned = transpose(whole).part(column, row, {part.columns, part.rows});
      probe.expect(concat(Along::columns, {whole, whole.with(row, column, -transpose(turned))}),
                   {shape.rows, 2 * shape.columns}, [&](int r, int c) {
                     const int own = c - shape.columns;
                     const bool is_replaced =
                         r >= row && r < row + part.rows && own >= column && own < column + part.columns;
                     return numbered(r, c % shape.columns) * (is_replaced ? -1 : 1);
                   });
    });
  }
}

TEST_P(Tiles, DotTakesEitherSideTransposed) {
  check([](Probe& probe) {
    const auto multiply = [&](int rows, int depth, int columns, Transposed transposed, Type type) {
      const auto operand = [&](Shape shape, const Formula& formula, bool is_turned) {
        return is_turned ? probe.given(
                               {shape.columns, shape.rows}, [&](int r, int c) { return formula(c, r); }, type)
                         : probe.given(shape, formula, type);
      };
      const Tile a = operand({rows, depth}, small, transposed == Transposed::a || transposed == Transposed::both);
      const Tile b = operand({depth, columns}, numbered, transposed == Transposed::b || transposed == Transposed::both);
      probe.expect(dot(a, b, probe.given({1, columns}, small, type), transposed), {rows, columns}, [&](int r, int c) {
        double total = small(0, c);
        for (int k = 0; k < depth; ++k) total += small(r, k) * numbered(k, c);
        return total;
      });
    };
    for (const Transposed transposed : {Transposed::neither, Transposed::a, Transposed::b, Transposed::both}) {
      multiply(2, 3, 33, transposed, Type::f32);
      multiply(3, 2, 3, transposed, Type::s32);
    }
    multiply(1, 9, 1, Transposed::b, Type::f32);
    // A product rounded before it was added would lose the last term.
    probe.expect(dot(probe.given({1 + 0x1p-12}), probe.given({1 + 0x1p-12}), -1), {0x1p-11 + 0x1p-24});
  });
}

TEST_P(Tiles, ReductionsIgnoreSpareLanes) {
  using Reduce = Tile (*)(const Tile&, Along, Where);
  struct Case {
    Reduce reduce;
    double (*combine)(double, double);
    Formula element;
  };
  // A zero in a spare lane would spoil all but the sum, and a one the sum.
  const std::array cases{
      Case{sum, [](double a, double b) { return a + b; }, numbered},
      Case{product, [](double a, double b) { return a * b; }, [](int r, int c) { return (r + c) % 8 == 0 ? -2 : 1; }},
      Case{maximum, [](double a, double b) { return std::max(a, b); }, [](int r, int c) { return small(r, c) - 9; }},
      Case{minimum, [](double a, double b) { return std::min(a, b); }, [](int r, int c) { return small(r, c) + 9; }}};
  const bool tries_all = is_cpu();  // Each row takes ten barriers on OpenCL.
  for (size_t which = 0; which < cases.size(); ++which) {
    const Case& own = cases[which];
    check([&](Probe& probe) {
      const auto fold = [&](int count, const std::function<double(int)>& element) {
        double total = element(0);
        for (int at = 1; at < count; ++at) total = own.combine(total, element(at));
        return total;
      };
      for (const Type type : {Type::f32, Type::s32}) {
        for (const int columns : widths) {
          const Tile x = probe.given({3, columns}, [&](int r, int c) { return own.element(r, c) - 1; }, type) + 1;
          probe.expect(own.reduce(x, Along::rows, Where::current()), {1, columns},
                       [&](int, int c) { return fold(3, [&](int r) { return own.element(r, c); }); });
          if (!tries_all && (columns != widths[which + 1] || (type == Type::s32) != (which % 2 == 1))) continue;
          const int rows = tries_all ? 3 : 1;
          probe.expect(
              broadcast(own.reduce(x.part(0, 0, {rows, columns}), Along::columns, Where::current()), {rows, 33}),
              {rows, 33}, [&](int r, int) { return fold(columns, [&](int c) { return own.element(r, c); }); });
        }
      }
    });
  }
}

TEST_P(Tiles, AnyAndAllSeeEachElementAndNoOther) {
  const Kernel kernel = compile([] {
    const Tile x = input("x", {f32, {2, 33}}).load({0, 0}, {2, 33});
    const Condition some_are_zero = any(x == 0);
    output("y", {s32, {}}).store({}, to_tile(select(some_are_zero, 1, 0) + select(all(x > 1), 2, 0)));
  });
  const auto run = [&](int place, double odd_one) {
    Numbers numbers(66, 5);
    numbers[place] = odd_one;
    const Memory x(stream(), f32, numbers);
    const Memory y(stream(), s32, {-1});
    kernel.launch({}, {x.handle(), y.handle()}, stream());
    return y.read()[0];
  };
  EXPECT_EQ(run(0, 5), 2);
  for (int place = 0; place < 66; ++place) {
    EXPECT_EQ(run(place, 0), 1) << place;
    EXPECT_EQ(run(place, not_a_number), 0) << place;
  }
}

/// To nearest even, in a float type.
double rounded(double number, DataType type) {
  if (!std::isfinite(number) || number == 0) return number;
  const int fraction = type == f32 ? 23 : type == f16 ? 10 : 7;
  const int top = type == f16 ? 15 : 127;
  const double unit = std::ldexp(1, std::max(std::ilogb(number), 1 - top) - fraction);
  const double nearest = std::nearbyint(number / unit) * unit;
  return std::ilogb(nearest) > top ? number * infinity : nearest;
}

double saturated(double number, DataType type) {
  if (!is_integer(type)) {
    const double largest = type == f32 ? 0x1.fffffep127 : type == f16 ? 65504 : 0x1.fep127;
    return std::isnan(number) ? number : std::clamp(rounded(number, type), -largest, largest);
  }
  const double low = type == s32 ? lowest_s32 : type == s8 ? -128 : 0;
  const double high = type == s32 ? highest_s32 : low + 255;
  return std::isnan(number) ? 0 : std::clamp(std::nearbyint(number), low, high);
}

double cast_as_in_c(double number, DataType type) {
  if (!is_integer(type)) return rounded(number, type);
  const auto integer = static_cast<int32_t>(saturated(std::trunc(number), s32));
  return type == s8 ? static_cast<int8_t>(integer) : type == u8 ? static_cast<uint8_t>(integer) : integer;
}

/// Ties and ends of each type, with both signs.
Numbers edge_floats() {
  Numbers numbers{not_a_number};
  for (const double number : {0.,           0.3,
                              0.5,          0.7,
                              1.5,          2.5,
                              127.5,        128.5,
                              255.5,        300.7,
                              0x1p23 - 0.5, 0x1p31 - 128,
                              0x1p31,       1e20,
                              infinity,     0x1.002p0,
                              0x1.002002p0, 0x1.006p0,
                              65504.,       65519.99,
                              65520.,       0x1p-24,
                              0x1p-25,      0x1.000002p-25,
                              0x1.8p-24,    0x1.ffcp-15,
                              0x1.01p0,     0x1.010002p0,
                              0x1.03p0,     0x1.fefffep127,
                              0x1.ffp127,   0x1.fffffep127,
                              0x1p-134,     0x1.8p-133,
                              0x1p-149}) {
    numbers.insert(numbers.end(), {rounded(number, f32), -rounded(number, f32)});
  }
  return numbers;
}

Numbers edge_integers() {
  Numbers numbers{0, lowest_s32};
  for (const double number : {1.,
                              2.,
                              3.,
                              7.,
                              127.,
                              128.,
                              129.,
                              255.,
                              256.,
                              257.,
                              259.,
                              2049.,
                              2051.,
                              65519.,
                              65520.,
                              0x1p24 + 1,
                              0x1p24 + 0x1p16,
                              0x1p24 + 0x1p16 + 1,
                              0x1p30,
                              0x1p30 + 0x1p22 + 1,
                              highest_s32 - 1,
                              highest_s32}) {
    numbers.insert(numbers.end(), {number, -number});
  }
  return numbers;
}

TEST_P(Tiles, CastsRoundWrapAndSaturate) {
  for (const Type from : {Type::f32, Type::s32}) {
    check([&](Probe& probe) {
      const Numbers numbers = from == Type::f32 ? edge_floats() : edge_integers();
      for (const DataType type : {f32, bf16, f16, s32, s8, u8}) {
        // A constant is folded while the kernel is built.
        for (const Tile& x : {probe.given(numbers, from), constant({numbers}, from)}) {
          probe.expect(cast(x, type), mapped(numbers, [&](double number) { return cast_as_in_c(number, type); }));
          probe.expect(saturating_cast(x, type),
                       mapped(numbers, [&](double number) { return saturated(number, type); }));
        }
        probe.expect(cast(probe.given({0, 1}, Type::mask), type), {0, 1});
      }
    });
  }
}

TEST_P(Tiles, GeluKeepsItsBoundsWhereItUsesTheHardwaresExponential) {
  const int count = is_cpu() ? 1 << 12 : 1 << 20;
  Numbers inputs = tabulate({1, count}, [&](int, int at) { return static_cast<float>(at * 28.0 / count - 14); });
  std::ranges::copy(Numbers{-HUGE_VAL, HUGE_VAL, NAN}, inputs.begin());
  const Memory x(stream(), f32, inputs);
  compile([&] {
    const TensorView values = output("x", {f32, {count}});
    values.store({group_id() * 64}, gelu_erf(values.load({group_id() * 64}, {1, 64})));
  }).launch({count / 64}, {x.handle()}, stream());
  const Numbers got = x.read();
  EXPECT_TRUE(got[0] == 0 && got[1] == HUGE_VAL && std::isnan(got[2]));
  for (int at = 3; at < count; ++at) {
    const double exact = inputs[at] * std::erfc(-inputs[at] / std::numbers::sqrt2) / 2;
    const double relative = inputs[at] >= -1 ? 1.1e-6 : inputs[at] >= -4 ? 2e-3 : HUGE_VAL;
    ASSERT_NEAR(got[at], exact, std::min(4e-7 * std::max(1.0, exact), relative * std::abs(exact) + 1e-45))
        << inputs[at];
  }
}

TEST_P(Tiles, StoresRoundAndSaturateToEachType) {
  const Numbers floats = edge_floats();
  Numbers integers = edge_integers();
  integers.resize(floats.size());
  const int count = static_cast<int>(floats.size());
  const Memory x(stream(), f32, floats);
  const Memory n(stream(), s32, integers);
  for (const DataType type : {f32, bf16, f16, s32, s8, u8}) {
    const Memory y(stream(), type, Numbers(2 * floats.size()));
    compile([&] {
      const Tile first = input("x", {f32, {count}}).load({0}, {1, count});
      const Tile second = input("n", {s32, {count}}).load({0}, {1, count});
      const TensorView out = output("y", {type, {2, count}});
      out.store({0, 0}, first);
      out.store({1, 0}, second);
    }).launch({}, {x.handle(), n.handle(), y.handle()}, stream());
    const Numbers stored = y.read();
    EXPECT_TRUE(same(stored, tabulate({2, count},
                                      [&](int row, int column) {
                                        const double number = (row == 0 ? floats : integers)[column];
                                        // A CPU's instruction for bf16 may flush subnormals.
                                        const bool may_flush = type == bf16 && is_cpu() && std::abs(number) < 0x1p-126;
                                        if (may_flush && stored[row * count + column] == 0)
                                          return std::copysign(0.0, number);
                                        return is_integer(type) ? saturated(number, type) : rounded(number, type);
                                      })))
        << name_of(type);
  }
}

TEST_P(Tiles, RoundingFunctionsMatchCEvenInTheSignOfZero) {
  check([](Probe& probe) {
    const Numbers numbers = edge_floats();
    const Tile x = probe.given(numbers);
    const auto expect = [&](const Tile& got, double (*function)(double), Where where = Where::current()) {
      probe.expect(got, mapped(numbers, function), where);
      probe.expect(
          bitcast(got) < 0 && !is_nan(x),
          mapped(numbers, [&](double number) { return !std::isnan(number) && std::signbit(function(number)); }), where);
    };
    expect(floor(x), [](double number) { return std::floor(number); });
    expect(ceil(x), [](double number) { return std::ceil(number); });
    expect(trunc(x), [](double number) { return std::trunc(number); });
    expect(round(x), [](double number) { return std::nearbyint(number); });
    expect(abs(x), [](double number) { return std::abs(number); });
    expect(-x, [](double number) { return -number; });
  });
}

TEST_P(Tiles, ComparisonsAndLogicFollowC) {
  check([](Probe& probe) {
    const Numbers numbers{-infinity, -1, 0, 2, not_a_number};
    const Tile a = probe.given({5, 1}, [&](int row, int) { return numbers[row]; });
    const Tile b = probe.given(numbers);
    const auto expect = [&](const Tile& got, const std::function<double(double, double)>& function,
                            Where where = Where::current()) {
      probe.expect(got, {5, 5}, [&](int r, int c) { return function(numbers[r], numbers[c]); }, where);
    };
    expect(a == b, std::equal_to());
    expect(a != b, std::not_equal_to());
    expect(a < b, std::less());
    expect(a <= b, std::less_equal());
    expect(a > b, std::greater());
    expect(a >= b, std::greater_equal());
    expect(a < 0 && b > 0, [](double x, double y) { return x < 0 && y > 0; });
    expect(!(a < 0) || is_nan(b), [](double x, double y) { return !(x < 0) || std::isnan(y); });
    expect(~(a < 0) ^ (b > 0), [](double x, double y) { return (x < 0) == (y > 0); });
    expect(min(a, b), [](double x, double y) { return std::isunordered(x, y) ? not_a_number : std::min(x, y); });
    expect(max(a, b), [](double x, double y) { return std::isunordered(x, y) ? not_a_number : std::max(x, y); });
    probe.expect(clamp(b, -0.5, 1), {-0.5, -0.5, 0, 1, not_a_number});
  });
}

TEST_P(Tiles, IntegerArithmeticIsExactAndWraps) {
  Numbers left;
  Numbers right;
  for (const double a : edge_integers()) {
    for (const double b : edge_integers()) {
      left.push_back(a);
      right.push_back(b);
    }
  }
  Random random(1);
  const auto draw = [&] { return static_cast<int32_t>(random.bits()) >> random.between(0, 31); };
  while (left.size() < (full_tests() ? 1U << 21 : 1U << 15)) {
    // Half of the dividends are next to a multiple of the divisor, where an estimate goes wrong first.
    const int64_t b = draw();
    const int64_t a = draw();
    left.push_back(wrapped(b != 0 && random.one_in(2) ? a / b * b + random.between(-1, 1) : a));
    right.push_back(wrapped(b));
  }
  const int count = static_cast<int>(left.size());
  constexpr int operations = 9;
  const Memory x(stream(), s32, left);
  const Memory y(stream(), s32, right);
  const Memory z(stream(), s32, Numbers(left.size() * operations));
  compile([&] {
    const Index first = group_id() * 32;
    const Tile a = input("a", {s32, {count}}).load({first}, {1, 32});
    const Tile b = input("b", {s32, {count}}).load({first}, {1, 32});
    output("z", {s32, {operations, count}})
        .store({0, first},
               concat(Along::rows, {a / b, a % b, a / -7, a % 10, a << b, a >> b, shift_right_unsigned(a, b),
                                    a * b - abs(a), (~a & b) | (a >> 31 ^ b << 3)}));
  }).launch({count / 32}, {x.handle(), y.handle(), z.handle()}, stream());
  EXPECT_TRUE(same(z.read(), tabulate({operations, count}, [&](int operation, int at) {
                     const auto a = static_cast<int64_t>(left[at]);
                     const auto b = static_cast<int64_t>(right[at]);
                     const std::array<int64_t, operations> results{b == 0 ? 0 : a / b,
                                                                   b == 0 ? a : a % b,
                                                                   a / -7,
                                                                   a % 10,
                                                                   a << (b & 31),
                                                                   a >> (b & 31),
                                                                   static_cast<uint32_t>(a) >> (b & 31),
                                                                   a * b - std::abs(a),
                                                                   (~a & b) | (a >> 31 ^ b << 3)};
                     return wrapped(results[operation]);
                   })));
}

}  // namespace
}  // namespace kiln::tile
