// The dataclasses of kiln/descriptions.py and kiln/tensor.py, as the library's structs.
#pragma once

#include "bindings.hpp"
#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"

namespace kiln::python {

/// Of `name` among words with a space between them. `field` is for the error if it is not there.
int position_among(std::string_view names, std::string_view name, std::string_view field);

DataType type_from(nb::handle name);
Tensor tensor_from(nb::handle tensor, std::string_view name = "tensor");
nb::object to_python(const Tensor& tensor);

/// In elements. The layout must have no blocks, and the dimensions must be known.
Dims strides_of(const Tensor& tensor);

std::vector<Candidate> candidates_for(nb::handle description, const Device& device, const PlanOptions& options);

/// What the dimensions of `dst` must be, for a convolution or a pooling.
nb::object result_dims(nb::handle description);

/// Calls a Python function of tiles, from any thread and whether or not that holds the GIL.
Custom::Function custom_function(nb::handle function);

}  // namespace kiln::python
