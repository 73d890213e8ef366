#include "ops/attention_cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "kiln/buffer.hpp"
#include "support/formats.hpp"
#include "support/guarded_pages.hpp"
#include "support/tensors.hpp"

namespace kiln {
namespace {

using Causal = Attention::Causal;

Layout random_layout(const Dims& dims, Random& random) {
  if (random.one_in(2)) return random.one_in(3) ? Layout::tag("acbd") : Layout();
  if (!random.one_in(4))
    return Layout::tag(
        random.pick({"abdc", "abdc", "abdc", "dcba", "cadb", "aBcd4b", "abCd16c", "abcD8d", "AbCd2a4c"}));
  Dims strides(4);
  int64_t stride = random.pick({1, 1, 2});
  for (const int axis : {3, 1, 2, 0}) {
    strides[axis] = stride;
    stride = stride * std::max<int64_t>(dims[axis], 1) + random.pick({0, 1, 8});
  }
  return Layout::strided(strides);
}

Dims broadcast(Dims dims, Random& random) {
  for (int64_t& dim : dims) dim = random.one_in(3) ? 1 : dim;
  return dims;
}

/// The relative error of a weight that is rounded to the source's type. Narrower ones may go through bf16.
double weight_rounding(DataType query) { return size_in_bits(query) >= 32 ? 0 : query == f16 ? 0x1p-11 : 0x1p-8; }

}  // namespace

Attention random_attention(Random& random) {
  const int64_t batch = random.pick({1, 1, 2, 3});
  const int64_t key_heads = random.pick({1, 1, 2});
  const int64_t heads = key_heads * random.pick({1, 1, 2, 4, 7});
  const int64_t depth = random.pick({1, 3, 8, 16, 20, 32, 64, 64, 75, 128, 256});
  const int64_t width = random.one_in(2) ? depth : random.pick({1, 2, 7, 16, 40, 64, 130, 256});
  int64_t queries = random.pick({1, 1, 1, 2, 5, 16, 23, 48, 70, 150});
  int64_t keys = random.pick({1, 3, 16, 33, 64, 100, 129, 256, 300, 700});
  while (batch * heads * queries * keys * (depth + width + 16) > 3'000'000)
    (queries > 40 || keys < 40 ? queries : keys) /= 2;

  const DataType usual = random.pick({f32, f32, f32, bf16, bf16, bf16, bf16, f16, f16, f64});
  const bool is_mixed = random.one_in(3);
  const auto tensor = [&](const Dims& dims) {
    const DataType type =
        is_mixed && random.one_in(2) ? random.pick({f32, bf16, f16, f8_e4m3, f8_e5m2, s8, u8, s4}) : usual;
    return Tensor{type, dims, random_layout(dims, random)};
  };

  Attention a;
  Dims cache{random.one_in(8) ? 1 : batch, key_heads, keys, depth};
  if (random.one_in(3)) {
    cache[2] = random.pick({1, 3, 16, 16, 32, 50, 128});
    const int64_t pages = (keys + cache[2] - 1) / cache[2];
    keys = pages * cache[2];
    cache[0] = batch * pages + 1;
    a.block_table = Tensor{s32, {batch, pages}, Layout::tag(random.pick({"ab", "ab", "ba"}))};
  }
  a.has_key_lengths = a.block_table ? !random.one_in(4) : random.one_in(3);
  a.query = tensor({batch, heads, queries, depth});
  a.key = tensor(cache);
  cache[3] = width;
  a.value = tensor(cache);
  a.dst = tensor({batch, heads, queries, width});
  if (random.one_in(4)) a.scale = random.pick({1.0F, 0.05F, -0.2F, 0.0F});
  a.causal = random.pick({Causal::none, Causal::top_left, Causal::bottom_right});
  if (a.causal != Causal::none && random.one_in(3)) a.window = random.pick({1, 10, 40, 130});
  if (random.one_in(3)) {
    const Dims dims = broadcast({batch, heads, queries, keys}, random);
    a.mask = Tensor{random.pick({f32, usual, boolean}), dims, random_layout(dims, random)};
  }
  if (random.one_in(8)) a.post_ops.push_back(add({f32, broadcast(a.dst.dims, random)}));
  if (random.one_in(8)) a.post_ops.push_back(relu());
  if (random.one_in(12)) a.post_ops.emplace_back(Accumulate{});
  return a;
}

AttentionCase::Filled::Filled(const Tensor& tensor, const std::function<double(const Dims&)>& draw)
    : dims(tensor.dims), bytes(tensor.bytes(), std::byte{0xff}) {
  for_each_index(dims, [&](const Dims& index) {
    const long double number = converted(tensor.type, draw(index));
    numbers.push_back(static_cast<double>(number));
    set_code(tensor.type, bytes, tensor.offset(index), code_of(tensor.type, number));
  });
}

double AttentionCase::Filled::at(const Dims& index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) offset = offset * dims[axis] + (dims[axis] > 1 ? index[axis] : 0);
  return numbers[offset];
}

