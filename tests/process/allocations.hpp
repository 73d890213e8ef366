// A view of every call of operator new in the program.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln {

/// By all threads, so far.
int64_t allocation_count();

/// Runs `work`, and before each allocation that it makes on this thread calls `allow` with the number of that one.
/// If that gives false, the allocation fails. Returns how many there were.
int64_t watch_allocations(const std::function<bool(int64_t)>& allow, const std::function<void()>& work);

}  // namespace kiln
