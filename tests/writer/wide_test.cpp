// Tiles of f64, s64 and u64, against the host's arithmetic, bit for bit.
#include <gmock/gmock.h>

#include <array>

#include "codegen/compile.hpp"
#include "support/errors.hpp"
#include "support/formats.hpp"
#include "support/targets.hpp"
#include "tile/signature.hpp"
#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

using Codes = std::vector<uint64_t>;
using TileList = std::vector<Tile>;

/// Not a whole number of vectors, nor of half ones.
constexpr int columns = 1237;
constexpr int step = 32;

double real(uint64_t code) { return std::bit_cast<double>(code); }
uint64_t code(double value) { return std::bit_cast<uint64_t>(value); }

/// Three rows, in which the first two hold every pair of the edge values.
Codes operands(const Codes& edges, const std::function<uint64_t(Random&)>& draw) {
  Random random(1);
  Codes codes(size_t{3} * columns);
  for (uint64_t& each : codes) each = random.one_in(4) ? random.pick(edges) : draw(random);
  for (size_t at = 0; at < edges.size() * edges.size(); ++at) {
    codes[at] = edges[at % edges.size()];
    codes[columns + at] = edges[at / edges.size()];
  }
  return codes;
}

Codes real_operands() {
  Codes edges{code(not_a_number)};
  for (const double edge : {0.0, 0.5, 1.0, 2.5, 0x1p-1074, 0x1p31, 0x1p52 - 0.5, 0x1p63, 0x1p64, 1.7e308, infinity})
    edges.insert(edges.end(), {code(edge), code(-edge)});
  return operands(edges, [](Random& random) {
    const auto digits = static_cast<double>(static_cast<int64_t>(random.bits()));
    return code(std::ldexp(digits, random.between(-70, 3)));
  });
}

Codes integer_operands() {
  Codes edges;
  for (const int power : {0, 31, 32, 53, 63}) {
    const uint64_t edge = uint64_t{1} << power;
    edges.insert(edges.end(), {edge - 1, edge, edge + 1, -edge, -edge - 1});
  }
  return operands(edges, [](Random& random) {
    const uint64_t bits = random.bits();
    return bits >> random.pick({0, 0, 20, 40});
  });
}

class Wide : public DeviceTest {
 protected:
  /// Each kernel is also encoded for every instruction set, whether or not this machine has it.
  Kernel compile_everywhere(const Body& body) {
    for (const int place : sampled_known_targets()) {
      const Target& target = known_targets()[place];
      if (target.back_end == BackEnd::interpreter || device().isa() != Device::cpu("none").isa()) continue;
      Signature signature;
      EXPECT_FALSE(codegen::compile(trace_kernel("test", target, body, signature), target).bytes.empty());
    }
    return compile(body);
  }

  /// Launches a kernel that takes an input, an output and then the scalars.
  Codes run(const Kernel& kernel, const Codes& given, size_t count, std::vector<Argument> scalars = {}) {
    const Buffer in(device(), 8 * given.size());
    const Buffer out(device(), 8 * (count + 1));
    Codes results(count + 1, 77);
    in.write(std::as_bytes(std::span(given)), stream());
    out.write(std::as_bytes(std::span(results)), stream());
    scalars.insert(scalars.begin(), {in, out});
    kernel.launch({}, scalars, stream());
    out.read(std::as_writable_bytes(std::span(results)), stream());
    EXPECT_EQ(results.back(), 77U) << "the kernel wrote past its output";
    results.pop_back();
    return results;
  }

  /// Compares the bits of the tiles that `compute` makes of three operands with those that `wanted` lists.
  void expect_results(DataType type, const Codes& given, const std::function<TileList(Tile, Tile, Tile)>& compute,
                      const std::function<Codes(uint64_t, uint64_t, uint64_t)>& wanted) {
    const int64_t rows = std::ssize(wanted(0, 0, 0));
    std::vector<bool> is_real(rows);
    const Kernel kernel = compile_everywhere([&] {
      const TensorView in = input("in", {type, {3, columns}});
      const TensorView out = output("out", {s64, {rows, columns}});
      loop(columns / step + 1, [&](const Index& turn) {
        const Tile all = in.load({0, turn * step}, {3, step});
        TileList results = compute(all.row(0), all.row(1), all.row(2));
        for (size_t row = 0; row < results.size(); ++row) {
          is_real.at(row) = results[row].type() == Type::f64;
          results[row] = is_real[row] ? bitcast(results[row]) : cast(results[row], s64);
        }
        out.store({0, turn * step}, concat(Along::rows, results));
      });
    });
    const Codes got = run(kernel, given, rows * columns);
    for (int column = 0; column < columns; ++column) {
      const std::array in{given[column], given[columns + column], given[2 * columns + column]};
      const Codes right = wanted(in[0], in[1], in[2]);
      for (int64_t row = 0; row < rows; ++row) {
        const uint64_t own = got[row * columns + column];
        ASSERT_TRUE(own == right[row] || (is_real[row] && std::isnan(real(own)) && std::isnan(real(right[row]))))
            << fmt::format("result {} of {:#x}, {:#x} and {:#x} is {:#x}, not {:#x}", row, in[0], in[1], in[2], own,
                           right[row]);
      }
    }
  }

