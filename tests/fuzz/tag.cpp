// The input is a layout's tag, for both the library's parser and kiln-bench's, which takes more forms.

#include <optional>
#include <set>

#include "data/indexing.hpp"
#include "input/tensors.hpp"
#include "kiln/error.hpp"
#include "targets.hpp"
#include "text.hpp"

namespace kiln::bench::fuzz {
namespace {

template <class Make>
auto unless_refused(Make make) -> std::optional<decltype(make())> {
  try {
    return make();
  } catch (const UsageError&) {
    return std::nullopt;
  } catch (const Error& error) {
    require(error.kind() == Error::Kind::invalid_argument, "a bad tag is an invalid argument", error.what());
    return std::nullopt;
  }
}

void require_sound(const Layout& layout) {
  const std::string tag = to_string(layout);
  require(Layout::tag(tag) == layout, "a layout prints as its own tag", tag);

  Tensor tensor{u8, Dims(layout.order().size(), 1), layout};
  tensor.dims[layout.order()[0]] = 2;
  tensor.dims[layout.blocks().empty() ? layout.order().back() : layout.blocks().back().axis] = 5;
  const std::optional<int64_t> bytes = unless_refused([&] { return tensor.bytes(); });
  if (!bytes) return;
  const IndexMap map(tensor);
  std::set<int64_t> offsets;
  for (int64_t position = 0; position < map.count(); ++position) {
    const int64_t offset = tensor.offset(coordinates_of(tensor.dims, position));
    require(offset >= 0 && offset < *bytes && offsets.insert(offset).second, "each element has its own place", tag);
    require(offset == map.offset_of(position), "the library and the oracle agree on that place", tag);
  }
}

}  // namespace

int kiln_fuzz_tag(const uint8_t* data, size_t size) {
  const std::string_view tag(reinterpret_cast<const char*>(data), size);
  const std::optional<Layout> librarys = unless_refused([&] { return Layout::tag(tag); });
  if (librarys) require_sound(*librarys);
  if (!unless_refused([&] { return parse_tag(tag); }) || is_one_of(tag, "any undef")) return 0;

  bool has_a_rank = false;
  for (int rank = 1; rank <= max_rank; ++rank) {
    const std::optional<Layout> layout = unless_refused([&] { return layout_of(tag, rank); });
    if (!layout) continue;
    has_a_rank = true;
    require(std::ssize(layout->order()) == rank, "a layout has the rank that was asked for", tag);
    require(!librarys || layout == librarys, "both parsers give one layout", tag);
    require(layout_of(to_string(*layout), rank) == layout, "kiln-bench reads the library's spelling", tag);
    require_sound(*layout);
  }
  require(has_a_rank, "a tag that is accepted has a layout at some rank", tag);
  return 0;
}

}  // namespace kiln::bench::fuzz
