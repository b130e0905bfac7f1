#include "fixture.h"

#define HASTE_ISA fixture
#include "cells/registry.h"
#include "core/check.h"
#include "cpu/simd.h"

namespace haste::testing {
namespace {

namespace simd = cpu::fixture;

// Calls f(index, pointer) for each vector of an array.
template <class F>
void for_each_vector(DType dtype, const std::vector<char>& bytes, F f) {
  simd::with_type(dtype, [&](auto type) {
    using T = decltype(type);
    using X = simd::Simd<RealOf<T>>;
    T* elements = reinterpret_cast<T*>(const_cast<char*>(bytes.data()));
    for (size_t i = 0; i + X::kLanes <= bytes.size() / sizeof(T); i += X::kLanes)
      f(X(0), i, elements + i);
  });
}

}  // namespace

void*& Array::pointer(Buffers& buffers) const {
  return *reinterpret_cast<void**>(reinterpret_cast<char*>(&buffers) + member);
}

std::vector<double> Array::values() const {
  std::vector<double> all(bytes.size() / size_of(dtype));
  for_each_vector(dtype, bytes, [&](auto x, size_t first, const auto* from) {
    x = x.load(from);
    for (int i = 0; i < x.kLanes; ++i) all[first + i] = x.v[i];
  });
  return all;
}

Fixture::Fixture(const Problem& p, const Options& options, Random& random)
    : problem(p), magnitude(options.magnitude) {
  const size_t width = p.width, hidden = p.hidden, sequences = p.sequences();
  const size_t positions = sequences * p.steps, gates = p.cell.gates;
  const DType real = real_of(p.dtype);
  // Inputs are uniform in +-scale, and zero in the units beyond the layer's.
  const auto add = [&](std::string name, size_t member, DType dtype, size_t count, bool output,
                       double scale = 1) -> Array& {
    Array array{member, dtype, output, std::vector<char>(count * size_of(dtype), output ? -1 : 0)};
    for_each_vector(dtype, array.bytes, [&](auto x, size_t first, auto* to) {
      if (output) return;
      const uint64_t bits = random();
      for (int i = 0; i < x.kLanes; ++i) {
        x.v[i] = first % width + i < hidden ? int16_t(bits >> 16 * i) * (scale / 32768) : 0;
      }
      x.store(to);
    });
    return arrays[name] = std::move(array);
  };
#define ADD(name, ...) add(#name, offsetof(Buffers, name), __VA_ARGS__)
  ADD(projected, p.dtype, positions * gates * width, p.backward, magnitude);
  ADD(output, p.dtype, positions * width, !p.backward, magnitude);
  ADD(vectors, p.vector_dtype(), p.groups * p.cell.vectors * width, false, 0.9);
  if (p.cell.dense) {
    auto& bytes =
        ADD(recurrent, p.dtype, p.groups * width * gates * width, false, 2 / std::sqrt(hidden))
            .bytes;
    // Parts of R differ in magnitude, as a kernel may scale each on its own.
    for_each_vector(p.dtype, bytes, [&](auto x, size_t first, auto* at) {
      const int halvings =
          (first % (gates * width) / 32 + 1) % 2 + (first / (gates * width) / 32 + 1) % 2;
      (x.load(at) * decltype(x)(std::exp2(-halvings))).store(at);
    });
    const size_t row = gates * width * size_of(p.dtype);
    for (int g = 0; g < p.groups; ++g)
      std::fill_n(bytes.data() + (g * width + hidden) * row, (width - hidden) * row, 0);
  }
  for (int s = 0; s < p.cell.states; ++s) {
    const auto add_state = [&](std::string name, size_t member, size_t count, bool output) {
      add(name + "hc"[s], member + s * sizeof(void*), real, count * width, output, magnitude);
    };
    add_state("carry_out_", offsetof(Buffers, carry_out), sequences, true);
    if (options.carry) add_state("carry_in_", offsetof(Buffers, carry_in), sequences, false);
    if (p.has_history[s]) add_state("history_", offsetof(Buffers, history), positions, !p.backward);
  }
  if (p.saves) {
    ADD(saved, p.dtype, positions * p.cell.saved * width, !p.backward, 0.5);
    ADD(previous, p.dtype, positions * width, !p.backward);
    if (p.cell.norms) ADD(scales, real, positions * kMaxNorms, !p.backward);
  }
  if (p.backward) {
    ADD(vector_gradients, real, sequences * p.cell.vectors * width, true);
    if (p.cell.splits_gradient) ADD(product_gradient, p.dtype, positions * gates * width, true);
  }
  if (options.reverse) {
    auto& bytes = ADD(reverse, real, 0, false).bytes;
    for (int g = 0; g < p.groups; ++g) bytes.push_back(random() % 2);
  }
  if (p.control_width) {
    auto& bytes = ADD(control, real, 0, false).bytes;
    for (size_t i = 0; i < positions; ++i) {
      const int flags = (random() % 4 == 0) * kPadding | (random() % 6 == 0) * kReset;
      for (int j = 0; j < p.control_width; ++j) {
        const bool zones_out = p.control_width > kNarrowControl && random() % 2;
        bytes.push_back(flags | zones_out * (random() & (kKeepH | kKeepC)));
      }
    }
  }
#undef ADD
}

void Fixture::follow(const Fixture& forward) {
  for (const char* name :
       {"vectors", "recurrent", "reverse", "control", "saved", "previous", "scales"}) {
    if (arrays.count(name)) arrays.at(name).bytes = forward.arrays.at(name).bytes;
  }
}

std::vector<double> Fixture::result(const std::string& name) const {
  const std::vector<double> values = arrays.at(name).values();
  if (name != "vector_gradients" || problem.per_sequence) return values;
  const size_t row = problem.cell.vectors * problem.width;
  std::vector<double> sums(problem.groups * row);
  for (size_t i = 0; i < values.size(); ++i)
    sums[i / row / problem.batch * row + i % row] += values[i];
  return sums;
}

Call Fixture::call() {
  Call call{problem, {}};
  for (auto& [name, array] : arrays) array.pointer(call) = array.bytes.data();
  return call;
}

Problem make_problem(const std::string& cell, DType dtype, int groups, int batch, int steps,
                     int hidden) {
  Problem problem{};
  problem.cell = find_cell(cell), problem.dtype = dtype, problem.inner = std::max(batch, 1);
  problem.saves = true;
  set_sizes(problem, groups, batch, steps, hidden);
  return problem;
}

std::string summary(const Problem& p) {
  std::string text = std::string(p.cell.name) + " " + kDTypeNames[int(p.dtype)] +
                     (p.backward ? " backward" : " forward");
  for (int size : {p.groups, p.batch, p.steps, p.hidden}) text += " " + std::to_string(size);
  return text;
}

}  // namespace haste::testing
