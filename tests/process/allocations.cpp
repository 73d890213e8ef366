#include "allocations.hpp"

#include <atomic>
#include <cstdlib>
#include <new>
#include <utility>

namespace kiln {
namespace {

std::atomic<int64_t> all_allocations = 0;
thread_local const std::function<bool(int64_t)>* watcher = nullptr;
thread_local int64_t watched_allocations = 0;

void* allocate_if_allowed(size_t bytes) {
  // A stronger order would tie the threads together, and hide races from ThreadSanitizer.
  all_allocations.fetch_add(1, std::memory_order_relaxed);
  const auto* const allow = std::exchange(watcher, nullptr);
  const bool is_allowed = allow == nullptr || (*allow)(watched_allocations++);
  watcher = allow;
  return is_allowed ? std::malloc(bytes > 0 ? bytes : 1) : nullptr;
}

}  // namespace

int64_t allocation_count() { return all_allocations; }

int64_t watch_allocations(const std::function<bool(int64_t)>& allow, const std::function<void()>& work) {
  struct Stop {
    ~Stop() { watcher = nullptr; }
  } const stop;
  watched_allocations = 0;
  watcher = &allow;
  work();
  return watched_allocations;
}

}  // namespace kiln

// A sanitizer has its own of each form, so those that pair with these are replaced too.
[[gnu::noinline]] void* operator new(size_t bytes) {
  void* const memory = kiln::allocate_if_allowed(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return kiln::allocate_if_allowed(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
