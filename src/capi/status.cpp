#include "capi/status.hpp"

#include <array>
#include <cstdio>
#include <new>

#include "core/out_of_memory.hpp"

namespace kiln::capi {
namespace {

// Keeping a message must not need memory.
thread_local std::array<char, 2048> last_message;

kiln_status noted(kiln_status status, const char* message) {
  std::snprintf(last_message.data(), last_message.size(), "%s", message);
  return status;
}

static_assert(KILN_INTERNAL_ERROR == KILN_INVALID_ARGUMENT + static_cast<int>(Error::Kind::internal));

}  // namespace

kiln_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return noted(static_cast<kiln_status>(KILN_INVALID_ARGUMENT + static_cast<int>(error.kind())), error.what());
  } catch (const OutOfMemory& error) {
    return noted(KILN_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return noted(KILN_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return noted(KILN_INTERNAL_ERROR, error.what());
  } catch (...) {
    return noted(KILN_INTERNAL_ERROR, "something other than a std::exception was thrown");
  }
}

}  // namespace kiln::capi

const char* kiln_last_error() { return kiln::capi::last_message.data(); }
