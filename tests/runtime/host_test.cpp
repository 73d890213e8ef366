#include "runtime/host.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "support/errors.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

constexpr const char* variable = "KILN_MAX_ISA";

class Host : public testing::Test {
 protected:
  Host() {
    if (const char* const value = std::getenv(variable)) saved_ = value;
    unsetenv(variable);
  }
  ~Host() override { saved_ ? setenv(variable, saved_->c_str(), 1) : unsetenv(variable); }

  static void cap_at(const char* isa) { setenv(variable, isa, 1); }
  static std::string_view avx2_or_none() {
    return std::ranges::count(host_targets(), "avx2", &Target::name) > 0 ? "avx2" : "none";
  }

 private:
  std::optional<std::string> saved_;
};

TEST_F(Host, TheInterpreterIsAlwaysThereAndLast) { EXPECT_EQ(host_targets().back().back_end, BackEnd::interpreter); }

TEST_F(Host, WithNoCapOrAnEmptyOneTheBestTargetServes) {
  const std::string_view best = host_targets().size() > 1 ? host_targets().front().name : "none";
  EXPECT_EQ(Device::cpu().isa(), best);
  cap_at("");
  EXPECT_EQ(Device::cpu().isa(), best);
  cap_at("amx");
  EXPECT_EQ(Device::cpu().isa(), best);
}

TEST_F(Host, TheLowerOfTheVariableAndTheArgumentWins) {
  cap_at("avx2");
  EXPECT_EQ(Device::cpu().isa(), avx2_or_none());
  EXPECT_EQ(Device::cpu("avx512").isa(), avx2_or_none());
  EXPECT_EQ(Device::cpu("none").isa(), "none");
}

TEST_F(Host, ACapOfNoneLeavesTheInterpreter) {
  cap_at("none");
  const Plan plan = make_plan(Reduction{{f32, {3}}, {f32, {1}}}, Device::cpu());
  const Floats src{1, 2, 3};
  EXPECT_EQ(plan.name(), "simple:any");
  EXPECT_THAT(result_of(plan, {.src = src.data()}), testing::ElementsAre(6));
}

TEST_F(Host, AnUnknownInstructionSetIsRejectedWithTheChoices) {
  EXPECT_THAT([] { Device::cpu("sse"); },
              is_rejected_with(
                  "max_isa is 'sse'; it must be one of amx, avx512_bf16, avx512_vnni, avx512, avx2_vnni, avx2, none"));
  cap_at("AVX-2");
  EXPECT_THAT([] { Device::cpu(); }, is_rejected_with("KILN_MAX_ISA is 'AVX-2'"));
}

}  // namespace
}  // namespace kiln
