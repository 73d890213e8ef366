#include "codegen/gpus.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "codegen/source.hpp"

namespace kiln {

void GpuTest::SetUpTestSuite() { setenv("KILN_CACHE_DIR", "", 1); }

std::vector<Device> GpuTest::devices() {
  std::vector<Device> found = Device::all();
  std::erase_if(found, [](const Device& device) { return device.kind() == Device::Kind::cpu; });
  return found;
}

std::string GpuTest::name_of_instance(const testing::TestParamInfo<Device>& instance) {
  return fmt::format("{}_{}", instance.param.isa(), instance.index);
}

bool has_ptxas() { return std::system("command -v ptxas > /dev/null") == 0; }

testing::AssertionResult assembles(const ir::Program& program) {
  for (const Target& target : gpu_targets()) {
    if (target.back_end != BackEnd::ptx || (program.thread_block.groups > 0 && !target.has_pipeline)) continue;
    const std::string text = codegen::emit_source(program, target).text;
    const std::string command = fmt::format("ptxas --warning-as-error -arch={} -o /dev/null -", target.name);
    FILE* const input = popen(command.c_str(), "w");
    if (input == nullptr) return testing::AssertionFailure() << "cannot run " << command;
    const auto handler = std::signal(SIGPIPE, SIG_IGN);  // It may stop reading at an error.
    std::fputs(text.c_str(), input);
    const int status = pclose(input);
    std::signal(SIGPIPE, handler);
    if (status != 0) return testing::AssertionFailure() << text << command << " failed";
  }
  return testing::AssertionSuccess();
}

}  // namespace kiln
