#include "standalone/surround.h"

#include "cuda/runtime/device.h"
#include "cuda/runtime/memo.h"

namespace haste::standalone {
namespace {

using cuda::kWarp;

cuda::LaunchShape for_threads(int64_t count) {
  constexpr unsigned kThreads = 256;
  return {unsigned(ceil_div(count, kThreads)), kThreads};
}

cuda::LaunchShape for_columns(const Problem& p, int planes) {
  return {unsigned(ceil_div(p.hidden, kWarp) * planes), kWarp * kWarp};
}

int64_t rows_of(const Problem& p) { return p.sequences() * p.steps; }

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that it is not reported again
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

const SurroundKernels& load_surround(DType dtype, int ordinal) {
  static auto& loaded = *new cuda::Memo<std::pair<DType, int>, SurroundKernels>;
  return loaded.get({dtype, ordinal}, [&] {
    const cuda::Device& device = cuda::device_at(ordinal);
    const cuda::Program program =
        device.program("constexpr int kDType = " + std::to_string(int(dtype)) +
                           ";\n#include <standalone/surround.cuh>\n",
                       device.limits);
    const auto kernel = [&](const char* name) {
      return cuda::Kernel(program, name, device.handle);
    };
    return SurroundKernels{kernel("control_kernel"),        kernel("gather_kernel"),
                           kernel("scatter_kernel"),        kernel("normalize_kernel"),
                           kernel("gamma_gradient_kernel"), kernel("normalize_gradient_kernel")};
  });
}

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
  // Setting the stream, even to the same one, discards a workspace that the caller gave the handle.
  cudaStream_t current;
  check_blas(cublasGetStream(blas, &current));
  if (current != stream) check_blas(cublasSetStream(blas, stream));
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
  const int64_t rows = rows_of(problem);
  kernels->control.launch(for_threads(rows * problem.width), stream, problem, rows, control,
                          zoneout_mask);
}

void Surround::gather_vectors(void* vectors, VectorTable parameters) const {
  kernels->gather.launch(for_threads(problem.cell.vectors * problem.width), stream, problem,
                         vectors, parameters);
}

void Surround::scatter_vector_gradients(const void* per_sequence, VectorTable gradients,
                                        bool adds) const {
  kernels->scatter.launch(for_columns(problem, problem.cell.vectors), stream, problem, per_sequence,
                          gradients, adds);
}

void Surround::normalize(void* projected, const void* gamma, void* normal, void* scales) const {
  const int64_t rows = rows_of(problem);
  kernels->normalize.launch(for_threads(rows * kWarp), stream, problem, rows, projected, gamma,
                            normal, scales);
}

void Surround::normalize_gradient(void* dprojected, const void* gamma, const void* normal,
                                  const void* scales, void* dgamma, bool adds) const {
  const int64_t rows = rows_of(problem);
  kernels->gamma_gradient.launch(for_columns(problem, problem.cell.gates), stream, problem, rows,
                                 dprojected, normal, dgamma, adds);
  kernels->normalize_gradient.launch(for_threads(rows * kWarp), stream, problem, rows, dprojected,
                                     gamma, normal, scales);
}

}  // namespace haste::standalone
