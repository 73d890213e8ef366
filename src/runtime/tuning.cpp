#include "runtime/tuning.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <system_error>

#include "core/check.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/host.hpp"
#include "runtime/plan_state.hpp"
#include "runtime/private_files.hpp"

namespace kiln {
namespace {

constexpr std::string_view tuning_heading = "Kiln tunings, format 1";
constexpr int most_overrating = 3;

template <class SomeTuning>
auto numbers_of(SomeTuning& tuning) {
  auto& [l1, l2, l3, processors] = tuning.overrating;
  using Number = std::pair<std::string_view, decltype(&tuning.threads)>;
  return std::to_array<Number>(
      {{"threads=", &tuning.threads}, {"l1=", &l1}, {"l2=", &l2}, {"l3=", &l3}, {"processors=", &processors}});
}

/// All that a tuning's worth depends on, but for the problem.
std::string section_of(const Device& device) {
  const std::string text = fmt::format("Kiln {}; {}; {}", KILN_VERSION, device.name(), device.isa());
  if (device.driver() != nullptr) return fmt::format("[{}; {} processors]", text, target_of_gpu(device).processors);
  const Target& target = host_targets_from(device.isa()).front();
  return fmt::format("[{}; caches of {}, {} and {} KiB]", text, target.l1_bytes / 1024, target.l2_bytes / 1024,
                     target.l3_bytes / 1024);
}

/// By section, then by problem.
using Tunings = std::map<std::string, std::map<std::string, Tuning>>;

std::string usual_tuning_file() {
  const std::filesystem::path folder = disk_cache_folder();
  return folder.empty() ? "" : (folder / "tuning.txt").string();
}

Tunings read_tunings(const std::string& path, bool may_be_absent) {
  Tunings tunings;
  std::ifstream file(path);
  if (!file && errno == ENOENT && may_be_absent) return tunings;
  if (file && path == usual_tuning_file()) {
    const std::string why = OpenFile::folder(disk_cache_folder()).why_untrusted();
    if (!why.empty()) fail(Error::Kind::system, "the folder of {} is not private: {}", path, why);
  }
  std::map<std::string, Tuning>* section = nullptr;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    const size_t equals = line.find(" = ");
    try {
      if (++number == 1) {
        if (!line.ends_with(tuning_heading)) reject("it does not begin with '{}'", tuning_heading);
      } else if (line.starts_with('[')) {
        section = &tunings[line];
      } else if (section != nullptr && equals != std::string::npos) {
        (*section)[line.substr(0, equals)] = parse_tuning(line.substr(equals + 3));
      } else if (!line.empty()) {
        reject("it must be [MACHINE], or after that PROBLEM = TUNING");
      }
    } catch (const Error& error) {
      reject("{}:{}: {}", path, number, error.what());
    }
  }
  if (!file.eof()) fail(Error::Kind::system, "cannot read {}: {}", path, std::system_category().message(errno));
  return tunings;
}

/// The file as it was read. None is ever freed, and no lock guards them, which a fork could leave held.
struct LoadedTunings {
  std::string path;
  Tunings tunings;
  const LoadedTunings* earlier = nullptr;
  mutable std::atomic<bool> has_warned = false;
  mutable std::atomic<bool> is_stale = false;
};
constinit std::atomic<const LoadedTunings*> latest_tunings = nullptr;

const LoadedTunings& loaded_tunings() {
  std::string path = tuning_file();
  const LoadedTunings* latest = latest_tunings.load();
  if (latest != nullptr && latest->path == path && !latest->is_stale) return *latest;
  auto loaded = std::make_unique<LoadedTunings>(std::move(path), Tunings(), latest);
  std::string fault;
  try {
    if (!loaded->path.empty()) loaded->tunings = read_tunings(loaded->path, loaded->path == usual_tuning_file());
  } catch (const Error& error) {
    fault = error.what();
  }
  if (!latest_tunings.compare_exchange_strong(latest, loaded.get())) return *latest;
  if (!fault.empty()) warn("the tuning file is ignored: " + fault);
  return *loaded.release();
}

/// Lets one process at a time change a file in the folder.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder) : file_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    flock(file_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  /// A child of fork may share the descriptor, so closing it would not be enough.
  ~FolderLock() {
    flock(file_, LOCK_UN);
    close(file_);
  }

 private:
  int file_;
};

}  // namespace

std::string to_string(const Tuning& tuning) {
  std::string text = tuning.implementation;
  for (const auto& [name, value] : numbers_of(tuning)) {
    if (*value != 0) text += fmt::format("{}{}{}", text.empty() ? "" : "+", name, *value);
  }
  return text.empty() ? "default" : text;
}

