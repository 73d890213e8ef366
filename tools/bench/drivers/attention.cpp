// --sdpa. Its descriptor, tags and strides have the keys transposed, and Kiln's description does not.

#include "oracle/attention.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr int64_t most_pages = 1 << 26;

bool is_bit_mask(std::string_view text) { return text.find_first_of("0123456789") == 0; }

std::string parse_mask(std::string_view text) {
  if (is_bit_mask(text)) return std::to_string(parse_integer(text, 0, 15));
  return parse_word(text, "none buffer buffer_1d buffer_2d causal_top_left causal_bottom_right");
}
std::string parse_causal(std::string_view text) { return parse_word(text, "none top_left bottom_right"); }
std::string parse_length(std::string_view text) { return std::to_string(parse_integer(text, INT32_MIN, INT32_MAX)); }

std::string parse_scale(std::string_view text) {
  return text.find_first_of("0123456789") != std::string_view::npos ? parse_number(text)
                                                                    : parse_word(text, "library mul div");
}

std::string parse_lengths(std::string_view text) { return text == "none" ? "none" : parse_each<parse_length>(text); }

std::string_view why_invalid_attention(const Case& bench_case, std::string_view /*engine*/) {
  const std::vector<Dims>& dims = bench_case.descriptor().tensors;
  const size_t rank = dims[0].size();
  if (rank < 4) return "a rank below 4";
  if (dims[0][rank - 1] != dims[1][rank - 2]) return "Q and K differ in their head size";
  return dims[1][rank - 1] != dims[2][rank - 2] ? "K and V differ in their number of keys" : "";
}

/// The same memory, with the last two of four axes exchanged.
Tensor transposed(Tensor tensor) {
  std::swap(tensor.dims[2], tensor.dims[3]);
  if (tensor.layout.is_any()) return tensor;
  if (Dims strides = tensor.layout.strides(); !strides.empty()) {
    std::swap(strides[2], strides[3]);
    tensor.layout = Layout::strided(strides);
    return tensor;
  }
  const auto exchanged = [](int axis) { return axis < 2 ? axis : 5 - axis; };
  std::vector<int> order = tensor.layout.order();
  std::vector<Layout::Block> blocks = tensor.layout.blocks();
  std::ranges::transform(order, order.begin(), exchanged);
  for (Layout::Block& block : blocks) block.axis = exchanged(block.axis);
  tensor.layout = Layout::blocked(order, blocks);
  return tensor;
}

/// Where the sequences' keys are kept, and how many there are. Without pages, a sequence's keys count as its one page.
struct Cache {
  explicit Cache(const Case& bench_case);

  int64_t length_of(int64_t batch) const { return std::clamp<int64_t>(lengths[batch % lengths.size()], 0, capacity()); }
  int64_t capacity() const { return pages_each * page_size; }

  /// The place in its sequence of a page's token, and that sequence's length. A page that none uses has the length 0.
  std::pair<int64_t, int64_t> locate(int64_t page, int64_t token) const {
    const int64_t entry = is_paged ? entries[page] : page;
    if (is_paged && entry >= sequences * pages_each) return {0, 0};
    return {entry % pages_each * page_size + token, sequences == 1 ? longest : length_of(entry / pages_each)};
  }

  /// One serves every batch.
  int64_t sequences;
  int64_t page_size;
  int64_t pages_each = 1;
  bool is_paged;
  bool has_lengths;
  /// They repeat along the batch.
  std::vector<int64_t> lengths;
  int64_t longest = 0;
  /// The page of each entry of the block table, and the reverse. There is one page to spare.
  std::vector<int64_t> pages, entries;
};

