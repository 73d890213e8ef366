#include "support/guarded_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "core/check.hpp"

namespace kiln {

GuardedPages::GuardedPages(size_t size) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t usable = (size + page - 1) / page * page;
  void* const start = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  expect(start != MAP_FAILED, "the test's memory can be mapped");
  mapping_ = {static_cast<std::byte*>(start), usable + 2 * page};
  bytes_ = mapping_.subspan(page, usable);
  expect(mprotect(bytes_.data(), usable, PROT_READ | PROT_WRITE) == 0, "the test's memory can be made writable");
}

GuardedPages::~GuardedPages() { munmap(mapping_.data(), mapping_.size()); }

}  // namespace kiln
