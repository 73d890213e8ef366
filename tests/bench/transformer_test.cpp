// The drivers and oracles of the element-wise primitives, softmax, the norms and attention. The oracles must give
// known values, and their bounds must exclude what a faulty kernel gives on the data that the drivers make up.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "harness.hpp"
#include "run/check.hpp"
#include "trial.hpp"

namespace kiln::bench {
namespace {

using testing::Each;
using testing::IsEmpty;

using Values = std::vector<double>;

/// Whether the bounds of `right` exclude a number among the results of `wrong`.
bool catches(const Trial& right, const Trial& wrong) {
  const std::vector<Bounds> bounds = right.expected();
  const Values values = wrong.middles();
  return std::ranges::any_of(find_errors(values, bounds),
                             [&](int64_t i) { return !std::isnan(values[i]) && !bounds[i].nan; });
}

TEST(Maps, BroadcastScaleAndSelect) {
  Trial trial("binary alg=sub attr-scales=src:common:2+src1:common:10 2x1:1x3");
  trial["src"] = {1, 2};
  trial["src1"] = {1, 2, 3};
  expect_values(trial, {-8, -18, -28, -6, -16, -26});

  Trial select("binary alg=select 3:1");
  select["src"] = {1, 2, 3};
  select["src1"] = {9};
  select["condition"] = {-1, 0, 5};
  expect_values(select, {1, 9, 3});
}

TEST(Maps, SumJoinAndShuffle) {
  Trial sum("sum scales=2:-1 2");
  sum["src0"] = {1, 2};
  sum["src1"] = {10, 20};
  expect_values(sum, {-8, -16});

  Trial concat("concat attr-scales=msrc1:common:10 2x1:2x2");
  concat["src0"] = {1, 2};
  concat["src1"] = {3, 4, 5, 6};
  expect_values(concat, {1, 30, 40, 2, 50, 60});

  Trial shuffle("shuffle group=3 axis=0 6");
  shuffle["src"] = {0, 1, 2, 3, 4, 5};
  expect_values(shuffle, {0, 3, 1, 4, 2, 5});
}

TEST(Maps, InF64AreHeldToF64) {
  for (const char* text :
       {"eltwise dt=f64 alg=tanh 100", "binary sdt=f64:f64 ddt=f64 alg=div 100:100", "softmax sdt=f64 ddt=f64 2x50",
        "lnorm dt=f64:f64 2x50", "sdpa dt=f64:f64:f64:f64 1x1x3x8:1x1x8x9:1x1x9x8"}) {
    const Trial trial(text);
    Values values = trial.middles();
    for (double& value : values) value = static_cast<float>(value);
    EXPECT_GT(find_errors(values, trial.expected()).size(), values.size() / 3) << text;
  }
}

TEST(Softmaxes, TakeTheirAxisAndTheirLimits) {
  Trial trial("softmax axis=0 2x3");
  trial["src"] = {0, -1e30, -HUGE_VAL, std::log(3), -1e30, 7};
  expect_values(trial, {0.25, 0.5, 0, 0.75, 0.5, 1});

  Trial logarithm("softmax alg=logsoftmax 1x2");
  logarithm["src"] = {-1e30, -1e30};
  expect_values(logarithm, {-std::log(2), -std::log(2)});

  for (const std::string algorithm : {"softmax", "softmax_inf_as_zero"}) {
    Trial hidden("softmax alg=" + algorithm + " 1x2");
    hidden["src"] = {-HUGE_VAL, -HUGE_VAL};
    EXPECT_EQ(hidden.expected()[0].nan, algorithm == "softmax");
    EXPECT_EQ(hidden.expected()[0].contains(0), algorithm != "softmax");
  }
}

TEST(Softmaxes, ShowAnElementMissingFromTheTotal) {
  for (const char* text : {"softmax 1x7", "softmax 1x100000", "softmax sdt=bf16 ddt=bf16 1x100000",
                           "softmax sdt=f16 ddt=f16 alg=logsoftmax 1x5000"}) {
    for (const bool at_end : {false, true}) {
      const Trial right(text);
      Trial wrong(text);
      (at_end ? wrong["src"].back() : wrong["src"].front()) = -HUGE_VAL;
      EXPECT_FALSE(right.expected()[3].contains(wrong.middles()[3])) << text;
    }
  }
}

TEST(Norms, TakeTheirSetsAndParameters) {
  Trial layer("lnorm flags=CH 1x2");
  layer["src"] = {1, 1.5};  // The variance and epsilon are each 1/16.
  layer["wei"] = {2, 4};
  layer["bia"] = {0, 10};
  expect_values(layer, {-std::sqrt(2), 10 + std::sqrt(8)});

  for (const auto& [text, means] : {std::pair{"gnorm g2mb2ic2iw2", Values{1.5, 3.5, 5.5, 7.5}},
                                    {"gnorm g1mb2ic2iw2", {2.5, 6.5}},
                                    {"bnorm mb2ic2iw2", {3.5, 5.5}}}) {
    Trial trial(text);
    trial["src"] = {1, 2, 3, 4, 5, 6, 7, 8};
    expect_values(trial, means, Slot::mean);
  }

  Trial rms("lnorm flags=M 1x2");
  rms["src"] = {3, 5};
  expect_values(rms, {17}, Slot::variance);

  Trial given("bnorm flags=GA mb2ic1eps0");
  given["src"] = {7, -7};
  given["mean"] = {1};
  given["variance"] = {4};
  given["post_op0"] = {1, 1};
  expect_values(given, {4, 0});
}

/// A layer norm of rows of `length` in f32, whose sums leave out the last `dropped` elements.
Values layer_norm(const Values& src, size_t length, bool in_one_pass, size_t dropped) {
  Values results;
  for (size_t first = 0; first < src.size(); first += length) {
    const std::span row = std::span(src).subspan(first, length);
    const auto average = [&](auto term) {
      double total = 0;
      for (const double x : row.first(length - dropped)) total += term(static_cast<float>(x));
      return static_cast<float>(total / static_cast<double>(length));
    };
    const float mean = average([](float x) { return x; });
    const float variance = in_one_pass ? average([](float x) { return x * x; }) - mean * mean
                                       : average([&](float x) { return (x - mean) * (x - mean); });
    for (const double x : row) results.push_back((static_cast<float>(x) - mean) * (1 / std::sqrt(variance + 0.0625F)));
  }
  return results;
}

TEST(Norms, ShowAOnePassVarianceAndADroppedElement) {
  for (const size_t length : {5, 768, 10000}) {
    Trial trial("lnorm 8x" + std::to_string(length));
    const std::vector<Bounds> bounds = trial.expected();
    EXPECT_THAT(find_errors(layer_norm(trial["src"], length, false, 0), bounds), IsEmpty()) << length;
    EXPECT_THAT(find_errors(layer_norm(trial["src"], length, true, 0), bounds), Not(IsEmpty())) << length;
    EXPECT_THAT(find_errors(layer_norm(trial["src"], length, false, 1), bounds), Not(IsEmpty())) << length;
  }
}

TEST(Attentions, SeeTheKeysThatTheirMasksLeave) {
  const auto averages = [](const std::string& options) {
    Trial trial("sdpa " + options + " 1x1x3x1:1x1x1x4:1x1x4x1");
    trial["query"] = {0, 0, 0};
    trial["key"] = {1, 1, 1, 1};
    trial["value"] = {0, 6, 12, 18};
    return trial;
  };
  expect_values(averages("mask=none"), {9, 9, 9});
  expect_values(averages("mask=causal_top_left"), {0, 3, 6});
  expect_values(averages("mask=causal_bottom_right"), {3, 6, 9});
  expect_values(averages("mask=causal_bottom_right window=2"), {3, 9, 15});
  expect_values(averages("mask=causal_bottom_right key-lengths=2"), {0, 0, 3});

  Trial added = averages("mask=buffer_1d");
  added["mask"] = {-HUGE_VAL, std::log(2), 0, -HUGE_VAL};
  expect_values(added, {8, 8, 8});
}

TEST(Attentions, ScaleTheScoresShareHeadsAndFollowPages) {
  Trial trial("sdpa page-size=1 1x4x1x4:1x2x4x2:1x2x2x1");
  trial["block_table"] = {2, 0};
  trial["query"] = Values(16, std::log(3) / 2);
  trial["key"] = Values(24, 0);
  std::fill_n(trial["key"].begin(), 8, 1);
  trial["value"] = {4, 40, NAN, NAN, 0, 0};
  expect_values(trial, {3, 3, 30, 30});
}

TEST(Attentions, ShowAMaskThatIsOffByOne) {
  for (const char* types : {"dt=f32:f32:f32:f32", "dt=bf16:bf16:bf16:bf16"}) {
    for (const char* sizes : {"1x1x1x32:1x1x32x3000:1x1x3000x32", "1x1x70x16:1x1x16x200:1x1x200x16"}) {
      const std::string text =
          fmt::format("sdpa {} mask=causal_bottom_right window=150 key-lengths=9999 {}", types, sizes);
      const Trial right(text);
      EXPECT_FALSE(catches(right, right));
      for (const int64_t window : {149, 151}) {
        Trial wrong(text);
        std::get<Attention>(wrong.description()).window = window;
        EXPECT_TRUE(catches(right, wrong)) << text << " as " << window;
      }
      Trial shorter(text);
      shorter["key_lengths"] = {static_cast<double>(std::get<Attention>(shorter.description()).key.dims[2] - 1)};
      std::get<Attention>(shorter.description()).window = 149;
      EXPECT_TRUE(catches(right, shorter)) << text;
    }
  }
}

TEST(Attentions, HaveShuffledPagesAndNaNBeyondTheLengths) {
  Trial trial("sdpa key-lengths=5:18 page-size=4 2x1x1x2:2x1x2x20:2x1x20x2");
  EXPECT_FALSE(std::ranges::is_sorted(std::span(trial["block_table"]).last(5)));
  for (const char* name : {"key", "value"})
    EXPECT_EQ(std::ranges::count_if(trial[name], [](double x) { return !std::isnan(x); }), (5 + 18) * 2) << name;
  EXPECT_TRUE(std::ranges::none_of(trial.expected(), &Bounds::nan));
  EXPECT_EQ(trial.problem().operations, 2 * (5 + 18) * (2 + 2));
}

TEST(Attentions, TakeTheKeysTransposed) {
  const auto key_of = [](const std::string& option) {
    return Trial("sdpa " + option + " 1x1x1x3:1x1x3x5:1x1x5x3").problem().find(Slot::key)->tensor;
  };
  EXPECT_EQ(key_of("ktag=abx"), (Tensor{f32, {1, 1, 5, 3}, Layout::tag("abdc")}));
  EXPECT_EQ(key_of("ktag=abDc2d").layout, Layout::tag("abCd2c"));
  EXPECT_EQ(key_of("strides=:0x0x1x4::").layout, Layout::strided({0, 0, 4, 1}));
}

TEST(Drivers, SkipWhatBenchdnnCallsInvalid) {
  for (const char* command :
       {"--eltwise --alg=clip --alpha=1 --beta=0 4", "--eltwise --alg=relu_dst --alpha=-1 4",
        "--eltwise --alg=round --dt=f16 4", "--binary --inplace=true 1x4:4x4", "--binary --attr-post-ops=sum 1x4:4x4",
        "--softmax --inplace=true --ddt=f16 4x4", "--softmax --inplace=true --dtag=ab 4x4", "--sum --inplace=true 4",
        "--sdpa 4x8:8x4:4x8", "--sdpa 1x1x4x8:1x1x7x4:1x1x4x8"}) {
    EXPECT_THAT(run_bench(command).out, StartsWith("0:SKIPPED (Invalid case)")) << command;
  }
}

TEST(Drivers, PassBadProblemsOnForTheLibraryToName) {
  for (const auto& [command, word] : {std::pair{"--softmax --axis=2 4x4", "axis"},
                                      {"--concat --axis=-3 4x4:4x4", "axis"},
                                      {"--shuffle --group=0 4x4", "group"},
                                      {"--binary 4x3:4x2", "4x2"},
                                      {"--prelu 4x3:2x3", "2x3"},
                                      {"--gnorm g3mb1ic4iw2", "group"},
                                      {"--gnorm g0mb1ic4iw2", "group"},
                                      {"--sdpa 1x3x2x4:1x2x4x2:1x2x2x4", "heads"},
                                      {"--sdpa --window=2 1x1x2x4:1x1x4x2:1x1x2x4", "window"},
                                      {"--lnorm --flags=C --attr-scales=wei:common:2 4x4", "wei"}}) {
    EXPECT_THAT(run_bench(command).out,
                ContainsRegex(std::string("^0:INVALID_ARGUMENTS [^_]*(_[^_]+)*") + word + ".* __REPRO"))
        << command;
  }
  EXPECT_THAT(run_bench("--gnorm mb2ic4").err, HasSubstr("a problem has the form gN"));
  EXPECT_THAT(run_bench("--lnorm --flags=R 4x4").err, HasSubstr("flags other than GCHM"));
}

TEST(Drivers, CheckTheStatisticsThatTrainingWrites) {
  const Tamper spoil = [](const Tensor& output, std::byte* data) { data[2] ^= std::byte{output.rank() == 1}; };
  EXPECT_THAT(run_bench("--lnorm 3x20", spoil).out, HasSubstr("mean[0] is"));
  EXPECT_THAT(run_bench("--lnorm --flags=M 3x20", spoil).out, HasSubstr("variance[0] is"));
  EXPECT_THAT(run_bench("--lnorm --dir=FWD_I 3x20", spoil).statuses(), ElementsAre("PASSED"));
}

TEST(Drivers, InPlaceCallsReadTheDestinationUntilItIsRestored) {
  const Trial trial("eltwise alg=square inplace=true 2");
  const Problem& problem = trial.problem();
  std::array<float, 2> src = {2, 3};
  std::array<float, 2> dst = {5, 7};
  const std::vector<BufferSet> sets = {
      {std::as_writable_bytes(std::span(src)).data(), std::as_writable_bytes(std::span(dst)).data()}};
  bind_calls(Device::cpu(), make_plan(std::get<UnaryOp>(problem.description), Device::cpu()), problem, sets, nullptr,
             nullptr)(0, 1);
  EXPECT_THAT(dst, ElementsAre(25, 49));
  bind_restoring(Device::cpu(), problem, 1, sets, nullptr)(0, 1);
  EXPECT_THAT(dst, ElementsAre(2, 3));
}

#ifdef KILN_HAS_ONEDNN
TEST(Drivers, AgreeWithOnednn) {
  for (const char* command : {"--eltwise --alg=gelu_erf --inplace=true 5x33",
                              "--binary --alg=mul,select --attr-scales=src1:common:2 5x33:5x33", "--prelu 5x33:1x33",
                              "--sum --scales=2:0.25 5x33", "--concat 5x3:5x30", "--shuffle --group=3 5x33",
                              "--softmax --alg=softmax,logsoftmax --axis=0,1 5x33", "--lnorm --flags=CH,GCH,CM 5x33",
                              "--gnorm --flags=CH,G g2mb2ic6ih3", "--bnorm --dir=FWD_I --flags=CH,GR mb2ic6ih3"}) {
    const Transcript result = run_bench(std::string("--vs=onednn ") + command);
    EXPECT_THAT(result.statuses(), testing::AllOf(Not(IsEmpty()), Each("PASSED"))) << result.out;
    EXPECT_THAT(result.out, HasSubstr(" declined:0")) << command;
  }
}
#endif

}  // namespace
}  // namespace kiln::bench
