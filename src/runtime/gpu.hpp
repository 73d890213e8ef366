// What the runtime asks of a GPU's driver. A stream is the driver's handle, or null for the default one. Every
// function may be called from any thread, and throws with the driver's words.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "codegen/source.hpp"
#include "core/target.hpp"
#include "kiln/device.hpp"
#include "kiln/tensor.hpp"

namespace kiln {

/// A count of thread blocks along each axis.
using Blocks = std::array<int64_t, 3>;

/// A kernel that is loaded on a device.
class GpuKernel {
 public:
  virtual ~GpuKernel() = default;

  virtual Blocks largest_grid() const = 0;
  /// Queues it.
  virtual void launch(const int64_t* parameters, const Blocks& blocks, void* stream) const = 0;
  /// For `Gpu::load`. Some drivers compile again to make it.
  virtual std::string binary() const = 0;
};

/// As `Image`, which has checked the arguments.
class Images {
 public:
  virtual ~Images() = default;

  virtual std::shared_ptr<void> allocate_image(const Tensor& matrix) = 0;
  virtual void write_image(void* image, const Tensor& matrix, const std::byte* from, void* stream) = 0;
  virtual void read_image(void* image, const Tensor& matrix, std::byte* to, void* stream) = 0;
};

/// One device. It is never destroyed, because a driver may be gone before static destructors run.
class Gpu {
 public:
  struct Description {
    Device::Kind kind;
    std::string name;
    std::string driver_version;
    Target target;
    bool is_present = true;
  };

  /// A stream's scratch memory. The lock keeps another thread's launches from coming between those that share it.
  struct Scratch {
    std::unique_lock<std::mutex> lock;
    void* handle = nullptr;
  };

  explicit Gpu(Description description) : description_(std::move(description)) {}
  virtual ~Gpu() = default;

  const Description& description() const { return description_; }

  /// `bytes` is positive. The memory is aligned to 128 bytes or more.
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  virtual void write(void* buffer, int64_t offset, std::span<const std::byte> from, void* stream) = 0;
  virtual void read(void* buffer, int64_t offset, std::span<std::byte> to, void* stream) = 0;

  /// Null if it has none.
  virtual Images* images() { return nullptr; }

  virtual void* create_stream() = 0;
  /// Work that is queued on it still runs.
  void destroy_stream(void* stream) noexcept;
  virtual void wait(void* stream) = 0;
  /// Whether the stream is recording a graph, which may outlive it.
  virtual bool is_capturing(void* stream) = 0;
  /// As `Stream::time`.
  virtual double time(const std::function<void()>& work, void* stream) = 0;

  virtual std::unique_ptr<GpuKernel> compile(const codegen::Source& source) = 0;
  /// `binary` came from a kernel with this source.
  virtual std::unique_ptr<GpuKernel> load(const codegen::Source& source, const std::string& binary) = 0;

  /// Allocates only when the stream has never needed this much.
  Scratch scratch(int64_t bytes, void* stream);

 private:
  struct StreamMemory {
    std::mutex mutex;
    /// The last is in use. Queued work and graphs may still refer to those that it outgrew.
    std::vector<std::shared_ptr<void>> buffers;
    int64_t bytes = 0;
    bool captured = false;
  };

  /// The same for two handles exactly when they are the same queue of work.
  virtual const void* identity_of(void* stream) const = 0;
  /// Afterwards the memory that its work uses may be freed.
  virtual void release_stream(void* stream) noexcept = 0;

  Description description_;
  std::mutex mutex_;
  std::map<const void*, StreamMemory> stream_memory_;
  std::vector<std::shared_ptr<void>> kept_for_graphs_;
};

// Each of these loads its driver on first use. The same request gives the same object.
int cuda_device_count();
Gpu& cuda_device(int index);
int opencl_device_count();
Gpu& opencl_device(int index);
Gpu& opencl_device(void* context, void* device);

/// One of `gpu_targets()`, with this device's figures. It lives until the process ends.
const Target& target_of_gpu(const Device& device);

}  // namespace kiln
