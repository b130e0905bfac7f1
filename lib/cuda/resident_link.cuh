// A pointwise thread's side of the exchanges in a resident block. walk.cuh has the interface.
#pragma once

#include "cuda/resident_tile.cuh"

namespace haste::cuda {

template <class Pass>
class ResidentLink {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Tile = ResidentTile<T, Pass::kBackward>;
  static constexpr bool kBackward = Pass::kBackward;
  static constexpr int kSlabThreads = kSlab / X::kLanes;

 public:
  int row, unit;  // in the tile and the block
  bool present;   // false for the threads that fill up a tile's last warp

  HASTE_DEVICE ResidentLink(const Team& team, int tile, int thread)
      : tile_(team, tile), party_{tile_.party_barrier(), thread} {
    const int per_row = at().units / X::kLanes;
    present = thread < plan().rows * per_row;
    row = min(thread / per_row, plan().rows - 1), unit = thread % per_row * X::kLanes;
    tile_.memory = uniform(tile_.memory);
    const OperandSlot slot(plan(), row, unit);
    operand_ = pinned(tile_.memory + (gathers() ? at().outbox : at().operand) + slot.value);
    to_scale_ = kScaled<T> ? pinned(slot.scale) : 0;
    product_ = pinned(tile_.memory + at().product + tile_.product_offset(row, unit));
    if (!kBackward) operand_slice_ = Slice(party_, at().plane_bytes);
    if (Pass::Cell::kNorms) share_slice_ = Slice(party_, at().units / kSlab * plan().rows * int(sizeof(float4)));
  }

  HASTE_DEVICE void send(const X* sent) {
    const int flip = (n_ & 1) * at().operand_flip;
    write_operand<T, Pass::kSent>(shared(operand_ + (kBackward ? flip : 0)), to_scale_, at(), sent, present);
    if (gathers()) return spread(operand_slice_, at().outbox, at().operand + flip, tile_.mailbox(n_ & 1));
    tile_.operand_barrier().arrive();
  }

  HASTE_DEVICE void deliver() {
    if (kBackward && tile_.in(Family::kCluster) && party_.thread == 0) {
      tile_.mailbox(n_ & 1).expect(at().scattered_bytes);
    }
    if (__builtin_expect(!tile_.in(Family::kGrid), true)) return;
    if constexpr (kBackward) {
      party_.release(tile_.product_barrier(), counter());
      fetch(at().product, tile_.team.rank * at().product_bytes, at().product_bytes);
      party_.barrier.sync();
    } else {
      fetch(at().operand, 0, plan().team * operand_slice_.bytes);
      tile_.operand_barrier().arrive();
    }
  }

  HASTE_DEVICE void receive(X* received) {
    using Wire = typename Tile::Wire;
    uint32_t source = product_ + (kBackward ? (n_ & 1) * at().product_flip : 0);
    const auto part = [&](int j) { return X::load(shared<Wire>(source + j * at().units * 4)); };
    if (!kBackward || tile_.in(Family::kBlock)) {
      tile_.product_barrier().sync();
    } else if (tile_.in(Family::kCluster)) {
      tile_.mailbox(n_ & 1).await(n_ >> 1);
    }
    ++n_;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kReceived; ++j) received[j] = part(j);
    // Sources come in batches, whose loads overlap.
    int left = at().sources - 1;
    const auto add = [&](auto batch) {
      constexpr int count = decltype(batch)::value;
      X parts[count][Pass::kReceived];
      HASTE_UNROLL
      for (int i = 0; i < count; ++i) {
        source += at().source_bytes;
        HASTE_UNROLL
        for (int j = 0; j < Pass::kReceived; ++j) parts[i][j] = part(j);
      }
      HASTE_UNROLL
      for (int i = 0; i < count * Pass::kReceived; ++i) {
        received[i / count] = received[i / count] + parts[i % count][i / count];
      }
      left -= count;
    };
    if constexpr (kBackward) {
#pragma unroll 1
      while (left >= 7) add(std::integral_constant<int, 7>{});
      if (left >= 3) add(std::integral_constant<int, 3>{});
    }
#pragma unroll 1
    while (left > 0) add(std::integral_constant<int, 1>{});
  }

