#pragma once

#include <cstdint>

namespace kiln {

/// Memory on loan from the calling thread, which keeps it for its next call. Loans may nest, as they do when an
/// executor runs other work while it waits, and may be taken while the thread or the process is ending.
class ThreadScratch {
 public:
  /// Zero bytes borrows nothing. Throws `std::bad_alloc` if there is no memory.
  explicit ThreadScratch(int64_t bytes) : block_(bytes > 0 ? borrow(bytes) : nullptr) {}
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch() {
    if (block_ != nullptr) give_back(block_);
  }

  /// Aligned for any scalar type.
  void* data() const { return block_ + 1; }

  struct Block {
    Block* next;
    int64_t bytes;
  };

 private:
  static Block* borrow(int64_t bytes);
  static void give_back(Block* block);

  Block* block_;
};

}  // namespace kiln
