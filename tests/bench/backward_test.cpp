// The gradients' oracles against finite differences of the forward ones, and what the backward passes promise besides
// their values.

#include "data/numbers.hpp"
#include "harness.hpp"
#include "oracle/philox.hpp"
#include "trial.hpp"

namespace kiln::bench {
namespace {

/// The operands that have a gradient, with its name.
const std::map<std::string, Slot> gradient_slots{{"src", Slot::src_gradient},     {"wei", Slot::weights_gradient},
                                                 {"bia", Slot::bias_gradient},    {"post_op0", Slot::addend_gradient},
                                                 {"query", Slot::query_gradient}, {"key", Slot::key_gradient},
                                                 {"value", Slot::value_gradient}};

/// Each case is a driver, its backward direction, and options in which all types are f64.
class FiniteDifferences : public testing::TestWithParam<std::array<std::string, 3>> {};

TEST_P(FiniteDifferences, AgreeWithTheOracleOfTheGradients) {
  const auto& [driver, direction, rest] = GetParam();
  Trial forward(fmt::format("{} dir={} {}", driver, direction == "BWD_WB" ? "FWD_B" : "FWD_D", rest), false,
                Purpose::timing);
  Trial backward(fmt::format("{} dir={} {}", driver, direction, rest), false, Purpose::timing);
  for (const Operand& operand : backward.problem().operands) {
    if (!operand.is_saved) continue;
    const bool was_written = forward.problem().find(operand.slot)->is_output();
    backward[operand.name()] = was_written ? forward.middles(operand.slot) : forward[operand.name()];
  }
  const std::vector<double>& given = backward["diff_dst"];
  const auto loss = [&] { return std::inner_product(given.begin(), given.end(), forward.middles().begin(), 0.0); };

  int compared = 0;
  for (const auto& [name, slot] : gradient_slots) {
    if (backward.problem().find(slot) == nullptr) continue;
    const std::vector<double> gradient = backward.middles(slot);
    // Post-ops are computed in f32, so the bounds of their results are too wide for a short step.
    const double step = name == "post_op0" || rest.find('R') != std::string::npos ? 0x1p-12 : 0x1p-20;
    for (size_t i = 0; i < gradient.size(); ++i, ++compared) {
      const double centre = forward[name][i];
      forward[name][i] = centre + step;
      const double above = loss();
      forward[name][i] = centre - step;
      const double slope = (above - loss()) / (2 * step);
      forward[name][i] = centre;
      EXPECT_NEAR(gradient[i], slope, std::max(8 * step * step * 1e3, 1e-6) * (1 + std::abs(slope)))
          << name << '[' << i << ']';
    }
  }
  EXPECT_GT(compared, 7);
}

std::vector<std::array<std::string, 3>> differentiable_cases() {
  std::vector<std::array<std::string, 3>> cases{
      {"conv", "BWD_D", "dt=f64:f64:f64 mb1ic3ih11oc2oh4kh3sh3ph1"},
      {"conv", "BWD_W", "dt=f64:f64:f64 g24mb1ic24oc24ih6oh3kh3sh2ph1"},
      {"conv", "BWD_WB", "dt=f64:f64:f64 g2mb2ic4oc6iw9kw3dw1pw3"},
      {"deconv", "BWD_D", "dt=f64:f64:f64 g2mb2ic4oc2ih3kh3sh2ph1"},
      {"deconv", "BWD_WB", "dt=f64:f64:f64 mb2ic2oc3id2kd2sd3dd1"},
      {"ip", "BWD_D", "dt=f64:f64:f64 mb3ic2iw3oc4"},
      {"ip", "BWD_WB", "dt=f64:f64:f64 mb3ic2iw3oc4"},
      {"prelu", "BWD_DW", "sdt=f64:f64 2x3x4:1x3x1"},
      {"shuffle", "BWD_D", "dt=f64 group=2 2x6x2"},
      {"softmax", "BWD_D", "sdt=f64 ddt=f64 2x5x2"},
      {"softmax", "BWD_D", "sdt=f64 ddt=f64 alg=logsoftmax 2x5x2"},
      {"lnorm", "BWD_DW", "dt=f64:f64 ss_dt=f64 flags=CH 3x5"},
      {"lnorm", "BWD_DW", "dt=f64:f64 ss_dt=f64 flags=CM 3x5"},
      {"lnorm", "BWD_DW", "dt=f64:f64 ss_dt=f64 flags=GCH 3x5"},
      {"gnorm", "BWD_DW", "dt=f64:f64 flags=CH g2mb2ic4ih2iw2"},
      {"bnorm", "BWD_DW", "dt=f64 flags=CH mb3ic2iw3"},
      {"bnorm", "BWD_DW", "dt=f64 flags=CHRA mb3ic2iw3"},
      {"resampling", "BWD_D", "sdt=f64 ddt=f64 mb1ic2ih3oh5iw4ow3"},
      {"resampling", "BWD_D", "sdt=f64 ddt=f64 alg=linear mb1ic2ih3oh5iw4ow3"},
      {"lrn", "BWD_D", "dt=f64 mb1ic6iw2ls3alpha2"},
      {"lrn", "BWD_D", "dt=f64 alg=within mb1ic1ih4ls3alpha2beta0.5"},
      {"sdpa", "BWD_D", "dt=f64:f64:f64:f64 mask=buffer 2x2x3x2:1x1x2x4:1x1x4x3"},
      {"sdpa", "BWD_D", "dt=f64:f64:f64:f64 mask=causal_bottom_right window=2 1x2x3x2:1x2x2x4:1x2x4x3"}};
  for (const char* algorithm : {"max", "avg_np", "avg_p"})
    cases.push_back({"pool", "BWD_D", fmt::format("dt=f64:f64 alg={} mb1ic2ih5kh3sh2ph1", algorithm)});
  for (const std::string& name : split(
           "abs clip clip_v2_dst elu elu_dst exp exp_dst gelu_erf gelu_tanh hardsigmoid hardswish linear log logistic "
           "logistic_dst mish pow relu relu_dst soft_relu sqrt sqrt_dst square swish tanh tanh_dst",
           ' '))
    cases.push_back(
        {"eltwise", "BWD_D", fmt::format("dt=f64 alg={} alpha=0.25 beta={} 32", name, name[0] == 'h' ? 0.4 : 2.5)});
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Backward, FiniteDifferences, testing::ValuesIn(differentiable_cases()));

TEST(Backward, AFaultInAnyGradientFailsTheCheck) {
  for (const char* command :
       {"--conv --dir=BWD_D ic9ih12oc3kh3", "--conv --dir=BWD_WB ic9ih12oc3kh3", "--ip --dir=BWD_W mb9ic9oc5",
        "--eltwise --dir=BWD_D --alg=tanh 40", "--softmax --dir=BWD_D 3x40", "--lnorm --dir=BWD_DW --flags=CH 3x40",
        "--gnorm --dir=BWD_D g2ic4iw9", "--pool --dir=BWD_D --alg=avg_p ic3iw9kw3", "--lrn --dir=BWD_D ic9",
        "--resampling --dir=BWD_D ic2iw3ow7", "--sdpa --dir=BWD_D 1x1x9x8:1x1x8x9:1x1x9x8"}) {
    // Each case runs twice.
    int calls = 0;
    EXPECT_THAT(run_bench(command, [&](const Tensor&, std::byte*) { ++calls; }).statuses(), ElementsAre("PASSED"))
        << command;
    for (int spoilt = 0; spoilt < calls / 2; ++spoilt) {
      int call = 0;
      const Tamper by_a_thousandth = [&](const Tensor& output, std::byte* data) {
        if (call++ != spoilt) return;
        std::vector<double> values = gather(output, data);
        double& largest = *std::ranges::max_element(values, {}, [](double x) { return std::abs(x); });
        largest = round_to(f32, largest * 1.001);
        scatter(output, values, data);
      };
      EXPECT_THAT(run_bench(command, by_a_thousandth).statuses(), ElementsAre("FAILED"))
          << command << ", output " << spoilt;
    }
  }
}

TEST(Backward, TheHardCasesAreRight) {
  for (const char* command :
       {"--conv --dir=BWD_D mb1ic9ih32oc3oh10kh5sh3ph1", "--conv --dir=BWD_W g24mb1ic24oc24ih6oh3kh3sh2ph1",
        "--gnorm --dir=BWD_DW --flags=CH g2mb2ic4ih2iw2", "--conv --dir=BWD_WB,BWD_D mb0ic3ih5oc4kh3",
        "--conv --dir=BWD_WB mb1ic3ih8oc8oh206kh3ph100",
        "--conv --dir=BWD_W --dt=f32,bf16 mb1ic8iw30011oc8kw3pw5dw4 g8mb1ic8iw30011oc8kw3pw1",
        "--softmax --dir=BWD_D --alg=logsoftmax --sdt=f16 --ddt=f16 15x3",
        "--pool --dir=BWD_D --alg=avg_np,avg_p,max --ceil-mode=true ic1iw7kw3sw3pw-1",
        "--bnorm --dir=BWD_DW --flags=CH mb0ic4iw3",
        "--sdpa --dir=BWD_D --mask=causal_bottom_right --window=0,70 1x2x330x8:1x1x8x300:1x1x300x8"}) {
    const Transcript transcript = run_bench(command);
    EXPECT_TRUE(transcript.is_right()) << transcript.out << transcript.err;
  }
}

TEST(Backward, EveryKindOfProductInstructionGivesTheWeightsGradient) {
  for (const char* target : {"amx", "avx512_bf16", "neon_bf16"}) {
    const Transcript transcript =
        run_bench(fmt::format("--target={} --conv --dir=BWD_WB --dt=bf16 --ctx-exe=3 mb2ic3ih11oc40kh7sh2ph3 "
                              "mb1ic40ih7oc17kh3ph1 mb3ic16iw9oc8kw1sw2",
                              target));
    EXPECT_TRUE(transcript.is_right()) << transcript.out << transcript.err;
  }
}

TEST(Backward, DeterministicGradientsOfWeightsAreTheSameForAnyThreads) {
  for (const std::string command :
       {"--conv --dir=BWD_WB mb4ic16ih28oc16kh3ph1", "--conv --dir=BWD_WB g32mb4ic32ih28oc32kh3ph1",
        "--ip --dir=BWD_WB mb3000ic40oc24", "--lnorm --dir=BWD_DW --flags=CH 3000x40",
        "--bnorm --dir=BWD_DW --flags=CH --tag=axb mb8ic16ih40", "--prelu --dir=BWD_DW 3000x40:1x40",
        "--sdpa --dir=BWD_D 1x4x300x16:1x2x16x600:1x2x600x16",
        "--rnn --prop=BWD_DW --alg=VANILLA_LSTM l1t6mb20sic96"}) {
    const auto gradients_on = [&](int threads) {
      std::vector<std::vector<double>> outputs;
      std::string line = command;
      line.insert(line.find(' '), fmt::format(" --ctx-exe={}", threads));
      // Mode B asks for deterministic sums, and has data whose order shows.
      run_bench("--mode=B " + line,
                [&](const Tensor& output, std::byte* data) { outputs.push_back(gather(output, data)); });
      return outputs;
    };
    const auto alone = gradients_on(1);
    ASSERT_FALSE(alone.empty()) << command;
    for (const int threads : {2, 7}) EXPECT_TRUE(gradients_on(threads) == alone) << command << " on " << threads;
  }
}

TEST(Backward, WhatItCannotTakeIsNamed) {
  EXPECT_THAT(run_bench("--conv --dir=BWD_D --dt=u8:s8:u8 ic1oc1iw5kw1").out,
              HasSubstr("UNIMPLEMENTED (convolution backward: dst_gradient is u8"));
  EXPECT_THAT(run_bench("--softmax --dir=BWD_D --attr-post-ops=relu 2x3").out, HasSubstr("has post-ops or scales"));
  EXPECT_THAT(run_bench("--ip --dir=BWD_D --dt=bf16 --attr-rounding-mode=dst:stochastic mb3ic8oc8").out,
              HasSubstr("or stochastic rounding"));
  EXPECT_THAT(run_bench("--pool --dir=BWD_D --runtime-dim-mask=1 ic3iw4kw2").out,
              HasSubstr("dimensions that are left to run time"));
  EXPECT_THAT(run_bench("--pool --dir=BWD_W ic1iw5kw1").out,
              HasSubstr("INVALID_ARGUMENTS (this primitive has no direction BWD_W"));
}

// Random123's published answers.
TEST(Dropout, TheOraclesGeneratorIsPhilox) {
  EXPECT_THAT(philox(0, 0, 0), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Dropout, ItKeepsItsShareAndNothingAtOne) {
  const std::vector<double> mask = Trial("eltwise attr-dropout=0.25:5 10000").middles(Slot::dropout_mask);
  EXPECT_NEAR(std::accumulate(mask.begin(), mask.end(), 0.0), 7500, 150);
  EXPECT_TRUE(run_bench("--eltwise --attr-dropout=1,0.25:5 10000").is_right());
}

TEST(Dropout, ItsMaskHasNoneOfTheResultsPadding) {
  for (std::string command :
       {"--ip --dtag=Ab3a mb2ic15oc1", "--reorder --dtag=Ab16a 1x40", "--reduction --dtag=aBx8b 2x5x9x4:2x5x9x1",
        "--softmax --dtag=AB4a4b 5x9", "--lnorm --tag=ab:AB4a4b 5x9", "--sdpa --dtag=ABcd2a2b 1x3x3x8:1x3x8x5:1x3x5x8",
        "--concat --dtag=ABx4a4b 3x3x5:3x4x5"})
    EXPECT_TRUE(run_bench(command.insert(command.find(' '), " --impl=all --attr-dropout=0.3:1:abx")).is_right())
        << command;
}

}  // namespace
}  // namespace kiln::bench
