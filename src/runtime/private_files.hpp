// Files that only their user can change, and that no reader ever sees half written.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace kiln {

/// Who may read what is made, whatever the umask: folders have mode 0700 or 0755, and files 0600 or 0644.
enum class Readers : uint8_t { owner, all };

// Both throw `Error::Kind::system`, with the path and the cause.
/// Makes it and any missing parents. One that exists is left as it is.
void make_folder(const std::filesystem::path& folder, Readers readers);
/// Readers find the old contents or the new, even after a crash. Its folder must exist.
void replace_file(const std::filesystem::path& path, std::string_view contents, Readers readers);

/// An open file or folder. What is checked through it stays true of it, whatever becomes of its path.
class OpenFile {
 public:
  static OpenFile folder(const std::filesystem::path& path);
  /// Opens it for reading, through any links.
  static OpenFile at(const std::filesystem::path& path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  /// If not, `errno` has the cause.
  bool is_open() const { return descriptor_ >= 0; }
  /// How another user could have written it, as in "it belongs to user 7". Empty if none could.
  std::string why_untrusted() const;
  /// Nothing unless it is a regular file that can be read.
  std::optional<std::string> contents() const;

  // For folders.
  /// Opens it for reading. A link is not followed.
  OpenFile file(const std::string& name) const;
  /// As `replace_file`, but gives 0 or an `errno`. Unless it is `durable`, a loss of power may leave the file damaged.
  /// It also removes what writers that died have left in the folder.
  int replace(const std::string& name, std::string_view contents, Readers readers, bool durable) const;

 private:
  explicit OpenFile(int descriptor) : descriptor_(descriptor) {}

  void remove_abandoned_temporaries() const;

  friend class FolderLock;
  int descriptor_;
};

/// Lets one process at a time change a folder's files. It waits for the others, or throws `Error::Kind::system`.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& path);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  OpenFile folder_;
};

}  // namespace kiln
