// The parts of the module. Each has a file of its own.
#pragma once

#include <fmt/core.h>
#include <nanobind/nanobind.h>

#include "kiln/error.hpp"

namespace kiln::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_samples(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_tile();

/// A `ValueError`.
template <class... Values>
[[noreturn]] void reject_value(fmt::format_string<Values...> format, Values&&... values) {
  throw Error(Error::Kind::invalid_argument, fmt::format(format, std::forward<Values>(values)...));
}

template <class... Values>
[[noreturn]] void reject_type(fmt::format_string<Values...> format, Values&&... values) {
  throw nb::type_error(fmt::format(format, std::forward<Values>(values)...).c_str());
}

/// Something that the package's Python code defines. The module keeps it alive.
inline nb::handle from_package(const char* module, const char* name) {
  return nb::object(nb::module_::import_(module).attr(name));
}

}  // namespace kiln::python
