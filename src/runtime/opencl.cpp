// Any device with an OpenCL 1.2 driver.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "runtime/gpu.hpp"
#include "runtime/opencl_api.hpp"

namespace kiln {
namespace opencl {
namespace {

std::shared_ptr<void> owned(void* handle, const Api::Function<void*>& release) { return {handle, release.call}; }

template <class Value>
Value value_of(const Api::Getter& getter, void* object, Query query) {
  Value value{};
  check(getter, object, query, sizeof(Value), static_cast<void*>(&value), nullptr);
  return value;
}

/// `subject` is what the getter takes before the size.
template <class Element, class Getter, class... Subject>
std::vector<Element> list_of(const Getter& getter, Subject... subject) {
  size_t bytes = 0;
  check(getter, subject..., 0, nullptr, &bytes);
  std::vector<Element> list(bytes / sizeof(Element));
  check(getter, subject..., bytes, static_cast<void*>(list.data()), nullptr);
  return list;
}

template <class Getter, class... Subject>
std::string text_of(const Getter& getter, Subject... subject) {
  const std::vector<char> text = list_of<char>(getter, subject...);
  return {text.begin(), std::ranges::find(text, '\0')};
}

using Extents = std::array<size_t, 3>;
Extents extents(int64_t x, int64_t y, int64_t z) {
  return {static_cast<size_t>(x), static_cast<size_t>(y), static_cast<size_t>(z)};
}
Extents texels_of(const Tensor& matrix) { return extents(matrix.dims[1] / 4, matrix.dims[0], 1); }

class OpenClKernel final : public GpuKernel {
 public:
  OpenClKernel(std::shared_ptr<void> program, void* device, void* default_queue, const codegen::Source& source,
               int lanes)
      : program_(std::move(program)),
        kernel_(owned(create(api().create_kernel, program_.get(), source.entry.c_str()), api().release_kernel)),
        device_(device),
        default_queue_(default_queue),
        arguments_(source.arguments),
        block_threads_(source.groups_per_block * lanes) {}

  /// Some drivers count work-items in 32 bits.
  Blocks largest_grid() const override {
    constexpr int64_t most = std::numeric_limits<int32_t>::max();
    return {most / block_threads_, most, most};
  }

  void launch(const int64_t* parameters, const Blocks& blocks, void* stream) const override {
    const Extents threads = extents(blocks[0] * block_threads_, blocks[1], blocks[2]);
    const Extents per_block = extents(block_threads_, 1, 1);
    // The arguments are state of the kernel object until it is queued.
    const std::scoped_lock lock(mutex_);
    for (uint32_t which = 0; which < arguments_.size(); ++which) {
      static_assert(sizeof(void*) == sizeof(int64_t), "a slot is a cl_mem, possibly null, or a long");
      check(api().set_kernel_argument, kernel_.get(), which, arguments_[which].bytes(),
            parameters + arguments_[which].slot);
    }
    check(api().enqueue_kernel, stream != nullptr ? stream : default_queue_, kernel_.get(), 3, nullptr, threads.data(),
          per_block.data(), 0, nullptr, nullptr);
  }

  std::string binary() const override {
    // A program has an entry for each device of its context, built or not.
    const auto devices = list_of<void*>(api().get_program_info, program_.get(), program_devices);
    const auto sizes = list_of<size_t>(api().get_program_info, program_.get(), program_binary_sizes);
    std::vector<std::string> binaries(sizes.size());
    std::vector<char*> places;
    for (size_t which = 0; which < sizes.size(); ++which) {
      binaries[which].resize(sizes[which]);
      places.push_back(binaries[which].data());
    }
    check(api().get_program_info, program_.get(), program_binaries, places.size() * sizeof(char*),
          static_cast<void*>(places.data()), nullptr);
    return binaries.at(std::ranges::find(devices, device_) - devices.begin());
  }

