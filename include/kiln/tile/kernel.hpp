// Compiling and launching a kernel, or taking its source to another runtime.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/buffer.hpp"
#include "kiln/image.hpp"
#include "kiln/plan.hpp"

#pragma GCC visibility push(default)
namespace kiln::tile {

/// How many groups there are along each axis. CUDA takes at most 65,535 along `y` and `z`.
struct Grid {
  int64_t x = 1, y = 1, z = 1;
};

/// What a launch gives for one of the kernel's declarations.
struct Argument {
  // NOLINTBEGIN(google-explicit-constructor)
  /// An address, a device pointer or a `cl_mem`. Give all its dimensions, or all its strides, if any is `run_time`.
  Argument(const void* handle, Dims dims = {}, Dims strides = {})
      : value(handle), dims(std::move(dims)), strides(std::move(strides)) {}
  /// The same, but its device and its size are checked.
  Argument(const Buffer& buffer, Dims dims = {}, Dims strides = {})
      : value(buffer), dims(std::move(dims)), strides(std::move(strides)) {}
  Argument(const Image& image) : value(image), dims(image.matrix().dims) {}
  Argument(std::integral auto number) : value(static_cast<int64_t>(number)) {}
  Argument(std::floating_point auto number) : value(static_cast<double>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  std::variant<const void*, Buffer, Image, int64_t, double> value;
  Dims dims, strides;
};

/// A compiled kernel. It is immutable, cheap to copy, and can be launched from many threads at once.
class Kernel {
 public:
  /// Runs `body` once, now, to record what each group does.
  Kernel(std::string name, const Device& device, const std::function<void()>& body);

  /// Takes an argument for each declaration, in order. On a GPU it returns once the work is queued.
  void launch(Grid grid, const std::vector<Argument>& arguments, const Stream& stream) const;
  /// On the device's default stream.
  void launch(Grid grid, const std::vector<Argument>& arguments) const;

  std::string listing(Listing kind) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// One parameter of emitted source.
struct Parameter {
  enum class Kind : uint8_t {
    buffer,  ///< A device pointer or a `cl_mem`.
    image,   ///< A `cl_mem`.
    extent,  ///< These three are 64-bit integers. A stride is in elements.
    stride,
    index,
    f32,
    s32,
    f64,
    s64,  ///< Or u64.
  };

  Kind kind;
  std::string argument;  ///< The name that was declared.
  int axis = 0;          ///< For an extent or a stride.

  bool operator==(const Parameter&) const = default;
};

/// A kernel as PTX or OpenCL C 1.2. Launch a thread block, or a work-group, for each group of the grid.
struct KernelSource {
  std::string text;
  std::string entry;
  std::vector<Parameter> parameters;  ///< In order. What the kernel never uses is left out.
  int threads_per_group = 0;          ///< Along x.
  int64_t dynamic_shared_bytes = 0;   ///< For CUDA's launch.
};

/// `target` is "opencl", "sm_80" or "sm_90a". It needs no device or driver.
KernelSource source_of(std::string name, std::string_view target, const std::function<void()>& body);

}  // namespace kiln::tile
#pragma GCC visibility pop