Tuning parse_tuning(const std::string& text) {
  Tuning tuning;
  const auto numbers = numbers_of(tuning);
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, '+');) {
    const auto* number = std::ranges::find_if(numbers, [&](const auto& own) { return word.starts_with(own.first); });
    const char* const end = word.data() + word.size();
    if (word.starts_with("jit:")) {
      tuning.implementation = word;
    } else if (number != numbers.end()) {
      const auto [stop, error] = std::from_chars(word.data() + number->first.size(), end, *number->second);
      if (error != std::errc() || stop != end) reject("'{}' does not end with a whole number", word);
    } else if (word != "default") {
      reject("'{}' is no part of a tuning, such as jit:packed:avx2+threads=4+l1=1+l2=-1+l3=2+processors=1", word);
    }
  }
  check_tuning(tuning);
  return tuning;
}

void check_tuning(const Tuning& tuning) {
  if (tuning.threads < 0) reject("the tuning has threads={}; it must be 0 or more", tuning.threads);
  for (const auto& [name, value] : numbers_of(tuning)) {
    if (value != &tuning.threads && (*value < -most_overrating || *value > most_overrating))
      reject("the tuning has {}{}; it must be from {} to {}", name, *value, -most_overrating, most_overrating);
  }
}

const Target& overrated(const Target& target, const Overrating& overrating) {
  if (overrating == Overrating()) return target;  // NOLINT(bugprone-return-const-ref-from-parameter): it is static
  // The range of an overrating bounds the list. It has no lock, which a fork could leave held.
  struct Made {
    const Target* from = nullptr;
    Overrating overrating;
    Target target;
    const Made* next = nullptr;
  };
  static constinit std::atomic<const Made*> all = nullptr;
  for (const Made* made = all.load(); made != nullptr; made = made->next) {
    if (made->from == &target && made->overrating == overrating) return made->target;
  }
  auto* made = new Made{&target, overrating, target, all.load()};
  const auto scale = [](auto& size, int power) { size = power >= 0 ? size << power : ((size - 1) >> -power) + 1; };
  scale(made->target.l1_bytes, overrating.l1);
  scale(made->target.l2_bytes, overrating.l2);
  scale(made->target.l3_bytes, overrating.l3);
  if (target.is_gpu()) scale(made->target.processors, overrating.processors);
  while (!all.compare_exchange_weak(made->next, made)) {
  }
  return made->target;
}

std::string tuning_file() {
  if (const char* const chosen = secure_getenv("KILN_TUNING_FILE")) return chosen;
  return usual_tuning_file();
}

bool has_tunings(const Device& device) {
  const LoadedTunings& loaded = loaded_tunings();
  if (loaded.tunings.empty() || !device.is_present()) return false;
  const std::string section = section_of(device);
  if (loaded.tunings.contains(section)) return true;
  if (!loaded.has_warned.exchange(true)) {
    warn(fmt::format("the tuning file is ignored: {} is for {}, but this is {}; run kiln-bench --tune again",
                     loaded.path, loaded.tunings.rbegin()->first, section));
  }
  return false;
}

Tuning saved_tuning(const Device& device, const std::string& problem) {
  const Tunings& tunings = loaded_tunings().tunings;
  const auto section = tunings.find(section_of(device));
  if (section == tunings.end()) return {};
  const auto found = section->second.find(problem);
  return found != section->second.end() ? found->second : Tuning();
}

void save_tuning(const Plan& plan, const std::string& path) {
  const Plan::State& state = plan.state();
  if (state.tuned_problem.empty()) reject("save_tuning: the plan was not made with PlanOptions::tuning");
  if (path.empty()) reject("save_tuning: there is no file to save in; name one, or set KILN_TUNING_FILE");
  const std::filesystem::path file = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  make_private_folder(file.parent_path());
  const FolderLock lock(file.parent_path());
  Tunings tunings = read_tunings(path, true);
  tunings[section_of(state.device)][state.tuned_problem] = state.tuning;

  std::string text = fmt::format("{}\n", tuning_heading);
  for (const auto& [section, problems] : tunings) {
    text += fmt::format("\n{}\n", section);
    for (const auto& [problem, tuning] : problems) text += fmt::format("{} = {}\n", problem, to_string(tuning));
  }
  replace_file(file, text);
  if (path != usual_tuning_file()) chmod(file.c_str(), 0644);  // A server may run as another user.
  if (const LoadedTunings* latest = latest_tunings.load()) latest->is_stale = true;
}

}  // namespace kiln
