// Creates and runs oneDNN's primitives.

#include <omp.h>

#include <algorithm>
#include <array>
#include <utility>

#include "peers/onednn/onednn.hpp"

namespace kiln::bench::onednn {
namespace {

using Primitive = std::unique_ptr<dnnl_primitive, Destroyer<dnnl_primitive_destroy>>;
using Memory = std::unique_ptr<dnnl_memory, Destroyer<dnnl_memory_destroy>>;

/// oneDNN takes its thread count from OpenMP, both when it creates a primitive and when it runs one.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) { omp_set_num_threads(threads); }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

dnnl_stream_t stream() {
  static dnnl_stream_t handle = nullptr;
  if (handle == nullptr) check(dnnl_stream_create(&handle, engine(), dnnl_stream_default_flags));
  return handle;
}

Memory wrap(const_dnnl_memory_desc_t descriptor, void* data) {
  return create<Memory>(dnnl_memory_create, descriptor, engine(), data);
}

void* data_of(const_dnnl_memory_t memory) {
  void* data = nullptr;
  check(dnnl_memory_get_data_handle(memory, &data));
  return data;
}

void convert(const_dnnl_memory_desc_t from, void* from_data, const_dnnl_memory_desc_t to, void* to_data) {
  const auto descriptor =
      create<PrimitiveDescriptor>(dnnl_reorder_primitive_desc_create, from, engine(), to, engine(), nullptr);
  const Memory src = wrap(from, from_data);
  const Memory dst = wrap(to, to_data);
  const std::array<dnnl_exec_arg_t, 2> arguments = {{{DNNL_ARG_SRC, src.get()}, {DNNL_ARG_DST, dst.get()}}};
  check(dnnl_primitive_execute(create<Primitive>(dnnl_primitive_create, descriptor.get()).get(), stream(),
                               arguments.size(), arguments.data()));
}

class OnednnPlan final : public PeerPlan {
 public:
  OnednnPlan(const Problem& problem, int threads) : problem_(problem), threads_(threads) {
    const ThreadLimit limit(threads);
    const Attributes attributes = attributes_of(problem);
    descriptor_ = std::visit([&](const auto& description) { return describe(description, attributes.get()); },
                             problem.description);
    primitive_ = create<Primitive>(dnnl_primitive_create, descriptor_.get());
  }

  std::string name() const override {
    const char* text = nullptr;
    check(dnnl_primitive_desc_query(descriptor_.get(), dnnl_query_impl_info_str, 0, static_cast<void*>(&text)));
    return text;
  }

  bool is_optimised() const override {
    const std::string text = name();
    return std::ranges::none_of(std::array{"ref", "simple", "ncsp"},
                                [&](const char* word) { return text.find(word) != std::string::npos; });
  }

  int64_t bytes(size_t operand) const override {
    return static_cast<int64_t>(dnnl_memory_desc_get_size(layout_of(operand).get()));
  }

  void pack(size_t operand, std::byte* row_major, std::byte* packed) const override {
    const Tensor& tensor = problem_.operands[operand].tensor;
    if (size_in_bits(tensor.type) >= 8) {
      convert(row_major_of(operand).get(), row_major, layout_of(operand).get(), packed);
      return;
    }
    // oneDNN has few reorders from one 4-bit layout to another.
    const MemoryDescriptor wide = describe(Tensor{f32, tensor.dims});
    std::vector<std::byte> values(dnnl_memory_desc_get_size(wide.get()));
    convert(row_major_of(operand).get(), row_major, wide.get(), values.data());
    convert(wide.get(), values.data(), layout_of(operand).get(), packed);
  }

  void unpack(size_t operand, std::byte* packed, std::byte* row_major) const override {
    convert(layout_of(operand).get(), packed, row_major_of(operand).get(), row_major);
  }

  Calls bind(std::span<const BufferSet> sets) const override {
    const auto memories = std::make_shared<std::vector<Memory>>();
    std::vector<std::vector<dnnl_exec_arg_t>> arguments(sets.size());
    for (size_t operand = 0; operand < problem_.operands.size(); ++operand) {
      const MemoryDescriptor layout = layout_of(operand);
      for (size_t set = 0; set < sets.size(); ++set) {
        memories->push_back(wrap(layout.get(), sets[set][problem_.holder_of(operand)]));
        arguments[set].push_back({argument_of(operand), memories->back().get()});
      }
    }
    if (const auto* layout = dnnl_primitive_desc_query_md(descriptor_.get(), dnnl_query_workspace_md, 0);
        dnnl_memory_desc_get_size(layout) > 0) {
      dnnl_memory_t workspace = memories->emplace_back(wrap(layout, DNNL_MEMORY_ALLOCATE)).get();
      for (std::vector<dnnl_exec_arg_t>& own : arguments) own.push_back({DNNL_ARG_WORKSPACE, workspace});
      for (const dnnl_exec_arg_t& result : run_forward(arguments[0], *memories)) {
        for (std::vector<dnnl_exec_arg_t>& own : arguments) own.push_back(result);
      }
    }
    // With OpenMP a call has finished when it returns, so there is no need to wait for the stream.
    return [this, memories, arguments, queue = stream()](size_t set, int64_t count) {
      const ThreadLimit limit(threads_);
      for (int64_t call = 0; call < count; ++call) {
        const dnnl_status_t status = dnnl_primitive_execute(
            primitive_.get(), queue, static_cast<int>(arguments[set].size()), arguments[set].data());
        if (status != dnnl_success) check(status);
        if (++set == arguments.size()) set = 0;
      }
    };
  }

