// Reverse-mode differentiation of vectors of estimates, for oracles that state only a forward definition.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "oracle/estimate.hpp"

namespace kiln::bench {

struct Variable {
  explicit Variable(std::vector<Estimate> numbers) : values(std::move(numbers)), gradients(values.size()) {}

  size_t size() const { return values.size(); }

  std::vector<Estimate> values;
  std::vector<EstimatedSum> gradients;
};

/// It owns the results of its operations. Their operands must outlive it.
class Tape {
 public:
  struct Tangent {
    Estimate value, slope;
  };

  Variable* constant(size_t size, double value) { return record(std::vector<Estimate>(size, value)); }

  /// Row `which` of a tensor whose rows have `size` elements.
  Variable* row(Variable* x, size_t which, size_t size) {
    const std::span part = std::span(x->values).subspan(which * size, size);
    return record({part.begin(), part.end()},
                  [=](size_t i, const Estimate& gradient) { x->gradients[which * size + i] += gradient; });
  }

  Variable* map(Variable* x, const std::function<Tangent(const Estimate&)>& function) {
    std::vector<Estimate> values;
    for (const Estimate& value : x->values) values.push_back(function(value).value);
    return record(std::move(values), [=](size_t i, const Estimate& gradient) {
      x->gradients[i] += gradient * function(x->values[i]).slope;
    });
  }

  Variable* add(Variable* a, Variable* b) {
    std::vector<Estimate> values(a->size());
    for (size_t i = 0; i < a->size(); ++i) values[i] = a->values[i] + b->values[i];
    return record(std::move(values), [=](size_t i, const Estimate& gradient) {
      a->gradients[i] += gradient;
      b->gradients[i] += gradient;
    });
  }

  /// `b` may be a single number.
  Variable* multiply(Variable* a, Variable* b) {
    std::vector<Estimate> values(a->size());
    for (size_t i = 0; i < a->size(); ++i) values[i] = a->values[i] * b->values[i % b->size()];
    return record(std::move(values), [=](size_t i, const Estimate& gradient) {
      a->gradients[i] += gradient * b->values[i % b->size()];
      b->gradients[i % b->size()] += gradient * a->values[i];
    });
  }

  /// `x` times the matrix that starts at element `first` of `weights`, and whose rows are `stride` apart.
  Variable* product(Variable* x, Variable* weights, size_t first, size_t stride, size_t columns) {
    std::vector<EstimatedSum> sums(columns);
    for (size_t k = 0; k < x->size(); ++k) {
      for (size_t n = 0; n < columns; ++n) sums[n] += x->values[k] * weights->values[first + k * stride + n];
    }
    return record({sums.begin(), sums.end()}, [=](size_t n, const Estimate& gradient) {
      for (size_t k = 0; k < x->size(); ++k) {
        x->gradients[k] += gradient * weights->values[first + k * stride + n];
        weights->gradients[first + k * stride + n] += gradient * x->values[k];
      }
    });
  }

  // These two are `x`, but a kernel may hold it, or its gradient, in that type.
  Variable* narrowed(Variable* x, DataType type) {
    return map(x, [=](const Estimate& value) { return Tangent{value.narrowed(type), 1}; });
  }
  Variable* with_narrow_gradient(Variable* x, DataType type) {
    return record(x->values, [=](size_t i, const Estimate& gradient) { x->gradients[i] += gradient.narrowed(type); });
  }

  /// Passes the gradients that its results have been given on to their operands.
  void run_backwards() const {
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      for (size_t i = 0; entry->pass_on && i < entry->result.size(); ++i) entry->pass_on(i, entry->result.gradients[i]);
    }
  }

 private:
  using PassOn = std::function<void(size_t element, const Estimate& gradient)>;
  struct Entry {
    Variable result;
    PassOn pass_on;
  };

  Variable* record(std::vector<Estimate> values, PassOn pass_on = {}) {
    entries_.push_back({Variable(std::move(values)), std::move(pass_on)});
    return &entries_.back().result;
  }

  std::deque<Entry> entries_;
};

}  // namespace kiln::bench