Cache::Cache(const Case& bench_case)
    : sequences(bench_case.descriptor().tensors[1][0]),
      page_size(parse_integer(bench_case["page-size"])),
      is_paged(page_size > 0),
      has_lengths(!bench_case.is_default("key-lengths")) {
  const int64_t batch = bench_case.descriptor().tensors[0][0];
  const int64_t keys = bench_case.descriptor().tensors[1][3];
  for (const std::string& length : split(bench_case["key-lengths"], ':'))
    lengths.push_back(has_lengths ? parse_integer(length, INT32_MIN) : keys);
  if (is_paged) {
    pages_each = keys == 0 ? 0 : (keys - 1) / page_size + 1;
    has_lengths |= keys % page_size != 0;
    if ((sequences != batch && sequences != 1) || (sequences > 0 && pages_each > most_pages / sequences)) {
      throw Error(
          Error::Kind::invalid_argument,
          fmt::format("K has {} sequences of {} pages; it needs Q's {} sequences or 1, and at most {} pages in all",
                      sequences, pages_each, batch, most_pages));
    }
    pages.resize(sequences * pages_each + 1);
    std::iota(pages.begin(), pages.end(), 0);
    Random random(pages.size());
    for (size_t i = pages.size(); i > 1; --i) std::swap(pages[i - 1], pages[random.below(static_cast<double>(i))]);
    entries.resize(pages.size());
    for (int64_t entry = 0; entry < std::ssize(pages); ++entry) entries[pages[entry]] = entry;
  } else {
    page_size = keys;
  }
  for (int64_t i = 0; i < std::min(batch, std::ssize(lengths)); ++i) longest = std::max(longest, length_of(i));
}

/// Makes up the operands. The scores have a deviation of about 2, so a few keys carry each query, and a wrong one shows
/// even where the weights are rounded to 8 bits. One query among many keys would still miss most of them, so the first
/// element of the queries and keys adds weight to the keys at the edges of what the last query sees.
class Data {
 public:
  Data(const Attention& attention, std::shared_ptr<const Cache> cache, Purpose purpose)
      : attention_(attention), cache_(std::move(cache)), purpose_(purpose) {}

  double query(int64_t position, Random& random) const {
    const int64_t size = attention_.query.dims[3];
    if (purpose_ == Purpose::timing) return random.real(-amplitude, amplitude);
    // A mask tensor's -infinity leaves it open whether a NaN is hidden.
    if (is_check() && !attention_.mask && position / size % 64 == 37 && position % size == size / 2) return NAN;
    return position % size == 0 && size > 1 ? lift() : random.real(-amplitude, amplitude);
  }

  double key(int64_t position, Random& random) const {
    const Dims& dims = attention_.key.dims;
    const auto [index, length] = locate(dims, position);
    if (is_check() && index >= length) return poison(attention_.key.type);
    if (purpose_ == Purpose::timing || dims[3] == 1) return random.real(-amplitude, amplitude);
    const auto [begin, end] = keys_seen(attention_, attention_.query.dims[2] - 1, length);
    const bool is_at_edge = index == begin - 1 || index == begin || index == end - 1 || index == end;
    if (position % dims[3] != 0) return random.real(-amplitude, amplitude) * (is_at_edge ? 0.25 : 1);
    const double score = is_at_edge ? std::log(static_cast<double>(end - begin + 1)) : 0;
    return score * std::sqrt(static_cast<double>(dims[3])) / lift();
  }

  double value(int64_t position, Random& random) const {
    const auto [index, length] = locate(attention_.value.dims, position);
    if (is_check() && index >= length) return poison(attention_.value.type);
    const bool is_whole = is_integer(attention_.value.type) || is_integer(attention_.dst.type);
    return random.real(-1, 1) * std::min({is_whole ? 100.0 : 4.0, format_of(attention_.value.type).highest,
                                          format_of(attention_.dst.type).highest});
  }

