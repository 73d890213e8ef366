#include "tile/signature.hpp"

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "tile/addresses.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {

Signature& signature_for(std::string_view feature, Where where) {
  Signature* const signature = current_signature();
  if (signature == nullptr) misuse(where, "a post-op works element by element, so it cannot use {}", feature);
  return *signature;
}

int64_t reserve_group_memory(int64_t bytes, Where where) {
  // A CPU's limit only keeps displacements short.
  const int64_t limit = target().is_gpu() ? target().shared_bytes : int64_t{1} << 29;
  int64_t& used = signature_for("shared memory", where).group_bytes;
  if (bytes > limit - used) {
    misuse(where, "this needs {} bytes of shared memory on top of {}, but {} has {} for a group", bytes, used,
           target().name, limit);
  }
  return std::exchange(used, std::min(limit, round_up(used + bytes, 64)));
}

Index group_memory() { return target().is_gpu() ? shared_memory() : workspace(); }

void order_loads() {
  if (target().is_gpu()) perform(ir::Op::order, 0);
}

void order_stores() {
  if (target().is_gpu()) perform(ir::Op::order, 1);
}

ir::Program trace_kernel(std::string name, const Target& target, const std::function<void()>& body,
                         Signature& signature) {
  if (!body) reject("kernel {}: the body is empty", name);
  ir::Program program = trace(std::move(name), target, body, &signature);
  if (target.is_gpu()) program.thread_block = {.groups = signature.members, .shared_bytes = signature.group_bytes};
  return program;
}

}  // namespace kiln::tile
