#include "data/buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>

#include "data/numbers.hpp"
#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of its uint64_t");

// Wide enough that an access a whole row too far still lands in it.
constexpr int64_t guard_bytes = 1 << 20;
// Up to this size, or to this many times its elements, all of a buffer is poisoned.
constexpr int64_t always_watched_bytes = 64 << 20;
constexpr int64_t always_watched_spread = 16;

// A copy of constant size is a move; one of variable size is a call.
void copy_element(void* to, const void* from, int bits) {
  switch (bits) {
    case 64: std::memcpy(to, from, 8); break;
    case 32: std::memcpy(to, from, 4); break;
    case 16: std::memcpy(to, from, 2); break;
    default: std::memcpy(to, from, 1);
  }
}

uint64_t read_element(const std::byte* data, int64_t offset, int bits) {
  uint64_t code = 0;
  copy_element(&code, data + offset * bits / 8, bits);
  return bits < 8 ? code >> (offset * bits % 8) & ((1U << bits) - 1) : code;
}

void write_element(std::byte* data, int64_t offset, int bits, uint64_t code) {
  if (bits < 8) {
    data[offset * bits / 8] ^= static_cast<std::byte>((code ^ read_element(data, offset, bits)) << (offset * bits % 8));
  } else {
    copy_element(data + offset * (bits / 8), &code, bits);
  }
}

/// Gives each element the bits `code_at(position, offset)`. Threads cannot share a byte.
template <class Code>
void write_elements(const Tensor& tensor, std::byte* data, Code code_at) {
  const IndexMap map(tensor);
  const int bits = format_of(tensor.type).bits;
  const auto write = [&](int64_t position, int64_t offset) {
    write_element(data, offset, bits, code_at(position, offset));
  };
  if (bits < 8) {
    map.walk(0, map.count(), write);
  } else {
    map.for_each(write);
  }
}

bool holds_only(std::span<const std::byte> bytes, std::byte value) {
  return bytes.empty() || (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

std::vector<std::span<std::byte>> pages_to_watch(const Tensor& tensor, const HostBuffer& buffer) {
  const IndexMap map(tensor);
  if (tensor.layout.strides().empty() || buffer.size() <= always_watched_bytes ||
      map.extent() / always_watched_spread <= map.count()) {
    return {buffer.pages()};
  }
  const int64_t page = page_bytes();
  const int64_t slack = buffer.data() - buffer.pages().data();
  std::vector<bool> seen(buffer.pages().size() / page);
  std::vector<std::span<std::byte>> pages;
  map.walk(0, map.count(), [&](int64_t /*position*/, int64_t offset) {
    const int64_t index = (slack + offset * format_of(tensor.type).bits / 8) / page;
    if (!seen[index]) pages.push_back(buffer.pages().subspan(index * page, page));
    seen[index] = true;
  });
  return pages;
}

}  // namespace

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

int64_t round_up_to_pages(int64_t bytes) { return (bytes + page_bytes() - 1) / page_bytes() * page_bytes(); }

HostBuffer::HostBuffer(int64_t bytes, Placement placement) : size_(bytes) {
  const int64_t usable = round_up_to_pages(bytes);
  const int64_t whole = usable + 2 * guard_bytes;
  void* mapping = mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping != MAP_FAILED) {
    pages_ = {static_cast<std::byte*>(mapping) + guard_bytes, static_cast<size_t>(usable)};
    data_ = pages_.data() + (placement == Placement::at_end ? usable - bytes : 0);
    // QEMU refuses to protect no pages.
    if (usable == 0 || mprotect(pages_.data(), usable, PROT_READ | PROT_WRITE) == 0) return;
  }
  const std::string message = fmt::format("cannot map {} bytes: {}", bytes, std::strerror(errno));
  if (mapping != MAP_FAILED) munmap(mapping, whole);
  throw Error(Error::Kind::system, message);
}

HostBuffer::HostBuffer(HostBuffer&& other) noexcept { *this = std::move(other); }

