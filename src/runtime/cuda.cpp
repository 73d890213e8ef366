// NVIDIA's GPUs, through the driver API.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <limits>

#include "runtime/cuda_api.hpp"
#include "runtime/gpu.hpp"

namespace kiln {
namespace cuda {
namespace {

/// While it lives, a context is this thread's current one. It does not throw, so that deleters can use it: if the
/// context is unusable, so is whatever comes next, and that call reports why.
class Current {
 public:
  explicit Current(void* context) : pushed_(api().context_push.call(context) == success) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    void* popped = nullptr;
    if (pushed_) api().context_pop.call(&popped);
  }

 private:
  bool pushed_;
};

/// The same, for calls that manage resources. By default CUDA forbids those while any thread captures a graph, but
/// a stream's first run, which allocates its scratch memory, is often the captured one.
class Managing {
 public:
  explicit Managing(void* context) : current_(context) { api().exchange_capture_mode.call(&mode_); }
  Managing(const Managing&) = delete;
  Managing& operator=(const Managing&) = delete;
  ~Managing() { api().exchange_capture_mode.call(&mode_); }

 private:
  Current current_;
  int mode_ = capture_mode_relaxed;
};

std::shared_ptr<void> owned(void* handle, const Api::Function<void*>& release, void* context) {
  return {handle, [call = release.call, context](void* released) {
            const Managing managing(context);
            call(released);
          }};
}

/// The options that make the driver's compiler write its errors here, and then one that names Hopper's target.
struct CompilerLog {
  CompilerLog() = default;
  CompilerLog(const CompilerLog&) = delete;
  CompilerLog& operator=(const CompilerLog&) = delete;

  void check(Result result, const codegen::Source& source) const {
    if (result != success)
      fail(Error::Kind::system, "CUDA: cannot compile {}: {}\n{}", source.entry, api().words_for(result), text.c_str());
  }

  std::string text = std::string(size_t{1} << 14, '\0');
  std::array<int, 3> options{jit_error_log_buffer, jit_error_log_buffer_size_bytes, jit_target};
  std::array<void*, 3> values{text.data(), std::bit_cast<void*>(text.size() - 1), std::bit_cast<void*>(target_sm_90a)};
};

void encode(EncodedMap& encoded, const ir::TensorMap& map, const int64_t* parameters) {
  std::array<int64_t, 5> extents{};
  std::array<int64_t, 4> strides{};
  for (int axis = 0; axis < map.rank; ++axis) {
    extents[axis] = map.extents[axis].value(parameters);
    if (axis > 0) strides[axis - 1] = map.strides[axis - 1].value(parameters) * map.element_bytes;
  }
  if (std::ranges::max(extents) > ir::TensorMap::longest) {
    fail(Error::Kind::unimplemented,
         "a run-time dimension is {}, but this plan's kernel takes at most {}; filter it out",
         std::ranges::max(extents), ir::TensorMap::longest);
  }
  const int type = map.rounds_to_tf32 ? map_type_tf32 : map_type_for(map.element_bytes);
  void* const address = std::bit_cast<void*>(parameters[map.slot] + map.offset);
  const std::array box{128 / map.element_bytes, map.box_rows, map.box_planes, 1, 1};
  std::array steps{1, 1, 1, 1, 1};
  if (map.walks.empty()) {
    return api().check(api().encode_tensor_map, &encoded, type, map.rank, address, extents.data(), strides.data(),
                       box.data(), steps.data(), map_no_interleave, map_swizzle_128, map_promote_128, map_fill_zeros);
  }
  std::array<int, 3> first{};
  std::array<int, 3> beyond{};
  for (size_t axis = 0; axis < map.walks.size(); ++axis) {
    first[axis] = map.walks[axis].first;
    beyond[axis] = map.walks[axis].beyond;
    steps[axis + 1] = map.walks[axis].step;
  }
  api().check(api().encode_map_of_windows, &encoded, type, map.rank, address, extents.data(), strides.data(),
              first.data(), beyond.data(), box[0], box[1], steps.data(), map_no_interleave, map_swizzle_128,
              map_promote_128, map_fill_zeros);
}

class CudaKernel final : public GpuKernel {
 public:
  CudaKernel(void* context, const codegen::Source& source, int lanes, std::string image)
      : context_(context),
        image_(std::move(image)),
        arguments_(source.arguments),
        maps_(source.maps),
        block_threads_(source.groups_per_block * lanes),
        shared_bytes_(static_cast<int>(source.shared_bytes)),
        starts_early_(source.starts_early) {
    expect(arguments_.size() + maps_.size() <= most_arguments && maps_.size() <= most_maps,
           "a kernel's arguments fit a launch");
    const Managing managing(context_);
    void* module = nullptr;
    CompilerLog log;
    log.check(api().module_load_data.call(&module, image_.c_str(), 2, log.options.data(), log.values.data()), source);
    module_ = owned(module, api().module_unload, context_);
    api().check(api().module_get_function, &function_, module, source.entry.c_str());
    api().check(api().function_set_attribute, function_, function_max_dynamic_shared_bytes, shared_bytes_);
  }

