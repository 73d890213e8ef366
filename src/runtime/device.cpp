// Choosing and naming devices. `Device::cpu` and `Device::for_target` are with the rest of the host's detection.
#include "kiln/device.hpp"

#include <array>

#include "core/check.hpp"
#include "runtime/gpu.hpp"
#include "runtime/processor.hpp"

namespace kiln {
namespace {

struct Driver {
  int (*count)();
  Device (*open)(int index);
};

constexpr std::array drivers{Driver{cuda_device_count, Device::cuda}, Driver{opencl_device_count, Device::opencl}};

/// Zero if the driver does not start, and then its reason is added to `reasons`.
int count_devices(const Driver& driver, std::string& reasons) {
  try {
    return driver.count();
  } catch (const Error& error) {
    reasons += fmt::format("; {}", error.what());
    return 0;
  }
}

}  // namespace

Device::Device(Gpu& gpu) : Device(gpu.description().target.name, &gpu, gpu.description().is_present) {}

Device Device::cuda(int index) { return Device(cuda_device(index)); }
Device Device::opencl(int index) { return Device(opencl_device(index)); }
Device Device::opencl(void* context, void* device) { return Device(opencl_device(context, device)); }

Device Device::gpu(int index) {
  if (index < 0) reject("Device::gpu: index is {}; it must be 0 or more", index);
  std::string reasons;
  int before = 0;
  for (const Driver& driver : drivers) {
    const int count = count_devices(driver, reasons);
    if (index < before + count) return driver.open(index - before);
    before += count;
  }
  fail(before > 0 ? Error::Kind::invalid_argument : Error::Kind::system, "there is no GPU {}; the drivers have {}{}",
       index, before, reasons);
}

std::vector<Device> Device::all() {
  std::vector<Device> devices{cpu()};
  std::string reasons;
  for (const Driver& driver : drivers) {
    const int count = count_devices(driver, reasons);
    for (int index = 0; index < count; ++index) {
      try {
        devices.push_back(driver.open(index));
      } catch (const Error&) {
        continue;  // It is too old, or busy. Asking for it by number tells which.
      }
    }
  }
  return devices;
}

Device::Kind Device::kind() const { return gpu_ != nullptr ? gpu_->description().kind : Kind::cpu; }

std::string Device::name() const {
  if (gpu_ != nullptr) return gpu_->description().name;
  return is_present_ ? processor_name() : fmt::format("an interpreted {} processor", isa_);
}

}  // namespace kiln
