#include "run/operands.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "data/numbers.hpp"
#include "run/workspace.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

// A prime, so that the repeats do not line up with rows.
constexpr int64_t sample_size = 65521;
// This many samples go to a GPU at a time: enough for a copy to run at full speed.
constexpr int64_t samples_per_write = 32;

Dims without_ones(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

std::vector<double> read_operand(const TensorFile& file, const Operand& operand, const Tensor& tensor) {
  if (!operand.fill)
    throw UsageError(fmt::format("--input: {} is an output, and dst is read only by a sum post-op", file.tensor));
  Array array = read_npy(file.path);
  if (without_ones(array.dims) != without_ones(tensor.dims)) {
    throw UsageError(fmt::format("--input: '{}' is {}, but {} is {}", file.path, to_string(array.dims), file.tensor,
                                 to_string(tensor.dims)));
  }
  for (double& value : array.values) value = round_to(tensor.type, value);
  return std::move(array.values);
}

/// Strides may put several elements in one place. This gives each the value that ends up there.
std::vector<double> as_stored(const Tensor& tensor, std::span<const double> values) {
  const HostBuffer buffer(bytes_of(tensor));
  scatter(tensor, values, buffer.data());
  return gather(tensor, buffer.data());
}

/// A sample has no order to keep, so it can be written in the order of memory, unless there is padding to leave zero.
bool has_free_order(const Tensor& tensor, std::span<const double> values) {
  const IndexMap map(tensor);
  return std::ssize(values) < map.count() && (tensor.layout.blocks().empty() || map.extent() == map.count());
}

/// A destination that is not read still gets values, so that its pages exist before it is timed.
void fill(Tensor tensor, const Inputs& inputs, size_t operand, std::byte* data) {
  static constexpr std::array<double, 1> ones = {1};
  const std::span<const double> values = inputs.arrays()[operand].values;
  if (tensor.layout.strides().empty() && has_free_order(tensor, values)) tensor.layout = {};
  scatter(as_filled(inputs.problem(), inputs.problem().operands[operand], tensor), values.empty() ? ones : values,
          data);
}

/// Arguments, and the arrays that they point into.
struct BoundArguments {
  BoundArguments(const Problem& problem, const BufferSet& buffers, void* scratch, void* stream) {
    arguments.scratch = scratch;
    arguments.stream = stream;
    for (size_t i = 0; i < buffers.size(); ++i) set(problem.operands[i], buffers[problem.holder_of(i)]);
    arguments.sources = sources;
    arguments.post_op_inputs = post_op_inputs;
  }

  void set(const Operand& operand, std::byte* data) {
    switch (operand.slot) {
      case Slot::src:
        arguments.src = data;
        arguments.src_dims = operand.tensor.dims;
        break;
      case Slot::weights:
        arguments.weights = data;
        arguments.weights_dims = operand.tensor.dims;
        break;
      case Slot::bias: arguments.bias = data; break;
      case Slot::dst: arguments.dst = data; break;
      case Slot::src_scales: arguments.src_scales = data; break;
      case Slot::dst_scales: arguments.dst_scales = data; break;
      case Slot::src_zero_points: arguments.src_zero_points = data; break;
      case Slot::dst_zero_points: arguments.dst_zero_points = data; break;
      case Slot::weights_scales: arguments.weights_scales = data; break;
      case Slot::weights_zero_points: arguments.weights_zero_points = data; break;
      case Slot::computed_scales: arguments.computed_scales = data; break;
      case Slot::rounding_seed: arguments.rounding_seed = data; break;
      case Slot::group_ends: arguments.group_ends = data; break;
      case Slot::s8s8_compensation: arguments.s8s8_compensation = data; break;
      case Slot::zero_point_compensation: arguments.zero_point_compensation = data; break;
      case Slot::dropout_seed:
      case Slot::dropout_mask:
      case Slot::post_op: post_op_inputs.push_back(data); break;
      case Slot::source: sources.push_back(data); break;
      case Slot::src1: arguments.src1 = data; break;
      case Slot::src1_scales: arguments.src1_scales = data; break;
      case Slot::condition: arguments.condition = data; break;
      case Slot::mean: arguments.mean = data; break;
      case Slot::variance: arguments.variance = data; break;
      case Slot::query: arguments.query = data; break;
      case Slot::key: arguments.key = data; break;
      case Slot::value: arguments.value = data; break;
      case Slot::mask: arguments.mask = data; break;
      case Slot::key_lengths: arguments.key_lengths = data; break;
      case Slot::block_table: arguments.block_table = data; break;
      case Slot::depthwise_weights: arguments.depthwise_weights = data; break;
      case Slot::depthwise_bias: arguments.depthwise_bias = data; break;
      case Slot::depthwise_weights_scales: arguments.depthwise_weights_scales = data; break;
      case Slot::depthwise_dst_scales: arguments.depthwise_dst_scales = data; break;
      case Slot::src_state: arguments.src_state = data; break;
      case Slot::src_cell: arguments.src_cell = data; break;
      case Slot::dst_state: arguments.dst_state = data; break;
      case Slot::dst_cell: arguments.dst_cell = data; break;
      case Slot::state_weights: arguments.state_weights = data; break;
      case Slot::peephole_weights: arguments.peephole_weights = data; break;
      case Slot::projection_weights: arguments.projection_weights = data; break;
      case Slot::attention: arguments.attention = data; break;
      case Slot::dst_gradient: arguments.dst_gradient = data; break;
      case Slot::src_gradient: arguments.src_gradient = data; break;
      case Slot::weights_gradient: arguments.weights_gradient = data; break;
      case Slot::bias_gradient: arguments.bias_gradient = data; break;
      case Slot::addend_gradient: arguments.addend_gradient = data; break;
      case Slot::query_gradient: arguments.query_gradient = data; break;
      case Slot::key_gradient: arguments.key_gradient = data; break;
      case Slot::value_gradient: arguments.value_gradient = data; break;
      case Slot::src_state_gradient: arguments.src_state_gradient = data; break;
      case Slot::src_cell_gradient: arguments.src_cell_gradient = data; break;
      case Slot::dst_state_gradient: arguments.dst_state_gradient = data; break;
      case Slot::dst_cell_gradient: arguments.dst_cell_gradient = data; break;
      case Slot::state_weights_gradient: arguments.state_weights_gradient = data; break;
      case Slot::peephole_weights_gradient: arguments.peephole_weights_gradient = data; break;
      case Slot::projection_weights_gradient: arguments.projection_weights_gradient = data; break;
      case Slot::attention_gradient: arguments.attention_gradient = data; break;
    }
  }

  Arguments arguments;
  std::vector<const void*> post_op_inputs, sources;
};

/// Only a tensor that has a role can be left to Kiln.
Role role_of(Slot slot) {
  if (slot >= Slot::src_state)
    return static_cast<Role>(static_cast<int>(Role::src_state) + static_cast<int>(slot) -
                             static_cast<int>(Slot::src_state));
  switch (slot) {
    case Slot::src: return Role::src;
    case Slot::weights: return Role::weights;
    case Slot::bias: return Role::bias;
    case Slot::src1: return Role::src1;
    case Slot::condition: return Role::condition;
    case Slot::query: return Role::query;
    case Slot::key: return Role::key;
    case Slot::value: return Role::value;
    case Slot::mask: return Role::mask;
    case Slot::depthwise_weights: return Role::depthwise_weights;
    case Slot::mean:
    case Slot::variance: return Role::statistics;
    default: return Role::dst;
  }
}

}  // namespace

