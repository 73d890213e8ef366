#pragma once

// Finds and reads batch files. Each name is read once for each folder that uses it, so a pipe may be one, and the size
// of what a file includes is known without going through it, however often that is included.

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "input/limits.hpp"
#include "input/tokens.hpp"

namespace kiln::bench {

struct FileSystem {
  /// The same for all the paths and links to one file.
  struct Identity {
    uint64_t device = 0;
    uint64_t number = 0;
    bool is_regular = false;

    auto operator<=>(const Identity&) const = default;
  };

  static FileSystem real();

  /// Nothing if there is no such file.
  std::function<std::optional<Identity>(const std::string& path)> identify;
  /// Up to `most` bytes.
  std::function<std::string(const std::string& path, size_t most)> read;
};

/// How much of a run's limits some input takes.
struct BatchSize {
  size_t bytes = 0;
  int64_t files = 0;
  /// A file's problems count as one case each, since the lists that multiply them are not known.
  int64_t cases = 0;

  BatchSize operator+(const BatchSize& more) const {
    return {bytes + more.bytes, files + more.files, cases + more.cases};
  }
};

struct BatchFile {
  std::string path;
  std::string text;
  // These count the files that it includes.
  BatchSize size;
  size_t depth = 1;
};

class BatchFiles {
 public:
  BatchFiles(FileSystem system, RunLimits limits) : system_(std::move(system)), limits_(limits) {}

  /// Reads the file that a --batch token names and all that it includes, when the run has had `before`. Throws
  /// UsageError if one is missing or includes itself, or if they pass the limits.
  std::shared_ptr<const BatchFile> open(const Token& token, std::string_view driver, BatchSize before) {
    return open_within({}, token, driver, before);
  }
  /// Files may have changed since they were read.
  void forget() { files_.clear(); }

 private:
  struct Found {
    std::string path;
    FileSystem::Identity identity;
  };

  std::shared_ptr<const BatchFile> open_within(std::vector<Found> chain, const Token& token, std::string_view driver,
                                               BatchSize before);
  void check_limits(BatchSize size, size_t depth) const;
  /// It tries `home`, the including file's folder, first. As benchdnn does, it also remembers the folders of the files
  /// that it has seen.
  Found find(const std::string& home, const std::string& name, std::string_view driver);

  FileSystem system_;
  RunLimits limits_;
  std::vector<std::string> folders_;
  /// By the including folder and the name.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const BatchFile>> files_;
};

/// The folder of the running program, ending in a slash.
std::string program_folder();

}  // namespace kiln::bench
