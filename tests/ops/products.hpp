// What the tests of the primitives that are built on matmul share.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <vector>

#include "support/errors.hpp"
#include "support/gpus.hpp"
#include "support/plans.hpp"

namespace kiln {

/// Whole numbers, both ends included.
inline Floats integers(int64_t count, int low, int high, uint64_t seed) {
  Random random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random.between(low, high));
  return values;
}

/// 0.5, 1 or 2, which scale small whole numbers exactly.
inline Floats powers_of_two(int64_t count, uint64_t seed) {
  Floats values = integers(count, 0, 2, seed);
  for (float& value : values) value = value == 0 ? 0.5F : value;
  return values;
}

/// The base of a suite that runs on the CPU and on each GPU. Values come and go as row-major floats.
class ProductTest : public testing::TestWithParam<Device> {
 public:
  static void SetUpTestSuite() { GpuTest::SetUpTestSuite(); }

 protected:
  /// A GPU's compiler is slow, so by default it gets only some cases.
  static bool runs_every_case() { return GetParam().kind() == Device::Kind::cpu || full_tests(); }

  template <class Description>
  static Plan plan_for(const Description& description) {
    return make_plan(description, GetParam());
  }

  /// The buffer lives as long as the test.
  void* put_bytes(std::span<const std::byte> bytes) {
    const Buffer& buffer = buffers_.emplace_back(GetParam(), std::ssize(bytes));
    if (!bytes.empty()) buffer.write(bytes, stream_);
    return buffer.handle();
  }
  std::vector<std::byte> get_bytes(const void* handle) const {
    const Buffer& buffer = *std::ranges::find(buffers_, handle, &Buffer::handle);
    std::vector<std::byte> bytes(buffer.bytes());
    buffer.read(bytes, stream_);
    return bytes;
  }

  void* put(const Tensor& tensor, const Floats& values) {
    EXPECT_EQ(std::ssize(values), tensor.elements());
    std::vector<std::byte> bytes(tensor.bytes());
    make_plan(Reorder{{f32, tensor.dims}, tensor}, Device::cpu()).run({.src = values.data(), .dst = bytes.data()});
    return put_bytes(bytes);
  }
  void* filled(const Tensor& tensor, float value) { return put(tensor, Floats(tensor.elements(), value)); }
  Floats get(const Tensor& tensor, const void* handle) const {
    return result_of(make_plan(Reorder{tensor, {f32, tensor.dims}}, Device::cpu()), {.src = get_bytes(handle).data()});
  }

  void run(const Plan& plan, Arguments arguments) const {
    arguments.stream = stream_.handle();
    plan.run(arguments);
  }
  /// Runs into a destination of these dimensions that starts full of `fill`.
  Floats result(const Plan& plan, Arguments arguments, const Dims& dims, float fill = 3) {
    Tensor dst = plan.tensor(Role::dst);
    dst.dims = dims;
    arguments.dst = filled(dst, fill);
    run(plan, arguments);
    return get(dst, arguments.dst);
  }

 private:
  std::vector<Buffer> buffers_;
  Stream stream_{GetParam()};
};

#define KILN_TEST_PRODUCTS(Suite) \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::ValuesIn(Device::all()), name_of_instance)

}  // namespace kiln
