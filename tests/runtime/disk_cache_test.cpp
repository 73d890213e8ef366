#include "runtime/disk_cache.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <bit>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "gpu_support.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/paper_gpu.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// Sets an environment variable, or with null removes it, for as long as it lives.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* const before = std::getenv(name)) before_ = before;
    set(value);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { set(before_ ? before_->c_str() : nullptr); }

  void set(const char* value) const { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

class CountingGpu final : public PaperGpu {
 public:
  CountingGpu(const char* name, const char* version) : PaperGpu({Device::Kind::opencl, name, version, {}}) {}

  std::unique_ptr<GpuKernel> load(const codegen::Source& source, const std::string& binary) override {
    if (refuses_binaries) throw Error(Error::Kind::system, "invalid binary");
    return PaperGpu::load(source, binary);
  }

  /// Whether getting this kernel took a compilation.
  bool compiles(const std::string& text) {
    compiled.clear();
    EXPECT_EQ(load_or_compile(*this, {.text = text})->binary(), text);
    return !compiled.empty();
  }

  bool refuses_binaries = false;
};

class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "kiln-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root = pattern;
    folder = root / "not" / "there yet";
    variable.set(folder.c_str());
  }
  void TearDown() override { fs::remove_all(root); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), fs::directory_iterator{}}; }

  /// The folder's one file.
  fs::path entry() const {
    EXPECT_EQ(files().size(), 1);
    return files().at(0);
  }

  /// In a child: the next write stops after 20 bytes, and the process gets `Signal`.
  template <int Signal>
  static void interrupt_next_write() {
    std::signal(SIGXFSZ, [](int) { std::raise(Signal); });
    const rlimit limit{20, 20};
    setrlimit(RLIMIT_FSIZE, &limit);
  }

  /// What a process writes to stderr if it asks for the one stored kernel twice, and `compilations` are needed.
  std::string warnings_with(int compilations) {
    return Child([&] { EXPECT_EQ(gpu.compiles("source") + gpu.compiles("source"), compilations); }).finish();
  }

  fs::path root, folder;
  Variable variable{"KILN_CACHE_DIR", ""};
  CountingGpu gpu{"device", "1.0"};
};

TEST_F(DiskCache, TheKeyIsTheSourceTheDeviceAndTheDriver) {
  EXPECT_TRUE(gpu.compiles("first"));
  EXPECT_TRUE(gpu.compiles("second"));
  EXPECT_TRUE(CountingGpu("another", "1.0").compiles("first"));
  EXPECT_TRUE(CountingGpu("device", "1.1").compiles("first"));
  EXPECT_FALSE(CountingGpu("device", "1.0").compiles("first"));
}

TEST_F(DiskCache, AnEntryThatIsCutShortOrChangedAnywhereIsRebuilt) {
  EXPECT_TRUE(gpu.compiles("source"));
  const auto bytes = static_cast<int64_t>(fs::file_size(entry()));
  for (int64_t at = 0; at < bytes; ++at) {
    fs::resize_file(entry(), at);
    EXPECT_TRUE(gpu.compiles("source")) << "cut to " << at;
    std::fstream(entry(), std::ios::in | std::ios::out).seekp(at).put('!');
    EXPECT_TRUE(gpu.compiles("source")) << "changed at " << at;
  }
  EXPECT_FALSE(gpu.compiles("source"));
}

TEST_F(DiskCache, AnotherKernelsEntryIsRebuilt) {
  gpu.compiles("first");
  fs::rename(entry(), root / "first");
  gpu.compiles("other");
  fs::rename(root / "first", entry());
  EXPECT_TRUE(gpu.compiles("other"));
}

TEST_F(DiskCache, AnEntryThatTheDriverRefusesIsRebuilt) {
  gpu.compiles("source");
  gpu.refuses_binaries = true;
  EXPECT_TRUE(gpu.compiles("source"));
}

TEST_F(DiskCache, WithNoUsableFolderEveryKernelIsCompiled) {
  std::ofstream(root / "not") << "a file, where a folder should be";
  for (const char* const chosen : {folder.c_str(), ""}) {
    variable.set(chosen);
    EXPECT_TRUE(gpu.compiles("source"));
    EXPECT_TRUE(gpu.compiles("source"));
  }
}

