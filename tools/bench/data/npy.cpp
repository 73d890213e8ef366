#include "data/npy.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "data/buffer.hpp"
#include "data/numbers.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::string_view element_types = "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 b1";
constexpr size_t header_alignment = 64;

uint64_t read_unsigned(std::string_view bytes, bool big_endian) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

double element_value(char kind, size_t bytes, uint64_t bits) {
  if (kind == 'f') return bytes == 8 ? std::bit_cast<double>(bits) : decode(bytes == 4 ? f32 : f16, bits);
  if (kind != 'i') return static_cast<double>(bits);
  const size_t unused = 64 - 8 * bytes;
  return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
}

/// In a header stripped of quotes and spaces, the text from `start` up to one of `ends`.
std::string_view header_value(std::string_view header, std::string_view start, std::string_view ends) {
  const size_t place = header.find(start);
  if (place == std::string_view::npos) throw UsageError(fmt::format("its header has no {}", split(start, ':')[0]));
  header.remove_prefix(place + start.size());
  return header.substr(0, header.find_first_of(ends));
}

Array parse_npy(std::string_view file) {
  if (!file.starts_with(magic) || file.size() < 12) throw UsageError("it is not a .npy file, as numpy.save writes");
  const size_t length_bytes = file[magic.size()] == 1 ? 2 : 4;
  const size_t length = read_unsigned(file.substr(8, length_bytes), false);
  file.remove_prefix(8 + length_bytes);
  if (file.size() < length) throw UsageError("it ends inside its header");
  std::string header(file.substr(0, length));
  std::erase_if(header, [](char letter) { return letter == ' ' || letter == '\'' || letter == '"'; });
  file.remove_prefix(length);

  const std::string_view type = header_value(header, "descr:", ",}");
  if (type.empty() || !is_one_of(type.substr(1), element_types)) {
    throw UsageError(fmt::format("its elements are '{}'; save them as floats, integers or booleans", type));
  }
  const size_t bytes = type[2] - '0';

  Array array;
  auto needed = static_cast<double>(bytes);
  for (const std::string& size : split(header_value(header, "shape:(", ")"), ',')) {
    if (size.empty()) continue;
    array.dims.push_back(parse_integer(size));
    needed *= static_cast<double>(array.dims.back());
  }
  if (needed != static_cast<double>(file.size())) {
    throw UsageError(
        fmt::format("its shape {} needs {:.0f} bytes, but it has {}", to_string(array.dims), needed, file.size()));
  }

  std::vector<int> order(array.dims.size());
  const bool fortran = header_value(header, "fortran_order:", ",}") == "True";
  for (size_t i = 0; i < order.size(); ++i) order[i] = static_cast<int>(fortran ? order.size() - 1 - i : i);
  const IndexMap map({f32, array.dims, order.empty() ? Layout() : Layout::blocked(order)});
  array.values.resize(map.count());
  map.walk(0, map.count(), [&](int64_t position, int64_t offset) {
    const uint64_t bits = read_unsigned(file.substr(offset * bytes, bytes), type[0] == '>');
    array.values[position] = element_value(type[1], bytes, bits);
  });
  return array;
}

}  // namespace

Array read_npy(const std::string& path) {
  const std::string file = read_file(path);
  try {
    return parse_npy(file);
  } catch (const std::runtime_error& error) {
    throw UsageError(fmt::format("cannot read '{}': {}", path, error.what()));
  }
}

void write_npy(const std::string& path, const Array& array, DataType type) {
  const Format& own = format_of(type);
  const bool is_numpys = own.is_integer() ? own.bits >= 8 : own.bits >= 16 && type != bf16;
  const Tensor stored{is_numpys ? type : own.is_integer() ? s8 : f32, array.dims};
  const Format& format = format_of(stored.type);
  const char* integer_kind = format.is_signed() ? "i" : "u";
  std::string header =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': (", format.bits == 8 ? "|" : "<",
                  format.is_integer() ? integer_kind : "f", format.bits / 8);
  for (int64_t size : array.dims) header += fmt::format("{}, ", size);
  header += "), }";
  const size_t preamble_bytes = magic.size() + 4;
  header.append(header_alignment - 1 - (preamble_bytes + header.size()) % header_alignment, ' ') += '\n';

  std::string data(bytes_of(stored), '\0');
  scatter(stored, array.values, reinterpret_cast<std::byte*>(data.data()));
  std::ofstream file(path, std::ios::binary);
  file << magic << '\1' << '\0' << static_cast<char>(header.size() & 0xFF) << static_cast<char>(header.size() >> 8)
       << header << data;
  if (!file.flush()) throw UsageError(fmt::format("cannot write '{}': {}", path, std::strerror(errno)));
}

}  // namespace kiln::bench
