// Running programs on this machine's GPUs, and assembling them for those that it lacks.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "kiln/buffer.hpp"
#include "runtime/compiled_kernel.hpp"

namespace kiln {

inline void PrintTo(const Device& device, std::ostream* out) { *out << device.name(); }

/// "avx2", "cuda_0", "opencl_1".
std::string name_of_instance(const testing::TestParamInfo<Device>& instance);

/// The lowest level of the host's architecture that has generated code.
const char* lowest_isa();

/// `Device::all()`, and the CPU at that level and with the interpreter.
std::vector<Device> every_device();

/// The base of a suite that runs once for each CUDA or OpenCL device. It keeps kernels out of the user's disk cache.
class GpuTest : public testing::TestWithParam<Device> {
 public:
  static void SetUpTestSuite();
  static std::vector<Device> devices();

 protected:
  static const Target& target() { return target_of_gpu(GetParam()); }
  const Stream& stream() const { return stream_; }

 private:
  Stream stream_{GetParam()};
};
#define KILN_TEST_ON_GPUS(Suite)                                                                  \
  INSTANTIATE_TEST_SUITE_P(Gpus, Suite, testing::ValuesIn(GpuTest::devices()), name_of_instance); \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite)

bool has_ptxas();
testing::AssertionResult assembles(const std::string& text, std::string_view target);
/// Whether ptxas accepts the program's source for every PTX target.
testing::AssertionResult assembles(const ir::Program& program);

bool has_ocloc();
/// Whether Intel's compiler builds the OpenCL C for each device. The usual two are Arc and Data Center Max.
testing::AssertionResult builds_for_intel(const std::string& text,
                                          const std::vector<std::string>& devices = {"dg2-g10", "pvc"});

}  // namespace kiln
