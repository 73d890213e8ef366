#pragma once

// From a problem's operands to values, buffers and calls, for Kiln and for a peer.

#include <optional>
#include <span>
#include <vector>

#include "data/buffer.hpp"
#include "input/settings.hpp"
#include "peers/peer.hpp"
#include "problem.hpp"
#include "run/engine.hpp"

namespace kiln::bench {

/// The place of a tensor among the operands. Throws UsageError, with the names there are, if it has none.
size_t operand_named(const Problem& problem, const std::string& name);

/// Reads the operands that `files` name, and makes up the others. Unless `whole`, those made up are only a sample,
/// which `scatter` repeats.
Inputs make_inputs(const Problem& problem, std::span<const TensorFile> files, bool whole);

/// An operand's tensor in the layout that `plan` takes.
Tensor tensor_for(const Plan& plan, const Operand& operand);
/// The same as it is filled: the old destination may be of another type.
Tensor as_filled(const Problem& problem, const Operand& operand, Tensor tensor);

/// The scratch memory for a call with the problem's dimensions.
int64_t scratch_bytes(const Plan& plan, const Problem& problem);

/// Builds Kiln's arguments for each set. `problem` must outlive the result.
Calls bind_calls(const Device& device, const Plan& plan, const Problem& problem, std::span<const BufferSet> sets,
                 void* scratch, void* stream);

/// Calls that give the destination of an in-place problem the source's values again. `sets` must outlive the result.
Calls bind_restoring(const Device& device, const Problem& problem, int threads, std::span<const BufferSet> sets,
                     void* stream);

/// Page-aligned copies of one operand, for Kiln or a peer alike.
class Copies {
 public:
  Copies(int64_t bytes, int64_t count);

  std::byte* operator[](int64_t copy) const { return buffer_.data() + copy % count_ * stride_; }
  /// Makes the others equal to the first.
  void replicate();

 private:
  int64_t stride_;
  int64_t count_;
  HostBuffer buffer_;
};

/// `count` copies of an operand, in the layout that `plan` takes.
Copies make_copies(const Plan& plan, const Inputs& inputs, size_t operand, int64_t count);
Copies make_copies(const PeerPlan& plan, const Inputs& inputs, size_t operand, int64_t count);

/// The same on a GPU.
std::vector<Buffer> make_copies(const Engine& engine, const Plan& plan, const Inputs& inputs, size_t operand,
                                int64_t count);

/// Runs the peer once, and returns its results in row-major order.
std::vector<double> run_peer(const PeerPlan& plan, const Inputs& inputs);

}  // namespace kiln::bench
