// What every schedule of a product must satisfy, on every target, whichever this host has.
#include "ops/families/contract_schedule.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>

#include "codegen/compile.hpp"
#include "core/arithmetic.hpp"
#include "ops/families/contract.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {
namespace {

Space product_space(int64_t m, int64_t k, int64_t n, const Layout& weights) {
  Space space;
  const int rows = space.add_axis(Size::of(m, slot::dim(Role::dst, 0)), false, 'm');
  const int columns = space.add_axis(n, false, 'n');
  const int depth = space.add_axis(k, true, 'k');
  space.add_tensor(slot::src, {f32, {m, k}}, std::array{rows, depth});
  space.add_tensor(slot::weights, {f32, {k, n}, weights}, std::array{depth, columns});
  space.add_tensor(slot::dst, {f32, {m, n}}, std::array{rows, columns});
  space.simplify();
  return space;
}

/// Visits each form that applies to each size, layout of the weights, and target with a back end.
void for_each_form(std::initializer_list<std::array<int64_t, 3>> sizes,
                   const std::function<void(const Space&, ContractForm, const Target&)>& visit) {
  for (const Target& target : known_targets().first(known_targets().size() - 1)) {
    for (const auto& [m, k, n] : sizes) {
      for (const Layout& weights : {Layout(), Layout::tag("ba"), packed_weights_layout({f32, {k, n}}, f32, target)}) {
        const Space space = product_space(m, k, n, weights);
        for (const ContractForm form : {ContractForm::dot, ContractForm::direct, ContractForm::packed}) {
          SCOPED_TRACE(fmt::format("{}, form {} of {}, weights {}", target.name, static_cast<int>(form),
                                   to_string(Dims{m, k, n}), to_string(weights)));
          if (why_not_contract(space, {}, form, target).empty()) visit(space, form, target);
        }
      }
    }
  }
}

void for_each_typical_form(const std::function<void(const Space&, ContractForm, const Target&)>& visit) {
  for_each_form(
      {{8, 8, 8}, {1, 4096, 4096}, {4, 1024, 1000}, {1000, 640, 2}, {2048, 2048, 2048}, {run_time, 768, 3072}}, visit);
}

TEST(ContractSchedule, BlocksAreWholeTilesAndATileFitsTheRegisters) {
  for_each_typical_form([](const Space& space, ContractForm form, const Target& target) {
    for (const int threads : {1, 2, 7, 64}) {
      const ContractSchedule s = schedule_contract(space, {}, form, target, threads);
      EXPECT_EQ(s.row_block % s.tile_rows, 0);
      EXPECT_EQ(s.column_block % s.tile_columns, 0);
      EXPECT_EQ(s.depth_block % s.depth_step, 0);
      const int64_t width = s.lane_axis == s.depth ? s.tile_columns : ceil_div(s.tile_columns, target.lanes);
      EXPECT_LT(s.tile_rows * width, target.vector_registers);
      EXPECT_LE(s.threads, threads);
    }
  });
}

TEST(ContractSchedule, TheInnermostLoopsDoNotSpill) {
  for_each_typical_form([](const Space& space, ContractForm form, const Target& target) {
    const ContractSchedule schedule = schedule_contract(space, {}, form, target, 2);
    const ir::Program program = tile::trace("product", target, [&] {
      contract_program(space, schedule, [](const tile::Tile& sums, const tile::Block&) { return sums; });
    });
    EXPECT_EQ(codegen::compile(program, target).spills.hot, 0);
  });
}

}  // namespace
}  // namespace kiln::ops
