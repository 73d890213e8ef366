#include "runtime/processor.hpp"

#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "core/lazy.hpp"

namespace kiln {

std::vector<Target> arm_targets(const ArmFeatures& features) {
  std::vector<Target> targets;
  const std::string sve = fmt::format("sve{}", features.sve_bits);
  // Code for 128 bits takes its dots from NEON.
  const bool has_its_dots =
      features.sve_bits > 128 ||
      (features.fp16 && features.dot && features.i8mm >= features.sve_i8mm && features.bf16 >= features.sve_bf16);
  if (has_its_dots && std::ranges::count(known_targets(), sve, &Target::name) > 0) {
    // Half-precision arithmetic and byte dots are part of SVE itself.
    const Target& peer = target_named(!features.sve_i8mm ? "neon_dot" : features.sve_bf16 ? "neon_bf16" : "neon_i8mm");
    Target& target = targets.emplace_back(target_named(sve));
    target.dots = target.dots.first(peer.dots.size());
    target.stores_bf16 = peer.stores_bf16;
  }
  const bool dot = features.fp16 && features.dot;
  if (dot && features.i8mm && features.bf16) targets.push_back(target_named("neon_bf16"));
  if (dot && features.i8mm) targets.push_back(target_named("neon_i8mm"));
  if (dot) targets.push_back(target_named("neon_dot"));
  if (features.fp16) targets.push_back(target_named("neon_fp16"));
  targets.push_back(target_named("neon"));
  return targets;
}

#if defined(__x86_64__)

namespace {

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
  return name == "avx2" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("f16c");
}

void tune_for_intel(Target& target) {
  target.l3_is_far = __builtin_cpu_supports("avx512bw");
  target.divides_slowly = target.mask_registers > 0;
  if (!target.stores_bf16) return;
  // Intel's chips multiply pairs of bf16 at half the rate that they do the same numbers as f32.
  static constinit Lazy<std::vector<DotInstruction>> dots;
  target.dots = dots.get([&] {
    std::vector<DotInstruction> own(target.dots.begin(), target.dots.end());
    std::ranges::find(own, bf16, &DotInstruction::a)->rate = 0.5;
    return own;
  });
}

/// What /proc/cpuinfo calls the model name. Asking the chip needs no file, so no passing shortage can change it.
std::string brand_string() {
  std::array<unsigned, 13> words{};  // The last ends the text.
  for (unsigned part = 0; part < 3; ++part) {
    unsigned* const own = &words[4 * part];
    __get_cpuid(0x80000002 + part, own, own + 1, own + 2, own + 3);
  }
  std::string name(reinterpret_cast<const char*>(words.data()));
  name.erase(name.find_last_not_of(' ') + 1);
  name.erase(0, name.find_first_not_of(' '));
  return name.empty() ? "x86-64" : name;
}

}  // namespace

std::vector<Target> processor_targets() {
  std::vector<Target> targets;
  std::ranges::copy_if(known_targets(), std::back_inserter(targets), can_run, &Target::name);
  if (__builtin_cpu_is("intel")) std::ranges::for_each(targets, tune_for_intel);
  return targets;
}

std::string processor_name() {
  static constinit Lazy<std::string> name;
  return name.get(brand_string);
}

bool request_matrix_registers() {
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

#elif defined(__aarch64__)

std::vector<Target> processor_targets() {
  const auto has = [](unsigned long word, unsigned long bits) { return (getauxval(word) & bits) == bits; };
  const int sve_state = has(AT_HWCAP, HWCAP_SVE) ? prctl(PR_SVE_GET_VL) : 0;
  return arm_targets({.fp16 = has(AT_HWCAP, HWCAP_FPHP | HWCAP_ASIMDHP),
                      .dot = has(AT_HWCAP, HWCAP_ASIMDDP),
                      .i8mm = has(AT_HWCAP2, HWCAP2_I8MM),
                      .bf16 = has(AT_HWCAP2, HWCAP2_BF16),
                      .sve_bits = 8 * (std::max(sve_state, 0) & PR_SVE_VL_LEN_MASK),
                      .sve_i8mm = has(AT_HWCAP2, HWCAP2_SVEI8MM),
                      .sve_bf16 = has(AT_HWCAP2, HWCAP2_SVEBF16)});
}

/// An Arm core has no name of its own, only its implementer's number and a part number.
std::string processor_name() {
  struct Core {
    uint64_t implementer, part;
    std::string_view name;
  };
  static constexpr auto cores = std::to_array<Core>({
      {0x41, 0xd03, "Arm Cortex-A53"},
      {0x41, 0xd05, "Arm Cortex-A55"},
      {0x41, 0xd08, "Arm Cortex-A72"},
      {0x41, 0xd0b, "Arm Cortex-A76"},
      {0x41, 0xd0c, "Arm Neoverse N1"},
      {0x41, 0xd40, "Arm Neoverse V1"},
      {0x41, 0xd49, "Arm Neoverse N2"},
      {0x41, 0xd4f, "Arm Neoverse V2"},
      {0x41, 0xd84, "Arm Neoverse V3"},
      {0x41, 0xd8e, "Arm Neoverse N3"},
      {0x46, 0x001, "Fujitsu A64FX"},
      {0xc0, 0xac3, "AmpereOne"},
  });
  if ((getauxval(AT_HWCAP) & HWCAP_CPUID) == 0) return "AArch64";
  uint64_t id = 0;
  asm volatile("mrs %0, midr_el1" : "=r"(id));
  const uint64_t implementer = id >> 24 & 0xff;
  const uint64_t part = id >> 4 & 0xfff;
  for (const Core& core : cores) {
    if (core.implementer == implementer && core.part == part) return std::string(core.name);
  }
  return fmt::format("AArch64, implementer {:#04x}, part {:#05x}", implementer, part);
}

bool request_matrix_registers() { return false; }

#else

std::vector<Target> processor_targets() { return {}; }
std::string processor_name() { return "CPU"; }
bool request_matrix_registers() { return false; }

#endif

}  // namespace kiln
