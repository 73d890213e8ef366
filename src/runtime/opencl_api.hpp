// The part of OpenCL 1.2 that Kiln uses, declared here so that building needs no headers. Handles are `void*`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/shared_library.hpp"

namespace kiln::opencl {

using Result = int32_t;
using Query = uint32_t;
using Flags = uint64_t;

inline constexpr Result success = 0;
inline constexpr uint32_t blocking = 1;
inline constexpr Flags device_type_gpu = 1 << 2, device_type_all = 0xFFFFFFFF;
inline constexpr Flags correctly_rounded_divide_sqrt = 1 << 7;
inline constexpr Flags queue_profiling_enable = 1 << 1;
inline constexpr Flags memory_read_write = 1;
inline constexpr intptr_t context_platform = 0x1084;

inline constexpr Query device_type = 0x1000, device_max_compute_units = 0x1002, device_single_fp_config = 0x101B,
                       device_global_memory_cache_size = 0x101E, device_name = 0x102B, driver_version = 0x102D,
                       device_image_support = 0x1016, device_local_memory_size = 0x1023, device_version = 0x102F,
                       device_extensions = 0x1030, device_platform = 0x1031;
inline constexpr Query program_devices = 0x1163, program_binary_sizes = 0x1165, program_binaries = 0x1166,
                       program_build_log = 0x1183;
inline constexpr Query profiling_command_end = 0x1283;

inline constexpr uint32_t memory_image_2d = 0x10F1, channels_rgba = 0x10B5;
inline constexpr uint32_t channel_signed_int8 = 0x10D7, channel_signed_int32 = 0x10D9, channel_unsigned_int8 = 0x10DA,
                          channel_half_float = 0x10DD, channel_float = 0x10DE;
struct ImageFormat {
  uint32_t order, type;
};
struct ImageDescription {
  uint32_t type;
  std::array<size_t, 3> extents;
  size_t array_size, row_pitch, slice_pitch;
  uint32_t mip_levels, samples;
  void* buffer;
};

/// The standard's name for an error; OpenCL has no function that gives it.
std::string words_for(Result result);

struct Api {
  template <class... Parameters>
  using Function = SharedLibrary::Function<Result(Parameters...)>;
  /// Returns a handle, and its result through one more parameter.
  template <class... Parameters>
  using Creator = SharedLibrary::Function<void*(Parameters..., Result*)>;
  using Getter = Function<void*, Query, size_t, void*, size_t*>;

  SharedLibrary library{"OpenCL", "libOpenCL.so.1"};

  Function<uint32_t, void**, uint32_t*> get_platforms{library, "clGetPlatformIDs"};
  Function<void*, Flags, uint32_t, void**, uint32_t*> get_devices{library, "clGetDeviceIDs"};
  Getter get_device_info{library, "clGetDeviceInfo"};
  Creator<const intptr_t*, uint32_t, void* const*, void*, void*> create_context{library, "clCreateContext"};
  Function<void*> retain_context{library, "clRetainContext"};
  Function<void*> release_context{library, "clReleaseContext"};

  Creator<void*, void*, Flags> create_queue{library, "clCreateCommandQueue"};
  Function<void*> release_queue{library, "clReleaseCommandQueue"};
  Function<void*> finish{library, "clFinish"};
  Function<void*, uint32_t, void* const*, void**> enqueue_marker{library, "clEnqueueMarkerWithWaitList"};
  Getter get_profiling_info{library, "clGetEventProfilingInfo"};
  Function<void*> release_event{library, "clReleaseEvent"};

  Creator<void*, Flags, size_t, void*> create_buffer{library, "clCreateBuffer"};
  Function<void*> release_buffer{library, "clReleaseMemObject"};
  Function<void*, void*, uint32_t, size_t, size_t, const void*, uint32_t, void* const*, void**> enqueue_write{
      library, "clEnqueueWriteBuffer"};
  Function<void*, void*, uint32_t, size_t, size_t, void*, uint32_t, void* const*, void**> enqueue_read{
      library, "clEnqueueReadBuffer"};

  Creator<void*, Flags, const ImageFormat*, const ImageDescription*, void*> create_image{library, "clCreateImage"};
  template <class Host>
  using ImageCopy = Function<void*, void*, uint32_t, const size_t*, const size_t*, size_t, size_t, Host, uint32_t,
                             void* const*, void**>;
  ImageCopy<const void*> enqueue_write_image{library, "clEnqueueWriteImage"};
  ImageCopy<void*> enqueue_read_image{library, "clEnqueueReadImage"};

  Creator<void*, uint32_t, const char**, const size_t*> create_program_with_source{library,
                                                                                   "clCreateProgramWithSource"};
  Creator<void*, uint32_t, void* const*, const size_t*, const char**, Result*> create_program_with_binary{
      library, "clCreateProgramWithBinary"};
  Function<void*, uint32_t, void* const*, const char*, void*, void*> build_program{library, "clBuildProgram"};
  Getter get_program_info{library, "clGetProgramInfo"};
  Function<void*, void*, Query, size_t, void*, size_t*> get_build_info{library, "clGetProgramBuildInfo"};
  Function<void*> release_program{library, "clReleaseProgram"};

  Creator<void*, const char*> create_kernel{library, "clCreateKernel"};
  Function<void*> release_kernel{library, "clReleaseKernel"};
  Function<void*, uint32_t, size_t, const void*> set_kernel_argument{library, "clSetKernelArg"};
  Function<void*, void*, uint32_t, const size_t*, const size_t*, const size_t*, uint32_t, void* const*, void**>
      enqueue_kernel{library, "clEnqueueNDRangeKernel"};
};

const Api& api();

/// Throws unless the function of this name succeeded.
void check_result(const char* function, Result result);

/// Calls a function, and throws if it fails.
template <class... Parameters>
void check(const Api::Function<Parameters...>& function, std::type_identity_t<Parameters>... arguments) {
  check_result(function.name, function.call(arguments...));
}

/// The same for a creator.
template <class Creator, class... Values>
void* create(const Creator& creator, Values... arguments) {
  Result result = success;
  void* const handle = creator.call(arguments..., &result);
  check_result(creator.name, result);
  return handle;
}

}  // namespace kiln::opencl
