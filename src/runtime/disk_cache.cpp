// An entry is a checksum of the rest, the whole key, and the driver's binary. Its file is named by a hash of the key;
// comparing the key itself makes a collision a miss.
#include "runtime/disk_cache.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

#include "core/check.hpp"

namespace kiln {
namespace {

/// Raise it when an entry's layout, or the options that kernels are compiled with, change.
constexpr int format_version = 1;
constexpr size_t digest_length = 16;

/// FNV-1a, which unlike `std::hash` is the same in every build.
std::string digest(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return fmt::format("{:0{}x}", hash, digest_length);
}

std::string key_of(const Gpu::Description& device, const codegen::Source& source) {
  return fmt::format("\nKiln kernel, format {}\n{}\n{}\n{}\n{}", format_version, device.name, device.driver_version,
                     source.text.size(), source.text);
}

std::optional<std::string> read_entry(const std::filesystem::path& path, const std::string& key) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  if (entry.size() < digest_length) return std::nullopt;
  const std::string_view body = entry.substr(digest_length);
  if (!body.starts_with(key) || !entry.starts_with(digest(body))) return std::nullopt;
  return std::string(body.substr(key.size()));
}

/// Renaming a finished file means that no reader sees part of one.
void write_entry(const std::filesystem::path& path, const std::string& body) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return;
  const std::string entry = digest(body) + body;
  const bool written = write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !written || std::rename(temporary.c_str(), path.c_str()) != 0) unlink(temporary.c_str());
}

}  // namespace

std::filesystem::path disk_cache_folder() {
  if (const char* const chosen = std::getenv("KILN_CACHE_DIR")) return chosen;
  const char* const caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return std::filesystem::path(caches) / "kiln";
  const char* const home = std::getenv("HOME");
  if (home != nullptr && *home != '\0') return std::filesystem::path(home) / ".cache" / "kiln";
  return {};
}

std::unique_ptr<GpuKernel> load_or_compile(Gpu& gpu, const codegen::Source& source) {
  const std::filesystem::path folder = disk_cache_folder();
  if (folder.empty()) return gpu.compile(source);
  const std::string key = key_of(gpu.description(), source);
  const std::filesystem::path path = folder / (digest(key) + ".kernel");
  if (const std::optional<std::string> binary = read_entry(path, key)) {
    try {
      return gpu.load(source, *binary);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a driver can change and keep its version.
    }
  }
  std::unique_ptr<GpuKernel> kernel = gpu.compile(source);
  write_entry(path, key + kernel->binary());
  return kernel;
}

}  // namespace kiln
