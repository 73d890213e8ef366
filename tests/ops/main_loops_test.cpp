// The quality of matmul's innermost loops on AArch64. Nothing runs, so any host checks every target.
#include <set>

#include "support/listings.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

struct MainLoopCase {
  const char* target;
  DataType src, weights;
  const char* instruction;
  Accumulation accumulation = Accumulation::strict;
};

void PrintTo(const MainLoopCase& each, std::ostream* out) {
  *out << each.target << '_' << name_of(each.src) << '_' << name_of(each.weights);
}

class MainLoops : public testing::TestWithParam<MainLoopCase> {
 protected:
  static bool multiplies(const std::string& line) {
    return line.starts_with(std::string(GetParam().instruction) + ' ');
  }

  /// The loop with most multiplications.
  static ListingLines main_loop(int64_t m, int64_t k, int64_t n, const Layout& layout) {
    const MainLoopCase& own = GetParam();
    Matmul matmul{.src = {own.src, {m, k}}, .weights = {own.weights, {k, n}, layout}, .dst = {f32, {m, n}}};
    matmul.numerics.accumulation = own.accumulation;
    const Plan plan = make_plan(matmul, Device::for_target(own.target));
    return std::ranges::max(innermost_loops(lines_of_listing(plan.listing(Listing::assembly))), {},
                            [](const ListingLines& loop) { return std::ranges::count_if(loop, multiplies); });
  }
};
INSTANTIATE_TEST_SUITE_P(A64, MainLoops,
                         testing::ValuesIn(std::vector<MainLoopCase>{
                             {"neon", f32, f32, "fmla"},
                             {"neon", bf16, bf16, "fmla"},
                             {"neon", s8, s8, "mla"},
                             {"neon_fp16", f16, f16, "fmla", Accumulation::f16},
                             {"neon_dot", s8, s8, "sdot"},
                             {"neon_dot", u8, s8, "udot"},
                             {"neon_i8mm", s8, s8, "smmla"},
                             {"neon_i8mm", s8, u8, "usmmla"},
                             {"neon_bf16", bf16, bf16, "bfmmla"},
                             {"sve128", f32, f32, "fmla"},
                             {"sve128", bf16, bf16, "bfmmla"},
                             {"sve128", u8, s8, "usmmla"},
                             {"sve256", f32, f32, "fmla"},
                             {"sve256", bf16, bf16, "bfmmla"},
                             {"sve256", u8, u8, "ummla"},
                             {"sve512", f32, f32, "fmla"},
                             {"sve512", bf16, bf16, "bfmmla"},
                             {"sve512", s8, s8, "smmla"},
                         }),
                         testing::PrintToStringParamName());

TEST_P(MainLoops, HaveManyAccumulatorsAndNeitherSpillNorMove) {
  for (const ListingLines& loop :
       {main_loop(384, 768, 3072, Layout::any()), main_loop(500, 1000, 700, Layout::tag("ab")),
        main_loop(run_time, 4096, 1024, Layout::any())}) {
    std::set<std::string> accumulators;
    for (const std::string& line : loop) {
      if (multiplies(line)) accumulators.insert(line.substr(0, line.find(',')));
      // A spill is a move too.
      EXPECT_FALSE(line.starts_with("move")) << line;
    }
    EXPECT_GE(accumulators.size(), 16U);
    const char* const sums = is_integer(GetParam().src)                     ? ":s32"
                             : GetParam().accumulation == Accumulation::f16 ? ":f16"
                                                                            : ":f32";
    EXPECT_THAT(accumulators, testing::Each(testing::EndsWith(sums)));
  }
}

TEST_P(MainLoops, ReadPackedWeightsWithoutShuffles) {
  const auto is_vector_work = [](const std::string& line) {
    return !multiplies(line) && !line.starts_with("ld") &&
           line.find_first_of("vz", line.find(' ')) == line.find(' ') + 1;
  };
  // Halves are broadcast a word at a time, which no multiplication does for itself.
  const int expected = GetParam().accumulation == Accumulation::f16 ? 24 : 0;
  EXPECT_EQ(std::ranges::count_if(main_loop(384, 768, 3072, Layout::any()), is_vector_work), expected);
}

}  // namespace
}  // namespace kiln
