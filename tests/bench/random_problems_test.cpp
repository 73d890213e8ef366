// Every implementation that applies must agree with the oracle, whatever the mix of shape, layout, type and post-op.

#include <cmath>

#include "../support/random.hpp"
#include "harness.hpp"
#include "random_problem.hpp"

namespace kiln::bench {
namespace {

using Generator = std::string (*)(uint64_t seed, int64_t work);

/// The interpreter sits out problems with more work than this, and in the short form so does all but the best kernel.
constexpr int64_t most_interpreted = 20000;

void expect_right(const std::string& command) {
  const Transcript transcript = run_bench("--summary=no-impl+no-failures " + command);
  EXPECT_TRUE(transcript.is_right()) << "kiln-bench " << command << '\n' << transcript.out << transcript.err;
}

/// Checks `count` problems, or twenty times as many in the long form, with work spread from `least` to `most`.
/// `--gtest_random_seed=N` draws other problems.
void check_sample(Generator generator, int count, int64_t least, int64_t most) {
  for (int which = 0; which < (full_tests() ? 20 * count : count); ++which) {
    kiln::Random random((int64_t{GTEST_FLAG_GET(random_seed)} << 32) + most + which);
    const auto work = static_cast<int64_t>(std::exp(random.uniform(std::log(least), std::log(most))));
    std::string command = generator(random.bits(), work);
    const char* const large = full_tests() ? " --impl=all,jit" : " --skip-impl=simple";
    command.insert(command.find(' '), work > most_interpreted ? large : " --impl=all");
    expect_right(command);
  }
}

TEST(RandomProblems, SmallReductionsAreRight) { check_sample(random_reduction, 400, 1, 20000); }
TEST(RandomProblems, LargeReductionsAreRight) { check_sample(random_reduction, 120, 20000, 2000000); }
TEST(RandomProblems, SmallReordersAreRight) { check_sample(random_reorder, 400, 1, 20000); }
TEST(RandomProblems, LargeReordersAreRight) { check_sample(random_reorder, 60, 20000, 1000000); }
TEST(RandomProblems, SmallMatmulsAreRight) { check_sample(random_matmul, 300, 1, 100000); }
TEST(RandomProblems, LargeMatmulsAreRight) { check_sample(random_matmul, 80, 100000, 100000000); }
TEST(RandomProblems, SmallQuantizedReordersAreRight) { check_sample(random_quantized_reorder, 200, 1, 20000); }
TEST(RandomProblems, LargeQuantizedReordersAreRight) { check_sample(random_quantized_reorder, 30, 20000, 500000); }
TEST(RandomProblems, SmallQuantizedMatmulsAreRight) { check_sample(random_quantized_matmul, 200, 1, 100000); }
TEST(RandomProblems, LargeQuantizedMatmulsAreRight) { check_sample(random_quantized_matmul, 50, 100000, 50000000); }
TEST(RandomProblems, GroupedMatmulsAreRight) { check_sample(random_grouped_matmul, 50, 10, 5000000); }
TEST(RandomProblems, InnerProductsAreRight) { check_sample(random_inner_product, 80, 10, 5000000); }
TEST(RandomProblems, SmallMapsAreRight) { check_sample(random_map, 200, 1, 20000); }
TEST(RandomProblems, LargeMapsAreRight) { check_sample(random_map, 15, 20000, 400000); }
TEST(RandomProblems, SmallSoftmaxesAreRight) { check_sample(random_softmax, 70, 1, 20000); }
TEST(RandomProblems, LargeSoftmaxesAreRight) { check_sample(random_softmax, 10, 20000, 400000); }
TEST(RandomProblems, SmallNormalizationsAreRight) { check_sample(random_normalization, 90, 1, 20000); }
TEST(RandomProblems, LargeNormalizationsAreRight) { check_sample(random_normalization, 12, 20000, 400000); }
TEST(RandomProblems, SmallAttentionsAreRight) { check_sample(random_attention, 40, 10, 100000); }
TEST(RandomProblems, LargeAttentionsAreRight) { check_sample(random_attention, 15, 100000, 30000000); }
TEST(RandomProblems, SmallConvolutionsAreRight) { check_sample(random_convolution, 70, 10, 100000); }
TEST(RandomProblems, LargeConvolutionsAreRight) { check_sample(random_convolution, 20, 100000, 50000000); }
TEST(RandomProblems, SmallPoolingsAreRight) { check_sample(random_pooling, 70, 1, 20000); }
TEST(RandomProblems, LargePoolingsAreRight) { check_sample(random_pooling, 10, 20000, 400000); }
TEST(RandomProblems, SmallGradientsAreRight) { check_sample(random_backward, 150, 1, 10000); }
TEST(RandomProblems, LargeGradientsAreRight) { check_sample(random_backward, 30, 20000, 400000); }
TEST(RandomProblems, DropoutsAreRight) { check_sample(random_dropout, 40, 1, 50000); }

TEST(RandomProblems, ThoseThatOnceFailedAreRight) {
  expect_right("--sum --sdt=bf16:f32:f32 --ddt=f64 --dtag=a --attr-post-ops=abs+sqrt --scales=0.25:0.3:1 164");
  expect_right("--bnorm --impl=whole mb480ic32iw1");
  expect_right("--gnorm --dir=FWD_I --tag=axb:cBA8b8a --flags=CH g2mb0ic10iw1");
  expect_right(
      "--target=amx --matmul --runtime_dims_masks=4:6 --stag=abx --wtag=abx --dtag=abx --ctx-exe=2 1x18x72:0x72x20");
  expect_right(
      "--matmul --runtime_dims_masks=48:48 --dt=f32:s4:f32 --attr-scales=wei:36:e8m0 --attr-fpmath=bf16:true "
      "--stag=efcdab --wtag=abx --dtag=abCdef64c --bia-dt=f32 --bia_mask=50 --attr-post-ops=prelu:40,sum "
      "--global-impl=all 1x4x1x0x8x2:1x4x1x0x2x6");
}

}  // namespace
}  // namespace kiln::bench
