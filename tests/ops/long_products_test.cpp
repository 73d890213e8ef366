// Products whose sums need 64 bits.
#include <cstring>

#include "ops/products.hpp"

namespace kiln {
namespace {

class LongProducts : public ProductTest {
 protected:
  /// Expects every implementation's sums, plus a bias, to be those of plain loops over `Result`.
  template <class Result, class Element>
  void expect_exact(DataType operands, DataType result, const std::function<Element(Random&)>& draw) {
    Random random(1);
    const auto values = [&](int64_t count) {
      std::vector<Element> all(count);
      for (Element& value : all) value = draw(random);
      return all;
    };
    for (const auto& [m, k, n, tag] :
         {std::tuple(35, 19, 41, "ab"), {2, 150, 37, "ba"}, {70, 300, 50, "ba"}, {1, 4100, 3, "ab"}}) {
      const Matmul matmul{.src = {operands, {m, k}},
                          .weights = {operands, {k, n}, Layout::tag(tag)},
                          .bias = {{operands, {1, n}}},
                          .dst = {result, {m, n}}};
      const std::vector<Element> src = values(m * k);
      const std::vector<Element> weights = values(k * n);
      const std::vector<Element> bias = values(n);
      std::vector<Result> expected(m * n);
      for (int64_t at = 0; at < m * n; ++at) {
        expected[at] = bias[at % n];
        for (int64_t depth = 0; depth < k; ++depth)
          expected[at] += Result{src[at / n * k + depth]} * weights[matmul.weights.offset(std::array{depth, at % n})];
      }
      const auto buffer = [&](const auto& all) { return put_bytes(std::as_bytes(std::span(all))); };
      for (const Candidate& candidate : implementations(matmul, GetParam())) {
        if (!candidate.applies()) continue;
        std::vector<Result> found(m * n);
        const Arguments arguments{
            .src = buffer(src), .weights = buffer(weights), .bias = buffer(bias), .dst = buffer(found)};
        run(candidate.compile(), arguments);
        std::memcpy(found.data(), get_bytes(arguments.dst).data(), found.size() * sizeof(Result));
        EXPECT_TRUE(found == expected) << candidate.name() << " of " << to_string(Dims{m, k, n});
        if (!runs_every_case()) return;
      }
    }
  }
};
KILN_TEST_PRODUCTS(LongProducts);

TEST_P(LongProducts, SumsOfF64KeepWhatF32WouldLose) {
  // Each product has 36 bits, and each sum fewer than 53.
  expect_exact<double, double>(f64, f64, [](Random& random) { return random.between(-(1 << 18), 1 << 18) / 64.0; });
}

TEST_P(LongProducts, SumsOfS64AreExactPastTheRangeOfF64) {
  expect_exact<int64_t, int64_t>(s64, s64, [](Random& random) { return random.between(-(1 << 25), 1 << 26); });
}

TEST_P(LongProducts, SumsOfU32WrapAt64Bits) {
  expect_exact<uint64_t, uint32_t>(u32, u64, [](Random& random) { return static_cast<uint32_t>(random.bits()); });
}

}  // namespace
}  // namespace kiln
