// Running a user's kernel on every device, through the public headers alone. Numbers are doubles on the host.
#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <ostream>

#include "kiln/tile.hpp"
#include "support/gpus.hpp"
#include "support/guarded_pages.hpp"
#include "support/random.hpp"

namespace kiln::tile {

using Numbers = std::vector<double>;
/// A matrix, by row and column.
using Formula = std::function<double(int, int)>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr double lowest_s32 = -0x1p31, highest_s32 = 0x1p31 - 1;

inline Numbers tabulate(Shape shape, const Formula& formula) {
  Numbers numbers(static_cast<size_t>(shape.rows) * shape.columns);
  for (int at = 0; at < std::ssize(numbers); ++at) numbers[at] = formula(at / shape.columns, at % shape.columns);
  return numbers;
}

/// All NaNs are alike, and so are the two zeros.
inline testing::AssertionResult same(const Numbers& got, const Numbers& wanted) {
  if (got.size() != wanted.size())
    return testing::AssertionFailure() << got.size() << " numbers, not " << wanted.size();
  for (size_t at = 0; at < got.size(); ++at) {
    if (got[at] == wanted[at] || (std::isnan(got[at]) && std::isnan(wanted[at]))) continue;
    return testing::AssertionFailure() << fmt::format("number {} is {}, not {}", at, got[at], wanted[at]);
  }
  return testing::AssertionSuccess();
}

// GCC 12 has one name for it on each architecture.
#if defined(__aarch64__)
using Binary16 = __fp16;
#else
using Binary16 = _Float16;
#endif

/// Calls `visit` with a zero of the C++ type that holds an element. That of bf16 holds its bits.
template <class Visit>
void with_element(DataType type, const Visit& visit) {
  switch (type) {
    case f32: return visit(float{});
    case bf16: return visit(uint16_t{});
    case f16: return visit(Binary16{});
    case s32: return visit(int32_t{});
    case s8: return visit(int8_t{});
    case u8: return visit(uint8_t{});
    default: FAIL() << "no C++ type holds " << name_of(type);
  }
}

/// The type must hold each number exactly.
inline std::vector<std::byte> bytes_of(DataType type, const Numbers& numbers) {
  std::vector<std::byte> bytes(numbers.size() * size_of(type));
  with_element(type, [&]<class Element>(Element element) {
    for (size_t at = 0; at < numbers.size(); ++at) {
      element = static_cast<Element>(type == bf16 ? std::bit_cast<uint32_t>(static_cast<float>(numbers[at])) >> 16
                                                  : numbers[at]);
      std::memcpy(&bytes[at * sizeof element], &element, sizeof element);
    }
  });
  return bytes;
}

inline Numbers numbers_in(DataType type, std::span<const std::byte> bytes) {
  Numbers numbers(bytes.size() / size_of(type));
  with_element(type, [&]<class Element>(Element element) {
    for (size_t at = 0; at < numbers.size(); ++at) {
      std::memcpy(&element, &bytes[at * sizeof element], sizeof element);
      numbers[at] =
          type == bf16 ? std::bit_cast<float>(static_cast<uint32_t>(element) << 16) : static_cast<double>(element);
    }
  });
  return numbers;
}

/// Numbers on a device. On the CPU, one end of them touches a page that faults.
class Memory {
 public:
  enum class Guard : uint8_t { after, before };

  Memory(const Stream& stream, DataType type, const Numbers& numbers, Guard guard = Guard::after)
      : stream_(stream), type_(type), size_(numbers.size() * size_of(type)) {
    const std::vector<std::byte> bytes = bytes_of(type, numbers);
    if (stream.device().kind() != Device::Kind::cpu) {
      buffer_.emplace(stream.device(), size_).write(bytes, stream);
      return;
    }
    const std::span<std::byte> pages = pages_.emplace(size_ + 1).bytes();
    on_host_ = guard == Guard::after ? pages.last(size_) : pages.first(size_);
    std::ranges::copy(bytes, on_host_.begin());
  }

  void* handle() const { return buffer_ ? buffer_->handle() : on_host_.data(); }
  Numbers read() const {
    if (!buffer_) return numbers_in(type_, on_host_);
    std::vector<std::byte> bytes(size_);
    buffer_->read(bytes, stream_);
    return numbers_in(type_, bytes);
  }

 private:
  Stream stream_;
  DataType type_;
  size_t size_;
  std::optional<Buffer> buffer_;
  std::optional<GuardedPages> pages_;
  std::span<std::byte> on_host_;
};

/// Gives a kernel tiles that no compiler can see into, and takes its results with what they should be.
class Probe {
 public:
  static constexpr int width = 128;

