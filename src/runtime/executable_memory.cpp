#include "runtime/executable_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "core/out_of_memory.hpp"

namespace kiln {
namespace {

/// A process that locks its memory gets EAGAIN at its limit.
[[noreturn]] void fail_to_map(const char* call, int64_t bytes, int error) {
  if (error == ENOMEM || error == EAGAIN)
    throw OutOfMemory(bytes, "generated code, or the process has as many mappings as vm.max_map_count allows");
  fail(Error::Kind::system, "this process may not map executable memory ({}: {})", call,
       std::system_category().message(error));
}

}  // namespace

ExecutableMemory::ExecutableMemory(std::span<const uint8_t> code)
    : bytes_(round_up(std::ssize(code), sysconf(_SC_PAGESIZE))) {
  expect(!code.empty(), "there is code to map");
  // Every page is about to be written, and one call populates them faster than a fault for each.
  address_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (address_ == MAP_FAILED) fail_to_map("mmap", bytes_, errno);
  std::memcpy(address_, code.data(), code.size());
  if (mprotect(address_, bytes_, PROT_READ | PROT_EXEC) != 0) {
    const int error = errno;
    release();
    fail_to_map("mprotect", bytes_, error);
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

std::optional<ExecutableMemory> map_if_allowed(std::span<const uint8_t> code) {
  try {
    return ExecutableMemory(code);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::system) throw;
    const std::string message = fmt::format("{}, so new kernels use simple:any, which is much slower", error.what());
    static constinit std::atomic_flag has_warned;
    if (!has_warned.test_and_set()) warn(message);
    return std::nullopt;
  }
}

}  // namespace kiln
