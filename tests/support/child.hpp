// Parts of tests that need a process of their own. Failures there are written to its stderr.
#pragma once

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <string>

#include "support/random.hpp"

namespace kiln {

#if defined(__has_feature)
#define KILN_HAS_FEATURE(name) __has_feature(name)
#else
#define KILN_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || KILN_HAS_FEATURE(address_sanitizer) || \
    KILN_HAS_FEATURE(thread_sanitizer)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// The alarm turns a hang into a failure.
[[noreturn]] inline void run_and_exit(const std::function<void()>& body, unsigned seconds) {
  alarm(seconds);
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  const int inherited = result.total_part_count();
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "it threw: " << error.what();
  }
  for (int part = inherited; part < result.total_part_count(); ++part) {
    const testing::TestPartResult& failure = result.GetTestPartResult(part);
    std::fprintf(stderr, "%s:%d: %s\n", failure.file_name(), failure.line_number(), failure.message());
  }
  std::fflush(stdout);
  _exit(result.total_part_count() > inherited ? 1 : 0);
}

/// A child of `fork` that runs `body`.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::fflush(stdout);
    id_ = fork();
    if (id_ != 0) return;
    dup2(errors_, STDERR_FILENO);
    run_and_exit(body, 60);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ > 0 && kill(id_, SIGKILL) == 0) waitpid(id_, nullptr, 0);
    close(errors_);
  }

  pid_t id() const { return id_; }

  /// Waits for its end. Gives what it wrote to stderr, and then how it ended unless that was well.
  std::string finish() {
    int status = 0;
    if (id_ < 0 || waitpid(std::exchange(id_, -1), &status, 0) < 0) return "there is no child";
    std::string text(lseek(errors_, 0, SEEK_END), '\0');
    if (pread(errors_, text.data(), text.size(), 0) < 0) return "its stderr cannot be read";
    if (WIFSIGNALED(status)) return text + "signal " + std::to_string(WTERMSIG(status));
    return status == 0 ? text : text + "exit status " + std::to_string(WEXITSTATUS(status));
  }

 private:
  int errors_ = memfd_create("stderr", MFD_CLOEXEC);
  pid_t id_;
};

/// Starts the program again, so that `body` is the first to use Kiln. `errors` is for all that it writes to stderr.
inline void expect_in_a_new_process(const std::function<void()>& body,
                                    const testing::Matcher<const std::string&>& errors = testing::IsEmpty()) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_and_exit(body, full_tests() ? 3600 : 600), testing::ExitedWithCode(0), errors);
}

/// Matches one line, a warning with these words.
inline testing::Matcher<const std::string&> is_one_warning(const std::string& words) {
  return testing::AllOf(testing::MatchesRegex("kiln: warning: [^\n]*\n"), testing::HasSubstr(words));
}

}  // namespace kiln
