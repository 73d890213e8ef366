// Batch files, standard input and logs: how they may be saved, and the limits on them.

#include <filesystem>
#include <sstream>

#include "harness.hpp"
#include "input/limits.hpp"
#include "input/script.hpp"

namespace kiln::bench {
namespace {

std::string repeated(const std::string& text, size_t count, std::string_view separator = "") {
  return join(std::vector(count, text), separator);
}

/// The error of a run that must end before its first case.
std::string refusal_of(const std::string& command) {
  const Transcript result = run_bench("--mode=L " + command);
  EXPECT_NE(result.exit_code, 0) << command.substr(0, 200);
  EXPECT_EQ(result.out, "") << command.substr(0, 200);
  return result.err;
}

TEST(Batch, FilesAndPipesGiveTheSameCasesHoweverTheyWereSaved) {
  const TemporaryFolder folder;
  for (const std::string line_end : {"\n", "\r\n", "\r"}) {
    for (const std::string mark : {"", "\xEF\xBB\xBF"}) {
      const std::string text = join(
          {mark + "# sizes", "--alg=max, \\", "  # glued", "  min 2x2:1n#1 # no", mark + "--alg=sum \\ ,mul\t3x3:1"},
          line_end);
      const auto cases = ElementsAre("--alg=max 2x2:1x1_n#1", "--alg=min 2x2:1x1_n#1", "3x3:1x1", "--alg=mul 3x3:1x1");
      EXPECT_THAT(run_bench("--mode=L --reduction --batch=" + folder.write("cases", text)).cases(), cases);
      EXPECT_THAT(run_piped("--mode=L --reduction --batch=-", text).cases(), cases);
    }
  }
  const std::string utf16 = folder.write("wide", std::string("\xFF\xFE-\0-\0", 6));
  EXPECT_THAT(refusal_of("--reorder --batch=" + utf16), HasSubstr("save it as UTF-8"));
}

TEST(Batch, AFileFindsItsSiblingsAndItsStateOutlivesIt) {
  const TemporaryFolder folder;
  folder.write("suite/shapes", "2x2:1");
  const std::string test = folder.write("suite/test", "--batch=shapes --alg=max --batch=shapes");
  EXPECT_THAT(run_bench("--mode=L --reduction --batch=" + test + " 3x3:1").cases(),
              ElementsAre("2x2:1x1", "--alg=max 2x2:1x1", "--alg=max 3x3:1x1"));
}

TEST(Batch, AFilePrefersItsOwnSiblingToAnyOtherOfThatName) {
  const TemporaryFolder folder;
  folder.write("shapes", "1x1");
  folder.write("bert/shapes", "2x2");
  folder.write("gpt/shapes", "3x3");
  folder.write("bert/shared", "4x4");
  folder.write("bert/all", "--batch=shapes");
  folder.write("gpt/all", "--batch=shapes --batch=shared");
  const std::filesystem::path earlier = std::filesystem::current_path();
  std::filesystem::current_path(folder.path(""));
  const Transcript result = run_bench("--mode=L --softmax --batch=bert/all --batch=gpt/all --batch=shapes");
  std::filesystem::current_path(earlier);
  EXPECT_THAT(result.cases(), ElementsAre("2x2", "3x3", "4x4", "1x1"));
}

TEST(Batch, ReproducersInAFileGiveTheirOwnCases) {
  const TemporaryFolder folder;
  const std::string file = folder.write("cases", "--mode=L --matmul --wtag=ba 2x3:3x4\n--mode=L --matmul 5x6:6x7\n");
  EXPECT_THAT(run_bench("--matmul --batch=" + file).cases(), ElementsAre("--wtag=ba 2x3:3x4", "5x6:6x7"));
  EXPECT_THAT(refusal_of("--reorder --batch=" + file), HasSubstr("a run has one driver"));
}

TEST(Batch, AnErrorGivesFileLineAndTokenBeforeAnyCaseRuns) {
  const TemporaryFolder folder;
  const std::string inner = folder.write("inner", "2x2\r\n\r\n--st\\\r\nga=ab\r\n");
  EXPECT_EQ(refusal_of("--reorder 1 --batch=" + folder.write("outer", "3x3\n--batch=inner")),
            "kiln-bench: " + inner + ":3: --stga=ab: not an option of --reorder; did you mean --stag?\n");
  EXPECT_THAT(refusal_of("--reorder --batch=" + folder.write("cases", "2x2\n3by3")), HasSubstr("cases:2: 3by3: "));
  EXPECT_THAT(refusal_of("--reorder --batch=" + folder.write("cases", "2x2\n--batch=absent")),
              HasSubstr("cases:2: --batch=absent: cannot find"));
}

TEST(Batch, StandardInputRunsEachLineBeforeItReadsTheNext) {
  const Transcript result = run_piped("--mode=L --softmax --batch=-", "2x2\n\n4x4 3by3\n5x5\n");
  EXPECT_THAT(result.cases(), ElementsAre("2x2"));
  EXPECT_THAT(result.err, HasSubstr("standard input:3: 3by3: "));
  // What follows it is judged by the state that it leaves.
  EXPECT_THAT(run_piped("--mode=F --softmax --batch=- --max-ms-per-prb=20 2", "--mode=L").cases(), ElementsAre("2"));
}

TEST(Batch, AFileThatIncludesItselfIsRefusedByAnyName) {
  const TemporaryFolder folder;
  const std::string first = folder.path("first");
  folder.write("second", "2x2 --batch=first");
  folder.write("first", "");
  std::filesystem::create_symlink(first, folder.path("soft"));
  std::filesystem::create_hard_link(first, folder.path("hard"));
  for (const std::string name : {"first", "./first", "soft", "hard", "second"}) {
    folder.write("first", "2x2 --batch=" + name);
    const std::string chain = first + " -> " + folder.path(name) + (name == "second" ? " -> " + first : "");
    EXPECT_THAT(refusal_of("--reorder 1 --batch=" + first), HasSubstr("includes itself: " + chain + "\n"));
  }
  EXPECT_THAT(run_piped("--reorder --batch=-", "--batch=-\n").err, HasSubstr("standard input includes itself"));
}

TEST(Limits, IncludesMayNotDoubleOrNestWithoutEnd) {
  const TemporaryFolder folder;
  const auto chain_of = [&](size_t depth, size_t copies) {
    for (size_t i = 1; i < depth; ++i)
      folder.write(fmt::format("f{}", i), repeated(fmt::format("--batch=f{} ", i + 1), copies));
    folder.write(fmt::format("f{}", depth), "2x2");
    return "--batch=" + folder.path("f1");
  };
  EXPECT_THAT(refusal_of("--reorder " + chain_of(60, 2)), HasSubstr("at most 100000 batch files"));
  // These are refused for the size of the last file, without its being gone through for each inclusion.
  const std::string doubling = "--reorder " + chain_of(16, 2);
  folder.write("f16", repeated("2 ", 400));
  EXPECT_THAT(refusal_of(doubling), HasSubstr("--batch=f2: a run may have at most 10000000 cases\n"));
  folder.write("f16", std::string(10000, ' '));
  EXPECT_THAT(refusal_of(doubling), HasSubstr("256 MiB"));
  EXPECT_THAT(run_bench("--mode=L --softmax " + chain_of(64, 1)).cases(), ElementsAre("2x2"));
  EXPECT_THAT(refusal_of("--reorder " + chain_of(65, 1)), HasSubstr("at most 64 deep"));
  EXPECT_THAT(refusal_of("--reorder --batch=" + folder.path("f30") + " --batch=f30 --batch=f1"), HasSubstr("64 deep"));

  std::string folders;
  for (size_t i = 0; i <= most_batch_folders; ++i) folders += " --batch=" + folder.path(repeated("./", i) + "f65");
  EXPECT_THAT(refusal_of("--reorder" + folders), HasSubstr("at most 256 folders"));
}

TEST(Limits, TooManyCasesAreRefusedBeforeTheFirst) {
  std::string lists;
  for (const char* option : {"--mb=", "--alpha=", "--beta=", "--runtime-dim-mask=", "--ctx-init=", "--ctx-exe="})
    lists += option + repeated("1", 2000, ",") + " ";
  EXPECT_THAT(refusal_of("--eltwise 2 " + lists + "3"),
              HasSubstr("at most 10000000 cases, and this problem adds 6.4e+19"));
  EXPECT_THAT(refusal_of("--repeats-per-prb=9223372036854775807 --eltwise 2"), HasSubstr("at most 10000000 cases"));
  EXPECT_THAT(refusal_of("--repeats-per-prb=5000000 --eltwise --match=absent 2 3 4"), HasSubstr("4: a run may have"));
}

TEST(Limits, CasesAreCountedExactly) {
  const auto count_within = [](int64_t most) {
    int64_t count = 0;
    Script({}, nullptr, {.cases = most})
        .run(split("--matmul --bia-dt=undef,f32,bf16 --bia_mask=1,2 --wtag=ab,ba 2x2:2x2", ' '),
             {.on_case = [&](const Case&) { ++count; }});
    return count;
  };
  EXPECT_EQ(count_within(10), 10);
  EXPECT_THROW(count_within(9), UsageError);
}

TEST(Limits, EndlessFilesTokensAndLinesAreRefused) {
  const TemporaryFolder folder;
  const std::string longest = "2n" + std::string(longest_token - 2, 'a');
  EXPECT_THAT(run_bench("--mode=L --reorder --batch=" + folder.write("f", longest)).statuses(), ElementsAre("LISTED"));
  for (const std::string& text : {longest + "a", longest + "\\ a", repeated("12345678\\ ", 10000)}) {
    EXPECT_THAT(refusal_of("--reorder --batch=" + folder.write("f", "1\n" + text)),
                ContainsRegex("f:2: .*: a token may have at most 64 KiB"));
  }
  EXPECT_THAT(refusal_of("--reorder --batch=/dev/zero"), HasSubstr("256 MiB"));
  EXPECT_THAT(run_piped("--reorder --batch=-", "\n" + std::string(longest_piped_line + 1, ' ')).err,
              HasSubstr("line 2 is longer than 1 MiB"));
  EXPECT_THAT(refusal_of("--replay=/dev/zero"), HasSubstr("cannot read '/dev/zero': line 1 is longer than 64 MiB"));
}

TEST(Limits, APatternMayNotExplode) {
  EXPECT_THAT(refusal_of(R"(--reorder --match=\(\(a\{255\}\)\{,255\}\)\{1,255\} 2)"), HasSubstr("at most 10000"));
  EXPECT_THAT(refusal_of(R"(--reorder --match=\(a*\)*\1b 2)"), HasSubstr("no back-references"));
  for (const char* anchors : {R"(\b)", R"(\(^\|$\))"})
    EXPECT_THAT(refusal_of("--reorder --match=" + repeated(anchors, 20) + " 2"), HasSubstr("no anchors but"));
  EXPECT_THAT(run_bench(R"(--mode=L --softmax --match=^2\([^y]\)[0-9]\{2,3\}$ 2x2 2x20)").cases(), ElementsAre("2x20"));
}

TEST(Limits, LinesOfAnyLengthAreReadWhole) {
  for (const size_t length : {0, 4094, 4095, 4096, 8190, 8191}) {
    const std::string text(length, 'a');
    std::istringstream stream(text + "\nb" + text);
    LineReader reader(stream, length + 1);
    std::vector<std::string> lines;
    for (std::string line; reader.read(line);) lines.push_back(line);
    EXPECT_THAT(lines, ElementsAre(text, "b" + text)) << length;
  }
}

TEST(Limits, ALogMayHaveTabsAndLongLines) {
  const std::string line =
      "onednn_verbose,v1,primitive,exec,cpu,eltwise,ref,forward_inference,data:f32::blocked:ab::f0,,"
      "alg:eltwise_elu alpha:2 beta:0,2x3,0.5\n";
  const std::string tabbed = join(split(join(split(line, ' '), "\t\t"), ','), ",\t");
  const std::string huge = "onednn_verbose,exec,cpu,eltwise,,,,,," + std::string(longest_token, '1') + ",1\n";
  const Transcript result = run_piped("--mode=L --replay=-", std::string(1 << 20, '.') + line + tabbed + huge);
  EXPECT_THAT(result.cases(), ElementsAre("--dir=FWD_I --tag=ab --alg=elu --alpha=2 --beta=0 2x3"));
  EXPECT_THAT(result.out, HasSubstr("replayed: 1 of 2, with 50.0%"));
  EXPECT_THAT(result.out, HasSubstr("it is longer than 64 KiB"));
}

}  // namespace
}  // namespace kiln::bench
