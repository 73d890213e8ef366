// Recurrent layers against their oracle, the oracle against finite differences, and the library's errors.

#include <array>

#include "../support/errors.hpp"
#include "../support/random.hpp"
#include "harness.hpp"
#include "oracle/gradients.hpp"
#include "oracle/recurrent.hpp"
#include "random_problem.hpp"
#include "run/check.hpp"
#include "trial.hpp"

namespace kiln::bench {
namespace {

constexpr std::array recurrent_cells{"alg=VANILLA_RNN activation=RELU l2t3mb2sic3",
                                     "alg=VANILLA_RNN activation=TANH direction=sum l1t1mb2sic4slc2dhc3",
                                     "alg=VANILLA_RNN activation=LOGISTIC direction=right2left l2t3mb2sic3",
                                     "alg=VANILLA_LSTM direction=concat l2t3mb2sic3",
                                     "alg=VANILLA_LSTM with-peephole=true with-projection=true l2t3mb2sic2dhc3dic2",
                                     "alg=VANILLA_GRU direction=sum l2t3mb2sic3",
                                     "alg=LBR_GRU direction=concat l2t3mb2sic3",
                                     "alg=VANILLA_AUGRU l1t3mb2sic3slc2",
                                     "alg=LBR_AUGRU l1t3mb2sic3slc2"};

void expect_layers_right(const std::string& settings, const std::string& command) {
  const std::string line = fmt::format("{} --summary=no-impl+no-failures {}", settings, command);
  const Transcript transcript = run_bench(line);
  EXPECT_TRUE(transcript.is_right()) << "kiln-bench " << line << '\n' << transcript.out << transcript.err;
}

void check_random_layers(const std::string& settings, int count, int64_t work) {
  for (int which = 0; which < (full_tests() ? 10 * count : count); ++which)
    expect_layers_right(settings, random_recurrent(work + which, work));
}

TEST(RecurrentLayers, RandomProblemsAreRight) {
  check_random_layers("--mode=C", 32, 20000);
  check_random_layers("--mode=C", 6, 10000000);
}

TEST(RecurrentLayers, OtherChipsSchedulesAreRight) {
  int64_t work = 100000;
  for (const char* target : {"amx", "avx512", "neon_bf16", "sve256"})
    check_random_layers(fmt::format("--target={}", target), 3, work += 100);
}

TEST(RecurrentLayers, WeightsBeyondTheCachesAreRight) {
  expect_layers_right("--mode=C", "--rnn --alg=VANILLA_LSTM --prop=FWD_I --mb=1,7 --ctx-exe=1,3 l1t3sic330slc8");
  expect_layers_right("--mode=C", "--rnn --alg=VANILLA_GRU --prop=BWD_DW l1t3mb1sic400slc8");
}

TEST(RecurrentLayers, CudaPlansAreMade) {
  for (int which = 0; which < (full_tests() ? 100 : 6); ++which) {
    const std::string line = "--target=sm_90a --mode=I " + random_recurrent(which, 10000000);
    const Transcript transcript = run_bench(line);
    EXPECT_THAT(transcript.statuses(), ElementsAre("INITIALIZED")) << line << '\n' << transcript.out;
  }
}

TEST(RecurrentLayers, AnEmptyBatchLeavesGradientsOfZero) {
  expect_layers_right("--mode=C",
                      "--rnn --alg=VANILLA_LSTM --with-peephole=true --prop=FWD_I,FWD_D,BWD_DW --flags=,O l2t2mb0sic3");
}

TEST(RecurrentLayers, GradientsRepeatForAnyThreadCount) {
  for (const char* text : {"alg=VANILLA_LSTM with-peephole=true l2t8mb17sic70", "alg=LBR_AUGRU l1t40mb65sic40"}) {
    const Trial trial(fmt::format("rnn prop=BWD_DW {}", text));
    const auto run = [&](int threads) {
      const Plan plan = make_plan(std::get<Backward<Recurrent>>(trial.problem().description), Device::cpu(),
                                  {.threads = threads, .deterministic = true});
      return run_guarded(Engine("cpu"), plan, trial.inputs(), {}, Placement::at_end, {}).values;
    };
    const auto alone = run(1);
    for (const int threads : {2, 7}) EXPECT_TRUE(run(threads) == alone) << text << " on " << threads;
  }
}

double middle_of(const Bounds& x) { return std::midpoint(x.low, x.high); }

/// The loss whose gradients at the outputs are those that `backward` is given.
double loss_of(const Trial& forward, const Inputs& backward) {
  double loss = 0;
  for (const auto& [slot, outputs] : recurrent_outputs(forward.inputs())) {
    const Slot gradient = slot == Slot::dst         ? Slot::dst_gradient
                          : slot == Slot::dst_state ? Slot::dst_state_gradient
                                                    : Slot::dst_cell_gradient;
    for (size_t i = 0; i < outputs.size(); ++i) loss += middle_of(outputs[i]) * backward[gradient].values[i];
  }
  return loss;
}

TEST(RecurrentOracle, GradientsMatchFiniteDifferences) {
  constexpr double step = 1e-6;
  for (const char* text : recurrent_cells) {
    Trial forward(fmt::format("rnn {}", text));
    const Trial backward(fmt::format("rnn prop=BWD_DW flags=O {}", text));
    const Inputs inputs = backward.inputs();
    const Expected gradients = gradients_of(std::get<Backward<Recurrent>>(inputs.problem().description), inputs);
    for (const Operand& operand : inputs.problem().operands) {
      if (!operand.is_output()) continue;
      std::vector<double>& values = forward[std::string(without_prefix(operand.name(), "diff_"))];
      for (size_t i = 0; i < values.size(); i += full_tests() ? 1 : 1 + values.size() / 16) {
        const double middle = values[i];
        const auto loss_at = [&](double value) {
          values[i] = value;
          return loss_of(forward, inputs);
        };
        const double slope = (loss_at(middle + step) - loss_at(middle - step)) / (2 * step);
        values[i] = middle;
        EXPECT_NEAR(middle_of(gradients.at(operand.slot)[i]), slope, 1e-7) << text << ": " << operand.name() << i;
      }
    }
  }
}

TEST(RecurrentOracle, BoundsStayTightOverManySteps) {
  for (const char* alg : {"VANILLA_RNN", "VANILLA_LSTM", "VANILLA_GRU", "LBR_GRU"}) {
    const Trial trial(fmt::format("rnn prop=BWD_DW flags=O alg={} l2t50mb1sic16", alg));
    for (const auto& [slot, all] : expected_gradients(trial.inputs())) {
      double width = 0;
      double size = 0;
      for (const Bounds& x : all) {
        width += x.high - x.low;
        size += std::abs(middle_of(x));
      }
      EXPECT_LT(width, 5e-3 * size) << alg << ": " << Operand{slot}.name();
    }
  }
}

TEST(RecurrentOracle, OneWrongWeightFailsTheCheck) {
  for (const char* text : recurrent_cells) {
    for (const char* prop : {"FWD_I", "BWD_DW"}) {
      Trial trial(fmt::format("rnn prop={} {}", prop, text));
      const bool is_backward = trial.problem().is_backward();
      const Slot result = is_backward ? Slot::src_state_gradient : Slot::dst_state;
      const std::vector<Bounds> expected =
          is_backward ? expected_gradients(trial.inputs()).at(result) : trial.expected(result);
      const Plan plan =
          std::visit([](const auto& layers) { return make_plan(layers, Device::cpu()); }, trial.description());
      const auto errors = [&] {
        return find_errors(run_guarded(Engine("cpu"), plan, trial.inputs(), {}, Placement::at_end, {}).values[result],
                           expected);
      };
      EXPECT_THAT(errors(), testing::IsEmpty()) << prop << ' ' << text;
      trial["state_wei"].back() += 0.01;
      EXPECT_THAT(errors(), Not(testing::IsEmpty())) << prop << ' ' << text;
    }
  }
}

TEST(RecurrentDriver, SkipsInvalidCasesAndNamesWhatItLacks) {
  for (const char* text :
       {"sic4dic5", "l2sic4slc5", "t2sic4dhc5", "--alg=LBR_GRU sic4dhc5", "--with-peephole=true sic4",
        "--alg=LBR_AUGRU l2sic4", "--alg=VANILLA_AUGRU --direction=sum sic4", "--trivial-strides=false sic4"})
    EXPECT_THAT(run_bench(fmt::format("--rnn {}", text)).out, HasSubstr("SKIPPED (Invalid case)")) << text;
  EXPECT_THAT(run_bench("--rnn --cfg=u8u8u8u8 sic4").out, ContainsRegex("UNIMPLEMENTED.*take no integers"));
  EXPECT_THAT(run_bench("--rnn --skip-nonlinear=true sic4").out, ContainsRegex("UNIMPLEMENTED.*skip-nonlinear"));
  EXPECT_THAT(run_bench("--mode=L --rnn --t=2,3 dhc5sic4").cases(),
              ElementsAre("--t=2 l1t1mb2sic4slc4dhc5dic5", "--t=3 l1t1mb2sic4slc4dhc5dic5"));
}

#ifdef KILN_HAS_ONEDNN
TEST(RecurrentDriver, OnednnAgrees) {
  const Transcript transcript =
      run_bench("--vs=onednn --rnn --prop=FWD_I,BWD_DW --alg=VANILLA_LSTM,LBR_GRU --direction=concat l2t3mb2sic8");
  EXPECT_TRUE(transcript.is_right()) << transcript.out;
  EXPECT_EQ(transcript.lines_with("agrees").size(), 4);
}
#endif

Recurrent small_lstm(int64_t steps = 2) {
  return {.src = {f32, {steps, 1, 3}},
          .weights = {f32, {1, 1, 3, 4, 5}},
          .state_weights = {f32, {1, 1, 5, 4, 5}},
          .dst = {f32, {steps, 1, 5}},
          .keeps_workspace = true};
}

Backward<Recurrent> backward_of(const Recurrent& layers) { return {layers, {.dst = layers.dst, .src = layers.src}}; }

TEST(RecurrentErrors, NameWhatIsWrongWithADescription) {
  const auto planning = [](void (*change)(Recurrent&)) {
    return [change] {
      Recurrent layers = small_lstm();
      change(layers);
      make_plan(backward_of(layers), Device::cpu());
    };
  };
  EXPECT_THAT(planning([](Recurrent& r) { r.src.dims.pop_back(); }), is_rejected_with("steps x batch x inputs"));
  EXPECT_THAT(planning([](Recurrent& r) { r.cell = Recurrent::Cell::gru; }), is_rejected_with("must be 1x1x3x3x5"));
  EXPECT_THAT(planning([](Recurrent& r) { r.dst.dims[2] = 6; }), is_rejected_with("dst is 2x1x6"));
  EXPECT_THAT(planning([](Recurrent& r) { r.state_weights.dims[2] = 6; }), is_rejected_with("state_weights is"));
  EXPECT_THAT(planning([](Recurrent& r) { r.weights.dims[0] = 2; }), is_rejected_with("with several layers"));
  EXPECT_THAT(planning([](Recurrent& r) { r.src.dims[0] = 0; }), is_rejected_with("only the batch may be empty"));
  EXPECT_THAT(planning([](Recurrent& r) { r.attention = r.src; }), is_rejected_with("only for a GRU"));
  EXPECT_THAT(planning([](Recurrent& r) { r.keeps_workspace = false; }), is_rejected_with("set keeps_workspace"));
  EXPECT_THAT(planning([](Recurrent& r) { r.src.type = s8; }), fails_with(Error::Kind::unimplemented, "src is s8"));
  EXPECT_THAT(planning([](Recurrent& r) { r.src.dims[0] = run_time; }),
              fails_with(Error::Kind::unimplemented, "must be known"));
}

TEST(RecurrentErrors, NameWhatIsWrongWithAWorkspace) {
  const Plan forward = make_plan(small_lstm(), Device::cpu());
  const Plan shorter = make_plan(small_lstm(1), Device::cpu());
  const Plan backward = make_plan(backward_of(small_lstm()), Device::cpu());
  const std::vector<float> given(100, 0.25F);
  std::vector<float> written(100);
  std::vector<float> memory(forward.workspace_bytes() / sizeof(float));
  Workspace workspace{memory.data(), forward.workspace_bytes()};
  const auto running = [&](const Plan& plan, Workspace* own) {
    return [&, own] {
      plan.run({.src = given.data(),
                .weights = given.data(),
                .dst = written.data(),
                .state_weights = given.data(),
                .dst_gradient = given.data(),
                .src_gradient = written.data(),
                .workspace = own});
    };
  };
  EXPECT_THAT(running(forward, nullptr), is_rejected_with("the workspace is null"));
  EXPECT_THAT(running(backward, nullptr), is_rejected_with("the one that the forward call filled"));
  EXPECT_THAT(running(backward, &workspace), is_rejected_with("no forward call has filled"));
  running(shorter, &workspace)();
  EXPECT_THAT(running(backward, &workspace), is_rejected_with("filled for another problem"));
  running(forward, &workspace)();
  EXPECT_NO_THROW(running(backward, &workspace)());
  --workspace.bytes;
  EXPECT_THAT(running(forward, &workspace), is_rejected_with("but the plan needs"));
  EXPECT_THAT(running(backward, &workspace), is_rejected_with("but the plan needs"));
}

}  // namespace
}  // namespace kiln::bench