 private:
  std::shared_ptr<void> program_;
  std::shared_ptr<void> kernel_;
  void* device_;
  void* default_queue_;
  std::vector<codegen::Source::Argument> arguments_;
  int block_threads_;
  mutable std::mutex mutex_;
};

Gpu::Description describe(void* device) {
  const Api::Getter& info = api().get_device_info;
  Target target = target_named("opencl");
  target.processors = static_cast<int>(value_of<uint32_t>(info, device, device_max_compute_units));
  target.l2_bytes = value_of<int64_t>(info, device, device_global_memory_cache_size);
  target.has_images = value_of<uint32_t>(info, device, device_image_support) != 0;
  // The rest is for shuffles, and for drivers that take some.
  target.shared_bytes = value_of<int64_t>(info, device, device_local_memory_size) - 3072;
  return {Device::Kind::opencl, text_of(info, device, device_name),
          text_of(info, device, device_version) + " " + text_of(info, device, driver_version), target};
}

class OpenClGpu final : public Gpu, public Images {
 public:
  OpenClGpu(void* context, void* device)
      : Gpu(describe(device)), context_(context), device_(device), default_queue_(OpenClGpu::create_stream()) {
    check(api().retain_context, context);
    if ((value_of<Flags>(api().get_device_info, device, device_single_fp_config) & correctly_rounded_divide_sqrt) !=
        0) {
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
  }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    Result result = success;
    void* const buffer = api().create_buffer.call(context_, memory_read_write, bytes, nullptr, &result);
    if (result != success) {
      fail(Error::Kind::system, "cannot allocate {} bytes on {}: {}", bytes, description().name, words_for(result));
    }
    return owned(buffer, api().release_buffer);
  }

  void write(void* buffer, int64_t offset, std::span<const std::byte> from, void* stream) override {
    check(api().enqueue_write, queue(stream), buffer, blocking, offset, from.size(), from.data(), 0, nullptr, nullptr);
    wait(stream);  // A blocking write promises only that `from` has been read.
  }

  void read(void* buffer, int64_t offset, std::span<std::byte> to, void* stream) override {
    check(api().enqueue_read, queue(stream), buffer, blocking, offset, to.size(), to.data(), 0, nullptr, nullptr);
  }

  Images* images() override { return description().target.has_images ? this : nullptr; }

  std::shared_ptr<void> allocate_image(const Tensor& matrix) override {
    const ImageFormat format{channels_rgba, matrix.type == f32   ? channel_float
                                            : matrix.type == f16 ? channel_half_float
                                            : matrix.type == s32 ? channel_signed_int32
                                            : matrix.type == s8  ? channel_signed_int8
                                                                 : channel_unsigned_int8};
    const ImageDescription description{.type = memory_image_2d, .extents = texels_of(matrix)};
    return owned(create(api().create_image, context_, memory_read_write, &format, &description, nullptr),
                 api().release_buffer);
  }

  void write_image(void* image, const Tensor& matrix, const std::byte* from, void* stream) override {
    check(api().enqueue_write_image, queue(stream), image, blocking, Extents{}.data(), texels_of(matrix).data(), 0, 0,
          from, 0, nullptr, nullptr);
    wait(stream);
  }

  void read_image(void* image, const Tensor& matrix, std::byte* to, void* stream) override {
    check(api().enqueue_read_image, queue(stream), image, blocking, Extents{}.data(), texels_of(matrix).data(), 0, 0,
          to, 0, nullptr, nullptr);
  }

  void* create_stream() override { return create(api().create_queue, context_, device_, queue_profiling_enable); }
  void wait(void* stream) override { check(api().finish, queue(stream)); }

  double time(const std::function<void()>& work, void* stream) override {
    const auto mark = [&] {
      void* event = nullptr;
      check(api().enqueue_marker, queue(stream), 0, nullptr, &event);
      return owned(event, api().release_event);
    };
    const auto nanoseconds_at = [](const std::shared_ptr<void>& event) {
      return value_of<int64_t>(api().get_profiling_info, event.get(), profiling_command_end);
    };
    const std::shared_ptr<void> start = mark();
    work();
    const std::shared_ptr<void> stop = mark();
    wait(stream);
    return static_cast<double>(nanoseconds_at(stop) - nanoseconds_at(start)) / 1e6;
  }

  std::unique_ptr<GpuKernel> compile(const codegen::Source& source) override {
    if (source.needs_f64 &&
        text_of(api().get_device_info, device_, device_extensions).find("cl_khr_fp64") == std::string::npos) {
      fail(Error::Kind::unimplemented, "{} computes in f64, but {} lacks cl_khr_fp64; use f32, or another device",
           source.entry, description().name);
    }
    const char* text = source.text.c_str();
    return build(source, create(api().create_program_with_source, context_, 1, &text, nullptr));
  }

