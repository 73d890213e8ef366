// The input's first line is a command line. The rest is files, parted by lines of "%%" and held in memory. A path that
// ends in the digit N names file N, and standard input has the text of file 0.

#include <sstream>
#include <vector>

#include "input/script.hpp"
#include "targets.hpp"
#include "text.hpp"

namespace kiln::bench::fuzz {
namespace {

constexpr RunLimits small_limits{.cases = 64, .batch_bytes = 16 << 10, .batch_files = 32};

struct Listed {
  std::vector<std::string> cases;
  std::string error;
  int64_t counted = 0;

  bool operator==(const Listed&) const = default;
  bool is_too_long() const { return error.find("KiB of them") != std::string::npos; }
};

std::vector<std::string> files_in(std::string_view text) {
  constexpr std::string_view divider = "\n%%\n";
  std::vector<std::string> files;
  for (size_t end = 0; end != std::string_view::npos;) {
    end = text.find(divider);
    files.emplace_back(text.substr(0, end));
    if (end != std::string_view::npos) text.remove_prefix(end + divider.size());
  }
  return files;
}

Listed list_cases(std::string_view command, const std::vector<std::string>& files, bool checks_reproducers) {
  const auto identify = [&](const std::string& path) -> std::optional<FileSystem::Identity> {
    const auto number = static_cast<size_t>(path.back() - '0');
    return number < files.size() ? std::optional(FileSystem::Identity{.number = number}) : std::nullopt;
  };
  const auto read = [&](const std::string& path, size_t most) { return files[identify(path)->number].substr(0, most); };
  std::istringstream standard_input(files[0]);
  Script script({identify, read}, &standard_input, small_limits);

  Listed listed;
  const auto on_case = [&](const Case& bench_case) {
    listed.cases.push_back(script.settings().text() + script.filter().text() + bench_case.text(false));
    // The first, second, fourth... are a sample that costs little.
    const size_t count = listed.cases.size();
    if (checks_reproducers && (count & (count - 1)) == 0) require_reproducible(*script.driver(), bench_case);
  };
  const auto ignore = [](std::string_view) {};
  try {
    script.run(split(command, ' '), {ignore, on_case, ignore});
    listed.counted = script.cases();
  } catch (const UsageError& error) {
    listed.error = error.what();
  }
  return listed;
}

}  // namespace

int kiln_fuzz_batch(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view command = input.substr(0, input.find('\n'));
  std::vector<std::string> files = files_in(input.substr(std::min(command.size() + 1, size)));
  const auto mentions = [&](std::string_view text) { return input.find(text) != std::string_view::npos; };

  const Listed listed = list_cases(command, files, true);
  require(std::ssize(listed.cases) <= small_limits.cases, "the limit on cases is kept");
  require(printable(listed.error, SIZE_MAX) == listed.error, "an error has no control characters", listed.error);
  const bool is_glued = mentions("\\");  // A token may then be anything.
  if (listed.error.empty() && !is_glued && !mentions("match=")) {
    require(listed.counted == std::ssize(listed.cases), "as many cases are counted as are listed");
  }
  if (!listed.error.empty() && !listed.cases.empty() && !is_glued && !mentions("batch=-")) {
    require(listed.error.find("both give one tensor's layout") != std::string::npos,
            "a bad token is found before any case runs", listed.error);
  }

  for (std::string& file : files) file = saved_otherwise(file);
  const Listed again = list_cases(command, files, false);
  require(again == listed || again.is_too_long() || listed.is_too_long(), "it does not matter how files were saved",
          listed.error + " / " + again.error);
  return 0;
}

}  // namespace kiln::bench::fuzz