  Tile given(Shape shape, const Formula& formula, Type type = Type::f32) {
    const int64_t first = std::ssize(inputs_) / width;
    for (const double number : tabulate({shape.rows, width}, [&](int row, int column) {
           return column < shape.columns ? formula(row, column) : 0;
         })) {
      inputs_.push_back(type == Type::f32 ? std::bit_cast<int32_t>(static_cast<float>(number)) : number);
    }
    const Tile bits = in_.load({first, 0}, shape);
    return type == Type::f32 ? bitcast(bits) : type == Type::mask ? bits != 0 : bits;
  }
  /// One row.
  Tile given(const Numbers& numbers, Type type = Type::f32) {
    return given({1, static_cast<int>(numbers.size())}, [&](int, int column) { return numbers[column]; }, type);
  }
  Index given_index(int number) { return to_index(given({static_cast<double>(number)}, Type::s32)); }

  void expect(const Tile& tile, Shape shape, const Formula& formula, Where where = Where::current()) {
    ASSERT_TRUE(tile.shape() == shape) << "line " << where.line() << ": " << tile.rows() << "x" << tile.columns();
    const bool is_float = tile.type() == Type::f32;
    results_[shape.columns].push_back(
        {is_float ? bitcast(tile) : cast(tile, s32), shape, is_float, tabulate(shape, formula), where});
  }
  void expect(const Tile& row, const Numbers& numbers, Where where = Where::current()) {
    expect(row, {1, static_cast<int>(numbers.size())}, [&](int, int column) { return numbers[column]; }, where);
  }
  void expect(const Index& index, int64_t number, Where where = Where::current()) {
    expect(to_tile(index), {static_cast<double>(number)}, where);
  }
  void expect(Condition condition, bool holds, Where where = Where::current()) {
    expect(to_tile(condition), {holds ? 1.0 : 0.0}, where);
  }

 private:
  friend class DeviceTest;

  struct Result {
    Tile bits;
    Shape shape;
    bool is_float;
    Numbers wanted;
    Where where;
  };

  /// Results of one width share a store, because PoCL is slow to compile the barrier between two.
  void store_results() {
    for (const auto& [columns, results] : results_) {
      std::vector<Tile> tiles;
      for (const Result& result : results) tiles.push_back(result.bits);
      const Tile joined = concat(Along::rows, tiles);
      out_.store({std::exchange(rows_, rows_ + joined.rows()), 0}, joined);
    }
  }

  void compare(const Numbers& stored) const {
    int first = 0;
    for (const auto& [columns, results] : results_) {
      for (const Result& result : results) {
        const Numbers got = tabulate(result.shape, [&](int row, int column) {
          const double bits = stored[(first + row) * width + column];
          return result.is_float ? std::bit_cast<float>(static_cast<int32_t>(bits)) : bits;
        });
        EXPECT_TRUE(same(got, result.wanted)) << fmt::format("{}:{}: a {}x{} tile", result.where.file_name(),
                                                             result.where.line(), result.shape.rows, columns);
        first += result.shape.rows;
      }
    }
  }

  TensorView in_ = input("given", {s32, {run_time, width}}).with_border(Border::trusted);
  TensorView out_ = output("results", {s32, {run_time, width}}).with_border(Border::trusted);
  Numbers inputs_;
  std::map<int, std::vector<Result>> results_;
  int rows_ = 0;
};

/// The base of a suite that runs on each device, each instruction set of the CPU, and the interpreter.
class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  static const Device& device() { return GetParam(); }
  static bool is_cpu() { return device().kind() == Device::Kind::cpu; }
  const Stream& stream() const { return stream_; }

  /// How many of a sample of kernels to try. A GPU's driver takes up to seconds for each.
  static int sample(int on_cpu, int on_gpu) { return (is_cpu() ? on_cpu : on_gpu) * (full_tests() ? 20 : 1); }

  /// The interpreter's instance, which every machine has, also assembles a test's first kernels for CUDA.
  Kernel compile(const Body& body) {
    if (device().isa() == Device::cpu("none").isa() && compiled_++ < (full_tests() ? 60 : 3) && has_ptxas()) {
      for (const char* const target : {"sm_80", "sm_90a"})
        EXPECT_TRUE(assembles(source_of("test", target, body).text, target));
    }
    return {"test", device(), body};
  }

  /// Runs one group, and compares all that it gave the probe.
  void check(const std::function<void(Probe&)>& body) {
    std::optional<Probe> probe;
    const Kernel kernel = compile([&] {
      probe = Probe();
      body(*probe);
      probe->store_results();
    });
    ASSERT_GT(probe->rows_, 0);
    const Memory in(stream_, s32, probe->inputs_);
    const Memory out(stream_, s32, Numbers(static_cast<size_t>(probe->rows_) * Probe::width, -1));
    kernel.launch({},
                  {{in.handle(), {std::ssize(probe->inputs_) / Probe::width, Probe::width}},
                   {out.handle(), {probe->rows_, Probe::width}}},
                  stream_);
    probe->compare(out.read());
  }

 private:
  Stream stream_{GetParam()};
  int compiled_ = 0;
};

/// Whole numbers from -3 to 3.
inline double small(int row, int column) { return (row * 5 + column * 3) % 7 - 3; }

#define KILN_TEST_ON_DEVICES(Suite) \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::ValuesIn(every_device()), name_of_instance)

}  // namespace kiln::tile
