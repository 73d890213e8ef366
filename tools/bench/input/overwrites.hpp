#pragma once

// Keeps a run from writing over a file that it reads, whatever names it has and whichever option comes first.

#include <map>
#include <set>
#include <string>
#include <utility>

#include "input/batch.hpp"
#include "input/settings.hpp"

namespace kiln::bench {

/// Each function throws UsageError if a file is now both an input and an output.
class OverwriteGuard {
 public:
  explicit OverwriteGuard(FileSystem system) : system_(std::move(system)) {}

  void add_input(const std::string& path) { add(path, inputs_, outputs_); }
  void add_standard_input() { add_input("/dev/stdin"); }
  /// The log, the tuning file and the reports.
  void add_run_files(const Settings& settings);
  /// Those of --input and --output, for a case.
  void add_tensor_files(const Settings& settings);

 private:
  using Paths = std::map<FileSystem::Identity, std::string>;

  void add(const std::string& path, Paths& own, const Paths& others);

  FileSystem system_;
  Paths inputs_;
  Paths outputs_;
  /// What earlier cases save is the run's own work, which later ones may read and replace.
  std::set<std::string> saved_tensors_;
};

}  // namespace kiln::bench
