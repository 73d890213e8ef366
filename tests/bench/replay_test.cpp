#include <filesystem>
#include <sstream>

#include "harness.hpp"
#include "replay/log.hpp"
#include "replay/translate.hpp"
#include "report/ranking.hpp"

namespace kiln::bench {
namespace {

// Lines that PyTorch printed with ONEDNN_VERBOSE=1.
constexpr const char* pytorch_log =
    "step 0\n"
    "onednn_verbose,v1,info,oneDNN v3.14.1 (commit a190d4ab9b001e930d91a9c323089602b6c3d730)\n"
    "onednn_verbose,v1,primitive,info,template:operation,engine,primitive,implementation,prop_kind,"
    "memory_descriptors,attributes,auxiliary,problem_desc,exec_time\n"
    "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,src:f32::blocked:abcde::f0 "
    "dst:f32:p:blocked:aBdec8b::f0,attr-scratchpad:user,,2x4x2x3x3,0.00317383\n"
    "onednn_verbose,v1,primitive,exec,cpu,convolution,x64:gemm:jit,forward_training,src:f32:a:blocked:abcd::f0 "
    "wei:f32:a:blocked:abcde::f0 bia:f32:a:blocked:a::f0 dst:f32:a:blocked:abcd::f0,attr-scratchpad:user,"
    "alg:convolution_direct,g2mb2_ic4oc8_ih14oh12kh3sh1dh0ph0_iw14ow12kw3sw1dw0pw0,39.5779\n"
    "onednn_verbose,v1,primitive,exec,cpu,batch_normalization,ncsp_bnorm:any,forward_training,"
    "data:f32::blocked:abcd::f0,attr-scratchpad:user,flags:CH,mb2ic8ih12iw12,0.305176\n"
    "onednn_verbose,v1,primitive,exec,cpu,pooling,simple_nchw:any,forward_training,src:f32::blocked:abcd::f0 "
    "dst:f32:a:blocked:abcd::f0 ws:u8::blocked:abcd::f0,attr-scratchpad:user,alg:pooling_max,"
    "mb2ic8_ih12oh6kh2sh2dh0ph0_iw12ow6kw2sw2dw0pw0,0.0551758\n"
    "onednn_verbose,v1,primitive,exec,cpu,inner_product,brg_matmul:avx2,backward_weights,src:f32:a:blocked:ab::f0 "
    "wei:f32:a:blocked:ab::f0 bia:f32:a:blocked:a::f0 dst:f32:a:blocked:ab::f0,attr-scratchpad:user,,mb2ic72oc5,"
    "0.0100098\n"
    "onednn_verbose,v1,primitive,exec,cpu,rnn,ref,forward_training,src_layer:f32::blocked:abc::f0 "
    "src_iter:f32::blocked:abcd::f0 wei_layer:f32:a:blocked:abcde::f0 wei_iter:f32:a:blocked:abcde::f0 "
    "bias:f32::blocked:abcd::f0 dst_layer:f32::blocked:abc::f0 dst_iter:f32::blocked:abcd::f0,attr-scratchpad:user,"
    "alg:vanilla_lstm direction:unidirectional_left2right activation:undef flags:,l1t3mb2sic16slc8dhc16dic16,"
    "0.0891113\n"
    "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,src:s8::blocked:abcd::f0 "
    "dst:s8:p:blocked:ABcd2b8a4b::f8:zpm1,attr-scratchpad:user attr-scales:dst:0:f32,,8x4x3x3,0.0090332\n"
    "onednn_verbose,v1,primitive,exec,cpu,convolution,jit_uni_int8:avx2,forward_inference,src:u8::blocked:acdb::f0 "
    "wei:s8:ap:blocked:ABcd2b8a4b::f8:zpm1 bia:f32:a:blocked:a::f0 dst:u8::blocked:acdb::f0,attr-scratchpad:user "
    "attr-scales:src0:0:f32 attr-zero-points:src0:0:s32,alg:convolution_direct,"
    "mb2_ic4oc8_ih14oh12kh3sh1dh0ph0_iw14ow12kw3sw1dw0pw0,0.0158691\n"
    "onednn_verbose,v1,primitive,exec,cpu,matmul,gemm:jit,undef,src:u8:a:blocked:ab::f0 wei:s8::blocked:ab::f0 "
    "bia:f32::blocked:ab::f0_mask2 dst:u8::blocked:ab::f0,attr-scratchpad:user attr-scales:src0:0:f32 "
    "attr-zero-points:src0:0:s32,,112x14:14x8,8.23804\n";

const std::string logged_relu =
    "eltwise,jit:avx2,forward_inference,data:f32::blocked:ab::f0,,alg:eltwise_relu alpha:0 beta:0,";
const std::string logged_product =
    "matmul,gemm,undef,src:f32::blocked:ab::f0 wei:f32::blocked:ba::f0 dst:f32::blocked:ab::f0,";

std::string execution_of(const std::string& columns, const std::string& ms = "1") {
  return "onednn_verbose,v1,primitive,exec,cpu," + columns + "," + ms + "\n";
}

Log log_of(const std::string& text) {
  std::istringstream stream(text);
  return read_log(stream);
}

/// The case that a call becomes, or why it becomes none.
std::string translated(const std::string& columns) {
  try {
    const Translation translation = translate(columns);
    return problem_text(*translation.driver, translation.bench_case);
  } catch (const UsageError& error) {
    return error.what();
  }
}

Transcript replay_of(const std::string& log, const std::string& options = "--mode=S") {
  const TemporaryFolder folder;
  return run_bench("--replay=" + folder.write("app.log", log) + " " + options);
}

TEST(Log, FindsExecutionsHoweverTheyArePrinted) {
  const std::string call = "exec,cpu," + logged_relu + "2x3,0.5";
  const std::string line = "onednn_verbose,v1,primitive," + call;
  std::string wide = "\xFF\xFE";
  for (const char letter : line + "\r\n") wide += {letter, '\0'};
  for (const std::string& text :
       {line, line + "\n", line + "\r\n", "\xEF\xBB\xBF" + line, wide, "epoch 1, 50%\r" + line + "\ndone\n",
        R"({"log":")" + line + R"(\n","stream":"stdout"})", "onednn_verbose,v1,1693533460193.346924,primitive," + call,
        "onednn_verbose,primitive," + call, "dnnl_verbose," + call, "dnnl_verbose,1607393146348.667969," + call}) {
    const Log log = log_of(text);
    ASSERT_EQ(log.calls.size(), 1) << text;
    EXPECT_EQ(log.calls[0].columns, logged_relu + "2x3");
    EXPECT_EQ(log.calls[0].total_ms, 0.5);
    EXPECT_EQ(log.incomplete, 0);
  }
}

TEST(Log, TakesOnlyPrimitivesExecutions) {
  const Log log = log_of("onednn_verbose,v1,primitive,create:cache_miss,cpu," + logged_relu + "2x3,1\n" +
                         "onednn_verbose,v1,primitive,exec:check,primitive,bad argument,a.cpp:1\n"
                         "onednn_verbose,v1,graph,exec,cpu,100002,sdp,a;b,,in0,fpm:strict,sdp,dnnl_backend,0.1\n");
  EXPECT_TRUE(log.calls.empty());
  EXPECT_EQ(log.incomplete, 0);
  EXPECT_EQ(log.graph_executions, 1);
}

TEST(Log, ALineCutAnywhereIsNoOtherProblemAndSparesTheNext) {
  const std::string line = execution_of(logged_relu + "20x30");
  for (size_t length = 0; length < line.size() - 1; ++length) {
    const Log log = log_of(line.substr(0, length) + line + line.substr(0, length));
    ASSERT_EQ(log.calls.size(), 1) << length;
    EXPECT_EQ(log.calls[0].count, 1) << length;
  }
  EXPECT_THAT(replay_of(line + line.substr(0, 70)).out, HasSubstr("cut off, and left out: 1, the first on line 2."));
}

TEST(Log, TheOutputAfterACutIsNoTime) {
  const std::string line = execution_of(logged_relu + "20x30", "0.25");
  for (const std::string next :
       {"2026-12-31 07:21:23 INFO step 1", "2026-12-31 07:21:23,456 INFO step 1", "07:21:23,456",
        "\033[32m07:21:23,456\033[0m step 1", "2026/12/31 step 1", "1798701683.123 step 1", "12 steps", "45%|"}) {
    for (size_t length = line.find("eltwise"); length <= line.find("0.25"); ++length) {
      const Log log = log_of(line.substr(0, length) + next + "\n" + line.substr(0, length) + next + " " + line);
      ASSERT_EQ(log.calls.size(), 1) << line.substr(0, length) << next;
      EXPECT_EQ(log.calls[0].total_ms, 0.25) << line.substr(0, length) << next;
      EXPECT_EQ(log.incomplete, 2);
    }
  }
}

TEST(Log, ReadsEachSpellingOfATime) {
  for (const auto& [text, ms] : {std::pair("0,0213", 0.0213),
                                 {"12,5\r", 12.5},
                                 {"9,5e-05", 9.5e-5},
                                 {"456", 456.0},
                                 {"1e+06 ", 1e6},
                                 {"0.5\033[0m", 0.5}}) {
    const Log log = log_of(execution_of(logged_relu + "2x3", text));
    ASSERT_EQ(log.calls.size(), 1) << text;
    EXPECT_EQ(log.calls[0].total_ms, ms);
  }
}

TEST(Translation, ReadsOlderForms) {
  EXPECT_EQ(translated("matmul,gemm,undef,src_u8::blocked:ab:f0 wei_s8::blocked:ba:f0 bia_undef::undef::f0 "
                       "dst_f8_e4m3::blocked:ab:f0,attr-oscale:2 ,,2x3:3x4:2x4"),
            "--matmul --dt=u8:s8:f8_e4m3 --stag=ab --wtag=ba --dtag=ab --attr-scales=wei:2:f32 2x3:3x4");
  EXPECT_EQ(translated("batch_normalization,jit,forward_inference,data_f32::blocked:acdb:f0 diff_undef::undef::f0,,"
                       "flags:GS,mb1ic8ih2iw2"),
            "--bnorm --dir=FWD_I --tag=acdb --flags=GCH mb1ic8ih2iw2");
}

TEST(Translation, ReadsOlderAttributes) {
  for (const auto& [older, newer] : std::initializer_list<std::pair<const char*, const char*>>{
           {"scratchpad_mode:user;", "attr-scratchpad:user"},
           {"post_ops:'eltwise_relu;';", "attr-post-ops:eltwise_relu"},
           {"post_ops:'eltwise_bounded_relu:6;';", "attr-post-ops:eltwise_clip:0:6"},
           {"oscale:0:1e+06;zero_points:'src:0:-3_dst:0:*';", "attr-scales:wei:0 attr-zero-points:src:0+dst:0"},
           {"scratchpad_mode:user;oscale:2;post_ops:'sum:0.5;binary_add:f32:2;';",
            "attr-scratchpad:user attr-scales:wei:2 attr-post-ops:sum:0.5+binary_add:f32:2"},
           {"attr-acc:relaxed", "attr-acc-mode:relaxed"},
       }) {
    EXPECT_THAT(translated(logged_product + older + ",,2x3:3x4"),
                testing::AllOf(StartsWith("--matmul "), translated(logged_product + newer + ",,2x3:3x4")));
  }
  EXPECT_THAT(translated("binary,ref,undef,src_s8::blocked:a:f0 src_s8::blocked:a:f0 dst_s8::blocked:a:f0,"
                         "scales:'src:0:2_src:0:3';,alg:binary_add,4:4 4"),
              HasSubstr(" --attr-scales=src:common:0.5:f32+src1:common:0.5:f32 "));
  EXPECT_EQ(translated(logged_product + "rnn_data_qparams:1:2;,,2x3:3x4"),
            "'rnn_data_qparams' is not a known attribute");
}

TEST(Translation, ALayersOutputScalesFollowItsOutputChannels) {
  EXPECT_THAT(translated("convolution,jit,forward_inference,src_u8::blocked:acb:f0 wei_s8::blocked:abc:f0 "
                         "dst_u8::blocked:acb:f0,oscale:2;,alg:convolution_direct,mb1_ic3oc5_iw4ow4kw1sw1dw0pw0"),
              HasSubstr(" --attr-scales=wei:per_oc:f32 "));
}

TEST(Translation, ReadsAMatmulsSizesByLetter) {
  EXPECT_THAT(translated(logged_product + ",,m2n40k3"), testing::EndsWith(" 2x3:3x40"));
  EXPECT_THAT(translated(logged_product + ",,b15m2n40k3"), testing::EndsWith(" 15x2x3:15x3x40"));
}

TEST(Translation, LeadingDimensionsAreStrides) {
  const auto call = [](const std::string& src, const std::string& weights, const std::string& attributes) {
    return translated("gemm_api,,undef,src_f32::blocked:" + src + ":f0 wei_f32::blocked:" + weights +
                      ":f0 dst_f32::blocked:ab:f0," + attributes + ",,2x3:3x4");
  };
  EXPECT_EQ(call("ab", "ab", "lda:80"), "--matmul --wtag=ab --dtag=ab --strides=80x1:: 2x3:3x4");
  EXPECT_EQ(call("ab", "ba", "ldb:9"), "--matmul --stag=ab --dtag=ab --strides=:1x9: 2x3:3x4");
  EXPECT_EQ(call("ba", "ab", "lda:8 ldb:9 attr-post-ops:sum:1"),
            "--matmul --dtag=ab --strides=1x8:9x1: --attr-post-ops=sum:1 2x3:3x4");
}

TEST(Translation, KeepsExponents) {
  EXPECT_THAT(
      translated(logged_product + "attr-oscale:0:1e+06 attr-post-ops:eltwise_clip:0:3.4028235e+38+sum,,2x3:3x4"),
      HasSubstr(" --attr-scales=wei:common:0.5:f32 --attr-post-ops=eltwise_clip:0:3.4028235e+38+sum 2x3:3x4"));
}

TEST(Translation, KeepsStridesAndGroupedScales) {
  EXPECT_EQ(translated("matmul,brg,undef,src:bf16::blocked:ab:160x1:f0 wei:s4::blocked:ba::f0 dst:bf16::blocked:ab::f0,"
                       "attr-fpmath:bf16:true attr-scales:wei:3:f32:32x1,,4x128:128x64"),
            "--matmul --dt=bf16:s4:bf16 --wtag=ba --dtag=ab --strides=160x1:: --attr-scales=wei:3:f32:32x1 "
            "--attr-fpmath=bf16:true 4x128:128x64");
  EXPECT_EQ(translated("binary,ref,undef,src:f32::blocked:ab:8x1:f0 src:f32::blocked:ab::f0 dst:f32:a:blocked:ab::f0,,"
                       "alg:binary_add,2x4:2x1"),
            "--binary --strides=8x1:1x1: 2x4:2x1");
}

TEST(Translation, KnowsTheOtherPrimitives) {
  const std::string src = "src:f32::blocked:acb::f0 ";
  const std::string ends = src + "dst:f32::blocked:acb::f0,,";
  const std::vector<std::pair<std::string, std::string>> calls = {
      {"layer_normalization,x,forward_inference," + ends + "flags:CH,2x4x6",
       "--lnorm --dir=FWD_I --tag=acb:acb --flags=CH 2x4x6"},
      {"group_normalization,x,forward_training," + ends + "flags:,g2mb2ic4iw6", "--gnorm --tag=acb:acb g2mb2ic4iw6"},
      {"softmax,x,forward_training," + ends + "alg:softmax_log axis:2,2x4x6",
       "--softmax --stag=acb --dtag=acb --alg=logsoftmax --axis=2 2x4x6"},
      {"resampling,x,forward_training," + ends + "alg:resampling_linear,mb2ic4_iw6ow9",
       "--resampling --tag=acb --dtag=acb --alg=linear mb2ic4iw6ow9"},
      {"lrn,x,forward_training," + ends + "alg:lrn_within_channel,mb2ic4iw6ls3",
       "--lrn --tag=acb --dtag=acb --alg=within mb2ic4iw6ls3"},
      {"shuffle,x,forward_training," + ends + "axis:1 group:2,2x4x6", "--shuffle --tag=acb --group=2 2x4x6"},
      {"concat,x,undef," + src + ends + "axis:2,2x4x1:2x4x5",
       "--concat --sdt=f32:f32 --stag=acb:acb --dtag=acb --axis=2 2x4x1:2x4x5"},
      {"binary,x,undef," + src + ends + "alg:binary_mul,2x4x6:1x4x1 2x4x6",
       "--binary --stag=acb:acb --dtag=acb --alg=mul 2x4x6:1x4x1"},
  };
  for (const auto& [columns, problem] : calls) EXPECT_EQ(translated(columns), problem);
}

TEST(Replay, RunsWhatPyTorchLogged) {
  const Transcript run = replay_of(pytorch_log, "--mode=C");
  EXPECT_EQ(run.exit_code, 0) << run.out;
  EXPECT_THAT(run.out, HasSubstr("Distinct problems replayed: 9 of 9, with 100.0%"));
  EXPECT_THAT(run.out, HasSubstr("--ip --dir=BWD_W --bia-dt=f32 --attr-scratchpad=user mb2ic72oc5\n"));
  EXPECT_THAT(run.out, HasSubstr("--dtag=ABcd2b8a4b --oflag=zp_comp:1 "));
}

TEST(Replay, MergesAndRanksByTotalTime) {
  const std::string other_implementation = "eltwise,ref" + logged_relu.substr(logged_relu.find(",forward"));
  const Transcript run =
      replay_of(execution_of(logged_product + ",,2x3:3x4", "4000") + execution_of(logged_relu + "2x3", "3000") +
                    execution_of(other_implementation + "2x3", "3000"),
                "--fix-times-per-prb=2");
  EXPECT_EQ(run.exit_code, 0);
  EXPECT_THAT(run.out,
              ContainsRegex("\n +1 +2 +6000.000 +60.0% [^\n]*--eltwise[^\n]*\n +2 +1 +4000.000 +40.0% [^\n]*--matmul"));
  EXPECT_THAT(run.out, ContainsRegex("Kiln would save .* where the log has 10000.000 ms"));
}

TEST(Replay, SetsKilnAgainstThePeerOnlyWhereBothWereTimed) {
  const Ranking ranking{
      .is_replay = true,
      .problems = {{.calls = 10, .logged_ms = 90, .ms = 3, .peer_ms = 2}, {.logged_ms = 10, .ms = 1}}};
  EXPECT_EQ(
      ranking.findings().back(),
      "Kiln would lose 10.000 ms (50.0%): it takes 30.000 ms where oneDNN takes 20.000 ms. Problems compared: 1.");
#ifdef KILN_HAS_ONEDNN
  EXPECT_THAT(replay_of(execution_of(logged_relu + "2x3"), "--vs=onednn --mode=F").out,
              HasSubstr("where oneDNN takes"));
#endif
}

TEST(Replay, DoesNotSetKilnAgainstItself) {
  const TemporaryFolder folder;
  const std::string own = "kiln_verbose,v1,primitive,exec,cpu," + logged_relu + "4x5,7\n";
  const Transcript alone = replay_of(own, "--mode=S --report=" + folder.path("page.html"));
  for (const std::string& report : {alone.out, read_file(folder.path("page.html"))})
    EXPECT_THAT(report, testing::AllOf(HasSubstr("Kiln ms"), Not(ContainsRegex("saved ms|speed-up|Kiln would"))));

  const std::string creation = "kiln_verbose,v1,primitive,create,cpu," + logged_relu + "2x3,1\n";
  for (const std::string& line : {creation, own}) {
    EXPECT_THAT(replay_of(line + execution_of(logged_relu + "2x3", "3")).out,
                ContainsRegex("saved ms.*where the log has 3.000 ms. Problems compared: 1."));
  }
}

TEST(Replay, ShowsALongReproducerWholeButNotALongLine) {
  const std::string tensors = "src:f32:a:any:any::f0 wei:f32:a:any:any::f0 dst:f32:a:any:any::f0";
  const std::string columns = "grouped_matmul,x,undef," + tensors + ",,,3840x8:384x8x8";
  const std::string log = execution_of(columns) + execution_of("zero_pad,x,undef,,,," + std::string(5000, '7'));
  for (const char* options : {"--mode=L", "--mode=S --start=1"}) {
    const std::string out = replay_of(log, options).out;
    EXPECT_THAT(out.substr(out.find("Replay of")), HasSubstr(translated(columns) + "\n")) << options;
    EXPECT_THAT(out, HasSubstr("777...777"));
  }
}

TEST(Replay, SaysWhatItLeavesOutAndGoesOn) {
  const Transcript run =
      replay_of(execution_of("zero_pad,x,undef,,,,2x3") + execution_of(logged_product + ",,*x3:3x4") +
                execution_of(logged_relu + "2x3x4") + execution_of(logged_relu + "2x3"));
  EXPECT_THAT(run.out, ContainsRegex("no driver replays 'zero_pad' +line 1: "));
  EXPECT_THAT(run.out, ContainsRegex("does not give the run-time sizes +line 2: "));
  EXPECT_THAT(run.out, HasSubstr("INVALID_ARGUMENTS: the tag ab has rank 2"));
  EXPECT_THAT(run.out, HasSubstr("replayed: 1 of 4, with 25.0%"));
  EXPECT_EQ(run.exit_code, 1);
}

TEST(Replay, SaysWhenNothingWasExecuted) {
  for (const std::string& log : {std::string(), std::string("hello\n"), execution_of("zero_pad,x,undef,,,,2x3")}) {
    const Transcript run = replay_of(log);
    EXPECT_THAT(run.out, HasSubstr("Nothing was executed."));
    EXPECT_EQ(run.exit_code, 1);
  }
  EXPECT_THAT(replay_of(pytorch_log, "--mode=L").out, HasSubstr("Mode L executes nothing."));
  EXPECT_THAT(run_bench("--eltwise --match=absent 2x3").err, HasSubstr("nothing was executed"));
}

TEST(Replay, TextFromTheLogStaysData) {
  const TemporaryFolder folder;
  const std::string file = folder.path("written");
  std::string log;
  for (const std::string& rest : {",,--jsonl=" + file, "jsonl:" + file + ",,2x3:3x4", ",report:" + file + ",2x3:3x4",
                                  "attr-post-ops:relu\t--batch=" + file + ",,2x3:3x4", ",,2x3:3x4n--jsonl=" + file,
                                  std::string(",ctx-exe:9,2x3:3x4"), std::string(",,\033[2J")}) {
    log += execution_of(logged_product + rest);
  }
  const Transcript run = replay_of(log);
  EXPECT_THAT(run.out, HasSubstr("Executions: 7.\nNothing was executed."));
  EXPECT_THAT(run.out, Not(HasSubstr("\033")));
  EXPECT_FALSE(std::filesystem::exists(file));
}

TEST(Replay, RefusesWhatCannotWork) {
  const TemporaryFolder folder;
  const std::string log = folder.write("app.log", pytorch_log);
  EXPECT_THAT(run_bench("--replay=" + folder.path("absent")).err, HasSubstr("cannot read"));
  EXPECT_THAT(run_bench("--replay=" + folder.path("")).err, HasSubstr("cannot read"));
  EXPECT_THAT(run_bench("--replay=" + log + " --matmul 2x3:3x4").err, HasSubstr("none can go with it"));
  EXPECT_THAT(run_bench("--replay=" + log + " --report=" + folder.path("a/b.html")).err, HasSubstr("cannot write"));
}

TEST(Page, ShowsAReplayWithTheLogsTextEscaped) {
  const TemporaryFolder folder;
  const std::string log =
      folder.write("<i>.log", execution_of(logged_relu + "2x3") + execution_of("<u>&,x,undef,,,,2"));
  EXPECT_EQ(run_bench("--mode=S --replay=" + log + " --report=" + folder.path("page.html")).exit_code, 0);
  const std::string page = read_file(folder.path("page.html"));
  EXPECT_THAT(page, HasSubstr(R"(<span class="Kiln")"));
  EXPECT_THAT(page, HasSubstr("<td>no driver replays '&lt;u&gt;&amp;'</td>"));
  EXPECT_THAT(page, Not(ContainsRegex("<i>|<u>|<script|href=|src=")));
}

TEST(Page, NamesEachCaseWithTheSettingsThatItRanUnder) {
  const TemporaryFolder folder;
  run_bench("--softmax --mode=S --report=" + folder.path("page.html") + " 8x8 --mem-check=false --impl=simple 8x8");
  const std::string page = read_file(folder.path("page.html"));
  EXPECT_THAT(page, HasSubstr("<h1>kiln-bench --softmax</h1>"));
  EXPECT_THAT(page, HasSubstr("<td>--mode=S --softmax 8x8</td>"));
  EXPECT_THAT(page, HasSubstr("<td>--mode=S --mem-check=false --softmax --impl=simple 8x8</td>"));
}

TEST(Page, ShowsAnyTimedRunWithItsNamesEscaped) {
  const TemporaryFolder folder;
  const Transcript run = run_bench("--eltwise --mode=S 2x3n<i>first 4x5 --report=" + folder.path("page.html"));
  EXPECT_EQ(run.err, "");
  const std::string page = read_file(folder.path("page.html"));
  EXPECT_THAT(page, HasSubstr("Cases timed: 2 of 2."));
  EXPECT_THAT(page, HasSubstr("2x3_n&lt;i&gt;first</td>"));
  EXPECT_THAT(page, Not(HasSubstr("<i>")));
  EXPECT_THAT(run_bench("--eltwise --report=" + folder.path("page.html") + " 2x3").err,
              HasSubstr("needs a timed mode"));
}

}  // namespace
}  // namespace kiln::bench
