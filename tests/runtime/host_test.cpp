#include "runtime/host.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "runtime/processor.hpp"
#include "support/errors.hpp"
#include "support/gpus.hpp"
#include "support/plans.hpp"

namespace kiln {
namespace {

constexpr const char* variable = "KILN_MAX_ISA";
constexpr bool is_arm = host_back_end == BackEnd::a64;

std::string names_of(std::span<const Target> targets) {
  std::string names;
  for (const Target& target : targets) names += (names.empty() ? "" : " ") + std::string(target.name);
  return names;
}

class Host : public testing::Test {
 protected:
  Host() {
    if (const char* const value = std::getenv(variable)) saved_ = value;
    unsetenv(variable);
  }
  ~Host() override { saved_ ? setenv(variable, saved_->c_str(), 1) : unsetenv(variable); }

  static void cap_at(const char* isa) { setenv(variable, isa, 1); }
  static std::string_view lowest_or_none() { return host_targets().size() > 1 ? lowest_isa() : "none"; }

  static constexpr const char* highest = is_arm ? "sve512" : "amx";
  static constexpr const char* foreign = is_arm ? "avx512" : "sve256";

 private:
  std::optional<std::string> saved_;
};

TEST_F(Host, HasOnlyItsOwnArchitecturesTargetsAndTheInterpreterLast) {
  EXPECT_EQ(host_targets().back().back_end, BackEnd::interpreter);
  EXPECT_THAT(host_targets().first(host_targets().size() - 1),
              testing::Each(testing::Field(&Target::back_end, host_back_end)));
}

TEST_F(Host, WithNoCapOrAnEmptyOneTheBestTargetServes) {
  const std::string_view best = host_targets().size() > 1 ? host_targets().front().name : "none";
  EXPECT_EQ(Device::cpu().isa(), best);
  cap_at("");
  EXPECT_EQ(Device::cpu().isa(), best);
  cap_at(highest);
  EXPECT_EQ(Device::cpu().isa(), best);
}

TEST_F(Host, TheLowerOfTheVariableAndTheArgumentWins) {
  cap_at(lowest_isa());
  EXPECT_EQ(Device::cpu().isa(), lowest_or_none());
  EXPECT_EQ(Device::cpu(highest).isa(), lowest_or_none());
  EXPECT_EQ(Device::cpu("none").isa(), "none");
}

TEST_F(Host, ACapOfNoneLeavesTheInterpreter) {
  cap_at("none");
  const Plan plan = make_plan(Reduction{{f32, {3}}, {f32, {1}}}, Device::cpu());
  const Floats src{1, 2, 3};
  EXPECT_EQ(plan.name(), "simple:any");
  EXPECT_THAT(result_of(plan, {.src = src.data()}), testing::ElementsAre(6));
}

TEST_F(Host, AnUnknownOrForeignInstructionSetIsRejectedWithTheChoices) {
  const std::string choices = is_arm ? "sve512, sve256, sve128, neon_bf16, neon_i8mm, neon_dot, neon_fp16, neon, none"
                                     : "amx, avx512_bf16, avx512_vnni, avx512, avx2_vnni, avx2, none";
  EXPECT_THAT([] { Device::cpu("sse"); }, is_rejected_with("max_isa is 'sse'; it must be one of " + choices));
  EXPECT_THAT([] { Device::cpu(foreign); }, is_rejected_with("of another architecture; it must be one of " + choices));
  cap_at("AVX-2");
  EXPECT_THAT([] { Device::cpu(); }, is_rejected_with("KILN_MAX_ISA is 'AVX-2'"));
}

TEST_F(Host, EachArchitectureHasItsOwnLadder) {
  EXPECT_EQ(names_of(ladder_of("avx2")), "amx avx512_bf16 avx512_vnni avx512 avx2_vnni avx2 any");
  EXPECT_EQ(names_of(ladder_of("neon")), "sve512 sve256 sve128 neon_bf16 neon_i8mm neon_dot neon_fp16 neon any");
  EXPECT_EQ(ladder_of("none").front().name, highest);
}

TEST_F(Host, AnArmLevelNeedsTheFeaturesOfThoseBelow) {
  EXPECT_EQ(names_of(arm_targets({})), "neon");
  EXPECT_EQ(names_of(arm_targets({.dot = true, .i8mm = true, .bf16 = true})), "neon");
  EXPECT_EQ(names_of(arm_targets({.fp16 = true, .dot = true, .bf16 = true})), "neon_dot neon_fp16 neon");
  EXPECT_EQ(names_of(arm_targets({.fp16 = true, .dot = true, .i8mm = true})), "neon_i8mm neon_dot neon_fp16 neon");
}

TEST_F(Host, OnlyTheChipsOwnVectorLengthServes) {
  ArmFeatures features{true, true, true, true, 256, true, true};
  const std::vector<Target> targets = arm_targets(features);
  EXPECT_EQ(names_of(targets), "sve256 neon_bf16 neon_i8mm neon_dot neon_fp16 neon");
  EXPECT_EQ(targets[0].dots.size(), target_named("sve256").dots.size());
  EXPECT_TRUE(targets[0].stores_bf16);
  features.sve_bits = 1024;
  EXPECT_EQ(arm_targets(features)[0].name, "neon_bf16");
}

TEST_F(Host, SveWithoutItsExtensionsKeepsOnlyThePlainDots) {
  const std::vector<Target> targets = arm_targets({.fp16 = true, .sve_bits = 512});
  EXPECT_EQ(names_of(targets), "sve512 neon_fp16 neon");
  EXPECT_FALSE(targets[0].stores_bf16);
  EXPECT_EQ(std::ranges::count(targets[0].dots, s8, &DotInstruction::a), 1);
  for (const DotInstruction& dot : targets[0].dots) EXPECT_TRUE(dot.side == 1 && dot.a == dot.b && dot.a != bf16);
  EXPECT_EQ(names_of(arm_targets({.fp16 = true, .sve_bits = 128})), "neon_fp16 neon");
}

}  // namespace
}  // namespace kiln
