// The work around the recurrence that XLA does for the Python package.
#pragma once

#include <cublas_v2.h>

#include "core/problem.h"
#include "cuda/runtime/kernel.h"
#include "standalone/vector_table.h"

namespace haste::standalone {

// Throws "CUDA could not <action>" with the reason, unless the status is success.
void check(cudaError_t status, const char* action);

// The kernels of surround.cuh for one dtype, on one device.
struct SurroundKernels {
  cuda::Kernel control, gather, scatter, normalize, gamma_gradient, normalize_gradient;
};

// Only the first call with these arguments is slow.
const SurroundKernels& load_surround(DType dtype, int ordinal);

// Row-major. `pitch` elements lie between rows, and `gate_pitch` between the matrices of a batch.
struct Matrix {
  const void* values;
  int64_t pitch, gate_pitch;
  bool transposed = false;
};

// Every function enqueues work for the rows of `problem`: all of its sequences and steps.
struct Surround {
  const Problem& problem;
  cublasHandle_t blas;
  cudaStream_t stream;
  const SurroundKernels* kernels = nullptr;

  // For each of `count` gates, c [m, n] = a [m, k] * b [k, n], plus c if it `adds`.
  void multiply(int count, int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, Matrix c,
                bool adds) const;

  // Copies `runs` runs of units between lengths H and W. Widening pads with zeros.
  void widen(void* to, const void* from, size_t runs, int element_bytes) const;
  void narrow(void* to, const void* from, size_t runs, int element_bytes) const;

  void write_control(void* control, const uint8_t* zoneout_mask) const;
  void gather_vectors(void* vectors, VectorTable parameters) const;
  void scatter_vector_gradients(const void* per_sequence, VectorTable gradients, bool adds) const;

  // gamma * LN(xW) in place. The normalised values and their real scales are kept, unless null.
  void normalize(void* projected, const void* gamma, void* normal, void* scales) const;
  void normalize_gradient(void* dprojected, const void* gamma, const void* normal,
                          const void* scales, void* dgamma, bool adds) const;
};

}  // namespace haste::standalone