HostBuffer& HostBuffer::operator=(HostBuffer&& other) noexcept {
  std::swap(pages_, other.pages_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

HostBuffer::~HostBuffer() {
  if (data_ != nullptr) munmap(pages_.data() - guard_bytes, pages_.size() + 2 * guard_bytes);
}

void HostBuffer::make_read_only() { mprotect(pages_.data(), pages_.size(), PROT_READ); }

int64_t bytes_of(const Tensor& tensor) {
  const int bits = format_of(tensor.type).bits;
  const int64_t extent = IndexMap(tensor).extent();
  return extent / 8 * bits + (extent % 8 * bits + 7) / 8;
}

void scatter(const Tensor& tensor, std::span<const double> values, std::byte* data) {
  const int64_t count = std::ssize(values);
  std::vector<uint64_t> bits(count);
#pragma omp parallel for if (count > 1 << 14)
  for (int64_t i = 0; i < count; ++i) bits[i] = encode(tensor.type, values[i]);

  // Pages tend to get consecutive frames in the order that they are first touched. In logical order, each panel of a
  // blocked tensor could get frames of one cache colour, which no reorder or allocator would leave it with.
  if (!tensor.layout.blocks().empty()) {
    for (int64_t at = 0, end = bytes_of(tensor); at < end; at += page_bytes()) {
      volatile std::byte& first = data[at];
      first = std::byte{first};
    }
  }
  write_elements(tensor, data, [&](int64_t position, int64_t /*offset*/) {
    return bits[position < count ? position : position % count];
  });
}

std::vector<double> gather(const Tensor& tensor, const std::byte* data) {
  const IndexMap map(tensor);
  const int bits = format_of(tensor.type).bits;
  std::vector<double> values(map.count());
  map.for_each([&](int64_t position, int64_t offset) {
    values[position] = decode(tensor.type, read_element(data, offset, bits));
  });
  return values;
}

std::byte poison_for(DataType type) { return format_of(type).is_integer() ? std::byte{0x5A} : std::byte{0xFF}; }

PoisonedTensor::PoisonedTensor(const Tensor& tensor, std::span<const double> values, Placement placement,
                               Padding padding)
    : tensor_(tensor), buffer_(bytes_of(tensor), placement), watched_(pages_to_watch(tensor, buffer_)) {
  for (std::span<std::byte> bytes : watched_) std::ranges::fill(bytes, poison_for(tensor.type));
  if (is_blocked() && padding == Padding::zero) {
    // The rest of the last byte is not padding.
    const int64_t bits = IndexMap(tensor).extent() * format_of(tensor.type).bits;
    std::memset(buffer_.data(), 0, bits / 8);
    if (bits % 8 != 0) buffer_.data()[bits / 8] &= std::byte{0xFF} << (bits % 8);
  }
  scatter(tensor, values, buffer_.data());
}

PoisonedTensor::Damage PoisonedTensor::inspect() {
  const std::byte poison = poison_for(tensor_.type);
  const int bits = format_of(tensor_.type).bits;
  std::array<std::byte, 8> poisons;
  poisons.fill(poison);
  const auto poison_at = [&](int64_t offset) { return read_element(poisons.data(), bits < 8 ? offset % 4 : 0, bits); };
  write_elements(tensor_, buffer_.data(),
                 [&](int64_t /*position*/, int64_t offset) { return is_blocked() ? 0 : poison_at(offset); });
  if (is_blocked()) {
    // The rest of the last byte is not padding.
    for (int64_t offset = IndexMap(tensor_).extent(); offset * bits % 8 != 0; ++offset) {
      if (read_element(buffer_.data(), offset, bits) != poison_at(offset)) return Damage::outside;
      write_element(buffer_.data(), offset, bits, 0);
    }
    const std::span<std::byte> inside(buffer_.data(), buffer_.size());
    if (!holds_only(inside, std::byte{0})) return Damage::padding;
    std::ranges::fill(inside, poison);
  }
  const bool intact = std::ranges::all_of(watched_, [&](auto watched) { return holds_only(watched, poison); });
  return intact ? Damage::none : Damage::outside;
}

}  // namespace kiln::bench
