#include <nvrtc.h>

#include <algorithm>
#include <future>
#include <optional>

#include "core/check.h"
#include "cuda/runtime/run.h"
#include "standalone/cells.h"

namespace haste {
namespace standalone {
namespace {

// Hands out aligned pieces of a buffer. Over a null buffer it only counts.
struct Arena {
  void* buffer;
  size_t used = 0;

  char* take(size_t bytes) {
    char* const piece = buffer && bytes ? static_cast<char*>(buffer) + used : nullptr;
    used += round_up(bytes, 256);
    return piece;
  }
};

int current_device() {
  int ordinal;
  check(cudaGetDevice(&ordinal), "find a device");
  return ordinal;
}

Problem problem_of(const Config& config, int steps, bool backward, bool saves, bool masked) {
  Problem problem{};
  problem.cell = find_cell(kCellTraits[int(config.cell)].name);
  problem.dtype = config.dtype, problem.exact = config.exact, problem.relu = config.relu;
  problem.backward = backward, problem.saves = saves, problem.inner = config.batch;
  problem.set_zoneout(0, config.zoneout);
  set_sizes(problem, 1, config.batch, steps, config.hidden_size);
  problem.control_width = masked ? problem.width : 0;
  return problem;
}

// Compiles and loads, side by side, every kernel that a call of the layer may need.
void load_kernels(const Config& config) {
  problem_of(config, config.steps, false, false, false);  // Bad sizes throw before CUDA starts.
  cuda::set_nvrtc_files({cuda::file_of(reinterpret_cast<const void*>(nvrtcVersion))});
  const int ordinal = current_device();
  std::vector<std::future<void>> loads;
  for (const bool masked : {false, true}) {
    for (const auto& [backward, saves] : {std::pair(false, false), {false, true}, {true, true}}) {
      const Problem problem = problem_of(config, config.steps, backward, saves, masked);
      loads.push_back(std::async(std::launch::async, [=] { cuda::load_pass(problem, ordinal); }));
    }
  }
  load_surround(config.dtype, ordinal);
  for (std::future<void>& load : loads) load.get();
}

// One pass over `count` steps from step `first` on.
class Run {
 public:
  Arena scratch, reserve;

  Run(const Config& config, const Context& context, const Sequence& sequence, bool backward,
      int first, int count)
      : scratch{context.workspace},
        reserve{sequence.reserve},
        config_(config),
        sequence_(sequence),
        first_(first),
        call_{problem_of(config, count, backward, sequence.reserve, sequence.zoneout_mask), {}},
        surround_{call_, context.blas, context.stream} {
    const CellInfo& cell = call_.cell;
    element_ = size_of(config.dtype), real_ = size_of(real_of(config.dtype));
    rows_ = size_t(count) * config.batch, padded_ = call_.width != call_.hidden;

    const size_t plane = size_t(call_.width) * element_, gates = cell.gates * plane,
                 state = size_t(config.batch) * call_.width * real_;
    call_.saved = kept(cell.saved * plane), call_.previous = kept(plane);
    call_.scales = kept(cell.norms ? kMaxNorms * real_ : 0);
    normal_ = kept(normalizes() * gates), input_scales_ = kept(normalizes() * real_);

    call_.projected = scratch.take(rows_ * gates);
    call_.vectors = scratch.take(size_t(cell.vectors) * call_.width * real_);
    call_.control = scratch.take(rows_ * call_.width);
    call_.vector_gradients = scratch.take(backward * cell.vectors * state);
    call_.product_gradient = scratch.take(backward * cell.splits_gradient * rows_ * gates);
    call_.workspace = scratch.take(call_.workspace_bytes = cuda::workspace_bytes(call_));
    call_.recurrent = scratch.take(padded_ * cell.dense * call_.width * gates);
    call_.output = scratch.take(padded_ * rows_ * plane);
    for (int s = 0; s < cell.states; ++s) call_.carry_out[s] = scratch.take(padded_ * state);
  }

