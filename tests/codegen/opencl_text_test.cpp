// How emitted OpenCL C reads. The random programs hold what it computes.
#include <gmock/gmock.h>

#include <sstream>

#include "codegen/random_program.hpp"
#include "codegen/source.hpp"
#include "kiln/tile.hpp"

namespace kiln::tile {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// The source of a kernel that stores what `body` makes of two scalar arguments, `a` and `b`.
std::string text_of(DataType type, const std::function<Tile(const Tile&, const Tile&)>& body) {
  const auto kernel = [&] {
    const Tile a = scalar_argument("a", type);
    const Tile b = scalar_argument("b", type);
    const TensorView out = output("out", {type, {1, 1}});
    out.store({0, 0}, body(a, b));
  };
  return source_of("test", "opencl", kernel).text;
}

TEST(OpenClText, NestsValuesWithOneUseAndBracketsThem) {
  EXPECT_THAT(text_of(f32, [](const Tile& a, const Tile& b) { return (a + b) * 2 - (a - b / 3); }),
              HasSubstr("(a_0 + b_0) * 2.0f - (a_0 - b_0 / 3.0f)"));
  EXPECT_THAT(text_of(s32, [](const Tile& a, const Tile& b) { return ((a + b) & 7) | 16; }),
              HasSubstr("((a_0 + b_0) & 7) | 16"));
}

TEST(OpenClText, GivesNamedAndSharedValuesTheirOwnLines) {
  const std::string text = text_of(f32, [](const Tile& a, const Tile& b) {
    const Tile twice_used = a - b;
    return named("area", a * b) + twice_used * twice_used;
  });
  EXPECT_THAT(text, AllOf(HasSubstr("const float area_0 = a_0 * b_0;"), ContainsRegex("float v[0-9]+ = a_0 - b_0;")));
}

TEST(OpenClText, CastsNoLiteral) {
  EXPECT_THAT(text_of(s32, [](const Tile& a, const Tile& b) { return select(a < -5, b, a); }),
              HasSubstr("(int)a_0 < -5 ? b_0 : a_0"));
}

TEST(OpenClText, WritesAWhileLoopOverTheUsersVariable) {
  const std::string text = text_of(f32, [](const Tile& a, const Tile& b) {
    Var x("x", a);
    while_([&] { return b < x; }, [&] { x *= 0.5; });
    return x.get();
  });
  EXPECT_THAT(text, HasSubstr("  float x_0 = a_0;\n  while (b_0 < x_0) {\n    x_0 *= 0.5f;\n  }\n"));
  EXPECT_THAT(text, HasSubstr("= as_uint(x_0);"));
}

TEST(OpenClText, FindsTheTestOfALoopThatIsKnownToStart) {
  const std::string text = text_of(f32, [](const Tile& a, const Tile& b) {
    Var x("x", a);
    IndexVar step("step", 0);
    for_([&] { return step < 10; }, [&] { step += 3; }, [&] { x *= b; });
    return x.get();
  });
  EXPECT_THAT(text, AllOf(HasSubstr("while ((long)step_0 < 10) {"), HasSubstr("step_0 += 3;")));
}

TEST(OpenClText, WritesAlternativesAsOneChain) {
  const std::string text = text_of(f32, [](const Tile& a, const Tile& b) {
    Var x("x", a);
    if_(a < 0, [&] { x = b; });
    else_if(a < 1, [&] { x = a * b; });
    else_([&] { x = a - b; });
    return x.get();
  });
  EXPECT_THAT(text, HasSubstr(R"(
  float x_0;
  if (a_0 < 0.0f) {
    x_0 = b_0;
  } else if (a_0 < 1.0f) {
    x_0 = a_0 * b_0;
  } else {
    x_0 = a_0 - b_0;
  }
)"));
}

TEST(OpenClText, UsesAConditionAsAMask) {
  const std::string text =
      text_of(f32, [](const Tile& a, const Tile& b) { return select(to_tile(index_argument("n") == 3), a, b); });
  EXPECT_THAT(text, HasSubstr("n_0 == 3 ? a_0 : b_0"));
}

TEST(OpenClText, KeepsLinesShortAndWritesFullMasksAsTrue) {
  const Target& target = target_named("opencl");
  for (const uint64_t seed : seeds(50)) {
    std::istringstream text(codegen::emit_source(random_program(seed, target), target).text);
    for (std::string line; std::getline(text, line);) {
      if (!line.starts_with(' ')) continue;
      ASSERT_LE(line.size() - line.find_first_not_of(' '), 160) << line;
      ASSERT_THAT(line, Not(HasSubstr("0xffffffffU >> lane")));
    }
  }
}

}  // namespace
}  // namespace kiln::tile
