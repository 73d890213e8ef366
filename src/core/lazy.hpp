#pragma once

#include <atomic>
#include <memory>

namespace kiln {

/// A value that is made on first use, and never destroyed. A function-local static would hold a lock meanwhile, on
/// which a child of `fork` would wait for ever. Here threads that race each make a value, and all get the first.
/// Declare it `static constinit`.
template <class Value>
class Lazy {
 public:
  /// If `make` throws, the next call tries again.
  const Value& get(const auto& make) {
    const Value* first = value_.load(std::memory_order_acquire);
    if (first != nullptr) return *first;
    auto own = std::make_unique<const Value>(make());
    return value_.compare_exchange_strong(first, own.get(), std::memory_order_acq_rel) ? *own.release() : *first;
  }

  /// Null until it is made.
  const Value* peek() const { return value_.load(std::memory_order_acquire); }

 private:
  std::atomic<const Value*> value_ = nullptr;
};

}  // namespace kiln