  void forward(const Parameters& parameters, State state, void* y) {
    prepare(parameters, state, y);
    if (padded_)
      check(cudaMemsetAsync(call_.projected, 0, rows_ * gates(call_.projected).pitch * element_,
                            surround_.stream),
            "clear xW");
    surround_.multiply(pieces(), rows_, piece(), config_.input_size, inputs(sequence_.x),
                       weights(parameters.kernel), gates(call_.projected), false);
    if (normalizes())
      surround_.normalize(call_.projected, parameters.gamma, normal_, input_scales_);
    recur(state);
    if (padded_)
      surround_.narrow(step_of(y, call_.hidden * element_), call_.output, rows_, element_);
  }

  void backward(const Parameters& parameters, const void* dy, State dstate, void* dx,
                const Gradients& gradients) {
    const VectorTable vector_gradients = vector_table(config_, call_.cell, gradients);
    if (!sequence_.reserve || !dx)
      throw std::invalid_argument("backward needs dx and the forward pass's reserve");
    prepare(parameters, dstate, dy);
    if (padded_)
      surround_.widen(call_.output, step_of(dy, call_.hidden * element_), rows_, element_);
    recur(dstate);

    const bool adds = first_ + call_.steps < config_.steps;
    surround_.scatter_vector_gradients(call_.vector_gradients, vector_gradients, adds);
    if (call_.cell.dense) {
      const void* of_product =
          call_.cell.splits_gradient ? call_.product_gradient : call_.projected;
      surround_.multiply(pieces(), call_.hidden, piece(), rows_,
                         {call_.previous, call_.width, 0, true}, gates(of_product),
                         weights(gradients.recurrent), adds);
    }
    if (normalizes())
      surround_.normalize_gradient(call_.projected, parameters.gamma, normal_, input_scales_,
                                   gradients.gamma, adds);
    surround_.multiply(pieces(), config_.input_size, piece(), rows_, inputs(sequence_.x, true),
                       gates(call_.projected), weights(gradients.kernel), adds);
    for (int i = 0; i < pieces(); ++i) {
      const auto part = [&](Matrix all, bool transposed) {
        return Matrix{static_cast<const char*>(all.values) + i * all.gate_pitch * element_,
                      all.pitch, 0, transposed};
      };
      surround_.multiply(1, rows_, config_.input_size, piece(), part(gates(call_.projected), false),
                         part(weights(parameters.kernel), true), inputs(dx), i > 0);
    }
  }

 private:
  bool normalizes() const { return kCellTraits[int(config_.cell)].normalizes_input; }

  char* step_of(const void* buffer, size_t row_bytes) const {
    return buffer ? const_cast<char*>(static_cast<const char*>(buffer)) +
                        size_t(first_) * config_.batch * row_bytes
                  : nullptr;
  }

  char* kept(size_t row_bytes) {
    return step_of(reserve.take(size_t(config_.steps) * config_.batch * row_bytes), row_bytes);
  }

  // Matmuls go gate by gate if the kernels' rows are padded, and otherwise take all gates at once.
  int pieces() const { return padded_ ? call_.cell.gates : 1; }
  int64_t piece() const { return int64_t{call_.cell.gates} / pieces() * call_.hidden; }
  Matrix gates(const void* values) const {
    return {values, int64_t{call_.cell.gates} * call_.width, call_.width};
  }
  Matrix weights(const void* values) const {
    return {values, int64_t{call_.cell.gates} * call_.hidden, call_.hidden};
  }
  Matrix inputs(const void* values, bool transposed = false) const {
    return {step_of(values, size_t(config_.input_size) * element_), config_.input_size, 0,
            transposed};
  }

