#include "runtime/absent_gpu.hpp"

#include <climits>

#include "core/check.hpp"
#include "core/lazy.hpp"

namespace kiln {
namespace {

class SourceKernel final : public GpuKernel {
 public:
  SourceKernel(AbsentGpu& gpu, std::string entry, std::string text)
      : gpu_(gpu), entry_(std::move(entry)), text_(std::move(text)) {}

  Blocks largest_grid() const override { return {INT_MAX, INT_MAX, INT_MAX}; }
  void launch(const int64_t* /*parameters*/, const Blocks& /*blocks*/, void* /*stream*/) const override {
    gpu_.launch(entry_);
  }
  std::string binary() const override { return text_; }

 private:
  AbsentGpu& gpu_;
  std::string entry_, text_;
};

}  // namespace

std::unique_ptr<GpuKernel> AbsentGpu::compile(const codegen::Source& source) {
  return std::make_unique<SourceKernel>(*this, source.entry, source.text);
}

std::unique_ptr<GpuKernel> AbsentGpu::load(const codegen::Source& source, const std::string& binary) {
  return std::make_unique<SourceKernel>(*this, source.entry, binary);
}

void AbsentGpu::refuse(std::string_view action) const {
  reject("cannot {} on Device::for_target(\"{}\"), which only makes plans; use Device::gpu()", action,
         description().target.name);
}

Gpu::Description typical_gpu(std::string_view target_name) {
  const Target& target = target_named(target_name);
  return {.kind = target.back_end == BackEnd::ptx ? Device::Kind::cuda : Device::Kind::opencl,
          .name = fmt::format("an absent {} GPU", target.name),
          .target = target,
          .is_present = false};
}

Gpu& absent_gpu(std::string_view target_name) {
  using Gpus = std::map<std::string_view, std::unique_ptr<AbsentGpu>>;
  static constinit Lazy<Gpus> gpus;
  const auto make = [] {
    Gpus all;
    for (const Target& target : gpu_targets()) all[target.name] = std::make_unique<AbsentGpu>(typical_gpu(target.name));
    return all;
  };
  return *gpus.get(make).at(target_name);
}

}  // namespace kiln
