#include "runtime/tuning_file.hpp"

#include <pthread.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <ranges>
#include <system_error>

#include "core/check.hpp"
#include "core/lazy.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/host.hpp"
#include "runtime/plan_state.hpp"
#include "runtime/private_files.hpp"

namespace kiln {
namespace {

constexpr std::string_view tuning_heading = "Kiln tunings, format 1";
constexpr const char* usual_name = "tuning.txt";

/// All that a tuning's worth depends on, but for the problem.
std::string section_of(const Device& device) {
  const std::string text = fmt::format("Kiln {}; {}; {}", KILN_VERSION, device.name(), device.isa());
  if (device.driver() != nullptr) return fmt::format("[{}; {} processors]", text, target_of_gpu(device).processors);
  const Target& target = host_targets_from(device.isa()).front();
  return fmt::format("[{}; caches of {}, {} and {} KiB]", text, target.l1_bytes / 1024, target.l2_bytes / 1024,
                     target.l3_bytes / 1024);
}

/// By section.
using Tunings = std::map<std::string, TuningsByProblem>;

std::string usual_tuning_file() {
  const std::filesystem::path folder = disk_cache_folder();
  return folder.empty() ? "" : (folder / usual_name).string();
}

/// Without links or dots. If that cannot be found, whatever uses the path will give the cause.
std::filesystem::path real_path(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path real = weakly_canonical(absolute(path, ignored), ignored);
  return real.empty() ? path : real;
}

bool is_in_cache(const std::filesystem::path& real) {
  const std::filesystem::path cache = disk_cache_folder();
  return !cache.empty() && real.native().starts_with((real_path(cache) / "").native());
}

/// A file in a folder that cannot be entered counts as absent.
bool is_absent(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) != 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES);
}

void check_open(const OpenFile& file, const std::string& path, bool must_be_private) {
  if (!file.is_open()) fail(Error::Kind::system, "cannot read {}: {}", path, std::system_category().message(errno));
  const std::string why = must_be_private ? file.why_untrusted() : "";
  if (!why.empty()) fail(Error::Kind::system, "{} is not private: {}", path, why);
}

/// Nobody has asked for the file in the cache's folder, so it is trusted no more than the kernels beside it.
std::string text_of(const std::string& path) {
  const bool is_usual = path == usual_tuning_file();
  const auto read = [&](const OpenFile& file) {
    check_open(file, path, is_usual);
    std::optional<std::string> text = file.contents();
    if (!text) fail(Error::Kind::system, "cannot read {}: it is not a regular file, or reading it failed", path);
    return std::move(*text);
  };
  if (!is_usual) return read(OpenFile::at(path));
  const std::string cache = disk_cache_folder();
  const OpenFile folder = OpenFile::folder(cache);
  check_open(folder, cache, true);
  return read(folder.file(usual_name));
}

Tunings read_tunings(const std::string& path, bool may_be_absent) {
  Tunings tunings;
  if (may_be_absent && is_absent(path)) return tunings;
  const std::string text = text_of(path);
  TuningsByProblem* section = nullptr;
  int number = 0;
  for (const auto part : std::views::split(text, '\n')) {
    std::string line(part.begin(), part.end());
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
  return tunings;
}

/// The file as it was read.
struct LoadedTunings {
  std::string path;
  int64_t earlier_saves = 0;
  Tunings tunings;
  mutable std::atomic<bool> has_warned = false;
};
using SharedTunings = std::shared_ptr<const LoadedTunings>;

/// By this process, to the file that it reads.
constinit std::atomic<int64_t> saves_so_far = 0;
/// It is held only to copy or swap a pointer.
constinit std::mutex tunings_mutex;

// A child of `fork` must not inherit the lock from a thread that it does not have.
[[gnu::constructor(101)]] void hold_tunings_during_fork() {
  pthread_atfork([] { tunings_mutex.lock(); }, [] { tunings_mutex.unlock(); }, [] { tunings_mutex.unlock(); });
}

SharedTunings loaded_tunings() {
  // Never destroyed, so that threads may still make plans while the process exits.
  static constinit Lazy<std::unique_ptr<SharedTunings>> holder;
  SharedTunings& latest = *holder.get([] { return std::make_unique<SharedTunings>(); });
  const std::string path = tuning_file();
  // Counted before the file is read, so that a save meanwhile is not missed.
  const int64_t saves = saves_so_far;
  const auto is_fresh = [&] { return latest != nullptr && latest->path == path && latest->earlier_saves >= saves; };
  if (const std::scoped_lock lock(tunings_mutex); is_fresh()) return latest;

  const auto loaded = std::make_shared<LoadedTunings>();
  loaded->path = path;
  loaded->earlier_saves = saves;
  std::string warning;
  try {
    if (!path.empty()) loaded->tunings = read_tunings(path, path == usual_tuning_file());
  } catch (const Error& error) {
    warning = fmt::format("the tuning file is ignored: {}", error.what());
  }
  SharedTunings stale;
  {
    const std::scoped_lock lock(tunings_mutex);
    if (is_fresh()) return latest;
    stale = std::exchange(latest, loaded);
  }
  if (!warning.empty()) warn(warning);
  return loaded;
}

}  // namespace

std::string tuning_file() {
  if (const char* const chosen = secure_getenv("KILN_TUNING_FILE")) return chosen;
  return usual_tuning_file();
}

std::shared_ptr<const TuningsByProblem> saved_tunings(const Device& device) {
  const SharedTunings loaded = loaded_tunings();
  const Tunings& tunings = loaded->tunings;
  if (tunings.empty() || !device.is_present()) return nullptr;
  const std::string section = section_of(device);
  if (const auto found = tunings.find(section); found != tunings.end()) return {loaded, &found->second};
  if (!loaded->has_warned.exchange(true)) {
    warn(fmt::format("the tuning file is ignored: {} is for {}, but this is {}; run kiln-bench --tune again",
                     loaded->path, tunings.rbegin()->first, section));
  }
  return nullptr;
}

void save_tuning(const Plan& plan, const std::string& path) {
  const Plan::State& state = plan.state();
  if (state.tuned_problem.empty()) reject("save_tuning: the plan was not made with PlanOptions::tuning");
  if (path.empty()) reject("save_tuning: there is no file to save in; name one, or set KILN_TUNING_FILE");
  const std::filesystem::path file = real_path(path);
  const bool is_in_use = file == real_path(tuning_file());
  const Readers readers = is_in_cache(file) ? Readers::owner : Readers::all;  // A server may run as another user.
  make_folder(file.parent_path(), readers);
  const FolderLock lock(file.parent_path());
  Tunings tunings = read_tunings(path, true);
  tunings[section_of(state.device)][state.tuned_problem] = state.tuning;

  std::string text = fmt::format("{}\n", tuning_heading);
  for (const auto& [section, problems] : tunings) {
    text += fmt::format("\n{}\n", section);
    for (const auto& [problem, tuning] : problems) text += fmt::format("{} = {}\n", problem, to_string(tuning));
  }
  replace_file(file, text, readers);
  if (is_in_use) ++saves_so_far;
}

}  // namespace kiln
