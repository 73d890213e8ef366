// The pipeline runs only on Hopper, where the tests of kiln-bench check its results. These hold on any host.
#include <gtest/gtest.h>

#include "codegen/source.hpp"
#include "gpus.hpp"
#include "kiln/error.hpp"
#include "ops/families/contract_pipeline.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

Space product(int64_t m, int64_t k, int64_t n, std::string_view weights_tag) {
  Space space;
  const int rows = space.add_axis(m, false, 'm');
  const int columns = space.add_axis(n, false, 'n');
  const int depth = space.add_axis(k, true, 'k');
  space.add_tensor(slot::src, {bf16, {m, k}}, std::array{rows, depth});
  space.add_tensor(slot::weights, {bf16, {k, n}, Layout::tag(weights_tag)}, std::array{depth, columns});
  space.add_tensor(slot::dst, {bf16, {m, n}}, std::array{rows, columns});
  return space;
}

ir::Program program_for(const Space& space) {
  Target target = target_named("sm_90a");
  target.buffer_alignment = wide_alignment;
  return tile::trace("pipeline", target, [&] {
    pipeline_program(space, schedule_pipeline(space, target, 1),
                     [](const tile::Tile& sums, const tile::Block&) { return sums; });
  });
}

TEST(Pipeline, DeclinesRowsThatTheCopyEngineCannotAddress) {
  EXPECT_EQ(why_not_pipeline(product(100, 64, 100, "ba"), target_named("sm_90a")), "");
  EXPECT_NE(why_not_pipeline(product(100, 64, 100, "ab"), target_named("sm_90a")), "");
  EXPECT_NE(why_not_pipeline(product(100, 63, 100, "ba"), target_named("sm_90a")), "");
  EXPECT_NE(why_not_pipeline(product(100, 64, 100, "ba"), target_named("sm_80")), "");
}

TEST(Pipeline, ATargetWithoutOneRejectsIt) {
  EXPECT_THROW(codegen::emit_source(program_for(product(64, 64, 64, "ba")), target_named("sm_80")), Error);
}

TEST(Pipeline, FitsSharedMemoryAndAssembles) {
  if (!has_ptxas()) GTEST_SKIP() << "no ptxas";
  const Target& target = target_named("sm_90a");
  for (const Space& space :
       {product(4096, 4096, 4096, "ba"), product(20, 512, 1000, "ab"), product(1000, 72, 999, "ba")}) {
    const ir::Program program = program_for(space);
    EXPECT_LE(program.thread_block.shared_bytes, target.shared_bytes);
    EXPECT_TRUE(assembles(program));
  }
}

}  // namespace
}  // namespace kiln::ops