size_t operand_named(const Problem& problem, const std::string& name) {
  std::vector<std::string> names;
  for (const Operand& operand : problem.operands) {
    if (operand.name() == name) return names.size();
    names.push_back(operand.name());
  }
  throw UsageError(fmt::format("this problem has no tensor '{}'; it has {}", name, join(names, ", ")));
}

Inputs make_inputs(const Problem& problem, std::span<const TensorFile> files, bool whole) {
  std::vector<const TensorFile*> sources(problem.operands.size());
  for (const TensorFile& file : files) sources[operand_named(problem, file.tensor)] = &file;

  std::vector<Array> arrays;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Operand& operand = problem.operands[i];
    const Tensor tensor = as_filled(problem, operand, operand.tensor);
    const int64_t count = whole ? count_of(tensor.dims) : std::min(count_of(tensor.dims), sample_size);
    std::vector<double> values;
    if (sources[i] != nullptr) {
      values = read_operand(*sources[i], operand, tensor);
    } else if (problem.is_in_place && operand.slot == problem.result) {
      values = arrays[0].values;
    } else if (operand.fill) {
      values = generate(operand.fill, tensor.type, count, static_cast<uint64_t>(operand.slot) + (operand.index << 8));
    }
    if (whole && !values.empty() && !tensor.layout.strides().empty()) values = as_stored(tensor, values);
    arrays.push_back({tensor.dims, std::move(values)});
  }
  return {problem, std::move(arrays)};
}

Tensor tensor_for(const Plan& plan, const Operand& operand) {
  Tensor tensor = operand.tensor;
  if (!tensor.layout.is_any()) return tensor;
  const Tensor& chosen = operand.slot == Slot::dropout_mask ? plan.post_op_input(1)
                         : operand.slot == Slot::post_op    ? plan.post_op_input(operand.index)
                         : operand.slot == Slot::source     ? plan.source(operand.index)
                                                            : plan.tensor(role_of(operand.slot));
  tensor.layout = chosen.layout;
  return tensor;
}

Tensor as_filled(const Problem& problem, const Operand& operand, Tensor tensor) {
  if (operand.slot == problem.result) tensor.type = problem.old_dst_type();
  return tensor;
}

