#include "data/npy.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "data/buffer.hpp"
#include "data/numbers.hpp"
#include "input/limits.hpp"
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
  if (kind == 'b') return bits != 0 ? 1 : 0;
  if (kind == 'u') return static_cast<double>(bits);
  const size_t unused = 64 - 8 * bytes;
  return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
}

/// The text of the dictionary that describes the array, without its quotes.
std::string read_header(std::istream& stream) {
  const std::string start = read_bytes(stream, magic.size() + 2);
  if (!start.starts_with(magic) || !stream) throw UsageError("it is not a .npy file, as numpy.save writes");
  const int version = static_cast<uint8_t>(start[magic.size()]);
  if (version < 1 || version > 3) throw UsageError(fmt::format("its format has version {}, not 1, 2 or 3", version));
  const size_t length = read_unsigned(read_bytes(stream, version == 1 ? 2 : 4), false);
  if (length > longest_token) throw UsageError(fmt::format("its header is longer than {}", size_text(longest_token)));
  std::string header = read_bytes(stream, length);
  if (!stream) throw UsageError("it ends inside its header");
  std::erase_if(header, [](char letter) { return letter == '\'' || letter == '"'; });
  return header;
}

std::string_view without_padding(std::string_view text) {
  constexpr std::string_view padding = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

/// What follows `key` and its colon, up to one of `ends`.
std::string_view header_value(std::string_view header, std::string_view key, std::string_view ends) {
  const size_t place = header.find(key);
  header = place == std::string_view::npos ? "" : without_padding(header.substr(place + key.size()));
  const size_t end = header.find_first_of(ends);
  if (!header.starts_with(':') || end == std::string_view::npos)
    throw UsageError(fmt::format("its header has no {}", key));
  return without_padding(header.substr(1, end - 1));
}

Dims shape_in(std::string_view header) {
  const std::string_view tuple = header_value(header, "shape", ")");
  if (!tuple.starts_with('(')) throw UsageError("its shape is not a tuple");
  std::vector<std::string> sizes = split(tuple.substr(1), ',');
  if (sizes.back().empty()) sizes.pop_back();
  if (sizes.size() > max_rank) throw UsageError(fmt::format("it has more than {} dimensions", max_rank));
  Dims dims;
  int64_t span = sizeof(double);  // As in NumPy, a size of 0 does not excuse the others.
  for (const std::string& size : sizes) {
    std::string_view digits = without_padding(size);
    if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2 wrote that.
    dims.push_back(parse_integer(digits));
    if (__builtin_mul_overflow(span, std::max<int64_t>(dims.back(), 1), &span))
      throw UsageError(fmt::format("its shape {}) is too large", tuple));
  }
  return dims;
}

}  // namespace

Array read_npy(std::istream& stream) {
  const std::string header = read_header(stream);
  const std::string_view type = header_value(header, "descr", ",}");
  if (!is_one_of(type.substr(0, 1), "< > | =") || !is_one_of(type.substr(1), element_types)) {
    throw UsageError(fmt::format("its elements are '{}'; save them as floats, integers or booleans", type));
  }
  const size_t bytes = type[2] - '0';
  const bool fortran = parse_bool(header_value(header, "fortran_order", ",}"));
  Array array{shape_in(header)};

  const size_t needed = count_of(array.dims) * bytes;
  const std::string data = read_bytes(stream, needed + 1);
  if (data.size() != needed) {
    throw UsageError(fmt::format("its shape {} needs {} bytes, but it has {}", to_string(array.dims), needed,
                                 data.size() < needed ? std::to_string(data.size()) : "more"));
  }

  std::vector<int> order(array.dims.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = static_cast<int>(fortran ? order.size() - 1 - i : i);
  const IndexMap map({f32, array.dims, order.empty() ? Layout() : Layout::blocked(order)});
  array.values.resize(map.count());
  map.walk(0, map.count(), [&](int64_t position, int64_t offset) {
    const uint64_t bits = read_unsigned(std::string_view(data).substr(offset * bytes, bytes), type[0] == '>');
    array.values[position] = element_value(type[1], bytes, bits);
  });
  return array;
}

Array read_npy(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  try {
    return read_npy(file);
  } catch (const UsageError& error) {
    const bool is_unreadable = !file.is_open() || file.bad();
    throw UsageError(fmt::format("cannot read '{}': {}", path, is_unreadable ? std::strerror(errno) : error.what()));
  }
}

std::string npy_bytes(const Array& array, DataType type) {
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
  const std::string version_and_length{1, 0, static_cast<char>(header.size() & 0xFF),
                                       static_cast<char>(header.size() >> 8)};
  return std::string(magic) + version_and_length + header + data;
}

void write_npy(const std::string& path, const Array& array, DataType type) {
  std::ofstream file(path, std::ios::binary);
  file << npy_bytes(array, type);
  if (!file.flush()) throw UsageError(fmt::format("cannot write '{}': {}", path, std::strerror(errno)));
}

}  // namespace kiln::bench
