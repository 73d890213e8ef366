#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/buffer.hpp"
#include "kiln/device.hpp"

namespace kiln::bench {

/// The device that --engine or --target names, and the stream that all its cases run on.
struct Engine {
  /// `name` is "cpu", "cuda", "opencl" or "gpu", perhaps with ":INDEX"; a `target` overrides it. Throws UsageError if
  /// there is no such device.
  explicit Engine(std::string_view name, std::string_view target = "");

  bool is_gpu() const { return device.kind() != Device::Kind::cpu; }

  std::string name, target;
  Device device;
  Stream stream;
};

struct NamedDevice {
  std::string engine;  ///< The value of --engine that picks it.
  Device device;
};

/// Every device of this machine, the CPU first.
std::vector<NamedDevice> named_devices();

/// What --list-devices prints.
std::string device_table();

}  // namespace kiln::bench
