// The sizes and the shared memory of the direct family's kernel.
#pragma once

#include "cuda/planner/plan.h"

namespace haste::cuda {

// Shared memory holds the operand, a table of scales, and the prefetched inputs. Offsets and sizes
// are in bytes.
struct DirectLayout {
  static constexpr int kPrefetchedSteps = 8;
  static constexpr int kPieceBytes = 2 * kChunk;  // one chunk's worth of a row of the operand

  // The tensor cores' eight columns hold this many sequences.
  static constexpr int rows_for(int lanes) { return 2 * lanes; }

  int threads = 0;  // a warp for each slab of units
  int depth = 0;    // chunks in a plane
  bool fits = false;

  // One sequence's part of the operand, and of a step's inputs with their control bytes. Both are
  // padded, so that neighbouring sequences start in different banks.
  int operand_row_bytes = 0, input_row_bytes = 0;
  int scale_table = 0, inputs = 0, shared_bytes = 0;

  constexpr DirectLayout(const Variant& variant, const Plan& plan, const Card&) {
    threads = ceil_div(variant.width, kSlab) * kWarp;
    depth = ceil_div(variant.width, kChunk);
    // Registers limit the depth, and more so if a thread has two units.
    fits = variant.cell.norms == 0 && depth * plan.lanes <= 4;

    operand_row_bytes = round_up(variant.sent_planes(), 2) * depth * kPieceBytes + 2 * kSlab;
    const int input_pieces = (variant.input_planes() * size_of(variant.dtype) / 2 + 1) * depth;
    input_row_bytes = (input_pieces | 1) * kPieceBytes;
    // Steps use two copies of the operand in turn. Threads without units write to two more.
    scale_table = 4 * plan.rows * operand_row_bytes;
    inputs = scale_table + 4 * kMmaWarps * sizeof(float);
    shared_bytes = inputs + kPrefetchedSteps * plan.rows * input_row_bytes;
  }
};

}  // namespace haste::cuda