AttentionCase::AttentionCase(Attention attention, uint64_t seed, std::vector<int32_t> lengths)
    : attention_(std::move(attention)), seed_(seed), lengths_(std::move(lengths)) {
  Random random(seed);
  const Attention& a = attention_;
  const auto noise = [&](const Dims&) { return random.uniform(-2, 2); };
  const auto most = static_cast<int>(most_keys());
  while (a.has_key_lengths && std::ssize(lengths_) < a.query.dims[0])
    lengths_.push_back(random.one_in(3) ? random.pick({0, 1, most, most + 5, -3}) : random.between(0, most));
  query_ = {a.query, noise};
  old_dst_ = {a.dst, noise};
  fill_cache(random);
  if (a.mask) fill_mask(random);
  for (const PostOp& post_op : a.post_ops) {
    if (const auto* binary = std::get_if<Binary>(&post_op)) operands_.emplace_back(binary->operand, noise);
  }
  for_each_index({a.dst.dims[0], a.dst.dims[1], a.dst.dims[2]},
                 [&](const Dims& row) { add_row(row[0], row[1], row[2]); });
}

int64_t AttentionCase::most_keys() const {
  return attention_.key.dims[2] * (attention_.block_table ? attention_.block_table->dims[1] : 1);
}

int64_t AttentionCase::length_of(int64_t batch) const {
  return attention_.has_key_lengths ? std::clamp<int64_t>(lengths_[batch], 0, most_keys()) : most_keys();
}

std::pair<int64_t, int64_t> AttentionCase::place_of(int64_t batch, int64_t key) const {
  const Dims& cache = attention_.key.dims;
  if (!attention_.block_table) return {cache[0] > 1 ? batch : 0, key};
  return {static_cast<int64_t>(table_.at({batch, key / cache[2]})), key % cache[2]};
}

void AttentionCase::fill_cache(Random& random) {
  const Attention& a = attention_;
  const int64_t page = a.key.dims[2];
  if (a.block_table) {
    std::vector<double> pages(a.key.dims[0]);
    std::iota(pages.begin(), pages.end(), 0);
    for (int last = static_cast<int>(pages.size()) - 1; last > 0; --last)
      std::swap(pages[last], pages[random.between(0, last)]);
    size_t taken = 0;
    table_ = {*a.block_table, [&](const Dims& at) {
                return at[1] * page < length_of(at[0]) ? pages[taken++ % pages.size()] : random.pick({-1.0, 1e9});
              }};
  }
  std::vector<bool> is_used(a.key.dims[0] * page);
  for (int64_t batch = 0; batch < a.query.dims[0]; ++batch) {
    for (int64_t key = 0; key < length_of(batch); ++key) {
      const auto [number, place] = place_of(batch, key);
      is_used[number * page + place] = true;
    }
  }
  // Some keys are far larger than those before them, so that the running maximum jumps.
  key_ = {a.key, [&](const Dims& at) {
            return is_used[at[0] * page + at[2]] ? random.uniform(-2, 2) * (at[2] % 67 == 66 ? 5 : 1) : NAN;
          }};
  value_ = {a.value, [&](const Dims& at) { return is_used[at[0] * page + at[2]] ? random.uniform(-3, 5) : NAN; }};
}

