// Fused recurrent layers on NVIDIA GPUs. docs/cpp.md is the manual.
//
// T is time, N batch, C input size, H hidden size and G the number of gates. All pointers are to
// dense, row-major device memory, aligned to 16 bytes. Elements have the layer's dtype, except that
// a state is float32 (float64 in a float64 layer). Errors are thrown as std::exception.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "haste/dtype.h"

namespace haste {

enum class Cell {
  kLstm,             // G = 4: i, g, f, o
  kGru,              // G = 3: z, r, n
  kSimpleRnn,        // G = 1
  kIndRnn,           // G = 1
  kLayerNormLstm,    // G = 4
  kLayerNormGru,     // G = 3
  kLayerNormIndRnn,  // G = 1
};

struct Config {
  Cell cell;
  DType dtype;
  int steps, batch, input_size, hidden_size;  // T, N, C, H
  bool exact = false;                         // true float32, rather than TF32's accuracy
  bool relu = false;                          // rather than tanh, for the simple RNN and IndRNNs
  double zoneout = 0;  // in evaluation: h = zoneout * old + (1 - zoneout) * new
};

// A cell's parameters, or their gradients. Those that it lacks are null.
template <class Pointer>
struct ParametersOf {
  Pointer kernel = nullptr;          // [C, G * H]
  Pointer recurrent = nullptr;       // [H, G * H]; IndRNNs: [H]
  Pointer bias = nullptr;            // [G * H], optional
  Pointer recurrent_bias = nullptr;  // [G * H], GRUs only, optional
  Pointer gamma = nullptr;           // LayerNorm LSTM and GRU: [2, G * H]; LayerNorm IndRNN: [H]
  Pointer gamma_h = nullptr;         // [H], LayerNorm LSTM only
  Pointer beta_h = nullptr;          // [H], LayerNorm LSTM only
};
using Parameters = ParametersOf<const void*>;
using Gradients = ParametersOf<void*>;

// Each is [N, H], and is updated in place. Only LSTMs have c.
struct State {
  void* h;
  void* c = nullptr;
};

// Where a call runs. It expects the handle's default modes. If the handle has another stream, the
// call sets this one, at which cuBLAS drops any workspace that it was given for the other.
struct Context {
  cublasHandle_t blas;
  cudaStream_t stream;
  void* workspace;  // Layer::workspace_bytes(), of any content
};

// What both passes take.
struct Sequence {
  const void* x;                          // [T, N, C]
  const uint8_t* zoneout_mask = nullptr;  // [T, N, H], optional, for training: 0 keeps the old h
  void* reserve = nullptr;                // Layer::reserve_bytes(); null for inference
};

// Holds no memory, and may be used from several threads. Calls only enqueue work on the stream.
class __attribute__((visibility("default"))) Layer {
 public:
  // Compiles the layer's kernels, unless they are cached, and loads them on the current device.
  explicit Layer(const Config& config);

  size_t workspace_bytes() const;
  size_t reserve_bytes() const;

  // Takes the state from the initial to the final one, and writes y [T, N, H] and the reserve.
  void forward(const Context& context, const Parameters& parameters, const Sequence& sequence,
               State state, void* y) const;

  // Takes dy [T, N, H], and the state's gradient from the final state's to the initial one's.
  // Writes dx [T, N, C] and the gradient of every parameter that was given.
  void backward(const Context& context, const Parameters& parameters, const Sequence& sequence,
                const void* dy, State dstate, void* dx, const Gradients& gradients) const;

  // The same for step t alone, over the same whole buffers. Backward steps go from T - 1 down. The
  // first of them writes the parameters' gradients, and the others add to them.
  void forward_step(int t, const Context& context, const Parameters& parameters,
                    const Sequence& sequence, State state, void* y) const;
  void backward_step(int t, const Context& context, const Parameters& parameters,
                     const Sequence& sequence, const void* dy, State dstate, void* dx,
                     const Gradients& gradients) const;

 private:
  Config config_;
};

}  // namespace haste
