#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/tuning.hpp"

#pragma GCC visibility push(default)
namespace kiln {

class Gpu;

/// Where a plan runs. It is a handle, cheap to copy. GPU drivers are loaded when they are first asked for.
class Device {
 public:
  enum class Kind : uint8_t { cpu, cuda, opencl };

  /// This machine's processor, with the best instruction set that it has and `KILN_MAX_ISA` allows.
  static Device cpu();
  /// The same, capped further at a level of its architecture, or at "none" for no generated code.
  /// x86-64: "amx", "avx512_bf16", "avx512_vnni", "avx512", "avx2_vnni", "avx2".
  /// AArch64: "sve512", "sve256", "sve128", "neon_bf16", "neon_i8mm", "neon_dot", "neon_fp16", "neon".
  static Device cpu(std::string_view max_isa);

  /// Makes plans and listings for any of those levels, or for "sm_90a", "sm_80" or "opencl", on any machine. A CPU's
  /// plans run as machine code if this processor has the level, and otherwise in the interpreter. A GPU's do not run.
  /// `KILN_MAX_ISA` plays no part.
  static Device for_target(std::string_view name);

  // These throw, with the driver's words, if there is no such device.
  /// It uses the device's primary context, as CUDA's runtime and PyTorch do.
  static Device cuda(int index = 0);
  /// The devices of all platforms are numbered in a row, GPUs first.
  static Device opencl(int index = 0);
  /// A `cl_device_id` in the caller's `cl_context`, which Kiln retains.
  static Device opencl(void* context, void* device);
  /// Counts the CUDA devices, then the OpenCL ones.
  static Device gpu(int index = 0);
  /// The CPU, and every device that Kiln can use.
  static std::vector<Device> all();

  Kind kind() const;
  /// As its maker gives it.
  std::string name() const;
  /// The best target that plans on this device use: "avx2", "sm_90a", "opencl"...
  std::string_view isa() const { return isa_; }
  /// False if it only stands in for a chip, as `for_target` may give.
  bool is_present() const { return is_present_; }

  // For Kiln's own use. The CPU's driver is null.
  Gpu* driver() const { return gpu_; }
  explicit Device(Gpu& gpu);
  const Overrating& overrating() const { return overrating_; }
  Device overrated(const Overrating& overrating) const {
    Device device = *this;
    device.overrating_ = overrating;
    return device;
  }

 private:
  Device(std::string_view isa, Gpu* gpu, bool is_present) : isa_(isa), gpu_(gpu), is_present_(is_present) {}

  std::string_view isa_;  // Points at a literal.
  Gpu* gpu_;              // Lives until the process ends.
  bool is_present_;
  Overrating overrating_;
};

}  // namespace kiln
#pragma GCC visibility pop
