#include "cpu/workers.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>

namespace haste::cpu {
namespace {

template <class Condition>
void spin_until(Condition condition) {
  constexpr int kEagerSpins = 1 << 10;
  for (int spins = 0; !condition();) {
    if (spins < kEagerSpins) {
      ++spins;
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace

struct Workers::Board {
  struct alignas(64) Counter : std::atomic<int64_t> {
    Counter() : std::atomic<int64_t>(0) {}
  };

  int size;
  void (*function)(const void*, int);
  const void* job;
  Counter posted, finished;      // jobs, and parts of jobs
  Counter claimed[kMaxThreads];  // the last job in which each part was taken
  std::atomic<bool> closed{false};

  // A claim succeeds only while job `number` is unfinished, so `job` is still that job.
  void work(int64_t number, int own_part) {
    for (int i = 0; i < size; ++i) {
      const int part = (own_part + i) % size;
      int64_t before = number - 1;
      if (claimed[part] != before || !claimed[part].compare_exchange_strong(before, number))
        continue;
      function(job, part);
      ++finished;
    }
  }

  void help(int part) {
    for (int64_t seen = 0;;) {
      spin_until([&] { return closed || posted != seen; });
      if (posted == seen) return;
      work(seen = posted, part);
    }
  }
};

Workers::Workers(const Pool& pool, int wanted) : board_(std::make_shared<Board>()) {
  board_->size = std::clamp(std::min(pool.threads, wanted), 1, kMaxThreads);
  for (int part = 1; part < board_->size; ++part) {
    pool.schedule([board = board_, part] { board->help(part); });
  }
}

Workers::~Workers() { board_->closed = true; }

int Workers::size() const { return board_->size; }

void Workers::dispatch(void (*function)(const void*, int), const void* job, bool last) {
  Board& board = *board_;
  board.function = function, board.job = job;
  const int64_t number = ++board.posted;
  if (last) board.closed = true;
  board.work(number, 0);
  spin_until([&] { return board.finished == number * board.size; });
}

}  // namespace haste::cpu
