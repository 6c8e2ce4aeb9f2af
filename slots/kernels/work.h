// How the threads of a team share memory and work.
#pragma once

#include "kernels.h"

namespace slotwise {

constexpr int cache_line = 64;

// Hands out aligned arrays from a workspace. Given no workspace, it only adds up their size.
class Arena {
public:
    explicit Arena(void* workspace = nullptr) : start_(reinterpret_cast<uintptr_t>(workspace)), next_(start_) {}

    template <class T>
    T* take(int64_t count) {
        const uintptr_t address = (next_ + cache_line - 1) / cache_line * cache_line;
        next_ = address + count * sizeof(T);
        return reinterpret_cast<T*>(address);
    }

    size_t size() const { return next_ - start_ + cache_line; }

private:
    uintptr_t start_, next_;
};

// Each thread works through a range of items of its own, so that it reads memory in order and contends with no one.
// Then it helps others with theirs, so that a slow core does not hold up the team.
class WorkQueue {
public:
    WorkQueue(Arena& arena, int threads) : ranges_(arena.take<Range>(threads)) {}

    // Every thread calls this, and then waits at a barrier, before any takes an item.
    void reset(const Team& team) { ranges_[team.thread].taken.store(0, std::memory_order_relaxed); }

    // The next of `items` for this thread, or -1 at the end.
    int64_t take(const Team& team, int64_t items) {
        // It looks at the threads 1, 2, 4... places on: looking at all of 64 would take longer than a small item.
        for (; distance_ < team.size; distance_ = std::max(1, 2 * distance_)) {
            const int owner = (team.thread + distance_) % team.size;
            const int64_t first = items * owner / team.size, count = items * (owner + 1) / team.size - first;
            std::atomic<int64_t>& taken = ranges_[owner].taken;
            if (taken.load(std::memory_order_relaxed) >= count) continue;
            const int64_t index = taken.fetch_add(1, std::memory_order_relaxed);
            if (index < count) return first + index;
        }
        return -1;
    }

private:
    struct alignas(cache_line) Range {
        std::atomic<int64_t> taken;
    };
    Range* ranges_;
    int distance_ = 0;
};

}  // namespace slotwise
