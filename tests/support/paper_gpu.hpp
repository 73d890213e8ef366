#pragma once

#include <string>
#include <vector>

#include "runtime/gpu.hpp"

namespace kiln {

/// A GPU that runs nothing, so that plans can be made for any target on any host. A kernel's binary is its source.
class PaperGpu : public Gpu {
 public:
  explicit PaperGpu(Description description) : Gpu(std::move(description)) {}

  std::unique_ptr<GpuKernel> compile(const codegen::Source& source) override {
    compiled.push_back(source);
    return std::make_unique<Text>(*this, source.entry, source.text);
  }
  std::unique_ptr<GpuKernel> load(const codegen::Source& source, const std::string& binary) override {
    return std::make_unique<Text>(*this, source.entry, binary);
  }

  std::vector<codegen::Source> compiled;
  std::vector<std::string> launched;  ///< The kernels' entries.

 private:
  class Text final : public GpuKernel {
   public:
    Text(PaperGpu& gpu, std::string entry, std::string text)
        : gpu_(gpu), entry_(std::move(entry)), text_(std::move(text)) {}

    Blocks largest_grid() const override { return {1 << 30, 1, 1}; }
    void launch(const int64_t*, const Blocks&, void*) const override { gpu_.launched.push_back(entry_); }
    std::string binary() const override { return text_; }

   private:
    PaperGpu& gpu_;
    std::string entry_, text_;
  };

  std::shared_ptr<void> allocate(int64_t) override { return nullptr; }
  void write(void*, int64_t, std::span<const std::byte>, void*) override {}
  void read(void*, int64_t, std::span<std::byte>, void*) override {}
  void* create_stream() override { return nullptr; }
  void wait(void*) override {}
  double time(const std::function<void()>&, void*) override { return 0; }
  const void* identity_of(void* stream) const override { return stream; }
  bool is_capturing(void*) override { return false; }
  void release_stream(void*) noexcept override {}
};

/// Describes a typical chip of that target.
inline Gpu::Description typical_gpu(std::string_view target_name) {
  const Target& target = target_named(target_name);
  return {target.back_end == BackEnd::ptx ? Device::Kind::cuda : Device::Kind::opencl, "paper", "1", target};
}

}  // namespace kiln