  // Finds the kernels, and points the call at the caller's buffers or at padded copies of them.
  void prepare(const Parameters& parameters, State state, const void* output) {
    const VectorTable vectors = vector_table(config_, call_.cell, parameters);
    const void* const needed[] = {scratch.buffer,
                                  sequence_.x,
                                  output,
                                  state.h,
                                  call_.cell.states > 1 ? state.c : state.h,
                                  parameters.recurrent};
    for (const void* pointer : needed) {
      if (!pointer || reinterpret_cast<uintptr_t>(pointer) % 16 ||
          reinterpret_cast<uintptr_t>(sequence_.reserve) % 16) {
        throw std::invalid_argument(
            "the workspace, the reserve, x, y or dy, the state and R must be there, aligned to 16 "
            "bytes");
      }
    }
    device_ = current_device();
    context_.emplace(cuda::device_at(device_).handle);
    surround_.kernels = &load_surround(config_.dtype, device_);
    surround_.gather_vectors(call_.vectors, vectors);
    if (sequence_.zoneout_mask) {
      surround_.write_control(
          call_.control, reinterpret_cast<uint8_t*>(step_of(sequence_.zoneout_mask, call_.hidden)));
    }
    for (int s = 0; s < call_.cell.states; ++s) {
      void* const given = s ? state.c : state.h;
      if (padded_) surround_.widen(call_.carry_out[s], given, config_.batch, real_);
      call_.carry_in[s] = call_.carry_out[s] = padded_ ? call_.carry_out[s] : given;
    }
    if (!padded_) {
      call_.recurrent = const_cast<void*>(parameters.recurrent),
      call_.output = step_of(output, call_.hidden * element_);
    } else if (call_.cell.dense) {
      const size_t row = size_t(call_.cell.gates) * call_.width * element_;
      check(cudaMemsetAsync(call_.recurrent, 0, call_.width * row, surround_.stream), "clear R");
      surround_.widen(call_.recurrent, parameters.recurrent,
                      size_t(call_.hidden) * call_.cell.gates, element_);
    }
  }

  void recur(State state) const {
    cuda::load_pass(call_, device_).run(call_, surround_.stream);
    for (int s = 0; padded_ && s < call_.cell.states; ++s)
      surround_.narrow(s ? state.c : state.h, call_.carry_out[s], config_.batch, real_);
  }

  const Config& config_;
  const Sequence& sequence_;
  int first_, element_, real_, device_ = 0;
  std::optional<cuda::ContextScope> context_;  // for a thread that has not used CUDA yet
  size_t rows_;
  bool padded_;
  Call call_;
  Surround surround_;
  void *normal_, *input_scales_;  // of the input's LayerNorm, in the reserve
};

}  // namespace
}  // namespace standalone

using standalone::Run;

Layer::Layer(const Config& config) : config_(config) {
  in_range("the cell", int(config.cell), 0, std::size(standalone::kCellTraits) - 1);
  in_range("the dtype", int(config.dtype), 0, int(DType::kFloat64));
  in_range("the number of steps", config.steps, 1, kMaxSteps);
  in_range("the batch size", config.batch, 1, kMaxSequences);
  in_range("the input size", config.input_size, 1, INT32_MAX);
  if (!(config.zoneout >= 0 && config.zoneout <= 1))
    throw std::invalid_argument("zoneout must be from 0 to 1");
  standalone::load_kernels(config);
}

size_t Layer::workspace_bytes() const {
  const auto bytes = [&](bool backward) {
    return Run(config_, {}, {}, backward, 0, config_.steps).scratch.used;
  };
  return std::max(bytes(false), bytes(true));
}

size_t Layer::reserve_bytes() const {
  return Run(config_, {}, {}, false, 0, config_.steps).reserve.used;
}

void Layer::forward(const Context& context, const Parameters& parameters, const Sequence& sequence,
                    State state, void* y) const {
  Run(config_, context, sequence, false, 0, config_.steps).forward(parameters, state, y);
}

void Layer::backward(const Context& context, const Parameters& parameters, const Sequence& sequence,
                     const void* dy, State dstate, void* dx, const Gradients& gradients) const {
  Run(config_, context, sequence, true, 0, config_.steps)
      .backward(parameters, dy, dstate, dx, gradients);
}

void Layer::forward_step(int t, const Context& context, const Parameters& parameters,
                         const Sequence& sequence, State state, void* y) const {
  Run(config_, context, sequence, false, in_range("t", t, 0, config_.steps - 1), 1)
      .forward(parameters, state, y);
}

void Layer::backward_step(int t, const Context& context, const Parameters& parameters,
                          const Sequence& sequence, const void* dy, State dstate, void* dx,
                          const Gradients& gradients) const {
  Run(config_, context, sequence, true, in_range("t", t, 0, config_.steps - 1), 1)
      .backward(parameters, dy, dstate, dx, gradients);
}

}  // namespace haste