void AttentionCase::fill_mask(Random& random) {
  const bool is_added = attention_.mask->type != boolean;
  const int64_t hidden_keys = random.one_in(3) ? attention_.mask->dims[3] * 2 / 3 : 0;
  mask_ = {*attention_.mask, [&](const Dims& at) {
             const bool hides = at[2] % 5 == 3 || at[3] < hidden_keys || random.one_in(6);
             return is_added ? (hides ? -HUGE_VAL : random.uniform(-3, 3)) : hides ? 0 : 1;
           }};
}

void AttentionCase::add_row(int64_t batch, int64_t head, int64_t query) {
  const Attention& a = attention_;
  const auto [heads, queries, depth] = std::tuple(a.query.dims[1], a.query.dims[2], a.query.dims[3]);
  const int64_t width = a.value.dims[3];
  const int64_t length = length_of(batch);
  const int64_t place = a.causal == Causal::bottom_right ? query + length - queries : query;
  const double scale = a.scale ? *a.scale : 1 / std::sqrt(static_cast<double>(depth));
  const bool is_wide = a.query.type == f64 || a.key.type == f64 || a.value.type == f64 || a.dst.type == f64;
  const double unit = is_wide ? 0x1p-53 : 0x1p-24;

  std::vector<std::pair<double, const double*>> seen;
  double top = -HUGE_VAL;
  double largest = 0;  // Of the scores, were all their terms positive.
  for (int64_t key = 0; key < length; ++key) {
    if (a.causal != Causal::none && (key > place || (a.window > 0 && place - key >= a.window))) continue;
    const double mask = a.mask ? mask_.at({batch, head, query, key}) : 0;
    if (a.mask && mask == (a.mask->type == boolean ? 0 : -HUGE_VAL)) continue;
    const auto [page, within] = place_of(batch, key);
    const int64_t token = (page * a.key.dims[1] + head / (heads / a.key.dims[1])) * a.key.dims[2] + within;
    const double* const left = &query_.numbers[((batch * heads + head) * queries + query) * depth];
    const double* const right = &key_.numbers[token * depth];
    double score = a.mask && a.mask->type != boolean ? mask : 0;
    double magnitude = std::abs(score);
    for (int64_t at = 0; at < depth; ++at) {
      const double term = scale * left[at] * right[at];
      score += term;
      magnitude += term < 0 ? -term : term;
    }
    seen.emplace_back(score, value_.numbers.data() + token * width);
    top = std::max(top, score);
    largest = std::max(largest, magnitude);
  }

  std::vector<double> sums(width);
  std::vector<double> magnitudes(width);
  double total = 0;
  for (const auto& [score, values] : seen) total += std::exp(score - top);
  for (const auto& [score, values] : seen) {
    const double weight = std::exp(score - top) / total;
    double* const sum = sums.data();
    double* const magnitude = magnitudes.data();
    for (int64_t at = 0; at < width; ++at) {
      sum[at] += weight * values[at];
      magnitude[at] += weight * (values[at] < 0 ? -values[at] : values[at]);
    }
  }
  // A score's absolute error is its weight's relative one, and that comes into the sums and into their total.
  const auto count = static_cast<double>(seen.size());
  const double relative = 2 * (unit * (static_cast<double>(depth + 8) * largest + count + 16) +
                               (is_wide ? 0 : weight_rounding(a.query.type)));
  const double underflow = a.query.type == f16 ? 0x1p-22 * count : 0x1p-100;
  for (int64_t at = 0; at < width; ++at) {
    double result = sums[at];
    double error = relative * magnitudes[at] + underflow * (seen.empty() ? 0 : 1);
    auto operand = operands_.begin();
    for (const PostOp& post_op : a.post_ops) {
      const Filled& added = std::holds_alternative<Binary>(post_op) ? *operand++ : old_dst_;
      error += 0x1p-23 * std::abs(result);
      result = std::holds_alternative<Eltwise>(post_op) ? std::max(result, 0.0)
                                                        : result + added.at({batch, head, query, at});
      error += 0x1p-23 * std::abs(result);
    }
    expected_.push_back(result);
    errors_.push_back(error);
  }
}

