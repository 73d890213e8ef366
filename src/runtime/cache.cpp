// The kernel cache. Its key is the program itself, so no description can forget to name something that its code
// depends on. The price is that a hit still traces the program.
#include "kiln/cache.hpp"

#include <pthread.h>

#include <list>
#include <mutex>
#include <unordered_map>

#include "core/check.hpp"
#include "runtime/compiled_kernel.hpp"

namespace kiln {
namespace {

class Cache {
 public:
  using Entry = std::shared_ptr<const CompiledKernel>;

  /// Never destroyed, so that threads may still make plans while the process exits.
  static Cache& instance() {
    static Cache* const cache = [] {
      // A child of `fork` must not inherit the lock from a thread that it does not have.
      pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] { instance().mutex_.unlock(); });
      return new Cache;
    }();
    return *cache;
  }

  Entry get(ir::Program program, const Target& target, const Device& device) {
    const size_t hash = ir::hash(program);
    {
      const std::scoped_lock lock(mutex_);
      const Entry hit = find(hash, program, target, device);
      ++(hit ? statistics_.hits : statistics_.misses);
      if (hit) return hit;
    }
    // Compiling takes no lock, so another thread may add the same kernel meanwhile.
    Entry kernel = std::make_shared<const CompiledKernel>(std::move(program), target, device);
    const std::scoped_lock lock(mutex_);
    if (const Entry twin = find(hash, kernel->program(), target, device)) return twin;
    if (kernel->bytes() > statistics_.budget_bytes) return kernel;
    // Both allocations come before the list changes, since either may fail.
    std::list<Item> newest{{hash, kernel}};
    by_hash_.emplace(hash, newest.begin());
    by_age_.splice(by_age_.begin(), newest);
    statistics_.used_bytes += kernel->bytes();
    shrink_to(statistics_.budget_bytes);
    return kernel;
  }

  void set_budget(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    statistics_.budget_bytes = bytes;
    shrink_to(bytes);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
  }

  CacheStatistics statistics() {
    const std::scoped_lock lock(mutex_);
    statistics_.kernels = std::ssize(by_age_);
    return statistics_;
  }

 private:
  struct Item {
    size_t hash;
    Entry kernel;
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

  void shrink_to(int64_t bytes) {
    while (statistics_.used_bytes > bytes) {
      const auto oldest = std::prev(by_age_.end());
      auto at = by_hash_.equal_range(oldest->hash).first;
      while (at->second != oldest) ++at;
      by_hash_.erase(at);
      statistics_.used_bytes -= oldest->kernel->bytes();
      by_age_.pop_back();
    }
  }

  std::mutex mutex_;
  std::list<Item> by_age_;  // The most recently used first.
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