  template <class Integer>
  void expect_integers(DataType type) {
    expect_results(
        type, integer_operands(),
        [](const Tile& a, const Tile& b, const Tile& c) -> TileList {
          return {a + b,
                  a - b,
                  a * b,
                  -a,
                  min(a, b),
                  max(a, b),
                  (a & b) ^ (~c | 5),
                  a << 33,
                  a >> 1,
                  a >> 63,
                  shift_right_unsigned(a, 7),
                  a >> cast(b, s32),
                  a == b,
                  a != b,
                  a < b,
                  a <= b,
                  select(a > c, b, 3),
                  cast(a, f64),
                  cast(to_float(a), f64),
                  cast(a, u32),
                  cast(a, s8),
                  saturating_cast(a, s32),
                  saturating_cast(a, u32),
                  saturating_cast(a, s64),
                  saturating_cast(a, u64)};
        },
        [&](uint64_t a, uint64_t b, uint64_t c) -> Codes {
          const auto [x, y, z] = std::array{static_cast<Integer>(a), static_cast<Integer>(b), static_cast<Integer>(c)};
          const auto bits = [](auto value) { return static_cast<uint64_t>(value); };
          const auto nearest = [x = x](DataType to) { return code_of(to == u64 ? u64 : s64, converted(to, x)); };
          return {a + b,
                  a - b,
                  a * b,
                  -a,
                  bits(std::min(x, y)),
                  bits(std::max(x, y)),
                  (a & b) ^ (~c | 5),
                  a << 33,
                  bits(x >> 1),
                  bits(x >> 63),
                  a >> 7,
                  bits(x >> (b % 64)),
                  bits(x == y),
                  bits(x != y),
                  bits(x < y),
                  bits(x <= y),
                  x > z ? b : 3,
                  code(static_cast<double>(x)),
                  code(static_cast<float>(x)),
                  a & UINT32_MAX,
                  ((a & 0xff) ^ 0x80) - 0x80,
                  nearest(s32),
                  nearest(u32),
                  nearest(s64),
                  nearest(u64)};
        });
  }
};
KILN_TEST_ON_DEVICES(Wide);

TEST_P(Wide, DoublesComputeAsTheHostDoes) {
  expect_results(
      f64, real_operands(),
      [](const Tile& a, const Tile& b, const Tile& c) -> TileList {
        return {a + b,
                a - b,
                a * b,
                a / b,
                fma(a, b, c),
                fma(a, b, 0.1),
                sqrt(a),
                round(a),
                trunc(a),
                -a,
                abs(a),
                min(a, b) + 0,  // Either zero may be chosen.
                max(a, b) + 0,
                a == b,
                a != b,
                a < b,
                a <= b,
                select(a > c, b, 0.1),
                cast(to_float(a), f64),
                cast(a, s64),
                cast(a, s32),
                saturating_cast(a, s64),
                saturating_cast(a, u64),
                saturating_cast(a, u32)};
      },
      [](uint64_t x, uint64_t y, uint64_t z) -> Codes {
        const double a = real(x);
        const double b = real(y);
        const double c = real(z);
        const auto truth = [](bool holds) { return static_cast<uint64_t>(holds); };
        const auto nearest = [](DataType to, double value) {
          return code_of(to == u64 ? u64 : s64, converted(to, value));
        };
        return {code(a + b),
                code(a - b),
                code(a * b),
                code(a / b),
                code(std::fma(a, b, c)),
                code(std::fma(a, b, 0.1)),
                code(std::sqrt(a)),
                code(std::nearbyint(a)),
                code(std::trunc(a)),
                code(-a),
                code(std::fabs(a)),
                code((a < b || std::isnan(a) ? a : b) + 0.0),
                code((a > b || std::isnan(a) ? a : b) + 0.0),
                truth(a == b),
                truth(a != b),
                truth(a < b),
                truth(a <= b),
                a > c ? y : code(0.1),
                code(static_cast<float>(a)),
                nearest(s64, std::trunc(a)),
                nearest(s32, std::trunc(a)),
                nearest(s64, a),
                nearest(u64, a),
                nearest(u32, a)};
      });
}

