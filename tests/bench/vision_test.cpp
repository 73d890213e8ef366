// The drivers and oracles of convolution, pooling, resampling and local response normalisation. The oracles must give
// known values, and their bounds must exclude what a faulty kernel gives on the data that the drivers make up.

#include <algorithm>
#include <cmath>

#include "harness.hpp"
#include "peers/peer.hpp"
#include "run/check.hpp"
#include "trial.hpp"

namespace kiln::bench {
namespace {

using Values = std::vector<double>;

/// The case `text`, with these values for its source and weights.
Trial trial_with(const std::string& text, const Values& src, const Values& weights = {}) {
  Trial trial(text);
  trial["src"] = src;
  if (!weights.empty()) trial["wei"] = weights;
  return trial;
}

/// How many of the results of `wrong` the bounds of `right` exclude.
int64_t count_caught(const Trial& right, const Trial& wrong) {
  return std::ssize(find_errors(wrong.middles(), right.expected()));
}

TEST(ImageDescriptors, DeriveWhatIsLeftOutAndReadBack) {
  struct Spelling {
    std::string driver, given, usual;
  };
  for (const auto& [driver, given, usual] :
       std::initializer_list<Spelling>{{"conv", "ic3ih224oc64oh112kh7sh2", "mb2ic3ih224oc64oh112kh7sh2ph2"},
                                       {"conv", "g2ic4oc6_iw10kw3dw1pw1_n\"x\"", "g2mb2ic4iw10oc6ow8kw3pw1dw1_n\"x\""},
                                       {"conv", "ic1oc1ih8iw9kh3kw1sh2", "mb2ic1ih8iw9oc1oh3ow9kh3kw1sh2sw1ph0pw0"},
                                       {"conv", "ic1oc1id8od2kd3", "mb2ic1id8oc1od2kd3pd-2"},
                                       {"deconv", "ic1oc1ih7kh4sh2ph1", "mb2ic1ih7oc1oh14kh4sh2ph1"},
                                       {"deconv", "ic1oc1iw7ow13kw3sw2", "mb2ic1iw7oc1ow13kw3sw2pw1"},
                                       {"pool", "mb1ic8_ih14oh8kh3sh2ph1", "mb1ic8ih14oh8kh3sh2ph1"},
                                       {"resampling", "ic2_ih3oh5_iw4ow4", "mb2ic2ih3iw4oh5ow4"},
                                       {"lrn", "ic16_ih5_k14.2_alpha1e-4_ls7", "mb2ic16ih5iw5ls7alpha0.0001k14.2"}}) {
    EXPECT_THAT(run_bench(fmt::format("--mode=L --{} {} {}", driver, given, usual)).cases(), ElementsAre(usual, usual));
  }
}

TEST(ImageDescriptors, DeriveThePaddingAtTheFarEnd) {
  Trial forward("conv ic3oc4ih224oh112kh7sh2_iw30ow14kw3sw2dw0pw0");
  EXPECT_THAT(std::get<Convolution>(forward.description()).geometry.padding_after, ElementsAre(3, -1));
  Trial transposed("deconv ic1oc1iw7ow14kw3sw2pw1");
  EXPECT_THAT(std::get<Convolution>(transposed.description()).geometry.padding_after, ElementsAre(0));
}

TEST(ImageDrivers, CountNoOperationsInThePadding) {
  EXPECT_EQ(Trial("conv mb3ic2oc5ih4kh3ph1").problem().operations, 2 * 3 * 2 * 5 * 10 * 10);
  EXPECT_EQ(Trial("conv g2mb1ic4oc2iw5kw3sw2pw1").problem().operations, 2 * 2 * 2 * 7);
  EXPECT_EQ(Trial("conv mb1ic1oc1iw2kw1pw5").problem().operations, 2 * 2);
  EXPECT_EQ(Trial("deconv mb1ic1oc1iw3kw3sw2pw1").problem().operations, 2 * 7);
}

TEST(ImageDrivers, TellInvalidFromUnimplemented) {
  EXPECT_THAT(run_bench("--mode=I --pool --alg=avg_np ic1iw13ow14kw3pw3 ic1iw30ow16kw3sw2pw0").statuses(),
              ElementsAre("SKIPPED", "SKIPPED"));
  EXPECT_THAT(run_bench("--conv g3ic4oc6iw5kw1 g3ic6oc4iw5kw1 --attr-scales=attr_post_op_dw_wei:per_oc ic4oc4iw5kw1")
                  .statuses(),
              ElementsAre("INVALID_ARGUMENTS", "INVALID_ARGUMENTS", "INVALID_ARGUMENTS"));
  EXPECT_THAT(run_bench("--conv --attr-post-ops=dw:k3s1p1+dw:k3s1p1 ic1oc1ih5kh1").statuses(),
              ElementsAre("UNIMPLEMENTED"));
}

TEST(ConvolutionOracle, FollowsTheGeometry) {
  const auto expect = [](const std::string& driver, const std::string& keys, const Values& values) {
    expect_values(trial_with(driver + " dir=FWD_I mb1ic1oc1iw4kw2" + keys, {1, 2, 3, 4}, {1, 10}), values);
  };
  expect("conv", "", {21, 32, 43});
  expect("conv", "sw2pw1", {10, 32, 4});
  expect("conv", "dw1pw1", {20, 31, 42, 3});
  expect("conv", "ow2pw-1", {32, 43});
  expect("conv", "ow4pw3", {0, 0, 10, 21});
  expect("deconv", "", {1, 12, 23, 34, 40});
  expect("deconv", "sw3pw1", {10, 0, 2, 20, 0, 3, 30, 0, 4});
  expect("deconv", "dw1ow7pw-1", {0, 1, 2, 13, 24, 30, 40});
  expect_values(trial_with("conv dir=FWD_I mb1ic1oc1ih2iw3kh2kw2", {1, 2, 3, 4, 5, 6}, {1, 10, 100, 1000}),
                {5421, 6532});
}

TEST(ConvolutionOracle, KeepsGroupsApart) {
  Trial trial = trial_with("conv g2mb2ic4oc4iw1kw1", {1, 2, 3, 4, 0, 1, 1, 0}, {1, 10, 2, 20, 3, 30, 4, 40});
  trial["bia"] = {0.5, 0, 0, -1};
  expect_values(trial, {21.5, 42, 129, 171, 10.5, 20, 3, 3});
}

TEST(ConvolutionOracle, GivesThePaddingNoZeroPointAndNoNaN) {
  Trial trial = trial_with(
      "conv dt=u8:s8:f32 attr-zero-points=src:common:300 attr-scales=wei:per_oc+dst:common:2 mb1ic1oc2iw2kw2pw1",
      {255, 0}, {1, 2, -1, 0});
  trial["wei_scales"] = {1, 4};
  trial["bia"] = {10, 0};
  expect_values(trial, {-40, -317.5, -145, 0, 90, 600});
  expect_values(trial_with("conv dir=FWD_I mb1ic1oc1iw1kw2pw1", {2}, {NAN, 3}), {6, NAN});
}

TEST(ConvolutionOracle, RoundsWhatPassesToADepthwiseConvolution) {
  // The first results are 1.5, 2.5 and 3.5 steps of 2.
  Trial trial = trial_with(
      "conv dir=FWD_I dt=u8:s8:u8 attr-scales=dst:common:2+attr_post_op_dw_wei:common:3+attr_post_op_dw_dst:common:4 "
      "attr-zero-points=dst:common:10 attr-post-ops=add:f32+dw:k3s2p1:f32+mul:f32 mb1ic1oc1iw3kw1",
      {2, 4, 6}, {1});
  trial["post_op0"] = {1};
  trial["post_op1"] = {-1};
  trial["dw_wei"] = {1, 10, 100};
  expect_values(trial, {-330, -63});

  // 3 * (1 / 6) is a tie that f32 may tip either way.
  Trial near_tie = trial_with(
      "conv dir=FWD_I dt=u8:s8:u8 attr-scales=dst:common:6 attr-post-ops=dw:k1s1p0 mb1ic1oc1iw1kw1", {3}, {1});
  near_tie["dw_wei"] = {1};
  const Bounds bounds = near_tie.expected()[0];
  EXPECT_TRUE(bounds.contains(0) && bounds.contains(6) && !bounds.contains(12));
}

TEST(ConvolutionOracle, IsExactOnItsDataAndShowsAMisplacedTap) {
  for (const char* text : {"conv mb1ic96oc8ih6kh3ph1", "conv dt=bf16:bf16:f32 g8mb1ic8oc8ih6kh3ph1",
                           "deconv dt=u8:s8:s32 dir=FWD_I mb1ic9oc8ih6kh3ph1"}) {
    const Trial right(text);
    EXPECT_TRUE(std::ranges::all_of(right.expected(), [](const Bounds& x) { return x.low == x.high; })) << text;
    Trial short_of_one(text);
    short_of_one["wei"][4] = 0;
    EXPECT_EQ(count_caught(right, short_of_one), 36) << text;
  }
}

TEST(ConvolutionOracle, GivesWinogradRoomButNotATermsWorth) {
  const std::string text = "conv mb1ic256oc1ih6kh3ph1";
  Trial right(text);
  right.problem().is_winograd = true;
  EXPECT_TRUE(std::ranges::all_of(right.expected(), [](const Bounds& x) { return x.low < x.high; }));
  Trial short_of_one(text);
  Values& weights = short_of_one["wei"];
  *std::ranges::max_element(weights) = 0;
  EXPECT_GE(count_caught(right, short_of_one), 25);
}

TEST(PoolingOracle, CountsTheTapsThatEachAlgorithmDoes) {
  const auto expect = [](const std::string& options, const std::string& keys, const Values& values) {
    expect_values(trial_with("pool " + options + " mb1ic1iw5" + keys, {-6, -12, 3, 9, -24}), values);
  };
  expect("alg=max", "kw3sw2pw1", {-6, 9, 9});
  expect("alg=avg_np", "kw3sw2pw1", {-9, 0, -7.5});
  expect("alg=avg_p", "kw3sw2pw1", {-6, 0, -5});
  expect("alg=max", "kw2dw2", {9, -12});
  expect("alg=max dt=s8:s8", "ow2kw2pw2", {-128, -6});
  expect("alg=avg_np", "ow1kw2dw5pw1", {0});
  expect("alg=max ceil-mode=true", "kw2sw2", {-6, 9, -24});
  expect("alg=avg_p ceil-mode=true", "kw3sw3pw1", {-6, -4});
  expect("alg=avg_p ceil-mode=true", "kw4sw2pw1", {-3.75, -6, -5});
  // The next window would start in the padding.
  expect("alg=max ceil-mode=true", "kw2sw2pw1", {-6, 3, 9});

  const Values extremes = trial_with("pool mb1ic1iw2ow3kw2pw2", {-1, NAN}).middles();
  EXPECT_THAT(extremes, ElementsAre(-HUGE_VAL, -1, testing::IsNan()));
}

TEST(PoolingOracle, ShowsPaddingThatIsTakenForZero) {
  const Values tops = Trial("pool mb1ic3ih4kh3ph1").middles();
  EXPECT_GE(std::ranges::count_if(tops, [](double top) { return top < 0; }), 12);
}

TEST(ResamplingOracle, ReadsAboutTheCentres) {
  expect_values(trial_with("resampling mb1ic1iw4ow2", {1, 2, 3, 4}), {2, 4});
  expect_values(trial_with("resampling mb1ic1iw2ow5", {1, 2}), {1, 1, 2, 2, 2});
  expect_values(trial_with("resampling alg=linear mb1ic1iw2ow4", {0, 8}), {0, 2, 6, 8});
  expect_values(trial_with("resampling alg=linear mb1ic1ih2oh1iw2ow3", {0, 8, 100, 108}), {50, 54, 58});
}

TEST(ResponseNormOracle, CutsItsWindowOffAtTheEdges) {
  expect_values(trial_with("lrn mb1ic3ls3alpha3beta1k2", {1, 2, 3}), {1.0 / 7, 2.0 / 16, 3.0 / 15});
  // An even size reaches no further than the odd one below it.
  expect_values(trial_with("lrn mb1ic2iw2ls2alpha2beta0.5k9", {4, 0, -4, 4}), {0.8, 0, -0.8, 0.8});
  expect_values(trial_with("lrn alg=within mb1ic2ih1iw2ls3alpha9beta1k1", {1, 2, 3, 0}), {1.0 / 6, 2.0 / 6, 0.3, 0});
}

TEST(ResponseNormOracle, ShowsAMissingNeighbour) {
  const std::string text = "lrn dt=bf16 mb1ic16iw1";
  Trial wrong(text);
  wrong["src"][8] = 0;
  EXPECT_GE(count_caught(Trial(text), wrong), 3);
}

#ifdef KILN_HAS_ONEDNN
// No kernel of Kiln's takes part, so the oracles cannot share a misreading with them.
TEST(ImageOracles, AgreeWithOnednn) {
  const char* fused =
      "conv dt=u8:s8:u8 attr-scales=dst:common:2+attr_post_op_dw_wei:per_oc+attr_post_op_dw_dst:common:4 "
      "attr-post-ops=relu+dw:k3s2p1:f32+relu ic16oc32ih7kh1";
  for (const char* text :
       {"conv attr-post-ops=sum+relu g2mb2ic14oc134_ih9kh3sh2ph1_iw21kw4dw1pw2", "conv mb1ic3oc5id5kd2pd1",
        "conv dt=u8:s8:f32 attr-scales=src:common:0.25+wei:per_oc attr-zero-points=src:common:3 g2ic8oc8ih5kh3ph1",
        fused, "deconv g2ic6oc10_ih5kh3sh2ph1_iw4kw2sw3dw1", "pool alg=max ic5_ih9kh3sh2ph1_iw8kw2dw1",
        "pool alg=avg_np ceil-mode=true ic5ih8kh3sh2", "pool alg=avg_p ic5id5kd3sd2pd1",
        "resampling alg=nearest ic3ih7oh4iw3ow8", "resampling alg=linear ic3id2od3ih7oh4iw3ow8", "lrn ic9ih3ls4",
        "lrn alg=within ic2ih6ls3beta0.6"}) {
    const Trial trial(text, false, Purpose::compare);
    std::vector<Bounds> bounds = trial.expected();
    for (Bounds& x : bounds) x = {x.low - 1e-5 * (1 + std::abs(x.low)), x.high + 1e-5 * (1 + std::abs(x.high))};
    const Values values = run_peer(*load_peer("onednn").make_plan(trial.problem(), 1), trial.inputs());
    EXPECT_THAT(find_errors(values, bounds), testing::IsEmpty()) << text;
  }
}
#endif

}  // namespace
}  // namespace kiln::bench
