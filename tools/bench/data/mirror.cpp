#include "data/mirror.hpp"

#include <algorithm>
#include <utility>

namespace kiln::bench {
namespace {

// Wide enough that an access a whole row too far still lands in it.
constexpr int64_t margin_bytes = 256 << 10;

}  // namespace

Mirror::Mirror(Stream stream, const HostBuffer& host, std::span<const std::span<std::byte>> parts, std::byte poison,
               int64_t skew)
    : stream_(std::move(stream)),
      host_(host.data(), host.size()),
      poison_(poison),
      lead_(stream_.device().kind() == Device::Kind::cuda ? margin_bytes + skew : 0),
      buffer_(stream_.device(), lead_ + host.size() + margin_bytes) {
  for (const std::span<std::byte> part : parts) {
    std::byte* const begin = std::max(part.data(), host_.data());
    std::byte* const end = std::min(part.data() + part.size(), host_.data() + host_.size());
    if (begin < end) parts_.emplace_back(begin, end);
  }
  for (const std::span<std::byte> part : parts_) buffer_.write(part, stream_, offset_of(part));
  if (lead_ > 0) buffer_.write(std::vector(lead_, poison_), stream_);
  buffer_.write(std::vector(margin_bytes, poison_), stream_, buffer_.bytes() - margin_bytes);
}

void Mirror::fetch() const {
  for (const std::span<std::byte> part : parts_) buffer_.read(part, stream_, offset_of(part));
}

bool Mirror::equals_host() const {
  return std::ranges::all_of(parts_, [&](std::span<std::byte> part) { return holds(offset_of(part), part); });
}

bool Mirror::has_intact_margins() const {
  return (lead_ == 0 || holds(0, std::vector(lead_, poison_))) &&
         holds(buffer_.bytes() - margin_bytes, std::vector(margin_bytes, poison_));
}

bool Mirror::holds(int64_t offset, std::span<const std::byte> expected) const {
  std::vector<std::byte> found(expected.size());
  buffer_.read(found, stream_, offset);
  return std::ranges::equal(found, expected);
}

}  // namespace kiln::bench
