// The part of CUDA's driver API that Kiln uses, declared here so that building needs no toolkit. Handles are `void*`,
// and so are device pointers, which are as wide.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "runtime/shared_library.hpp"

namespace kiln::cuda {

using Result = int;
inline constexpr Result success = 0;

enum Attribute : int {  // NOLINT(performance-enum-size): the driver's enumerations are ints.
  multiprocessor_count = 16,
  l2_cache_size = 38,
  compute_capability_major = 75,
  compute_capability_minor = 76,
};
inline constexpr int jit_error_log_buffer = 5, jit_error_log_buffer_size_bytes = 6;
inline constexpr int jit_target = 9;
inline constexpr uintptr_t target_sm_90a = 0x10000 + 90;
inline constexpr int function_max_dynamic_shared_bytes = 8;
/// The unsigned integer of 1, 2 or 4 bytes.
constexpr int map_type_for(int bytes) { return bytes / 2; }
inline constexpr int map_type_tf32 = 11;
inline constexpr int map_no_interleave = 0, map_swizzle_128 = 3, map_promote_128 = 2, map_fill_zeros = 0;
inline constexpr int jit_input_ptx = 1;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr uintptr_t stream_legacy = 1, stream_per_thread = 2;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr int capture_status_none = 0;

struct alignas(128) EncodedMap {
  std::array<std::byte, 128> bytes;
};

inline constexpr int launch_programmatic_stream_serialization = 6;
struct LaunchAttribute {
  int id;
  alignas(8) int value;
  std::array<std::byte, 60> rest_of_union;
};
struct LaunchConfiguration {
  std::array<unsigned, 3> grid, block;
  int shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  int attribute_count;
};

struct Api {
  template <class... Parameters>
  using Function = SharedLibrary::Function<Result(Parameters...)>;

  SharedLibrary library{"CUDA", "libcuda.so.1"};

  Function<unsigned> init{library, "cuInit"};
  Function<int*> driver_get_version{library, "cuDriverGetVersion"};
  Function<Result, const char**> get_error_name{library, "cuGetErrorName"};
  Function<Result, const char**> get_error_string{library, "cuGetErrorString"};

  Function<int*> device_get_count{library, "cuDeviceGetCount"};
  Function<int*, int> device_get{library, "cuDeviceGet"};
  Function<char*, int, int> device_get_name{library, "cuDeviceGetName"};
  Function<int*, Attribute, int> device_get_attribute{library, "cuDeviceGetAttribute"};
  Function<void**, int> primary_context_retain{library, "cuDevicePrimaryCtxRetain"};
  Function<void*> context_push{library, "cuCtxPushCurrent_v2"};
  Function<void**> context_pop{library, "cuCtxPopCurrent_v2"};

  Function<void**, size_t> memory_allocate{library, "cuMemAlloc_v2"};
  Function<void*> memory_free{library, "cuMemFree_v2"};
  Function<void*, const void*, size_t, void*> copy_to_device{library, "cuMemcpyHtoDAsync_v2"};
  Function<void*, const void*, size_t, void*> copy_to_host{library, "cuMemcpyDtoHAsync_v2"};

  Function<void**, unsigned> stream_create{library, "cuStreamCreate"};
  Function<void*> stream_destroy{library, "cuStreamDestroy_v2"};
  Function<void*> stream_synchronize{library, "cuStreamSynchronize"};
  Function<void*, int*> stream_is_capturing{library, "cuStreamIsCapturing"};
  Function<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};

  Function<void**, unsigned> event_create{library, "cuEventCreate"};
  Function<void*> event_destroy{library, "cuEventDestroy_v2"};
  Function<void*, void*> event_record{library, "cuEventRecord"};
  Function<void*> event_synchronize{library, "cuEventSynchronize"};
  // Every driver has this version; only recent ones have the second.
  Function<float*, void*, void*> event_elapsed_time{library, "cuEventElapsedTime"};

  Function<unsigned, int*, void**, void**> link_create{library, "cuLinkCreate_v2"};
  Function<void*, int, const void*, size_t, const char*, unsigned, int*, void**> link_add_data{library,
                                                                                               "cuLinkAddData_v2"};
  Function<void*, void**, size_t*> link_complete{library, "cuLinkComplete"};
  Function<void*> link_destroy{library, "cuLinkDestroy"};
  Function<void**, const void*, unsigned, int*, void**> module_load_data{library, "cuModuleLoadDataEx"};
  Function<void*> module_unload{library, "cuModuleUnload"};
  Function<void**, void*, const char*> module_get_function{library, "cuModuleGetFunction"};
  Function<const LaunchConfiguration*, void*, void**, void**> launch_kernel{library, "cuLaunchKernelEx"};

  Function<void*, int, int> function_set_attribute{library, "cuFuncSetAttribute"};
  Function<EncodedMap*, int, unsigned, void*, const int64_t*, const int64_t*, const int*, const int*, int, int, int,
           int>
      encode_tensor_map{library, "cuTensorMapEncodeTiled"};
  Function<EncodedMap*, int, unsigned, void*, const int64_t*, const int64_t*, const int*, const int*, int, int,
           const int*, int, int, int, int>
      encode_map_of_windows{library, "cuTensorMapEncodeIm2col"};

  Api() { check(init, 0U); }

  std::string words_for(Result result) const {
    const char* name = nullptr;
    const char* meaning = nullptr;
    get_error_name.call(result, &name);
    get_error_string.call(result, &meaning);
    return name != nullptr && meaning != nullptr ? fmt::format("{} ({})", meaning, name)
                                                 : fmt::format("error {}", result);
  }

  /// Calls a function, and throws if it fails.
  template <class... Parameters>
  void check(const Function<Parameters...>& function, std::type_identity_t<Parameters>... arguments) const {
    const Result result = function.call(arguments...);
    if (result != success) fail(Error::Kind::system, "CUDA: {} failed: {}", function.name, words_for(result));
  }
};

inline const Api& api() {
  static const Api loaded;
  return loaded;
}

}  // namespace kiln::cuda
