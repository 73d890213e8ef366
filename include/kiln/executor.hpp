#pragma once

#include <memory>

#pragma GCC visibility push(default)
namespace kiln {

/// Runs the parts of a plan on threads. The default uses OpenMP. Threads do not survive `fork`, so a child starts with
/// a serial executor, whichever its parent had; that is also its default, and it may set another.
class Executor {
 public:
  using Job = void (*)(void* context, int part);

  virtual ~Executor() = default;

  /// The thread count of a plan that asks for none.
  virtual int threads() const = 0;
  /// Calls `job(context, part)` once for each part below `parts`, and returns when all have finished.
  /// Parts never wait for each other, so any number of threads will do, in any order. Jobs do not throw.
  virtual void run(int parts, Job job, void* context) = 0;
};

/// Makes every plan, old or new, run on `executor`. Null restores the default. It is safe while plans are running:
/// an executor that has been replaced is kept alive until the process ends.
void set_executor(std::shared_ptr<Executor> executor);
Executor& current_executor();

}  // namespace kiln
#pragma GCC visibility pop
