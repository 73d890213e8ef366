#include "runtime/compiled_kernel.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/perf_map.hpp"
#include "runtime/processor.hpp"

namespace kiln {

CompiledKernel::CompiledKernel(ir::Program program, const Target& target, const Device& device)
    : program_(std::move(program)), target_(target), device_(device) {
  Gpu* const gpu = device.driver();
  if (gpu != nullptr ? target.back_end != target_of_gpu(device).back_end : target.is_gpu()) {
    reject("a kernel for {} cannot run on {}, whose target is {}", target.name, device.name(), device.isa());
  }
  if (gpu != nullptr) {
    source_ = codegen::emit_source(program_, target);
    on_gpu_ = device.is_present() ? load_or_compile(*gpu, source_) : gpu->compile(source_);
    return;
  }
  if (!has_machine_code()) {
    interpreter_.emplace(program_);
    return;
  }
  const codegen::Binary binary = codegen::compile(program_, target);
  spills_ = binary.spills;
  if (!device.is_present()) {
    interpreter_.emplace(program_);
    return;
  }
  expect(target.back_end == host_back_end, "only code of the host's architecture is run");
  code_ = map_if_allowed(binary.bytes);
  if (!code_) {
    was_refused_ = true;
    interpreter_.emplace(program_);
    return;
  }
  entry_ = std::bit_cast<Entry>(static_cast<const uint8_t*>(code_->address()) + binary.entry);
  name_for_perf(code_->address(), binary.bytes.size(), program_.name, target.name);
}

bool CompiledKernel::has_machine_code() const {
  return target_.back_end != BackEnd::interpreter && !was_refused_ && !uses(program_, ir::Op::print);
}

void CompiledKernel::launch(const int64_t* parameters, int64_t groups, void* stream) const {
  expect(on_gpu_ != nullptr, "only a GPU's kernel is launched");
  const int64_t blocks = std::min(ceil_div(groups, source_.groups_per_block), on_gpu_->largest_grid()[0]);
  if (blocks > 0) on_gpu_->launch(parameters, {blocks, 1, 1}, stream);
}

void CompiledKernel::launch_blocks(const int64_t* parameters, const Blocks& blocks, void* stream) const {
  const Blocks largest = on_gpu_->largest_grid();
  if (!std::ranges::equal(blocks, largest, std::less_equal())) {
    reject("{}: the grid is {}, but the largest on {} is {}", program_.name, to_string(blocks), device_.name(),
           to_string(largest));
  }
  on_gpu_->launch(parameters, blocks, stream);
}

int64_t CompiledKernel::bytes() const {
  const size_t tables =
      program_.nodes.capacity() * sizeof(ir::Node) + program_.patterns.capacity() * sizeof(ir::Pattern);
  // A driver does not say what it holds; its code is taken to be as large as the source.
  if (on_gpu_) return static_cast<int64_t>(sizeof(CompiledKernel) + tables + 2 * source_.text.size());
  return static_cast<int64_t>(sizeof(CompiledKernel) + tables +
                              (code_ ? code_->bytes() : program_.size() * sizeof(ir::Id)));
}

std::string CompiledKernel::listing(Listing kind) const {
  if (kind == Listing::assembly && on_gpu_) return source_.text;
  return kind == Listing::assembly && has_machine_code() ? codegen::listing(program_, target_) : to_string(program_);
}

}  // namespace kiln
