// Control flow that the data decides. Rows of any length are stored end to end, as in a CSR matrix. For each, Newton's
// method finds the threshold of sparsemax: the t for which the sum of max(score - t, 0) is 1.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>

#include "harness.hpp"

namespace {

using namespace kiln;
using namespace kiln::tile;

void sparsemax_threshold() {
  const TensorView starts = input("starts", {s32, {run_time}});  // One more than there are rows.
  const TensorView scores = input("scores", {f32, {run_time}});
  const TensorView thresholds = output("thresholds", {f32, {run_time}});
  const Index row = group_id();
  const Index begin = named("begin", to_index(starts.load({row})));
  const Index end = named("end", to_index(starts.load({row + 1})));
  const TensorView own_scores = scores.with_extent(0, end).with_fill(-HUGE_VAL);
  const Shape chunk{1, lanes()};

  // The sum is convex and falls as t rises. Here it is at least 1, so no step overshoots.
  Var t("t", scores.load({begin}) - 1);
  const auto newton_step = [&] {
    Var total("total", full(chunk, 0));
    Var above("above", full(chunk, 0));
    IndexVar at("at", begin);
    for_([&] { return at < end; }, [&] { at += chunk.columns; },
         [&] {
           const Tile excess = named("excess", own_scores.load({at}, chunk) - t);
           total += max(excess, 0);
           above += select(excess > 0, 1, 0);
         });
    return (sum(total, Along::columns) - 1) / sum(above, Along::columns);
  };

  if_(begin == end, [&] {
    comment("An empty row has no threshold.");
    return_();
  });
  else_if(end - begin > 1, [&] {
    comment("A lone score needs no search; these do.");
    Var is_moving("is_moving", full({}, 1, Type::mask));
    while_([&] { return is_moving.get(); },
           [&] {
             const Tile next = named("next", t + newton_step());
             is_moving = next > t;
             t = max(t, next);
           });
  });
  thresholds.store({row}, t);
}

/// The threshold that the k highest scores would have alone is largest for the right k.
double reference(std::vector<float> scores) {
  std::ranges::sort(scores, std::greater());
  double total = 0;
  double threshold = -HUGE_VAL;
  for (int k = 1; k <= std::ssize(scores); ++k) {
    total += scores[k - 1];
    threshold = std::max(threshold, (total - 1) / k);
  }
  return threshold;
}

bool check(const Kernel& kernel, const Stream& stream) {
  constexpr float untouched = 99;
  std::vector<int32_t> start_values{0};
  std::vector<float> score_values;
  std::vector<double> expected;
  for (const int length : {5, 0, 1, 32, 2, 1000, 0, 77}) {
    const std::vector<float> row = harness::random_floats(length, length);
    score_values.insert(score_values.end(), row.begin(), row.end());
    start_values.push_back(start_values.back() + length);
    expected.push_back(row.empty() ? untouched : reference(row));
  }
  const int64_t rows = std::ssize(expected);
  const Buffer starts = harness::upload(start_values, stream);
  const Buffer scores = harness::upload(score_values, stream);
  const Buffer thresholds = harness::upload(std::vector(rows, untouched), stream);

  kernel.launch({rows}, {{starts, {rows + 1}}, {scores, {std::ssize(score_values)}}, {thresholds, {rows}}}, stream);

  return harness::matches(harness::download<float>(thresholds, stream), expected, 1e-6);
}

}  // namespace

int main(int argc, char** argv) { return harness::run(argc, argv, "sparsemax_threshold", sparsemax_threshold, check); }
