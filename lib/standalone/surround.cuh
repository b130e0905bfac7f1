// The small kernels behind surround.h. NVRTC compiles them for one dtype, which surround.cc defines
// as kDType before it includes this file.
#pragma once

#include "cuda/device/common/units.cuh"
#include "cuda/planner/plan.h"
#include "standalone/vector_table.h"

namespace haste::standalone {

using cuda::kWarp;
using T = cuda::TypeOf<DType(kDType)>;
using Real = RealOf<T>;

__device__ int64_t global_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ Real warp_sum(Real value) {
  for (int distance = 1; distance < kWarp; distance *= 2)
    value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

// Kernels that sum over the rows have a block for every kWarp units of each plane.
__device__ int column_plane(const Problem& p) { return blockIdx.x / ceil_div(p.hidden, kWarp); }
__device__ int column_unit(const Problem& p) {
  return blockIdx.x % ceil_div(p.hidden, kWarp) * kWarp + threadIdx.x % kWarp;
}

// Such a block's kWarp warps add term(row) over the rows, in a fixed order. The first gets the
// sums.
template <class Term>
__device__ Real column_sum(int64_t rows, bool inside, Term term) {
  __shared__ Real parts[kWarp][kWarp];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  Real sum = 0;
  for (int64_t row = warp; inside && row < rows; row += kWarp) sum += term(row);
  parts[warp][lane] = sum;
  __syncthreads();
  for (int i = 1; i < kWarp; ++i) sum += parts[i][lane];
  return sum;
}

__device__ void deposit(T& to, Real value, bool adds) { to = T(adds ? Real(to) + value : value); }

// Calls f(index in the padded row, index in the dense row) for this lane's share of a row.
template <class F>
__device__ void for_each_value(const Problem& p, F f) {
  for (int gate = 0; gate < p.cell.gates; ++gate) {
    for (int unit = threadIdx.x % kWarp; unit < p.hidden; unit += kWarp)
      f(gate * p.width + unit, gate * p.hidden + unit);
  }
}

extern "C" __global__ void control_kernel(Problem p, int64_t rows, uint8_t* control,
                                          const uint8_t* mask) {
  const int64_t i = global_thread(), row = i / p.width, unit = i % p.width;
  if (row < rows) control[i] = unit < p.hidden && !mask[row * p.hidden + unit] ? kKeepH : 0;
}

extern "C" __global__ void gather_kernel(Problem p, void* vectors, VectorTable table) {
  const int i = global_thread(), j = i / p.width, unit = i % p.width;
  if (j >= p.cell.vectors) return;
  Real sum = 0;
  for (const void* part : table.parts[j]) {
    if (part && unit < p.hidden) sum += Real(static_cast<const T*>(part)[unit]);
  }
  static_cast<Real*>(vectors)[i] = sum;
}

extern "C" __global__ void scatter_kernel(Problem p, const Real* per_sequence, VectorTable table,
                                          bool adds) {
  const int j = column_plane(p), unit = column_unit(p);
  const Real sum = column_sum(p.batch, unit < p.hidden, [&](int64_t row) {
    return per_sequence[(row * p.cell.vectors + j) * p.width + unit];
  });
  for (void* part : table.parts[j]) {
    if (part && unit < p.hidden && threadIdx.x < kWarp)
      deposit(static_cast<T*>(part)[unit], sum, adds);
  }
}

extern "C" __global__ void normalize_kernel(Problem p, int64_t rows, T* values, const T* gamma,
                                            T* normal, Real* scales) {
  const int64_t row = global_thread() / kWarp, start = row * p.cell.gates * p.width;
  if (row >= rows) return;
  const Real count = p.cell.gates * p.hidden;
  Real sum = 0, squares = 0;
  for_each_value(p, [&](int i, int) { sum += Real(values[start + i]); });
  const Real mean = warp_sum(sum) / count;
  const auto gap = [&](int i) { return Real(values[start + i]) - mean; };
  for_each_value(p, [&](int i, int) { squares += gap(i) * gap(i); });
  const Real scale = 1 / sqrt(warp_sum(squares) / count + Real(kNormEpsilon));
  for_each_value(p, [&](int i, int dense) {
    const Real value = gap(i) * scale;
    if (normal) normal[start + i] = T(value);
    values[start + i] = T(Real(gamma[dense]) * value);
  });
  if (scales && threadIdx.x % kWarp == 0) scales[row] = scale;
}

extern "C" __global__ void gamma_gradient_kernel(Problem p, int64_t rows, const T* gradients,
                                                 const T* normal, T* dgamma, bool adds) {
  const int gate = column_plane(p), unit = column_unit(p);
  const Real sum = column_sum(rows, unit < p.hidden, [&](int64_t row) {
    const int64_t i = (row * p.cell.gates + gate) * p.width + unit;
    return Real(gradients[i]) * Real(normal[i]);
  });
  if (unit < p.hidden && threadIdx.x < kWarp) deposit(dgamma[gate * p.hidden + unit], sum, adds);
}

extern "C" __global__ void normalize_gradient_kernel(Problem p, int64_t rows, T* gradients,
                                                     const T* gamma, const T* normal,
                                                     const Real* scales) {
  const int64_t row = global_thread() / kWarp, start = row * p.cell.gates * p.width;
  if (row >= rows) return;
  const auto gradient = [&](int i, int dense) {
    return Real(gradients[start + i]) * Real(gamma[dense]);
  };
  Share<Real> share{Real(p.cell.gates * p.hidden)};
  for_each_value(p, [&](int i, int dense) {
    const Real value = Real(normal[start + i]);
    share.first += gradient(i, dense), share.second += gradient(i, dense) * value,
        share.third += value;
  });
  const auto known = RowMaths<true, cuda::Units<Real, 1, true>>::finish(
      {share.count, warp_sum(share.first), warp_sum(share.second), warp_sum(share.third)});
  for_each_value(p, [&](int i, int dense) {
    gradients[start + i] = T(
        (gradient(i, dense) - known.first - Real(normal[start + i]) * known.second) * scales[row]);
  });
}

}  // namespace haste::standalone
