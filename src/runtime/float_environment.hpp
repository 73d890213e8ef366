#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <cstdint>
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
#elif defined(__aarch64__)
  // FPCR holds the modes, whose defaults are all zero, and FPSR the flags. Writing either may drain the pipeline.
  DefaultFloatEnvironment() {
    asm volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(modes_), "=r"(flags_) : : "memory");
    if (modes_ != 0) asm volatile("msr fpcr, xzr" : : : "memory");
  }
  ~DefaultFloatEnvironment() {
    uint64_t flags = 0;
    asm volatile("mrs %0, fpsr" : "=r"(flags) : : "memory");
    if (flags != flags_) asm volatile("msr fpsr, %0" : : "r"(flags_) : "memory");
    if (modes_ != 0) asm volatile("msr fpcr, %0" : : "r"(modes_) : "memory");
  }

 private:
  uint64_t modes_ = 0, flags_ = 0;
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
