// A pointwise thread's side of the exchanges in a resident block. walk.cuh has the interface.
#pragma once

#include "cuda/device/common/step_loop.cuh"
#include "cuda/device/resident/tile.cuh"

namespace haste::cuda {

// kFamily is the family, or else kBlockOrCluster.
constexpr auto kBlockOrCluster = Family(-1);
template <class Pass, Family kFamily, bool kShelved>
class ResidentExchange : public ExchangeDefaults {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Tile = ResidentTile<T, Pass::kBackward>;
  static constexpr bool kBackward = Pass::kBackward;
  static constexpr int kSlabThreads = kSlab / X::kLanes;

 public:
  // Loads return in order, so a grid's channel must not queue behind inputs from memory.
  static constexpr bool kRefillsLate = kFamily == Family::kGrid && !kBackward;

  int row, unit;  // in the tile and the block
  bool present;   // false for the threads that fill up a tile's last warp

  HASTE_DEVICE ResidentExchange(const Team& team, int tile, int thread)
      : tile_(team, tile), thread_(thread) {
    const int per_row = at().units / X::kLanes;
    present = thread < plan().rows * per_row;
    row = min(thread / per_row, plan().rows - 1), unit = thread % per_row * X::kLanes;
    tile_.pin();
    const int slot = unit / kSlab * at().slab_bytes + (row * kSlab + unit % kSlab) * 2;
    operand_ = pinned(tile_.memory + (gathers() ? at().outbox : at().operand) + slot);
    has_units_ =
        present && row < team.live_rows(tile) && team.rank * at().units + unit < team.call.hidden;
    const bool writes_tag = kScaled<T> && has_units_ && unit % kSlab == 0;
    to_tag_ = pinned(writes_tag ? tags_offset(plan()) + row - row * kSlab * 2 : 0);
    product_ = pinned(tile_.memory + at().product + tile_.product_offset(row, unit));
    operand_flip_ = in(Family::kBlock) ? 0 : uniform(at().operand_flip);
    // A flip that is not known to be 0 keeps the product's addresses from holding registers.
    const bool may_flip = kBackward ? in(Family::kCluster) : kShelved && X::kLanes == kNarrowLanes;
    product_flip_ = may_flip ? uniform(at().product_flip) : 0;
    plane_bytes_ = uniform(kBackward ? at().plane_bytes : at().units * int(sizeof(float)));
    source_bytes_ = uniform(at().source_bytes), sources_ = uniform(at().folded_sources);
    if (!kBackward) operand_slice_ = Slice(thread, at().tile_threads, at().plane_bytes);
    if (Pass::Cell::kNorms)
      share_slice_ =
          Slice(thread, at().tile_threads, at().units / kSlab * plan().rows * int(sizeof(float4)));
  }

  HASTE_DEVICE void send(const X* sent) {
    const int flip = (n_ & 1) * operand_flip_;
    const auto write = [&](SlabScale scale) {
      HASTE_UNROLL
      for (int j = 0; j < Pass::kSent; ++j) {
        const uint32_t to = operand_ + (kBackward ? flip + j * plane_bytes_ : 0);
        if (present)
          (kScaled<T> ? sent[j] * X(scale.factor) : sent[j]).store(shared<HalfOf<T>>(to));
        if (kScaled<T> && to_tag_) *shared<uint8_t>(to + to_tag_) = scale.tag;
      }
    };
    if constexpr (kScaled<T>) {
      write_scaled<Pass::kSent>(sent, reference_, has_units_, write);
    } else {
      write({});
    }
    if (gathers())
      return spread(operand_slice_, at().outbox, at().operand + flip, tile_.mbarrier(n_ & 1),
                    tile_.channel(n_));
#ifdef HASTE_RACECHECK  // which does not see that a mbarrier's sums come after this barrier
    if (in(Family::kCluster)) return tile_.operand_barrier().sync();
#endif
    tile_.operand_barrier().arrive();
  }

