#include "runtime/disk_cache.hpp"

#include <sys/stat.h>

#include <bit>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "gpu_support.hpp"
#include "kiln/error.hpp"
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

  /// The folder's one file.
  fs::path entry() const {
    const std::vector<fs::path> files(fs::directory_iterator(folder), fs::directory_iterator{});
    EXPECT_EQ(files.size(), 1);
    return files.at(0);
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
