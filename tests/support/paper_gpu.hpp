#pragma once

#include <bit>
#include <string>
#include <vector>

#include "runtime/absent_gpu.hpp"

namespace kiln {

/// Writes down what it is asked to compile and to launch, so that a test can see which kernels a call takes.
class PaperGpu : public AbsentGpu {
 public:
  using AbsentGpu::AbsentGpu;

  std::unique_ptr<GpuKernel> compile(const codegen::Source& source) override {
    compiled.push_back(source);
    return AbsentGpu::compile(source);
  }
  void launch(const std::string& entry) override { launched.push_back(entry); }
  std::shared_ptr<void> allocate(int64_t /*bytes*/) override { return nullptr; }

  /// An address that stands for the `index`th of several large buffers. Nothing is there.
  static void* buffer(uintptr_t index, uintptr_t offset = 0) {
    return std::bit_cast<void*>(((index + 1) << 40) + offset);
  }

  std::vector<codegen::Source> compiled;
  std::vector<std::string> launched;  ///< The kernels' entries.
};

}  // namespace kiln
