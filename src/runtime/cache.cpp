// The kernel cache. Its key is the program itself, so no description can forget to name something that its code
// depends on. The price is that a hit still traces the program.
#include "kiln/cache.hpp"

#include <pthread.h>
#include <unistd.h>

#include <list>
#include <mutex>
#include <unordered_map>

#include "core/check.hpp"
#include "core/lazy.hpp"
#include "runtime/compiled_kernel.hpp"

namespace kiln {
namespace {

constinit std::mutex cache_mutex;

// A child of `fork` must not inherit the lock from a thread that it does not have. This is done at load, since a fork
// could come in the middle of doing it on first use.
[[gnu::constructor(101)]] void hold_cache_during_fork() {
  pthread_atfork([] { cache_mutex.lock(); }, [] { cache_mutex.unlock(); }, [] { cache_mutex.unlock(); });
}

class Cache {
 public:
  using Entry = std::shared_ptr<const CompiledKernel>;

  /// Never destroyed, so that threads may still make plans while the process exits.
  static Cache& instance() {
    static constinit Lazy<std::unique_ptr<Cache>> cache;
    return *cache.get([] { return std::make_unique<Cache>(); });
  }

  Entry get(ir::Program program, const Target& target, const Device& device) {
    const size_t hash = ir::hash(program);
    {
      const std::scoped_lock lock(cache_mutex);
      const Entry hit = find(hash, program, target, device);
      ++(hit ? statistics_.hits : statistics_.misses);
      if (hit) return hit;
    }
    // Compiling takes no lock, so another thread may add the same kernel meanwhile.
    Entry kernel = std::make_shared<const CompiledKernel>(std::move(program), target, device);
    std::list<Item> evicted;
    const std::scoped_lock lock(cache_mutex);
    if (const Entry twin = find(hash, kernel->program(), target, device)) return twin;
    if (kernel->bytes() > statistics_.budget_bytes) return kernel;
    // Both allocations come before the list changes, since either may fail.
    std::list<Item> newest{{hash, kernel, getpid()}};
    by_hash_.emplace(hash, newest.begin());
    by_age_.splice(by_age_.begin(), newest);
    statistics_.used_bytes += kernel->bytes();
    shrink_to(statistics_.budget_bytes, evicted);
    return kernel;
  }

  void set_budget(int64_t bytes) {
    std::list<Item> evicted;
    const std::scoped_lock lock(cache_mutex);
    statistics_.budget_bytes = bytes;
    shrink_to(bytes, evicted);
  }

  void clear() {
    std::list<Item> evicted;
    const std::scoped_lock lock(cache_mutex);
    shrink_to(0, evicted);
  }

  CacheStatistics statistics() {
    const std::scoped_lock lock(cache_mutex);
    statistics_.kernels = std::ssize(by_age_);
    return statistics_;
  }

 private:
  struct Item {
    size_t hash;
    Entry kernel;
    pid_t process;  // That made it.
  };

  Entry find(size_t hash, const ir::Program& program, const Target& target, const Device& device) {
    for (auto [at, end] = by_hash_.equal_range(hash); at != end; ++at) {
      const Entry& kernel = at->second->kernel;
      if (kernel->target().name != target.name || kernel->device().driver() != device.driver()) continue;
      if (kernel->device().is_present() != device.is_present() || kernel->program() != program) continue;
      by_age_.splice(by_age_.begin(), by_age_, at->second);
      return kernel;
    }
    return nullptr;
  }

  /// `evicted` should outlive the lock, since a driver may wait for its GPU before it unloads a kernel.
  void shrink_to(int64_t bytes, std::list<Item>& evicted) {
    while (statistics_.used_bytes > bytes) {
      const auto oldest = std::prev(by_age_.end());
      auto at = by_hash_.equal_range(oldest->hash).first;
      while (at->second != oldest) ++at;
      by_hash_.erase(at);
      statistics_.used_bytes -= oldest->kernel->bytes();
      const bool is_inherited = oldest->kernel->device().driver() != nullptr && oldest->process != getpid();
      std::list<Item>& to = is_inherited ? inherited_ : evicted;
      to.splice(to.end(), by_age_, oldest);
    }
  }

  std::list<Item> by_age_;     // The most recently used first.
  std::list<Item> inherited_;  // A parent's GPU kernels. No driver survives `fork`, so they are never unloaded.
  std::unordered_multimap<size_t, std::list<Item>::iterator> by_hash_;
  CacheStatistics statistics_{.budget_bytes = int64_t{64} << 20};
};

}  // namespace

std::shared_ptr<const CompiledKernel> cached_kernel(ir::Program program, const Target& target, const Device& device) {
  return Cache::instance().get(std::move(program), target, device);
}

void set_cache_budget(int64_t bytes) {
  if (bytes < 0) reject("set_cache_budget: bytes is {}; it must be 0 or more", bytes);
  Cache::instance().set_budget(bytes);
}

void clear_cache() { Cache::instance().clear(); }
CacheStatistics cache_statistics() { return Cache::instance().statistics(); }

}  // namespace kiln
