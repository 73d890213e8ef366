#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "data/npy.hpp"
#include "harness.hpp"

namespace kiln::bench {
namespace {

constexpr const char* one_line_log =
    "onednn_verbose,exec,cpu,reorder,x,undef,src:f32::blocked:a::f0 dst:f32::blocked:a::f0,,,2,1\n";

TEST(Overwrites, NoOutputReplacesAnInputInEitherOrderOrByAnotherName) {
  const TemporaryFolder folder;
  write_npy(folder.path("x.npy"), {{2}, {1, 2}}, s8);
  const std::string file = folder.write("file", "");
  std::filesystem::create_hard_link(file, folder.path("link"));
  struct Input {
    std::string bytes;
    std::string options;
  };
  for (const auto& [bytes, options] : std::initializer_list<Input>{
           {one_line_log, "--replay=" + file},
           {"2", "--reorder --batch=" + file},
           {"2", "--reorder 3 --batch=" + folder.write("outer", "--batch=file")},
           {read_file(folder.path("x.npy")), "--reorder --input=src:" + file + " 2"},
           {"Kiln tunings, format 1\n", "--tune=" + file + " --reorder 2"},
       }) {
    for (const std::string option : {"--jsonl=", "--report=", "--output=dst:"}) {
      const std::string output = option + folder.path("link");
      for (const std::string& command : {output + " " + options, options + " " + output}) {
        folder.write("file", bytes);
        // An output that follows the last problem is not written, so there is one more.
        const Transcript result = run_bench("--mode=F " + command + (options.starts_with("--replay") ? "" : " 2"));
        EXPECT_THAT(result.err, HasSubstr("would overwrite '" + folder.path("link"))) << command;
        EXPECT_EQ(result.out, "") << command;
        EXPECT_EQ(read_file(file), bytes) << command;
      }
    }
  }
}

TEST(Overwrites, AFileOnStandardInputIsAnInput) {
  const TemporaryFolder folder;
  const std::string file = folder.write("file", one_line_log);
  const int earlier = dup(STDIN_FILENO);
  const int opened = open(file.c_str(), O_RDONLY);
  dup2(opened, STDIN_FILENO);
  EXPECT_THAT(run_piped("--mode=S --replay=- --report=" + file, one_line_log).err, HasSubstr("would overwrite"));
  EXPECT_THAT(run_piped("--jsonl=" + file + " --reorder --batch=-", "2").err, HasSubstr("would overwrite"));
  dup2(earlier, STDIN_FILENO);
  close(opened);
  close(earlier);
  EXPECT_EQ(read_file(file), one_line_log);
}

TEST(Overwrites, ACaseMayReadWhatAnEarlierOneSavedAndADeviceMayBeBoth) {
  const TemporaryFolder folder;
  const std::string file = folder.write("x.npy", "stale");
  EXPECT_THAT(run_bench("--reorder --output=dst:" + file + " 2x3 --input=src:" + file + " 2x3").statuses(),
              ElementsAre("PASSED", "PASSED"));
  EXPECT_EQ(run_bench("--jsonl=/dev/null --reorder --batch=/dev/null 2").exit_code, 0);
}

}  // namespace
}  // namespace kiln::bench
