#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "kiln/device.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// A queue of work on a device. Copies share it. On the CPU, work is done by the time that it is queued.
class Stream {
 public:
  /// A new stream. Its last copy waits for its work.
  explicit Stream(const Device& device);
  /// The caller's `CUstream` or `cl_command_queue`, which must outlive this. Null is the device's default stream.
  Stream(const Device& device, void* handle);

  const Device& device() const { return device_; }
  /// For `Arguments::stream`.
  void* handle() const { return handle_.get(); }
  /// Returns when all that was queued has finished.
  void wait() const;
  /// Queues `work`, which queues on this stream, between two of the device's time stamps. Waits for it, and returns
  /// the milliseconds between them. A caller's `cl_command_queue` must have profiling enabled.
  double time(const std::function<void()>& work) const;

 private:
  Device device_;
  std::shared_ptr<void> handle_;
};

/// Memory on a device, not initialised. Copies share it; one must live until the work that uses it has finished.
class Buffer {
 public:
  Buffer(const Device& device, int64_t bytes);

  const Device& device() const { return device_; }
  /// For `Arguments`: an address, a device pointer or a `cl_mem`. Null if it is empty.
  void* handle() const { return handle_.get(); }
  int64_t bytes() const { return bytes_; }

  // Each comes after the stream's earlier work, and returns when the copy is done.
  void write(std::span<const std::byte> from, const Stream& stream, int64_t offset = 0) const;
  void read(std::span<std::byte> to, const Stream& stream, int64_t offset = 0) const;

 private:
  Device device_;
  int64_t bytes_;
  std::shared_ptr<void> handle_;
};

}  // namespace kiln
#pragma GCC visibility pop