  HASTE_DEVICE void deliver() {
    if (kBackward && in(Family::kCluster))
      tile_.mbarrier(n_ & 1).expect(at().scattered_bytes, thread_ == 0);
    if (!in(Family::kGrid)) return;
    if constexpr (kBackward) {
      reduce_channel();
    } else {
      fetch(at().operand, tile_.channel(n_), plan().team * operand_slice_.bytes);
      tile_.operand_barrier().arrive();
    }
  }

  HASTE_DEVICE void receive(X* received) {
    using Wire = typename Tile::Wire;
    uint32_t source = product_ + (n_ & 1) * product_flip_;
    const auto part = [&](int j) { return X::load(shared<Wire>(source + j * plane_bytes_)); };
    if (!kBackward || in(Family::kBlock)) {
      tile_.product_barrier().sync();
    } else if (in(Family::kCluster)) {
      tile_.mbarrier(n_ & 1).await(n_ >> 1);
    }
    ++n_;
    if (kScaled<T>) reference_ = shared<uint32_t>(tile_.references())[row];
    // Sources come in batches, whose loads overlap. Those that fill up a batch are zeros.
    const auto add = [&](auto batch, bool first) {
      constexpr int kCount = decltype(batch)::value;
      X parts[kCount][Pass::kReceived];
      HASTE_UNROLL
      for (int i = 0; i < kCount; ++i, source += source_bytes_) {
        HASTE_UNROLL
        for (int j = 0; j < Pass::kReceived; ++j) parts[i][j] = part(j);
      }
      HASTE_UNROLL
      for (int j = 0; j < Pass::kReceived; ++j) {
        const X total = sum_of<kCount>([&](int i) { return parts[i][j]; });
        received[j] = first ? total : received[j] + total;
      }
      return kCount;
    };
    constexpr int kBatch = source_batch(kFamily, kBackward);
    int left = sources_ - add(std::integral_constant<int, kBatch>{}, true);
    if (__builtin_expect(left <= 0, true)) return;
    if constexpr (kBackward && kFamily != Family::kBlock && kFamily != Family::kGrid) {
#pragma unroll 1
      while (left >= 12) left -= add(std::integral_constant<int, 12>{}, false);
    }
#pragma unroll 1
    while (left > 0) left -= add(std::integral_constant<int, kBatch>{}, false);
  }

  // Each slab's share goes to every block, as [slab][row]. A slab's threads merge them all.
  HASTE_DEVICE Statistics<float> statistics(int stage, Share<float> share) {
    const int rows = plan().rows, shares = at().shares + stage * at().share_bytes;
    const int outbox = at().outbox + (1 + stage) * at().plane_bytes;
    const bool alone = in(Family::kBlock);
    share = merge_lanes<Pass, kSlabThreads>(share);
    if (present && unit % kSlab == 0) {
      shared<float4>(tile_.memory + (alone ? shares : outbox))[unit / kSlab * rows + row] = {
          share.count, share.first, share.second, share.third};
    }
    const L2Channel channel =
        tile_.channel(n_ - 1).from(at().channel_bytes - (1 + stage) * at().share_bytes);
    if (!alone) spread(share_slice_, outbox, shares, tile_.mbarrier(2 + stage), channel);
    if (in(Family::kCluster)) {
      tile_.mbarrier(2 + stage).await(n_ - 1);
    } else {
      if (in(Family::kGrid)) fetch(shares, channel, at().share_bytes);
      tile_.pointwise_barrier().sync();
    }
    const float4* const column = shared<float4>(tile_.memory + shares) + row;
    const int slabs = plan().team * (at().units / kSlab);
    const float pivot = column->y;
    Share<float> all{};
#pragma unroll 1
    for (int first = thread_ % kSlabThreads; first < slabs; first += 2 * kSlabThreads) {
      HASTE_UNROLL
      for (int slab = first; slab <= first + kSlabThreads; slab += kSlabThreads) {
        const float4 other = slab < slabs ? column[slab * rows] : float4{};
        all = Pass::add(all, Pass::about({other.x, other.y, other.z, other.w}, pivot));
      }
    }
    return Pass::finish(Pass::centred(add_lanes<Pass, kSlabThreads>(all), pivot));
  }

 private:
  // A block's part of an all-gather. Each thread sends one vector of it to every `stride`th block.
  struct Slice {
    int bytes, offset, first, stride;