  // Each slab's share goes to every block, as [slab][row]. A slab's threads merge them all.
  HASTE_DEVICE Statistics<float> statistics(int stage, Share<float> share) {
    const int rows = plan().rows, shares = at().shares + stage * at().share_bytes;
    const int outbox = at().outbox + (1 + stage) * at().plane_bytes;
    const bool alone = tile_.in(Family::kBlock);
    share = merge_lanes<Pass, kSlabThreads>(share);
    if (present && unit % kSlab == 0) {
      shared<float4>(tile_.memory + (alone ? shares : outbox))[unit / kSlab * rows + row] = {
          share.count, share.first, share.second};
    }
    if (!alone) spread(share_slice_, outbox, shares, tile_.mailbox(2 + stage));
    if (tile_.in(Family::kCluster)) {
      tile_.mailbox(2 + stage).await(kBackward ? n_ : n_ - 1);
    } else {
      if (!alone) fetch(shares, 0, at().share_bytes);
      party_.barrier.sync();
    }
    Share<float> all{};
    const int slabs = plan().team * (at().units / kSlab);
#pragma unroll 1
    for (int slab = party_.thread % kSlabThreads; slab < slabs; slab += kSlabThreads) {
      const float4 other = shared<float4>(tile_.memory + shares)[slab * rows + row];
      all = Pass::merge(all, {other.x, other.y, other.z});
    }
    return Pass::finish(merge_lanes<Pass, kSlabThreads>(all));
  }

 private:
  // A block's part of an all-gather. Each thread sends one vector of it to every `stride`th block.
  struct Slice {
    int bytes, offset, first, stride;

    Slice() = default;
    HASTE_DEVICE Slice(const Party& party, int bytes) : bytes(bytes) {
      const int vectors = bytes / 16;
      offset = pinned(party.thread % vectors * 16), stride = uniform(party.barrier.threads / vectors);
      first = pinned(party.thread / vectors < stride ? party.thread / vectors : kMaxCluster);
    }
  };

  HASTE_DEVICE const Plan& plan() const { return tile_.team.plan; }
  HASTE_DEVICE const Layout& at() const { return tile_.at; }
  HASTE_DEVICE bool gathers() const { return !kBackward && !tile_.in(Family::kBlock); }
  HASTE_DEVICE uint32_t* counter() const { return tile_.team.counter(tile_.index, 0); }

  // Starts to all-gather the blocks' outboxes into `inbox`. Both are in the tile's memory.
  HASTE_DEVICE void spread(const Slice& slice, int outbox, int inbox, Mailbox mailbox) {
    const int rank = tile_.team.rank, team = plan().team, offset = rank * slice.bytes + slice.offset;
    party_.barrier.sync();
    const uint4 vector = *shared<uint4>(tile_.memory + outbox + slice.offset);
    if (__builtin_expect(tile_.in(Family::kGrid), false)) {
      if (slice.first == 0) *reinterpret_cast<uint4*>(displace(tile_.mail(meetings_), offset, 1)) = vector;
      return party_.release(party_.barrier, counter());
    }
#pragma unroll 1
    for (int i = rank + slice.first; i < rank + team; i += slice.stride) {
      mailbox.send(min(unsigned(i), unsigned(i - team)), tile_.memory + inbox + offset, vector);
    }
    if (party_.thread == 0) mailbox.expect(team * slice.bytes);
  }

  // Ends a grid's meeting: waits for the team, and copies this block's mail to `inbox`.
  HASTE_DEVICE void fetch(int inbox, int offset, int bytes) {
    party_.await(tile_.team, counter(), meetings_ + 1);
    party_.copy(shared(tile_.memory + inbox), tile_.mail(meetings_++) + offset, bytes);
    commit_copies();
    await_copies<0>();
  }

  Tile tile_;
  Party party_;
  uint32_t operand_, product_;  // this thread's addresses
  int to_scale_;
  Slice operand_slice_, share_slice_;
  int n_ = 0;  // exchanges that have ended
  uint32_t meetings_ = 0;
};

}  // namespace haste::cuda
