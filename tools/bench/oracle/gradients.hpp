// The oracles of the backward passes. They scatter each output's gradient over what it was made from, where the library
// gathers.
#pragma once

#include "oracle/outputs.hpp"

namespace kiln::bench {

/// The bounds of each gradient that a backward problem writes.
Expected expected_gradients(const Inputs& inputs);

// These give them before they are stored, and may give some that the problem lacks.
Expected gradients_of(const Backward<Convolution>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<InnerProduct>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<UnaryOp>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<PreluOp>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<Shuffle>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<Softmax>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<Normalization>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<Pooling>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<Resampling>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<LocalResponseNorm>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<Attention>& backward, const Inputs& inputs);
Expected gradients_of(const Backward<Recurrent>& backward, const Inputs& inputs);

}  // namespace kiln::bench