TEST_F(DiskCache, IsPrivateWhateverTheUmask) {
  for (const mode_t mask : {0000, 0022, 0777}) {
    fs::remove_all(root / "not");
    const mode_t usual = umask(mask);
    gpu.compiles("source");
    umask(usual);
    EXPECT_EQ(fs::status(root / "not").permissions(), fs::perms::owner_all);
    EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
    EXPECT_EQ(fs::status(entry()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

TEST_F(DiskCache, AFolderThatOthersCanWriteIsNeitherReadNorWritten) {
  gpu.compiles("source");
  for (const auto& [mode, words] : {std::pair(0720, "0720"), {0702, "0702"}, {01777, "1777"}}) {
    fs::permissions(folder, static_cast<fs::perms>(mode));
    EXPECT_THAT(warnings_with(2), is_one_warning(folder.string() + ", because its mode, " + words));
    Child([&] { gpu.compiles("another"); }).finish();
    EXPECT_EQ(files().size(), 1);
  }
  fs::permissions(folder, static_cast<fs::perms>(0755));
  EXPECT_EQ(warnings_with(0), "");
}

TEST_F(DiskCache, AnEntryThatOthersCanWriteIsReplaced) {
  gpu.compiles("source");
  for (const fs::perms more : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(entry(), more, fs::perm_options::add);
    EXPECT_THAT(warnings_with(1), is_one_warning(entry().string() + ", because its mode"));
  }
}

TEST_F(DiskCache, WhatAnotherUserOwnsIsNotTrusted) {
  gpu.compiles("source");
  if (geteuid() != 0 || chown(entry().c_str(), 1234, -1) != 0) GTEST_SKIP() << "only root can give a file away";
  EXPECT_THAT(warnings_with(1), is_one_warning(entry().string() + ", because it belongs to user 1234"));
  ASSERT_EQ(chown(folder.c_str(), 1234, -1), 0);
  EXPECT_THAT(warnings_with(2), is_one_warning(folder.string() + ", because it belongs to user 1234"));
}

TEST_F(DiskCache, ALinkOrAPipeInPlaceOfAnEntryIsReplaced) {
  gpu.compiles("source");
  const fs::path path = entry();
  fs::rename(path, root / "elsewhere");
  fs::create_symlink(root / "elsewhere", path);
  EXPECT_EQ(warnings_with(1), "");
  fs::remove(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_EQ(warnings_with(1), "");
}

TEST_F(DiskCache, WritersKilledInMidWriteLeaveNoEntryAndNoPile) {
  gpu.compiles("kept");
  for (const char* const source : {"first", "second", "third"}) {
    Child writer([&] {
      interrupt_next_write<SIGKILL>();
      gpu.compiles(source);
    });
    EXPECT_EQ(writer.finish(), "signal 9");
    EXPECT_EQ(files().size(), 2) << "the entry, and the last writer's temporary";
    EXPECT_FALSE(gpu.compiles("kept"));
  }
  EXPECT_TRUE(gpu.compiles("third"));
  EXPECT_FALSE(gpu.compiles("third"));
  EXPECT_THAT(files(), testing::Each(testing::Property(&fs::path::extension, ".kernel")));
}

TEST_F(DiskCache, AWriterThatIsOnlySlowHoldsNobodyUpAndKeepsItsTemporary) {
  const Child writer([&] {
    interrupt_next_write<SIGSTOP>();
    gpu.compiles("source");
  });
  int status = 0;
  ASSERT_TRUE(waitpid(writer.id(), &status, WUNTRACED) > 0 && WIFSTOPPED(status));
  const fs::path temporary = entry();
  EXPECT_TRUE(gpu.compiles("source"));
  EXPECT_FALSE(gpu.compiles("source"));
  EXPECT_EQ(fs::file_size(temporary), 20);
}

TEST_F(DiskCache, AFullDiskLeavesNothingBehind) {
  Child writer([&] {
    interrupt_next_write<SIGCONT>();
    EXPECT_TRUE(gpu.compiles("source"));
  });
  EXPECT_EQ(writer.finish(), "");
  EXPECT_THAT(files(), testing::IsEmpty());
}

TEST_F(DiskCache, ProcessesThatWriteTheSameEntriesAtOnceLoseNone) {
  constexpr int sources = 200;
  const auto fill = [&] {
    for (int source = 0; source < sources; ++source) {
      const std::string text = std::to_string(source) + std::string(10000, 'x');
      gpu.compiles(text);
      EXPECT_FALSE(gpu.compiles(text)) << source;
    }
  };
  Child other(fill);
  fill();
  EXPECT_EQ(other.finish(), "");
  EXPECT_EQ(files().size(), sources);
}

TEST_F(DiskCache, OtherFilesAreReplacedWholeOrTheCauseIsNamed) {
  const fs::path path = folder / "notes";
  EXPECT_THAT([&] { replace_file(path, "old", Readers::owner); },
              fails_with(Error::Kind::system, path.string() + ": No such file"));
  make_folder(folder, Readers::owner);
  replace_file(path, "old", Readers::owner);
  Child([&] {
    interrupt_next_write<SIGKILL>();
    replace_file(path, std::string(100, 'x'), Readers::owner);
  }).finish();
  EXPECT_EQ(OpenFile::folder(folder).file("notes").contents(), "old");
  replace_file(path, "new", Readers::owner);
  EXPECT_EQ(OpenFile::folder(folder).file(entry().filename()).contents(), "new");
  EXPECT_THAT([&] { make_folder(path / "below", Readers::owner); }, fails_with(Error::Kind::system, path.string()));
}

TEST_F(DiskCache, TheEnvironmentChoosesTheFolder) {
  const Variable caches("XDG_CACHE_HOME", "/caches");
  const Variable home("HOME", "/home/someone");
  EXPECT_EQ(disk_cache_folder(), folder);
  variable.set("");
  EXPECT_EQ(disk_cache_folder(), "");
  variable.set(nullptr);
  EXPECT_EQ(disk_cache_folder(), "/caches/kiln");
  caches.set("");
  EXPECT_EQ(disk_cache_folder(), "/home/someone/.cache/kiln");
  home.set(nullptr);
  EXPECT_EQ(disk_cache_folder(), "");
}

TEST_F(DiskCache, EachDriverRunsWhatItStored) {
  on_each_gpu([&](const Device& device) {
    fs::remove_all(folder);
    const auto file_number = [&] {
      struct stat status{};
      EXPECT_EQ(stat(entry().c_str(), &status), 0);
      return status.st_ino;
    };
    const CompiledKernel compiled(adding(3), target_of_gpu(device), device);
    const ino_t stored = file_number();
    const CompiledKernel loaded(adding(3), target_of_gpu(device), device);
    EXPECT_EQ(file_number(), stored) << "the entry was rebuilt";

    const Stream stream(device);
    const Buffer data = upload(counting_from(0, 2), stream);
    Parameters parameters{};
    parameters[slot::src] = parameters[slot::dst] = std::bit_cast<int64_t>(data.handle());
    parameters[vectors_slot] = 2;
    loaded.launch(parameters.data(), 2, stream.handle());
    EXPECT_EQ(download(data, stream), counting_from(3, 2));
  });
}

}  // namespace
}  // namespace kiln
