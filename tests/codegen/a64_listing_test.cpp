// The instructions that AArch64's back end should choose. None of these kernels runs.
#include <gmock/gmock.h>

#include "codegen/compile.hpp"
#include "kiln/tile/control.hpp"
#include "support/listings.hpp"
#include "support/programs.hpp"
#include "tile/block.hpp"

namespace kiln::tile {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::MatchesRegex;
using testing::StartsWith;

ListingLines listed(std::string_view name, const std::function<void()>& body) {
  return lines_of_listing(codegen::listing(trace("test", target_named(name), body), target_named(name)));
}

TileLayout some_vectors(int count) { return TileLayout().with_lanes(1, target().lanes).with_registers(1, count); }

TEST(A64Listing, ALoopMovesPairsAndStepsItsPointersWithThem) {
  const ListingLines lines = listed("neon", [] {
    loop(parameter(2), [&](const Index& turn) {
      const Tile x = load_registers(parameter(0) + 32 * turn, some_vectors(2), f32);
      store_registers(parameter(1) + 32 * turn, x * x, f32);
    });
  });
  EXPECT_THAT(
      innermost_loops(lines),
      ElementsAre(ElementsAre(MatchesRegex(R"(ldp v.\.0:f32, v.\.0:f32, \[x.\]:f32 then \+32)"), StartsWith("fmul"),
                              StartsWith("fmul"), MatchesRegex(R"(stp .*\[x.\]:f32 then \+32)"))));
}

TEST(A64Listing, NoAccessMovesPastOneThatMayOverlapIt) {
  const ListingLines lines = listed("neon", [] {
    const Tile first = load_registers(parameter(0), some_vectors(1), f32);
    store_registers(parameter(1), first, f32);
    const Tile second = load_registers(parameter(0) + 16, some_vectors(1), f32);
    store_registers(parameter(1) + 16, first + second, f32);
  });
  EXPECT_THAT(lines, Contains(MatchesRegex("(ldr|str) v.*")).Times(4));
}

TEST(A64Listing, AnElementThatIsOnlyAFactorIsNotBroadcast) {
  const auto body = [] {
    const Tile factor({}, {access({.op = ir::Op::load_splat, .type = Type::f32}, parameter(0))});
    const Tile x = load_registers(parameter(1), some_vectors(1), f32);
    store_registers(parameter(2), fma(factor, x, sqrt(x)), f32);
  };
  EXPECT_THAT(listed("neon", body), Contains(MatchesRegex(R"(fmla .*\.0:f32\{broadcast\})")));
  EXPECT_THAT(listed("neon", body), Contains(StartsWith("dup")).Times(0));
  EXPECT_THAT(listed("sve256", body), Contains(MatchesRegex(R"(ld1rw z.\.0:f32, .*)")));
}

TEST(A64Listing, ATailIsOnePredicatedAccessWithSveAndGuardedLanesWithout) {
  const auto body = [] {
    const ir::Id lanes = first_lanes(parameter(2));
    const ir::Id x =
        access({.op = ir::Op::load, .type = Type::f32, .arguments = {ir::none, lanes, ir::none}}, parameter(0));
    access({.op = ir::Op::store, .arguments = {ir::none, lanes, x}}, parameter(1));
  };
  for (const char* const target : {"sve128", "sve512"}) {
    EXPECT_THAT(listed(target, body), Contains(MatchesRegex(R"(ld1w .* \{p0\})")));
    EXPECT_THAT(listed(target, body), Contains(MatchesRegex(R"(st1w .* \{p0\})")));
  }
  EXPECT_THAT(listed("neon", body), Contains(MatchesRegex("st1 .* if bit [0-9]+ of x.*")).Times(4));
}

}  // namespace
}  // namespace kiln::tile
