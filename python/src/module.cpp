#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "kiln/device.hpp"
#include "kiln/executor.hpp"

namespace kiln::python {
namespace {

PyObject* exception_for(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::invalid_argument:
    case Error::Kind::no_implementation: return PyExc_ValueError;
    case Error::Kind::unimplemented: return PyExc_NotImplementedError;
    default: return PyExc_RuntimeError;
  }
}

const char* kind_of(const Device& device) {
  return std::array{"cpu", "cuda", "opencl"}[static_cast<int>(device.kind())];
}

void bind_devices(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Device>(module, "Device", "Where a plan runs.")
      .def_static(
          "cpu", [] { return Device::cpu(); }, "This machine's processor.")
      .def_static("cpu", nb::overload_cast<std::string_view>(&Device::cpu), "max_isa"_a,
                  "The same, with no instruction set above this one.")
      .def_static("cuda", &Device::cuda, "index"_a = 0)
      .def_static("opencl", nb::overload_cast<int>(&Device::opencl), "index"_a = 0)
      .def_static("for_target", &Device::for_target, "name"_a, "Plans for a chip that this machine may lack.")
      .def_static("all", &Device::all, "The CPU, and every device that Kiln can use.")
      .def_prop_ro("kind", kind_of, "'cpu', 'cuda' or 'opencl'.")
      .def_prop_ro("name", &Device::name, "As its maker gives it.")
      .def_prop_ro("isa", &Device::isa, "The best target that its plans use.")
      .def(
          "__eq__", [](const Device& a, const Device& b) { return a.driver() == b.driver() && a.isa() == b.isa(); },
          nb::is_operator())
      .def("__hash__", [](const Device& device) { return nb::hash(nb::cast(device.isa())); })
      .def("__repr__",
           [](const Device& device) { return fmt::format("<kiln.Device {} {}>", kind_of(device), device.isa()); });
  module.def("threads", [] { return current_executor().threads(); });
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) {  // NOLINT
  using namespace kiln::python;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const kiln::Error& error) {
      PyErr_SetString(exception_for(error.kind()), error.what());
    }
  });
  bind_devices(module);
  bind_arrays(module);
  bind_samples(module);
  bind_plans(module);
  bind_calls(module);
  bind_tile();
}
