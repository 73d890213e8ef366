#include "runtime/tuning_file.hpp"

#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "core/check.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/host.hpp"
#include "runtime/plan_state.hpp"
#include "runtime/private_files.hpp"

namespace kiln {
namespace {

constexpr std::string_view tuning_heading = "Kiln tunings, format 1";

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
  TuningsByProblem* section = nullptr;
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

}  // namespace

std::string tuning_file() {
  if (const char* const chosen = secure_getenv("KILN_TUNING_FILE")) return chosen;
  return usual_tuning_file();
}

const TuningsByProblem* saved_tunings(const Device& device) {
  const LoadedTunings& loaded = loaded_tunings();
  if (loaded.tunings.empty() || !device.is_present()) return nullptr;
  const std::string section = section_of(device);
  if (const auto found = loaded.tunings.find(section); found != loaded.tunings.end()) return &found->second;
  if (!loaded.has_warned.exchange(true)) {
    warn(fmt::format("the tuning file is ignored: {} is for {}, but this is {}; run kiln-bench --tune again",
                     loaded.path, loaded.tunings.rbegin()->first, section));
  }
  return nullptr;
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
