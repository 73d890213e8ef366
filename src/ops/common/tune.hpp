#pragma once
#include <cstdint>
#include <cstdlib>
namespace kiln::ops {
inline int64_t tune(const char* name, int64_t value) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : value;
}
}  // namespace kiln::ops
