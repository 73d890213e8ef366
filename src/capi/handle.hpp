#pragma once

#include <map>
#include <string>
#include <utility>

#include "kiln/kiln.h"
#include "runtime/plan_state.hpp"

struct kiln_plan {  // NOLINT(readability-identifier-naming)
  explicit kiln_plan(kiln::Plan made);

  kiln::Plan plan;
  /// By name, each with its tag. That is empty for a tensor that is row-major or strided.
  std::map<std::string, std::pair<const kiln::Tensor*, std::string>, std::less<>> tensors;
  /// Those of the tensors whose run-time dimensions a call gives; 0 if they are absent.
  size_t src_rank = 0, weights_rank = 0;
};

namespace kiln::capi {

/// The arguments of a C call, as Kiln's own. Whether or not the call fails, the caller's workspace then gets its mark.
class Call {
 public:
  Call(const kiln_plan& handle, const kiln_arguments& given);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  const Arguments& arguments() const { return arguments_; }

 private:
  kiln_workspace* given_workspace_;
  mutable Workspace workspace_;
  Arguments arguments_;
};

}  // namespace kiln::capi
