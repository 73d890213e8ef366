#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace kiln {

/// While it lives, the tuning file is in a folder of its own.
class TuningFolder {
 public:
  TuningFolder() { setenv("KILN_TUNING_FILE", (path_ / "tuning.txt").c_str(), 1); }
  TuningFolder(const TuningFolder&) = delete;
  TuningFolder& operator=(const TuningFolder&) = delete;
  ~TuningFolder() {
    unsetenv("KILN_TUNING_FILE");
    std::filesystem::remove_all(path_);
  }

 private:
  std::filesystem::path path_ = std::filesystem::temp_directory_path() / ("kiln-tunings-" + std::to_string(getpid()));
};

}  // namespace kiln
