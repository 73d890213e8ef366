#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace kiln {

/// While it lives, this thread rounds to nearest, keeps subnormals and does not trap. Afterwards its modes and its
/// exception flags are as they were.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

#if defined(__x86_64__)
  // Writing the register costs as much as a small kernel, so it is written only when it differs.
  DefaultFloatEnvironment() {
    if ((callers_ & ~flags) != defaults) _mm_setcsr(defaults);
  }
  ~DefaultFloatEnvironment() {
    if (_mm_getcsr() != callers_) _mm_setcsr(callers_);
  }

 private:
  static constexpr unsigned flags = _MM_EXCEPT_MASK;
  static constexpr unsigned defaults = _MM_MASK_MASK;
  unsigned callers_ = _mm_getcsr();
#else
  DefaultFloatEnvironment() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
#endif
};

}  // namespace kiln
