// An entry is a checksum of the rest, the whole key, and the driver's binary. Its file is named by a hash of the key;
// comparing the key itself makes a collision a miss.
#include "runtime/disk_cache.hpp"

#include <atomic>
#include <cstdlib>
#include <optional>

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

/// The checksum finds accidents, but anyone can compute it; and what an entry holds is run.
bool is_trusted(const OpenFile& file, const std::filesystem::path& path) {
  const std::string why_not = file.why_untrusted();
  if (why_not.empty()) return true;
  static constinit std::atomic_flag has_warned;
  if (!has_warned.test_and_set()) {
    warn(fmt::format("kernels are not taken from {}, because {}; KILN_CACHE_DIR chooses another folder", path.string(),
                     why_not));
  }
  return false;
}

std::optional<std::string> read_entry(const OpenFile& folder, const std::filesystem::path& path,
                                      const std::string& key) {
  const OpenFile file = folder.file(path.filename());
  if (!file.is_open() || !is_trusted(file, path)) return std::nullopt;
  const std::string entry = file.contents().value_or("");
  if (entry.size() < digest_length) return std::nullopt;
  const std::string_view body = std::string_view(entry).substr(digest_length);
  if (!body.starts_with(key) || !entry.starts_with(digest(body))) return std::nullopt;
  return std::string(body.substr(key.size()));
}

OpenFile open_cache_folder(const std::filesystem::path& path) {
  try {
    make_folder(path, Readers::owner);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then it does not open, and there is no cache.
  }
  return OpenFile::folder(path);
}

}  // namespace

// A set-user-ID program has no cache, since its caller would choose where it writes.
std::filesystem::path disk_cache_folder() {
  if (const char* const chosen = secure_getenv("KILN_CACHE_DIR")) return chosen;
  const char* const caches = secure_getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return std::filesystem::path(caches) / "kiln";
  const char* const home = secure_getenv("HOME");
  if (home != nullptr && *home != '\0') return std::filesystem::path(home) / ".cache" / "kiln";
  return {};
}

std::unique_ptr<GpuKernel> load_or_compile(Gpu& gpu, const codegen::Source& source) {
  const std::filesystem::path folder_path = disk_cache_folder();
  const OpenFile folder = open_cache_folder(folder_path);
  if (!folder.is_open() || !is_trusted(folder, folder_path)) return gpu.compile(source);
  const std::string key = key_of(gpu.description(), source);
  const std::filesystem::path path = folder_path / (digest(key) + ".kernel");
  if (const std::optional<std::string> binary = read_entry(folder, path, key)) {
    try {
      return gpu.load(source, *binary);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a driver can change and keep its version.
    }
  }
  std::unique_ptr<GpuKernel> kernel = gpu.compile(source);
  const std::string body = key + kernel->binary();
  folder.replace(path.filename(), digest(body) + body, Readers::owner, /*durable=*/false);
  return kernel;
}

}  // namespace kiln
