// Kernels and plans on every GPU.
#include <bit>
#include <thread>

#include "gpu_support.hpp"
#include "runtime/cuda_api.hpp"
#include "support/errors.hpp"

namespace kiln {
namespace {

Parameters parameters_for(const Buffer& src, const Buffer& dst, int64_t vectors) {
  Parameters parameters{};
  parameters[slot::src] = std::bit_cast<int64_t>(src.handle());
  parameters[slot::dst] = std::bit_cast<int64_t>(dst.handle());
  parameters[vectors_slot] = vectors;
  return parameters;
}

TEST(GpuKernels, AnyNumberOfGroupsDoesAllTheWork) {
  on_each_gpu([](const Device& device) {
    const CompiledKernel kernel(adding(5), target_of_gpu(device), device);
    const Stream stream(device);
    const Buffer src = upload(counting_from(0, 37), stream);
    for (const int groups : {1, 3, 37, 1001}) {
      const Buffer dst = upload(counting_from(-1, 37), stream);
      kernel.launch(parameters_for(src, dst, 37).data(), groups, stream.handle());
      EXPECT_EQ(download(dst, stream), counting_from(5, 37)) << groups << " groups";
    }
  });
}

TEST(GpuKernels, ABufferThatIsNotReadMayBeNull) {
  on_each_gpu([](const Device& device) {
    const CompiledKernel kernel(adding(5), target_of_gpu(device), device);
    const Stream stream(device);
    const Buffer dst = upload(counting_from(0, 1), stream);
    kernel.launch(parameters_for(Buffer(device, 0), dst, 0).data(), 1, stream.handle());
    EXPECT_EQ(download(dst, stream), counting_from(0, 1));
  });
}

TEST(GpuKernels, TheListingIsTheSource) {
  on_each_gpu([](const Device& device) {
    const CompiledKernel kernel(adding(5), target_of_gpu(device), device);
    EXPECT_EQ(kernel.listing(Listing::assembly), codegen::emit_source(adding(5), kernel.target()).text);
    EXPECT_EQ(kernel.listing(Listing::ir), to_string(adding(5)));
  });
}

TEST(GpuKernels, TheCacheSharesThem) {
  on_each_gpu([](const Device& device) {
    const auto kernel = cached_kernel(adding(5), target_of_gpu(device), device);
    EXPECT_EQ(cached_kernel(adding(5), target_of_gpu(device), device), kernel);
    EXPECT_EQ(kernel->device().driver(), device.driver());
  });
}

TEST(GpuKernels, TheTargetMustSuitTheDevice) {
  EXPECT_THAT([] { cached_kernel(adding(5), target_named("opencl")); }, is_rejected_with("cannot run on"));
  on_each_gpu([](const Device& device) {
    EXPECT_THAT([&] { CompiledKernel(adding(5), target_named("any"), device); }, is_rejected_with("cannot run on"));
  });
}

TEST(GpuKernels, AFailedCompileCarriesTheDriversLog) {
  on_each_gpu([](const Device& device) {
    const codegen::Source source{
        .text = device.kind() == Device::Kind::cuda
                    ? ".version 7.0\n.target sm_80\n.address_size 64\n.entry broken() { mov.b32 undeclared, 0; }\n"
                    : "kernel void broken() { undeclared = 0; }\n",
        .entry = "broken"};
    EXPECT_THAT([&] { device.driver()->compile(source); }, fails_with(Error::Kind::system, "undeclared"));
  });
}

TEST(GpuPlans, ScratchMemoryIsTheStreamsOrTheCallers) {
  on_each_gpu([](const Device& device) {
    const Plan plan = adding_eleven(device, 9);
    for (const Stream& stream : {Stream(device), Stream(device, nullptr)}) {
      const Buffer data = upload(counting_from(0, 9), stream);
      Arguments arguments{.src = data.handle(), .dst = data.handle(), .stream = stream.handle()};
      plan.run(arguments);
      EXPECT_EQ(download(data, stream), counting_from(11, 9));

      const Buffer scratch = upload(Integers(plan.scratch_bytes() / 4), stream);
      const int misalignment = device.kind() == Device::Kind::cuda ? 1 : 0;
      arguments.scratch = static_cast<char*>(scratch.handle()) + misalignment;
      plan.run(arguments);
      EXPECT_EQ(download(data, stream), counting_from(22, 9));
      EXPECT_EQ(download(scratch, stream)[misalignment * 128 / 4], 12);
    }
  });
}

TEST(GpuPlans, QueuedWorkKeepsScratchMemoryThatIsOutgrown) {
  on_each_gpu([](const Device& device) {
    const Stream stream(device);
    std::vector<std::pair<Plan, Buffer>> runs;
    for (const int vectors : {1, 10, 1000, 5}) {
      runs.emplace_back(adding_eleven(device, vectors), upload(counting_from(0, vectors), stream));
    }
    for (const auto& [plan, data] : runs) {
      plan.run({.src = data.handle(), .dst = data.handle(), .stream = stream.handle()});
    }
    for (const auto& [plan, data] : runs) EXPECT_EQ(download(data, stream), counting_from(11, data.bytes() / 128));
  });
}

TEST(GpuPlans, NullBuffersAreRejectedUnlessThereIsNothingToDo) {
  on_each_gpu([](const Device& device) {
    EXPECT_NO_THROW(adding_eleven(device, 0).run({}));
    EXPECT_THAT([&] { adding_eleven(device, 1).run({}); }, is_rejected_with("src is null"));
  });
}

TEST(GpuPlans, ThreadsShareAPlanAndEvenAStream) {
  on_each_gpu([](const Device& device) {
    const Plan plan = adding_eleven(device, 4);
    const Stream shared(device);
    std::vector<std::jthread> threads(4);
    for (int thread = 0; thread < 4; ++thread) {
      threads[thread] = std::jthread([&, thread] {
        const Stream stream = thread < 2 ? shared : Stream(device);
        const Buffer data = upload(counting_from(thread, 4), stream);
        for (int turn = 0; turn < 200; ++turn) {
          plan.run({.src = data.handle(), .dst = data.handle(), .stream = stream.handle()});
        }
        EXPECT_EQ(download(data, stream), counting_from(thread + 200 * 11, 4));
      });
    }
  });
}

class Cuda : public testing::Test {
 protected:
  template <class... Parameters>
  static void call(const char* name, Parameters... arguments) {
    cuda::api().check(cuda::Api::Function<Parameters...>(cuda::api().library, name), arguments...);
  }

