#include "input/batch.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "text.hpp"

namespace kiln::bench {
namespace {

std::string folder_of(std::string_view path) { return std::string(path.substr(0, path.rfind('/') + 1)); }

std::optional<FileSystem::Identity> identity_on_disk(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileSystem::Identity{status.st_dev, status.st_ino, S_ISREG(status.st_mode)};
}

}  // namespace

FileSystem FileSystem::real() { return {identity_on_disk, read_file}; }

std::shared_ptr<const BatchFile> BatchFiles::open_within(std::vector<Found> chain, const Token& token,
                                                         std::string_view driver, BatchSize before) {
  const std::string name = token.text.substr(token.text.find('=') + 1);
  const std::string home = name.starts_with('/') ? "" : folder_of(token.file);
  if (const auto known = files_.find({home, name}); known != files_.end()) {
    check_limits(before + known->second->size, chain.size() + known->second->depth);
    return known->second;
  }
  const Found found = find(home, name, driver);
  if (auto link = std::ranges::find(chain, found.identity, &Found::identity); link != chain.end()) {
    std::string paths;
    for (; link != chain.end(); ++link) paths += link->path + " -> ";
    throw UsageError(fmt::format("a batch file includes itself: {}{}", paths, found.path));
  }
  chain.push_back(found);

  BatchFile file{found.path, system_.read(found.path, limits_.batch_bytes - before.bytes + 1)};
  file.size = {.bytes = file.text.size(), .files = 1};
  check_limits(before + file.size, chain.size());
  for_each_token(file.text, file.path, [&](const Token& inside) {
    if (!inside.text.starts_with('-')) {
      ++file.size.cases;
      check_limits(before + file.size, chain.size());
    } else if (inside.text.starts_with("--batch=") && inside.text != "--batch=-") {
      const auto inner = open_within(chain, inside, driver, before + file.size);
      file.size = file.size + inner->size;
      file.depth = std::max(file.depth, inner->depth + 1);
    }
  });
  return files_[{home, name}] = std::make_shared<const BatchFile>(std::move(file));
}

void BatchFiles::check_limits(BatchSize size, size_t depth) const {
  if (size.bytes > limits_.batch_bytes || size.files > limits_.batch_files) {
    throw UsageError(
        fmt::format("a run may read at most {} batch files and {} of them, counting each as often as it is included",
                    limits_.batch_files, size_text(limits_.batch_bytes)));
  }
  if (size.cases > limits_.cases) throw UsageError(fmt::format("a run may have at most {} cases", limits_.cases));
  if (depth > deepest_batch_nesting) {
    throw UsageError(fmt::format("batch files may be nested at most {} deep", deepest_batch_nesting));
  }
}

BatchFiles::Found BatchFiles::find(const std::string& home, const std::string& name, std::string_view driver) {
  if (name.empty()) throw UsageError("--batch needs a file name");
  std::vector<std::string> paths = {home + name};
  if (!home.empty()) paths.push_back(name);
  if (!name.starts_with('/')) {
    for (const std::string& folder : folders_) {
      if (folder != home) paths.push_back(folder + name);
    }
    for (const char* inputs : {"inputs/", "../inputs/"}) {
      paths.push_back(fmt::format("{}{}{}/{}", program_folder(), inputs, driver, name));
    }
  }
  for (const std::string& path : paths) {
    const std::optional<FileSystem::Identity> identity = system_.identify(path);
    if (!identity) continue;
    const std::string folder = folder_of(path);
    if (!folder.empty() && std::ranges::find(folders_, folder) == folders_.end()) folders_.push_back(folder);
    if (folders_.size() > most_batch_folders) {
      throw UsageError(fmt::format("a run's batch files may lie in at most {} folders", most_batch_folders));
    }
    return {path, *identity};
  }
  throw UsageError(fmt::format("cannot find the batch file '{}'; tried {}", name, join(paths, ", ")));
}

std::string program_folder() {
  std::array<char, PATH_MAX> path{};
  return readlink("/proc/self/exe", path.data(), path.size() - 1) > 0 ? folder_of(path.data()) : "./";
}

}  // namespace kiln::bench
