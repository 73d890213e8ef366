#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kiln/buffer.hpp"
#include "kiln/tensor.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// A matrix in a 2-D OpenCL image, for kernels of your own. Four columns make one RGBA texel. Copies share it.
class Image {
 public:
  /// `matrix` is row-major and not empty, has a multiple of 4 columns, and is f32, f16, s32, s8 or u8.
  Image(const Device& device, Tensor matrix);

  const Device& device() const { return device_; }
  const Tensor& matrix() const { return matrix_; }
  /// A `cl_mem`.
  void* handle() const { return handle_.get(); }

  // The whole matrix. Each comes after the stream's earlier work, and returns when the copy is done.
  void write(std::span<const std::byte> from, const Stream& stream) const;
  void read(std::span<std::byte> to, const Stream& stream) const;

 private:
  Device device_;
  Tensor matrix_;
  std::shared_ptr<void> handle_;
};

}  // namespace kiln
#pragma GCC visibility pop
