#pragma once

#include "oracle/outputs.hpp"

namespace kiln::bench {

/// The bounds of dst and of the last states, before they are stored.
Expected recurrent_outputs(const Inputs& inputs);

}  // namespace kiln::bench
