#include "runtime/host.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "core/check.hpp"
#include "kiln/device.hpp"
#include "runtime/executable_memory.hpp"

namespace kiln {
namespace {

#if defined(__x86_64__)
bool can_run(std::string_view name) {
  if (name == "amx")
    return can_run("avx512_bf16") && __builtin_cpu_supports("amx-bf16") && __builtin_cpu_supports("amx-int8");
  if (name == "avx512_bf16") return can_run("avx512_vnni") && __builtin_cpu_supports("avx512bf16");
  if (name == "avx512_vnni") return can_run("avx512") && __builtin_cpu_supports("avx512vnni");
  if (name == "avx512") {
    return can_run("avx2") && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
  if (name == "avx2_vnni") return can_run("avx2") && __builtin_cpu_supports("avxvnni");
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
}
#endif

/// Whether the chip and the operating system can run the target's code. Fills in what is particular to the chip.
bool detect(Target& target) {
  if (target.back_end == BackEnd::interpreter) return true;
#if defined(__x86_64__)
  target.l3_is_far = __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512bw");
  target.divides_slowly = __builtin_cpu_is("intel") && target.mask_registers > 0;
  if (__builtin_cpu_is("intel") && target.stores_bf16) {
    // Intel's chips multiply pairs of bf16 at half the rate that they do the same numbers as f32.
    static const std::vector<DotInstruction> dots = [&] {
      std::vector<DotInstruction> own(target.dots.begin(), target.dots.end());
      std::ranges::find(own, bf16, &DotInstruction::a)->rate = 0.5;
      return own;
    }();
    target.dots = dots;
  }
  return can_run(target.name);
#else
  return false;
#endif
}

/// The kernel's figures are per instance of a cache, where `sysconf` may give a whole package's.
void measure_caches(Target& target) {
  for (int index = 0;; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    int level = 0;
    std::string type;
    int64_t kib = 0;
    std::ifstream(folder + "level") >> level;
    std::ifstream(folder + "type") >> type;
    std::ifstream(folder + "size") >> kib;
    if (kib <= 0 || level > 3) return;
    if (type != "Instruction")
      (level == 1 ? target.l1_bytes : level == 2 ? target.l2_bytes : target.l3_bytes) = kib * 1024;
  }
}

std::vector<Target> detect_targets() {
  std::vector<Target> targets;
  for (Target target : known_targets()) {
    if (!detect(target) || (target.back_end != BackEnd::interpreter && !can_map_executable_memory())) continue;
    measure_caches(target);
    targets.push_back(target);
  }
  return targets;
}

std::span<const Target> present_targets() {
  static const std::vector<Target> targets = detect_targets();
  return targets;
}

std::atomic<bool> matrices_were_refused = false;

/// Linux lends a process the matrix registers only once it has asked. That makes every signal frame larger for good, so
/// it waits until a device may use them.
bool may_use_matrices() {
#if defined(__x86_64__)
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  static const bool granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  matrices_were_refused = !granted;
#endif
  return !matrices_were_refused;
}

/// Users call the interpreter's level "none".
std::string_view isa_of(const Target& target) { return target.name == "any" ? "none" : target.name; }

/// The position of an instruction set among the known ones, best first.
size_t level_of(std::string_view isa, std::string_view given_as) {
  const std::span<const Target> known = known_targets();
  const auto found = std::ranges::find(known, isa, isa_of);
  if (found != known.end()) return found - known.begin();
  std::string names;
  for (const Target& target : known) names += (names.empty() ? "" : ", ") + std::string(isa_of(target));
  reject("{} is '{}'; it must be one of {}", given_as, isa, names);
}

}  // namespace

std::span<const Target> host_targets() { return host_targets_from(isa_of(known_targets().front())); }

std::span<const Target> host_targets_from(std::string_view isa) {
  const size_t level = level_of(isa, "max_isa");
  std::span<const Target> targets = present_targets();
  while (level_of(isa_of(targets.front()), "a target") < level) targets = targets.subspan(1);
  return targets.front().matrix_dots.empty() || may_use_matrices() ? targets : targets.subspan(1);
}

std::string why_unavailable(const Target& target, std::string_view isa) {
  if (std::ranges::count(present_targets(), target.name, &Target::name) == 0) {
    return can_map_executable_memory() ? fmt::format("this processor has no {}", target.name)
                                       : "this process may not map executable memory";
  }
  if (!target.matrix_dots.empty() && matrices_were_refused) return "Linux refused this process the matrix registers";
  return fmt::format("the instruction set is capped at {}", isa);
}

Device Device::cpu() { return cpu(isa_of(known_targets().front())); }

Device Device::cpu(std::string_view max_isa) {
  const char* const variable = std::getenv("KILN_MAX_ISA");  // NOLINT(concurrency-mt-unsafe)
  const size_t cap = variable != nullptr && *variable != '\0' ? level_of(variable, "KILN_MAX_ISA") : 0;
  const size_t level = std::max(cap, level_of(max_isa, "max_isa"));
  return Device(isa_of(host_targets_from(isa_of(known_targets()[level])).front()));
}

}  // namespace kiln
