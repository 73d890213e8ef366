// Finding devices, and their streams and buffers.
#include "gpu_support.hpp"
#include "runtime/opencl_api.hpp"
#include "support/errors.hpp"

namespace kiln {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Devices, TheCpuComesFirstAndEachHasAName) {
  const std::vector<Device> devices = Device::all();
  EXPECT_EQ(devices.front().kind(), Device::Kind::cpu);
  for (const Device& device : devices) EXPECT_NE(device.name(), "");
}

TEST(Devices, AskingTwiceGivesTheSameOne) {
  std::map<Device::Kind, int> seen;
  int index = 0;
  on_each_gpu([&](const Device& device) {
    const int among_its_kind = seen[device.kind()]++;
    const bool is_cuda = device.kind() == Device::Kind::cuda;
    EXPECT_EQ((is_cuda ? Device::cuda(among_its_kind) : Device::opencl(among_its_kind)).driver(), device.driver());
    EXPECT_EQ(Device::gpu(index++).driver(), device.driver());
    const Target& target = target_of_gpu(device);
    EXPECT_EQ(target.name, device.isa());
    EXPECT_EQ(target.back_end, is_cuda ? BackEnd::ptx : BackEnd::opencl);
    EXPECT_GT(target.processors, 0);
  });
}

TEST(Devices, AMissingOneIsAnError) {
  EXPECT_THAT([] { Device::cuda(1000); }, ThrowsMessage<Error>(HasSubstr("CUDA")));
  EXPECT_THAT([] { Device::opencl(1000); }, ThrowsMessage<Error>(HasSubstr("OpenCL")));
  EXPECT_THAT([] { Device::gpu(1000); }, ThrowsMessage<Error>(HasSubstr("there is no GPU 1000")));
  EXPECT_THAT([] { Device::gpu(-1); }, is_rejected_with("index is -1"));
  EXPECT_THAT([] { Device::opencl(nullptr, nullptr); }, is_rejected_with("the context is null"));
}

TEST(Devices, OpenClRunsOnTheCallersContextQueueAndMemory) {
  using namespace opencl;
  if (Device::all().back().kind() != Device::Kind::opencl) GTEST_SKIP() << "there is no OpenCL device";
  const Stream known(Device::opencl());
  constexpr Query queue_device = 0x1091;
  void* id = nullptr;
  check(Api::Getter(api().library, "clGetCommandQueueInfo"), known.handle(), queue_device, sizeof(id),
        static_cast<void*>(&id), nullptr);

  void* const context = create(api().create_context, nullptr, 1, &id, nullptr, nullptr);
  void* const queue = create(api().create_queue, context, id, 0);
  Integers values = counting_from(0, 3);
  const size_t bytes = values.size() * sizeof(int32_t);
  void* const memory = create(api().create_buffer, context, memory_read_write, bytes, nullptr);
  const Device device = Device::opencl(context, id);
  EXPECT_EQ(Device::opencl(context, id).driver(), device.driver());
  check(api().release_context, context);

  // The same programs are in the cache for another context.
  EXPECT_NE(adding_eleven(Device::opencl(), 3).listing(Listing::assembly), "");
  check(api().enqueue_write, queue, memory, blocking, 0, bytes, values.data(), 0, nullptr, nullptr);
  adding_eleven(device, 3).run({.src = memory, .dst = memory, .stream = queue});
  check(api().enqueue_read, queue, memory, blocking, 0, bytes, values.data(), 0, nullptr, nullptr);
  EXPECT_EQ(values, counting_from(11, 3));
  check(api().release_buffer, memory);
  check(api().release_queue, queue);
}

TEST(Buffers, PartsAreWrittenAndReadAtAnOffset) {
  on_each_device([](const Device& device) {
    for (const Stream& stream : {Stream(device), Stream(device, nullptr)}) {
      const Buffer buffer = upload({1, 2, 3, 4}, stream);
      Integers part{8, 9};
      buffer.write(std::as_bytes(std::span(part)), stream, 4);
      EXPECT_THAT(download(buffer, stream), ElementsAre(1, 8, 9, 4));
      buffer.read(std::as_writable_bytes(std::span(part)), stream, 8);
      EXPECT_THAT(part, ElementsAre(9, 4));
    }
  });
}

TEST(Buffers, AnEmptyOneHasNoHandle) {
  on_each_device([](const Device& device) { EXPECT_EQ(upload({}, Stream(device)).handle(), nullptr); });
}

TEST(Buffers, CopiesThatDoNotFitAreRejected) {
  on_each_device([](const Device& device) {
    const Stream stream(device);
    const Buffer buffer(device, 16);
    std::array<std::byte, 8> bytes{};
    EXPECT_THAT([&] { buffer.write(bytes, stream, 9); }, is_rejected_with("8 bytes at offset 9 do not fit"));
    EXPECT_THAT([&] { buffer.read(bytes, stream, -1); }, is_rejected_with("offset -1"));
    EXPECT_THAT([&] { buffer.read(bytes, stream, 17); }, is_rejected_with("offset 17"));
    EXPECT_THAT([&] { Buffer(device, -1); }, is_rejected_with("bytes is -1"));
  });
}

TEST(Buffers, AnotherDevicesStreamIsRejected) {
  on_each_gpu([](const Device& device) {
    EXPECT_THAT([&] { download(Buffer(device, 16), Stream(Device::cpu())); }, is_rejected_with("another device"));
  });
}

TEST(Buffers, ExhaustedMemoryIsAnErrorThatTheDeviceSurvives) {
  on_each_gpu([](const Device& device) {
    const char* const words = device.kind() == Device::Kind::cuda ? "CUDA_ERROR_" : "CL_";
    // An OpenCL driver may wait for the first use.
    EXPECT_THAT([&] { Buffer(device, int64_t{1} << 44).write(std::array<std::byte, 4>{}, Stream(device)); },
                fails_with(Error::Kind::system, words));
    const Stream stream(device);
    EXPECT_THAT(download(upload({7}, stream), stream), ElementsAre(7));
  });
}

TEST(Streams, TimingRunsTheWorkOnce) {
  on_each_device([](const Device& device) {
    const Stream stream(device);
    const Buffer buffer = upload(Integers(1 << 20), stream);
    int calls = 0;
    const double milliseconds = stream.time([&] {
      ++calls;
      download(buffer, stream);
    });
    EXPECT_EQ(calls, 1);
    EXPECT_GT(milliseconds, 0);
  });
}

}  // namespace
}  // namespace kiln
