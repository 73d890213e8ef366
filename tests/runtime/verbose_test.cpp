#include <gmock/gmock.h>

#include <regex>

#include "support/plans.hpp"

namespace kiln {
namespace {

/// What making a plan and running it twice prints, without the implementation and the times.
std::string verbose_log(const char* level) {
  setenv("KILN_VERBOSE", level, 1);
  testing::internal::CaptureStderr();
  const Plan plan = make_plan(Matmul{.src = {f32, {run_time, 4}, Layout::strided({8, 1})},
                                     .weights = {f32, {4, 3}, Layout::any()},
                                     .bias = Tensor{f32, {1, 3}},
                                     .dst = {f32, {run_time, 3}},
                                     .post_ops = {relu(0.5)}},
                              Device::cpu());
  unsetenv("KILN_VERBOSE");
  const Floats x(1024);
  Floats y(64);
  for (const int64_t rows : {2, 5})
    plan.run({.src = x.data(), .weights = x.data(), .bias = x.data(), .dst = y.data(), .src_dims = Dims{rows, 4}});
  return std::regex_replace(testing::internal::GetCapturedStderr(), std::regex(plan.name() + "|[0-9]+\\.[0-9]{6}"),
                            "_");
}

TEST(Verbose, EachCallIsALineWithItsOwnDimensions) {
  const auto line = [](const std::string& event, const std::string& rows) {
    return "kiln_verbose,v1,primitive," + event +
           ",cpu,matmul,_,undef,src:f32::blocked:ab:8x1:f0 wei:f32:a:any:any::f0 bia:f32::blocked:ab::f0_mask2 "
           "dst:f32::blocked:ab::f0,attr-post-ops:eltwise_relu:0.5:0,runtime_dims_masks:1:0 threads:" +
           std::to_string(current_executor().threads()) + "," + rows + "x4:4x3,_\n";
  };
  EXPECT_EQ(verbose_log("0"), "");
  EXPECT_EQ(verbose_log("1"), line("exec", "2") + line("exec", "5"));
  EXPECT_EQ(verbose_log("2"), line("create", "*") + line("exec", "2") + line("exec", "5"));
}

TEST(Verbose, AnUnknownLevelIsOneWarning) {
  EXPECT_THAT(verbose_log("all"),
              testing::MatchesRegex("kiln: warning: KILN_VERBOSE is 'all', so nothing is logged; [^\n]*\n"));
  EXPECT_EQ(verbose_log("all"), "");
}

}  // namespace
}  // namespace kiln
