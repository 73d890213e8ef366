#include "runtime/host.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

#include "core/check.hpp"
#include "core/lazy.hpp"
#include "kiln/device.hpp"
#include "runtime/absent_gpu.hpp"
#include "runtime/executable_memory.hpp"
#include "runtime/processor.hpp"

namespace kiln {
namespace {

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

std::span<const Target> present_targets() {
  static constinit Lazy<std::vector<Target>> targets;
  return targets.get([] {
    std::vector<Target> found = processor_targets();
    found.push_back(known_targets().back());
    std::ranges::for_each(found, measure_caches);
    return found;
  });
}

// Each is asked only once a device needs it: a policy may kill a process that asks for the first, and the second has a
// lasting cost. A later refusal of code changes no device, so that packed layouts and cached kernels still serve.
constinit Lazy<bool> code_is_allowed;
constinit Lazy<bool> matrices_are_allowed;

bool is_known_to_be_refused(const Lazy<bool>& is_allowed) {
  return is_allowed.peek() != nullptr && !*is_allowed.peek();
}

/// Users call the interpreter's level "none".
std::string_view isa_of(const Target& target) { return target.name == "any" ? "none" : target.name; }

bool can_use(const Target& target) {
  if (target.back_end == BackEnd::interpreter) return true;
  return code_is_allowed.get([] { return map_if_allowed(std::array<uint8_t, 1>{}).has_value(); }) &&
         (target.matrix_dots.empty() || matrices_are_allowed.get(request_matrix_registers));
}

/// The end of `present_targets()` that starts with `isa`, or nothing if this process cannot run it.
std::span<const Target> present_from(std::string_view isa) {
  const std::span<const Target> present = present_targets();
  const auto found = std::ranges::find(present, isa, isa_of);
  return {found != present.end() && can_use(*found) ? found : present.end(), present.end()};
}

struct TypicalChip {
  std::vector<Target> ladder;  ///< Of its architecture.
  std::vector<Target> targets;
};

/// One whose best instruction set is `isa`.
const TypicalChip& typical_chip(std::string_view isa) {
  static constinit Lazy<std::map<std::string_view, TypicalChip>> chips;
  const auto make = [] {
    std::map<std::string_view, TypicalChip> all;
    for (const Target& best : known_targets()) {
      const BackEnd architecture = best.back_end == BackEnd::interpreter ? host_back_end : best.back_end;
      TypicalChip& chip = all[isa_of(best)];
      for (const Target& target : known_targets()) {
        if (target.back_end != architecture && target.back_end != BackEnd::interpreter) continue;
        chip.ladder.push_back(target);
        const bool is_sve = target.back_end == BackEnd::a64 && target.mask_registers > 0;  // A chip has one length.
        if (&target == &best || (&target > &best && !is_sve)) chip.targets.push_back(target);
      }
    }
    return all;
  };
  return chips.get(make).at(isa);
}

/// The position of an instruction set on the host's ladder.
size_t level_of(std::string_view isa, std::string_view given_as) {
  const std::span<const Target> ladder = ladder_of("none");
  const auto found = std::ranges::find(ladder, isa, isa_of);
  if (found != ladder.end()) return found - ladder.begin();
  std::string names;
  for (const Target& target : ladder) names += (names.empty() ? "" : ", ") + std::string(isa_of(target));
  const bool is_foreign = std::ranges::count(known_targets(), isa, isa_of) > 0;
  reject("{} is '{}'{}; it must be one of {}", given_as, isa, is_foreign ? ", a level of another architecture" : "",
         names);
}

/// The present targets from that position down.
std::span<const Target> present_from_level(size_t level) {
  std::span<const Target> targets = present_targets();
  while (level_of(isa_of(targets.front()), "a target") < level || !can_use(targets.front()))
    targets = targets.subspan(1);
  return targets;
}

}  // namespace

std::span<const Target> host_targets() { return present_from_level(0); }

std::span<const Target> host_targets_from(std::string_view isa) {
  const std::span<const Target> present = present_from(isa);
  return present.empty() ? typical_chip(isa).targets : present;
}

std::span<const Target> ladder_of(std::string_view isa) { return typical_chip(isa).ladder; }

std::string why_unavailable(const Target& target, std::string_view isa) {
  if (present_from(isa).empty()) return fmt::format("the device is for {}", isa);
  if (std::ranges::count(present_targets(), target.name, &Target::name) == 0)
    return fmt::format("this processor has no {}", target.name);
  if (is_known_to_be_refused(code_is_allowed)) return "this process may not map executable memory";
  if (!target.matrix_dots.empty() && is_known_to_be_refused(matrices_are_allowed))
    return "Linux refused this process the matrix registers";
  return fmt::format("the instruction set is capped at {}", isa);
}

Device Device::cpu() { return cpu(isa_of(ladder_of("none").front())); }

Device Device::cpu(std::string_view max_isa) {
  const char* const variable = std::getenv("KILN_MAX_ISA");  // NOLINT(concurrency-mt-unsafe)
  const size_t cap = variable != nullptr && *variable != '\0' ? level_of(variable, "KILN_MAX_ISA") : 0;
  return {isa_of(present_from_level(std::max(cap, level_of(max_isa, "max_isa"))).front()), nullptr, true};
}

Device Device::for_target(std::string_view name) {
  const Target& target = target_named(name == "none" ? "any" : name);
  if (target.is_gpu()) return Device(absent_gpu(target.name));
  return {isa_of(target), nullptr, !present_from(isa_of(target)).empty()};
}

}  // namespace kiln