  /// Some rows are hidden wholly, and some for their first half.
  double mask(const Tensor& tensor, int64_t position, Random& random) const {
    const int64_t keys = tensor.dims[3];
    const int64_t row = position / keys;
    const int64_t key = position % keys;
    const bool is_hidden = random.chance(0.125) || row % 16 == 5 || (row % 4 == 2 && key < keys / 2);
    if (tensor.type == boolean) return is_hidden ? 0 : 1;
    const int64_t length =
        tensor.dims[0] == 1 ? cache_->longest : cache_->length_of(row / tensor.dims[2] / tensor.dims[1]);
    if (is_check() && key >= length) return poison(tensor.type);
    return is_hidden && is_check() ? (is_integer(tensor.type) ? -100 : -HUGE_VAL) : random.real(-2, 2);
  }

  /// In a check, the entries past a sequence's end are outside the cache.
  double page(int64_t position, Random& random) const {
    const int64_t batch = position / cache_->pages_each;
    const int64_t place = position % cache_->pages_each;
    if (is_check() && place * cache_->page_size >= cache_->length_of(batch)) return random.sign() * INT32_MAX;
    return static_cast<double>(cache_->pages[batch % cache_->sequences * cache_->pages_each + place]);
  }

 private:
  static constexpr double amplitude = 2.5;

  static double poison(DataType type) { return format_of(type).has_nan() ? NAN : format_of(type).highest; }

  bool is_check() const { return purpose_ == Purpose::check; }
  double lift() const { return attention_.scale.value_or(1) < 0 ? -4 : 4; }

  std::pair<int64_t, int64_t> locate(const Dims& dims, int64_t position) const {
    const int64_t token = position / dims[3];
    return cache_->locate(token / dims[2] / dims[1], token % dims[2]);
  }

  Attention attention_;
  std::shared_ptr<const Cache> cache_;
  Purpose purpose_;
};

Attention attention_of(const Case& bench_case, const Cache& cache) {
  std::vector<Dims> dims = bench_case.descriptor().tensors;
  dims.push_back({dims[0][0], dims[0][1], dims[0][2], dims[2][3]});
  if (cache.is_paged) {
    dims[1][0] = dims[2][0] = std::ssize(cache.pages);
    dims[1][3] = dims[2][2] = cache.page_size;
  }
  const auto tensor = [&](size_t which, std::string_view tag) {
    return make_tensor(bench_case.field("dt", which), dims[which], bench_case[tag], bench_case.field("strides", which));
  };
  Attention attention{.query = tensor(0, "qtag"),
                      .key = transposed(tensor(1, "ktag")),
                      .value = tensor(2, "vtag"),
                      .dst = tensor(3, "dtag"),
                      .window = parse_integer(bench_case["window"]),
                      .has_key_lengths = cache.has_lengths};
  if (cache.is_paged) attention.block_table = Tensor{s32, {dims[0][0], cache.pages_each}};

  if (const std::string& scale = bench_case["scale"]; scale != "library") {
    attention.scale = is_one_of(scale, "mul div") ? static_cast<float>(1 / std::sqrt(static_cast<double>(dims[0][3])))
                                                  : parse_real(scale);
  }
  const std::string& mask = bench_case["mask"];
  attention.causal = enumerator<Attention::Causal>(
      mask.starts_with("causal_") ? without_prefix(mask, "causal_") : bench_case["causal"],
      "none top_left bottom_right");
  if (mask.starts_with("buffer") || is_bit_mask(mask)) {
    const uint32_t axes = is_bit_mask(mask)     ? parse_integer(mask)
                          : mask == "buffer"    ? 0b1111
                          : mask == "buffer_2d" ? 0b1100
                                                : 0b1000;
    attention.mask =
        make_tensor(bench_case["mdt"], masked_dims({dims[0][0], dims[0][1], dims[0][2], cache.capacity()}, axes),
                    bench_case["mtag"]);
  }
  return attention;
}

