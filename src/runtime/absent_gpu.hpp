#pragma once

#include <string>
#include <string_view>

#include "runtime/gpu.hpp"

namespace kiln {

/// A GPU with no driver behind it, so that any host can make plans for any target. A kernel's binary is its source.
/// Whatever would need the chip throws.
class AbsentGpu : public Gpu {
 public:
  using Gpu::Gpu;

  std::unique_ptr<GpuKernel> compile(const codegen::Source& source) override;
  std::unique_ptr<GpuKernel> load(const codegen::Source& source, const std::string& binary) override;
  /// What its kernels do when they are launched.
  virtual void launch(const std::string& /*entry*/) { refuse("run a kernel"); }

  std::shared_ptr<void> allocate(int64_t /*bytes*/) override { refuse("allocate memory"); }
  void write(void* /*buffer*/, int64_t /*offset*/, std::span<const std::byte> /*from*/, void* /*stream*/) override {
    refuse("write memory");
  }
  void read(void* /*buffer*/, int64_t /*offset*/, std::span<std::byte> /*to*/, void* /*stream*/) override {
    refuse("read memory");
  }
  void* create_stream() override { return nullptr; }
  void wait(void* /*stream*/) override {}
  double time(const std::function<void()>& /*work*/, void* /*stream*/) override { refuse("time work"); }

 private:
  [[noreturn]] void refuse(std::string_view action) const;

  const void* identity_of(void* stream) const override { return stream; }
  bool is_capturing(void* /*stream*/) override { return false; }
  void release_stream(void* /*stream*/) noexcept override {}
};

// Both take the name of one of `gpu_targets()`.
Gpu::Description typical_gpu(std::string_view target_name);
/// The same name gives the same object.
Gpu& absent_gpu(std::string_view target_name);

}  // namespace kiln
