#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "kiln/kiln.hpp"

namespace kiln {
namespace {

TEST(PerfMap, NamesEachKernelOnRequest) {
  if (Device::cpu().isa() == "none") GTEST_SKIP() << "no generated code";
  const std::string path = "/tmp/perf-" + std::to_string(getpid()) + ".map";
  const auto compile = [] {
    clear_cache();
    make_plan(Reduction{{f32, {3, 100}}, {f32, {3, 1}}}, Device::cpu());
  };
  std::filesystem::remove(path);
  compile();
  EXPECT_FALSE(std::filesystem::exists(path));

  setenv("KILN_PERF_MAP", "1", 1);
  compile();
  unsetenv("KILN_PERF_MAP");
  std::string line;
  std::getline(std::ifstream(path), line);
  std::filesystem::remove(path);
  EXPECT_THAT(line, testing::MatchesRegex("[0-9a-f]+ [0-9a-f]+ kiln:rows:[a-z0-9_]+"));
}

}  // namespace
}  // namespace kiln