  Blocks largest_grid() const override { return {std::numeric_limits<int32_t>::max(), 65535, 65535}; }

  void launch(const int64_t* parameters, const Blocks& blocks, void* stream) const override {
    std::array<void*, most_arguments> values;  // The driver reads as many as the kernel takes, and only reads them.
    for (size_t which = 0; which < arguments_.size(); ++which) {
      values[which] = const_cast<int64_t*>(parameters + arguments_[which].slot);
    }
    const Current current(context_);
    std::array<EncodedMap, most_maps> encoded;
    for (size_t which = 0; which < maps_.size(); ++which) {
      encode(encoded[which], maps_[which], parameters);
      values[arguments_.size() + which] = &encoded[which];
    }
    const LaunchAttribute early{.id = launch_programmatic_stream_serialization, .value = 1};
    const LaunchConfiguration configuration{
        .grid = {static_cast<unsigned>(blocks[0]), static_cast<unsigned>(blocks[1]), static_cast<unsigned>(blocks[2])},
        .block = {block_threads_, 1, 1},
        .shared_bytes = shared_bytes_,
        .stream = stream,
        .attributes = &early,
        .attribute_count = starts_early_ ? 1 : 0};
    api().check(api().launch_kernel, &configuration, function_, values.data(), nullptr);
  }

  std::string binary() const override { return image_; }

 private:
  static constexpr size_t most_arguments = 4096 / sizeof(int64_t);
  static constexpr size_t most_maps = 8;

