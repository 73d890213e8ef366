#pragma once

#include <string_view>

#include "core/check.hpp"
#include "kiln/kiln.h"

namespace kiln::capi {

/// Inside a handler: the status of what was caught, whose message it keeps for `kiln_last_error`.
kiln_status status_of_exception() noexcept;

template <class Work>
kiln_status guarded(const Work& work) noexcept {
  try {
    work();
    return KILN_OK;
  } catch (...) {
    return status_of_exception();
  }
}

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) reject("{} is null", name);
  return *pointer;
}

}  // namespace kiln::capi
