#include "kiln/buffer.hpp"

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "core/check.hpp"
#include "core/out_of_memory.hpp"
#include "runtime/gpu.hpp"

namespace kiln {
namespace {

std::shared_ptr<void> allocate_on_host(int64_t bytes) {
  constexpr size_t alignment = 128;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) throw OutOfMemory(bytes, "a buffer");
  return {memory, std::free};
}

void check_buffer_copy(std::string_view operation, const Buffer& buffer, size_t bytes, const Stream& stream,
                       int64_t offset) {
  if (offset < 0 || offset > buffer.bytes() || bytes > static_cast<size_t>(buffer.bytes() - offset)) {
    reject("Buffer::{}: {} bytes at offset {} do not fit in the buffer's {}", operation, bytes, offset, buffer.bytes());
  }
  if (stream.device().driver() != buffer.device().driver()) {
    reject("Buffer::{}: the buffer is on {} ({}), but the stream is on another device, {} ({})", operation,
           buffer.device().name(), buffer.device().isa(), stream.device().name(), stream.device().isa());
  }
}

}  // namespace

Stream::Stream(const Device& device) : device_(device) {
  if (Gpu* const gpu = device.driver()) {
    handle_.reset(gpu->create_stream(), [gpu](void* stream) { gpu->destroy_stream(stream); });
  }
}

Stream::Stream(const Device& device, void* handle) : device_(device), handle_(std::shared_ptr<void>(), handle) {}

void Stream::wait() const {
  if (Gpu* const gpu = device_.driver()) gpu->wait(handle());
}

double Stream::time(const std::function<void()>& work) const {
  if (Gpu* const gpu = device_.driver()) return gpu->time(work, handle());
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

Buffer::Buffer(const Device& device, int64_t bytes) : device_(device), bytes_(bytes) {
  if (bytes < 0) reject("Buffer: bytes is {}; it must be 0 or more", bytes);
  if (bytes > 0) handle_ = device.driver() != nullptr ? device.driver()->allocate(bytes) : allocate_on_host(bytes);
}

void Buffer::write(std::span<const std::byte> from, const Stream& stream, int64_t offset) const {
  check_buffer_copy("write", *this, from.size(), stream, offset);
  if (from.empty()) return stream.wait();
  if (Gpu* const gpu = device_.driver()) return gpu->write(handle(), offset, from, stream.handle());
  std::memcpy(static_cast<std::byte*>(handle()) + offset, from.data(), from.size());
}

void Buffer::read(std::span<std::byte> to, const Stream& stream, int64_t offset) const {
  check_buffer_copy("read", *this, to.size(), stream, offset);
  if (to.empty()) return stream.wait();
  if (Gpu* const gpu = device_.driver()) return gpu->read(handle(), offset, to, stream.handle());
  std::memcpy(to.data(), static_cast<const std::byte*>(handle()) + offset, to.size());
}

}  // namespace kiln