 private:
  PrimitiveDescriptor forward_descriptor() const {
    const Attributes attributes = attributes_of(problem_);
    if (const auto* norm = std::get_if<Backward<LocalResponseNorm>>(&problem_.description))
      return describe(norm->forward, attributes.get(), dnnl_forward_training);
    if (const auto* layers = std::get_if<Backward<Recurrent>>(&problem_.description))
      return describe(layers->forward, attributes.get());
    return describe(std::get<Backward<Pooling>>(problem_.description).forward, attributes.get());
  }

  /// Fills the workspace, if these are a backward call's arguments. Returns the forward pass's results, which that call
  /// may read too.
  std::vector<dnnl_exec_arg_t> run_forward(std::vector<dnnl_exec_arg_t> arguments,
                                           std::vector<Memory>& memories) const {
    if (!problem_.is_backward()) return {};
    const ThreadLimit limit(threads_);
    const PrimitiveDescriptor forward = forward_descriptor();
    const auto layout_for = [&](int argument) {
      return dnnl_primitive_desc_query_md(forward.get(), dnnl_query_exec_arg_md, argument);
    };
    const auto allocate = [&](int argument) {
      return memories.emplace_back(wrap(layout_for(argument), DNNL_MEMORY_ALLOCATE)).get();
    };
    // The two passes choose different layouts for weights.
    for (size_t operand = 0; operand < problem_.operands.size(); ++operand) {
      auto& [argument, memory] = arguments[operand];
      if (!problem_.operands[operand].is_saved || dnnl_memory_desc_get_size(layout_for(argument)) == 0) continue;
      void* const given = data_of(std::exchange(memory, allocate(argument)));
      convert(layout_of(operand).get(), given, layout_for(argument), data_of(memory));
    }
    std::vector<dnnl_exec_arg_t> results;
    for (const int argument : {DNNL_ARG_DST, DNNL_ARG_DST_ITER, DNNL_ARG_DST_ITER_C}) {
      if (dnnl_memory_desc_get_size(layout_for(argument)) > 0) results.push_back({argument, allocate(argument)});
    }
    arguments.insert(arguments.end(), results.begin(), results.end());
    check(dnnl_primitive_execute(create<Primitive>(dnnl_primitive_create, forward.get()).get(), stream(),
                                 static_cast<int>(arguments.size()), arguments.data()));
    return results;
  }

  int argument_of(size_t index) const { return onednn::argument_of(problem_, problem_.operands[index]); }

  MemoryDescriptor row_major_of(size_t operand) const {
    const Tensor& tensor = problem_.operands[operand].tensor;
    return describe(Tensor{tensor.type, tensor.dims});
  }

  MemoryDescriptor layout_of(size_t operand) const {
    const Tensor& tensor = problem_.operands[operand].tensor;
    if (!tensor.layout.is_any()) return describe(tensor);
    const auto* chosen = dnnl_primitive_desc_query_md(descriptor_.get(), dnnl_query_exec_arg_md, argument_of(operand));
    if (dnnl_memory_desc_get_size(chosen) == DNNL_RUNTIME_SIZE_VAL) return row_major_of(operand);
    return create<MemoryDescriptor>(dnnl_memory_desc_clone, chosen);
  }

  const Problem& problem_;
  int threads_;
  PrimitiveDescriptor descriptor_;
  Primitive primitive_;
};

class Onednn final : public Peer {
 public:
  Onednn() {
    check(dnnl_set_primitive_cache_capacity(0));
    stream();
  }

  std::string version() const override {
    const dnnl_version_t& number = *dnnl_version();
    return "oneDNN " + std::to_string(number.major) + "." + std::to_string(number.minor) + "." +
           std::to_string(number.patch);
  }

  std::unique_ptr<PeerPlan> make_plan(const Problem& problem, int threads) const override {
    return std::make_unique<OnednnPlan>(problem, threads);
  }
};

}  // namespace

dnnl_engine_t engine() {
  static dnnl_engine_t handle = nullptr;
  if (handle == nullptr) check(dnnl_engine_create(&handle, dnnl_cpu, 0));
  return handle;
}

}  // namespace kiln::bench::onednn

const kiln::bench::Peer* kiln::bench::kiln_bench_peer() {
  static const onednn::Onednn peer;
  return &peer;
}
