#include "core/thread_scratch.hpp"

#include <new>
#include <utility>

#include "core/out_of_memory.hpp"

namespace kiln {
namespace {

using Block = ThreadScratch::Block;

// These have no destructors, so they can still be read after the thread's objects are gone.
thread_local Block* idle = nullptr;
thread_local bool is_ending = false;

void free_first() { ::operator delete(std::exchange(idle, idle->next)); }

struct FreeAtThreadExit {
  ~FreeAtThreadExit() {
    is_ending = true;
    while (idle != nullptr) free_first();
  }
};

}  // namespace

// The idle blocks are a stack, so each depth of nesting gets the same block every time.
Block* ThreadScratch::borrow(int64_t bytes) {
  if (idle != nullptr && idle->bytes >= bytes) return std::exchange(idle, idle->next);
  if (idle != nullptr) free_first();
  void* const memory = ::operator new(sizeof(Block) + bytes, std::nothrow);
  if (memory == nullptr) throw OutOfMemory(bytes, "scratch memory");
  // The C library aborts if it has no memory to note a destructor, so that comes after the likelier failure.
  if (!is_ending) {
    thread_local const FreeAtThreadExit cleanup;
  }
  return new (memory) Block{nullptr, bytes};
}

void ThreadScratch::give_back(Block* block) {
  block->next = std::exchange(idle, block);
  if (is_ending) free_first();
}

}  // namespace kiln
