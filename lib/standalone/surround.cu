#include "cuda/device/common/units.cuh"
#include "cuda/runtime/kernels.h"
#include "standalone/surround.h"

namespace haste::standalone {
namespace {

using cuda::check;
using cuda::kWarp;
constexpr int kThreads = 256;

__device__ int64_t global_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class Real>
__device__ Real warp_sum(Real value) {
  for (int distance = 1; distance < kWarp; distance *= 2)
    value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

// A block of kWarp x kWarp threads adds term(row) over the rows, for each of its kWarp columns, in
// a fixed order. The threads of its first row get the sums.
template <class Real, class Term>
__device__ Real column_sum(int64_t rows, bool inside, Term term) {
  __shared__ Real parts[kWarp][kWarp];
  Real sum = 0;
  for (int64_t row = threadIdx.y; inside && row < rows; row += kWarp) sum += term(row);
  parts[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  for (int i = 1; i < kWarp; ++i) sum += parts[i][threadIdx.x];
  return sum;
}

template <class T, class Real>
__device__ void deposit(T& to, Real value, bool adds) {
  to = T(adds ? Real(to) + value : value);
}

// Calls f(index in the padded row, index in the dense row) for this lane's share of a row.
template <class F>
__device__ void for_each_value(const Problem& p, F f) {
  for (int gate = 0; gate < p.cell.gates; ++gate) {
    for (int unit = threadIdx.x % kWarp; unit < p.hidden; unit += kWarp)
      f(gate * p.width + unit, gate * p.hidden + unit);
  }
}

__global__ void control_kernel(Problem p, int64_t rows, uint8_t* control, const uint8_t* mask) {
  const int64_t i = global_thread(), row = i / p.width, unit = i % p.width;
  if (row < rows) control[i] = unit < p.hidden && !mask[row * p.hidden + unit] ? kKeepH : 0;
}

template <class T, class Real = RealOf<T>>
__global__ void gather_kernel(Problem p, void* vectors, VectorTable table) {
  const int i = global_thread(), j = i / p.width, unit = i % p.width;
  if (j >= p.cell.vectors) return;
  Real sum = 0;
  for (const void* part : table.parts[j]) {
    if (part && unit < p.hidden) sum += Real(static_cast<const T*>(part)[unit]);
  }
  static_cast<Real*>(vectors)[i] = sum;
}

template <class T, class Real = RealOf<T>>
__global__ void scatter_kernel(Problem p, const Real* per_sequence, VectorTable table, bool adds) {
  const int unit = global_thread(), j = blockIdx.y;
  const Real sum = column_sum<Real>(p.batch, unit < p.hidden, [&](int64_t row) {
    return per_sequence[(row * p.cell.vectors + j) * p.width + unit];
  });
  for (void* part : table.parts[j]) {
    if (part && unit < p.hidden && threadIdx.y == 0)
      deposit(static_cast<T*>(part)[unit], sum, adds);
  }
}

template <class T, class Real = RealOf<T>>
__global__ void normalize_kernel(Problem p, int64_t rows, T* values, const T* gamma, T* normal,
                                 Real* scales) {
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

template <class T, class Real = RealOf<T>>
__global__ void gamma_gradient_kernel(Problem p, int64_t rows, const T* gradients, const T* normal,
                                      T* dgamma, bool adds) {
  const int unit = global_thread(), gate = blockIdx.y;
  const Real sum = column_sum<Real>(rows, unit < p.hidden, [&](int64_t row) {
    const int64_t i = (row * p.cell.gates + gate) * p.width + unit;
    return Real(gradients[i]) * Real(normal[i]);
  });
  if (unit < p.hidden && threadIdx.y == 0) deposit(dgamma[gate * p.hidden + unit], sum, adds);
}

template <class T, class Real = RealOf<T>>
__global__ void normalize_gradient_kernel(Problem p, int64_t rows, T* gradients, const T* gamma,
                                          const T* normal, const Real* scales) {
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

template <class F>
void launch_with_type(DType dtype, F f) {
  with_dtype<__nv_bfloat16, __half>(dtype, f);
  check(cudaGetLastError(), "launch a kernel");
}

unsigned blocks_for(int64_t threads) { return ceil_div(threads, kThreads); }
int64_t rows_of(const Problem& p) { return p.sequences() * p.steps; }
dim3 column_blocks(const Problem& p, int planes) { return dim3(ceil_div(p.hidden, kWarp), planes); }
const dim3 kColumnThreads(kWarp, kWarp);

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
}

}  // namespace

// cuBLAS is column-major, so this asks it for the transposed product.
void Surround::multiply(int count, int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, Matrix c,
                        bool adds) const {
  constexpr cudaDataType kTypes[] = {CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F};
  const cudaDataType type = kTypes[int(problem.dtype)];
  const bool doubles = problem.dtype == DType::kFloat64,
             tf32 = problem.dtype == DType::kFloat32 && !problem.exact;
  const Rate one = 1, kept = adds;
  const auto scalar = [&](const Rate& rate) {
    return doubles ? static_cast<const void*>(&rate.full) : &rate.single;
  };
  const auto operation = [](Matrix matrix) {
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  check_blas(cublasSetStream(blas, stream));
  check_blas(cublasGemmStridedBatchedEx_64(
      blas, operation(b), operation(a), n, m, k, scalar(one), b.values, type, b.pitch, b.gate_pitch,
      a.values, type, a.pitch, a.gate_pitch, scalar(kept), const_cast<void*>(c.values), type,
      c.pitch, c.gate_pitch, count,
      doubles ? CUBLAS_COMPUTE_64F
      : tf32  ? CUBLAS_COMPUTE_32F_FAST_TF32
              : CUBLAS_COMPUTE_32F,
      CUBLAS_GEMM_DEFAULT));
}

void Surround::widen(void* to, const void* from, size_t runs, int element_bytes) const {
  const size_t narrow = size_t(problem.hidden) * element_bytes,
               wide = size_t(problem.width) * element_bytes;
  check(cudaMemsetAsync(to, 0, runs * wide, stream), "clear a buffer");
  check(cudaMemcpy2DAsync(to, wide, from, narrow, narrow, runs, cudaMemcpyDeviceToDevice, stream),
        "copy");
}

void Surround::narrow(void* to, const void* from, size_t runs, int element_bytes) const {
  const size_t narrow = size_t(problem.hidden) * element_bytes,
               wide = size_t(problem.width) * element_bytes;
  check(cudaMemcpy2DAsync(to, narrow, from, wide, narrow, runs, cudaMemcpyDeviceToDevice, stream),
        "copy");
}

void Surround::write_control(void* control, const uint8_t* zoneout_mask) const {
  control_kernel<<<blocks_for(rows_of(problem) * problem.width), kThreads, 0, stream>>>(
      problem, rows_of(problem), static_cast<uint8_t*>(control), zoneout_mask);
  check(cudaGetLastError(), "launch a kernel");
}

void Surround::gather_vectors(void* vectors, VectorTable parameters) const {
  launch_with_type(problem.dtype, [&](auto type) {
    using T = decltype(type);
    gather_kernel<T><<<blocks_for(problem.cell.vectors * problem.width), kThreads, 0, stream>>>(
        problem, vectors, parameters);
  });
}

void Surround::scatter_vector_gradients(const void* per_sequence, VectorTable gradients,
                                        bool adds) const {
  launch_with_type(problem.dtype, [&](auto type) {
    using T = decltype(type);
    scatter_kernel<T><<<column_blocks(problem, problem.cell.vectors), kColumnThreads, 0, stream>>>(
        problem, static_cast<const RealOf<T>*>(per_sequence), gradients, adds);
  });
}

void Surround::normalize(void* projected, const void* gamma, void* normal, void* scales) const {
  launch_with_type(problem.dtype, [&](auto type) {
    using T = decltype(type);
    normalize_kernel<T><<<blocks_for(rows_of(problem) * kWarp), kThreads, 0, stream>>>(
        problem, rows_of(problem), static_cast<T*>(projected), static_cast<const T*>(gamma),
        static_cast<T*>(normal), static_cast<RealOf<T>*>(scales));
  });
}

void Surround::normalize_gradient(void* dprojected, const void* gamma, const void* normal,
                                  const void* scales, void* dgamma, bool adds) const {
  launch_with_type(problem.dtype, [&](auto type) {
    using T = decltype(type);
    T* const gradients = static_cast<T*>(dprojected);
    const T* const values = static_cast<const T*>(normal);
    gamma_gradient_kernel<T>
        <<<column_blocks(problem, problem.cell.gates), kColumnThreads, 0, stream>>>(
            problem, rows_of(problem), gradients, values, static_cast<T*>(dgamma), adds);
    normalize_gradient_kernel<T><<<blocks_for(rows_of(problem) * kWarp), kThreads, 0, stream>>>(
        problem, rows_of(problem), gradients, static_cast<const T*>(gamma), values,
        static_cast<const RealOf<T>*>(scales));
  });
}

}  // namespace haste::standalone