  std::unique_ptr<GpuKernel> load(const codegen::Source& source, const std::string& binary) override {
    const char* data = binary.data();
    const size_t bytes = binary.size();
    return build(source, create(api().create_program_with_binary, context_, 1, &device_, &bytes, &data, nullptr));
  }

 private:
  void* queue(void* stream) const { return stream != nullptr ? stream : default_queue_; }

  std::unique_ptr<GpuKernel> build(const codegen::Source& source, void* unbuilt) {
    std::shared_ptr<void> program = owned(unbuilt, api().release_program);
    const Result result = api().build_program.call(unbuilt, 1, &device_, options_.c_str(), nullptr, nullptr);
    if (result != success) {
      fail(Error::Kind::system, "cannot compile {} for {}: {}\n{}", source.entry, description().name, words_for(result),
           text_of(api().get_build_info, unbuilt, device_, program_build_log));
    }
    return std::make_unique<OpenClKernel>(std::move(program), device_, default_queue_, source,
                                          description().target.lanes);
  }

  const void* identity_of(void* stream) const override { return queue(stream); }
  bool is_capturing(void* /*stream*/) override { return false; }
  // The standard lets queued work outlive its queue, but a process that then exits would unload the driver under it.
  void release_stream(void* stream) noexcept override {
    api().finish.call(stream);
    api().release_queue.call(stream);
  }

  void* context_;
  void* device_;
  void* default_queue_;
  std::string options_ = "-cl-std=CL1.2 -w";
};

std::vector<void*> find_devices() {
  uint32_t count = 0;
  check(api().get_platforms, 0, nullptr, &count);
  std::vector<void*> platforms(count);
  check(api().get_platforms, count, platforms.data(), nullptr);
  std::vector<void*> devices;
  for (void* const platform : platforms) {
    // A driver is often installed without its hardware, and must not hide the others.
    if (api().get_devices.call(platform, device_type_all, 0, nullptr, &count) != success) continue;
    devices.resize(devices.size() + count);
    check(api().get_devices, platform, device_type_all, count, devices.data() + devices.size() - count, nullptr);
  }
  const auto is_gpu = [](void* device) {
    return (value_of<Flags>(api().get_device_info, device, device_type) & device_type_gpu) != 0;
  };
  std::vector<void*> gpus_first;
  std::ranges::copy_if(devices, std::back_inserter(gpus_first), is_gpu);
  std::ranges::remove_copy_if(devices, std::back_inserter(gpus_first), is_gpu);
  return gpus_first;
}

const std::vector<void*>& all_devices() {
  static const auto& devices = *new std::vector<void*>(find_devices());
  return devices;
}

}  // namespace
}  // namespace opencl

int opencl_device_count() { return static_cast<int>(opencl::all_devices().size()); }

Gpu& opencl_device(int index) {
  using namespace opencl;
  const int count = opencl_device_count();
  if (index < 0 || index >= count) reject("there is no OpenCL device {}; the drivers have {}", index, count);
  static std::mutex mutex;
  static auto& opened = *new std::vector<Gpu*>(count);
  const std::scoped_lock lock(mutex);
  if (opened[index] == nullptr) {
    void* const device = all_devices()[index];
    const std::array<intptr_t, 3> properties{context_platform,
                                             value_of<intptr_t>(api().get_device_info, device, device_platform), 0};
    const std::shared_ptr<void> context =
        owned(create(api().create_context, properties.data(), 1, &device, nullptr, nullptr), api().release_context);
    opened[index] = &opencl_device(context.get(), device);
  }
  return *opened[index];
}

Gpu& opencl_device(void* context, void* device) {
  if (context == nullptr || device == nullptr) {
    reject("Device::opencl: the {} is null", context == nullptr ? "context" : "device");
  }
  static std::mutex mutex;
  static auto& devices = *new std::map<std::pair<void*, void*>, opencl::OpenClGpu>;
  const std::scoped_lock lock(mutex);
  return devices.try_emplace({context, device}, context, device).first->second;
}

}  // namespace kiln
