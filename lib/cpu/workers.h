// Threads borrowed from a pool for the length of one call.
#pragma once

#include <functional>
#include <memory>

namespace haste::cpu {

constexpr int kMaxThreads = 64;

struct Pool {
  int threads = 1;
  std::function<void(std::function<void()>)> schedule;
};

// The calling thread takes any part that no helper has started, so it never waits for the pool to
// find a free thread, and a busy pool cannot deadlock it.
class Workers {
 public:
  Workers(const Pool& pool, int wanted);
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  int size() const;

  // Calls job(part) for each part below size(), and returns when all are done. A part tends to stay
  // on its thread from job to job. Helpers spin between jobs, and leave after the `last`.
  template <class Job>
  void run(const Job& job, bool last = false) {
    dispatch([](const void* erased, int part) { (*static_cast<const Job*>(erased))(part); }, &job,
             last);
  }

 private:
  struct Board;
  void dispatch(void (*function)(const void*, int), const void* job, bool last);

  std::shared_ptr<Board> board_;  // outlives the call for helpers that start late
};

}  // namespace haste::cpu