  void* context_;
  std::string image_;  // A cubin, or PTX.
  std::vector<codegen::Source::Argument> arguments_;
  std::vector<ir::TensorMap> maps_;
  unsigned block_threads_;
  int shared_bytes_;
  bool starts_early_;
  std::shared_ptr<void> module_;
  void* function_ = nullptr;
};

Gpu::Description describe(int device) {
  const auto attribute = [&](Attribute which) {
    int value = 0;
    api().check(api().device_get_attribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  api().check(api().device_get_name, name.data(), name.size() - 1, device);
  const int major = attribute(compute_capability_major);
  if (major < 8) {
    fail(Error::Kind::unimplemented, "CUDA: {} has compute capability {}.{}; Kiln needs 8.0 or more, or else OpenCL",
         name.data(), major, attribute(compute_capability_minor));
  }
  // Later chips lack Hopper's own instructions.
  Target target = target_named(major == 9 ? "sm_90a" : "sm_80");
  target.processors = attribute(multiprocessor_count);
  target.l2_bytes = attribute(l2_cache_size);
  int version = 0;
  api().check(api().driver_get_version, &version);
  return {Device::Kind::cuda, name.data(), fmt::format("CUDA {}", version), target};
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int device) : Gpu(describe(device)), device_(device) {}

  std::shared_ptr<void> allocate(int64_t bytes) override {
    const Managing managing(context());
    void* memory = nullptr;
    const Result result = api().memory_allocate.call(&memory, bytes);
    if (result != success) {
      fail(Error::Kind::system, "cannot allocate {} bytes on {}: {}", bytes, description().name,
           api().words_for(result));
    }
    return owned(memory, api().memory_free, context());
  }

  void write(void* buffer, int64_t offset, std::span<const std::byte> from, void* stream) override {
    const Current current(context());
    api().check(api().copy_to_device, static_cast<std::byte*>(buffer) + offset, from.data(), from.size(), stream);
    api().check(api().stream_synchronize, stream);
  }

  void read(void* buffer, int64_t offset, std::span<std::byte> to, void* stream) override {
    const Current current(context());
    api().check(api().copy_to_host, to.data(), static_cast<std::byte*>(buffer) + offset, to.size(), stream);
    api().check(api().stream_synchronize, stream);
  }

  void* create_stream() override {
    const Current current(context());
    void* stream = nullptr;
    api().check(api().stream_create, &stream, stream_non_blocking);
    return stream;
  }

  void wait(void* stream) override {
    const Current current(context());
    api().check(api().stream_synchronize, stream);
  }

  double time(const std::function<void()>& work, void* stream) override {
    const Current current(context());
    const std::shared_ptr<void> start = create_event();
    const std::shared_ptr<void> stop = create_event();
    api().check(api().event_record, start.get(), stream);
    work();
    api().check(api().event_record, stop.get(), stream);
    api().check(api().event_synchronize, stop.get());
    float milliseconds = 0;
    api().check(api().event_elapsed_time, &milliseconds, start.get(), stop.get());
    return milliseconds;
  }

  std::unique_ptr<GpuKernel> compile(const codegen::Source& source) override {
    // The linker makes each division a call of another unit, and any such call makes asynchronous products wait for
    // each other. So a pipeline is loaded as text, and the driver's own cache on disk keeps its code.
    return load(source, source.maps.empty() ? assemble(source) : source.text);
  }

  std::unique_ptr<GpuKernel> load(const codegen::Source& source, const std::string& binary) override {
    return std::make_unique<CudaKernel>(context(), source, description().target.lanes, binary);
  }

 private:
  /// A context takes hundreds of megabytes, so listing devices makes none. Threads that race retain the same one.
  void* context() {
    void* primary = context_.load();
    if (primary == nullptr) {
      api().check(api().primary_context_retain, &primary, device_);
      context_.store(primary);
    }
    return primary;
  }

  std::shared_ptr<void> create_event() {
    void* event = nullptr;
    api().check(api().event_create, &event, 0);
    return owned(event, api().event_destroy, context());
  }

  /// Loading the PTX directly would give no cubin to keep.
  std::string assemble(const codegen::Source& source) {
    const Managing managing(context());
    CompilerLog log;  // The linker refers to it until it is destroyed.
    // The linker takes its target from the device, but never one with a chip's own instructions.
    const unsigned used = description().target.has_pipeline ? 3 : 2;
    void* state = nullptr;
    api().check(api().link_create, used, log.options.data(), log.values.data(), &state);
    const std::shared_ptr<void> linker = owned(state, api().link_destroy, context());

    void* cubin = nullptr;
    size_t bytes = 0;
    Result result = api().link_add_data.call(state, jit_input_ptx, source.text.c_str(), source.text.size() + 1,
                                             source.entry.c_str(), 0, nullptr, nullptr);
    if (result == success) result = api().link_complete.call(state, &cubin, &bytes);
    log.check(result, source);
    return {static_cast<const char*>(cubin), bytes};
  }

  const void* identity_of(void* stream) const override {
    thread_local char this_thread = 0;
    if (stream == std::bit_cast<void*>(stream_per_thread)) return &this_thread;
    return stream != nullptr ? stream : std::bit_cast<void*>(stream_legacy);
  }

  bool is_capturing(void* stream) override {
    const Current current(context());
    int status = capture_status_none;
    api().check(api().stream_is_capturing, stream, &status);
    return status != capture_status_none;
  }

  void release_stream(void* stream) noexcept override {
    const Managing managing(context_.load());
    api().stream_synchronize.call(stream);
    api().stream_destroy.call(stream);
  }

  int device_;
  std::atomic<void*> context_ = nullptr;
};

}  // namespace
}  // namespace cuda

int cuda_device_count() {
  int count = 0;
  cuda::api().check(cuda::api().device_get_count, &count);
  return count;
}

Gpu& cuda_device(int index) {
  const int count = cuda_device_count();
  if (index < 0 || index >= count) reject("there is no CUDA device {}; the driver has {}", index, count);
  static std::mutex mutex;
  static auto& devices = *new std::map<int, cuda::CudaGpu>;
  int device = 0;
  cuda::api().check(cuda::api().device_get, &device, index);
  const std::scoped_lock lock(mutex);
  return devices.try_emplace(device, device).first->second;
}

}  // namespace kiln
