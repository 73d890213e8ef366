#include "runtime/executable_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/check.hpp"

namespace kiln {

ExecutableMemory::ExecutableMemory(std::span<const uint8_t> code)
    : bytes_(round_up(std::ssize(code), sysconf(_SC_PAGESIZE))) {
  expect(!code.empty(), "there is code to map");
  // Every page is about to be written, and one call populates them faster than a fault for each.
  address_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (address_ == MAP_FAILED) {
    fail(Error::Kind::system, "cannot map {} bytes for generated code: {}", bytes_,
         std::system_category().message(errno));
  }
  std::memcpy(address_, code.data(), code.size());
  if (mprotect(address_, bytes_, PROT_READ | PROT_EXEC) != 0) {
    const int error = errno;
    release();
    fail(Error::Kind::system, "cannot make generated code executable: {}; KILN_MAX_ISA=none runs without any",
         std::system_category().message(error));
  }
  char* begin = static_cast<char*>(address_);
  __builtin___clear_cache(begin, begin + code.size());
}

ExecutableMemory::ExecutableMemory(ExecutableMemory&& other) noexcept
    : address_(std::exchange(other.address_, nullptr)), bytes_(std::exchange(other.bytes_, 0)) {}

ExecutableMemory& ExecutableMemory::operator=(ExecutableMemory&& other) noexcept {
  if (this != &other) {
    release();
    address_ = std::exchange(other.address_, nullptr);
    bytes_ = std::exchange(other.bytes_, 0);
  }
  return *this;
}

ExecutableMemory::~ExecutableMemory() { release(); }

void ExecutableMemory::release() noexcept {
  if (address_ != nullptr) munmap(address_, bytes_);
}

bool can_map_executable_memory() {
  static const bool allowed = [] {
    try {
      const ExecutableMemory probe(std::array<uint8_t, 1>{});
      return true;
    } catch (const Error&) {
      return false;
    }
  }();
  return allowed;
}

}  // namespace kiln
