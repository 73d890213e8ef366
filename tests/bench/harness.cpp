#include "harness.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "drivers/driver.hpp"

namespace kiln::bench {

std::vector<std::string> Transcript::lines_with(const std::string& text) const {
  std::vector<std::string> lines = split(out, '\n');
  std::erase_if(lines, [&](const std::string& line) { return line.find(text) == std::string::npos; });
  return lines;
}

namespace {

/// The result lines, without those that the summary repeats.
std::vector<std::string> results_of(const Transcript& transcript) {
  return Transcript{.out = transcript.out.substr(0, transcript.out.find("= Failed cases"))}.lines_with("__REPRO: ");
}

}  // namespace

std::vector<std::string> Transcript::statuses() const {
  std::vector<std::string> lines = results_of(*this);
  for (std::string& line : lines) line = split(split(line, ' ')[0], ':')[1];
  return lines;
}

std::vector<std::string> Transcript::cases() const {
  std::vector<std::string> lines = results_of(*this);
  for (std::string& line : lines) {
    for (const Driver& known : drivers()) {
      const std::string driver = fmt::format("--{} ", known.name);
      if (const size_t place = line.find(driver); place != std::string::npos) line.erase(0, place + driver.size());
    }
  }
  return lines;
}

bool Transcript::is_right() const {
  const std::vector<std::string> all = statuses();
  return exit_code == 0 && !all.empty() &&
         std::ranges::all_of(all, [](const std::string& status) { return is_one_of(status, "PASSED MISTRUSTED"); });
}

Transcript run_bench(const std::string& command, const Tamper& tamper) {
  std::ostringstream out;
  std::ostringstream err;
  const int exit_code = run(split(command, ' '), {out, err, 0, tamper});
  return {exit_code, out.str(), err.str()};
}

Transcript run_piped(const std::string& command, const std::string& input) {
  std::istringstream in(input);
  std::ostringstream out;
  std::ostringstream err;
  const int exit_code = run(split(command, ' '), {out, err, 0, {}, &in});
  return {exit_code, out.str(), err.str()};
}

TemporaryFolder::TemporaryFolder() : folder_(testing::TempDir() + "kiln-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
}

TemporaryFolder::~TemporaryFolder() { std::filesystem::remove_all(folder_); }

std::string TemporaryFolder::write(const std::string& name, const std::string& bytes) const {
  std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
  std::ofstream(path(name), std::ios::binary) << bytes;
  return path(name);
}

}  // namespace kiln::bench
