// A writer fills a temporary file and renames it. It holds a lock on that file throughout, which the kernel drops if
// the writer dies; so a temporary that can be locked has been abandoned. No writer waits for another.
#include "runtime/private_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/check.hpp"

namespace kiln {
namespace {

constexpr std::string_view temporary_prefix = ".kiln-partial-";
/// Without O_NONBLOCK, opening a named pipe would wait for its writer.
constexpr int for_reading = O_RDONLY | O_NONBLOCK | O_CLOEXEC;

/// Containers that share a folder may share thread numbers too.
std::string temporary_name() {
  return fmt::format("{}{}-{}", temporary_prefix, gettid(),
                     std::chrono::system_clock::now().time_since_epoch().count());
}

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

struct CloseListing {
  void operator()(DIR* listing) const { closedir(listing); }
};

[[noreturn]] void fail_on_path(std::string_view action, const std::filesystem::path& path, int error) {
  fail(Error::Kind::system, "cannot {} {}: {}", action, path.string(), std::system_category().message(error));
}

}  // namespace

void make_folder(const std::filesystem::path& folder, Readers readers) {
  const mode_t mode = readers == Readers::all ? 0755 : 0700;
  std::filesystem::path so_far;
  for (const std::filesystem::path& part : folder) {
    so_far /= part;
    std::error_code ignored;
    if (std::filesystem::is_directory(so_far, ignored)) continue;
    if (mkdir(so_far.c_str(), mode) == 0) {
      chmod(so_far.c_str(), mode);  // The umask may have taken some rights. Some file systems have no modes.
    } else if (const int error = errno; !std::filesystem::is_directory(so_far, ignored)) {
      fail_on_path("make the folder", so_far, error);
    }
  }
}

void replace_file(const std::filesystem::path& path, std::string_view contents, Readers readers) {
  const std::filesystem::path parent = path.has_parent_path() ? path.parent_path() : ".";
  const OpenFile folder = OpenFile::folder(parent);
  const int error = folder.is_open() ? folder.replace(path.filename(), contents, readers, true) : errno;
  if (error != 0) fail_on_path("write", path, error);
}

OpenFile OpenFile::folder(const std::filesystem::path& path) {
  return OpenFile(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

OpenFile OpenFile::at(const std::filesystem::path& path) { return OpenFile(open(path.c_str(), for_reading)); }

OpenFile::~OpenFile() {
  if (is_open()) close(descriptor_);
}

// An access control list that lets anyone else write shows in the group's bits.
std::string OpenFile::why_untrusted() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) return "its owner cannot be found";
  if (status.st_uid != geteuid()) return fmt::format("it belongs to user {}", status.st_uid);
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) == 0) return "";
  return fmt::format("its mode, {:04o}, lets other users write to it", status.st_mode & 07777);
}

std::optional<std::string> OpenFile::contents() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  std::string bytes(status.st_size, '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pread(descriptor_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(done));
    if (count == 0 || (count < 0 && errno != EINTR)) return std::nullopt;
    if (count > 0) done += count;
  }
  return bytes;
}

OpenFile OpenFile::file(const std::string& name) const {
  return OpenFile(openat(descriptor_, name.c_str(), for_reading | O_NOFOLLOW));
}

int OpenFile::replace(const std::string& name, std::string_view contents, Readers readers, bool durable) const {
  remove_abandoned_temporaries();
  // Until it is locked, another writer may take the temporary for abandoned. Then the rename fails, and this retries.
  constexpr int most_attempts = 8;
  for (int attempt = 1;; ++attempt) {
    const std::string temporary = temporary_name();
    const OpenFile own(openat(descriptor_, temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!own.is_open()) return errno;
    flock(own.descriptor_, LOCK_EX | LOCK_NB);
    fchmod(own.descriptor_, readers == Readers::all ? 0644 : 0600);
    if (write_all(own.descriptor_, contents) && (!durable || fsync(own.descriptor_) == 0) &&
        renameat(descriptor_, temporary.c_str(), descriptor_, name.c_str()) == 0) {
      return 0;
    }
    const int error = errno;
    unlinkat(descriptor_, temporary.c_str(), 0);
    if (error != ENOENT || attempt == most_attempts) return error;
  }
}

void OpenFile::remove_abandoned_temporaries() const {
  const int again = openat(descriptor_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (again < 0) return;
  const std::unique_ptr<DIR, CloseListing> listing(fdopendir(again));
  if (listing == nullptr) {
    close(again);
    return;
  }
  while (const dirent* const item = readdir(listing.get())) {
    if (!std::string_view(item->d_name).starts_with(temporary_prefix)) continue;
    const OpenFile temporary = file(item->d_name);
    // NFS gives only a shared lock on a file that is open for reading.
    if (temporary.is_open() && flock(temporary.descriptor_, LOCK_SH | LOCK_NB) == 0)
      unlinkat(descriptor_, item->d_name, 0);
  }
}

FolderLock::FolderLock(const std::filesystem::path& path) : folder_(OpenFile::folder(path)) {
  if (!folder_.is_open() || TEMP_FAILURE_RETRY(flock(folder_.descriptor_, LOCK_EX)) != 0)
    fail_on_path("lock", path, errno);
}

// A child of fork may share the descriptor, so closing it would not be enough.
FolderLock::~FolderLock() { flock(folder_.descriptor_, LOCK_UN); }

}  // namespace kiln
