#include "run/engine.hpp"

#include <array>
#include <climits>

#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

Device device_named(std::string_view name) {
  const std::vector<std::string> parts = split(name, ':');
  const int index = parts.size() > 1 ? static_cast<int>(parse_integer(parts[1], 0, INT_MAX)) : 0;
  if (parts[0] == "cuda") return Device::cuda(index);
  if (parts[0] == "opencl") return Device::opencl(index);
  return parts[0] == "gpu" ? Device::gpu(index) : Device::cpu();
}

}  // namespace

Engine::Engine(std::string_view name, std::string_view target) try
    : name(name),
      target(target),
      device(target.empty() ? device_named(name) : Device::for_target(target)),
      stream(device) {
} catch (const Error& error) {
  if (!target.empty()) throw UsageError(fmt::format("cannot use --target={}: {}", target, error.what()));
  throw UsageError(fmt::format("cannot use --engine={}: {}; see --list-devices", name, error.what()));
}

std::vector<NamedDevice> named_devices() {
  constexpr std::array kinds = {"cpu", "cuda", "opencl"};  // In the order of Device::Kind.
  std::array<int, kinds.size()> counts{};
  std::vector<NamedDevice> devices;
  for (const Device& device : Device::all()) {
    const auto kind = static_cast<size_t>(device.kind());
    devices.push_back({fmt::format("{}:{}", kinds.at(kind), counts.at(kind)++), device});
  }
  return devices;
}

std::string device_table() {
  std::string text;
  for (const auto& [engine, device] : named_devices()) {
    text += fmt::format("{:<10} {:<8} {}\n", engine, device.isa(), device.name());
  }
  return text;
}

}  // namespace kiln::bench
