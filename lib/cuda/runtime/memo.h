// Remembers the results of a slow function for the life of the process.
#pragma once

#include <map>
#include <mutex>
#include <optional>

namespace haste::cuda {

// Threads that ask for the same key wait for one of them to make its value. Other keys do not wait.
// Static ones are made with `new` and never deleted, as XLA may still be running at exit.
template <class Key, class Value>
class Memo {
 public:
  // If make() throws, the next caller tries again.
  template <class Make>
  const Value& get(const Key& key, Make&& make) {
    std::unique_lock all(mutex_);
    Entry& entry = entries_[key];
    all.unlock();
    const std::lock_guard own(entry.mutex);
    if (!entry.value) entry.value.emplace(make());
    return *entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Value> value;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace haste::cuda
