#include "runtime/overrated_target.hpp"

#include <atomic>

namespace kiln {

const Target& overrated(const Target& target, const Overrating& overrating) {
  if (overrating == Overrating()) return target;  // NOLINT(bugprone-return-const-ref-from-parameter): it is static
  // The range of an overrating bounds the list. It has no lock, which a fork could leave held.
  struct Made {
    const Target* from = nullptr;
    Overrating overrating;
    Target target;
    const Made* next = nullptr;
  };
  static constinit std::atomic<const Made*> all = nullptr;
  for (const Made* made = all.load(); made != nullptr; made = made->next) {
    if (made->from == &target && made->overrating == overrating) return made->target;
  }
  auto* made = new Made{&target, overrating, target, all.load()};
  const auto scale = [](auto& size, int power) { size = power >= 0 ? size << power : ((size - 1) >> -power) + 1; };
  scale(made->target.l1_bytes, overrating.l1);
  scale(made->target.l2_bytes, overrating.l2);
  scale(made->target.l3_bytes, overrating.l3);
  if (target.is_gpu()) scale(made->target.processors, overrating.processors);
  while (!all.compare_exchange_weak(made->next, made)) {
  }
  return made->target;
}

}  // namespace kiln
