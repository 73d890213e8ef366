#include "harness.hpp"
#include "report/comparison.hpp"
#include "report/jsonl.hpp"
#include "report/summary.hpp"

namespace kiln::bench {
namespace {

Outcome compared(const std::string& repro, double ours, double theirs, bool is_optimised) {
  return {.repro = repro,
          .impl = "jit:x",
          .phases = {.list = 0.25, .compile = 0.5},
          .timing = Timing{.fastest = ours, .median = ours, .rounds = {ours, ours, ours}},
          .peer = PeerOutcome{
              .impl = "theirs",
              .is_optimised = is_optimised,
              .create_ms = 2,
              .timing = Timing{.fastest = theirs / 2, .median = theirs, .rounds = {theirs / 2, theirs, theirs * 2}}}};
}

TEST(Report, TheSummaryIsBenchdnns) {
  Summary summary;
  for (int i = 0; i < 12; ++i) summary.add({.impl = i < 9 ? "gemm:jit:f32" : "ref:any", .phases = {.fill = 5}});
  EXPECT_EQ(summary.text({.mode = Mode::run, .summarise_impls_as_csv = true}, 300),
            "============================================================\n"
            "= Implementation statistics (--summary=no-impl to disable) =\n"
            "============================================================\n"
            "| gemm:jit:f32 : 9 (75%)                                   |\n"
            "|      ref:any : 3 (25%)                                   |\n"
            "============================================================\n"
            "benchdnn_summary,impl_names,gemm:jit:f32:9,ref:any:3\n"
            "tests:12 passed:12 skipped:0 mistrusted:0 unimplemented:0 invalid_arguments:0 failed:0 listed:0\n"
            "total: 0.30s; create_pd: 0.00s (0%); create_prim: 0.00s (0%); fill: 0.06s (20%); execute: 0.00s (0%);\n");
}

TEST(Report, EachModeHasItsStatus) {
  EXPECT_THAT(run_bench("--reorder --mode=L 4 --mode=i 4 --mode=R 4 --mode=B 4 --mode=C 4").statuses(),
              ElementsAre("LISTED", "INITIALIZED", "EXECUTED", "PASSED", "PASSED"));
}

TEST(Report, TimedModesPrintTheTemplateInPlaceOfAStatus) {
  const Transcript result = run_bench(
      "--mode=S --matmul --perf-template=%idx%,%name%,%desc%,%wtag%,%Kops%,%iobytes%,%0time% --wtag=ba 10x20:20x30nfc "
      "--runtime_dims_masks=1:0 2x2:2x2");
  EXPECT_THAT(result.out, StartsWith("Template entries: %idx%,%name%,%desc%,%wtag%,%Kops%,%iobytes%,%0time%\n"
                                     "idx,name,desc,wtag,Kops,iobytes,avg_time\n1,fc,10x20:20x30,ba,12,4400,"));
  EXPECT_THAT(result.statuses(), ElementsAre("SKIPPED"));
  EXPECT_THAT(result.out, HasSubstr("\n2,,2x2:2x2,ba,0,0,0\n"));
  EXPECT_THAT(result.out, HasSubstr("listed:0\ntotal perf: min(ms):"));
}

TEST(Report, TheBuiltInTemplatesHaveAColumnForEachHeader) {
  for (const std::string name : {"def", "csv"}) {
    const auto lines = run_bench("--mode=F --reduction --perf-template=" + name + " 8x8:1").lines_with("perf,");
    ASSERT_EQ(lines.size(), 3);
    EXPECT_THAT(lines[1], testing::EndsWith(",Gops,max_ctime,min_time,min_Gflops,avg_time,avg_Gflops"));
    EXPECT_EQ(split(lines[1], ',').size(), split(lines[2], ',').size());
  }
}

TEST(Report, ColdCachesAndTheRooflineRun) {
  const Transcript result = run_bench("--mode=F --roofline --cold-cache=all+tlb:1M --matmul --ctx-exe=1 64x64:64x64");
  EXPECT_THAT(result.out, ContainsRegex("threads:1: FMA peak [0-9.]+ GFLOP/s, memory bandwidth [0-9.]+ GB/s"));
  const std::vector<std::string> shares = result.lines_with("% of ");
  ASSERT_EQ(shares.size(), 1);
  EXPECT_LE(std::stod(shares[0]), 100);  // The case's own rate is among those that set the bound.
}

TEST(Report, TheComparisonGivesLossesAndMeans) {
  const std::vector<Outcome> outcomes = {compared("loss", 2, 1, true),
                                         compared("short", 0.01, 0.08, true),
                                         compared("reference", 1, 250, false),
                                         {.peer = PeerOutcome{}}};
  EXPECT_EQ(comparison_line(outcomes[0], "peer"), "vs peer: speed-up 0.500 (0.38-0.75); jit:x 2 ms; theirs 1 ms");
  EXPECT_EQ(comparison_summary(outcomes, "Peer 1"),
            "Kiln against Peer 1: compared:3 declined:1\n"
            "losses: 1\n"
            "  0.500 (0.38-0.75) loss\n"
            "geometric mean, all cases (3): 10.000; each capped at 3: 1.651\n"
            "geometric mean, optimised cases (2): 2.000; each capped at 3: 1.225\n"
            "geometric mean, optimised cases longer than 0.1 ms (1): 0.500; each capped at 3: 0.500\n"
            "median creation time, cache cold: 0.750 ms; the peer's: 2.000 ms\n");
}

TEST(Report, AMedianFarFromTheFastestTimeIsFlagged) {
  Outcome outcome = compared("stalled", 1, 8, true);
  outcome.peer->timing->fastest = 1;
  EXPECT_THAT(comparison_line(outcome, "peer"), testing::EndsWith("; unsteady"));
  EXPECT_THAT(comparison_summary({&outcome, 1}, "Peer 1"), HasSubstr("\nunsteady: 1,"));
}

TEST(Report, JsonHasOneObjectForEachCase) {
  EXPECT_EQ(json_line(compared("1x1_n\"a\"", 2, 1, true), true),
            R"({"repro":"1x1_n\"a\"","status":"PASSED","reason":"","impl":"jit:x","ms":2.0,"fastest_ms":2.0,)"
            R"("create_ms":0.75,)"
            R"("peer_impl":"theirs","peer_ms":1.0,"peer_create_ms":2.0,"speedup":0.5,)"
            R"("operations":0.0,"bytes":0.0,"cache_lines":0.0,"tensors":{}})");
  const TemporaryFolder folder;
  run_bench("--jsonl=" + folder.path("cases") + " --matmul --encoding=,csr:: 4x4:4x4n\xFF");
  EXPECT_THAT(
      split(read_file(folder.path("cases")), '\n'),
      ElementsAre(HasSubstr(R"("status":"PASSED")"),
                  testing::ContainsRegex(R"("status":"UNIMPLEMENTED","reason":"Kiln has no .*","impl":"","ms":null)"),
                  ""));
}

TEST(Peer, AMissingModuleSaysHowToGetIt) {
  EXPECT_THAT([] { load_peer("absent"); }, testing::ThrowsMessage<UsageError>(HasSubstr("make peers")));
}

#ifdef KILN_HAS_ONEDNN
TEST(Peer, OnednnAgreesWithKilnAndTheOracles) {
  for (const char* command :
       {"--matmul --wtag=any,acb --bia-dt=f32 --bia_mask=4 --attr-post-ops=sum:0.5+gelu_erf+add:f32:5,prelu:2+log "
        "3x10x30:1x30x17",
        "--matmul --stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=1:0,3:3 9x30:30x17",
        "--matmul --dt=u8:s8:f32 --attr-scales=src:common:0.25+wei:per_oc+dst:common:2 --attr-zero-points=src:common:1 "
        "9x30:30x17",
        "--matmul --dt=f32:s4:f32 --attr-fpmath=strict:true --attr-scales=wei:per_ocic:f32:32x1 3x128:128x64",
        "--ip --attr-post-ops=relu mb5ic7ih3oc19", "--reorder --ddt=s4,f4_e2m1 8x32",
        "--reduction --stag=abx,aBx8b --alg=mean,max,mul,norm_lp_sum --p=2 3x20x10:3x1x1",
        "--reorder --sdt=u8 --ddt=s8,f32 --dtag=nChw16c,hwio --attr-scales=dst:per_dim_1 "
        "--attr-zero-points=src:common:3 3x19x5x2"}) {
    const Transcript result = run_bench(std::string("--vs=onednn ") + command);
    EXPECT_EQ(result.exit_code, 0) << result.out << result.err;
    EXPECT_EQ(result.lines_with(" agrees").size(), result.statuses().size()) << result.out;
  }
}

TEST(Peer, OnednnIsTimedBesideKiln) {
  const Transcript result = run_bench("--vs=onednn --mode=F --matmul 8x8:8x8 64x64:64x64");
  EXPECT_EQ(result.lines_with("vs onednn: speed-up ").size(), 2);
  EXPECT_THAT(result.out, HasSubstr("geometric mean, all cases (2): "));
}
#endif

}  // namespace
}  // namespace kiln::bench