int64_t scratch_bytes(const Plan& plan, const Problem& problem) {
  return plan.scratch_bytes(BoundArguments(problem, BufferSet(problem.operands.size()), nullptr, nullptr).arguments);
}

Calls bind_calls(const Device& device, const Plan& plan, const Problem& problem, std::span<const BufferSet> sets,
                 void* scratch, void* stream) {
  const auto bound = std::make_shared<std::vector<BoundArguments>>();
  bound->reserve(sets.size());
  for (const BufferSet& set : sets) bound->emplace_back(problem, set, scratch, stream);
  const auto workspace = std::make_shared<WorkspaceMemory>(device, plan, problem, bound->front().arguments);
  for (BoundArguments& each : *bound) each.arguments.workspace = workspace->get();
  return [plan, bound, workspace](size_t set, int64_t count) {
    const std::span<const BoundArguments> all = *bound;
    for (int64_t call = 0; call < count; ++call) {
      plan.run(all[set].arguments);
      if (++set == all.size()) set = 0;
    }
  };
}

Calls bind_restoring(const Device& device, const Problem& problem, int threads, std::span<const BufferSet> sets,
                     void* stream) {
  const Tensor& tensor = problem.dst().tensor;
  const Plan copy = make_plan(Reorder{.src = tensor, .dst = tensor}, device, {.threads = threads});
  return [copy, sets, stream, dst = problem.holder_of(0)](size_t first_set, int64_t count) {
    for (int64_t call = 0; call < count; ++call) {
      const BufferSet& set = sets[(first_set + call) % sets.size()];
      copy.run({.src = set[0], .dst = set[dst], .stream = stream});
    }
  };
}

// The spare page is for peers, some of whose kernels read a little past the end.
Copies::Copies(int64_t bytes, int64_t count)
    : stride_(round_up_to_pages(bytes)), count_(count), buffer_(stride_ * count + page_bytes()) {}

void Copies::replicate() {
  for (int64_t copy = 1; copy < count_; ++copy) std::memcpy((*this)[copy], (*this)[0], stride_);
}

Copies make_copies(const Plan& plan, const Inputs& inputs, size_t operand, int64_t count) {
  const Tensor tensor = tensor_for(plan, inputs.problem().operands[operand]);
  Copies copies(bytes_of(tensor), count);
  fill(tensor, inputs, operand, copies[0]);
  copies.replicate();
  return copies;
}

Copies make_copies(const PeerPlan& plan, const Inputs& inputs, size_t operand, int64_t count) {
  const Tensor& tensor = inputs.problem().operands[operand].tensor;
  const bool packs = tensor.layout.is_any();
  Copies copies(packs ? plan.bytes(operand) : bytes_of(tensor), count);
  if (packs) {
    const Tensor plain{tensor.type, tensor.dims};
    const Copies row_major(bytes_of(plain), 1);
    fill(plain, inputs, operand, row_major[0]);
    plan.pack(operand, row_major[0], copies[0]);
  } else {
    fill(tensor, inputs, operand, copies[0]);
  }
  copies.replicate();
  return copies;
}

std::vector<Buffer> make_copies(const Engine& engine, const Plan& plan, const Inputs& inputs, size_t operand,
                                int64_t count) {
  const Tensor tensor = tensor_for(plan, inputs.problem().operands[operand]);
  const int64_t bytes = bytes_of(tensor);
  // A short run of a sample is repeated.
  const Tensor run{tensor.type, {sample_size * samples_per_write}};
  const bool repeats =
      has_free_order(tensor, inputs.arrays()[operand].values) && count_of(tensor.dims) > count_of(run.dims);
  const HostBuffer host(repeats ? bytes_of(run) : bytes);
  fill(repeats ? run : tensor, inputs, operand, host.data());

  std::vector<Buffer> copies;
  for (int64_t copy = 0; copy < count; ++copy) {
    const Buffer& buffer = copies.emplace_back(engine.device, bytes);
    for (int64_t offset = 0; offset < bytes; offset += host.size()) {
      buffer.write(host.pages().first(std::min(host.size(), bytes - offset)), engine.stream, offset);
    }
  }
  return copies;
}

std::vector<double> run_peer(const PeerPlan& plan, const Inputs& inputs) {
  const Problem& problem = inputs.problem();
  std::vector<Copies> operands;
  BufferSet buffers;
  for (size_t i = 0; i < problem.operands.size(); ++i) {
    buffers.push_back(operands.emplace_back(make_copies(plan, inputs, i, 1))[0]);
  }
  plan.bind({&buffers, 1})(0, 1);

  const size_t dst = operand_named(problem, problem.dst().name());
  const Tensor& tensor = problem.dst().tensor;
  if (!tensor.layout.is_any()) return gather(tensor, buffers[dst]);
  const Tensor plain{tensor.type, tensor.dims};
  const Copies row_major(bytes_of(plain), 1);
  plan.unpack(dst, buffers[dst], row_major[0]);
  return gather(plain, row_major[0]);
}

}  // namespace kiln::bench
