#pragma once

#include <optional>

#include "data/buffer.hpp"
#include "kiln/buffer.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// A plan's workspace, if it has one. For a backward plan, the forward pass has filled it.
class WorkspaceMemory {
 public:
  /// `arguments` are those of a call, and have all that the forward pass reads.
  WorkspaceMemory(const Device& device, const Plan& plan, const Problem& problem, const Arguments& arguments);
  WorkspaceMemory(const WorkspaceMemory&) = delete;
  WorkspaceMemory& operator=(const WorkspaceMemory&) = delete;

  Workspace* get() { return &workspace_; }

 private:
  HostBuffer on_host_;
  std::optional<Buffer> on_gpu_;
  Workspace workspace_;
};

}  // namespace kiln::bench
