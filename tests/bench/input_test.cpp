#include <sstream>

#include "harness.hpp"
#include "input/tensors.hpp"

namespace kiln::bench {
namespace {

std::vector<std::string> listed(const std::string& command) { return run_bench("--mode=L " + command).cases(); }

TEST(CommandLine, ListsMultiplyInNestingOrderWhateverTheOrderTyped) {
  EXPECT_THAT(listed("--reduction --attr-post-ops=,relu --alg=MAX,reduction_mean 4x4:1"),
              ElementsAre("--alg=max 4x4:1x1", "--alg=max --attr-post-ops=relu 4x4:1x1", "--alg=mean 4x4:1x1",
                          "--alg=mean --attr-post-ops=relu 4x4:1x1"));
}

TEST(CommandLine, StateLastsUntilItIsReplacedEmptiedOrReset) {
  EXPECT_THAT(listed("--matmul --wtag=ba --dt=f16 1x1:1x1 --dt=s8:s8:dnnl_s32 2x2:2x2 --dt= 3x3:3x3 --reset 4x4:4x4"),
              ElementsAre("--dt=f16:f16:f16 --wtag=ba 1x1:1x1", "--dt=s8:s8:s32 --wtag=ba 2x2:2x2", "--wtag=ba 3x3:3x3",
                          "4x4:4x4"));
}

TEST(CommandLine, BiasMasksMultiplyOnlyCasesWithABias) {
  EXPECT_THAT(listed("--matmul --bia-dt=undef,f32 --bia_mask=1,2 2x2:2x2"),
              ElementsAre("2x2:2x2", "--bia-dt=f32 --bia_mask=1 2x2:2x2", "--bia-dt=f32 2x2:2x2"));
  EXPECT_THAT(run_bench("--mode=L --matmul --bia_dt=f32 2x2:2x2").err, HasSubstr("--bia_dt is now spelt --bia-dt"));
}

TEST(CommandLine, MatchDropsCasesBeforeTheyAreNumbered) {
  const Transcript result = run_bench("--mode=L --matmul --match=fc[12] 1x1:1x1n\"qkv\" 2x2:2x2_n\"enc:fc1*12\"");
  EXPECT_THAT(result.out, StartsWith("0:LISTED (0 ms) __REPRO: --mode=L --matmul 2x2:2x2_n\"enc:fc1*12\"\ntests:1 "));
}

TEST(CommandLine, StartSkipsAndRepeatsNumberEachRun) {
  const Transcript result = run_bench("--start=2 --repeats-per-prb=3 --reorder 2x2");
  EXPECT_THAT(result.statuses(), ElementsAre("SKIPPED", "SKIPPED", "PASSED"));
  EXPECT_THAT(result.out, HasSubstr("1:SKIPPED (Skip-start option hit)"));
}

TEST(CommandLine, AReproducerGivesItsCaseAgain) {
  for (const std::string command :
       {"--reorder --ddt=s8 --strides=8x1: --attr-scales=dst:common:0.5 --runtime-dim-mask=1 2x3n7",
        "--reduction --alg=norm_lp_sum --p=2.5 --eps=0.1 --ctx-exe=1 4x4:4", "--matmul --stag=ba 2x3:3x4",
        "--ip --dir=fwd_i --mb=3 oc5_ic2ih3", "--matmul --grouped=0:2:1+2 3x4:2x4x5"}) {
    for (const std::string canonical : {"", "--canonical=true "}) {
      const std::string line = run_bench("--mode=L " + canonical + command).lines_with("__REPRO")[0];
      EXPECT_EQ(run_bench(line.substr(line.find("--mode"))).cases(), listed(command));
    }
  }
}

TEST(CommandLine, ANumbersPlusDoesNotEndAMemberOfAChain) {
  const TemporaryFolder folder;
  const auto result_of = [&](const std::string& command) {
    const Transcript result = run_bench("--output=dst:" + folder.path("dst.npy") + " " + command);
    EXPECT_TRUE(result.is_right()) << command << result.out << result.err;
    return result.is_right() ? read_file(folder.path("dst.npy")) : command;
  };
  for (const std::string command :
       {"--matmul --attr-post-ops=linear:+1e+01:+.5+relu 2x3:3x4",
        "--matmul --attr-scales=src:common:1e+01+wei:per_oc --attr-zero-points=src:common:+1 --dt=u8:s8:f32 2x3:3x4",
        "--reorder --ddt=bf16 --attr-rounding-mode=dst:stochastic:+7 2x3",
        "--lnorm --attr-post-ops=linear:1e+01+add:f32:per_oc 2x3x4",
        "--conv --attr-post-ops=linear:1e+1+dw:k3s1p1 --attr-scales=attr_post_op_dw_wei:common:1e+1 ic2ih4oc2kh1"}) {
    std::string plain = command;
    for (const char* sign : {"+0", "+1", "+7", "+."}) {
      for (size_t place = 0; (place = plain.find(sign)) != std::string::npos;) plain.erase(place, 1);
    }
    EXPECT_EQ(result_of(command), result_of(plain)) << command;
  }
}

TEST(CommandLine, BadInputNamesItsCauseAndEndsTheRun) {
  struct Bad {
    const char* command;
    int exit_code;
    const char* message;
  };
  for (const Bad& bad : std::initializer_list<Bad>{
           {"--frobnicate 2x2", 1, "not a driver"},
           {"--nope=1", 2, "not a global option"},
           {"--replay=app.log --nope", 2, "not a global option"},
           {"--brgemm 1x1:1x1", 1, "does not implement this driver"},
           {"--conv ic1oc1", 1, "iw is missing"},
           {"--conv ic1oc1ih8iw9kh3", 1, "kw is missing"},
           {"--conv ic1oc1id8kd3ih8kh3", 1, "both h and w"},
           {"--conv ic1oc1ih2kh5", 1, "oh comes to -2"},
           {"--conv ic1oc1ih8kh3sh0", 1, "'0' is not an integer"},
           {"--conv g0ic1oc1ih8kh3", 1, "'0' is not an integer"},
           {"--conv ic1oc1ih8kh4000000000", 1, "'4000000000' is not an integer"},
           {"--conv --attr-scales=wei:per_dim_1 ic1oc1ih8kh3", 1, "no policy per_dim_1"},
           {"--deconv --alg=auto ic1oc1ih8kh3", 1, "'auto' is not one of"},
           {"--pool ic1oc1ih8kh3", 1, "has the form"},
           {"--pool ic1.5ih8kh3", 1, "has the form"},
           {"--resampling ic1ih8", 1, "oh is missing"},
           {"--batch=x --matmul", 1, "must follow the driver"},
           {"2x2 --reorder", 1, "must come before"},
           {"--mode=CP --reorder 2x2", 1, "'CP' is not one of"},
           {"--reorder --batch=absent", 1, "cannot find the batch file 'absent'"},
           {"--reorder --batch=/", 1, "directory"},
           {"--reorder --batch=-", 1, "no standard input"},
           {"--softmax --axis=+-1 2x2", 1, "'+-1' is not an integer"},
           {"--reorder --reset=1", 2, "takes no value"},
           {"--reorder 2x-2", 1, "'-2' is not an integer"},
           {"--reorder 99999999999999999999", 1, "is not an integer"},
           {"--reorder 1x1x1x1x1x1x1x1x1x1x1x1x1", 1, "more than 12"},
           {"--matmul 2x2:2x2:2x2", 1, "MxK"},
           {"--matmul --attr-scales=wei:per_dim_0 2x2:2x2", 1, "no policy per_dim_0"},
           {"--ip mb2ic3", 1, "ocN"},
           {"--ip ic3id2iw2oc4", 1, "both ih and iw"},
           {"--matmul --dt=f32:f32 2x2:2x2", 1, "1 or 3 parts"},
           {"--matmul --stag=ab --strides=2x1:: 2x2:2x2", 1, "both give one tensor's layout"},
           {"--matmul --attr-post-ops=gelu 2x2:2x2", 1, "'gelu' is not one of the post-ops"},
           {"--matmul --attr-scales=src:common:-1 2x2:2x2", 1, "negative"},
           {"--matmul --perf-template=%speed% 2x2:2x2", 1, "'speed' is not one of the fields"},
           {"--matmul --match=\\( 2x2:2x2", 1, "regular expression"},
           {"--reorder --attr-scales=dst:per_oc 2x2", 1, "per_dim_0"},
           {"--reorder --cross-engine=cpu2gpu 2x2", 1, "--engine=gpu"},
           {"--reorder --jsonl=/absent/cases.jsonl 2x2", 1, "cannot write"},
           {"--reorder --alg=sum 2x2", 2, "not an option of --reorder"},
           {"--reorder --sdt f32 2x2", 2, "--sdt=VALUE"},
           {"--reorder --sdt=float 2x2", 2, "'float' is not one of the types"},
           {"--reorder --stag=aab 2x2", 2, "'aab' is not a tag"},
           {"--reorder --stag=aB 2x2", 2, "'aB' is not a tag"},
           {"--reorder --stag=abc 2x2", 2, "has rank 3, but its tensor has rank 2"},
           {"--reorder --attr-post-ops=add 2x2", 2, "add:f32"},
           {"--reorder --attr-post-ops=clip:2:1 2x2", 2, "lower bound"},
           {"--mode-modifier=Q --reorder 2x2", 2, "P and M"},
           {"--mode=F --max-ms-per-prb=20 --reorder 2x2", 2, "mode F"},
           {"--mode=S --fix-times-per-prb=2 --reorder 2x2", 2, "mode S"},
       }) {
    const Transcript result = run_bench(bad.command);
    EXPECT_EQ(result.exit_code, bad.exit_code) << bad.command;
    EXPECT_THAT(result.err, HasSubstr(bad.message)) << bad.command;
    EXPECT_THAT(result.out, Not(HasSubstr("tests:"))) << bad.command;
  }
}

TEST(CommandLine, ATrailingOptionIsWarnedAbout) {
  EXPECT_THAT(run_bench("--reorder 2x2 --mode=P").err, HasSubstr("no problem follows the last option"));
  EXPECT_EQ(run_bench("--reorder 2x2").err, "");
}

TEST(CommandLine, TheExamplesInTheHelpAreWellFormed) {
  const std::vector<std::string> examples = run_bench("--help").lines_with("  kiln-bench ");
  ASSERT_GE(examples.size(), 5);
  for (const std::string& example : examples) {
    if (example.find("--replay") != std::string::npos) continue;  // It needs a log.
    std::vector<std::string> words = split(without_prefix(example, "  kiln-bench "), ' ');
    std::erase(words, "--vs=onednn");
    words.insert(words.end() - 1, "--mode=L");
    EXPECT_THAT(run_bench(join(words, " ")).statuses(), testing::Contains("LISTED")) << example;
  }
}

TEST(CommandLine, ProgressGoesToTheTerminalAndIsErased) {
  std::ostringstream out;
  std::ostringstream err;
  run(split("--reorder 2x2", ' '), {out, err, 30});
  EXPECT_THAT(err.str(), ContainsRegex("^\r\033\\[K\\[case 0, .{20}\r\033\\[K$"));
  EXPECT_THAT(out.str(), StartsWith("0:PASSED"));
}

TEST(CommandLine, TheNearestNameIsSuggested) {
  for (const auto& [command, nearest] : std::initializer_list<std::pair<const char*, const char*>>{
           {"--matmull", "--matmul"},
           {"--convolution", "--conv"},
           {"matmul 2x2:2x2", "--matmul"},
           {"--mdoe=P --matmul", "--mode"},
           {"--matmul -mode=P", "--mode"},
           {"--matmul -verbose=1", "--verbose"},
           {"--matmul wtag=ab", "--wtag"},
           {"--matmul \xE2\x80\x93wtag=ab", "--wtag"},
           {"--matmul --bia-mask=1", "--bia_mask"},
           {"--matmul --post-ops=relu", "--attr-post-ops"},
           {"--matmul --rest", "--reset"},
           {"--reorder --dt=f32", "--sdt or --ddt"},
           {"--matmul --dt=BF16", "bf16"},
           {"--matmul --dt=float32", "f32"},
           {"--matmul --dt=uint8:int8:f32", "u8"},
           {"--matmul --stag=nhwx", "nhwc"},
           {"--matmul --attr-post-ops=gelu", "gelu_erf or gelu_tanh"},
           {"--matmul --attr-post-ops=eltwise_rleu", "relu"},
           {"--matmul --attr-scales=wei:peroc", "per_oc"},
           {"--matmul --attr-scales=weights:per_oc", "wei"},
           {"--matmul --perf-template=%flop%", "flops"},
           {"--eltwise --alg=eltwise_swsh", "swish"},
           {"--reduction --alg=maen", "mean"},
       }) {
    EXPECT_THAT(run_bench(command).err, testing::EndsWith(fmt::format("; did you mean {}?\n", nearest))) << command;
  }
  for (const char* command : {"--frobnicate", "--matmul --colour=red", "--mode=Z", "--reduction --alg=variance"})
    EXPECT_THAT(run_bench(command).err, Not(HasSubstr("did you mean"))) << command;
}

TEST(CommandLine, AnErrorIsOneShortPrintableLine) {
  const std::string error = run_bench("--reorder --sdt=\033[2J" + std::string(50000, 'q')).err;
  EXPECT_THAT(error, testing::AllOf(StartsWith("kiln-bench: --sdt=?[2J"), HasSubstr("is not one of the types")));
  EXPECT_LT(error.size(), 1500);
}

TEST(CommandLine, ARunThatExecutesNothingSaysWhy) {
  for (const auto& [command, why] : std::initializer_list<std::pair<const char*, const char*>>{
           {"--reorder --batch=/dev/null", "no problem was given"},
           {"--reorder --match=absent 2x2", "--match dropped every case"},
           {"--reorder --start=5 2x2", "every case was skipped"},
           {"--reorder --mode=L 2x2", "mode L only lists the cases"},
           {"--reorder --mode=I 2x2", "mode I only makes plans"},
           {"--matmul --encoding=csr:: 2x2:2x2", "every case was skipped, or failed before it ran"},
       }) {
    EXPECT_THAT(run_bench(command).err, HasSubstr(fmt::format("nothing was executed: {}\n", why))) << command;
  }
  for (const std::string mode : {"C", "B", "R", "S"})
    EXPECT_EQ(run_bench("--mode=" + mode + " --start=1 --reorder 2x2 3x3").err, "") << mode;
}

TEST(Tags, RankFreeAndNamedTagsBecomeLetters) {
  struct Example {
    const char* tag;
    int rank;
    const char* letters;
  };
  for (const Example& example : std::initializer_list<Example>{
           {"abx", 4, "abcd"},
           {"axb", 4, "acdb"},
           {"xba", 4, "cdba"},
           {"aBx16b", 4, "aBcd16b"},
           {"abxc", 5, "abdec"},
           {"axb", 2, "ab"},
           {"aBx16b", 1, "a"},
           {"x", 1, "a"},
           {"axb", 12, "acdefghijklb"},
           {"nwc", 3, "acb"},
           {"chwn", 4, "bcda"},
           {"nChw16c", 4, "aBcd16b"},
           {"io", 2, "ba"},
           {"OIhw4i16o4i", 4, "ABcd4b16a4b"},
           {"hwigo", 5, "decab"},
           {"gOIhw16i16o", 5, "aBCde16c16b"},
           {"ntc", 3, "bac"},
           {"ldnc", 4, "abcd"},
           {"ldgoi", 5, "abdec"},
       }) {
    EXPECT_EQ(to_string(layout_of(example.tag, example.rank)), example.letters) << example.tag;
  }
}

}  // namespace
}  // namespace kiln::bench
