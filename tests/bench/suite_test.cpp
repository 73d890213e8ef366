// Many cases through generated code. CMake registers these once for each instruction set, with KILN_MAX_ISA set.

#include <unistd.h>

#include <cstdlib>
#include <numeric>

#include "harness.hpp"
#include "input/tensors.hpp"
#include "kiln/device.hpp"

namespace kiln::bench {
namespace {

class Suite : public testing::Test {
 protected:
  void SetUp() override {
    const char* wanted = std::getenv("KILN_MAX_ISA");
    const std::string_view isa = Device::cpu().isa();
    if (isa == "none" || (wanted != nullptr && isa != wanted)) GTEST_SKIP() << "this host has only " << isa;
  }

  static std::string smoke_file(const std::string& driver) {
    return fmt::format("{0}/benchdnn-inputs/{1}/test_{1}_smoke", KILN_SHARED_DIR, driver);
  }
  static bool exists(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

  static void expect_generated_passes(const Transcript& result, size_t count) {
    const std::vector<std::string> passes = result.lines_with(":PASSED ");
    EXPECT_EQ(passes.size(), count);
    EXPECT_THAT(passes, testing::Each(ContainsRegex(fmt::format("--impl=jit:[^ ]*:{} ", Device::cpu().isa()))));
    EXPECT_THAT(result.lines_with(":FAILED "), testing::IsEmpty());
  }

  /// Checks seeded random cases. Each must pass with generated code; a few may have results that prove little.
  void sweep(const std::function<std::string()>& make_command) {
    const char* full = std::getenv("KILN_TEST_FULL");
    const int count = full != nullptr && std::string_view(full) == "1" ? 5000 : 300;
    for (int i = 0; i < count; ++i) {
      // Some go through every implementation that applies, the interpreter included.
      const std::string command = (i % 4 == 0 ? "--global-impl=all " : "") + make_command();
      const Transcript result = run_bench(command);
      ASSERT_THAT(result.out, ContainsRegex("^0:(PASSED|MISTRUSTED) .*--impl=jit:")) << command << '\n' << result.err;
      ASSERT_EQ(result.exit_code, 0) << result.out;
    }
  }

  std::string pick(std::string_view words) {
    const std::vector<std::string> list = split(words, ' ');
    return list[random.below(static_cast<double>(list.size()))];
  }

  /// Sizes around the vector widths, with at most about `limit` elements.
  Dims random_dims(size_t rank, int64_t limit) {
    Dims dims(rank, 1);
    for (size_t i = 0; i < 2 * rank; ++i) {
      Dims grown = dims;
      grown[random.below(static_cast<double>(rank))] =
          parse_integer(pick("1 2 3 4 5 7 8 9 15 16 17 31 33 64 100 257 1030"));
      if (count_of(grown) <= limit) dims = grown;
    }
    return dims;
  }

  std::string random_tag(size_t rank, double blocked_chance) {
    std::string tag(rank, 'a');
    std::iota(tag.begin(), tag.end(), 'a');
    if (random.chance(0.3)) return tag;
    for (size_t i = 1; i < rank; ++i) std::swap(tag[i], tag[random.below(static_cast<double>(i + 1))]);
    for (int blocks = 0; blocks < 2 && random.chance(blocked_chance); ++blocks) {
      const size_t place = random.below(static_cast<double>(rank));
      const std::string letter = lower_case(tag.substr(place, 1));
      tag[place] = static_cast<char>(letter[0] - 'a' + 'A');
      tag += pick("2 3 4 8 16") + letter;
    }
    return tag;
  }

  std::string random_post_ops(size_t rank) {
    std::vector<std::string> chain;
    while (chain.size() < 3 && random.chance(0.5)) {
      const size_t mask = random.below(1 << rank);
      const std::string function = pick(
          "abs clip:-1:2 elu:0.5 exp gelu_erf gelu_tanh hardsigmoid:0.2:0.5 hardswish:0.25:0.5 linear:0.3:1 log "
          "logistic mish pow:2:1.5 pow:1:-2 relu relu:0.1 round soft_relu:2 sqrt square swish:1 tanh");
      const std::string binary = fmt::format("{}:{}:{}:{}", pick("add sub mul div max min ne lt le gt ge"), pick(types),
                                             mask, random.chance(0.5) ? "any" : random_tag(rank, 0));
      chain.push_back(
          pick(fmt::format("{0} {0} {1} {1} sum sum:0.5 prelu:{2} select:f32.{2}", function, binary, mask)));
    }
    return fmt::format("--ctx-exe={} --attr-post-ops={}", pick("auto 1 3"), join(chain, "+"));
  }

  static constexpr std::string_view types = "f32 f32 bf16 f16 s32 s8 u8";
  Random random{2024};
};

TEST_F(Suite, ReductionSmoke) {
  if (!exists(smoke_file("reduction"))) GTEST_SKIP() << "no ../shared";
  const Transcript result = run_bench("--reduction --batch=" + smoke_file("reduction"));
  EXPECT_THAT(result.out, HasSubstr("tests:784 passed:784 "));
  expect_generated_passes(result, 784);
}

TEST_F(Suite, ReorderSmoke) {
  if (!exists(smoke_file("reorder"))) GTEST_SKIP() << "no ../shared";
  const Transcript result = run_bench("--reorder --batch=" + smoke_file("reorder"));
  EXPECT_THAT(result.out, HasSubstr("tests:1152 passed:648 skipped:504 "));
  EXPECT_EQ(result.lines_with("SKIPPED (Invalid case)").size(), 504);
  expect_generated_passes(result, 648);
}

TEST_F(Suite, MatmulSmokeInF32) {
  if (!exists(smoke_file("matmul"))) GTEST_SKIP() << "no ../shared";
  const Transcript result = run_bench("--matmul --batch=" + smoke_file("matmul"));
  EXPECT_THAT(result.out, HasSubstr("tests:208 passed:48 skipped:0 mistrusted:0 unimplemented:160 "));
  EXPECT_THAT(result.lines_with(":UNIMPLEMENTED "), testing::Each(HasSubstr(" --dt=")));
  expect_generated_passes(result, 48);
}

TEST_F(Suite, MatmulGpuSmokeParses) {
  const std::string file = KILN_SHARED_DIR "/benchdnn-inputs/matmul/test_matmul_gpu_smoke";
  if (!exists(file)) GTEST_SKIP() << "no ../shared";
  EXPECT_THAT(run_bench("--mode=L --matmul --batch=" + file).out, HasSubstr(" listed:559\n"));
}

TEST_F(Suite, RandomReductions) {
  sweep([&] {
    const Dims src = random_dims(1 + random.below(5), random.chance(0.1) ? 300000 : 20000);
    const Dims dst = masked_dims(src, random.below(1 << src.size()));
    const std::string type = pick(types);
    const std::string algorithm = is_integer_type_name(type) || random.chance(0.7)
                                      ? pick("sum mean mul max min")
                                      : pick("norm_lp_max norm_lp_sum norm_lp_power_p_max norm_lp_power_p_sum");
    return fmt::format("--reduction --sdt={} --ddt={} --stag={} --dtag={} --alg={} --p={} --eps=0.25 {} {}:{}", type,
                       pick(types), random_tag(src.size(), 0.3),
                       random.chance(0.5) ? "any" : random_tag(src.size(), 0.3), algorithm, pick("1 2 2.5"),
                       random_post_ops(src.size()), to_string(src), to_string(dst));
  });
}

TEST_F(Suite, RandomReorders) {
  sweep([&] {
    const Dims dims = random_dims(1 + random.below(5), random.chance(0.1) ? 300000 : 20000);
    const auto mask = [&] { return random.below(1 << dims.size()); };
    const std::string type = pick(types);
    const bool plain = random.chance(0.5);
    return fmt::format(
        "--reorder --sdt={} --ddt={} --stag={} --dtag={} --attr-scales={} --attr-zero-points={} --runtime-dim-mask={} "
        "{} "
        "{}",
        type, pick(types), random_tag(dims.size(), 0.3), random_tag(dims.size(), 0.3),
        plain ? "" : pick(fmt::format(" src:common:0.3 dst:{0} src:{1}+dst:{0}", mask(), mask())),
        plain || !is_integer_type_name(type) ? "" : pick(fmt::format(" src:common:3 src:{}", mask())),
        random.chance(0.2) ? mask() : 0, plain ? "--attr-post-ops=" : random_post_ops(dims.size()), to_string(dims));
  });
}

TEST_F(Suite, RandomMatmuls) {
  sweep([&] {
    const Dims sizes = random_dims(3, 4000000);
    Dims src = random_dims(random.below(3), 12);
    Dims weights = masked_dims(src, random.below(4));
    src = masked_dims(src, random.chance(0.7) ? 3 : random.below(4));
    src.insert(src.end(), {sizes[0], sizes[1]});
    weights.insert(weights.end(), {sizes[1], sizes[2]});
    const size_t rank = src.size();
    const bool withholds_rows = random.chance(0.2);
    const auto tag = [&](bool may_be_any) { return may_be_any && random.chance(0.3) ? "any" : random_tag(rank, 0); };
    return fmt::format(
        "--matmul --stag={} --wtag={} --dtag={} --runtime_dims_masks={}:0 --bia-dt={} --bia_mask={} {} {}:{}",
        tag(!withholds_rows), tag(true), tag(!withholds_rows), withholds_rows ? 1 << (rank - 2) : 0, pick("undef f32"),
        random.below(1 << rank), random_post_ops(rank), to_string(src), to_string(weights));
  });
}

}  // namespace
}  // namespace kiln::bench