  void SetUp() override {
    const std::vector<Device> devices = Device::all();
    if (devices.size() < 2 || devices[1].kind() != Device::Kind::cuda) GTEST_SKIP() << "there is no CUDA device";
    device = devices[1];
  }

  Device device = Device::cpu();
};

TEST_F(Cuda, TheCallersContextIsLeftAsItWas) {
  std::jthread([&] {
    const Stream stream(device);
    const Buffer data = upload(counting_from(0, 2), stream);
    adding_eleven(device, 2).run({.src = data.handle(), .dst = data.handle(), .stream = stream.handle()});
    stream.wait();
    void* context = this;
    call("cuCtxGetCurrent", &context);
    EXPECT_EQ(context, nullptr);
  }).join();
}

TEST_F(Cuda, ACapturedRunOutlivesItsStreamAndItsScratchMemory) {
  const Plan plan = adding_eleven(device, 3);
  const Stream replaying(device);
  const Buffer data = upload(counting_from(0, 3), replaying);
  void* context = nullptr;
  call("cuDevicePrimaryCtxRetain", &context, 0);
  call("cuCtxPushCurrent_v2", context);

  void* graph = nullptr;
  {
    // The stream is new, so the captured run is the one that allocates.
    const Stream capturing(device);
    constexpr int strictest_mode = 0;
    call("cuStreamBeginCapture_v2", capturing.handle(), strictest_mode);
    plan.run({.src = data.handle(), .dst = data.handle(), .stream = capturing.handle()});
    call("cuStreamEndCapture", capturing.handle(), &graph);

    const Buffer large = upload(counting_from(0, 1 << 16), capturing);
    adding_eleven(device, 1 << 16).run({.src = large.handle(), .dst = large.handle(), .stream = capturing.handle()});
    capturing.wait();
  }
  EXPECT_EQ(download(data, replaying), counting_from(0, 3));

  void* executable = nullptr;
  call("cuGraphInstantiateWithFlags", &executable, graph, uint64_t{0});
  for (int turn = 0; turn < 2; ++turn) call("cuGraphLaunch", executable, replaying.handle());
  EXPECT_EQ(download(data, replaying), counting_from(22, 3));
  call("cuGraphExecDestroy", executable);
  call("cuGraphDestroy", graph);
  call("cuCtxPopCurrent_v2", &context);
}

}  // namespace
}  // namespace kiln
