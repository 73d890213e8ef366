#pragma once

#include <array>
#include <string>

#include "kiln/kiln.h"
#include "runtime/plan_state.hpp"

struct kiln_plan {  // NOLINT(readability-identifier-naming)
  explicit kiln_plan(kiln::Plan made);

  kiln::Plan plan;
  /// By role. It is empty for a tensor that is absent, row-major or strided.
  std::array<std::string, kiln::slot::roles> tags;
  /// Those of the tensors whose run-time dimensions a call gives; 0 if they are absent.
  size_t src_rank = 0, weights_rank = 0;
};
