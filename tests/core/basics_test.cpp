// Data types, integer arithmetic, and the ways to throw.

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/data_type.hpp"
#include "support/errors.hpp"

namespace kiln {
namespace {

TEST(DataType, HasANameASizeAndAKind) {
  for (const auto& [type, name, bytes, integer] :
       {std::tuple{f32, "f32", 4, false}, std::tuple{bf16, "bf16", 2, false}, std::tuple{f16, "f16", 2, false},
        std::tuple{s32, "s32", 4, true}, std::tuple{s8, "s8", 1, true}, std::tuple{u8, "u8", 1, true}}) {
    EXPECT_EQ(name_of(type), name);
    EXPECT_EQ(data_type_named(name), type);
    EXPECT_EQ(size_of(type), bytes) << name;
    EXPECT_EQ(is_integer(type), integer) << name;
  }
}

TEST(DataType, UnknownOnesAreRefused) {
  EXPECT_FALSE(data_type_named("f3").has_value());
  EXPECT_FALSE(data_type_named("").has_value());
  EXPECT_THAT([] { size_of(DataType{200}); }, is_rejected_with("200 is not the value of any DataType"));
}

TEST(Arithmetic, RoundsWithoutOverflow) {
  EXPECT_EQ(ceil_div(0, 4), 0);
  EXPECT_EQ(ceil_div(std::numeric_limits<int64_t>::max(), 2), int64_t{1} << 62);
  EXPECT_EQ(round_up(17, 16), 32);
  EXPECT_EQ(round_down(31, 16), 16);
}

TEST(Arithmetic, AnEvenPieceIsTheSmallestThatAddsNoPiece) {
  constexpr int64_t unit = 4;
  for (int64_t total = 1; total < 100; ++total) {
    for (int64_t limit = 1; limit < 50; ++limit) {
      const int64_t pieces = ceil_div(total, std::max(unit, round_down(limit, unit)));
      int64_t smallest = unit;
      while (smallest * pieces < total) smallest += unit;
      ASSERT_EQ(even_piece(total, limit, unit), smallest) << total << " by " << limit;
    }
  }
}

TEST(Check, FormatsTheMessageAndKeepsTheKind) {
  EXPECT_THAT([] { reject("p is {}, not {:.1f}", 0.5F, 1.0); }, is_rejected_with("p is 0.5, not 1.0"));
  EXPECT_THAT([] { fail(Error::Kind::unimplemented, "no {}", "f8"); }, fails_with(Error::Kind::unimplemented, "no f8"));
}

TEST(Check, ABrokenInvariantNamesItselfAndItsFile) {
  EXPECT_NO_THROW(expect(true, "all is well"));
  const auto broken = [] { expect(false, "all is well"); };
  EXPECT_THAT(broken, fails_with(Error::Kind::internal, "all is well"));
  EXPECT_THAT(broken, fails_with(Error::Kind::internal, "at basics_test.cpp:"));
}

}  // namespace
}  // namespace kiln
