// A pointwise thread's side of the exchange (see step_loop.cuh and tile.cuh) in a resident block.
#pragma once

#include "cuda/device/common/shares.cuh"
#include "cuda/device/common/step_loop.cuh"
#include "cuda/device/resident/scales.cuh"

namespace haste::cuda {

// One thread's part in an all-gather of kBytes from each block of the team.
template <int kBytes>
class AllGather {
  // Each thread sends one vector. In a cluster, it sends it to every kStride-th block.
  static constexpr int kVectors = larger(kBytes / 16, 1);
  static constexpr int kSends = ceil_div(+kPlan.team, larger(kLayout.tile_threads / kVectors, 1));
  static constexpr int kStride = kGrid ? 1 : ceil_div(+kPlan.team, +kSends);

 public:
  HASTE_INLINE AllGather(int rank, int thread)
      : rank_(rank), offset_(pinned(thread % kVectors * 16)), first_(pinned(thread / kVectors)) {}

  // Sends this block's `outbox` towards every block's `inbox`. In a cluster, the data has arrived
  // when the mbarrier's phase ends. In a grid, finish() waits for it.
  HASTE_INLINE void start(const Tile& tile, int thread, uint32_t outbox, uint32_t inbox,
                          Mbarrier<Scope::kCluster> mbarrier, L2Channel channel) const {
    const int offset = rank_ * kBytes + offset_;
    tile.sync_pointwise();
    const uint4 vector = *shared<uint4>(outbox + offset_);
    if constexpr (kGrid) {
      channel.from(offset).store(0, vector, first_ == 0);
    } else if constexpr (kCluster) {
      // st.async cannot be predicated, so all sends share one branch. Each block starts with
      // itself, so that they do not all send to the same one at once.
      if (kStride * kVectors == kLayout.tile_threads || first_ < kStride) {
        HASTE_UNROLL
        for (int i = 0; i < kPlan.team; i += kStride) {
          const unsigned target = rank_ + first_ + i;
          if (i + kStride <= kPlan.team || first_ + i < kPlan.team)
            mbarrier.store_async(target % kPlan.team, inbox + offset, vector);
        }
      }
      mbarrier.arrive_and_expect(kPlan.team * kBytes, thread == 0);
    }
  }

  static HASTE_INLINE void finish(int thread, uint32_t inbox, L2Channel channel) {
    channel.collect<kLayout.tile_threads * 16, kPlan.team * kVectors * 16, kLayout.kPollBatch>(
        thread * 16, [&](int offset, uint4 vector, bool exists) {
          store_shared(inbox + offset, vector, exists);
        });
  }

 private:
  int rank_;
  int offset_, first_;  // of this thread's vector, and its first block, counted from this one
};

class ResidentExchange : public ExchangeDefaults {
  static constexpr int kSlabThreads = kSlab / X::kLanes, kRowThreads = kLayout.units / X::kLanes;
  static constexpr int kSlabs = kLayout.units / kSlab;  // of a block
  // If the blocks' units are exactly the layer's, all the threads of a row have as many.
  static constexpr bool kAllUnits = kPlan.team * kLayout.units == kVariant.hidden;

 public:
  // Loads return in order, so a grid's polls must not queue behind inputs from memory.
  static constexpr bool kRefillsLate = kGrid && !kBackward;
  static constexpr bool kPadsUnits = kPlan.team * kLayout.units > kWidth;

  Place place;
  bool live;

  HASTE_INLINE ResidentExchange(const Team& team, const Tile& tile, int thread)
      : tile_(tile),
        rank_(team.rank),
        thread_(thread),
        operand_gather_(team.rank, thread),
        share_gather_(team.rank, thread) {
    present_ =
        kPlan.rows * kRowThreads == kLayout.tile_threads || thread < kPlan.rows * kRowThreads;
    row_ = min(thread / kRowThreads, kPlan.rows - 1), unit_ = thread % kRowThreads * X::kLanes;
    place = team.place(tile.index, row_, team.rank * kLayout.units + unit_);
    const bool has_row = present_ && (kPlan.full || row_ < team.live_rows(tile.index));
    live = has_row && (!kPadsUnits || place.unit < kWidth);
    has_units_ = has_row && (kAllUnits || place.unit < kVariant.hidden);

    const int slot = unit_ / kSlab * kLayout.slab_bytes + (row_ * kSlab + unit_ % kSlab) * 2;
    operand_ = pinned((kGathers ? outbox(0) : tile.operand(0)) + slot);
    writes_tag_ = kScaled && has_units_ && unit_ % kSlab == 0;
    tag_ = pinned(operand_ - row_ * kSlab * 2 + kTagsOffset + row_);
    product_ = pinned(tile.product(0) + Tile::sum_offset(row_, unit_));
  }

  HASTE_INLINE void send(const X* sent) {
    const auto write = [&](float factor, uint32_t tag) {
      HASTE_UNROLL
      for (int j = 0; j < Pass::kSent; ++j) {
        const int offset =
            (kGathers ? 0 : (n_ & 1) * kLayout.operand_flip) + j * kLayout.plane_bytes;
        if (present_)
          (kScaled ? sent[j] * X(factor) : sent[j]).store(shared<Half>(operand_ + offset));
        if (writes_tag_) *shared<uint8_t>(tag_ + offset) = tag;
      }
    };
    kScaled ? write_scaled(sent, reference_, has_units_, write) : write(1, 0);
    if constexpr (kGathers) {
      operand_gather_.start(tile_, thread_, outbox(0), tile_.operand(n_), tile_.mbarrier(n_ & 1),
                            tile_.channel(n_));
    } else if constexpr (kRacecheck && kCluster) {
      // racecheck does not see that the sums that st.async brings come after this barrier.
      tile_.operand_barrier().sync();
    } else {
      tile_.operand_barrier().arrive();
    }
    if constexpr (kScatters && kCluster)
      tile_.mbarrier(n_ & 1).arrive_and_expect(kLayout.scattered_bytes, thread_ == 0);
  }

