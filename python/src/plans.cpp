// Ranked implementations and their plans. kiln/plans.py wraps them.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "descriptions.hpp"
#include "kiln/cache.hpp"

namespace kiln::python {
namespace {

nb::object tensor_of_plan(const Plan& plan, std::string_view name, size_t index) {
  if (name == "sources") return to_python(plan.source(index));
  if (name == "post_op_inputs") return to_python(plan.post_op_input(index));
  constexpr std::string_view roles =
      "src weights bias dst src1 condition variance query key value mask depthwise_weights depthwise_bias src_state"
      " src_cell dst_state dst_cell state_weights peephole_weights projection_weights attention dst_gradient "
      "src_gradient weights_gradient bias_gradient addend_gradient query_gradient key_gradient value_gradient "
      "src_state_gradient src_cell_gradient dst_state_gradient dst_cell_gradient state_weights_gradient "
      "peephole_weights_gradient projection_weights_gradient attention_gradient";
  const int role = position_among(roles, name == "mean" ? "variance" : name, "the tensor whose layout is 'any'");
  return to_python(plan.tensor(static_cast<Role>(role)));
}

}  // namespace

void bind_plans(nb::module_& module) {
  nb::class_<Plan>(module, "Plan")
      .def_prop_ro("name", &Plan::name)
      .def("tensor", tensor_of_plan)
      .def("listing", [](const Plan& plan, bool ir) { return plan.listing(ir ? Listing::ir : Listing::assembly); });
  nb::class_<Candidate>(module, "Candidate")
      .def_prop_ro("name", &Candidate::name)
      .def_prop_ro("why_not", &Candidate::why_not)
      .def("compile", &Candidate::compile, nb::call_guard<nb::gil_scoped_release>());
  module.def("implementations", [](nb::handle description, const Device& device, int threads, bool deterministic) {
    return candidates_for(description, device, {.threads = threads, .deterministic = deterministic});
  });
  module.def("make_plan", [](nb::handle description, const Device& device, int threads, bool deterministic) {
    const std::vector<Candidate> candidates =
        candidates_for(description, device, {.threads = threads, .deterministic = deterministic});
    const nb::gil_scoped_release unlocked;
    return make_plan(candidates);
  });
  module.def("result_dims", result_dims);
  module.def("bytes_of", [](nb::handle tensor) { return tensor_from(tensor).bytes(); });
  module.def("strides_of", [](nb::handle described) {
    const Tensor tensor = tensor_from(described);
    tensor.bytes();  // It rejects what has no strides yet.
    return tensor.layout.blocks().empty() ? nb::tuple(nb::cast(strides_of(tensor))) : nb::object(nb::none());
  });
  module.def("clear_kernels", clear_cache);
}

}  // namespace kiln::python