AttentionCase::Bytes AttentionCase::run(const Plan& plan, const Device& device) const {
  const Stream stream(device);
  const bool is_cpu = device.kind() == Device::Kind::cpu;
  std::deque<GuardedPages> pages;
  std::vector<Buffer> buffers;
  const auto place = [&](std::span<const std::byte> bytes) -> void* {
    if (bytes.empty()) return nullptr;
    if (!is_cpu) {
      buffers.emplace_back(device, std::ssize(bytes)).write(bytes, stream);
      return buffers.back().handle();
    }
    const std::span<std::byte> all = pages.emplace_back(bytes.size()).bytes();
    const std::span<std::byte> own = seed_ % 4 == 0 ? all.first(bytes.size()) : all.last(bytes.size());
    std::ranges::copy(bytes, own.begin());
    return own.data();
  };
  std::vector<const void*> operands;
  operands.reserve(operands_.size());
  for (const Filled& operand : operands_) operands.push_back(place(operand.bytes));
  Arguments call{.query = place(query_.bytes),
                 .key = place(key_.bytes),
                 .value = place(value_.bytes),
                 .mask = place(mask_.bytes),
                 .key_lengths = place(std::as_bytes(std::span(lengths_))),
                 .block_table = place(table_.bytes),
                 .post_op_inputs = operands,
                 .scratch = place(Bytes(plan.scratch_bytes(), std::byte{0xff})),
                 .stream = stream.handle()};
  Bytes dst = old_dst_.bytes;
  call.dst = place(dst);
  plan.run(call);
  if (dst.empty()) return dst;
  if (is_cpu) std::copy_n(static_cast<const std::byte*>(call.dst), dst.size(), dst.begin());
  if (!is_cpu) buffers.back().read(dst, stream);
  return dst;
}

testing::AssertionResult AttentionCase::is_right(const Bytes& dst) const {
  const Tensor& tensor = attention_.dst;
  std::string fault;
  int64_t wrong = 0;
  size_t next = 0;
  Bytes rest = dst;
  Bytes expected_rest = tensor.layout.blocks().empty() ? old_dst_.bytes : Bytes(dst.size());
  for_each_index(tensor.dims, [&](const Dims& index) {
    const int64_t offset = tensor.offset(index);
    const long double found = value_of(tensor.type, code_at(tensor.type, dst, offset));
    const auto [expected, error] = std::pair(expected_[next], errors_[next]);
    ++next;
    for (Bytes* bytes : {&rest, &expected_rest}) set_code(tensor.type, *bytes, offset, 0);
    if (found >= converted(tensor.type, expected - error) && found <= converted(tensor.type, expected + error)) return;
    if (wrong++ == 0) fault = fmt::format("at {}, {} is not {} within {}", to_string(index), found, expected, error);
  });
  if (wrong > 0) return testing::AssertionFailure() << wrong << " are wrong; " << fault << description();
  if (rest != expected_rest) return testing::AssertionFailure() << "padding or a gap is wrong" << description();
  return testing::AssertionSuccess();
}

std::string AttentionCase::description() const {
  const Attention& a = attention_;
  std::string text = fmt::format("\nseed {}: causal {}, window {}, scale {}, lengths [{}], {} post-ops", seed_,
                                 static_cast<int>(a.causal), a.window, a.scale.value_or(NAN), fmt::join(lengths_, " "),
                                 a.post_ops.size());
  const auto add = [&](std::string_view name, const std::optional<Tensor>& tensor) {
    if (tensor)
      text +=
          fmt::format("; {} {} {} {}", name, name_of(tensor->type), to_string(tensor->dims), to_string(tensor->layout));
  };
  add("query", a.query);
  add("key", a.key);
  add("value", a.value);
  add("dst", a.dst);
  add("mask", a.mask);
  add("block_table", a.block_table);
  return text;
}

}  // namespace kiln
