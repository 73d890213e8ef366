#include "support/gpus.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "codegen/source.hpp"
#include "runtime/processor.hpp"

namespace kiln {

const char* lowest_isa() {
  return host_back_end == BackEnd::x64 ? "avx2" : host_back_end == BackEnd::a64 ? "neon" : "none";
}

std::vector<Device> every_device() {
  std::vector<Device> found = Device::all();
  for (const char* const isa : {lowest_isa(), "none"}) {
    const Device cpu = Device::cpu(isa);
    if (std::ranges::find(found, cpu.isa(), &Device::isa) == found.end()) found.push_back(cpu);
  }
  return found;
}

void GpuTest::SetUpTestSuite() { setenv("KILN_CACHE_DIR", "", 1); }

std::vector<Device> GpuTest::devices() {
  std::vector<Device> found = Device::all();
  std::erase_if(found, [](const Device& device) { return device.kind() == Device::Kind::cpu; });
  return found;
}

std::string name_of_instance(const testing::TestParamInfo<Device>& instance) {
  const Device& device = instance.param;
  if (device.kind() == Device::Kind::cpu) return std::string(device.isa());
  int index = 0;
  for (const Device& other : Device::all()) {
    if (other.driver() == device.driver()) break;
    index += other.kind() == device.kind() ? 1 : 0;
  }
  return fmt::format("{}_{}", device.kind() == Device::Kind::cuda ? "cuda" : "opencl", index);
}

bool has_ptxas() { return std::system("command -v ptxas > /dev/null") == 0; }

testing::AssertionResult assembles(const std::string& text, std::string_view target) {
  const std::string command = fmt::format("ptxas --warning-as-error -arch={} -o /dev/null -", target);
  FILE* const input = popen(command.c_str(), "w");
  if (input == nullptr) return testing::AssertionFailure() << "cannot run " << command;
  const auto handler = std::signal(SIGPIPE, SIG_IGN);  // It may stop reading at an error.
  std::fputs(text.c_str(), input);
  const int status = pclose(input);
  std::signal(SIGPIPE, handler);
  return status == 0 ? testing::AssertionSuccess() : testing::AssertionFailure() << text << command << " failed";
}

testing::AssertionResult assembles(const ir::Program& program) {
  for (const Target& target : gpu_targets()) {
    if (target.back_end != BackEnd::ptx) continue;
    const testing::AssertionResult result = assembles(codegen::emit_source(program, target).text, target.name);
    if (!result) return result;
  }
  return testing::AssertionSuccess();
}

bool has_ocloc() { return std::system("command -v ocloc > /dev/null") == 0; }

testing::AssertionResult builds_for_intel(const std::string& text, const std::vector<std::string>& devices) {
  std::string folder = testing::TempDir() + "kiln-ocloc-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return testing::AssertionFailure() << "cannot make " << folder;
  std::ofstream(folder + "/kernel.cl") << text;
  std::ostringstream faults;
  for (const std::string& device : devices) {
    const std::string command = fmt::format(
        "cd '{}' && ocloc compile -file kernel.cl -device {} "
        "-options '-cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt' > log 2>&1",
        folder, device);
    if (std::system(command.c_str()) != 0) faults << command << " failed:\n" << std::ifstream(folder + "/log").rdbuf();
  }
  std::filesystem::remove_all(folder);
  return faults.view().empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << text << faults.str();
}

}  // namespace kiln
