// What the listing shows of the quality of the code. None of these kernels runs, so any host checks every target.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "codegen/compile.hpp"
#include "kiln/tile/control.hpp"
#include "support/errors.hpp"
#include "support/listings.hpp"
#include "support/programs.hpp"

namespace kiln::codegen {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::SizeIs;
using testing::StartsWith;
using tile::Index;
using tile::parameter;
using tile::Tile;
using Lines = ListingLines;

Lines lines_of(const ir::Program& program, const Target& target) { return lines_of_listing(listing(program, target)); }
Lines only_loop(const Lines& lines) { return innermost_loops(lines).at(0); }

class X64Listing : public TargetTest {
 protected:
  static tile::TileLayout vectors(int count) {
    return tile::TileLayout().with_lanes(1, GetParam().lanes).with_registers(1, count);
  }
  static Tile load(const Index& address, DataType storage = f32) {
    return load_registers(address, vectors(1), storage);
  }
  static Lines list(const std::function<void()>& body) {
    return lines_of(tile::trace("test", GetParam(), body), GetParam());
  }

  /// A pattern for a whole vector register.
  static std::string reg(std::string_view type) {
    return fmt::format("{}mm[0-9]+\\.0:{}", GetParam().lanes == 16 ? 'z' : 'y', type);
  }
  static std::string memory(std::string_view type) { return fmt::format("\\[r[a-z0-9]+\\+[0-9]+\\]:{}", type); }

  /// The inner loop of a matrix product, with `rows` by 2 accumulators.
  static ir::Program product(int rows) {
    return tile::trace("product", GetParam(), [&] {
      const Index left = parameter(0);
      const Index right = parameter(1);
      tile::Var sums(Tile::constant(ir::Type::f32, 0).broadcast(vectors(2).with_registers(0, rows)));
      tile::loop(parameter(2), [&](const Index& step) {
        const Tile weights = load_registers(right + step * 8 * GetParam().lanes, vectors(2), f32);
        std::vector<Tile> updated;
        for (int row = 0; row < rows; ++row) {
          const auto [pointer, displacement] = split_address(left + (step * rows + row) * 4);
          const ir::Id element = tile::builder().add({.op = ir::Op::load_splat,
                                                      .type = ir::Type::f32,
                                                      .arguments = {pointer, ir::none, ir::none},
                                                      .immediate = displacement});
          updated.push_back(fma(Tile({}, {element}), weights, sums.get().slice(0, row)));
        }
        sums.set(concat(0, updated));
      });
      store_registers(parameter(3), sums.get(), f32);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(Known, X64Listing, testing::Values(target_named("avx2"), target_named("avx512")),
                         testing::PrintToStringParamName());

TEST_P(X64Listing, RegistersShowTheirOffsetAndType) {
  const Lines lines = list([] {
    const Tile x = to_float(load(parameter(0), u8));
    store_registers(parameter(1), x * x, f16);
  });
  EXPECT_THAT(lines, Contains(MatchesRegex("vpmovzxbd " + reg("s32") + ", " + memory("u8"))));
  EXPECT_THAT(lines, Contains(MatchesRegex("vcvtdq2ps " + reg("f32") + ", " + reg("s32"))));
  EXPECT_THAT(lines, Contains(MatchesRegex(fmt::format("vmulps {0}, {0}, {0}", reg("f32")))));
  EXPECT_THAT(lines, Contains(MatchesRegex("vcvtps2ph [xy]mm[0-9]+\\.0:f16, " + reg("f32") + ", 0")));
}

TEST_P(X64Listing, ALoadWithOneUseIsFoldedIntoIt) {
  const Lines lines = list([] {
    const Tile first = load(parameter(0));
    store_registers(parameter(2), first + load(parameter(1)), f32);
  });
  EXPECT_THAT(lines, Contains(MatchesRegex(fmt::format("vaddps {0}, {0}, {1}", reg("f32"), memory("f32")))));
}

TEST_P(X64Listing, ALoadWithTwoUsesReadsMemoryOnce) {
  const Lines lines = list([] {
    const Tile x = load(parameter(0));
    store_registers(parameter(1), sqrt(x) + x, f32);
  });
  EXPECT_THAT(lines, Contains(MatchesRegex(".*, " + memory("f32"))).Times(1));
  EXPECT_THAT(lines, Contains(MatchesRegex("vsqrtps " + reg("f32") + ", " + reg("f32"))));
}

TEST_P(X64Listing, ALoadIsNotFoldedPastAStore) {
  const Lines lines = list([] {
    const Tile x = load(parameter(0));
    store_registers(parameter(1), Tile::constant(ir::Type::f32, 1), f32);
    store_registers(parameter(2), sqrt(x), f32);
  });
  EXPECT_THAT(lines, Contains(MatchesRegex("vsqrtps " + reg("f32") + ", " + reg("f32"))));
}

TEST_P(X64Listing, TwelveAccumulatorsNeedNoSpillAndNoMove) {
  const ir::Program program = product(6);
  EXPECT_EQ(compile(program, GetParam()).spills.total, 0);
  const Lines loop = only_loop(lines_of(program, GetParam()));
  EXPECT_THAT(loop, Contains(StartsWith("vfmadd231ps")).Times(12));
  EXPECT_THAT(loop, Each(Not(StartsWith("move"))));
  // Besides those: two loads, six broadcasts and a step for each pointer.
  EXPECT_THAT(loop, SizeIs(12 + 2 + 6 + 2));
}

TEST_P(X64Listing, TooManyAccumulatorsAreReportedAsHotSpills) {
  const ir::Program program = product(GetParam().vector_registers / 2);
  const Spills spills = compile(program, GetParam()).spills;
  EXPECT_GT(spills.hot, 0);
  const Lines lines = lines_of(program, GetParam());
  EXPECT_THAT(lines[0], HasSubstr(fmt::format("{} spills, {} of them hot", spills.total, spills.hot)));
  EXPECT_THAT(only_loop(lines), Contains(HasSubstr("[rsp+")));
}

TEST_P(X64Listing, AnEarlyExitWaitsForStreamingStores) {
  const Lines lines = list([] {
    tile::builder().add({.op = ir::Op::store,
                         .hint = ir::Hint::distant,
                         .arguments = {parameter(0).value(), ir::none, load(parameter(1)).values()[0]}});
    tile::if_(parameter(2) == 0, [] { tile::perform(ir::Op::exit); });
  });
  const auto exit = std::ranges::find_if(lines, [](const std::string& line) { return line.starts_with("exit"); });
  ASSERT_NE(exit, lines.end());
  EXPECT_THAT(*std::prev(exit), StartsWith("sfence"));
}

TEST(InterpretedTarget, HasNoListing) {
  const Target& target = target_named("any");
  EXPECT_THAT([&] { listing(tile::trace("empty", target, [] {}), target); }, is_rejected_with("it is interpreted"));
}

}  // namespace
}  // namespace kiln::codegen
