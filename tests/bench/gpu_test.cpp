// kiln-bench on every CUDA and OpenCL device. PoCL takes seconds to compile a kernel, so the samples are small.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "../support/random.hpp"
#include "data/mirror.hpp"
#include "harness.hpp"
#include "random_problem.hpp"
#include "run/engine.hpp"

namespace kiln::bench {
namespace {

using Generator = std::string (*)(uint64_t seed, int64_t work);

class GpuEngines : public testing::Test {
 protected:
  void SetUp() override {
    setenv("KILN_CACHE_DIR", "", 1);
    for (const auto& [engine, device] : named_devices()) {
      if (device.kind() == Device::Kind::cpu) continue;
      engines.push_back(engine);
      has_pocl |= device.name().starts_with("pthread") || device.name().starts_with("cpu");
    }
    if (engines.empty()) GTEST_SKIP() << "no CUDA or OpenCL device";
  }

  static int sample_size(int count) { return full_tests() ? 10 * count : count; }

  /// Every implementation that applies, or only the best, must pass.
  void check(const std::string& command) const { check(command, sampled); }
  void check(std::string command, const char* implementations) const {
    command.insert(command.find(' '), implementations);
    for (const std::string& engine : engines) {
      const std::string line = fmt::format("--engine={} --summary=no-impl+no-failures {}", engine, command);
      const Transcript transcript = run_bench(line);
      EXPECT_TRUE(transcript.is_right()) << "kiln-bench " << line << '\n' << transcript.out << transcript.err;
    }
  }

  void check_random(Generator generator, int count, int64_t most_work) const {
    for (int which = 0; which < sample_size(count); ++which) {
      kiln::Random random(most_work + which);
      const auto work = static_cast<int64_t>(std::exp(random.uniform(std::log(100), std::log(most_work))));
      check(generator(random.bits(), work));
    }
  }

  /// Samples the valid cases of one of oneDNN's smoke suites, if it is there. With a `count` of 0, takes them
  /// all.
  void check_smoke(const std::string& driver, int count, const std::string& suite = "smoke") const {
    const std::string file = fmt::format("{0}/benchdnn-inputs/{1}/test_{1}_{2}", KILN_SHARED_DIR, driver, suite);
    if (access(file.c_str(), R_OK) != 0) return;
    const std::vector<std::string> cases = run_bench(fmt::format("--mode=L --{} --batch={}", driver, file)).cases();
    ASSERT_FALSE(cases.empty());
    const auto check_if_valid = [&](const std::string& text) {
      const std::string command = fmt::format("--{} {}", driver, text);
      if (!run_bench("--mode=I " + command).lines_with("(Invalid case)").empty()) return false;
      check(command);
      return true;
    };
    if (count == 0) std::ranges::for_each(cases, check_if_valid);
    kiln::Random random(cases.size());
    for (int left = sample_size(count); left > 0;) left -= check_if_valid(random.pick(cases)) ? 1 : 0;
  }

  /// Leaves the other implementations to the long form.
  void sample_only_the_best() { sampled = full_tests() ? sampled : ""; }

