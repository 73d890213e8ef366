// Devices that stand in for a chip.
#include "runtime/host.hpp"
#include "runtime/plan_state.hpp"
#include "support/errors.hpp"
#include "support/plans.hpp"
#include "tile/trace.hpp"

namespace kiln {
namespace {

using testing::HasSubstr;

const Matmul small_product{.src = {f32, {5, 7}}, .weights = {f32, {7, 9}}, .dst = {f32, {5, 9}}};

TEST(ForTarget, EveryCpuLevelPlansListsAndRunsOnAnyHost) {
  const Floats src = whole_numbers(35, 1);
  const Floats weights = whole_numbers(63, 2);
  const Arguments inputs{.src = src.data(), .weights = weights.data()};
  const Floats expected = result_of(make_plan(small_product, Device::cpu("none")), inputs);
  for (const Target& target : known_targets().first(known_targets().size() - 1)) {
    const Device device = Device::for_target(target.name);
    EXPECT_EQ(device.isa(), target.name);
    EXPECT_EQ(device.is_present(), std::ranges::count(host_targets(), target.name, &Target::name) > 0) << target.name;
    const Plan plan = make_plan(small_product, device);
    EXPECT_THAT(plan.name(), testing::EndsWith(fmt::format(":{}", target.name)));
    EXPECT_THAT(plan.listing(Listing::assembly), HasSubstr(fmt::format(" for {}: ", target.name)));
    EXPECT_EQ(result_of(plan, inputs), expected) << target.name;
  }
}

TEST(ForTarget, AnSveChipListsOnlyArmLevelsAndHasNoOtherVectorLength) {
  for (const Candidate& candidate : implementations(small_product, Device::for_target("sve256"))) {
    EXPECT_THAT(candidate.name(), testing::ContainsRegex(":(sve|neon|any)"));
    if (!candidate.name().starts_with("jit:packed:")) continue;
    EXPECT_EQ(candidate.applies(),
              candidate.name().ends_with("sve256") || candidate.name().find(":neon") != std::string::npos)
        << candidate.name();
  }
}

TEST(ForTarget, AStandInsKernelsAreNotGivenToTheRealChip) {
  const Target& own = host_targets().front();
  if (own.back_end == BackEnd::interpreter) GTEST_SKIP() << "there is no generated code";
  const Device absent = Device::for_target(own.back_end == BackEnd::x64 ? "neon" : "avx2");
  const ir::Program program = tile::trace("nothing", own, [] {});
  EXPECT_NE(cached_kernel(program, own, absent), cached_kernel(program, own, Device::cpu()));
  EXPECT_EQ(cached_kernel(program, own, absent), cached_kernel(program, own, absent));
}

TEST(ForTarget, AGpuShowsItsSourceAndRefusesToRun) {
  Floats memory(256);
  for (const auto& [name, words] :
       {std::pair("sm_90a", ".target sm_90a"), {"sm_80", ".target sm_80"}, {"opencl", "__kernel"}}) {
    const Device device = Device::for_target(name);
    EXPECT_FALSE(device.is_present());
    EXPECT_EQ(device.driver(), Device::for_target(name).driver());
    const Plan plan = make_plan(small_product, device);
    EXPECT_THAT(plan.listing(Listing::assembly), HasSubstr(words));
    EXPECT_THAT([&] { plan.run({.src = memory.data(), .weights = memory.data(), .dst = &memory[128]}); },
                is_rejected_with("only makes plans"));
    EXPECT_THAT([&] { const Buffer buffer(device, 4); },
                is_rejected_with("cannot allocate memory on Device::for_target"));
  }
}

TEST(ForTarget, AnUnknownNameIsRejectedWithTheChoices) {
  EXPECT_EQ(Device::for_target("none").isa(), "none");
  EXPECT_THAT([] { Device::for_target("sve"); }, is_rejected_with("no target named 'sve'; the targets are amx, "));
}

}  // namespace
}  // namespace kiln