/// Only the keys that a query sees count.
double count_operations(const Attention& attention, const Cache& cache) {
  const Dims& dims = attention.query.dims;
  const auto distinct = std::ssize(cache.lengths);
  double pairs = 0;
  for (int64_t first = 0; first < std::min(distinct, dims[0]); ++first) {
    const int64_t batches = (dims[0] - 1 - first) / distinct + 1;
    // More queries than this are refused.
    for (int64_t query = 0; query < dims[2] && dims[2] <= 1 << 30; ++query) {
      const auto [begin, end] = keys_seen(attention, query, cache.length_of(first));
      pairs += static_cast<double>(batches) * static_cast<double>(end - begin);
    }
  }
  return 2 * pairs * static_cast<double>(dims[1]) *
         (static_cast<double>(dims[3]) + static_cast<double>(attention.value.dims[3]));
}

Problem describe_attention(const Case& bench_case, Purpose purpose) {
  require_direction(bench_case, "BWD_D BWD_DW");
  require_defaults(bench_case, "attr-scales");
  if (bench_case.descriptor().tensors[0].size() > 4)
    throw Error(Error::Kind::unimplemented, "Kiln's attention has four dimensions");
  const auto cache = std::make_shared<const Cache>(bench_case);
  Attention attention = attention_of(bench_case, *cache);
  const Data data(attention, cache, finite_if_backward(bench_case, purpose));

  Problem problem;
  attention.post_ops = add_ends(problem, bench_case, purpose,
                                {Slot::query, attention.query, std::bind_front(&Data::query, data)}, attention.dst)
                           .post_ops;
  std::vector<Operand>& operands = problem.operands;
  operands.push_back({Slot::key, attention.key, std::bind_front(&Data::key, data)});
  operands.push_back({Slot::value, attention.value, std::bind_front(&Data::value, data)});
  if (attention.mask)
    operands.push_back(
        {Slot::mask, *attention.mask, std::bind_front(&Data::mask, Data(attention, cache, purpose), *attention.mask)});
  if (attention.block_table)
    operands.push_back({Slot::block_table, *attention.block_table, std::bind_front(&Data::page, data)});
  if (attention.has_key_lengths) {
    const auto length = [cache](int64_t batch, Random&) {
      return static_cast<double>(cache->lengths[batch % cache->lengths.size()]);
    };
    operands.push_back({Slot::key_lengths, {s32, {attention.query.dims[0]}}, length});
  }
  problem.operations = count_operations(attention, *cache);
  problem.description = attention;
  if (!is_backward(bench_case)) return problem;
  turn_backward<Attention>(problem, purpose, {Slot::query, Slot::key, Slot::value, Slot::mask},
                           {Slot::query, Slot::key, Slot::value});
  problem.operations *= 2.5;  // The scores again, and four products for the forward pass's two.
  return problem;
}

}  // namespace

Driver attention_driver() {
  return {.name = "sdpa",
          .form = "Q:K:V",
          .options = with_common_options(
              {direction_option("FWD_I"),
               {"dt", "f32:f32:f32:f32", parse_types<4>},
               {"qtag", "abx", parse_tag},
               {"ktag", "abx", parse_tag},
               {"vtag", "abx", parse_tag},
               {"dtag", "abx", parse_tag},
               {.name = "strides",
                .default_value = ":::",
                .parse = parse_stride_lists<4>,
                .replaces = "qtag:ktag:vtag:dtag"},
               {"mdt", "f32", parse_type_name},
               {"mask", "none", parse_mask},
               {"scale", "library", parse_scale}},
              {{"mtag", "abx", parse_tag},
               {"causal", "none", parse_causal},
               {"window", "0", parse_count},
               {"key-lengths", "none", parse_lengths},
               {"page-size", "0",
                [](std::string_view text) { return std::to_string(parse_integer(text, 0, INT32_MAX)); }}}),
          .csv_columns = "%dir%,%dt%,%dtag%",
          .why_invalid = why_invalid_attention,
          .describe = describe_attention,
          .oracle = attention_results};
}

}  // namespace kiln::bench