  std::vector<std::string> engines;
  bool has_pocl = false;
  const char* sampled = " --impl=all";
};

/// Draws the factors' type too. The destination often has the same.
std::string random_matmul_of_any_float(uint64_t seed, int64_t work) {
  kiln::Random random(~seed);
  const std::string type = random.pick({"f32", "bf16", "f16"});
  std::string command = random_matmul(seed, work);
  const std::string f32_types =
      random.one_in(2) && command.find("f32:f32:f32") != std::string::npos ? "f32:f32:f32" : "f32:f32";
  const std::string types = join(std::vector(split(f32_types, ':').size(), type), ":");
  return command.replace(command.find("--dt=") + 5, f32_types.size(), types);
}

/// Only the CPU has Winograd's algorithm.
std::string random_direct_convolution(uint64_t seed, int64_t work) {
  std::string command = random_convolution(seed, work);
  const size_t place = command.find("wino");
  return place == std::string::npos ? command : command.replace(place, 4, "direct");
}

// Random problems are seldom dense and aligned, as those of the fastest kernels are, so each test starts with some.

TEST_F(GpuEngines, ReductionsAreRight) {
  if (has_pocl) sample_only_the_best();
  check("--reduction --sdt=bf16 300x2048:300x1 300x2048:1x2048 300x2048:1x1 8x24x28x28:1x24x1x1");
  check("--reduction --ddt=u8 --stag=ba --dtag=ab 5x20669:5x1");  // Only some lanes store, after a shuffle.
  check_random(random_reduction, has_pocl ? 3 : 7, 1000000);
  check_smoke("reduction", 3);
}

TEST_F(GpuEngines, ReordersAreRight) {
  check("--reorder --sdt=bf16 --ddt=bf16 --stag=ab --dtag=ba 256x384");
  check("--reorder --ddt=f32,bf16 --stag=abcd --dtag=acdb 2x64x28x28");
  check("--reorder --sdt=bf16 --ddt=f32 --stag=ab --dtag=ba 75x45");  // Too odd for runs.
  check("--reorder --sdt=bf16 --ddt=bf16 64x64");  // A plain copy, whose buffers need not be aligned to words.
  if (has_pocl) sample_only_the_best();
  check_random(random_reorder, has_pocl ? 4 : 8, 500000);
  check_smoke("reorder", 3);
}

TEST_F(GpuEngines, MatmulsAreRight) {
  if (has_pocl) sample_only_the_best();
  check("--matmul --dt=bf16 --stag=ab --wtag=ba --dtag=ab 1x1024:1024x200 3x301:301x21 130x101:101x203");
  check(
      "--matmul --dt=bf16 --stag=ab --wtag=ba --dtag=ab --bia-dt=bf16 --attr-post-ops=gelu_erf+add:bf16:per_tensor:ab "
      "264x448:448x520");
  check("--matmul --dt=f32,f16 --stag=ab --wtag=ab --dtag=ab 256x320:320x256");
  check("--matmul --dt=bf16:bf16:f32 --stag=ab,ba --wtag=ab --dtag=ab 72x200:200x104");
  check("--matmul --dt=f16 --stag=abc --wtag=acb --dtag=abc 3x21x72:3x72x50 150x20x64:150x64x16");
  check_random(random_matmul_of_any_float, has_pocl ? 3 : 5, 30000000);
  check_smoke("matmul", 2);
}

TEST_F(GpuEngines, QuantizedReordersAreRight) { check_random(random_quantized_reorder, 3, 500000); }

TEST_F(GpuEngines, QuantizedMatmulsAreRight) {
  check_random(random_quantized_matmul, 2, 30000000);
  check_random(random_grouped_matmul, 1, 3000000);
  check_smoke("matmul", 1, "gpu_smoke");
}

TEST_F(GpuEngines, InnerProductsAreRight) {
  check_random(random_inner_product, 1, 3000000);
  check_smoke("ip", 1);
}

TEST_F(GpuEngines, MatmulsInPartsAreRight) {
  check("--matmul --stag=ab --wtag=ab --bia-dt=f32 --attr-post-ops=add:f32:per_oc+sum 33x9001:9001x40", "");
  check("--matmul --dt=bf16 --stag=abc --wtag=acb 2x3x20000:1x20000x24", "");
}

TEST_F(GpuEngines, MapsAreRight) {
  sample_only_the_best();
  check_random(random_map, 2, 200000);
}

TEST_F(GpuEngines, SoftmaxesAreRight) {
  sample_only_the_best();
  check("--softmax --sdt=bf16 --ddt=bf16 70x128");
  check_random(random_softmax, 1, 200000);
}

TEST_F(GpuEngines, NormalizationsAreRight) {
  sample_only_the_best();
  check("--lnorm --dt=bf16 --flags=CH 70x768");
  if (!has_pocl) check("--lnorm --dt=bf16 --flags=CH 2101x9001");  // Pairs of lines share their weights.
  check_random(random_normalization, 1, 200000);
}

TEST_F(GpuEngines, AttentionsAreRight) {
  sample_only_the_best();
  check("--sdpa --dt=bf16 --ktag=abdc --mask=causal_bottom_right --key-lengths=150:77 2x4x70x64:2x2x64x150:2x2x150x64",
        "");
  check_random(random_attention, 1, 3000000);
}

TEST_F(GpuEngines, TransformerSmokeSuitesAreRight) {
  sample_only_the_best();
  for (const char* driver :
       {"binary", "bnorm", "concat", "eltwise", "gnorm", "lnorm", "prelu", "sdpa", "shuffle", "softmax", "sum"})
    check_smoke(driver, 1);
}

TEST_F(GpuEngines, ConvolutionsAreRight) {
  sample_only_the_best();
  check_random(random_direct_convolution, has_pocl ? 1 : 10, 30000000);
}

TEST_F(GpuEngines, PoolingsAreRight) {
  sample_only_the_best();
  check("--resampling --sdt=bf16 --ddt=bf16 --tag=axb mb3ic16ih3oh5");  // Its buffers need not be aligned to words.
  check_random(random_pooling, has_pocl ? 1 : 10, 200000);
}

TEST_F(GpuEngines, GradientsAreRight) {
  sampled = "";
  check_random(random_backward, has_pocl ? 3 : 40, 200000);
}

TEST_F(GpuEngines, DropoutsAreRight) {
  sampled = "";
  check_random(random_dropout, has_pocl ? 1 : 10, 200000);
}

TEST_F(GpuEngines, VisionSmokeSuitesAreRight) {
  sampled = "";
  for (const char* driver : {"conv", "deconv", "lrn", "pool", "resampling"})
    check_smoke(driver, full_tests() && !has_pocl ? 0 : 1);
}

// These are large enough to take every form of the pipeline, and too large for a GPU that is really a CPU.
TEST_F(GpuEngines, PipelinesAreRight) {
  std::erase_if(engines, [](const std::string& engine) { return !engine.starts_with("cuda"); });
  if (engines.empty()) GTEST_SKIP() << "no CUDA device";
  const std::string fused = "--bia-dt=bf16 --attr-post-ops=swish:1+mul:bf16:per_tensor:ab+sum ";
  for (const char* options : {"--stag=ab --wtag=ba --dt=bf16", "--stag=ba --wtag=ab --dt=f16:f16:f32"}) {
    check(fmt::format("--matmul {} --dtag=ab 2400x520:520x3000 1000x4104:4104x4104 8x512:512x9000", options), "");
    check(fmt::format("--matmul {} --dtag=ab {}3000x136:136x3000 1500x201:201x1303", options, fused), "");
  }
  check(
      "--matmul --dt=bf16:bf16:s8,bf16 --stag=ab --wtag=ba --dtag=ab,ba 1200x64:64x2064 1200x64:64x2061 "
      "4096x1024:1024x800",
      "");
  check("--matmul --dt=bf16 --stag=ab --wtag=ba --dtag=ab --runtime_dims_masks=1:0 " + fused +
            "1x72:72x520 16x72:72x520 17x72:72x520 257x72:72x520 5000x72:72x520",
        "");
  check("--matmul --dt=bf16 --stag=abc --wtag=abc --dtag=abc 5x700x200:5x200x600 200x64x64:200x64x72", "");
  check("--matmul --dt=bf16 --strides=:0x101x1: 4x128x75:4x75x101", "");
  for (int which = 0; which < sample_size(20); ++which) {
    kiln::Random random(which);
    const auto extent = [&] {
      return static_cast<int64_t>(std::exp(random.uniform(0, std::log(400)))) * (random.one_in(4) ? 7 : 8);
    };
    const std::array sizes{extent(), extent(), extent()};
    check(
        fmt::format("--matmul --dt={} --stag={} --wtag={} --dtag=ab {}x{}:{}x{}", random.pick({"bf16", "f16:f16:f32"}),
                    random.pick({"ab", "ba"}), random.pick({"ab", "ba"}), sizes[0], sizes[1], sizes[1], sizes[2]),
        "");
  }
}

TEST_F(GpuEngines, RecurrentLayersAreRight) {
  sample_only_the_best();
  check("--rnn --alg=VANILLA_LSTM l1t3mb2sic64");
  if (!has_pocl) check("--rnn --alg=VANILLA_LSTM,VANILLA_GRU --cfg=f32,bf16 --prop=FWD_I,BWD_DW --mb=1,64 l2t3sic128");
  if (!has_pocl || full_tests()) check_random(random_recurrent, has_pocl ? 1 : 16, 10000000);
}

TEST_F(GpuEngines, EveryModeRuns) {
  for (const std::string& engine : engines) {
    const auto run = [&](const char* options) {
      return run_bench(fmt::format("--engine={} {} --reorder --dtag=ba 512x512", engine, options));
    };
    EXPECT_THAT(run("--mode=B").statuses(), ElementsAre("PASSED")) << engine;
    EXPECT_THAT(run("--mode=R").statuses(), ElementsAre("EXECUTED")) << engine;
    EXPECT_THAT(run("--mode=I --dump=asm").out, HasSubstr(engine.starts_with("cuda") ? ".entry" : "kernel")) << engine;
    for (const char* options : {"--mode=S --jsonl=-", "--mode=F --jsonl=-"}) {
      EXPECT_THAT(run(options).out, ContainsRegex(R"("status":"PASSED".*"ms":[0-9])")) << engine << ' ' << options;
    }
  }
}

TEST_F(GpuEngines, WrongResultsAndWrittenGapsFail) {
  for (const std::string& engine : engines) {
    const auto run = [&](int64_t offset) {
      return run_bench(fmt::format("--engine={} --reorder --stag=ab --strides=:8x1 4x4", engine),
                       [offset](const Tensor&, std::byte* data) { data[offset] ^= std::byte{1}; });
    };
    EXPECT_THAT(run(0).out, HasSubstr("(errors:1 total:16)")) << engine;
    EXPECT_THAT(run(16).out, HasSubstr("FAILED (Wrote outside the destination)")) << engine;
  }
}

TEST_F(GpuEngines, AMirrorShowsWhatWasWrittenToIt) {
  for (const std::string& name : engines) {
    const Engine engine(name);
    const HostBuffer host(16);
    const Mirror mirror(engine.stream, host, std::array{host.pages()}, std::byte{0x5A}, 1);
    EXPECT_TRUE(mirror.equals_host() && mirror.has_intact_margins()) << name;

    // One element too many.
    const Tensor tensor{u8, {17}};
    const Buffer ones(engine.device, 17);
    ones.write(std::vector(17, std::byte{1}), engine.stream);
    make_plan(Reorder{tensor, tensor}, engine.device)
        .run({.src = ones.handle(), .dst = mirror.handle(), .stream = engine.stream.handle()});
    EXPECT_FALSE(mirror.equals_host()) << name;
    EXPECT_FALSE(mirror.has_intact_margins()) << name;
    mirror.fetch();
    EXPECT_EQ(std::ranges::count(host.pages(), std::byte{1}), 16) << name;
  }
}

TEST(Engines, TheListStartsWithTheCpuAndHasEveryDevice) {
  const Transcript result = run_bench("--list-devices");
  EXPECT_THAT(result.out, StartsWith("cpu:0 "));
  EXPECT_EQ(std::ranges::count(result.out, '\n'), std::ssize(Device::all()));
}

TEST(Engines, AMissingDeviceEndsTheRunUnlessCasesAreOnlyListed) {
  for (const std::string engine : {"--engine=cuda:999", "--engine=opencl:999", "--engine=gpu:999"}) {
    const Transcript result = run_bench(engine + " --reorder 4x4");
    EXPECT_THAT(result.err, StartsWith("kiln-bench: cannot use " + engine + ": "));
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(run_bench(engine + " --mode=L --reorder 4x4").statuses(), ElementsAre("LISTED"));
  }
}

TEST(Engines, ThePeerAndTheRooflineNeedTheCpu) {
  EXPECT_THAT(run_bench("--engine=gpu --vs=onednn --reorder 4x4").err, HasSubstr("--vs needs --engine=cpu"));
  EXPECT_THAT(run_bench("--roofline --engine=cuda --reorder 4x4").err, HasSubstr("--roofline needs --engine=cpu"));
}

}  // namespace
}  // namespace kiln::bench