  HASTE_INLINE void finish_sending() {
    if constexpr (kGrid && kBackward) {
      collect_sums();
    } else if constexpr (kGrid) {
      operand_gather_.finish(thread_, tile_.operand(n_), tile_.channel(n_));
      tile_.operand_barrier().arrive();
    }
  }

  HASTE_INLINE void receive(X* received) {
    if constexpr (!kScatters) tile_.product_barrier().sync();
    if constexpr (kScatters && kCluster) tile_.mbarrier(n_ & 1).wait(n_ >> 1);
    const uint32_t first = product_ + (n_ & 1) * kLayout.product_flip;
    ++n_;
    if (kScaled) reference_ = shared<uint32_t>(tile_.references())[row_];
    HASTE_UNROLL
    for (int j = 0; j < Pass::kReceived; ++j) {
      received[j] = sum_of<kLayout.stored_sources>([&](int source) {
        const int offset = source * kLayout.source_bytes + j * kLayout.units * sizeof(Partial);
        return X::load(shared<Partial>(first + offset));
      });
    }
  }

  // Each slab's share goes to every block, as [slab][row]. A slab's threads then merge them all.
  HASTE_INLINE Statistics<float> statistics(int stage, Share<float> share) {
    const uint32_t shares = tile_.memory + kLayout.shares + stage * kLayout.share_bytes;
    share = merge_lanes<kSlabThreads, kAllUnits>(share);
    if (present_ && unit_ % kSlab == 0) {
      shared<float4>(kPlan.team == 1 ? shares
                                     : outbox(1 + stage))[unit_ / kSlab * kPlan.rows + row_] = {
          share.count, share.first, share.second, share.third};
    }
    if constexpr (kPlan.team > 1) {
      const L2Channel channel =
          tile_.channel(n_ - 1).from(kLayout.channel_bytes - (1 + stage) * kLayout.share_bytes);
      share_gather_.start(tile_, thread_, outbox(1 + stage), shares, tile_.mbarrier(2 + stage),
                          channel);
      if constexpr (kGrid) share_gather_.finish(thread_, shares, channel);
    }
    if constexpr (kCluster) {
      tile_.mbarrier(2 + stage).wait(n_ - 1);
    } else {
      tile_.sync_pointwise();
    }
    return merge_slabs(shared<float4>(shares) + row_, share.count);
  }

 private:
  HASTE_INLINE uint32_t outbox(int which) const {
    return tile_.memory + kLayout.outboxes + which * kLayout.plane_bytes;
  }

  // Merges one row's shares from all the team's slabs. With kAllUnits, each has `count` values.
  HASTE_INLINE Statistics<float> merge_slabs(const float4* column, float count) const {
    constexpr int kAllSlabs = kPlan.team * kSlabs;
    // A few shares are quicker for each thread to read by itself than to pass between lanes.
    constexpr int kThreads = kAllSlabs <= 8 ? 1 : kSlabThreads;
    const float pivot = column->y;
    Share<float> all{};
    HASTE_UNROLL
    for (int first = 0; first < kAllSlabs; first += kThreads) {
      const int slab = first + thread_ % kThreads;
      const bool exists = first + kThreads <= kAllSlabs || slab < kAllSlabs;
      const float4 other = exists ? column[slab * kPlan.rows] : float4{};
      const Share<float> next =
          Pass::about({kAllUnits && exists ? count : other.x, other.y, other.z, other.w}, pivot);
      all = first == 0 ? next : Pass::add(all, next);
    }
    all = add_lanes<kThreads, kAllUnits>(all);
    if (kAllUnits) all.count = count * kAllSlabs;
    return Pass::finish(Pass::centred(all, pivot));
  }

  // Reads a grid's partial sums. Each thread adds up one vector of several sources on the way.
  HASTE_INLINE void collect_sums() const {
    using Sum = Units<float, 16 / sizeof(T), false>;
    constexpr int kBytes = kLayout.sources * kLayout.source_bytes;
    constexpr int kStride = kLayout.stored_sources * kLayout.source_bytes;
    tile_.product_barrier().sync();  // Polling sooner would only slow the MMA warps' stores.
    if (thread_ * 16 < kStride) {
      Sum total(0);
      tile_.channel(n_)
          .from(rank_, kBytes)
          .collect<kStride, kBytes, kLayout.kPollBatch>(thread_ * 16, [&](int, uint4 vector, bool) {
            total = total + Sum::load(reinterpret_cast<const T*>(&vector));
          });
      total.store(shared<T>(tile_.product(n_) + thread_ * 16));
    }
    tile_.sync_pointwise();
  }

  Tile tile_;
  int rank_;
  int thread_, row_, unit_;           // in the tile, and the block's units
  bool present_;                      // false for the threads that fill up the tile's warps
  bool has_units_;                    // true if it is live, and its first unit is below H
  bool writes_tag_;                   // true for the first thread of each slab of a float32 layer
  uint32_t operand_, tag_, product_;  // this thread's addresses
  AllGather<kLayout.plane_bytes> operand_gather_;
  AllGather<kLayout.share_bytes / kPlan.team> share_gather_;
  uint32_t reference_ = kFirstReference;
  int n_ = 0;  // exchanges that have ended
};

}  // namespace haste::cuda