    Slice() = default;
    HASTE_DEVICE Slice(int thread, int threads, int bytes) : bytes(bytes) {
      const int vectors = bytes / 16;
      offset = pinned(thread % vectors * 16), stride = pinned(threads / vectors);
      first = pinned(thread / vectors < stride ? thread / vectors : kMaxCluster);
    }
  };

  HASTE_DEVICE const Plan& plan() const { return tile_.team.plan; }
  HASTE_DEVICE const Layout& at() const { return tile_.at; }
  HASTE_DEVICE bool in(Family family) const {
    if (kFamily != kBlockOrCluster || family == Family::kGrid) return kFamily == family;
    return (kHasClusters && tile_.in(Family::kCluster)) == (family == Family::kCluster);
  }
  HASTE_DEVICE bool gathers() const { return !kBackward && !in(Family::kBlock); }

  // Starts to all-gather the blocks' outboxes into `inbox`. Both are in the tile's memory.
  HASTE_DEVICE void spread(const Slice& slice, int outbox, int inbox, Mbarrier mbarrier,
                           L2Channel channel) {
    const int rank = tile_.team.rank, team = tile_.team.size,
              offset = rank * slice.bytes + slice.offset;
    tile_.pointwise_barrier().sync();
    const uint4 vector = *shared<uint4>(tile_.memory + outbox + slice.offset);
    if (in(Family::kGrid)) return channel.post(offset, vector, slice.first == 0);
#pragma unroll 1
    for (unsigned target = rank + slice.first; target < rank + team; target += slice.stride) {
      mbarrier.send(min(target, target - team), tile_.memory + inbox + offset, vector);
      if ((target += slice.stride) >= rank + team) break;  // two at a time, for fewer jumps
      mbarrier.send(min(target, target - team), tile_.memory + inbox + offset, vector);
    }
    mbarrier.expect(team * slice.bytes, thread_ == 0);
  }

  // Ends a grid's all-gather. A warp's batch is contiguous, which makes its offsets constants.
  HASTE_DEVICE void fetch(int inbox, L2Channel channel, int bytes) const {
    constexpr int kBatchBytes = kPollBatch * 16;
    int first = thread_ / kWarp * kWarp * kBatchBytes + thread_ % kWarp * 16;
#pragma unroll 1
    for (; first < bytes; first += tile_.pointwise_threads * kBatchBytes) {
      channel.collect(first, std::integral_constant<int, kWarp * 16>{}, bytes,
                      [&](int offset, uint4 vector, bool exists) {
                        store_shared(tile_.memory + inbox + offset, vector, exists);
                      });
    }
  }

  // Collects a grid's partial sums. Each thread adds up one vector of several sources on the way.
  HASTE_DEVICE void reduce_channel() const {
    constexpr int kValues = 16 / sizeof(T);
    using Sum = Units<float, kValues, false>;
    const int bytes = at().sources * at().source_bytes,
              stride = at().folded_sources * at().source_bytes;
    Sum total(0);
    tile_.product_barrier().sync();  // asking sooner would only slow the multipliers' stores
    if (thread_ * 16 < stride) {
      const L2Channel channel = tile_.channel(n_).from(tile_.team.rank * bytes);
#pragma unroll 1
      for (int first = thread_ * 16; first < bytes; first += kPollBatch * stride) {
        channel.collect(first, stride, bytes, [&](int, uint4 vector, bool) {
          total = total + Sum::load(reinterpret_cast<const T*>(&vector));
        });
      }
      total.store(shared<T>(tile_.memory + at().product + thread_ * 16));
    }
    tile_.pointwise_barrier().sync();
  }

  Tile tile_;
  int thread_;
  bool has_units_;
  uint32_t operand_, product_;  // this thread's addresses
  int to_tag_;                  // from its values to its slab's tag, if it writes that
  int operand_flip_, product_flip_, source_bytes_, sources_;
  int plane_bytes_;  // between gates, in the operand or the product
  Slice operand_slice_, share_slice_;
  uint32_t reference_ = kFirstReference;
  int n_ = 0;  // exchanges that have ended
};

}  // namespace haste::cuda
