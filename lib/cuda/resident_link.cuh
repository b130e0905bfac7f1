// A pointwise thread's side of the exchanges in a resident block. walk.cuh has the interface.
#pragma once

#include "cuda/resident_tile.cuh"

namespace haste::cuda {

// kFamily is the family, if the loop is compiled for only one.
constexpr auto kAnyFamily = Family(-1);
template <class Pass, Family kFamily>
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
      : tile_(team, tile), party_{{}, thread} {
    const int per_row = at().units / X::kLanes;
    present = thread < plan().rows * per_row;
    row = min(thread / per_row, plan().rows - 1), unit = thread % per_row * X::kLanes;
    tile_.pin(), party_.barrier = tile_.party_barrier();
    const OperandSlot slot(plan(), row, unit);
    operand_ = pinned(tile_.memory + (gathers() ? at().outbox : at().operand) + slot.value);
    to_scale_ = kScaled<T> ? pinned(slot.scale) : 0;
    product_ = pinned(tile_.memory + at().product + tile_.product_offset(row, unit));
    operand_flip_ = in(Family::kCluster) ? uniform(at().operand_flip) : 0;
    product_flip_ = in(Family::kCluster) && kBackward ? uniform(at().product_flip) : 0;
    plane_bytes_ = uniform(kBackward ? at().plane_bytes : at().units * int(sizeof(float)));
    source_bytes_ = uniform(at().source_bytes), sources_ = uniform(at().sources);
    if (!kBackward) operand_slice_ = Slice(party_, at().plane_bytes);
    if (Pass::Cell::kNorms) share_slice_ = Slice(party_, at().units / kSlab * plan().rows * int(sizeof(float4)));
  }

  HASTE_DEVICE void send(const X* sent) {
    const int flip = (n_ & 1) * operand_flip_;
    write_operand<T, Pass::kSent>(shared(operand_ + (kBackward ? flip : 0)), to_scale_, plane_bytes_, sent, present);
    if (gathers()) return spread(operand_slice_, at().outbox, at().operand + flip, tile_.mailbox(n_ & 1));
    tile_.operand_barrier().arrive();
  }

  HASTE_DEVICE void deliver() {
    if (kBackward && in(Family::kCluster)) tile_.mailbox(n_ & 1).expect(at().scattered_bytes, party_.thread == 0);
    if (__builtin_expect(!in(Family::kGrid), true)) return;
    if constexpr (kBackward) {
      party_.release(tile_.product_barrier(), counter());
      fetch(at().product, tile_.team.rank * at().product_bytes, at().sources * at().source_bytes);
      party_.barrier.sync();
    } else {
      fetch(at().operand, 0, plan().team * operand_slice_.bytes);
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
      tile_.mailbox(n_ & 1).await(n_ >> 1);
    }
    ++n_;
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
    constexpr int kBatch = source_batch(kFamily == kAnyFamily ? Family::kBlock : kFamily, kBackward);
    int left = sources_ - add(std::integral_constant<int, kBatch>{}, true);
    if (__builtin_expect(left <= 0, true)) return;
    if constexpr (kBackward && kFamily != Family::kBlock) {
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
          share.count, share.first, share.second};
    }
    if (!alone) spread(share_slice_, outbox, shares, tile_.mailbox(2 + stage));
    if (in(Family::kCluster)) {
      tile_.mailbox(2 + stage).await(n_ - 1);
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
      offset = pinned(party.thread % vectors * 16), stride = pinned(party.barrier.threads / vectors);
      first = pinned(party.thread / vectors < stride ? party.thread / vectors : kMaxCluster);
    }
  };

  HASTE_DEVICE const Plan& plan() const { return tile_.team.plan; }
  HASTE_DEVICE const Layout& at() const { return tile_.at; }
  HASTE_DEVICE bool in(Family family) const { return kFamily == kAnyFamily ? tile_.in(family) : kFamily == family; }
  HASTE_DEVICE bool gathers() const { return !kBackward && !in(Family::kBlock); }
  HASTE_DEVICE uint32_t* counter() const { return tile_.team.counter(tile_.index, 0); }

  // Starts to all-gather the blocks' outboxes into `inbox`. Both are in the tile's memory.
  HASTE_DEVICE void spread(const Slice& slice, int outbox, int inbox, Mailbox mailbox) {
    const int rank = tile_.team.rank, team = tile_.team.size, offset = rank * slice.bytes + slice.offset;
    party_.barrier.sync();
    const uint4 vector = *shared<uint4>(tile_.memory + outbox + slice.offset);
    if (__builtin_expect(in(Family::kGrid), false)) {
      if (slice.first == 0) *reinterpret_cast<uint4*>(displace(tile_.mail(meetings_), offset, 1)) = vector;
      return party_.release(party_.barrier, counter());
    }
#pragma unroll 1
    for (unsigned target = rank + slice.first; target < rank + team; target += slice.stride) {
      mailbox.send(min(target, target - team), tile_.memory + inbox + offset, vector);
      if ((target += slice.stride) >= rank + team) break;  // two at a time, for fewer jumps
      mailbox.send(min(target, target - team), tile_.memory + inbox + offset, vector);
    }
    mailbox.expect(team * slice.bytes, party_.thread == 0);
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
  int to_scale_, operand_flip_, product_flip_, source_bytes_, sources_;
  int plane_bytes_;  // between gates, in the operand or the product
  Slice operand_slice_, share_slice_;
  int n_ = 0;  // exchanges that have ended
  uint32_t meetings_ = 0;
};

}  // namespace haste::cuda
