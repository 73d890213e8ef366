#include "tile/fold.hpp"

#include <array>
#include <cmath>
#include <numeric>

#include "support/programs.hpp"
#include "tile/view.hpp"

namespace kiln::tile {
namespace {

class Folds : public TargetTest {
 protected:
  /// Folds each row of a matrix, whose count of columns is not known to the kernel.
  static std::vector<float> fold_rows(Reducer reducer, const std::vector<float>& matrix, int rows, int64_t columns,
                                      int64_t column_stride = 1) {
    const auto program = [&] {
      const View src(parameter(0), f32, {{0, 0, parameter(2)}, {1, 0, column_stride}});
      const Block block = Block(2, 1).with(0, Range::whole(0, rows));
      const Sweep sweep = Sweep::whole(1, parameter(2), parameter(2), 2 * target().lanes);
      const Tile totals =
          fold({.reducer = reducer, .chains = 2}, block, {&sweep, 1}, [&](const Block& at) { return src.load(at); });
      const Block results = block.with_lane_axis(0);
      View(parameter(1), f32, {{0, 0, 1}}).store(results, reduce_lanes_into(reducer, totals, 0));
    };
    std::vector<float> results(rows);
    const std::array parameters{address_of(matrix.data()), address_of(results.data()), columns};
    CompiledKernel(trace("fold", GetParam(), program), GetParam()).run({.parameters = parameters.data()});
    return results;
  }
};
KILN_TEST_ON_HOST_TARGETS(Folds);

TEST_P(Folds, EachRowsTotalLandsInItsOwnLane) {
  constexpr int columns = 37;
  for (const int rows : {1, 3, 8, 19}) {
    std::vector<float> matrix(static_cast<size_t>(rows) * columns);
    std::iota(matrix.begin(), matrix.end(), 0.0F);
    std::vector<float> sums(rows);
    for (int at = 0; at < rows * columns; ++at) sums[at / columns] += matrix[at];
    EXPECT_EQ(fold_rows(Reducer::sum, matrix, rows, columns), sums);
  }
}

TEST_P(Folds, TheIdleLanesOfATailHoldTheIdentity) {
  EXPECT_EQ(fold_rows(Reducer::maximum, {-3, -2, -5}, 1, 3)[0], -2);
  EXPECT_EQ(fold_rows(Reducer::minimum, {3, 2, 5}, 1, 3)[0], 2);
  EXPECT_EQ(fold_rows(Reducer::product, {3, 2, 5}, 1, 3)[0], 30);
  EXPECT_EQ(fold_rows(Reducer::maximum, {}, 1, 0)[0], -HUGE_VALF);
}

TEST_P(Folds, ALongSumIsMadeOfShortOnes) {
  // Its last bit is lost once 2^11 of them have gone into one accumulator.
  const float term = 1 + 0x1p-13F;
  EXPECT_EQ(fold_rows(Reducer::sum, {term}, 1, 1 << 20, 0)[0], term * 0x1p20F);
}

}  // namespace
}  // namespace kiln::tile
