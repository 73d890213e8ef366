// The two executors that Kiln has, and the choice of the current one.

#include "kiln/executor.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace kiln {
namespace {

void run_serially(int parts, Executor::Job job, void* context) {
  for (int part = 0; part < parts; ++part) job(context, part);
}

class SerialExecutor final : public Executor {
 public:
  int threads() const override { return 1; }
  void run(int parts, Job job, void* context) override { run_serially(parts, job, context); }
};

class OpenMpExecutor final : public Executor {
 public:
  int threads() const override { return omp_get_max_threads(); }

  void run(int parts, Job job, void* context) override {
    // Inside the application's parallel region the cores are taken, and a nested team would start new threads.
    if (parts <= 1 || omp_in_parallel() != 0) {
      run_serially(parts, job, context);
      return;
    }
#pragma omp parallel num_threads(team_size(parts)) default(none) firstprivate(parts, job, context)
    {
      // The team may be smaller than was asked. A part keeps to one thread, whose cache holds its data.
      const int team = omp_get_num_threads();
      for (int part = omp_get_thread_num(); part < parts; part += team) job(context, part);
    }
  }

 private:
  // libgomp ends the threads that a team leaves out and starts new ones for the next larger team, which costs more
  // than waking a thread to do nothing. So a caller's team shrinks only when the application lowers OpenMP's count.
  // A plan may ask for more threads than that count, and gets up to one for each processor.
  static int team_size(int parts) {
    thread_local int last_size = 0;
    const int usual = omp_get_max_threads();
    if (parts <= usual) {
      last_size = std::clamp(last_size, parts, usual);
    } else {
      thread_local int processors = 0;  // Asking is a system call.
      if (processors == 0) processors = omp_get_num_procs();
      last_size = std::clamp(processors, usual, parts);
    }
    return last_size;
  }
};

// Ready before any constructor runs and never destroyed, so that plans can run while the process starts and ends.
template <class Type>
union Immortal {
  constexpr Immortal() : value() {}
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): a union's defaulted destructor would be deleted.
  Type value;
};

// Other threads may still be inside an executor that has been replaced, so none is ever released. The list has no
// lock, which a fork could leave held.
struct KeptExecutor {
  std::shared_ptr<Executor> executor;
  const KeptExecutor* next = nullptr;
};

constinit Immortal<SerialExecutor> serial_executor;
constinit Immortal<OpenMpExecutor> openmp_executor;
constinit std::atomic<Executor*> default_executor = &openmp_executor.value;
constinit std::atomic<Executor*> chosen_executor = &openmp_executor.value;
constinit std::atomic<const KeptExecutor*> kept_executors = nullptr;

void keep_alive(std::shared_ptr<Executor> executor) {
  for (const KeptExecutor* kept = kept_executors.load(); kept != nullptr; kept = kept->next) {
    const bool same_owner = !kept->executor.owner_before(executor) && !executor.owner_before(kept->executor);
    if (same_owner) return;
  }
  auto* kept = new KeptExecutor{.executor = std::move(executor), .next = kept_executors.load()};
  while (!kept_executors.compare_exchange_weak(kept->next, kept)) {
  }
}

// A child of fork has one thread: libgomp's pool is gone, and so is the pool behind an application's executor.
// Either would wait for ever. An application that rebuilds its pool sets its executor again; it may do so in a fork
// handler of its own, since handlers that are registered later run later in the child.
void become_serial() {
  default_executor.store(&serial_executor.value);
  chosen_executor.store(&serial_executor.value);
}

// Registered at load, because it may be the application, not Kiln, that starts OpenMP's threads.
[[gnu::constructor]] void watch_for_fork() { pthread_atfork(nullptr, nullptr, become_serial); }

}  // namespace

void set_executor(std::shared_ptr<Executor> executor) {
  Executor* chosen = executor ? executor.get() : default_executor.load();
  if (executor) keep_alive(std::move(executor));
  chosen_executor.store(chosen, std::memory_order_release);
}

Executor& current_executor() { return *chosen_executor.load(std::memory_order_acquire); }

}  // namespace kiln
