// The members of `Arguments`, by name.
#pragma once

#include <string>

#include "kiln/plan.hpp"

namespace kiln::python {

/// Where one of a call's arrays goes. Those that are neither read nor written through a member are in a list.
struct Slot {
  std::string name;
  size_t position = 0;
  const void* Arguments::* read = nullptr;
  void* Arguments::* written = nullptr;
  bool must_be_writable = false;
};

Slot slot_named(const std::string& name, size_t position, bool is_written);

}  // namespace kiln::python