TEST_P(Wide, SignedIntegersComputeAsTheHostDoes) { expect_integers<int64_t>(s64); }
TEST_P(Wide, UnsignedIntegersComputeAsTheHostDoes) { expect_integers<uint64_t>(u64); }

TEST_P(Wide, ScalarsVariablesPartsAndProductsKeepEveryBit) {
  constexpr int side = 11;
  constexpr int64_t large = (int64_t{1} << 60) + 1;
  Random random(2);
  Codes given(size_t{2} * side);
  for (uint64_t& each : given) each = code(random.uniform(-1, 1) / 3.0);
  const Kernel kernel = compile_everywhere([&] {
    const Tile x = input("in", {f64, {2, side}}).load({0, 0}, {2, side});
    const TensorView out = output("out", {f64, {3, side}});
    const Tile factor = scalar_argument("factor", f64);
    Var count(scalar_argument("count", s64));
    Var total(x);
    Var before(x);
    loop(index_argument("turns"), [&](const Index& turn) {
      const Tile last = total.get();
      if_(turn % 2 == 0, [&] { total = dot(x.part(0, 3, {2, 2}), total.get()); }, [&] { total = before * factor; });
      before = last;
      count = count + 3;
    });
    out.store({0, 0}, concat(Along::rows, TileList{total.get(), broadcast(cast(count - 0x1p60, f64), {1, side})}));
  });

  Codes total = given;
  Codes before = given;
  for (int turn = 0; turn < 5; ++turn) {
    const Codes last = total;
    for (int at = 0; at < 2 * side; ++at) {
      const double first = real(given[at / side * side + 3]) * real(last[at % side]);
      const double product = std::fma(real(given[at / side * side + 4]), real(last[side + at % side]), first);
      total[at] = code(turn % 2 == 0 ? product : real(before[at]) * 0.1);
    }
    before = last;
  }
  total.resize(size_t{3} * side, code(16));
  EXPECT_EQ(run(kernel, given, total.size(), {0.1, large, 5}), total);
}

TEST_P(Wide, PrintWritesEachType) {
  const auto body = [] {
    const Tile count = scalar_argument("count", s64) + cast(iota(Along::columns, 2), s64);
    print("d", cast(count, f64) * 1e20);  // PoCL prints a double as if it were a float.
    print("s", count);
    print("u", cast(count, u64));
  };
  const Kernel kernel = compile(body);
  testing::internal::CaptureStdout();
  kernel.launch({}, {-5'000'000'000}, stream());
  stream().wait();
  EXPECT_EQ(
      testing::internal::GetCapturedStdout(),
      "d[0,0]: -5e+29 -5e+29\ns[0,0]: -5000000000 -4999999999\nu[0,0]: 18446744068709551616 18446744068709551617\n");
}

TEST(WideMisuse, ErrorsSayWhatWouldWork) {
  const auto tracing = [](const std::function<void(const Tile&)>& use) {
    return [=] { source_of("test", "opencl", [&] { use(scalar_argument("x", f64)); }); };
  };
  EXPECT_THAT(tracing([](const Tile& x) { sin(x); }),
              is_rejected_with("sin does not take f64 tiles; cast this one to f32"));
  EXPECT_THAT(tracing([](const Tile& x) { x + to_float(x); }), is_rejected_with("mixes f64 with f32"));
  EXPECT_THAT(tracing([](const Tile& x) { cast(x, s64) / 3; }), is_rejected_with("div does not take s64"));
  EXPECT_THAT(tracing([](const Tile& x) { cast(x, u64) << 64; }), is_rejected_with("between 0 and 63"));
  EXPECT_THAT(tracing([](const Tile& x) { cast(x, s64) + 0x1p64; }), is_rejected_with("not a 64-bit integer"));
}

TEST(WideSource, AsksForTheExtensionOnlyWhereItIsNeeded) {
  const auto text = [](DataType type) {
    return source_of("test", "opencl", [&] { output("out", {type, {1}}).store({0}, scalar_argument("x", type) + 1); })
        .text;
  };
  EXPECT_THAT(text(f64), testing::HasSubstr("cl_khr_fp64"));
  EXPECT_THAT(text(s64), testing::Not(testing::HasSubstr("cl_khr_fp64")));
}

}  // namespace
}  // namespace kiln::tile
