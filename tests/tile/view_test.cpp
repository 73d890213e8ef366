// Sweeps that load one view and store another, for each way in which a view can move a block.
#include "tile/view.hpp"

#include <array>
#include <numeric>

#include "support/guarded_pages.hpp"
#include "support/programs.hpp"
#include "tile/sweep.hpp"

namespace kiln::tile {
namespace {

using Strides = std::array<int64_t, 2>;

/// Floats that end at an unmapped page.
std::span<float> last_floats(const GuardedPages& pages, int64_t count) {
  return {std::bit_cast<float*>(pages.bytes().data() + pages.bytes().size()) - count, static_cast<size_t>(count)};
}

class Views : public TargetTest {
 protected:
  /// Copies a matrix, with the lanes along its rows. The destination's rows are padded to `padded` columns.
  static void expect_copy(int64_t rows, int64_t columns, int64_t padded, Strides from, Strides to) {
    const GuardedPages src_pages(1 << 16);
    const GuardedPages dst_pages(1 << 16);
    const std::span<float> src = last_floats(src_pages, (rows - 1) * from[0] + (columns - 1) * from[1] + 1);
    const std::span<float> dst = last_floats(dst_pages, (rows - 1) * to[0] + (padded - 1) * to[1] + 1);
    std::iota(src.begin(), src.end(), 1.0F);
    std::vector<float> expected(dst.size(), -1);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < padded; ++column) {
        expected[row * to[0] + column * to[1]] = column < columns ? src[row * from[0] + column * from[1]] : 0;
      }
    }
    for (const bool known : {true, false}) {
      const auto copy = [&] {
        const View source(parameter(0), f32, {{0, 0, from[0]}, {1, 0, from[1]}});
        const View destination(parameter(1), f32, {{0, 0, to[0]}, {1, 0, to[1]}});
        const Index height = known ? rows : parameter(2);
        const Index width = known ? columns : parameter(3);
        const std::array sweeps{Sweep::whole(0, height, height, target().lanes),
                                Sweep::whole(1, width, width + (padded - columns), 2 * target().lanes)};
        for_each_block(Block(2, 1), sweeps, [&](const Block& block) { destination.store(block, source.load(block)); });
      };
      std::ranges::fill(dst, -1);
      const std::array parameters{address_of(src.data()), address_of(dst.data()), rows, columns};
      CompiledKernel(trace("copy", GetParam(), copy), GetParam()).run({.parameters = parameters.data()});
      EXPECT_EQ(std::vector(dst.begin(), dst.end()), expected) << (known ? "known" : "run-time") << " extents";
    }
  }
};
KILN_TEST_ON_HOST_TARGETS(Views);

TEST_P(Views, ContiguousRowsStopAtTheirTails) { expect_copy(19, 45, 45, {45, 1}, {50, 1}); }
TEST_P(Views, ALoadTransposes) { expect_copy(19, 45, 45, {1, 19}, {45, 1}); }
TEST_P(Views, AStoreTransposes) { expect_copy(19, 45, 45, {45, 1}, {1, 21}); }
TEST_P(Views, StridedLanesMoveOneByOne) { expect_copy(19, 45, 45, {100, 2}, {140, 3}); }
TEST_P(Views, AStrideOfZeroRepeatsAnElement) { expect_copy(19, 45, 45, {1, 0}, {45, 1}); }

TEST_P(Views, ShortColumnsInterleave) {
  expect_copy(3, 45, 45, {1, 3}, {45, 1});
  expect_copy(3, 45, 45, {45, 1}, {1, 3});
}

TEST_P(Views, AStoreZeroesThePadding) {
  expect_copy(19, 5, 80, {5, 1}, {80, 1});
  expect_copy(19, 5, 80, {5, 1}, {1, 19});
}

/// Copies a block of 8 rows of one vector.
ir::Program block_copy(DataType from, const std::vector<Digit>& digits, DataType to, const std::vector<Digit>& others) {
  return trace("copy", target_named("avx512"), [&] {
    const Block block =
        Block(2, 1).with(0, Range::whole(parameter(2) * 8, 8)).with(1, Range::whole(parameter(3) * 16, 16));
    View(parameter(1), to, others).store(block, View(parameter(0), from, digits).load(block));
  });
}

TEST(View, AScaleThatABlockSharesIsLoadedOnce) {
  const ir::Program program =
      block_copy(f32, {{0, 32, 0}, {0, 0, 10}, {1, 64, 0}, {1, 0, 1}}, f32, {{0, 0, 640}, {1, 0, 1}});
  EXPECT_EQ(count_of(program, ir::Op::load_splat), 1);
  EXPECT_EQ(count_of(program, ir::Op::load), 0);
}

TEST(View, RowsThatFillWordsMoveWithNoShuffle) {
  for (const DataType type : {bf16, s8, f8_e4m3, u4}) {
    const int count = 32 / size_in_bits(type);
    const std::vector<Digit> plain{{0, 0, 64}, {1, 0, 1}};
    const std::vector<Digit> words{{0, count, 1}, {1, 0, count}, {0, 0, 64 * count}};
    const ir::Program packs = block_copy(f32, plain, type, words);
    const ir::Program unpacks = block_copy(type, words, f32, plain);
    EXPECT_EQ(count_of(packs, ir::Op::store), 8 / count) << name_of(type);
    EXPECT_EQ(count_of(unpacks, ir::Op::load), 8 / count) << name_of(type);
    EXPECT_EQ(count_of(packs, ir::Op::shuffle) + count_of(unpacks, ir::Op::shuffle), 0) << name_of(type);
  }
}

TEST(View, AnAxisWithBlocksHasADigitForEach) {
  trace("offsets", target_named("any"), [] {
    const View view(parameter(0), bf16, {{0, 4, 1}, {1, 0, 4}, {0, 3, 100}, {0, 0, 1000}});
    EXPECT_EQ(view.offset(0, 3 + 4 * 2 + 12 * 5).constant(), 2 * (3 + 200 + 5000));
    EXPECT_EQ(view.offset(2, 9).constant(), 0);
    EXPECT_TRUE(view.placed_at(1, 7).address().is(parameter(0) - 2 * 28));
  });
}

}  // namespace
}  // namespace kiln::tile
