#include "runtime/gpu.hpp"

#include <algorithm>

#include "core/check.hpp"

namespace kiln {

Gpu::Scratch Gpu::scratch(int64_t bytes, void* stream) {
  StreamMemory& memory = [&]() -> StreamMemory& {
    const std::scoped_lock lock(mutex_);
    return stream_memory_[identity_of(stream)];
  }();
  std::unique_lock lock(memory.mutex);
  if (bytes > memory.bytes) {
    // Doubling keeps all that was outgrown smaller than what is in use.
    const int64_t grown = std::max(bytes, 2 * memory.bytes);
    memory.buffers.push_back(allocate(grown));
    memory.bytes = grown;
  }
  memory.captured = memory.captured || is_capturing(stream);
  return {std::move(lock), memory.buffers.back().get()};
}

void Gpu::destroy_stream(void* stream) noexcept {
  std::unique_lock lock(mutex_);
  const auto entry = stream_memory_.extract(identity_of(stream));
  if (entry && entry.mapped().captured) std::ranges::copy(entry.mapped().buffers, std::back_inserter(kept_for_graphs_));
  lock.unlock();
  release_stream(stream);
}

const Target& target_of_gpu(const Device& device) {
  expect(device.driver() != nullptr, "the device is a GPU");
  return device.driver()->description().target;
}

}  // namespace kiln
