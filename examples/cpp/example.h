// What the examples share: a layer with random data on the GPU, a check of it, and a timer.
#pragma once

#include <haste/haste.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <deque>
#include <functional>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// An array on the GPU, with its first values on the host.
template <class T>
struct Array {
  std::vector<T> host;
  T* device = nullptr;

  explicit Array(size_t count, double scale = 0) : host(count) {
    static std::mt19937 random;
    if (scale)
      std::generate(host.begin(), host.end(), [&] { return T(scale * (random() / 0x1p31 - 1)); });
    check(cudaMalloc(reinterpret_cast<void**>(&device), count * sizeof(T)));
    upload(host);
  }
  Array(const Array&) = delete;
  ~Array() { cudaFree(device); }

  void upload(const std::vector<T>& values) {
    check(cudaMemcpy(device, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
  }

  std::vector<T> download() const {
    std::vector<T> values(host.size());
    check(cudaMemcpy(values.data(), device, values.size() * sizeof(T), cudaMemcpyDefault));
    return values;
  }
};

// A float or double layer. It has every parameter, and the layer ignores those that its cell lacks.
template <class T>
struct Model {
  // Each input of the layer has a gradient. The state's is also that of the final state, at first.
  enum Name {
    kKernel,
    kRecurrent,
    kBias,
    kRecurrentBias,
    kGamma,
    kGammaH,
    kBetaH,
    kX,
    kH,
    kC,
    kCount
  };

  haste::Config config;
  haste::Layer layer;
  std::deque<Array<T>> inputs, gradients;
  Array<T> y, dy;
  Array<char> workspace, reserve;
  haste::Context context{nullptr, nullptr, workspace.device};
  haste::Sequence sequence{};

  Model(const haste::Config& config, size_t gates)
      : config(config),
        layer(config),
        y(size_t(config.steps) * config.batch * config.hidden_size),
        dy(y.host.size(), 1),
        workspace(layer.workspace_bytes()),
        reserve(layer.reserve_bytes()) {
    const size_t H = config.hidden_size, G = gates * H, N = config.batch, C = config.input_size;
    const size_t sizes[kCount] = {C * G, H * G, G, G, 2 * G, H, H, config.steps * N * C,
                                  N * H, N * H};
    for (int i = 0; i < kCount; ++i) {
      inputs.emplace_back(sizes[i], i <= kRecurrent ? 1 / std::sqrt(H) : 1);
      gradients.emplace_back(sizes[i], i >= kH);
    }
    sequence.x = inputs[kX].device;
    if (cublasCreate(&context.blas) != CUBLAS_STATUS_SUCCESS) throw std::runtime_error("no cuBLAS");
  }
  ~Model() { cublasDestroy(context.blas); }

  template <class Parameters>
  static Parameters parameters_in(const std::deque<Array<T>>& a) {
    return {a[0].device, a[1].device, a[2].device, a[3].device,
            a[4].device, a[5].device, a[6].device};
  }

  void reset_states() {
    for (int i : {kH, kC}) inputs[i].upload(inputs[i].host), gradients[i].upload(gradients[i].host);
  }

  void forward(bool training, bool by_steps = false) {
    const auto parameters = parameters_in<haste::Parameters>(inputs);
    const haste::State state{inputs[kH].device, inputs[kC].device};
    sequence.reserve = training ? reserve.device : nullptr;
    if (!by_steps) return layer.forward(context, parameters, sequence, state, y.device);
    for (int t = 0; t < config.steps; ++t)
      layer.forward_step(t, context, parameters, sequence, state, y.device);
  }

  void backward(bool by_steps = false) {
    const auto parameters = parameters_in<haste::Parameters>(inputs);
    const auto results = parameters_in<haste::Gradients>(gradients);
    const haste::State dstate{gradients[kH].device, gradients[kC].device};
    void* dx = gradients[kX].device;
    if (!by_steps)
      return layer.backward(context, parameters, sequence, dy.device, dstate, dx, results);
    for (int t = config.steps; t--;)
      layer.backward_step(t, context, parameters, sequence, dy.device, dstate, dx, results);
  }
};

inline bool report(const char* what, double error, double tolerance) {
  std::printf("%s: error %.1e, %s\n", what, error, error <= tolerance ? "ok" : "FAILED");
  return error <= tolerance;
}

// The largest gap between a gradient and a central difference, along one direction per input.
inline double gradient_error(Model<double>& model, bool by_steps) {
  const auto dot = [](const std::vector<double>& a, const std::vector<double>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  model.reset_states(), model.forward(true, by_steps), model.backward(by_steps);
  std::vector<std::vector<double>> gradients;
  for (const auto& gradient : model.gradients) gradients.push_back(gradient.download());
  double worst = 0;
  for (int i = 0; i < model.kCount; ++i) {
    Array<double>& input = model.inputs[i];
    const Array<double> direction(input.host.size(), 1);
    const auto loss = [&](double distance) {
      std::vector<double> moved = input.host;
      for (size_t j = 0; j < moved.size(); ++j) moved[j] += distance * direction.host[j];
      model.reset_states(), input.upload(moved), model.forward(false);
      double sum = dot(model.y.download(), model.dy.host);
      for (int s : {model.kH, model.kC})
        sum += dot(model.inputs[s].download(), model.gradients[s].host);
      input.upload(input.host);
      return sum;
    };
    const double slope = (loss(1e-6) - loss(-1e-6)) / 2e-6;
    const double error =
        std::abs(dot(gradients[i], direction.host) - slope) / (1 + std::abs(slope));
    if (!(error <= worst)) worst = std::isnan(error) ? INFINITY : error;
  }
  return worst;
}

// step(p, q, h, c) advances one unit, given its gates' xW + bias and hR + recurrent bias.
using UnitStep = std::function<void(const double* p, const double* q, double& h, double& c)>;
inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Compares the first steps of the first sequence with a plain loop.
inline double output_error(Model<float>& model, int gates, bool has_recurrent_bias,
                           const UnitStep& step) {
  const size_t N = model.config.batch, C = model.config.input_size, H = model.config.hidden_size;
  model.reset_states(), model.forward(false);
  const std::vector<float> y = model.y.download();
  const auto in = [&](int name) { return model.inputs[name].host.data(); };
  std::vector<double> h(in(model.kH), in(model.kH) + H), c(in(model.kC), in(model.kC) + H);
  double gap = 0, size = 0;
  for (size_t t = 0; t < 20; ++t) {
    const std::vector<double> old = h;
    for (size_t unit = 0; unit < H; ++unit) {
      double p[4], q[4];
      for (int g = 0; g < gates; ++g) {
        const size_t j = g * H + unit;
        p[g] = in(model.kBias)[j], q[g] = has_recurrent_bias * in(model.kRecurrentBias)[j];
        for (size_t k = 0; k < C; ++k)
          p[g] += double(in(model.kX)[t * N * C + k]) * in(model.kKernel)[k * gates * H + j];
        for (size_t k = 0; k < H; ++k) q[g] += old[k] * in(model.kRecurrent)[k * gates * H + j];
      }
      step(p, q, h[unit], c[unit]);
      gap += std::pow(y[t * N * H + unit] - h[unit], 2), size += h[unit] * h[unit];
    }
  }
  return std::sqrt(gap / size);
}

// The median of five runs, after a warm-up.
inline double milliseconds(const std::function<void()>& work) {
  std::vector<double> times;
  for (int i = 0; i < 6; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    check(cudaDeviceSynchronize());
    if (i > 0)
      times.push_back(
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
              .count());
  }
  std::sort(times.begin(), times.end());
  return times[2];
}

inline int check_and_time(haste::Cell cell, int gates, bool has_recurrent_bias,
                          const UnitStep& step) {
  Model<double> small({cell, haste::DType::kFloat64, 7, 3, 5, 16}, gates);
  Model<float> model({cell, haste::DType::kFloat32, 1000, 64, 512, 512}, gates);
  const bool passed =
      report("outputs", output_error(model, gates, has_recurrent_bias, step), 2e-3) &
      report("gradients", gradient_error(small, false), 1e-6);
  std::printf("float32, T=1000, N=64, C=H=512\n");
  std::printf("inference: %.2f ms\n", milliseconds([&] { model.forward(false); }));
  std::printf("training: %.2f ms\n", milliseconds([&] { model.forward(true), model.backward(); }));
  return !passed;
}
